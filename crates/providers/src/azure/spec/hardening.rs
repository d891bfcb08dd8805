//! Trusted Launch and the customer's own keys, of machines and of disks.

use keelwright_model::Machine;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::azure::arm::{Api, Id};
use crate::azure::document::text;
use crate::azure::mark::tag;

/// Lists the settings that the cluster file made, which alone it takes back.
const ASKED: &str = "keelwright-hardening";
const TRUSTED_LAUNCH: &str = "TrustedLaunch";

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct Hardening {
    trusted_launch: bool,
    #[serde(serialize_with = "folded")]
    pub(in crate::azure) disk_encryption_set: Option<Id>,
    #[serde(skip)]
    asked: String,
}

fn folded<Z: Serializer>(id: &Option<Id>, serializer: Z) -> Result<Z::Ok, Z::Error> {
    id.as_ref().map(Id::folded).serialize(serializer)
}

impl Hardening {
    pub(in crate::azure) const SETS: Api =
        Api::new("Microsoft.Compute", "diskEncryptionSets", "2025-01-02");

    pub(in crate::azure) fn of(machine: &Machine) -> Self {
        Self {
            trusted_launch: machine.trusted_launch == Some(true),
            ..Self::of_volumes(machine)
        }
    }

    pub(in crate::azure) fn of_volumes(machine: &Machine) -> Self {
        Self {
            trusted_launch: false,
            disk_encryption_set: machine.disk_encryption_set.as_deref().map(Id::new),
            asked: String::new(),
        }
    }

    /// `set` is where the document has the id of its encryption set.
    pub(super) fn read(document: &Value, set: &str) -> Self {
        let set = Some(text(document, set)).filter(|it| !it.is_empty());
        Self {
            trusted_launch: text(document, "/properties/securityProfile/securityType")
                == TRUSTED_LAUNCH,
            disk_encryption_set: set.map(Id::new),
            asked: tag(document, ASKED).unwrap_or_default().to_owned(),
        }
    }

    fn fields(&self) -> [(&'static str, bool); 2] {
        [
            ("trustedLaunch", self.trusted_launch),
            ("diskEncryptionSet", self.disk_encryption_set.is_some()),
        ]
    }

    pub(super) fn tag(&self) -> (&'static str, Option<String>) {
        let set = self.fields().into_iter().filter(|(_, is_set)| *is_set);
        let names = Vec::from_iter(set.map(|(name, _)| name));
        (ASKED, (!names.is_empty()).then(|| names.join(" ")))
    }

    /// Whether `found` has this setting from someone else, such as a policy.
    pub(super) fn is_of_others(&self, field: &str, found: &Self) -> bool {
        self.fields().contains(&(field, false)) && !found.asked.contains(field)
    }

    pub(super) fn security_profile(&self) -> Option<Value> {
        let firmware = json!({"secureBootEnabled": true, "vTpmEnabled": true});
        self.trusted_launch
            .then(|| json!({"securityType": TRUSTED_LAUNCH, "uefiSettings": firmware}))
    }
}
