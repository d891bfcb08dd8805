//! The ingress controller, and the load balancer that its Service orders.

use keelwright_model::{ClusterSpec, Options, Port, Provider, Role, Shorthand};
use serde_json::{Value, json};

use super::charts::Known;
use super::{is_enabled, values};
use crate::outcome::Draft;
use crate::settings::Setting;
use crate::{autoscale, hetzner};

const ANNOTATION: &str = "load-balancer.hetzner.cloud";

const TRAEFIK: Known = Known {
    prefix: "traefik",
    name: "traefik",
    repository: "https://traefik.github.io/charts",
    version: "41.0.1",
};
const NGINX: Known = Known {
    prefix: "nginx",
    name: "ingress-nginx",
    repository: "https://kubernetes.github.io/ingress-nginx",
    version: "4.15.1",
};
const HAPROXY: Known = Known {
    prefix: "haproxy",
    name: "kubernetes-ingress",
    repository: "https://haproxytech.github.io/helm-charts",
    version: "1.52.1",
};

struct Ingress<'a> {
    root: &'a Setting<'a>,
    spec: &'a ClusterSpec,
    /// The first number of its chart's version.
    major: u32,
    /// Whether it is reached at the nodes' own addresses, with no load balancer.
    is_on_nodes: bool,
}

pub(super) fn convert(root: &Setting<'_>, draft: &mut Draft) {
    let klipper = root.get("enable_klipper_metal_lb");
    let is_alone = hetzner::fixed_nodes(&draft.spec.pools) == 1 && !autoscale::is_used(&draft.spec);
    let is_on_nodes = klipper.flag() == Some(true) || is_alone;
    if is_on_nodes {
        klipper.warn("k3s's own load balancer is off beside Hetzner's cloud controller: ports 80 and 443 are open for an ingress controller on the nodes, and any Service of type LoadBalancer orders a billed one");
        // A rule of the file's own for such a port decides who may reach it.
        let rules = root.get("extra_firewall_rules").items();
        let has_rule = |port: &str| {
            let mut rules = rules.iter().map(Setting::peek);
            rules.any(|it| {
                it["direction"] == "in"
                    && it["protocol"] == "tcp"
                    && it["port"].to_string().trim_matches('"') == port
            })
        };
        let ports = ["80", "443"].into_iter().filter(|port| !has_rule(port));
        let ports = Vec::from_iter(ports.flat_map(str::parse::<Port>).map(Shorthand));
        for pool in draft
            .spec
            .pools
            .iter_mut()
            .filter(|it| it.public_ip != Some(false))
        {
            pool.ports.extend(ports.clone());
        }
    }
    let choice = root.get("ingress_controller");
    let name = choice.one_or_implied::<String>("the ingress controller", "traefik");
    let known = match name.as_deref() {
        Some("traefik") => TRAEFIK,
        Some("nginx") => NGINX,
        Some("haproxy") => HAPROXY,
        Some("none" | "custom") | None => return,
        Some(_) => {
            return choice.fail(
                "the module has no such ingress controller",
                "use `traefik`, `nginx`, `haproxy` or `none`",
            );
        }
    };
    let mut chart = known.chart(root);
    // The release and its namespace have the module's names, which other objects may refer to.
    (chart.name, chart.chart) = (known.prefix.into(), Some(known.name.into()));
    let is_system = root.get("ingress_controller_use_system_namespace").flag() == Some(true);
    let namespace = root.get("ingress_target_namespace").text();
    chart.namespace = namespace.or(is_system.then(|| "kube-system".into()));
    let major = chart.version.trim_start_matches('v').split('.').next();
    let ingress = Ingress {
        root,
        spec: &draft.spec,
        major: major.and_then(|it| it.parse().ok()).unwrap_or_default(),
        is_on_nodes,
    };
    let mut values = values::read(root, known.prefix, || match known.prefix {
        "traefik" => ingress.traefik(),
        "nginx" => ingress.nginx(),
        _ => ingress.haproxy(),
    });
    if is_on_nodes {
        values::merge(&mut values, ingress.on_nodes(known.prefix));
    }
    for service in ["/service/annotations", "/controller/service/annotations"] {
        let Some(Value::Object(annotations)) = values.pointer_mut(service) else {
            continue;
        };
        for key in ["name", "id"].map(|key| format!("{ANNOTATION}/{key}")) {
            if annotations.shift_remove(&key).is_some() {
                let [own, more] =
                    ["values", "merge_values"].map(|it| format!("{}_{it}", known.prefix));
                (root.any(&own, &[&more])).give_up(format!(
                    "`{key}`: with it, the new cluster would take the old one's load balancer"
                ));
            }
        }
    }
    known.install(root, chart, values, draft);
}

