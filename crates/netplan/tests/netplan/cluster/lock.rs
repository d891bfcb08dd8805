use keelwright_model::Cluster;
use keelwright_netplan::{FileError, Lock, Login, PRIMARY_NETWORK, Route};
use serde_json::{Value, json};

use super::{empty, fresh, replan, text};

fn file(workers: &str) -> String {
    format!(
        "version: 1
name: k
provider: {{hetzner: {{location: nbg1}}}}
distribution: {{k3s: {{version: v1.34.10+k3s1}}}}
access: {{allow: [203.0.113.0/24]}}
pools:
  - {{name: cp, role: controlPlane, count: 1, machine: {{type: cx23}}}}
  - {{machine: {{type: cx23}}, {workers}}}
"
    )
}

#[test]
fn a_reordered_list_of_locations_moves_no_node() {
    let before = fresh(&file("name: w, count: 2, location: [fsn1, hel1]"));
    let after = replan(&file("name: w, count: 3, location: [hel1, fsn1]"), &before);
    assert_eq!(
        ["k-w-01", "k-w-02", "k-w-03"].map(|node| after.location(node).unwrap()),
        ["fsn1", "hel1", "hel1"]
    );
}

#[test]
fn a_subnet_is_released_with_its_last_machine() {
    let mut lock = replan(
        &file("name: new, count: 1"),
        &fresh(&file("name: w, count: 2")),
    );
    lock.release(|machine| machine == "k-w-01");
    assert_eq!(
        (
            text(lock.addresses.node("k-w-01")),
            text(lock.addresses.subnet("w"))
        ),
        (String::new(), "10.0.1.0/24".into())
    );
    assert!(lock.machines.keys().eq(["k-cp-01", "k-new-01", "k-w-02"]));
    lock.release(|_| true);
    assert_eq!(lock.addresses.subnet("w"), []);
    assert_eq!(text(lock.addresses.node("k-new-01")), "10.0.2.1");
}

#[test]
fn two_branches_that_each_added_a_pool_do_not_merge_unnoticed() {
    let ours = replan(
        &file("name: b, count: 1"),
        &fresh(&file("name: a, count: 1")),
    )
    .to_json()
    .unwrap();
    let error = Lock::from_json(&ours.replace("10.0.2.", "10.0.1.")).unwrap_err();
    assert!(matches!(error, FileError::Audit(_)));
    assert!(
        error
            .to_string()
            .contains("subnet `pool/a` (10.0.1.0/24) overlaps subnet `pool/b`"),
        "{error}"
    );
}

#[test]
fn a_hardware_address_is_fixed_by_the_cluster_the_node_and_the_network() {
    let id = empty().id;
    assert_eq!(
        id.mac("a", PRIMARY_NETWORK).to_string(),
        "02:18:d9:f5:b0:8f"
    );
    assert_ne!(id.mac("a", PRIMARY_NETWORK), id.mac("a", "san"));
}

fn document(lock: &Lock) -> Value {
    serde_json::from_str(&lock.to_json().unwrap()).unwrap()
}

#[test]
fn format_1_opens_whole_with_its_progress_in_fields() {
    let mut expected = fresh(&file("name: w, count: 1"));
    let mut released = document(&expected);
    released["version"] = json!(1);
    assert_eq!(Lock::from_json(&released.to_string()).unwrap(), expected);

    released["resolved"] = json!({
        "addon.helm": "3.19.0",
        "cluster.founded": "true",
        "cluster.leaving.k-w-01": "true",
        "openshift.bootstrap": "complete",
    });
    (expected.founded, expected.bootstrapped) = (true, true);
    expected.resolved = [("addon.helm".into(), "3.19.0".into())].into();
    let migrated = Lock::from_json(&released.to_string()).unwrap();
    assert_eq!(migrated, expected);
    assert_eq!(document(&migrated)["version"], 2);
}

#[test]
fn a_later_format_is_refused_by_its_version_whatever_its_shape() {
    let mut later = document(&empty());
    later["version"] = json!(3);
    for later in [later, json!({"version": 3, "layout": []})] {
        assert_eq!(
            Lock::from_json(&later.to_string()),
            Err(FileError::Version(3))
        );
    }
}

#[test]
fn progress_and_the_way_in_outlast_saving_and_planning() {
    let file = file("name: w, count: 1").replace(
        "access: {",
        "access: {bastion: {existing: {name: gate, identityFile: ~/gate}}, ",
    );
    let mut lock = fresh(&file);
    let unset = document(&lock).to_string();
    for key in ["founded", "bootstrapped", "destroying", "wayIn", "login"] {
        assert!(!unset.contains(key), "{key}");
    }

    (lock.founded, lock.bootstrapped, lock.destroying) = (true, true, true);
    lock.access_path = Some(Route::of(&Cluster::from_yaml(&file).unwrap()));
    lock.machines.get_mut("k-w-01").unwrap().login = Some(Login {
        user: "ops".into(),
        port: 2222,
        reach_at: "192.0.2.7".parse().ok(),
    });
    assert_eq!(
        document(&lock)["wayIn"],
        json!({"existing": {"name": "gate", "identityFile": "~/gate"}})
    );
    let read = Lock::from_json(&lock.to_json().unwrap()).unwrap();
    assert_eq!(replan(&file, &read), lock);
}
