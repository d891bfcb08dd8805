//! What all kinds of resource share: ids, names, labels, protection, lists and pages.

use std::net::Ipv4Addr;
use std::ops::{Deref, DerefMut};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{ApiError, Result, body, require};
use super::labels::{self, Labels, Selector};
use super::{Call, Project};
use crate::Resource;
use crate::clock::Time;
use crate::table::{self, Row};
use crate::wire::{Request, Response};

pub(super) type Id = u64;

const DEFAULT_PAGE: usize = 25;
const LARGEST_PAGE: usize = 50;

/// The fields by which a list can be narrowed.
const FILTERS: [&str; 5] = ["name", "status", "type", "architecture", "fingerprint"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tag {
    Name(String),
    /// It is attached to, placed in or filtered by the resource with this id.
    With(Id),
    Address(Ipv4Addr),
    InRescue,
    /// By its network and its address there.
    Attachment(Id, Ipv4Addr),
    /// It is in several networks.
    Router,
    /// As `key=value`.
    Label(String),
}

pub(super) trait Kind: Clone {
    /// The key of one in a reply. With an `s` it is the key of a list, and the path.
    const KEY: &'static str;
    /// The kind in the sandbox's own list.
    const LISTED_AS: &'static str;

    fn table(project: &Project) -> &Table<Self>;
    fn table_mut(project: &mut Project) -> &mut Table<Self>;

    /// The reply's fields, other than id, name, labels and time of creation.
    fn fields(entry: &Entry<Self>, project: &Project) -> Value;

    /// What it is found by, beside its name.
    fn tags(&self) -> Vec<Tag> {
        Vec::new()
    }

    fn is_valid_name(name: &str) -> bool {
        (1..=128).contains(&name.len()) && name.trim() == name
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry<T> {
    pub(super) id: Id,
    pub(super) name: String,
    pub(super) labels: Labels,
    pub(super) created: Time,
    pub(super) protected: bool,
    /// It was there before anyone used the account.
    pub(super) fixture: bool,
    pub(super) item: T,
}

impl<T> Deref for Entry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.item
    }
}

impl<T> DerefMut for Entry<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.item
    }
}

impl<T: Kind> Entry<T> {
    pub(super) fn view(&self, project: &Project) -> Value {
        let mut view = json!({"id": self.id, "name": self.name, "labels": self.labels, "created": self.created.rfc3339()});
        if let (Value::Object(common), Value::Object(fields)) =
            (&mut view, T::fields(self, project))
        {
            common.extend(fields);
        }
        view
    }

    pub(super) fn check_unprotected(&self) -> Result<()> {
        match self.protected {
            true => Err(ApiError::new(
                423,
                "protected",
                format!("{} is protected", T::KEY),
            )),
            false => Ok(()),
        }
    }
}

