use std::sync::LazyLock;
use std::time::SystemTime;

use keelwright_model::{Attachments, Cluster};
use keelwright_netplan::{ClusterId, Lock, ObservedMachine};
use keelwright_pki::{Profile, Secrets};
use serde_json::{Value, json};

use super::document::Document;
use super::{Generator, InstallDisk, MachineConfig};
use crate::{Inputs, Operator};

static SECRETS: LazyLock<Secrets> =
    LazyLock::new(|| Secrets::generate(Profile::Talos, SystemTime::now()).unwrap());

const PROXMOX: &str = "
provider: {proxmox: {endpoint: 'https://pve.example.com:8006', location: pve1, storage: local-lvm, imageStorage: local}}
network:
  cidr: 192.168.10.0/24
  gateway: 192.168.10.1
  nameservers: [192.168.10.1]
  extra: [{name: replication, cidr: 10.20.0.0/24, vlan: 20, mtu: 9000}]
api: {vip: 192.168.10.20, host: k8s.example.com}";
const EXISTING: &str =
    "provider: {existing: {}}\nnetwork: {cidr: 192.168.10.0/24, gateway: 192.168.10.1}";
const NAMED_DISK: &str = "talos: {installDisk: /dev/nvme0n1}";
const HETZNER: &str = "provider: {hetzner: {location: fsn1}}\naccess: {allow: [203.0.113.0/24]}";

struct Case {
    cluster: Cluster,
    lock: Lock,
    attachments: Attachments,
}

impl Case {
    /// `control` and `worker` are further keys of the nodes `c` and `w`.
    fn new(place: &str, version: &str, control: &str, worker: &str) -> Self {
        let (machine, [c, w]) = match place {
            HETZNER => ("machine: {type: cax21},", ["", ""]),
            EXISTING => (
                "",
                ["addresses: [192.168.10.5],", "addresses: [192.168.10.6],"],
            ),
            _ => ("", ["", ""]),
        };
        let cluster = Cluster::from_yaml(&format!(
            "version: 1\nname: lab\n{place}
distribution: {{talos: {{version: {version}, kubernetes: v1.33.6}}}}
pools:
  - {{name: control, role: controlPlane, {machine} nodes: [{{name: c, {c} {control}}}]}}
  - {{name: work, {machine} nodes: [{{name: w, {w} {worker}}}]}}"
        ))
        .unwrap();
        let mut lock =
            keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8]))).unwrap();
        crate::resolve(&cluster, &mut lock);
        Self {
            cluster,
            lock,
            attachments: Attachments::new(),
        }
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs::new(&self.cluster, &self.lock, &SECRETS, &self.attachments)
    }

    fn config(&self, node: &str) -> MachineConfig {
        Generator::new(self.inputs())
            .unwrap()
            .machine_config(self.cluster.node(node).unwrap())
            .unwrap()
    }

    fn main(&self, node: &str) -> Value {
        self.config(node).documents.remove(0).0
    }

    fn documents(&self, node: &str, kind: &str) -> Vec<Value> {
        let documents = self.config(node).documents.into_iter();
        documents
            .filter(|it| it.kind() == Some(kind))
            .map(|Document(value)| value)
            .collect()
    }

    fn file(&self, path: &str) -> String {
        let mut files = crate::files(self.inputs(), Operator::new("/out")).map(Result::unwrap);
        String::from_utf8(files.find(|file| file.path == path).unwrap().content).unwrap()
    }

    fn problems(&self) -> Vec<String> {
        crate::check(&self.cluster, &self.attachments)
            .iter()
            .map(|it| format!("{:?} {it}", it.severity))
            .collect()
    }

    #[track_caller]
    fn assert_problem(&self, severity: &str, words: &str) {
        let problems = self.problems();
        assert!(
            matches!(&problems[..], [it] if it.starts_with(severity) && it.contains(words)),
            "{problems:?}"
        );
    }
}

