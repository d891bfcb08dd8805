//! Adopted objects keep their names, by which others find them, and go by their ids in the lock.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::json;

use super::api::Api;
use super::balancer::API_ROLE;
use super::inventory::Project;
use super::labels::{self, Labels};
use super::layout::{self, BASTION_ROLE};
use super::wire::{self, Named};
use super::{Cx, Hetzner};
use crate::{Blueprint, Found, Resource, Result, kind, optional};

pub(super) const NETWORK: &str = "network";
pub(super) const BALANCER: &str = "loadBalancer";

/// The labels that make an adopted object ours, with those that it has.
#[derive(Clone, Serialize)]
pub(super) struct Mark {
    #[serde(skip)]
    path: String,
    #[serde(skip)]
    labels: Labels,
}

#[async_trait]
impl Resource for Mark {
    type Provider = Hetzner;
    type Output = ();
    const KIND: &'static str = "mark";

    async fn create(&self, cx: &Cx<'_>) -> Result<()> {
        cx.provider()
            .api
            .put_at(&self.path, json!({"labels": self.labels}))
            .await
    }

    async fn update(&self, _found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        self.create(cx).await
    }

    async fn delete(_found: &Found<Self>, _cx: &Cx<'_>) -> Result<()> {
        Ok(())
    }
}

fn kind_of<T: Named>() -> &'static str {
    match T::ITEM {
        "server" => kind::MACHINE,
        "load_balancer" => BALANCER,
        other => other,
    }
}

/// The labels that the object of this kind and name would have, had we made it.
fn labels_for(blueprint: &Blueprint, kind: &str, name: &str) -> Labels {
    let (cluster, mark) = (&blueprint.cluster, Labels::of(&blueprint.owner()));
    match kind {
        kind::MACHINE => {
            let (node, bastion) = (cluster.node(name), cluster.dedicated_bastion());
            let image = node
                .map(|it| &it.machine)
                .or(bastion.as_ref())
                .and_then(|it| it.image.as_deref());
            let boot = blueprint.boot(name).ok();
            let is_stock = boot.is_none_or(|it| it.image == crate::Image::Stock);
            let image = image.unwrap_or(super::default_image(blueprint));
            mark.with(labels::POOL, node.map_or("", |it| &it.pool))
                .with(
                    labels::ROLE,
                    node.map_or(BASTION_ROLE, |it| it.role.as_str()),
                )
                .with(labels::IMAGE, if is_stock { image } else { "" })
                .with(
                    labels::BOOT,
                    &boot.map(|it| it.short_digest()).unwrap_or_default(),
                )
        }
        kind::VOLUME => {
            let volumes = cluster
                .nodes()
                .iter()
                .flat_map(|node| node.volumes.iter().map(move |it| (node, it)));
            let named = volumes.filter(|(node, volume)| layout::volume_name(node, volume) == name);
            named.fold(mark, |mark, (node, volume)| {
                mark.with(labels::MACHINE, &node.name)
                    .with(labels::VOLUME, &volume.name)
            })
        }
        BALANCER => {
            let named = cluster
                .pools()
                .iter()
                .filter(|it| layout::pool_resource_name(cluster, it) == name);
            named.fold(mark, |mark, pool| {
                let role = if layout::is_api_front(cluster, pool) {
                    API_ROLE
                } else {
                    "pool"
                };
                mark.with(labels::POOL, &pool.name).with(labels::ROLE, role)
            })
        }
        _ => mark,
    }
}

/// Makes adopted objects look as if we had made them, and returns the marks that they lack.
fn take_in<T: Named>(objects: &mut [T], blueprint: &Blueprint) -> Vec<(String, Mark)> {
    let (kind, lock, mut unmarked) = (kind_of::<T>(), &blueprint.lock, Vec::new());
    let adopted = lock
        .adoption
        .iter()
        .filter_map(|it| it.resources.get(kind))
        .flatten();
    for (our_name, id) in adopted {
        let Some(object) = objects.iter_mut().find(|it| it.id() == *id) else {
            continue;
        };
        let (name, labels) = object.parts_mut();
        if lock.is_adopting() && labels.owner().is_none() {
            *labels = labels_for(blueprint, kind, our_name).keeping(labels);
            let mark = Mark {
                path: format!("{}/{id}", T::COLLECTION),
                labels: labels.clone(),
            };
            unmarked.push((format!("{kind} {name}"), mark));
        }
        if labels.is_of(&blueprint.owner()) {
            name.clone_from(our_name);
        }
    }
    unmarked
}

/// Whether the network was adopted, and holds servers that are not the cluster's.
pub(super) fn is_shared(servers: &[wire::Server], blueprint: &Blueprint) -> bool {
    let (owner, cluster) = (blueprint.owner(), &blueprint.cluster);
    let mut others = servers.iter().filter(|it| {
        !it.labels.is_of(&owner) && super::existing_bastion(cluster) != Some(&it.name)
    });
    let network = blueprint.lock.adopted_id(NETWORK, cluster.name());
    network.is_some_and(|id| others.any(|it| wire::address_in(&it.private_net, id).is_some()))
}

