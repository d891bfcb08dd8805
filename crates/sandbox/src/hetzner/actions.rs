//! Actions: operations that are accepted now, lock their resources, and end or fail later.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{ApiError, Result, require};
use super::servers::Status;
use super::table::{Id, Kind, page};
use super::{Call, Project};
use crate::clock::Time;
use crate::table::Row;
use crate::wire::{Request, Response};

const MOST_IDS: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Subject {
    id: Id,
    #[serde(rename = "type")]
    kind: String,
}

impl Subject {
    pub(super) fn of<T: Kind>(id: Id) -> Self {
        Self {
            id,
            kind: T::KEY.to_owned(),
        }
    }
}

/// What is left to happen when an action ends. All else changes when it is accepted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) enum Effect {
    #[default]
    None,
    Power(Id, Status),
    Ready(Id),
    Delete(Id),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Action {
    id: Id,
    command: String,
    subjects: Vec<Subject>,
    started: Time,
    due: Time,
    running: bool,
    fails: bool,
    effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tag {
    Id(Id),
    /// It has yet to end, as it will at this time.
    Due(Time),
    /// It has yet to end, and has this subject.
    On(Id),
}

impl Row for Action {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let subjects = self.subjects.iter().map(|subject| Tag::On(subject.id));
        let while_running = subjects
            .chain([Tag::Due(self.due)])
            .filter(|_| self.running);
        while_running.chain([Tag::Id(self.id)]).collect()
    }
}

impl Action {
    /// A shutdown has succeeded once its signal is sent, before the server is off.
    fn is_running(&self) -> bool {
        self.running && self.command != "shutdown_server"
    }

    fn view(&self) -> Value {
        let running = self.is_running();
        let failed = self.fails && !running;
        json!({
            "id": self.id, "command": self.command, "resources": self.subjects,
            "status": if running { "running" } else if failed { "error" } else { "success" },
            "progress": if running { 0 } else { 100 },
            "started": self.started.rfc3339(), "finished": (!running).then(|| self.due.rfc3339()),
            "error": failed.then(|| json!({"code": "action_failed", "message": "Action failed"})),
        })
    }

    /// Firewalls change without a lock, and a network's members come and go side by side.
    fn blocks(&self, subject: &Subject, is_attachment: bool) -> bool {
        self.is_running()
            && self.subjects.contains(subject)
            && !self.command.contains("firewall")
            && !(subject.kind == "network" && is_attachment && self.subjects.len() > 1)
    }
}

impl Project {
    pub(super) fn is_locked(&self, subject: &Subject) -> bool {
        self.actions
            .tagged(&Tag::On(subject.id))
            .any(|action| action.blocks(subject, false))
    }

    pub(super) fn check_idle(&self, subjects: &[Subject]) -> Result<()> {
        let is_blocked = |subject: &&Subject| {
            self.actions
                .tagged(&Tag::On(subject.id))
                .any(|action| action.blocks(subject, subjects.len() > 1))
        };
        match subjects.iter().find(is_blocked) {
            Some(Subject { kind, .. }) if kind == "network" => Err(ApiError::new(
                409,
                "conflict",
                "the network is being changed, please retry",
            )),
            Some(Subject { kind, .. }) => Err(ApiError::new(
                423,
                "locked",
                format!("{kind} is locked by a running action"),
            )),
            None => Ok(()),
        }
    }

    /// Starts an action whose `change` is checked now, and undone if the action is going to fail.
    pub(super) fn act(
        &mut self,
        call: &mut Call<'_, '_>,
        command: &str,
        subjects: Vec<Subject>,
        change: impl FnOnce(&mut Self) -> Result<Effect>,
    ) -> Result<Value> {
        self.check_idle(&subjects)?;
        let fails = call.context.faults.will_fail(command);
        let effect = match fails {
            true => change(&mut self.clone()).map(|_| Effect::None)?,
            false => change(self)?,
        };
        Ok(self.start(call, command, subjects, effect, fails))
    }

