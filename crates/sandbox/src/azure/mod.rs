//! An Azure tenant: its token service, Resource Manager and blob storage.
//!
//! Resources are stored as the JSON documents that they are. One core handles ids, etags, references
//! and operations for all of them, and `kinds` lists what differs from type to type.

mod admission;
mod balancers;
mod blobs;
mod borrowed;
mod catalogue;
mod compute;
mod dns;
mod error;
mod hosts;
mod id;
mod identity;
mod interfaces;
mod kinds;
mod names;
mod networks;
mod operations;
mod routes;
mod scale_sets;
mod security;
mod storage;
mod store;
mod tokens;
mod vms;
mod world;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Resource;
use crate::clock::{Bucket, Time};
use crate::cloud::{Cloud, Context, Machines};
use crate::json::Document;
use crate::machines::{Image, World};
use crate::table::{Revision, Table};
use crate::wire::{Request, Response};
pub(crate) use borrowed::BorrowedResources;
use error::{ArmError, Result};
use hosts::Environment;
use id::{is_within, last_segment, top_level};
use store::Entry;
pub(crate) use tokens::CREDENTIALS;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tenant {
    uids_used: u64,
    pub(crate) operator_inside: bool,
    /// By key, which is the id in lower case.
    #[serde(skip_serializing)]
    entries: Table<Entry>,
    /// By the container's key and the blob's name.
    blobs: BTreeMap<String, blobs::Blob>,
    /// The keys of what was there before anyone used the tenant.
    fixtures: BTreeSet<String>,
    /// Images that others publish, by id or URN in lower case.
    images: BTreeMap<String, Image>,
    registered: BTreeSet<String>,
    /// Interfaces that cannot be deleted yet.
    reservations: BTreeMap<String, Time>,
    #[serde(skip_serializing)]
    operations: Table<operations::Operation, usize>,
    #[serde(skip)]
    tokens: BTreeMap<String, tokens::Token>,
    #[serde(skip)]
    rate_limits: BTreeMap<&'static str, Bucket>,
}

struct Call<'a, 'c> {
    request: &'a Request,
    context: &'a mut Context<'c>,
}

impl Tenant {
    pub(crate) fn is_at(host: &str, port: u16) -> bool {
        port == 443 && Environment::find(host).is_some()
    }

    pub(crate) fn furnish(&mut self, borrowed: BorrowedResources, context: &mut Context<'_>) {
        self.add_borrowed(
            &Call {
                request: &Request::new(http::Request::default()),
                context,
            },
            borrowed,
        );
    }

    pub(crate) fn changes(&self, since: Revision) -> impl Serialize {
        (
            ("entries", self.entries.changes(since)),
            ("operations", self.operations.changes(since)),
        )
    }

    fn next_uid(&mut self) -> u64 {
        self.uids_used += 1;
        self.uids_used
    }

    fn admit(&mut self, call: &Call<'_, '_>) -> Result<()> {
        if call.context.is_owner {
            return Ok(());
        }
        self.authenticate(call)?;
        let (name, size, per_second) = match call.request.method.as_str() {
            "GET" | "HEAD" => ("reads", 250, 25.0),
            "DELETE" => ("deletes", 200, 10.0),
            _ => ("writes", 200, 10.0),
        };
        let remaining = self.rate_limits.entry(name).or_default().take(
            size,
            per_second * call.context.speed,
            call.context.now,
        );
        remaining
            .map(drop)
            .ok_or_else(|| ArmError::usual(429, Some("SubscriptionRequestsThrottled")))
    }

    /// Everything that was made, each with its key.
    fn listed(&self) -> Vec<(String, Resource)> {
        let mut listed = Vec::new();
        for (key, entry) in self.entries.iter() {
            listed.extend(self.listed_as(key, entry).map(|kind| {
                (
                    key.clone(),
                    Resource::new(kind, scale_sets::listed_name(entry)),
                )
            }));
            for (list, kind) in [
                ("properties/subnets", "subnet"),
                (networks::PEERINGS, "peering"),
            ] {
                listed.extend(entry.body.items(list).iter().map(|part| {
                    (
                        part.text("id").to_lowercase(),
                        Resource::new(kind, part.text("name")),
                    )
                }));
            }
        }
        for key in self.blobs.keys() {
            let kind = if self.holds_images(key) {
                "image"
            } else {
                "blob"
            };
            listed.push((key.clone(), Resource::new(kind, last_segment(key))));
        }
        listed.retain(|(key, _)| !self.fixtures.contains(key));
        listed
    }

    /// A system disk is part of its machine, and listed only when it was left behind.
    fn listed_as(&self, key: &str, entry: &Entry) -> Option<&'static str> {
        match entry.body.has("properties/osType") {
            true => self.users(key).next().is_none().then_some("systemDisk"),
            false if self.holds_images(key) => Some("image"),
            false => entry.kind().map(|kind| kind.listed_as),
        }
    }

    /// Whether `key` is, or is in, a storage account or container that has disk images and nothing else.
    fn holds_images(&self, key: &str) -> bool {
        let account = top_level(key);
        let mut blobs = self
            .blobs
            .iter()
            .filter(|(other, _)| is_within(other, &account))
            .peekable();
        let is_marked = self
            .find(&account)
            .at("tags")
            .as_object()
            .is_some_and(|tags| tags.values().any(|value| value == "image"));
        account.contains("/storageaccounts/")
            && (is_marked || blobs.peek().is_some())
            && blobs.all(|(_, blob)| blob.is_paged())
    }
}

impl Cloud for Tenant {
    fn handle(&mut self, request: &Request, context: &mut Context<'_>) -> Response {
        let call = &mut Call { request, context };
        let segments = request.segments();
        let segments: Vec<_> = segments.iter().map(String::as_str).collect();
        match segments[..] {
            _ if request.host().contains(".blob.") => self.serve_blob(call),
            [tenant, "v2.0", ".well-known", "openid-configuration"] => {
                tokens::discovery(request.host(), tenant)
            }
            [tenant, "oauth2", "v2.0", "token"] => self.issue_token(call, tenant),
            _ => self
                .admit(call)
                .and_then(|()| self.route(call, &segments))
                .unwrap_or_else(ArmError::response),
        }
    }

    fn advance(&mut self, now: Time) -> bool {
        self.finish_operations(now)
    }

    fn error(&self, status: u16, code: Option<&str>) -> Response {
        ArmError::usual(status, code).response()
    }

    fn is_write(&self, request: &Request) -> bool {
        !request.is_read()
            && !request.path.ends_with("/token")
            && !request.path.ends_with("/listServiceSas")
    }

    fn resources(&self) -> Vec<Resource> {
        self.listed()
            .into_iter()
            .map(|(_, resource)| resource)
            .collect()
    }

    fn remove(&mut self, resource: &Resource) -> bool {
        let Some((key, _)) = self
            .listed()
            .into_iter()
            .find(|(_, listed)| listed == resource)
        else {
            return false;
        };
        if let Some(owner) = self
            .entries
            .get_mut(&top_level(&key))
            .filter(|owner| owner.is(kinds::NETWORK))
        {
            for list in ["properties/subnets", networks::PEERINGS] {
                let kept: Vec<_> = owner
                    .body
                    .items(list)
                    .iter()
                    .filter(|part| !part.is("id", &key))
                    .cloned()
                    .collect();
                owner.body.set(list, kept);
            }
        }
        self.erase(&key);
        self.drop_dangling_references(&key);
        true
    }

    fn describe(&self, world: &mut World) {
        self.add_to(world);
    }

    fn machines(&self, since: Revision) -> Machines {
        self.changed_machines(since)
    }
}
