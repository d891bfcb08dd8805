//! The identity with which the cluster's own controllers call Azure.

use super::Builder;
use crate::azure::layout::Host;
use crate::azure::spec::{Identity, Link, Role};

impl Builder<'_> {
    pub(super) fn identity(&mut self) {
        let Some(identity) = self.cluster_identity() else {
            return;
        };
        let layout = self.layout;
        self.add(&identity, layout.home(), Identity {});
        let borrowed = layout
            .regions()
            .into_iter()
            .filter(|region| layout.names.borrowed_network(region).is_some());
        let on_networks =
            borrowed.map(|region| (layout.network(region).id, Role::NETWORK_CONTRIBUTOR));
        for (scope, role) in on_networks.chain([(layout.group.clone(), Role::CONTRIBUTOR)]) {
            let role = Role::new(scope, role, identity.clone());
            self.graph.add(role.label(), role);
        }
    }

    /// Any pod on a machine can use its identity, so workers go without unless OpenShift needs it.
    pub(super) fn identity_of(&self, host: &Host<'_>) -> Option<Link<Identity>> {
        let on_openshift = self.layout.cluster.installation().is_some() && host.node.is_some();
        self.cluster_identity()
            .filter(|_| host.serves_api() || on_openshift)
    }

    fn cluster_identity(&self) -> Option<Link<Identity>> {
        let cluster = self.layout.cluster;
        let needed =
            cluster.cloud_controller() || cluster.storage() || cluster.installation().is_some();
        needed.then(|| self.layout.link(&self.layout.names.global("identity")))
    }
}
