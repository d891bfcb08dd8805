//! What the project and the catalogue say against a cluster.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use keelwright_model::{KeyPath, Machine, Pool, Problem, WarningCode};

use super::api::Api;
use super::balancer::DEFAULT_TYPE;
use super::catalogue::Catalogue;
use super::inventory::Project;
use super::price::{before, price};
use super::rebuild::Spare;
use super::router::Router;
use super::segments;
use super::server::Server;
use super::{IMAGE_KEY, default_image, existing_bastion, labels, layout, limits, wire};
use crate::Resource;
use crate::common::{distinct, protected_machines};
use crate::{Blueprint, Image, Inventory, Preflight, ResourceChange, Result, kind, optional};

/// A node, the bastion, a router, or the template of an autoscaled pool.
pub(super) struct Order<'a> {
    name: String,
    pub(super) machine: Machine,
    pub(super) location: &'a str,
    pub(super) public_ip: bool,
    /// The fewest and the most servers that it stands for.
    pub(super) count: [u32; 2],
    path: KeyPath,
}

pub(super) async fn run(
    api: &Api,
    catalogue: &Catalogue,
    project: &Project,
    blueprint: &Blueprint,
    inventory: &Inventory,
    changes: &[ResourceChange],
) -> Result<Preflight> {
    let orders = orders(blueprint);
    // A running server may keep a type that can no longer be ordered.
    let machines = changes
        .iter()
        .filter(|change| [kind::MACHINE, Router::KIND].contains(&&*change.kind));
    let placed = machines
        .filter(|it| it.creates() || it.reasons.iter().any(|reason| reason.field == "type"));
    let mut placed: BTreeSet<_> = placed.map(|change| &change.name).collect();
    // An autoscaled pool's type must be on offer when the pool is new, and when its servers give way.
    let (owner, plan) = (blueprint.owner(), &blueprint.lock.addresses);
    let (needed, idle): (Vec<_>, Vec<_>) = blueprint.cluster.templates().partition(|template| {
        let subnet = plan
            .autoscaled_subnet(&template.pool)
            .first()
            .map(ToString::to_string);
        changes.iter().any(|it| {
            Some(&it.name) == subnet.as_ref()
                || owner.node_groups().pool_of_machine(&it.name) == Some(&template.pool)
        }) || catalogue
            .server_type(template.machine.type_name())
            .is_none()
    });
    placed.extend(needed.iter().map(|it| &it.name));
    let new: Vec<_> = orders
        .iter()
        .filter(|order| placed.contains(&order.name))
        .collect();

    let graph = layout::graph(blueprint, inventory, catalogue)?;
    let mut problems = limits::check(&blueprint.cluster, &blueprint.lock);
    let idle = orders
        .iter()
        .filter(|order| idle.iter().any(|it| it.name == order.name));
    problems.extend(
        idle.filter_map(|order| check_type(catalogue, order))
            .map(|it| Problem::warning(WarningCode::TypeUnavailable, it.path, it.cause, it.fix)),
    );
    problems.extend(crossing(blueprint, &graph, changes));
    problems.extend(check_locations(catalogue, &orders));

    let is_rebuilt = |name: &str| {
        let old = inventory.get::<Server>(name).map(|it| &it.spec);
        let old = old.or(inventory.get::<Spare>(name).map(|it| &it.output));
        graph
            .spec::<Server>(name)
            .zip(old)
            .is_some_and(|(new, old)| new.can_be_built_from(old))
    };
    let ordered = new.iter().filter(|order| !is_rebuilt(&order.name));
    problems.extend(ordered.filter_map(|order| check_type(catalogue, order)));
    problems.extend(protected_machines(changes, |name| {
        inventory
            .get::<Server>(name)
            .is_some_and(|it| it.output.protection.delete)
    }));
    problems.extend(check_route(&blueprint.cluster, inventory));
    problems.extend(check_images(api, catalogue, project, blueprint, &new).await?);
    problems.extend(
        blueprint
            .cluster
            .pools()
            .iter()
            .filter_map(|pool| check_balancer(catalogue, blueprint, pool)),
    );
    problems.extend(check_shared_balancers(&blueprint.cluster));
    problems.extend(check_bastion(catalogue, project, blueprint, &orders));
    problems.extend(check_addresses(project, blueprint));

    let boots_default = |order: &Order| order.machine.image.is_none() && is_stock(blueprint, order);
    let image = orders
        .iter()
        .any(boots_default)
        .then(|| (IMAGE_KEY.to_owned(), default_image(blueprint).to_owned()));
    Ok(Preflight {
        problems: distinct(problems),
        denials: Vec::new(),
        price: price(
            catalogue,
            blueprint,
            &orders,
            before(catalogue, project, blueprint, changes),
        ),
        resolved: image.into_iter().collect(),
    })
}

