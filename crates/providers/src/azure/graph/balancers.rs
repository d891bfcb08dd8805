//! A region's two load balancers. An interface can stand behind only one public and one internal
//! one, so the API, the pools and egress are all frontends of these.

use keelwright_model::{
    API_PORT, AzureNames, Cluster, Distribution, HealthCheck, HealthProtocol, Outbound, Pool,
    Protocol, Service,
};
use keelwright_netplan::MachineRole;

use super::firewall::protocol_name;
use super::{Builder, suffix};
use crate::azure::document::OWN_PREFIX;
use crate::azure::layout::Host;
use crate::azure::spec::{
    Balancing, Frontend, Interface, LoadBalancer, Managed, Membership, Probe, PublicIp, Purpose,
    Spec,
};

/// Where OpenShift's nodes fetch their configuration. It asks for no credentials.
const MACHINE_CONFIG_PORT: u16 = 22623;
const SHORTEST_INTERVAL: u32 = 5;
const USUAL_THRESHOLD: u32 = 2;

fn own(what: &str, ipv6: bool) -> String {
    AzureNames::fit(format!("{OWN_PREFIX}{what}-{}", suffix(ipv6)))
}

fn pool_name(pool: &str, ipv6: bool) -> String {
    own(&format!("pool-{pool}"), ipv6)
}

/// A probe has no credentials, and takes nothing but a 200 for health. k3s's `/ping` would give it
/// one, but as soon as the port is open.
fn allows_anonymous_probes(cluster: &Cluster) -> bool {
    match cluster.distribution() {
        Distribution::OpenShift(_) => true,
        Distribution::Kubeadm(kubeadm) => {
            let arguments = &kubeadm.api_server_args;
            // That file can turn anonymous requests off too.
            !arguments.contains_key("authentication-config")
                && arguments
                    .get("anonymous-auth")
                    .is_none_or(|it| it == "true")
        }
        _ => false,
    }
}

/// What the machine that has this interface is for. No tag says so: its name and its place behind
/// the API's load balancer do.
pub(in crate::azure) fn role_of(
    names: AzureNames<'_>,
    cluster: &Cluster,
    machine: &str,
    interface: &Interface,
) -> Option<MachineRole> {
    let is_in = |pool: &str| {
        let mut pools = interface.pools.iter();
        pools.any(|it| it.pool.eq_ignore_ascii_case(pool))
    };
    let is_node = || cluster.nodes().iter().any(|node| node.name == machine);
    Some(match cluster.installation() {
        None if is_in(&own("api", false)) => MachineRole::ControlPlane,
        _ if machine == cluster.bastion_name() && !is_node() => MachineRole::Bastion,
        Some(_) if machine == names.bootstrap() => MachineRole::Bootstrap,
        // OpenShift's cloud controller puts workers into the API's pool too.
        Some(installation) if is_in(&installation.infra_id) => return None,
        _ => MachineRole::Worker,
    })
}

