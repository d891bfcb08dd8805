//! Finding a cluster that another tool made among a project's objects. It makes no call.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use keelwright_model::{API_PORT, Cluster, Node, Pool, Role};
use keelwright_netplan::Lock;
use serde_json::json;

use super::adoption::{BALANCER, NETWORK};
use super::inventory::Project;
use super::{layout, wire};
use crate::{Located, LocatedNode, kind};

/// The label by which hetzner-k3s knows its servers.
const CLUSTER_LABEL: &str = "cluster";
const SAME_NAME: &str =
    "check `name` and the pool's, or list the nodes under `nodes` by their servers' names";

struct Search<'a> {
    project: &'a Project,
    cluster: &'a Cluster,
    lock: &'a Lock,
    located: Located,
}

pub(super) fn all(project: &Project, cluster: &Cluster, lock: &Lock) -> Located {
    let mut search = Search {
        project,
        cluster,
        lock,
        located: Located::default(),
    };
    let mut servers = Vec::new();
    for node in cluster.providers_nodes() {
        match search.server_of(node) {
            Some(server) => servers.push((node, server)),
            None => search.located.refuse(
                &node.path,
                format!("the project has no server for {}", node.name),
                SAME_NAME,
            ),
        }
    }
    if search.located.problems.is_empty() {
        search.network(&servers);
    }
    search.located
}

