//! What Hetzner sells, where, and for how much.

use serde::Deserialize;

use super::api::{Api, Object};
use crate::Result;

pub(super) struct Catalogue {
    pub(super) locations: Vec<Location>,
    pub(super) server_types: Vec<ServerType>,
    pub(super) balancer_types: Vec<BalancerType>,
    pub(super) pricing: Pricing,
}

#[derive(Deserialize)]
pub(super) struct Location {
    pub(super) name: String,
    pub(super) network_zone: String,
}

#[derive(Deserialize)]
pub(super) struct ServerType {
    pub(super) name: String,
    pub(super) architecture: String,
    pub(super) disk: f64,
    pub(super) prices: Prices,
    locations: Vec<Offer>,
}

#[derive(Deserialize)]
struct Offer {
    name: String,
    available: bool,
    deprecation: Option<Deprecation>,
}

#[derive(Deserialize)]
struct Deprecation {
    unavailable_after: String,
}

#[derive(Deserialize)]
pub(super) struct BalancerType {
    pub(super) name: String,
    pub(super) max_services: usize,
    pub(super) max_targets: usize,
    pub(super) prices: Prices,
}

#[derive(Deserialize)]
pub(super) struct Pricing {
    pub(super) currency: String,
    primary_ips: Vec<AddressPrices>,
    volume: VolumePrice,
}

#[derive(Deserialize)]
struct AddressPrices {
    prices: Prices,
}

#[derive(Deserialize)]
struct VolumePrice {
    price_per_gb_month: Amount,
}

#[derive(Deserialize)]
pub(super) struct Prices(Vec<LocalPrice>);

#[derive(Deserialize)]
struct LocalPrice {
    location: String,
    price_monthly: Amount,
}

#[derive(Deserialize)]
struct Amount {
    net: String,
}

impl Object for Location {
    const COLLECTION: &'static str = "locations";
    const ITEM: &'static str = "location";
}

impl Object for ServerType {
    const COLLECTION: &'static str = "server_types";
    const ITEM: &'static str = "server_type";
}

impl Object for BalancerType {
    const COLLECTION: &'static str = "load_balancer_types";
    const ITEM: &'static str = "load_balancer_type";
}

impl Catalogue {
    pub(super) async fn fetch(api: &Api) -> Result<Self> {
        let (locations, server_types, balancer_types, pricing) = tokio::try_join!(
            api.list(&[]),
            api.list(&[]),
            api.list(&[]),
            api.read("pricing", &[], "pricing")
        )?;
        Ok(Self {
            locations,
            server_types,
            balancer_types,
            pricing,
        })
    }

    pub(super) fn zone_of(&self, location: &str) -> Option<&str> {
        let location = self.locations.iter().find(|it| it.name == location)?;
        Some(&location.network_zone)
    }

    pub(super) fn server_type(&self, name: &str) -> Option<&ServerType> {
        self.server_types.iter().find(|it| it.name == name)
    }

    pub(super) fn balancer_type(&self, name: &str) -> Option<&BalancerType> {
        self.balancer_types.iter().find(|it| it.name == name)
    }

    /// The types that can be ordered in `location`.
    pub(super) fn on_offer(&self, location: &str) -> impl Iterator<Item = &ServerType> {
        self.server_types
            .iter()
            .filter(move |it| it.offered_in().any(|name| name == location))
    }
}

impl ServerType {
    /// The locations where it can be ordered.
    pub(super) fn offered_in(&self) -> impl Iterator<Item = &str> {
        let has_ended = |deprecation: &Deprecation| {
            crate::common::time_of(&deprecation.unavailable_after)
                .is_some_and(|end| end <= std::time::SystemTime::now())
        };
        let offers = self.locations.iter().filter(|offer| offer.available);
        offers
            .filter(move |offer| !offer.deprecation.as_ref().is_some_and(has_ended))
            .map(|offer| offer.name.as_str())
    }
}

impl Prices {
    pub(super) fn monthly(&self, location: &str) -> Option<f64> {
        self.0
            .iter()
            .find(|price| price.location == location)?
            .price_monthly
            .net
            .parse()
            .ok()
    }
}

impl Pricing {
    /// Of one public address in each family.
    pub(super) fn addresses(&self, location: &str) -> f64 {
        self.primary_ips
            .iter()
            .filter_map(|family| family.prices.monthly(location))
            .sum()
    }

    pub(super) fn gigabyte(&self) -> Option<f64> {
        self.volume.price_per_gb_month.net.parse().ok()
    }
}
