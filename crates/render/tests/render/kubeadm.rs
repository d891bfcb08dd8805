use insta::assert_snapshot;
use keelwright_render::kubeadm::{self, Part};

use crate::site::{AZURE, HETZNER, KUBEADM, PROXMOX, Site};

#[test]
fn the_founder_and_a_joining_control_plane() {
    let arguments = "distribution: {kubeadm: {version: v1.34.3, apiServerArgs: {audit-log-maxage: '30'}, kubeletArgs: {max-pods: '200'}}}";
    let site = Site::new(&[HETZNER, arguments]).built();
    assert_snapshot!("founder", site.text("nodes/shop-control-01/kubeadm.yaml"));
    assert_snapshot!(
        "joiner",
        site.stable_text("nodes/shop-control-02/kubeadm.yaml")
    );
}

fn changed_parts(node: &str, edit: &str) -> Vec<Part> {
    let [before, after] = [
        Site::new(&[PROXMOX, KUBEADM]),
        Site::new(&[PROXMOX, KUBEADM, edit]),
    ]
    .map(|site| {
        kubeadm::settings(site.inputs(), site.node(node))
            .unwrap()
            .content
    });
    kubeadm::changes(&before, &after)
        .into_iter()
        .map(|change| change.part)
        .collect()
}

#[test]
fn encrypted_secrets_are_never_left_without_their_key() {
    for file in ["''", "/etc/kubernetes/pki/own.yaml"] {
        let edit = format!(
            "distribution: {{kubeadm: {{version: v1.34.3, apiServerArgs: {{encryption-provider-config: {file}}}}}}}"
        );
        assert_eq!(changed_parts("lab-control-01", &edit), [Part::Fixed]);
    }
}

#[test]
fn an_edit_renews_only_the_part_that_it_concerns() {
    let sans = "api: {vip: 192.168.10.20, sans: [new.example.com]}";
    assert_eq!(changed_parts("lab-control-01", sans), [Part::Certificate]);
    assert_eq!(changed_parts("lab-worker-01", sans), []);
    let upgrade = "distribution: {kubeadm: {version: v1.35.0, kubeletArgs: {v: '2'}}}";
    assert_eq!(
        changed_parts("lab-worker-01", upgrade),
        [Part::Version, Part::Kubelet]
    );
    assert_eq!(
        changed_parts("lab-worker-01", "api: {vip: 192.168.10.21}"),
        [Part::Endpoint]
    );
}

#[test]
fn a_dns_address_of_the_users_choice_gets_a_service() {
    assert_eq!(
        kubeadm::dns_service(Site::new(&[HETZNER, KUBEADM]).inputs()).unwrap(),
        None
    );
    let site = Site::new(&[
        HETZNER,
        KUBEADM,
        "network: {services: 10.96.0.0/16, clusterDns: 10.96.0.53}",
    ]);
    assert_eq!(
        kubeadm::dns_service(site.inputs()).unwrap().unwrap()["spec"]["clusterIP"],
        "10.96.0.53"
    );
}

#[test]
fn mirrors_become_containerd_host_files() {
    let files = kubeadm::host_files(Site::new(&[PROXMOX, KUBEADM]).inputs()).unwrap();
    let mirror = files
        .iter()
        .find(|file| file.path == "/etc/containerd/certs.d/docker.io/hosts.toml")
        .unwrap();
    assert!(
        mirror
            .content
            .starts_with("[host.\"http://192.168.10.5:5000\"]\n")
    );
}

#[test]
fn what_cannot_start_is_refused_offline() {
    let pods =
        "network: {pods: [10.42.0.0/16, 'fd40::/56'], services: [10.43.0.0/16, 'fd50::/112']}";
    assert_eq!(Site::new(&[HETZNER, pods]).refused_keys(), ["network.pods"]);
    assert_eq!(
        Site::new(&[HETZNER, KUBEADM, pods]).refused_keys(),
        ["network.pods"]
    );
    assert_eq!(
        Site::new(&[HETZNER, KUBEADM, pods, "addons: {cni: cilium}"]).refused_keys(),
        [""; 0]
    );
}

#[test]
fn the_address_on_the_loopback_link_can_be_taken_off() {
    let removal = |site: &Site, node| {
        let words = kubeadm::loopback_removal(site.inputs(), site.node(node)).unwrap();
        words.map(|words| words.join(" "))
    };
    let site = Site::new(&[HETZNER, KUBEADM, AZURE]);
    let unit = kubeadm::loopback_unit(site.inputs(), site.node("shop-control-02"));
    assert!(
        unit.unwrap()
            .unwrap()
            .content
            .contains("replace 10.0.0.10/32 dev lo")
    );
    assert_eq!(
        removal(&site, "shop-control-02").unwrap(),
        "ip address flush dev lo to 10.0.0.10/32"
    );
    assert_eq!(removal(&site, "shop-worker-01"), None);
    assert_eq!(
        removal(&Site::new(&[HETZNER, KUBEADM]), "shop-control-02"),
        None
    );
}

#[test]
fn a_mirrors_path_is_used_as_written() {
    let mirrors =
        "registryMirrors: {docker.io: ['https://a.example/v2/hub', 'https://b.example/']}";
    let site = Site::new(&[PROXMOX, KUBEADM, mirrors]);
    let hosts = kubeadm::host_files(site.inputs())
        .unwrap()
        .pop()
        .unwrap()
        .content;
    let is_overridden = hosts
        .split("\n\n")
        .map(|host| host.contains("override_path = true"));
    assert_eq!(Vec::from_iter(is_overridden), [true, false], "{hosts}");
}
