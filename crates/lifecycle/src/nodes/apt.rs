//! Debian's package manager.

use crate::Error;
use crate::Result;
use crate::reach::Host;

/// An image's own upgrades may hold apt's lock for a while after the first boot.
const APT: &[&str] = &[
    "env",
    "DEBIAN_FRONTEND=noninteractive",
    "apt-get",
    "-o",
    "DPkg::Lock::Timeout=600",
    "-o",
    "Acquire::Retries=5",
    "-o",
    "Dpkg::Options::=--force-confold",
];

pub(super) async fn install(host: &Host, options: &[&str], packages: &[&str]) -> Result<()> {
    let update = [APT, &["update"]].concat();
    let install = [APT, &["install", "-y"], options, packages].concat();
    match host.run_all(&[&update, &install], &[]).await {
        // apt waits for dpkg's lock, and not for those of its lists and its cache.
        Err(Error::Command { stderr, .. }) if stderr.contains("Could not get lock") => Err(
            Error::unreachable(&format!("apt on {}", host.name()), stderr),
        ),
        outcome => outcome.map(drop),
    }
}
