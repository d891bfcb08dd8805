//! A note on a node of how far it has come, and of the cluster that it belongs to.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::reach::Host;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Marker<P> {
    phase: P,
    /// The fingerprint of the cluster's secrets.
    secrets: String,
}

pub(crate) async fn read<P: DeserializeOwned>(
    cx: &Context,
    host: &Host,
    path: &str,
) -> Result<Option<P>> {
    let Some(bytes) = host.read(path).await? else {
        return Ok(None);
    };
    let marker: Marker<P> = serde_json::from_slice(&bytes)
        .map_err(|error| Error::unexpected(format!("{path} on {}", host.name()), error))?;
    if marker.secrets != cx.secrets.fingerprint() {
        return Err(Error::refused(
            format!(
                "{} belongs to a cluster that was built with other secrets",
                host.name()
            ),
            "put that cluster's lock and secrets beside the cluster file",
        ));
    }
    Ok(Some(marker.phase))
}

pub(crate) async fn write(
    cx: &Context,
    host: &Host,
    path: &str,
    phase: impl Serialize,
) -> Result<()> {
    let marker = Marker {
        phase,
        secrets: cx.secrets.fingerprint(),
    };
    let bytes = serde_json::to_vec(&marker).map_err(|error| Error::unexpected(path, error))?;
    host.write(path, 0o644, &bytes).await
}