#[test]
fn links_are_chosen_by_the_mac_address_of_each_network() {
    let old = Case::new(PROXMOX, "v1.11.6", "networks: [replication]", "");
    let macs = ["primary", "replication"].map(|network| old.lock.id.mac("c", network).to_string());
    let interfaces = &old.main("c")["machine"]["network"]["interfaces"];
    assert_eq!(
        [0, 1].map(|at| interfaces[at]["deviceSelector"]["hardwareAddr"].clone()),
        macs
    );
    assert_eq!(interfaces[0]["vip"]["ip"], "192.168.10.20");
    assert_eq!(
        (&interfaces[1]["mtu"], &interfaces[1]["routes"]),
        (&json!(9000), &Value::Null)
    );

    let new = Case::new(PROXMOX, "v1.12.6", "networks: [replication]", "");
    assert!(
        new.documents("c", "LinkAliasConfig")[1]["selector"]["match"]
            .as_str()
            .unwrap()
            .contains(&macs[1])
    );
    assert_eq!(
        new.documents("c", "Layer2VIPConfig")[0]["link"],
        new.documents("c", "LinkConfig")[0]["name"]
    );
    assert!(new.documents("w", "Layer2VIPConfig").is_empty());
}

#[test]
fn every_endpoint_is_in_both_certificates() {
    let main = Case::new(PROXMOX, "v1.12.6", "", "").main("c");
    for sans in [
        &main["machine"]["certSANs"],
        &main["cluster"]["apiServer"]["certSANs"],
    ] {
        assert!(
            ["192.168.10.20", "k8s.example.com"]
                .iter()
                .all(|it| sans.as_array().unwrap().contains(&json!(it)))
        );
    }
}

#[test]
fn a_worker_holds_no_private_key() {
    let main = Case::new(PROXMOX, "v1.12.6", "", "").main("w");
    assert_eq!(
        [&main["machine"]["ca"]["key"], &main["cluster"]["ca"]["key"]],
        ["", ""]
    );
    for key in [
        "etcd",
        "aggregatorCA",
        "serviceAccount",
        "secretboxEncryptionSecret",
    ] {
        assert_eq!(main["cluster"].get(key), None);
    }
}

#[test]
fn an_upgrade_keeps_the_shape() {
    let old = Case::new(PROXMOX, "v1.11.6", "", "");
    let new = Case {
        lock: old.lock.clone(),
        ..Case::new(PROXMOX, "v1.12.6", "", "")
    };
    let mut lock = new.lock.clone();
    crate::resolve(&new.cluster, &mut lock);
    assert_eq!(lock, old.lock);
    assert_eq!(
        new.config("c").differences(&old.config("c")),
        ["machine.install.image"]
    );
}

#[test]
fn too_old_a_release_is_a_warning_until_it_is_rendered() {
    let case = Case::new(PROXMOX, "v1.9.5", "", "");
    case.assert_problem("Warning", "knows v1.10 to v1.14");
    let error = Generator::new(case.inputs()).err().unwrap().to_string();
    assert!(error.contains("Talos v1.9.5 cannot be rendered"));
}

#[test]
fn the_support_matrix_is_checked() {
    let mut case = Case::new(PROXMOX, "v1.10.9", "", "");
    let text = crate::yaml::document(case.cluster.spec())
        .unwrap()
        .replace("v1.33.6", "v1.34.3");
    case.cluster = Cluster::from_yaml(&text).unwrap();
    case.assert_problem("Error", "does not run Kubernetes v1.34.3");
}

#[test]
fn a_node_with_both_tags_gets_both_and_is_in_both_groups() {
    let case = Case::new(
        PROXMOX,
        "v1.12.6",
        "",
        "tags: [storage, gpu], volumes: [{name: data, size: 500GiB}]",
    );
    let talconfig = case.file("talconfig.yaml");
    assert!(
        talconfig.contains("iscsi-tools")
            && talconfig.contains("nvidia-container-toolkit-production")
    );
    assert_eq!(talconfig.matches("hostname: w").count(), 1);
    assert_eq!(
        case.main("w")["machine"]["kernel"]["modules"][0]["name"],
        "nvidia"
    );
    assert_eq!(case.documents("w", "UserVolumeConfig")[0]["name"], "data");
    assert!(
        case.main("c")["cluster"]["inlineManifests"][0]["contents"]
            .as_str()
            .unwrap()
            .contains("RuntimeClass")
    );

    let groups: Value = serde_json::from_str(&case.file("node-groups.json")).unwrap();
    assert_eq!(groups["compute_workers"], json!([]));
    assert_eq!(groups["gpu_workers"][0]["name"], "w");
    assert_eq!(groups["storage_workers"][0]["additional_disk"], 500);
}

