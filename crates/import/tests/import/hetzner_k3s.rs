use super::*;

pub(super) const VERSION_1: &str = include_str!("../data/hetzner-k3s.yaml");

#[test]
fn every_setting_is_carried_or_listed() {
    let result = imported(Format::HetznerK3s, VERSION_1);
    let file = data(&result);
    assert_eq!(
        (&file["name"], &file["addons"]),
        (&json!("my-shop"), &json!({"cni": "none"}))
    );
    assert_eq!(file["pools"][0]["loadBalancer"], json!({"type": "lb11"}));
    assert_eq!(
        file["pools"][1],
        json!({"name": "burst", "count": 2, "location": "hel1", "machine": {"type": "cx33"},
               "labels": {"spot": "no"}, "taints": "spot=yes:NoSchedule"})
    );
    assert_eq!(
        noted(&result, NoteKind::NotCarried),
        [
            "hetzner_token",
            "novelty",
            "post_create_commands[1]",
            "worker_node_pools[0].instance_count",
            "worker_node_pools[0].autoscaling.max_instances"
        ]
    );
    assert!(warns(&result, "not supported yet") && warns(&result, "builds a new cluster"));
    assert!(!format!("{} {:?}", result.files[0].text, result.notes).contains("HUNTER2"));
}

#[test]
fn version_2_is_read_and_defaults_are_reported() {
    let result = imported(
        Format::HetznerK3s,
        "networking: {ssh: {port: '2222'}, public_network: {ipv4: false}, cni: {mode: cilium}, cluster_cidr: 10.50.0.0/16}
masters_pool: {instance_type: cx23, instance_count: 3, locations: [fsn1, nbg1, hel1]}",
    );
    let cluster = cluster(&result);
    assert_eq!(
        (cluster.ssh_port(), cluster.cni().as_str()),
        (2222, "cilium")
    );
    assert_eq!(cluster.locations(), ["fsn1", "nbg1", "hel1"]);
    assert!(cluster.nodes().iter().all(|node| !node.public_ip));
    assert_eq!(
        noted(&result, NoteKind::Defaulted),
        [
            "name",
            "distribution.k3s.version",
            "access.bastion",
            "access.allow"
        ]
    );
    assert!(warns(&result, "open to the world"));
}

#[test]
fn bad_input_gets_its_line() {
    for (from, to, expected) in [
        ("My_Shop", "Café", "source file:2:15"),
        ("count: 3", "count: three", "source file:9:"),
        ("value: no", "value: a b", "source file:15:"),
        ("v1.29.1+k3s2", "1.29", "source file:3:14"),
        ("location: hel1", "location: 'hel1,x'", "source file:14:"),
        (
            "masters_pool",
            "leaders",
            "masters_pool: this setting is missing",
        ),
    ] {
        assert_refused(Format::HetznerK3s, VERSION_1.replace(from, to), expected);
    }
    assert_refused(Format::HetznerK3s, "", "no settings");
}
