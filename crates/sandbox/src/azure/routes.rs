//! From a method and a Resource Manager path to the code that answers.

use serde_json::{Value, json};
use url::form_urlencoded;

use super::error::{ArmError, Result, require};
use super::id::{Id, Target, is_within};
use super::kinds::{self, Kind};
use super::store::Entry;
use super::tokens::TENANT_ID;
use super::{Call, Tenant, catalogue, vms};
use crate::json::Document;
use crate::wire::{Request, Response};

const PAGE_SIZE: usize = 50;
const SKIP_TOKEN: &str = "$skiptoken";
/// A new subscription has to register this before it can use it.
const UNREGISTERED: &str = "Microsoft.Storage";

fn ok(body: &Value) -> Result<Response> {
    Ok(Response::json(200, body))
}

/// An image's name tells whether it is for ARM, of generation 1, or a gallery's for Trusted Launch.
pub(super) fn image(path: &str) -> Value {
    let architecture = if path.contains("arm64") {
        "Arm64"
    } else {
        "x64"
    };
    let generation = if path.contains("gen1") { "V1" } else { "V2" };
    let is_trusted = generation == "V2"
        && (!path.contains("/images/") || path.contains("galleries/") && path.contains("trusted"));
    let features =
        is_trusted.then(|| json!([{"name": "SecurityType", "value": "TrustedLaunchSupported"}]));
    json!({"name": path.rsplit('/').next(), "properties": {"architecture": architecture, "hyperVGeneration": generation, "features": features}})
}

fn body(request: &Request) -> Result<Value> {
    require(
        request.content_type() == "application/json",
        "UnsupportedMediaType",
        "The content type must be application/json.",
    )?;
    serde_json::from_slice(&request.body)
        .map_err(|error| ArmError::bad("InvalidRequestContent", error))
}

/// One page, in order of id. Lists of VMs begin with an empty page, which is not their end.
/// Whether no earlier page had it. Of such items, [`page`] needs one more than it shows.
fn is_ahead(request: &Request, key: &str) -> bool {
    request
        .parameter(SKIP_TOKEN)
        .is_none_or(|after| key > after)
}

fn page(request: &Request, mut items: Vec<Value>) -> Result<Response> {
    let key = |item: &Value| item.text("id").to_lowercase();
    let after = request.parameter(SKIP_TOKEN);
    items.retain(|item| after.is_none_or(|after| key(item).as_str() > after));
    items.sort_by_cached_key(key);
    let size = if after.is_none() && items.iter().any(|item| item.is("type", kinds::VM)) {
        0
    } else {
        PAGE_SIZE
    };
    if items.len() <= size {
        return ok(&json!({"value": items}));
    }
    items.truncate(size);
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(request.query.iter().filter(|(name, _)| name != SKIP_TOKEN));
    query.append_pair(SKIP_TOKEN, &items.last().map_or("/".to_owned(), key));
    ok(
        &json!({"value": items, "nextLink": format!("https://{}{}?{}", request.host(), request.path, query.finish())}),
    )
}

impl Tenant {
    pub(super) fn is_registered(&self, namespace: &str) -> bool {
        !namespace.eq_ignore_ascii_case(UNREGISTERED)
            || self.registered.contains(&namespace.to_lowercase())
    }

