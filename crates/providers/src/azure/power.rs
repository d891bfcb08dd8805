//! Whether machines run, which their own documents do not say.

use std::collections::BTreeSet;

use serde_json::Value;

use super::arm::{Arm, Id};
use super::document::{list, text};
use super::spec::{Machine, Spec as _};
use crate::Result;

const OFF: [&str; 4] = [
    "PowerState/deallocated",
    "PowerState/deallocating",
    "PowerState/stopped",
    "PowerState/stopping",
];

/// The folded ids of the machines that are off. A group's list tells that only of scale sets, so
/// this asks for the subscription's.
pub(super) async fn stopped(arm: &Arm, subscription: &Id) -> Result<BTreeSet<String>> {
    let all = subscription.all(Machine::API);
    let machines: Vec<Value> = arm
        .search(&all, Machine::API, &[("statusOnly", "true")])
        .await?;
    let off = machines
        .iter()
        .filter(|machine| is_off(&machine["properties"]["instanceView"]));
    Ok(off.map(|machine| Id::of(machine).folded()).collect())
}

/// Starts a machine if it is off.
pub(super) async fn ensure_running(arm: &Arm, machine: &Id) -> Result<()> {
    let view = arm.get(&machine.join("instanceView"), Machine::API).await?;
    if view.as_ref().is_some_and(is_off) {
        arm.act(&machine.join("start"), Machine::API).await?;
    }
    Ok(())
}

/// Azure leaves the power state out, or calls it unknown, while it cannot tell.
fn is_off(view: &Value) -> bool {
    let mut codes = list(view, "/statuses")
        .iter()
        .map(|status| text(status, "/code"));
    codes.any(|code| OFF.iter().any(|off| off.eq_ignore_ascii_case(code)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_machine_that_is_known_to_be_off_is_off() {
        let in_state = |state| {
            let power = json!({"code": format!("PowerState/{state}")});
            is_off(&json!({"statuses": [{"code": "ProvisioningState/succeeded"}, power]}))
        };
        assert_eq!(
            ["stopped", "stopping", "deallocated", "deallocating"].map(in_state),
            [true; 4]
        );
        assert_eq!(["running", "starting", "unknown"].map(in_state), [false; 3]);
        assert!(!is_off(&Value::Null));
    }
}
