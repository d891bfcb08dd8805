#![doc = include_str!("../README.md")]

mod access;
mod addons;
pub mod autoscale;
mod azure;
pub mod backups;
mod cloud_init;
mod digest;
mod distribution;
mod endpoints;
mod entry;
mod error;
mod export;
mod file;
mod files;
mod inputs;
pub mod k3s;
mod kube_vip;
pub mod kubeadm;
mod oidc;
pub mod openshift;
pub mod outbound;
mod ranges;
mod references;
mod resolvers;
mod settings;
pub mod talos;
mod yaml;

pub use access::{admin_binding, kubeconfig, kubeconfig_of};
pub use addons::manifests::{Object, ObjectName, manifests};
pub use addons::{
    Addon, AddonRemoval, CloudCredentials, addon_removal, addons, authorities_object,
};
pub use cloud_init::first_boot::{boot_differences, former_boot_digest};
pub use cloud_init::{Mount, authorized_keys, mounts, network_config, os};
pub use distribution::{
    boot_digest, check, check_planned, is_encryption_the_users, plan, profile, resolve, user_data,
};
pub use endpoints::Endpoints;
pub use entry::Entry;
pub use error::{Error, Result};
pub use file::{File, NodeFile};
pub use files::{Operator, files, node_files};
pub use inputs::{Checked, Inputs};
pub use references::{SecretValues, secrets_used};
pub use {keelwright_model as model, keelwright_netplan as netplan, keelwright_pki as pki};

pub use settings::own_provider_id;
