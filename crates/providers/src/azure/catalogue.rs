//! What a region offers to this subscription: machine sizes, their zones, and quota.

use serde::Deserialize;

use super::arm::{Api, Arm, Id};
use crate::Result;

const SKUS: Api = Api::new("Microsoft.Compute", "skus", "2021-07-01");
const LOCATIONS: Api = Api::compute("locations");
/// Every region has at least this many.
const FEWEST_FAULT_DOMAINS: u64 = 2;

pub(super) struct Catalogue {
    skus: Vec<Sku>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Sku {
    resource_type: String,
    pub(super) name: String,
    /// The name of the quota that it counts against.
    pub(super) family: Option<String>,
    capabilities: Option<Vec<Capability>>,
    location_info: Option<Vec<Zones>>,
    restrictions: Option<Vec<Restriction>>,
}

#[derive(Deserialize)]
struct Capability {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
struct Zones {
    zones: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Restriction {
    r#type: String,
    #[serde(default)]
    restriction_info: Zones,
}

/// How much of one quota is used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Usage {
    name: UsageName,
    current_value: i64,
    limit: i64,
}

#[derive(Deserialize)]
struct UsageName {
    value: String,
}

impl Catalogue {
    pub(super) async fn read(arm: &Arm, subscription: &Id, region: &str) -> Result<Self> {
        let filter = format!("location eq '{region}'");
        Ok(Self {
            skus: arm
                .search(
                    &subscription.all(SKUS),
                    SKUS,
                    &[("$filter", filter.as_str())],
                )
                .await?,
        })
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = &Sku> {
        self.skus
            .iter()
            .filter(|sku| sku.resource_type == "virtualMachines")
    }

    pub(super) fn size(&self, name: &str) -> Option<&Sku> {
        self.sizes()
            .find(|size| size.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn fault_domains(&self) -> u64 {
        let aligned = self
            .skus
            .iter()
            .find(|sku| sku.resource_type == "availabilitySets" && sku.name == "Aligned");
        aligned
            .and_then(|sku| sku.count("MaximumPlatformFaultDomainCount"))
            .unwrap_or(FEWEST_FAULT_DOMAINS)
    }
}

impl Sku {
    pub(super) fn capability(&self, name: &str) -> Option<&str> {
        self.capabilities
            .iter()
            .flatten()
            .find(|capability| capability.name == name)
            .map(|capability| &*capability.value)
    }

    pub(super) fn architecture(&self) -> &str {
        self.capability("CpuArchitectureType").unwrap_or("x64")
    }

    pub(super) fn count(&self, name: &str) -> Option<u64> {
        self.capability(name)?.parse().ok()
    }

    /// Whether this subscription may use it in the region at all.
    pub(super) fn is_offered(&self) -> bool {
        !self
            .restrictions
            .iter()
            .flatten()
            .any(|restriction| restriction.r#type == "Location")
    }

    /// The zones in which this subscription may use it.
    pub(super) fn zones(&self) -> Vec<&str> {
        let barred: Vec<&String> = self
            .restrictions
            .iter()
            .flatten()
            .flat_map(|it| it.restriction_info.zones.iter().flatten())
            .collect();
        let zones = self
            .location_info
            .iter()
            .flatten()
            .flat_map(|info| info.zones.iter().flatten());
        let mut zones: Vec<&str> = zones
            .filter(|zone| !barred.contains(zone))
            .map(String::as_str)
            .collect();
        zones.sort_unstable();
        zones
    }
}

impl Usage {
    pub(super) async fn read(arm: &Arm, subscription: &Id, region: &str) -> Result<Vec<Self>> {
        arm.search(
            &subscription.resource(LOCATIONS, region).join("usages"),
            LOCATIONS,
            &[],
        )
        .await
    }

    pub(super) async fn of_networking(
        arm: &Arm,
        subscription: &Id,
        region: &str,
    ) -> Result<Vec<Self>> {
        let api = Api::network("locations");
        arm.search(&subscription.resource(api, region).join("usages"), api, &[])
            .await
    }

    /// What is left of the quota called `name`, if there is such a quota.
    pub(super) fn left(usages: &[Self], name: &str) -> Option<i64> {
        let usage = usages
            .iter()
            .find(|usage| usage.name.value.eq_ignore_ascii_case(name))?;
        Some(usage.limit.saturating_sub(usage.current_value))
    }
}