    pub(super) fn route(&mut self, call: &mut Call<'_, '_>, segments: &[&str]) -> Result<Response> {
        let request = call.request;
        require(
            request.parameter("api-version").is_some(),
            "MissingApiVersionParameter",
            "The api-version query parameter is required.",
        )?;
        let lower = segments.join("/").to_lowercase();
        let ["subscriptions", subscription, rest @ ..] = &lower.split('/').collect::<Vec<_>>()[..]
        else {
            return Err(ArmError::not_found(
                "MissingSubscription",
                "The subscription",
            ));
        };
        require(
            subscription.parse::<uuid::Uuid>().is_ok(),
            "InvalidSubscriptionId",
            "The subscription id is malformed.",
        )?;
        match (request.method.as_str(), rest) {
            ("GET", []) => ok(&json!({"subscriptionId": subscription, "tenantId": TENANT_ID, "state": "Enabled"})),
            ("GET", ["providers", _, "operations", number]) => self.operation_status(number),
            ("GET", ["providers", _, "operationresults", number]) => self.operation_result(call, number),
            ("GET", [.., "providers", "microsoft.authorization", "permissions"]) => ok(&json!({"value": [{"actions": ["*"], "notActions": call.context.faults.withheld()}]})),
            ("GET", ["providers", "microsoft.network", "locations", region, "usages"]) => {
                let (used, limit) = self.address_usage(region, call.context.faults);
                ok(&json!({"value": [{"name": {"value": "PublicIPAddresses"}, "currentValue": used, "limit": limit, "unit": "Count"}]}))
            }
            ("GET", ["providers", "microsoft.compute", "skus"]) => ok(&json!({"value": catalogue::skus(request.parameter("$filter").unwrap_or_default(), call.context.faults)})),
            ("GET", ["providers", "microsoft.compute", "locations", region, "usages"]) => ok(&json!({"value": self.usages(region, call.context.faults)})),
            ("GET", ["providers", "microsoft.compute", "locations", region, "publishers", .., "versions"]) => {
                ok(&["24.04.202609300", "24.04.202611120"].iter().map(|name| json!({"name": name, "location": region, "id": format!("/{lower}/{name}")})).collect())
            }
            ("GET", ["providers", "microsoft.compute", "locations", _, "publishers", .., "versions", _]) => ok(&image(&lower)),
            ("GET", ["resourcegroups", _, "providers", "microsoft.compute", "galleries", ..]) => self.borrowed_image(&lower),
            ("GET", ["resourcegroups", _, "providers", "microsoft.compute", "images", _]) if self.images.contains_key(&format!("/{lower}")) => self.borrowed_image(&lower),
            ("GET", ["providers", "microsoft.compute", "locations", _, path @ ..]) if matches!(path, ["communitygalleries" | "sharedgalleries", ..]) => self.borrowed_image(&path.join("/")),
            ("GET", ["providers", namespace]) | ("POST", ["providers", namespace, "register"]) => {
                self.registered.extend((!request.is_read()).then(|| (*namespace).to_owned()));
                ok(&json!({"namespace": namespace, "registrationState": if self.is_registered(namespace) { "Registered" } else { "NotRegistered" }}))
            }
            _ => {
                let target = Target::parse(segments).ok_or_else(|| ArmError::not_found("InvalidResourceType", "The resource type"))?;
                self.route_target(call, target)
            }
        }
    }

    /// An image that a cluster file has named, or the definition of which that is a version.
    fn borrowed_image(&self, path: &str) -> Result<Response> {
        let (id, version) = (format!("/{path}"), format!("/{path}/versions/"));
        match self
            .images
            .keys()
            .any(|it| *it == id || it.starts_with(&version))
        {
            true => ok(&image(path)),
            false => Err(ArmError::not_found("ResourceNotFound", &id)),
        }
    }

