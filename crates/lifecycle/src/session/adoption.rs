//! Taking over a cluster that another tool made, and giving it back.
//!
//! The lock, the secrets and the adopted settings are first made in memory, from what runs. An
//! ordinary plan then shows what is left: our marks. If it would disrupt anything, nothing is written.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use keelwright_model::Problem;
use keelwright_netplan::{Encryption, Lock, Login};
use keelwright_pki::Secrets;
use keelwright_planner::{Cause, Effect, Operation, Step};
use keelwright_providers::{Connection, Difference, Goal, Needs};
use serde::Serialize;

use super::{Intent, Outcome, Plan, Session, Supervision};
use crate::kube::Api;
use crate::nodes::adoption::{self, Adopter, Findings};
use crate::nodes::{addons, upkeep};
use crate::project::{may_be_imported, new_lock};
use crate::{Action, Project, Refusal, Result};

/// A running cluster that another tool made, as it was found.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Adoption {
    /// What becomes Keelwright's, a line each.
    pub found: Vec<String>,
    /// What stays unlike a cluster of Keelwright's own making.
    pub differences: Vec<Difference>,
    /// What runs there and would fight Keelwright.
    pub conflicts: Vec<Difference>,
    /// How to make the other tool let go without destroying anything.
    #[serde(rename = "lettingGo")]
    pub letting_go: Vec<String>,
    /// What the cluster runs with where its file is silent, in that file's syntax.
    pub settings: serde_json::Value,
    /// The marks that are to be written. Nothing in it restarts or deletes anything.
    pub plan: Plan,
    #[serde(skip)]
    session: Session,
}

impl Adoption {
    /// Finds the cluster that the file describes, and reads its keys with the operator's own access:
    /// the SSH keys and known hosts that existing machines are reached with, or `TALOSCONFIG`.
    /// Writes nothing, anywhere.
    ///
    /// # Errors
    /// If something cannot be managed, or the file says otherwise than what runs.
    pub fn find(
        project: Project,
        connection: Connection,
        supervision: Supervision,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let (stated, mut lock) = (project.stated(), starting_lock(&project)?);
            let provider =
                keelwright_providers::connect(stated, project.attachments(), &connection)?;
            let mut found = Findings::new(stated, provider.locate(stated, &lock).await?);
            refuse_unmanageable(&project, &mut found);
            found.gather_in_pools(stated, "machine", |_| true);
            seed(&mut lock, &project, &found);

            // Each reading adds to the settings, and the next sees the cluster with them.
            let open = async |found: &Findings, known: Option<&Session>| {
                if found.located.problems.iter().any(Problem::is_error) {
                    return Err(project.invalid(found.located.problems.clone()));
                }
                let mut next = known.map_or_else(|| lock.clone(), |it| Lock::clone(&it.cx.lock()));
                (next.addresses, next.founded) = (lock.addresses.clone(), false);
                let project = project.adopting(found.settings(), next)?;
                let (provider, supervision) = (provider.clone(), supervision.clone());
                let session =
                    Session::with_provider(project, provider, connection.clone(), supervision)
                        .await?;
                if let Some(known) = known {
                    session
                        .cx
                        .vouch_for(Secrets::clone(&*known.cx.secrets()?))?;
                }
                Ok(session)
            };
            let first = open(&found, None).await?;
            Box::pin(first.survey(&mut found)).await?;
            let second = open(&found, Some(&first)).await?;
            second.adopter()?.carry_over(&second.cx, &mut found).await?;
            let session = open(&found, Some(&second)).await?;
            let plan = session.plan(Intent::apply()).await?;
            refuse_disruption(&plan)?;
            Ok(Self::of(session, plan, found))
        })
    }

    fn of(session: Session, plan: Plan, mut found: Findings) -> Self {
        let (cluster, lock) = (session.cx.cluster(), session.cx.lock());
        let kept = BTreeSet::from_iter(
            lock.machines
                .values()
                .flat_map(|it| it.kept.keys().map(String::as_str)),
        );
        if !kept.is_empty() {
            let what = format!(
                "the nodes' configurations stay as they are in these keys, and a new node gets the file's: {}",
                Vec::from_iter(kept).join(", ")
            );
            found.located.differs(what, "state a key in a patch, or `keelwright replace` the node; `keelwright render` shows what the file makes of each");
        }
        if may_be_imported(cluster) {
            found.located.letting_go.push(
                "Stop applying the configurations that talhelper or talosctl generates.".to_owned(),
            );
        }
        let nodes = cluster.nodes().iter().filter_map(|node| {
            Some(format!(
                "node {} at {}, in the pool {}",
                node.name,
                lock.addresses.node(&node.name).first()?,
                node.pool
            ))
        });
        Self {
            found: nodes.chain(found.located.found.clone()).collect(),
            settings: found.settings(),
            differences: found.located.differences,
            conflicts: found.conflicts,
            letting_go: found.located.letting_go,
            plan,
            session,
        }
    }

    /// Writes the adopted settings, the lock, the secrets and our marks. If it fails or is killed,
    /// finding and executing again finishes the job.
    ///
    /// # Errors
    /// As [`Session::execute`].
    pub fn execute(&self) -> BoxFuture<'_, Result<Outcome>> {
        Box::pin(async move {
            let (session, cx) = (&self.session, &self.session.cx);
            let outcome = session.execute(&self.plan).await?;
            let _exclusive = session.exclude_others()?;
            addons::take_over(
                cx,
                &**session.engine.provider(),
                &*Api::find(cx, None).await?,
            )
            .await?;
            session.note_unfinished(false).map(|()| outcome)
        })
    }
}

