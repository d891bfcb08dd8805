//! Placement groups.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Result, body, ensure, require, within_limit};
use super::table::{Entry, Id, Kind, Tag, stored_in};
use super::{Call, Project};
use crate::wire::Response;

const MOST_GROUPS: usize = 50;
const MOST_SERVERS: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PlacementGroup {
    #[serde(rename = "type")]
    kind: String,
}

impl Kind for PlacementGroup {
    const KEY: &'static str = "placement_group";
    const LISTED_AS: &'static str = "placementGroup";
    stored_in!(placement_groups);

    fn fields(group: &Entry<Self>, project: &Project) -> Value {
        json!({"type": group.kind, "servers": project.servers_in_group(group.id)})
    }
}

impl Project {
    fn servers_in_group(&self, id: Id) -> Vec<Id> {
        self.servers.keys_tagged(&Tag::With(id))
    }

    pub(super) fn create_placement_group(&mut self, call: &Call<'_, '_>) -> Result<Response> {
        let group: PlacementGroup = body(call.request)?;
        require(group.kind == "spread", "type", "must be spread")?;
        within_limit(
            self.placement_groups.iter().count() + 1,
            MOST_GROUPS,
            "placement_groups",
        )?;
        let id = self.create(call, group)?;
        self.show::<PlacementGroup>(201, id)
    }

    pub(super) fn check_room_in_group(&self, id: Id) -> Result<()> {
        self.placement_groups.get(id)?;
        ensure(
            self.servers_in_group(id).len() < MOST_SERVERS,
            "placement_error",
        )
    }

    pub(super) fn check_group_empty(&self, id: Id) -> Result<()> {
        ensure(self.servers_in_group(id).is_empty(), "resource_in_use")
    }
}
