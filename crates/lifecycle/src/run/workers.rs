//! The workers' stage: newcomers join together, then each pool is rolled.

use keelwright_model::Stage;

use super::roll::Reach;
use super::{Crew, Run, each};
use crate::Result;

impl Run<'_> {
    pub(super) async fn workers(&mut self, crew: Crew<'_>) -> Result<()> {
        let (cx, workers) = (self.cx, self.staying(Stage::Workers));
        let view = self.look_with_objects(crew, &workers).await?;
        let newcomers = self.newcomers(&workers, &view);
        let arrivals = newcomers.iter().map(|node| {
            let has_predecessor = view.sighting(node).is_blank() && view.is_registered(node);
            cx.make(self.arrival(node), async move {
                if has_predecessor {
                    crew.bury(node).await?;
                }
                crew.enlist(node).await
            })
        });
        each(arrivals).await?;
        let due = workers
            .iter()
            .filter(|node| !newcomers.contains(node) && self.is_due(node, &view, Reach::Machines));
        self.roll_workers(crew, &due.cloned().collect::<Vec<_>>())
            .await
    }
}
