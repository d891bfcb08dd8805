//! The phases of `kubeadm init` that can be run alone, and upgrades.

use serde_json::Value;
use serde_json::json;

use super::config::{CONFIG_MAP, Config};
use super::node::{self, API_CERTIFICATE, API_MANIFEST, ETCD_MANIFEST, FLAGS};
use super::{KUBELET_CREDENTIALS, PKI};
use crate::machines::kube::{self, SYSTEM, Store};
use crate::machines::linux::{Exit, Process};
use crate::machines::text::{JsonExt, minor};

pub(super) const ADMIN_CREDENTIALS: &str = "/etc/kubernetes/admin.conf";
const CLUSTER_INFO: (&str, &str) = ("kube-public", "cluster-info");

/// All that the simulation reads of a kubeconfig: whose it is, and where it leads.
pub(super) fn kubeconfig(cluster: &str, endpoint: &str) -> String {
    format!("cluster: {cluster}\nserver: https://{endpoint}\n")
}

pub(super) fn read_kubeconfig(text: &str) -> Exit<(String, String)> {
    let value = |key: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(key))
            .map(str::to_owned)
    };
    Ok(value("cluster: ")
        .zip(value("server: https://"))
        .ok_or("invalid kubeconfig")?)
}

/// Where `cluster-info` tells a joining node to go on.
pub(super) fn published_endpoint(store: &Store) -> Exit<String> {
    let info = store.get("ConfigMap", CLUSTER_INFO.0, CLUSTER_INFO.1);
    let text = info
        .map(|it| it["data"]["kubeconfig"].text())
        .unwrap_or_default();
    Ok(read_kubeconfig(text)?.1)
}

pub(super) fn publish(process: &mut Process<'_>) -> Exit {
    let cluster = reach_cluster(process)?;
    let text = process.read_text(ADMIN_CREDENTIALS)?
        + &super::certificates::trusting(&process.read_text(&format!("{PKI}/ca.crt"))?);
    let metadata = json!({"namespace": CLUSTER_INFO.0, "name": CLUSTER_INFO.1});
    let info = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"kubeconfig": text}});
    process.state.store(&cluster).put(info);
    Ok(())
}

pub(super) fn put(process: &mut Process<'_>, path: &str, content: &str) -> Exit {
    process
        .linux_mut()?
        .files
        .put(path, content.as_bytes(), 0o600);
    Ok(())
}

pub(super) fn pull_images(process: &mut Process<'_>) -> Exit {
    node::require_runtime(process)?;
    let reachable = process.state.has_egress(process.id);
    if reachable {
        Ok(())
    } else {
        Err("[ERROR ImagePull]: failed to pull image: the registry cannot be reached".into())
    }
}

/// `init` and each of its phases take a CA certificate without its key for an external CA, which
/// must have signed everything already. A worker has just such a certificate.
pub(super) fn check_external_authority(process: &Process<'_>, config: &Config) -> Exit {
    let (files, directory) = (
        &process.linux()?.files,
        config.cluster["certificatesDir"].as_str().unwrap_or(PKI),
    );
    let has = |name| files.get(&format!("{directory}/{name}")).is_some();
    if has("ca.crt") && !has("ca.key") && !has("apiserver.key") {
        return Err("invalid or incomplete external CA: failure loading key for apiserver".into());
    }
    Ok(())
}

/// Keeps a certificate that exists, and fails if that lacks a name.
pub(super) fn api_certificate(process: &mut Process<'_>, config: &Config) -> Exit {
    let names = config.api_names(process)?;
    let files = &process.linux()?.files;
    node::authority(files, "ca").ok_or("couldn't load the certificate authority ca")?;
    let Some(existing) = files.text(API_CERTIFICATE) else {
        super::certificates::sign_for_the_api(process)?;
        return put(process, API_CERTIFICATE, &names.join("\n"));
    };
    match names
        .iter()
        .find(|name| !existing.lines().any(|listed| listed == *name))
    {
        Some(name) => Err(format!(
            "certificate apiserver is invalid: x509: certificate is not valid for {name}"
        )
        .into()),
        None => Ok(()),
    }
}

pub(super) fn control_plane(process: &mut Process<'_>, config: &Config) -> Exit {
    for argument in config.cluster["apiServer"]["extraArgs"].items() {
        if argument["name"] == "encryption-provider-config" && argument["value"] != "" {
            process.read(argument["value"].text())?;
        }
    }
    for volume in config.cluster["apiServer"]["extraVolumes"].items() {
        if volume["pathType"] == "File" {
            process.read(volume["hostPath"].text())?;
        }
    }
    let components = [
        ("kube-apiserver", "apiServer"),
        ("kube-controller-manager", "controllerManager"),
        ("kube-scheduler", "scheduler"),
    ];
    for (name, section) in components {
        let own =
            (section == "apiServer").then(|| "--etcd-servers=https://127.0.0.1:2379".to_owned());
        let flags = own.into_iter().chain(flags(&config.cluster[section]));
        let mut pod = kube::static_pod(name, &config.image(name), flags);
        pod.set(
            &["spec", "volumes"],
            config.cluster[section]["extraVolumes"].clone(),
        );
        put(
            process,
            &format!("{}/{name}.yaml", super::MANIFESTS),
            &pod.to_string(),
        )?;
    }
    Ok(())
}

fn flags(component: &Value) -> impl Iterator<Item = String> {
    let arguments = component["extraArgs"].items().iter();
    arguments.map(|it| format!("--{}={}", it["name"].text(), it["value"].text()))
}

