//! Runs commands on the model as the program does, and follows the advice when one stops.

use fastrand::Rng;
use keelwright_planner::*;

use crate::cluster::{Cluster, Host};
use crate::steps::Halt;

/// Why a command stopped.
#[derive(Debug)]
enum Stop {
    Refused(Refusal),
    Stuck,
    Blocked,
    /// A forecast fell short, and the rest must be approved anew.
    Unapproved,
    /// The same for a forecast that was made with no API. The program asks again by itself.
    Unforeseen,
    Fault(String),
}

/// Stands for a fault in the planner.
pub(crate) type PlanMutation = fn(&mut Plan);

pub(crate) struct Operator {
    pub(crate) rng: Rng,
    pub(crate) mutation: PlanMutation,
    pub(crate) audits: bool,
    /// The cluster after each step so far, as a kill would leave it.
    pub(crate) cuts: Option<Vec<Cluster>>,
}

impl Operator {
    /// Returns how often the operator had to step in, or the fault that was found.
    pub(crate) fn see_through(
        &mut self,
        cluster: &mut Cluster,
        intent: &Intent,
    ) -> Result<usize, String> {
        let (mut next, mut trail) = (intent.clone(), Vec::new());
        let mut interventions = 0;
        for _ in 0..16 {
            let mut stop = self.command(cluster, &next).err();
            if stop.is_none() && next.goal != Goal::Apply && next.goal != Goal::Destroy {
                next.goal = Goal::Apply;
                stop = self.command(cluster, &next).err();
            }
            match stop {
                None => return check_the_end(cluster, &next).map(|()| interventions),
                Some(Stop::Fault(fault)) => {
                    return Err(format!("{fault}, in {next:?} after {trail:?}"));
                }
                Some(stop) => {
                    interventions += usize::from(!matches!(stop, Stop::Unforeseen));
                    trail.push(format!("{:?}: {stop:?}", next.goal));
                    follow_advice(cluster, &mut next, &stop)?;
                }
            }
        }
        Err(format!("it never converged: {trail:#?}"))
    }

    fn command(&mut self, cluster: &mut Cluster, intent: &Intent) -> Result<(), Stop> {
        cluster.restored = false;
        cluster.hosts.iter_mut().for_each(|it| it.fresh = false);
        let (mut approved, mut was_blind) = (None::<Plan>, false);
        for _ in 0..8 {
            if cluster.founded_in_lock && !cluster.has_quorum() {
                cluster.wait();
            }
            let world = cluster.observe(intent);
            let mut plan = plan(&world, intent).map_err(Stop::Refused)?;
            (self.mutation)(&mut plan);
            if let Some(finding) = audit(&world, intent, &plan).first().filter(|_| self.audits) {
                return Err(Stop::Fault(format!("audit: {finding}")));
            }
            was_blind |= approved.is_none() && !world.api_serves;
            let approved = approved.get_or_insert_with(|| plan.clone());
            if let Some(step) = plan.beyond(approved, &world) {
                let was_foreseen = approved.certain().len() < approved.steps.len();
                return Err(match (was_foreseen, was_blind) {
                    (true, true) if world.restored || intent.goal == Goal::Apply => {
                        Stop::Unforeseen
                    }
                    (true, _) => Stop::Unapproved,
                    (false, _) => Stop::Fault(format!("`{step}` was not in the plan")),
                });
            }
            cluster.destroying |= intent.goal == Goal::Destroy;
            self.execute(cluster, plan.certain(), intent)?;
            if !plan.steps.is_empty() {
                cluster.wait();
            }
            if plan.steps.is_empty() || intent.goal == Goal::Destroy {
                return plan.blocked.is_empty().then_some(()).ok_or(Stop::Blocked);
            }
            if let Some(Operation::Observe(awaited)) =
                plan.steps.get(plan.certain().len()).map(|it| &it.operation)
                && (cluster.locked_out || !awaited.iter().all(|name| cluster.host(name).answers()))
            {
                return Err(Stop::Stuck);
            }
        }
        Err(Stop::Fault("one command never ended".to_owned()))
    }

    /// In any order that the steps allow, so that a missing wait shows.
    fn execute(
        &mut self,
        cluster: &mut Cluster,
        steps: &[Step],
        intent: &Intent,
    ) -> Result<(), Stop> {
        let mut done = vec![false; steps.len()];
        loop {
            let is_ready = |it: &usize| !done[*it] && steps[*it].after.iter().all(|it| done[*it]);
            let Some(place) = self
                .rng
                .choice(Vec::from_iter((0..steps.len()).filter(is_ready)))
            else {
                return Ok(());
            };
            cluster
                .run(&steps[place], intent)
                .map_err(|halt| match halt {
                    Halt::Stuck => Stop::Stuck,
                    Halt::Harm(harm) => Stop::Fault(format!("harm: {harm}")),
                })?;
            done[place] = true;
            self.cuts.iter_mut().for_each(|it| it.push(cluster.clone()));
        }
    }
}

