//! Saying what would be done, and doing it.

use std::time::Duration;

use futures::future::BoxFuture;
use keelwright_netplan::{MachineRole, Route};
use keelwright_planner::{self as planner, Action, Goal, Operation, Stage, World};
use keelwright_providers::Engine;
use keelwright_providers::{Kept, Price};
use serde::Serialize;

use super::{Intent, MachineSummary, Session, machines};
use crate::Error;
use crate::execute::execute;
use crate::nodes::rotation;
use crate::observe::Observer;
use crate::reach::locked;
use crate::record::Record;
use crate::wait::{GLANCE, minutes};
use crate::{Change, Event, Refusal, Report, Result, Step, Warning, WarningCode};

/// More looks than any run needs. It ends one whose steps undo each other.
const MOST_ROUNDS: usize = 24;
const MOST_LOOKS: usize = 3;
const UNSEEN: [&str; 3] = [
    "the nodes' versions, settings and health",
    "the add-ons and manifests",
    "the claims whose data a node would take with it",
];

/// What a run would do.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The changes, in stage order.
    pub changes: Vec<Change>,
    /// The machines that they are about.
    pub machines: Vec<MachineSummary>,
    /// The steps that make them, in an order in which they can run.
    pub steps: Vec<Step>,
    /// The changes that must wait until their host can be asked again, each with the reason.
    pub blocked: Vec<String>,
    /// What is no longer wanted but stays, and may still be billed.
    pub kept: Vec<Kept>,
    /// What the cluster will cost, where the provider's API says.
    pub price: Option<Price>,
    /// What could not be looked at, or needs attention, but for what the file acknowledges.
    #[serde(serialize_with = "crate::report::messages")]
    pub warnings: Vec<Warning>,
    /// What was not compared with the cluster file, for want of the cluster's secrets.
    pub unseen: Vec<String>,
    /// The provider's warnings about the cluster file.
    #[serde(skip)]
    pub report: Report,
    #[serde(skip)]
    pub(super) intent: Intent,
    #[serde(skip)]
    world: Box<World>,
    #[serde(skip)]
    pub(super) approved: planner::Plan,
}

/// What a run did.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The changes that were made, in stage order.
    pub changes: Vec<Change>,
    /// The snapshot of etcd that was saved before an upgrade or a rotation.
    pub snapshot: Option<std::path::PathBuf>,
    /// What is no longer wanted but stays, and may still be billed.
    pub kept: Vec<Kept>,
}

impl Plan {
    /// All that it was made from.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// The last stage that it runs.
    pub fn until(&self) -> Stage {
        self.intent.aim.until
    }

    /// What is left to plan after [`Refusal::Unforeseen`]. A restore has been done by then.
    pub fn rest(&self) -> Intent {
        let apply = Intent::apply().until(self.intent.aim.until);
        apply
            .deleting_volumes(self.intent.aim.delete_volumes)
            .deleting_images(self.intent.aim.delete_images)
    }

    fn has_forecast(&self) -> bool {
        self.approved.certain().len() < self.approved.steps.len()
    }
}

impl Session {
    /// Compares the cloud and the cluster with the intent. Writes nothing, anywhere.
    ///
    /// # Errors
    /// If they cannot be read, or the intent must be refused.
    pub async fn plan(&self, intent: Intent) -> Result<Plan> {
        self.plan_with(&self.engine, intent).await
    }

    fn plan_with<'a>(&'a self, engine: &'a Engine, intent: Intent) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            let cx = &self.cx;
            let destroys = intent.aim.goal == Goal::Destroy;
            cx.project.refuse_unfinished_adoption(&cx.lock())?;
            if let Goal::Replace(node) = &intent.aim.goal
                && crate::record::is_endpoint(cx.cluster(), &cx.lock(), node)
            {
                return Err(Refusal::IsTheEndpoint { node: node.clone() }.into());
            }
            if let Some(backup) = &intent.backup {
                // The nodes would reject it too, but only once their own data was gone.
                self.distribution.control_to("restore it")?;
                let is_foreign = |keys: &keelwright_pki::Secrets| {
                    keys.kubernetes_ca()
                        .is_ok_and(|it| backup.is_foreign_to(it.pem()))
                };
                if cx.secrets()?.generations().all(is_foreign) {
                    return Err(Refusal::ForeignBackup.into());
                }
            }
            // Both end by forgetting what no list shows, and a killed run may have only just made it.
            if destroys || !cx.lock().addresses.as_plan().retired().is_empty() {
                self.engine.await_consistent_lists().await?;
            }
            let mut observer = Box::pin(self.observer(engine, &intent)).await?;
            let (world, plan) =
                Box::pin(self.decide(&mut observer, &intent.aim, &[], GLANCE)).await?;
            // An adoption refuses more, and says why.
            if !cx.lock().is_adopting() {
                super::adoption::refuse_transactional(&cx.lock(), &plan)?;
            }

