//! Debian's package manager.

use crate::Error;
use crate::Result;
use crate::reach::Host;

/// An image's own upgrades may hold apt's lock for a while after the first boot.
const APT: &[&str] = &[
    "env",
    "DEBIAN_FRONTEND=noninteractive",
    // Ubuntu would restart the kubelet, or any other service, in the middle of our work.
    "NEEDRESTART_SUSPEND=1",
    "apt-get",
    "-o",
    "DPkg::Lock::Timeout=600",
    "-o",
    "Acquire::Retries=5",
    "-o",
    "Dpkg::Options::=--force-confold",
];

pub(super) async fn install(host: &Host, options: &[&str], packages: &[&str]) -> Result<()> {
    run(
        host,
        &[
            &["update"],
            &[&["install", "-y"], options, packages].concat(),
        ],
    )
    .await
}

pub(super) async fn refresh(host: &Host) -> Result<()> {
    run(host, &[&["update"]]).await
}

/// A new kernel is a new package. Nothing is ever removed.
const UPGRADE: &[&str] = &["--with-new-pkgs", "upgrade"];

/// How many packages an upgrade would install.
pub(super) async fn upgradable(host: &Host) -> Result<usize> {
    let steps = host
        .run(&[&["apt-get", "--simulate"], UPGRADE].concat())
        .await?;
    Ok(steps
        .lines()
        .filter(|line| line.starts_with("Inst "))
        .count())
}

pub(super) async fn upgrade(host: &Host) -> Result<()> {
    // An earlier run may have been cut short. If apt is only busy, the next command waits for it.
    host.attempt(&[
        "env",
        "DEBIAN_FRONTEND=noninteractive",
        "dpkg",
        "--force-confold",
        "--configure",
        "-a",
    ])
    .await?;
    run(host, &[&[&["-y"], UPGRADE].concat()]).await
}

async fn run(host: &Host, commands: &[&[&str]]) -> Result<()> {
    let commands = Vec::from_iter(commands.iter().map(|it| host.proxied(&[APT, it].concat())));
    match host
        .run_all(&Vec::from_iter(commands.iter().map(Vec::as_slice)), &[])
        .await
    {
        // apt waits for dpkg's lock, and not for those of its lists and its cache.
        Err(Error::Command { stderr, .. }) if stderr.contains("Could not get lock") => Err(
            Error::unreachable(&format!("apt on {}", host.name()), stderr),
        ),
        outcome => outcome.map(drop),
    }
}
