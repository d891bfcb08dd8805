//! A scale set for each autoscaled pool.

use keelwright_model::{Architecture, Node, Stage};

use super::Builder;
use super::machines::{USUAL_DISK, image_setting};
use crate::Result;
use crate::azure::layout::Template;
use crate::azure::mark::Tags;
use crate::azure::os_image::OsImage;
use crate::azure::spec::{Hardening, Launch, Managed, NetworkProfile, ScaleSet};

impl Builder<'_> {
    pub(super) fn scale_set(&mut self, template: &Template<'_>) -> Result<()> {
        let (
            layout,
            Template {
                host,
                node,
                bounds,
                link,
            },
        ) = (self.layout, template);
        // A set that exists needs a new image too, so this one is not left until a machine is made.
        let (image, imported) = self.image_of(host, false)?;
        let mut boot_settings = self.blueprint.boot(&host.name)?.short_digest();
        if let Some(found) = self.found(link).filter(|_| boot_settings.is_empty()) {
            boot_settings.clone_from(&found.boot_settings);
        }
        let mut zones = host.machine.zones.to_vec();
        zones.sort();
        zones.dedup();
        let set = ScaleSet {
            size: host.machine.type_name().to_owned(),
            architecture: architecture(node).to_owned(),
            spot: host.is_spot(),
            zones,
            disk: host.machine.disk.unwrap_or(USUAL_DISK).gib(),
            disk_type: host.disk_type().to_owned(),
            hardening: Hardening::of(&host.machine),
            image: imported.as_ref().map_or_else(
                || image_setting(host.machine.image.as_deref()),
                |it| it.id.label(),
            ),
            image_publisher: match &image {
                OsImage::Marketplace(urn) => Some(urn.publisher.to_lowercase()),
                _ => None,
            },
            boot_settings,
            autoscale: format!("{} to {}", bounds.min, bounds.max),
            wiring: NetworkProfile {
                subnet: layout
                    .cluster
                    .pool(host.pool)
                    .map(|pool| layout.subnet_of(host.region, pool)),
                ipv6: layout.families(),
                pools: self.memberships(host),
                security_group: layout.interface_security_group(host.region),
            },
            instances_balanced: true,
            capacity: 0,
            is_broken: false,
            launch: Some((
                host.name.clone(),
                Launch {
                    image,
                    agent: layout.cluster.distribution_kind().uses_ssh(),
                    is_worker: true,
                    boot_container: None,
                },
            )),
        };
        let mut tags = self.tags.clone();
        tags.extend(node_tags(node));
        // What its instances boot with must not be ahead of the control plane.
        let entry = self
            .insert(Managed::new(link.id.clone(), host.region, tags, set))
            .stage(Stage::Addons);
        if let Some(image) = imported {
            entry.after(&image.reference());
        }
        Ok(())
    }
}

fn architecture(template: &Node) -> &'static str {
    match template.machine.architecture() {
        Architecture::Arm64 => "arm64",
        _ => "amd64",
    }
}

/// What tells the autoscaler the labels and taints of a pool that has no node to show them.
pub(in crate::azure) fn node_tags(template: &Node) -> Tags {
    let key = |kind: &str, key: &str| {
        let key = key.replace('_', "~2").replace('/', "_");
        format!("k8s.io_cluster-autoscaler_node-template_{kind}_{key}")
    };
    let labels = template
        .labels
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()));
    let labels = labels.chain([("kubernetes.io/arch", architecture(template))]);
    let labels = labels.map(|(name, value)| (key("label", name), value.to_owned()));
    let taints = template
        .taints
        .iter()
        .map(|it| (key("taint", &it.key), format!("{}:{}", it.value, it.effect)));
    labels.chain(taints).collect()
}
