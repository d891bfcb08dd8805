use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use insta::assert_snapshot;
use keelwright_model::Severity;
use keelwright_render::{Addon, CloudCredentials, addon_removal, addons, resolve};
use serde_json::Value;

use crate::site::{HETZNER, KUBEADM, PROXMOX, Site};

const CHART: &str = "addons: {charts: [{name: web, repository: 'https://charts.example.com', version: 1.2.3, values: {replicas: 2}}]}";

fn addons_with(site: &Site, token: &str) -> Vec<Addon> {
    let credentials = ["HCLOUD_TOKEN", "PROXMOX_VE_API_TOKEN"]
        .map(|name| (name.to_owned(), token.to_owned().into()));
    addons(site.inputs(), &CloudCredentials::from(credentials)).unwrap()
}

fn shown(objects: &[Value]) -> String {
    serde_saphyr::to_string_multiple(objects).unwrap()
}

fn names(addons: &[Addon]) -> Vec<&str> {
    addons.iter().map(|addon| addon.name.as_str()).collect()
}

#[test]
fn the_network_comes_first_and_the_users_charts_last() {
    let addons = addons_with(&Site::new(&[HETZNER, KUBEADM, CHART]), "token");
    assert_eq!(
        names(&addons),
        [
            "flannel",
            "hcloud-cloud-controller-manager",
            "hcloud-csi",
            "web"
        ]
    );
    assert_snapshot!(shown(&addons[3].objects));
}

#[test]
fn k3s_brings_flannel_and_installs_charts_itself() {
    let addons = addons_with(&Site::new(&[HETZNER]), "token");
    assert_eq!(
        names(&addons),
        ["hcloud-cloud-controller-manager", "hcloud-csi"]
    );
    assert_snapshot!(shown(&addons[0].objects));
}

#[test]
fn a_new_token_changes_only_the_drivers_and_shows_nowhere() {
    let site = Site::new(&[HETZNER, KUBEADM]);
    let (before, after) = (
        addons_with(&site, "first-token"),
        addons_with(&site, "second-token"),
    );
    let changed: Vec<bool> = before
        .iter()
        .zip(&after)
        .map(|(old, new)| old.digest != new.digest)
        .collect();
    assert_eq!(changed, [false, true, true]);
    assert!(!format!("{before:?}").contains(&STANDARD.encode("first-token")));
    let error = addons(site.inputs(), &CloudCredentials::new()).unwrap_err();
    assert!(error.to_string().contains("HCLOUD_TOKEN"), "{error}");
}

#[test]
fn the_lock_keeps_a_version_until_the_file_names_another() {
    let mut site = Site::new(&[PROXMOX, "addons: {cni: cilium}"]);
    site.lock
        .resolved
        .insert("addon.cilium".into(), "1.0.0".into());
    resolve(&site.cluster, &mut site.lock);
    assert_eq!(addons_with(&site, "")[0].version, "1.0.0");

    let chosen = "addons: {cni: cilium, charts: [{name: cilium, repository: 'https://helm.cilium.io', version: 1.20.0, values: {operator: {replicas: 2}}}]}";
    let addons = addons_with(&Site::new(&[PROXMOX, chosen]), "");
    let spec = &addons[0].objects[0]["spec"];
    let values: Value = serde_saphyr::from_str(spec["valuesContent"].as_str().unwrap()).unwrap();
    assert_eq!(
        (addons.len(), spec["version"].as_str()),
        (1, Some("1.20.0"))
    );
    assert_eq!(
        (
            values["operator"]["replicas"].as_u64(),
            values["ipam"]["mode"].as_str()
        ),
        (Some(2), Some("kubernetes"))
    );
}

#[test]
fn the_proxmox_drivers_get_the_token_in_two_parts() {
    let site = Site::new(&[PROXMOX, "addons: {cloudController: true, storage: true}"]);
    let addons = addons_with(&site, "k8s@pve!csi=0000-1111");
    let config = STANDARD
        .decode(
            addons[1].objects[0]["data"]["config.yaml"]
                .as_str()
                .unwrap(),
        )
        .unwrap();
    assert_snapshot!(String::from_utf8(config).unwrap());
    assert_eq!(
        Site::new(&[PROXMOX, "addons: {storage: true}"]).refused_keys(),
        ["addons.storage"]
    );
}

#[test]
fn the_clouds_credentials_leave_with_the_last_driver() {
    let leftovers = |edit| {
        let removal = addon_removal(
            Site::new(&[HETZNER, KUBEADM, edit]).inputs(),
            "hcloud-csi",
            "kube-system",
        )
        .unwrap();
        let job = removal.objects.last().unwrap();
        assert_eq!(job["metadata"]["name"].as_str(), removal.job.as_deref());
        assert_eq!(
            job["spec"]["template"]["spec"]["containers"][0]["args"][0],
            "uninstall"
        );
        removal
            .leftovers
            .iter()
            .map(|object| object["metadata"]["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        leftovers("addons: {storage: false}"),
        ["keelwright-values-hcloud-csi"]
    );
    assert_eq!(
        leftovers("addons: {storage: false, cloudController: false}"),
        ["keelwright-values-hcloud-csi", "hcloud"]
    );
}

#[test]
fn taints_that_leave_add_ons_no_node_are_pointed_out() {
    let findings = |taint: &str| {
        let pools = format!(
            "pools: [{{name: control, role: controlPlane, count: 1, machine: {{type: cx23}}, taints: ['{taint}']}}]"
        );
        let site = Site::new(&[HETZNER, &pools]);
        let problems = keelwright_render::check(&site.cluster, &site.attachments);
        problems
            .iter()
            .map(|problem| problem.severity)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        findings("example.com/own:NoSchedule"),
        [Severity::Error, Severity::Warning]
    );
    assert_eq!(
        findings("CriticalAddonsOnly=true:NoExecute"),
        [Severity::Warning]
    );
    assert_eq!(findings("example.com/own:PreferNoSchedule"), []);
}
