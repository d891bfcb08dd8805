//! What the graph and the offline check make of cluster files.

use keelwright_model::{Cluster, Severity};
use keelwright_netplan::{ClusterId, Lock};
use serde_json::{Value, json};

use crate::azure::{check, graph};
use crate::{Blueprint, Boot, Image, Inventory, Needs};

fn file() -> Value {
    json!({
        "version": 1,
        "name": "shop",
        "provider": {"azure": {"subscription": "00000000-0000-0000-0000-000000000000", "location": "uksouth"}},
        "distribution": {"kubeadm": {"version": "v1.34.3"}},
        "access": {"allow": ["203.0.113.0/24"], "bastion": {"dedicated": {"machine": {"type": "Standard_B1ms"}}}},
        "pools": [
            {"name": "control", "role": "controlPlane", "count": 3, "machine": {"type": "Standard_D2s_v5"}},
            {"name": "web", "count": 1, "machine": {"type": "Standard_D2s_v5"}, "loadBalancer": {"ports": [80]}},
        ],
    })
}

fn blueprint(file: &Value) -> Blueprint {
    let cluster = Cluster::from_yaml(&file.to_string()).unwrap();
    let lock =
        keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8]))).unwrap();
    let machines = lock
        .machines
        .keys()
        .map(|name| (name.clone(), Boot::new(Image::Stock, "00")))
        .collect();
    Blueprint::new(
        cluster,
        lock,
        Needs {
            machines,
            control_plane_ports: vec![22, 6443],
            ..Needs::default()
        },
    )
}

fn names(file: &Value, kind: &str) -> Vec<String> {
    let graph = graph::build(&blueprint(file), &Inventory::default()).unwrap();
    graph
        .wanted
        .into_keys()
        .filter(|key| kind.is_empty() || key.kind == kind)
        .map(|key| key.name)
        .collect()
}

fn problems(file: &Value, severity: Severity) -> Vec<String> {
    let Blueprint { cluster, lock, .. } = blueprint(file);
    let found = check(&cluster, &lock)
        .into_iter()
        .filter(|problem| problem.severity == severity);
    found
        .map(|problem| format!("{}: {}", problem.path, problem.cause))
        .collect()
}

#[test]
fn the_api_a_pool_and_the_way_out_share_one_public_load_balancer() {
    assert_eq!(
        names(&file(), "loadBalancer"),
        ["shop-uksouth", "shop-uksouth-internal"]
    );
    let addresses = [
        "shop-bastion-ip-v4",
        "shop-uksouth-outbound-v4",
        "shop-uksouth-pip-v4",
        "shop-uksouth-pool-web-v4",
    ];
    assert_eq!(names(&file(), "publicIp"), addresses);
}

#[test]
fn regions_are_peered_in_a_full_mesh() {
    let mut file = file();
    file["pools"][0]["location"] = json!(["uksouth", "ukwest", "northeurope"]);
    assert_eq!(names(&file, "peering").len(), 6);
    assert_eq!(names(&file, "availabilitySet").len(), 4);
    assert!(problems(&file, Severity::Warning).is_empty());
}

#[test]
fn routing_without_a_route_is_refused() {
    let mut file = file();
    file["provider"]["azure"]["outbound"] = "userDefinedRouting".into();
    let refused = problems(&file, Severity::Error).join("\n");
    assert!(refused.contains("way out"), "{refused}");
    file["provider"]["azure"]["nextHop"] = "192.168.0.4".into();
    assert!(problems(&file, Severity::Error).is_empty());
    assert_eq!(names(&file, "routeTable"), ["shop-uksouth-node-routetable"]);
}

#[test]
fn tags_that_azure_would_refuse_or_confuse_are_refused() {
    let mut file = file();
    file["provider"]["azure"]["tags"] =
        json!({"a/b": "", "Team": "", "team": "", "keelwright-id": "", "fine": "yes"});
    assert_eq!(problems(&file, Severity::Error).len(), 3);
}

#[test]
fn the_longest_cluster_name_gives_valid_names() {
    let mut file = file();
    file["provider"]["azure"]["location"] = "germanywestcentral".into();
    file["provider"]["azure"]["outbound"] = "natGateway".into();
    file["os"] = json!({"image": "https://images.example.com/disk.vhd"});
    let is_allowed = |file: &Value| Cluster::from_yaml(&file.to_string()).is_ok();
    for length in (1..=63).rev() {
        file["name"] = "x".repeat(length).into();
        if is_allowed(&file) {
            break;
        }
    }
    let longest = |kind| {
        names(&file, kind)
            .iter()
            .flat_map(|name| name.split('/'))
            .map(str::len)
            .max()
            .unwrap()
    };
    assert!(
        longest("") <= 80
            && longest("network") <= 64
            && longest("machine") <= 64
            && longest("storageAccount") <= 24
    );
}
