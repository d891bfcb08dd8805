//! Whether sizes and images can have Trusted Launch, and encryption sets can be used.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Inspection, machine_key};
use crate::Result;
use crate::azure::arm::Id;
use crate::azure::catalogue::Sku;
use crate::azure::document::{list, text};
use crate::azure::layout::Host;
use crate::azure::spec::Hardening;

impl Inspection<'_> {
    pub(super) fn trusted_size(&mut self, host: &Host<'_>, size: &Sku) {
        let is_unable = size.capability("TrustedLaunchDisabled") == Some("True")
            || size
                .capability("HyperVGenerations")
                .is_some_and(|it| !it.contains("V2"));
        if is_unable && host.machine.trusted_launch == Some(true) {
            let cause = format!("{} cannot have Trusted Launch", size.name);
            self.refuse(
                machine_key(host, "trustedLaunch"),
                cause,
                "use another size, or turn it off",
            );
        }
    }

    /// A gallery's image must say that it can. The marketplace's need not.
    pub(super) fn trusted_image(&mut self, host: &Host<'_>, image: &Value, is_of_a_gallery: bool) {
        let mut features = list(image, "/properties/features").iter();
        let security = features.find(|it| text(it, "/name").eq_ignore_ascii_case("SecurityType"));
        let is_able = text(image, "/properties/hyperVGeneration") != "V1"
            && security.map_or(!is_of_a_gallery, |it| {
                text(it, "/value").to_lowercase().contains("trustedlaunch")
            });
        if !is_able && host.machine.trusted_launch == Some(true) {
            let fix = "name a generation 2 image with the security type TrustedLaunchSupported, or turn it off";
            self.refuse(
                machine_key(host, "trustedLaunch"),
                "the image cannot have Trusted Launch".to_owned(),
                fix,
            );
        }
    }

    pub(super) async fn encryption_sets(&mut self, hosts: &[Host<'_>]) -> Result<()> {
        let uses = hosts.iter().filter_map(|host| {
            Some((
                (host.machine.disk_encryption_set.as_ref()?, host.region),
                host,
            ))
        });
        for ((id, region), host) in BTreeMap::from_iter(uses) {
            let set = self.azure.arm.get(&Id::new(id), Hardening::SETS).await?;
            let cause = match set.as_ref().map(|it| text(it, "/location")) {
                None => format!("{id} does not exist"),
                Some(place) if place.replace(' ', "").eq_ignore_ascii_case(region) => continue,
                Some(place) => {
                    format!("the encryption set is in {place}, and serves no disk in {region}")
                }
            };
            self.refuse(
                machine_key(host, "diskEncryptionSet"),
                cause,
                format!("name one in {region}"),
            );
        }
        Ok(())
    }
}
