use serde_json::{Value, json};

use super::k3s::{AGENT, FOUNDER};
use super::{Bench, JsonExt};

const CHARTS: &str = "/apis/helm.cattle.io/v1/namespaces/kube-system/helmcharts";
const PODS: &str = "/api/v1/namespaces/default/pods";

fn chart(name: &str, bootstrap: bool) -> Value {
    json!({"metadata": {"name": name}, "spec": {"chart": name, "bootstrap": bootstrap}})
}

#[tokio::test]
async fn nodes_wait_for_a_network_plugin_and_a_cloud_controller() {
    let mut bench = Bench::new();
    let config = format!("{FOUNDER}flannel-backend: none\nkubelet-arg: [cloud-provider=external]");
    bench.k3s(1, "server", &config).await.unwrap();
    let succeeded = |name: &str| {
        bench.get(&format!(
            "/apis/batch/v1/namespaces/kube-system/jobs/helm-install-{name}"
        ))["status"]["succeeded"]
            == 1
    };
    let taints = || {
        bench.get("/api/v1/nodes/n1")["spec"]["taints"]
            .items()
            .len()
    };

    bench.call("POST", CHARTS, chart("hcloud-csi", false));
    bench.call(
        "POST",
        CHARTS,
        chart("hcloud-cloud-controller-manager", true),
    );
    assert_eq!((bench.ready_nodes().len(), taints()), (0, 2));
    bench.call("POST", CHARTS, chart("cilium", true));
    assert_eq!(
        (bench.ready_nodes().len(), taints(), succeeded("hcloud-csi")),
        (1, 1, false)
    );
    bench.call(
        "POST",
        "/api/v1/namespaces/kube-system/secrets",
        json!({"metadata": {"name": "hcloud"}}),
    );
    assert_eq!((taints(), succeeded("hcloud-csi")), (0, true));

    bench.call("DELETE", &format!("{CHARTS}/cilium"), json!({}));
    assert_eq!(bench.ready_nodes().len(), 0);
}

#[tokio::test]
async fn a_cloud_controller_needs_a_node_that_it_tolerates_and_a_way_to_look_up_names() {
    let mut bench = Bench::new();
    let config = format!(
        "{FOUNDER}kubelet-arg: [cloud-provider=external]\nnode-taint: ['node-role.kubernetes.io/etcd:NoExecute']"
    );
    bench.k3s(1, "server", &config).await.unwrap();
    let is_initialized_with = |values: &str| {
        let name = "proxmox-cloud-controller-manager";
        let mut chart = chart(name, true);
        chart["spec"]["valuesContent"] = json!(values);
        bench.call("POST", CHARTS, chart);
        let taints = bench.get("/api/v1/nodes/n1")["spec"]["taints"].to_string();
        bench.call("DELETE", &format!("{CHARTS}/{name}"), json!({}));
        !taints.contains("uninitialized")
    };
    let tolerant = "tolerations: [{key: node-role.kubernetes.io/etcd, operator: Exists}]";
    assert!(!is_initialized_with("dnsPolicy: Default"));
    assert!(!is_initialized_with(tolerant));
    assert!(is_initialized_with(&format!(
        "dnsPolicy: Default\n{tolerant}"
    )));
}

#[tokio::test]
async fn an_agent_is_activating_until_the_cloud_controller_has_seen_it() {
    let mut bench = Bench::new();
    bench.k3s(1, "server", FOUNDER).await.unwrap();
    bench
        .k3s(
            2,
            "agent",
            &format!("{AGENT}kubelet-arg: [cloud-provider=external]"),
        )
        .await
        .unwrap();
    assert_eq!(
        bench.run("n2", "systemctl is-active k3s || true"),
        "activating\n"
    );
    bench.call("POST", CHARTS, chart("some-cloud-controller-manager", true));
    assert_eq!(bench.run("n2", "systemctl is-active k3s"), "active\n");
}

