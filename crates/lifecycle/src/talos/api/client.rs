//! The calls that are made to a node.

use std::time::Duration;

use prost::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonic::{Code, Status};

use super::channel::{self, Channel};
use super::messages::{
    Applied, ApplyRequest, BootstrapRequest, Data, FileInfo, MachineConfigSpec, MemberList,
    MemberListRequest, Partition, PathRequest, RemoveMemberRequest, Replies, ResetRequest,
    ResourceReply, ResourceRequest, ServiceList, ServiceRequest, Spec, UpgradeRequest, Version,
};
use crate::distribution::Member;
use crate::wait::minutes;
use crate::{Error, Result};

const BRIEF: Duration = Duration::from_secs(30);
/// For calls that move a database or pull an image.
const LENGTHY: Duration = minutes(30);
const UPLOAD_CHUNK: usize = 1 << 20;

macro_rules! machine {
    ($method:literal) => {
        concat!("/machine.MachineService/", $method)
    };
}

/// How a configuration takes effect. The numbers are Talos's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::talos) enum Mode {
    Reboot = 0,
    /// The node reboots only if it must. Also the mode of a first configuration.
    Auto = 1,
    NoReboot = 2,
}

/// What a reset erases. Data volumes are never among it.
#[derive(Clone, Copy)]
pub(in crate::talos) enum Wipe {
    /// etcd's and the kubelet's data. The node keeps its configuration, and so its address.
    Data,
    /// The configuration too, which leaves the node in maintenance mode.
    Everything,
}

/// A call's failure, before it is known whether its code matters to the caller.
struct Failure {
    method: &'static str,
    status: Status,
}

pub(in crate::talos) struct Client {
    node: String,
    channel: Channel,
}

impl Client {
    pub(super) fn new(node: &str, channel: Channel) -> Self {
        Self {
            node: node.to_owned(),
            channel,
        }
    }

    /// Succeeds if the node serves this client at all. Maintenance mode may keep its version back.
    pub(super) async fn greet(&self) -> Result<()> {
        let greeting = self.unary(machine!("Version"), (), BRIEF).await;
        self.tolerate(greeting, &[Code::Unimplemented, Code::PermissionDenied])
    }

    pub(in crate::talos) async fn version(&self) -> Result<String> {
        let reply: Version = self.call(machine!("Version"), ()).await?;
        Ok(reply.version.unwrap_or_default().tag)
    }

    /// The state of a system service, once the node's boot has come far enough to have one.
    pub(in crate::talos) async fn service_state(&self, id: &str) -> Result<Option<String>> {
        let reply: ServiceList = self.call(machine!("ServiceList"), ()).await?;
        Ok(reply
            .services
            .into_iter()
            .find(|service| service.id == id)
            .map(|service| service.state))
    }

    pub(in crate::talos) async fn restart_service(&self, id: &str) -> Result<()> {
        self.call(machine!("ServiceRestart"), ServiceRequest { id: id.into() })
            .await
    }

    pub(in crate::talos) async fn boot_id(&self) -> Result<Vec<u8>> {
        let request = PathRequest {
            path: "/proc/sys/kernel/random/boot_id".into(),
        };
        self.download(machine!("Read"), request, BRIEF).await
    }

    pub(in crate::talos) async fn holds_etcd_data(&self) -> Result<bool> {
        let request = PathRequest {
            path: "/var/lib/etcd".into(),
        };
        match self
            .exchange::<_, FileInfo>(machine!("List"), vec![request], BRIEF)
            .await
        {
            Ok(files) => Ok(files
                .iter()
                .any(|file| file.error.is_empty() && file.relative_name != ".")),
            Err(failure) if failure.status.message().contains("no such file") => Ok(false),
            Err(failure) => Err(self.error(&failure)),
        }
    }

    /// Returns how the configuration took effect.
    pub(in crate::talos) async fn apply(&self, config: &str, mode: Mode) -> Result<Mode> {
        self.submit(config, mode, false).await
    }

    /// Returns how the configuration would take effect.
    pub(in crate::talos) async fn dry_run(&self, config: &str) -> Result<Mode> {
        self.submit(config, Mode::Auto, true).await
    }

    async fn submit(&self, config: &str, mode: Mode, dry_run: bool) -> Result<Mode> {
        let request = ApplyRequest {
            data: config.into(),
            mode: mode as i32,
            dry_run,
        };
        match self
            .unary::<_, Applied>(machine!("ApplyConfiguration"), request, BRIEF)
            .await
        {
            Ok(applied) if applied.mode == Mode::Reboot as i32 => Ok(Mode::Reboot),
            Ok(_) => Ok(Mode::NoReboot),
            Err(failure) if is_transport(failure.status.code()) => Err(self.error(&failure)),
            Err(Failure { status, .. }) => Err(Error::refused(
                format!(
                    "{} refuses its machine configuration: {}",
                    self.node,
                    without_values(status.message())
                ),
                "correct the cluster file or its Talos patches; `keelwright render` writes the configuration out",
            )),
        }
    }

