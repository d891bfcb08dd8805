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
    assert_eq!(file["pools"][0]["loadBalancer"], json!({}));
    assert_eq!(
        file["pools"][1],
        json!({"name": "burst", "autoscale": {"min": 2, "max": 9}, "location": "hel1", "machine": {"type": "cx33"},
               "labels": {"spot": "no"}, "taints": "spot=yes:NoSchedule"})
    );
    assert_eq!(
        noted(&result, NoteKind::NotCarried),
        [
            "networking.ssh.public_key_path",
            "hetzner_token",
            "novelty",
            "post_create_commands[1]",
            "worker_node_pools[0].instance_count"
        ]
    );
    assert!(warns(&result, "builds a new cluster"));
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
    let defaulted = noted(&result, NoteKind::Defaulted);
    assert_eq!(
        defaulted.join(" ").replace("distribution.k3s.", ""),
        "name version serverOptions.etcd-snapshot-schedule-cron \
         serverOptions.etcd-snapshot-retention addons.charts[0].values.encryption \
         addons.charts[0].version serverOptions.embedded-registry registryMirrors \
         access.bastion protect access.allow"
    );
    assert_eq!(cluster.charts()[0].values["encryption"]["enabled"], true);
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

pub(super) fn version_2(settings: &str) -> Imported {
    let masters = "masters_pool: {instance_type: cx23, instance_count: 3}";
    imported(Format::HetznerK3s, format!("{masters}\n{settings}"))
}

#[test]
fn what_is_left_out_has_the_default_of_its_version() {
    let file = data(&version_2(""));
    assert_eq!(
        file["distribution"]["k3s"]["serverOptions"],
        json!({"disable": ["metrics-server"], "flannel-backend": "wireguard-native", "embedded-registry": true,
               "etcd-snapshot-schedule-cron": "0 * * * *", "etcd-snapshot-retention": 24})
    );
    assert_eq!(
        json!([
            file["registryMirrors"],
            file["network"]["pods"],
            file["protect"],
            file["pools"][0]["loadBalancer"]
        ]),
        json!([{"*": []}, "10.244.0.0/16", true, null])
    );

    let old = VERSION_1.replace("disable_flannel: true", "");
    let file = data(&imported(Format::HetznerK3s, old));
    assert_eq!(
        json!([
            file["distribution"]["k3s"]["serverOptions"],
            file["os"]["image"],
            file["network"]["pods"],
            file["protect"]
        ]),
        json!([{"disable": ["metrics-server"]}, "ubuntu-22.04", "10.244.0.0/16", null])
    );
}

#[test]
fn what_is_turned_off_stays_off() {
    let result = version_2(
        "networking: {cni: {encryption: false}}\nembedded_registry_mirror: {enabled: false}\nprotect_against_deletion: false",
    );
    for word in ["wireguard", "egistry", "protect"] {
        assert!(!result.files[0].text.contains(word), "{word}");
    }
}

#[test]
fn mirrors_are_carried_without_their_credentials() {
    let result = version_2(
        r#"addons:
  embedded_registry_mirror:
    private_registry_config: |
      mirrors:
        ghcr.io:
        docker.io: {endpoint: ["https://hub.example.com", "https://me:HUNTER2@example.com"]}
      configs: {hub.example.com: {auth: {password: HUNTER2}}}"#,
    );
    assert_eq!(
        data(&result)["registryMirrors"],
        json!({"docker.io": "https://hub.example.com", "ghcr.io": []})
    );
    let left = noted(&result, NoteKind::NotCarried);
    assert!(left.contains(&"addons.embedded_registry_mirror.private_registry_config"));
}

#[test]
fn neither_ssh_nor_the_api_gets_the_others_addresses() {
    for (lists, allow, also_the_api) in [
        (
            "ssh: [192.0.2.0/24], api: [0.0.0.0/0]",
            "192.0.2.0/24",
            json!("0.0.0.0/0"),
        ),
        ("ssh: [192.0.2.0/24]", "192.0.2.0/24", json!("0.0.0.0/0")),
        ("api: [192.0.2.0/24]", "192.0.2.0/24", json!(null)),
        (
            "ssh: [192.0.2.7/32], api: [192.0.2.0/24]",
            "192.0.2.7/32",
            json!("192.0.2.0/24"),
        ),
    ] {
        let file = data(&version_2(&format!(
            "networking: {{allowed_networks: {{{lists}}}}}"
        )));
        assert_eq!(file["access"]["allow"], allow, "{lists}");
        assert_eq!(
            file["pools"][0]["ports"][0]["from"], also_the_api,
            "{lists}"
        );
    }
}

