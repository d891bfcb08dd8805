//! Which image a node boots and is upgraded with.

use keelwright_model::{Node, Talos};

use super::groups::{self, GPU, STORAGE};
use super::schematic::{Overlay, Schematic};

const PUBLIC_FACTORY: &str = "https://factory.talos.dev";

/// A node's image at the Image Factory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Image {
    /// The schematic's id.
    pub schematic_id: String,
    /// The schematic, which the factory must be given before it knows the id. `None` when the
    /// cluster file names the id itself.
    pub schematic: Option<String>,
    /// Where the provider's disk image is. Existing machines have none.
    pub disk_url: Option<String>,
    /// What a provider calls that disk image, which differs for each that it may be given.
    pub disk_id: String,
    /// The container image that installs or upgrades to it.
    pub installer: String,
}

impl Image {
    /// The image for `node`, with the extensions that its tags bring.
    pub fn of(talos: &Talos, node: &Node) -> Self {
        Self::after(None, talos, node)
    }

    /// The same for a machine that may have `booted` another platform's image than its provider's.
    pub(super) fn after(booted: Option<&str>, talos: &Talos, node: &Node) -> Self {
        let schematic = node
            .talos
            .schematic
            .is_none()
            .then(|| schematic(talos, node));
        let given = node.talos.schematic.clone();
        let id = schematic
            .as_ref()
            .map(Schematic::id)
            .or(given)
            .unwrap_or_default();
        let platform = node.talos.platform.as_deref().or(booted);
        let platform = platform.unwrap_or(node.platform.talos_platform);
        let (factory, version) = (factory_url(talos), &talos.version);
        let registry = factory.split_once("://").map_or(factory, |(_, host)| host);
        let architecture = node.machine.architecture().as_str();
        let variant = if node.talos.secure_boot == Some(true) {
            "-secureboot"
        } else {
            ""
        };
        Self {
            disk_id: format!("talos-{version}-{id:.16}-{architecture}"),
            disk_url: node.platform.talos_image.map(|format| {
                format!(
                    "{factory}/image/{id}/{version}/{platform}-{architecture}{variant}.{format}"
                )
            }),
            installer: format!("{registry}/{platform}-installer{variant}/{id}:{version}"),
            schematic: schematic.as_ref().map(Schematic::canonical),
            schematic_id: id,
        }
    }
}

/// The Image Factory's URL, without a final slash.
pub fn factory_url(talos: &Talos) -> &str {
    talos
        .factory_url
        .as_deref()
        .unwrap_or(PUBLIC_FACTORY)
        .trim_end_matches('/')
}

pub(super) fn schematic(talos: &Talos, node: &Node) -> Schematic {
    let mut extensions = node.talos.extensions.clone();
    if node.has_tag(STORAGE) {
        extensions.extend(groups::STORAGE_EXTENSIONS.map(String::from));
    }
    if node.has_tag(GPU) {
        extensions.extend(groups::gpu_extensions(talos.nvidia_branch, &extensions));
    }
    // The factory hashes the list as given; sorted, its order in the file causes no upgrade.
    extensions.sort();
    extensions.dedup();
    let overlay = node.talos.overlay.as_ref();
    Schematic {
        overlay: overlay.map(|it| Overlay {
            image: it.image.clone(),
            name: it.name.clone(),
        }),
        kernel_arguments: node.talos.kernel_args.clone(),
        extensions,
    }
}
