//! The kubelet, and the static pods that it runs from their files.

use serde_json::Value;

use super::certificates;
use super::phases::read_kubeconfig;
use super::{KUBELET_CREDENTIALS, MANIFESTS, PKI};
use crate::machines::guest::ApiServer;
use crate::machines::kube::{self, Kubelet};
use crate::machines::linux::{Exit, Failure, Files, Process};
use crate::machines::state::State;
use crate::machines::text::image_tag;
use crate::machines::text::{JsonExt, sha256, yaml};
use crate::machines::tls::{Authority, Clients, Serving};

pub(super) const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub(super) const API_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
pub(super) const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
/// Stands for kube-vip's memory: the kubeconfig that it read when it started.
const VIP_CREDENTIALS: &str = "/run/kube-vip/admin.conf";
/// Holds the certificate's names, one on each line.
pub(super) const API_CERTIFICATE: &str = "/etc/kubernetes/pki/apiserver.crt";

pub(in crate::machines) fn kubelet(
    process: &mut Process<'_>,
    version: &str,
    words: &[String],
) -> Exit {
    match words {
        [] if process.is_service => start(process, version),
        [flag] if flag == "--version" => {
            process.print_line(format!("Kubernetes {version}"));
            Ok(())
        }
        _ => Err(Failure::unsupported(words)),
    }
}

fn start(process: &mut Process<'_>, version: &str) -> Exit {
    let mut kubelet: Kubelet = serde_json::from_slice(&process.read(FLAGS)?)
        .map_err(|_| "failed to parse the kubelet's flags")?;
    require_runtime(process)?;
    kubelet.cluster = read_kubeconfig(&process.read_text(KUBELET_CREDENTIALS)?)?.0;
    kubelet.version = version.to_owned();
    kubelet.own_cni = process
        .linux()?
        .files
        .texts_in("/etc/cni/net.d")
        .next()
        .is_some();
    kubelet.bind(process.guest()?)?;
    if kubelet.fails {
        process.print_line(kube::KUBELET_FAILURE);
    }
    process.state.start_kubelet(process.id, kubelet);
    let credentials = certificates::of_the_kubelet(process);
    process
        .state
        .edit_running(process.id, |running| running.credentials = credentials);
    run_static_pods(process.state, process.id);
    Ok(())
}

pub(super) fn require_runtime(process: &mut Process<'_>) -> Exit {
    let runs = process.guest()?.is_healthy()
        && process.run_quietly(&["systemctl", "is-active", "--quiet", "containerd"]);
    if runs {
        Ok(())
    } else {
        Err("[ERROR CRI]: container runtime is not running".into())
    }
}

/// Makes etcd, the API server and kube-vip follow their files. They outlive a stopped kubelet.
pub(in crate::machines) fn run_static_pods(state: &mut State, id: &str) {
    let Some(guest) = state
        .guests
        .get(id)
        .filter(|guest| guest.running.kubelet.is_some())
    else {
        return;
    };
    let Some(linux) = guest
        .linux()
        .filter(|linux| linux.files.get(KUBELET_CREDENTIALS).is_some())
    else {
        return;
    };
    let files = &linux.files;
    let etcd = linux.etcd_data().filter(|membership| {
        files.get(ETCD_MANIFEST).is_some()
            && state.is_member(membership)
            && !certificates::have_expired(files)
    });
    let api = etcd
        .as_ref()
        .and_then(|membership| api_server(files, &membership.cluster, &guest.boot_id));
    let pods = files
        .texts_in(MANIFESTS)
        .filter(|(name, _)| name.ends_with(".yaml"));
    let vips = pods
        .flat_map(|(_, text)| kube::announced_addresses(&yaml(text).unwrap_or_default()))
        .collect();
    let manifests = files
        .texts_in(MANIFESTS)
        .filter(|(name, _)| name.ends_with(".yaml"));
    let pods: Vec<Value> = manifests.filter_map(|(_, text)| yaml(text).ok()).collect();
    let has_pod = |name, test: fn(&Value) -> bool| {
        pods.iter().any(|it| kube::name_of(it) == name && test(it))
    };
    let serves = !has_pod("kube-apiserver", kube::crashes);
    let api = api.filter(|_| serves);
    let unread = has_pod("kube-vip", |_| true) && files.get(VIP_CREDENTIALS).is_none();
    let unread = files
        .text(super::phases::ADMIN_CREDENTIALS)
        .filter(|_| unread)
        .map(str::to_owned);
    if let Some((credentials, linux)) = unread.and_then(|it| Some((it, state.linux_mut(id)?))) {
        linux
            .files
            .put(VIP_CREDENTIALS, credentials.as_bytes(), 0o600);
    }
    state.edit_running(id, |running| {
        running.pods = pods;
        // A running server keeps the certificate that it has loaded while the file is away.
        let kept = running.api.take().filter(|_| serves && etcd.is_some());
        (running.api, running.etcd, running.vips) = (api.or(kept), etcd, vips);
    });
}

fn api_server(files: &Files, cluster: &str, boot_id: &str) -> Option<ApiServer> {
    let manifest = files.text(API_MANIFEST)?;
    let clients = Clients::Optional(authority(files, "ca")?.certificate);
    let authority = serde_json::from_str(files.text(certificates::API_KEY)?).ok()?;
    Some(ApiServer {
        cluster: cluster.to_owned(),
        version: image_tag(yaml::<Value>(manifest).ok()?["spec"]["containers"][0]["image"].text())
            .to_owned(),
        tls: Serving {
            authority,
            names: files
                .text(API_CERTIFICATE)?
                .lines()
                .map(str::to_owned)
                .collect(),
            clients,
        },
        instance: sha256([manifest, boot_id].concat()),
    })
}

pub(super) fn authority(files: &Files, name: &str) -> Option<Authority> {
    let read = |extension| {
        files
            .text(&format!("{PKI}/{name}.{extension}"))
            .map(str::to_owned)
    };
    Some(Authority {
        certificate: read("crt")?,
        key: read("key")?,
    })
}
