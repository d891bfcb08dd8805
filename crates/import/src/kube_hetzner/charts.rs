//! The network plugin, storage, and the charts that the module installs.

use keelwright_model::releases::addons::Pin;
use keelwright_model::{Chart, Cni, Distribution, KeyPath, Options, Role};
use serde_json::{Value, json};

use super::{ingress, is_enabled, k3s, values};
use crate::outcome::Draft;
use crate::settings::Setting;
use crate::{autoscale, hetzner};

/// A chart of the module's, in the version that its release 3.1 pins.
pub(super) struct Known {
    /// What its variables' names start with.
    pub(super) prefix: &'static str,
    pub(super) name: &'static str,
    pub(super) repository: &'static str,
    pub(super) version: &'static str,
}

const CILIUM: Known = Known {
    prefix: "cilium",
    name: Pin::CILIUM.name,
    repository: "https://helm.cilium.io",
    version: Pin::CILIUM.version,
};
const CERT_MANAGER: Known = Known {
    prefix: "cert_manager",
    name: "cert-manager",
    repository: "https://charts.jetstack.io",
    version: "v1.20.3",
};
const LONGHORN: Known = Known {
    prefix: "longhorn",
    name: "longhorn",
    repository: "https://charts.longhorn.io",
    version: "1.12.0",
};
const SMB: Known = Known {
    prefix: "csi_driver_smb",
    name: "csi-driver-smb",
    repository: "https://raw.githubusercontent.com/kubernetes-csi/csi-driver-smb/master/charts",
    version: "1.20.3",
};
const RANCHER: Known = Known {
    prefix: "rancher",
    name: "rancher",
    repository: "https://releases.rancher.com/server-charts",
    version: "2.14.3",
};

/// Cilium's values that go by the old nodes' links, or by routes that nobody makes now.
const OF_THE_OLD_NETWORK: &[&str] = &[
    "routingMode",
    "tunnel",
    "ipv4NativeRoutingCIDR",
    "autoDirectNodeRoutes",
    "installNoConntrackIptablesRules",
    "devices",
    "kubeProxyReplacement",
];

impl Known {
    pub(super) fn chart(&self, root: &Setting<'_>) -> Chart {
        let mut chart = Chart::default();
        (chart.name, chart.repository) = (self.name.into(), Some(self.repository.into()));
        let stated = root.get(&format!("{}_version", self.prefix)).text();
        let exact = stated.filter(|it| it.trim_start_matches('v').starts_with(char::is_numeric));
        chart.version = exact.unwrap_or_else(|| {
            (root.document).defaulted(&format!("version of the chart {}", self.name), self.version);
            self.version.into()
        });
        chart
    }

    pub(super) fn install(
        &self,
        root: &Setting<'_>,
        mut chart: Chart,
        mut values: Value,
        draft: &mut Draft,
    ) {
        let position = KeyPath::from("addons.charts").index(draft.spec.addons.charts.len());
        (root.get(&format!("{}_version", self.prefix))).becomes(position.key("version"));
        let (document, name) = (root.document, self.name);
        values::Secrets {
            chart: name,
            document,
            draft,
        }
        .refer(&mut values, None);
        if let Value::Object(values) = values {
            chart.values = values;
        }
        draft.spec.addons.charts.push(chart);
    }
}

pub(super) fn convert(root: &Setting<'_>, draft: &mut Draft) {
    network_plugin(root, draft);
    storage(root, draft);
    ingress::convert(root, draft);
    let has_rancher = root.get("enable_rancher").flag() == Some(true);
    if root.get("enable_cert_manager").flag() != Some(false) || has_rancher {
        let values = values::read(
            root,
            CERT_MANAGER.prefix,
            || json!({"crds": {"enabled": true}}),
        );
        CERT_MANAGER.install(root, CERT_MANAGER.chart(root), values, draft);
    }
    if has_rancher {
        rancher(root, draft);
    }
}

fn with_server_options(draft: &mut Draft, change: impl FnOnce(&mut Options)) {
    if let Some(Distribution::K3s(k3s)) = &mut draft.spec.distribution {
        change(&mut k3s.server_options);
    }
}

fn network_plugin(root: &Setting<'_>, draft: &mut Draft) {
    let plugin = root.get("cni_plugin");
    let encryption = root.any("enable_cni_wireguard_encryption", &["enable_wireguard"]);
    match plugin.text().as_deref() {
        Some("cilium") => return cilium(root, &encryption, draft),
        Some("calico") => plugin.give_up("the new cluster has flannel, with k3s's network policies; for Calico, set `addons.cni: none` and list its chart"),
        Some("flannel") | None => {}
        Some(_) => plugin.fail("the module has no such network plugin", "use `flannel`, `cilium` or `calico`"),
    }
    let backend = root.get("flannel_backend");
    let is_encrypted = match backend.text().as_deref() {
        None => encryption.flag() == Some(true),
        Some("vxlan") => false,
        Some("wireguard-native") => true,
        Some(_) => {
            backend.give_up("pod traffic always runs in an overlay");
            encryption.flag() == Some(true)
        }
    };
    if is_encrypted {
        with_server_options(draft, |server| {
            server
                .entry("flannel-backend")
                .or_insert("wireguard-native".into());
        });
    }
}

