//! Releases of k3s. A pair of numbers is a minor and a patch version.

use crate::Version;

/// The first release with neither of flannel's `wireguard` and `ipsec` backends.
pub const FEWER_BACKENDS_MINOR: u32 = 27;

/// The last patch of each minor release whose options are all known.
const LISTED: &[(u32, u32)] = &[
    (31, 14),
    (32, 13),
    (33, 13),
    (34, 10),
    (35, 7),
    (36, 3),
    (37, 1),
];

/// The first patch of each minor release that can encrypt a running cluster's Secrets.
const BEGINS_ENCRYPTION: &[(u32, u32)] = &[(33, 10), (34, 6), (35, 3)];

/// Each minor release that brings a new etcd, and the first one before it whose etcd that can take
/// over from: 3.5.26 clears out the records of removed members, and 3.7 asks for 3.6.11.
const INTERMEDIATE_VERSIONS: [(u32, &str); 2] = [(34, "v1.33.7+k3s3"), (37, "v1.36.2+k3s1")];

/// The first patch of each minor release that has an option which not all listed ones have.
fn added(option: &str) -> &'static [(u32, u32)] {
    match option {
        "nonroot-devices" => &[(31, 3)],
        "apiserver-bind-address" | "apiserver-port" | "supervisor-port" => &[(31, 4)],
        "node-external-dns" | "node-internal-dns" => &[(31, 5)],
        "etcd-s3-session-token" => &[(31, 6), (32, 2)],
        "etcd-snapshot-reconcile-interval" => &[(31, 7), (32, 3)],
        "secrets-encryption-provider" => &[(31, 8), (32, 4)],
        "etcd-s3-bucket-lookup-type" => &[(31, 9), (32, 5), (33, 1)],
        "etcd-s3-retention" => &[(31, 12), (32, 8), (33, 4)],
        "helm-controller-arg" => &[(33, 13), (34, 10), (35, 7), (36, 3)],
        "write-kubeconfig-name" => &[(37, 0)],
        _ => &[],
    }
}

/// The next release that has a feature, if `version` lacks it. Minors after the last all have it.
fn first_with(firsts: &[(u32, u32)], version: &Version) -> Option<Version> {
    let &(minor, patch) = firsts.iter().find(|first| version.minor() <= first.0)?;
    ((version.minor(), version.patch()) < (minor, patch)).then(|| Version::new(1, minor, patch))
}

/// Whether all options of this release are known.
pub fn is_listed(version: &Version) -> bool {
    (LISTED.iter()).any(|&(minor, last)| version.minor() == minor && version.patch() <= last)
}

/// The next release that has the option, if `version` is known to be too old for it.
pub fn comes_with(option: &str, version: &Version) -> Option<Version> {
    first_with(added(option), version).filter(|_| is_listed(version))
}

/// Whether this release has k3s's procedure for encrypting the Secrets of a running cluster.
pub fn k3s_can_begin_encryption(version: &Version) -> bool {
    first_with(BEGINS_ENCRYPTION, version).is_none()
}

/// The release that servers must run, or a later patch of it, on their way between these two.
pub fn k3s_intermediate_version(from: &Version, to: &Version) -> Option<Version> {
    INTERMEDIATE_VERSIONS.iter().find_map(|(minor, stone)| {
        let stone: Version = stone.parse().ok()?;
        (*from < stone && to.minor() >= *minor).then_some(stone)
    })
}

/// Whether this release's `HelmChart` has the field `serverSide`.
pub fn k3s_can_apply_client_side(version: &Version) -> bool {
    first_with(&[(36, 3)], version).is_none()
}

/// Whether a server that starts takes the keys in the datastore, and not those on another's disk.
pub fn k3s_loads_saved_keys(version: &Version) -> bool {
    first_with(&[(31, 7), (32, 3)], version).is_none()
}
