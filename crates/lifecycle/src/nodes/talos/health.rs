//! Whether a node has finished booting and runs its configuration, and what it says if not.

use keelwright_planner::{Drift, Effect};

use super::api::{Client, Service};
use super::node::Node;
use crate::Result;
use crate::excerpt::quote;
use crate::kube::{Api, COMPONENTS};
use crate::wait::{Poll, minutes};

/// How the drift of an extension's service that holds up the boot begins.
pub(super) const STALLED: &str = "service ext-";
const RUNNING: &str = "running";

impl Node<'_> {
    /// Talos ends its boot only when every service is up, and reboots after 70 minutes otherwise.
    /// Kubernetes may work meanwhile.
    async fn unfinished_boot(&self, client: &Client) -> Result<Option<String>> {
        let stage = client.stage().await?;
        Ok((stage != RUNNING).then(|| format!("its stage is `{stage}`")))
    }

    pub(super) async fn await_running(&self) -> Result<()> {
        let look = || async {
            let unfinished = self.unfinished_boot(&self.client().await?).await?;
            Ok(unfinished.map_or(Poll::Done(()), Poll::Pending))
        };
        let (waiter, what) = (
            &self.cx.waiter,
            format!("{} to finish booting", self.name()),
        );
        waiter
            .until(&what, waiter.gate_limit.min(minutes(10)), look)
            .await
    }

    /// The extensions' services that keep a node from finishing its boot.
    pub(super) async fn stalls(&self, client: &Client) -> Result<Vec<Drift>> {
        if self.unfinished_boot(client).await?.is_none() {
            return Ok(Vec::new());
        }
        let services = client
            .services()
            .await?
            .into_iter()
            .filter(Service::is_unhealthy);
        let drift = |it: Service| {
            Drift::new(format!("service {}", it.id), Effect::Live).with_values(it.state, "Running")
        };
        Ok(services
            .map(drift)
            .filter(|it| it.field.starts_with(STALLED))
            .collect())
    }

    pub(super) async fn lag(&self) -> Result<Option<String>> {
        let client = self.client().await?;
        let unfinished = self.unfinished_boot(&client).await?;
        if unfinished.is_some() || !self.machine.is_control_plane() {
            return Ok(unfinished);
        }
        // Any API server can tell, and the node's own may be down.
        let api = Api::probe(self.cx, None).await?;
        for pod in client.static_pods(&COMPONENTS).await? {
            if let Some(lag) = api.static_pod_lag(self.name(), &pod).await? {
                return Ok(Some(lag));
            }
        }
        Ok(None)
    }

    pub(super) async fn log_tail(&self) -> Result<String> {
        let (client, mut said) = (self.client().await?, String::new());
        for service in client
            .services()
            .await?
            .into_iter()
            .filter(Service::is_unhealthy)
        {
            // One that has never started has no log.
            let log = client.log(&service.id).await.unwrap_or_default();
            let heading = format!("its service {} is not well", service.id);
            said += &quote(
                &heading,
                &format!("{log}\n{}: {}", service.state, service.last_event()),
            );
        }
        Ok(said)
    }
}
