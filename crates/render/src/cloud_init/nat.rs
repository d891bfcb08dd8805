//! The egress for nodes that have no public address, and resolvers on the clouds.

use std::net::IpAddr;

use keelwright_model::Node;

use super::CloudConfig;
use crate::inputs::comma_separated;
use crate::{Error, Inputs, Result};

const ROUTE_TIMER: &str = "\
[Timer]
OnActiveSec=30
OnUnitActiveSec=30
AccuracySec=5

[Install]
WantedBy=timers.target
";

pub(super) fn is_behind_nat(node: &Node) -> bool {
    node.platform.needs_nat && !node.public_ip
}

/// Where NAT can be needed every bastion forwards, so that adding a private pool does not rebuild it.
pub(super) fn forward(config: &mut CloudConfig<'_>, inputs: Inputs<'_>) {
    if !inputs.cluster.platform().needs_nat {
        return;
    }
    let network = comma_separated(inputs.lock.addresses.cidrs());
    let rule = format!("POSTROUTING -s {network} ! -d {network} -j MASQUERADE");
    // Forwarding comes on last, so that whoever sees it on knows that the rule is in place.
    let unit = format!(
        "\
[Unit]
Description=NAT for nodes without a public address
After=network.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'iptables -t nat -C {rule} || iptables -t nat -A {rule}'
ExecStart=sysctl -w net.ipv4.ip_forward=1

[Install]
WantedBy=multi-user.target
"
    );
    config.write("/etc/systemd/system/keelwright-nat.service", unit);
    config.install("iptables");
    config
        .runcmd
        .push("systemctl enable --now keelwright-nat.service".to_owned());
}

/// Sets a node's default route and resolvers where its cloud does not hand out the wanted ones.
pub(crate) fn configure_egress(
    config: &mut CloudConfig<'_>,
    inputs: Inputs<'_>,
    node: &Node,
) -> Result<()> {
    let mut resolvers: &[IpAddr] = &inputs.cluster.network().nameservers;
    if is_behind_nat(node) {
        let gateway = inputs.lock.addresses.gateways().first();
        route_through(
            config,
            *gateway.ok_or_else(|| Error::Unplanned("the gateway".to_owned()))?,
        );
        if resolvers.is_empty() {
            resolvers = inputs.cluster.platform().nat_resolvers;
        }
    }
    if inputs.cluster.provider_kind().is_cloud() && !resolvers.is_empty() {
        config.bootcmd.push(use_resolvers(resolvers));
    }
    Ok(())
}

fn route_through(config: &mut CloudConfig<'_>, gateway: IpAddr) {
    let route = format!("ip route replace default via {gateway}");
    // The private link may come up only once `bootcmd` is over. The stages that download wait for it.
    config.bootcmd.push(format!(
        "systemd-run --no-block --property=Type=oneshot --property=Before=cloud-config.service \
         --property=Before=cloud-final.service timeout 120 sh -c 'until {route}; do sleep 1; done'"
    ));
    // A restart of the network service, as after a package upgrade, drops the route.
    let service = format!(
        "[Unit]\nDescription=Default route through the bastion\n\n\
         [Service]\nType=oneshot\nLogLevelMax=notice\nExecStart={route}\n"
    );
    config.write("/etc/systemd/system/keelwright-route.service", service);
    config.write(
        "/etc/systemd/system/keelwright-route.timer",
        ROUTE_TIMER.to_owned(),
    );
    config
        .runcmd
        .push("systemctl enable --now keelwright-route.timer".to_owned());
}

pub(super) fn use_resolvers(resolvers: &[IpAddr]) -> String {
    let list = resolvers
        .iter()
        .map(IpAddr::to_string)
        .collect::<Vec<_>>()
        .join(" ");
    format!(
        "\
if test -d /run/systemd/resolve; then
  mkdir -p /etc/systemd/resolved.conf.d
  printf '%s\\n' '[Resolve]' 'DNS={list}' 'Domains=~.' > /etc/systemd/resolved.conf.d/keelwright.conf
  systemctl restart --no-block systemd-resolved
else
  rm -f /etc/resolv.conf
  printf 'nameserver %s\\n' {list} > /etc/resolv.conf
fi
"
    )
}
