//! The services of a configured machine, each of which starts as soon as it can.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::config::{Config, ControlPlane, filter_addresses};
use super::{Apid, PORT, hostname, volumes};
use crate::machines::ViolationKind;
use crate::machines::cluster::{Cluster, Flavor, Member, Membership};
use crate::machines::guest::{ApiServer, Guest};
use crate::machines::kube;
use crate::machines::kube::{Kubelet, NODES};
use crate::machines::network::Origin;
use crate::machines::state::State;
use crate::machines::text::{JsonExt, random_uuid};
use crate::machines::tls::{Clients, Serving};

const KUBELET_MILLISECONDS: u64 = 100;
/// The schematic with `qemu-guest-agent` and nothing else.
const GUEST_AGENT_SCHEMATIC: &str =
    "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515";

const ETCD_SECRETS: &str = "etcd-secrets";
const TOKENS: &str = "service-account-tokens";

pub(super) fn configured<'a>(state: &'a State, id: &str) -> Option<(&'a Guest, &'a Config)> {
    let guest = state.guests.get(id)?;
    Some((guest, guest.talos()?.config.as_ref()?))
}

pub(in crate::machines) fn advance(state: &mut State, id: &str) {
    volumes::advance(state, id);
    if is_pulling(state, id) {
        return;
    }
    start_apid(state, id);
    start_etcd(state, id);
    replace_static_pods(state, id);
    start_api_server(state, id);
    watch_tokens(state, id);
    start_kubelet(state, id);
}

/// A machine that has its first configuration takes as long as any service's start.
fn is_pulling(state: &mut State, id: &str) -> bool {
    let guest = state.guests.get(id);
    let Some(time) = guest.and_then(|guest| guest.talos()?.pulled_at) else {
        return false;
    };
    if !state.is_due(time) {
        return true;
    }
    if let Some(talos) = state.guests.get_mut(id).and_then(Guest::talos_mut) {
        talos.pulled_at = None;
    }
    false
}

/// Pods keep the tokens that they were given, whatever an API server takes from now on.
fn watch_tokens(state: &mut State, id: &str) -> Option<()> {
    let (guest, config) = configured(state, id)?;
    let (cluster, own) = (
        guest.api()?.cluster.clone(),
        &config.control_plane.as_ref()?.tokens,
    );
    let shared = &state.clusters.get(&cluster)?.shared;
    let own = Some(own.clone()).filter(|own| shared.get(TOKENS) != Some(own))?;
    let servers = state.servers().filter_map(|it| {
        let config = it.talos()?.config.as_ref()?.control_plane.as_ref()?;
        (it.api()?.cluster == cluster).then_some(&config.tokens)
    });
    // Until the last API server has changed over, the old tokens still work somewhere.
    let lagging = servers.filter(|theirs| **theirs != own).count();
    if lagging == 0 {
        let shared = &mut state.clusters.get_mut(&cluster)?.shared;
        shared.insert(TOKENS.to_owned(), own)?;
        state.report(ViolationKind::TokensRefused, id, None);
    }
    Some(())
}

/// The control planes of the same cluster that this machine can reach, itself included.
fn control_planes<'a>(
    state: &'a State,
    id: &'a str,
    own: &'a Config,
) -> impl Iterator<Item = (&'a Guest, &'a Config)> {
    let all = state
        .servers()
        .filter_map(|guest| configured(state, &guest.spec.id));
    all.filter(move |(guest, config)| {
        let reachable =
            |(_, address): (&str, IpAddr)| state.holder(Origin::Machine(id), address).is_some();
        config.control_plane.is_some()
            && own.os_trust().contains(&config.os_authority.certificate)
            && guest.is_up()
            && (guest.spec.id == id || guest.private_addresses().any(reachable))
    })
}

/// A worker has its certificate signed by a control plane, in return for the machine token.
fn start_apid(state: &mut State, id: &str) -> Option<()> {
    let (_, config) = configured(state, id).filter(|(guest, _)| guest.listener(PORT).is_none())?;
    let signers = control_planes(state, id, config)
        .filter(|(_, other)| other.machine_token == config.machine_token);
    let (_, signer) = signers.min_by_key(|(guest, _)| guest.spec.id != id)?;
    let apid = Apid::signed_by(signer.os_authority.clone());
    state.guests.get_mut(id)?.talos_mut()?.apid = Some(apid);
    Some(())
}

