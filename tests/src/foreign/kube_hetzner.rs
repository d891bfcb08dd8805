//! `terraform apply` of kube-hetzner 2.18. The sandbox has no MicroOS: these servers run its Ubuntu,
//! with the program by which MicroOS is known.

use std::path::Path;

use keelwright_sandbox::Sandbox;
use serde_json::{Value, json};

use super::hetzner::{EVERYONE, OFFICE, act, create, host_key, node, rule, ssh_keygen};
use super::{Foreign, K3S, objects, run, save, yaml};

const NAME: &str = "shop";
const PODS: &str = "10.42.0.0/16";
const CERT_MANAGER: &str = "v1.19.1";
/// Each one's pool, the random end of its name, its location, and its subnet's second byte.
const SERVERS: [(&str, &str, &str, u8); 4] = [
    ("control-plane-fsn1", "qzr", "fsn1", 255),
    ("control-plane-nbg1", "kwa", "nbg1", 254),
    ("control-plane-hel1", "mbe", "hel1", 253),
    ("agent-small", "xod", "fsn1", 0),
];

/// Three pools of one control plane each and an agent, with kured, the upgrade controller and cert-manager.
pub async fn kube_hetzner(sandbox: &Sandbox, folder: &Path) -> Foreign {
    let labels = json!({"provisioner": "terraform", "engine": "k3s", "cluster": NAME});
    let (key, public_key) = ssh_keygen(folder);
    create(
        sandbox,
        "ssh_key",
        json!({"name": NAME, "public_key": public_key, "labels": labels}),
    )
    .await;
    let network = create(
        sandbox,
        "network",
        json!({"name": NAME, "ip_range": "10.0.0.0/8", "labels": labels}),
    )
    .await;
    let rules = [
        rule("tcp", Some("22"), &[OFFICE]),
        rule("tcp", Some("6443"), &[OFFICE]),
        rule("icmp", None, EVERYONE),
    ];
    let firewall = create(
        sandbox,
        "firewall",
        json!({"name": NAME, "rules": rules, "labels": labels}),
    )
    .await;
    let token = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(48));

    let mut nodes = Vec::new();
    for (pool, ending, location, subnet) in SERVERS {
        let (is_server, name) = (subnet > 0, format!("{NAME}-{pool}-{ending}"));
        let range = json!({"type": "cloud", "network_zone": "eu-central", "ip_range": format!("10.{subnet}.0.0/16")});
        act(sandbox, "network", &network, "add_subnet", range).await;
        let mut labels = labels.clone();
        labels["role"] = json!(if is_server {
            "control_plane_node"
        } else {
            "agent_node"
        });
        let order = json!({
            "name": name, "image": "ubuntu-24.04", "server_type": "cx23", "location": location,
            "firewalls": [{"firewall": firewall["id"]}], "ssh_keys": [NAME], "labels": labels,
        });
        let server = create(sandbox, "server", order).await;
        let attachment = json!({"network": network["id"], "ip": format!("10.{subnet}.0.101")});
        act(sandbox, "server", &server, "attach_to_network", attachment).await;
        let node = node(sandbox, &server, is_server).await;

        let mut config = config(&node, &token);
        match nodes.first() {
            None => config["cluster-init"] = true.into(),
            Some(super::Node { address, .. }) => {
                config["server"] = format!("https://{address}:6443").into()
            }
        }
        let (role, unit) = if is_server {
            ("server", "k3s")
        } else {
            ("agent", "k3s-agent")
        };
        run(sandbox, &name, &format!(
            "set -e; mkdir -p /usr/sbin /etc/rancher/k3s; echo > /usr/sbin/transactional-update
            echo '{}' > /etc/rancher/k3s/config.yaml
            curl -sfL https://get.k3s.io | INSTALL_K3S_SKIP_START=true INSTALL_K3S_SKIP_SELINUX_RPM=true INSTALL_K3S_VERSION={K3S} INSTALL_K3S_EXEC={role} sh -
            systemctl start {unit}",
            yaml(&config).replace('\'', "\"")
        ));
        if nodes.is_empty() {
            objects::hetzner_drivers(sandbox, NAME, PODS);
        }
        nodes.push(node);
    }
    objects::kured(sandbox);
    objects::system_upgrade_controller(sandbox, K3S);
    objects::helm_release(
        sandbox,
        "cert-manager",
        CERT_MANAGER,
        &json!({"crds": {"enabled": true}, "replicaCount": 2}),
    );

    let first = nodes.first().unwrap();
    let known = format!(
        "{} {}\n",
        first.public.unwrap(),
        host_key(sandbox, &first.name)
    );
    Foreign {
        source: save(folder, "kube.tf", &source()),
        key,
        known_hosts: Some(save(folder, "known_hosts", &known)),
        nodes,
    }
}

fn config(node: &super::Node, token: &str) -> Value {
    const PLUGINS: &str = "volume-plugin-dir=/var/lib/kubelet/volumeplugins";
    let memory = if node.is_control_plane {
        "cpu=250m,memory=1500Mi"
    } else {
        "cpu=50m,memory=300Mi"
    };
    let mut config = json!({
        "node-name": node.name, "token": token, "flannel-iface": "enp7s0", "node-ip": node.address, "selinux": true,
        "kubelet-arg": ["cloud-provider=external", PLUGINS, format!("kube-reserved={memory},ephemeral-storage=1Gi"), "system-reserved=cpu=250m,memory=300Mi"],
        "node-label": ["k3s_upgrade=true"], "node-taint": [],
    });
    let of_servers = json!({
        "disable-cloud-controller": true, "disable-kube-proxy": false, "disable": ["local-storage", "servicelb", "traefik"],
        "kube-apiserver-arg": [], "kube-controller-manager-arg": format!("flex-{PLUGINS}"), "advertise-address": node.address,
        "node-label": ["node.kubernetes.io/exclude-from-external-load-balancers=true", "k3s_upgrade=true"],
        "node-taint": ["node-role.kubernetes.io/control-plane:NoSchedule"],
        "cluster-cidr": PODS, "service-cidr": "10.43.0.0/16", "cluster-dns": "10.43.0.10", "write-kubeconfig-mode": "0644",
        "disable-network-policy": false, "flannel-backend": "vxlan", "tls-san": [node.public, node.address],
    });
    if let (true, Value::Object(more)) = (node.is_control_plane, of_servers) {
        config.as_object_mut().unwrap().extend(more);
    }
    config
}

fn source() -> String {
    let pools = SERVERS.map(|(pool, _, location, _)| {
        format!(r#"{{ name = "{pool}", server_type = "cx23", location = "{location}", labels = [], taints = [], count = 1 }}"#)
    });
    let [servers @ .., agent] = pools;
    let servers = servers.join(",\n    ");
    format!(
        r#"module "kube-hetzner" {{
  source       = "kube-hetzner/kube-hetzner/hcloud"
  hcloud_token = var.hcloud_token
  cluster_name = "{NAME}"

  control_plane_nodepools = [
    {servers}
  ]
  agent_nodepools = [{agent}]

  install_k3s_version      = "{K3S}"
  ingress_controller       = "none"
  cert_manager_version     = "{CERT_MANAGER}"
  firewall_ssh_source      = ["{OFFICE}"]
  firewall_kube_api_source = ["{OFFICE}"]
}}
"#
    )
}
