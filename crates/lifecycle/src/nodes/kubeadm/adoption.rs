//! A cluster that someone has made with kubeadm, which keeps its settings in the cluster.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use async_trait::async_trait;
use keelwright_model::references::may_hold_credential;
use keelwright_model::{API_PORT, Cni, Node};
use keelwright_pki::Secrets;
use keelwright_render::kubeadm::encryption::ARGUMENT;
use serde_json::{Value, json};

use super::Kubeadm;
use super::reconfigure::stored;
use crate::Result;
use crate::kube::Kube;
use crate::nodes::adoption::{Adopter, Findings, ensure_member, named_file, texts};
use crate::reach::{Context, Host, Machine};

const KEY: &str = "distribution.kubeadm";
const PKI: &str = "/etc/kubernetes/pki";
const COMPONENTS: [(&str, &str); 4] = [
    ("/apiServer", "apiServerArgs"),
    ("/controllerManager", "controllerManagerArgs"),
    ("/scheduler", "schedulerArgs"),
    ("/etcd/local", "etcdArgs"),
];
/// What the cluster file has no key for, each with the value that does no harm.
const FIXED: [(&str, Option<&str>); 6] = [
    ("/certificatesDir", Some(PKI)),
    ("/etcd/local/dataDir", Some("/var/lib/etcd")),
    ("/etcd/external", None),
    ("/etcd/local/imageTag", None),
    ("/dns/imageTag", None),
    ("/proxy/disabled", None),
];
/// kubeadm, or we, set these for every kubelet.
const USUAL_FLAGS: [&str; 5] = [
    "container-runtime-endpoint",
    "hostname-override",
    "node-ip",
    "pod-infra-container-image",
    "register-with-taints",
];

#[async_trait]
impl Adopter for Kubeadm {
    async fn read_secrets(&self, cx: &Context, server: &Machine) -> Result<Secrets> {
        Ok(Secrets::from_kubeadm(
            texts(&cx.host(server).await?, PKI, Secrets::KUBEADM_FILES).await?,
        )?)
    }

    async fn survey(&self, cx: &Context, api: &Kube<'_>, found: &mut Findings) -> Result<()> {
        let config: Value = stored(api, "kubeadm-config", "ClusterConfiguration").await?;
        let text = |pointer| {
            config
                .pointer(pointer)
                .and_then(Value::as_str)
                .filter(|it| !it.is_empty())
        };
        for (pointer, usual) in FIXED {
            if config.pointer(pointer).is_some_and(|it| {
                !it.is_null() && *it != false && it.as_str().is_none_or(|it| Some(it) != usual)
            }) {
                found.refuse(
                    KEY,
                    format!(
                        "kubeadm's configuration sets {}, which a cluster file cannot",
                        pointer[1..].replace('/', ".")
                    ),
                    "go back to kubeadm's default first",
                );
            }
        }
        let kubelet: Value = stored(api, "kubelet-config", "kubelet").await?;
        if kubelet["cgroupDriver"] == "cgroupfs" {
            found.refuse(
                KEY,
                "the kubelets use the cgroupfs driver, and new nodes would not".to_owned(),
                "move them to the systemd driver first",
            );
        }
        for (key, pointer) in [
            ("pods", "/networking/podSubnet"),
            ("services", "/networking/serviceSubnet"),
            ("clusterDomain", "/networking/dnsDomain"),
        ] {
            match text(pointer) {
                Some(value) => {
                    found.fact(&format!("network.{key}"), Vec::from_iter(value.split(',')))
                }
                None if key == "pods" && cx.cluster().network().pods.is_empty() => {
                    found.refuse(
                        "network.pods",
                        "kubeadm was not told the pods' range".to_owned(),
                        "write the one that your network plugin uses",
                    );
                }
                None => {}
            }
        }
        if kubelet["clusterDNS"].is_array() {
            found.fact("network.clusterDns", &kubelet["clusterDNS"]);
        }
        found.fact("addons.cni", Cni::None);
        if let Some(repository) = text("/imageRepository").filter(|it| *it != "registry.k8s.io") {
            found.fact(&format!("{KEY}.imageRepository"), repository);
        }
        *found.setting("api.sans") = config["apiServer"]["certSANs"].clone();
        if let Some(stated) = text("/controlPlaneEndpoint") {
            endpoint(cx, stated, found);
        }
        self.components(&config, &cx.host(api.server()).await?, found)
            .await
    }

