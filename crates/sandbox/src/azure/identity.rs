//! Managed identities and role assignments.

use std::time::Duration;

use super::error::{Result, ensure, require};
use super::id::last_segment;
use super::tokens::TENANT_ID;
use super::write::{Write, guid};
use super::{Tenant, kinds};
use crate::json::Document;

/// How long the directory takes to learn of a new identity.
const REPLICATION: Duration = Duration::from_secs(60);

pub(super) fn prepare_identity(_: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let (uid, body) = (write.entry.uid, &mut write.entry.body);
    body.set("properties/tenantId", TENANT_ID);
    body.set("properties/principalId", guid(2, uid));
    body.set("properties/clientId", guid(3, uid));
    Ok(())
}

pub(super) fn prepare_assignment(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let (context, body) = (&write.call.context, &mut write.entry.body);
    let scope = write.id.text.rsplitn(5, '/').last().unwrap_or_default();
    require(
        scope.matches('/').count() <= 2 || !tenant.find(scope).is_null(),
        "InvalidScope",
        format!("{scope} was not found."),
    )?;
    body.set("properties/scope", scope);

    let grant = |assignment: &serde_json::Value| {
        let role = last_segment(assignment.text("properties/roleDefinitionId"));
        [
            role,
            assignment.text("properties/principalId"),
            assignment.text("properties/scope"),
        ]
        .map(str::to_lowercase)
    };
    let [role, principal, _] = grant(body);
    require(
        role.parse::<uuid::Uuid>().is_ok(),
        "RoleDefinitionDoesNotExist",
        format!("There is no role {role}."),
    )?;
    let identity = tenant
        .all(kinds::IDENTITY)
        .find(|identity| identity.body.is("properties/principalId", &principal));
    let is_replicated = identity
        .is_some_and(|identity| context.now.since(identity.created) >= context.real(REPLICATION));
    let is_found = is_replicated
        || (identity.is_some() && body.is("properties/principalType", "ServicePrincipal"));
    require(
        is_found,
        "PrincipalNotFound",
        format!("Principal {principal} does not exist in the directory."),
    )?;

    let is_unchanged = write.old.is_null() || grant(&write.old) == grant(body);
    require(
        is_unchanged,
        "RoleAssignmentUpdateNotPermitted",
        "Principal, role and scope cannot be changed.",
    )?;
    let is_repeated = write.old.is_null()
        && tenant
            .all(kinds::ROLE_ASSIGNMENT)
            .any(|other| grant(&other.body) == grant(body));
    ensure(
        !is_repeated,
        "RoleAssignmentExists",
        "The role assignment already exists.",
    )
}
