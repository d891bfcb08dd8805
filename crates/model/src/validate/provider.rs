//! The `provider` block.

use super::findings::Findings;
use super::text::{self, Rule};
use crate::{Azure, ClusterSpec, KeyPath, Outbound, Platform, Provider, Proxmox, SshLogin};

pub(super) const PROXMOX_IDS: std::ops::RangeInclusive<u32> = 100..=999_999_999;

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    match &spec.provider {
        None => found.require("provider", &spec.provider, "{hetzner: {location: nbg1}}"),
        Some(Provider::Hetzner(hetzner)) => {
            found.required_text(
                "provider.hetzner.location",
                &hetzner.location,
                &text::REGION,
                "nbg1",
            );
            found.optional_text(
                "provider.hetzner.routerType",
                &hetzner.router_type,
                &text::WORD,
            );
        }
        Some(Provider::Proxmox(settings)) => proxmox(settings, found),
        Some(Provider::Azure(settings)) => azure(settings, found),
        Some(Provider::Existing(existing)) => {
            login(&existing.ssh, &"provider.existing.ssh".into(), found)
        }
        Some(Provider::Outside(own)) => {
            for problem in &own.problems {
                found.add(problem.clone());
            }
        }
    }
}

/// Proxmox hosts are named by their owners; the clouds' locations are not.
pub(super) fn location_rule(found: &Findings) -> &'static Rule {
    match found.is_on(Platform::is_cloud) {
        true => &text::REGION,
        false => &text::WORD,
    }
}

fn proxmox(proxmox: &Proxmox, found: &mut Findings) {
    let path = KeyPath::from("provider.proxmox");
    let example = "https://pve1.example.com:8006";
    found.required_text(
        path.key("endpoint"),
        &proxmox.endpoint,
        &text::HTTPS_URL,
        example,
    );
    found.required_text(path.key("location"), &proxmox.location, &text::WORD, "pve1");
    found.optional_text(path.key("storage"), &proxmox.storage, &text::WORD);
    found.optional_text(
        path.key("imageStorage"),
        &proxmox.image_storage,
        &text::WORD,
    );
    found.optional_text(path.key("pool"), &proxmox.pool, &text::RESOURCE_POOL);
    found.within(path.key("template"), proxmox.template, PROXMOX_IDS);
    let (path, tls) = (path.key("tls"), &proxmox.tls);
    found.optional_text(path.key("caFile"), &tls.ca_file, &text::FILE);
    found.optional_text(
        path.key("fingerprint"),
        &tls.fingerprint,
        &text::FINGERPRINT,
    );
    found.exclusive(
        &path,
        ("caFile", tls.ca_file.is_some()),
        ("fingerprint", tls.fingerprint.is_some()),
    );
}

fn azure(azure: &Azure, found: &mut Findings) {
    let path = KeyPath::from("provider.azure");
    let example = "00000000-0000-0000-0000-000000000000";
    found.required_text(
        path.key("subscription"),
        &azure.subscription,
        &text::UUID,
        example,
    );
    found.required_text(
        path.key("location"),
        &azure.location,
        &text::REGION,
        "westus2",
    );
    let groups = [
        ("resourceGroup", &azure.resource_group),
        ("existingResourceGroup", &azure.existing_resource_group),
    ];
    for (key, group) in groups {
        found.optional_text(path.key(key), group, &text::RESOURCE_GROUP);
    }
    let [ours, borrowed] = groups.map(|(key, group)| (key, group.is_some()));
    found.exclusive(&path, ours, borrowed);
    for (index, network) in azure.existing_networks.iter().enumerate() {
        let path = path.key("existingNetworks").index(index);
        found.required_text(path.key("name"), &network.name, &text::WORD, "shared");
        found.required_text(
            path.key("resourceGroup"),
            &network.resource_group,
            &text::RESOURCE_GROUP,
            "network",
        );
        found.optional_text(path.key("location"), &network.location, &text::REGION);
    }
    for (name, value) in &azure.tags {
        found.text(path.key("tags").key(name), name, &text::LINE);
        found.text(path.key("tags").key(name), value, &text::LINE);
    }
    if azure.next_hop.is_some() && azure.outbound != Outbound::UserDefinedRouting {
        let fix = "set `outbound: userDefinedRouting`, or remove it";
        found.error(
            path.key("nextHop"),
            "`nextHop` is only for user-defined routing",
            fix,
        );
    }
}

pub(super) fn login(login: &SshLogin, path: &KeyPath, found: &mut Findings) {
    found.optional_text(path.key("user"), &login.user, &text::USER);
    found.port(path.key("port"), login.port);
    found.optional_text(path.key("identityFile"), &login.identity_file, &text::FILE);
    found.optional_text(
        path.key("knownHostsFile"),
        &login.known_hosts_file,
        &text::FILE,
    );
}
