//! Clusters to render.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::SystemTime;

use keelwright_model::{Attachments, Cluster, DistributionKind, Node};
use keelwright_netplan::{ClusterId, Lock, ObservedMachine};
use keelwright_pki::{Profile, Secrets};
use keelwright_render::{File, Inputs, Operator};
use serde_json::Value;

pub(crate) const HETZNER: &str = r#"
version: 1
name: shop
provider: {hetzner: {location: nbg1}}
distribution: {k3s: {version: v1.34.10+k3s1}}
api: {sans: [k8s.example.com]}
access: {allow: [203.0.113.0/24], bastion: {dedicated: {machine: {type: cx23}}}}
pools:
  - {name: control, role: controlPlane, count: 3, machine: {type: cx23}, loadBalancer: {}}
  - name: data-store
    count: 1
    machine: {type: cx33}
    publicIp: false
    tags: [fast]
    taints: ["example.com/storage=true:NoSchedule"]
    volumes: [{name: data, size: 50GiB, format: ext4}]
"#;

pub(crate) const PROXMOX: &str = r#"
version: 1
name: lab
provider: {proxmox: {endpoint: "https://pve1.example.com:8006", location: pve1}}
distribution: {k3s: {version: v1.34.10+k3s1}}
network:
  cidr: 192.168.10.0/24
  gateway: 192.168.10.1
  extra: [{name: replication, cidr: 10.20.0.0/24, bridge: vmbr1, mtu: 9000}]
api: {vip: 192.168.10.20}
registryMirrors: {docker.io: ["http://192.168.10.5:5000"]}
pools:
  - {name: control, role: controlPlane, count: 3}
  - {name: worker, count: 1, networks: [replication]}
"#;

pub(crate) const KUBEADM: &str = "distribution: {kubeadm: {version: v1.34.3}}";
pub(crate) const AZURE: &str = r#"
provider: {azure: {subscription: 00000000-0000-0000-0000-000000000000, location: westus2}}
access: {allow: [203.0.113.0/24]}
pools: [{name: control, role: controlPlane, count: 3, machine: {type: Standard_D2s_v5}}, {name: worker, count: 1, machine: {type: Standard_D2s_v5}}]
"#;

static SECRETS: LazyLock<[Secrets; 3]> = LazyLock::new(|| {
    [Profile::K3s, Profile::Kubeadm, Profile::Talos]
        .map(|profile| Secrets::generate(profile, SystemTime::now()).unwrap())
});

pub(crate) struct Site {
    pub(crate) cluster: Cluster,
    pub(crate) lock: Lock,
    pub(crate) attachments: Attachments,
}

impl Site {
    /// The cluster whose top-level keys come from the last part that has them.
    pub(crate) fn new(parts: &[&str]) -> Self {
        Self::planned(parts, &Lock::new(ClusterId::from_bytes([1; 8])))
    }

    /// Another file for the same cluster, which keeps its lock.
    pub(crate) fn edited(&self, parts: &[&str]) -> Self {
        Self::planned(parts, &self.lock)
    }

    pub(crate) fn try_cluster(parts: &[&str]) -> Result<Cluster, keelwright_model::Problems> {
        let keys: BTreeMap<String, Value> = parts
            .iter()
            .flat_map(|part| serde_saphyr::from_str::<BTreeMap<String, Value>>(part).unwrap())
            .collect();
        Cluster::from_yaml(&serde_json::to_string(&keys).unwrap())
    }

    fn planned(parts: &[&str], previous: &Lock) -> Self {
        let cluster = Self::try_cluster(parts).unwrap();
        let mut lock = keelwright_netplan::plan(&cluster, previous).unwrap();
        keelwright_render::resolve(&cluster, &mut lock);
        Self {
            cluster,
            lock,
            attachments: Attachments::new(),
        }
    }

    /// Fills in what a cloud would assign.
    pub(crate) fn built(mut self) -> Self {
        let nodes = self
            .cluster
            .nodes()
            .iter()
            .map(|node| (node.name.clone(), node.public_ip));
        for (number, (name, is_public)) in nodes
            .chain([(self.cluster.bastion_name(), true)])
            .enumerate()
        {
            let mut machine = ObservedMachine::default();
            machine.public_addresses.extend(is_public.then(|| {
                format!("198.51.100.{}", number + 1)
                    .parse::<std::net::IpAddr>()
                    .unwrap()
            }));
            machine
                .volumes
                .insert("data".into(), "/dev/disk/by-id/scsi-0HC_Volume_7".into());
            self.lock.observed.machines.insert(name, machine);
        }
        self.lock.observed.api_addresses = vec!["198.51.100.200".parse().unwrap()];
        self
    }

    pub(crate) fn secrets(&self) -> &'static Secrets {
        match self.cluster.distribution_kind() {
            DistributionKind::K3s => &SECRETS[0],
            DistributionKind::Kubeadm => &SECRETS[1],
            _ => &SECRETS[2],
        }
    }

    pub(crate) fn inputs(&self) -> Inputs<'_> {
        Inputs::new(&self.cluster, &self.lock, self.secrets(), &self.attachments)
    }

    pub(crate) fn node(&self, name: &str) -> &Node {
        self.cluster.node(name).unwrap()
    }

    pub(crate) fn files(&self) -> Vec<File> {
        let admin = self
            .secrets()
            .issue_kubernetes_admin(SystemTime::now())
            .unwrap();
        let mut operator = Operator::new("/my clusters/out");
        operator.kubernetes_admin = Some(&admin);
        keelwright_render::files(self.inputs(), operator)
            .collect::<Result<_, _>>()
            .unwrap()
    }

    pub(crate) fn text(&self, path: &str) -> String {
        let file = self.files().into_iter().find(|file| file.path == path);
        String::from_utf8(
            file.unwrap_or_else(|| panic!("{path} is not rendered"))
                .content,
        )
        .unwrap()
    }

    pub(crate) fn yaml(&self, path: &str) -> Value {
        serde_saphyr::from_str(&self.text(path)).unwrap()
    }

    /// A file with each run's random keys and tokens replaced by their names.
    pub(crate) fn stable_text(&self, path: &str) -> String {
        let (secrets, mut text) = (self.secrets(), self.text(path));
        if let Ok(k3s) = secrets.k3s() {
            text = text
                .replace(k3s.server_token().expose(), "SERVER-TOKEN")
                .replace(k3s.agent_token().expose(), "AGENT-TOKEN")
                .replace(k3s.agent_password.expose(), "AGENT-PASSWORD");
        }
        let machine = path.split('/').nth(1).unwrap_or_default();
        text = text
            .replace(
                secrets.join_token(machine, 0).joined().expose(),
                "JOIN-TOKEN",
            )
            .replace(
                &secrets.kubernetes_ca().unwrap().public_key_pin(),
                "AUTHORITY-PIN",
            );
        let boot_key = secrets.boot_host_key(machine, 0).unwrap();
        for line in boot_key
            .private
            .expose()
            .lines()
            .filter(|line| !line.starts_with("-----"))
        {
            text = text.replacen(&format!("    {line}\n"), "", 1);
        }
        text.replace(&boot_key.public, "BOOT-HOST-KEY")
            .replace(&secrets.ssh_client_key().unwrap().public, "CLIENT-KEY")
    }

    /// The keys that `check` refuses.
    pub(crate) fn refused_keys(&self) -> Vec<String> {
        let problems = keelwright_render::check(&self.cluster, &self.attachments);
        problems
            .iter()
            .filter(|problem| problem.is_error())
            .map(|problem| problem.path.to_string())
            .collect()
    }
}
