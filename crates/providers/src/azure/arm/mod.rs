//! A client for Azure Resource Manager's REST API.

mod failure;
mod id;
mod operation;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use secrecy::ExposeSecret as _;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(super) use self::id::{Api, Id};
pub(super) use self::operation::State;
use super::credential::Tokens;
use super::document::text;
use crate::http::{Http, Method, Reply, StatusCode, Url};
use crate::{Error, ErrorClass, Result, optional};

const MOST_TOKENS: usize = 3;
const MOST_PAGES: usize = 10_000;

pub(super) struct Arm {
    http: Http,
    origin: Url,
    tokens: Tokens,
}

/// What must hold for a write to go through.
#[derive(Clone, Copy)]
pub(super) enum Condition<'a> {
    None,
    Absent,
    /// The resource is still as in this document, if that has an etag.
    Unchanged(&'a Value),
}

struct Request<'a> {
    method: Method,
    url: Url,
    body: Option<&'a Value>,
    condition: Condition<'a>,
}

impl Request<'_> {
    fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            body: None,
            condition: Condition::None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    value: Option<Vec<T>>,
    next_link: Option<String>,
}

impl Arm {
    pub(super) fn new(http: Http, origin: Url, tokens: Tokens) -> Self {
        Self {
            http,
            origin,
            tokens,
        }
    }

    pub(super) fn http(&self) -> &Http {
        &self.http
    }

    pub(super) async fn get(&self, id: &Id, api: Api) -> Result<Option<Value>> {
        optional(self.ask(id, api, &[]).await)
    }

    pub(super) async fn ask(&self, id: &Id, api: Api, query: &[(&str, &str)]) -> Result<Value> {
        let mut url = self.url(id, api);
        url.query_pairs_mut().extend_pairs(query);
        self.send(&Request::new(Method::GET, url), |reply| reply.json())
            .await
    }

    /// Everything in a collection; nothing if its parent does not exist.
    pub(super) async fn list(&self, collection: &Id, api: Api) -> Result<Vec<Value>> {
        Ok(optional(self.search(collection, api, &[]).await)?.unwrap_or_default())
    }

