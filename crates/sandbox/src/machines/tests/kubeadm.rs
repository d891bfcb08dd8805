use serde_json::{Value, json};

use super::{Authority, Bench, JsonExt, machine};
use crate::machines::text::{decode_base64, sha256};
use crate::machines::tls::public_key_info;

const TOKEN: &str = "abcdef.0123456789abcdef";
const INIT: &str = "kubeadm init --config /etc/kubeadm.yaml";
const JOIN: &str = "kubeadm join --config /etc/kubeadm.yaml";
const ETCD: &str = "curl -fsS --cacert /etc/kubernetes/pki/etcd/ca.crt \
    --cert /etc/kubernetes/pki/etcd/healthcheck-client.crt --key /etc/kubernetes/pki/etcd/healthcheck-client.key";

struct Kubeadm {
    bench: Bench,
    authority: Authority,
}

impl Kubeadm {
    async fn founded() -> Self {
        let mut cluster = Self {
            bench: Bench::new(),
            authority: Authority::generate("kubernetes").unwrap(),
        };
        cluster.prepare_founder().await;
        cluster.bench.run("n1", INIT);
        cluster
    }

    async fn prepare_founder(&mut self) {
        let init = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration"});
        let settings = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
            "kubernetesVersion": "v1.34.3", "controlPlaneEndpoint": "10.0.0.1:6443",
        });
        self.prepare(1, format!("{init}\n---\n{settings}")).await;
    }

    async fn prepare_joiner(&mut self, number: u8) {
        let pin = format!(
            "sha256:{}",
            sha256(public_key_info(&self.authority.certificate).unwrap())
        );
        let config = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration", "controlPlane": {},
            "discovery": {"bootstrapToken": {"apiServerEndpoint": "10.0.0.1:6443", "token": TOKEN, "caCertHashes": [pin]}},
        });
        self.prepare(number, config.to_string()).await;
    }

    async fn prepare(&mut self, number: u8, config: String) {
        self.bench.add(machine(number)).await;
        let name = format!("n{number}");
        self.install(&name, "1.34", 3);
        self.bench.write(&name, "/etc/kubeadm.yaml", config);
        self.bench.write(&name, "/etc/cni/net.d/10.conflist", "{}");
        for authority in ["ca", "front-proxy-ca", "etcd/ca"] {
            self.bench.write(
                &name,
                &format!("/etc/kubernetes/pki/{authority}.crt"),
                self.authority.certificate.clone(),
            );
            self.bench.write(
                &name,
                &format!("/etc/kubernetes/pki/{authority}.key"),
                self.authority.key.clone(),
            );
        }
    }

    fn install(&self, name: &str, minor: &str, patch: u8) {
        let url = format!("https://pkgs.k8s.io/core:/stable:/v{minor}/deb/");
        self.bench.write(
            name,
            "/etc/apt/sources.list.d/k.list",
            format!("deb [signed-by=/etc/k.asc] {url} /"),
        );
        let key = "https://pkgs.k8s.io/core:/stable:/v1.37/deb/Release.key";
        let packages =
            format!("containerd 'kubeadm={minor}.{patch}-*' 'kubelet={minor}.{patch}-*'");
        let fetch = format!(
            "curl -o /etc/k.asc {key} && apt-get update && env NEEDRESTART_SUSPEND=1 apt-get install -y {packages}"
        );
        self.bench.run(
            name,
            &format!("{fetch} && systemctl enable kubelet && sysctl -w net.ipv4.ip_forward=1"),
        );
    }

    fn issue_token(&self, expiration: &str) {
        let path = "/api/v1/namespaces/kube-system/secrets";
        self.bench.call(
            "DELETE",
            &format!("{path}/bootstrap-token-abcdef"),
            json!({}),
        );
        let fields = json!({
            "token-id": "abcdef", "token-secret": "0123456789abcdef", "expiration": expiration,
            "usage-bootstrap-authentication": "true", "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        });
        let secret = json!({"metadata": {"name": "bootstrap-token-abcdef"}, "type": "bootstrap.kubernetes.io/token", "stringData": fields});
        self.bench.call("POST", path, secret);
    }

    fn etcd(&self, path: &str, request: &Value) -> String {
        self.bench.run(
            "n1",
            &format!("{ETCD} -d '{request}' https://127.0.0.1:2379/v3/{path}"),
        )
    }
}

#[tokio::test]
async fn a_join_needs_a_live_token_and_an_etcd_without_dead_members() {
    let mut cluster = Kubeadm::founded().await;
    cluster.prepare_joiner(2).await;
    cluster.issue_token("2001-01-01T00:00:00Z");
    assert!(cluster.bench.refusal("n2", JOIN).contains("expired"));
    cluster.issue_token("2999-01-01T00:00:00Z");
    cluster.bench.run("n2", JOIN);
    cluster.prepare_joiner(3).await;
    cluster.bench.run("n3", JOIN);

    cluster.bench.lose("n3").await;
    cluster.prepare_joiner(3).await;
    assert!(
        cluster
            .bench
            .refusal("n3", JOIN)
            .contains("unhealthy cluster")
    );
    let list: Value =
        serde_json::from_str(&cluster.etcd("cluster/member/list", &json!({}))).unwrap();
    cluster.etcd(
        "cluster/member/remove",
        &json!({"ID": list["members"][2]["ID"]}),
    );
    cluster.bench.run("n3", JOIN);
    cluster.bench.run("n2", "reboot");
    assert_eq!(cluster.bench.ready_nodes(), ["n1", "n2", "n3"]);
    assert_eq!(cluster.bench.control_planes(), ["n1", "n2", "n3"]);
    assert_eq!(cluster.bench.violations(), []);
}

#[tokio::test]
async fn an_init_phase_fails_beside_a_certificate_without_its_key() {
    let cluster = Kubeadm::founded().await;
    let phase = "kubeadm init phase kubelet-start --config /etc/kubeadm.yaml";
    cluster.bench.run("n1", phase);
    cluster
        .bench
        .run("n1", "cd /etc/kubernetes/pki && rm ca.key apiserver.key");
    assert!(cluster.bench.refusal("n1", phase).contains("external CA"));
}

#[tokio::test]
async fn an_upgrade_goes_one_minor_at_a_time() {
    let cluster = Kubeadm::founded().await;
    cluster.install("n1", "1.36", 0);
    assert!(
        cluster
            .bench
            .refusal("n1", "kubeadm upgrade apply v1.36.0 --yes")
            .contains("does not support")
    );
    cluster.install("n1", "1.35", 1);
    cluster
        .bench
        .run("n1", "kubeadm upgrade apply v1.35.1 --yes");
    assert_eq!(cluster.bench.get("/version")["gitVersion"], "v1.35.1");
    let kubelet =
        || cluster.bench.get("/api/v1/nodes/n1")["status"]["nodeInfo"]["kubeletVersion"].clone();
    assert_eq!(kubelet(), "v1.34.3");
    cluster.bench.run("n1", "systemctl restart kubelet");
    assert_eq!(kubelet(), "v1.35.1");
}

#[tokio::test]
async fn a_snapshot_restores_objects_on_a_new_machine() {
    let mut cluster = Kubeadm::founded().await;
    cluster.bench.call(
        "POST",
        "/api/v1/namespaces",
        json!({"metadata": {"name": "kept"}}),
    );
    let lines = cluster.etcd("maintenance/snapshot", &json!({}));
    let blob = |line| {
        decode_base64(serde_json::from_str::<Value>(line).unwrap()["result"]["blob"].text())
            .unwrap()
    };
    cluster.bench.lose("n1").await;

    cluster.prepare_founder().await;
    cluster.bench.write(
        "n1",
        "/var/lib/snapshot",
        lines.lines().flat_map(blob).collect::<Vec<u8>>(),
    );
    let restore = "ctr -n k8s.io run --mount type=bind,src=/var/lib,dst=/data etcd:3 job etcdutl snapshot restore /data/snapshot \
        --data-dir /data/etcd --name n1 --initial-advertise-peer-urls https://10.0.0.1:2380";
    cluster.bench.run("n1", restore);
    assert!(cluster.bench.refusal("n1", INIT).contains("DirAvailable"));
    cluster.bench.run(
        "n1",
        &format!("{INIT} --ignore-preflight-errors=DirAvailable--var-lib-etcd"),
    );
    assert_eq!(
        cluster.bench.get("/api/v1/namespaces/kept")["kind"],
        "Namespace"
    );
}

#[tokio::test]
async fn ranges_and_repositories_are_refused_as_kubeadm_does() {
    let cluster = Kubeadm::founded().await;
    for (setting, refused) in [
        ("networking: {serviceSubnet: 10.64.0.0/10}", "too large"),
        ("networking: {serviceSubnet: 10.96.0.0/29}", "at least 10"),
        (
            "networking: {serviceSubnet: '10.96.0.0/16,fd00:2::/64'}",
            "too large",
        ),
        (
            "networking: {podSubnet: '10.244.0.0/16,fd00:2::/40'}",
            "node blocks",
        ),
        (
            "imageRepository: https://mirror.example.com",
            "repository format",
        ),
    ] {
        let file =
            format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n{setting}");
        cluster.bench.write("n1", "/tmp/bad.yaml", file);
        let said = cluster
            .bench
            .refusal("n1", "kubeadm config images list --config /tmp/bad.yaml");
        assert!(said.contains(refused), "{setting}: {said}");
    }
}