impl<T: Kind> Row for Entry<T> {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let labels = self
            .labels
            .iter()
            .map(|(key, value)| Tag::Label(format!("{key}={value}")));
        let own = labels.chain([Tag::Name(self.name.clone())]);
        own.chain(self.item.tags()).collect()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
pub(super) struct Table<T: Kind>(table::Table<Entry<T>, Id>);

impl<T: Kind> Default for Table<T> {
    fn default() -> Self {
        Self(table::Table::default())
    }
}

impl<T: Kind> Deref for Table<T> {
    type Target = table::Table<Entry<T>, Id>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Kind> Table<T> {
    pub(super) fn get(&self, id: Id) -> Result<&Entry<T>> {
        self.0.get(&id).ok_or_else(|| ApiError::not_found(T::KEY))
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Result<&mut Entry<T>> {
        self.0
            .get_mut(&id)
            .ok_or_else(|| ApiError::not_found(T::KEY))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        self.0.values()
    }

    /// Edits those with these ids that are there.
    pub(super) fn edit(&mut self, ids: Vec<Id>, mut edit: impl FnMut(&mut Entry<T>)) {
        for id in ids {
            self.0.get_mut(&id).into_iter().for_each(&mut edit);
        }
    }

    pub(super) fn ids_where(&self, condition: impl Fn(&Entry<T>) -> bool) -> Vec<Id> {
        self.iter()
            .filter(|entry| condition(entry))
            .map(|entry| entry.id)
            .collect()
    }

    pub(super) fn named(&self, name: &str) -> Option<Id> {
        self.keys_tagged(&Tag::Name(name.to_owned()))
            .first()
            .copied()
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.0.remove(&id);
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = Resource> {
        self.iter()
            .filter(|entry| !entry.fixture)
            .map(|entry| Resource::new(T::LISTED_AS, &entry.name))
    }

    fn check_name(&self, name: &str, own_id: Option<Id>) -> Result<()> {
        require(T::is_valid_name(name), "name", "is not a valid name")?;
        match self.named(name) {
            Some(holder) if Some(holder) != own_id => Err(ApiError::not_unique("name")),
            _ => Ok(()),
        }
    }
}

#[derive(Deserialize)]
struct Naming {
    name: Option<String>,
    labels: Option<Labels>,
}

impl Project {
    /// Adds a resource under the name and labels in the request.
    pub(super) fn create<T: Kind>(&mut self, call: &Call<'_, '_>, item: T) -> Result<Id> {
        let Naming { name, labels } = body(call.request)?;
        let name = name.ok_or_else(|| ApiError::invalid("name", "is required"))?;
        T::table(self).check_name(&name, None)?;
        self.insert(name, labels.unwrap_or_default(), call.context.now, item)
    }

    pub(super) fn insert<T: Kind>(
        &mut self,
        name: String,
        labels: Labels,
        created: Time,
        item: T,
    ) -> Result<Id> {
        labels::check(&labels)?;
        let id = self.next_id();
        T::table_mut(self).0.insert(
            id,
            Entry {
                id,
                name,
                labels,
                created,
                protected: false,
                fixture: false,
                item,
            },
        );
        Ok(id)
    }

    pub(super) fn view<T: Kind>(&self, id: Id) -> Result<Value> {
        Ok(T::table(self).get(id)?.view(self))
    }

    pub(super) fn show<T: Kind>(&self, status: u16, id: Id) -> Result<Response> {
        Ok(Response::json(
            status,
            &json!({T::KEY: self.view::<T>(id)?}),
        ))
    }

    pub(super) fn update<T: Kind>(&mut self, id: Id, request: &Request) -> Result<Response> {
        let Naming { name, labels } = body(request)?;
        name.iter()
            .try_for_each(|name| T::table(self).check_name(name, Some(id)))?;
        labels.iter().try_for_each(labels::check)?;
        let entry = T::table_mut(self).get_mut(id)?;
        if let Some(name) = name {
            entry.name = name;
        }
        if let Some(labels) = labels {
            entry.labels = labels;
        }
        self.show::<T>(200, id)
    }

    pub(super) fn list<T: Kind>(&self, call: &Call<'_, '_>) -> Result<Response> {
        let selector =
            Selector::parse(call.request.parameter("label_selector").unwrap_or_default())?;
        let entries = T::table(self).iter().filter(|entry| {
            let mut names = call.request.parameters("name").peekable();
            (names.peek().is_none() || names.any(|name| name == entry.name))
                && call.context.is_listed(entry.created)
                && selector.matches(&entry.labels)
        });
        let (key, view) = (format!("{}s", T::KEY), |entry: &Entry<T>| entry.view(self));
        // A filter or an order needs every view. Without one, only those of the page are made.
        let mut parameters = FILTERS.iter().chain(&["sort"]);
        match parameters.any(|it| call.request.parameter(it).is_some()) {
            true => page(&key, entries.map(view), call.request),
            false => page_of(&key, entries.collect(), view, call.request),
        }
    }

    pub(super) fn change_protection<T: Kind>(&mut self, id: Id, request: &Request) -> Result<()> {
        #[derive(Deserialize)]
        struct Protection {
            delete: Option<bool>,
            rebuild: Option<bool>,
        }
        let Protection { delete, rebuild } = body(request)?;
        require(
            T::KEY != "server" || delete == rebuild,
            "rebuild",
            "must be equal to delete",
        )?;
        let entry = T::table_mut(self).get_mut(id)?;
        entry.protected = delete.unwrap_or(entry.protected);
        Ok(())
    }
}

/// One page of those `views` that pass the query's filters.
pub(super) fn page(
    key: &str,
    views: impl Iterator<Item = Value>,
    request: &Request,
) -> Result<Response> {
    let passes = |view: &Value, field| {
        request.parameter(field).is_none()
            || request
                .parameters(field)
                .any(|wanted| view[field] == wanted)
    };

    let mut views: Vec<_> = views
        .filter(|view| FILTERS.iter().all(|field| passes(view, field)))
        .collect();
    let order = request.parameter("sort").unwrap_or("id");
    if order.starts_with("name") {
        views.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
    }
    if order.ends_with(":desc") {
        views.reverse();
    }
    page_of(key, views, |view| view, request)
}

fn page_of<T>(
    key: &str,
    items: Vec<T>,
    view: impl Fn(T) -> Value,
    request: &Request,
) -> Result<Response> {
    let number = |name, default| match request.parameter(name).map(str::parse) {
        None => Ok(default),
        Some(Ok(number @ 1..)) => Ok(number),
        Some(_) => Err(ApiError::invalid(name, "must be a positive integer")),
    };
    let (page, per_page): (usize, usize) = (
        number("page", 1)?,
        number("per_page", DEFAULT_PAGE)?.min(LARGEST_PAGE),
    );
    let last_page = items.len().div_ceil(per_page).max(1);
    let pagination = json!({
        "page": page, "per_page": per_page, "last_page": last_page, "total_entries": items.len(),
        "previous_page": (page > 1).then(|| page - 1), "next_page": (page < last_page).then(|| page + 1),
    });
    let views: Value = items
        .into_iter()
        .skip((page - 1).saturating_mul(per_page))
        .take(per_page)
        .map(view)
        .collect();
    Ok(Response::json(
        200,
        &json!({key: views, "meta": {"pagination": pagination}}),
    ))
}

/// Implements the two accessors of [`Kind`] for the project's field of that name.
macro_rules! stored_in {
    ($field:ident) => {
        fn table(project: &Project) -> &super::table::Table<Self> {
            &project.$field
        }

        fn table_mut(project: &mut Project) -> &mut super::table::Table<Self> {
            &mut project.$field
        }
    };
}
pub(super) use stored_in;
