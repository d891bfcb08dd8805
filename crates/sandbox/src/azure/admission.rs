//! What any write must pass: etags, locks, and the references from and to the resource.

use serde_json::Value;

use super::error::{ArmError, Result, ensure, require};
use super::id::{Id, is_within, top_level};
use super::store::{parts, references};
use super::write::Write;
use super::{Call, Tenant, kinds};
use crate::json::Document;

impl Tenant {
    pub(super) fn check_preconditions(&self, call: &Call<'_, '_>, current: &Value) -> Result<()> {
        let matches =
            |etag: &str| !current.is_null() && (etag == "*" || etag == current.text("etag"));
        // Nothing says that this type honours the header, so no client may count on it.
        let ignores_absence = current.text("type").ends_with("/applicationSecurityGroups");
        let request = call.request;
        if request.header("if-match").is_none_or(matches)
            && (ignores_absence || !request.header("if-none-match").is_some_and(matches))
        {
            return Ok(());
        }
        Err(ArmError::new(
            412,
            "PreconditionFailed",
            "The resource's etag does not meet the request's condition.",
        ))
    }

    pub(super) fn check_writable(&self, call: &Call<'_, '_>, id: &Id) -> Result<()> {
        let namespace = id.kind.namespace();
        let action = format!("{}/write", id.kind.name);
        if !call.context.is_owner && !call.context.faults.grants(&action) {
            return Err(ArmError::new(
                403,
                "AuthorizationFailed",
                format!("The client may not perform the action '{action}'."),
            ));
        }
        let is_registered = call.context.is_owner || self.is_registered(namespace);
        ensure(
            is_registered,
            "MissingSubscriptionRegistration",
            format!("The subscription is not registered to use namespace '{namespace}'."),
        )?;
        let is_deleting = |key: &str| {
            self.entry(key)
                .is_some_and(|entry| entry.state() == "Deleting")
        };
        ensure(
            !id.group().is_some_and(|group| is_deleting(&group)),
            "ResourceGroupBeingDeleted",
            "The resource group is being deleted.",
        )?;
        self.check_idle(id)?;
        ensure(
            !is_deleting(&id.key()),
            "OperationNotAllowed",
            format!("{} is marked for deletion.", id.text),
        )
    }

    pub(super) fn check_idle(&self, id: &Id) -> Result<()> {
        let is_idle = !id.kind.is_networking() || !self.is_busy(&id.key());
        ensure(
            is_idle,
            "AnotherOperationInProgress",
            format!("Another operation on {} is in progress.", id.text),
        )
    }

    pub(super) fn check_references(&self, write: &Write<'_, '_>) -> Result<()> {
        let (body, own_key) = (&write.entry.body, write.id.key());
        let is_known = |to: &str| {
            write
                .entry
                .references
                .iter()
                .any(|reference| reference.to == to)
        };
        let code = if write.id.kind.namespace() == "Microsoft.Compute" {
            "NotFound"
        } else {
            "InvalidResourceReference"
        };
        for reference in references(write.id.kind, body) {
            let to = reference.to.as_str();
            let missing = || {
                format!(
                    "Resource {to} referenced by resource {} was not found.",
                    reference.from
                )
            };
            if is_within(to, &own_key) {
                require(
                    parts(write.id.kind, body).any(|part| part.is("id", to)),
                    code,
                    missing(),
                )?;
            } else if !is_known(to) && !self.images.contains_key(to) {
                let owner = self
                    .entry(&top_level(to))
                    .filter(|_| !self.find(to).is_null())
                    .ok_or_else(|| ArmError::bad(code, missing()))?;
                let may_be_elsewhere = owner.is(kinds::NETWORK) && !to.contains("/subnets/");
                require(
                    may_be_elsewhere || owner.body.is("location", body.text("location")),
                    code,
                    format!("{to} is in another region."),
                )?;
                // A network's other subnets stay usable while one of them is written.
                let is_ready = matches!(owner.state(), "Succeeded" | "")
                    || (owner.is(kinds::NETWORK) && owner.provisioned);
                require(
                    is_ready,
                    "ReferencedResourceNotProvisioned",
                    format!("{to} is in state {}.", owner.state()),
                )?;
            }
        }
        Ok(())
    }

    pub(super) fn check_unused(&self, id: &str, owner: &Id, code: &str) -> Result<()> {
        let status = if code == "OperationNotAllowed" {
            409
        } else {
            400
        };
        match self.other_user(id, owner).filter(|_| !code.is_empty()) {
            Some(user) => Err(ArmError::new(
                status,
                code,
                format!("{id} is in use by {user} and cannot be deleted."),
            )),
            None => Ok(()),
        }
    }
}
