//! The addresses and names that the stages have produced.

use std::collections::BTreeMap;
use std::net::IpAddr;

use keelwright_netplan::MachineRole;
use serde_json::{Value, json};

use crate::reach::Context;

/// Each output appears once what it describes exists.
pub(super) fn outputs(cx: &Context) -> BTreeMap<String, Value> {
    let lock = cx.lock();
    let observed = &lock.observed;
    let built = |role| {
        let machines = lock
            .machines
            .iter()
            .filter(move |(_, machine)| machine.role == role);
        machines.map(|(name, _)| name).filter(|name| {
            observed
                .machines
                .get(*name)
                .is_some_and(|it| it.id.is_some())
                || !cx.owns(name)
        })
    };
    let private = |role| {
        built(role)
            .filter_map(|name| lock.addresses.node(name).first().copied())
            .collect::<Vec<IpAddr>>()
    };
    let outermost = |role, planned: &[IpAddr]| {
        built(role).next().and_then(|name| {
            observed
                .public_addresses(name)
                .iter()
                .chain(planned)
                .next()
                .copied()
        })
    };
    let outputs = [
        ("api_addresses", json!(observed.api_addresses)),
        ("api_names", json!(observed.api_names)),
        (
            "bastion_ip",
            json!(
                outermost(MachineRole::Bastion, lock.addresses.bastion())
                    .or(observed.existing_bastion)
            ),
        ),
        (
            "bootstrap_ip",
            json!(outermost(
                MachineRole::Bootstrap,
                lock.addresses.bootstrap()
            )),
        ),
        (
            "control_plane_ips",
            json!(private(MachineRole::ControlPlane)),
        ),
        ("egress_ips", json!(observed.egress_addresses)),
        ("load_balancers", json!(observed.load_balancers)),
        ("worker_ips", json!(private(MachineRole::Worker))),
    ];
    let known = outputs
        .into_iter()
        .filter(|(_, value)| ![Value::Null, json!([]), json!({})].contains(value));
    known
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}
