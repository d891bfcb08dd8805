//! PUT, PATCH and DELETE, as far as they are the same for every type.

use serde_json::{Value, json};

use super::error::{ArmError, Result, ensure, require};
use super::id::{Id, top_level};
use super::kinds::{self, Etag, Place, ResponseMode, part_in_use};
use super::operations::Effect;
use super::store::{Entry, each_with_parts, parts, references, strip_back_references};
use super::{Call, Tenant, catalogue, names};
use crate::json::{Document, merge};
use crate::wire::Response;

/// A resource on its way into the store.
pub(super) struct Write<'a, 'c> {
    pub(super) call: &'a Call<'a, 'c>,
    pub(super) id: &'a Id,
    pub(super) entry: Entry,
    /// The document that it replaces; null for a new resource.
    pub(super) old: Value,
    /// Why the operation is going to fail, where that is known already.
    pub(super) failure: Option<ArmError>,
}

impl Write<'_, '_> {
    /// Refuses a change to any of these fields, and keeps those that were left out.
    pub(super) fn keep(&mut self, paths: &[&str]) -> Result<()> {
        for path in paths.iter().filter(|_| !self.old.is_null()) {
            let (old, new) = (self.old.at(path), self.entry.body.at(path));
            let is_same = new.is_null() || old.to_string().eq_ignore_ascii_case(&new.to_string());
            ensure(
                is_same,
                "PropertyChangeNotAllowed",
                format!("Changing property '{path}' is not allowed."),
            )?;
            if !old.is_null() {
                self.entry.body.set(path, old.clone());
            }
        }
        Ok(())
    }
}

/// A GUID that stands for `number`.
pub(super) fn guid(purpose: u64, number: u64) -> String {
    uuid::Uuid::from_u64_pair(0x5a4d_0b0c_0000_4000 + (purpose << 16), (1 << 63) | number)
        .to_string()
}

impl Tenant {
    pub(super) fn put(
        &mut self,
        call: &mut Call<'_, '_>,
        id: &Id,
        body: Value,
    ) -> Result<Response> {
        let is_new = self.entry(&id.text).is_none();
        self.check_preconditions(call, self.find(&id.text))?;
        let failure = self.save(call, id, body)?;
        Ok(self.answer_write(call, id, &id.text, is_new, failure))
    }

    /// Tags are replaced as a whole, and so are lists.
    pub(super) fn patch(
        &mut self,
        call: &mut Call<'_, '_>,
        id: &Id,
        patch: Value,
    ) -> Result<Response> {
        let mut body = self.get(id)?.body.clone();
        require(
            !id.kind.is_networking() || !patch.has("properties"),
            "OnlyTagsSupportedForPatch",
            "PATCH changes only tags.",
        )?;
        if patch.has("tags") {
            body.unset("tags");
        }
        merge(&mut body, patch);
        self.put(call, id, body)
    }

    /// Writes or, given no body, deletes one part of a resource.
    pub(super) fn write_part(
        &mut self,
        call: &mut Call<'_, '_>,
        id: &Id,
        list: &str,
        name: &str,
        part: Option<Value>,
    ) -> Result<Response> {
        let (part_id, path) = (
            format!("{}/{list}/{name}", id.text),
            format!("properties/{list}"),
        );
        let is_new = self.find(&part_id).is_null();
        if is_new && part.is_none() {
            return Ok(Response::empty(204));
        }
        self.check_preconditions(call, self.find(&part_id))?;
        let mut body = self.get(id)?.body.clone();
        let is_delete = part.is_none();
        let others = body
            .items(&path)
            .iter()
            .filter(|other| !other.is("name", name))
            .cloned();
        let part = part.map(|mut part| {
            part.set("name", name);
            part
        });
        let all: Value = others.chain(part).collect();
        body.set(&path, all);
        let failure = self.save(call, id, body)?;
        Ok(match is_delete {
            true => self.begin(call, id, ResponseMode::Accepted, Effect::Settle, failure),
            false => self.answer_write(call, id, &part_id, is_new, failure),
        })
    }

    fn answer_write(
        &mut self,
        call: &mut Call<'_, '_>,
        id: &Id,
        shown: &str,
        is_new: bool,
        failure: Option<ArmError>,
    ) -> Response {
        let response_mode = id.kind.put;
        let state = if is_new && !id.kind.is_networking() {
            "Creating"
        } else {
            "Updating"
        };
        if let Some(entry) = self.entries.get_mut(&id.key()) {
            entry.set_state(
                if matches!(
                    response_mode,
                    ResponseMode::Done(_) | ResponseMode::StartedQuietly
                ) {
                    "Succeeded"
                } else {
                    state
                },
            );
        }
        let started = self.begin(call, id, response_mode, Effect::Settle, failure);
        let status = match response_mode {
            ResponseMode::Redirected => return started,
            ResponseMode::Accepted => {
                return Response {
                    headers: started.headers,
                    ..Response::json(202, &json!({}))
                }
                .with("content-type", "application/json");
            }
            _ if !is_new => 200,
            ResponseMode::Done(status) => status,
            ResponseMode::Started | ResponseMode::StartedQuietly => 201,
        };
        let mut response = Response::json(status, &self.view_of(shown));
        response.headers.extend(started.headers);
        if is_new && id.kind.name == kinds::IDENTITY {
            response.with("location", &id.text)
        } else {
            response
        }
    }

