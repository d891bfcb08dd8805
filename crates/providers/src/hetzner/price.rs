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
    let mut monthly = 0.0;
    for order in orders {
        monthly += catalogue
            .server_type(order.machine.type_name())?
            .prices
            .monthly(order.location)?;
        if order.public_ip {
            monthly += pricing.addresses(order.location);
        }
    }
    for pool in cluster.pools() {
        if let Some(balancer) = &pool.load_balancer {
            let kind =
                catalogue.balancer_type(balancer.r#type.as_deref().unwrap_or(DEFAULT_TYPE))?;
            monthly += kind.prices.monthly(pool.locations.first()?)?;
        }
    }
    let gigabytes: u64 = cluster
        .nodes()
        .iter()
        .flat_map(|node| &node.volumes)
        .map(|it| it.size.gib())
        .sum();
    monthly += gigabytes as f64 * pricing.gigabyte()?;
    Some(Price {
        monthly: (monthly * 100.0).round() / 100.0,
        currency: pricing.currency.clone(),
    })
}
