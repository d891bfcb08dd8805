//! Load balancers.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Tenant;
use super::error::{Result, require};
use super::store::parts;
use super::write::Write;
use crate::json::Document;

pub(super) const FRONTENDS: &str = "properties/frontendIPConfigurations";
pub(super) const RULES: &str = "properties/loadBalancingRules";
pub(super) const OUTBOUND_RULES: &str = "properties/outboundRules";

pub(super) fn is_public(balancer: &Value) -> bool {
    balancer
        .items(FRONTENDS)
        .iter()
        .any(|frontend| frontend.has("properties/publicIPAddress"))
}

pub(super) fn prepare(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    tenant.assign_addresses(write, FRONTENDS)?;
    let body = &mut write.entry.body;
    require(
        body.is("sku/name", "Standard"),
        "BasicLoadBalancerIsRetired",
        "Only the Standard SKU can be created.",
    )?;
    body.set_default("sku/tier", "Regional");
    let frontends = body.items(FRONTENDS);
    let is_empty = parts(write.id.kind, body).next().is_none();
    require(
        is_empty || !frontends.is_empty(),
        "LoadBalancerWithoutFrontendIPCantHaveChildResources",
        "It has no frontend.",
    )?;
    let is_pure = frontends
        .iter()
        .all(|frontend| frontend.has("properties/subnet") != is_public(body));
    require(
        is_pure,
        "LoadBalancerReferencesBothPublicIPAndSubnet",
        "A load balancer is public or internal, not both.",
    )?;
    frontends.iter().try_for_each(|frontend| {
        super::catalogue::check_zones_in(frontend, body.text("location"))
    })?;

    for probe in body
        .items_mut("properties/probes")
        .iter_mut()
        .map(|probe| probe.slot("properties"))
    {
        probe.set_default("intervalInSeconds", 15);
        require(
            probe.has("requestPath") != probe.is("protocol", "Tcp"),
            "ProbeRequestPathIsInvalid",
            "A path goes with Http and Https only.",
        )?;
        require(
            probe.number("intervalInSeconds") >= Some(5),
            "ProbeIntervalIsOutOfRange",
            "The interval is at least 5 seconds.",
        )?;
    }
    for rule in body
        .items_mut(RULES)
        .iter_mut()
        .map(|rule| rule.slot("properties"))
    {
        rule.set_default("idleTimeoutInMinutes", 4);
        rule.set_default("enableFloatingIP", false);
        rule.set_default("disableOutboundSnat", false);
        rule.set_default("loadDistribution", "Default");
    }
    check_rules(body)
}

fn check_rules(balancer: &Value) -> Result<()> {
    let outbound: Vec<_> = balancer
        .items(OUTBOUND_RULES)
        .iter()
        .map(|rule| rule.at("properties"))
        .collect();
    require(
        outbound.is_empty() || is_public(balancer),
        "OutboundRuleRequiresPublicFrontend",
        "An internal load balancer has no way out.",
    )?;
    let is_in_eights = outbound.iter().all(|rule| {
        rule.number("allocatedOutboundPorts")
            .is_none_or(|ports| ports % 8 == 0 && ports <= 64_000)
    });
    require(
        is_in_eights,
        "InvalidAllocatedOutboundPorts",
        "Ports come in eights, up to 64000.",
    )?;

    let (mut fronts, mut backs) = (BTreeSet::new(), BTreeSet::new());
    for rule in balancer
        .items(RULES)
        .iter()
        .map(|rule| rule.at("properties"))
    {
        let frontend = rule.text("frontendIPConfiguration/id");
        let side = |id: &str, port| {
            (
                id.to_lowercase(),
                rule.text("protocol").to_lowercase(),
                rule.number(port),
            )
        };
        require(
            fronts.insert(side(frontend, "frontendPort")),
            "RulesOfSameLoadBalancerTypeUseSameFrontendPortAndProtocol",
            frontend,
        )?;
        let is_apart = rule.at("enableFloatingIP") == true
            || backs.insert(side(rule.text("backendAddressPool/id"), "backendPort"));
        require(
            is_apart,
            "RulesUseSameBackendPortProtocolAndPool",
            "Two rules share a pool, protocol and backend port.",
        )?;
        let is_timely = rule
            .number("idleTimeoutInMinutes")
            .is_some_and(|minutes| (4..=30).contains(&minutes));
        require(
            is_timely,
            "LoadBalancerRuleIdleTimeoutIsOutOfRange",
            "The idle time-out is from 4 to 30 minutes.",
        )?;
        let is_shared = outbound
            .iter()
            .flat_map(|rule| rule.items("frontendIPConfigurations"))
            .any(|other| other.is("id", frontend));
        let code = "LoadBalancingRuleMustDisableSNATSinceSameFrontendIPConfigurationIsReferencedByOutboundRule";
        require(
            !is_shared || rule.at("disableOutboundSnat") == true,
            code,
            frontend,
        )?;
    }
    Ok(())
}
