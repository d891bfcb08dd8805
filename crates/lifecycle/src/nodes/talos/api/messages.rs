//! The few fields of Talos's protocol buffers that are used here.

use prost::Message;

#[derive(Clone, Message)]
pub(super) struct Metadata {
    /// Set when a node failed although the call as a whole did not.
    #[prost(string, tag = "2")]
    pub error: String,
}

/// Every unary reply is a list with one message per node that was asked.
#[derive(Clone, Message)]
pub(super) struct Replies {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub messages: Vec<Vec<u8>>,
}

/// The start of every such message.
#[derive(Clone, Message)]
pub(super) struct Acknowledgement {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Metadata>,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct Data {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Metadata>,
    #[prost(bytes = "vec", tag = "2")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Message)]
pub(super) struct Version {
    #[prost(message, optional, tag = "2")]
    pub version: Option<VersionInfo>,
    #[prost(message, optional, tag = "3")]
    pub platform: Option<PlatformInfo>,
}

#[derive(Clone, Message)]
pub(super) struct PlatformInfo {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, Message)]
pub(super) struct VersionInfo {
    #[prost(string, tag = "1")]
    pub tag: String,
}

#[derive(Clone, Message)]
pub(super) struct ServiceList {
    #[prost(message, repeated, tag = "2")]
    pub services: Vec<Service>,
}

#[derive(Clone, Message)]
pub(in crate::nodes::talos) struct Service {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub state: String,
    #[prost(message, optional, tag = "3")]
    events: Option<Events>,
    #[prost(message, optional, tag = "4")]
    health: Option<Health>,
}

impl Service {
    pub(in crate::nodes::talos) fn is_unhealthy(&self) -> bool {
        let fails = self
            .health
            .as_ref()
            .is_some_and(|it| !it.unknown && !it.healthy);
        fails || !matches!(self.state.as_str(), "Running" | "Finished" | "Skipped")
    }

    pub(in crate::nodes::talos) fn last_event(&self) -> &str {
        let last = self.events.as_ref().and_then(|it| it.events.last());
        last.map_or("", |it| &it.message)
    }
}

#[derive(Clone, Message)]
struct Events {
    #[prost(message, repeated, tag = "1")]
    events: Vec<Event>,
}

#[derive(Clone, Message)]
struct Event {
    #[prost(string, tag = "1")]
    message: String,
}

#[derive(Clone, Message)]
struct Health {
    #[prost(bool, tag = "1")]
    unknown: bool,
    #[prost(bool, tag = "2")]
    healthy: bool,
}

#[derive(Clone, Message)]
pub(super) struct ServiceRequest {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct ApplyRequest {
    #[prost(bytes = "vec", tag = "1")]
    pub data: Vec<u8>,
    #[prost(int32, tag = "4")]
    pub mode: i32,
    #[prost(bool, tag = "5")]
    pub dry_run: bool,
}

#[derive(Clone, Message)]
pub(super) struct LogsRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(int32, tag = "5")]
    pub tail_lines: i32,
}

#[derive(Clone, Message)]
pub(super) struct BootstrapRequest {
    #[prost(bool, tag = "1")]
    pub recover_etcd: bool,
}

#[derive(Clone, Message)]
pub(super) struct MemberListRequest {
    #[prost(bool, tag = "1")]
    pub query_local: bool,
}

#[derive(Clone, Message)]
pub(super) struct MemberList {
    #[prost(message, repeated, tag = "3")]
    pub members: Vec<EtcdMember>,
}

#[derive(Clone, Message)]
pub(super) struct EtcdMember {
    #[prost(uint64, tag = "2")]
    pub id: u64,
    #[prost(string, tag = "3")]
    pub hostname: String,
    #[prost(bool, tag = "6")]
    pub is_learner: bool,
}

#[derive(Clone, Message)]
pub(super) struct RemoveMemberRequest {
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
}

#[derive(Clone, Message)]
pub(super) struct ResetRequest {
    #[prost(bool, tag = "2")]
    pub reboot: bool,
    #[prost(message, repeated, tag = "3")]
    pub system_partitions_to_wipe: Vec<Partition>,
}

#[derive(Clone, Message)]
pub(super) struct Partition {
    #[prost(string, tag = "1")]
    pub label: String,
    #[prost(bool, tag = "2")]
    pub wipe: bool,
}

#[derive(Clone, Message)]
pub(super) struct UpgradeRequest {
    #[prost(string, tag = "1")]
    pub image: String,
}

/// The request of both `Read` and `List`.
#[derive(Clone, Message)]
pub(super) struct PathRequest {
    #[prost(string, tag = "1")]
    pub path: String,
}

#[derive(Clone, Message)]
pub(super) struct FileInfo {
    #[prost(string, tag = "7")]
    pub error: String,
    #[prost(string, tag = "9")]
    pub relative_name: String,
}

/// The request of both `Get` and, without an id, `List` of the resource API.
#[derive(Clone, Message)]
pub(super) struct ResourceRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub id: String,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct ResourceReply {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<Resource>,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct Resource {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<ResourceMetadata>,
    #[prost(message, optional, tag = "2")]
    pub spec: Option<Spec>,
}

#[derive(Clone, Message)]
pub(super) struct ResourceMetadata {
    #[prost(string, tag = "3")]
    pub id: String,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct Spec {
    #[prost(bytes = "vec", tag = "1")]
    pub proto: Vec<u8>,
    #[prost(string, tag = "2")]
    pub yaml: String,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct MachineConfigSpec {
    #[prost(string, tag = "1")]
    pub yaml: String,
}
