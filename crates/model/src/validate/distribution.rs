//! The `distribution` block, and its counterparts in pools and nodes.

use std::collections::BTreeMap;

use super::findings::Findings;
use super::text;
use crate::releases::{self, STARTER_K3S, STARTER_KUBERNETES, STARTER_TALOS};
use crate::spec::is_unset;
use crate::value::{quoted, suggest};
use crate::{
    ClusterSpec, Cni, Distribution, DistributionKind, K3s, K3sNode, KeyPath, Kubeadm, KubeadmNode,
    OpenShift, Options, Patch, Talos, TalosNode,
};

const DISK_SELECTORS: &[&str] = &[
    "size", "name", "model", "serial", "modalias", "uuid", "wwid", "type", "busPath",
];

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    let Some(distribution) = &spec.distribution else {
        return found.require(
            "distribution",
            &spec.distribution,
            &format!("{{k3s: {{version: {STARTER_K3S}}}}}"),
        );
    };
    let (block, kind) = (KeyPath::from("distribution"), distribution.kind());
    found.only_on(
        |it| it.distributions.contains(&kind),
        &block,
        &[(kind.as_str(), true)],
    );
    let path = block.key(kind.as_str());
    releases::unknown(distribution).for_each(|warning| found.add(warning));
    match distribution {
        Distribution::K3s(settings) => k3s(settings, &path, found),
        Distribution::Talos(settings) => talos(settings, spec.addons.cni, &path, found),
        Distribution::Kubeadm(settings) => kubeadm(settings, &path, found),
        Distribution::OpenShift(settings) => openshift(settings, &path, found),
    }
}

/// The blocks named after distributions in the pool or node at `path`.
pub(super) fn check_blocks(
    k3s: &K3sNode,
    talos: &TalosNode,
    kubeadm: &KubeadmNode,
    path: &KeyPath,
    found: &mut Findings,
) {
    for (kind, is_absent) in [
        (DistributionKind::K3s, is_unset(k3s)),
        (DistributionKind::Talos, is_unset(talos)),
        (DistributionKind::Kubeadm, is_unset(kubeadm)),
    ] {
        if let Some(actual) = found
            .distribution
            .filter(|actual| *actual != kind && !is_absent)
        {
            let cause = format!("these are {kind} settings, but the distribution is {actual}");
            found.error(path.key(kind.as_str()), cause, "remove them");
        }
    }
    options(&k3s.options, &path.key("k3s").key("options"), found);
    talos_node(talos, &path.key("talos"), found);
    arguments(
        &kubeadm.kubelet_args,
        &path.key("kubeadm").key("kubeletArgs"),
        found,
    );
}

fn k3s(k3s: &K3s, path: &KeyPath, found: &mut Findings) {
    let version = &k3s.version;
    found.require(path.key("version"), version, STARTER_K3S);
    if !is_unset(version) && !version.suffix().contains("+k3s") {
        let cause = format!("`{version}` is not the name of a k3s release");
        // The tag of k3s's container image has a hyphen for the plus.
        let written = version.to_string();
        let fix = match written.split_once("-k3s") {
            Some((release, number)) => format!("write `{release}+k3s{number}`"),
            None => {
                let release = written.split('+').next().unwrap_or_default();
                format!("add its k3s number, like `{release}+k3s1`")
            }
        };
        found.error(path.key("version"), cause, fix);
    }
    found.optional_text(path.key("downloadUrl"), &k3s.download_url, &text::URL);
    options(&k3s.options, &path.key("options"), found);
    options(&k3s.server_options, &path.key("serverOptions"), found);
    options(&k3s.agent_options, &path.key("agentOptions"), found);
}

fn options(options: &Options, path: &KeyPath, found: &mut Findings) {
    for name in options.keys() {
        found.text(path.key(name), name, &text::OPTION);
    }
}

fn talos(talos: &Talos, cni: Option<Cni>, path: &KeyPath, found: &mut Findings) {
    found.require(path.key("version"), &talos.version, STARTER_TALOS);
    found.require(
        path.key("kubernetes"),
        &talos.kubernetes,
        STARTER_KUBERNETES,
    );
    found.optional_text(path.key("factoryUrl"), &talos.factory_url, &text::URL);
    found.texts(path.key("cniManifests"), &talos.cni_manifests, &text::URL);
    if !talos.cni_manifests.is_empty() && cni.is_some_and(|cni| cni != Cni::None) {
        let cause = "`cniManifests` already brings a network plugin";
        found.error("addons.cni", cause, "remove this key, or the manifests");
    }
    talos_node(&talos.for_every_node(), path, found);
    patches(&talos.patches, &path.key("patches"), found);
    patches(
        &talos.control_plane_patches,
        &path.key("controlPlanePatches"),
        found,
    );
    patches(&talos.worker_patches, &path.key("workerPatches"), found);
}

