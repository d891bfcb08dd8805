//! What a resource's calls can see of the run that they are part of.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use keelwright_netplan::Observed;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::Engine;
use crate::graph::Wanted;
use crate::{
    Blueprint, BootData, Error, Found, Graph, Guests, Inventory, Key, Owner, Pace, Provider, Ref,
    Resource, Result, locked,
};

/// The state that the steps of one apply share.
pub(super) struct Run<'a> {
    pub(super) engine: &'a Engine,
    pub(super) blueprint: &'a Blueprint,
    pub(super) graph: &'a Graph,
    /// For each resource, the wanted ones that refer to it.
    pub(super) users: BTreeMap<&'a Key, Vec<(&'a Key, &'a Wanted)>>,
    /// The keys of what exists or is wanted, by the worker whose it is, if any.
    pub(super) parts: BTreeMap<Option<String>, BTreeSet<Key>>,
    pub(super) guests: &'a dyn Guests,
    pub(super) inventory: &'a Mutex<Inventory>,
    /// The resources that this run has yet to finish.
    pub(super) unfinished: watch::Sender<BTreeSet<Key>>,
    /// Fires on cancellation and on the first failure.
    pub(super) stopping: CancellationToken,
    pub(super) turns: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

pub(super) fn users(graph: &Graph) -> BTreeMap<&Key, Vec<(&Key, &Wanted)>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for (key, wanted) in &graph.wanted {
        for used in &wanted.references {
            users.entry(used).or_default().push((key, wanted));
        }
    }
    users
}

pub(super) fn parts(
    blueprint: &Blueprint,
    graph: &Graph,
    inventory: &Inventory,
) -> BTreeMap<Option<String>, BTreeSet<Key>> {
    let is_worker =
        |name: &&String| (blueprint.cluster.node(name)).is_some_and(|it| !it.is_control_plane());
    let found = inventory
        .records
        .iter()
        .filter(|(key, _)| !graph.wanted.contains_key(key));
    let wanted = graph.wanted.iter().map(|(key, it)| (key, &it.machine));
    let mut parts = BTreeMap::<_, BTreeSet<_>>::new();
    for (key, machine) in found.map(|(key, it)| (key, &it.machine)).chain(wanted) {
        let worker = machine.as_ref().filter(is_worker).cloned();
        parts.entry(worker).or_default().insert(key.clone());
    }
    parts
}

/// One resource within a run.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) key: &'a Key,
}

impl<'a> Scope<'a> {
    pub(super) fn typed<P: Provider>(self) -> Result<Context<'a, P>> {
        let provider: &dyn Any = &*self.run.engine.provider;
        let provider = provider.downcast_ref();
        let provider =
            provider.ok_or_else(|| Error::permanent("it belongs to another provider"))?;
        Ok(Context {
            provider,
            run: self.run,
            key: self.key,
        })
    }
}

/// What one resource's calls have to work with.
pub struct Context<'a, P> {
    provider: &'a P,
    run: &'a Run<'a>,
    key: &'a Key,
}

/// The right to change something, until it is dropped.
#[must_use = "the turn ends when this is dropped"]
pub struct Permit {
    _permit: Option<OwnedSemaphorePermit>,
}

