//! A cloud in memory, in which every call takes ten seconds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use keelwright_providers::{
    Blueprint, Context, Effect, Error, ErrorClass, Found, Graph, Hold, Inventory, Provider, Ref,
    Resource, Result, Retention, async_trait,
};
use serde::Serialize;
use tokio::time::Instant;

pub(crate) const LIST_LAG: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Memory(pub(crate) Mutex<State>);

#[derive(Default)]
pub(crate) struct State {
    pub(crate) wanted: BTreeMap<String, Part>,
    pub(crate) existing: BTreeMap<String, Part>,
    pub(crate) foreign: Vec<String>,
    /// For a name, or for `hold`, when lists begin to show it.
    pub(crate) listed_from: BTreeMap<String, Instant>,
    /// What lists go on showing after it is deleted.
    pub(crate) traces: BTreeMap<String, Part>,
    /// For a name, the failures to come, and whether each call takes effect all the same.
    pub(crate) failures: BTreeMap<String, VecDeque<(ErrorClass, bool)>>,
    pub(crate) calls: Vec<String>,
    pub(crate) hold: Option<Hold>,
}

impl State {
    fn is_listed(&self, name: &str) -> bool {
        let from = self.listed_from.get(name);
        from.is_none_or(|from| *from <= Instant::now())
    }
}

/// A name that starts with `disk` makes it a [`Disk`], `image` on demand, and `stuck` never end.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Part {
    pub(crate) colour: u8,
    pub(crate) size: u8,
    pub(crate) place: u8,
    pub(crate) uses: Vec<Ref<Part>>,
    pub(crate) turn: Option<&'static str>,
}

#[derive(Clone, Serialize)]
struct Disk(Part);

impl Memory {
    async fn write(&self, verb: &str, name: &str, value: Option<Part>) -> Result<()> {
        if name.starts_with("stuck") {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
        let mut state = self.0.lock().unwrap();
        state.calls.push(format!("{verb} {name}"));
        let failure = state.failures.get_mut(name).and_then(VecDeque::pop_front);
        if failure.is_none_or(|(_, takes_effect)| takes_effect) {
            match value {
                Some(part) => state.existing.insert(name.to_owned(), part),
                None => state.existing.remove(name),
            };
        }
        failure.map_or(Ok(()), |(class, _)| {
            Err(Error::new(class, "the cloud said no"))
        })
    }
}

#[async_trait]
impl Resource for Part {
    type Provider = Memory;
    type Output = ();
    const KIND: &'static str = "machine";

    fn effect(&self, field: &str, _: &Found<Self>) -> Effect {
        match field {
            "colour" => Effect::InPlace,
            "size" => Effect::Restart,
            _ => Effect::Replace,
        }
    }

    async fn create(&self, cx: &Context<'_, Memory>) -> Result<()> {
        let _turn = match self.turn {
            Some(subject) => Some(cx.permit(subject).await),
            None => None,
        };
        cx.outputs(&self.uses)?;
        cx.provider()
            .write("create", cx.name(), Some(self.clone()))
            .await
    }

    async fn update(&self, _: &Found<Self>, cx: &Context<'_, Memory>) -> Result<()> {
        cx.provider()
            .write("update", cx.name(), Some(self.clone()))
            .await
    }

    async fn delete(_: &Found<Self>, cx: &Context<'_, Memory>) -> Result<()> {
        cx.provider().write("delete", cx.name(), None).await
    }
}

#[async_trait]
impl Resource for Disk {
    type Provider = Memory;
    type Output = ();
    const KIND: &'static str = "volume";
    const RETENTION: Retention = Retention::Data;

    fn effect(&self, _: &str, _: &Found<Self>) -> Effect {
        Effect::Replace
    }

    async fn create(&self, cx: &Context<'_, Memory>) -> Result<()> {
        self.0.create(cx).await
    }

    async fn update(&self, _: &Found<Self>, cx: &Context<'_, Memory>) -> Result<()> {
        cx.provider()
            .write("update", cx.name(), Some(self.0.clone()))
            .await
    }

    async fn delete(_: &Found<Self>, cx: &Context<'_, Memory>) -> Result<()> {
        cx.provider().write("delete", cx.name(), None).await
    }
}

#[async_trait]
impl Provider for Memory {
    async fn inventory(&self, _: &Blueprint) -> Result<Inventory> {
        let (state, mut inventory) = (self.0.lock().unwrap(), Inventory::default());
        let all = state
            .traces
            .clone()
            .into_iter()
            .chain(state.existing.clone());
        for (name, part) in all.filter(|(name, _)| state.is_listed(name)) {
            if name.starts_with("disk") {
                inventory.add(name, Disk(part), ());
            } else {
                inventory.add(name, part, ());
            }
        }
        for name in &state.foreign {
            inventory.foreign(Part::KIND, name, "a neighbour");
        }
        Ok(inventory)
    }

    fn graph(&self, _: &Blueprint, _: &Inventory) -> Result<Graph> {
        let mut graph = Graph::default();
        for (name, part) in self.0.lock().unwrap().wanted.clone() {
            if name.starts_with("disk") {
                graph.add(name, Disk(part));
            } else if name.starts_with("image") {
                graph.add(name, part).on_demand();
            } else {
                graph.add(name, part);
            }
        }
        Ok(graph)
    }

    async fn read_hold(&self, _: &Blueprint) -> Result<Option<Hold>> {
        let state = self.0.lock().unwrap();
        Ok(state.hold.clone().filter(|_| state.is_listed("hold")))
    }

    async fn place_hold(&self, _: &Blueprint, hold: &Hold) -> Result<()> {
        self.0.lock().unwrap().hold = Some(hold.clone());
        Ok(())
    }

    async fn clear_hold(&self, _: &Blueprint) -> Result<()> {
        self.0.lock().unwrap().hold = None;
        Ok(())
    }

    fn list_lag(&self) -> Duration {
        LIST_LAG
    }

    fn requests(&self) -> u64 {
        self.0.lock().unwrap().calls.len() as u64
    }
}
