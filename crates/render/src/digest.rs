use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// Short enough for a label on any cloud.
const LENGTH: usize = 32;

/// A digest of the value's JSON form.
pub(crate) fn of(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_vec(value).map_err(Error::encoding)?;
    Ok(hex::encode(Sha256::digest(json))
        .chars()
        .take(LENGTH)
        .collect())
}
