//! The hold on a cluster: an empty firewall, which costs nothing and shares its name with no other.

use serde_json::json;

use super::Hetzner;
use super::labels::Labels;
use super::wire::Firewall;
use crate::common::ownership::hold_name;
use crate::{Hold, Owner, Result};

pub(super) async fn read(hetzner: &Hetzner, owner: &Owner) -> Result<Option<Hold>> {
    let firewall: Option<Firewall> = hetzner.named(&hold_name(owner)).await?;
    Ok(firewall.map(|firewall| Hold {
        holder: firewall.labels.text("holder"),
        token: firewall.labels.text("token"),
        since: firewall.labels.text("since").parse().unwrap_or_default(),
    }))
}

pub(super) async fn place(hetzner: &Hetzner, owner: &Owner, hold: &Hold) -> Result<()> {
    let labels = Labels::default()
        .with("holder", &hold.holder)
        .with("token", &hold.token)
        .with("since", &hold.since.to_string());
    let body = json!({"name": hold_name(owner), "labels": labels});
    hetzner.api.begin_create::<Firewall>(&body).await
}

pub(super) async fn clear(hetzner: &Hetzner, owner: &Owner) -> Result<()> {
    match hetzner.named::<Firewall>(&hold_name(owner)).await? {
        Some(firewall) => hetzner.api.delete::<Firewall>(firewall.id).await,
        None => Ok(()),
    }
}
