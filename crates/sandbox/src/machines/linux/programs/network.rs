//! Programs that look at and change the network set-up.

use std::net::IpAddr;

use crate::machines::Egress;
use crate::machines::linux::{Arguments, Exit, Failure, Process};

/// The machine's links by name, each with its addresses.
pub(in crate::machines) fn links(process: &Process<'_>) -> Exit<Vec<(String, Vec<IpAddr>)>> {
    let (guest, linux) = (process.guest()?, process.linux()?);
    let public = Some(&guest.spec.public_addresses).filter(|addresses| !addresses.is_empty());
    let mut links: Vec<_> = public
        .map(|addresses| ("eth0".to_owned(), addresses.clone()))
        .into_iter()
        .collect();
    for (index, interface) in guest.spec.interfaces.iter().enumerate() {
        let named = linux.link_names.get(&interface.mac.to_lowercase()).cloned();
        let own = guest
            .private_addresses()
            .filter(|(network, _)| *network == interface.network);
        links.push((
            named.unwrap_or_else(|| format!("enp{}s0", 7 + index)),
            own.map(|(_, address)| address).collect(),
        ));
    }
    Ok(links)
}

fn address_in(word: &str) -> Exit<IpAddr> {
    let address = word.split('/').next().unwrap_or(word).parse();
    address.map_err(|_| format!("any valid prefix is expected rather than {word:?}").into())
}

pub(super) fn ip(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &[]);
    match arguments.operands[..] {
        [
            "route",
            "add" | "replace",
            "default" | "0.0.0.0/0",
            "via",
            gateway,
            ..,
        ] => {
            address_in(gateway)?;
            if process.guest()?.private_addresses().next().is_none() {
                return Err(Failure::with_status(2, "Nexthop has invalid gateway."));
            }
            process.linux_mut()?.kernel.default_route = true;
        }
        ["route", "show", "default"] => {
            if process.linux()?.kernel.default_route
                || process.guest()?.spec.egress == Egress::Direct
            {
                let link = links(process)?.into_iter().next().unwrap_or_default().0;
                process.print_line(format!("default via 172.31.1.1 dev {link}"));
            }
        }
        [
            "address" | "addr",
            verb @ ("add" | "replace" | "del" | "delete"),
            address,
            "dev",
            "lo",
            ..,
        ]
        | [
            "address" | "addr",
            verb @ "flush",
            "dev",
            "lo",
            "to",
            address,
        ] => {
            process.require_root()?;
            let (address, guest) = (
                address_in(address)?,
                process
                    .state
                    .guests
                    .get_mut(process.id)
                    .ok_or("the machine is gone")?,
            );
            guest.loopback.remove(&address);
            guest
                .loopback
                .extend(matches!(verb, "add" | "replace").then_some(address));
        }
        ["address" | "addr"] | ["address" | "addr", "show"] => show_addresses(process, None)?,
        ["address" | "addr", "show", "to", address] => show_addresses(
            process,
            Some(address.parse().unwrap_or(address_in(address)?.into())),
        )?,
        _ => return Err(Failure::unsupported(words)),
    }
    Ok(())
}

/// In the form of `ip -o address`.
fn show_addresses(process: &mut Process<'_>, only: Option<ipnet::IpNet>) -> Exit {
    for (index, (name, addresses)) in links(process)?.into_iter().enumerate() {
        for address in addresses
            .into_iter()
            .filter(|address| only.is_none_or(|only| only.contains(address)))
        {
            let family = if address.is_ipv4() { "inet" } else { "inet6" };
            process.print_line(format!(
                "{}: {name}    {family} {} scope global",
                index + 2,
                ipnet::IpNet::from(address)
            ));
        }
    }
    Ok(())
}

pub(super) fn iptables(process: &mut Process<'_>, words: &[String]) -> Exit {
    let is_verb = |word: &&String| ["-A", "-I", "-C", "-D"].contains(&word.as_str());
    let verb = words
        .iter()
        .find(is_verb)
        .ok_or_else(|| Failure::unsupported(words))?;
    let rule = words
        .iter()
        .filter(|word| !is_verb(word))
        .cloned()
        .collect::<Vec<_>>()
        .join(" ");
    let rules = &mut process.linux_mut()?.kernel.packet_rules;
    let done = match verb.as_str() {
        "-C" => rules.contains(&rule),
        "-D" => rules.remove(&rule),
        _ => {
            rules.insert(rule);
            true
        }
    };
    if done {
        Ok(())
    } else {
        Err("Bad rule (does a matching rule exist in that chain?).".into())
    }
}

pub(super) fn resolvectl(process: &mut Process<'_>, words: &[String]) -> Exit {
    match words {
        [verb, _link, _server, ..] if verb == "dns" => {
            process.linux_mut()?.kernel.link_resolver = true
        }
        _ => return Err(Failure::unsupported(words)),
    }
    Ok(())
}
