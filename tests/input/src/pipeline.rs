//! From a cluster to its files, as `check` and `render` go, with no disk.

use std::sync::LazyLock;
use std::time::SystemTime;

use keelwright_model::{Attachments, Cluster, DistributionKind, Problem};
use keelwright_netplan::{ClusterId, Lock};
use keelwright_pki::{Profile, Secrets};
use keelwright_render::{File, Inputs, Operator};

/// A lock with nothing planned.
pub fn empty_lock() -> Lock {
    Lock::new(ClusterId::from_bytes([1; 8]))
}

/// The lock that follows `previous`, which must survive being stored.
pub fn plan(cluster: &Cluster, previous: &Lock) -> Result<Lock, Vec<Problem>> {
    let mut lock =
        keelwright_netplan::plan(cluster, previous).map_err(|error| error.into_problems())?;
    keelwright_render::resolve(cluster, &mut lock);
    assert_eq!(Lock::from_json(&lock.to_json().unwrap()).unwrap(), lock);
    Ok(lock)
}

/// Every file of a cluster, or why it was refused.
pub fn render(
    cluster: &Cluster,
    previous: &Lock,
    attachments: &Attachments,
) -> Result<Vec<File>, Vec<Problem>> {
    let problems = keelwright_render::check(cluster, attachments);
    if problems.iter().any(Problem::is_error) {
        return Err(problems);
    }
    let lock = plan(cluster, previous)?;
    let inputs = Inputs::new(cluster, &lock, secrets(cluster), attachments);
    keelwright_render::files(inputs, Operator::new("/out"))
        .collect::<Result<_, _>>()
        .map_err(|error| vec![Problem::error("", error.to_string(), "")])
}

fn secrets(cluster: &Cluster) -> &'static Secrets {
    fn generate(profile: Profile) -> Secrets {
        Secrets::generate(profile, SystemTime::now()).unwrap()
    }
    static K3S: LazyLock<Secrets> = LazyLock::new(|| generate(Profile::K3s));
    static KUBEADM: LazyLock<Secrets> = LazyLock::new(|| generate(Profile::Kubeadm));
    static TALOS: LazyLock<Secrets> = LazyLock::new(|| generate(Profile::Talos));
    static SSH_ONLY: LazyLock<Secrets> = LazyLock::new(|| generate(Profile::SshOnly));
    match cluster.distribution_kind() {
        DistributionKind::K3s => &K3S,
        DistributionKind::Kubeadm => &KUBEADM,
        DistributionKind::Talos => &TALOS,
        _ => &SSH_ONLY,
    }
}
