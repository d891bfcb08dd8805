#![doc = include_str!("../README.md")]

mod autoscale;
mod backups;
mod document;
mod hcl;
mod hcl_variables;
mod hcloud_k3s;
mod hetzner;
mod hetzner_k3s;
mod kube_hetzner;
mod limits;
mod outcome;
mod plain;
mod proxmox_talos;
mod registries;
mod secret_tracker;
mod settings;
mod talhelper;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use keelwright_model::Cidr;

use crate::document::Document;
use crate::hcl_variables::Variables;
pub use crate::outcome::{Error, File, Imported, Note, NoteKind, SourceError};

/// A tool whose files can be imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// talhelper's `talconfig.yaml`.
    Talhelper,
    /// hetzner-k3s's configuration, of version 1 or 2.
    HetznerK3s,
    /// The variables of the `okami101/k3s/hcloud` Terraform module.
    HcloudK3s,
    /// Terraform variables for Talos on Proxmox.
    ProxmoxTalos,
    /// A `kube.tf` of the kube-hetzner Terraform module, of version 2 or 3.
    KubeHetzner,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Talhelper,
        Self::HetznerK3s,
        Self::HcloudK3s,
        Self::ProxmoxTalos,
        Self::KubeHetzner,
    ];

    /// Its name on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Talhelper => "talhelper",
            Self::HetznerK3s => "hetzner-k3s",
            Self::KubeHetzner => "kube-hetzner",
            Self::HcloudK3s => "hcloud-k3s",
            Self::ProxmoxTalos => "proxmox-talos",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What a source file cannot say. Each value that is set wins over the source's.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The cluster's name.
    pub name: Option<String>,
    /// Who may reach SSH and the APIs.
    pub allow: Vec<Cidr>,
    /// The Proxmox API's URL.
    pub endpoint: Option<String>,
    /// The Proxmox storage for disks.
    pub storage: Option<String>,
    /// The Proxmox bridge.
    pub bridge: Option<String>,
    /// The range of the nodes' network on Proxmox.
    pub cidr: Option<Cidr>,
    /// Its gateway.
    pub gateway: Option<IpAddr>,
    /// A talhelper or talosctl secrets file. Default: the one beside the source, if any.
    pub secrets: Option<PathBuf>,
    /// The age public keys to encrypt those secrets to. Default: the ones that sops encrypted them to.
    pub recipients: Vec<String>,
    /// Files of variables for talhelper. Default: the `talenv` files beside the source.
    pub env_files: Vec<PathBuf>,
    /// The environment, for talhelper's `${VAR}`.
    pub variables: BTreeMap<String, String>,
}

/// Reads `file` and those that it names, and returns the files to write. It writes nothing.
pub fn import(format: Format, file: &Path, options: &Options) -> Result<Imported, Error> {
    let (document, mut draft) =
        match format {
            Format::Talhelper => talhelper::read(file, options)?,
            Format::HetznerK3s => {
                Document::yaml(file)?.converted(|root| hetzner_k3s::convert(root, options))
            }
            Format::KubeHetzner => Document::terraform(file, Some(&Variables::of(file)?))?
                .converted(|root| kube_hetzner::convert(root, options)),
            Format::HcloudK3s => Document::terraform(file, None)?
                .converted(|root| hcloud_k3s::convert(root, options)),
            Format::ProxmoxTalos => Document::terraform(file, None)?
                .converted(|root| proxmox_talos::convert(root, options)),
        };
    if let Some(name) = &options.name {
        draft.spec.name.clone_from(name);
    }
    if !options.allow.is_empty() {
        draft.spec.access.allow = options.allow.clone().into();
    }
    outcome::finish(format, document, draft)
}