fn orders(blueprint: &Blueprint) -> Vec<Order<'_>> {
    let cluster = &blueprint.cluster;
    let count = |node: &keelwright_model::Node| {
        cluster
            .pool(&node.pool)
            .filter(|_| node.is_template)
            .and_then(|it| it.autoscale.as_ref())
            .map_or([1, 1], |it| [it.min, it.max])
    };
    let nodes = cluster
        .providers_nodes()
        .chain(cluster.templates())
        .map(|node| Order {
            count: count(node),
            name: node.name.clone(),
            machine: node.machine.clone(),
            location: blueprint.lock.location_of(node),
            public_ip: node.public_ip,
            path: node.path.clone(),
        });
    let bastion = cluster.dedicated_bastion().map(|machine| Order {
        name: cluster.bastion_name(),
        machine,
        location: cluster.bastion_location(),
        public_ip: true,
        count: [1, 1],
        path: "access.bastion.dedicated".into(),
    });
    let routers = blueprint
        .lock
        .addresses
        .routers()
        .into_keys()
        .map(|segment| {
            let mut machine = Machine::default();
            machine.r#type = Some(segments::router_type(cluster).to_owned());
            Order {
                name: segments::router_name(cluster, segment),
                machine,
                location: segments::router_location(blueprint),
                public_ip: false,
                count: [1, 1],
                path: "provider.hetzner.routerType".into(),
            }
        });
    nodes.chain(bastion).chain(routers).collect()
}

/// What changes for a cluster as it outgrows one network, and as it outgrows its placement groups.
fn crossing(
    blueprint: &Blueprint,
    graph: &crate::Graph,
    changes: &[ResourceChange],
) -> Vec<Problem> {
    let (cluster, plan) = (&blueprint.cluster, &blueprint.lock.addresses);
    let new = || {
        changes
            .iter()
            .filter(|it| it.action == crate::Action::Create)
    };
    let mut problems = Vec::new();
    if new().any(|it| it.name == segments::router_name(cluster, 1)) {
        let outer = cluster
            .providers_nodes()
            .filter(|it| plan.segment(&it.name) > 1)
            .count();
        let cause = format!(
            "one Hetzner network cannot hold this cluster, so {outer} nodes go into further ones; no running node changes. \
            Traffic between networks stays private and passes their routers, so a router that is down cuts its network off. \
            Load balancers send only to nodes in the first"
        );
        problems.push(Problem::warning(WarningCode::CrossNetworkTraffic, "pools", cause, "choose `provider.hetzner.routerType` for that traffic, and run `keelwright apply` if a router fails"));
    }
    let unplaced = new().filter_map(|it| {
        graph
            .spec::<Server>(&it.name)
            .filter(|_| it.kind == kind::MACHINE)
    });
    let unplaced = unplaced
        .filter(|it| !it.pool.is_empty() && it.placement_group.is_none())
        .count();
    if unplaced > 0 {
        let cause = format!(
            "{unplaced} new servers get no placement group, since the cluster has {} of a project's 50, and so may share a host",
            layout::MOST_PLACEMENT_GROUPS
        );
        problems.push(Problem::warning(
            WarningCode::NoPlacementGroup,
            "pools",
            cause,
            "list first the pools that must be spread",
        ));
    }
    problems
}

fn is_stock(blueprint: &Blueprint, order: &Order) -> bool {
    image_of(blueprint, order) == &Image::Stock
}

/// No distribution asks anything of a router.
fn image_of<'a>(blueprint: &'a Blueprint, order: &Order) -> &'a Image {
    blueprint
        .boot(&order.name)
        .map_or(&Image::Stock, |boot| &boot.image)
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.collect::<Vec<_>>().join(", ")
}

fn home_zone<'a>(catalogue: &'a Catalogue, orders: &[Order]) -> Option<&'a str> {
    orders
        .iter()
        .find_map(|order| catalogue.zone_of(order.location))
}

fn check_locations(catalogue: &Catalogue, orders: &[Order]) -> Vec<Problem> {
    let home = home_zone(catalogue, orders);
    let choices = catalogue
        .locations
        .iter()
        .filter(|it| home.is_none_or(|zone| zone == it.network_zone));
    let fix = format!(
        "use one of {}",
        listed(choices.map(|location| location.name.as_str()))
    );
    let check = |order: &Order| {
        let cause = match catalogue.zone_of(order.location) {
            None => format!("Hetzner has no location `{}`", order.location),
            zone if zone == home => return None,
            Some(zone) => format!(
                "`{}` is in the network zone {zone}, and the first node in another",
                order.location
            ),
        };
        Some(Problem::error(order.path.key("location"), cause, &fix))
    };
    orders.iter().filter_map(check).collect()
}

