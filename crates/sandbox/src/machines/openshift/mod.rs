//! Red Hat CoreOS machines that become an OpenShift cluster: bootstrap, masters and workers.

mod ignition;
mod installer;
mod requests;

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::ignition::{Ignition, Installation};
pub use self::installer::write_installer_files;
pub(super) use self::requests::watch_approvals;
use super::cluster::{Cluster, Flavor, Member, Membership};
use super::guest::{ApiServer, Guest, System};
use super::kube::{self, Kubelet, SYSTEM, Taint};
use super::network::{Origin, host_and_port};
use super::state::State;
use super::text::random_uuid;
use super::tls::{Clients, Serving};

/// The machine config server, which is simulated only for other machines.
pub(super) const CONFIG_PORT: u16 = 22623;
const KUBERNETES_VERSION: &str = "v1.33.5";
const BOOTSTRAP_MEMBER: &str = "etcd-bootstrap";
const LEAVING_MILLISECONDS: u64 = 300;
const MASTER_ROLE: &str = "node-role.kubernetes.io/master";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct CoreOs {
    /// `None` while Ignition still waits for its configuration.
    provisioned: Option<Provisioned>,
    pub(super) etcd_data: Option<Membership>,
    /// When a bootstrap machine that has reported leaves etcd.
    #[serde(default)]
    leaves_at: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Provisioned {
    role: Role,
    cluster: String,
    installation: Installation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Role {
    Bootstrap,
    Master,
    Worker,
}

impl CoreOs {
    pub(super) fn recognises_user_data(user_data: &str) -> bool {
        Ignition::parse(user_data).is_some()
    }
}

fn system(guest: &Guest) -> Option<&CoreOs> {
    match &guest.system {
        System::CoreOs(system) => Some(system),
        _ => None,
    }
}

fn edit(state: &mut State, id: &str, change: impl FnOnce(&mut CoreOs)) {
    if let Some(System::CoreOs(system)) = state.guests.get_mut(id).map(|guest| &mut guest.system) {
        change(system);
    }
}

pub(super) fn advance(state: &mut State, id: &str) {
    // Every part of OpenShift is an image that has to be pulled.
    if !state.has_egress(id) || !state.guests.get(id).is_some_and(Guest::is_healthy) {
        return;
    }
    let provisioned = state
        .guests
        .get(id)
        .and_then(|guest| system(guest)?.provisioned.clone());
    let Some(provisioned) = provisioned.or_else(|| provision(state, id)) else {
        return;
    };
    if provisioned.role != Role::Worker {
        start_control_plane(state, id, &provisioned);
    }
    match provisioned.role {
        Role::Bootstrap => complete_bootstrap(state, id, &provisioned),
        Role::Master | Role::Worker => start_kubelet(state, id, &provisioned),
    };
}

fn provision(state: &mut State, id: &str) -> Option<Provisioned> {
    let guest = state.guests.get(id)?;
    let pointer = Ignition::parse(&guest.spec.user_data)?;
    let provisioned = match pointer.merged_source() {
        Some(source) => fetch(state, id, &pointer, source)?,
        None => {
            let whole = if pointer.is_replaced() {
                Ignition::parse(guest.spec.linked_file.as_ref()?)?
            } else {
                pointer
            };
            let installation = whole.installation()?;
            let member = Member::new(BOOTSTRAP_MEMBER, *guest.addresses().first()?);
            let membership = state.found(
                id,
                Cluster::new(Flavor::OpenShift, &installation.authority.certificate),
                member,
            );
            let cluster = membership.cluster.clone();
            edit(state, id, |system| system.etcd_data = Some(membership));
            Provisioned {
                role: Role::Bootstrap,
                cluster,
                installation,
            }
        }
    };
    edit(state, id, |system| {
        system.provisioned = Some(provisioned.clone())
    });
    Some(provisioned)
}

/// Asks the machine config server, which must show a certificate that the pointer trusts.
fn fetch(state: &State, id: &str, pointer: &Ignition, source: &str) -> Option<Provisioned> {
    let (host, port) = host_and_port(source)?;
    let (server, _) = state
        .route(Origin::Machine(id), &host, port)
        .ok()
        .filter(|(_, port)| *port == CONFIG_PORT)?;
    let served = system(server)?
        .provisioned
        .as_ref()
        .filter(|served| pointer.trusts(&served.installation.root))?;
    let role = if source.ends_with("/master") {
        Role::Master
    } else {
        Role::Worker
    };
    Some(Provisioned {
        role,
        ..served.clone()
    })
}

fn start_control_plane(state: &mut State, id: &str, provisioned: &Provisioned) -> Option<()> {
    let guest = state
        .guests
        .get(id)
        .filter(|guest| guest.running.etcd.is_none())?;
    let membership = match guest.etcd_data() {
        Some(membership) => Some(membership).filter(|membership| state.is_member(membership))?,
        None => {
            let member = Member::new(&guest.spec.name, *guest.addresses().first()?);
            state.add_member(&provisioned.cluster, member).ok()?
        }
    };
    let Installation {
        authority,
        client_authorities,
        domain,
        ..
    } = provisioned.installation.clone();
    let mut names = kube::service_names("cluster.local", "");
    names.extend([
        format!("api.{domain}"),
        format!("api-int.{domain}"),
        "localhost".to_owned(),
    ]);
    let tls = Serving {
        authority,
        names,
        clients: Clients::Optional(client_authorities),
    };
    let api = ApiServer {
        cluster: membership.cluster.clone(),
        version: KUBERNETES_VERSION.to_owned(),
        tls,
        instance: random_uuid(),
    };
    edit(state, id, |system| {
        system.etcd_data = Some(membership.clone())
    });
    state.edit_running(id, |running| {
        (running.etcd, running.api) = (Some(membership), Some(api))
    });
    Some(())
}

fn start_kubelet(state: &mut State, id: &str, provisioned: &Provisioned) -> Option<()> {
    let guest = state
        .guests
        .get(id)
        .filter(|guest| guest.running.kubelet.is_none())?;
    let is_master = provisioned.role == Role::Master;
    if !is_master {
        state
            .find_api(
                id,
                &format!("api-int.{}:6443", provisioned.installation.domain),
            )
            .ok()?;
    }
    let roles: &[&str] = if is_master {
        &[MASTER_ROLE, "node-role.kubernetes.io/control-plane"]
    } else {
        &["node-role.kubernetes.io/worker"]
    };
    let kubelet = Kubelet {
        cluster: provisioned.cluster.clone(),
        name: guest.spec.name.clone(),
        version: KUBERNETES_VERSION.to_owned(),
        addresses: guest
            .private_addresses()
            .map(|(_, address)| address)
            .collect(),
        labels: roles
            .iter()
            .map(|role| ((*role).to_owned(), String::new()))
            .collect(),
        taints: is_master
            .then(|| Taint::no_schedule(MASTER_ROLE))
            .into_iter()
            .collect(),
        own_cni: true,
        ..Kubelet::default()
    };
    // The bootstrap machine approves the masters' requests; those of workers wait for someone.
    if guest.enrolment.is_none()
        && !requests::enrol(state.store(&provisioned.cluster), id, &kubelet, is_master)
    {
        return None;
    }
    state.start_kubelet(id, kubelet);
    Some(())
}

/// Once all masters are members the bootstrap machine reports, and only later leaves etcd.
fn complete_bootstrap(state: &mut State, id: &str, provisioned: &Provisioned) -> Option<()> {
    let Provisioned {
        cluster,
        installation,
        ..
    } = provisioned;
    let membership = state
        .guests
        .get(id)?
        .running
        .etcd
        .clone()
        .filter(|_| state.live_members(cluster).len() > installation.masters)?;
    state.store(cluster).create(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "bootstrap", "namespace": SYSTEM},
        "data": {"status": "complete"},
    }));
    let noted = system(state.guests.get(id)?)?.leaves_at;
    let due = noted.unwrap_or(state.now + state.delay + LEAVING_MILLISECONDS);
    if noted.is_none() {
        edit(state, id, |system| system.leaves_at = Some(due));
    }
    state.is_due(due).then_some(())?;
    state.remove_member(cluster, membership.member).ok()?;
    let store = state.store(cluster);
    store.put(json!({
        "apiVersion": "operator.openshift.io/v1", "kind": "Etcd", "metadata": {"name": "cluster"},
        "status": {"conditions": [{"type": "EtcdBootstrapMemberRemoved", "status": "True"}]},
    }));
    store.put(
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "openshift-ingress"}}),
    );
    store.put(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "router-default", "namespace": "openshift-ingress"},
        "spec": {"type": "LoadBalancer"}, "status": {"loadBalancer": {"ingress": [{"ip": installation.router}]}},
    }));
    requests::add_foreign_csr(store);
    Some(())
}
