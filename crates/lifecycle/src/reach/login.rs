//! Which keys we log in with to the machines that we made, and which host keys we accept.

use std::sync::Arc;

use russh::keys::{PrivateKey, PublicKey, decode_secret_key};

use super::known_hosts::HostKeys;
use super::ssh::{Login, Trust};
use super::{Context, Host, Machine};
use crate::{Error, Result};

/// A lock that is behind, or was rebuilt, does not know how often a machine has been built anew.
const GENERATIONS_AHEAD: u32 = 8;

pub(super) fn to_machine(
    cx: &Context,
    machine: &Machine,
    login: &keelwright_netplan::Login,
) -> Result<Login> {
    let lock = cx.lock();
    let pinned = (lock.machines.get(&machine.name)).and_then(|it| it.host_key.as_deref());
    // The boot key of a pinned generation is spent. Another checkout may have built the next one.
    let booting = (lock.generation(&machine.name)).saturating_add(pinned.is_some().into());
    let boot = cx.secrets()?.boot_host_key(&machine.name, booting)?.public;
    let listed = pinned.into_iter().chain([boot.as_str()]).map(public_key);
    let lasting = permanent_keys(cx, machine).map(|key| Ok(key?.1));
    Ok(Login {
        user: login.user.clone(),
        keys: vec![own_key(cx)?],
        agent: None,
        trust: Trust::Known(HostKeys::only(
            listed.chain(lasting).collect::<Result<_>>()?,
        )),
        booting: pinned.is_none(),
    })
}

pub(super) fn to_rescue_system(cx: &Context) -> Result<Login> {
    Ok(Login {
        user: "root".to_owned(),
        keys: vec![own_key(cx)?],
        agent: None,
        trust: Trust::Anyone,
        booting: true,
    })
}

/// The generation whose permanent host key the machine showed, unless it showed its boot key.
pub(crate) fn permanent_generation(
    cx: &Context,
    machine: &Machine,
    host: &Host,
) -> Result<Option<u32>> {
    for candidate in permanent_keys(cx, machine) {
        let (generation, key) = candidate?;
        if host.ssh().showed(&key) {
            return Ok(Some(generation));
        }
    }
    Ok(None)
}

fn permanent_keys<'a>(
    cx: &'a Context,
    machine: &'a Machine,
) -> impl Iterator<Item = Result<(u32, PublicKey)>> + 'a {
    let first = cx.lock().generation(&machine.name);
    (first..first.saturating_add(GENERATIONS_AHEAD)).map(|generation| {
        Ok((
            generation,
            public_key(&cx.secrets()?.host_key(&machine.name, generation)?.public)?,
        ))
    })
}

pub(super) fn own_key(cx: &Context) -> Result<Arc<PrivateKey>> {
    let key = cx.secrets()?.ssh_client_key()?;
    decode_secret_key(key.private.expose(), None)
        .map(Arc::new)
        .map_err(|error| Error::unexpected("our SSH key", error))
}

pub(super) fn public_key(line: &str) -> Result<PublicKey> {
    PublicKey::from_openssh(line)
        .map_err(|error| Error::unexpected(format!("the host key `{line}`"), error))
}
