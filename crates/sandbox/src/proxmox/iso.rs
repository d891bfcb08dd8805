//! Reads a NoCloud disk as a guest would.
//!
//! It shares no code with the crate that writes Keelwright's disks, so that one checks the other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const SECTOR: usize = 2048;
const PRIMARY_DESCRIPTOR: usize = 16 * SECTOR;
/// Where a directory record's name starts, after the byte with its length.
const NAME: usize = 33;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Seed {
    pub(super) host_name: Option<String>,
    pub(super) user_data: String,
    pub(super) network_config: Option<String>,
}

#[derive(Deserialize)]
struct MetaData {
    #[serde(rename = "local-hostname")]
    local_hostname: Option<String>,
    hostname: Option<String>,
}

impl Seed {
    /// `None` unless the disk is labelled `cidata` and has both `user-data` and `meta-data`.
    pub(super) fn read(iso: &[u8]) -> Option<Self> {
        let descriptor = iso
            .get(PRIMARY_DESCRIPTOR..)
            .filter(|rest| rest.starts_with(b"\x01CD001"))?;
        if !descriptor
            .get(40..72)?
            .trim_ascii_end()
            .eq_ignore_ascii_case(b"cidata")
        {
            return None;
        }
        let root = extent(iso, descriptor.get(156..)?)?;
        let text = |record| Some(String::from_utf8_lossy(extent(iso, record)?).into_owned());
        let mut files: BTreeMap<_, _> = root
            .chunks(SECTOR)
            .flat_map(records)
            .filter_map(|record| name(record).zip(text(record)))
            .collect();
        let meta_data: Option<MetaData> =
            serde_saphyr::from_str(&files.remove("meta-data")?).ok()?;
        Some(Self {
            host_name: meta_data.and_then(|data| data.local_hostname.or(data.hostname)),
            user_data: files.remove("user-data")?,
            network_config: files.remove("network-config"),
        })
    }
}

fn extent<'a>(iso: &'a [u8], record: &[u8]) -> Option<&'a [u8]> {
    let number =
        |offset| usize::try_from(u32::from_le_bytes(*record.get(offset..)?.first_chunk()?)).ok();
    iso.get(number(2)?.checked_mul(SECTOR)?..)?
        .get(..number(10)?)
}

/// Splits `bytes` into items whose length stands at `length_at` in each.
fn items(mut bytes: &[u8], length_at: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = bytes.get(length_at).filter(|length| **length > 0)?;
        bytes.split_off(..usize::from(*length))
    })
}

fn records(sector: &[u8]) -> impl Iterator<Item = &[u8]> {
    items(sector, 0)
}

/// The Rock Ridge name, or else the plain one as Linux shows it.
fn name(record: &[u8]) -> Option<String> {
    let end = NAME + usize::from(*record.get(NAME - 1)?);
    let mut extensions = items(record.get(end.next_multiple_of(2)..).unwrap_or_default(), 2);
    if let Some(entry) = extensions.find(|entry| entry.starts_with(b"NM")) {
        return String::from_utf8(entry.get(5..)?.to_vec()).ok();
    }
    let plain = String::from_utf8_lossy(record.get(NAME..end)?).to_lowercase();
    Some(
        plain
            .trim_end_matches(";1")
            .trim_end_matches('.')
            .to_owned(),
    )
}
