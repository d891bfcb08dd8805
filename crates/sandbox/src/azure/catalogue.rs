//! Regions, sizes and quota. The lists are a sample of Azure's.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::error::{Result, require};
use super::store::Tag;
use super::{Tenant, kinds};
use crate::faults::Injector;
use crate::json::Document;
use crate::table::Row;

const WITH_ZONES: &str = "australiaeast brazilsouth canadacentral centralindia centralus chinanorth3 eastasia eastus eastus2 \
    francecentral germanywestcentral israelcentral italynorth japaneast koreacentral mexicocentral northeurope norwayeast \
    polandcentral qatarcentral southafricanorth southcentralus southeastasia spaincentral swedencentral switzerlandnorth uaenorth \
    uksouth usgovvirginia westeurope westus2 westus3";
const WITHOUT_ZONES: &str = "australiacentral australiasoutheast canadaeast chinaeast2 chinaeast3 chinanorth2 japanwest koreasouth \
    northcentralus southindia ukwest usgovarizona usgovtexas westcentralus westus";
const ZONES: [&str; 3] = ["1", "2", "3"];
const THREE_FAULT_DOMAINS: &str = "canadacentral centralus eastus eastus2 northcentralus northeurope southcentralus westeurope westus";

const FAMILY_QUOTA: u64 = 10_000;
const REGION_QUOTA: u64 = 20_000;
const ADDRESS_QUOTA: u64 = 1000;
const ALL_CORES: &str = "cores";
const SPOT_CORES: &str = "lowPriorityCores";

pub(super) struct Size {
    pub(super) name: String,
    family: String,
    pub(super) cores: u64,
    pub(super) arm: bool,
    pub(super) premium: bool,
}

static SIZES: LazyLock<Vec<Size>> = LazyLock::new(|| {
    let size = |letter: &str, cores: u64, features: &str, family: String| Size {
        name: format!("Standard_{letter}{cores}{features}"),
        family: format!("standard{family}Family"),
        cores,
        arm: features.starts_with('p'),
        premium: features
            .split('_')
            .next()
            .is_some_and(|letters| letters.contains('s')),
    };
    let burstable = [
        (1, "s"),
        (1, "ms"),
        (2, "s"),
        (2, "ms"),
        (4, "ms"),
        (8, "ms"),
    ];
    let mut sizes: Vec<_> = burstable
        .into_iter()
        .map(|(cores, features)| size("B", cores, features, "BS".to_owned()))
        .collect();
    let series = [
        ("B", "s_v2 as_v2 ps_v2"),
        (
            "D",
            "_v3 s_v3 s_v4 _v5 s_v5 ds_v5 as_v5 ads_v5 ps_v5 s_v6 as_v6 ps_v6",
        ),
        ("E", "s_v3 s_v5 as_v5"),
        ("F", "s_v2"),
    ];
    for (letter, features) in series
        .into_iter()
        .flat_map(|(letter, all)| all.split(' ').map(move |features| (letter, features)))
    {
        let family = format!("{letter}{}", features.to_uppercase().replace("_V", "v"));
        sizes.extend([2, 4, 8, 16, 32].map(|cores| size(letter, cores, features, family.clone())));
    }
    sizes.extend([4, 8, 16].map(|cores| size("NC", cores, "as_T4_v3", "NCASv3_T4".to_owned())));
    sizes
});

impl Size {
    pub(super) fn can_be_spot(&self) -> bool {
        !self.name.starts_with("Standard_B")
    }

    pub(super) fn of(vm: &Value) -> Option<&'static Self> {
        SIZES
            .iter()
            .find(|size| vm.is("properties/hardwareProfile/vmSize", &size.name))
    }

    /// From the sixth version on, sizes reach their disks by NVMe alone.
    pub(super) fn disk_controller(&self) -> &'static str {
        if self.name.ends_with("_v6") && !self.arm {
            "NVMe"
        } else {
            "SCSI"
        }
    }

    fn generations(&self) -> &'static str {
        match self.family.as_str() {
            "standardDv3Family" => "V1",
            _ if self.arm => "V2",
            _ => "V1,V2",
        }
    }

    /// Of the ARM sizes, only those from the sixth version on have it.
    pub(super) fn has_trusted_launch(&self) -> bool {
        self.generations().contains("V2") && (!self.arm || self.name.ends_with("_v6"))
    }

    pub(super) fn most_data_disks(&self) -> u64 {
        (self.cores * 2).min(32)
    }
}

fn is_in(list: &str, region: &str) -> bool {
    list.split_whitespace().any(|name| name == region)
}

pub(super) fn is_region(region: &str) -> bool {
    is_in(WITH_ZONES, region) || is_in(WITHOUT_ZONES, region)
}

fn zones(region: &str) -> &'static [&'static str] {
    if is_in(WITH_ZONES, region) {
        &ZONES
    } else {
        &[]
    }
}

pub(super) fn fault_domains(region: &str) -> u64 {
    if is_in(THREE_FAULT_DOMAINS, region) {
        3
    } else {
        2
    }
}

