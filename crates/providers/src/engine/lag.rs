//! Lists that lag behind writes, so that what is not listed may exist all the same.

use std::time::Duration;

use tokio::time::Instant;

use super::{Engine, EngineError, Survey};

impl Engine {
    /// Waits until lists show all that has been made so far, by a run that was just killed too.
    /// A survey that comes after this may take what it does not find to be gone.
    ///
    /// # Errors
    /// [`EngineError::Cancelled`], if that comes first.
    pub async fn await_consistent_lists(&self) -> Result<(), EngineError> {
        self.unless_cancelled(self.caught_up_with(Instant::now()))
            .await
    }

    /// Lists again, and says whether that has added anything to the survey.
    pub(super) async fn find_newly_listed(&self, survey: &mut Survey) -> Result<bool, EngineError> {
        self.unless_cancelled(self.caught_up_with(survey.taken))
            .await?;
        let fresh = self.provider.inventory(&survey.blueprint).await?;
        Ok(survey.add_newly_listed(fresh))
    }

    pub(super) async fn caught_up_with(&self, moment: Instant) {
        tokio::time::sleep(self.list_lag().saturating_sub(moment.elapsed())).await;
    }

    pub(super) fn list_lag(&self) -> Duration {
        self.pace.pause(self.provider.list_lag())
    }

    async fn unless_cancelled(&self, wait: impl Future<Output = ()>) -> Result<(), EngineError> {
        let waited = self.cancellation.run_until_cancelled(wait).await;
        waited.ok_or(EngineError::Cancelled)
    }
}