impl Ingress<'_> {
    fn replicas(&self) -> usize {
        let agents = self.spec.pools.iter().filter(|it| it.role == Role::Worker);
        let stated = self.root.get("ingress_replica_count").parse();
        (stated.filter(|count| *count > 0)).unwrap_or(hetzner::fixed_nodes(agents).clamp(1, 3))
    }

    /// Those who may speak the PROXY protocol: the load balancer, and whoever the list adds.
    fn trusted(&self, list: &str) -> Vec<String> {
        let network = self.spec.network.cidr.iter().map(ToString::to_string);
        network.chain(self.root.get(list).texts()).collect()
    }

    /// Only what differs from the cloud controller's defaults.
    fn service(&self) -> Value {
        let (root, mut annotations) = (self.root, Options::new());
        let mut annotate = |key: &str, value: String| {
            annotations.insert(format!("{ANNOTATION}/{key}"), value.into())
        };
        annotate("uses-proxyprotocol", "true".into());
        let location = root
            .get("load_balancer_location")
            .text()
            .unwrap_or("nbg1".into());
        if self.spec.provider.as_ref().map(Provider::location) != Some(&location) {
            annotate("location", location);
        }
        for (key, usual) in [
            ("type", "lb11"),
            ("algorithm-type", "round_robin"),
            ("health-check-interval", "15s"),
            ("health-check-timeout", "10s"),
            ("health-check-retries", "3"),
        ] {
            let setting = root.get(&format!("load_balancer_{}", key.replace('-', "_")));
            if let Some(value) = setting.text().filter(|value| value != usual) {
                annotate(key, value);
            }
        }
        if let Some(host) = root.any("load_balancer_hostname", &["lb_hostname"]).text() {
            annotate("hostname", host);
        }
        for (key, what) in [
            ("ipv6-disabled", "ipv6"),
            ("disable-public-network", "public_network"),
        ] {
            let [enable, disable] =
                ["enable", "disable"].map(|it| format!("load_balancer_{it}_{what}"));
            if is_enabled(root, &enable, &disable) == Some(false) {
                annotate(key, "true".into());
            }
        }
        json!({"annotations": annotations})
    }

    /// A pod on each node, which listens at the node's own ports.
    fn on_nodes(&self, controller: &str) -> Value {
        let service = json!({"type": "ClusterIP"});
        match controller {
            "traefik" => json!({
                "deployment": {"kind": "DaemonSet"},
                "updateStrategy": {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}},
                "ports": {"web": {"hostPort": 80}, "websecure": {"hostPort": 443}},
                "service": if self.major >= 40 { json!({"spec": service}) } else { service },
            }),
            "nginx" => {
                json!({"controller": {"kind": "DaemonSet", "hostPort": {"enabled": true}, "service": service}})
            }
            _ => {
                json!({"controller": {"kind": "DaemonSet", "daemonset": {"useHostPort": true}, "service": service}})
            }
        }
    }

    fn traefik(&self) -> Value {
        let (root, mut values) = (self.root, json!({}));
        let is_on = |key: &str| root.get(key).flag() != Some(false);
        let mut entry_points = vec!["web".to_owned(), "websecure".to_owned()];
        if is_on("traefik_redirect_to_https") {
            let redirections = json!({"redirections": {"entryPoint": {"to": "websecure", "scheme": "https", "permanent": true}}});
            values["ports"]["web"] = match self.major {
                39.. => json!({"http": redirections}),
                34.. => redirections,
                _ => json!({"redirectTo": {"port": "websecure"}}),
            };
        }
        if let Some(tag) = root.get("traefik_image_tag").text() {
            values["image"] = json!({"tag": tag});
        }
        let arguments = root.get("traefik_additional_options").texts();
        if !arguments.is_empty() {
            values["additionalArguments"] = arguments.into();
        }
        if is_on("traefik_resource_limits") {
            let usual = json!({"requests": {"cpu": "100m", "memory": "50Mi"}, "limits": {"cpu": "300m", "memory": "150Mi"}});
            values["resources"] = root
                .get("traefik_resource_values")
                .take()
                .cloned()
                .unwrap_or(usual);
        }
        if self.is_on_nodes {
            return values;
        }
        for port in root.get("traefik_additional_ports").items() {
            let name = port.get("name").required().text().unwrap_or_default();
            let [inner, outer] =
                ["port", "exposedPort"].map(|key| port.get(key).required().parse::<u16>());
            let protocol = port.get("protocol").text().unwrap_or("TCP".into());
            values["ports"][&name] = json!({"port": inner, "exposedPort": outer, "expose": {"default": true}, "protocol": protocol});
            entry_points.extend((protocol == "TCP").then_some(name));
        }
        let trusted = json!({"trustedIPs": self.trusted("traefik_additional_trusted_ips")});
        for name in entry_points {
            values["ports"][&name]["proxyProtocol"] = trusted.clone();
            values["ports"][&name]["forwardedHeaders"] = trusted.clone();
        }
        values["service"] = self.service();
        let least = self.replicas();
        if is_on("traefik_autoscaling") {
            let most = root
                .get("ingress_max_replica_count")
                .parse()
                .unwrap_or(10)
                .max(least);
            values["autoscaling"] =
                json!({"enabled": true, "minReplicas": least, "maxReplicas": most});
        } else {
            values["deployment"] = json!({"replicas": least});
        }
        if is_on("traefik_pod_disruption_budget") {
            values["podDisruptionBudget"] = json!({"enabled": true, "maxUnavailable": "33%"});
        }
        values
    }

    fn nginx(&self) -> Value {
        let mut controller = json!({
            "watchIngressWithoutClass": true,
            "config": {"use-forwarded-headers": "true", "compute-full-forwarded-for": "true"},
        });
        if !self.is_on_nodes {
            controller["config"]["use-proxy-protocol"] = "true".into();
            controller["replicaCount"] = self.replicas().into();
            controller["service"] = self.service();
        }
        json!({"controller": controller})
    }

    fn haproxy(&self) -> Value {
        let request = |key: &str, usual: &str| self.root.get(key).text().unwrap_or(usual.into());
        let mut controller = json!({
            "ingressClass": null,
            "resources": {"requests": {"cpu": request("haproxy_requests_cpu", "250m"), "memory": request("haproxy_requests_memory", "400Mi")}},
            "config": {"ssl-redirect": "false", "forwarded-for": "true"},
        });
        if !self.is_on_nodes {
            controller["config"]["proxy-protocol"] = self
                .trusted("haproxy_additional_proxy_protocol_ips")
                .join(", ")
                .into();
            controller["replicaCount"] = self.replicas().into();
            controller["service"] = self.service();
            controller["service"]["type"] = "LoadBalancer".into();
            controller["service"]["enablePorts"] =
                json!({"quic": false, "stat": false, "prometheus": false});
        }
        json!({"controller": controller})
    }
}
