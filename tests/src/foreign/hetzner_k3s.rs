//! `hetzner-k3s create`, version 2.6, with its defaults.

use std::collections::BTreeSet;
use std::path::Path;

use keelwright_sandbox::Sandbox;
use serde_json::{Value, json};

use super::hetzner::{EVERYONE, OFFICE, act, create, node, rule, service, ssh_keygen};
use super::{Foreign, K3S, Node, objects, run, save, yaml};

const NAME: &str = "shop";
const POOL: &str = "small";
const SUBNET: &str = "10.0.0.0/16";
const PODS: &str = "10.244.0.0/16";
const KUBELET: &str =
    "--kubelet-arg cloud-provider=external --kubelet-arg resolv-conf=/etc/k8s-resolv.conf";

/// Three masters behind a load balancer, and two workers. It has been upgraded once, so
/// system-upgrade-controller has plans.
pub async fn hetzner_k3s(sandbox: &Sandbox, folder: &Path) -> Foreign {
    build(sandbox, folder, true).await
}

/// The same with the tool's default, where clients talk to the first master.
pub async fn hetzner_k3s_without_load_balancer(sandbox: &Sandbox, folder: &Path) -> Foreign {
    build(sandbox, folder, false).await
}

async fn build(sandbox: &Sandbox, folder: &Path, has_balancer: bool) -> Foreign {
    let (key, public_key) = ssh_keygen(folder);
    let ssh_key = create(
        sandbox,
        "ssh_key",
        json!({"name": NAME, "public_key": public_key}),
    )
    .await;
    let subnet = json!({"ip_range": SUBNET, "network_zone": "eu-central", "type": "cloud"});
    let network = create(
        sandbox,
        "network",
        json!({"name": NAME, "ip_range": SUBNET, "subnets": [subnet]}),
    )
    .await;
    let nodes = servers(sandbox, &ssh_key, &network).await;
    let mut names = BTreeSet::from(["127.0.0.1".to_owned()]);
    if has_balancer {
        let balancer = create(sandbox, "load_balancer", load_balancer(&network)).await;
        names.insert(
            balancer["public_net"]["ipv4"]["ip"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
    }
    create(sandbox, "firewall", firewall()).await;

    for master in nodes.iter().filter(|it| it.is_control_plane) {
        names.extend([master.address, master.public.unwrap()].map(|it| it.to_string()));
    }
    let token = format!("{:032x}", fastrand::u128(..));
    for node in &nodes {
        run(
            sandbox,
            &node.name,
            &install(node, nodes.first().unwrap(), &token, &names),
        );
    }
    objects::hetzner_drivers(sandbox, NAME, PODS);
    objects::system_upgrade_controller(sandbox, K3S);
    // The cloud controller's own doing.
    for (index, node) in nodes.iter().enumerate() {
        let route = json!({"destination": format!("10.244.{index}.0/24"), "gateway": node.address});
        act(sandbox, "network", &network, "add_route", route).await;
    }

    let file = json!({
        "cluster_name": NAME, "kubeconfig_path": "./kubeconfig", "k3s_version": K3S,
        "networking": {
            "ssh": {"port": 22, "use_agent": false, "public_key_path": key.with_extension("pub"), "private_key_path": key},
            "allowed_networks": {"ssh": [OFFICE], "api": [OFFICE]},
            "private_network": {"enabled": true, "subnet": SUBNET},
        },
        "masters_pool": {"instance_type": "cx23", "instance_count": 3, "locations": ["fsn1", "hel1", "nbg1"]},
        "worker_node_pools": [{
            "name": POOL, "instance_type": "cx33", "instance_count": 2, "location": "fsn1",
            "labels": [{"key": "purpose", "value": "web"}],
        }],
        "create_load_balancer_for_the_kubernetes_api": has_balancer,
    });
    Foreign {
        source: save(folder, "cluster_config.yaml", &yaml(&file)),
        key,
        known_hosts: None,
        nodes,
    }
}

async fn servers(sandbox: &Sandbox, ssh_key: &Value, network: &Value) -> Vec<Node> {
    let group = |name: String, labels: Value| {
        let group = json!({"name": name, "type": "spread", "labels": labels});
        create(sandbox, "placement_group", group)
    };
    let masters = group(
        format!("{NAME}-masters-pg1"),
        json!({"cluster": NAME, "role": "masters"}),
    )
    .await;
    let labels = json!({"cluster": NAME, "role": "workers", "pool": POOL});
    let workers = group(format!("{NAME}-pool-{POOL}-workers-pg1"), labels).await;
    let user_data = json!({
        "preserve_hostname": true, "packages": ["fail2ban", "wireguard"],
        "write_files": [{"path": "/etc/systemd/system/ssh.socket.d/listen.conf", "content": "[Socket]\nListenStream=\nListenStream=22\n"}],
        "runcmd": ["echo 'nameserver 8.8.8.8' > /etc/k8s-resolv.conf"],
    });
    let mut nodes = Vec::new();
    // The tool orders them side by side, so the addresses that Hetzner picks follow no name.
    for (is_master, number, location) in [
        (true, 2, "hel1"),
        (true, 3, "nbg1"),
        (true, 1, "fsn1"),
        (false, 2, "fsn1"),
        (false, 1, "fsn1"),
    ] {
        let (name, role, kind, group) = match is_master {
            true => (format!("{NAME}-master{number}"), "master", "cx23", &masters),
            false => (
                format!("{NAME}-pool-{POOL}-worker{number}"),
                "worker",
                "cx33",
                &workers,
            ),
        };
        let order = json!({
            "name": name, "location": location, "image": "ubuntu-24.04", "server_type": kind,
            "public_net": {"enable_ipv4": true, "enable_ipv6": true}, "ssh_keys": [ssh_key["id"]],
            "user_data": format!("#cloud-config\n{}", yaml(&user_data)),
            "labels": {"cluster": NAME, "role": role}, "start_after_create": true,
            "networks": [network["id"]], "placement_group": group["id"],
        });
        nodes.push(node(sandbox, &create(sandbox, "server", order).await, is_master).await);
    }
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    nodes
}

fn load_balancer(network: &Value) -> Value {
    let masters = json!({"selector": format!("cluster={NAME},role=master")});
    json!({
        "name": format!("{NAME}-api"), "load_balancer_type": "lb11", "location": "fsn1",
        "algorithm": {"type": "round_robin"}, "public_interface": true, "network": network["id"],
        "services": [service(6443, false)],
        "targets": [{"type": "label_selector", "label_selector": masters, "use_private_ip": true}],
    })
}

fn firewall() -> Value {
    let rules = [
        ("SSH", rule("tcp", Some("22"), &[OFFICE])),
        ("Ping", rule("icmp", None, EVERYONE)),
        (
            "Node ports, TCP",
            rule("tcp", Some("30000-32767"), EVERYONE),
        ),
        (
            "Node ports, UDP",
            rule("udp", Some("30000-32767"), EVERYONE),
        ),
        ("The API", rule("tcp", Some("6443"), &[OFFICE])),
        ("Between nodes, TCP", rule("tcp", Some("any"), &[SUBNET])),
        ("Between nodes, UDP", rule("udp", Some("any"), &[SUBNET])),
    ];
    let rules = rules.map(|(description, mut rule)| {
        rule["description"] = description.into();
        rule
    });
    let servers = json!({"type": "label_selector", "label_selector": {"selector": format!("cluster={NAME}")}});
    json!({"name": NAME, "rules": rules, "apply_to": [servers]})
}

fn install(node: &Node, first: &Node, token: &str, names: &BTreeSet<String>) -> String {
    let (name, private, public) = (&node.name, node.address, node.public.unwrap());
    let url = format!("https://{}:6443", first.address);
    let addresses = format!("--node-ip={private} --node-external-ip={public}");
    let rest = if node.is_control_plane {
        let joining = match node.name == first.name {
            true => "--cluster-init".to_owned(),
            false => format!("--server {url}"),
        };
        let names = String::from_iter(names.iter().map(|it| format!(" --tls-san={it}")));
        format!(
            "INSTALL_K3S_EXEC=server sh -s - --disable-cloud-controller --disable traefik --disable servicelb \
             --disable metrics-server --write-kubeconfig-mode=644 --node-name={name} --cluster-cidr={PODS} \
             --service-cidr=10.43.0.0/16 --cluster-dns=10.43.0.10 --kube-controller-manager-arg=bind-address=0.0.0.0 \
             --kube-proxy-arg=metrics-bind-address=0.0.0.0 --kube-scheduler-arg=bind-address=0.0.0.0 \
             --node-taint CriticalAddonsOnly=true:NoExecute {KUBELET} --etcd-expose-metrics=true \
             --etcd-snapshot-retention=24 --etcd-snapshot-schedule-cron='0 * * * *' \
             --flannel-backend=wireguard-native --flannel-iface=enp7s0 --embedded-registry --disable local-storage \
             --advertise-address={private} {addresses} {joining}{names}"
        )
    } else {
        format!(
            "K3S_URL={url} INSTALL_K3S_EXEC=agent sh -s - --node-name={name} {KUBELET} \
             --node-label purpose=web {addresses} --flannel-iface=enp7s0"
        )
    };
    format!(
        "set -e
        mkdir -p /etc/rancher/k3s
        printf '%s\\n' 'mirrors:' '  \"*\":' > /etc/rancher/k3s/registries.yaml
        curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION={K3S} K3S_TOKEN={token} {rest}
        echo true > /etc/initialized"
    )
}
