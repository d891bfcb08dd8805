//! All that Keelwright knows about releases. To support a new one, edit only this module.
//!
//! A bare number is a minor version: 37 is Kubernetes 1.37, and 14 is Talos 1.14.

pub mod addons;
pub mod k3s;
mod support;
pub mod talos;

pub use self::k3s::{
    k3s_can_apply_client_side, k3s_can_begin_encryption, k3s_intermediate_version,
    k3s_loads_saved_keys,
};
pub use self::support::past_end_of_life;
pub(crate) use self::support::unknown;

/// The k3s release that new cluster files start with.
pub const STARTER_K3S: &str = "v1.37.1+k3s1";

/// The Talos release that new cluster files start with.
pub const STARTER_TALOS: &str = "v1.14.2";

/// The Kubernetes release that new Talos and kubeadm cluster files start with.
pub const STARTER_KUBERNETES: &str = "v1.37.1";

/// The image of a Hetzner server, unless the cluster file or the lock names one.
pub const HETZNER_IMAGE: &str = "ubuntu-24.04";
/// Where the lock records it.
pub const HETZNER_IMAGE_KEY: &str = "hetzner.image";

/// Each known minor release of Kubernetes, with the last day on which it gets fixes.
const KUBERNETES: [(u32, &str); 10] = [
    (28, "2024-10-22"),
    (29, "2025-02-28"),
    (30, "2025-07-15"),
    (31, "2025-11-11"),
    (32, "2026-02-28"),
    (33, "2026-06-28"),
    (34, "2026-10-27"),
    (35, "2027-02-28"),
    (36, "2027-06-28"),
    (37, "2027-10-28"),
];

/// The newest known minor release of Kubernetes.
pub const NEWEST_KUBERNETES_MINOR: u32 = KUBERNETES[KUBERNETES.len() - 1].0;

/// The first kubeadm that does not insist on `conntrack`, which its packages no longer bring.
pub const WITHOUT_CONNTRACK_MINOR: u32 = 32;
/// The minor release of Talos from which a control plane can hold several keys for Secrets.
pub const TALOS_SEVERAL_KEYS_MINOR: u32 = 14;

/// The first kubeadm that reads version `v1beta4` of its configuration.
pub const OLDEST_KUBEADM_MINOR: u32 = 31;

/// The first API server that takes a service range of any width.
pub const WIDE_SERVICES_MINOR: u32 = 34;

/// The first kubelet that does not start on containerd 1.x.
pub const CONTAINERD_2_MINOR: u32 = 38;
