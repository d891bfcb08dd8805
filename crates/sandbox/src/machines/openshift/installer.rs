//! Throwaway files in the form of those that `openshift-install create ignition-configs` writes.

use std::io::{self, Write};
use std::path::Path;

use keelwright_model::{Cidr, Cluster, Outbound};
use serde_json::{Value, json};

use super::CONFIG_PORT;
use super::ignition::{CLIENT_AUTHORITIES, CLUSTER_CONFIG, ROOT_AUTHORITY, SERVING_SIGNER};
use crate::machines::text::{encode_base64, short_digest};
use crate::machines::tls::Authority;

/// Written last, so that its presence means that all the others are there.
const METADATA: &str = "metadata.json";
const IGNITION_VERSION: &str = "3.2.0";
/// With a hyphen and the suffix, the longest infrastructure id that the installer makes.
const LONGEST_STEM: usize = 21;

/// Fills `dir` with installer files that fit `cluster`, unless it already has them.
///
/// They can found a cluster only in the sandbox.
pub fn write_installer_files(dir: &Path, cluster: &Cluster) -> io::Result<()> {
    if dir.join(METADATA).exists() {
        return Ok(());
    }
    std::fs::create_dir_all(dir.join("auth"))?;
    for (name, content) in files(cluster).map_err(io::Error::other)? {
        // A temporary file can be read by its owner alone.
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(content.to_string().as_bytes())?;
        file.persist(dir.join(name))?;
    }
    Ok(())
}

fn files(cluster: &Cluster) -> Result<[(&'static str, Value); 5], String> {
    let azure = cluster
        .azure_names()
        .ok_or("OpenShift runs only on Azure")?
        .settings();
    let (name, zones) = (cluster.name(), cluster.dns());
    let base = zones.public_zone.as_ref().map(|zone| zone.name.as_str());
    let private = zones.private_zone.as_ref().map(|zone| {
        zone.name
            .strip_prefix(&format!("{name}."))
            .unwrap_or(&zone.name)
    });
    let base = base.or(private).unwrap_or("example.com");
    let domain = format!("{name}.{base}");
    let (root, serving, admin) = (
        Authority::generate("root-ca")?,
        Authority::generate("kube-apiserver-lb-signer")?,
        Authority::generate("admin-kubeconfig-signer")?,
    );

    let config = install_config(cluster, base, &azure.location, azure.outbound);
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"install-config": config.to_string()}});
    let embedded = [
        (CLUSTER_CONFIG.to_owned(), config_map.to_string()),
        (ROOT_AUTHORITY.to_owned(), root.certificate.clone()),
        (CLIENT_AUTHORITIES.to_owned(), admin.certificate.clone()),
        (format!("{SERVING_SIGNER}.crt"), serving.certificate.clone()),
        (format!("{SERVING_SIGNER}.key"), serving.key.clone()),
    ];
    let embedded =
        embedded.map(|(path, text)| json!({"path": path, "mode": 0o600, "contents": data(&text)}));

    let stem: String = name.chars().take(LONGEST_STEM).collect();
    let suffix: String = short_digest(&domain).chars().take(5).collect();
    let group = azure
        .existing_resource_group
        .as_ref()
        .or(azure.resource_group.as_ref());
    let metadata = json!({
        "clusterName": name, "infraID": format!("{}-{suffix}", stem.trim_end_matches('-')),
        "azure": {"region": azure.location, "resourceGroupName": group.map_or("", String::as_str)},
    });
    Ok([
        (
            "bootstrap.ign",
            json!({"ignition": {"version": IGNITION_VERSION}, "storage": {"files": embedded}}),
        ),
        ("master.ign", pointer(&domain, "master", &root)),
        ("worker.ign", pointer(&domain, "worker", &root)),
        ("auth/kubeconfig", kubeconfig(&domain, &serving, &admin)?),
        (METADATA, metadata),
    ])
}

fn data(text: &str) -> Value {
    json!({"source": format!("data:text/plain;charset=utf-8;base64,{}", encode_base64(text))})
}

fn install_config(cluster: &Cluster, base: &str, region: &str, outbound: Outbound) -> Value {
    let network = cluster.network();
    let dual_stack = network.cidr.iter().any(|range| range.addr().is_ipv6());
    let ranges = |stated: &[Cidr], usual: [&str; 2]| -> Vec<String> {
        match stated {
            [] => usual
                .iter()
                .take(1 + usize::from(dual_stack))
                .map(|range| (*range).to_owned())
                .collect(),
            _ => stated.iter().map(ToString::to_string).collect(),
        }
    };
    let entries = |ranges: Vec<String>| {
        ranges
            .iter()
            .map(|cidr| json!({"cidr": cidr}))
            .collect::<Vec<_>>()
    };
    let outbound = if outbound == Outbound::UserDefinedRouting {
        "UserDefinedRouting"
    } else {
        "Loadbalancer"
    };
    json!({
        "apiVersion": "v1", "metadata": {"name": cluster.name()}, "baseDomain": base,
        "controlPlane": {"replicas": cluster.control_planes().count()},
        "publish": if cluster.api().private { "Internal" } else { "External" },
        "platform": {"azure": {"region": region, "outboundType": outbound}},
        "networking": {
            "machineNetwork": entries(ranges(&network.cidr, ["10.0.0.0/16", "fd00::/48"])),
            "clusterNetwork": entries(ranges(&network.pods, ["10.128.0.0/14", "fd01::/48"])),
            "serviceNetwork": ranges(&network.services, ["172.30.0.0/16", "fd02::/112"]),
        },
    })
}

fn pointer(domain: &str, pool: &str, root: &Authority) -> Value {
    json!({"ignition": {
        "version": IGNITION_VERSION,
        "config": {"merge": [{"source": format!("https://api-int.{domain}:{CONFIG_PORT}/config/{pool}")}]},
        "security": {"tls": {"certificateAuthorities": [data(&root.certificate)]}},
    }})
}

fn kubeconfig(domain: &str, serving: &Authority, admin: &Authority) -> Result<Value, String> {
    let (certificate, key) = admin.issue_client("system:admin", "system:masters")?;
    let server = json!({"server": format!("https://api.{domain}:6443"), "certificate-authority-data": encode_base64(&serving.certificate)});
    let user = json!({"client-certificate-data": encode_base64(certificate), "client-key-data": encode_base64(key)});
    Ok(json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "admin",
        "clusters": [{"name": domain, "cluster": server}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "admin", "context": {"cluster": domain, "user": "admin"}}],
    }))
}
