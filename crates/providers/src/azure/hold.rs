//! The hold on a cluster: an empty application security group, which costs nothing. It is the
//! holder's whose request created it, so a run does not wait for it to be provisioned.

use serde_json::json;

use super::arm::{Api, Arm, Condition, Id, State};
use super::document::Ours;
use super::graph::tags;
use super::layout::Layout;
use super::mark::{Marked, tag};
use crate::common::ownership::hold_name;
use crate::http::{Method, StatusCode};
use crate::{Blueprint, Error, ErrorClass, Hold, Result};

const API: Api = Api::network("applicationSecurityGroups");
const HOLDER: &str = "keelwright-holder";
const TOKEN: &str = "keelwright-token";
const SINCE: &str = "keelwright-since";

pub(super) fn id(blueprint: &Blueprint) -> Result<Id> {
    let group = Layout::of(blueprint)?.group;
    Ok(group.resource(API, &hold_name(&blueprint.owner())))
}

pub(super) async fn read(arm: &Arm, blueprint: &Blueprint) -> Result<Option<Hold>> {
    let id = id(blueprint)?;
    let found = match arm.get(&id, API).await? {
        Some(released) if State::of(&released) == State::Deleting => arm.settled(&id, API).await?,
        found => found,
    };
    Ok(found.map(|document| {
        let [holder, token, since] =
            [HOLDER, TOKEN, SINCE].map(|key| tag(&document, key).unwrap_or_default().to_owned());
        Hold {
            holder,
            token,
            since: since.parse().unwrap_or_default(),
        }
    }))
}

/// The first run makes the group for it. Where the group is someone else's, or a borrowed one is
/// missing, nothing of ours exists or can be made, so there is nothing to hold.
pub(super) async fn place(arm: &Arm, blueprint: &Blueprint, hold: &Hold) -> Result<()> {
    let (layout, owner) = (Layout::of(blueprint)?, blueprint.owner());
    let mark = Marked::Tags.document(&owner, &tags(&layout), None, &json!({}));
    let body = Ours::SHARED.merge(&mark, &json!({"location": layout.home()}));
    match arm.settled(&layout.group, Api::GROUPS).await? {
        None if layout.owns_group() => drop(
            arm.write(
                Method::PUT,
                &layout.group,
                Api::GROUPS,
                &body,
                Condition::None,
            )
            .await?,
        ),
        Some(group) if !layout.owns_group() || Marked::Tags.is_ours(&group, &owner) => {}
        _ => return Ok(()),
    }
    let id = id(blueprint)?;
    let write = async |holder: &str, token: &str, condition| {
        let tags = json!({"tags": {HOLDER: holder, TOKEN: token, SINCE: hold.since.to_string()}});
        arm.begin_write(
            Method::PUT,
            &id,
            API,
            &Ours::SHARED.merge(&tags, &body),
            condition,
        )
        .await
    };
    if write(&hold.holder, &hold.token, Condition::Absent)
        .await?
        .status
        != StatusCode::OK
    {
        return Ok(());
    }
    // The type's definition promises no conditions, only that 200 means an update. So this has
    // overwritten a hold that was placed a moment ago, and must not pass for ours.
    write("another.operator", "", Condition::None).await?;
    Err(Error::new(
        ErrorClass::AlreadyExists,
        "someone else placed it at the same moment",
    ))
}

pub(super) async fn clear(arm: &Arm, blueprint: &Blueprint) -> Result<()> {
    let id = id(blueprint)?;
    // After a short run it may still be being provisioned, and could not be deleted yet.
    arm.settled(&id, API).await?;
    arm.delete(&id, API).await
}
