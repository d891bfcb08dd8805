//! A machine's permanent host key, and who may log in to it.

use std::collections::BTreeSet;

use crate::excerpt::quote;
use crate::reach::{Context, Machine};
use crate::reach::{Host, permanent_generation};
use crate::{Error, Refusal, Result};
use keelwright_pki::Secrets;

const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key";
/// Ends each of our lines among the keys that an adopted machine came with.
const OUR_LINE: &str = " keelwright";
/// cloud-init's exit status when it has finished with warnings.
const DEGRADED: u32 = 2;

/// The names of what differs.
pub(super) async fn outdated(cx: &Context, machine: &Machine, host: &Host) -> Result<Vec<String>> {
    let mut fields = Vec::new();
    if !pin_if_permanent(cx, machine, host).await? || shows_former_key(cx, machine, host)? {
        fields.push("SSH host key".to_owned());
    }
    if stale_authorized_keys(cx, host).await?.is_some() {
        fields.push("access.sshKeys".to_owned());
    }
    Ok(fields)
}

pub(super) async fn converge(cx: &Context, machine: &Machine) -> Result<()> {
    let mut host = cx.host(machine).await?;
    if !pin_if_permanent(cx, machine, &host).await? {
        await_cloud_init(machine, &host).await?;
        host = replace_host_key(cx, machine, &host).await?;
    } else if shows_former_key(cx, machine, &host)? {
        host = replace_host_key(cx, machine, &host).await?;
    }
    if let Some(keys) = stale_authorized_keys(cx, &host).await? {
        let (user, path) = (host.user(), authorized_keys_path(host.user()));
        host.write_as(user, &path, 0o600, keys.as_bytes()).await?;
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
    let status = host.attempt(&["cloud-init", "status", "--long"]).await?;
    let log = host
        .answer(&["cat", "/var/log/cloud-init-output.log"])
        .await?;
    let said =
        quote("its status", &status.text()) + &quote("its output ends", &log.unwrap_or_default());
    let machine = machine.name.clone();
    Err(Refusal::CloudInitFailed { machine, said }.into())
}

/// Whether the machine shows a permanent host key, which is then pinned in the lock. It may be a
/// later one than the lock had, if another checkout has built the machine anew.
async fn pin_if_permanent(cx: &Context, machine: &Machine, host: &Host) -> Result<bool> {
    let pinned = (cx.lock().machines.get(&machine.name)).and_then(|entry| entry.host_key.clone());
    if pinned.as_ref().is_some_and(|key| host.showed(key)) {
        return Ok(true);
    }
    let lasting = permanent_generation(cx, machine, host)?;
    let key = lasting.map(|generation| {
        cx.secrets()?
            .host_key(&machine.name, generation)
            .map_err(Error::from)
    });
    let key = key.transpose()?.map(|key| key.public);
    if pinned.is_some() || key.is_some() {
        let generation = lasting.unwrap_or(cx.lock().generation(&machine.name).saturating_add(1));
        cx.update_machine(&machine.name, move |entry| {
            (entry.generation, entry.host_key) = (generation, key.clone())
        })
        .await?;
    }
    Ok(lasting.is_some())
}

/// Whether its host key is one that a rotation has replaced.
fn shows_former_key(cx: &Context, machine: &Machine, host: &Host) -> Result<bool> {
    let (secrets, generation) = (cx.secrets()?, cx.lock().generation(&machine.name));
    let is_shown = |keys: &Secrets| {
        keys.host_key(&machine.name, generation)
            .is_ok_and(|it| host.showed(&it.public))
    };
    Ok(secrets.generations().skip(1).any(is_shown) && !is_shown(&secrets))
}

/// The boot key came in user data, which any process on the machine can read.
async fn replace_host_key(cx: &Context, machine: &Machine, host: &Host) -> Result<Host> {
    let key = cx
        .secrets()?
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
    cx.dialer.drop_connection(&machine.name);
    let host = cx.host(machine).await?;
    if !pin_if_permanent(cx, machine, &host).await? || shows_former_key(cx, machine, &host)? {
        return Err(Error::unreachable(
            &machine.name,
            "it still shows its earlier host key",
        ));
    }
    Ok(host)
}

pub(super) fn authorized_keys_path(user: &str) -> String {
    match user {
        "root" => "/root/.ssh/authorized_keys".to_owned(),
        _ => format!("/home/{user}/.ssh/authorized_keys"),
    }
}

/// The file to write, unless the machine admits exactly the keys that it should.
async fn stale_authorized_keys(cx: &Context, host: &Host) -> Result<Option<String>> {
    let mut wanted = cx.render(keelwright_render::authorized_keys)?;
    let current = host
        .read(&authorized_keys_path(host.user()))
        .await?
        .unwrap_or_default();
    if cx.lock().is_adopted(host.name()) {
        let tagged = wanted
            .iter()
            .map(|line| Vec::from_iter(line.split_whitespace().take(2)).join(" ") + OUR_LINE);
        wanted = lines_of_others(&current)
            .into_iter()
            .chain(tagged)
            .collect();
    }
    let wanted = wanted.join("\n") + "\n";
    let keys = |text: &str| {
        text.lines()
            .filter_map(|line| line.split_whitespace().nth(1))
            .map(str::to_owned)
            .collect::<BTreeSet<_>>()
    };
    Ok((keys(&String::from_utf8_lossy(&current)) != keys(&wanted)).then_some(wanted))
}

fn lines_of_others(keys: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(keys);
    text.lines()
        .filter(|line| !line.ends_with(OUR_LINE))
        .map(str::to_owned)
        .collect()
}

/// Leaves an adopted machine the keys that it came with.
pub(super) async fn withdraw(host: &Host) -> Result<()> {
    let (user, path) = (host.user(), authorized_keys_path(host.user()));
    let others = lines_of_others(&host.read(&path).await?.unwrap_or_default());
    host.write_as(user, &path, 0o600, (others.join("\n") + "\n").as_bytes())
        .await
}
