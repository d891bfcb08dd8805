//! Whether the credential's roles allow the planned writes.

use keelwright_model::Problem;
use serde::Deserialize;

use super::{Inspection, unless_forbidden};
use crate::azure::arm::{Api, Id};
use crate::azure::spec::{
    AvailabilitySet, Disk, DiskImage, Identity, Interface, LoadBalancer, Machine, NatGateway,
    Network, PrivateZone, PublicIp, Role, RouteTable, ScaleSet, SecurityGroup, Spec,
    StorageAccount,
};
use crate::{Resource, ResourceChange, Result};

const PERMISSIONS: Api = Api {
    collection: "permissions",
    ..Role::API
};

/// The kinds that lie directly in the cluster's group.
const KINDS: [(&str, Api); 15] = [
    of::<AvailabilitySet>(),
    of::<Disk>(),
    of::<DiskImage>(),
    of::<Identity>(),
    of::<Interface>(),
    of::<LoadBalancer>(),
    of::<Machine>(),
    of::<NatGateway>(),
    of::<Network>(),
    of::<PrivateZone>(),
    of::<PublicIp>(),
    of::<RouteTable>(),
    of::<ScaleSet>(),
    of::<SecurityGroup>(),
    of::<StorageAccount>(),
];

const fn of<S: Spec>() -> (&'static str, Api) {
    (S::KIND, S::API)
}

/// What one role allows.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Permission {
    actions: Vec<String>,
    not_actions: Vec<String>,
}

impl Permission {
    fn allows(&self, action: &str) -> bool {
        let is_in = |patterns: &[String]| {
            patterns
                .iter()
                .any(|it| matches(&it.to_lowercase(), &action.to_lowercase()))
        };
        is_in(&self.actions) && !is_in(&self.not_actions)
    }
}

/// Azure allows one `*` in a pattern.
fn matches(pattern: &str, action: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, rest)) => {
            let end = rest.rsplit('*').next().unwrap_or_default();
            action
                .strip_prefix(start)
                .is_some_and(|it| it.ends_with(end))
        }
        None => pattern == action,
    }
}

fn write(api: Api) -> String {
    format!("{}/{}/write", api.namespace, api.collection)
}

impl Inspection<'_> {
    pub(super) async fn permissions(&mut self, writes: &[&ResourceChange]) -> Result<()> {
        let is_written = |kind: &str| writes.iter().any(|it| it.kind == kind);
        let grant = |scope: &Id| {
            let mut roles = writes.iter().filter(|it| it.kind == Role::KIND);
            roles
                .any(|it| it.name == Role::label_on(scope))
                .then(|| write(Role::API))
        };
        let group = self.layout.group.clone();
        let kinds = KINDS.into_iter().filter(|(kind, _)| is_written(kind));
        let actions = kinds
            .map(|(_, api)| write(api))
            .chain(grant(&group))
            .collect();
        // A group that is yet to be made will have what the subscription has.
        let exists = self.azure.arm.get(&group, Api::GROUPS).await?.is_some();
        self.require_actions(&if exists { group } else { group.parent() }, actions)
            .await?;
        for region in self.layout.regions() {
            if self.layout.names.borrowed_network(region).is_some() {
                let network = self.layout.network(region).id;
                self.require_actions(&network, Vec::from_iter(grant(&network)))
                    .await?;
            }
        }
        Ok(())
    }

    async fn require_actions(&mut self, scope: &Id, mut actions: Vec<String>) -> Result<()> {
        if actions.is_empty() {
            return Ok(());
        }
        let held = self
            .azure
            .arm
            .search(&scope.all(PERMISSIONS), PERMISSIONS, &[])
            .await;
        let held: Vec<Permission> = unless_forbidden(held)?.unwrap_or_default();
        actions.retain(|action| !held.iter().any(|it| it.allows(action)));
        if !held.is_empty() && !actions.is_empty() {
            let cause = format!("the credential lacks {} on {scope}", actions.join(", "));
            let fix = "grant it Contributor and Role Based Access Control Administrator there";
            self.findings
                .denials
                .push(Problem::error("provider.azure", cause, fix));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contributor_may_write_all_but_roles() {
        let contributor = Permission {
            actions: vec!["*".into()],
            not_actions: vec!["Microsoft.Authorization/*/Write".into()],
        };
        assert!(contributor.allows(&write(Machine::API)) && !contributor.allows(&write(Role::API)));
    }
}