fn check_type(catalogue: &Catalogue, order: &Order) -> Option<Problem> {
    let (name, location) = (order.machine.type_name(), order.location);
    catalogue.zone_of(location)?;
    let choices = listed(catalogue.on_offer(location).map(|it| it.name.as_str()));
    let fix = format!("use one that {location} has: {choices}");
    let (cause, fix) = match catalogue
        .server_type(name)
        .map(|it| it.offered_in().collect::<Vec<_>>())
    {
        None => (format!("Hetzner has no server type `{name}`"), fix),
        Some(places) if places.contains(&location) => return None,
        Some(places) if places.is_empty() => (format!("`{name}` is not available anywhere"), fix),
        Some(places) => (
            format!(
                "`{name}` is not available in {location}, only in {}",
                places.join(", ")
            ),
            fix,
        ),
    };
    Some(Problem::error(
        order.path.key("machine").key("type"),
        cause,
        fix,
    ))
}

async fn check_images(
    api: &Api,
    catalogue: &Catalogue,
    project: &Project,
    blueprint: &Blueprint,
    new: &[&Order<'_>],
) -> Result<Vec<Problem>> {
    let (mut problems, mut stock) = (Vec::new(), BTreeMap::new());
    let cluster = &blueprint.cluster;
    let runs_talos = |order: &Order<'_>| {
        !cluster.distribution_kind().uses_ssh() && order.path.starts_with(&"pools".into())
    };
    for order in new {
        let Some(kind) = catalogue.server_type(order.machine.type_name()) else {
            continue;
        };
        let (architecture, path) = (kind.architecture.as_str(), order.path.key("machine"));
        let (name, image) = match image_of(blueprint, order) {
            // One that is not there yet is built before any server goes.
            Image::Disk { id, .. } => {
                let mut snapshots = project.snapshots.iter();
                let is_it = |it: &&wire::Image| {
                    it.labels.get(labels::IMAGE) == Some(id) && it.status == "available"
                };
                (id.as_str(), snapshots.rfind(is_it))
            }
            Image::Stock => {
                let name = order.machine.image.as_deref();
                let name = name.unwrap_or(default_image(blueprint));
                let image = match stock.entry((name, architecture)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(stock_image(api, name, architecture).await?),
                };
                if image.is_none() {
                    let cause = format!("Hetzner has no image `{name}` for {architecture} servers");
                    let fix = "set `os.image` to a name or an id that `hcloud image list` shows";
                    problems.push(Problem::error(path.key("image"), cause, fix));
                } else if order.machine.image.is_some()
                    && name.parse::<u64>().is_err()
                    && runs_talos(order)
                {
                    let cause = format!("`{name}` is one of Hetzner's own images, and not Talos");
                    let fix = "remove it, or give the id of a Talos snapshot";
                    problems.push(Problem::error(path.key("image"), cause, fix));
                }
                (name, image.as_ref())
            }
        };
        if let Some(needed) = image.map(|it| it.disk_size).filter(|it| *it > kind.disk) {
            let cause = format!(
                "the image `{name}` needs a disk of {needed} GB, and `{}` has {}",
                kind.name, kind.disk
            );
            let fix = "use a larger type, or an image that was made on a smaller one";
            problems.push(Problem::error(path.key("type"), cause, fix));
        }
    }
    Ok(problems)
}

async fn stock_image(api: &Api, name: &str, architecture: &str) -> Result<Option<wire::Image>> {
    let filter = [
        ("name", name),
        ("architecture", architecture),
        ("include_deprecated", "true"),
    ];
    let candidates: Vec<wire::Image> = match name.parse() {
        Ok(id) => optional(api.get(id).await)?.into_iter().collect(),
        Err(_) => api.list(&filter).await?,
    };
    let mut candidates = candidates.into_iter();
    Ok(candidates.find(|it| it.architecture == architecture && it.status == "available"))
}

fn check_balancer(catalogue: &Catalogue, blueprint: &Blueprint, pool: &Pool) -> Option<Problem> {
    let name = pool
        .load_balancer
        .as_ref()?
        .r#type
        .as_deref()
        .unwrap_or(DEFAULT_TYPE);
    let cluster = &blueprint.cluster;
    let targets = limits::targets(cluster, &blueprint.lock.addresses, pool);
    let services = layout::services(pool).len();
    let fitting = catalogue
        .balancer_types
        .iter()
        .filter(|it| it.max_targets >= targets && it.max_services >= services);
    let fitting: Vec<_> = fitting.map(|it| it.name.as_str()).collect();
    let cause = match catalogue.balancer_type(name) {
        _ if fitting.contains(&name) => return None,
        None => format!("Hetzner has no load balancer type `{name}`"),
        Some(it) => format!(
            "`{name}` takes {} targets and {} ports, and this pool has {targets} and {services}",
            it.max_targets, it.max_services
        ),
    };
    let fix = if fitting.is_empty() {
        "split the pool".to_owned()
    } else {
        format!("use one of {}", fitting.join(", "))
    };
    Some(Problem::error(
        pool.path.key("loadBalancer").key("type"),
        cause,
        fix,
    ))
}

