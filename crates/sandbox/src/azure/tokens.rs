//! The token service, and Resource Manager's check of its tokens.

use std::collections::BTreeMap;

use serde_json::json;
use url::form_urlencoded;

use super::error::{ArmError, Result};
use super::hosts::Environment;
use super::{Call, Tenant};
use crate::wire::Response;

pub(super) const TENANT_ID: &str = "5a4d0b0c-0000-4000-8000-00000000000a";
const CLIENT_ID: &str = "5a4d0b0c-0000-4000-8000-00000000000b";
const CLIENT_SECRET: &str = "sandbox~client~secret";
pub(crate) const CREDENTIALS: [(&str, &str); 3] = [
    ("AZURE_TENANT_ID", TENANT_ID),
    ("AZURE_CLIENT_ID", CLIENT_ID),
    ("AZURE_CLIENT_SECRET", CLIENT_SECRET),
];

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const LIFETIME: u64 = 3599;

#[derive(Debug)]
pub(super) struct Token {
    audience: &'static str,
    expires: u64,
    uses: u32,
}

fn refusal(status: u16, error: &str, description: &str) -> Response {
    Response::json(
        status,
        &json!({"error": error, "error_description": description}),
    )
}

/// What Microsoft's libraries read before they ask for a token.
pub(super) fn discovery(host: &str, tenant: &str) -> Response {
    let base = format!("https://{host}/{tenant}");
    let document = json!({
        "issuer": format!("{base}/v2.0"),
        "authorization_endpoint": format!("{base}/oauth2/v2.0/authorize"),
        "token_endpoint": format!("{base}/oauth2/v2.0/token"),
    });
    Response::json(200, &document)
}

impl Tenant {
    /// Any assertion passes for a federated one.
    pub(super) fn issue_token(&mut self, call: &Call<'_, '_>, tenant: &str) -> Response {
        let form: BTreeMap<_, _> = form_urlencoded::parse(&call.request.body).collect();
        let field = |name: &str| form.get(name).map_or("", |value| value.as_ref());
        let cloud = Environment::at(call.request.host());
        let audience = field("scope")
            .strip_prefix("https://")
            .and_then(|scope| scope.strip_suffix("/.default"));
        let is_federated = field("client_assertion_type") == ASSERTION_TYPE
            && !field("client_assertion").is_empty();

        if tenant != TENANT_ID {
            refusal(400, "invalid_request", "AADSTS90002: Tenant not found.")
        } else if field("grant_type") != "client_credentials" {
            refusal(
                400,
                "unsupported_grant_type",
                "AADSTS70003: The grant type is not supported.",
            )
        } else if field("client_id") != CLIENT_ID {
            refusal(
                400,
                "unauthorized_client",
                "AADSTS700016: The application was not found in the directory.",
            )
        } else if field("client_secret") != CLIENT_SECRET && !is_federated {
            refusal(
                401,
                "invalid_client",
                "AADSTS7000215: Invalid client secret provided.",
            )
        } else if !audience.is_some_and(|audience| {
            [cloud.management, cloud.core].contains(&audience.trim_end_matches('/'))
        }) {
            refusal(
                400,
                "invalid_scope",
                "AADSTS70011: The provided value for scope is not valid.",
            )
        } else {
            let token = format!("sandbox-token-{:032x}", fastrand::u128(..));
            self.tokens.insert(
                token.clone(),
                Token {
                    audience: cloud.management,
                    expires: call.context.now.unix() + LIFETIME,
                    uses: 0,
                },
            );
            Response::json(
                200,
                &json!({"token_type": "Bearer", "expires_in": LIFETIME, "access_token": token}),
            )
        }
    }

    pub(super) fn authenticate(&mut self, call: &Call<'_, '_>) -> Result<()> {
        let refuse = |code| {
            ArmError::new(
                401,
                code,
                "The access token is missing, invalid or expired.",
            )
        };
        let token = call
            .request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            .ok_or_else(|| refuse("AuthenticationFailed"))?;
        let token = self
            .tokens
            .get_mut(token)
            .ok_or_else(|| refuse("InvalidAuthenticationToken"))?;
        token.uses = token.uses.saturating_add(1);
        if token.audience != Environment::at(call.request.host()).management {
            Err(refuse("InvalidAuthenticationTokenAudience"))
        } else if token.expires <= call.context.now.unix()
            || call
                .context
                .faults
                .token_uses()
                .is_some_and(|most| token.uses > most)
        {
            Err(refuse("ExpiredAuthenticationToken"))
        } else {
            Ok(())
        }
    }
}
