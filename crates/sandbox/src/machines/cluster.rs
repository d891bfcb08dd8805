//! etcd: who is a member, whether there is a quorum, and snapshots.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ViolationKind;
use super::guest::{Guest, Tag};
use super::kube::{self, Stored};
use super::state::State;
use super::text::short_digest;
use crate::table::Row;

/// etcd recognises the checksum of a snapshot by the bytes that exceed a multiple of this.
const SECTOR: usize = 512;
const CHECKSUM_LENGTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Flavor {
    K3s,
    Kubeadm,
    Talos,
    OpenShift,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cluster {
    pub(super) flavor: Flavor,
    /// A digest of the secret that its machines share. A second founder has the same one.
    pub(super) identity: String,
    pub(super) members: Vec<Member>,
    /// What the founder left in the datastore for those that join.
    pub(super) shared: BTreeMap<String, String>,
    /// Whether a majority ran, and whether a majority had data, when last watched.
    pub(super) had_quorum: bool,
    pub(super) had_data: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) address: IpAddr,
    #[serde(default)]
    pub(super) learner: bool,
}

/// A member's place in a cluster, as its data directory records it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Membership {
    pub(super) cluster: String,
    pub(super) member: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum EtcdError {
    #[error("etcdserver: request timed out")]
    NoQuorum,
    #[error("etcdserver: unhealthy cluster")]
    Unhealthy,
    #[error("etcdserver: Peer URLs already exists")]
    AddressTaken,
    #[error("etcdserver: member not found")]
    NotFound,
    #[error("etcdserver: re-configuration failed due to not enough started members")]
    LastMember,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot {
    id: String,
    pub(super) cluster: Cluster,
    objects: BTreeMap<String, Stored>,
}

impl Membership {
    /// The contents of the database file in a data directory.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl Member {
    pub(super) fn new(name: &str, address: IpAddr) -> Self {
        Self {
            id: fastrand::u64(1..),
            name: name.to_owned(),
            address,
            learner: false,
        }
    }
}

impl Row for Cluster {
    type Tag = ();
}

impl Cluster {
    pub(super) fn new(flavor: Flavor, secret: &str) -> Self {
        Self {
            flavor,
            identity: short_digest(secret),
            members: Vec::new(),
            shared: BTreeMap::new(),
            had_quorum: false,
            had_data: false,
        }
    }

    pub(super) fn voters(&self) -> impl Iterator<Item = u64> {
        let voters = self.members.iter().filter(|member| !member.learner);
        voters.map(|member| member.id)
    }

    /// Whether these members hold more than half of the votes.
    pub(super) fn is_majority(&self, members: &[u64]) -> bool {
        self.voters().filter(|id| members.contains(id)).count() * 2 > self.voters().count()
    }

    pub(super) fn has_member(&self, id: u64) -> bool {
        self.members.iter().any(|member| member.id == id)
    }
}

impl Snapshot {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() % SECTOR != CHECKSUM_LENGTH {
            return Err("snapshot missing hash but --skip-hash-check=false".into());
        }
        let (body, checksum) = bytes.split_at(bytes.len() - CHECKSUM_LENGTH);
        if Sha256::digest(body).as_slice() != checksum {
            return Err("the snapshot does not match its sha256".into());
        }
        serde_json::from_slice(body).map_err(|_| "invalid database".into())
    }
}

impl State {
    /// The ids of the members that are running.
    pub(super) fn live_members(&self, cluster_id: &str) -> Vec<u64> {
        let Some(cluster) = self.clusters.get(cluster_id) else {
            return Vec::new();
        };
        let sound = self.servers().filter(|guest| guest.is_healthy());
        sound
            .filter_map(|guest| guest.running.etcd.as_ref())
            .filter(|membership| {
                membership.cluster == cluster_id && cluster.has_member(membership.member)
            })
            .map(|membership| membership.member)
            .collect()
    }

    pub(super) fn has_quorum(&self, cluster_id: &str) -> bool {
        let cluster = self.clusters.get(cluster_id);
        cluster.is_some_and(|cluster| cluster.is_majority(&self.live_members(cluster_id)))
    }

    pub(super) fn is_member(&self, membership: &Membership) -> bool {
        self.clusters
            .get(&membership.cluster)
            .is_some_and(|cluster| cluster.has_member(membership.member))
    }

    /// Starts an empty cluster whose only member is `member`, on the machine `founder`.
    pub(super) fn found(
        &mut self,
        founder: &str,
        mut cluster: Cluster,
        member: Member,
    ) -> Membership {
        let has_rival = self
            .servers()
            .filter_map(|guest| guest.etcd_data())
            .any(|membership| {
                let theirs = self.clusters.get(&membership.cluster);
                theirs.is_some_and(|theirs| theirs.identity == cluster.identity)
                    && self.is_member(&membership)
            });
        if has_rival {
            self.report(ViolationKind::SecondFounder, founder, None);
        }
        let id = format!("{}-{:x}", cluster.identity, member.id);
        let membership = Membership {
            cluster: id.clone(),
            member: member.id,
        };
        cluster.members = vec![member];
        self.clusters.insert(&id, cluster);
        kube::seed(self.objects.entry(id).or_default());
        membership
    }

