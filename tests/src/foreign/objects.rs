//! Add-ons that were installed with `kubectl apply`, cut down to their names and what they need.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_sandbox::Sandbox;
use serde_json::{Value, json};

const SYSTEM: &str = "kube-system";

fn apply(
    sandbox: &Sandbox,
    api_version: &str,
    kind: &str,
    (namespace, name): (&str, &str),
    mut object: Value,
) {
    let root = if api_version == "v1" { "api" } else { "apis" };
    let plural = kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" };
    let mut path = format!("/{root}/{api_version}");
    let fields = object.as_object_mut().unwrap();
    fields.extend([
        ("apiVersion".into(), api_version.into()),
        ("kind".into(), kind.into()),
    ]);
    object["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
        path = format!("{path}/namespaces/{namespace}");
    }
    // kubectl keeps what it applied, though never under a name that Helm would know.
    let applied = object.to_string();
    object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] =
        applied.into();
    let machines = sandbox.machines().unwrap();
    let (status, reply) = machines
        .kubernetes("POST", &format!("{path}/{plural}"), &object)
        .unwrap();
    assert_eq!(status, 201, "{reply}");
}

fn workload(sandbox: &Sandbox, kind: &str, (namespace, name): (&str, &str), pod: &Value) {
    let labels = json!({"app": name});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    apply(
        sandbox,
        "apps/v1",
        kind,
        (namespace, name),
        json!({"spec": spec}),
    );
}

pub(super) fn flannel(sandbox: &Sandbox, pods: &str) {
    let space = "kube-flannel";
    apply(sandbox, "v1", "Namespace", ("", space), json!({}));
    let network = json!({"Network": pods, "EnableNFTables": false, "Backend": {"Type": "vxlan"}});
    let data = json!({"data": {"net-conf.json": network.to_string()}});
    apply(
        sandbox,
        "v1",
        "ConfigMap",
        (space, "kube-flannel-cfg"),
        data,
    );
    let pod = json!({
        "hostNetwork": true, "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        "containers": [{"name": "kube-flannel", "image": "ghcr.io/flannel-io/flannel:v0.27.4"}],
    });
    workload(sandbox, "DaemonSet", (space, "kube-flannel-ds"), &pod);
}

/// Hetzner's cloud controller and CSI driver, with their Secret.
pub(super) fn hetzner_drivers(sandbox: &Sandbox, network: &str, pods: &str) {
    let token = sandbox.variables().remove("HCLOUD_TOKEN");
    let secret = json!({"type": "Opaque", "stringData": {"network": network, "token": token}});
    apply(sandbox, "v1", "Secret", (SYSTEM, "hcloud"), secret);
    let variable = |name, key| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": "hcloud", "key": key}}});

    let name = "hcloud-cloud-controller-manager";
    apply(sandbox, "v1", "ServiceAccount", (SYSTEM, name), json!({}));
    let tolerated = [
        "node.cloudprovider.kubernetes.io/uninitialized",
        "CriticalAddonsOnly",
        "node-role.kubernetes.io/control-plane",
        "node.kubernetes.io/not-ready",
    ];
    let pod = json!({
        "hostNetwork": true, "serviceAccountName": name,
        "tolerations": tolerated.map(|key| json!({"key": key, "operator": "Exists"})),
        "containers": [{
            "name": name, "image": format!("docker.io/hetznercloud/{name}:v1.33.0"),
            "args": ["--cloud-provider=hcloud", "--allocate-node-cidrs=true", format!("--cluster-cidr={pods}")],
            "env": [variable("HCLOUD_TOKEN", "token"), variable("HCLOUD_NETWORK", "network")],
        }],
    });
    workload(sandbox, "Deployment", (SYSTEM, name), &pod);

    let (storage, driver) = ("storage.k8s.io/v1", "csi.hetzner.cloud");
    apply(
        sandbox,
        storage,
        "CSIDriver",
        ("", driver),
        json!({"spec": {"attachRequired": true}}),
    );
    let class = json!({
        "metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": driver, "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true,
    });
    apply(
        sandbox,
        storage,
        "StorageClass",
        ("", "hcloud-volumes"),
        class,
    );
    let containers = json!([{
        "name": "hcloud-csi-driver", "image": "docker.io/hetznercloud/hcloud-csi-driver:v2.21.2",
        "env": [variable("HCLOUD_TOKEN", "token")],
    }]);
    workload(
        sandbox,
        "Deployment",
        (SYSTEM, "hcloud-csi-controller"),
        &json!({"containers": containers}),
    );
    let pod = json!({"containers": containers, "tolerations": [{"operator": "Exists"}]});
    workload(sandbox, "DaemonSet", (SYSTEM, "hcloud-csi-node"), &pod);
}

