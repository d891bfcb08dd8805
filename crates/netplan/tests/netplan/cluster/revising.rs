//! What may be corrected or undone, and what a cluster that runs keeps.

use keelwright_model::{Cluster, Problem};
use keelwright_netplan::{Lock, ObservedMachine, revise};

use super::{fresh, replan, text};

const HETZNER: &str = "provider: {hetzner: {location: nbg1}}
access: {allow: [203.0.113.0/24]}
pools:
  - {name: cp, role: controlPlane, count: 1, machine: {type: cx23}}
";
const AZURE: &str =
    "provider: {azure: {subscription: 00000000-0000-0000-0000-000000000000, location: westus2}}
access: {allow: [203.0.113.0/24]}
pools:
  - {name: cp, role: controlPlane, count: 1, machine: {type: Standard_D2s_v5}}
";
const PROXMOX: &str =
    "provider: {proxmox: {endpoint: 'https://pve.example.com:8006', location: pve}}
pools:
  - {name: cp, role: controlPlane, count: 1, machine: {cores: 2, memory: 4GiB}}
";
const IPV4: &str = "cidr: 10.0.0.0/16";
const DUAL: &str = "cidr: [10.0.0.0/16, 'fd00:1::/48']";

fn file(provider: &str, network: &str) -> String {
    format!(
        "version: 1
name: k
distribution: {{k3s: {{version: v1.34.10+k3s1}}}}
network: {{{network}}}
{provider}"
    )
}

fn with_pool(pool: &str) -> String {
    file(HETZNER, "") + &format!("  - {{machine: {{type: cx23}}, {pool}}}\n")
}

fn existing(node: &str, address: &str) -> String {
    let pools = format!(
        "provider: {{existing: {{}}}}
pools:
  - {{name: cp, role: controlPlane, nodes: [{{name: a, addresses: 192.168.10.11}}]}}
  - {{name: w, nodes: [{{name: {node}, addresses: {address}}}]}}
"
    );
    file(&pools, "")
}

fn revised(file: &str, previous: &Lock) -> (Lock, Vec<Problem>) {
    let (lock, warnings) = revise(&Cluster::from_yaml(file).unwrap(), previous).unwrap();
    assert_eq!(Lock::from_json(&lock.to_json().unwrap()).unwrap(), lock);
    (lock, warnings)
}

fn refused(file: &str, previous: &Lock) -> Problem {
    let error = revise(&Cluster::from_yaml(file).unwrap(), previous).unwrap_err();
    error.into_problems().remove(0)
}

fn running(file: &str) -> Lock {
    let mut lock = fresh(file);
    lock.founded = true;
    let on_a_cloud = lock.machines.iter().filter(|(_, it)| it.location.is_some());
    let machines = on_a_cloud.map(|(name, _)| (name.clone(), ObservedMachine::default()));
    lock.observed.machines = machines.collect();
    lock
}

fn in_format_1(lock: &Lock) -> Lock {
    let json = lock.to_json().unwrap();
    Lock::from_json(&json.replacen("\"version\": 2", "\"version\": 1", 1)).unwrap()
}

#[test]
fn before_anything_is_built_a_corrected_file_gets_what_it_would_have_got_at_first() {
    let network = |network| file(HETZNER, network);
    for (mistyped, meant) in [
        (network("cidr: 10.1.0.0/16"), network("cidr: 10.2.0.0/16")),
        (network("cidr: 10.4.0.0/16"), network("cidr: 10.42.0.0/16")),
        (network("pods: 10.8.0.0/16"), network("pods: 10.7.0.0/16")),
        (
            network("services: 10.8.0.0/15"),
            network("services: 10.8.0.0/16"),
        ),
        (
            network("clusterDns: 10.43.0.35"),
            network("clusterDns: 10.43.0.53"),
        ),
        (network(""), network("reserved: [10.0.0.0/24]")),
        (
            with_pool("name: w, count: 2, subnet: 10.0.8.0/24"),
            with_pool("name: w, count: 2, subnet: 10.0.9.0/24"),
        ),
        (
            with_pool("name: wrok, count: 2, subnet: 10.0.8.0/24"),
            with_pool("name: work, count: 2, subnet: 10.0.8.0/24"),
        ),
        (file(AZURE, IPV4), file(AZURE, "cidr: 10.9.0.0/16")),
        (file(PROXMOX, DUAL), file(PROXMOX, IPV4)),
        (
            existing("b", "192.186.10.12"),
            existing("b", "192.168.10.12"),
        ),
        (
            existing("bb", "192.168.10.12"),
            existing("b", "192.168.10.12"),
        ),
    ] {
        let before = fresh(&mistyped);
        let (lock, warnings) = revised(&meant, &before);
        assert_eq!(lock, fresh(&meant), "{meant}");
        assert!(matches!(&warnings[..], [it] if !it.is_error()), "{meant}");
        assert_eq!(revised(&meant, &lock), (lock, Vec::new()));
        refused(&meant, &running(&mistyped));
    }
    let undone = file(AZURE, "");
    assert_eq!(
        revised(&undone, &fresh(&file(AZURE, DUAL))).0,
        fresh(&undone)
    );
}

