//! An autoscaled pool's scale set. Its model is ours, and its capacity the autoscaler's.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Value, json};

use super::instance::Instance;
use super::machine::{BOOT, IMAGE};
use super::{
    Cx, Hardening, Launch, Link, Managed, Membership, SecurityGroup, Spec, Subnet, family,
    sorted_by_key,
};
use crate::azure::arm::{Api, Condition, Id, State};
use crate::azure::document::{Ours, list, number, text};
use crate::azure::mark::tag;
use crate::http::Method;
use crate::{Effect, Error, Result};

const BOUNDS: &str = "keelwright-autoscale";
const ARCHITECTURE: &str = "keelwright-architecture";
const PROFILE: &str = "/properties/virtualMachineProfile";
const NETWORK: &str = "/properties/virtualMachineProfile/networkProfile";

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct ScaleSet {
    #[serde(rename = "type")]
    pub(in crate::azure) size: String,
    pub(in crate::azure) architecture: String,
    pub(in crate::azure) spot: bool,
    pub(in crate::azure) zones: Vec<String>,
    /// The system disk's size in GiB.
    pub(in crate::azure) disk: u64,
    pub(in crate::azure) disk_type: String,
    #[serde(flatten)]
    pub(in crate::azure) hardening: Hardening,
    /// The cluster file's image setting, or the name of the image that was imported.
    pub(in crate::azure) image: String,
    /// Of a marketplace image.
    pub(in crate::azure) image_publisher: Option<String>,
    pub(in crate::azure) boot_settings: String,
    /// The pool's bounds, so that new ones are checked against the quota.
    pub(in crate::azure) autoscale: String,
    #[serde(flatten)]
    pub(in crate::azure) wiring: NetworkProfile,
    /// Whether every instance is behind the load balancers that the model names.
    pub(in crate::azure) instances_balanced: bool,
    #[serde(skip)]
    pub(in crate::azure) capacity: u32,
    /// Its state is mostly that of the autoscaler's last request, which is not ours to put right.
    #[serde(skip)]
    pub(in crate::azure) is_broken: bool,
    /// With the name of the pool's template.
    #[serde(skip)]
    pub(in crate::azure) launch: Option<(String, Launch)>,
}

/// What the interface of each instance is connected to.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct NetworkProfile {
    pub(in crate::azure) subnet: Option<Link<Subnet>>,
    /// For each address family, whether it is IPv6.
    pub(in crate::azure) ipv6: Vec<bool>,
    pub(in crate::azure) pools: Vec<Membership>,
    /// Only in a subnet that is not ours to attach it to.
    pub(in crate::azure) security_group: Option<Link<SecurityGroup>>,
}

impl NetworkProfile {
    const INTERFACE: &str = "keelwright-nic";

    pub(super) fn read(profile: &Value) -> Self {
        let interface = Ours::SHARED
            .among(profile, "/networkInterfaceConfigurations")
            .next()
            .unwrap_or(&Value::Null);
        let own = || Ours::SHARED.among(interface, "/properties/ipConfigurations");
        let is_ipv6 = |it: &Value| text(it, "/properties/privateIPAddressVersion") == family(true);
        Self {
            subnet: own().find_map(|it| Link::at(it, "/properties/subnet")),
            ipv6: sorted_by_key(own().map(is_ipv6), |it| *it),
            pools: own()
                .flat_map(|it| Membership::of(it, is_ipv6(it)))
                .collect(),
            security_group: Link::at(interface, "/properties/networkSecurityGroup"),
        }
    }

