//! Why a command will not go on. The planner's own reasons are in its crate.

use std::net::IpAddr;
use std::path::PathBuf;

const PUT_SECRETS_BACK: &str = "put the cluster's own secrets file back. If it is lost, `keelwright destroy` still ends a cluster whose machines we made; once that no longer exists, delete the lock to start afresh";

/// Why going on would be unsafe or cannot work. It prints as the cause and, on a second line, the fix.
#[derive(
    Debug, Clone, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message says what it means")]
pub enum Refusal {
    #[error(transparent)]
    Planner(keelwright_planner::Refusal),

    #[error("{}", .reasons.join("\n"))]
    Cloud { reasons: Vec<String> },

    #[error(
        "the cluster has changed since the plan was made, which did not have the step `{step}`\n  fix: run the command again"
    )]
    Unapproved { step: String },

    #[error(
        "the plan's forecast did not have the step `{step}`, so the run stopped before it\n  fix: run `keelwright apply`, which shows the rest"
    )]
    Unforeseen { step: String },

    #[error(
        "the saved plan no longer holds: {what}\n  fix: make a new one with `keelwright plan --out`"
    )]
    StalePlan { what: String },

    #[error("{} is not a plan that this release has saved\n  fix: name a file for, or from, `keelwright plan --out`", .path.display())]
    NotAPlan { path: PathBuf },

    #[error(
        "the plan breaks a safety rule, and nothing of it was run: {}\n  fix: this is a fault in Keelwright; please report it. Meanwhile, make the edit in smaller parts",
        .findings.join("; ")
    )]
    FailedAudit { findings: Vec<String> },

    #[error(
        "the step `{step}` is still needed after it has run\n  fix: `keelwright plan` shows what differs; find out what changes it back"
    )]
    Unsettled { step: String },

    #[error("all else is done, but: {}\n  fix: bring the host back, then run the command again", .changes.join("; "))]
    Blocked { changes: Vec<String> },

    #[error("this cluster cannot be adopted as its file has it, and nothing was written: {}\n  fix: make the file say what runs, and edit it after the adoption", .reasons.join("; "))]
    AdoptionDisrupts { reasons: Vec<String> },
    #[error("{node} cannot be adopted: {why}\n  fix: {fix}")]
    NotAdoptable {
        node: String,
        why: String,
        fix: &'static str,
    },
    #[error(
        "the lock says that Keelwright manages this cluster already\n  fix: run `keelwright plan`"
    )]
    AlreadyManaged,
    #[error("this would change {}, whose system only `transactional-update` may change\n  fix: leave the edit for later, and first `keelwright replace` each, or take it out of the file", .nodes.join(", "))]
    Transactional { nodes: Vec<String> },

    #[error(
        "the adoption of this cluster has not ended\n  fix: run `keelwright adopt` again, or `keelwright adopt --undo`"
    )]
    AdoptionUnfinished,
    #[error(
        "there is no adoption to undo: {why}\n  fix: `keelwright destroy` ends a cluster; to stop managing one, put its lock and secrets away"
    )]
    NothingToUndo { why: String },
    #[error(
        "every node finds the API at the address of {node}, which a rebuild would take away\n  fix: remove `distribution.kubeadm.controlPlaneEndpoint`, from the adopted settings if it stands there, and apply first"
    )]
    IsTheEndpoint { node: String },
    #[error(
        "the backup is of a cluster with other secrets\n  fix: choose a backup of this cluster, or put that cluster's secrets beside the cluster file"
    )]
    ForeignBackup,

    #[error("the cluster file has no `backups`\n  fix: name a file that `keelwright backup` wrote")]
    NoBackups,
    #[error("the bucket has no such backup in {folder}\n  fix: name one of these: [{}]", .found.join(", "))]
    NoSuchBackup { folder: String, found: Vec<String> },
    #[error(
        "the cluster's keys have been rotated since this copy of the secrets file was made\n  fix: get the newer secrets file and lock from whoever ran `keelwright rotate`"
    )]
    OutdatedSecrets,
    #[error(
        "the rotation of `{subject}` has not ended\n  fix: run `keelwright rotate {subject}` first"
    )]
    OtherRotation { subject: &'static str },
    #[error("`{subject}` cannot be rotated: {why}\n  fix: {fix}")]
    CannotRotate {
        subject: &'static str,
        why: &'static str,
        fix: &'static str,
    },
    #[error(
        "the API on {node} still shows a certificate of the old authority, which therefore stays trusted\n  fix: run `keelwright rotate certificates`, and then this command again"
    )]
    OldCertificateShown { node: String },
    #[error("{holder} has been changing this cluster for {age}\n  fix: {fix}")]
    Held {
        holder: String,
        age: String,
        fix: &'static str,
    },

    #[error("another run in this folder is changing the cluster\n  fix: wait until it has ended")]
    FolderBusy,

    #[error("the {what} has changed since the plan was made\n  fix: run the command again")]
    Overtaken { what: &'static str },

    #[error("{} is larger than the limit of {mebibytes} MiB\n  fix: put the right file back", .path.display())]
    FileTooLarge { path: PathBuf, mebibytes: usize },

    #[error("{} does not hold the cluster file's addresses, and --locked forbids changing it\n  fix: run `keelwright addresses` and commit the lock", .path.display())]
    Locked { path: PathBuf },

    #[error("{} is missing, though the cluster has secrets\n  fix: put it back from version control, or let `keelwright apply` rebuild it from what runs; {otherwise}", .path.display())]
    LockMissing { path: PathBuf, otherwise: String },

    #[error(
        "the lock is missing, {cause}\n  fix: put the lock back, from version control or a copy; {otherwise}"
    )]
    LockNotRebuilt { cause: String, otherwise: String },

    #[error(
        "a cluster named {name} (id {id}) already runs there, and this folder has neither its lock nor its secrets\n  fix: put them back beside the cluster file; or, for a second cluster, choose another name"
    )]
    NameTaken { name: String, id: String },

    #[error("{} is missing, and the lock says that the cluster has secrets\n  fix: {PUT_SECRETS_BACK}", .path.display())]
    SecretsMissing { path: PathBuf },

    #[error(
        "the secrets file is not the one that this cluster was built with\n  fix: {PUT_SECRETS_BACK}"
    )]
    WrongSecrets,

    #[error(
        "the secrets were made for the cluster {owner}, not for {name}\n  fix: if this is that cluster, call it {owner} again; {otherwise}"
    )]
    CopiedSecrets {
        owner: String,
        name: String,
        otherwise: String,
    },

    #[error("{} and {} hold different secrets\n  fix: move away the one that is not this cluster's", .plain.display(), .encrypted.display())]
    TwoSecrets { plain: PathBuf, encrypted: PathBuf },

    #[error(
        "{} is encrypted, and the cluster file names no `secrets.recipients`\n  fix: put them back. To keep secrets and backups in plain text instead, decrypt it to {} with `age --decrypt`, and then delete it",
        .encrypted.display(), .plain.display()
    )]
    NoRecipients { plain: PathBuf, encrypted: PathBuf },

    #[error("{} is a symbolic link to {}, which does not exist\n  fix: put that file back, or correct or remove the link", .path.display(), .target.display())]
    DanglingLink { path: PathBuf, target: PathBuf },

    #[error("{} has an unresolved merge conflict at line {line}\n  fix: keep one side whole, and a copy of the other until `keelwright plan` has accepted it", .path.display())]
    SecretsConflict { path: PathBuf, line: usize },

    #[error("{} is encrypted, and no age identity was given\n  fix: set SOPS_AGE_KEY_FILE to your identity file or SOPS_AGE_KEY to its text, or pass --age-identity", .path.display())]
    NoAgeIdentity { path: PathBuf },

    #[error(
        "the secrets are for {built}, and the cluster file now names {named}\n  fix: a cluster cannot change its distribution: undo the edit, or destroy it first and delete its lock and secrets"
    )]
    OtherDistribution { built: String, named: String },

    #[error("the cluster has no {what} yet\n  fix: run `keelwright apply` first")]
    NotBuilt { what: &'static str },

    #[error(
        "Keelwright has no shell on {distribution} nodes\n  fix: use the distribution's own tools with the files that `keelwright render` writes"
    )]
    NoShell { distribution: String },
    #[error(
        "{node} is autoscaled, so nothing vouches for its host key and Keelwright does not log in to it\n  fix: use `kubectl debug node/{node}`, or `ssh` with a key of `access.sshKeys`"
    )]
    Autoscaled { node: String },

    #[error(
        "{machine} accepts none of our SSH keys for the user {user}\n  fix: check the user and its authorized keys; add a key that has a passphrase to your SSH agent. If the lock is older than a change of `os.user`, put the newer lock back"
    )]
    SshKeyRejected { machine: String, user: String },

    #[error("cannot use the SSH key {}: {cause}\n  fix: name a key without a passphrase, or add the key to your SSH agent", .path.display())]
    SshKeyUnusable { path: PathBuf, cause: String },

    #[error("cannot use {}: {cause}\n  fix: correct it or the files that it includes, or name another in KEELWRIGHT_SSH_CONFIG", .path.display())]
    SshConfigUnusable { path: PathBuf, cause: String },

    #[error(
        "your SSH configuration leads {machine} to {host}, where `ip address` does not show {address}\n  fix: correct its HostName or the node's address, or give the node a `reachAt`"
    )]
    WrongMachine {
        machine: String,
        host: String,
        address: IpAddr,
    },

    #[error("{} has no host key for {host}\n  fix: log in once with `ssh -p {port} {host}` and check the fingerprint that it shows", .path.display())]
    UnknownHost {
        path: PathBuf,
        host: String,
        port: u16,
    },

    #[error(
        "a command cannot be quoted: {cause}\n  fix: remove the character from the cluster file"
    )]
    Unquotable { cause: String },

    #[error(
        "cloud-init failed on {machine}{said}\n  fix: read its whole log with `keelwright ssh {machine} -- sudo cat /var/log/cloud-init-output.log`; correct `os` and apply, or `keelwright replace` the node"
    )]
    CloudInitFailed { machine: String, said: String },
    #[error(
        "on {machine}, apt refuses {repository}, whose signing key has expired\n  fix: use a newer Keelwright, which takes the key from a newer release; or name a copy that is signed anew in `distribution.kubeadm.packageRepository`"
    )]
    PackagesExpired { machine: String, repository: String },
    #[error(
        "{machine} has containerd {version}, its system offers no later one, and the kubelet {kubelet} needs containerd 2\n  fix: use an image that has it, or install it there"
    )]
    RuntimeTooOld {
        machine: String,
        version: String,
        kubelet: String,
    },
    #[error(
        "`registryMirrors` would do nothing on {machine}, whose own containerd configuration does not read {folder}\n  fix: make that its registry `config_path`; or delete /etc/containerd/config.toml before the node joins"
    )]
    MirrorsIgnored {
        machine: String,
        folder: &'static str,
    },

    #[error(
        "the volume {volume} of {machine} has no device\n  fix: name its `device`, or remove its `format`"
    )]
    VolumeWithoutDevice { machine: String, volume: String },

    #[error(
        "a volume at {path} would hide the files that {machine} has there\n  fix: mount it elsewhere and move them into it first, or empty that folder"
    )]
    MountHidesFiles { machine: String, path: String },

    #[error(
        "on {machine}, {url} does not match its published checksum and was not installed\n  fix: run the command again; if it fails again, distrust that source"
    )]
    ChecksumMismatch { machine: String, url: String },

    #[error("{machine} has a {processor} processor\n  fix: use an amd64 or arm64 machine")]
    UnsupportedProcessor { machine: String, processor: String },

    #[error(
        "{node} is configured, and its certificate is not from this cluster's secrets ({cause})\n  fix: import the secrets that it was set up with, or reset it to maintenance mode"
    )]
    ForeignCertificate { node: String, cause: String },

    #[error(
        "{node} refuses its machine configuration: {cause}\n  fix: correct the cluster file or its Talos patches; `keelwright render` writes the configuration out"
    )]
    ConfigurationRejected { node: String, cause: String },

    #[error(
        "{node} has booted Talos {running}, which refuses a configuration for {wanted}: {cause}\n  fix: boot it from an image of {wanted}"
    )]
    OtherTalosBooted {
        node: String,
        running: String,
        wanted: String,
        cause: String,
    },
    #[error(
        "{node} came back on its old image: the upgrade to {installer} failed\n  fix: read `talosctl dmesg` on that node, then apply again"
    )]
    UpgradeFailed { node: String, installer: String },

    #[error(
        "the Image Factory at {factory} gives the schematic {ours} another id, {theirs}\n  fix: set `schematic` to that id, instead of `extensions`, `kernelArgs` and `overlay`"
    )]
    SchematicIdDiffers {
        factory: String,
        ours: String,
        theirs: String,
    },

    #[error(
        "the Job {job} failed: {cause}\n  fix: `kubectl -n kube-system logs job/{job}` shows all that it said; then apply again"
    )]
    JobFailed { job: String, cause: String },

    #[error(
        "the add-on {addon} does not start: {cause}\n  fix: `kubectl -n {namespace} describe pods` shows why; then apply again"
    )]
    AddonNotReady {
        addon: String,
        namespace: String,
        cause: String,
    },

    #[error(
        "the installer's files are for {files}, and this cluster was begun as {begun}\n  fix: put the earlier files back; to start afresh, run `keelwright destroy` with them first"
    )]
    OtherInstallation { files: String, begun: String },

    #[error(
        "the certificates in the installer's files expired {minutes} minutes ago, so no cluster can be founded from them\n  fix: run `keelwright destroy` if anything was made, then `openshift-install create ignition-configs` in an empty folder"
    )]
    InstallerFilesExpired { minutes: u64 },
}

impl Refusal {
    /// A name for this kind of refusal that stays the same between releases, such as `quorum-lost`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Planner(refusal) => refusal.code(),
            other => other.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    #[test]
    fn refusals_keep_their_codes() {
        let own = super::Refusal::VARIANTS
            .iter()
            .filter(|it| **it != "planner");
        let codes = Vec::from_iter(own.copied());
        let of_the_planner = keelwright_planner::Refusal::VARIANTS;
        assert!(codes.iter().all(|code| !of_the_planner.contains(code)));
        insta::assert_snapshot!(codes.join("\n"));
    }
}
