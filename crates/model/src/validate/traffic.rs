//! A pool's open ports and load balancer.

use std::collections::HashSet;

use super::findings::Findings;
use super::text;
use crate::{
    API_PORT, HealthCheck, KeyPath, LoadBalancer, Platform, PlatformKey as Key, PoolSpec, Protocol,
    Role, WarningCode,
};

pub(super) fn check(pool: &PoolSpec, path: &KeyPath, found: &mut Findings) {
    for (index, port) in pool.ports.iter().enumerate() {
        found.require(
            path.key("ports").index(index).key("port"),
            &port.port,
            "443",
        );
    }
    if let Some(Platform { name, .. }) = found.platform.filter(|it| !it.is_cloud())
        && !pool.ports.is_empty()
    {
        let cause = format!("`ports` has no effect: the {name} provider sets up no firewall");
        found.warning(WarningCode::NoEffect, path.key("ports"), cause, "remove it");
    }
    if let Some(balancer) = &pool.load_balancer {
        load_balancer(balancer, pool.role, &path.key("loadBalancer"), found);
    }
}

fn load_balancer(balancer: &LoadBalancer, role: Role, path: &KeyPath, found: &mut Findings) {
    found.optional_text(path.key("type"), &balancer.r#type, &text::WORD);
    // Elsewhere the whole block has been refused.
    if found.is_on(|it| it.balancers.is_some()) {
        let keys = [
            (Key::BalancerType, balancer.r#type.is_some()),
            (Key::ProxyProtocol, balancer.proxy_protocol),
        ];
        found.platform_keys(path, &keys);
    }
    health_check(&balancer.health_check, path, found);
    let mut listening = HashSet::new();
    for (index, service) in balancer.ports.iter().enumerate() {
        let path = path.key("ports").index(index);
        found.port(path.key("port"), Some(service.port));
        found.port(path.key("targetPort"), service.target_port);
        found.platform_keys(&path, &[(Key::ProxyProtocol, service.proxy_protocol())]);
        health_check(&service.health_check, &path, found);
        if service.protocol == Protocol::Udp
            && let Some(platform) = found.platform
            && platform.balancers.is_some_and(|it| !it.forward_udp)
        {
            let fix = "open the port on the nodes with the pool's `ports` instead";
            found.error(
                path.key("protocol"),
                format!("{}'s load balancers do not forward UDP", platform.title),
                fix,
            );
        }
        if role == Role::ControlPlane && service.port == API_PORT {
            found.error(
                path,
                "a control plane's load balancer forwards the API's port by itself",
                "remove this port",
            );
        } else if !listening.insert((service.port, service.protocol)) {
            found.error(
                path,
                format!("port {} is listed twice", service.port),
                "remove one of them",
            );
        }
    }
}

fn health_check(check: &Option<HealthCheck>, owner: &KeyPath, found: &mut Findings) {
    let Some(check) = check else { return };
    let path = owner.key("healthCheck");
    found.port(path.key("port"), check.port);
    found.optional_text(path.key("path"), &check.path, &text::URL_PATH);
    found.within(path.key("interval"), check.interval, 1..=3600);
    found.within(path.key("timeout"), check.timeout, 1..=3600);
    found.within(path.key("retries"), check.retries, 1..=100);
}
