//! One node's files, and inputs that the checks refuse.

use std::time::SystemTime;

use keelwright_render::{
    self as render, Checked, CloudCredentials, Entry, Error, Inputs, Operator, Result, k3s,
    kubeadm, talos,
};

use crate::site::{AZURE, HETZNER, KUBEADM, PROXMOX, Site};

const TALOS: &str = "distribution: {talos: {version: v1.14.2, kubernetes: v1.37.1}}";

#[test]
fn a_nodes_files_are_its_share_of_all_files() {
    for parts in [
        &[HETZNER][..],
        &[PROXMOX, KUBEADM],
        &[HETZNER, AZURE, KUBEADM],
        &[PROXMOX, TALOS],
    ] {
        let site = Site::new(parts);
        let (all, inputs) = (site.files(), site.inputs());
        for node in site.cluster.nodes() {
            let mut share = all.clone();
            share.retain(|file| file.path.starts_with(&format!("nodes/{}/", node.name)));
            assert!(!share.is_empty());
            assert_eq!(render::node_files(inputs, &node.name).unwrap(), share);
        }
        let unknown = render::node_files(inputs, "nobody");
        assert!(matches!(unknown, Err(Error::UnknownMachine(_))));
    }
}

fn assert_nothing_renders(site: &Site, key: &str) {
    assert_is_refused(site, site.inputs(), key);
    let (checked, _) = Checked::new(site.cluster.clone(), &site.lock, site.attachments.clone());
    assert_is_refused(site, checked.inputs(&site.lock, site.secrets()), key);
}

fn assert_is_refused(site: &Site, inputs: Inputs<'_>, key: &str) {
    let node = &site.cluster.nodes()[0];
    let admin = site
        .secrets()
        .issue_kubernetes_admin(SystemTime::now())
        .unwrap();
    let files: Vec<Result<()>> = render::files(inputs, Operator::new("/out"))
        .map(|file| file.map(drop))
        .collect();
    let others = [
        render::node_files(inputs, &node.name).map(drop),
        render::user_data(inputs, &node.name).map(drop),
        render::network_config(inputs, &node.name).map(drop),
        render::kubeconfig(inputs, "https://example.com", &admin).map(drop),
        render::admin_binding(inputs).map(drop),
        render::addons(inputs, &CloudCredentials::new()).map(drop),
        render::manifests(inputs).map(drop),
        k3s::node_files(inputs, node, Entry::Found).map(drop),
        k3s::authority_files(inputs).map(drop),
        kubeadm::settings(inputs, node).map(drop),
        kubeadm::join_config(inputs, node).map(drop),
        kubeadm::host_files(inputs).map(drop),
        kubeadm::dns_service(inputs).map(drop),
        talos::Generator::new(inputs).map(drop),
    ];
    assert_eq!(files.len(), 1);
    for (index, outcome) in files.into_iter().chain(others).enumerate() {
        assert!(
            matches!(&outcome, Err(Error::Refused(it)) if it.path.to_string().starts_with(key)),
            "{index}: {outcome:?}"
        );
    }
}

#[test]
fn nothing_renders_that_check_refuses() {
    let options = "distribution: {k3s: {version: v1.34.10+k3s1, options: {token: mine}}}";
    let site = Site::new(&[HETZNER, options]);
    assert_eq!(site.refused_keys().len(), 1);
    assert_nothing_renders(&site, "distribution.k3s.options");
}

#[test]
fn nothing_renders_that_is_refused_once_planned() {
    let small = "pools: [{name: control, role: controlPlane, count: 1, machine: {cores: 1}}]";
    let site = Site::new(&[PROXMOX, KUBEADM, small]);
    assert_eq!(site.refused_keys(), [""; 0]);
    assert_nothing_renders(&site, "pools[0]");
}
