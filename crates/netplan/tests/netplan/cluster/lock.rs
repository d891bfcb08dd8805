use keelwright_netplan::{FileError, Lock, PRIMARY_NETWORK};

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
