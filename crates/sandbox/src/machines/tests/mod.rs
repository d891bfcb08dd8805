//! The machines, driven the way that a cloud and an operator drive them.

mod k3s;
mod kubeadm;
mod kubernetes;
mod linux;
mod network;
mod openshift;
mod talos;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tokio_rustls::client::TlsStream;

use super::text::JsonExt;
use super::tls::Authority;
use super::{
    Backend, Image, Interface, Machine, Network, Simulated, Stream, ViolationKind, World,
    linux as guest,
};

const NETWORK: &str = "private";

/// A cloud with one private network, in which the operator sits.
struct Bench {
    machines: Simulated,
    world: World,
    dir: TempDir,
}

fn address(number: u8) -> IpAddr {
    IpAddr::from([10, 0, 0, number])
}

/// The machine `nNUMBER` at 10.0.0.NUMBER.
fn machine(number: u8) -> Machine {
    Machine {
        id: format!("id-{}", fastrand::u64(..)),
        name: format!("n{number}"),
        running: true,
        image: Image::Stock("ubuntu-24.04".into()),
        interfaces: vec![Interface {
            network: NETWORK.into(),
            mac: format!("02:00:00:00:00:{number:02x}"),
            addresses: vec![address(number)],
        }],
        ..Machine::default()
    }
}

impl Bench {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let network = Network {
            id: NETWORK.into(),
            operator_inside: true,
            ..Network::default()
        };
        let world = World {
            networks: vec![network],
            ..World::default()
        };
        Self {
            machines: Simulated::open(dir.path(), Duration::ZERO).unwrap(),
            world,
            dir,
        }
    }

    async fn change(&mut self, edit: impl FnOnce(&mut World)) {
        edit(&mut self.world);
        self.machines.reconcile(&self.world).await.unwrap();
    }

    async fn add(&mut self, machine: Machine) {
        self.change(|world| world.machines.push(machine)).await;
    }

    async fn destroy(&mut self, name: &str) {
        self.change(|world| world.machines.retain(|machine| machine.name != name))
            .await;
    }

    async fn lose(&mut self, name: &str) {
        self.machines.expect_loss(self.id(name));
        self.destroy(name).await;
    }

    fn id(&self, name: &str) -> &str {
        &self
            .world
            .machines
            .iter()
            .find(|machine| machine.name == name)
            .unwrap()
            .id
    }

    fn reopen(&mut self) {
        self.machines = Simulated::open(self.dir.path(), Duration::ZERO).unwrap();
    }

    #[track_caller]
    fn run(&self, name: &str, command: &str) -> String {
        self.machines.run(name, command).unwrap()
    }

    #[track_caller]
    fn refusal(&self, name: &str, command: &str) -> String {
        self.machines.run(name, command).unwrap_err().to_string()
    }

    fn write(&self, name: &str, path: &str, content: impl Into<Vec<u8>>) {
        let line = format!("install -D -m 0600 /dev/stdin {path}");
        let outcome = self
            .machines
            .step(|state| guest::execute(state, self.id(name), "root", &line, content.into()));
        assert_eq!(outcome.unwrap().stderr, "");
    }

    fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.machines.kubernetes(method, path, &body).unwrap()
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let (status, body) = self.call("GET", path, Value::Null);
        assert_eq!(status, 200, "{body}");
        body
    }

    fn ready_nodes(&self) -> Vec<String> {
        let nodes = self.get("/api/v1/nodes");
        let ready = nodes["items"]
            .items()
            .iter()
            .filter(|node| node["status"]["conditions"][0]["status"] == "True");
        ready
            .map(|node| node["metadata"]["name"].text().to_owned())
            .collect()
    }

    fn control_planes(&self) -> Vec<String> {
        let nodes = self.get("/api/v1/nodes?labelSelector=node-role.kubernetes.io/control-plane");
        let names = nodes["items"].items().iter();
        names
            .map(|node| node["metadata"]["name"].text().to_owned())
            .collect()
    }

    fn violations(&self) -> Vec<ViolationKind> {
        self.machines
            .violations()
            .into_iter()
            .map(|violation| violation.kind)
            .collect()
    }

    /// Trusts `authority`, expects `name`, and shows a certificate of `group` that `signer` signed.
    async fn tls(
        &self,
        (number, port): (u8, u16),
        (authority, name): (&Authority, &str),
        client: Option<(&Authority, &str)>,
    ) -> std::io::Result<TlsStream<Box<dyn Stream>>> {
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add(
                pem::parse(&authority.certificate)
                    .unwrap()
                    .into_contents()
                    .into(),
            )
            .unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match client {
            None => builder.with_no_client_auth(),
            Some((signer, group)) => {
                let (certificate, key) = signer.issue_client("user", group).unwrap();
                let der = |text| pem::parse(text).unwrap().into_contents();
                builder
                    .with_client_auth_cert(
                        vec![der(certificate).into()],
                        der(key).try_into().unwrap(),
                    )
                    .unwrap()
            }
        };
        let stream = self
            .machines
            .connect(&address(number).to_string(), port)
            .await?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        connector
            .connect(name.to_owned().try_into().unwrap(), stream)
            .await
    }
}