impl<'a, P: Provider> Context<'a, P> {
    /// The provider, with its client.
    pub fn provider(&self) -> &'a P {
        self.provider
    }

    /// The name of the resource being worked on.
    pub fn name(&self) -> &'a str {
        &self.key.name
    }

    /// What the graph was built from.
    pub fn blueprint(&self) -> &'a Blueprint {
        self.run.blueprint
    }

    /// The mark to put on the resource.
    pub fn owner(&self) -> Owner {
        self.run.blueprint.owner()
    }

    /// The scale of pauses and deadlines.
    pub fn pace(&self) -> Pace {
        self.run.engine.pace
    }

    /// The way into machines.
    pub fn guests(&self) -> &'a dyn Guests {
        self.run.guests
    }

    /// What the cloud has assigned so far.
    pub fn observed(&self) -> Observed {
        locked(self.run.inventory).observed()
    }

    /// The same without the other workers, on which nothing of a machine depends.
    pub(crate) fn observed_by(&self, machine: &str) -> Observed {
        let parts = [None, Some(machine.to_owned())].map(|it| self.run.parts.get(&it));
        locked(self.run.inventory).observed_among(parts.into_iter().flatten().flatten())
    }

    /// The outputs of a resource that this one refers to.
    ///
    /// # Errors
    /// If it does not exist.
    pub fn output<R: Resource>(&self, reference: &Ref<R>) -> Result<R::Output> {
        let inventory = locked(self.run.inventory);
        let output = inventory
            .get::<R>(reference.name())
            .map(|found| found.output.clone());
        output.ok_or_else(|| Error::permanent(format!("{} does not exist", reference.key())))
    }

    /// The outputs of each of `references`.
    ///
    /// # Errors
    /// If one does not exist.
    pub fn outputs<'r, R: Resource>(
        &self,
        references: impl IntoIterator<Item = &'r Ref<R>>,
    ) -> Result<Vec<R::Output>> {
        references
            .into_iter()
            .map(|reference| self.output(reference))
            .collect()
    }

    /// Whether the graph has a resource. During a destroy it has none.
    pub fn is_wanted<R: Resource>(&self, reference: &Ref<R>) -> bool {
        self.run.graph.contains(reference)
    }

    /// Looks at what is known to exist, as when turning a reply's ids back into references.
    pub fn with_inventory<T>(&self, look: impl FnOnce(&Inventory) -> T) -> T {
        look(&locked(self.run.inventory))
    }

    /// This resource's wanted spec or, if it is not wanted, the one last found.
    pub fn spec<R: Resource>(&self) -> Option<R> {
        let wanted = self.run.graph.spec(self.name()).cloned();
        wanted.or_else(|| {
            Some(
                locked(self.run.inventory)
                    .get::<R>(self.name())?
                    .spec
                    .clone(),
            )
        })
    }

    /// What `machine` reads at its first boot.
    ///
    /// # Errors
    /// Those of [`Guests::boot_data`].
    pub async fn boot_data(&self, machine: &str) -> Result<BootData> {
        self.run
            .guests
            .boot_data(machine, &self.observed_by(machine))
            .await
    }

    /// Waits for the turn on `subject`, for services that take one change at a time per network
    /// or per storage. Turns are given in the order of asking.
    pub async fn permit(&self, subject: &str) -> Permit {
        self.permit_among(1, subject).await
    }

    /// As [`permit`](Self::permit), for a subject that bears so many changes at once.
    pub(crate) async fn permit_among(&self, at_once: usize, subject: &str) -> Permit {
        let places = locked(&self.run.turns)
            .entry(subject.to_owned())
            .or_insert_with(|| Arc::new(Semaphore::new(at_once)))
            .clone();
        // Only a closed semaphore refuses, and these are never closed.
        Permit {
            _permit: places.acquire_owned().await.ok(),
        }
    }

    /// Waits until this run has finished a resource that only the last part of a call needs.
    /// Waiting takes up one of [`Provider::concurrency`]'s places.
    ///
    /// # Errors
    /// If the run stops first.
    pub async fn finished<R: Resource>(&self, reference: &Ref<R>) -> Result<()> {
        let key = reference.key();
        let mut unfinished = self.run.unfinished.subscribe();
        let finished = async {
            unfinished
                .wait_for(|keys| !keys.contains(&key))
                .await
                .is_ok()
        };
        match self.run.stopping.run_until_cancelled(finished).await {
            Some(true) => Ok(()),
            _ => {
                Err(Error::permanent(format!("stopped while waiting for {key}")).with_code(STOPPED))
            }
        }
    }

    /// Takes the inventory again and picks this resource from it.
    pub(crate) async fn find_in_inventory<R: Resource>(&self) -> Result<Option<Found<R>>> {
        let inventory = self.provider.inventory(self.run.blueprint).await?;
        match (inventory.get(self.name()), inventory.foreign.get(self.key)) {
            (None, Some(holder)) => Err(Error::name_held_by(holder)),
            (found, _) => Ok(found.cloned()),
        }
    }
}

/// The code of a step that gave up because the run was stopping, which is no failure of its own.
pub(super) const STOPPED: &str = "stopped";
