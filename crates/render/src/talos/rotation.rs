//! What a machine configuration has of other keys than those in use.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_pki::{Certificate, Secrets};
use serde_json::{Value, json};

use super::document::Document;
use crate::Result;

/// The part of every node's main document that accepts the other authorities.
pub(super) fn accepted(secrets: &Secrets) -> Result<Value> {
    let own = secrets.talos()?;
    let other = secrets.accepted().nth(1).map(Secrets::talos).transpose()?;
    let other = other.filter(|it| it.os_ca.certificate != own.os_ca.certificate);
    let list = |it: &Certificate| json!({"acceptedCAs": [{"crt": STANDARD.encode(it.pem())}]});
    Ok(other.map_or(json!({}), |it| json!({"machine": list(&it.os_ca.certificate), "cluster": list(&it.kubernetes_ca.certificate)})))
}

/// A control plane's main document holds one key for Secrets. With more, this takes its place.
pub(super) fn encryption(secrets: &Secrets, main: &mut Value) -> Result<Option<Document>> {
    let keys = secrets.encryption_keys();
    if keys.len() < 2 {
        return Ok(None);
    }
    // What is stored bears its key's name, and these are the names that Talos gives.
    let keys = keys
        .iter()
        .map(|(number, key)| json!({"name": format!("key{}", number + 1), "secret": key.expose()}));
    let mut providers = vec![json!({"secretbox": {"keys": Vec::from_iter(keys)}})];
    let aescbc = secrets.talos()?.aescbc_encryption_secret.iter();
    providers.extend(
        aescbc.map(|key| json!({"aescbc": {"keys": [{"name": "key1", "secret": key.expose()}]}})),
    );
    providers.push(json!({"identity": {}}));
    json_patch::merge(
        main,
        &json!({"cluster": {"secretboxEncryptionSecret": null, "aescbcEncryptionSecret": null}}),
    );
    let config =
        json!({"config": {"resources": [{"resources": ["secrets"], "providers": providers}]}});
    Ok(Some(Document::extra("KubeEtcdEncryptionConfig", config)))
}