pub(super) fn check_zones(resource: &Value) -> Result<()> {
    check_zones_in(resource, resource.text("location"))
}

pub(super) fn check_zones_in(document: &Value, region: &str) -> Result<()> {
    let are_offered = document
        .items("zones")
        .iter()
        .all(|zone| zones(region).iter().any(|offered| zone == offered));
    require(
        are_offered,
        "LocationNotSupportAvailabilityZones",
        format!("{region} does not have the zones {}.", document.at("zones")),
    )
}

/// What can be ordered in the region that the filter `location eq 'NAME'` names.
pub(super) fn skus(filter: &str, faults: &Injector) -> Vec<Value> {
    let region = filter.split('\'').nth(1).unwrap_or("eastus").to_lowercase();
    let sku = |kind: &str, name: &str, capabilities: &[(&str, String)]| {
        json!({
            "resourceType": kind, "name": name, "locations": [region], "restrictions": [],
            "locationInfo": [{"location": region, "zones": zones(&region)}],
            "capabilities": capabilities.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
        })
    };
    let machines = SIZES.iter().map(|size| {
        let capabilities = [
            ("vCPUs", size.cores.to_string()),
            ("MaxDataDiskCount", size.most_data_disks().to_string()),
            (
                "CpuArchitectureType",
                if size.arm { "Arm64" } else { "x64" }.to_owned(),
            ),
            ("LowPriorityCapable", if size.can_be_spot() { "True" } else { "False" }.to_owned()),
            ("DiskControllerTypes", size.disk_controller().to_owned()),
            ("HyperVGenerations", size.generations().to_owned()),
            (
                "PremiumIO",
                if size.premium { "True" } else { "False" }.to_owned(),
            ),
        ];
        let mut sku = sku("virtualMachines", &size.name, &capabilities);
        sku.set("family", size.family.as_str());
if !size.has_trusted_launch() { sku.push("capabilities", json!({"name": "TrustedLaunchDisabled", "value": "True"})); }
        if faults.is_sold_out(&size.name) {
            let restriction = json!({"type": "Location", "values": [region], "reasonCode": "NotAvailableForSubscription", "restrictionInfo": {"locations": [region]}});
            sku.set("restrictions", json!([restriction]));
        }
        sku
    });
    let sets = sku(
        "availabilitySets",
        "Aligned",
        &[(
            "MaximumPlatformFaultDomainCount",
            fault_domains(&region).to_string(),
        )],
    );
    machines
        .chain([sets])
        .filter(|_| is_region(&region))
        .collect()
}

/// Spot VMs have a quota of their own.
pub(super) fn quotas_of(vm: &Value, size: &'static Size) -> Vec<&'static str> {
    match vm.is("properties/priority", "Spot") {
        true => vec![SPOT_CORES],
        false => vec![size.family.as_str(), ALL_CORES],
    }
}

impl Tenant {
    /// Cores in use and allowed, by family and in all, without the VM `except`.
    fn usage(
        &self,
        region: &str,
        except: &str,
        faults: &Injector,
    ) -> BTreeMap<&'static str, (u64, u64)> {
        let families = SIZES
            .iter()
            .map(|size| (size.family.as_str(), (0, FAMILY_QUOTA)));
        let in_all = faults.core_quota().unwrap_or(REGION_QUOTA);
        let mut usage: BTreeMap<_, _> = families
            .chain([(ALL_CORES, (0, in_all)), (SPOT_CORES, (0, in_all))])
            .collect();
        let left_out = self.entry(except).map(Row::tags).unwrap_or_default();
        for size in SIZES.iter() {
            for name in [size.family.as_str(), ALL_CORES, SPOT_CORES] {
                let tag = Tag::Counts(region.to_lowercase(), name, &size.name);
                let vms = self.entries.count(&tag) - usize::from(left_out.contains(&tag));
                usage.entry(name).or_default().0 += size.cores * vms as u64;
            }
        }
        usage
    }

    /// Public addresses in use and allowed.
    pub(super) fn address_usage(&self, region: &str, faults: &Injector) -> (u64, u64) {
        let used = self
            .all(kinds::ADDRESS)
            .filter(|it| it.body.is("location", region))
            .count();
        (used as u64, faults.address_quota().unwrap_or(ADDRESS_QUOTA))
    }

    pub(super) fn has_quota_for(&self, vm: &Value, size: &'static Size, faults: &Injector) -> bool {
        let usage = self.usage(vm.text("location"), vm.text("id"), faults);
        quotas_of(vm, size)
            .iter()
            .filter_map(|name| usage.get(name))
            .all(|(used, limit)| used + size.cores <= *limit)
    }

    pub(super) fn usages(&self, region: &str, faults: &Injector) -> Vec<Value> {
        let row = |(name, (used, limit))| json!({"name": {"value": name, "localizedValue": name}, "currentValue": used, "limit": limit, "unit": "Count"});
        self.usage(region, "", faults)
            .into_iter()
            .map(row)
            .collect()
    }
}