/// A new lock, or what an unfinished adoption has settled for good.
fn starting_lock(project: &Project) -> Result<Lock> {
    let mut lock = new_lock()?;
    match project.stored_lock()? {
        Some(stored) if stored.is_adopting() => {
            (lock.id, lock.addresses, lock.machines) =
                (stored.id, stored.addresses, stored.machines);
        }
        Some(stored) if stored.is_built() => return Err(Refusal::AlreadyManaged.into()),
        _ => {}
    }
    Ok(lock)
}

fn refuse_unmanageable(project: &Project, found: &mut Findings) {
    let cluster = project.stated();
    for template in cluster.templates() {
        let cause = "another autoscaler's nodes cannot be adopted".to_owned();
        found.refuse(
            template.path.key("autoscale"),
            cause,
            "take the pool out of the file; its nodes and their autoscaler are then left alone",
        );
    }
    if cluster.api().vip.is_some() && cluster.distribution_kind().uses_ssh() {
        let cause = "whatever announces this address now would then run twice".to_owned();
        found.refuse(
            "api.vip",
            cause,
            "write it as `api.host` instead; what announces it is then left alone",
        );
    }
}

fn seed(lock: &mut Lock, project: &Project, found: &Findings) {
    let cluster = project.stated();
    let login = |user: &str| Login {
        user: user.to_owned(),
        port: cluster.ssh_port(),
        reach_at: None,
    };
    let adoption = lock.adoption.insert(found.located.adoption.clone());
    (adoption.unfinished, adoption.stated_login) = (true, Some(login(cluster.ssh_user())));
    if cluster.distribution_kind().uses_ssh() {
        lock.encryption = Encryption::Off;
    }
    let (bastion, nowhere) = (cluster.bastion_name(), String::new());
    let bastion = cluster.dedicated_bastion().map(|_| (&bastion, &nowhere));
    for (name, location) in found.locations().into_iter().chain(bastion) {
        let machine = lock.machines.entry(name.clone()).or_default();
        (machine.adopted, machine.location) =
            (true, Some(location.clone()).filter(|it| !it.is_empty()));
        if cluster.platform_of(name).owns_machines {
            machine.login = Some(login(cluster.os().user.as_deref().unwrap_or("root")));
        }
    }
}

fn refuse_disruption(plan: &Plan) -> Result<()> {
    let disruptive = plan
        .changes
        .iter()
        .filter(|it| it.restarts || matches!(it.action, Action::Delete | Action::Replace));
    let disruptive = disruptive.map(|change| {
        let reasons = Vec::from_iter(change.reasons.iter().map(ToString::to_string));
        format!("it would {change} ({})", reasons.join(", "))
    });
    // These restart pods, although no node.
    let components = plan
        .world()
        .components
        .iter()
        .filter(|it| it.values.is_some());
    let components = components.map(|it| format!("{} is behind the control plane", it.field));
    let reasons = Vec::from_iter(disruptive.chain(components).chain(plan.blocked.clone()));
    if reasons.is_empty() {
        Ok(())
    } else {
        Err(Refusal::AdoptionDisrupts { reasons }.into())
    }
}

/// Certificates may fall due or lack a new server's name at any time, and a restart alone renews those.
pub(super) fn refuse_transactional(lock: &Lock, plan: &keelwright_planner::Plan) -> Result<()> {
    let changes_system = |step: &&Step| match &step.operation {
        Operation::Reconfigure(drift) => drift.iter().any(|it| {
            it.effect != Effect::Live && !matches!(it.cause, Cause::Certificates | Cause::ApiNames)
        }),
        Operation::Refresh | Operation::Patch => true,
        _ => false,
    };
    let steps = plan
        .steps
        .iter()
        .filter(changes_system)
        .filter(|it| lock.is_transactional(&it.name));
    let described =
        |step: &Step| match Vec::from_iter(step.reasons.iter().map(|it| &*it.field)).join(", ") {
            why if why.is_empty() => step.name.clone(),
            why => format!("{} ({why})", step.name),
        };
    let nodes = Vec::from_iter(BTreeSet::from_iter(steps.map(described)));
    if nodes.is_empty() {
        Ok(())
    } else {
        Err(Refusal::Transactional { nodes }.into())
    }
}

