//! Storage accounts, their containers, and the signatures that open them.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use url::form_urlencoded;

use super::error::{Result, ensure, require};
use super::hosts::Environment;
use super::id::Id;
use super::store::Entry;
use super::write::Write;
use super::{Tenant, kinds};
use crate::clock::Time;
use crate::json::Document;
use crate::wire::Response;

pub(super) fn prepare_account(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let (name, body) = (write.id.name(), &mut write.entry.body);
    let is_free = tenant.account(name).is_none() || !write.old.is_null();
    ensure(
        is_free,
        "StorageAccountAlreadyTaken",
        format!("The storage account named {name} is already taken."),
    )?;
    require(
        body.has("sku/name") && body.has("kind"),
        "MissingRequiredAccountProperty",
        "sku and kind are required.",
    )?;
    body.set_default("properties/minimumTlsVersion", "TLS1_0");
    body.set_default("properties/allowBlobPublicAccess", false);
    require(
        !body.is("properties/minimumTlsVersion", "TLS1_3"),
        "FeatureNotSupportedForAccount",
        "TLS1_3 cannot be the minimum.",
    )?;
    let suffix = Environment::at(write.call.request.host()).blob_suffix;
    body.set(
        "properties/primaryEndpoints/blob",
        format!("https://{name}{suffix}/"),
    );
    Ok(())
}

pub(super) fn prepare_container(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let (account, body) = (
        tenant.find(&write.id.parent().unwrap_or_default()),
        &mut write.entry.body,
    );
    ensure(
        !account.is("properties/provisioningState", "Creating"),
        "StorageAccountIsNotProvisioned",
        "The account is still being created.",
    )?;
    body.set_default("properties/publicAccess", "None");
    let is_allowed = body.is("properties/publicAccess", "None")
        || account.at("properties/allowBlobPublicAccess") == true;
    ensure(
        is_allowed,
        "PublicAccessNotPermitted",
        "Public access is not permitted on this storage account.",
    )?;
    let mut keys = body
        .at("properties/metadata")
        .as_object()
        .into_iter()
        .flat_map(|metadata| metadata.keys());
    require(
        keys.all(|key| is_metadata_key(key)),
        "InvalidMetadata",
        "Metadata keys must be identifiers.",
    )
}

pub(super) fn is_metadata_key(key: &str) -> bool {
    !key.starts_with(|first: char| first.is_ascii_digit())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A stand-in for the HMAC under the account's key.
fn signature(account: &Entry, resource: &str, permissions: &str, expiry: &str) -> String {
    hex::encode(Sha256::digest(
        json!([account.uid, resource, permissions, expiry]).to_string(),
    ))
}

fn expiry(text: &str) -> Option<u64> {
    OffsetDateTime::parse(text, &Rfc3339)
        .ok()?
        .unix_timestamp()
        .try_into()
        .ok()
}

/// Whether the query holds a live signature for this blob, with one of the `wanted` permissions.
pub(super) fn is_signed(
    account: &Entry,
    query: &str,
    container: &str,
    blob: &str,
    wanted: &str,
    now: Time,
) -> bool {
    let field = |name| {
        form_urlencoded::parse(query.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
            .unwrap_or_default()
    };
    let container = format!("/blob/{}/{container}", account.body.text("name"));
    let resource = if field("sr") == "b" {
        format!("{container}/{blob}")
    } else {
        container
    };
    field("sig") == signature(account, &resource, &field("sp"), &field("se"))
        && field("sp").contains(|permission| wanted.contains(permission))
        && expiry(&field("se")).is_some_and(|expiry| now.unix() < expiry)
}

impl Tenant {
    pub(super) fn account(&self, name: &str) -> Option<&Entry> {
        self.all(kinds::ACCOUNT)
            .find(|account| account.body.is("name", name))
    }

    pub(super) fn list_service_sas(&self, id: &Id, order: &Value) -> Result<Response> {
        let account = self.get(id)?;
        let allows_keys = account.body.at("properties/allowSharedKeyAccess") != false;
        require(
            allows_keys,
            "KeyBasedAuthenticationNotPermitted",
            "Key based authentication is not permitted.",
        )?;
        let [resource, scope, permissions, ends] = [
            "canonicalizedResource",
            "signedResource",
            "signedPermission",
            "signedExpiry",
        ]
        .map(|key| order.text(key));
        let is_valid = resource.starts_with(&format!("/blob/{}/", id.name()))
            && ["b", "c"].contains(&scope)
            && !permissions.is_empty()
            && expiry(ends).is_some();
        require(
            is_valid,
            "InvalidValuesForRequestParameters",
            "The resource, its type, the permissions or the expiry is invalid.",
        )?;
        let signature = signature(account, resource, permissions, ends);
        let fields = [
            ("sv", "2015-04-05"),
            ("sr", scope),
            ("se", ends),
            ("sp", permissions),
            ("sig", &signature),
        ];
        let token = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .extend_pairs(
                order
                    .at("signedProtocol")
                    .as_str()
                    .map(|protocol| ("spr", protocol)),
            )
            .finish();
        Ok(Response::json(200, &json!({"serviceSasToken": token})))
    }
}
