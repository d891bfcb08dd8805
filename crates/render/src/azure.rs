//! `azure.json`, by which Azure's cloud controller and disk driver find the cluster's resources.

use std::collections::BTreeMap;

use keelwright_model::{AzureEnvironment, AzureNames, Cluster, Role, Setup};
use keelwright_netplan::Lock;
use serde::Serialize;

use crate::{Error, File, Result};

const TENANT: &str = "tenantId";
pub(crate) const IDENTITY: &str = "identityClientId";

/// It holds no secret: the controllers use their machine's managed identity.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CloudConfig<'a> {
    cloud: &'static str,
    tenant_id: &'a str,
    subscription_id: &'a str,
    resource_group: String,
    location: &'a str,
    vm_type: &'a str,
    vnet_name: String,
    vnet_resource_group: String,
    /// Where internal Services get their addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet_name: Option<String>,
    security_group_name: String,
    security_group_resource_group: String,
    load_balancer_sku: &'static str,
    load_balancer_name: String,
    #[serde(rename = "excludeMasterFromStandardLB")]
    exclude_control_planes: bool,
    #[serde(rename = "disableOutboundSNAT")]
    disable_outbound_snat: bool,
    use_instance_metadata: bool,
    use_managed_identity_extension: bool,
    #[serde(rename = "userAssignedIdentityID")]
    identity: &'a str,
    /// For what the cloud controller makes.
    tags_map: BTreeMap<&'a str, String>,
}

/// `azure-REGION.json` for each region. OpenShift's installer writes its own.
pub(crate) fn files<'a>(
    cluster: &'a Cluster,
    lock: &'a Lock,
) -> impl Iterator<Item = Result<File>> + 'a {
    let is_ours =
        cluster.azure_names().is_some() && cluster.conventions().setup != Setup::Installer;
    cluster
        .locations()
        .into_iter()
        .filter(move |_| is_ours)
        .map(move |region| {
            let file = File::public(
                format!("azure-{region}.json"),
                cloud_config(cluster, lock, region)?,
            );
            let awaits_identity = (cluster.cloud_controller() || cluster.storage())
                && !lock.observed.cloud.contains_key(IDENTITY);
            Ok(file.provisional_if(awaits_identity))
        })
}

/// The file for one region; empty off Azure.
pub(crate) fn cloud_config(cluster: &Cluster, lock: &Lock, region: &str) -> Result<String> {
    let Some(names) = cluster.azure_names() else {
        return Ok(String::new());
    };
    let settings = names.settings();
    let assigned = |key| lock.observed.cloud.get(key).map_or("", String::as_str);
    let pools = cluster
        .pools()
        .iter()
        .filter(|pool| pool.locations.iter().any(|own| own == region));
    let tags = settings
        .tags
        .iter()
        .map(|(key, value)| (key.as_str(), value.clone()));
    let config = CloudConfig {
        cloud: match settings.environment {
            AzureEnvironment::UsGovernment => "AzureUSGovernmentCloud",
            AzureEnvironment::China => "AzureChinaCloud",
            _ => "AzurePublicCloud",
        },
        tenant_id: assigned(TENANT),
        subscription_id: &settings.subscription,
        resource_group: names.group(),
        location: region,
        // `vmss` serves plain machines too. It stays, since a removed pool's nodes outlast the pool.
        vm_type: match lock.resolved.get(AzureNames::VM_TYPE) {
            _ if cluster.autoscales() => "vmss",
            Some(recorded) => recorded,
            None => "standard",
        },
        vnet_name: names.network(region),
        vnet_resource_group: names.network_group(region),
        subnet_name: pools
            .min_by_key(|pool| {
                (
                    pool.autoscale.is_some(),
                    pool.role == Role::ControlPlane,
                    &pool.name,
                )
            })
            .map(|pool| names.subnet_of(pool)),
        security_group_name: names.security_group(region),
        security_group_resource_group: names.group(),
        load_balancer_sku: "standard",
        load_balancer_name: names.load_balancer(region),
        exclude_control_planes: !cluster.control_planes_take_workloads(),
        // Every node has an explicit egress already.
        disable_outbound_snat: true,
        use_instance_metadata: true,
        use_managed_identity_extension: true,
        identity: assigned(IDENTITY),
        tags_map: tags
            .chain([(AzureNames::MADE_FOR, lock.id.to_string())])
            .collect(),
    };
    Ok(serde_json::to_string_pretty(&config).map_err(Error::encoding)? + "\n")
}