    /// The network profile `found`, changed to be like this.
    pub(super) fn over(&self, found: &Value) -> Value {
        let configurations = self.ipv6.iter().map(|&ipv6| {
            let pools = self.pools.iter().filter(|pool| pool.ipv6 == ipv6);
            json!({
                "name": format!("{}-{}", Self::INTERFACE, family(ipv6)),
                "properties": {
                    "primary": !ipv6,
                    "subnet": self.subnet.as_ref().map(Link::to_json),
                    "privateIPAddressVersion": family(ipv6),
                    "loadBalancerBackendAddressPools": Vec::from_iter(pools.map(|pool| json!({"id": pool.id()}))),
                },
            })
        });
        let mut properties =
            json!({"primary": true, "ipConfigurations": Vec::from_iter(configurations)});
        if let Some(group) = &self.security_group {
            properties["networkSecurityGroup"] = group.to_json();
        }
        let wanted = json!({"networkInterfaceConfigurations": [{"name": Self::INTERFACE, "properties": properties}]});
        Ours::SHARED.merge(&wanted, found)
    }

    /// The same with the pools of `model`. A running instance cannot take up another address family.
    pub(super) fn with_pools_of(&self, model: &Self) -> Option<Self> {
        let pools = model
            .pools
            .iter()
            .filter(|it| Ours::SHARED.owns(&it.pool) && self.ipv6.contains(&it.ipv6));
        let pools = Vec::from_iter(pools.cloned());
        (!Membership::are_met(&pools, &self.pools)).then(|| Self {
            pools,
            ..self.clone()
        })
    }
}

impl ScaleSet {
    /// Azure fixes these when it makes a scale set.
    fn is_fixed(&self, field: &str, found: &Self) -> bool {
        match field {
            "disk" => self.disk < found.disk,
            "zones" => {
                found.zones.is_empty() || found.zones.iter().any(|it| !self.zones.contains(it))
            }
            "architecture" | "diskEncryptionSet" | "diskType" | "imagePublisher" | "location"
            | "spot" | "subnet" | "trustedLaunch" => true,
            _ => false,
        }
    }
}

#[async_trait]
impl Spec for ScaleSet {
    const KIND: &'static str = "scaleSet";
    const API: Api = Api::compute("virtualMachineScaleSets");

    fn read(document: &Value) -> Self {
        let at = |pointer| document.pointer(pointer).unwrap_or(&Value::Null);
        let tagged = |key| tag(document, key).unwrap_or_default().to_owned();
        let (profile, capacity) = (at(PROFILE), number(document, "/sku/capacity"));
        let zones = list(document, "/zones").iter().filter_map(Value::as_str);
        Self {
            size: text(document, "/sku/name").to_owned(),
            architecture: tagged(ARCHITECTURE),
            spot: profile["priority"] == "Spot",
            zones: sorted_by_key(zones.map(str::to_owned), String::clone),
            disk: number(profile, "/storageProfile/osDisk/diskSizeGB"),
            disk_type: text(
                profile,
                "/storageProfile/osDisk/managedDisk/storageAccountType",
            )
            .to_owned(),
            hardening: Hardening::read(
                &json!({"tags": document["tags"], "properties": profile}),
                "/properties/storageProfile/osDisk/managedDisk/diskEncryptionSet/id",
            ),
            image: tagged(IMAGE),
            image_publisher: profile["storageProfile"]["imageReference"]["publisher"]
                .as_str()
                .map(str::to_lowercase),
            boot_settings: tagged(BOOT),
            autoscale: tagged(BOUNDS),
            wiring: NetworkProfile::read(at(NETWORK)),
            // The document does not say, so a write looks for itself.
            instances_balanced: true,
            capacity,
            is_broken: match State::of(document) {
                State::Deleting => true,
                State::Failed => capacity == 0,
                State::Ready | State::Unfinished => false,
            },
            launch: None,
        }
    }