#[test]
fn an_open_load_balancer_stays_open_unless_addresses_are_given() {
    let result = imported(Format::HetznerK3s, VERSION_1);
    assert!(cluster(&result).api().open && warns(&result, "`api.open` is set"));
    assert!(
        cluster(&version_2(
            "create_load_balancer_for_the_kubernetes_api: true"
        ))
        .api()
        .open
    );
    assert!(!cluster(&version_2("")).api().open);

    let mut options = Options::default();
    options.allow = vec!["192.0.2.0/24".parse().unwrap()];
    let files = [("source", VERSION_1.as_bytes())];
    let result = try_files(Format::HetznerK3s, &files, &options).unwrap();
    assert!(!cluster(&result).api().open);
}

#[test]
fn a_registrys_password_becomes_a_secret_value() {
    let result = version_2(
        "embedded_registry_mirror:\n  private_registry_config: |\n    configs: {'hub.example.com:5000': {auth: {username: ada, password: HUNTER2}}}",
    );
    let name = "registry-hub.example.com-5000";
    assert_eq!(
        data(&result)["registryAuth"],
        json!({"hub.example.com:5000": {"username": "ada", "password": format!("${{secrets.{name}}}")}})
    );
    let [cluster_file, value] = &result.files[..] else {
        panic!("{:?}", result.files)
    };
    assert_eq!(data(&result)["secrets"]["values"][name]["file"], value.path);
    assert!(value.secret && value.text == "HUNTER2");
    assert!(!format!("{} {:?}", cluster_file.text, result.notes).contains("HUNTER2"));
    assert!(
        noted(&result, NoteKind::NotCarried)
            .iter()
            .all(|it| !it.contains("registry"))
    );
}

fn autoscaled(name: &str, settings: &str) -> String {
    format!(
        "\n- {{name: {name}, instance_type: cx33, autoscaling: {{enabled: true, max_instances: 3}}, {settings}}}"
    )
}

#[test]
fn a_version_too_old_to_autoscale_is_kept_with_a_warning() {
    for (version, is_too_old) in [("v1.33.1+k3s1", true), ("v1.34.1+k3s1", false)] {
        let result = imported(
            Format::HetznerK3s,
            VERSION_1.replace("v1.29.1+k3s2", version),
        );
        assert_eq!(data(&result)["distribution"]["k3s"]["version"], version);
        assert_eq!(data(&result)["pools"][1]["autoscale"]["max"], 9);
        assert_eq!(warns(&result, "until you raise"), is_too_old);
        assert_eq!(result.needs_edit, is_too_old);
    }
    assert!(!version_2("k3s_version: v1.33.1+k3s1").needs_edit);
}

#[test]
fn what_an_autoscaled_pool_cannot_have_is_reported() {
    let result = version_2(&format!(
        "addons: {{cloud_controller_manager: {{enabled: false}}}}
autoscaling_image: debian-12
embedded_registry_mirror:
  private_registry_config: 'configs: {{ghcr.io: {{auth: {{username: ada, password: HUNTER2}}}}}}'
worker_node_pools:{}",
        autoscaled(
            "burst",
            "locations: [hel1, nbg1], image: rocky-9, labels: {node-role.kubernetes.io/ci: a, team: b}"
        )
    ));
    assert_eq!(
        data(&result)["pools"][1],
        json!({"name": "burst", "autoscale": {"max": 3}, "location": "hel1",
               "machine": {"type": "cx33", "image": "debian-12"}, "labels": {"team": "b"}})
    );
    let left = noted(&result, NoteKind::NotCarried);
    for setting in [
        "addons.cloud_controller_manager.enabled",
        "embedded_registry_mirror.private_registry_config",
        "worker_node_pools[0].locations",
        "worker_node_pools[0].labels",
        "worker_node_pools[0].image",
    ] {
        assert!(left.contains(&setting), "{setting} in {left:?}");
    }
    assert_eq!(result.files.len(), 1);
}

#[test]
fn long_names_of_autoscaled_pools_are_shortened_and_stay_apart() {
    let result = version_2(&format!(
        "cluster_name: the-production-cluster\nworker_node_pools:{}{}",
        autoscaled("autoscaled-workers-small", ""),
        autoscaled("autoscaled-workers-large", "")
    ));
    let pools = &data(&result)["pools"];
    assert_eq!(
        [&pools[1]["name"], &pools[2]["name"]],
        ["autoscaled-worke", "autoscaled-wor-2"]
    );
    assert!(warns(&result, "`autoscaled-workers-large` is renamed"));
}

#[test]
fn no_autoscaler_is_installed_where_the_source_has_none() {
    let result = version_2(&format!(
        "addons: {{cluster_autoscaler: {{enabled: false}}}}\nworker_node_pools:{}",
        autoscaled("burst", "")
    ));
    assert_eq!(data(&result)["pools"][1]["count"], 0);
    let left = noted(&result, NoteKind::NotCarried);
    assert!(left.contains(&"worker_node_pools[0].autoscaling.max_instances"));
}

#[test]
fn a_cluster_may_have_over_100_servers() {
    let result =
        version_2("worker_node_pools: [{name: many, instance_type: cx33, instance_count: 150}]");
    assert_eq!(cluster(&result).nodes().len(), 153);
}
