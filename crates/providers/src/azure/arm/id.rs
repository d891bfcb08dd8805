//! Resource ids, and the resource types that we call.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

/// A resource type with the API version that we speak to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::azure) struct Api {
    pub(in crate::azure) namespace: &'static str,
    pub(in crate::azure) collection: &'static str,
    pub(in crate::azure) version: &'static str,
}

impl Api {
    pub(in crate::azure) const GROUPS: Self =
        Self::new("Microsoft.Resources", "resourceGroups", "2021-04-01");

    pub(in crate::azure) const fn new(
        namespace: &'static str,
        collection: &'static str,
        version: &'static str,
    ) -> Self {
        Self {
            namespace,
            collection,
            version,
        }
    }

    pub(in crate::azure) const fn network(collection: &'static str) -> Self {
        Self::new("Microsoft.Network", collection, "2025-05-01")
    }

    pub(in crate::azure) const fn private_dns(collection: &'static str) -> Self {
        Self::new("Microsoft.Network", collection, "2024-06-01")
    }

    pub(in crate::azure) const fn compute(collection: &'static str) -> Self {
        Self::new("Microsoft.Compute", collection, "2025-04-01")
    }

    pub(in crate::azure) const fn storage(collection: &'static str) -> Self {
        Self::new("Microsoft.Storage", collection, "2023-05-01")
    }

    /// Whether this is one of the network types, which others write to as well.
    pub(in crate::azure) fn is_shared(self) -> bool {
        self == Self::network(self.collection)
    }
}

/// The path of a resource or of a collection. ARM changes their letter case, so equality ignores it.
#[derive(Debug, Clone, Default)]
pub(in crate::azure) struct Id(String);

impl Id {
    pub(in crate::azure) fn new(path: impl Into<String>) -> Self {
        Self(path.into())
    }

    /// The id of a document, or of what a reference in one points at.
    pub(in crate::azure) fn of(document: &Value) -> Self {
        Self::new(document["id"].as_str().unwrap_or_default())
    }

    pub(in crate::azure) fn subscription(subscription: &str) -> Self {
        Self(format!("/subscriptions/{subscription}"))
    }

    pub(in crate::azure) fn join(&self, rest: &str) -> Self {
        Self(format!("{self}/{rest}"))
    }

    pub(in crate::azure) fn child(&self, collection: &str, name: &str) -> Self {
        Self(format!("{self}/{collection}/{name}"))
    }

    /// All resources of a type in this scope.
    pub(in crate::azure) fn all(&self, api: Api) -> Self {
        Self(format!(
            "{self}/providers/{}/{}",
            api.namespace, api.collection
        ))
    }

    pub(in crate::azure) fn resource(&self, api: Api, name: &str) -> Self {
        self.all(api).join(name)
    }

    pub(in crate::azure) fn parent(&self) -> Self {
        Self::new(self.0.rsplitn(3, '/').nth(2).unwrap_or_default())
    }

    /// The resource group that holds it.
    pub(in crate::azure) fn group(&self) -> Self {
        self.segments()
            .take(4)
            .fold(Self::default(), |id, segment| id.join(segment))
    }

    pub(in crate::azure) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub(in crate::azure) fn collection(&self) -> &str {
        self.0.rsplit('/').nth(1).unwrap_or_default()
    }

    pub(in crate::azure) fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    /// A form for keys, the same in every spelling.
    pub(in crate::azure) fn folded(&self) -> String {
        self.0.to_lowercase()
    }

    /// What plans call it: its name, below those of its parents in the resource group.
    pub(in crate::azure) fn label(&self) -> String {
        // Six segments lead up to the first type: subscription, group and provider, each a pair.
        let names: Vec<&str> = self.segments().skip(7).step_by(2).collect();
        if names.is_empty() {
            self.name().to_lowercase()
        } else {
            names.join("/").to_lowercase()
        }
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_taken_apart_in_any_letter_case() {
        let group = Id::subscription("s").child("resourceGroups", "Prod");
        let network = group.resource(Api::network("virtualNetworks"), "Net");
        let subnet = Id::new(
            "/subscriptions/s/resourcegroups/PROD/providers/microsoft.network/virtualNetworks/net/subnets/A",
        );
        assert_eq!(subnet.parent(), network);
        assert_eq!(
            [group.label(), network.label(), subnet.label()],
            ["prod", "net", "net/a"]
        );
    }
}
