//! What can be refused without working out the steps, and what the steps would lose.

use std::collections::BTreeMap;

use keelwright_model::Stage;

use super::skew;
use crate::{
    Cause, Change, Destination, Drift, Effect, Goal, Intent, Node, Observed, Origin, Plan, Refusal,
    World, kind,
};

pub(super) fn before_planning(world: &World, intent: &Intent) -> Result<(), Refusal> {
    let nothing_found = || Refusal::NothingFound {
        cluster: world.name.clone(),
    };
    let self_managed = |what: &str| Refusal::SelfManaged {
        what: what.to_owned(),
    };
    match (&intent.goal, &world.installation) {
        (Goal::Destroy, _) if world.protected => {
            return Err(Refusal::Protected {
                what: "destroy the cluster".to_owned(),
            });
        }
        (Goal::Destroy, _) if intent.until < Stage::Cleanup => {
            return Err(Refusal::DestroyHasNoStages);
        }
        (Goal::Destroy, _) => {
            let is_unreached = |it: &Node| it.origin == Origin::Existing && it.machine.is_unknown();
            let finds_nothing = world.cloud_is_empty
                || (!world.nodes.is_empty() && world.nodes.iter().all(is_unreached));
            let is_lost = finds_nothing && world.founded && !world.destroying;
            return is_lost.then(nothing_found).map_or(Ok(()), Err);
        }
        (Goal::Restore, Some(_)) => return Err(self_managed("restore it")),
        (Goal::Replace(_), Some(_)) => return Err(self_managed("replace its nodes")),
        (Goal::Reboot(_) | Goal::Patch(_) | Goal::Renew | Goal::Rotate, Some(_)) => {
            return Err(self_managed(
                "reboot or patch its nodes, or rotate its keys",
            ));
        }
        (Goal::Restore, None) => {}
        _ if world.cloud_is_empty && world.founded => return Err(nothing_found()),
        (Goal::Replace(name), None) => of_replacement(world, name)?,
        (Goal::Reboot(_) | Goal::Patch(_) | Goal::Renew, None) => {
            return of_maintenance(world, &intent.goal);
        }
        (Goal::Apply | Goal::Rotate, _) => {}
    }
    of_stale_addresses(world)?;
    of_nodes(world, intent)
}

fn of_maintenance(world: &World, goal: &Goal) -> Result<(), Refusal> {
    let is_concerned =
        |node: &Node| node.is_wanted() && goal.concerns(&node.name, node.pool.as_deref());
    let concerns_nodes = world.nodes.iter().any(is_concerned);
    if let Some(name) = goal.target().filter(|_| !concerns_nodes) {
        let is_known = world.bastion.iter().any(|it| it.name == name)
            || world.pools.iter().any(|it| it.name == name)
            || world
                .nodes
                .iter()
                .any(|it| it.name == name && it.group.is_some());
        return is_known.then_some(()).ok_or(Refusal::UnknownTarget {
            name: name.to_owned(),
        });
    }
    match goal {
        Goal::Patch(_) if world.rules.is_immutable => Err(Refusal::NothingToPatch),
        _ if !super::exists(world) => Err(Refusal::ApiDown {
            seen: "the cluster is not yet founded".to_owned(),
        }),
        Goal::Reboot(_) | Goal::Patch(_) if !world.api_serves => Err(Refusal::ApiDown {
            seen: "so no node can be drained".to_owned(),
        }),
        _ => Ok(()),
    }
}

fn of_replacement(world: &World, name: &str) -> Result<(), Refusal> {
    if world.bastion.as_ref().is_some_and(|it| it.name == name) {
        return Ok(());
    }
    let node = name.to_owned();
    let replaced = match world.nodes.iter().find(|it| it.name == name) {
        None => return Err(Refusal::UnknownNode { node }),
        Some(it) if it.origin == Origin::Autoscaled => return Ok(()),
        Some(it) if !it.is_wanted() => return Err(Refusal::NotInFile { node }),
        Some(it) if it.fresh => return Ok(()),
        Some(it) => it,
    };
    // The new machine gets what the file says, and must fit the control planes as they are.
    let renames = replaced.is_control_plane() && world.api_names_follow_machines;
    let is_in_the_way = |it: &&Drift| {
        matches!(it.cause, Cause::Kubernetes | Cause::Shared | Cause::Fixed)
            || (renames && it.effect > Effect::Live)
    };
    let others = (world.nodes.iter()).filter(|it| it.is_control_plane() && it.name != name);
    let mut pending = others.filter_map(|other| {
        let is_dead = replaced.is_control_plane() && other.is_blank();
        match (other.drift().iter().find(is_in_the_way), &other.member) {
            (Some(drift), _) => Some(format!("{} differs in {}", other.name, drift.field)),
            (None, Observed::Present(_)) if is_dead => Some(format!("{} is lost", other.name)),
            _ => None,
        }
    });
    let unfounded = (!super::exists(world)).then(|| "the cluster is not yet founded".to_owned());
    match pending.next().or(unfounded) {
        Some(pending) => Err(Refusal::ChangesPending { node, pending }),
        None => Ok(()),
    }
}

