//! The client against scripted replies on loopback.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::response::Response;
use serde_json::json;

use super::*;
use crate::azure::credential::{ClientCredential, Source};
use crate::http::Trust;
use crate::{Connection, Pace};

const API: Api = Api::network("things");

/// A status, headers and a body. `ORIGIN` in them stands for the server's own.
type Scripted = (u16, Vec<(&'static str, &'static str)>, Value);

#[derive(Default)]
struct Script {
    replies: VecDeque<Scripted>,
    /// Each request's method, path and query, bearer token and body.
    heard: Vec<String>,
    tokens: u32,
}

struct Server {
    origin: Url,
    script: Arc<Mutex<Script>>,
}

impl Server {
    async fn start(replies: impl IntoIterator<Item = Scripted>) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let script = Arc::new(Mutex::new(Script {
            replies: replies.into_iter().collect(),
            ..Script::default()
        }));
        let server = Self {
            origin: origin.parse().unwrap(),
            script: script.clone(),
        };
        let answer = async move |method: Method,
                                 uri: axum::http::Uri,
                                 headers: axum::http::HeaderMap,
                                 body: String| {
            let mut script = script.lock().unwrap();
            let bearer = headers
                .get("authorization")
                .map_or("", |value| value.to_str().unwrap());
            script.heard.push(format!("{method} {uri} {bearer} {body}"));
            let (status, headers, body) = if uri.path() == "/token" {
                script.tokens += 1;
                (
                    200,
                    vec![],
                    json!({"access_token": format!("t{}", script.tokens), "expires_in": "3599"}),
                )
            } else {
                script.replies.pop_front().unwrap()
            };
            let response = headers.iter().fold(
                Response::builder().status(status),
                |response, (name, value)| response.header(*name, value.replace("ORIGIN", &origin)),
            );
            response
                .body(body.to_string().replace("ORIGIN", &origin))
                .unwrap()
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        server
    }

    fn client_with(&self, source: impl FnOnce(Url) -> Source) -> Arm {
        let connection = Connection::default().with_pace(Pace::scaled(0.001, 1.0));
        let http = Http::new(&connection, Trust::System).unwrap();
        let source = source(self.origin.join("token").unwrap());
        let tokens = Tokens::new(source, "https://arm", &http, &connection).unwrap();
        Arm::new(http, self.origin.clone(), tokens)
    }

    fn client(&self) -> Arm {
        self.client_with(|endpoint| Source::Application {
            endpoint,
            client: "app".into(),
            proof: ClientCredential::Secret("s3cret".into()),
        })
    }

    fn heard(&self) -> Vec<String> {
        self.script.lock().unwrap().heard.clone()
    }

    async fn put(&self) -> Result<Value> {
        self.client()
            .write(Method::PUT, &thing(), API, &json!({}), Condition::None)
            .await
    }
}

fn thing() -> Id {
    Id::subscription("s")
        .child("resourceGroups", "g")
        .resource(API, "a")
}

fn ok(body: Value) -> Scripted {
    (200, vec![], body)
}

fn refusal(status: u16, code: &str) -> Scripted {
    (
        status,
        vec![],
        json!({"error": {"code": code, "message": "No."}}),
    )
}

fn in_state(state: &str) -> Value {
    json!({"id": "a", "properties": {"provisioningState": state}})
}

#[tokio::test]
async fn an_operation_is_followed_although_the_first_reply_says_succeeded() {
    let server = Server::start([
        (201, vec![("azure-asyncoperation", "ORIGIN/operation")], in_state("Succeeded")),
        ok(json!({"status": "InProgress"})),
        (504, vec![], Value::Null),
        ok(json!({"status": "failed", "error": {"code": "ZonalAllocationFailed", "message": "The zone is full."}})),
    ])
    .await;
    let error = server.put().await.unwrap_err();
    assert_eq!(
        (error.class(), error.code()),
        (ErrorClass::Capacity, Some("ZonalAllocationFailed"))
    );
    assert!(error.to_string().contains("The zone is full"), "{error}");
}

#[tokio::test]
async fn a_location_and_a_bare_state_are_polled_until_the_resource_is_ready() {
    let accepted = (202, vec![("location", "ORIGIN/result")], json!({}));
    let server = Server::start([
        accepted.clone(),
        accepted,
        ok(json!({})),
        ok(in_state("Updating")),
        ok(in_state("Succeeded")),
    ])
    .await;
    assert_eq!(server.put().await.unwrap(), in_state("Succeeded"));
}

#[tokio::test]
async fn a_conflict_is_waited_out_and_a_quota_is_not() {
    let server = Server::start([
        refusal(409, "AnotherOperationInProgress"),
        refusal(429, "Throttled"),
        refusal(409, "QuotaExceeded"),
    ])
    .await;
    let error = server.put().await.unwrap_err();
    assert_eq!(
        (error.class(), error.code()),
        (ErrorClass::Permanent, Some("QuotaExceeded"))
    );
    assert!(error.fix().unwrap().contains("quota"));
}

#[tokio::test]
async fn a_missing_registration_is_made_up_for() {
    let state = |state| ok(json!({"registrationState": state}));
    let replies = [
        refusal(409, failure::UNREGISTERED),
        state("Registering"),
        state("Registered"),
        ok(in_state("Succeeded")),
    ];
    let server = Server::start(replies).await;
    server.put().await.unwrap();
    assert!(
        server.heard()[2].starts_with("POST /subscriptions/s/providers/Microsoft.Network/register")
    );
}