impl<'a> Search<'a> {
    /// By its name, by hetzner-k3s's for it, or by its address: kube-hetzner's names end at random.
    fn server_of(&self, node: &Node) -> Option<&'a wire::Server> {
        let (servers, name) = (self.project.servers.iter(), self.cluster.name());
        let ending = match self
            .cluster
            .control_planes()
            .position(|it| it.name == node.name)
        {
            Some(position) => format!("-master{}", position + 1),
            None => format!("-pool-{}-worker{}", node.pool, node.index + 1),
        };
        let is_numbered = |it: &&wire::Server| {
            it.labels.get(CLUSTER_LABEL) == Some(name) && it.name.ends_with(&ending)
        };
        servers
            .clone()
            .find(|it| it.name == node.name)
            .or_else(|| servers.clone().find(is_numbered))
            .or_else(|| {
                let is_there = |it: &wire::Server| {
                    let mut own = self
                        .project
                        .networks
                        .iter()
                        .filter_map(|net| wire::address_in(&it.private_net, net.id));
                    own.any(|address| node.addresses.contains(&address))
                };
                servers
                    .clone()
                    .find(|it| it.labels.get(CLUSTER_LABEL) == Some(name) && is_there(it))
            })
    }

    fn network(&mut self, servers: &[(&Node, &'a wire::Server)]) {
        let holds_all = |network: &&wire::Network| {
            servers
                .iter()
                .all(|(_, it)| wire::address_in(&it.private_net, network.id).is_some())
        };
        let Some(network) = self.project.networks.iter().find(holds_all) else {
            return self.located.refuse(
                "network",
                "the servers share no private network, and Keelwright's nodes always do",
                "build a new cluster, and move the workloads",
            );
        };
        self.located
            .take(NETWORK, self.cluster.name(), &network.name, network.id);
        self.located.adoption.network = Some(network.name.clone());
        self.refuse_anothers("network", &network.name, &network.labels);

        let mut subnets = BTreeMap::<&str, BTreeSet<IpNet>>::new();
        let subnet_of = |address| {
            network
                .subnets
                .iter()
                .map(|it| it.ip_range)
                .find(|it| it.contains(&address))
        };
        for (node, server) in servers {
            let address = wire::address_in(&server.private_net, network.id);
            subnets
                .entry(&node.pool)
                .or_default()
                .extend(address.and_then(subnet_of));
            self.node(node, server, address);
        }
        let mut used = BTreeSet::from_iter(subnets.values().flatten().copied());
        if used.len() == subnets.len()
            && subnets.values().all(|it| it.len() == 1)
            && !used.contains(&network.ip_range)
        {
            for (pool, subnet) in subnets {
                self.located.pools.entry(pool.to_owned()).or_default()["subnet"] =
                    json!(subnet.first());
            }
        } else if used.len() == 1 {
            self.located.adoption.shared_subnet = used.first().copied();
            self.located.differs("all pools share one subnet", "none is needed; an autoscaled pool needs room beside it, which a wider `network.cidr` makes");
        } else {
            self.located.refuse(
                "pools",
                "the servers' subnets neither are one for each pool nor one for all",
                "group the nodes into pools by their subnets",
            );
        }
        for pool in self
            .cluster
            .pools()
            .iter()
            .filter(|it| it.load_balancer.is_some())
        {
            self.balancer(pool, network);
        }
        used.extend(self.bastion(network).and_then(subnet_of));
        used.extend(self.lock.addresses.subnets().map(|it| it.cidr));
        let others = Vec::from_iter(
            network
                .subnets
                .iter()
                .map(|it| it.ip_range)
                .filter(|it| !used.contains(it)),
        );
        self.located.cluster["network"] = json!({"cidr": network.ip_range, "reserved": others});
        self.firewalls(servers);
        self.letting_go(servers);
    }

    fn refuse_anothers(&mut self, what: &str, name: &str, labels: &super::labels::Labels) {
        if let Some(owner) = labels
            .owner()
            .filter(|it| it.id != self.lock.id.to_string())
        {
            let cause = format!("the {what} {name} already belongs to {owner}");
            self.located.refuse(
                "name",
                cause,
                "put that cluster's lock and secrets beside the cluster file",
            );
        }
    }

    fn server(&mut self, path: &keelwright_model::KeyPath, server: &wire::Server) {
        self.located
            .take(kind::MACHINE, &server.name, &server.name, server.id);
        self.refuse_anothers("server", &server.name, &server.labels);
        if server.status != wire::Status::Running {
            self.located
                .refuse(path, format!("{} does not run", server.name), "start it");
        }
        if server.public_net.ipv4.is_some() && server.public_net.firewalls.is_empty() {
            let cause = format!(
                "{} has no firewall, and ours would close ports that may be in use",
                server.name
            );
            self.located
                .refuse(path, cause, "attach one that admits all that it serves");
        }
    }

    fn node(&mut self, node: &Node, server: &wire::Server, address: Option<std::net::IpAddr>) {
        self.server(&node.path, server);
        let mut settings = json!({});
        let attached = Vec::from_iter(
            self.project
                .volumes
                .iter()
                .filter(|it| it.holder() == Some(server.id)),
        );
        for wanted in &node.volumes {
            let name = format!("{}-{}", server.name, wanted.name);
            // The Terraform modules name a server's one volume after it, and hcloud-k3s has Hetzner mount it.
            let is_it = |it: &&&wire::Volume| {
                it.name == name || (it.name.ends_with(&server.name) && node.volumes.len() == 1)
            };
            let Some(volume) = attached.iter().find(is_it) else {
                let cause = format!("{} has no volume {name}", server.name);
                self.located.refuse(
                    node.path.key("volumes"),
                    cause,
                    "rename the volume, or add it to the file after the adoption",
                );
                continue;
            };
            self.located
                .take(kind::VOLUME, &name, &volume.name, volume.id);
            if volume.name == server.name && wanted.format.is_some() {
                settings["volumes"] = json!([{"name": wanted.name, "mount": format!("/mnt/HC_Volume_{}", volume.id)}]);
            }
        }
        if !node.locations.contains(&server.location.name) {
            let cause = format!("{} stands in {}", server.name, server.location.name);
            self.located.refuse(
                node.path.key("location"),
                cause,
                "add that to the pool's `location`",
            );
        }
        let found = LocatedNode {
            name: server.name.clone(),
            location: server.location.name.clone(),
            address,
            settings,
        };
        self.located.nodes.insert(node.name.clone(), found);
    }

    fn balancer(&mut self, pool: &Pool, network: &wire::Network) {
        let (path, name) = (
            pool.path.key("loadBalancer"),
            layout::pool_resource_name(self.cluster, pool),
        );
        let is_api = pool.role == Role::ControlPlane;
        let is_it = |it: &&wire::LoadBalancer| {
            let rest = it.name.strip_prefix(self.cluster.name());
            it.name == name || (is_api && matches!(rest, Some("-api" | "-control-plane")))
        };
        let found = self.project.balancers.iter().find(is_it);
        let found = found.and_then(|it| Some((it, wire::address_in(&it.private_net, network.id)?)));
        const LEAVE_IT: &str =
            "take `loadBalancer` out of the pool; one that exists then stays as it is";
        let Some((balancer, address)) = found else {
            return self.located.refuse(
                path,
                format!("the network has no load balancer {name}"),
                LEAVE_IT,
            );
        };
        let (api, others): (Vec<_>, Vec<_>) = balancer
            .services
            .iter()
            .partition(|it| is_api && it.port() == API_PORT);
        if is_api && api.is_empty() {
            return self.located.refuse(
                path,
                format!("{} does not forward the API, and ours would", balancer.name),
                LEAVE_IT,
            );
        }
        let stated = layout::services(pool);
        let unstated = others
            .iter()
            .filter(|it| stated.iter().all(|own| own.port() != it.port()));
        let Some(ports) = unstated.map(|it| it.stated()).collect::<Option<Vec<_>>>() else {
            return self.located.refuse(
                path,
                format!("{} has a service that is not plain TCP", balancer.name),
                LEAVE_IT,
            );
        };
        self.located
            .take(BALANCER, &name, &balancer.name, balancer.id);
        self.located
            .adoption
            .load_balancers
            .insert(pool.name.clone(), address);
        let (is_public, kind) = (
            balancer.public_net.enabled,
            &balancer.load_balancer_type.name,
        );
        self.located.pools.entry(pool.name.clone()).or_default()["loadBalancer"] =
            json!({"type": kind, "ports": ports, "private": !is_public});
        if is_api && is_public && !self.cluster.has_public_load_balancer(pool) {
            self.located.cluster["api"]["open"] = true.into();
            self.located.differs(
                format!("{} offers the API to everyone", balancer.name),
                "remove `api.open` from the adopted settings",
            );
        }
    }

    /// Its private address.
    fn bastion(&mut self, network: &wire::Network) -> Option<std::net::IpAddr> {
        let is_ours = self.cluster.dedicated_bastion().is_some();
        let name = is_ours
            .then(|| self.cluster.bastion_name())
            .or(super::existing_bastion(self.cluster).map(str::to_owned))?;
        let server = self.project.servers.iter().find(|it| it.name == name);
        let Some((server, address)) =
            server.and_then(|it| Some((it, wire::address_in(&it.private_net, network.id)?)))
        else {
            self.located.refuse(
                "access.bastion",
                format!("the network has no server {name}"),
                "name the one that you use under `access.bastion.existing`",
            );
            return None;
        };
        if is_ours {
            self.server(&"access.bastion".into(), server);
            self.located.differs(
                format!("{name} is no way out for nodes without a public address"),
                format!("`keelwright replace {name}`, which ends all else that it runs"),
            );
        }
        self.located.adoption.bastion = Some(address);
        Some(address)
    }

    fn firewalls(&mut self, servers: &[(&Node, &wire::Server)]) {
        let is_applied = |it: &&wire::Firewall| {
            servers.iter().any(|(_, server)| {
                server
                    .public_net
                    .firewalls
                    .iter()
                    .any(|own| own.id == it.id)
            })
        };
        for firewall in self
            .project
            .firewalls
            .iter()
            .filter(is_applied)
            .filter(|it| it.labels.owner().is_none())
        {
            self.located.differs(
                format!("the firewall {} stays, so the adopted servers admit what it or ours does, and new ones only what ours does", firewall.name),
                "list what you need under the pools' `ports`, apply, and delete that firewall",
            );
        }
    }

    fn letting_go(&mut self, servers: &[(&Node, &wire::Server)]) {
        let is_labelled = servers.iter().any(|(_, it)| {
            it.labels.get(CLUSTER_LABEL).is_some() && it.labels.get("provisioner").is_none()
        });
        self.located.letting_go.push(match is_labelled {
            true => "hetzner-k3s keeps no state: put its file away, and never run its `create`, `upgrade` or `delete` again.",
            false => "Run `terraform state rm` on the module and on its load balancers' services, then delete them from your configuration. Until then an `apply` there removes our labels, and a `destroy` the cluster.",
        }.to_owned());
    }
}
