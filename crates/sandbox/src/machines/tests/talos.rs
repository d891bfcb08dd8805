use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tonic::{Code, Status};

use super::{Authority, Bench, Image, JsonExt, Machine, ViolationKind, machine};
use crate::machines::text::encode_base64;

/// `graceful: false, reboot: true, system_partitions_to_wipe: [{label: "EPHEMERAL", wipe: true}]`
const RESET_DATA: &[u8] = b"\x10\x01\x1a\x0d\x0a\x09EPHEMERAL\x10\x01";

struct Talos {
    bench: Bench,
    authority: Authority,
}

/// A message with one length-delimited field, encoded by hand to stay apart from the server's.
fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    let mut message = vec![(tag << 3) | 2];
    prost::encode_length_delimiter(bytes.len(), &mut message).unwrap();
    [&message, bytes].concat()
}

impl Talos {
    async fn with_nodes(roles: &[&str]) -> Self {
        let mut talos = Self {
            bench: Bench::new(),
            authority: Authority::generate("talos").unwrap(),
        };
        for (number, role) in (1..).zip(roles) {
            let image = Image::Url(
                "https://factory.talos.dev/image/abc/v1.12.6/nocloud-amd64.raw.xz".into(),
            );
            talos
                .bench
                .add(Machine {
                    image,
                    user_data: talos.config(role).to_string(),
                    ..machine(number)
                })
                .await;
        }
        talos
    }

    fn config(&self, role: &str) -> serde_json::Value {
        let key = if role == "worker" {
            ""
        } else {
            &self.authority.key
        };
        let ca =
            json!({"crt": encode_base64(&self.authority.certificate), "key": encode_base64(key)});
        let etcd = (role != "worker").then(|| json!({"ca": ca}));
        json!({
            "version": "v1alpha1",
            "machine": {"type": role, "token": "m", "ca": ca, "kubelet": {"image": "kubelet:v1.34.3"}},
            "cluster": {
                "token": "k", "ca": ca, "etcd": etcd, "apiServer": {"image": "kube-apiserver:v1.34.3"},
                "controlPlane": {"endpoint": "https://10.0.0.1:6443"},
            },
        })
    }

    /// Calls a node by way of the first one, and returns the first message of the reply.
    async fn call(&self, number: u8, method: &str, message: &[u8]) -> Result<Vec<u8>, Status> {
        let stream = self
            .bench
            .tls(
                (1, 50000),
                (&self.authority, "10.0.0.1"),
                Some((&self.authority, "os:admin")),
            )
            .await?;
        let (mut sender, driver) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
                .await
                .unwrap();
        tokio::spawn(driver);
        let framed = [
            &[0],
            &u32::try_from(message.len()).unwrap().to_be_bytes()[..],
            message,
        ]
        .concat();
        let request = http::Request::post(format!("https://n1/machine.MachineService/{method}"))
            .header("node", format!("10.0.0.{number}"));
        let response = sender
            .send_request(request.body(Full::new(Bytes::from(framed))).unwrap())
            .await
            .unwrap();
        let body = response.collect().await.unwrap();
        let status = Status::from_header_map(body.trailers().unwrap()).unwrap();
        if status.code() == Code::Ok {
            Ok(body.to_bytes()[5..].to_vec())
        } else {
            Err(status)
        }
    }

    async fn refusal(&self, number: u8, method: &str, message: &[u8]) -> Code {
        self.call(number, method, message).await.unwrap_err().code()
    }
}

#[tokio::test]
async fn one_bootstrap_brings_up_every_node() {
    let talos =
        Talos::with_nodes(&["controlplane", "controlplane", "controlplane", "worker"]).await;
    assert_eq!(
        talos.refusal(4, "Bootstrap", b"").await,
        Code::FailedPrecondition
    );
    talos.call(1, "Bootstrap", b"").await.unwrap();
    assert_eq!(
        talos.refusal(2, "Bootstrap", b"").await,
        Code::AlreadyExists
    );
    assert_eq!(
        talos.refusal(4, "EtcdMemberList", b"").await,
        Code::Unimplemented
    );
    assert_eq!(talos.bench.ready_nodes(), ["n1", "n2", "n3", "n4"]);
    assert_eq!(talos.bench.control_planes(), ["n1", "n2", "n3"]);

    talos
        .call(
            1,
            "Upgrade",
            &field(1, b"factory.talos.dev/nocloud-installer/def:v1.13.0"),
        )
        .await
        .unwrap();
    let version = talos.call(1, "Version", b"").await.unwrap();
    assert!(String::from_utf8_lossy(&version).contains("v1.13.0"));
    assert_eq!(talos.bench.violations(), []);

    talos.call(3, "Reset", RESET_DATA).await.unwrap();
    talos.call(3, "Bootstrap", b"").await.unwrap();
    assert!(
        talos
            .bench
            .violations()
            .contains(&ViolationKind::SecondFounder)
    );
}

#[tokio::test]
async fn a_configuration_is_judged_before_it_takes_effect() {
    let talos = Talos::with_nodes(&["controlplane", "worker"]).await;
    talos.call(1, "Bootstrap", b"").await.unwrap();
    let without_reboot = |path: &[&str], value: &str| {
        let mut config = talos.config("worker");
        config.set(path, value);
        [
            field(1, config.to_string().as_bytes()),
            b"\x20\x02".to_vec(),
        ]
        .concat()
    };
    let wrong: [(&[&str], &str); 6] = [
        (&["machine", "kubelet", "extraConfig", "cgroupRoot"], "/own"),
        (&["cluster", "etcd", "image"], "not for workers"),
        (&["machine", "kubelet", "image"], "kubelet:v1.40.0"),
        (&["machine", "ca", "key"], "a2V5"),
        (&["machine", "env", "A"], "needs a reboot"),
        (&["mashine"], "misspelt"),
    ];
    for (path, value) in wrong {
        assert_eq!(
            talos
                .refusal(2, "ApplyConfiguration", &without_reboot(path, value))
                .await,
            Code::InvalidArgument,
            "{value}"
        );
    }
    talos
        .call(
            2,
            "ApplyConfiguration",
            &without_reboot(&["machine", "kubelet", "image"], "kubelet:v1.34.4"),
        )
        .await
        .unwrap();
    assert_eq!(
        talos.bench.get("/api/v1/nodes/n2")["status"]["nodeInfo"]["kubeletVersion"],
        "v1.34.4"
    );
}

#[tokio::test]
async fn a_snapshot_restores_objects_and_the_other_members_join_again() {
    let talos = Talos::with_nodes(&["controlplane"; 3]).await;
    talos.call(1, "Bootstrap", b"").await.unwrap();
    talos.bench.call(
        "POST",
        "/api/v1/namespaces",
        json!({"metadata": {"name": "kept"}}),
    );
    let data = talos.call(1, "EtcdSnapshot", b"").await.unwrap();
    for number in 1..=3 {
        talos.call(number, "Reset", RESET_DATA).await.unwrap();
    }
    talos.call(1, "EtcdRecover", &data).await.unwrap();
    talos.call(1, "Bootstrap", b"\x08\x01").await.unwrap();
    assert_eq!(
        talos.bench.get("/api/v1/namespaces/kept")["kind"],
        "Namespace"
    );
    assert_eq!(talos.bench.ready_nodes(), ["n1", "n2", "n3"]);
    assert_eq!(talos.bench.violations(), []);
}
