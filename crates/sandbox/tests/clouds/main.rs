//! The simulated clouds as a client meets them, through the proxy.

#![cfg(test)]

mod azure;
mod hetzner;
mod proxmox;
mod root;

use std::time::Duration;

use keelwright_model::Cluster;
use keelwright_sandbox::{Options, Sandbox};
use reqwest::{Certificate, Client, Proxy, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;

/// Long enough that nothing ends during a test.
const NEVER: Duration = Duration::from_secs(3600);

struct Harness {
    sandbox: Sandbox,
    client: Client,
    folder: TempDir,
}

impl Harness {
    async fn new() -> Self {
        Self::with(|_| {}).await
    }

    async fn with(adjust: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        adjust(&mut options);
        Self::open(TempDir::new().unwrap(), options).await
    }

    async fn open(folder: TempDir, options: Options) -> Self {
        let sandbox = Sandbox::open(folder.path(), options).await.unwrap();
        let client = Client::builder()
            .proxy(Proxy::all(format!("http://{}", sandbox.proxy())).unwrap())
            .tls_certs_only([Certificate::from_pem(sandbox.ca_pem().as_bytes()).unwrap()])
            .build()
            .unwrap();
        Self {
            sandbox,
            client,
            folder,
        }
    }

    async fn furnish(&self, file: &str) {
        self.sandbox
            .furnish(&Cluster::from_yaml(file).unwrap())
            .await
            .unwrap();
    }

    /// A request with a JSON body, unless that is null.
    fn request(&self, method: &str, url: &str, body: &Value) -> RequestBuilder {
        let request = self.client.request(method.parse().unwrap(), url);
        if body.is_null() {
            request
        } else {
            request.json(body)
        }
    }

    async fn listed(&self) -> Vec<String> {
        let resources = self.sandbox.resources().await.unwrap();
        resources
            .iter()
            .map(|resource| format!("{} {}", resource.kind, resource.name))
            .collect()
    }
}
