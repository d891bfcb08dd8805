//! What is kept current over SSH on any Linux machine: its host key, who may log in, `os`, volumes.

mod fstab;
mod keys;
mod login;
mod os;
mod outbound;
mod updates;
mod volumes;

pub(crate) use self::updates::{awaits_reboot, patch, pending_updates, reboot, refresh};

use futures::try_join;
use keelwright_netplan::MachineRole;
use keelwright_planner::{Cause, Drift, Effect};

use crate::Result;
use crate::reach::{Context, Machine};
use crate::wait::BOOT;

pub(crate) fn applies_to(cx: &Context, machine: &Machine) -> bool {
    machine.role == MachineRole::Bastion || cx.cluster().distribution_kind().uses_ssh()
}

/// Writes nothing to the machine.
pub(crate) async fn drift(cx: &Context, machine: &Machine) -> Result<Vec<Drift>> {
    if !applies_to(cx, machine) {
        return Ok(Vec::new());
    }
    let host = cx.host(machine).await?;
    let mut drift = Vec::new();
    if cx.owns(&machine.name) {
        let (keys, login) = try_join!(
            keys::outdated(cx, machine, &host),
            login::outdated(cx, machine, &host)
        )?;
        drift.extend(keys.into_iter().chain(login).map(live));
    }
    if cx.lock().is_transactional(&machine.name) {
        return Ok(drift);
    }
    let (outbound, os, volumes) = try_join!(
        outbound::outdated(cx, &host),
        os::drift(cx, machine, &host),
        volumes::drift(cx, machine, &host)
    )?;
    drift.extend(outbound.into_iter().map(live));
    Ok([drift, os, volumes].concat())
}

fn live(field: impl Into<String>) -> Drift {
    Drift::new(field, Effect::Live).caused_by(Cause::Host)
}

/// The mount points of a node's data volumes, as the machine has them.
pub(crate) async fn mounts(cx: &Context, node: &str) -> Result<Vec<String>> {
    let machine = cx.machine(node)?;
    volumes::mounts(cx, &machine, &cx.host(&machine).await?).await
}

/// Unmounts the volumes that are about to be taken away, and does nothing else.
pub(crate) async fn release(cx: &Context, machine: &Machine) -> Result<()> {
    volumes::release(cx, machine, &cx.host(machine).await?).await
}

/// After this, and not before, the machine may be sent secrets.
pub(crate) async fn converge(cx: &Context, machine: &Machine) -> Result<()> {
    if !applies_to(cx, machine) {
        return Ok(());
    }
    if cx.owns(&machine.name) {
        keys::converge(cx, machine).await?;
        login::converge(cx, machine).await?;
    }
    if cx.lock().is_transactional(&machine.name) {
        return Ok(());
    }
    let host = cx.host(machine).await?;
    outbound::converge(cx, &host).await?;
    // Volumes before files: one may be meant for them.
    volumes::converge(cx, machine, &host).await?;
    os::converge(cx, machine, &host).await
}

/// Waits for the dedicated bastion, if there is one, and converges it.
pub(crate) async fn converge_bastion(cx: &Context) -> Result<()> {
    let Some(bastion) = cx.bastion() else {
        return Ok(());
    };
    let _turn = cx.bastion_turn.lock().await;
    let attempt = || converge(cx, &bastion);
    cx.waiter.retry("the bastion", BOOT, attempt).await
}

/// Takes our notes and our key off an adopted machine. What k3s needs to start, and what it had before, stays.
pub(crate) async fn unmark(cx: &Context, machine: &Machine) -> Result<()> {
    const NOTES: &str = "/etc/keelwright";
    if !applies_to(cx, machine) {
        return Ok(());
    }
    let host = cx.host(machine).await?;
    let names = host.answer(&["ls", NOTES]).await?.unwrap_or_default();
    let (staying, notes): (Vec<_>, Vec<_>) = names
        .lines()
        .partition(|it| ["flannel-iface.sh", "before-adoption"].contains(it));
    match staying.is_empty() {
        true => drop(host.run(&["rm", "-rf", NOTES]).await?),
        false => {
            for name in notes {
                host.run(&["rm", "-rf", &format!("{NOTES}/{name}")]).await?;
            }
        }
    }
    match cx.owns(&machine.name) {
        true => keys::withdraw(&host).await,
        false => Ok(()),
    }
}