impl Session {
    fn adopter(&self) -> Result<&dyn Adopter> {
        let what = "adopt it".to_owned();
        Ok(self
            .distribution
            .adopter()
            .ok_or(keelwright_planner::Refusal::SelfManaged { what })?)
    }

    /// Logs in as the operator, takes the cluster's keys, and reads with those.
    async fn survey(&self, found: &mut Findings) -> Result<()> {
        let (cx, adopter) = (&self.cx, self.adopter()?);
        let survey = self
            .engine
            .survey(cx.blueprint(Needs::default()), Goal::DESTROY)
            .await?;
        cx.update_lock(|lock| lock.observed = survey.observed())?;
        let servers = cx.control_planes();
        let secrets = adopter
            .read_secrets(
                cx,
                servers.first().ok_or(Refusal::NotBuilt {
                    what: "control plane",
                })?,
            )
            .await?;
        cx.vouch_for(match cx.project.store().load_secrets()? {
            Some(stored) if stored.kubernetes_ca().ok() == secrets.kubernetes_ca().ok() => stored,
            Some(_) => {
                let fix = "move it away, unless another cluster was built with it";
                return Err(Refusal::NotAdoptable {
                    node: cx.cluster().name().to_owned(),
                    why: "the secrets file beside its cluster file has other keys".to_owned(),
                    fix,
                }
                .into());
            }
            None => secrets,
        })?;
        for machine in cx.bastion().into_iter().chain(cx.nodes()) {
            if cx.owns(&machine.name) && upkeep::applies_to(cx, &machine) {
                let key = cx.host(&machine).await?.ssh().host_key();
                cx.update_machine(&machine.name, move |it| it.host_key.clone_from(&key))
                    .await?;
            }
        }
        let api = Api::probe(cx, None).await?;
        adoption::survey(cx, self.distribution.control_to("adopt it")?, &api, found).await?;
        adopter.survey(cx, &api, found).await
    }

    fn note_unfinished(&self, unfinished: bool) -> Result<()> {
        self.cx.update_lock(|lock| {
            lock.adoption
                .iter_mut()
                .for_each(|it| it.unfinished = unfinished)
        })
    }

    /// Says whether [`undo_adoption`](Self::undo_adoption) can give the cluster back.
    ///
    /// # Errors
    /// If it was not adopted, or has a machine or keys of ours by now.
    pub fn ensure_as_adopted(&self) -> Result<()> {
        let lock = self.cx.lock();
        let mut running = lock.machines.iter().filter(|(_, it)| it.login.is_some());
        let why = match (&lock.adoption, running.find(|(_, it)| !it.adopted)) {
            (Some(_), None) if lock.secrets_revision > 0 => {
                "its keys have been rotated, and only Keelwright has the new ones".to_owned()
            }
            (Some(_), None) if lock.machines.values().any(|it| it.adopted) => return Ok(()),
            (Some(_), Some((name, _))) => {
                format!("Keelwright has since set up {name}, which the other tool does not know")
            }
            _ => "this cluster was not adopted".to_owned(),
        };
        Err(Refusal::NothingToUndo { why }.into())
    }

    /// Takes our marks off an adopted cluster, deletes what was made beside it, and removes the
    /// files that the adoption wrote. Nothing restarts. If it is killed, calling it again finishes the job.
    ///
    /// # Errors
    /// As [`ensure_as_adopted`](Self::ensure_as_adopted), or if a machine or the cloud cannot be reached.
    pub fn undo_adoption(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.ensure_as_adopted()?;
            let (cx, _exclusive) = (&self.cx, self.exclude_others()?);
            // Without secrets, either no mark was ever written or all are gone.
            if cx.project.store().has_secrets() {
                cx.begin_writing()?;
                self.note_unfinished(true)?;
                let unmark = async {
                    adoption::unmark(cx).await?;
                    Ok(self
                        .engine
                        .provider()
                        .disown(&cx.blueprint(Needs::default()))
                        .await?)
                };
                Box::pin(self.holding(&keelwright_planner::Goal::Apply, unmark)).await?;
            }
            cx.project
                .store()
                .forget_adoption(may_be_imported(cx.cluster()))
        })
    }
}
