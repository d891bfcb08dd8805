//! Edits that mean nothing to the API's names and endpoint.

use keelwright_render::talos::{self, Generator, MachineConfig};
use keelwright_render::{Endpoints, Entry, k3s, kubeadm};

use crate::site::{AZURE, HETZNER, KUBEADM, PROXMOX, Site};

const TALOS: &str = "distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3}}";
const ORDERED: &str = "pools:
  - {name: one, role: controlPlane, nodes: [{name: a}, {name: b}]}
  - {name: two, role: controlPlane, nodes: [{name: c}]}
  - {name: work, nodes: [{name: w}]}";
const REORDERED: &str = "pools:
  - {name: work, nodes: [{name: w}]}
  - {name: two, role: controlPlane, nodes: [{name: c}]}
  - {name: one, role: controlPlane, nodes: [{name: b}, {name: a}]}";
const NO_VIP: &str = "api: {}";

fn before_and_after(distribution: &str, vip: &str) -> (Site, Site) {
    let api = |sans| format!("api: {{{vip} sans: [{sans}]}}");
    let before = Site::new(&[PROXMOX, distribution, ORDERED, &api("x.test, y.test")]);
    let after = before.edited(&[PROXMOX, distribution, REORDERED, &api("y.test, x.test")]);
    assert_ne!(sans(&before), sans(&after));
    (before, after)
}

fn sans(site: &Site) -> Vec<String> {
    Endpoints::of(&site.cluster, &site.lock).unwrap().sans
}

fn k3s_drift(before: &Site, after: &Site, node: &str) -> Vec<String> {
    let via = &before.cluster.control_planes().next().unwrap().name;
    let files = k3s::node_files(before.inputs(), before.node(node), Entry::Join { via }).unwrap();
    k3s::changed_options(
        after.inputs(),
        after.node(node),
        files[0].content.as_bytes(),
    )
    .unwrap()
}

fn talos_config(site: &Site, node: &str) -> MachineConfig {
    let generator = Generator::new(site.inputs()).unwrap();
    let config = generator.machine_config(site.node(node)).unwrap();
    MachineConfig::from_yaml(&config.to_yaml().unwrap()).unwrap()
}

fn talos_drift(before: &Site, after: &Site, node: &str) -> Vec<String> {
    talos_config(after, node).differences(&talos_config(before, node))
}

#[test]
fn another_order_is_no_drift() {
    for node in ["a", "b", "c", "w"] {
        for vip in ["vip: auto,", ""] {
            let (before, after) = before_and_after("{}", vip);
            assert_eq!(k3s_drift(&before, &after, node), [""; 0]);
            let (before, after) = before_and_after(TALOS, vip);
            assert_eq!(talos_drift(&before, &after, node), [""; 0]);
        }
        let [before, after] = <[Site; 2]>::from(before_and_after(KUBEADM, "vip: auto,"))
            .map(|site| kubeadm::settings(site.inputs(), site.node(node)).unwrap());
        assert_eq!(kubeadm::changes(&before.content, &after.content), []);
    }
}

#[test]
fn a_name_that_is_dropped_is_drift() {
    for distribution in ["{}", TALOS] {
        let (before, _) = before_and_after(distribution, "");
        let after = before.edited(&[PROXMOX, distribution, REORDERED, "api: {sans: [x.test]}"]);
        if distribution == TALOS {
            let both = ["machine.certSANs", "cluster.apiServer.certSANs"];
            assert_eq!(talos_drift(&before, &after, "a"), both);
        } else {
            assert_eq!(k3s_drift(&before, &after, "a"), ["tls-san"]);
        }
    }
}

#[test]
fn a_lock_that_lacks_the_talos_endpoint_learns_it_from_a_node() {
    let mut before = Site::new(&[PROXMOX, TALOS, ORDERED, NO_VIP]);
    before.lock.resolved.remove("api.endpoint").unwrap();
    let mut after = before.edited(&[PROXMOX, TALOS, REORDERED, NO_VIP]);
    let moved = ["cluster.controlPlane.endpoint"];
    assert_eq!(talos_drift(&before, &after, "w"), moved);

    talos::adopt_endpoint(&after.cluster, &talos_config(&before, "b"), &mut after.lock);
    for node in ["a", "b", "c", "w"] {
        assert_eq!(talos_drift(&before, &after, node), [""; 0]);
    }
}

#[test]
fn the_talos_endpoint_moves_when_its_node_leaves_or_a_vip_comes() {
    let before = Site::new(&[PROXMOX, TALOS, ORDERED, NO_VIP]);
    let without = ORDERED.replace("{name: a}, ", "");
    for edit in [[&without, NO_VIP], [ORDERED, "api: {vip: auto}"]] {
        let mut after = before.edited(&[PROXMOX, TALOS, edit[0], edit[1]]);
        talos::adopt_endpoint(&after.cluster, &talos_config(&before, "b"), &mut after.lock);
        let moved = ["cluster.controlPlane.endpoint"];
        assert_eq!(talos_drift(&before, &after, "w"), moved);
    }
}