    /// Adds a member under etcd's strict reconfiguration rules.
    pub(super) fn add_member(
        &mut self,
        cluster_id: &str,
        member: Member,
    ) -> Result<Membership, EtcdError> {
        let live = self.live_members(cluster_id);
        let cluster = self.clusters.get(cluster_id).ok_or(EtcdError::NoQuorum)?;
        if !cluster.is_majority(&live) {
            return Err(EtcdError::NoQuorum);
        }
        if live.len() < cluster.members.len() {
            return Err(EtcdError::Unhealthy);
        }
        if cluster
            .members
            .iter()
            .any(|other| other.address == member.address)
        {
            return Err(EtcdError::AddressTaken);
        }
        let membership = Membership {
            cluster: cluster_id.to_owned(),
            member: member.id,
        };
        if let Some(cluster) = self.clusters.get_mut(cluster_id) {
            cluster.members.push(member);
        }
        self.confirm_findings(cluster_id);
        Ok(membership)
    }

    /// Removes a member, unless the rest would have no quorum. Its etcd and API server stop.
    pub(super) fn remove_member(&mut self, cluster_id: &str, member: u64) -> Result<(), EtcdError> {
        let live = self.live_members(cluster_id);
        let cluster = self.clusters.get(cluster_id).ok_or(EtcdError::NoQuorum)?;
        let stays = |id: &u64| *id != member && live.contains(id);
        let live_after = cluster.voters().filter(stays).count();
        match cluster.voters().count() {
            _ if !cluster.is_majority(&live) => return Err(EtcdError::NoQuorum),
            _ if !cluster.has_member(member) => return Err(EtcdError::NotFound),
            _ if cluster.voters().all(|id| id != member) => {}
            1 => return Err(EtcdError::LastMember),
            size if live_after * 2 < size => return Err(EtcdError::Unhealthy),
            _ => {}
        }
        let announces = |guest: &&Guest| {
            !guest.running.vips.is_empty()
                && guest.api().is_some_and(|api| api.cluster == cluster_id)
        };
        let holder = self.servers().find(announces);
        let holder = holder.filter(|it| {
            it.running
                .etcd
                .as_ref()
                .is_some_and(|it| it.member == member)
        });
        if let Some(id) = holder.map(|it| it.spec.id.clone()) {
            self.report(ViolationKind::AddressDropped, &id, Some(cluster_id));
        }
        if let Some(cluster) = self.clusters.get_mut(cluster_id) {
            cluster.members.retain(|other| other.id != member);
        }
        self.stop_former_members();
        Ok(())
    }

    fn stop_former_members(&mut self) {
        for id in self.guests.keys_tagged(&Tag::Server) {
            let membership = self
                .guests
                .get(&id)
                .and_then(|guest| guest.running.etcd.as_ref());
            if membership.is_some_and(|membership| !self.is_member(membership)) {
                self.edit_running(&id, |running| {
                    (running.etcd, running.api) = (None, None);
                    running.vips.clear();
                });
            }
        }
    }

    /// The database as etcd streams it: whole sectors, then their SHA-256.
    pub(super) fn snapshot(&self, cluster_id: &str) -> Option<Vec<u8>> {
        let rows = self.objects.get(cluster_id)?.table.iter();
        let snapshot = Snapshot {
            id: cluster_id.to_owned(),
            cluster: self.clusters.get(cluster_id)?.clone(),
            objects: rows
                .map(|(key, stored)| (key.clone(), stored.clone()))
                .collect(),
        };
        let mut bytes = serde_json::to_vec(&snapshot).ok()?;
        bytes.resize(bytes.len().next_multiple_of(SECTOR), b' ');
        let checksum = Sha256::digest(&bytes);
        bytes.extend_from_slice(&checksum);
        Some(bytes)
    }

    /// Makes `member` the only member of the cluster that the snapshot holds.
    pub(super) fn restore(
        &mut self,
        machine: &str,
        snapshot: Snapshot,
        member: Member,
    ) -> Membership {
        let Snapshot {
            id,
            mut cluster,
            objects,
        } = snapshot;
        self.clear_findings(&id);
        if self.has_quorum(&id) {
            self.report(ViolationKind::SecondFounder, machine, None);
        }
        // The data that a newer release wrote is gone, so an older one may run.
        let guest = self.guests.get_mut(machine);
        if let Some(enrolment) = guest.and_then(|it| it.enrolment.as_mut()) {
            enrolment.version.clear();
        }
        let membership = Membership {
            cluster: id.clone(),
            member: member.id,
        };
        cluster.members = vec![member];
        (cluster.had_quorum, cluster.had_data) = (false, false);
        self.clusters.insert(&id, cluster);
        self.objects.entry(id).or_default().replace_all(objects);
        self.stop_former_members();
        membership
    }
}
