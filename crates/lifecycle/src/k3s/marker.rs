//! A note on the node of how far it has come, written before and after each change.

use serde::{Deserialize, Serialize};

use crate::context::{Context, Machine};
use crate::reach::Host;
use crate::{Error, Result};

pub(super) const PATH: &str = "/etc/keelwright/k3s.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Phase {
    Founding,
    Joining,
    /// Its files may be newer than what runs.
    Changing,
    Running,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    phase: Phase,
    /// The fingerprint of the cluster's secrets.
    secrets: String,
}

pub(super) async fn read(cx: &Context, node: &Machine, host: &Host) -> Result<Option<Phase>> {
    let Some(bytes) = host.read(PATH).await? else {
        return Ok(None);
    };
    let marker: Marker = serde_json::from_slice(&bytes)
        .map_err(|error| Error::unexpected(format!("{PATH} on {}", node.name), error))?;
    if marker.secrets != cx.secrets.fingerprint() {
        return Err(Error::refused(
            format!(
                "{} belongs to a cluster that was built with other secrets",
                node.name
            ),
            "put that cluster's lock and secrets beside the cluster file",
        ));
    }
    Ok(Some(marker.phase))
}

pub(super) async fn write(cx: &Context, host: &Host, phase: Phase) -> Result<()> {
    let marker = serde_json::to_vec(&Marker {
        phase,
        secrets: cx.secrets.fingerprint(),
    });
    host.write(
        PATH,
        0o644,
        &marker.map_err(|error| Error::unexpected(PATH, error))?,
    )
    .await
}