    pub(super) async fn search<T: DeserializeOwned>(
        &self,
        collection: &Id,
        api: Api,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>> {
        let mut url = self.url(collection, api);
        url.query_pairs_mut().extend_pairs(query);
        let (mut items, mut seen) = (Vec::new(), BTreeSet::new());
        while seen.len() < MOST_PAGES && seen.insert(url.clone()) {
            let page: Page<T> = self
                .send(&Request::new(Method::GET, url), |reply| reply.json())
                .await
                .map_err(|error| match error.class() {
                    // A link that has expired must not pass for an empty collection.
                    ErrorClass::NotFound if seen.len() > 1 => {
                        error.with_class(ErrorClass::Uncertain)
                    }
                    _ => error,
                })?;
            items.extend(page.value.into_iter().flatten());
            match page.next_link.filter(|link| !link.is_empty()) {
                Some(link) => url = self.link(&link)?,
                None => return Ok(items),
            }
        }
        Err(Error::permanent(format!(
            "Azure's list of {} has no end",
            collection.name()
        )))
    }

    /// Sends a PUT or PATCH, and returns the resource once Azure has finished it.
    pub(super) async fn write(
        &self,
        method: Method,
        id: &Id,
        api: Api,
        body: &Value,
        condition: Condition<'_>,
    ) -> Result<Value> {
        let accepted = self.begin_write(method, id, api, body, condition).await?;
        self.outcome(id, api, &accepted).await
    }

    /// Sends a PUT or PATCH, and returns as soon as Azure has accepted it.
    pub(super) async fn begin_write(
        &self,
        method: Method,
        id: &Id,
        api: Api,
        body: &Value,
        condition: Condition<'_>,
    ) -> Result<Reply> {
        let request = Request {
            method,
            url: self.url(id, api),
            body: Some(body),
            condition,
        };
        match self.send(&request, Ok).await {
            Err(error) if error.code() == Some(failure::UNREGISTERED) => {
                self.register(id, api.namespace).await?;
                self.send(&request, Ok).await
            }
            sent => sent,
        }
    }

    /// Deletes a resource, and waits until it is gone.
    pub(super) async fn delete(&self, id: &Id, api: Api) -> Result<()> {
        let request = Request::new(Method::DELETE, self.url(id, api));
        if let Some(accepted) = optional(self.send(&request, Ok).await)? {
            self.follow(&accepted).await?;
        }
        Ok(())
    }

    /// Calls an action that Azure finishes in the background, and waits until it has.
    pub(super) async fn act(&self, action: &Id, api: Api) -> Result<()> {
        let request = Request::new(Method::POST, self.url(action, api));
        self.follow(&self.send(&request, Ok).await?).await.map(drop)
    }

    /// Calls an action that answers at once.
    pub(super) async fn post(&self, action: &Id, api: Api, body: Option<&Value>) -> Result<Value> {
        let request = Request {
            body,
            ..Request::new(Method::POST, self.url(action, api))
        };
        self.send(&request, |reply| reply.json()).await
    }

    /// A subscription must opt in to each resource provider before its first use.
    async fn register(&self, resource: &Id, namespace: &str) -> Result<()> {
        let provider = Id::subscription(resource.segments().nth(1).unwrap_or_default())
            .child("providers", namespace);
        let mut registration = self
            .post(&provider.join("register"), Api::GROUPS, None)
            .await?;
        let backoff = self.backoff();
        while !text(&registration, "/registrationState").eq_ignore_ascii_case("registered") {
            backoff.pause(None).await?;
            registration = self.get(&provider, Api::GROUPS).await?.unwrap_or_default();
        }
        Ok(())
    }

    fn url(&self, id: &Id, api: Api) -> Url {
        let mut url = self.origin.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear().extend(id.segments());
        }
        url.query_pairs_mut()
            .append_pair("api-version", api.version);
        url
    }

    /// A link from a reply. Following it sends our token along, so it must not lead elsewhere.
    fn link(&self, link: &str) -> Result<Url> {
        let url = Url::parse(link)
            .ok()
            .filter(|url| url.origin() == self.origin.origin());
        url.ok_or_else(|| {
            Error::permanent(format!(
                "Azure's reply links to somewhere other than {}",
                self.origin
            ))
            .with_fix("check for a proxy that rewrites replies")
        })
    }

    async fn send<T>(&self, request: &Request<'_>, read: impl Fn(Reply) -> Result<T>) -> Result<T> {
        // The inner error is a refusal of the token, which another token may cure.
        let read = |reply: Reply| match reply.status {
            StatusCode::UNAUTHORIZED => Ok(Err(failure::of_reply(&reply))),
            status if status.is_success() => read(reply).map(Ok),
            _ => Err(failure::of_reply(&reply)),
        };
        let mut tokens_tried = 0;
        loop {
            let token = self.tokens.current().await?;
            let build = || {
                let builder = self
                    .http
                    .request(request.method.clone(), request.url.clone())
                    .bearer_auth(token.expose_secret());
                let builder = match request.condition {
                    Condition::Absent => builder.header("if-none-match", "*"),
                    Condition::Unchanged(found) if found["etag"].is_string() => {
                        builder.header("if-match", text(found, "/etag"))
                    }
                    Condition::Unchanged(_) | Condition::None => builder,
                };
                match request.body {
                    Some(body) => builder.json(body),
                    None if request.method == Method::POST => builder.header("content-length", "0"),
                    None => builder,
                }
            };
            tokens_tried += 1;
            match self.http.call(build, &read).await? {
                Err(_) if tokens_tried < MOST_TOKENS => self.tokens.forget(&token).await,
                result => return result,
            }
        }
    }
}