#[test]
fn what_the_cloud_assigns_makes_a_configuration_final() {
    let mut case = Case::new(
        HETZNER,
        "v1.12.6",
        "",
        "volumes: [{name: data, size: 20GiB, format: xfs}]",
    );
    assert!(case.config("w").is_provisional());
    let mut machine = ObservedMachine::default();
    machine.public_addresses.push([203, 0, 113, 9].into());
    machine
        .volumes
        .insert("data".into(), "/dev/disk/by-id/scsi-0HC_Volume_7".into());
    case.lock.observed.machines.insert("w".into(), machine);
    assert!(!case.config("w").is_provisional());
    assert_eq!(
        case.main("w")["machine"]["certSANs"],
        json!(["203.0.113.9"])
    );
    let selector =
        &case.documents("w", "UserVolumeConfig")[0]["provisioning"]["diskSelector"]["match"];
    assert_eq!(
        selector,
        r#"!system_disk && "/dev/disk/by-id/scsi-0HC_Volume_7" in disk.symlinks"#
    );
}

#[test]
fn an_arm_server_type_gets_an_arm_image() {
    let case = Case::new(HETZNER, "v1.12.6", "", "");
    let talos = super::settings(&case.cluster).unwrap();
    let image = super::Image::of(talos, &case.cluster.nodes()[0]);
    assert!(
        image
            .disk_url
            .unwrap()
            .ends_with("/v1.12.6/hcloud-arm64.raw.xz")
    );
    assert_eq!(case.config("c").schematic_id(), Some(&*image.schematic_id));
}

#[test]
fn no_disk_is_written_for_a_machine_that_has_not_been_asked() {
    let mut case = Case::new(EXISTING, "v1.12.6", NAMED_DISK, "");
    assert_eq!(case.problems(), [""; 0]);
    assert!(case.config("w").is_provisional() && !case.config("c").is_provisional());
    assert_eq!(case.main("w")["machine"]["install"].get("disk"), None);
    assert_eq!(
        case.file("talconfig.yaml").matches("installDisk").count(),
        1
    );

    for machine in case.lock.machines.values_mut() {
        machine.install_disk = Some("/dev/vda".into());
    }
    assert!(!case.config("w").is_provisional());
    assert_eq!(case.config("w").named_disk(), None);
    let disks = ["c", "w"].map(|node| case.main(node)["machine"]["install"]["disk"].clone());
    assert_eq!(disks, ["/dev/nvme0n1", "/dev/vda"]);
    assert!(case.file("talconfig.yaml").contains("/dev/vda"));
}

#[test]
fn a_patch_may_name_the_install_disk() {
    let device = InstallDisk::Device("/dev/vdb".into());
    let selector = InstallDisk::Selector([("serial".into(), "7".into())].into());
    for (patch, expected) in [
        ("{machine: {install: {disk: /dev/vdb}}}", &device),
        (
            "[{op: replace, path: /machine/install/disk, value: /dev/vdb}]",
            &device,
        ),
        (
            "{machine: {install: {diskSelector: {serial: 7}}}}",
            &selector,
        ),
    ] {
        let mut case = Case::new(
            EXISTING,
            "v1.12.6",
            "",
            &format!("talos: {{patches: [{patch}]}}"),
        );
        assert!(!case.config("w").is_provisional());
        case.lock.machines.get_mut("w").unwrap().install_disk = Some("/dev/sda".into());
        assert_eq!(case.config("w").named_disk().as_ref(), Some(expected));
    }
}

#[test]
fn tokens_keep_their_issuer_when_the_endpoint_moves() {
    const FIRST: &str = "https://192.168.10.20:6443";
    const OWN: &str = "talos: {patches: [{cluster: {apiServer: {extraArgs: {service-account-issuer: 'https://id.example.com'}}}}]}";
    let elsewhere = PROXMOX.replace("192.168.10.20", "192.168.10.21");
    for (patch, issuer) in [("", FIRST), (OWN, "https://id.example.com")] {
        let adopting = |place: &str, running: &MachineConfig| {
            let mut case = Case::new(place, "v1.12.6", patch, "");
            super::adopt_issuer(running, &case.config("c"), &mut case.lock);
            case
        };
        let first = Case::new(PROXMOX, "v1.12.6", patch, "").config("c");
        let unedited = adopting(PROXMOX, &first);
        assert_eq!(unedited.config("c").differences(&first), [""; 0]);

        let moved = adopting(&elsewhere, &first);
        assert_eq!(
            moved.main("c")["cluster"]["apiServer"]["extraArgs"],
            json!({"api-audiences": FIRST, "service-account-issuer": issuer})
        );
        assert_eq!(moved.main("w")["cluster"].get("apiServer"), None);
        assert!(moved.file("talconfig.yaml").contains("api-audiences"));

        let with_a_lost_lock = adopting(&elsewhere, &moved.config("c"));
        assert_eq!(with_a_lost_lock.lock, moved.lock);
    }
}

