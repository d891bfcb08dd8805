//! What k3s servers do by themselves: etcd membership by way of Nodes, and manifests from files.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::PASSWORD_SUFFIX;
use super::server::node_of;
use crate::machines::cluster::{EtcdError, Flavor, Member};
use crate::machines::guest::{self, Guest};
use crate::machines::kube::{self, NODES, SYSTEM, Tag, name_of};
use crate::machines::linux;
use crate::machines::state::State;
use crate::machines::text::{JsonExt, yaml_documents};
use crate::table::Revision;

const MEMBER_NAME: &str = "etcd.k3s.cattle.io/node-name";
const MEMBER_ADDRESS: &str = "etcd.k3s.cattle.io/node-address";
const REMOVE: &str = "etcd.k3s.cattle.io/remove";
const REMOVED_NAME: &str = "etcd.k3s.cattle.io/removed-node-name";
const ETCD_ROLE: &str = "node-role.kubernetes.io/etcd";
const MANIFESTS: &str = "/var/lib/rancher/k3s/server/manifests";
const STATIC_PODS: &str = "/var/lib/rancher/k3s/agent/pod-manifests";

pub(in crate::machines) fn run_controllers(state: &mut State, cluster: &str, since: Revision) {
    for node in Vec::from_iter(state.store(cluster).tagged(&Tag::Etcd).cloned()) {
        remove_on_request(state, cluster, &node);
    }
    let live = state.live_members(cluster);
    for member in state
        .clusters
        .get(cluster)
        .map(|cluster| cluster.members.clone())
        .unwrap_or_default()
    {
        if state
            .store(cluster)
            .get(NODES, "", node_of(&member))
            .is_none()
        {
            // Refused while it would cost the quorum, and tried again at the next change.
            state.remove_member(cluster, member.id).ok();
        } else if live.contains(&member.id) {
            announce(state, cluster, &member);
        }
    }
    report_votes(state, cluster, &live);
    let store = state.store(cluster);
    let secrets = store.changed("Secret", since);
    let nodes = secrets.filter_map(|(_, name)| name.strip_suffix(PASSWORD_SUFFIX));
    let nodes = nodes.chain(store.changed(NODES, since).map(|(_, name)| name));
    let gone = nodes.filter(|node| store.get(NODES, "", node).is_none());
    for secret in Vec::from_iter(gone.map(|node| format!("{node}{PASSWORD_SUFFIX}"))) {
        store.remove("Secret", SYSTEM, &secret);
    }
    announce_vips(state, cluster);
}

fn announce(state: &mut State, cluster: &str, member: &Member) {
    state
        .store(cluster)
        .edit(NODES, "", node_of(member), |node| {
            node.set(
                &["metadata", "annotations", MEMBER_NAME],
                member.name.as_str(),
            );
            node.set(
                &["metadata", "annotations", MEMBER_ADDRESS],
                member.address.to_string(),
            );
        });
}

/// The leader's word on each server. A member that does not answer is unhealthy, voter or not.
fn report_votes(state: &mut State, cluster: &str, live: &[u64]) {
    let members = state.clusters.get(cluster).map(|it| it.members.clone());
    let (members, store) = (members.unwrap_or_default(), state.store(cluster));
    let is_server = |node: &&Value| node["metadata"]["labels"][ETCD_ROLE] == "true";
    for mut node in Vec::from_iter(store.tagged(&Tag::Etcd).filter(is_server).cloned()) {
        let name = node["metadata"]["annotations"][MEMBER_NAME].text();
        let (status, reason) = match members.iter().find(|member| member.name == name) {
            None => ("False", "NotAMember"),
            Some(member) if !live.contains(&member.id) => ("False", "Unhealthy"),
            Some(member) if member.learner => ("False", "MemberIsLearner"),
            Some(_) => ("True", "MemberNotLearner"),
        };
        let condition = json!({"type": "EtcdIsVoter", "status": status, "reason": reason});
        kube::set_condition(&mut node, condition);
        store.put(node);
    }
}