/// Whether the machine works, and can set its clock and pull images.
pub(super) fn can_run(state: &State, guest: &Guest) -> bool {
    guest.is_healthy() && state.has_egress(&guest.spec.id)
}

fn pick_addresses(guest: &Guest, subnets: &[String]) -> Vec<IpAddr> {
    if subnets.is_empty() {
        return guest
            .spec
            .public_addresses
            .first()
            .copied()
            .or(guest.addresses().first().copied())
            .into_iter()
            .collect();
    }
    filter_addresses(guest.addresses(), subnets)
}

pub(super) fn new_member(guest: &Guest, control_plane: &ControlPlane) -> Option<Member> {
    Some(Member::new(
        hostname(guest),
        *pick_addresses(guest, &control_plane.etcd_subnets).first()?,
    ))
}

pub(super) fn new_cluster(config: &Config, control_plane: &ControlPlane) -> Cluster {
    let mut cluster = Cluster::new(Flavor::Talos, &config.authority.certificate);
    cluster.shared =
        BTreeMap::from([(ETCD_SECRETS.to_owned(), control_plane.etcd_secrets.clone())]);
    cluster
}

pub(super) fn shares_secrets(cluster: &Cluster, control_plane: &ControlPlane) -> bool {
    cluster.shared.get(ETCD_SECRETS) == Some(&control_plane.etcd_secrets)
}

fn start_etcd(state: &mut State, id: &str) -> Option<()> {
    let (guest, config) =
        configured(state, id).filter(|(guest, _)| guest.running.etcd.is_none())?;
    let control_plane = config
        .control_plane
        .as_ref()
        .filter(|_| can_run(state, guest))?;
    let membership = match guest.etcd_data() {
        Some(membership) => Some(membership).filter(|membership| state.is_member(membership))?,
        None if guest.talos()?.has_left => return None,
        None => {
            let accepts = |membership: &&Membership| {
                state
                    .clusters
                    .get(&membership.cluster)
                    .is_some_and(|cluster| shares_secrets(cluster, control_plane))
            };
            let cluster = control_planes(state, id, config)
                .find_map(|(other, _)| other.running.etcd.as_ref().filter(accepts))?
                .cluster
                .clone();
            let member = new_member(guest, control_plane)?;
            state.add_member(&cluster, member).ok()?
        }
    };
    let guest = state.guests.get_mut(id)?;
    guest.running.etcd = Some(membership.clone());
    guest.talos_mut()?.etcd_data = Some(membership);
    Some(())
}

/// The kubelet takes a moment, during which the old pods run on and look well.
fn replace_static_pods(state: &mut State, id: &str) -> Option<()> {
    let (guest, config) = configured(state, id)?;
    let (old, new) = (&guest.running.pods, &config.control_plane.as_ref()?.pods);
    let new = (old != new).then(|| new.clone())?;
    let restarts_api = old.first() != new.first();
    let due = match guest.running.pods_due {
        _ if old.is_empty() => 0,
        Some(due) => due,
        None => {
            let due = state.now + state.delay + KUBELET_MILLISECONDS;
            state.edit_running(id, |running| running.pods_due = Some(due));
            due
        }
    };
    if state.is_due(due) {
        state.edit_running(id, |running| {
            (running.pods, running.pods_due) = (new, None);
            running.api.take_if(|_| restarts_api);
        });
    }
    Some(())
}

/// The guest agent's service waits for a port that only the hypervisor can add.
pub(super) fn lacks_agent_port(guest: &Guest) -> bool {
    !guest.spec.guest_agent
        && guest
            .talos()
            .is_some_and(|it| it.schematic == GUEST_AGENT_SCHEMATIC)
}

/// The boot ends only when every service is up.
pub(super) fn stage(guest: &Guest) -> &'static str {
    match guest.talos().and_then(|it| it.config.as_ref()) {
        None => "maintenance",
        Some(config) if config.control_plane.is_some() && guest.running.etcd.is_none() => "booting",
        Some(_) if lacks_agent_port(guest) => "booting",
        Some(_) => "running",
    }
}

