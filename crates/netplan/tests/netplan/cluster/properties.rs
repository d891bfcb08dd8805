use keelwright_model::{Cluster, ClusterSpec, DistributionKind, ProviderKind};
use keelwright_netplan::strategies::{cluster, cluster_edits};
use keelwright_netplan::{Lock, plan};
use proptest::prelude::*;
use proptest::sample::select;

use super::empty;
use crate::seeded;

fn any_cluster() -> impl Strategy<Value = ClusterSpec> {
    let distributions = vec![
        DistributionKind::K3s,
        DistributionKind::Talos,
        DistributionKind::Kubeadm,
    ];
    (select(ProviderKind::ALL), select(distributions))
        .prop_flat_map(|(provider, distribution)| cluster(provider, distribution))
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn every_edit_is_planned_and_moves_nothing(mut spec in any_cluster(), edits in cluster_edits(8), release: bool) {
        let mut lock = plan(&Cluster::new(spec.clone())?, &empty())?;
        for edit in edits {
            edit.apply(&mut spec);
            let cluster = Cluster::new(spec.clone())?;
            let mut next = plan(&cluster, &lock)?;
            prop_assert_eq!(next.addresses.as_plan().moved_since(lock.addresses.as_plan()), []);
            prop_assert_eq!((next.addresses.pods(), next.addresses.services()), (lock.addresses.pods(), lock.addresses.services()));
            if release {
                next.release(|_| true);
                prop_assert_eq!(next.addresses.as_plan().retired(), []);
            }
            prop_assert_eq!(next.addresses.as_plan().audit(), []);
            prop_assert_eq!(&plan(&cluster, &next)?, &next);
            for node in cluster.nodes() {
                prop_assert_eq!(next.addresses.node(&node.name).len(), next.addresses.cidrs().len());
            }
            lock = next;
        }
        prop_assert_eq!(Lock::from_json(&lock.to_json()?)?, lock);
    }

    #[test]
    fn openshift_has_a_bootstrap_address_beside_its_masters(spec in cluster(ProviderKind::Azure, DistributionKind::OpenShift)) {
        let addresses = plan(&Cluster::new(spec)?, &empty())?.addresses;
        prop_assert_eq!(addresses.region("westus2"), addresses.cidrs());
        prop_assert!(addresses.subnet("control")[0].contains(&addresses.bootstrap()[0]));
    }
}
