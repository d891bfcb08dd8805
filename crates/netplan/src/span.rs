//! Runs of addresses, and the arithmetic that IPv4 and IPv6 share.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// IPv4 or IPv6.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Family {
    V4,
    V6,
}

impl Family {
    pub(crate) const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub(crate) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    pub(crate) fn bits(self) -> u8 {
        match self {
            Self::V4 => 32,
            Self::V6 => 128,
        }
    }

    pub(crate) fn address(self, number: u128) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::from_bits(u32::try_from(number).unwrap_or(u32::MAX)).into(),
            Self::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }

    /// The host bits of a prefix, which is also its size less one.
    pub(crate) fn host_mask(self, prefix: u8) -> u128 {
        let host_bits = u32::from(self.bits().saturating_sub(prefix));
        u128::MAX.checked_shr(128 - host_bits).unwrap_or(0)
    }

    /// The range of this prefix length that holds the numbered address.
    pub(crate) fn cidr(self, number: u128, prefix: u8) -> IpNet {
        let address = self.address(number);
        IpNet::new(address, prefix).map_or(address.into(), |cidr| cidr.trunc())
    }

    /// The longest prefix with room for this many addresses.
    pub(crate) fn prefix_holding(self, addresses: u128) -> u8 {
        let host_bits = 128 - addresses.saturating_sub(1).leading_zeros();
        self.bits()
            .saturating_sub(u8::try_from(host_bits).unwrap_or(u8::MAX))
    }

    pub(crate) fn cidr_in(self, cidrs: &[IpNet]) -> Option<IpNet> {
        cidrs
            .iter()
            .copied()
            .find(|cidr| Self::of(cidr.addr()) == self)
    }

    pub(crate) fn address_in(self, addresses: &[IpAddr]) -> Option<IpAddr> {
        addresses
            .iter()
            .copied()
            .find(|address| Self::of(*address) == self)
    }
}

pub(crate) fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Consecutive addresses of one family, written as one address, a CIDR or `first-last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Span {
    first: IpAddr,
    last: IpAddr,
}

/// Why something is not a [`Span`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpanError {
    /// The text has none of the three forms.
    #[error("`{0}` is not an address, a CIDR or a range written first-last")]
    Syntax(String),
    /// The CIDR names an address inside a range instead of the range.
    #[error("{0} has host bits set; did you mean {range}?", range = .0.trunc())]
    HostBits(IpNet),
    /// The ends are of different families or in the wrong order.
    #[error("{0}-{1} does not run upwards within one address family")]
    Ends(IpAddr, IpAddr),
}

impl Span {
    /// The addresses from `first` to `last`, both included.
    pub fn new(first: IpAddr, last: IpAddr) -> Result<Self, SpanError> {
        if Family::of(first) == Family::of(last) && first <= last {
            Ok(Self { first, last })
        } else {
            Err(SpanError::Ends(first, last))
        }
    }

    /// The lowest address.
    pub fn first(self) -> IpAddr {
        self.first
    }

    /// The highest address.
    pub fn last(self) -> IpAddr {
        self.last
    }

    /// Whether every address of `other` is in this span.
    pub fn contains(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        self.first <= other.first && other.last <= self.last
    }

    /// Whether the two have an address in common.
    pub fn overlaps(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        self.first <= other.last && other.first <= self.last
    }

    pub(crate) fn family(self) -> Family {
        Family::of(self.first)
    }

    /// How many addresses there are; all of IPv6 counts one short.
    pub(crate) fn size(self) -> u128 {
        (number(self.last) - number(self.first)).saturating_add(1)
    }

    pub(crate) fn intersection(self, other: Self) -> Option<Self> {
        Self::new(self.first.max(other.first), self.last.min(other.last)).ok()
    }

    /// The part that lies above one of its addresses.
    pub(crate) fn after(self, address: IpAddr) -> Option<Self> {
        (address < self.last).then(|| Self {
            first: self.family().address(number(address) + 1),
            ..self
        })
    }

    /// From the lower start to the higher end. Both must be of one family.
    pub(crate) fn hull(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }

    /// The smallest CIDR that holds all of it.
    pub(crate) fn enclosing(self) -> IpNet {
        let (family, first) = (self.family(), number(self.first));
        let differing = first ^ number(self.last);
        family.cidr(first, family.prefix_holding(differing.saturating_add(1)))
    }

    pub(crate) fn between(family: Family, first: u128, last: u128) -> Option<Self> {
        Self::new(family.address(first), family.address(last)).ok()
    }
}

impl From<IpAddr> for Span {
    fn from(address: IpAddr) -> Self {
        Self {
            first: address,
            last: address,
        }
    }
}

impl From<IpNet> for Span {
    fn from(cidr: IpNet) -> Self {
        Self {
            first: cidr.network(),
            last: cidr.broadcast(),
        }
    }
}

impl FromStr for Span {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Self, SpanError> {
        if let Ok(cidr) = text.parse::<IpNet>() {
            return if cidr == cidr.trunc() {
                Ok(cidr.into())
            } else {
                Err(SpanError::HostBits(cidr))
            };
        }
        let address = |part: &str| {
            part.trim()
                .parse()
                .map_err(|_| SpanError::Syntax(text.to_owned()))
        };
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Self::new(address(first)?, address(last)?)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cidr = self.enclosing();
        if self.first == self.last {
            self.first.fmt(f)
        } else if Self::from(cidr) == *self {
            cidr.fmt(f)
        } else {
            write!(f, "{}-{}", self.first, self.last)
        }
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl TryFrom<String> for Span {
    type Error = SpanError;

    fn try_from(text: String) -> Result<Self, SpanError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_prints_as_it_was_written() {
        for text in [
            "10.0.0.7",
            "10.0.0.0/24",
            "10.0.0.2-10.0.0.19",
            "::/0",
            "0.0.0.0/0",
            "fd00::1-fd00::2",
        ] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn host_bits_are_refused_with_the_range_suggested() {
        let error = "10.0.0.5/16".parse::<Span>().unwrap_err();
        assert_eq!(
            error.to_string(),
            "10.0.0.5/16 has host bits set; did you mean 10.0.0.0/16?"
        );
    }

    #[test]
    fn a_span_runs_upwards_within_one_family() {
        for text in ["10.0.0.9-10.0.0.1", "10.0.0.1-fd00::1"] {
            assert!(matches!(text.parse::<Span>(), Err(SpanError::Ends(..))));
        }
    }

    #[test]
    fn families_never_overlap() {
        let all_ipv4: Span = "0.0.0.0/0".parse().unwrap();
        assert!(!all_ipv4.overlaps("::/0".parse::<Span>().unwrap()));
    }
}