#[test]
fn an_install_disk_that_could_be_a_volume_is_refused() {
    let with = |talos: &str| {
        let volumes = "volumes: [{name: data, size: 500GiB, device: /dev/sdb}]";
        Case::new(
            EXISTING,
            "v1.12.6",
            NAMED_DISK,
            &format!("{volumes}, talos: {{{talos}}}"),
        )
    };
    for loose in [
        "",
        "installDisk: /dev/sda",
        "installDiskSelector: {size: '>= 30GB'}",
        "installDiskSelector: {serial: 'S*'}",
    ] {
        with(loose).assert_problem("Error", "could be its volume `data`");
    }
    for exact in [
        "installDisk: /dev/nvme0n1",
        "installDiskSelector: {size: '<= 100GB'}",
        "installDiskSelector: {serial: S4E}",
    ] {
        assert_eq!(with(exact).problems(), [""; 0]);
    }
}

#[test]
fn a_worker_sets_only_the_labels_that_it_may() {
    let labels = "labels: {node-role.kubernetes.io/db: '', topology.kubernetes.io/zone: a, tier: db}, taints: ['db=only:NoSchedule']";
    let machine = &Case::new(PROXMOX, "v1.12.6", "", labels).main("w")["machine"];
    assert_eq!(
        machine["nodeLabels"],
        json!({"tier": "db", "topology.kubernetes.io/zone": "a"})
    );
    let taint = json!([{"key": "db", "value": "only", "effect": "NoSchedule"}]);
    assert_eq!(
        machine["kubelet"]["extraConfig"]["registerWithTaints"],
        taint
    );
}

#[test]
fn a_setting_takes_the_form_that_a_patch_uses() {
    let patch = "talos: {patches: [{machine: {network: {hostname: w.example.com, nameservers: [9.9.9.9]}}}]}";
    let case = Case::new(PROXMOX, "v1.12.6", "", patch);
    assert!(
        case.documents("w", "HostnameConfig").is_empty()
            && case.documents("w", "ResolverConfig").is_empty()
    );
    let network = json!({"hostname": "w.example.com", "nameservers": ["192.168.10.1", "9.9.9.9"]});
    assert_eq!(case.main("w")["machine"]["network"], network);
}

#[test]
fn an_existing_machine_keeps_the_links_that_its_patches_describe() {
    let patch = "interface: eno1, talos: {patches: [{machine: {network: {interfaces: [{interface: bond0, dhcp: true}]}}}]}";
    let case = Case::new(EXISTING, "v1.11.6", "interface: eno1", patch);
    assert_eq!(
        case.main("c")["machine"]["network"]["interfaces"][0]["addresses"],
        json!(["192.168.10.5/24"])
    );
    assert_eq!(
        case.main("w")["machine"]["network"]["interfaces"],
        json!([{"interface": "bond0", "dhcp": true}])
    );
}

#[test]
fn check_tries_patches_on_their_nodes() {
    let with = |version, patch: &str| {
        Case::new(
            PROXMOX,
            version,
            "",
            &format!("talos: {{patches: [{patch}]}}"),
        )
    };
    with("v1.12.6", "{machine: {nodeLabels: {a: {$patch: delete}}}}")
        .assert_problem("Error", "does not apply to w");
    with("v1.11.6", "{apiVersion: v1alpha1, kind: OOMConfig}")
        .assert_problem("Error", "upgrade to Talos v1.12");
    with(
        "v1.12.6",
        "{machine: {install: {image: 'example.com/i:v1.12.1'}}}",
    )
    .assert_problem("Warning", "tagged v1.12.1");

    let mut from_file = with("v1.12.6", "'@p.yaml'");
    from_file.attachments.insert("p.yaml", "machin: {}");
    from_file.assert_problem("Error", "p.yaml cannot be used: Talos has no key `machin`");
}

