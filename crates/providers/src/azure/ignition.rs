//! Hands OpenShift's bootstrap file to its machine. It is too large for custom data and holds the
//! cluster's keys, so it goes into a private blob and the machine gets a link that soon expires.

use std::time::Duration;

use serde_json::json;
use sha2::{Digest as _, Sha512};

use super::Azure;
use super::arm::Id;
use super::blob::Blob;
use crate::Result;

/// The machine reads the file once, at its first boot; Azure may take an hour to start it.
const LINK_LIFE: Duration = Duration::from_secs(2 * 60 * 60);

/// Uploads `file`, and returns the Ignition configuration that points at it.
pub(super) async fn publish(azure: &Azure, container: &Id, file: Vec<u8>) -> Result<Vec<u8>> {
    let blob = Blob::open(azure, container, "bootstrap.ign").await?;
    blob.put(
        None,
        &[
            ("x-ms-blob-type", "BlockBlob"),
            ("content-type", "application/json"),
        ],
        &file,
    )
    .await?;
    let source = blob.link("r", LINK_LIFE).await?;
    let hash = format!("sha512-{}", hex::encode(Sha512::digest(&file)));
    let pointer = json!({"ignition": {"version": "3.2.0", "config": {"replace": {"source": source, "verification": {"hash": hash}}}}});
    Ok(pointer.to_string().into_bytes())
}
