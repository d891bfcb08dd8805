//! kubeadm, the kubelet and containerd, and etcd's HTTP gateway.
//!
//! The files that kubeadm writes are at their real paths, and decide what runs as the real ones
//! do, but hold only the little that the simulation reads back.

mod certificates;
mod config;
mod etcd;
mod flags;
mod joining;
mod node;
mod phases;

use self::config::Config;
pub(super) use self::etcd::{ctr, gateway};
pub(super) use self::node::{kubelet, run_static_pods};
use super::linux::{Arguments, Exit, Failure, Process};

pub(super) const DATABASE: &str = "/var/lib/etcd/member/snap/db";
pub(super) const KUBELET_CREDENTIALS: &str = "/etc/kubernetes/kubelet.conf";
const PKI: &str = "/etc/kubernetes/pki";
const MANIFESTS: &str = "/etc/kubernetes/manifests";

pub(super) fn command(process: &mut Process<'_>, version: &str, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, flags::WITH_VALUES);
    if arguments.operands == ["version"] {
        process.print_line(version);
        return Ok(());
    }
    process.require_root()?;
    let config = match arguments.value(&["config"]) {
        Some(path) => Config::parse(&process.read_text(path)?)?,
        None => flags::config(&arguments, version),
    };
    config.validate()?;
    let ignored = arguments
        .value(&["ignore-preflight-errors"])
        .unwrap_or_default();
    if arguments.operands.first() == Some(&"init") {
        phases::check_external_authority(process, &config)?;
    }
    if matches!(arguments.operands[..], ["init" | "join"] | ["join", _]) {
        process.state.lasts = process.state.delay;
    }
    match arguments.operands[..] {
        ["init"] if !arguments.has(&["config"]) => {
            joining::init(process, &config, version, ignored)?;
            flags::invite(process, arguments.has(&["upload-certs"]))
        }
        ["init"] => joining::init(process, &config, version, ignored),
        ["join"] | ["join", _] => joining::join(process, &config, version, ignored),
        ["reset"] if arguments.has(&["f", "force"]) => joining::reset(
            process,
            arguments.value(&["skip-phases"]).unwrap_or_default(),
        ),
        ["init", "phase", "preflight"] => joining::preflight(process, &config, ignored),
        ["init", "phase", "certs", "apiserver"] => phases::api_certificate(process, &config),
        ["init", "phase", "control-plane", "all"] => phases::control_plane(process, &config),
        ["init", "phase", "etcd", "local"] => phases::etcd(process, &config),
        ["init", "phase", "upload-config", "all"] => phases::upload(process, &config),
        ["init", "phase", "addon", "kube-proxy" | "all"] => phases::add_ons(process, &config),
        ["init", "phase", "mark-control-plane"] => phases::reach_cluster(process).map(drop),
        ["init", "phase", "kubelet-start"] => phases::start_kubelet(process, &config),
        ["upgrade", "apply", target] if arguments.has(&["y", "yes"]) => {
            phases::upgrade_cluster(process, version, target)
        }
        ["certs", "renew", "all"] => certificates::renew(process),
        ["upgrade", "node"] => phases::upgrade_node(process, version),
        ["config", "images", "pull"] => phases::pull_images(process),
        ["config", "images", "list"] => {
            config
                .images()
                .iter()
                .for_each(|image| process.print_line(image));
            Ok(())
        }
        _ => Err(Failure::unsupported(words)),
    }
}

pub(super) fn containerd(process: &mut Process<'_>, version: &str, words: &[String]) -> Exit {
    match words {
        [] if process.is_service => {}
        [flag] if flag == "--version" => process.print_line(format!(
            "containerd github.com/containerd/containerd {version}"
        )),
        _ => return Err(Failure::unsupported(words)),
    }
    Ok(())
}