/// Closing the API must not take the pool's other ports away without anyone having chosen that.
fn check_shared_balancers(cluster: &keelwright_model::Cluster) -> impl Iterator<Item = Problem> {
    let closed = cluster.pools().iter().filter(|pool| {
        let wants_a_public_side =
            (pool.load_balancer.as_ref()).is_some_and(|it| !it.private && !it.ports.is_empty());
        wants_a_public_side && !cluster.api().private && !cluster.has_public_load_balancer(pool)
    });
    closed.map(|pool| {
        Problem::error(
            pool.path.key("loadBalancer"),
            "a Hetzner load balancer has no firewall, so this one could offer its ports only together with the API, to everyone",
            "move the ports to a worker pool's load balancer, or set `private: true` here; or accept that with `api.open: true`",
        )
    })
}

fn check_route(cluster: &keelwright_model::Cluster, inventory: &Inventory) -> Option<Problem> {
    let router = cluster
        .dedicated_bastion()
        .and(layout::foreign_router(cluster, inventory))?;
    let cause = format!(
        "the network's default route leads to the server {router}, and a bastion would take it"
    );
    Some(Problem::error(
        "access.bastion.dedicated",
        cause,
        "delete that route first",
    ))
}

fn check_bastion(
    catalogue: &Catalogue,
    project: &Project,
    blueprint: &Blueprint,
    orders: &[Order],
) -> Option<Problem> {
    let name = existing_bastion(&blueprint.cluster)?;
    let cause = match project.servers.iter().find(|server| server.name == name) {
        None => format!("the project has no server called `{name}`"),
        Some(server)
            if catalogue.zone_of(&server.location.name) == home_zone(catalogue, orders) =>
        {
            return None;
        }
        Some(server) => format!(
            "`{name}` stands in {}, outside the cluster's network zone",
            server.location.name
        ),
    };
    let fix = "name a server of this project in the cluster's network zone";
    Some(Problem::error("access.bastion.existing.name", cause, fix))
}

/// Names whatever sits on an address that is planned for something else.
fn check_addresses(project: &Project, blueprint: &Blueprint) -> Vec<Problem> {
    let (cluster, plan, owner) = (
        &blueprint.cluster,
        &blueprint.lock.addresses,
        blueprint.owner(),
    );
    let networks = Vec::from_iter(
        project
            .networks
            .iter()
            .filter(|network| network.labels.is_of(&owner)),
    );
    let servers = project
        .servers
        .iter()
        .map(|it| ("server", &it.name, &it.private_net, &it.labels));
    let balancers = project
        .balancers
        .iter()
        .map(|it| ("load balancer", &it.name, &it.private_net, &it.labels));
    let holders: BTreeMap<IpAddr, _> = servers
        .chain(balancers)
        .filter_map(|(what, name, attachments, labels)| {
            Some((
                networks
                    .iter()
                    .find_map(|it| wire::address_in(attachments, it.id))?,
                (what, name, labels.is_of(&owner)),
            ))
        })
        .collect();
    let nodes = cluster
        .nodes()
        .iter()
        .map(|node| (node.name.clone(), plan.node(&node.name), node.path.clone()));
    let pools = cluster
        .pools()
        .iter()
        .filter(|pool| pool.load_balancer.is_some());
    let pools = pools.map(|pool| {
        (
            layout::pool_resource_name(cluster, pool),
            plan.load_balancer(&pool.name),
            pool.path.clone(),
        )
    });
    let bastion = cluster.dedicated_bastion().map(|_| {
        (
            cluster.bastion_name(),
            plan.bastion(),
            "access.bastion".into(),
        )
    });
    let check = |(name, addresses, path): (String, &[IpAddr], KeyPath)| {
        let address = addresses.first()?;
        let (what, holder, is_ours) = holders
            .get(address)
            .filter(|(_, holder, _)| **holder != name)?;
        let cause = format!("{address} is planned for {name}, but the {what} {holder} has it");
        // Detaching an existing bastion by hand would leave no access path.
        let fix = if plan.bastion().contains(address) {
            "apply the file without a bastion first, and so without `api.private`".to_owned()
        } else if *is_ours {
            format!(
                "the lock is stale: use the one that {holder} was made with; or apply once without {name} in the file, which removes {holder}"
            )
        } else {
            format!("detach {holder} from the network")
        };
        Some(Problem::error(path, cause, fix))
    };
    nodes
        .chain(pools)
        .chain(bastion)
        .filter_map(check)
        .collect()
}