fn follow_advice(cluster: &mut Cluster, intent: &mut Intent, stop: &Stop) -> Result<(), String> {
    let undo = |cluster: &mut Cluster| {
        cluster
            .hosts
            .iter_mut()
            .for_each(|it| it.state.drift.clear())
    };
    match stop {
        Stop::Refused(Refusal::LosesClaims { .. }) => intent.delete_volumes = true,
        Stop::Refused(Refusal::Protected { .. }) => cluster.protected = false,
        Stop::Refused(Refusal::UpgradesPair { .. }) => undo(cluster),
        Stop::Refused(Refusal::ChangesPending { .. }) => {
            undo(cluster);
            intent.goal = Goal::Apply;
        }
        Stop::Refused(
            Refusal::CannotRebuild { node, .. } | Refusal::NoSponsor { silent: node, .. },
        ) => return_to_service(cluster.host(node)),
        Stop::Refused(Refusal::NothingFound { .. }) => {
            cluster.hosts.iter_mut().for_each(return_to_service)
        }
        Stop::Refused(Refusal::ApiDown { .. }) if cluster.locked_out => intent.goal = Goal::Apply,
        Stop::Refused(
            Refusal::QuorumLost { .. }
            | Refusal::ApiDown { .. }
            | Refusal::OnlyControlPlane { .. }
            | Refusal::EtcdDataFound { .. },
        ) => intent.goal = Goal::Restore,
        Stop::Refused(Refusal::LastMember { .. }) => follow_advice(cluster, intent, &Stop::Stuck)?,
        Stop::Refused(refusal) => return Err(format!("no advice fits: {refusal}")),
        Stop::Blocked => cluster
            .hosts
            .iter_mut()
            .for_each(|it| it.host_is_down = false),
        Stop::Stuck if !cluster.founded_in_lock || cluster.locked_out => {
            cluster.hosts.iter_mut().for_each(return_to_service);
            intent.goal = Goal::Apply;
        }
        Stop::Stuck => {
            let is_broken = |it: &&Host| it.wanted && it.exists && (it.sick || !it.answers());
            let is_asked = |it: &&Host| intent.goal == Goal::Replace(it.name.clone());
            let broken = cluster.hosts.iter().filter(is_broken).min_by_key(is_asked);
            intent.goal = broken.map_or(Goal::Apply, |it| Goal::Replace(it.name.clone()));
        }
        Stop::Unapproved | Stop::Unforeseen if cluster.restored => intent.goal = Goal::Apply,
        Stop::Unapproved | Stop::Unforeseen | Stop::Fault(_) => {}
    }
    Ok(())
}

fn return_to_service(host: &mut Host) {
    (host.silent, host.host_is_down) = (false, false);
}

/// All that could be reached is as the file says.
fn check_the_end(cluster: &Cluster, intent: &Intent) -> Result<(), String> {
    let is_right = |host: &&Host| {
        let is_clean = host.state.is_blank() || !host.answers() || !host.in_lock;
        let is_gone = if host.origin == Origin::Made {
            !host.exists
        } else {
            is_clean
        };
        let is_current = host.state.drift.is_empty() && !host.cordoned && !host.stopped;
        match host.origin {
            _ if intent.goal == Goal::Destroy => is_gone || cluster.locked_out,
            Origin::Foreign if !host.is_server() && host.is_up() => {
                host.registered && !host.cordoned
            }
            _ if !host.wanted => is_gone && !host.registered && host.member.is_none(),
            _ => {
                (host.exists && host.state.joined && (host.registered || host.host_is_down))
                    && (host.member.is_some() == host.is_server() || !host.answers())
                    && (host.host_is_down || host.cloud.is_none())
                    && (!host.answers() || is_current)
            }
        }
    };
    let is_installed =
        |addon: &Addon| addon.installed == addon.wanted.clone().zip(Some(Installed::Current));
    match cluster.hosts.iter().find(|host| !is_right(host)) {
        Some(host) => Err(format!("the plan is empty, and yet: {host:?}")),
        None if intent.goal == Goal::Destroy || cluster.addons.iter().all(is_installed) => Ok(()),
        None => Err(format!("the plan is empty, and yet: {:?}", cluster.addons)),
    }
}
