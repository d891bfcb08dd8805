//! The calls of Talos's machine service.

use std::time::Duration;

use tonic::Code;

use super::client::{BRIEF, Client, Failure, may_pass};
use super::messages::{
    ApplyRequest, BootstrapRequest, Data, FileInfo, LogsRequest, MemberList, MemberListRequest,
    Partition, PathRequest, RemoveMemberRequest, ResetRequest, Service, ServiceList,
    ServiceRequest, UpgradeRequest, Version,
};
use crate::nodes::Member;
use crate::wait::minutes;
use crate::{Refusal, Result};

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
pub(in crate::nodes::talos) enum Mode {
    /// The mode of a first configuration.
    Auto = 1,
    NoReboot = 2,
    /// At the next boot.
    Staged = 3,
    /// For a while. Any other mode, even in a dry run, makes such a trial of someone else's final.
    Try = 4,
}

/// What a reset erases. Data volumes are never among it.
#[derive(Clone, Copy)]
pub(in crate::nodes::talos) enum Wipe {
    /// etcd's and the kubelet's data. The node keeps its configuration, and so its address.
    Data,
    /// The configuration too, which leaves the node in maintenance mode.
    Everything,
}

impl Client {
    /// Succeeds if the node serves this client at all. Maintenance mode may keep its version back.
    pub(super) async fn probe_api(&self) -> Result<()> {
        let greeting = self.unary(machine!("Version"), (), BRIEF).await;
        self.tolerate(greeting, &[Code::Unimplemented, Code::PermissionDenied])
    }

    pub(in crate::nodes::talos) async fn version(&self) -> Result<String> {
        let reply: Version = self.call(machine!("Version"), ()).await?;
        Ok(reply.version.unwrap_or_default().tag)
    }

    /// The platform of the image that it has booted.
    pub(in crate::nodes::talos) async fn platform(&self) -> Result<Option<String>> {
        let reply: Version = self.call(machine!("Version"), ()).await?;
        Ok(reply.platform.map(|it| it.name))
    }

    /// The state of a system service, once the node's boot has come far enough to have one.
    pub(in crate::nodes::talos) async fn service_state(&self, id: &str) -> Result<Option<String>> {
        let service = self.services().await?.into_iter().find(|it| it.id == id);
        Ok(service.map(|service| service.state))
    }

    pub(in crate::nodes::talos) async fn services(&self) -> Result<Vec<Service>> {
        let reply: ServiceList = self.call(machine!("ServiceList"), ()).await?;
        Ok(reply.services)
    }

    /// The end of a service's log.
    pub(in crate::nodes::talos) async fn log(&self, id: &str) -> Result<String> {
        let request = LogsRequest {
            namespace: "system".into(),
            id: id.into(),
            tail_lines: 100,
        };
        let log = self.download(machine!("Logs"), request, BRIEF).await?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    pub(in crate::nodes::talos) async fn restart_service(&self, id: &str) -> Result<()> {
        self.call(machine!("ServiceRestart"), ServiceRequest { id: id.into() })
            .await
    }

    pub(in crate::nodes::talos) async fn reboot(&self) -> Result<()> {
        self.call(machine!("Reboot"), ()).await
    }

    pub(in crate::nodes::talos) async fn boot_id(&self) -> Result<Vec<u8>> {
        let request = PathRequest {
            path: "/proc/sys/kernel/random/boot_id".into(),
        };
        self.download(machine!("Read"), request, BRIEF).await
    }

    pub(in crate::nodes::talos) async fn holds_etcd_data(&self) -> Result<bool> {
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

    pub(in crate::nodes::talos) async fn apply(&self, config: &str, mode: Mode) -> Result<()> {
        self.submit(config, mode, false).await
    }

    /// Fails if the node would refuse the configuration.
    pub(in crate::nodes::talos) async fn dry_run(&self, config: &str) -> Result<()> {
        match self.submit(config, Mode::Try, true).await {
            // It is valid, and takes a reboot.
            Err(error) if error.to_string().contains("in immediate mode") => Ok(()),
            verdict => verdict,
        }
    }

    async fn submit(&self, config: &str, mode: Mode, dry_run: bool) -> Result<()> {
        let request = ApplyRequest {
            data: config.into(),
            mode: mode as i32,
            dry_run,
        };
        // The reply is not read: it holds a diff with secrets in it.
        match self
            .unary(machine!("ApplyConfiguration"), request, BRIEF)
            .await
        {
            Ok(()) => Ok(()),
            // Maintenance mode gives no code to a refusal, which may well name etcd.
            Err(failure) if failure.status.code() != Code::Unknown && may_pass(&failure.status) => {
                Err(self.error(&failure))
            }
            Err(Failure { status, .. }) => Err(Refusal::ConfigurationRejected {
                node: self.node.clone(),
                cause: without_values(status.message()),
            }
            .into()),
        }
    }

    /// Starts etcd, empty or from the uploaded snapshot. Harmless on a node that has done so.
    pub(in crate::nodes::talos) async fn bootstrap(&self, recover_etcd: bool) -> Result<()> {
        let outcome = self
            .unary(
                machine!("Bootstrap"),
                BootstrapRequest { recover_etcd },
                BRIEF,
            )
            .await;
        self.tolerate(outcome, &[Code::AlreadyExists])
    }

    pub(in crate::nodes::talos) async fn members(&self) -> Result<Vec<Member>> {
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

    pub(in crate::nodes::talos) async fn remove_member(&self, member_id: u64) -> Result<()> {
        let request = RemoveMemberRequest { member_id };
        let outcome = self
            .unary(machine!("EtcdRemoveMemberByID"), request, BRIEF)
            .await;
        self.tolerate(outcome, &[Code::NotFound])
    }

    pub(in crate::nodes::talos) async fn snapshot(&self) -> Result<Vec<u8>> {
        self.download(machine!("EtcdSnapshot"), (), LENGTHY).await
    }

    pub(in crate::nodes::talos) async fn upload_snapshot(&self, snapshot: &[u8]) -> Result<()> {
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
    pub(in crate::nodes::talos) async fn reset(&self, wipe: Wipe) -> Result<()> {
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
    pub(in crate::nodes::talos) async fn upgrade(&self, installer: &str) -> Result<()> {
        let request = UpgradeRequest {
            image: installer.into(),
        };
        self.tolerate(self.unary(machine!("Upgrade"), request, LENGTHY).await, &[])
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

    /// From Talos 1.13 on, `preserve` would turn off the check of etcd, as `force` does.
    #[test]
    fn an_upgrade_names_its_image_and_nothing_else() {
        let request = UpgradeRequest { image: "a".into() };
        assert_eq!(prost::Message::encode_to_vec(&request), b"\x0a\x01a");
    }

    #[test]
    fn a_refusal_names_keys_and_no_values() {
        let message = "unknown keys found during decoding:\nmachine:\n    registries:\n        pasword: hunter2\n";
        assert_eq!(
            without_values(message),
            "unknown keys found during decoding: machine > registries > pasword"
        );
    }
}