    async fn carry_over(&self, cx: &Context, found: &mut Findings) -> Result<()> {
        const ARGUMENTS: &str = "kubeadm.kubeletArgs";
        let cluster = cx.cluster();
        for node in cluster.nodes() {
            *found.of_node(&node.name, ARGUMENTS) =
                json!(kubelet_arguments(cx, node, &self.settings.api_server_args, found).await?);
        }
        let shared = found.shared_by(cluster.nodes().iter(), ARGUMENTS, |name| {
            name != "node-labels"
        });
        *found.setting(&format!("{KEY}.kubeletArgs")) = shared.into();
        found.gather_in_pools(cluster, ARGUMENTS, |_| true);
        Ok(())
    }
}

impl Kubeadm {
    /// The arguments of the control plane's pods, and the files and folders that those name.
    async fn components(&self, config: &Value, host: &Host, found: &mut Findings) -> Result<()> {
        let (stated, files_key) = (json!(self.settings), format!("{KEY}.files"));
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        for (pointer, key) in COMPONENTS {
            let component = config.pointer(pointer).unwrap_or(&Value::Null);
            let arguments = arguments(&component["extraArgs"]);
            for (name, value) in &arguments {
                if stated[key].get(name).is_none()
                    && !value.starts_with('/')
                    && may_hold_credential(&format!("{name} {value}"))
                    && !matches!(&**value, "true" | "false")
                {
                    found.refuse(
                        &*format!("{KEY}.{key}"),
                        format!(
                            "the argument `{name}` may hold a credential, and so is not copied"
                        ),
                        "state it here",
                    );
                }
                files.extend(
                    named_file(host, name, value, &self.settings.files, &files_key, found).await?,
                );
                found.fact(&format!("{KEY}.{key}.{name}"), value);
            }
            for name in stated[key]
                .as_object()
                .into_iter()
                .flat_map(|it| it.keys())
                .filter(|it| !arguments.contains_key(*it))
            {
                found.refuse(
                    &*format!("{KEY}.{key}.{name}"),
                    "the cluster runs without this argument".to_owned(),
                    "add it after the adoption",
                );
            }
            if component["extraEnvs"]
                .as_array()
                .is_some_and(|it| !it.is_empty())
            {
                found.refuse(KEY, format!("kubeadm's configuration has `extraEnvs` for {}, which a cluster file cannot", &pointer[1..]), "remove them first");
            }
            for volume in component["extraVolumes"].as_array().into_iter().flatten() {
                let path = volume["hostPath"].as_str().unwrap_or_default();
                if volume["mountPath"] != path {
                    found.refuse(KEY, format!("{path} is mounted into a pod at another path, which a cluster file cannot say"), "mount it at its own path first");
                } else if host.holds(&["test", "-d", path]).await? {
                    folders.push(json!({"path": path, "readOnly": volume["readOnly"] == true}));
                }
            }
        }
        if config["featureGates"]
            .as_object()
            .is_some_and(|it| !it.is_empty())
        {
            found.refuse(
                KEY,
                "kubeadm's configuration has `featureGates`, which a cluster file cannot"
                    .to_owned(),
                "remove them first",
            );
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        files.dedup();
        folders.sort_by_key(Value::to_string);
        folders.dedup_by(|one, other| one["path"] == other["path"]);
        *found.setting(&files_key) = json!(files);
        *found.setting(&format!("{KEY}.volumes")) = folders.into();
        if !arguments(&config["apiServer"]["extraArgs"]).contains_key(ARGUMENT) {
            found.fact(&format!("{KEY}.encryptSecrets"), false);
            found.located.differs(
                "Secrets lie in etcd as plain text",
                "remove `encryptSecrets` from the adopted settings",
            );
        }
        Ok(())
    }
}

/// They are a mapping until `v1beta3`, and a list from `v1beta4` on.
fn arguments(stated: &Value) -> BTreeMap<String, String> {
    let listed = stated
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| Some((it["name"].as_str()?, &it["value"])));
    let mapped = stated
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.as_str(), value));
    listed
        .chain(mapped)
        .map(|(name, value)| {
            (
                name.to_owned(),
                value.as_str().unwrap_or_default().to_owned(),
            )
        })
        .collect()
}

