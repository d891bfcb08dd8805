//! The machines' own record of harmful steps.
//!
//! Destroying or restoring a cluster takes the very steps that are harmful at any other time. So
//! such a finding stands from the moment that it is made, but is withdrawn if the cluster ends or
//! is restored before anyone writes to it again.

use serde::{Deserialize, Serialize};

use super::cluster::Membership;
use super::guest::{Guest, Health};
use super::kube;
use super::state::State;
use super::{Violation, ViolationKind};
use crate::table::Row;

/// With fewer members, etcd cannot have one restart without a pause.
const SMALLEST_TOLERANT_CLUSTER: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Finding {
    pub(super) violation: Violation,
    /// The cluster whose end or restoration would excuse it.
    excusable_by: Option<String>,
}

impl Row for Finding {
    type Tag = ();
}

impl State {
    pub(super) fn report(&mut self, kind: ViolationKind, id: &str, excusable_by: Option<&str>) {
        let machine = self
            .guests
            .get(id)
            .map_or(id, |guest| &guest.spec.name)
            .to_owned();
        self.record(Violation { kind, machine }, excusable_by);
    }

    fn record(&mut self, violation: Violation, excusable_by: Option<&str>) {
        let last = self
            .findings
            .keys()
            .last()
            .and_then(|key| key.parse::<u32>().ok());
        let finding = Finding {
            violation,
            excusable_by: excusable_by.map(str::to_owned),
        };
        self.findings
            .insert(format!("{:08}", last.map_or(0, |last| last + 1)), finding);
    }

    /// Looks at what a step on this machine has done to etcd.
    pub(super) fn watch(&mut self, id: &str) {
        if let Some(guest) = self.guests.get(id) {
            let (name, accident) = (guest.spec.name.clone(), guest.doomed);
            self.watch_quorum(&name, accident);
        }
    }

    pub(super) fn watch_quorum(&mut self, machine: &str, accident: bool) {
        let memberships: Vec<Membership> = self.servers().filter_map(Guest::etcd_data).collect();
        for id in self.clusters.keys() {
            let has_quorum = self.has_quorum(&id);
            let Some(cluster) = self.clusters.get(&id) else {
                continue;
            };
            let own = memberships
                .iter()
                .filter(|membership| membership.cluster == id);
            let has_data =
                cluster.is_majority(&Vec::from_iter(own.map(|membership| membership.member)));
            if (has_quorum, has_data) == (cluster.had_quorum, cluster.had_data) {
                continue;
            }
            let tolerant = cluster.voters().count() >= SMALLEST_TOLERANT_CLUSTER;
            let harmed =
                (tolerant && cluster.had_quorum && !has_quorum) || (cluster.had_data && !has_data);
            if let Some(cluster) = self.clusters.get_mut(&id) {
                (cluster.had_quorum, cluster.had_data) = (has_quorum, has_data);
            }
            if harmed && !accident {
                let violation = Violation {
                    kind: ViolationKind::LostQuorum,
                    machine: machine.to_owned(),
                };
                self.record(violation, Some(&id));
            }
        }
    }

    /// The machine stops being a node for good: it is destroyed or wiped.
    pub(super) fn leave_kubernetes(&mut self, id: &str) {
        let Some(guest) = self.guests.get_mut(id) else {
            return;
        };
        let Some(enrolment) = guest.enrolment.take() else {
            return;
        };
        if guest.doomed || guest.health != Health::Sound || !self.has_quorum(&enrolment.cluster) {
            return;
        }
        let store = self.objects.get(&enrolment.cluster);
        if enrolment.deleted_undrained
            || store.is_some_and(|store| kube::has_work(store, &enrolment.node))
        {
            self.report(ViolationKind::UndrainedDelete, id, Some(&enrolment.cluster));
        }
    }

    /// The cluster lives on, so what was done to it stands.
    pub(super) fn confirm_findings(&mut self, cluster: &str) {
        for key in self.excusable(cluster) {
            if let Some(finding) = self.findings.get_mut(&key) {
                finding.excusable_by = None;
            }
        }
    }

    pub(super) fn clear_findings(&mut self, cluster: &str) {
        for key in self.excusable(cluster) {
            self.findings.remove(&key);
        }
    }

    fn excusable(&self, cluster: &str) -> Vec<String> {
        let findings = self.findings.iter();
        let open = findings.filter(|(_, finding)| finding.excusable_by.as_deref() == Some(cluster));
        open.map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn forget_ended_clusters(&mut self) {
        for id in self.clusters.keys() {
            let belongs = |guest: &Guest| {
                guest
                    .enrolment
                    .as_ref()
                    .is_some_and(|enrolment| enrolment.cluster == id)
                    || guest
                        .etcd_data()
                        .is_some_and(|membership| membership.cluster == id)
            };
            if !self.servers().chain(self.guests.values()).any(belongs) {
                self.clear_findings(&id);
                self.clusters.remove(&id);
                self.objects.entry(id).or_default().replace_all([]);
            }
        }
    }
}
