//! Why no plan is made.

use std::net::IpAddr;

/// Why no plan is made. It prints as the cause and, on a second line, the fix.
#[derive(
    Debug, Clone, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message says what it means")]
pub enum Refusal {
    #[error(
        "the cluster file has `protect: true`, and this would {what}\n  fix: remove that line if it really is to happen"
    )]
    Protected { what: String },

    #[error(
        "this would lose the data of {}\n  fix: move the data away and delete those claims, or undo the edit; or pass --delete-volumes to give it up",
        .claims.join("; ")
    )]
    LosesClaims { claims: Vec<String> },

    #[error("a destroy has no stages to stop after\n  fix: leave out `until`")]
    DestroyHasNoStages,

    #[error(
        "the lock says that {cluster} runs, and nothing of it can be found, so the lock is left as it is\n  \
         fix: check that the credentials, the cluster file and your network lead to where it was built. If it really is gone, delete the lock and the secrets to start afresh"
    )]
    NothingFound { cluster: String },

    #[error(
        "the cluster has no node named `{node}`\n  fix: `keelwright addresses` lists the nodes"
    )]
    UnknownNode { node: String },

    #[error("{node} is no longer in the cluster file\n  fix: run `keelwright apply` to remove it")]
    NotInFile { node: String },

    #[error(
        "{node} cannot be replaced on its own while {pending}\n  fix: run `keelwright apply` first, or undo that edit until {node} is replaced"
    )]
    ChangesPending { node: String, pending: String },

    #[error(
        "{node} is the only control plane, and building it anew would lose etcd\n  \
         fix: add control planes first; or run `keelwright backup`, then `keelwright restore` with this change in the file"
    )]
    OnlyControlPlane { node: String },

    #[error(
        "{node} is not built anew while {silent} cannot be logged in to, since it could not join again\n  fix: put that right first. If the lock is older than a change of `os.user` or `os.sshPort`, put the newer lock back"
    )]
    NoSponsor { node: String, silent: String },

    #[error(
        "{node} cannot leave: no control plane of the cluster file is a member of etcd\n  fix: bring one of those back, or `keelwright replace` it"
    )]
    LastMember { node: String },

    #[error(
        "{node} cannot be built anew: {why}\n  fix: bring it back, or take it out of the cluster file"
    )]
    CannotRebuild { node: String, why: String },

    #[error(
        "{node} holds the etcd data of a cluster that does not run\n  fix: run `keelwright restore` with a backup, or `keelwright destroy` to start afresh"
    )]
    EtcdDataFound { node: String },

    #[error(
        "etcd has lost its quorum: the data of {} is gone, and no other control plane serves\n  fix: bring the lost control planes back, or run `keelwright restore` with a backup",
        .lost.join(" and ")
    )]
    QuorumLost { lost: Vec<String> },

    #[error(
        "no control plane's API is ready ({seen})\n  \
         fix: check that they run, that `access.allow` holds your address, and that the lock is not older than a change of the SSH port or the bastion. If certificates have expired, run `keelwright rotate certificates`. Only if etcd has lost its quorum for good, run `keelwright restore` with a backup"
    )]
    ApiDown { seen: String },

    #[error(
        "{node} runs {running}, and {wanted} would be a downgrade\n  fix: set `{field}` to {running} or later"
    )]
    Downgrade {
        node: String,
        field: String,
        running: String,
        wanted: String,
    },

    #[error(
        "{node} runs {running}, and {wanted} would skip a minor version\n  fix: set `{field}` to a {next} release and apply that first"
    )]
    SkipsMinor {
        node: String,
        field: String,
        running: String,
        wanted: String,
        next: String,
    },

    #[error(
        "{node} runs {running}, from whose etcd the next minor release cannot safely take over\n  fix: set `{field}` to {next} or a later patch, and apply that first"
    )]
    SkipsEtcdRelease {
        node: String,
        field: String,
        running: String,
        next: String,
    },
    #[error(
        "{field} cannot change on {node} once it is built\n  fix: undo the edit; or make a new volume or cluster, and move to that"
    )]
    FixedSetting { node: String, field: String },

    #[error(
        "Talos cannot be installed on {node}: {why}\n  \
         fix: set the node's `talos.installDisk` to the path of the disk for Talos, which is erased. To move Talos off a disk, first wipe that with `talosctl reset`"
    )]
    InstallDisk { node: String, why: String },

    #[error(
        "Talos does not upgrade {node}: with two control planes, etcd would lose its quorum\n  fix: add a third control plane, in this apply or before it"
    )]
    UpgradesPair { node: String },

    #[error(
        "the API would move to a new address that no running control plane can be told of, since all of them leave\n  \
         fix: undo the edit; or keep one of today's control planes in the file until the new ones have joined"
    )]
    ApiFrontMoves,
    #[error(
        "{field} must change on the running control planes before new ones can join, and all of them leave\n  fix: make the two edits one after the other"
    )]
    NoSurvivor { field: String },

    #[error(
        "the lock is stale: it would give {node} the address {address}, at which {holder} runs\n  \
         fix: use the lock that {holder} was made with; or apply once without {node} in the file, which removes {holder}"
    )]
    AddressTaken {
        node: String,
        address: IpAddr,
        holder: String,
    },

    #[error(
        "the lock is stale: it would move {node} from {address} to {planned}\n  fix: use the lock that {node} was made with, or pin that address in the cluster file"
    )]
    AddressMoves {
        node: String,
        address: IpAddr,
        planned: IpAddr,
    },

    #[error(
        "cannot {change}: that needs nodes in service to stop together\n  fix: undo the edit; or add a pool with the new settings, then remove the old one"
    )]
    StopsTogether { change: String },

    #[error(
        "the cluster has no pool or machine named `{name}`\n  fix: `keelwright addresses` lists them"
    )]
    UnknownTarget { name: String },
    #[error(
        "Talos has no packages to patch\n  fix: raise `distribution.talos.version`, and run `keelwright apply`"
    )]
    NothingToPatch,
    #[error(
        "no rotation begins while {pending}\n  fix: put that right first, as a rule by `keelwright apply` or `keelwright replace`"
    )]
    NotAtRest { pending: String },
    #[error(
        "OpenShift upgrades itself and manages its own etcd, so Keelwright does not {what}\n  \
         fix: use OpenShift's own tools. To change workers, add a pool with the new settings and shrink the old one"
    )]
    SelfManaged { what: String },
}

impl Refusal {
    /// A name for this kind of refusal that stays the same between releases, such as `quorum-lost`.
    pub fn code(&self) -> &'static str {
        self.into()
    }
}