/// kured, which reboots the nodes for their updates.
pub(super) fn kured(sandbox: &Sandbox) {
    let pod =
        json!({"containers": [{"name": "kured", "image": "ghcr.io/kubereboot/kured:1.20.0"}]});
    workload(sandbox, "DaemonSet", (SYSTEM, "kured"), &pod);
}

/// Helm's record of a release in the namespace of its name, with one Deployment.
pub(super) fn helm_release(sandbox: &Sandbox, name: &str, version: &str, values: &Value) {
    apply(sandbox, "v1", "Namespace", ("", name), json!({}));
    let release = json!({"name": name, "version": 1, "chart": {"metadata": {"name": name, "version": version}}, "config": values});
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    serde_json::to_writer(&mut packer, &release).unwrap();
    let packed = BASE64_STANDARD.encode(packer.finish().unwrap());
    let record = json!({
        "type": "helm.sh/release.v1", "data": {"release": BASE64_STANDARD.encode(packed)},
        "metadata": {"labels": {"owner": "helm", "name": name, "status": "deployed", "version": "1"}},
    });
    apply(
        sandbox,
        "v1",
        "Secret",
        (name, &format!("sh.helm.release.v1.{name}.v1")),
        record,
    );
    workload(
        sandbox,
        "Deployment",
        (name, name),
        &json!({"containers": [{"name": name, "image": format!("{name}:{version}")}]}),
    );
}

/// Rancher's controller, with the plans that stay behind after an upgrade to `version`.
pub(super) fn system_upgrade_controller(sandbox: &Sandbox, version: &str) {
    let (space, name) = ("system-upgrade", "system-upgrade-controller");
    apply(sandbox, "v1", "Namespace", ("", space), json!({}));
    let definition = json!({"spec": {
        "group": "upgrade.cattle.io", "scope": "Namespaced",
        "names": {"kind": "Plan", "plural": "plans"}, "versions": [{"name": "v1"}],
    }});
    apply(
        sandbox,
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        ("", "plans.upgrade.cattle.io"),
        definition,
    );
    let pod = json!({
        "tolerations": [{"key": "CriticalAddonsOnly", "value": "true", "effect": "NoExecute"}],
        "containers": [{"name": name, "image": format!("rancher/{name}:v0.19.2")}],
    });
    workload(sandbox, "Deployment", (space, name), &pod);
    for (role, operator) in [("server", "In"), ("agent", "NotIn")] {
        let nodes = json!({"key": "node-role.kubernetes.io/control-plane", "operator": operator, "values": ["true"]});
        let plan = json!({
            "metadata": {"labels": {"k3s-upgrade": role}},
            "spec": {
                "version": version, "concurrency": 1, "cordon": true,
                "nodeSelector": {"matchExpressions": [nodes]}, "upgrade": {"image": "rancher/k3s-upgrade"},
            },
        });
        apply(
            sandbox,
            "upgrade.cattle.io/v1",
            "Plan",
            (space, &format!("k3s-{role}")),
            plan,
        );
    }
}
