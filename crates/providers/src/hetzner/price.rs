//! What a cluster will cost each month.

use std::collections::BTreeMap;

use super::balancer::DEFAULT_TYPE;
use super::catalogue::Catalogue;
use super::inventory::Project;
use super::labels;
use super::preflight::Order;
use crate::{Blueprint, Price, ResourceChange, kind};

/// `None` if any part has no price, since a sum that is too low would mislead.
pub(super) fn price(
    catalogue: &Catalogue,
    blueprint: &Blueprint,
    orders: &[Order],
    before: Option<f64>,
) -> Option<Price> {
    let (cluster, pricing) = (&blueprint.cluster, &catalogue.pricing);
    let (mut monthly, mut headroom) = (0.0, 0.0);
    for order in orders {
        let mut each = catalogue
            .server_type(order.machine.type_name())?
            .prices
            .monthly(order.location)?;
        if order.public_ip {
            each += pricing.addresses(order.location);
        }
        let [fewest, most] = order.count.map(f64::from);
        monthly += each * fewest;
        headroom += each * (most - fewest);
    }
    for pool in cluster.pools() {
        if let Some(balancer) = &pool.load_balancer {
            let kind =
                catalogue.balancer_type(balancer.r#type.as_deref().unwrap_or(DEFAULT_TYPE))?;
            monthly += kind.prices.monthly(pool.locations.first()?)?;
        }
    }
    let gigabytes: u64 = cluster
        .providers_nodes()
        .flat_map(|node| &node.volumes)
        .map(|it| it.size.gib())
        .sum();
    monthly += gigabytes as f64 * pricing.gigabyte()?;
    let rounded = |amount: f64| (amount * 100.0).round() / 100.0;
    Some(Price {
        monthly: rounded(monthly),
        monthly_max: cluster.autoscales().then(|| rounded(monthly + headroom)),
        monthly_before: before.map(rounded),
        currency: pricing.currency.clone(),
    })
}

/// What exists, counted as [`price`] counts: an autoscaled pool up to its smallest size, and no
/// volume that is only kept.
pub(super) fn before(
    catalogue: &Catalogue,
    project: &Project,
    blueprint: &Blueprint,
    changes: &[ResourceChange],
) -> Option<f64> {
    let (cluster, owner, pricing) = (&blueprint.cluster, blueprint.owner(), &catalogue.pricing);
    let (mut monthly, mut counted) = (0.0, BTreeMap::new());
    for server in &project.servers {
        if !server.labels.is_of(&owner) {
            continue;
        }
        if let Some(pool) = server
            .labels
            .autoscaled_pool(&owner)
            .and_then(|it| cluster.pool(it))
        {
            let count = counted.entry(&pool.name).or_insert(0);
            *count += 1;
            if pool.autoscale.as_ref().is_some_and(|it| *count > it.min) {
                continue;
            }
        }
        let location = &server.location.name;
        monthly += catalogue
            .server_type(&server.server_type.name)?
            .prices
            .monthly(location)?;
        if server.public_net.ipv4.is_some() {
            monthly += pricing.addresses(location);
        }
    }
    for balancer in project
        .balancers
        .iter()
        .filter(|it| it.labels.is_of(&owner))
    {
        let kind = catalogue.balancer_type(&balancer.load_balancer_type.name)?;
        monthly += kind.prices.monthly(&balancer.location.name)?;
    }
    for volume in project.volumes.iter().filter(|it| it.labels.is_of(&owner)) {
        let node = cluster.node(&volume.labels.text(labels::MACHINE));
        let name = volume.labels.text(labels::VOLUME);
        if node.is_some_and(|it| it.volumes.iter().any(|own| own.name == name))
            || changes
                .iter()
                .any(|it| it.kind == kind::VOLUME && it.name == volume.name)
        {
            monthly += volume.size * pricing.gigabyte()?;
        }
    }
    Some(monthly)
}
