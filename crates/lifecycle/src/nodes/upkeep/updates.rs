//! A machine's updates, and rebooting it.

use keelwright_model::DistributionKind;
use keelwright_planner::{Cause, Drift, Effect};

use crate::nodes::apt;
use crate::reach::{Context, Host, Machine};
use crate::wait::{BOOT, Poll};
use crate::{Error, Result};

const BOOT_ID: [&str; 2] = ["cat", "/proc/sys/kernel/random/boot_id"];

async fn with_apt(cx: &Context, machine: &Machine) -> Result<Host> {
    if cx.lock().is_transactional(&machine.name) {
        return Err(crate::Refusal::Transactional {
            nodes: vec![machine.name.clone()],
        }
        .into());
    }
    cx.host(machine).await
}

/// Also holds Kubernetes's packages, which an image may have brought unheld.
pub(crate) async fn refresh(cx: &Context, machine: &Machine) -> Result<()> {
    let host = with_apt(cx, machine).await?;
    apt::refresh(&host).await?;
    if cx.cluster().distribution_kind() == DistributionKind::Kubeadm {
        for package in ["kubeadm", "kubectl", "kubelet"] {
            if host
                .holds(&["test", "-e", &format!("/var/lib/dpkg/info/{package}.list")])
                .await?
            {
                host.run(&["apt-mark", "hold", package]).await?;
            }
        }
    }
    Ok(())
}

/// Ubuntu says so in a file. Debian only points a link at the newest kernel.
pub(crate) async fn awaits_reboot(host: &Host) -> Result<bool> {
    if host.holds(&["test", "-e", "/run/reboot-required"]).await? {
        return Ok(true);
    }
    Ok(match host.answer(&["readlink", "/vmlinuz"]).await? {
        Some(newest) => !newest
            .trim()
            .ends_with(host.run(&["uname", "-r"]).await?.trim()),
        None => false,
    })
}

pub(crate) async fn pending_updates(cx: &Context, machine: &Machine) -> Result<Vec<Drift>> {
    let host = with_apt(cx, machine).await?;
    let (packages, reboot) = (apt::upgradable(&host).await?, awaits_reboot(&host).await?);
    let fields = [
        (packages > 0).then(|| format!("updates of {packages} packages")),
        reboot.then(|| "a pending reboot".to_owned()),
    ];
    Ok(fields
        .into_iter()
        .flatten()
        .map(|it| Drift::new(it, Effect::Reboot).caused_by(Cause::Updates))
        .collect())
}

pub(crate) async fn patch(cx: &Context, machine: &Machine) -> Result<()> {
    let host = cx.host(machine).await?;
    apt::upgrade(&host).await?;
    if awaits_reboot(&host).await? {
        cx.step(format!("rebooting {} for its updates", machine.name));
        reboot(cx, machine).await?;
    }
    Ok(())
}

pub(crate) async fn reboot(cx: &Context, machine: &Machine) -> Result<()> {
    let host = cx.host(machine).await?;
    let before = host.run(&BOOT_ID).await?;
    match host.run(&["systemctl", "reboot", "--no-block"]).await {
        Ok(_) | Err(Error::Unreachable { .. }) => {}
        Err(error) => return Err(error),
    }
    let look = || async {
        // A connection may have led through it, and one that has died need not say so.
        cx.dialer.disconnect();
        Ok(
            match async { cx.host(machine).await?.run(&BOOT_ID).await }.await {
                Ok(boot) if boot != before => Poll::Done(()),
                Ok(_) => Poll::Pending("it has not gone down yet".to_owned()),
                Err(error @ Error::HostKey { .. }) => return Err(error),
                // Nobody but root may log in while a machine stops or starts.
                Err(error) => Poll::Pending(error.cause()),
            },
        )
    };
    cx.waiter
        .until(&format!("{} to reboot", machine.name), BOOT, look)
        .await
}
