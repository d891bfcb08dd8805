//! The control-plane stage: found or restore, mend, join, and roll.

use keelwright_model::Stage;

use super::outlook::restoration;
use super::roll::Reach;
use super::view::View;
use super::{Crew, Run, each};
use crate::context::Machine;
use crate::kube::Api;
use crate::wait::minutes;
use crate::{Backup, Result};

impl Run<'_> {
    pub(super) async fn control_plane(&mut self, crew: Crew<'_>) -> Result<()> {
        let (cx, servers) = (self.cx, self.staying(Stage::ControlPlane));
        let mut view = self.look_at(crew, &cx.control_planes()).await?;
        let newcomers = self.newcomers(&servers, &view);
        each(newcomers.iter().map(|node| crew.prepare(node))).await?;

        let was_running = self.intent.backup.is_none() && view.has_a_joined_node();
        if let Some(backup) = &self.intent.backup {
            cx.make(restoration(), self.restore(crew, &servers, backup))
                .await?;
            view = self.look_at(crew, &cx.control_planes()).await?;
        } else if let Some(founder) = view.founder(crew)? {
            cx.make(self.arrival(&founder), crew.found(&founder))
                .await?;
            view = self.look_at(crew, &cx.control_planes()).await?;
        }
        self.mend_control_planes(crew, &servers, &view).await?;

        // Those in service go first: a newcomer may depend on a name that their certificates lack.
        // With two members that would pause the API, so there they wait for the third.
        let newcomers = self.newcomers(&servers, &view);
        let voters = crew.voters().await?.0;
        if was_running
            && !newcomers.is_empty()
            && voters.len() != 2
            && voters.values().all(|healthy| *healthy)
        {
            self.roll_control_planes(crew, Reach::Configuration).await?;
        }
        for node in &newcomers {
            cx.make(self.arrival(node), crew.enlist(node)).await?;
        }
        self.roll_control_planes(crew, Reach::Machines).await?;
        // A rebuilt control plane can bring a new address for the others' certificates.
        self.roll_control_planes(crew, Reach::Configuration).await
    }

    /// etcd admits no one while a member is down, so the dead and the sick come first.
    async fn mend_control_planes(
        &mut self,
        crew: Crew<'_>,
        servers: &[Machine],
        view: &View,
    ) -> Result<()> {
        let cx = self.cx;
        if self.view.objects.is_none()
            && cx
                .waiter
                .retry("the Kubernetes API", minutes(1), || Api::probe(cx, None))
                .await
                .is_err()
        {
            cx.waiter.proceed()?;
            // With no API there is no quorum to protect, and the cluster file may hold the cure.
            let drifts: Vec<_> = servers
                .iter()
                .map(|server| (server, view.facts(server, false).drift()))
                .filter(|(_, drift)| !drift.is_empty())
                .collect();
            each(
                drifts
                    .iter()
                    .map(|(server, drift)| crew.reconfigure(server, drift)),
            )
            .await?;
        }
        let (members, objects) = (
            crew.members().await?,
            Api::find(cx, None).await?.nodes().await?,
        );
        for server in cx
            .control_planes()
            .iter()
            .filter(|server| view.sighting(server).is_blank())
        {
            if objects.contains_key(&server.name)
                || members.iter().any(|member| member.name == server.name)
            {
                crew.bury(server).await?;
            }
        }
        let voters = crew.voters().await?.0;
        for server in cx
            .control_planes()
            .iter()
            .filter(|server| voters.get(&server.name) == Some(&false))
        {
            if cx.is_retired(server) {
                self.remove(crew, server).await?;
            } else {
                self.renew(crew, std::slice::from_ref(server), Reach::Machines)
                    .await?;
            }
        }
        Ok(())
    }

    async fn restore(&self, crew: Crew<'_>, servers: &[Machine], backup: &Backup) -> Result<()> {
        // A survivor is best: the snapshot's Node of that name is still its own.
        let survivor = servers.iter().find(|server| {
            self.view.sighting(server).has_joined() && !self.cloud.has_touched(server)
        });
        let Some(first) = survivor.or(servers.first()) else {
            return Ok(());
        };
        let others: Vec<_> = self
            .cx
            .control_planes()
            .into_iter()
            .filter(|server| server != first && self.cloud.has(server))
            .collect();
        crew.control
            .restore(self.cx, first, &others, backup.snapshot())
            .await?;
        self.cx.note_founded()?;
        Api::find(self.cx, None).await.map(drop)
    }
}