/// Also restarts an API server whose version or names have changed.
fn start_api_server(state: &mut State, id: &str) -> Option<()> {
    let (guest, config) = configured(state, id)?;
    let (control_plane, membership) = config
        .control_plane
        .as_ref()
        .zip(guest.running.etcd.as_ref())?;
    if guest.running.pods.first().is_some_and(kube::crashes) {
        return None;
    }
    let own = guest
        .addresses()
        .into_iter()
        .map(|address| address.to_string());
    let names: Vec<String> = control_plane
        .names
        .iter()
        .cloned()
        .chain(own)
        .chain([hostname(guest).to_owned()])
        .collect();
    let links = guest.spec.interfaces.iter().enumerate();
    let vips: Vec<IpAddr> = links
        .flat_map(|(index, link)| config.network.vips_of(index, &link.mac))
        .collect();
    let clients = Clients::Optional(config.trust());
    let is_current = |api: &ApiServer| {
        api.version == control_plane.version && api.tls.names == names && api.tls.clients == clients
    };
    if guest.running.api.as_ref().is_some_and(is_current) && guest.running.vips == vips {
        return None;
    }

    let api = ApiServer {
        cluster: membership.cluster.clone(),
        version: control_plane.version.clone(),
        tls: Serving {
            authority: config.authority.clone(),
            names,
            clients,
        },
        instance: random_uuid(),
    };
    state.edit_running(id, |running| {
        (running.api, running.vips) = (Some(api), vips)
    });
    create_manifests(state, id)
}

fn token_secret(config: &Config) -> String {
    format!(
        "bootstrap-token-{}",
        config.bootstrap_token.split('.').next().unwrap_or_default()
    )
}

pub(super) fn create_manifests(state: &mut State, id: &str) -> Option<()> {
    let (guest, config) = configured(state, id)?;
    let (groups, cluster) = (
        config.control_plane.as_ref()?.manifests.clone(),
        guest.api()?.cluster.clone(),
    );
    let token = serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": token_secret(config), "namespace": kube::SYSTEM}});
    groups
        .into_iter()
        .flat_map(|(_, objects)| objects)
        .chain([token])
        .for_each(|object| state.store(&cluster).create(object));
    Some(())
}

/// KubePrism offers the kubelet the endpoint, and every control plane that discovery knows.
fn start_kubelet(state: &mut State, id: &str) -> Option<()> {
    let (guest, config) = configured(state, id)
        .filter(|(guest, _)| guest.running.kubelet.is_none() && can_run(state, guest))?;
    let discovered = control_planes(state, id, config).filter_map(|(other, _)| other.api());
    let admits = |api: &&ApiServer| {
        let token = state
            .objects
            .get(&api.cluster)
            .and_then(|it| it.get("Secret", kube::SYSTEM, &token_secret(config)));
        // A kubelet that has joined has a certificate.
        config.trust().contains(&api.tls.authority.certificate)
            && (token.is_some() || guest.enrolment.is_some())
    };
    let api = guest
        .api()
        .into_iter()
        .chain(state.find_api(id, &config.endpoint))
        .chain(discovered)
        .find(admits)?;
    let mut kubelet = Kubelet {
        cluster: api.cluster.clone(),
        name: hostname(guest).to_owned(),
        ..config.kubelet.clone()
    };
    kubelet.labels.extend(config.labels.clone());
    if kubelet.addresses.is_empty() {
        kubelet.addresses = Some(pick_addresses(guest, &config.node_subnets))
            .filter(|addresses| !addresses.is_empty())?;
    }
    kubelet.bind(guest).ok()?;
    let roots = config.trust();
    state.start_kubelet(id, kubelet);
    state.edit_running(id, |running| running.credentials = Some((roots, None)));
    relabel(state, id, &BTreeMap::new())
}

/// Gives the Node the configuration's labels in place of those that it had `before`.
pub(super) fn relabel(
    state: &mut State,
    id: &str,
    before: &BTreeMap<String, String>,
) -> Option<()> {
    let (guest, config) = configured(state, id)?;
    let (enrolment, labels) = (guest.enrolment.clone()?, config.labels.clone());
    state
        .store(&enrolment.cluster)
        .edit(NODES, "", &enrolment.node, |node| {
            before
                .keys()
                .for_each(|key| node.unset(&["metadata", "labels", key]));
            labels
                .into_iter()
                .for_each(|(key, value)| node.set(&["metadata", "labels", &key], value));
        });
    Some(())
}