fn talos_node(talos: &TalosNode, path: &KeyPath, found: &mut Findings) {
    found.optional_text(path.key("schematic"), &talos.schematic, &text::SCHEMATIC);
    found.texts(path.key("extensions"), &talos.extensions, &text::REFERENCE);
    found.texts(path.key("kernelArgs"), &talos.kernel_args, &text::LINE);
    found.optional_text(path.key("platform"), &talos.platform, &text::NAME);
    found.only_on(
        |it| !it.owns_machines,
        path,
        &[("platform", talos.platform.is_some())],
    );
    if let Some(overlay) = &talos.overlay {
        let path = path.key("overlay");
        found.required_text(path.key("name"), &overlay.name, &text::WORD, "rpi_generic");
        found.required_text(
            path.key("image"),
            &overlay.image,
            &text::REFERENCE,
            "siderolabs/sbc-raspberrypi",
        );
    }
    for part in [
        ("extensions", !talos.extensions.is_empty()),
        ("kernelArgs", !talos.kernel_args.is_empty()),
        ("overlay", talos.overlay.is_some()),
    ] {
        found.exclusive(path, ("schematic", talos.schematic.is_some()), part);
    }
    found.optional_text(
        path.key("installDisk"),
        &talos.install_disk,
        &text::NODE_PATH,
    );
    let selector = &talos.install_disk_selector;
    found.exclusive(
        path,
        ("installDisk", talos.install_disk.is_some()),
        ("installDiskSelector", !selector.is_empty()),
    );
    for key in selector
        .keys()
        .filter(|key| !DISK_SELECTORS.contains(&key.as_str()))
    {
        let cause = format!("unknown key {}", quoted(key));
        found.error(
            path.key("installDiskSelector").key(key),
            cause,
            suggest(key, DISK_SELECTORS),
        );
    }
    patches(&talos.patches, &path.key("patches"), found);
}

fn patches(patches: &[Patch], list: &KeyPath, found: &mut Findings) {
    for (index, patch) in patches.iter().enumerate() {
        if let Patch::File(file) = patch {
            found.text(list.index(index), file, &text::FILE);
        }
    }
}

fn kubeadm(kubeadm: &Kubeadm, path: &KeyPath, found: &mut Findings) {
    let version = &kubeadm.version;
    found.require(path.key("version"), version, STARTER_KUBERNETES);
    if version.suffix().contains('+') {
        let cause = format!("`{version}` is not the name of a Kubernetes release");
        found.error(
            path.key("version"),
            cause,
            "leave out the `+` and what follows",
        );
    }
    found.optional_text(
        path.key("imageRepository"),
        &kubeadm.image_repository,
        &text::REFERENCE,
    );
    found.optional_text(
        path.key("packageRepository"),
        &kubeadm.package_repository,
        &text::URL_PREFIX,
    );
    found.optional_text(
        path.key("controlPlaneEndpoint"),
        &kubeadm.control_plane_endpoint,
        &text::HOST_AND_PORT,
    );
    for (key, given) in [
        ("apiServerArgs", &kubeadm.api_server_args),
        ("controllerManagerArgs", &kubeadm.controller_manager_args),
        ("schedulerArgs", &kubeadm.scheduler_args),
        ("etcdArgs", &kubeadm.etcd_args),
        ("kubeletArgs", &kubeadm.kubelet_args),
    ] {
        arguments(given, &path.key(key), found);
    }
    super::os::files(&kubeadm.files, path, found);
    let mut mounted =
        std::collections::BTreeSet::from_iter(kubeadm.files.iter().map(|it| it.path.as_str()));
    for (index, volume) in kubeadm.volumes.iter().enumerate() {
        let path = path.key("volumes").index(index).key("path");
        found.required_text(&path, &volume.path, &text::NODE_PATH, "/var/log/kubernetes");
        if !mounted.insert(volume.path.trim_end_matches('/')) {
            found.error(path, "this path is listed twice", "remove one");
        }
    }
}

fn arguments(arguments: &BTreeMap<String, String>, path: &KeyPath, found: &mut Findings) {
    for (name, value) in arguments {
        found.text(path.key(name), name, &text::OPTION);
        found.text(path.key(name), value, &text::LINE);
    }
}

fn openshift(openshift: &OpenShift, path: &KeyPath, found: &mut Findings) {
    found.required_text(
        path.key("assets"),
        &openshift.assets,
        &text::FILE,
        "./assets",
    );
    found.required_text(
        path.key("image"),
        &openshift.image,
        &text::IMAGE,
        "https://example.com/rhcos.vhd",
    );
}
