//! What is kept current over SSH on any Linux machine: its host key, who may log in, its volumes.

use std::collections::BTreeSet;

use keelwright_netplan::MachineRole;
use keelwright_render::Mount;

use crate::context::{Context, Machine};
use crate::distribution::{Drift, Effect};
use crate::reach::{Host, lasting_generation, manages_host_keys};
use crate::{Error, Result};

const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key";
const FSTAB: &str = "/etc/fstab";
/// cloud-init's exit status when it has finished with warnings.
const DEGRADED: u32 = 2;
/// blkid's exit status when a device holds nothing that it knows.
const BLANK_DEVICE: u32 = 2;

pub(crate) fn applies_to(cx: &Context, machine: &Machine) -> bool {
    machine.role == MachineRole::Bastion || cx.cluster().distribution_kind().uses_ssh()
}

/// Writes nothing to the machine.
pub(crate) async fn drift(cx: &Context, machine: &Machine) -> Result<Vec<Drift>> {
    if !applies_to(cx, machine) {
        return Ok(Vec::new());
    }
    let host = cx.host(machine).await?;
    let mut fields = Vec::new();
    if manages_host_keys(cx) {
        if !pin_if_lasting(cx, machine, &host)? {
            fields.push("SSH host key".to_owned());
        }
        if stale_authorized_keys(cx, &host).await?.is_some() {
            fields.push("access.sshKeys".to_owned());
        }
    }
    fields.extend(
        unmounted(cx, machine, &host)
            .await?
            .iter()
            .map(|mount| format!("volumes.{}", mount.volume)),
    );
    Ok(fields
        .into_iter()
        .map(|field| Drift::new(field, Effect::Live))
        .collect())
}

/// After this, and not before, the machine may be sent secrets.
pub(crate) async fn converge(cx: &Context, machine: &Machine) -> Result<()> {
    if !applies_to(cx, machine) {
        return Ok(());
    }
    let mut host = cx.host(machine).await?;
    if manages_host_keys(cx) {
        if !pin_if_lasting(cx, machine, &host)? {
            await_cloud_init(machine, &host).await?;
            host = replace_host_key(cx, machine, &host).await?;
        }
        if let Some(keys) = stale_authorized_keys(cx, &host).await? {
            host.write_as(
                cx.cluster().ssh_user(),
                &authorized_keys_path(cx),
                0o600,
                keys.as_bytes(),
            )
            .await?;
        }
    }
    for mount in unmounted(cx, machine, &host).await? {
        format_and_mount(machine, &host, &mount).await?;
    }
    Ok(())
}

async fn await_cloud_init(machine: &Machine, host: &Host) -> Result<()> {
    let output = host.attempt(&["cloud-init", "status", "--wait"]).await?;
    if output.succeeded() || output.status == DEGRADED {
        return Ok(());
    }
    if output.stderr.starts_with(b"sudo:") {
        return Err(Error::unreachable(
            &machine.name,
            "its user may not use sudo yet",
        ));
    }
    Err(Error::refused(
        format!("cloud-init failed on {}", machine.name),
        format!(
            "read its log with `keelwright ssh {} -- sudo cat /var/log/cloud-init-output.log`; correct `os` and apply, or `keelwright replace` the node",
            machine.name
        ),
    ))
}

/// Whether the machine shows a lasting host key, which is then pinned in the lock.
fn pin_if_lasting(cx: &Context, machine: &Machine, host: &Host) -> Result<bool> {
    if cx
        .lock()
        .machines
        .get(&machine.name)
        .is_some_and(|entry| entry.host_key.is_some())
    {
        return Ok(true);
    }
    let Some(generation) = lasting_generation(cx, machine, host)? else {
        return Ok(false);
    };
    let key = cx.secrets.host_key(&machine.name, generation)?.public;
    cx.update_lock(|lock| {
        if let Some(entry) = lock.machines.get_mut(&machine.name) {
            (entry.generation, entry.host_key) = (generation, Some(key));
        }
    })?;
    Ok(true)
}

