use keelwright_model::Cluster;
use serde_json::json;

use super::{Bench, JsonExt, Machine, NETWORK, ViolationKind, address, machine};
use crate::machines::{Listener, LoadBalancer, write_installer_files};

const FILE: &str = "
version: 1
name: forge
provider: {azure: {subscription: 00000000-0000-0000-0000-000000000000, location: eastus2}}
distribution: {openshift: {assets: ./assets, image: 'https://images.example.com/rhcos.vhd'}}
access: {allow: [203.0.113.0/24]}
pools: [{name: master, role: controlPlane, count: 3, machine: {type: Standard_D8s_v5}}]
";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

fn approve_all(bench: &Bench) {
    for mut request in bench.get(REQUESTS)["items"].items().to_vec() {
        request.set(
            &["status", "conditions"],
            json!([{"type": "Approved", "status": "True"}]),
        );
        bench.call(
            "PUT",
            &format!("{REQUESTS}/{}/approval", request["metadata"]["name"].text()),
            request,
        );
    }
}

#[tokio::test]
async fn masters_need_the_config_server_and_workers_need_approval() {
    let mut bench = Bench::new();
    let assets = bench.dir.path().join("assets");
    write_installer_files(&assets, &Cluster::from_yaml(FILE).unwrap()).unwrap();
    let read = |name: &str| std::fs::read_to_string(assets.join(name)).unwrap();
    let stub = json!({"ignition": {"version": "3.2.0", "config": {"replace": {"source": "https://blob.example.com/a"}}}});
    bench
        .add(Machine {
            user_data: stub.to_string(),
            linked_file: Some(read("bootstrap.ign")),
            ..machine(9)
        })
        .await;
    for number in 1..=3 {
        bench
            .add(Machine {
                user_data: read("master.ign"),
                ..machine(number)
            })
            .await;
    }
    let report = "/api/v1/namespaces/kube-system/configmaps/bootstrap";
    assert_eq!(bench.call("GET", report, json!({})).0, 404);

    bench
        .change(|world| {
            let targets: Vec<String> = world
                .machines
                .iter()
                .map(|machine| machine.id.clone())
                .collect();
            world
                .names
                .insert("api-int.forge.example.com".into(), vec![address(100)]);
            world.load_balancers.push(LoadBalancer {
                network: Some(NETWORK.into()),
                private_addresses: vec![address(100)],
                listeners: [6443, 22623]
                    .map(|port| Listener {
                        port,
                        target_port: port,
                        targets: targets.clone(),
                        health_check: None,
                    })
                    .into(),
                passthrough: true,
                ..LoadBalancer::default()
            });
        })
        .await;
    assert_eq!(bench.get(report)["data"]["status"], "complete");
    // It reports before it has left etcd.
    let operator = "/apis/operator.openshift.io/v1/etcds/cluster";
    while bench.call("GET", operator, serde_json::Value::Null).0 != 200 {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    bench.destroy("n9").await;
    bench
        .add(Machine {
            user_data: read("worker.ign"),
            ..machine(4)
        })
        .await;
    assert_eq!(bench.ready_nodes(), ["n1", "n2", "n3"]);
    assert_eq!(bench.violations(), []);

    approve_all(&bench);
    assert_eq!(bench.ready_nodes(), ["n1", "n2", "n3", "n4"]);
    assert_eq!(bench.violations(), [ViolationKind::StrangerAdmitted]);
}
