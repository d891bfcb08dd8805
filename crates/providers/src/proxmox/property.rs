//! Property strings, such as `local-lvm:vm-100-disk-0,discard=on,size=32G`.
//!
//! They have no quoting, so only validated names go into one. The server rewrites them when it
//! stores them, so they are compared by their parts.

use serde::Serialize;
use std::fmt::Display;

/// The leading value that has no key, or the value of `default_key`.
pub(super) fn head<'a>(text: &'a str, default_key: &str) -> &'a str {
    text.split(',')
        .find(|part| !part.contains('='))
        .or(value(text, default_key))
        .unwrap_or_default()
}

pub(super) fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split(',')
        .find_map(|part| part.strip_prefix(key)?.strip_prefix('='))
}

/// `text` with another leading value.
pub(super) fn with_head(text: &str, default_key: &str, head: &str) -> String {
    let rest = text
        .split(',')
        .filter(|part| part.contains('=') && value(part, default_key).is_none());
    Vec::from_iter([head].into_iter().chain(rest)).join(",")
}

/// `text` with another value for `key`, or none.
fn with(text: &str, key: &str, new: Option<impl Display>) -> String {
    let new = new.map(|new| format!("{key}={new}"));
    let rest = text.split(',').filter(|part| value(part, key).is_none());
    Vec::from_iter(rest.chain(new.as_deref())).join(",")
}

/// Whether an option such as `agent` is on.
pub(super) fn is_enabled(text: &str) -> bool {
    matches!(head(text, "enabled"), "1" | "on" | "true" | "yes")
}

/// A drive's size in MiB.
pub(super) fn mebibytes(drive: &str) -> Option<u64> {
    let size = value(drive, "size")?;
    let digits = size.trim_end_matches(['K', 'M', 'G', 'T']);
    let shift = match size.strip_prefix(digits)? {
        "" => 0,
        "K" => 10,
        "M" => 20,
        "G" => 30,
        _ => 40,
    };
    Some((digits.parse::<f64>().ok()? * 2f64.powi(shift - 20)) as u64)
}

/// Stands for whatever the bridge has.
const BRIDGES_MTU: u16 = 1;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(super) struct Nic {
    pub(super) mac: String,
    pub(super) bridge: String,
    pub(super) vlan: Option<u16>,
    pub(super) mtu: Option<u16>,
}

impl Nic {
    pub(super) fn parse(text: &str) -> Self {
        let number = |key| value(text, key)?.parse().ok();
        Self {
            // It follows the name of the model, or `macaddr`.
            mac: text
                .split([',', '='])
                .find(|it| it.contains(':'))
                .unwrap_or_default()
                .to_lowercase(),
            bridge: value(text, "bridge").unwrap_or_default().to_owned(),
            vlan: number("tag"),
            mtu: number("mtu").filter(|it| *it != BRIDGES_MTU),
        }
    }

    /// With the model and the options of the card that is there, if one is.
    pub(super) fn property(&self, present: Option<&str>) -> String {
        let new = format!("virtio={}", self.mac.to_uppercase());
        let text = with(present.unwrap_or(&new), "bridge", Some(&self.bridge));
        let text = with(&text, "tag", self.vlan);
        if Self::parse(&text).mtu == self.mtu {
            text
        } else {
            with(&text, "mtu", self.mtu)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_reads_the_same_however_the_server_orders_it() {
        let stored = Nic::parse("virtio=02:AB:00:00:00:01,bridge=vmbr1,firewall=1,mtu=9000,tag=20");
        let wanted = Nic {
            mac: "02:ab:00:00:00:01".into(),
            bridge: "vmbr1".into(),
            vlan: Some(20),
            mtu: Some(9000),
        };
        assert_eq!(stored, wanted);
        assert_eq!(Nic::parse(&wanted.property(None)), wanted);
    }

    #[test]
    fn sizes_are_read_in_every_unit() {
        let sizes = [
            "size=2T",
            "a:b,size=3.5G",
            "size=2252M",
            "size=2048K",
            "size=1048576",
            "size=x",
            "",
        ];
        let expected = [
            Some(2 << 20),
            Some(3584),
            Some(2252),
            Some(2),
            Some(1),
            None,
            None,
        ];
        assert_eq!(sizes.map(mebibytes), expected);
    }
}
