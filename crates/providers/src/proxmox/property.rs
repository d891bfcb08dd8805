//! Property strings, such as `local-lvm:vm-100-disk-0,discard=on,size=32G`.
//!
//! They have no quoting, so only validated names go into one. The server rewrites them when it
//! stores them, so they are compared by their parts.

use serde::Serialize;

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
            mac: value(text, "virtio")
                .or(value(text, "macaddr"))
                .unwrap_or_default()
                .to_lowercase(),
            bridge: value(text, "bridge").unwrap_or_default().to_owned(),
            vlan: number("tag"),
            mtu: number("mtu"),
        }
    }

    pub(super) fn property(&self) -> String {
        let tag = self
            .vlan
            .map(|vlan| format!(",tag={vlan}"))
            .unwrap_or_default();
        let mtu = self
            .mtu
            .map(|mtu| format!(",mtu={mtu}"))
            .unwrap_or_default();
        format!(
            "virtio={},bridge={}{tag}{mtu}",
            self.mac.to_uppercase(),
            self.bridge
        )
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
        assert_eq!(Nic::parse(&wanted.property()), wanted);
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
