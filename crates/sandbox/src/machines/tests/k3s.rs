use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Authority, Backend, Bench, JsonExt, ViolationKind, guest, machine};
use crate::machines::Health;

pub(super) const FOUNDER: &str = "cluster-init: true\ntoken: secret\nagent-token: lesser\n";
const JOINER: &str = "server: https://10.0.0.1:6443\ntoken: secret\n";
pub(super) const AGENT: &str = "server: https://10.0.0.1:6443\ntoken: lesser\n";
const START: &str = "systemctl enable k3s && systemctl restart k3s";

impl Bench {
    async fn install_k3s(&mut self, number: u8, role: &str, config: &str) {
        self.add(machine(number)).await;
        let name = format!("n{number}");
        self.download_k3s(&name, "v1.34.10");
        let unit = format!(
            "[Service]\nType=notify\nRestart=always\nExecStart=/usr/local/bin/k3s {role}\n"
        );
        self.write(&name, "/etc/systemd/system/k3s.service", unit);
        self.write(&name, "/etc/rancher/k3s/config.yaml", config);
    }

    fn download_k3s(&self, name: &str, version: &str) {
        let url = format!("https://github.com/k3s-io/k3s/releases/download/{version}%2Bk3s1/k3s");
        self.run(
            name,
            &format!("curl -fsSL -o /usr/local/bin/k3s {url} && chmod +x /usr/local/bin/k3s"),
        );
    }

    /// Starts k3s on a new machine, and returns its log if it fails.
    pub(super) async fn k3s(&mut self, number: u8, role: &str, config: &str) -> Result<(), String> {
        self.install_k3s(number, role, config).await;
        let name = format!("n{number}");
        self.machines
            .run(&name, START)
            .map(drop)
            .map_err(|_| self.run(&name, "journalctl -u k3s"))
    }

    async fn three_servers() -> Self {
        let mut bench = Self::new();
        for (number, config) in [(1, FOUNDER), (2, JOINER), (3, JOINER)] {
            bench.k3s(number, "server", config).await.unwrap();
        }
        bench
    }
}

#[tokio::test]
async fn only_the_right_token_address_and_settings_join() {
    let mut bench = Bench::new();
    bench.k3s(1, "server", FOUNDER).await.unwrap();
    let wrong = [
        (
            "server",
            JOINER.replace("secret", "lesser"),
            "not authorized",
        ),
        (
            "server",
            JOINER.replace("secret", "K10abc::server:secret"),
            "CA hash",
        ),
        (
            "server",
            JOINER.replace("10.0.0.1", "10.0.0.99"),
            "no route",
        ),
        (
            "server",
            format!("{JOINER}cluster-cidr: 10.50.0.0/16"),
            "critical configuration",
        ),
        ("agent", AGENT.replace("lesser", "guess"), "not authorized"),
        (
            "agent",
            format!("{AGENT}node-label: [node-role.kubernetes.io/worker=true]"),
            "--node-labels",
        ),
        (
            "agent",
            format!("{AGENT}node-name: n1"),
            "Node password rejected",
        ),
    ];
    for (number, (role, config, expected)) in (10..).zip(wrong) {
        let log = bench.k3s(number, role, &config).await.unwrap_err();
        assert!(log.contains(expected), "{log}");
    }
    bench.k3s(2, "agent", AGENT).await.unwrap();
    assert_eq!(bench.ready_nodes(), ["n1", "n2"]);
}

