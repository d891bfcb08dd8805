//! Whether the cluster file asks for what the installer has written into the cluster.

use keelwright_model::{Cluster, Outbound, Problem, WarningCode};

use super::assets::{ASSETS_KEY, Assets};

const FIX: &str = "change this, or change install-config.yaml and make the installer's files again";

pub(super) fn check(cluster: &Cluster, assets: &Assets) -> Vec<Problem> {
    let Some(names) = cluster.azure_names() else {
        return Vec::new();
    };
    let (settings, mut problems) = (names.settings(), Vec::new());
    let mut differs = |key: &str, cause: String| {
        problems.push(Problem::error(
            key,
            format!("the installer's files {cause}"),
            FIX,
        ))
    };

    let region = &assets.place.region;
    if !region.is_empty() && cluster.locations() != [region] {
        differs(
            "provider.azure.location",
            format!("are for the one region {region}"),
        );
    }
    let usual_group = format!("{}-rg", assets.infra_id);
    let expected = Some(&assets.place.resource_group_name)
        .filter(|name| !name.is_empty())
        .unwrap_or(&usual_group);
    let named = settings
        .existing_resource_group
        .as_ref()
        .or(settings.resource_group.as_ref());
    if !named.unwrap_or(&usual_group).eq_ignore_ascii_case(expected) {
        differs(
            "provider.azure",
            format!("are for the resource group {expected}"),
        );
    }
    let dns = cluster.dns();
    let zones = [
        (
            "dns.publicZone",
            dns.public_zone.as_ref().map(|zone| &zone.name),
        ),
        (
            "dns.privateZone",
            dns.private_zone.as_ref().map(|zone| &zone.name),
        ),
    ];
    for (key, zone) in zones {
        if zone.is_some_and(|zone| {
            !format!(".{}", assets.domain).ends_with(&format!(".{}", zone.to_lowercase()))
        }) {
            differs(
                key,
                format!(
                    "are for the domain {}, which is not in this zone",
                    assets.domain
                ),
            );
        }
    }
    if let Some(config) = &assets.config {
        let azure = &config.platform.azure;
        let publish = config.publish.as_deref().unwrap_or("External");
        if publish != "Mixed" && (publish == "Internal") != cluster.api().private {
            differs("api.private", format!("have `publish: {publish}`"));
        }
        let outbound = azure.outbound_type.as_deref().unwrap_or("Loadbalancer");
        if (outbound == "UserDefinedRouting") != (settings.outbound == Outbound::UserDefinedRouting)
        {
            differs(
                "provider.azure.outbound",
                format!("have `outboundType: {outbound}`"),
            );
        }
        let borrowed = names
            .borrowed_network(&settings.location)
            .map(|network| &network.name);
        if let Some(network) = azure
            .virtual_network
            .as_ref()
            .filter(|network| borrowed.is_none_or(|own| !own.eq_ignore_ascii_case(network)))
        {
            differs(
                "provider.azure.existingNetworks",
                format!("are for the existing network {network}"),
            );
        }
    }
    if settings.existing_networks.is_empty() && cluster.pool("worker").is_none() {
        let cause = "OpenShift puts internal Services into the subnet of a pool called `worker`, and there is none";
        problems.push(Problem::warning(
            WarningCode::NoWorkerPool,
            "pools",
            cause,
            "call one worker pool `worker`; its count may be 0",
        ));
    }
    problems
}

/// What would keep an installation from finishing, long after its machines were ordered.
pub(super) fn obstacles(cluster: &Cluster, assets: &Assets) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut add = |key: &str, cause: &str, fix: &str| {
        let (cause, fix) = (
            format!("the installer's files {cause}"),
            format!("{fix}, and make the installer's files again"),
        );
        problems.push(Problem::error(key, cause, fix));
    };
    let replicas = assets
        .config
        .as_ref()
        .and_then(|it| it.control_plane.replicas);
    if let Some(replicas) = replicas.filter(|it| *it > cluster.control_planes().count()) {
        add(
            "pools",
            &format!("wait for {replicas} control planes"),
            "have as many here; or lower `controlPlane.replicas`",
        );
    }
    if let Some((theirs, names)) = assets.subscription.as_ref().zip(cluster.azure_names())
        && !theirs.eq_ignore_ascii_case(&names.settings().subscription)
    {
        let cause = format!("are for the subscription {}", theirs.escape_debug());
        add(
            "provider.azure.subscription",
            &cause,
            "change this; or correct ~/.azure/osServicePrincipal.json",
        );
    }
    if assets.manages_control_planes {
        let fix = "delete openshift/*_master-machines-*.yaml and openshift/*_master-control-plane-machine-set.yaml from the manifests";
        add(
            ASSETS_KEY,
            "have OpenShift manage control planes of its own",
            fix,
        );
    }
    if assets.manages_dns {
        let fix = "delete `privateZone` and `publicZone` from manifests/cluster-dns-02-config.yml";
        add(
            ASSETS_KEY,
            "have OpenShift write `*.apps`, as Keelwright does",
            fix,
        );
    }
    problems
}