    fn route_target(&mut self, call: &mut Call<'_, '_>, target: Target) -> Result<Response> {
        let request = call.request;
        match (request.method.as_str(), target) {
            ("GET", Target::Resource(id)) => ok(&self.read(request, self.get(&id)?)),
            ("HEAD", Target::Resource(id)) => self.get(&id).map(|_| Response::empty(204)),
            ("PUT", Target::Resource(id)) => self.put(call, &id, body(request)?),
            ("PATCH", Target::Resource(id)) => self.patch(call, &id, body(request)?),
            ("DELETE", Target::Resource(id)) => self.delete(call, &id),
            ("GET", Target::Collection(kind, scope)) => self.list(call, kind, &scope),
            ("GET", Target::Part(id, list, None)) => page(
                request,
                self.view(self.get(&id)?)
                    .at("properties")
                    .items(list)
                    .to_vec(),
            ),
            ("GET", Target::Part(id, list, Some(name))) => {
                self.get(&id)?;
                let part = format!("{}/{list}/{name}", id.text);
                if self.find(&part).is_null() {
                    Err(ArmError::not_found("NotFound", &part))
                } else {
                    ok(&self.view_of(&part))
                }
            }
            ("PUT", Target::Part(id, list, Some(name))) => {
                self.write_part(call, &id, list, &name, Some(body(request)?))
            }
            ("DELETE", Target::Part(id, list, Some(name))) => {
                self.write_part(call, &id, list, &name, None)
            }
            (method, Target::Action(id, action)) => {
                match (method, id.kind.listed_as, action.as_str()) {
                    ("GET", "resourceGroup", "resources") => self
                        .get(&id)
                        .and_then(|_| page(request, self.contents(call, &id))),
                    ("GET", "dnsZone", "all" | "recordsets") => self
                        .get(&id)
                        .and_then(|_| page(request, self.record_sets(&id))),
                    ("GET", "network", "checkipaddressavailability") => {
                        self.get(&id)?;
                        ok(
                            &json!({"available": self.is_address_free(&id, request.parameter("ipAddress").unwrap_or_default())}),
                        )
                    }
                    ("GET", "machine", "instanceview") => ok(&vms::instance_view(self.get(&id)?)),
                    ("POST", "machine", _) => self.vm_action(call, &id, &action),
                    ("POST", "storageAccount", "listservicesas") => {
                        self.list_service_sas(&id, &body(request)?)
                    }
                    _ => Err(ArmError::not_found(
                        "InvalidResourceType",
                        "The resource type",
                    )),
                }
            }
            _ => Err(ArmError::new(
                405,
                "MethodNotAllowed",
                "The method is not allowed here.",
            )),
        }
    }

    fn read(&self, request: &Request, entry: &Entry) -> Value {
        let mut view = self.view(entry);
        if entry.is(kinds::VM) && request.parameter("$expand").is_some() {
            view.set("properties/instanceView", vms::instance_view(entry));
        }
        view
    }

    /// Role assignments are listed at, above and below the scope.
    fn list(&self, call: &Call<'_, '_>, kind: &Kind, scope: &str) -> Result<Response> {
        let holder = Id::parse(scope).or_else(|| Id::parse(&super::id::top_level(scope)));
        holder
            .iter()
            .try_for_each(|holder| self.get(holder).map(drop))?;
        let request = call.request;
        require(
            kind.name != kinds::VM
                || request.parameter("$expand").is_none()
                || request.parameter("$filter").is_some(),
            "BadRequest",
            "A list of VMs takes $expand only with a $filter.",
        )?;
        // Only the subscription's list knows this parameter.
        let is_status_only = kind.name == kinds::VM
            && holder.is_none()
            && request.parameter("statusOnly") == Some("true");
        let show = |entry| match is_status_only {
            true => vms::status(entry),
            false => self.read(request, entry),
        };
        let is_asked = |(key, entry): &(&String, &Entry)| {
            let is_inherited = kind.name == kinds::ROLE_ASSIGNMENT
                && is_within(scope, &entry.body.text("properties/scope").to_lowercase());
            entry.is(kind.name)
                && (is_within(key, scope) || is_inherited)
                && call.context.is_listed(entry.created)
        };
        page(
            request,
            self.entries
                .iter()
                .filter(|(key, _)| is_ahead(request, key))
                .filter(is_asked)
                .take(PAGE_SIZE + 1)
                .map(|(_, entry)| show(entry))
                .collect(),
        )
    }

    /// What is in a group and has a location, without its properties.
    fn contents(&self, call: &Call<'_, '_>, group: &Id) -> Vec<Value> {
        let scope = group.key();
        let inside = self
            .entries
            .iter()
            .filter(|(key, entry)| {
                is_ahead(call.request, key)
                    && is_within(key, &scope)
                    && !entry.is(kinds::GROUP)
                    && !entry.is(kinds::INSTANCE)
            })
            .map(|(_, entry)| entry);
        let summarise = |entry: &Entry| {
            let mut summary = self.view(entry);
            summary.unset("properties");
            summary
        };
        inside
            .filter(|entry| entry.body.has("location") && call.context.is_listed(entry.created))
            .take(PAGE_SIZE + 1)
            .map(summarise)
            .collect()
    }
}
