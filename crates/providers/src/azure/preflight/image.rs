//! Whether the images that machines are to boot from can be had.

use std::collections::{BTreeMap, BTreeSet};

use super::{Inspection, machine_key};
use crate::azure::arm::{Api, Id};
use crate::azure::document::{entry_name, list, text};
use crate::azure::layout::Host;
use crate::azure::os_image::{OsImage, Source, Urn};
use crate::azure::spec::{DiskImage, Spec as _};
use crate::{Blueprint, Result};

const LOCATIONS: Api = Api::compute("locations");
const GALLERIES: Api = Api::new("Microsoft.Compute", "galleries", "2024-03-03");

fn versions_of(urn: &Urn) -> String {
    let Urn {
        publisher,
        offer,
        sku,
        ..
    } = urn;
    format!("publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}/versions")
}

impl Inspection<'_> {
    /// An image that is imported needs no check: that is done before any machine goes.
    pub(super) async fn images(
        &mut self,
        blueprint: &Blueprint,
        hosts: &[Host<'_>],
        replaced: &BTreeSet<&str>,
    ) -> Result<()> {
        let (mut marketplace, mut successors) = (BTreeMap::new(), BTreeMap::new());
        for host in hosts {
            let needed = &blueprint.boot(&host.name)?.image;
            let Some(Source::Azure(image)) = Source::of(&host.machine, needed) else {
                continue;
            };
            if let OsImage::Marketplace(urn) = &image {
                marketplace.entry(urn.clone()).or_insert(host);
            }
            let is_trusted = host.machine.trusted_launch == Some(true);
            if is_trusted || replaced.contains(&*host.name) {
                let alike = (
                    &host.machine.image,
                    host.machine.type_name(),
                    host.region,
                    is_trusted,
                );
                successors.entry(alike).or_insert((image, host));
            }
        }
        for (urn, host) in marketplace {
            self.image(&urn, host).await?;
        }
        for (image, host) in successors.into_values() {
            self.successor(&image, host).await?;
        }
        Ok(())
    }

    fn in_region(&self, host: &Host<'_>, path: &str) -> Id {
        let region = self.azure.subscription.resource(LOCATIONS, host.region);
        region.join(path.trim_start_matches('/'))
    }

    /// Sees that the image of a replacement, or of a machine with Trusted Launch, exists and suits it.
    async fn successor(&mut self, image: &OsImage, host: &Host<'_>) -> Result<()> {
        let (mut id, api) = match image {
            OsImage::Marketplace(urn) => {
                let resolved = self.findings.resolved.get(&urn.lock_key());
                let Some(version) = urn
                    .pinned(self.layout.lock)
                    .or(resolved.map(String::as_str))
                else {
                    return Ok(());
                };
                (
                    self.in_region(host, &versions_of(urn)).join(version),
                    LOCATIONS,
                )
            }
            OsImage::Resource(id) if id.folded().contains("/galleries/") => (id.clone(), GALLERIES),
            OsImage::Resource(id) => (id.clone(), DiskImage::API),
            OsImage::CommunityGallery(path) | OsImage::SharedGallery(path) => {
                (self.in_region(host, path), GALLERIES)
            }
        };
        let arm = &self.azure.arm;
        // In a gallery it is the definition, not its version, that names the architecture.
        if api == GALLERIES
            && id.collection().eq_ignore_ascii_case("versions")
            && (id.name().eq_ignore_ascii_case("latest") || arm.get(&id, api).await?.is_some())
        {
            id = id.parent();
        }
        let Some(found) = arm.get(&id, api).await? else {
            let cause = format!("Azure has no image {id} for {}", host.region);
            self.refuse(machine_key(host, "image"), cause, "name one that exists");
            return Ok(());
        };
        self.trusted_image(host, &found, api == GALLERIES);
        let catalogue = self.azure.catalogue(host.region).await?;
        let architecture = text(&found, "/properties/architecture");
        if let Some(size) = catalogue.size(host.machine.type_name())
            && !architecture.is_empty()
            && !architecture.eq_ignore_ascii_case(size.architecture())
        {
            let cause = format!(
                "the image is for {architecture}, and {} is {}",
                size.name,
                size.architecture()
            );
            self.refuse(
                machine_key(host, "image"),
                cause,
                "name an image for the size's architecture",
            );
        }
        Ok(())
    }

    /// Sees that a marketplace image exists, and settles what `latest` means.
    async fn image(&mut self, urn: &Urn, host: &Host<'_>) -> Result<()> {
        let Urn {
            publisher,
            offer,
            sku,
            ..
        } = urn;
        let all = self.in_region(host, &versions_of(urn));
        let listed = self.azure.arm.get(&all, LOCATIONS).await?;
        let listed = listed.unwrap_or_default();
        let mut versions = list(&listed, "").iter().map(entry_name);
        let pinned = urn.pinned(self.layout.lock);
        let numbers = |version: &&str| {
            version
                .split('.')
                .map(|part| part.parse::<u64>().ok())
                .collect::<Vec<_>>()
        };
        match pinned.map_or_else(
            || versions.clone().max_by_key(numbers),
            |pinned| versions.clone().find(|version| *version == pinned),
        ) {
            Some(newest) if pinned.is_none() => drop(
                self.findings
                    .resolved
                    .insert(urn.lock_key(), newest.to_owned()),
            ),
            Some(_) => {}
            None => {
                let cause = format!(
                    "{} has no image {publisher}:{offer}:{sku}:{}",
                    host.region,
                    pinned.unwrap_or("latest")
                );
                let fix = match versions.next_back() {
                    Some(other) => format!(
                        "name a version that it has, such as {other}; or delete {} from the lock",
                        urn.lock_key()
                    ),
                    None => "look the name up with `az vm image list`".to_owned(),
                };
                self.refuse(machine_key(host, "image"), cause, fix);
            }
        }
        Ok(())
    }
}