/// Gives such a network back in place of deleting it, which would detach them. Says whether it did.
pub(super) async fn release_if_shared(cx: &Cx<'_>) -> Result<bool> {
    let (api, Some(network)) = (&cx.provider().api, find::<wire::Network>(cx).await?) else {
        return Ok(false);
    };
    if !is_shared(&api.list(&[]).await?, cx.blueprint()) {
        return Ok(false);
    }
    unmark(api, &[network], cx.blueprint()).await.map(|()| true)
}

impl Project {
    pub(super) fn take_in_adopted(&mut self, blueprint: &Blueprint) {
        let marks = [
            take_in(&mut self.networks, blueprint),
            take_in(&mut self.servers, blueprint),
            take_in(&mut self.balancers, blueprint),
            take_in(&mut self.volumes, blueprint),
        ];
        self.unmarked = marks.concat();
    }
}

/// The adopted object that `cx` is about, if it is one and still ours.
pub(super) async fn find<T: Named>(cx: &Cx<'_>) -> Result<Option<T>> {
    let Some(id) = cx.blueprint().lock.adopted_id(kind_of::<T>(), cx.name()) else {
        return Ok(None);
    };
    let mut found = Vec::from_iter(optional(cx.provider().api.get::<T>(id).await)?);
    take_in(&mut found, cx.blueprint());
    Ok(found.pop().filter(|it| it.labels().is_of(&cx.owner())))
}

pub(super) async fn disown(api: &Api, blueprint: &Blueprint) -> Result<()> {
    let owner = blueprint.owner();
    let project = Project::list(api, &owner, &blueprint.cluster.bastion_name()).await?;
    let is_ours = |id| {
        project
            .firewalls
            .iter()
            .any(|it| it.id == id && it.labels.is_of(&owner))
    };
    for firewall in project
        .firewalls
        .iter()
        .filter(|it| it.labels.is_of(&owner))
    {
        let behind = project.servers.iter().filter(|it| {
            it.public_net
                .firewalls
                .iter()
                .any(|own| own.id == firewall.id)
        });
        // Without any firewall, all its ports would be open.
        if behind
            .clone()
            .any(|it| it.public_net.firewalls.iter().all(|own| is_ours(own.id)))
        {
            api.put::<wire::Firewall>(firewall.id, json!({"labels": firewall.labels.of_others()}))
                .await?;
            continue;
        }
        for server in behind {
            let body = json!({"remove_from": [{"type": "server", "server": {"id": server.id}}]});
            api.act::<wire::Firewall>(firewall.id, "remove_from_resources", body)
                .await?;
        }
        api.delete::<wire::Firewall>(firewall.id).await?;
    }
    for key in project.keys.iter().filter(|it| it.labels.is_of(&owner)) {
        api.delete::<wire::SshKey>(key.id).await?;
    }
    for group in project.groups.iter().filter(|it| it.labels.is_of(&owner)) {
        api.delete::<wire::PlacementGroup>(group.id).await?;
    }
    for address in &project.addresses {
        api.put::<wire::PrimaryIp>(
            address.id,
            json!({"labels": address.labels.of_others(), "auto_delete": true}),
        )
        .await?;
    }
    for balancer in project
        .balancers
        .iter()
        .filter(|it| it.labels.is_of(&owner))
    {
        for target in balancer
            .targets
            .iter()
            .filter(|it| it.is_ours(&balancer.labels))
        {
            target.remove_from(api, balancer.id).await?;
        }
    }
    for network in project.networks.iter().filter(|it| it.labels.is_of(&owner)) {
        let plan = &blueprint.lock.addresses;
        let members = project
            .servers
            .iter()
            .map(|it| &it.private_net)
            .chain(project.balancers.iter().map(|it| &it.private_net));
        let used = Vec::from_iter(members.filter_map(|it| wire::address_in(it, network.id)));
        let is_ours = |range| {
            plan.subnets().any(|it| it.cidr == range) && !used.iter().any(|it| range.contains(it))
        };
        for subnet in network.subnets.iter().filter(|it| is_ours(it.ip_range)) {
            api.act::<wire::Network>(
                network.id,
                "delete_subnet",
                json!({"ip_range": subnet.ip_range}),
            )
            .await?;
        }
    }
    unmark(api, &project.servers, blueprint).await?;
    unmark(api, &project.volumes, blueprint).await?;
    unmark(api, &project.balancers, blueprint).await?;
    unmark(api, &project.networks, blueprint).await
}

async fn unmark<T: Named + Sync>(api: &Api, objects: &[T], blueprint: &Blueprint) -> Result<()> {
    let owner = blueprint.owner();
    let marked = Vec::from_iter(
        objects
            .iter()
            .filter(|it| it.labels().is_of(&owner))
            .map(|it| (it.id(), it.labels().of_others())),
    );
    for (id, labels) in marked {
        api.put::<T>(id, json!({"labels": labels})).await?;
    }
    Ok(())
}