#[tokio::test]
async fn an_unknown_subscription_is_not_an_empty_one() {
    let server = Server::start([
        refusal(404, "ResourceGroupNotFound"),
        refusal(404, "SubscriptionNotFound"),
    ])
    .await;
    let arm = server.client();
    assert_eq!(arm.get(&thing(), API).await, Ok(None));
    assert_eq!(
        arm.get(&thing(), API).await.unwrap_err().class(),
        ErrorClass::Permanent
    );
}

#[tokio::test]
async fn an_empty_page_is_not_the_last() {
    let server = Server::start([
        ok(json!({"value": [], "nextLink": "ORIGIN/2"})),
        ok(json!({"value": [7], "nextLink": null})),
    ])
    .await;
    assert_eq!(server.client().list(&thing(), API).await.unwrap(), [7]);
}

#[tokio::test]
async fn a_page_that_has_expired_is_not_an_empty_list() {
    let first = ok(json!({"value": [7], "nextLink": "ORIGIN/2"}));
    let server = Server::start([first, refusal(404, "NotFound")]).await;
    let error = server.client().list(&thing(), API).await.unwrap_err();
    assert_eq!(error.class(), ErrorClass::Uncertain);
}

#[tokio::test]
async fn calls_that_wait_for_one_token_share_its_refusal() {
    let server = Server::start([(401, vec![], json!({"error": "invalid_client"}))]).await;
    let arm = server.client_with(|endpoint| Source::Application {
        endpoint: endpoint.join("refusing").unwrap(),
        client: "app".into(),
        proof: ClientCredential::Secret("expired".into()),
    });
    let id = thing();
    for result in futures::future::join_all([(); 5].map(|()| arm.get(&id, API))).await {
        assert_eq!(result.unwrap_err().code(), Some("invalid_client"));
    }
    assert_eq!(server.heard().len(), 1);
}

#[tokio::test]
async fn the_token_follows_no_link_to_another_origin() {
    let elsewhere = Server::start([]).await;
    let server = Server::start([ok(json!({"value": [], "nextLink": elsewhere.origin}))]).await;
    assert_eq!(
        server
            .client()
            .list(&thing(), API)
            .await
            .unwrap_err()
            .class(),
        ErrorClass::Permanent
    );
    assert!(elsewhere.heard().is_empty());
}

#[tokio::test]
async fn a_refused_token_is_renewed_from_the_file_as_it_is_now() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let server = Server::start([
        ok(json!({})),
        refusal(401, "ExpiredAuthenticationToken"),
        ok(json!({})),
    ])
    .await;
    let proof = ClientCredential::TokenFile(file.path().into());
    let arm = server.client_with(|endpoint| Source::Application {
        endpoint,
        client: "app".into(),
        proof,
    });
    for assertion in ["first", "second"] {
        std::fs::write(&file, format!("{assertion}\n")).unwrap();
        arm.get(&thing(), API).await.unwrap();
    }
    let heard = server.heard();
    assert!(
        heard[0].ends_with("client_assertion=first")
            && heard[3].ends_with("client_assertion=second"),
        "{heard:?}"
    );
    assert!(
        heard[2].contains("Bearer t1") && heard[4].contains("Bearer t2"),
        "{heard:?}"
    );
}

#[tokio::test]
async fn a_managed_identity_asks_for_a_resource_and_not_a_scope() {
    let server = Server::start([ok(json!({}))]).await;
    let arm = server.client_with(|endpoint| Source::ManagedIdentity {
        endpoint,
        client: None,
    });
    arm.get(&thing(), API).await.unwrap();
    assert!(
        server.heard()[0]
            .starts_with("GET /token?api-version=2018-02-01&resource=https%3A%2F%2Farm ")
    );
}

/// The system's proxy is named in the environment, so the client runs in a process of its own.
#[tokio::test]
async fn a_managed_identitys_token_is_not_asked_for_through_the_systems_proxy() {
    const IS_CLIENT: &str = "KEELWRIGHT_TEST_BEHIND_PROXY";
    if std::env::var_os(IS_CLIENT).is_some() {
        let server = Server::start([]).await;
        let arm = server.client_with(|endpoint| Source::ManagedIdentity {
            endpoint,
            client: None,
        });
        arm.get(&thing(), API).await.unwrap();
        assert_eq!(server.heard().len(), 1);
        return;
    }
    let proxy = Server::start([ok(json!({}))]).await;
    let this_test = std::thread::current().name().unwrap().to_owned();
    let client = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &this_test])
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
        .envs(["HTTP_PROXY", "http_proxy", IS_CLIENT].map(|name| (name, proxy.origin.as_str())))
        .output();
    let client = client.await.unwrap();
    // The call that the token was for shows that the proxy is in use.
    let heard = proxy.heard();
    assert!(
        heard.len() == 1 && heard[0].contains("/things/a") && heard[0].contains("Bearer t1"),
        "{heard:?}"
    );
    assert!(client.status.success(), "{client:?}");
}

#[cfg(unix)]
#[tokio::test]
async fn the_cli_is_asked_for_the_subscriptions_token() {
    use std::os::unix::fs::PermissionsExt as _;

    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("az");
    std::fs::write(&program, "#!/bin/sh\necho \"{\\\"accessToken\\\": \\\"for-$8\\\", \\\"expires_on\\\": 4102444800}\"\n").unwrap();
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700)).unwrap();
    let server = Server::start([ok(json!({}))]).await;
    server
        .client_with(|_| Source::Cli {
            program,
            subscription: "s".into(),
        })
        .get(&thing(), API)
        .await
        .unwrap();
    assert!(
        server.heard()[0].contains("Bearer for-s"),
        "{:?}",
        server.heard()
    );
}