/// The boot key came in user data, which any process on the machine can read.
async fn replace_host_key(cx: &Context, machine: &Machine, host: &Host) -> Result<Host> {
    let key = cx
        .secrets
        .host_key(&machine.name, cx.lock().generation(&machine.name))?;
    // sshd ignores a private key whose public file disagrees, so none may be there in between.
    let public_file = format!("{HOST_KEY}.pub");
    host.run(&["rm", "-f", &public_file]).await?;
    host.write(HOST_KEY, 0o600, key.private.expose().as_bytes())
        .await?;
    host.write(&public_file, 0o644, format!("{}\n", key.public).as_bytes())
        .await?;
    if !host
        .holds(&["systemctl", "try-reload-or-restart", "ssh"])
        .await?
    {
        host.run(&["systemctl", "try-reload-or-restart", "sshd"])
            .await?;
    }
    cx.dialer.hang_up(machine);
    let host = cx.host(machine).await?;
    if !pin_if_lasting(cx, machine, &host)? {
        return Err(Error::unreachable(
            &machine.name,
            "it still shows the host key that it booted with",
        ));
    }
    Ok(host)
}

fn authorized_keys_path(cx: &Context) -> String {
    format!("/home/{}/.ssh/authorized_keys", cx.cluster().ssh_user())
}

/// The file to write, unless the machine admits exactly the keys that it should.
async fn stale_authorized_keys(cx: &Context, host: &Host) -> Result<Option<String>> {
    let wanted = cx.render(keelwright_render::authorized_keys)?.join("\n") + "\n";
    let current = host
        .read(&authorized_keys_path(cx))
        .await?
        .unwrap_or_default();
    let keys = |text: &str| {
        text.lines()
            .filter_map(|line| line.split_whitespace().nth(1))
            .map(str::to_owned)
            .collect::<BTreeSet<_>>()
    };
    Ok((keys(&String::from_utf8_lossy(&current)) != keys(&wanted)).then_some(wanted))
}

async fn unmounted(cx: &Context, machine: &Machine, host: &Host) -> Result<Vec<Mount>> {
    let mounts = cx
        .cluster()
        .node(&machine.name)
        .map(|node| keelwright_render::mounts(&cx.lock(), node));
    let mut unmounted = Vec::new();
    for mount in mounts.unwrap_or_default() {
        if !host.holds(&["findmnt", "-n", &mount.path]).await? {
            unmounted.push(mount);
        }
    }
    Ok(unmounted)
}

async fn format_and_mount(machine: &Machine, host: &Host, mount: &Mount) -> Result<()> {
    let (Some(device), Some(line)) = (&mount.device, mount.fstab_line()) else {
        return Err(Error::refused(
            format!(
                "the volume {} of {} has no device",
                mount.volume, machine.name
            ),
            "name its `device`, or remove its `format`",
        ));
    };
    if !host.holds(&["test", "-e", device]).await? {
        return Err(Error::unreachable(
            &machine.name,
            format!("the device {device} has not appeared"),
        ));
    }
    if host
        .attempt(&["blkid", "-p", "-o", "value", "-s", "TYPE", device])
        .await?
        .status
        == BLANK_DEVICE
    {
        host.run(&[&format!("mkfs.{}", mount.filesystem), device])
            .await?;
    }
    let fstab = host.read(FSTAB).await?.unwrap_or_default();
    host.write(
        FSTAB,
        0o644,
        with_entry(&String::from_utf8_lossy(&fstab), &line).as_bytes(),
    )
    .await?;
    host.run_all(
        &[&["mkdir", "-p", &mount.path], &["mount", &mount.path]],
        &[],
    )
    .await
    .map(drop)
}

/// An fstab with `entry` in place of any other for its mount point.
fn with_entry(fstab: &str, entry: &str) -> String {
    let mount_point = |line: &str| line.split_whitespace().nth(1).map(str::to_owned);
    let others = fstab
        .lines()
        .filter(|line| line.starts_with('#') || mount_point(line) != mount_point(entry));
    others.chain([entry, ""]).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_fstab_entry_replaces_only_its_own_mount_point() {
        let fstab = "# /mnt/a\n/dev/sda1 / ext4 defaults 0 1\n/dev/old /mnt/a ext4 nofail 0 2";
        let entry = "/dev/new /mnt/a ext4 nofail 0 2";
        assert_eq!(
            with_entry(fstab, entry),
            format!("# /mnt/a\n/dev/sda1 / ext4 defaults 0 1\n{entry}\n")
        );
    }
}