    /// A PUT leaves what it does not name, and only the first names the capacity.
    fn document(&self, _id: &Id, found: &Value) -> Value {
        let (hardening, asked) = self.hardening.tag();
        let set = self.hardening.disk_encryption_set.as_ref();
        json!({
            "tags": {BOOT: self.boot_settings, IMAGE: self.image, BOUNDS: self.autoscale, ARCHITECTURE: self.architecture, hardening: asked},
            "sku": found.is_null().then(|| json!({"name": self.size, "tier": "Standard", "capacity": 0})),
            "zones": (!self.zones.is_empty()).then_some(&self.zones),
            "properties": {
                "orchestrationMode": "Uniform",
                // Spare instances would join the cluster, and then vanish.
                "overprovision": false,
                "singlePlacementGroup": false,
                // An instance is drained and replaced, never changed under its pods.
                "upgradePolicy": {"mode": "Manual"},
                "virtualMachineProfile": {
                    "priority": self.spot.then_some("Spot"),
                    "evictionPolicy": self.spot.then_some("Delete"),
                    // Up to the price of a regular machine, so that none is evicted for its price.
                    "billingProfile": self.spot.then(|| json!({"maxPrice": -1})),
                    "securityProfile": self.hardening.security_profile(),
                    "diagnosticsProfile": {"bootDiagnostics": {"enabled": true}},
                    "networkProfile": self.wiring.over(found.pointer(NETWORK).unwrap_or(&Value::Null)),
                    "storageProfile": {"osDisk": {
                        "createOption": "FromImage",
                        "caching": "ReadOnly",
                        "diskSizeGB": self.disk,
                        "managedDisk": {"storageAccountType": self.disk_type, "diskEncryptionSet": set.map(|id| json!({"id": id}))},
                    }},
                },
            },
        })
    }

    fn effect(&self, field: &str, found: &Self) -> Option<Effect> {
        Some(match field {
            "state" if !found.is_broken => Effect::Ignore,
            "type" if self.size.eq_ignore_ascii_case(&found.size) => Effect::Ignore,
            "pools" if Membership::are_met(&self.wiring.pools, &found.wiring.pools) => {
                Effect::Ignore
            }
            "securityGroup" if self.wiring.security_group.is_none() => Effect::Ignore,
            _ if self.hardening.is_of_others(field, &found.hardening) => Effect::Ignore,
            _ if !self.is_fixed(field, found) => return None,
            _ if found.capacity == 0 => Effect::Replace,
            _ => Effect::Refuse(
                "Azure cannot change this in a scale set; rename the pool too, and its nodes are replaced by those of a new one",
            ),
        })
    }

    async fn write(wanted: &Managed<Self>, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        let (arm, id, spec) = (&cx.provider().arm, &wanted.id, &wanted.spec);
        let (template, launch) =
            (spec.launch.as_ref()).ok_or_else(|| Error::permanent("no pool wants it"))?;
        let custom_data = cx.boot_data(template).await?.user_data;
        let mut first_boot = launch.profile(&custom_data, cx)?;
        first_boot["osProfile"]["computerNamePrefix"] = format!("{}-", id.name()).into();

        // The size goes first, so that no instance has the new boot settings and the old size.
        let mut found = found.clone();
        if !found.is_null() && !spec.size.eq_ignore_ascii_case(text(&found, "/sku/name")) {
            let size = json!({"sku": {"name": spec.size}});
            found = arm
                .write(
                    Method::PATCH,
                    id,
                    Self::API,
                    &size,
                    Condition::Unchanged(&found),
                )
                .await?;
        }
        let body = Ours::SHARED.merge(
            &json!({"properties": {"virtualMachineProfile": first_boot}}),
            &wanted.body(&found, cx),
        );
        let written = arm
            .write(
                Method::PUT,
                id,
                Self::API,
                &body,
                Condition::Unchanged(&found),
            )
            .await?;
        if !found.is_null() {
            Instance::rewire_all(arm, id, &spec.wiring).await?;
        }
        Ok(written)
    }

    /// It would take along the instances that came after the plan, with their pods.
    async fn delete(id: &Id, cx: &Cx<'_>) -> Result<()> {
        let arm = &cx.provider().arm;
        if !cx.blueprint().is_for_destroy()
            && let Some(left) = Instance::list(arm, id).await?.first()
        {
            let error = Error::permanent(format!("it still has the node {}", Instance::name(left)));
            return Err(error.with_fix("run the command again"));
        }
        arm.delete(id, Self::API).await
    }
}
