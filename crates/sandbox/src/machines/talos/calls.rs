//! The methods of the Talos API, and the answers of those that only read.

use std::net::SocketAddr;

use bytes::Bytes;
use prost::Message;
use serde_json::{Value, json};
use tonic::Status;

use super::messages::{
    Data, Event, Events, Features, FileInfo, LogsRequest, MachineConfigSpec, Member, MemberList,
    PathRequest, Platform, Resource, ResourceMetadata, ResourceReply, ResourceRequest, Service,
    ServiceHealth, ServiceList, Spec, Version, VersionInfo,
};
use super::{Talos, drives, operations, volumes};
use crate::machines::cluster::EtcdError;
use crate::machines::guest::Guest;
use crate::machines::kube;
use crate::machines::state::State;

const MACHINE_SERVICE: &str = "/machine.MachineService/";
const GET_RESOURCE: &str = "/cosi.resource.State/Get";
const LIST_RESOURCES: &str = "/cosi.resource.State/List";
const STREAMS: &[&str] = &["Read", "List", "Logs", "EtcdSnapshot"];
/// What the roles below `os:admin` may call.
const HARMLESS: &[&str] = &["Version", "ServiceList", "EtcdMemberList", "List"];
const CHUNK: usize = 1 << 20;

pub(super) struct Call<'a> {
    pub(super) method: &'a str,
    pub(super) messages: Vec<Bytes>,
    pub(super) roles: Vec<String>,
}

/// Encoded messages from one node.
pub(super) type Reply = Vec<Vec<u8>>;

impl Call<'_> {
    fn name(&self) -> &str {
        self.method
            .strip_prefix(MACHINE_SERVICE)
            .unwrap_or(self.method)
    }

    /// Whether the answers of all nodes are gathered in one message.
    pub(super) fn has_one_reply(&self) -> bool {
        self.method.starts_with(MACHINE_SERVICE) && !STREAMS.contains(&self.name())
    }

    fn requests<T: Message + Default>(&self) -> Result<Vec<T>, Status> {
        let decoded = self
            .messages
            .iter()
            .map(|message| T::decode(message.clone()));
        decoded
            .collect::<Result<_, _>>()
            .map_err(|error| Status::internal(error.to_string()))
    }

    fn request<T: Message + Default>(&self) -> Result<T, Status> {
        self.requests()?
            .pop()
            .ok_or_else(|| Status::internal("no request message"))
    }
}

fn one(message: impl Message) -> Reply {
    vec![message.encode_to_vec()]
}

pub(super) fn machine<'a>(state: &'a State, id: &str) -> Result<(&'a Guest, &'a Talos), Status> {
    let guest = state.guests.get(id);
    guest
        .zip(guest.and_then(Guest::talos))
        .ok_or_else(|| Status::unavailable("the machine is gone"))
}

pub(super) fn answer(state: &mut State, id: &str, call: &Call<'_>) -> Result<Reply, Status> {
    let (guest, talos) = machine(state, id)?;
    let has_role = |roles: &[&str]| call.roles.iter().any(|role| roles.contains(&role.as_str()));
    let allowed = has_role(&["os:admin"])
        || (has_role(&["os:operator", "os:reader"]) && HARMLESS.contains(&call.name()));
    match call.name() {
        "ApplyConfiguration" if talos.config.is_none() => {
            operations::configure(state, id, &call.request()?).map(one)
        }
        // Maintenance mode shows anyone the resources that hold no secret.
        LIST_RESOURCES if talos.config.is_none() || allowed => {
            let found = resources(state, guest, &call.request()?);
            Ok(found.iter().map(Message::encode_to_vec).collect())
        }
        _ if talos.config.is_none() => Err(Status::unimplemented(
            "API is not implemented in maintenance mode",
        )),
        _ if !allowed => Err(Status::permission_denied("not authorized")),
        "Version" => Ok(one(version(guest, talos))),
        "ServiceList" => Ok(one(services(state, guest, talos))),
        "Read" => read(guest, &call.request()?),
        "List" => list(talos, &call.request()?),
        "Logs" => log(guest, &call.request()?),
        "EtcdMemberList" => members(state, id).map(one),
        "EtcdSnapshot" => snapshot(state, id),
        GET_RESOURCE => get_resource(state, guest, &call.request()?),
        "ApplyConfiguration" => operations::reconfigure(state, id, &call.request()?).map(one),
        "Bootstrap" => operations::bootstrap(state, id, &call.request()?).map(one),
        "EtcdRecover" => operations::upload_snapshot(state, id, &call.requests()?).map(one),
        "EtcdRemoveMemberByID" => operations::remove_member(state, id, &call.request()?).map(one),
        "EtcdLeaveCluster" => operations::leave_etcd(state, id).map(one),
        "Reset" => operations::reset(state, id, &call.request()?).map(one),
        "Upgrade" => operations::upgrade(state, id, &call.request()?).map(one),
        "ServiceRestart" => operations::restart_service(state, id, &call.request()?).map(one),
        "Reboot" => {
            state.reboot(id);
            Ok(one(()))
        }
        "Shutdown" => {
            state.power_off(id);
            Ok(one(()))
        }
        other => Err(Status::unimplemented(format!(
            "the sandbox does not simulate {other}"
        ))),
    }
}

