//! The provider goes through the same life as the built-in ones.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::sync::Arc;

use keelwright_example_provider::{Hypervisor, Rack};
use keelwright_model::{DistributionKind, ProviderKind};
use keelwright_providers::{Provider, async_trait};
use keelwright_tests::{OutsideCloud, Shape, Trial, whole_life};

struct Site(Arc<Hypervisor>);

#[async_trait]
impl OutsideCloud for Site {
    fn provider(&self) -> Arc<dyn Provider> {
        Arc::new(Rack::new(Arc::clone(&self.0)))
    }

    async fn resources(&self) -> Vec<String> {
        let names = self.0.list().await.into_keys();
        names.map(|name| format!("machine {name}")).collect()
    }

    async fn lose(&self, _kind: &str, name: &str) {
        let (id, _) = self.0.list().await[name];
        self.0.crash(id).await.unwrap();
    }
}

#[tokio::test]
async fn a_cluster_lives_on_the_rack() {
    // The rack's network is flat and hands out no addresses, as Proxmox's is, so the file has that layout.
    let file = Shape(ProviderKind::Proxmox, DistributionKind::K3s).cluster(3, 1);
    let trial = Trial::outside(file, |machines| Site(Arc::new(Hypervisor::new(machines)))).await;
    whole_life(&trial, &["machine"]).await;
}