            Ok(self.shown(&observer, world, plan, intent.clone()))
        })
    }

    /// As [`plan`](Self::plan), for a reviewer: it needs no right to change the cloud and, once the
    /// cluster has been applied, no secrets. Without those it fills in [`Plan::unseen`].
    ///
    /// # Errors
    /// If the cloud cannot be read, or the intent must be refused.
    pub fn preview(&self, intent: Intent) -> BoxFuture<'_, Result<Plan>> {
        Box::pin(async move {
            let (cx, engine) = (&self.cx, &self.engine.clone().reviewing());
            let lacks_secrets = matches!(
                cx.secrets(),
                Err(Error::Refused(
                    Refusal::SecretsMissing { .. } | Refusal::NoAgeIdentity { .. }
                ))
            );
            let is_recorded = cx.lock().ssh_public_key.is_some();
            if !(lacks_secrets && is_recorded && intent.aim.goal == Goal::Apply) {
                return self.plan_with(engine, intent).await;
            }
            let (distribution, aim) = (&*self.distribution, &intent.aim);
            let mut observer =
                Observer::new(cx, engine, distribution, aim, &self.origin.known).await?;
            let world = Box::pin(observer.assume()).await?;
            let plan = planner::plan(&world, aim)?;
            let mut plan = self.shown(&observer, world, plan, intent.clone());
            plan.unseen = UNSEEN.map(str::to_owned).into();
            Ok(plan)
        })
    }

    fn shown(
        &self,
        observer: &Observer<'_>,
        world: World,
        plan: planner::Plan,
        intent: Intent,
    ) -> Plan {
        let survey = &observer.cloud.survey;
        let (changes, mut warnings) = (plan.changes(), plan.warnings.clone());
        warnings.retain(|it| !self.cx.cluster().acknowledges(it.code));
        let mut price = survey.price().cloned();
        // Only such a run ends at the price of the file.
        let is_whole = matches!(intent.aim.goal, Goal::Apply | Goal::Restore)
            && intent.aim.until == Stage::Cleanup;
        if let Some(price) = price.as_mut().filter(|_| !is_whole) {
            price.monthly_before = None;
        }
        Plan {
            machines: machines::of(&self.cx, survey, &world, &changes),
            changes,
            steps: plan.lines(),
            blocked: plan.blocked.clone(),
            kept: survey.kept().to_vec(),
            price,
            warnings,
            unseen: Vec::new(),
            report: self.cx.project.report(survey.problems().to_vec()),
            world: Box::new(world),
            approved: plan,
            intent,
        }
    }

    /// Carries out a plan. If it fails or is killed, planning and executing again finishes the job.
    ///
    /// # Errors
    /// If someone else is changing the cluster, if more would now be disrupted than the plan says,
    /// or if a step fails.
    pub fn execute<'a>(&'a self, plan: &'a Plan) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let (cx, aim) = (&self.cx, &plan.intent.aim);
            if !plan.unseen.is_empty() {
                cx.secrets()?;
            }
            let _exclusive = self.exclude_others()?;
            self.origin.ensure_unchanged(cx)?;
            if !plan.steps.is_empty() {
                cx.begin_writing()?;
                let outcome =
                    Box::pin(self.holding(&aim.goal, Box::pin(self.converge(plan)))).await;
                return outcome.map_err(|error| cx.project.redacted_error(error));
            }
            // A destroy that finds nothing may be looking in the wrong place.
            let finds_nothing = plan.world.cloud_is_empty && !plan.world.destroying;
            if aim.goal != Goal::Destroy
                || (!finds_nothing && cx.project.store().lock_path().exists())
            {
                self.settle(aim, &plan.approved)?;
                cx.begin_writing()?;
            }
            self.release_own_hold().await?;
            Ok(Outcome {
                changes: Vec::new(),
                snapshot: None,
                kept: plan.kept.clone(),
            })
        })
    }

    async fn observer<'a>(
        &'a self,
        engine: &'a Engine,
        intent: &'a Intent,
    ) -> Result<Observer<'a>> {
        let aim = &intent.aim;
        if aim.goal != Goal::Destroy {
            self.cx.secrets()?;
            self.cx.project.ensure_secret_values()?;
        }
        let provider = self.cx.cluster().provider_kind();
        self.cx
            .emit(Event::Reading(format!("the {provider} provider")));
        let mut observer = Observer::new(
            &self.cx,
            engine,
            &*self.distribution,
            aim,
            &self.origin.known,
        )
        .await?;
        observer.subject = intent.subject;
        Ok(observer)
    }

    /// Observes, plans and audits.
    async fn decide(
        &self,
        observer: &mut Observer<'_>,
        aim: &planner::Intent,
        awaited: &[String],
        timeout: Duration,
    ) -> Result<(World, planner::Plan)> {
        self.cx
            .emit(Event::Reading("the nodes and Kubernetes".to_owned()));
        let mut world = Box::pin(observer.look(awaited, timeout)).await;
        // An API server may answer, and then restart before it has been asked everything.
        for _ in 1..MOST_LOOKS {
            if world.as_ref().is_err_and(Error::is_transient) {
                world = Box::pin(observer.look(awaited, timeout)).await;
            }
        }
        let mut world = world.map_err(|error| self.cx.project.redacted_error(error))?;
        self.origin
            .ensure_ours(&self.cx, &*self.distribution)
            .await?;
        (observer.cloud.replace(&planner::rebuilds(&world, aim))).await?;
        world.cloud = observer.cloud.changes();
        let mut plan = planner::plan(&world, aim)?;
        if plan.steps.iter().any(planner::Step::is_disruptive) {
            observer.workloads(&mut world, &plan).await?;
            plan = planner::plan(&world, aim)?;
        }
        if !matches!(aim.goal, Goal::Rotate | Goal::Destroy) {
            let unfinished = rotation::unfinished(&*self.cx.secrets()?);
            plan.warnings
                .extend(unfinished.map(|it| WarningCode::UnfinishedRotation.saying(it)));
        }
        let findings = planner::audit(&world, aim, &plan);
        if !findings.is_empty() {
            let findings = findings.iter().map(ToString::to_string).collect();
            return Err(Refusal::FailedAudit { findings }.into());
        }
        Ok((world, plan))
    }

    /// Plans and runs until a look finds nothing left. The cluster may have moved on while the
    /// operator read the plan, so even the first round begins with one.
    async fn converge(&self, approved: &Plan) -> Result<Outcome> {
        let aim = &approved.intent.aim;
        let snapshot = approved
            .intent
            .backup
            .as_ref()
            .map_or(&[][..], |it| it.snapshot());
        let mut observer = self.observer(&self.engine, &approved.intent).await?;
        let mut changes = std::mem::take(&mut *locked(&self.made));
        let (mut awaited, mut done) = (Vec::new(), Vec::new());
        let mut timeout = if aim.goal == Goal::Restore {
            GLANCE
        } else {
            minutes(1)
        };
        let plan = loop {
            let (world, plan) = self.decide(&mut observer, aim, &awaited, timeout).await?;
            if let Some(step) = plan.beyond(&approved.approved, &world) {
                let step = step.to_string();
                let goes_on = aim.goal == Goal::Apply || world.restored;
                if done.is_empty() || !approved.has_forecast() || !goes_on {
                    return Err(Refusal::Unapproved { step }.into());
                }
                *locked(&self.made) = changes;
                return Err(Refusal::Unforeseen { step }.into());
            }
            if done.is_empty() {
                changes.extend(made_for_the_hold(&world, approved));
                self.begin(aim).await?;
            }
            let Some(first) = plan.lines().first().map(ToString::to_string) else {
                if self.record_access_path(aim, &plan)? {
                    observer.cloud.is_stale = true;
                    continue;
                }
                break plan;
            };
            if done.last() == Some(&plan.steps) || done.len() >= MOST_ROUNDS {
                return Err(Refusal::Unsettled { step: first }.into());
            }
            for change in Box::pin(execute(&mut observer, plan.certain(), snapshot)).await? {
                if !changes.iter().any(|earlier| earlier.is_like(&change)) {
                    changes.push(change);
                }
            }
            awaited = match plan.steps.get(plan.certain().len()).map(|it| &it.operation) {
                Some(Operation::Observe(machines)) => machines.clone(),
                _ if aim.goal == Goal::Destroy => break plan,
                _ => Vec::new(),
            };
            timeout = minutes(5);
            done.push(plan.steps);
        };
        self.settle(aim, &plan)?;
        changes.sort_by_key(|change| change.stage);
        let kept = observer.cloud.survey.kept().to_vec();
        Ok(Outcome {
            changes,
            kept,
            snapshot: self.cx.snapshot.get().cloned(),
        })
    }

    async fn begin(&self, aim: &planner::Intent) -> Result<()> {
        let destroys = aim.goal == Goal::Destroy;
        self.cx.update_lock(|lock| {
            lock.destroying = destroys;
            if let Some(command) = aim.goal.maintenance() {
                let unfinished = lock.maintenance.take().filter(|it| it.command == command);
                lock.maintenance = unfinished.or(Some(keelwright_netplan::Maintenance {
                    command,
                    done: Default::default(),
                }));
            }
            lock.access_path.get_or_insert(Route::of(self.cx.cluster()));
        })?;
        if destroys {
            return Ok(());
        }
        self.distribution.begin(&self.cx).await
    }

    /// Gives up the old access path once all else is done, and says whether there was one.
    fn record_access_path(&self, aim: &planner::Intent, plan: &planner::Plan) -> Result<bool> {
        let route = Route::of(self.cx.cluster());
        let is_whole = matches!(aim.goal, Goal::Apply | Goal::Restore)
            && aim.until == Stage::Cleanup
            && plan.blocked.is_empty();
        let had_another = self
            .cx
            .lock()
            .access_path
            .as_ref()
            .is_some_and(|it| *it != route);
        if is_whole {
            self.cx.update_lock(|lock| lock.access_path = Some(route))?;
        }
        Ok(is_whole && had_another)
    }

    /// With nothing left to do, the addresses of what is gone are free again.
    fn settle(&self, aim: &planner::Intent, plan: &planner::Plan) -> Result<()> {
        if !plan.blocked.is_empty() {
            let changes = plan.blocked.clone();
            return Err(Refusal::Blocked { changes }.into());
        }
        self.record_access_path(aim, plan)?;
        // After other work, what an unfinished one has done says little.
        self.cx.update_lock(|lock| lock.maintenance = None)?;
        if aim.until < Stage::Cleanup
            || !matches!(aim.goal, Goal::Apply | Goal::Restore | Goal::Destroy)
        {
            return Ok(());
        }
        self.cx.update_lock(|lock| {
            let observed = lock.observed.clone();
            if aim.goal == Goal::Destroy {
                lock.forget_cluster(observed.clone());
                // The next cluster starts with the defaults of its own day.
                lock.resolved.clear();
            }
            let retired = lock.machines.iter().filter(|(_, machine)| machine.retired);
            for name in Vec::from_iter(retired.map(|(name, _)| name.clone())) {
                lock.forget_machine(&name);
            }
            // Whoever records a bootstrap machine also removes it.
            let is_gone = |name: &str| !observed.machines.contains_key(name);
            (lock.machines).retain(|name, it| it.role != MachineRole::Bootstrap || !is_gone(name));
            lock.release(is_gone);
        })
    }
}

/// A first hold may need a place to be in, such as Azure's resource group, and makes it.
fn made_for_the_hold(now: &World, approved: &Plan) -> Vec<Change> {
    let is_made = |change: &&Change| {
        approved.world.cloud_is_empty
            && (change.action, change.stage) == (Action::Create, Stage::Network)
            && !now.cloud.iter().any(|it| it.change.is_like(change))
    };
    approved.changes.iter().filter(is_made).cloned().collect()
}
