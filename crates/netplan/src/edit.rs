//! Changing a plan in ways that a request cannot say, with every address staying where it is.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::{Entry, Finding, Plan};

/// Why a plan was left as it is.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EditError {
    /// The plan has no such entry, or that kind of entry has no name or range.
    #[error("the plan has nothing to change for {0}")]
    Unknown(Entry),
    /// Another entry has the name, though it may be retired.
    #[error("the plan already has {0}; choose another name, or release that entry first")]
    NameTaken(Entry),
    /// The new range does not lie around the old one.
    #[error("{1} does not hold what {0} has now; choose a range around that")]
    NotWider(Entry, IpNet),
    /// The gateway is the range's first host, and the new range starts lower.
    #[error("the gateway of {0} would move from {1}; choose a range with the same start")]
    MovesGateway(Entry, IpAddr),
    /// The new range is in something's way, or is not allowed there.
    #[error("the range cannot be widened so far: {0}")]
    Obstacle(Box<Finding>),
}

impl Plan {
    /// Gives a host, block or network another name, and keeps its addresses and contents.
    ///
    /// Ask for it by that name from then on: a request with the old one gets new addresses.
    pub fn rename(&mut self, entry: &Entry, to: &str) -> Result<(), EditError> {
        let unknown = || EditError::Unknown(entry.clone());
        match entry {
            Entry::Network(name) => rekey(
                &mut self.networks,
                name,
                to,
                entry,
                Entry::Network(to.to_owned()),
            ),
            Entry::Host { network, name } => {
                let held = self.networks.get_mut(network).ok_or_else(unknown)?;
                rekey(&mut held.hosts, name, to, entry, Entry::host(network, to))
            }
            Entry::Block { network, name } => {
                let held = self.networks.get_mut(network).ok_or_else(unknown)?;
                rekey(&mut held.blocks, name, to, entry, Entry::block(network, to))?;
                let parents = held.hosts.values_mut().map(|host| &mut host.within);
                let parents =
                    parents.chain(held.blocks.values_mut().map(|block| &mut block.within));
                for parent in parents.flatten().filter(|parent| *parent == name) {
                    to.clone_into(parent);
                }
                Ok(())
            }
            Entry::Gateway(_) | Entry::Reserved => Err(unknown()),
        }
    }

    /// Gives a block or network a range around the one that it has in that family. No host, block
    /// or gateway moves.
    ///
    /// From then on a request gives the wider range for such a network, and for a block if it pins it.
    pub fn widen(&mut self, entry: &Entry, to: IpNet) -> Result<(), EditError> {
        let unknown = || EditError::Unknown(entry.clone());
        let (network, block) = match entry {
            Entry::Network(network) => (network, None),
            Entry::Block { network, name } => (network, Some(name.as_str())),
            _ => return Err(unknown()),
        };
        let mut widened = self.clone();
        let network = widened.networks.get_mut(network).ok_or_else(unknown)?;
        let gateways = Vec::from_iter(network.own_gateways(block));
        let cidrs = match block {
            Some(name) => &mut network.blocks.get_mut(name).ok_or_else(unknown)?.cidrs,
            None => &mut network.cidrs,
        };
        let held = cidrs.iter_mut().find(|held| to.contains(&**held));
        *held.ok_or_else(|| EditError::NotWider(entry.clone(), to))? = to;

        let moved = network
            .own_gateways(block)
            .zip(gateways)
            .find(|(now, before)| now != before);
        if let Some((_, gateway)) = moved {
            return Err(EditError::MovesGateway(entry.clone(), gateway));
        }
        if let Some(finding) = widened.audit().into_iter().next() {
            return Err(EditError::Obstacle(finding.into()));
        }
        *self = widened;
        Ok(())
    }
}

fn rekey<T>(
    map: &mut BTreeMap<String, T>,
    from: &str,
    to: &str,
    old: &Entry,
    new: Entry,
) -> Result<(), EditError> {
    if from != to && map.contains_key(to) {
        return Err(EditError::NameTaken(new));
    }
    let value = map
        .remove(from)
        .ok_or_else(|| EditError::Unknown(old.clone()))?;
    map.insert(to.to_owned(), value);
    Ok(())
}
