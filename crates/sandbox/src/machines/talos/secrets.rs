//! What `talosctl gen secrets` makes, for clusters that another tool sets up.

use std::io;

use rcgen::DnType;
use serde_json::{Value, json};

use crate::machines::keys;
use crate::machines::text::{bootstrap_token, encode_base64};
use crate::machines::tls::Authority;

/// A new secrets bundle in Talos's own layout, and the `ca`, `crt` and `key` of an administrator's
/// talosconfig context.
pub fn generate_talos_secrets() -> io::Result<(Value, Value)> {
    generate().map_err(io::Error::other)
}

fn generate() -> Result<(Value, Value), String> {
    let authority = |organization: Option<&str>, key| {
        Authority::self_signed(organization.map(|it| (DnType::OrganizationName, it)), key)
    };
    let pair = |it: &Authority| json!({"crt": encode_base64(&it.certificate), "key": encode_base64(&it.key)});
    let random = || encode_base64(std::array::from_fn::<_, 32, _>(|_| fastrand::u8(..)));
    let os = authority(Some("talos"), keys::edwards())?;
    let bundle = json!({
        "cluster": {"id": random().replace('+', "-").replace('/', "_"), "secret": random()},
        "secrets": {"bootstraptoken": bootstrap_token(), "secretboxencryptionsecret": random()},
        "trustdinfo": {"token": bootstrap_token()},
        "certs": {
            "etcd": pair(&authority(Some("etcd"), keys::elliptic()?)?),
            "k8s": pair(&authority(Some("kubernetes"), keys::elliptic()?)?),
            "k8saggregator": pair(&authority(None, keys::elliptic()?)?),
            "k8sserviceaccount": {"key": encode_base64(keys::rsa()?)},
            "os": pair(&os),
        },
    });
    let key = keys::edwards();
    let certificate = os.certify_client(&key, "os:admin")?;
    let context = json!({"ca": encode_base64(&os.certificate), "crt": encode_base64(certificate), "key": encode_base64(key)});
    Ok((bundle, context))
}
