//! The shared client, against a server on loopback.

use axum::Router;
use axum::body::Body;
use axum::http::{StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::{any, get};
use keelwright_providers::http::{Http, Method, Reply, Trust, Url};
use keelwright_providers::{Connection, Error, ErrorClass, Pace, Transport};
use sha2::{Digest, Sha256};

use crate::tunnels;

async fn serve(routes: Router) -> (Http, Url) {
    serve_at(Pace::scaled(0.0, 1.0), routes).await
}

/// The server plays a proxy too, so that no setting of this machine's sends a request elsewhere.
async fn serve_at(pace: Pace, routes: Router) -> (Http, Url) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, routes).await });
    let transport = Transport::through(address);
    let connection = Connection::default()
        .with_transport(transport)
        .with_pace(pace);
    (
        Http::new(&connection, Trust::Fingerprint([0; 32])).unwrap(),
        format!("http://{address}/").parse().unwrap(),
    )
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let routes = Router::new().route("/", get(Redirect::temporary("/elsewhere")));
    let (http, url) = serve(routes).await;
    let reply = http
        .send(http.request(Method::GET, url).bearer_auth("secret"))
        .await
        .unwrap();
    assert_eq!((reply.status.as_u16(), http.requests()), (307, 1));
}

#[tokio::test]
async fn an_uncertain_read_is_repeated_and_an_uncertain_write_is_not() {
    let (http, url) = serve(Router::new().route("/", any(StatusCode::BAD_GATEWAY))).await;
    let judge = |reply: Reply| Err::<(), _>(Error::new(reply.class(), "no"));
    let error = http
        .call(|| http.request(Method::POST, url.clone()), judge)
        .await
        .unwrap_err();
    assert_eq!((error.class(), http.requests()), (ErrorClass::Uncertain, 1));
    http.call(|| http.request(Method::GET, url.clone()), judge)
        .await
        .unwrap_err();
    assert_eq!(http.requests(), 1 + 8);
}

#[tokio::test]
async fn an_oversized_reply_is_refused_without_showing_the_query() {
    let (http, url) = serve(Router::new().route("/", get(async || vec![0_u8; 33 << 20]))).await;
    let request = http.request(Method::GET, url).query(&[("sig", "secret")]);
    let error = http.send(request).await.err().unwrap();
    assert_eq!(
        error.to_string(),
        "GET 127.0.0.1/: the reply exceeds 32 MiB"
    );
}

#[tokio::test]
async fn a_reply_that_never_begins_or_never_ends_is_given_up_on() {
    let endless = || Body::from_stream(futures::stream::pending::<std::io::Result<String>>());
    let routes = Router::new()
        .route("/head", get(std::future::pending::<()>))
        .route("/body", get(async move || endless()));
    let (http, url) = serve_at(Pace::scaled(0.0, 0.001), routes).await;
    for part in ["head", "body"] {
        let request = http.request(Method::GET, url.join(part).unwrap());
        let error = http.send(request).await.err().unwrap();
        assert!(
            error
                .message()
                .starts_with(&format!("GET 127.0.0.1/{part}: ")),
            "{error}"
        );
        assert_ne!(error.class(), ErrorClass::Permanent);
    }
}

#[tokio::test]
async fn the_pause_that_a_reply_asks_for_is_taken_over_within_reason() {
    let ask = async |uri: Uri| {
        (
            StatusCode::BAD_GATEWAY,
            [("retry-after", uri.path()[1..].to_owned())],
        )
    };
    let (http, url) = serve(Router::new().fallback(ask)).await;
    for (asked, expected) in [("7", Some(7)), ("86400", Some(600)), ("soon", None)] {
        let request = || http.request(Method::POST, url.join(asked).unwrap());
        let judge = |reply: Reply| Err::<(), _>(Error::new(reply.class(), "no"));
        let error = http.call(request, judge).await.unwrap_err();
        assert_eq!(error.retry_after().map(|it| it.as_secs()), expected);
    }
}

#[tokio::test]
async fn a_fingerprint_admits_one_certificate() {
    let routes = Router::new().route("/", get(StatusCode::NO_CONTENT));
    let (proxy, certificate) = tunnels::serve(&["unrelated.example"], routes).await;
    let connection = Connection::default().with_transport(Transport::through(proxy));
    let digest = Sha256::digest(certificate.der()).into();
    for (pin, expected) in [([0; 32], Err(ErrorClass::Permanent)), (digest, Ok(204))] {
        let http = Http::new(&connection, Trust::Fingerprint(pin)).unwrap();
        let reply = http
            .send(http.request(Method::GET, "https://pve.example/".parse().unwrap()))
            .await;
        assert_eq!(
            reply.map(|it| it.status.as_u16()).map_err(|it| it.class()),
            expected
        );
    }
}