/// A changed manifest restarts etcd.
pub(super) fn etcd(process: &mut Process<'_>, config: &Config) -> Exit {
    let image = format!(
        "{}-for-1.{}",
        config.image("etcd"),
        minor(config.version()).unwrap_or_default()
    );
    let manifest =
        kube::static_pod("etcd", &image, flags(&config.cluster["etcd"]["local"])).to_string();
    if process.linux()?.files.text(ETCD_MANIFEST) != Some(&manifest) {
        process
            .state
            .edit_running(process.id, |running| running.etcd = None);
        process.state.watch(process.id);
        put(process, ETCD_MANIFEST, &manifest)?;
        node::run_static_pods(process.state, process.id);
    }
    Ok(())
}

pub(super) fn start_kubelet(process: &mut Process<'_>, config: &Config) -> Exit {
    let flags = json!(config.kubelet(process)?).to_string();
    put(process, FLAGS, &flags)?;
    let started = process.run_quietly(&["systemctl", "restart", "kubelet"])
        && process.guest()?.running.kubelet.is_some();
    if started {
        Ok(())
    } else {
        Err("[kubelet-check] The kubelet is not healthy".into())
    }
}

/// The cluster that answers at this node's endpoint.
pub(super) fn reach_cluster(process: &mut Process<'_>) -> Exit<String> {
    let text = (process.read_text(ADMIN_CREDENTIALS))
        .or_else(|_| process.read_text(KUBELET_CREDENTIALS))?;
    let (cluster, endpoint) = read_kubeconfig(&text)?;
    let api = process.state.find_api(process.id, &endpoint)?;
    let works = api.cluster == cluster && process.state.has_quorum(&cluster);
    if works {
        Ok(cluster)
    } else {
        Err(format!("the API at {endpoint} is not healthy: context deadline exceeded").into())
    }
}

fn map(name: &str, key: &str, document: &Value) -> Exit<Value> {
    let text = serde_saphyr::to_string(document).map_err(|error| error.to_string())?;
    Ok(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": SYSTEM}, "data": {key: text}}),
    )
}

pub(super) fn upload(process: &mut Process<'_>, config: &Config) -> Exit {
    let cluster = reach_cluster(process)?;
    let store = process.state.store(&cluster);
    store.put(map(CONFIG_MAP, "ClusterConfiguration", &config.cluster)?);
    let mut kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd",
        "clusterDomain": config.cluster["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local"),
        "rotateCertificates": true, "staticPodPath": super::MANIFESTS,
    });
    for (key, value) in config.kubelet.entries() {
        kubelet.set(&[key], value.clone());
    }
    let kubelet = map("kubelet-config", "kubelet", &kubelet)?;
    // An upgrade has no settings of its own, and keeps those that are there.
    match config.kubelet {
        Value::Null => store.create(kubelet),
        _ => drop(store.put(kubelet)),
    }
    Ok(())
}

pub(super) fn add_ons(process: &mut Process<'_>, config: &Config) -> Exit {
    let cluster = reach_cluster(process)?;
    let store = process.state.store(&cluster);
    store.put(kube::coredns(&config.image("coredns/coredns")));
    let mut proxy = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration", "mode": "",
        "clusterCIDR": config.cluster["networking"]["podSubnet"].text(),
    });
    for (key, value) in config.proxy.entries() {
        proxy.set(&[key], value.clone());
    }
    store.put(map("kube-proxy", "config.conf", &proxy)?);
    store.put(kube::daemon_set(
        SYSTEM,
        "kube-proxy",
        &config.image("kube-proxy"),
    ));
    Ok(())
}

/// kubeadm handles its own minor version of Kubernetes, and the one before.
pub(super) fn check_skew(kubeadm: &str, kubernetes: &str) -> Exit {
    match minor(kubeadm).zip(minor(kubernetes)) {
        Some((own, theirs)) if own == theirs || own.checked_sub(1) == Some(theirs) => Ok(()),
        _ => Err(format!("kubeadm {kubeadm} does not support Kubernetes {kubernetes}").into()),
    }
}

fn uploaded(process: &mut Process<'_>, kubeadm: &str) -> Exit<Config> {
    let cluster = reach_cluster(process)?;
    let config = Config::default().with_uploaded(process.state.store(&cluster))?;
    check_skew(kubeadm, config.version()).map(|()| config)
}

pub(super) fn upgrade_cluster(process: &mut Process<'_>, kubeadm: &str, target: &str) -> Exit {
    let mut config = uploaded(process, kubeadm)?;
    if minor(target) != minor(kubeadm) {
        return Err(format!("specified version to upgrade to {target:?} is not of kubeadm's minor release ({kubeadm})").into());
    }
    process.read(API_MANIFEST)?;
    config.cluster.set(&["kubernetesVersion"], target);
    upgrade_static_pods(process, &config)?;
    upload(process, &config)?;
    add_ons(process, &config)
}

pub(super) fn upgrade_node(process: &mut Process<'_>, kubeadm: &str) -> Exit {
    let config = uploaded(process, kubeadm)?;
    if process.linux()?.files.get(API_MANIFEST).is_none() {
        return Ok(());
    }
    upgrade_static_pods(process, &config)
}

fn upgrade_static_pods(process: &mut Process<'_>, config: &Config) -> Exit {
    pull_images(process)?;
    let mut flags = flags(&config.cluster["etcd"]["local"]);
    if minor(config.version()) >= Some(37) && flags.any(|it| it.starts_with("--experimental-")) {
        return Err("fatal error when trying to upgrade the etcd cluster: etcd 3.7 has no experimental flags".into());
    }
    etcd(process, config)?;
    control_plane(process, config)?;
    super::certificates::renew(process)?;
    // Its certificate is renewed with the others.
    let credentials = process.read_text(ADMIN_CREDENTIALS)?;
    put(
        process,
        ADMIN_CREDENTIALS,
        &format!("{credentials}# renewed for {}\n", config.version()),
    )
}
