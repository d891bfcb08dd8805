//! A note on a node of how far it has come, and of the cluster that it belongs to.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::reach::Host;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Note<P> {
    phase: P,
    /// The fingerprint of the cluster's secrets.
    secrets: String,
}

/// A distribution's phases.
pub(crate) trait Marker: Serialize + DeserializeOwned {
    /// The file on the node that holds the note.
    const PATH: &str;

    async fn read(cx: &Context, host: &Host) -> Result<Option<Self>> {
        let Some(bytes) = host.read(Self::PATH).await? else {
            return Ok(None);
        };
        let note: Note<Self> = serde_json::from_slice(&bytes).map_err(|error| {
            Error::unexpected(format!("{} on {}", Self::PATH, host.name()), error)
        })?;
        if note.secrets != cx.secrets.fingerprint() {
            return Err(Error::refused(
                format!(
                    "{} belongs to a cluster that was built with other secrets",
                    host.name()
                ),
                "put that cluster's lock and secrets beside the cluster file",
            ));
        }
        Ok(Some(note.phase))
    }

    async fn record(self, cx: &Context, host: &Host) -> Result<()> {
        let note = Note {
            phase: self,
            secrets: cx.secrets.fingerprint(),
        };
        let bytes =
            serde_json::to_vec(&note).map_err(|error| Error::unexpected(Self::PATH, error))?;
        host.write(Self::PATH, 0o644, &bytes).await
    }
}
