//! Handing a VM's HA entry to its successor.
//!
//! Proxmox deletes a VM that has one only together with its HA rules and its place in backup jobs.
//! Without the entry, all of those stay for the successor, which has the same id.

use super::Cx;
use super::api::Parameters;
use super::failure::FORBIDDEN;
use super::site::Fields;
use crate::{Result, locked};

const ENTRIES: &str = "cluster/ha/resources";

/// Does nothing if the token may not.
pub(super) async fn set_aside(vmid: u32, cx: &Cx<'_>) -> Result<()> {
    let provider = cx.provider();
    if !provider
        .listing
        .get()?
        .site
        .vm(vmid)
        .is_some_and(|it| it.is_under_ha)
    {
        return Ok(());
    }
    let (api, path) = (&provider.api, format!("{ENTRIES}/vm:{vmid}"));
    let remove = async {
        let entry: Fields = api.get(&path, &[]).await?;
        // The successor is to run, whatever state was last asked of this VM.
        let is_setting = |key: &&str| match *key {
            "state" => entry.text(key) == "ignored",
            key => !["sid", "type", "digest"].contains(&key),
        };
        let settings = entry
            .keys()
            .filter(is_setting)
            .map(|key| (key.to_owned(), entry.text(key)));
        locked(&provider.ha_entries).insert(cx.name().to_owned(), settings.collect());
        match api.delete(&path, &[("purge", "0")]).await {
            // A release that does not know the parameter purges nothing.
            Err(error) if error.message().contains("purge") => api.delete(&path, &[]).await,
            result => result,
        }
    };
    match remove.await {
        Err(error) if error.code() == Some(FORBIDDEN) => {
            drop(locked(&provider.ha_entries).remove(cx.name()))
        }
        // An earlier attempt has removed it.
        Err(error) if error.message().contains("no such resource") => {}
        result => result?,
    }
    Ok(())
}

/// Gives the VM the entry that was set aside under its machine's name, if one was.
pub(super) async fn restore(vmid: u32, cx: &Cx<'_>) -> Result<()> {
    let provider = cx.provider();
    let entry: Option<Parameters> = locked(&provider.ha_entries).get(cx.name()).cloned();
    let Some(mut entry) = entry else {
        return Ok(());
    };
    entry.insert("sid".to_owned(), format!("vm:{vmid}"));
    match provider.api.post(ENTRIES, &entry).await {
        Err(error) if error.message().contains("already defined") => {}
        result => result?,
    }
    locked(&provider.ha_entries).remove(cx.name());
    Ok(())
}
