//! A world for those who lack the cluster's secrets: the cloud as it is, and the rest as it should be.

use keelwright_planner::{Installation, Member, NodeState, Observed, Origin, Registration, World};

use super::Observer;
use crate::Result;

impl Observer<'_> {
    /// Asks no machine and no Kubernetes. The nodes that the lock has seen run are taken to be well.
    pub(crate) async fn assume(&mut self) -> Result<World> {
        let (cluster, lock) = (self.cx.cluster(), self.cx.lock());
        self.find_untracked().await?;
        let mut world = World {
            nodes: self.nodes(None).await?,
            ..World::default()
        };
        self.add_records(&mut world);
        world.api_serves = world.founded;
        let names = cluster
            .azure_names()
            .filter(|_| self.distribution.control().is_none());
        world.installation = names.map(|names| Installation {
            bootstrap_machine: names.bootstrap(),
            bootstrapped: lock.bootstrapped,
            ingress_is_routed: lock.bootstrapped,
        });
        for node in world.nodes.iter_mut().filter(|_| world.founded) {
            let has_answered = lock
                .machines
                .get(&node.name)
                .is_some_and(|it| it.login.is_some());
            if !node.machine.is_absent() && (node.origin != Origin::Existing || has_answered) {
                node.machine = Observed::Present(NodeState {
                    joined: true,
                    ..NodeState::default()
                });
                node.registration = Observed::Present(Registration::default());
                node.serves = node.is_control_plane();
                node.member = node.serves.then_some(Member::Voter).into();
            }
        }
        Ok(world)
    }
}
