//! The user data of an autoscaled k3s or kubeadm node: the files that `apply` would send, and a
//! script that does what it would do.

use std::collections::BTreeMap;

use keelwright_model::{Distribution, K3s, Kubeadm, Node};
use serde_json::{Value, json};

use super::{METADATA_SERVICE, RULE_PRIORITY, ipv4_pods};
use crate::cloud_init::{CloudConfig, nat, os, quoted};
use crate::{Entry, Error, Inputs, NodeFile, Result, k3s, kubeadm, outbound};

const JOIN: &str = "/etc/keelwright/join.sh";
const ADDRESSES: &str = "/etc/keelwright/addresses.sh";

/// How a distribution's worker joins.
struct Joining {
    files: Vec<NodeFile>,
    variables: BTreeMap<String, String>,
    script: &'static str,
    /// What else the node takes over from the cluster as it joins.
    inherited: Value,
}

/// All of the user data that follows from the cluster. Our scripts are left out, so that a newer
/// Keelwright replaces no node for their sake.
pub(super) fn settings(inputs: Inputs<'_>, template: &Node) -> Result<Value> {
    let joining = joining(inputs, template)?;
    let config = config(inputs, template, &joining.files)?;
    Ok(json!([
        config,
        inputs.cluster.os().commands,
        joining.variables,
        joining.inherited,
        inputs.secrets.stamp(false)
    ]))
}

pub(super) fn user_data(inputs: Inputs<'_>, template: &Node) -> Result<String> {
    let Joining {
        files,
        variables,
        script,
        ..
    } = joining(inputs, template)?;
    let mut config = config(inputs, template, &files)?;
    config.write(ADDRESSES, include_str!("addresses.sh").to_owned());
    config.write(JOIN, script.to_owned());
    let variables = variables
        .iter()
        .map(|(name, value)| quoted(&format!("{name}={value}")));
    let variables = variables.collect::<Result<Vec<_>>>()?.join(" ");
    config
        .runcmd
        .extend(inputs.cluster.os().commands.iter().cloned());
    // The autoscaler deletes a machine that takes too long.
    config.runcmd.push(format!(
        "until env {variables} sh {JOIN}; do sleep 10; done"
    ));
    config.text()
}

/// Nothing of ours logs in, so there is no key of ours and no host key in it.
fn config<'a>(
    inputs: Inputs<'a>,
    template: &Node,
    own_files: &[NodeFile],
) -> Result<CloudConfig<'a>> {
    let (cluster, mut settings) = (inputs.cluster, inputs.cluster.os_of(&template.name));
    let keys = cluster
        .access()
        .ssh_keys
        .iter()
        .map(|key| key.trim().to_owned());
    let mut config = CloudConfig::new(cluster, &settings, keys.collect());
    config.manage_etc_hosts = Some("localhost");
    if let Some(pods) = ipv4_pods(inputs.lock) {
        // systemd-networkd removes the rules of any other protocol.
        config.bootcmd.push(format!("ip rule add priority {RULE_PRIORITY} from {pods} to {METADATA_SERVICE} prohibit protocol kernel"));
    }
    nat::configure_egress(&mut config, inputs, template)?;
    if settings.nameservers.is_empty() {
        settings
            .nameservers
            .0
            .extend(cluster.platform().nat_resolvers);
    }
    if !settings.nameservers.is_empty() {
        config.put(&os::resolvers(
            cluster.platform(),
            inputs.lock,
            &settings.nameservers,
        ));
    }
    if let Some(authorities) = outbound::authorities_file(inputs)? {
        config.put(&authorities);
        config.runcmd.push("update-ca-certificates".to_owned());
    }
    own_files
        .iter()
        .chain(&os::files(&settings))
        .for_each(|file| config.put(file));
    if !settings.sysctls.is_empty() {
        config.runcmd.push(format!("sysctl -p {}", os::SYSCTLS));
    }
    if !settings.time_servers.is_empty() {
        config.runcmd.extend(
            ["systemd-timesyncd", "chrony"].map(|it| format!("systemctl try-restart {it} || true")),
        );
    }
    let hosts = kubeadm::hosts_with("", &kubeadm::endpoint_addresses(inputs));
    if let (Distribution::Kubeadm(_), Some(hosts)) = (cluster.distribution(), hosts) {
        config
            .runcmd
            .push(format!("printf %s {} >>/etc/hosts", quoted(&hosts)?));
    }
    Ok(config)
}

fn joining(inputs: Inputs<'_>, template: &Node) -> Result<Joining> {
    let mut joining = match inputs.cluster.distribution() {
        Distribution::K3s(settings) => of_k3s(inputs, template, settings)?,
        Distribution::Kubeadm(settings) => of_kubeadm(inputs, template, settings)?,
        other => return Err(Error::OtherDistribution(other.kind())),
    };
    let subnets = Vec::from_iter(inputs.kubelet_subnets(template).map(ToString::to_string));
    joining
        .variables
        .insert("SUBNETS".to_owned(), subnets.join(" "));
    let proxy = outbound::proxy_variables(inputs.cluster, inputs.lock);
    joining.variables.extend(
        proxy
            .into_iter()
            .map(|(name, value)| (name.to_lowercase(), value)),
    );
    Ok(joining)
}

fn variables<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
}

fn of_k3s(inputs: Inputs<'_>, template: &Node, settings: &K3s) -> Result<Joining> {
    let download = k3s::Download::of(settings, template.machine.architecture());
    Ok(Joining {
        files: k3s::node_files(inputs, template, Entry::at_first(inputs.cluster, template))?,
        variables: variables([
            ("BINARY_URL", &download.binary_url),
            ("BINARY_NAME", download.binary_name),
            ("CHECKSUMS_URL", &download.checksums_url),
        ]),
        script: include_str!("k3s.sh"),
        inherited: k3s::inherited_options(inputs)?.into(),
    })
}

fn of_kubeadm(inputs: Inputs<'_>, template: &Node, settings: &Kubeadm) -> Result<Joining> {
    let source = kubeadm::PackageSource::of(settings);
    let mut containerd = kubeadm::containerd_config(inputs, "PAUSE_IMAGE")?;
    containerd.path = "/etc/keelwright/containerd.toml".to_owned();
    let mut files = kubeadm::host_files(inputs)?;
    files.extend([containerd, kubeadm::join_config(inputs, template)?]);
    files.extend(kubeadm::containerd_environment(inputs)?);
    let needs_containerd_2 =
        settings.version.minor() >= keelwright_model::releases::CONTAINERD_2_MINOR;

    let repository = settings
        .image_repository
        .as_deref()
        .unwrap_or("registry.k8s.io");
    Ok(Joining {
        files,
        variables: variables([
            ("VERSION", &settings.version.to_string()),
            ("PACKAGE_VERSION", &source.version_pattern),
            ("KEY_URL", &source.key_url),
            ("KEY_PATH", source.key_path),
            ("SOURCE", source.list.content.trim_end()),
            ("IMAGE_REPOSITORY", repository),
            (
                "CONTAINERD_MODULE",
                if needs_containerd_2 {
                    "containerd/v2"
                } else {
                    "containerd"
                },
            ),
        ]),
        script: include_str!("kubeadm.sh"),
        inherited: json!([inputs.lock.addresses.cluster_dns()]),
    })
}
