//! A machine with all that is its own, and the images and storage that machines share.

use keelwright_model::{Size, Stage};

use super::{Builder, suffix};
use crate::azure::layout::{Host, STANDARD_DISK};
use crate::azure::os_image::{FORMS, OsImage, Source};
use crate::azure::spec::{
    AvailabilitySet, Container, Disk, DiskImage, Hardening, Interface, Launch, Link, Machine,
    Managed, PublicIp, Purpose, StorageAccount,
};
use crate::digest::digest;
use crate::{Error, Result};

pub(super) const USUAL_DISK: Size = Size::from_gib(64);
const OPENSHIFT_DISK: Size = Size::from_gib(128);
const LONGEST_TAG: usize = 256;

impl Builder<'_> {
    pub(super) fn machine(&mut self, host: &Host<'_>) -> Result<()> {
        let (cluster, boot) = (self.layout.cluster, self.blueprint.boot(&host.name)?);
        let (image, imported) = self.image_of(host, true)?;
        let boot_container = (host.stage == Stage::Bootstrap).then(|| self.boot_container(host));
        self.bootstrap_rule(host);
        let usual_disk = if cluster.installation().is_some() {
            OPENSHIFT_DISK
        } else {
            USUAL_DISK
        };
        let found = self.inventory.get::<Managed<Machine>>(&host.name);
        let machine = Machine {
            hardware: found.and_then(|it| it.spec.spec.next_hardware.clone()),
            next_hardware: None,
            size: host.machine.type_name().to_owned(),
            zone: host.zone.clone(),
            disk: host.machine.disk.unwrap_or(usual_disk).gib(),
            disk_type: host.disk_type().to_owned(),
            hardening: Hardening::of(&host.machine),
            image: image_setting(host.machine.image.as_deref()),
            boot_settings: boot.short_digest(),
            interface: Some(self.interface(host)),
            availability_set: self.availability_set(host),
            identity: self.identity_of(host),
            volumes: self.volumes(host),
            system_disk_tagged: true,
            running: true,
            launch: Some(Launch {
                image,
                agent: host.stage == Stage::Network || cluster.distribution_kind().uses_ssh(),
                boot_container: boot_container.clone(),
                is_worker: host.stage == Stage::Workers,
            }),
        };
        let mut entry = self.add_to(host, &self.layout.link(&host.name), machine);
        if let Some(image) = imported {
            entry = entry.after(&image.reference());
        }
        if let Some(container) = boot_container {
            entry.after(&container.reference());
        }
        Ok(())
    }

    /// The image that it boots from, and the same again if we import that.
    pub(super) fn image_of(
        &mut self,
        host: &Host<'_>,
        on_demand: bool,
    ) -> Result<(OsImage, Option<Link<DiskImage>>)> {
        let boot = self.blueprint.boot(&host.name)?;
        let unusable = || {
            Error::permanent(format!(
                "the image of {} is in no form that Azure takes",
                host.name
            ))
            .with_fix(FORMS)
        };
        Ok(
            match Source::of(&host.machine, &boot.image).ok_or_else(unusable)? {
                Source::Azure(image) => (image, None),
                Source::Vhd { url, fingerprint } => {
                    let link = self.import(host.region, url, &fingerprint, on_demand);
                    (OsImage::Resource(link.id.clone()), Some(link))
                }
            },
        )
    }

    fn interface(&mut self, host: &Host<'_>) -> Link<Interface> {
        let layout = self.layout;
        let public_ip = host
            .addresses
            .iter()
            .filter(|_| host.public)
            .map(|address| {
                let link = layout.link(&format!("{}-ip-{}", host.name, suffix(address.is_ipv6())));
                self.add_to(
                    host,
                    &link,
                    PublicIp::new(Purpose::Machine, address.is_ipv6()),
                );
                link
            });
        let interface = Interface {
            public_ip: public_ip.collect(),
            subnet: Some(layout.subnet(host.region, host.pool)),
            addresses: host.addresses.to_vec(),
            pools: self.memberships(host),
            security_group: layout.interface_security_group(host.region),
        };
        let link = layout.interface(&host.name);
        self.add_to(host, &link, interface);
        link
    }

    /// A node that is in no zone is at least kept off its neighbours' racks.
    fn availability_set(&mut self, host: &Host<'_>) -> Option<Link<AvailabilitySet>> {
        let node = host.node.filter(|_| host.zone.is_none())?;
        let link = self
            .layout
            .link(&self.layout.names.regional(host.region, &node.pool));
        if self.lacks(&link) {
            self.add(&link, host.region, AvailabilitySet {});
        }
        Some(link)
    }

    fn volumes(&mut self, host: &Host<'_>) -> Vec<Link<Disk>> {
        let volumes = host
            .node
            .iter()
            .flat_map(|node| &node.volumes)
            .map(|volume| {
                let link = self
                    .layout
                    .link(&(Machine::volume_prefix(&host.name) + &volume.name));
                let sku = volume
                    .disk_type
                    .as_deref()
                    .unwrap_or(STANDARD_DISK)
                    .to_owned();
                self.add_to(
                    host,
                    &link,
                    Disk {
                        gibibytes: volume.size.gib(),
                        sku,
                        zone: host.zone.clone(),
                        hardening: Hardening::of_volumes(&host.machine),
                    },
                );
                link
            });
        let mut volumes: Vec<Link<Disk>> = volumes.collect();
        volumes.sort_by_key(|disk| disk.id.label());
        volumes
    }

    /// A managed image serves only the region whose storage it was made from.
    fn import(
        &mut self,
        region: &str,
        url: String,
        fingerprint: &str,
        on_demand: bool,
    ) -> Link<DiskImage> {
        let name = format!("image-{fingerprint}");
        let image = self.layout.link(&self.layout.names.regional(region, &name));
        if self.lacks(&image) {
            let (link, container) = self.container(region, &name);
            self.add(&link, region, container).on_demand();
            let entry = self
                .add(
                    &image,
                    region,
                    DiskImage {
                        import: Some((url, link.clone())),
                    },
                )
                .after(&link.reference());
            if on_demand {
                entry.on_demand();
            }
        }
        image
    }

    fn boot_container(&mut self, host: &Host<'_>) -> Link<Container> {
        let (link, container) = self.container(host.region, Container::IGNITION);
        self.add_to(host, &link, container);
        link
    }

    fn container(&mut self, region: &str, name: &str) -> (Link<Container>, Container) {
        let account = self
            .layout
            .link(&format!("kw{}", self.layout.unique(region)));
        if self.lacks(&account) {
            self.add(&account, region, StorageAccount::default())
                .on_demand();
        }
        (
            Link::new(Container::all(&account.id).join(name)),
            Container { account },
        )
    }
}

/// What a machine's tag says of the image setting. A URL loses its query, which may be a signature,
/// and its pin, which replaces no machine.
pub(super) fn image_setting(setting: Option<&str>) -> String {
    let setting = setting
        .and_then(|setting| setting.split(['?', '#']).next())
        .unwrap_or("default");
    if setting.len() > LONGEST_TAG {
        digest(setting, 32)
    } else {
        setting.to_owned()
    }
}