fn endpoint(cx: &Context, stated: &str, found: &mut Findings) {
    let endpoint = match (stated.parse::<IpAddr>(), stated.contains(':')) {
        (Ok(address), _) => SocketAddr::new(address, API_PORT).to_string(),
        (_, false) => format!("{stated}:{API_PORT}"),
        (_, true) => stated.to_owned(),
    };
    let servers = cx.control_planes();
    let holder = servers
        .iter()
        .find(|it| SocketAddr::new(it.address, API_PORT).to_string() == endpoint);
    // That is what we choose for a single control plane.
    if holder.is_some() && servers.len() == 1 {
        return;
    }
    found.fact(&format!("{KEY}.controlPlaneEndpoint"), &endpoint);
    let what = match holder {
        Some(server) => format!(
            "every node finds the API through {} alone, which therefore cannot be replaced",
            server.name
        ),
        None => format!(
            "nodes find the API at {endpoint}, which stays yours to provide and to point at new control planes"
        ),
    };
    found.located.differs(
        what,
        "remove `controlPlaneEndpoint` from the adopted settings",
    );
}

/// How the flags begin that kubeadm gives every API server.
const KUBEADMS_OWN: [&str; 21] = [
    "advertise-address",
    "allow-privileged",
    "authorization-mode",
    "client-ca-file",
    "enable-admission-plugins",
    "enable-bootstrap-token-auth",
    "etcd-cafile",
    "etcd-certfile",
    "etcd-keyfile",
    "etcd-servers",
    "kubelet-client-",
    "kubelet-preferred-address-types",
    "proxy-client-",
    "requestheader-",
    "secure-port",
    "service-account-issuer",
    "service-account-key-file",
    "service-account-signing-key-file",
    "service-cluster-ip-range",
    "tls-cert-file",
    "tls-private-key-file",
];

/// Those that the cluster file lacks.
async fn kubelet_arguments(
    cx: &Context,
    node: &Node,
    api_server_args: &BTreeMap<String, String>,
    found: &mut Findings,
) -> Result<BTreeMap<String, String>> {
    let (machine, name) = (cx.machine(&node.name)?, &node.name);
    let host = cx.host(&machine).await?;
    ensure_member(cx, &host, &format!("{PKI}/ca.crt")).await?;
    if node.is_control_plane() {
        let manifest = host
            .answer(&["cat", "/etc/kubernetes/manifests/kube-apiserver.yaml"])
            .await?
            .unwrap_or_default();
        let is_stated = |flag: &str| api_server_args.contains_key(flag);
        let flags = manifest
            .split("--")
            .filter_map(|it| Some(it.split_once('=')?.0));
        let flags = flags.filter(|it| it.bytes().all(|it| it.is_ascii_lowercase() || it == b'-'));
        for flag in
            flags.filter(|it| !is_stated(it) && !KUBEADMS_OWN.iter().any(|own| it.starts_with(own)))
        {
            found.refuse(
                &node.path,
                format!("the API server of {name} has `--{flag}` only in its manifest, which an upgrade writes anew"),
                "add it to `apiServer.extraArgs` in the ConfigMap kubeadm-config, and its files to `extraVolumes`",
            );
        }
        let advertised = manifest
            .split("--advertise-address=")
            .nth(1)
            .and_then(|it| it.split(['\n', '"']).next()?.trim().parse::<IpAddr>().ok());
        if let Some(address) = advertised.filter(|it| *it != machine.address) {
            found.refuse(
                node.path.key("addresses"),
                format!("the API server of {name} advertises {address}"),
                "write that, and the address at which you reach it as `reachAt`",
            );
        }
    }
    let text = host
        .answer(&["cat", "/var/lib/kubelet/kubeadm-flags.env"])
        .await?
        .unwrap_or_default();
    let words = text
        .trim()
        .trim_start_matches("KUBELET_KUBEADM_ARGS=")
        .trim_matches('"')
        .split_whitespace();
    let flags = words.filter_map(|it| it.strip_prefix("--")?.split_once('='));
    let mut flags =
        BTreeMap::from_iter(flags.map(|(flag, value)| (flag.to_owned(), value.to_owned())));
    let instance = host
        .answer(&["cat", "/var/lib/kubelet/instance-config.yaml"])
        .await?;
    if flags
        .get("container-runtime-endpoint")
        .or(instance.as_ref())
        .is_some_and(|it| !it.contains("containerd"))
    {
        found.refuse(
            &node.path,
            format!("the container runtime of {name} is not containerd"),
            "move the node to containerd first",
        );
    }
    for flag in node
        .kubeadm
        .kubelet_args
        .iter()
        .filter(|(flag, value)| flags.get(*flag) != Some(value))
        .map(|it| it.0)
    {
        found.refuse(
            &node.path,
            format!("the kubelet of {name} does not run with the file's `{flag}`"),
            "state it after the adoption",
        );
    }
    flags.retain(|flag, _| {
        !USUAL_FLAGS.contains(&flag.as_str()) && !node.kubeadm.kubelet_args.contains_key(flag)
    });
    Ok(flags)
}