    pub(super) fn view_of(&self, id: &str) -> Value {
        let Some(entry) = self.entry(id).or(self.entry(&top_level(id))) else {
            return Value::Null;
        };
        let view = self.view(entry);
        let part = entry
            .kind()
            .and_then(|kind| parts(kind, &view).find(|part| part.is("id", id)).cloned());
        part.unwrap_or(view)
    }

    /// Checks and stores a document, and says why its operation will fail, if it will.
    pub(super) fn save(
        &mut self,
        call: &Call<'_, '_>,
        id: &Id,
        body: Value,
    ) -> Result<Option<ArmError>> {
        self.check_scope(id)?;
        self.check_writable(call, id)?;
        require(
            body.is_object(),
            "InvalidRequestContent",
            "The request's content is not an object.",
        )?;
        names::check(id, &body)?;
        let uid = self.next_uid();
        let mut entry = self.entry(&id.text).cloned().unwrap_or(Entry {
            uid,
            created: call.context.now,
            ..Entry::default()
        });
        let old = std::mem::replace(&mut entry.body, body);
        let mut write = Write {
            call,
            id,
            entry,
            old,
            failure: None,
        };
        write.complete(uid)?;
        self.check_references(&write)?;
        for part in parts(id.kind, &write.old).filter(|old| {
            !parts(id.kind, &write.entry.body).any(|new| new.is("id", old.text("id")))
        }) {
            self.check_unused(part.text("id"), id, part_in_use(part.text("id")))?;
        }
        (id.kind.prepare)(self, &mut write)?;
        write.entry.references = references(id.kind, &write.entry.body);
        write.entry.set_state("Succeeded");
        self.entries.insert(id.key(), write.entry);
        self.settle_peerings();
        Ok(write.failure)
    }

    pub(super) fn delete(&mut self, call: &mut Call<'_, '_>, id: &Id) -> Result<Response> {
        if id.kind.name == kinds::GROUP {
            self.get(id)?;
        }
        let Some(entry) = self.entry(&id.text) else {
            return Ok(Response::empty(204));
        };
        self.check_preconditions(call, &entry.body)?;
        if entry.state() != "Deleting" {
            self.check_idle(id)?;
        }
        self.check_unused(&id.text, id, id.kind.in_use)?;
        parts(id.kind, &entry.body).try_for_each(|part| {
            self.check_unused(part.text("id"), id, part_in_use(part.text("id")))
        })?;
        let has_links = id.parent().is_none()
            && self
                .all(kinds::LINK)
                .any(|link| top_level(link.body.text("id")).to_lowercase() == id.key());
        ensure(
            !has_links,
            "CannotDeleteResource",
            "Can not delete resource before nested resources are deleted.",
        )?;
        self.reserve_interfaces(call, id)?;

        if let ResponseMode::Done(status) = id.kind.delete {
            self.erase(&id.key());
            return Ok(Response::empty(status));
        }
        self.entries
            .get_mut(&id.key())
            .into_iter()
            .for_each(|entry| entry.set_state("Deleting"));
        Ok(self.begin(call, id, id.kind.delete, Effect::Delete, None))
    }
}

impl Write<'_, '_> {
    /// Adds the id, type, etag and location, in the service's spelling.
    fn complete(&mut self, revision: u64) -> Result<()> {
        let (kind, body) = (self.id.kind, &mut self.entry.body);
        let id = self
            .old
            .at("id")
            .as_str()
            .map_or_else(|| self.id.as_replied(), str::to_owned);
        body.set("name", super::id::last_segment(&id));
        body.set("type", kind.name);
        body.set_default("properties", json!({}));
        for list in kind.parts {
            let path = format!("properties/{list}");
            body.set_default(&path, json!([]));
            let mut seen = std::collections::BTreeSet::new();
            for part in body.items_mut(&path) {
                let name = part.text("name").to_owned();
                names::check_part(&name)?;
                require(
                    seen.insert(name.to_lowercase()),
                    "DuplicateResourceName",
                    format!("Two of {list} are named {name}."),
                )?;
                part.set("id", format!("{id}/{list}/{name}"));
                part.set("type", format!("{}/{list}", kind.name));
            }
        }
        body.set("id", id);
        each_with_parts(kind, body, |document| {
            strip_back_references(document);
            match kind.etag {
                Etag::None => {}
                Etag::Weak => document.set("etag", format!("W/\"{}\"", guid(1, revision))),
                Etag::Counter => document.set("etag", format!("\"{revision}\"")),
                Etag::Bare => document.set("etag", guid(1, revision)),
            }
        });
        if kind.place == Place::Nowhere {
            return Ok(());
        }
        let location = body.text("location").to_lowercase().replace(' ', "");
        require(
            !location.is_empty(),
            "LocationRequired",
            "The location property is required.",
        )?;
        let is_offered = if kind.place == Place::Global {
            location == "global"
        } else {
            catalogue::is_region(&location)
        };
        require(
            is_offered,
            "LocationNotAvailableForResourceType",
            format!("'{location}' is not available for {}.", kind.name),
        )?;
        ensure(
            self.old.is_null() || self.old.is("location", &location),
            "InvalidResourceLocation",
            "The resource exists in another location.",
        )?;
        body.set("location", location);
        Ok(())
    }
}