#[test]
fn a_correction_moves_nothing_else() {
    let pools = |subnet| {
        with_pool("name: b, count: 1")
            + &format!("  - {{name: c, count: 1, machine: {{type: cx23}}, subnet: {subnet}}}\n")
    };
    let before = replan(
        &pools("10.0.8.0/24"),
        &running(&with_pool("name: a, count: 1")),
    );
    let (lock, _) = revised(&pools("10.0.9.0/24"), &before);
    assert_eq!(
        ["k-a-01", "k-b-01", "k-c-01"].map(|node| text(lock.addresses.node(node))),
        ["10.0.1.1", "10.0.2.1", "10.0.9.1"]
    );
}

#[test]
fn nothing_moves_to_make_room() {
    let pool = |count: u32| {
        file(AZURE, "")
            + &format!("  - {{name: w, count: {count}, machine: {{type: Standard_D2s_v5}}}}\n")
    };
    let problem = refused(&pool(254), &fresh(&pool(2)));
    assert!(problem.cause.contains("is full"), "{problem}");
}

#[test]
fn a_founded_cluster_keeps_its_address_families() {
    let single = "cidr: [10.0.0.0/16, 'fd00:1::/48'], pods: 10.42.0.0/16, services: 10.43.0.0/16";
    let dual_pods = "cidr: [10.0.0.0/16, 'fd00:1::/48'], pods: [10.42.0.0/16, 'fd00:2::/56']";
    for provider in [AZURE, PROXMOX] {
        for (built, edited, key) in [
            (IPV4, DUAL, "network.cidr"),
            (DUAL, IPV4, "network.cidr"),
            (single, DUAL, "network.pods"),
            (single, dual_pods, "network.pods"),
        ] {
            let problem = refused(&file(provider, edited), &running(&file(provider, built)));
            assert_eq!(problem.path.to_string(), key);
            assert!(problem.cause.contains("address family"), "{problem}");
        }
        let released = in_format_1(&running(&file(provider, IPV4)));
        refused(&file(provider, DUAL), &released);
    }
    let dual = running(&file(AZURE, DUAL));
    assert_eq!(revised(&file(AZURE, ""), &dual), (dual, Vec::new()));
}

#[test]
fn a_range_that_format_1_kept_from_a_failed_edit_goes_with_the_edit() {
    for provider in [AZURE, PROXMOX] {
        let polluted = in_format_1(&running(&file(provider, DUAL)));
        assert_eq!(
            revised(&file(provider, DUAL), &polluted),
            (polluted.clone(), Vec::new())
        );
        let (undone, warnings) = revised(&file(provider, IPV4), &polluted);
        assert_eq!(undone.addresses, fresh(&file(provider, IPV4)).addresses);
        assert!(warnings[0].cause.contains("fd00:1::/48"));
        // If the cluster did run with it, the way back is open too.
        assert_eq!(revised(&file(provider, DUAL), &undone).0, polluted);
    }
}

#[test]
fn a_file_that_names_no_range_drops_ipv6_only_where_it_cannot_be_in_use() {
    let azure = in_format_1(&running(&file(AZURE, DUAL)));
    let (lock, warnings) = revised(&file(AZURE, ""), &azure);
    assert_eq!(lock, azure);
    assert!(
        warnings[0]
            .fix
            .contains("set `network.cidr` to 10.0.0.0/16")
    );

    let sound = running(&file(HETZNER, ""));
    let json = sound.to_json().unwrap();
    let json = json.replacen("[\"10.0.0.0/16\"]", "[\"10.0.0.0/16\", \"fd00:1::/48\"]", 1);
    let mut hetzner = sound.clone();
    hetzner.addresses = serde_json::from_str::<Lock>(&json).unwrap().addresses;
    hetzner.families_unconfirmed = true;
    assert_eq!(hetzner.addresses.cidrs().len(), 2);
    assert_eq!(
        revised(&file(HETZNER, ""), &hetzner).0.addresses,
        sound.addresses
    );
}
