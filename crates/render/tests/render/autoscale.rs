use keelwright_render::autoscale::digest;

use crate::site::{HETZNER, KUBEADM, PROXMOX, Site};

const TALOS: &str = "distribution: {talos: {version: v1.13.3, kubernetes: v1.34.3}}";
const K3S: &str = "distribution: {k3s: {version: v1.34.10+k3s1}}";

fn pools(more: &str) -> String {
    format!(
        "pools: [{{name: control, role: controlPlane, count: 1, machine: {{type: cx23}}}}, {{name: burst, machine: {{type: cx33}}, {more}}}]"
    )
}

#[test]
fn user_data_holds_a_workers_credential_and_no_other() {
    for distribution in [K3S, KUBEADM, TALOS] {
        let site = Site::new(&[HETZNER, distribution, &pools("autoscale: {max: 3}")]).built();
        let (user_data, secrets) = (site.text("pools/burst/user-data"), site.secrets());
        let stored = secrets.to_yaml().unwrap();
        let mut held = Vec::new();
        find(
            &serde_saphyr::from_str(stored.expose()).unwrap(),
            "",
            &user_data,
            &mut held,
        );
        held.retain(|path| !path.ends_with("crt") && !path.ends_with("certificate"));
        let allowed: &[&str] = match distribution {
            K3S => &["/distribution/k3s/agentPassword"],
            // Its token is derived, and tells nothing of what is stored.
            KUBEADM => &[],
            // The first two are for Talos's discovery service, and every worker has them.
            _ => &[
                "/distribution/talos/clusterId",
                "/distribution/talos/clusterSecret",
                "/distribution/talos/bootstrapToken",
                "/distribution/talos/trustdToken",
            ],
        };
        assert_eq!(held, allowed, "{distribution}");
        assert!(!user_data.contains("PRIVATE KEY"));
        assert!(user_data.contains("169.254.169.254/32") && user_data.contains("prohibit"));
    }
}

/// The paths of the stored texts that `user_data` holds.
fn find(value: &serde_json::Value, path: &str, user_data: &str, held: &mut Vec<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        find(inner, &format!("{path}/{key}"), user_data, held);
    }
    if value
        .as_str()
        .is_some_and(|it| it.len() > 15 && user_data.contains(it))
    {
        held.push(path.to_owned());
    }
}

#[test]
fn only_what_a_node_boots_with_replaces_it() {
    for distribution in [K3S, KUBEADM, TALOS] {
        let site = Site::new(&[HETZNER, distribution, &pools("autoscale: {max: 3}")]).built();
        let of =
            |site: &Site| digest(site.inputs(), site.cluster.templates().next().unwrap()).unwrap();
        let after = |edit: &str| of(&site.edited(&[HETZNER, distribution, &pools(edit)]));
        assert_eq!(
            after("autoscale: {min: 2, max: 9}, maxUnavailable: 2, ports: [80]"),
            of(&site)
        );
        for edit in [
            "labels: {a: b}",
            "taints: ['a:NoSchedule']",
            "location: fsn1",
        ] {
            assert_ne!(
                after(&format!("autoscale: {{max: 3}}, {edit}")),
                of(&site),
                "{distribution}: {edit}"
            );
        }
    }
}

#[test]
fn what_cannot_be_autoscaled_is_refused_with_the_reason() {
    let refusal = |parts: &[&str]| Site::try_cluster(parts).unwrap_err().to_string();
    let on_proxmox = "pools: [{name: control, role: controlPlane, count: 1}, {name: burst, autoscale: {max: 3}}]";
    assert!(refusal(&[PROXMOX, on_proxmox]).contains("no driver for Proxmox"));
    for (more, reason) in [
        ("autoscale: {min: 4, max: 3}", "autoscale.min"),
        ("autoscale: {max: 3}, count: 2", "count"),
        ("autoscale: {max: 3}, role: controlPlane", "etcd"),
        (
            "autoscale: {max: 3}, location: [nbg1, fsn1]",
            "one location",
        ),
        (
            "autoscale: {max: 3}, volumes: [{name: data, size: 10GiB}]",
            "no lasting name",
        ),
        (
            "autoscale: {max: 3}, labels: {node-role.kubernetes.io/web: ''}",
            "labels itself",
        ),
    ] {
        let said = refusal(&[HETZNER, &pools(more)]);
        assert!(said.contains(reason), "{said}");
    }
    let old = Site::new(&[
        HETZNER,
        "distribution: {kubeadm: {version: v1.33.3}}",
        &pools("autoscale: {max: 3}"),
    ]);
    assert_eq!(old.refused_keys(), ["pools[1].autoscale"]);
}