#[test]
fn what_is_written_reads_back_the_same() {
    let patch = r#"talos: {patches: [{machine: {env: {A: "0022", B: "no", C: "x: #y"}, files: [{content: " a\n\tb\n\n"}]}}]}"#;
    let config = Case::new(PROXMOX, "v1.13.9", patch, "").config("c");
    assert_eq!(
        MachineConfig::from_yaml(&config.to_yaml().unwrap())
            .unwrap()
            .documents,
        config.documents
    );
}

#[test]
fn check_knows_the_sections_that_only_secrets_fill() {
    let patch = "talos: {installDisk: /dev/sda, patches: [[{op: add, path: /cluster/etcd/extraArgs, value: {a: b}}]]}";
    assert_eq!(
        Case::new(EXISTING, "v1.12.6", patch, NAMED_DISK).problems(),
        [""; 0]
    );
}

#[test]
fn a_lost_lock_takes_the_shape_that_the_nodes_run_with() {
    let versions = ["v1.10.9", "v1.11.6", "v1.12.6", "v1.13.0", "v1.14.2"];
    let patches = [
        "",
        "talos: {patches: [{machine: {network: {hostname: c}}}]}",
        "talos: {patches: [{machine: {features: {rbac: true, apidCheckExtKeyUsage: true}}}]}",
    ];
    for (position, first) in versions.iter().enumerate() {
        for (now, patch) in versions[position..]
            .iter()
            .flat_map(|now| patches.map(|it| (now, it)))
        {
            let mut upgraded = Case::new(PROXMOX, now, patch, "");
            upgraded.lock = Case::new(PROXMOX, first, patch, "").lock;
            let running = ["c", "w"].map(|node| {
                MachineConfig::from_yaml(&upgraded.config(node).to_yaml().unwrap()).unwrap()
            });

            let mut rebuilt = Case::new(PROXMOX, now, patch, "");
            for config in &running {
                super::adopt_shape(config, &mut rebuilt.lock);
            }
            crate::resolve(&rebuilt.cluster, &mut rebuilt.lock);
            for (node, config) in ["c", "w"].into_iter().zip(&running) {
                let differences = rebuilt.config(node).differences(config);
                assert_eq!(
                    differences, [""; 0],
                    "{node}: {first} to {now} with {patch:?}"
                );
            }
        }
    }
}

#[test]
fn a_release_after_the_known_ones_gets_the_newest_shape() {
    let newest = Case::new(PROXMOX, "v1.14.2", "", "");
    let later = Case::new(PROXMOX, "v1.15.0", "", "");
    assert_eq!(later.lock, newest.lock);
    assert_eq!(
        later.config("c").differences(&newest.config("c")),
        ["machine.install.image"]
    );

    let patch = "talos: {patches: [{apiVersion: v1alpha1, kind: FutureConfig}]}";
    assert_eq!(Case::new(PROXMOX, "v1.15.0", "", patch).problems(), [""; 0]);
    Case::new(PROXMOX, "v1.14.2", "", patch).assert_problem("Error", "no document `FutureConfig`");
}

#[test]
fn each_phase_of_a_rotation_accepts_what_talos_needs() {
    use keelwright_pki::Subject;
    let case = Case::new(PROXMOX, "v1.14.2", "", "");
    let after = |subject, phases, path: &str| {
        let now = std::time::SystemTime::now();
        let secrets = (0..phases).fold(SECRETS.clone(), |it, _| it.advanced(subject, now).unwrap());
        let inputs = Inputs::new(&case.cluster, &case.lock, &secrets, &case.attachments);
        let generator = Generator::new(inputs).unwrap();
        match case.cluster.node(path) {
            Some(node) => generator.machine_config(node).unwrap().to_yaml().unwrap(),
            None => super::talhelper::talconfig(inputs, &generator).unwrap(),
        }
    };
    let lists = |node| {
        [1, 2, 3].map(|phases| {
            after(Subject::Ca, phases, node)
                .matches("acceptedCAs")
                .count()
        })
    };
    assert_eq!((lists("c"), lists("w")), ([2, 2, 0], [2, 1, 0]));

    let both = after(Subject::ServiceAccounts, 2, "c");
    assert!(both.contains("BEGIN PUBLIC KEY") && !both.contains("serviceAccount:"));
    assert!(after(Subject::ServiceAccounts, 3, "c").contains("serviceAccount:"));
    let talconfig = after(Subject::Encryption, 4, "talconfig.yaml");
    assert!(talconfig.contains("key3") && talconfig.contains("$$patch"));
}