#[test]
fn the_talos_endpoint_goes_to_a_control_plane_that_runs() {
    let mut before = Site::new(&[PROXMOX, TALOS, ORDERED, NO_VIP]);
    for machine in before.lock.machines.values_mut() {
        machine.login = serde_json::from_str(r#"{"user": "root", "port": 22}"#).unwrap();
    }
    let pools = ORDERED.replace("{name: a}", "{name: d}");
    let after = before.edited(&[PROXMOX, TALOS, &pools, NO_VIP]);
    let endpoint = Endpoints::of(&after.cluster, &after.lock).unwrap().nodes;
    assert_eq!(after.lock.addresses.node("b"), [endpoint]);
}

#[test]
fn a_k3s_agent_turns_to_a_new_shared_address() {
    let before = Site::new(&[PROXMOX, NO_VIP]);
    let after = before.edited(&[PROXMOX]);
    assert_eq!(k3s_drift(&before, &after, "lab-worker-01"), ["server"]);
}

#[test]
fn a_load_balancer_that_has_left_the_file_is_in_no_certificate() {
    let [old, new] = ["198.51.100.200", "198.51.100.201"].map(|it| vec![it.parse().unwrap()]);
    let renamed = HETZNER.replace("name: control,", "name: boss,");
    let open = "api: {open: true}";
    let mut site = Site::new(&[HETZNER, open])
        .built()
        .edited(&[&renamed, open]);
    let balancers = &mut site.lock.observed.load_balancers;
    balancers.insert("control".into(), old);
    assert!(!sans(&site).contains(&"198.51.100.200".to_owned()));

    (site.lock.observed.load_balancers).insert("boss".into(), new.clone());
    let while_both_exist = sans(&site);
    assert!(while_both_exist.contains(&"198.51.100.201".to_owned()));

    site.lock.observed.load_balancers.remove("control");
    site.lock.observed.api_addresses = new;
    site.lock.release(|_| true);
    assert_eq!(sans(&site), while_both_exist);
}

#[test]
fn a_region_without_control_planes_is_in_no_certificate() {
    let pool = |region: &str| {
        format!(
            "{{name: {region}, role: controlPlane, location: {region}, count: 1, machine: {{type: Standard_D2s_v5}}}}"
        )
    };
    let name = |region| format!("k8s-1.{region}.cloudapp.azure.com");
    for (gone, kept) in [("eastus", "westus2"), ("westus2", "eastus")] {
        let both = format!("pools: [{}, {}]", pool(gone), pool(kept));
        let one = format!("pools: [{}]", pool(kept));
        let mut site = Site::new(&[HETZNER, AZURE, &both]).edited(&[HETZNER, AZURE, &one]);
        let observed = &mut site.lock.observed;
        observed.api_names = vec![name(gone), name(kept)];
        observed.api_addresses = vec![[198, 51, 100, 1].into(), [198, 51, 100, 2].into()];
        let while_both_exist = sans(&site);
        assert!(while_both_exist.contains(&name(kept)));
        assert!(while_both_exist.contains(&"198.51.100.2".to_owned()));

        site.lock.observed.api_names.remove(0);
        site.lock.observed.api_addresses.remove(0);
        site.lock.release(|_| true);
        assert_eq!(sans(&site), while_both_exist);
    }
}

#[test]
fn public_addresses_are_named_only_without_a_public_load_balancer() {
    let direct = HETZNER.replace(", loadBalancer: {}", "");
    for (parts, expected) in [
        ([HETZNER, "{}"], false),
        ([&direct, "{}"], true),
        ([&direct, "api: {private: true}"], false),
        ([PROXMOX, "{}"], false),
    ] {
        let site = Site::new(&parts);
        assert_eq!(Endpoints::names_public_addresses(&site.cluster), expected);
        assert_eq!(
            sans(&site.built()).contains(&"198.51.100.1".to_owned()),
            expected
        );
    }
}

#[test]
fn operators_are_sent_to_the_home_region_whichever_was_seen_first() {
    let pools = "pools: [{name: c, role: controlPlane, location: [eastus, westus2], count: 3, machine: {type: Standard_D2s_v5}}]";
    let mut site = Site::new(&[HETZNER, AZURE, pools]);
    let name = |region| format!("k8s-1.{region}.cloudapp.azure.com");
    site.lock.observed.api_names = vec![name("eastus"), name("westus2")];
    site.lock.observed.api_addresses = vec![[198, 51, 100, 1].into(), [198, 51, 100, 2].into()];
    let endpoints = Endpoints::of(&site.cluster, &site.lock).unwrap();
    assert_eq!(endpoints.operator, name("westus2"));
}
