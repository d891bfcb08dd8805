//! Finds out by reading what would make the planned changes fail.

mod borrowed;
mod hardening;
mod image;
mod moves;
mod network;
mod permissions;
mod scale_sets;

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{AzureNames, KeyPath, Problem, Stage};

use super::Azure;
use super::catalogue::{Catalogue, Sku, Usage};
use super::layout::{Host, Layout, STANDARD_DISK};
use super::os_image::Source;
use super::spec::{Machine, Managed, ScaleSet, Spec as _};
use crate::common::distinct;
use crate::{Action, Blueprint, ErrorClass, Inventory, Preflight, ResourceChange, Result, kind};

const ALL_CORES: &str = "cores";
const SPOT_CORES: &str = "lowPriorityCores";
const MOST_ALTERNATIVES: usize = 5;

struct Inspection<'a> {
    azure: &'a Azure,
    layout: Layout<'a>,
    findings: Preflight,
}

pub(super) async fn run(
    azure: &Azure,
    blueprint: &Blueprint,
    inventory: &Inventory,
    changes: &[ResourceChange],
) -> Result<Preflight> {
    let mut inspection = Inspection {
        azure,
        layout: Layout::of(blueprint)?,
        findings: Preflight::default(),
    };
    let planned = || {
        changes
            .iter()
            .filter(|change| change.action != Action::Delete)
    };
    if !changes.is_empty() && !blueprint.is_for_destroy() {
        inspection.moves().await?;
    }
    if planned().next().is_none() {
        return Ok(inspection.findings);
    }
    inspection.borrowed_resources().await?;
    let writes: Vec<_> = planned().collect();
    inspection.permissions(&writes).await?;
    inspection.networking(blueprint, inventory, &writes).await?;
    let changed: BTreeSet<&str> = planned()
        .filter(|change| change.kind == kind::MACHINE)
        .map(|change| &*change.name)
        .collect();
    let mut replaced: BTreeSet<&str> = planned()
        .filter(|change| change.kind == kind::MACHINE && change.action == Action::Replace)
        .map(|change| &*change.name)
        .collect();
    let mut hosts = inspection.layout.hosts();
    hosts.retain(|host| changed.contains(&*host.name));
    let mut templates = inspection.layout.templates();
    templates.retain(|it| {
        planned().any(|change| change.kind == ScaleSet::KIND && change.name == it.link.id.label())
    });
    if !templates.is_empty() {
        inspection
            .findings
            .resolved
            .insert(AzureNames::VM_TYPE.to_owned(), "vmss".to_owned());
    }
    let all = hosts.iter().chain(templates.iter().map(|it| &it.host));
    let regions: BTreeSet<&str> = all.map(|host| host.region).collect();
    let offers = futures::future::try_join_all(regions.iter().map(|region| async {
        futures::try_join!(
            azure.catalogue(region),
            Usage::read(&azure.arm, &azure.subscription, region)
        )
    }));
    for (region, (catalogue, usages)) in regions.iter().zip(offers.await?) {
        let mut here: Vec<&Host<'_>> = hosts.iter().filter(|host| host.region == *region).collect();
        for host in &here {
            inspection.size(host, &catalogue);
        }
        let sets = templates.iter().filter(|it| it.host.region == *region);
        let lacking = Vec::from_iter(
            sets.flat_map(|it| inspection.scale_set(it, inventory, (&catalogue, &usages))),
        );
        here.extend(&lacking);
        inspection.quota(&here, &replaced, inventory, (region, &catalogue, &usages));
    }
    // Their nodes are about to be replaced.
    replaced.extend(templates.iter().map(|it| &*it.node.name));
    hosts.extend(templates.iter().map(|it| it.host.clone()));
    inspection.images(blueprint, &hosts, &replaced).await?;
    inspection.encryption_sets(&hosts).await?;
    Ok(Preflight {
        problems: distinct(inspection.findings.problems),
        ..inspection.findings
    })
}

