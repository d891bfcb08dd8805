//! talhelper's `talconfig.yaml`, onto the `existing` provider. What has no key of Keelwright's
//! becomes a patch, so that nodes keep their configuration.

mod network;
mod node;
mod patches;
mod pools;
mod references;
mod secrets;
mod sops;
mod variables;

use std::net::IpAddr;
use std::path::Path;

use keelwright_model::releases::talos::{fitting_kubernetes, fitting_talos};
use keelwright_model::{
    API_PORT, ClusterSpec, Cni, Distribution, Existing, Patch, Provider, Role, STARTER_TALOS,
    Talos, Vip,
};
use serde_json::{Value, json};
use url::{Host, Url};

use self::node::Node;
use self::patches::Patches;
use self::variables::Variables;
use crate::document::Document;
use crate::outcome::Draft;
use crate::settings::Setting;
use crate::{Error, Options};

pub(crate) const TALOS_PODS: &str = "10.244.0.0/16";
pub(crate) const TALOS_SERVICES: &str = "10.96.0.0/12";

pub(crate) fn read(file: &Path, options: &Options) -> Result<(Document, Draft), Error> {
    let mut document = Document::yaml(file)?;
    let variables = Variables::load(&document, options)?;
    let referring = references::choose(&document, &variables, options);
    referring.fill_document(&mut document);
    document.fail_on_errors()?;
    let secrets = secrets::take_over(&document, &variables, options)?;
    Ok(document.converted(|root| {
        let mut draft = draft(root, &referring, options);
        let (file, recipients) = secrets.unzip();
        draft.spec.secrets.recipients = recipients
            .unwrap_or_else(|| options.recipients.clone())
            .into();
        draft.files.splice(..0, file);
        draft
    }))
}

fn draft(root: &Setting<'_>, variables: &Variables, options: &Options) -> Draft {
    let mut patches = Patches::new(variables);
    let spec = convert(root, options, &mut patches);
    let mut draft = Draft {
        spec,
        files: patches.files,
        origins: patches.origins,
    };
    references::declare(&mut draft, root.document, variables);
    draft
}

/// A version that the source leaves out is one that goes with the other.
pub(crate) fn versions(version: &Setting<'_>, kubernetes: &Setting<'_>) -> Talos {
    let stated = kubernetes.peek().as_str().and_then(|it| it.parse().ok());
    let fitting = stated
        .as_ref()
        .map_or(STARTER_TALOS.to_owned(), fitting_talos);
    let mut talos = Talos::default();
    talos.version = version.or_default("distribution.talos.version", &fitting);
    let fitting = fitting_kubernetes(&talos.version);
    talos.kubernetes = kubernetes.or_default("distribution.talos.kubernetes", &fitting);
    talos
}

fn convert(root: &Setting<'_>, options: &Options, patches: &mut Patches<'_>) -> ClusterSpec {
    let mut talos = versions(&root.get("talosVersion"), &root.get("kubernetesVersion"));
    for version in ["talosVersion", "kubernetesVersion"].map(|key| root.get(key)) {
        if !version.is_set() {
            version.warn("talhelper's default changes with its releases: write the version that the nodes run into the cluster file, or `apply` changes it");
        }
    }
    talos.factory_url = root.get("imageFactory.registryURL").text().map(|host| {
        let protocol = root.get("imageFactory.protocol").text();
        format!("{}://{host}", protocol.as_deref().unwrap_or("https"))
    });
    let written_name = root
        .get("clusterName")
        .required()
        .text()
        .unwrap_or_default();
    root.get("clusterName").becomes("name".into());
    let own_name = || root.get("clusterName").as_name(written_name.clone());
    let name = options.name.clone().unwrap_or_else(own_name);
    let mut spec = ClusterSpec::new(
        name,
        Provider::Existing(Existing::default()),
        Distribution::Talos(Talos::default()),
    );
    let nodes: Vec<Node<'_>> = root
        .get("nodes")
        .required()
        .items()
        .into_iter()
        .map(|own| Node::new(root, own))
        .collect();
    spec.network.nameservers = shared_nameservers(root, &nodes).into();
    let hoisted: &[&str] = if spec.network.nameservers.is_empty() {
        &[]
    } else {
        &["nameservers"]
    };
    spec.pools = pools::pools(
        &nodes,
        &mut pools::Context {
            root,
            version: &talos.version,
            hoisted,
            patches,
        },
    );
    ranges(root, &mut spec);

    let mut everywhere = Value::Null;
    if let Some(endpoint) = endpoint(root, &nodes, patches, &mut spec) {
        everywhere["cluster"]["controlPlane"]["endpoint"] = endpoint.into();
    }
    if written_name != spec.name {
        everywhere["cluster"]["clusterName"] = written_name.into();
    }
    if let Some(names) = root.get("additionalMachineCertSans").take() {
        everywhere["machine"]["certSANs"] = names.clone();
    }
    cni(&root.get("cniConfig"), &mut spec, &mut talos);
    talos.patches = inline(everywhere);
    talos.control_plane_patches = control_plane_patches(root, &mut spec, patches);
    spec.distribution = Some(Distribution::Talos(talos));
    spec
}

fn inline(patch: Value) -> Vec<Patch> {
    (!patch.is_null())
        .then_some(Patch::Inline(patch))
        .into_iter()
        .collect()
}