fn remove_on_request(state: &mut State, cluster: &str, node: &Value) {
    let annotations = &node["metadata"]["annotations"];
    let Some(name) = annotations[MEMBER_NAME]
        .as_str()
        .filter(|_| annotations[REMOVE] == "true")
    else {
        return;
    };
    let mut members = state
        .clusters
        .get(cluster)
        .into_iter()
        .flat_map(|cluster| &cluster.members);
    let id = members
        .find(|member| member.name == name)
        .map_or(0, |member| member.id);
    if matches!(
        state.remove_member(cluster, id),
        Ok(()) | Err(EtcdError::NotFound)
    ) {
        state.store(cluster).edit(NODES, "", name_of(node), |node| {
            node.set(&["metadata", "annotations", REMOVED_NAME], name);
            node.unset(&["metadata", "annotations", MEMBER_NAME]);
            node.unset(&["metadata", "annotations", MEMBER_ADDRESS]);
        });
        stop_removed_server(state, id);
    }
}

/// A server whose member is removed leaves a tombstone and exits.
fn stop_removed_server(state: &mut State, member: u64) -> Option<()> {
    let is_its = |guest: &&Guest| {
        guest
            .etcd_data()
            .is_some_and(|membership| membership.member == member)
    };
    let guest = state.servers().find(is_its);
    let id = guest
        .filter(|it| it.is_healthy() && it.running.kubelet.is_some())?
        .spec
        .id
        .clone();
    state
        .linux_mut(&id)?
        .files
        .put(super::TOMBSTONE, b"", 0o600);
    linux::exit(state, &id, "k3s.service").ok()
}

fn manifests(state: &State, id: &str, directory: &str) -> Vec<Value> {
    let files = state
        .linux(id)
        .into_iter()
        .flat_map(|linux| linux.files.texts_in(directory));
    let files = files.filter(|(name, _)| {
        [".yaml", ".yml", ".json"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
    });
    files
        .flat_map(|(_, text)| yaml_documents(text).unwrap_or_default())
        .collect()
}

/// Applies the manifests and the static pods of a running server.
pub(in crate::machines) fn follow_manifests(state: &mut State, id: &str) {
    let Some(cluster) = state
        .guests
        .get(id)
        .and_then(|guest| Some(guest.api()?.cluster.clone()))
        .filter(|name| {
            state
                .clusters
                .get(name)
                .is_some_and(|cluster| cluster.flavor == Flavor::K3s)
        })
    else {
        return;
    };
    for mut object in manifests(state, id, MANIFESTS)
        .into_iter()
        .filter(|object| !name_of(object).is_empty())
    {
        let store = state.store(&cluster);
        let old = store.get(
            object["kind"].text(),
            object["metadata"]["namespace"].text(),
            name_of(&object),
        );
        if let Some(status) = old.and_then(|old| old.get("status")) {
            object.set(&["status"], status.clone());
        }
        store.put(object);
    }
    announce_vips(state, &cluster);
}

/// kube-vip runs on the servers, as a DaemonSet or as a static pod.
fn announce_vips(state: &mut State, cluster: &str) {
    let sets = state.store(cluster).list("DaemonSet");
    let shared: Vec<IpAddr> = sets
        .flat_map(|set| kube::announced_addresses(&set["spec"]["template"]))
        .collect();
    for id in state.guests.keys_tagged(&guest::Tag::Server) {
        let Some(guest) = state
            .guests
            .get(&id)
            .filter(|guest| guest.api().is_some_and(|api| api.cluster == cluster))
        else {
            continue;
        };
        let own = manifests(state, &id, STATIC_PODS);
        let vips: Vec<IpAddr> = own
            .iter()
            .flat_map(kube::announced_addresses)
            .chain(shared.iter().copied())
            .collect();
        if guest.running.vips != vips {
            state.edit_running(&id, |running| running.vips = vips);
        }
    }
}