    /// Starts the action that makes the first subject, which vanishes again if that fails.
    pub(super) fn act_to_create(
        &mut self,
        call: &mut Call<'_, '_>,
        command: &str,
        subjects: Vec<Subject>,
        effect: Effect,
    ) -> Value {
        let fails = call.context.faults.will_fail(command);
        let effect = subjects
            .first()
            .filter(|_| fails)
            .map_or(effect, |subject| Effect::Delete(subject.id));
        self.start(call, command, subjects, effect, fails)
    }

    /// Starts an action that only reports on what another has set going.
    pub(super) fn follow_up(
        &mut self,
        call: &Call<'_, '_>,
        command: &str,
        subjects: Vec<Subject>,
    ) -> Value {
        self.start(call, command, subjects, Effect::None, false)
    }

    fn start(
        &mut self,
        call: &Call<'_, '_>,
        command: &str,
        subjects: Vec<Subject>,
        effect: Effect,
        fails: bool,
    ) -> Value {
        let (started, due) = (call.context.now, call.context.due());
        let action = Action {
            id: self.next_id(),
            command: command.to_owned(),
            subjects,
            started,
            due,
            running: true,
            fails,
            effect,
        };
        let view = action.view();
        self.actions.push(action);
        view
    }

    pub(super) fn finish_actions(&mut self, now: Time) -> bool {
        let mut effects = Vec::new();
        for place in self
            .actions
            .keys_between(&Tag::Due(Time::default()), &Tag::Due(now))
        {
            if let Some(action) = self.actions.get_mut(&place) {
                action.running = false;
                effects.push(action.effect);
            }
        }
        for effect in &effects {
            match *effect {
                Effect::None => {}
                Effect::Power(id, status) => self
                    .servers
                    .get_mut(id)
                    .into_iter()
                    .for_each(|server| server.power(status)),
                Effect::Ready(id) => {
                    self.images
                        .get_mut(id)
                        .into_iter()
                        .for_each(|image| image.ready = true);
                    self.volumes
                        .get_mut(id)
                        .into_iter()
                        .for_each(|volume| volume.ready = true);
                }
                Effect::Delete(id) => self.erase(id),
            }
        }
        !effects.is_empty()
    }

    pub(super) fn show_action(&self, id: Id) -> Result<Response> {
        let action = self
            .actions
            .tagged(&Tag::Id(id))
            .next()
            .ok_or_else(|| ApiError::not_found("action"))?;
        Ok(Response::json(200, &json!({"action": action.view()})))
    }

    pub(super) fn actions_by_id(&self, request: &Request) -> Result<Response> {
        let ids: Result<Vec<Id>, _> = request.parameters("id").map(str::parse).collect();
        let ids = ids.map_err(|error| ApiError::invalid("id", error))?;
        if ids.is_empty() {
            return Err(ApiError::usual(410, Some("deprecated_api_endpoint")));
        }
        require(ids.len() <= MOST_IDS, "id", "has too many values")?;
        let actions: Value = (std::collections::BTreeSet::from_iter(ids).into_iter())
            .flat_map(|id| self.actions.tagged(&Tag::Id(id)))
            .map(Action::view)
            .collect();
        Ok(Response::json(200, &json!({"actions": actions})))
    }

    /// The actions of one resource, or of all of its kind.
    pub(super) fn actions_of<T: Kind>(
        &self,
        id: Option<Id>,
        request: &Request,
    ) -> Result<Response> {
        let is_subject =
            |subject: &Subject| subject.kind == T::KEY && id.is_none_or(|id| id == subject.id);
        let is_asked = |action: &Action| {
            request.parameter("id").is_none()
                || request
                    .parameters("id")
                    .any(|id| id.parse() == Ok(action.id))
        };
        let actions = self
            .actions
            .values()
            .filter(|action| action.subjects.iter().any(is_subject) && is_asked(action));
        page("actions", actions.map(Action::view), request)
    }
}

pub(super) fn accepted(action: Value) -> Response {
    Response::json(201, &json!({"action": action}))
}
