//! What a kind of network takes for itself, as data.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Span;
use crate::span::{Family, number};

/// The addresses and subnet sizes that a kind of network does not allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Rules {
    /// Addresses that no host can have at the start of each subnet, the subnet's own included.
    pub lost_at_start: u8,
    /// Addresses that no host can have at the end of each subnet.
    pub lost_at_end: u8,
    /// Where the gateway is.
    pub gateway: Gateway,
    /// The prefix length of the smallest IPv4 subnet.
    pub longest_ipv4_prefix: u8,
    /// The prefix length that every IPv6 subnet must have, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6_prefix: Option<u8>,
}

/// Where a kind of network puts its gateway.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Gateway {
    /// Wherever the request says, if anywhere.
    Stated,
    /// The network's first host serves every subnet.
    FirstOfNetwork,
    /// Each subnet's first host.
    FirstOfSubnet,
}

impl Rules {
    /// An ordinary network: each subnet loses its first and last address.
    pub const PLAIN: Self = Self {
        lost_at_start: 1,
        lost_at_end: 1,
        gateway: Gateway::Stated,
        longest_ipv4_prefix: 30,
        ipv6_prefix: None,
    };

    /// A Hetzner Cloud network: as [`Rules::PLAIN`], and the network's first host is the gateway.
    pub const HETZNER: Self = Self {
        gateway: Gateway::FirstOfNetwork,
        ..Self::PLAIN
    };

    /// An Azure virtual network: each subnet loses five addresses, and IPv6 subnets are /64.
    pub const AZURE: Self = Self {
        lost_at_start: 4,
        lost_at_end: 1,
        gateway: Gateway::FirstOfSubnet,
        longest_ipv4_prefix: 29,
        ipv6_prefix: Some(64),
    };

    /// The offset of the first address that a host can have.
    pub(crate) fn first_offset(self) -> u128 {
        let past_gateway = if self.gateway == Gateway::FirstOfSubnet {
            2
        } else {
            0
        };
        self.lost_at_start.max(past_gateway).into()
    }

    /// The addresses of a subnet that hosts can have.
    pub(crate) fn usable(self, subnet: IpNet) -> Option<Span> {
        let first = number(subnet.network()).checked_add(self.first_offset())?;
        let last = number(subnet.broadcast()).checked_sub(self.lost_at_end.into())?;
        Span::between(Family::of(subnet.addr()), first, last).filter(|_| first <= last)
    }

    pub(crate) fn allows_subnet(self, family: Family, prefix: u8) -> bool {
        match family {
            Family::V4 => prefix <= self.longest_ipv4_prefix,
            Family::V6 => self.ipv6_prefix.is_none_or(|only| only == prefix),
        }
    }

    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::PLAIN
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self::PLAIN
    }
}
