//! `api.oidc`, as arguments of the API server.

use std::collections::BTreeMap;

use keelwright_model::{Attachments, Cluster, DistributionKind, Problem};
use keelwright_netplan::Lock;

use crate::ranges;

/// Without it, whoever can name a group at the provider could name `system:masters`.
const PREFIX: &str = "oidc:";

/// None without `api.oidc`.
pub(crate) fn arguments(cluster: &Cluster) -> BTreeMap<String, String> {
    let Some(oidc) = &cluster.api().oidc else {
        return BTreeMap::new();
    };
    let groups = oidc.groups_claim.as_deref();
    let all = [
        ("oidc-issuer-url", Some(oidc.issuer.as_str())),
        ("oidc-client-id", Some(oidc.client_id.as_str())),
        ("oidc-username-claim", oidc.username_claim.as_deref()),
        ("oidc-username-prefix", Some(PREFIX)),
        ("oidc-groups-claim", groups),
        ("oidc-groups-prefix", Some(PREFIX)),
    ];
    let set = all
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
    set.collect()
}

/// Other arguments must neither undo ours nor keep the API server from starting beside them.
pub(crate) fn check(cluster: &Cluster, lock: &Lock, attachments: &Attachments) -> Option<Problem> {
    let ours = arguments(cluster);
    if ours.is_empty() {
        return None;
    }
    // Talos's are those that are left after the patches; the others' are the user's own.
    let are_final = cluster.distribution_kind() == DistributionKind::Talos;
    let clash = ranges::api_server_arguments(cluster, lock, attachments).find_map(|theirs| {
        let differs = theirs.iter().find(|(name, value)| {
            name == "authentication-config" || ours.get(name).is_some_and(|own| own != value)
        });
        let lost = ours
            .keys()
            .find(|name| are_final && theirs.iter().all(|it| it.0 != **name));
        differs.map(|it| &it.0).or(lost).cloned()
    })?;
    Some(Problem::error(
        "api.oidc",
        format!("this clashes with what the file does to the API server's argument `{clash}`"),
        "set up signing in either here or in those arguments",
    ))
}