fn version(guest: &Guest, talos: &Talos) -> Version {
    Version {
        version: Some(VersionInfo {
            tag: talos.version.clone(),
            os: "linux".into(),
            arch: guest.architecture().into(),
        }),
        platform: Some(Platform {
            name: talos.platform.clone(),
        }),
        features: Some(Features { rbac: true }),
    }
}

fn services(state: &State, guest: &Guest, talos: &Talos) -> ServiceList {
    let service = |id: &str, runs: bool, healthy: bool| Service {
        id: id.to_owned(),
        state: if runs { "Running" } else { "Preparing" }.to_owned(),
        events: Some(Events::default()),
        health: Some(ServiceHealth {
            unknown: !runs,
            healthy: runs && healthy,
        }),
    };
    let kubelet = service(
        "kubelet",
        state.has_egress(&guest.spec.id),
        guest.is_healthy() && !kubelet_fails(guest),
    );
    let mut services = vec![
        service("apid", true, true),
        service("machined", true, true),
        kubelet,
    ];
    if talos
        .config
        .as_ref()
        .is_some_and(|config| config.control_plane.is_some())
    {
        let membership = guest.running.etcd.as_ref();
        services.push(service(
            "etcd",
            membership.is_some(),
            guest.is_healthy()
                && membership.is_some_and(|membership| state.has_quorum(&membership.cluster)),
        ));
    }
    if super::services::lacks_agent_port(guest) {
        let msg =
            "Waiting for file \"/dev/virtio-ports/org.qemu.guest_agent.0\" to exist".to_owned();
        services.push(Service {
            state: "Waiting".to_owned(),
            events: Some(Events {
                events: vec![Event { msg }],
            }),
            ..service("ext-qemu-guest-agent", false, false)
        });
    }
    ServiceList { services }
}

fn kubelet_fails(guest: &Guest) -> bool {
    guest.running.kubelet.as_ref().is_some_and(|it| it.fails)
}

/// Only a kubelet that fails has said anything.
fn log(guest: &Guest, request: &LogsRequest) -> Result<Reply, Status> {
    if (request.namespace.as_str(), request.id.as_str()) != ("system", "kubelet") {
        return Err(Status::unknown(format!(
            "log {:?} was not registered",
            request.id
        )));
    }
    let line = kubelet_fails(guest).then(|| Data {
        bytes: format!("{}\n", kube::KUBELET_FAILURE).into(),
    });
    Ok(line.map(one).unwrap_or_default())
}

fn no_such_file(path: &str) -> Status {
    Status::unknown(format!("stat {path}: no such file or directory"))
}

fn read(guest: &Guest, request: &PathRequest) -> Result<Reply, Status> {
    match request.path.as_str() {
        "/proc/sys/kernel/random/boot_id" => Ok(one(Data {
            bytes: format!("{}\n", guest.boot_id).into(),
        })),
        other => Err(no_such_file(other)),
    }
}

fn list(talos: &Talos, request: &PathRequest) -> Result<Reply, Status> {
    let root = request.path.trim_end_matches('/');
    if root != "/var/lib/etcd" {
        return Err(no_such_file(root));
    }
    let entry = |name: String, relative: &str| {
        FileInfo {
            name,
            is_dir: true,
            relative_name: relative.to_owned(),
        }
        .encode_to_vec()
    };
    let member = talos
        .etcd_data
        .as_ref()
        .map(|_| entry(format!("{root}/member"), "member"));
    Ok([entry(root.to_owned(), ".")]
        .into_iter()
        .chain(member)
        .collect())
}

/// The cluster of the etcd that runs on this machine.
pub(super) fn local_etcd(state: &State, id: &str) -> Result<String, Status> {
    let (guest, talos) = machine(state, id)?;
    if talos
        .config
        .as_ref()
        .is_none_or(|config| config.control_plane.is_none())
    {
        return Err(Status::unimplemented(
            "etcd calls are only available on control plane nodes",
        ));
    }
    let membership = guest.running.etcd.as_ref().filter(|_| guest.is_healthy());
    membership
        .map(|membership| membership.cluster.clone())
        .ok_or_else(|| Status::unknown("error building etcd client: context deadline exceeded"))
}