#[tokio::test]
async fn a_budget_blocks_an_eviction_and_a_drained_node_may_go() {
    let mut bench = Bench::new();
    bench.k3s(1, "server", FOUNDER).await.unwrap();
    bench.k3s(2, "agent", AGENT).await.unwrap();
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    bench.call(
        "POST",
        PODS,
        json!({"metadata": {"name": "db", "labels": {"app": "db"}}, "spec": {"nodeName": "n2"}}),
    );
    bench.call("POST", budgets, json!({"metadata": {"name": "db"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}}));
    bench.call(
        "PATCH",
        "/api/v1/nodes/n2",
        json!({"spec": {"unschedulable": true}}),
    );
    let evict = || {
        bench
            .call("POST", &format!("{PODS}/db/eviction"), json!({}))
            .0
    };

    assert_eq!(evict(), 429);
    bench.call("DELETE", &format!("{budgets}/db"), json!({}));
    assert_eq!(evict(), 201);
    assert_eq!(
        bench.get("/api/v1/pods?fieldSelector=spec.nodeName%3Dn2")["items"],
        json!([])
    );
    bench.call("DELETE", "/api/v1/nodes/n2", json!({}));
    bench.destroy("n2").await;
    assert_eq!(bench.violations(), []);
}

#[tokio::test]
async fn bad_writes_are_refused() {
    let mut bench = Bench::new();
    bench.k3s(1, "server", FOUNDER).await.unwrap();
    let named = |name: &str| json!({"metadata": {"name": name}});
    assert_eq!(
        bench
            .call("POST", "/api/v1/namespaces/absent/secrets", named("a"))
            .0,
        404
    );
    assert_eq!(
        bench
            .call("POST", "/apis/unknown.io/v1/things", named("a"))
            .0,
        404
    );
    assert_eq!(bench.call("POST", PODS, named("Not_A_Name")).0, 422);
    assert_eq!(
        bench.call("POST", "/api/v1/namespaces", named("default")).0,
        409
    );
    assert_eq!(
        bench
            .call(
                "PATCH",
                "/api/v1/nodes/n1",
                json!({"metadata": {"resourceVersion": "0"}})
            )
            .0,
        409
    );
    assert_eq!(
        bench
            .call(
                "POST",
                PODS,
                json!({"metadata": {"name": "odd"}, "spec": 3, "status": []})
            )
            .0,
        201
    );
}

#[tokio::test]
async fn volumes_keep_their_status_and_do_not_hold_a_drained_node() {
    let mut bench = Bench::new();
    bench.k3s(1, "server", FOUNDER).await.unwrap();
    bench.k3s(2, "agent", AGENT).await.unwrap();
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n2"]}]});
    let bound = json!({
        "metadata": {"name": "data"}, "status": {"phase": "Bound"},
        "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
    });
    let collections = [
        ("persistentvolumes", "/api/v1/persistentvolumes"),
        (
            "persistentvolumeclaims",
            "/api/v1/namespaces/default/persistentvolumeclaims",
        ),
    ];
    for (_, path) in collections {
        assert_eq!(bench.call("POST", path, bound.clone()).0, 201);
    }
    bench.call(
        "PATCH",
        "/api/v1/nodes/n2",
        json!({"spec": {"unschedulable": true}}),
    );
    for pod in bench.get("/api/v1/pods?fieldSelector=spec.nodeName%3Dn2")["items"].items() {
        let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].text());
        bench.call(
            "DELETE",
            &format!("/api/v1/namespaces/{namespace}/pods/{name}"),
            json!({}),
        );
    }
    bench.destroy("n2").await;
    assert_eq!(bench.violations(), []);

    for (plural, path) in collections {
        let (all, one) = (format!("/api/v1/{plural}"), format!("{path}/data"));
        assert_eq!(bench.get(&one)["status"]["phase"], "Bound");
        assert_eq!(bench.get(&all)["items"], json!([bench.get(&one)]));
        bench.call("DELETE", &one, json!({}));
        assert_eq!(bench.get(&all)["items"], json!([]));
    }
}

#[tokio::test]
async fn a_chart_that_changes_its_namespace_leaves_its_release_behind() {
    let mut bench = Bench::new();
    bench.k3s(1, "server", FOUNDER).await.unwrap();
    let namespaces = || {
        let releases = bench.get("/api/v1/secrets?labelSelector=owner%3Dhelm,name%3Dshop");
        let releases = releases["items"].items().iter();
        Vec::from_iter(releases.map(|it| it["metadata"]["namespace"].text().to_owned()))
    };
    let path = format!("{CHARTS}/shop");
    bench.call("POST", CHARTS, chart("shop", false));
    bench.call(
        "PATCH",
        &path,
        json!({"spec": {"targetNamespace": "default"}}),
    );
    assert_eq!(namespaces(), ["default", "kube-system"]);
    bench.call("DELETE", &path, json!({}));
    assert_eq!(namespaces(), ["kube-system"]);
}
