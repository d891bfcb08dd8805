//! The encryption of Secrets in etcd.

use keelwright_netplan::Encryption;
use serde_json::json;

use crate::{Inputs, NodeFile, Result, yaml};

/// The API server's argument that names one of the two files.
pub const ARGUMENT: &str = "encryption-provider-config";
/// Reads both forms and writes plain text. The API server's pod has this folder mounted.
pub const READING: &str = "/etc/kubernetes/pki/encryption-reading.yaml";
/// Reads both forms, since an older backup has plain text, and writes the encrypted one.
pub const WRITING: &str = "/etc/kubernetes/pki/encryption-writing.yaml";

pub(super) fn file_in_use(inputs: Inputs<'_>) -> Option<&'static str> {
    match inputs.lock.encryption {
        Encryption::Off => None,
        Encryption::Begun => Some(READING),
        Encryption::On => Some(WRITING),
    }
}

/// Both files: a joining control plane starts with whichever the others use.
pub fn files(inputs: Inputs<'_>) -> Result<Vec<NodeFile>> {
    inputs.checked()?;
    let keys = inputs.secrets.encryption_keys().into_iter();
    let keys = Vec::from_iter(keys.map(
        |(number, key)| json!({"name": format!("keelwright-{number}"), "secret": key.expose()}),
    ));
    let (plain, encrypted) = (
        json!({"identity": {}}),
        json!({"secretbox": {"keys": keys}}),
    );
    let orders = [
        (READING, [&plain, &encrypted]),
        (WRITING, [&encrypted, &plain]),
    ];
    let file = |(path, providers)| {
        let text = yaml::document(&json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": providers}],
        }))?;
        Ok(NodeFile::private(path, text))
    };
    let is_used = file_in_use(inputs).is_some();
    orders.into_iter().filter(|_| is_used).map(file).collect()
}
