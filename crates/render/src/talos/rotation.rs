//! What a machine configuration has of other keys than those in use.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_pki::{Certificate, Secrets};
use serde_json::{Value, json};

use super::document::Document;
use crate::Result;
use keelwright_model::Role;
use keelwright_pki::{Phase, Subject};

/// The part of every node's main document that accepts the other authorities.
pub(super) fn accepted(secrets: &Secrets, role: Role) -> Result<Value> {
    let own = secrets.talos()?;
    let other = secrets.accepted().nth(1).map(Secrets::talos).transpose()?;
    let other = other.filter(|it| it.os_ca.certificate != own.os_ca.certificate);
    let list = |it: &Certificate| json!({"acceptedCAs": [{"crt": STANDARD.encode(it.pem())}]});
    let Some(other) = other else {
        return Ok(json!({}));
    };
    let mut accepted = json!({"machine": list(&other.os_ca.certificate)});
    // A kubelet keeps its certificate for as long as its node trusts the issuer. Control planes switch first.
    if role == Role::ControlPlane
        || secrets
            .rotation()
            .is_some_and(|(_, phase)| phase == Phase::Trust)
    {
        accepted["cluster"] = list(&other.kubernetes_ca.certificate);
    }
    Ok(accepted)
}

/// While two keys for service accounts are accepted, this takes the place of the main document's one.
pub(super) fn service_accounts(secrets: &Secrets, main: &mut Value) -> Result<Option<Document>> {
    let (Some((Subject::ServiceAccounts, _)), Some(other)) =
        (secrets.rotation(), secrets.accepted().nth(1))
    else {
        return Ok(None);
    };
    let settings = json!({
    "issuer": {"privateKey": secrets.talos()?.service_account_key.expose_pem(), "issuerURL": main["cluster"]["controlPlane"]["endpoint"]},
    "accepted": {"publicKeys": [other.talos()?.service_account_key.public_pem()?]},
    });
    json_patch::merge(main, &json!({"cluster": {"serviceAccount": null}}));
    Ok(Some(Document::extra("KubeServiceAccountConfig", settings)))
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
