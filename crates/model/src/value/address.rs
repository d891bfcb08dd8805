//! Networks and runs of addresses.

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::str::FromStr;

use ipnet::IpNet;

use super::{InvalidValue, schema, serde_as_text};

/// A network with no host bits set. A bare address stands for itself alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cidr(IpNet);

impl Cidr {
    /// The network.
    pub fn net(self) -> IpNet {
        self.0
    }

    /// Whether it is an IPv4 network.
    pub fn is_ipv4(self) -> bool {
        self.0.addr().is_ipv4()
    }

    /// Whether the two have an address in common.
    pub fn overlaps(self, other: Cidr) -> bool {
        self.0.contains(&other.0) || other.0.contains(&self.0)
    }
}

impl Deref for Cidr {
    type Target = IpNet;

    fn deref(&self) -> &IpNet {
        &self.0
    }
}

impl From<Cidr> for IpNet {
    fn from(cidr: Cidr) -> Self {
        cidr.0
    }
}

impl TryFrom<IpNet> for Cidr {
    type Error = InvalidValue;

    fn try_from(net: IpNet) -> Result<Self, InvalidValue> {
        if net == net.trunc() {
            return Ok(Self(net));
        }
        Err(InvalidValue::new(
            format!("`{net}` has host bits set"),
            format!("write `{}`", net.trunc()),
        ))
    }
}

impl FromStr for Cidr {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid = |fix: &str| InvalidValue::not_a("an address range", text, fix);
        let (address, length) = match text.split_once('/') {
            Some((address, length)) => (address, Some(length)),
            None => (text, None),
        };
        let address: IpAddr = address
            .parse()
            .map_err(|_| invalid("write it like `10.0.0.0/16` or `fd00::/48`"))?;
        let host = IpNet::from(address);
        let Some(length) = length else {
            return Ok(Self(host));
        };
        let net = length
            .parse()
            .ok()
            .map(|length| IpNet::new(address, length));
        match net {
            Some(Ok(net)) => net.try_into(),
            _ => Err(invalid(&format!(
                "use a prefix length from 0 to {}",
                host.max_prefix_len()
            ))),
        }
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Cidr);
schema!(Cidr, { "type": "string", "examples": ["10.0.0.0/16", "fd00::/48"] });

/// A run of addresses of one family, written as an address, a CIDR or `first-last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AddressRange {
    first: IpAddr,
    last: IpAddr,
}

impl AddressRange {
    /// The lowest address.
    pub fn first(self) -> IpAddr {
        self.first
    }

    /// The highest address.
    pub fn last(self) -> IpAddr {
        self.last
    }

    /// Whether `address` lies in it.
    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    fn as_network(self) -> Option<IpNet> {
        (0..=128)
            .filter_map(|length| IpNet::new(self.first, length).ok())
            .find(|net| net.network() == self.first && net.broadcast() == self.last)
    }
}

impl From<Cidr> for AddressRange {
    fn from(cidr: Cidr) -> Self {
        Self {
            first: cidr.network(),
            last: cidr.broadcast(),
        }
    }
}

impl FromStr for AddressRange {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let Some((first, last)) = text.split_once('-') else {
            return text.parse::<Cidr>().map(Self::from);
        };
        let invalid = |fix: &str| InvalidValue::not_a("an address range", text, fix);
        let address = |end: &str| {
            end.trim()
                .parse::<IpAddr>()
                .map_err(|_| invalid("write both ends in full, like `10.0.0.2-10.0.0.19`"))
        };
        let (first, last) = (address(first)?, address(last)?);
        if first.is_ipv4() != last.is_ipv4() {
            return Err(invalid("make both ends IPv4, or both IPv6"));
        }
        if first > last {
            return Err(invalid(&format!(
                "put the lower end first: `{last}-{first}`"
            )));
        }
        Ok(Self { first, last })
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_network() {
            _ if self.first == self.last => self.first.fmt(f),
            Some(net) => net.fmt(f),
            None => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

serde_as_text!(AddressRange);
schema!(AddressRange, {
    "type": "string",
    "examples": ["10.0.0.5", "10.0.8.0/24", "10.0.0.2-10.0.0.19"],
});

/// The virtual address that the control planes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vip {
    /// A free address of the primary network.
    Auto,
    /// This address.
    Address(IpAddr),
}

impl FromStr for Vip {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text == "auto" {
            return Ok(Self::Auto);
        }
        text.parse().map(Self::Address).map_err(|_| {
            let fix = "write `auto`, or one address with no prefix length";
            InvalidValue::not_a("an address", text, fix)
        })
    }
}

impl fmt::Display for Vip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

serde_as_text!(Vip);
schema!(Vip, { "type": "string", "examples": ["auto", "192.168.10.20"] });
