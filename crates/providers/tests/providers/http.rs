//! The shared client, against a server on loopback.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::{any, get};
use keelwright_providers::http::{Http, Method, Reply, Trust, Url};
use keelwright_providers::{Connection, Error, ErrorClass, Pace, Transport};
use rustls::pki_types::PrivatePkcs8KeyDer;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader};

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

async fn skip_head(stream: &mut (impl AsyncBufRead + Unpin)) {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
    }
}

/// A proxy that answers each tunnel itself, and the digest of the certificate that it shows.
async fn serve_self_signed() -> (Connection, [u8; 32]) {
    let made = rcgen::generate_simple_self_signed(["unrelated.example".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let transport = Transport {
        proxy: listener.local_addr().ok(),
        trusted_roots: None,
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut tunnel = BufReader::new(stream);
            skip_head(&mut tunnel).await;
            tunnel.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            if let Ok(mut stream) = acceptor.accept(tunnel).await {
                skip_head(&mut stream).await;
                stream
                    .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
                    .await
                    .unwrap();
                stream.shutdown().await.unwrap();
            }
        }
    });
    (
        Connection::default().with_transport(transport),
        Sha256::digest(made.cert.der()).into(),
    )
}

#[tokio::test]
async fn a_fingerprint_admits_one_certificate() {
    let (connection, digest) = serve_self_signed().await;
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