fn cilium(root: &Setting<'_>, encryption: &Setting<'_>, draft: &mut Draft) {
    draft.spec.addons.cni = Some(Cni::Cilium);
    let is_on = |key: &str| root.get(key).flag() == Some(true);
    let mut values = values::read(root, CILIUM.prefix, || {
        let mut values = json!({});
        if encryption.flag() == Some(true) {
            values["encryption"] = hetzner::cilium_encryption();
        }
        if is_on("cilium_egress_gateway_enabled") {
            values["egressGateway"] = json!({"enabled": true});
            values["bpf"] = json!({"masquerade": true});
        }
        if is_on("cilium_hubble_enabled") {
            values["hubble"] = json!({"relay": {"enabled": true}, "ui": {"enabled": true}});
            if let Some(metrics) = root.get("cilium_hubble_metrics_enabled").take() {
                values["hubble"]["metrics"] = json!({"enabled": metrics});
            }
        }
        values
    });
    encryption.leave("`cilium_values` replaces the values that it would set");
    let mode = root.get("cilium_routing_mode");
    if mode.text().is_some_and(|mode| mode != "tunnel") {
        mode.give_up("pod traffic always runs in an overlay");
    }
    for key in OF_THE_OLD_NETWORK {
        if values
            .as_object_mut()
            .and_then(|it| it.shift_remove(*key))
            .is_some()
        {
            (root.any("cilium_values", &["cilium_merge_values"])).give_up(format!(
                "`{key}`: Keelwright sets up Cilium's links, routing and services"
            ));
        }
    }
    // Without kube-proxy, Cilium reaches the API through the balancer that k3s runs on each node.
    if is_enabled(root, "enable_kube_proxy", "disable_kube_proxy") == Some(false) {
        values::merge(
            &mut values,
            json!({"k8sServiceHost": "127.0.0.1", "k8sServicePort": 6444}),
        );
    }
    if values != json!({}) || root.get("cilium_version").is_set() {
        CILIUM.install(root, CILIUM.chart(root), values, draft);
    }
}

fn storage(root: &Setting<'_>, draft: &mut Draft) {
    let has_driver = is_enabled(root, "enable_hetzner_csi", "disable_hetzner_csi") != Some(false);
    draft.spec.addons.storage = (!has_driver).then_some(false);
    let local = root.get("enable_local_storage");
    match (local.flag() == Some(true), has_driver) {
        (true, true) => local.give_up("Keelwright turns it off beside Hetzner's CSI driver"),
        (false, false) => with_server_options(draft, |it| {
            k3s::add(it, "disable", ["local-storage".into()])
        }),
        _ => {}
    }
    let has_longhorn = root.get("enable_longhorn").flag() == Some(true);
    if root.get("enable_iscsid").flag() == Some(true) || has_longhorn {
        draft.spec.os.packages.push("open-iscsi".into());
    }
    if has_longhorn {
        draft.spec.os.packages.push("nfs-common".into());
        let values = values::read(root, LONGHORN.prefix, || {
            let mut values = json!({
                "defaultSettings": {"defaultDataPath": "/var/longhorn"},
                "persistence": {"defaultClass": !has_driver},
            });
            if autoscale::is_used(&draft.spec) {
                values["defaultSettings"]["kubernetesClusterAutoscalerEnabled"] = true.into();
            }
            if let Some(kind) = root.get("longhorn_fstype").text() {
                values["persistence"]["defaultFsType"] = kind.into();
            }
            if let Some(count) = root.get("longhorn_replica_count").parse::<u32>() {
                values["persistence"]["defaultClassReplicaCount"] = count.into();
            }
            values
        });
        let mut chart = LONGHORN.chart(root);
        chart.repository = root
            .get("longhorn_repository")
            .harmless_texts()
            .pop()
            .or(chart.repository);
        chart.namespace = root
            .get("longhorn_namespace")
            .text()
            .or(Some("longhorn-system".into()));
        LONGHORN.install(root, chart, values, draft);
    }
    if root.get("enable_csi_driver_smb").flag() == Some(true) {
        let mut chart = SMB.chart(root);
        chart.namespace = Some("kube-system".into());
        SMB.install(
            root,
            chart,
            values::read(root, SMB.prefix, || json!({})),
            draft,
        );
    }
}

fn rancher(root: &Setting<'_>, draft: &mut Draft) {
    let values = values::read(root, RANCHER.prefix, || {
        let servers = draft
            .spec
            .pools
            .iter()
            .filter(|it| it.role == Role::ControlPlane);
        let host = root.any(
            "rancher_hostname",
            &["load_balancer_hostname", "lb_hostname"],
        );
        let mut values =
            json!({"hostname": host.required().text(), "replicas": hetzner::fixed_nodes(servers)});
        if let Some(password) = root.get("rancher_bootstrap_password").text() {
            values["bootstrapPassword"] = password.into();
        }
        values
    });
    let mut chart = RANCHER.chart(root);
    let channel = root.get("rancher_install_channel").text();
    chart.repository = Some(format!(
        "{}/{}",
        RANCHER.repository,
        channel.as_deref().unwrap_or("stable")
    ));
    chart.namespace = Some("cattle-system".into());
    RANCHER.install(root, chart, values, draft);
}
