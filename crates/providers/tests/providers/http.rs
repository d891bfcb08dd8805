//! The shared client, against a server on loopback.

use axum::Router;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::{any, get};
use keelwright_providers::http::{Http, Method, Reply, Trust, Url};
use keelwright_providers::{Connection, Error, ErrorClass, Pace, Transport};

/// The server plays a proxy too, so that no setting of this machine's sends a request elsewhere.
async fn serve(routes: Router) -> (Http, Url) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, routes).await });
    let transport = Transport {
        proxy: Some(address),
        trusted_roots: None,
    };
    let connection = Connection::default()
        .with_transport(transport)
        .with_pace(Pace::scaled(0.0, 1.0));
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
