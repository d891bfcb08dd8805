//! From a world and an intent to steps.

mod addons;
mod autoscaled;
mod control_plane;
mod draft;
mod installer;
mod maintenance;
mod provision;
mod refusals;
mod removal;
mod roll;
mod rotation;
mod skew;
mod warnings;
mod workers;

use std::collections::BTreeSet;

use keelwright_model::Stage;

use self::draft::Draft;
use crate::{Goal, Intent, Node, Plan, Refusal, World};

/// The steps that take `world` to what `intent` asks for.
///
/// [`World::cloud`] must already hold the replacement of the machines that [`rebuilds`] names.
///
/// # Errors
/// If that is unsafe, or cannot work.
pub fn plan(world: &World, intent: &Intent) -> Result<Plan, Refusal> {
    refusals::before_planning(world, intent)?;
    let mut draft = Draft::new(world, intent);
    match (&intent.goal, &world.installation) {
        (Goal::Destroy, _) => draft.destroy(),
        (_, Some(installation)) => draft.install(installation)?,
        (Goal::Rotate, None) => draft.rotate()?,
        (Goal::Reboot(_) | Goal::Patch(_) | Goal::Renew, None) => draft.plan_maintenance()?,
        (_, None) => draft.assemble()?,
    }
    let mut plan = draft.finish()?;
    refusals::of_losses(world, intent, &plan)?;
    plan.warnings = warnings::of(world, intent, &plan);
    Ok(plan)
}

/// The machines that are to be built anew, or deleted if they are autoscaled, although the cloud sees nothing wrong with them.
pub fn rebuilds(world: &World, intent: &Intent) -> BTreeSet<String> {
    let is_asked = |name: &str| matches!(&intent.goal, Goal::Replace(it) if it == name);
    let is_rebuilt = |node: &&Node| match &intent.goal {
        Goal::Destroy | Goal::Reboot(_) | Goal::Patch(_) | Goal::Renew => false,
        Goal::Replace(_) => is_asked(&node.name) && !node.fresh,
        Goal::Restore if node.is_control_plane() && !world.restored => {
            node.machine.is_unknown() && !node.fresh
        }
        // The way back from an upgrade: no node can go to an older version where it stands.
        Goal::Restore if !node.is_control_plane() => skew::is_ahead(node),
        Goal::Apply | Goal::Restore | Goal::Rotate => has_left_etcd(node) && !node.fresh,
    };
    let nodes = world.nodes.iter().filter(|node| node.is_wanted());
    let nodes = nodes.filter(|_| world.installation.is_none());
    let bastion = (world.bastion.iter()).filter(|it| is_asked(&it.name) && !it.fresh);
    let names = nodes.filter(is_rebuilt).map(|node| node.name.clone());
    let spent = world
        .nodes
        .iter()
        .filter(|it| autoscaled::is_due_for_removal(world, intent, it) && !it.machine.is_absent());
    names
        .chain(bastion.map(|it| it.name.clone()))
        .chain(spent.map(|it| it.name.clone()))
        .collect()
}

/// etcd never takes back a member that it has removed, so only a new machine can serve again.
fn has_left_etcd(node: &Node) -> bool {
    node.is_control_plane() && node.has_joined() && node.member.is_absent() && !node.serves
}

/// Whether a cluster runs or has run. What exists decides; the lock only adds to it.
fn exists(world: &World) -> bool {
    let is_founding = |node: &Node| node.machine.present().is_some_and(|it| it.founding);
    world.api_serves
        || world.nodes.iter().any(Node::has_joined)
        || (world.founded && !world.nodes.iter().any(is_founding))
}

impl Draft<'_> {
    /// The stages, for a distribution that we assemble node by node.
    fn assemble(&mut self) -> Result<(), Refusal> {
        let built = self.provision();
        if self.enter(Stage::ControlPlane) {
            self.forget_autoscaled();
            let open = self.control_plane()?;
            if self.enter(Stage::Workers) {
                self.workers(&built, open)?;
            }
        }
        self.tail.extend(built);
        if self.enter(Stage::Addons) {
            self.cloud(|it| it.stage == Stage::Addons);
            self.addons();
            self.follow_autoscaler();
        }
        if self.enter(Stage::Cleanup) {
            self.recycle();
            self.cleanup()?;
        }
        Ok(())
    }
}