/// The answer to a question that the run can do without, unless Azure declines to give one.
fn unless_forbidden<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if matches!(error.class(), ErrorClass::Permanent | ErrorClass::NotFound) => {
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

fn machine_key(host: &Host<'_>, key: &str) -> KeyPath {
    host.node.map_or_else(
        || "access.bastion".into(),
        |node| node.path.key("machine").key(key),
    )
}

impl Inspection<'_> {
    fn refuse(&mut self, path: impl Into<KeyPath>, cause: String, fix: impl Into<String>) {
        self.findings
            .problems
            .push(Problem::error(path, cause, fix));
    }

    fn size(&mut self, host: &Host<'_>, catalogue: &Catalogue) {
        let (name, region) = (host.machine.type_name(), host.region);
        let Some(size) = catalogue.size(name).filter(|size| size.is_offered()) else {
            let cause = format!("{region} does not offer {name} to this subscription");
            return self.refuse(
                machine_key(host, "type"),
                cause,
                alternatives(name, catalogue),
            );
        };
        let zones = size.zones();
        if let Some(zone) = host.zone.as_deref().filter(|zone| !zones.contains(zone)) {
            let fix = if zones.is_empty() {
                "remove `zones`".to_owned()
            } else {
                format!("use the zones {}", zones.join(", "))
            };
            self.refuse(
                machine_key(host, "zones"),
                format!("zone {zone} of {region} does not offer {name}"),
                fix,
            );
        }
        let volumes = host.node.map_or(&[][..], |node| &node.volumes);
        let mut disk_types = volumes
            .iter()
            .filter_map(|volume| volume.disk_type.as_deref())
            .chain([host.disk_type()]);
        if size.capability("PremiumIO") == Some("False")
            && disk_types.any(|disk_type| disk_type.starts_with("Premium"))
        {
            let fix =
                format!("use a size with an `s` in its name, or set diskType to {STANDARD_DISK}");
            self.refuse(
                machine_key(host, "type"),
                format!("{name} takes no premium disks"),
                fix,
            );
        }
        self.firmware(host, size);
        self.trusted_size(host, size);
        if let Some(most) = size
            .count("MaxDataDiskCount")
            .filter(|most| *most < volumes.len() as u64)
        {
            self.refuse(
                machine_key(host, "type"),
                format!("{name} takes at most {most} volumes"),
                "use a larger size",
            );
        }
    }

    /// The default image and imported ones are of generation 2. The latter boot only from SCSI,
    /// and volumes are found by their SCSI address.
    fn firmware(&mut self, host: &Host<'_>, size: &Sku) {
        let is_imported = match &host.machine.image {
            Some(image) => matches!(Source::parse(image), Some(Source::Vhd { .. })),
            None => {
                host.stage != Stage::Network && !self.layout.cluster.distribution_kind().uses_ssh()
            }
        };
        let has_volumes = host.node.is_some_and(|node| !node.volumes.is_empty());
        let lacks = |capability, value| {
            size.capability(capability)
                .is_some_and(|values| !values.contains(value))
        };
        let (name, path) = (&size.name, machine_key(host, "type"));
        if (is_imported || host.machine.image.is_none()) && lacks("HyperVGenerations", "V2") {
            let cause = format!("{name} cannot boot a generation 2 image");
            self.refuse(
                path,
                cause,
                "use a newer size, or name a generation 1 `image`",
            );
        } else if (is_imported || has_volumes) && lacks("DiskControllerTypes", "SCSI") {
            let cause = format!(
                "{name} has only NVMe disks, which suit neither `volumes` nor an imported image"
            );
            self.refuse(
                path,
                cause,
                "use a size with a SCSI controller, such as a v5 one",
            );
        }
    }

    /// A machine that is resized or replaced gives its own cores back first. What another gives
    /// back does not count, since that one's turn may come later.
    fn quota(
        &mut self,
        hosts: &[&Host<'_>],
        replaced: &BTreeSet<&str>,
        inventory: &Inventory,
        (region, catalogue, usages): (&str, &Catalogue, &[Usage]),
    ) {
        let mut needed: BTreeMap<&str, i64> = BTreeMap::new();
        for host in hosts {
            let Some(new) = catalogue.size(host.machine.type_name()) else {
                continue;
            };
            let old = inventory
                .get::<Managed<Machine>>(&host.name)
                .filter(|found| found.spec.region() == region)
                .and_then(|found| catalogue.size(&found.spec.spec.size));
            for quota in quotas_of(host, new) {
                let cores = |size: &Sku| {
                    let counts = quotas_of(host, size).contains(&quota);
                    let cores = size.count("vCPUs").filter(|_| counts);
                    cores
                        .and_then(|it| i64::try_from(it).ok())
                        .unwrap_or_default()
                };
                let more = cores(new) - old.map_or(0, cores);
                // Where a quota is overdrawn, what is given back cannot be had again.
                if more > 0 || replaced.contains(&*host.name) {
                    *needed.entry(quota).or_default() += more.max(0);
                }
            }
        }
        for (quota, cores) in needed {
            if let Some(left) = Usage::left(usages, quota).filter(|left| cores > *left) {
                let cause = format!(
                    "this needs {cores} more vCPUs in {region}, and the quota `{quota}` has {left} left"
                );
                self.refuse(
                    "pools",
                    cause,
                    "ask Azure to raise that quota, or use fewer or smaller machines",
                );
            }
        }
    }
}

/// The quotas that its cores count against.
fn quotas_of<'s>(host: &Host<'_>, size: &'s Sku) -> Vec<&'s str> {
    if host.is_spot() {
        return vec![SPOT_CORES];
    }
    size.family
        .as_deref()
        .into_iter()
        .chain([ALL_CORES])
        .collect()
}

fn alternatives(name: &str, catalogue: &Catalogue) -> String {
    let mut offered: Vec<&Sku> = catalogue.sizes().filter(|size| size.is_offered()).collect();
    offered.sort_by_cached_key(|size| strsim::levenshtein(name, &size.name));
    let nearest: Vec<&str> = offered
        .iter()
        .take(MOST_ALTERNATIVES)
        .map(|size| &*size.name)
        .collect();
    if nearest.is_empty() {
        "check the region's name".to_owned()
    } else {
        format!("use another, such as {}", nearest.join(", "))
    }
}
