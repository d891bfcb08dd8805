//! Files for other tools, and for people.

mod ansible;
#[cfg(feature = "picture")]
mod picture;
mod terraform;
mod zone;

use crate::{File, Inputs, Operator, Result};

pub(crate) fn files(inputs: Inputs<'_>, operator: Operator<'_>) -> Result<Vec<File>> {
    let report = inputs.lock.addresses.report(inputs.cluster);
    Ok(vec![
        terraform::variables(&report)?,
        ansible::inventory(inputs, operator.directory)?,
        zone::file(inputs, &report)?,
        #[cfg(feature = "picture")]
        picture::file(inputs, &report)?,
    ])
}