fn of_stale_addresses(world: &World) -> Result<(), Refusal> {
    let running = world.nodes.iter().filter(|node| !node.machine.is_absent());
    let holders: BTreeMap<_, _> = running.filter_map(|it| Some((it.address?, it))).collect();
    for wanted in world.nodes.iter().filter(|node| node.is_wanted()) {
        let (Some(planned), node) = (wanted.planned_address, wanted.name.clone()) else {
            continue;
        };
        if let Some(address) = wanted.address.filter(|it| *it != planned) {
            return Err(Refusal::AddressMoves {
                node,
                address,
                planned,
            });
        }
        if let Some(holder) = holders.get(&planned).filter(|it| it.name != node) {
            return Err(Refusal::AddressTaken {
                node,
                address: planned,
                holder: holder.name.clone(),
            });
        }
    }
    Ok(())
}

fn of_nodes(world: &World, intent: &Intent) -> Result<(), Refusal> {
    let rebuilds = super::rebuilds(world, intent);
    let restoring = intent.goal == Goal::Restore && !world.restored;
    for node in world.nodes.iter().filter(|node| node.is_wanted()) {
        let name = node.name.clone();
        let is_rebuilt = rebuilds.contains(&name);
        if let (true, Observed::Unknown(why)) = (is_rebuilt, &node.machine)
            && (node.origin == Origin::Existing || node.host_is_down)
        {
            let why = why.clone();
            return Err(Refusal::CannotRebuild { node: name, why });
        }
        let is_concerned = !matches!(&intent.goal, Goal::Replace(it) if *it != name);
        if let Some(Destination::Refused(why)) = node.destination()
            && (is_rebuilt || (is_concerned && node.is_blank()))
        {
            let why = why.clone();
            return Err(Refusal::InstallDisk { node: name, why });
        }
        let starts_afresh = is_rebuilt || (restoring && node.is_control_plane());
        if starts_afresh || matches!(intent.goal, Goal::Replace(_)) {
            continue;
        }
        skew::check(node)?;
        if let Some(fixed) = node.drift().iter().find(|it| it.cause == Cause::Fixed) {
            let field = fixed.field.clone();
            return Err(Refusal::FixedSetting { node: name, field });
        }
    }
    let running = (world.nodes.iter()).filter(|it| it.is_control_plane() && !it.is_blank());
    let all_leave = running.clone().next().is_some() && !running.clone().any(Node::is_wanted);
    if all_leave && super::exists(world) && intent.goal == Goal::Apply {
        if world.api_front_moves {
            return Err(Refusal::ApiFrontMoves);
        }
        let mut drift = running.flat_map(Node::drift);
        if let Some(drift) = drift.find(|it| world.rules.blocks_joins(it)) {
            let field = drift.field.clone();
            return Err(Refusal::NoSurvivor { field });
        }
    }
    Ok(())
}

/// No data goes without `--delete-volumes`, and none at all of a protected cluster.
pub(super) fn of_losses(world: &World, intent: &Intent, plan: &Plan) -> Result<(), Refusal> {
    let changes = plan.changes();
    // The state of a cluster that is down is lost already.
    let is_recovery =
        |it: &Change| it.kind == kind::CLUSTER && it.claims.is_empty() && !world.api_serves;
    let mut losses = changes
        .iter()
        .filter(|it| it.loses_data && !is_recovery(it));
    if let Some(change) = losses.next().filter(|_| world.protected) {
        let data = match change.claims.as_slice() {
            [] => "its data".to_owned(),
            claims => format!("the data of {}", claims.join(", ")),
        };
        return Err(Refusal::Protected {
            what: format!("{change} and lose {data}"),
        });
    }
    let with_claims = changes.iter().filter(|change| !change.claims.is_empty());
    let by_holder: BTreeMap<_, _> = with_claims.map(|it| (&it.name, &it.claims)).collect();
    if by_holder.is_empty() || intent.delete_volumes {
        return Ok(());
    }
    let claims = by_holder.into_iter();
    let claims = claims.map(|(holder, claims)| format!("{} ({holder})", claims.join(", ")));
    Err(Refusal::LosesClaims {
        claims: claims.collect(),
    })
}