fn members(state: &State, id: &str) -> Result<MemberList, Status> {
    let cluster = local_etcd(state, id)?;
    // Even the local member is asked with a linearizable read.
    if !state.has_quorum(&cluster) {
        return Err(Status::unknown(EtcdError::NoQuorum.to_string()));
    }
    let members = state
        .clusters
        .get(&cluster)
        .into_iter()
        .flat_map(|cluster| &cluster.members)
        .map(|member| {
            let urls = |port| vec![format!("https://{}", SocketAddr::new(member.address, port))];
            Member {
                id: member.id,
                hostname: member.name.clone(),
                peer_urls: urls(2380),
                client_urls: urls(2379),
            }
        });
    Ok(MemberList {
        members: members.collect(),
    })
}

fn snapshot(state: &State, id: &str) -> Result<Reply, Status> {
    let bytes = state.snapshot(&local_etcd(state, id)?).unwrap_or_default();
    Ok(bytes
        .chunks(CHUNK)
        .map(|chunk| {
            Data {
                bytes: chunk.to_vec(),
            }
            .encode_to_vec()
        })
        .collect())
}

fn get_resource(state: &State, guest: &Guest, request: &ResourceRequest) -> Result<Reply, Status> {
    let is_wanted = |reply: &ResourceReply| {
        reply
            .resource
            .iter()
            .flat_map(|resource| &resource.metadata)
            .any(|metadata| metadata.id == request.id)
    };
    let found = resources(state, guest, request).into_iter().find(is_wanted);
    found.map(one).ok_or_else(|| {
        Status::not_found(format!(
            "resource {}({}/{}) doesn't exist",
            request.kind, request.namespace, request.id
        ))
    })
}

fn resources(state: &State, guest: &Guest, request: &ResourceRequest) -> Vec<ResourceReply> {
    let resource = |id: &str, proto: Vec<u8>, yaml: String| {
        let (namespace, kind) = (request.namespace.clone(), request.kind.clone());
        let metadata = ResourceMetadata {
            namespace,
            kind,
            id: id.to_owned(),
            version: "1".into(),
            phase: "running".into(),
        };
        ResourceReply {
            resource: Some(Resource {
                metadata: Some(metadata),
                spec: Some(Spec { proto, yaml }),
            }),
        }
    };
    if request.namespace == "runtime" && request.kind.ends_with(".block.talos.dev") {
        let found = match request.kind.as_str() {
            "VolumeStatuses.block.talos.dev" => volumes::statuses(guest),
            kind => drives::resources(state, guest, kind),
        };
        let reply = |(id, spec): (String, Value)| resource(&id, Vec::new(), spec.to_string());
        return found.into_iter().map(reply).collect();
    }
    let only = |id, spec: Value| vec![resource(id, Vec::new(), spec.to_string())];
    match (
        request.namespace.as_str(),
        request.kind.as_str(),
        guest.talos(),
    ) {
        ("runtime", "Versions.runtime.talos.dev", Some(talos)) => {
            return only("version", json!({"version": talos.version}));
        }
        ("runtime", "PlatformMetadatas.talos.dev", Some(talos)) => {
            return only("platformmetadata", json!({"platform": talos.platform}));
        }
        ("runtime", "MachineStatuses.runtime.talos.dev", _) => {
            return only("machine", json!({"stage": super::services::stage(guest)}));
        }
        _ => {}
    }
    let Some((talos, config)) = guest.talos().and_then(|it| Some((it, it.config.as_ref()?))) else {
        return Vec::new();
    };
    match (request.namespace.as_str(), request.kind.as_str()) {
        ("config", "MachineConfigs.config.talos.dev") => {
            vec![resource(
                "v1alpha1",
                MachineConfigSpec {
                    yaml: config.text.clone(),
                }
                .encode_to_vec(),
                config.text.clone(),
            )]
        }
        ("runtime", "ExtensionStatuses.runtime.talos.dev") => {
            vec![resource(
                "0",
                Vec::new(),
                json!({"metadata": {"name": "schematic", "version": talos.schematic}}).to_string(),
            )]
        }
        ("k8s", "StaticPods.kubernetes.talos.dev") => {
            let pods = config.control_plane.iter().flat_map(|it| &it.pods);
            pods.flat_map(|pod| {
                only(
                    pod["metadata"]["name"].as_str().unwrap_or_default(),
                    pod.clone(),
                )
            })
            .collect()
        }
        ("controlplane", "Manifests.kubernetes.talos.dev") => {
            let groups = config
                .control_plane
                .iter()
                .flat_map(|control_plane| &control_plane.manifests);
            groups
                .map(|(id, objects)| resource(id, Vec::new(), json!(objects).to_string()))
                .collect()
        }
        _ => Vec::new(),
    }
}