    /// Starts etcd, empty or from the uploaded snapshot. Harmless on a node that has done so.
    pub(in crate::talos) async fn bootstrap(&self, recover_etcd: bool) -> Result<()> {
        let outcome = self
            .unary(
                machine!("Bootstrap"),
                BootstrapRequest { recover_etcd },
                BRIEF,
            )
            .await;
        self.tolerate(outcome, &[Code::AlreadyExists])
    }

    pub(in crate::talos) async fn members(&self) -> Result<Vec<Member>> {
        let request = MemberListRequest { query_local: true };
        let reply: MemberList = self.call(machine!("EtcdMemberList"), request).await?;
        let members = reply.members.into_iter();
        Ok(members
            .map(|it| Member {
                name: it.hostname,
                id: Some(it.id),
                learner: it.is_learner,
            })
            .collect())
    }

    pub(in crate::talos) async fn remove_member(&self, member_id: u64) -> Result<()> {
        let request = RemoveMemberRequest { member_id };
        let outcome = self
            .unary(machine!("EtcdRemoveMemberByID"), request, BRIEF)
            .await;
        self.tolerate(outcome, &[Code::NotFound])
    }

    pub(in crate::talos) async fn snapshot(&self) -> Result<Vec<u8>> {
        self.download(machine!("EtcdSnapshot"), (), LENGTHY).await
    }

    pub(in crate::talos) async fn upload_snapshot(&self, snapshot: &[u8]) -> Result<()> {
        let chunks = snapshot.chunks(UPLOAD_CHUNK).map(|bytes| Data {
            metadata: None,
            bytes: bytes.into(),
        });
        let outcome = self
            .request(machine!("EtcdRecover"), chunks.collect(), LENGTHY)
            .await;
        self.tolerate(outcome, &[])
    }

    /// Wipes and reboots, without draining or leaving etcd.
    pub(in crate::talos) async fn reset(&self, wipe: Wipe) -> Result<()> {
        let labels: &[&str] = match wipe {
            Wipe::Data => &["EPHEMERAL"],
            Wipe::Everything => &["STATE", "EPHEMERAL"],
        };
        let partitions = labels.iter().map(|&label| Partition {
            label: label.into(),
            wipe: true,
        });
        let request = ResetRequest {
            reboot: true,
            system_partitions_to_wipe: partitions.collect(),
        };
        self.call(machine!("Reset"), request).await
    }

    /// Returns once the node has pulled the installer and begun.
    pub(in crate::talos) async fn upgrade(&self, installer: &str) -> Result<()> {
        let request = UpgradeRequest {
            image: installer.into(),
            preserve: true,
        };
        self.tolerate(self.unary(machine!("Upgrade"), request, LENGTHY).await, &[])
    }

    /// The machine configuration in force, as it was submitted.
    pub(in crate::talos) async fn configuration(&self) -> Result<String> {
        const GET: &str = "/cosi.resource.State/Get";
        let specs = self
            .specs(GET, "config", "MachineConfigs.config.talos.dev", "v1alpha1")
            .await?;
        let proto = specs.into_iter().next().unwrap_or_default().proto;
        let spec: MachineConfigSpec = channel::decode(&proto).map_err(|status| {
            self.error(&Failure {
                method: GET,
                status,
            })
        })?;
        Ok(spec.yaml)
    }

    /// The schematic that the running image was built from, if it came from the Image Factory.
    pub(in crate::talos) async fn schematic(&self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Extension {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        struct Identity {
            name: String,
            version: String,
        }
        let extensions: Vec<Extension> = self
            .list("runtime", "ExtensionStatuses.runtime.talos.dev")
            .await?;
        let marker = extensions
            .into_iter()
            .find(|extension| extension.metadata.name == "schematic");
        Ok(marker.map(|marker| marker.metadata.version))
    }

    /// The Kubernetes objects that this control plane would create, in groups that belong together.
    pub(in crate::talos) async fn manifests(&self) -> Result<Vec<Vec<Value>>> {
        self.list("controlplane", "Manifests.kubernetes.talos.dev")
            .await
    }

    async fn list<T: DeserializeOwned>(&self, namespace: &str, kind: &str) -> Result<Vec<T>> {
        let specs = self
            .specs("/cosi.resource.State/List", namespace, kind, "")
            .await?;
        let read = |spec: &Spec| {
            let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
            serde_saphyr::from_str_with_options(&spec.yaml, options)
                .map_err(|error| Error::unexpected(format!("{kind} of {}", self.node), error))
        };
        specs.iter().map(read).collect()
    }

    async fn specs(
        &self,
        method: &'static str,
        namespace: &str,
        kind: &str,
        id: &str,
    ) -> Result<Vec<Spec>> {
        let request = ResourceRequest {
            namespace: namespace.into(),
            kind: kind.into(),
            id: id.into(),
        };
        let replies: Vec<ResourceReply> = self
            .exchange(method, vec![request], BRIEF)
            .await
            .map_err(|failure| self.error(&failure))?;
        Ok(replies
            .into_iter()
            .filter_map(|reply| reply.resource?.spec)
            .collect())
    }

    async fn download<Q: Message + 'static>(
        &self,
        method: &'static str,
        request: Q,
        limit: Duration,
    ) -> Result<Vec<u8>> {
        let chunks: Vec<Data> = self
            .exchange(method, vec![request], limit)
            .await
            .map_err(|failure| self.error(&failure))?;
        let mut bytes = Vec::new();
        for chunk in chunks {
            channel::check(chunk.metadata)
                .map_err(|status| self.error(&Failure { method, status }))?;
            bytes.extend(chunk.bytes);
        }
        Ok(bytes)
    }

