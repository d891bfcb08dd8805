//! The systemd unit. It is our own, so that no unverified install script ever runs.

use keelwright_model::{Cni, Node, Role};

use super::BINARY;
use crate::{Inputs, NodeFile, Result};

pub(super) const INTERFACE_SCRIPT: &str = "/etc/keelwright/flannel-iface.sh";

/// The name of the systemd unit that runs k3s on a node of this role.
pub fn unit(role: Role) -> &'static str {
    if role == Role::ControlPlane {
        "k3s"
    } else {
        "k3s-agent"
    }
}

pub(super) fn files(inputs: Inputs<'_>, node: &Node) -> Result<Vec<NodeFile>> {
    let mut files = Vec::new();
    let mut find_interface = String::new();
    if inputs.cluster.cni() == Cni::Flannel && !node.k3s.options.contains_key("flannel-iface") {
        files.push(NodeFile::public(
            INTERFACE_SCRIPT,
            include_str!("flannel-iface.sh"),
        ));
        let address = match inputs
            .kubelet_subnets(node)
            .next()
            .filter(|_| node.is_template)
        {
            Some(subnet) => subnet.to_string(),
            None => inputs.kubelet_address(&node.name)?.to_string(),
        };
        find_interface = format!("ExecStartPre=/bin/sh {INTERFACE_SCRIPT} {address}\n");
    } else {
        find_interface.push_str(
            "ExecStartPre=/bin/rm -f /etc/rancher/k3s/config.yaml.d/10-flannel-iface.yaml\n",
        );
    }
    let command = if node.is_control_plane() {
        "server"
    } else {
        "agent"
    };
    let environment = crate::outbound::unit_environment(inputs)?;
    // `KillMode=process` keeps pods running while k3s restarts.
    let text = format!(
        "\
[Unit]
Description=k3s {command}
Documentation=https://docs.k3s.io
Wants=network-online.target
After=network-online.target

[Service]
Type=notify
{environment}ExecStartPre=-/sbin/modprobe -a overlay br_netfilter
{find_interface}ExecStart={BINARY} {command}
KillMode=process
Delegate=yes
LimitNOFILE=1048576
LimitNPROC=infinity
TasksMax=infinity
TimeoutStartSec=0
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
"
    );
    files.push(NodeFile::public(
        format!("/etc/systemd/system/{}.service", unit(node.role)),
        text,
    ));
    Ok(files)
}