/// The servers that all nodes name, unless other settings of the resolver lie beside them.
fn shared_nameservers(root: &Setting<'_>, nodes: &[Node<'_>]) -> Vec<IpAddr> {
    let Some(first) = nodes.first().map(|node| node.get("nameservers")) else {
        return Vec::new();
    };
    let agrees = |node: &Node<'_>| {
        node.get("nameservers").peek() == first.peek() && !node.get("disableSearchDomain").is_set()
    };
    let is_patch = |text: &str| text.starts_with('@') || text.contains("nameservers");
    let may_be_patched = root.leaves().iter().any(|leaf| {
        let is_listed = || leaf.path().to_string().contains("patches[");
        let text = leaf.peek().as_str().unwrap_or_default();
        is_patch(text) || (patches::names_a_file(text) && is_listed())
    });
    if may_be_patched || !nodes.iter().all(agrees) {
        return Vec::new();
    }
    nodes
        .iter()
        .fold(Vec::new(), |_, node| node.get("nameservers").parse_all())
}

/// A running cluster's ranges must not move, so Talos's defaults count as stated.
fn ranges(root: &Setting<'_>, spec: &mut ClusterSpec) {
    spec.network.pods = root
        .get("clusterPodNets")
        .or_implied("network.pods", TALOS_PODS)
        .into();
    spec.network.services = root
        .get("clusterSvcNets")
        .or_implied("network.services", TALOS_SERVICES)
        .into();
    spec.network.cluster_domain = root.get("domain").text();
}

/// Sets `api` and the nodes' range. Returns the endpoint if nodes must be told it by a patch:
/// it is also the issuer of service account tokens, so it must not change.
fn endpoint(
    root: &Setting<'_>,
    nodes: &[Node<'_>],
    patches: &Patches<'_>,
    spec: &mut ClusterSpec,
) -> Option<String> {
    let setting = root.get("endpoint").required();
    let url: Url = setting.parse()?;
    let address: Option<IpAddr> = match url.host() {
        Some(Host::Ipv4(address)) => Some(address.into()),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    let listed = spec.pools.iter().flat_map(|pool| &pool.nodes);
    let mut pins: Vec<IpAddr> = listed.flat_map(|node| node.addresses.to_vec()).collect();
    let is_announced = |address: &IpAddr| {
        let announces = |text: &str| {
            text.contains(&address.to_string())
                && (text.contains("vip:") || text.contains("VIPConfig"))
        };
        !pins.contains(address) && patches.files.iter().any(|file| announces(&file.text))
    };
    let vip = network::vip(nodes).or(address.filter(is_announced));
    pins.extend(vip);
    network::describe(nodes, &pins, &mut spec.network);
    spec.api.vip = vip.map(Vip::Address);
    spec.api.sans = root.get("additionalApiServerCertSans").texts().into();
    let is_vip = vip.is_some() && address == vip;
    if !is_vip {
        spec.api.host = address
            .map(|address| address.to_string())
            .or(url.host_str().map(str::to_owned));
    }
    if url.port() != Some(API_PORT) {
        setting.warn("nodes keep this port, but Keelwright and its kubeconfig use 6443");
    }
    (!is_vip || url.port() != Some(API_PORT)).then(|| setting.text())?
}

fn cni(config: &Setting<'_>, spec: &mut ClusterSpec, talos: &mut Talos) {
    let name = config.get("name");
    match name.text().as_deref() {
        None | Some("flannel") => {}
        Some("none") => spec.addons.cni = Some(Cni::None),
        Some("custom") => talos.cni_manifests = config.get("urls").required().texts(),
        Some(_) => name.fail(
            "Talos has no such network plugin",
            "use `flannel`, `custom` or `none`",
        ),
    }
}

fn control_plane_patches(
    root: &Setting<'_>,
    spec: &mut ClusterSpec,
    patches: &mut Patches<'_>,
) -> Vec<Patch> {
    let mut settings = Value::Null;
    let switches = ["allowSchedulingOnControlPlanes", "allowSchedulingOnMasters"]
        .map(|key| root.get(key).flag());
    let takes_workloads = switches.contains(&Some(true));
    let has_workers = spec.pools.iter().any(|pool| pool.role == Role::Worker);
    if takes_workloads && has_workers {
        let control = spec
            .pools
            .iter_mut()
            .filter(|it| it.role == Role::ControlPlane);
        control.for_each(|pool| pool.schedulable = Some(true));
    } else if !takes_workloads && !has_workers {
        // `schedulable` cannot say that no node takes any.
        settings["cluster"]["allowSchedulingOnControlPlanes"] = false.into();
    }
    if let Some(flannel) = root.get("cniConfig.flannel").take() {
        settings["cluster"]["network"]["cni"] = json!({"name": "flannel", "flannel": flannel});
    }
    let mut listed = inline(settings);
    let manifests = root.get("inlineManifests");
    if manifests.is_set() {
        let manifest = |item: &Setting<'_>| json!({"name": item.get("name").required().text(), "contents": patches.contents(item, "contents")});
        let (all, is_secret) = root
            .document
            .apart(|| manifests.items().iter().map(manifest).collect::<Value>());
        let patch = json!({"cluster": {"inlineManifests": all}});
        listed.extend(patches.of_documents(&manifests, "inline-manifests", &[patch], is_secret));
    }
    listed
}