#[tokio::test]
async fn the_api_has_the_given_authority_and_only_the_given_names() {
    let mut bench = Bench::new();
    let (server, client) = (
        Authority::generate("server").unwrap(),
        Authority::generate("client").unwrap(),
    );
    bench
        .install_k3s(1, "server", &format!("{FOUNDER}tls-san: [api.example.com]"))
        .await;
    for (name, authority) in [("server-ca", &server), ("client-ca", &client)] {
        bench.write(
            "n1",
            &format!("/var/lib/rancher/k3s/server/tls/{name}.crt"),
            authority.certificate.clone(),
        );
        bench.write(
            "n1",
            &format!("/var/lib/rancher/k3s/server/tls/{name}.key"),
            authority.key.clone(),
        );
    }
    bench.run("n1", START);
    let ask = async |name, identity| {
        let mut stream = bench.tls((1, 6443), (&server, name), identity).await?;
        stream
            .write_all(b"GET /api/v1/nodes HTTP/1.1\r\nHost: a\r\n\r\n")
            .await?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.map(|_| status)
    };
    assert_eq!(
        &ask("api.example.com", Some((&client, "system:masters")))
            .await
            .unwrap(),
        b"HTTP/1.1 200"
    );
    assert_eq!(
        &ask("10.0.0.1", Some((&client, "guests"))).await.unwrap(),
        b"HTTP/1.1 403"
    );
    assert_eq!(&ask("10.0.0.1", None).await.unwrap(), b"HTTP/1.1 401");
    assert!(
        ask("other.example.com", Some((&client, "system:masters")))
            .await
            .is_err()
    );
    assert!(
        ask("10.0.0.1", Some((&server, "system:masters")))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_rebuilt_founder_must_join_and_its_old_member_must_go_first() {
    let mut bench = Bench::three_servers().await;
    bench.lose("n1").await;
    let rejoin = JOINER.replace("10.0.0.1", "10.0.0.2");
    assert!(
        bench
            .k3s(1, "server", &rejoin)
            .await
            .unwrap_err()
            .contains("duplicate node name")
    );
    let remove = json!({"metadata": {"annotations": {"etcd.k3s.cattle.io/remove": "true"}}});
    bench.run("n1", "systemctl stop k3s");
    bench.call("PATCH", "/api/v1/nodes/n1", remove);
    let annotations = &bench.get("/api/v1/nodes/n1")["metadata"]["annotations"];
    assert!(
        annotations["etcd.k3s.cattle.io/removed-node-name"]
            .text()
            .starts_with("n1-")
    );
    bench.call("DELETE", "/api/v1/nodes/n1", json!({}));
    bench.run("n1", START);
    assert_eq!(bench.ready_nodes(), ["n1", "n2", "n3"]);
    assert_eq!(bench.violations(), []);

    bench.k3s(4, "server", FOUNDER).await.unwrap();
    assert_eq!(bench.violations(), [ViolationKind::SecondFounder]);
}

#[tokio::test]
async fn a_restart_beside_a_sick_member_costs_the_quorum() {
    let bench = Bench::three_servers().await;
    bench.run("n2", START);
    bench.machines.set_health("n1", Health::Sick).unwrap();
    assert_eq!(bench.violations(), []);
    bench.run("n2", "systemctl stop k3s");
    assert_eq!(bench.violations(), [ViolationKind::LostQuorum]);
    assert!(
        bench
            .machines
            .kubernetes("GET", "/readyz", &json!({}))
            .is_err()
    );
}

#[tokio::test]
async fn an_undrained_delete_stands_unless_the_whole_cluster_goes() {
    for lives_on in [true, false] {
        let mut bench = Bench::three_servers().await;
        bench.k3s(4, "agent", AGENT).await.unwrap();
        bench.destroy("n4").await;
        assert_eq!(bench.violations(), [ViolationKind::UndrainedDelete]);
        if lives_on {
            bench.call("DELETE", "/api/v1/nodes/n4", json!({}));
        }
        for name in ["n1", "n2", "n3"] {
            bench.destroy(name).await;
        }
        assert_eq!(bench.violations().len(), usize::from(lives_on));
    }
}

#[tokio::test]
async fn a_snapshot_restores_objects_on_a_blank_machine_after_a_reopening() {
    let mut bench = Bench::three_servers().await;
    bench.k3s(4, "agent", AGENT).await.unwrap();
    let maps = "/api/v1/namespaces/default/configmaps";
    bench.call("POST", maps, json!({"metadata": {"name": "kept"}}));
    let save = "k3s etcd-snapshot save --name s --dir /tmp/s && cat /tmp/s/$(ls /tmp/s)";
    let snapshot = bench
        .machines
        .step(|state| guest::execute(state, bench.id("n1"), "root", save, Vec::new()))
        .unwrap()
        .stdout;
    bench.call("POST", maps, json!({"metadata": {"name": "later"}}));
    for name in ["n1", "n2", "n3"] {
        bench.lose(name).await;
    }
    bench.reopen();

    bench
        .install_k3s(1, "server", &FOUNDER.replace("secret", "other"))
        .await;
    bench.write("n1", "/tmp/snapshot", snapshot);
    let restore = "k3s server --cluster-reset --cluster-reset-restore-path=/tmp/snapshot";
    assert!(bench.refusal("n1", restore).contains("different token"));
    bench.write("n1", "/etc/rancher/k3s/config.yaml", FOUNDER);
    bench.run("n1", &format!("{restore} && {START}"));
    assert_eq!(bench.get(maps)["items"].items().len(), 1);
    assert_eq!(bench.ready_nodes(), ["n1", "n4"]);
    assert_eq!(bench.violations(), []);
}

#[tokio::test]
async fn a_virtual_ip_comes_back_after_a_restart() {
    let mut bench = Bench::new();
    bench.world.networks[0].flat = true;
    bench.k3s(1, "server", FOUNDER).await.unwrap();
    let env =
        json!([{"name": "cp_enable", "value": "true"}, {"name": "address", "value": "10.0.0.50"}]);
    let pod = json!({"spec": {"containers": [{"image": "kube-vip", "env": env}]}});
    assert!(bench.machines.connect("10.0.0.50", 6443).await.is_err());
    bench.write(
        "n1",
        "/var/lib/rancher/k3s/agent/pod-manifests/vip.yaml",
        pod.to_string(),
    );
    bench.run("n1", START);
    assert!(bench.machines.connect("10.0.0.50", 6443).await.is_ok());
}

#[tokio::test]
async fn an_upgrade_shows_in_the_node_and_a_skipped_minor_is_recorded() {
    let mut bench = Bench::new();
    bench.k3s(1, "server", FOUNDER).await.unwrap();
    for (version, violations) in [("v1.35.7", 0), ("v1.37.0", 1)] {
        bench.download_k3s("n1", version);
        bench.run("n1", START);
        assert_eq!(
            bench.get("/api/v1/nodes/n1")["status"]["nodeInfo"]["kubeletVersion"],
            format!("{version}+k3s1")
        );
        assert_eq!(bench.violations().len(), violations);
    }
}

#[tokio::test]
async fn a_node_says_why_its_server_does_not_vote() {
    let mut bench = Bench::three_servers().await;
    bench.machines.stall_learner("n4").unwrap();
    bench.k3s(4, "server", JOINER).await.unwrap();
    bench.lose("n3").await;
    let conditions = |name: &str| {
        let node = bench.get(&format!("/api/v1/nodes/{name}"));
        let conditions = node["status"]["conditions"].items().iter();
        let told = conditions.map(|it| ["type", "status", "reason"].map(|key| it[key].text()));
        told.map(|words| words.join(" ")).collect::<Vec<_>>()
    };
    assert_eq!(conditions("n1")[1], "EtcdIsVoter True MemberNotLearner");
    assert_eq!(conditions("n4")[1], "EtcdIsVoter False MemberIsLearner");
    assert_eq!(
        conditions("n3"),
        [
            "Ready Unknown NodeStatusUnknown",
            "EtcdIsVoter False Unhealthy"
        ]
    );
    assert_eq!(
        bench.get("/api/v1/nodes/n3")["status"]["addresses"][0],
        json!({"type": "InternalIP", "address": "10.0.0.3"})
    );
    assert_eq!(bench.control_planes(), ["n1", "n2", "n3", "n4"]);

    let remove = json!({"metadata": {"annotations": {"etcd.k3s.cattle.io/remove": "true"}}});
    bench.call("PATCH", "/api/v1/nodes/n3", remove);
    assert_eq!(conditions("n3")[1], "EtcdIsVoter False NotAMember");
    assert_eq!(bench.violations(), []);
}
