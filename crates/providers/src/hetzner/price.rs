//! What a cluster will cost each month.

use super::balancer::DEFAULT_TYPE;
use super::catalogue::Catalogue;
use super::preflight::Order;
use crate::{Blueprint, Price};

/// `None` if any part has no price, since a sum that is too low would mislead.
pub(super) fn price(
    catalogue: &Catalogue,
    blueprint: &Blueprint,
    orders: &[Order],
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
        currency: pricing.currency.clone(),
    })
}
