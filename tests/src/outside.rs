//! What the shared tests need of a provider that was written elsewhere.

use std::sync::Arc;

use keelwright_providers::{Provider, async_trait};

/// A cloud that the sandbox does not simulate: its provider, and a way behind that provider's back.
#[async_trait]
pub trait OutsideCloud: Send + Sync + 'static {
    /// The provider under test.
    fn provider(&self) -> Arc<dyn Provider>;

    /// What the cloud holds, as `KIND NAME`, sorted.
    async fn resources(&self) -> Vec<String>;

    /// Deletes a resource as an accident would.
    async fn lose(&self, kind: &str, name: &str);
}
