//! First cluster files, and the schema that editors check them against.

use crate::releases::{STARTER_K3S, STARTER_KUBERNETES, STARTER_TALOS};
use crate::{Cidr, ClusterSpec, DistributionKind, InvalidValue, ProviderKind, Source};

/// The JSON Schema of the cluster file.
pub fn schema() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::draft07();
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<ClusterSpec>()
        .to_value();
    // The reader takes these keys out before there is a `ClusterSpec`.
    schema["properties"]["extends"] = serde_json::json!({
        "description": "The files that this one is laid over. A later one overrides an earlier one.",
        "type": ["string", "array"],
        "items": {"type": "string"},
    });
    schema["patternProperties"] = serde_json::json!({"^x-": true});
    let required = schema
        .as_object_mut()
        .and_then(|it| it.shift_remove("required"));
    schema["if"] = serde_json::json!({"required": ["extends"]});
    schema["else"] = serde_json::json!({"required": required});
    schema
}

/// The file beside a starter file in which its first line tells editors to find the [`schema`].
pub const SCHEMA_FILE: &str = "cluster.schema.json";

/// As [`starter`], with these ranges in `access.allow`, if there are any.
///
/// It also fails for a provider that has no firewall to give them to.
pub fn starter_allowing(
    name: &str,
    provider: ProviderKind,
    distribution: DistributionKind,
    allow: &[Cidr],
) -> Result<String, InvalidValue> {
    let text = starter(name, provider, distribution)?;
    match (allow, provider.is_cloud()) {
        ([], _) => Ok(text),
        (_, true) => {
            let own = serde_json::json!(allow);
            let text = text.replacen("[203.0.113.0/24]", &own.to_string(), 1);
            Ok(text.replacen(": replace with your own addresses", "", 1))
        }
        (_, false) => Err(InvalidValue::new(
            format!("Keelwright makes no firewall on the {provider} provider"),
            "leave out the allowed ranges",
        )),
    }
}

/// A short, commented, valid cluster file.
///
/// It fails for a name that no cluster may have, or a pair that does not go together.
pub fn starter(
    name: &str,
    provider: ProviderKind,
    distribution: DistributionKind,
) -> Result<String, InvalidValue> {
    if !provider.platform().distributions.contains(&distribution) {
        let title = distribution.conventions().title;
        let others = ProviderKind::names_where(|it| it.distributions.contains(&distribution));
        return Err(InvalidValue::new(
            format!("{title} does not run on the {provider} provider"),
            format!("use {}, or another distribution", others.join(" or ")),
        ));
    }
    let (settings, pools) = match (provider, distribution) {
        (ProviderKind::Azure, DistributionKind::OpenShift) => {
            (AZURE, include_str!("starter/openshift-pools.yaml"))
        }
        (ProviderKind::Hetzner, _) => (HETZNER, include_str!("starter/hetzner-pools.yaml")),
        (ProviderKind::Proxmox, _) => (PROXMOX, include_str!("starter/proxmox-pools.yaml")),
        (ProviderKind::Azure, _) => (AZURE, include_str!("starter/azure-pools.yaml")),
        (ProviderKind::Existing, DistributionKind::Talos) => (EXISTING_TALOS, EXISTING_POOLS),
        (ProviderKind::Existing, _) => (EXISTING, EXISTING_POOLS),
        (ProviderKind::Outside(_), _) => {
            let cause = format!("there is no starter file for the {provider} provider");
            return Err(InvalidValue::new(cause, "start from its own example"));
        }
    };
    let software = match distribution {
        DistributionKind::K3s => format!("  k3s:\n    version: {STARTER_K3S}\n"),
        DistributionKind::Talos => format!(
            "  talos:\n    version: {STARTER_TALOS}\n    kubernetes: {STARTER_KUBERNETES}\n"
        ),
        DistributionKind::Kubeadm => format!("  kubeadm:\n    version: {STARTER_KUBERNETES}\n"),
        DistributionKind::OpenShift => OPENSHIFT.to_owned(),
    };
    crate::validate::cluster_name(name)?;
    let with_name = |name: &str| {
        format!(
            "# yaml-language-server: $schema={SCHEMA_FILE}\n\
             # Check this file with `keelwright check`, and rehearse it with `keelwright apply --sandbox`.\n\
             version: 1\nname: {name}\n\n{settings}\ndistribution:\n{software}\n{pools}"
        )
    };
    // A name such as `null` is only a name in quotes.
    let is_text = Source::new(name)
        .value()
        .is_ok_and(|value| value.is_string());
    Ok(with_name(&if is_text {
        name.to_owned()
    } else {
        format!("\"{name}\"")
    }))
}

const HETZNER: &str = "\
provider:
  hetzner: # The API token comes from HCLOUD_TOKEN.
    location: nbg1
";

const PROXMOX: &str = "\
provider:
  proxmox: # The API token comes from PROXMOX_VE_API_TOKEN.
    endpoint: https://pve1.example.com:8006
    location: pve1 # The host that VMs run on.
    storage: local-lvm
    imageStorage: local
    # tls: {caFile: pve-root-ca.pem} # For a certificate that Proxmox signed itself.
";

const AZURE: &str = "\
provider:
  azure: # Sign in with `az login`, or set the AZURE_* variables.
    subscription: 00000000-0000-0000-0000-000000000000 # Replace with yours.
    location: westus2
";

const EXISTING: &str = "\
provider:
  existing:
    ssh: {user: root} # Your SSH agent and known_hosts are used.
";

const EXISTING_TALOS: &str = "\
provider:
  existing: {} # The machines wait in Talos's maintenance mode.
";

const EXISTING_POOLS: &str = include_str!("starter/existing-pools.yaml");

const OPENSHIFT: &str = "  openshift:
    assets: ./assets # From `openshift-install create ignition-configs`.
    image: https://images.example.com/rhcos-azure.x86_64.vhd # From `openshift-install coreos print-stream-json`.
";