impl Builder<'_> {
    pub(super) fn balancers(&mut self, region: &str) {
        for public in [true, false] {
            let mut balancer = LoadBalancer::default();
            for ipv6 in self.layout.families() {
                self.serve_api(&mut balancer, region, public, ipv6);
                for pool in self.layout.pools_in(region) {
                    self.serve_pool(&mut balancer, region, pool, public, ipv6);
                }
                if public && self.leaves_by_balancer() {
                    let name = own("outbound", ipv6);
                    let frontend = self.public_frontend(
                        region,
                        "outbound",
                        PublicIp::new(Purpose::Outbound, ipv6),
                    );
                    balancer.frontends.insert(name.clone(), frontend);
                    balancer.pools.insert(name.clone());
                    balancer.outbound.insert(name);
                }
            }
            let link = self.layout.balancer(region, public);
            let found = self
                .inventory
                .get::<Managed<LoadBalancer>>(&LoadBalancer::label(&link.id));
            let shared = found.is_some_and(|found| {
                !found.spec.spec.frontends.is_empty() && LoadBalancer::serves_others(&found.output)
            });
            if !balancer.frontends.is_empty() || shared {
                self.add(&link, region, balancer);
            }
        }
    }

    /// The pools that a machine belongs in.
    pub(super) fn memberships(&self, host: &Host<'_>) -> Vec<Membership> {
        let cluster = self.layout.cluster;
        let balancer = host
            .node
            .and_then(|node| cluster.pool(&node.pool)?.load_balancer.as_ref())
            .filter(|it| !it.ports.is_empty());
        let mut memberships = Vec::new();
        for ipv6 in self.layout.families() {
            let mut join = |public, pool| {
                memberships.push(Membership {
                    balancer: self.layout.balancer(host.region, public),
                    pool,
                    ipv6,
                })
            };
            if host.serves_api() {
                join(false, self.api_pool(ipv6));
            }
            if host.serves_api() && cluster.has_public_api_load_balancer() {
                join(true, self.api_pool(ipv6));
            }
            if let Some(balancer) = balancer {
                join(!balancer.private, pool_name(host.pool, ipv6));
            }
            // A machine with a public address leaves by that, and Azure keeps it out of an outbound rule.
            if self.leaves_by_balancer() && !host.public {
                join(true, own("outbound", ipv6));
            }
        }
        memberships
    }

    /// The label that gives the API's public address in a region its name.
    pub(super) fn api_label(&self, region: &str, ipv6: bool) -> String {
        format!(
            "k8s-{}{}",
            self.layout.unique(region),
            if ipv6 { "-v6" } else { "" }
        )
    }

    fn leaves_by_balancer(&self) -> bool {
        self.layout.names.settings().outbound == Outbound::LoadBalancer
    }

    fn api_pool(&self, ipv6: bool) -> String {
        match self.layout.cluster.installation() {
            Some(installation) => format!(
                "{}{}",
                installation.infra_id,
                if ipv6 { "-IPv6" } else { "" }
            ),
            None => own("api", ipv6),
        }
    }

    fn serve_api(&mut self, balancer: &mut LoadBalancer, region: &str, public: bool, ipv6: bool) {
        let (layout, addresses) = (self.layout, &self.layout.lock.addresses);
        if !layout.has_control_planes(region)
            || public && !layout.cluster.has_public_api_load_balancer()
        {
            return;
        }
        let frontend = if public {
            let address = PublicIp {
                dns_label: Some(self.api_label(region, ipv6)),
                ..PublicIp::new(Purpose::Api, ipv6)
            };
            self.public_frontend(region, "pip", address)
        } else {
            let subnet = layout.subnet(
                region,
                addresses.api_frontend_pool(region).unwrap_or_default(),
            );
            let address = addresses
                .api_frontend(region)
                .iter()
                .copied()
                .find(|address| address.is_ipv6() == ipv6);
            Frontend::Internal {
                subnet,
                address,
                ipv6,
            }
        };
        let readiness = allows_anonymous_probes(layout.cluster).then_some("/readyz");
        let services: &[_] = match (layout.cluster.installation(), public) {
            (Some(_), false) => &[
                (API_PORT, readiness),
                (MACHINE_CONFIG_PORT, Some("/healthz")),
            ],
            _ => &[(API_PORT, readiness)],
        };
        let services = services.iter().map(|&(port, path)| {
            let mut check = HealthCheck::default();
            (check.protocol, check.path) =
                (path.map(|_| HealthProtocol::Https), path.map(str::to_owned));
            let mut service = Service::default();
            (service.port, service.health_check) = (port, Some(check));
            service
        });
        serve(
            balancer,
            "api",
            ipv6,
            frontend,
            &self.api_pool(ipv6),
            services,
        );
    }

    fn serve_pool(
        &mut self,
        balancer: &mut LoadBalancer,
        region: &str,
        pool: &Pool,
        public: bool,
        ipv6: bool,
    ) {
        let Some(asked) = pool
            .load_balancer
            .as_ref()
            .filter(|asked| asked.private != public && !asked.ports.is_empty())
        else {
            return;
        };
        let what = format!("pool-{}", pool.name);
        let frontend = if public {
            self.public_frontend(
                region,
                &what,
                PublicIp::new(Purpose::Pool(pool.name.clone()), ipv6),
            )
        } else {
            Frontend::Internal {
                subnet: self.layout.subnet_of(region, pool),
                address: None,
                ipv6,
            }
        };
        serve(
            balancer,
            &what,
            ipv6,
            frontend,
            &pool_name(&pool.name, ipv6),
            asked.ports.iter().map(|service| Service::clone(service)),
        );
    }

    fn public_frontend(&mut self, region: &str, what: &str, address: PublicIp) -> Frontend {
        let link = self.layout.link(
            &self
                .layout
                .names
                .regional(region, &format!("{what}-{}", suffix(address.ipv6))),
        );
        self.add(&link, region, address);
        Frontend::Public(link)
    }
}

fn serve(
    balancer: &mut LoadBalancer,
    what: &str,
    ipv6: bool,
    frontend: Frontend,
    pool: &str,
    services: impl Iterator<Item = Service>,
) {
    balancer.frontends.insert(own(what, ipv6), frontend);
    balancer.pools.insert(pool.to_owned());
    for service in services {
        let rule = Balancing {
            frontend: own(what, ipv6),
            pool: pool.to_lowercase(),
            protocol: protocol_name(service.protocol).to_owned(),
            port: service.port,
            target_port: service.target_port(),
            health_check: probe(&service),
        };
        balancer.rules.insert(
            own(
                &format!("{what}-{}-{}", service.protocol, service.port),
                ipv6,
            ),
            rule,
        );
    }
}

fn probe(service: &Service) -> Probe {
    /// Nothing can probe UDP, so the kubelet stands for the node.
    const KUBELET_PORT: u16 = 10250;
    let check = service.health_check.clone().unwrap_or_default();
    let (protocol, path) = match check.protocol() {
        HealthProtocol::Http => ("Http", Some(check.path())),
        HealthProtocol::Https => ("Https", Some(check.path())),
        _ => ("Tcp", None),
    };
    Probe {
        protocol: protocol.to_owned(),
        port: check.port.unwrap_or(if service.protocol == Protocol::Udp {
            KUBELET_PORT
        } else {
            service.target_port()
        }),
        request_path: path.map(str::to_owned),
        interval_in_seconds: check.interval.unwrap_or_default().max(SHORTEST_INTERVAL),
        probe_threshold: check.retries.unwrap_or(USUAL_THRESHOLD),
    }
}
