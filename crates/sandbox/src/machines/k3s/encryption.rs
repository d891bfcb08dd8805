//! `k3s secrets-encrypt`, for a cluster that was founded with or without `secrets-encryption`.
//!
//! The datastore holds the state, and each server has the copy that it took when it last started.

use serde_json::json;

use super::config::Config;
use super::credentials::shared;
use crate::machines::cluster::Cluster;
use crate::machines::linux::{Exit, Process};
use crate::machines::text::minor;

const COPY: &str = "/var/lib/rancher/k3s/server/cred/encryption-config.json";
const STATE: &str = "encryption-config";
const PREPARED: &str = "prepared";
const ROTATED: &str = "rotated";
const FROM_THE_START: &str = "founded";
const NEW_KEY_READS: &str = "prepare";
const NEW_KEY_WRITES: &str = "rotate";

pub(super) fn found(cluster: &mut Cluster, config: &Config) {
    if config.is_set("secrets-encryption") {
        cluster
            .shared
            .insert(STATE.to_owned(), FROM_THE_START.to_owned());
    }
}

pub(super) fn load(process: &mut Process<'_>, cluster: &Cluster, config: &Config) -> Exit {
    match (shared(cluster, STATE), config.is_set("secrets-encryption")) {
        ("", true) => Err("secrets-encryption was not prepared in this cluster".into()),
        (ROTATED | FROM_THE_START, false) => {
            Err("identity transformer tried to read encrypted data".into())
        }
        (_, false) => Ok(()),
        (state, true) => keep(process, state),
    }
}

fn keep(process: &mut Process<'_>, state: &str) -> Exit {
    process
        .linux_mut()?
        .files
        .put(COPY, state.as_bytes(), 0o600);
    Ok(())
}

pub(super) fn command(
    process: &mut Process<'_>,
    config: &Config,
    version: &str,
    verb: &str,
) -> Exit {
    let id = super::served_cluster(process)?;
    let state = &*process.state;
    let copy_of = |machine: &str| state.linux(machine)?.files.text(COPY);
    let servers = state.guests.keys().into_iter();
    let mut servers = servers.filter(|it| {
        state
            .guests
            .get(it)
            .and_then(|it| it.api())
            .is_some_and(|api| api.cluster == id)
    });
    let own = copy_of(process.id);
    let agree = servers.all(|server| copy_of(&server) == own);
    let patch = version
        .split(['.', '+'])
        .nth(2)
        .and_then(|it| it.parse::<u32>().ok());
    let since = [(33, 10), (34, 6), (35, 3)]
        .into_iter()
        .find(|it| Some(it.0) == minor(version));
    let can_enable = since.map_or(minor(version) > Some(35), |it| patch >= Some(it.1));
    let next = match (verb, own) {
        ("status", None) => {
            process.print_line(json!({"stage": ""}).to_string());
            return Ok(());
        }
        ("status", Some(own)) if config.is_set("secrets-encryption") => {
            let stage = match own {
                ROTATED => "reencrypt_finished",
                NEW_KEY_READS | NEW_KEY_WRITES => own,
                _ => "start",
            };
            let status = json!({"stage": stage, "enable": own != PREPARED, "hashmatch": agree});
            process.print_line(status.to_string());
            return Ok(());
        }
        ("enable", None) if can_enable && agree => PREPARED,
        ("rotate-keys", Some(_)) if agree && config.is_set("secrets-encryption") => ROTATED,
        ("prepare", Some(ROTATED | FROM_THE_START)) if agree => NEW_KEY_READS,
        ("rotate", Some(NEW_KEY_READS)) if agree => NEW_KEY_WRITES,
        ("reencrypt", Some(NEW_KEY_WRITES)) if agree => ROTATED,
        _ => return Err("see server log for details: secret-encrypt error".into()),
    };
    if let Some(cluster) = process.state.clusters.get_mut(&id) {
        cluster.shared.insert(STATE.to_owned(), next.to_owned());
    }
    keep(process, next)
}
