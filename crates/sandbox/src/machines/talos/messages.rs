//! The fields of Talos's and COSI's protocol buffers that the stand-in reads or writes.

use prost::Message;

/// Declares a message: each field has its tag, its prost type and its Rust type.
macro_rules! message {
    ($name:ident { $($tag:literal $field:ident ($($kind:tt)+): $type:ty,)* }) => {
        #[derive(Clone, PartialEq, Message)]
        pub(super) struct $name {
            $(#[prost($($kind)+, tag = $tag)] pub(super) $field: $type,)*
        }
    };
}

message!(Replies { "1" messages(bytes = "vec", repeated): Vec<Vec<u8>>, });
// Every reply has this field, so its encoding can be put in front of any of them.
message!(Routed { "1" metadata(message, optional): Option<Metadata>, });
message!(Metadata {
    "1" hostname(string): String,
    "2" error(string): String,
});
message!(Data { "2" bytes(bytes = "vec"): Vec<u8>, });
message!(PathRequest { "1" path(string): String, });
message!(FileInfo {
    "2" name(string): String,
    "6" is_dir(bool): bool,
    "9" relative_name(string): String,
});

message!(ApplyRequest {
    "1" data(bytes = "vec"): Vec<u8>,
    "4" mode(int32): i32,
    "5" dry_run(bool): bool,
});
message!(Applied {
    "3" mode(int32): i32,
    "4" mode_details(string): String,
});
message!(LogsRequest { "1" namespace(string): String, "2" id(string): String, });
message!(ServiceRequest { "1" id(string): String, });
message!(BootstrapRequest { "1" recover_etcd(bool): bool, });
message!(RemoveMemberRequest { "1" member_id(uint64): u64, });

message!(MemberList { "3" members(message, repeated): Vec<Member>, });
message!(Member {
    "2" id(uint64): u64,
    "3" hostname(string): String,
    "4" peer_urls(string, repeated): Vec<String>,
    "5" client_urls(string, repeated): Vec<String>,
});
message!(ResetRequest {
    "1" graceful(bool): bool,
    "2" reboot(bool): bool,
    "3" partitions(message, repeated): Vec<Partition>,
    "4" user_disks(string, repeated): Vec<String>,
});
message!(Partition {
    "1" label(string): String,
    "2" wipe(bool): bool,
});
message!(UpgradeRequest {
    "1" image(string): String,
    "2" preserve(bool): bool,
    "4" force(bool): bool,
});
message!(Acknowledgement { "2" text(string): String, });

message!(Version {
    "2" version(message, optional): Option<VersionInfo>,
    "3" platform(message, optional): Option<Platform>,
    "4" features(message, optional): Option<Features>,
});
message!(VersionInfo {
    "1" tag(string): String,
    "5" os(string): String,
    "6" arch(string): String,
});
message!(Platform { "1" name(string): String, });
message!(Features { "1" rbac(bool): bool, });
message!(ServiceList { "2" services(message, repeated): Vec<Service>, });
message!(Service {
    "1" id(string): String,
    "2" state(string): String,
    "3" events(message, optional): Option<Events>,
    "4" health(message, optional): Option<ServiceHealth>,
});
message!(Events { "1" events(message, repeated): Vec<Event>, });
message!(Event { "1" msg(string): String, });
message!(ServiceHealth {
    "1" unknown(bool): bool,
    "2" healthy(bool): bool,
});

message!(ResourceRequest {
    "1" namespace(string): String,
    "2" kind(string): String,
    "3" id(string): String,
});
message!(ResourceReply { "1" resource(message, optional): Option<Resource>, });
message!(Resource {
    "1" metadata(message, optional): Option<ResourceMetadata>,
    "2" spec(message, optional): Option<Spec>,
});
message!(ResourceMetadata {
    "1" namespace(string): String,
    "2" kind(string): String,
    "3" id(string): String,
    "4" version(string): String,
    "6" phase(string): String,
});
message!(Spec {
    "1" proto(bytes = "vec"): Vec<u8>,
    "2" yaml(string): String,
});
message!(MachineConfigSpec { "1" yaml(string): String, });