    async fn call<Q: Message + 'static, A: Message + Default>(
        &self,
        method: &'static str,
        request: Q,
    ) -> Result<A> {
        self.unary(method, request, BRIEF)
            .await
            .map_err(|failure| self.error(&failure))
    }

    async fn unary<Q: Message + 'static, A: Message + Default>(
        &self,
        method: &'static str,
        request: Q,
        limit: Duration,
    ) -> Result<A, Failure> {
        self.request(method, vec![request], limit).await
    }

    async fn request<Q: Message + 'static, A: Message + Default>(
        &self,
        method: &'static str,
        requests: Vec<Q>,
        limit: Duration,
    ) -> Result<A, Failure> {
        let replies: Vec<Replies> = self.exchange(method, requests, limit).await?;
        channel::sole_message(&replies).map_err(|status| Failure { method, status })
    }

    async fn exchange<Q: Message + 'static, A: Message + Default + 'static>(
        &self,
        method: &'static str,
        requests: Vec<Q>,
        limit: Duration,
    ) -> Result<Vec<A>, Failure> {
        self.channel
            .exchange(method, requests, limit)
            .await
            .map_err(|status| Failure { method, status })
    }

    fn tolerate(&self, outcome: Result<(), Failure>, harmless: &[Code]) -> Result<()> {
        match outcome {
            Err(failure) if !harmless.contains(&failure.status.code()) => Err(self.error(&failure)),
            _ => Ok(()),
        }
    }

    fn error(&self, Failure { method, status }: &Failure) -> Error {
        let call = method.rsplit('/').next().unwrap_or(method);
        let subject = format!("{call} of the Talos API on {}", self.node);
        if may_pass(status) {
            Error::unreachable(&subject, status.message())
        } else {
            Error::unexpected(subject, status.message())
        }
    }
}

fn is_transport(code: Code) -> bool {
    matches!(
        code,
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled
    )
}

/// Talos gives no code to errors from etcd, and says "yet" of what a booting node cannot do.
fn may_pass(status: &Status) -> bool {
    let says = |words: &[&str]| words.iter().any(|word| status.message().contains(word));
    match status.code() {
        Code::FailedPrecondition => says(&["yet"]),
        Code::Unknown => says(&["etcd", "deadline", "leader", "mutex"]),
        code => is_transport(code),
    }
}

/// Talos quotes the offending part of a configuration after these words, and it may be a credential.
fn without_values(message: &str) -> String {
    let quoted = ["unknown keys found during decoding:", "diff:"];
    let Some((at, words)) = quoted
        .iter()
        .find_map(|words| Some((message.find(words)?, words)))
    else {
        return message.trim().to_owned();
    };
    let (cause, excerpt) = message.split_at(at + words.len());
    let keys = excerpt
        .lines()
        .filter_map(|line| Some(line.split_once(':')?.0.trim_matches([' ', '-'])));
    let is_key = |key: &&str| !key.is_empty() && key.chars().all(char::is_alphanumeric);
    format!(
        "{cause} {}",
        keys.filter(is_key).collect::<Vec<_>>().join(" > ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_keys_and_no_values() {
        let message = "unknown keys found during decoding:\nmachine:\n    registries:\n        pasword: hunter2\n";
        assert_eq!(
            without_values(message),
            "unknown keys found during decoding: machine > registries > pasword"
        );
    }

    #[test]
    fn only_passing_conditions_are_retried() {
        assert!(may_pass(&Status::failed_precondition(
            "time is not in sync yet"
        )));
        assert!(may_pass(&Status::unknown("etcdserver: no leader")));
        assert!(!may_pass(&Status::failed_precondition(
            "bootstrap can only be performed on a control plane node"
        )));
        assert!(!may_pass(&Status::unknown(
            "error validating installer image"
        )));
    }
}
