//! Calls to the Hetzner Cloud API.

use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::actions::{Action, PendingActions};
use super::failure::accept;
use crate::common::endpoint::Endpoint;
use crate::http::{Http, Method, RequestBuilder, Trust, Url, secret_header};
use crate::{Connection, Error, Pace, Result};

pub(super) const TOKEN_VARIABLE: &str = "HCLOUD_TOKEN";
const ENDPOINT_VARIABLE: &str = "HCLOUD_ENDPOINT";
const DEFAULT_ENDPOINT: &str = "https://api.hetzner.cloud/v1";
const PAGE_SIZE: u32 = 50;
const MOST_PAGES: u32 = 1000;

/// Something that the API lists, creates and deletes.
pub(super) trait Object: DeserializeOwned {
    /// Its path, and the key of its lists.
    const COLLECTION: &'static str;
    /// The key of a single one.
    const ITEM: &'static str;
}

pub(super) struct Api {
    endpoint: Endpoint,
    watchlist: PendingActions,
}

/// The actions that a write started, under any of the keys that the API uses for them.
#[derive(Default, Deserialize)]
struct Started {
    action: Option<Action>,
    actions: Option<Vec<Action>>,
    next_actions: Option<Vec<Action>>,
}

impl Api {
    pub(super) fn new(connection: &Connection, token: &str) -> Result<Self> {
        let endpoint = connection
            .variable(ENDPOINT_VARIABLE)
            .unwrap_or(DEFAULT_ENDPOINT);
        let base = Url::parse(endpoint)
            .ok()
            .filter(keeps_secrets)
            .ok_or_else(|| {
                Error::permanent(format!(
                    "{ENDPOINT_VARIABLE} is neither an https URL nor an http one on loopback"
                ))
                .with_fix(format!("unset it, or give one such as {DEFAULT_ENDPOINT}"))
            })?;
        let authorization = secret_header(&format!("Bearer {token}"), TOKEN_VARIABLE)?;
        Ok(Self {
            endpoint: Endpoint::new(Http::new(connection, Trust::System)?, base, authorization),
            watchlist: PendingActions::default(),
        })
    }

    pub(super) fn requests(&self) -> u64 {
        self.endpoint.http.requests()
    }

    pub(super) fn pace(&self) -> Pace {
        self.endpoint.http.pace()
    }

    /// The value under `key` in the reply to a GET.
    pub(super) async fn read<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, String)],
        key: &str,
    ) -> Result<T> {
        let request = || self.endpoint.request(Method::GET, path).query(query);
        self.endpoint
            .http
            .call(request, |reply| take(&mut accept(&reply)?, key))
            .await
    }

    pub(super) async fn get<T: Object>(&self, id: u64) -> Result<T> {
        self.read(&format!("{}/{id}", T::COLLECTION), &[], T::ITEM)
            .await
    }

    pub(super) async fn list<T: Object>(&self, filter: &[(&str, &str)]) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for page in 1..=MOST_PAGES {
            let paging = [("page", page), ("per_page", PAGE_SIZE)];
            let request = || {
                self.endpoint
                    .request(Method::GET, T::COLLECTION)
                    .query(filter)
                    .query(&paging)
            };
            let read = |reply| {
                let mut body = accept(&reply)?;
                let more = body
                    .pointer("/meta/pagination/next_page")
                    .is_some_and(Value::is_number);
                Ok((take::<Vec<T>>(&mut body, T::COLLECTION)?, more))
            };
            let (items, more) = self.endpoint.http.call(request, read).await?;
            all.extend(items);
            if !more {
                return Ok(all);
            }
        }
        Err(Error::permanent(format!(
            "the list of {} does not end",
            T::COLLECTION
        )))
    }

    /// Creates an object and waits for its actions. It is returned as it was before they ran.
    pub(super) async fn create<T: Object>(&self, body: &(impl Serialize + Sync)) -> Result<T> {
        self.post(T::COLLECTION, body, T::ITEM).await
    }

    /// Creates an object of which only the existence matters, and does not wait for its actions.
    pub(super) async fn begin_create<T: Object>(&self, body: &Value) -> Result<()> {
        let request = || {
            self.endpoint
                .request(Method::POST, T::COLLECTION)
                .json(body)
        };
        self.write(request).await.map(drop)
    }

    /// The value under `key` in the reply to a POST, once its actions have ended.
    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &(impl Serialize + Sync),
        key: &str,
    ) -> Result<T> {
        let mut reply = self
            .write(|| self.endpoint.request(Method::POST, path).json(body))
            .await?;
        self.finish(started(&reply)?).await?;
        take(&mut reply, key)
    }

    /// Starts an action on an object.
    pub(super) async fn start<T: Object>(
        &self,
        id: u64,
        command: &str,
        body: Option<Value>,
    ) -> Result<Vec<Action>> {
        let path = format!("{}/{id}/actions/{command}", T::COLLECTION);
        let request = || match &body {
            Some(body) => self.endpoint.request(Method::POST, &path).json(body),
            None => self.endpoint.request(Method::POST, &path),
        };
        started(&self.write(request).await?)
    }

    /// Runs an action that takes arguments.
    pub(super) async fn act<T: Object>(&self, id: u64, command: &str, body: Value) -> Result<()> {
        self.finish(self.start::<T>(id, command, Some(body)).await?)
            .await
    }

    /// Runs an action that takes none.
    pub(super) async fn command<T: Object>(&self, id: u64, command: &str) -> Result<()> {
        self.finish(self.start::<T>(id, command, None).await?).await
    }

    pub(super) async fn put<T: Object>(&self, id: u64, body: Value) -> Result<()> {
        self.put_at(&format!("{}/{id}", T::COLLECTION), body).await
    }

    pub(super) async fn put_at(&self, path: &str, body: Value) -> Result<()> {
        let request = || self.endpoint.request(Method::PUT, path).json(&body);
        self.endpoint
            .http
            .call_idempotent(request, |reply| accept(&reply).map(drop))
            .await
    }

    pub(super) async fn delete<T: Object>(&self, id: u64) -> Result<()> {
        let path = format!("{}/{id}", T::COLLECTION);
        let reply = self
            .write(|| self.endpoint.request(Method::DELETE, &path))
            .await?;
        self.finish(started(&reply)?).await
    }

    pub(super) async fn finish(&self, actions: Vec<Action>) -> Result<()> {
        let waits = actions
            .into_iter()
            .map(|action| self.watchlist.wait(self, action));
        futures::future::try_join_all(waits).await.map(drop)
    }

    async fn write(&self, request: impl Fn() -> RequestBuilder) -> Result<Value> {
        self.endpoint
            .http
            .call(request, |reply| accept(&reply))
            .await
    }
}

/// Whether nobody on the way to `url` can read the token.
fn keeps_secrets(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}

fn take<T: DeserializeOwned>(body: &mut Value, key: &str) -> Result<T> {
    let value = body.get_mut(key).map(Value::take).unwrap_or_default();
    serde_json::from_value(value).map_err(|error| {
        Error::uncertain(format!(
            "`{key}` in Hetzner's reply cannot be read: {error}"
        ))
    })
}

fn started(reply: &Value) -> Result<Vec<Action>> {
    let started = Option::<Started>::deserialize(reply)
        .map_err(|error| Error::uncertain(format!("Hetzner's actions cannot be read: {error}")))?;
    let Started {
        action,
        actions,
        next_actions,
    } = started.unwrap_or_default();
    Ok(action
        .into_iter()
        .chain(actions.into_iter().chain(next_actions).flatten())
        .collect())
}
