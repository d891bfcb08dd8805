//! Clusters that someone set up on machines of their own, by following each project's manual.

use std::path::Path;

use keelwright_sandbox::Sandbox;
use serde_json::{Value, json};

use super::{Foreign, K3S, KUBERNETES, Node, objects, on_the_lan, run, save, yaml};

const USER: &str = "ops";
const PODS: &str = "10.244.0.0/16";

/// `kubeadm init` and `kubeadm join` with flags alone, and flannel from its manifest.
pub async fn kubeadm(sandbox: &Sandbox, folder: &Path) -> Foreign {
    let cluster = machines(sandbox, folder, json!({"kubeadm": {"version": KUBERNETES}})).await;
    for node in &cluster.nodes {
        run(sandbox, &node.name, &install_packages());
    }
    let (founder, others) = cluster.nodes.split_first().unwrap();
    let init = format!(
        "kubeadm init --control-plane-endpoint {}:6443 --upload-certs --pod-network-cidr={PODS}",
        founder.address
    );
    let printed = run(sandbox, &founder.name, &init);
    objects::flannel(sandbox, PODS);
    for node in others {
        let mut joins = printed
            .lines()
            .filter(|line| line.starts_with("kubeadm join"));
        let join = joins.find(|line| line.contains("--control-plane") == node.is_control_plane);
        run(sandbox, &node.name, join.unwrap());
    }
    cluster
}

fn install_packages() -> String {
    let (minor, _) = KUBERNETES.rsplit_once('.').unwrap();
    let repository = format!("https://pkgs.k8s.io/core:/stable:/{minor}/deb/");
    let key = "/etc/apt/keyrings/kubernetes-apt-keyring.gpg";
    let version = format!("{}-1.1", KUBERNETES.trim_start_matches('v'));
    format!(
        "set -e
        echo 'net.ipv4.ip_forward = 1' > /etc/sysctl.d/k8s.conf
        sysctl --system
        curl -fsSL {repository}Release.key | gpg --dearmor -o {key}
        echo 'deb [signed-by={key}] {repository} /' > /etc/apt/sources.list.d/kubernetes.list
        apt-get update
        apt-get install -y containerd kubelet={version} kubeadm={version} kubectl={version}
        apt-mark hold kubelet kubeadm kubectl
        printf '%s\\n' 'version = 3' '[plugins.\"io.containerd.cri.v1.runtime\".containerd.runtimes.runc.options]' \
            'SystemdCgroup = true' > /etc/containerd/config.toml
        systemctl restart containerd
        systemctl enable --now kubelet"
    )
}

/// The script at get.k3s.io. k3s makes up the token, which the agent shares.
pub async fn k3s(sandbox: &Sandbox, folder: &Path) -> Foreign {
    let cluster = machines(sandbox, folder, json!({"k3s": {"version": K3S}})).await;
    let (founder, others) = cluster.nodes.split_first().unwrap();
    let install = format!("curl -sfL https://get.k3s.io | INSTALL_K3S_VERSION={K3S}");
    let (url, flags) = (
        format!("https://{}:6443", founder.address),
        "--disable traefik --write-kubeconfig-mode 644",
    );
    run(
        sandbox,
        &founder.name,
        &format!("{install} sh -s - server --cluster-init {flags}"),
    );
    let token = run(
        sandbox,
        &founder.name,
        "cat /var/lib/rancher/k3s/server/node-token",
    );
    for node in others {
        let rest = match node.is_control_plane {
            true => format!("sh -s - server --server {url} {flags}"),
            false => format!("K3S_URL={url} sh -"),
        };
        run(
            sandbox,
            &node.name,
            &format!("{install} K3S_TOKEN={} {rest}", token.trim()),
        );
    }
    cluster
}

async fn machines(sandbox: &Sandbox, folder: &Path, distribution: Value) -> Foreign {
    let nodes = on_the_lan(["cp1", "cp2", "cp3", "node1"], 11);
    for node in &nodes {
        sandbox
            .add_machine(&node.name, node.address, USER)
            .await
            .unwrap();
    }
    let listed = |is_control_plane| {
        let own = nodes
            .iter()
            .filter(|it| it.is_control_plane == is_control_plane);
        Value::from_iter(
            own.map(|Node { name, address, .. }| json!({"name": name, "addresses": [address]})),
        )
    };
    let file = json!({
        "version": 1, "name": "rack", "provider": {"existing": {"ssh": {"user": USER}}},
        "distribution": distribution, "api": {"host": nodes.first().unwrap().address},
        "pools": [
            {"name": "control", "role": "controlPlane", "nodes": listed(true)},
            {"name": "work", "nodes": listed(false)},
        ],
    });
    let copy = |variable: &str, name| {
        let text = std::fs::read_to_string(sandbox.variables().remove(variable).unwrap());
        save(folder, name, &text.unwrap())
    };
    Foreign {
        source: save(folder, "cluster.yaml", &yaml(&file)),
        key: copy("KEELWRIGHT_SSH_IDENTITY", "id_ed25519"),
        known_hosts: Some(copy("KEELWRIGHT_SSH_KNOWN_HOSTS", "known_hosts")),
        nodes,
    }
}
