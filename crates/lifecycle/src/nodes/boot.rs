//! What a provider must supply for machines that boot with cloud-init.

use std::collections::BTreeSet;

use keelwright_model::API_PORT;
use keelwright_providers::{Boot, BootData, Image, Needs};

use super::upkeep;
use crate::Result;
use crate::reach::Context;

/// The needs of machines that boot a stock image and are reached by SSH. A distribution with
/// other machines starts from these, since a dedicated bastion is always of this kind.
pub(super) fn cloud_init_needs(cx: &Context) -> Result<Needs> {
    let cluster = cx.cluster();
    let mut needs = Needs::default();
    needs.ssh_public_key = cx.lock().ssh_public_key.clone().unwrap_or_default();
    needs.control_plane_ports = vec![cluster.ssh_port(), API_PORT];
    needs.worker_ports = vec![cluster.ssh_port()];
    needs.former_ssh_ports = former_ssh_ports(cx);
    let nodes = cluster.providers_nodes().map(|node| node.name.clone());
    for name in nodes.chain(cx.bastion().map(|bastion| bastion.name)) {
        let digest = keelwright_render::boot_digest(cluster, &name)?;
        let former = cx
            .lock()
            .machines
            .get(&name)
            .and_then(|it| it.former_boot.clone());
        let digest = former
            .filter(|it| it.digest == digest)
            .map_or(digest, |it| it.mark);
        needs.machines.insert(name, Boot::new(Image::Stock, digest));
    }
    for template in cluster.templates() {
        // A reviewer has no secrets.
        let digest = match cx.secrets() {
            Ok(_) => cx.render(|inputs| keelwright_render::autoscale::digest(inputs, template))?,
            Err(_) => String::new(),
        };
        needs
            .machines
            .insert(template.name.clone(), Boot::new(Image::Stock, digest));
    }
    Ok(needs)
}

pub(super) fn cloud_init_boot_data(cx: &Context, machine: &str) -> Result<BootData> {
    cx.render(|inputs| {
        let network_config = keelwright_render::network_config(inputs, machine)?;
        Ok(BootData::new(
            keelwright_render::user_data(inputs, machine)?.content,
            network_config.map(|file| file.content),
        ))
    })
}

/// A port stays open until the last machine that was built with it has gone.
fn former_ssh_ports(cx: &Context) -> Vec<u16> {
    let lock = cx.lock();
    let ports = lock.machines.iter().filter_map(|(name, machine)| {
        let port = machine.login.as_ref()?.port;
        let is_former = port != cx.cluster().ssh_port()
            && lock.observed.machines.contains_key(name)
            && upkeep::applies_to(cx, &cx.machine(name).ok()?);
        is_former.then_some(port)
    });
    Vec::from_iter(BTreeSet::from_iter(ports))
}
