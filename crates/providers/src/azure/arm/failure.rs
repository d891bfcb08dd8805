//! What ARM's errors mean for trying again, and what an operator can do about them.

use serde::Deserialize;

use crate::http::Reply;
use crate::{Error, ErrorClass};

pub(super) const UNREGISTERED: &str = "MissingSubscriptionRegistration";

#[derive(Default, Deserialize)]
struct Envelope {
    #[serde(default)]
    error: Fault,
}

/// The `error` of a reply or of a failed operation.
#[derive(Default, Deserialize)]
pub(super) struct Fault {
    code: Option<String>,
    message: Option<String>,
    details: Option<Vec<Fault>>,
}

/// The error for a reply that is no success.
pub(super) fn of_reply(reply: &Reply) -> Error {
    let mut fault = reply.json::<Envelope>().unwrap_or_default().error;
    fault
        .message
        .get_or_insert_with(|| format!("Azure answered {}", reply.status));
    match reply.status.as_u16() {
        401 => fault
            .into_error(ErrorClass::Permanent)
            .with_fix("check that the credential is of the subscription's tenant"),
        // Someone wrote between our read and our write: the engine has us read and merge again.
        412 => fault.into_error(ErrorClass::Uncertain),
        _ => fault.into_error(reply.class()),
    }
}

/// The error for an operation that was accepted and then failed, and so may have left something.
pub(super) fn of_operation(status: &str, mut fault: Fault) -> Error {
    let unexplained = fault.code.is_none();
    fault
        .message
        .get_or_insert_with(|| format!("the operation ended as {status}"));
    let error = fault.into_error(if unexplained {
        ErrorClass::Uncertain
    } else {
        ErrorClass::Permanent
    });
    if error.class() == ErrorClass::Busy {
        error.with_class(ErrorClass::Uncertain)
    } else {
        error
    }
}

impl Fault {
    fn into_error(self, otherwise: ErrorClass) -> Error {
        let faults: Vec<&Self> = [&self]
            .into_iter()
            .chain(self.details.iter().flatten())
            .collect();
        let mut messages: Vec<&str> = faults
            .iter()
            .filter_map(|fault| fault.message.as_deref())
            .collect();
        messages.dedup();
        let message = messages.join(" ");
        let codes = || faults.iter().filter_map(|fault| fault.code.as_deref());
        let class = codes().find_map(class_of).unwrap_or(otherwise);
        let fix = codes().find_map(|code| fix_for(code, &message));
        let mut error = Error::new(class, message.trim_end_matches('.'));
        if let Some(code) = &self.code {
            error = error.with_code(code);
        }
        match fix {
            Some(fix) => error.with_fix(fix),
            None if class == ErrorClass::Permanent => {
                error.with_fix("put that right, then run the command again")
            }
            None => error,
        }
    }
}

fn class_of(code: &str) -> Option<ErrorClass> {
    Some(match code {
        "AnotherOperationInProgress"
        | "ContainerBeingDeleted"
        | "NicReservedForAnotherVm"
        | "PrincipalNotFound"
        | "ReferencedResourceNotProvisioned"
        | "RetryableError"
        | "RetryableErrorDueToAnotherOperation"
        | "StorageAccountOperationInProgress"
        | "TooManyRequests" => ErrorClass::Busy,
        // Azure goes on seeing a dependant for a while after it is gone, but a stranger's stays.
        "CannotDeleteResource"
        | "InUseNatGatewayCannotBeDeleted"
        | "InUseNetworkSecurityGroupCannotBeDeleted"
        | "InUseRouteTableCannotBeDeleted"
        | "InUseSubnetCannotBeDeleted"
        | "NicInUse"
        | "PublicIPAddressCannotBeDeleted" => ErrorClass::Uncertain,
        "Canceled"
        | "CanceledAndSupersededDueToAnotherOperation"
        | "Conflict"
        | "InternalError"
        | "InternalExecutionError"
        | "InternalOperationError"
        | "InternalServerError"
        | "NetworkingInternalOperationError"
        | "OperationPreempted" => ErrorClass::Uncertain,
        "AllocationFailed"
        | "OverconstrainedAllocationRequest"
        | "OverconstrainedZonalAllocationRequest"
        | "ZonalAllocationFailed" => ErrorClass::Capacity,
        // These come as 404, and must not pass for the news that there is nothing to destroy.
        "InvalidResourceNamespace" | "InvalidResourceType" | "SubscriptionNotFound" => {
            ErrorClass::Permanent
        }
        "RoleAssignmentExists" => ErrorClass::AlreadyExists,
        _ => return None,
    })
}

fn fix_for(code: &str, message: &str) -> Option<&'static str> {
    Some(match code {
        "AuthorizationFailed" | "LinkedAuthorizationFailed" => {
            "grant the credential Contributor and Role Based Access Control Administrator on that scope"
        }
        "OSProvisioningTimedOut" => {
            "read the machine's boot diagnostics in the portal, then run `keelwright replace` on it"
        }
        "RequestDisallowedByPolicy" => {
            "meet the policy, for example with provider.azure.tags, or ask for an exemption"
        }
        "SkuNotAvailable" => "choose another machine type, zone or region",
        "SubscriptionNotFound" => {
            "check provider.azure.subscription and provider.azure.environment"
        }
        _ if class_of(code) == Some(ErrorClass::Capacity) => {
            "run the command again later, or choose another machine type or zone"
        }
        _ if code.contains("CannotBeDeleted") => {
            "remove what the message says is using it, then run the command again"
        }
        _ if code.contains("Quota")
            || code.ends_with("LimitReached")
            || message.contains("quota") =>
        {
            "raise the subscription's quota or ask for less, then run the command again"
        }
        _ => return None,
    })
}
