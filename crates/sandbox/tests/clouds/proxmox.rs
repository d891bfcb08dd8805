use std::time::Duration;

use hyper::ext::ReasonPhrase;
use keelwright_sandbox::Options;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::{Harness, NEVER};

const CLUSTER: &str = "
version: 1
name: lab
provider: {proxmox: {endpoint: 'https://pve1.example.com:8006', location: pve1}}
distribution: {k3s: {version: v1.34.10+k3s1}}
network: {cidr: 192.168.10.0/24, gateway: 192.168.10.1}
pools: [{name: control, role: controlPlane, count: 1, location: [pve2]}]
";

async fn datacenter(adjust: impl FnOnce(&mut Options)) -> Harness {
    let harness = Harness::with(adjust).await;
    harness.furnish(CLUSTER).await;
    harness
}

impl Harness {
    fn proxmox_request(&self, method: &str, path: &str, body: &Value) -> RequestBuilder {
        let token = format!(
            "PVEAPIToken={}",
            self.sandbox.variables()["PROXMOX_VE_API_TOKEN"]
        );
        self.request(
            method,
            &format!("https://pve1.example.com:8006/api2/json/{path}"),
            body,
        )
        .header("authorization", token)
    }

    async fn proxmox(&self, method: &str, path: &str, body: Value) -> Value {
        let response = self
            .proxmox_request(method, path, &body)
            .send()
            .await
            .unwrap();
        let mut reply: Value = response.json().await.unwrap();
        assert!(reply["message"].is_null(), "{reply}");
        reply["data"].take()
    }

    async fn exit_status(&self, upid: Value) -> String {
        let upid = upid.as_str().unwrap();
        let path = format!(
            "nodes/{}/tasks/{upid}/status",
            upid.split(':').nth(1).unwrap()
        );
        loop {
            if let Some(status) =
                self.proxmox("GET", &path, Value::Null).await["exitstatus"].as_str()
            {
                return status.to_owned();
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn task(&self, method: &str, path: &str, body: Value) -> String {
        self.exit_status(
            self.proxmox(method, &format!("nodes/pve1/{path}"), body)
                .await,
        )
        .await
    }
}

async fn refusal(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    let phrase = response.extensions().get::<ReasonPhrase>().unwrap();
    (
        response.status().as_u16(),
        String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
    )
}

fn vm(vmid: u32) -> Value {
    json!({"vmid": vmid, "name": format!("vm{vmid}"), "net0": "virtio,bridge=vmbr0", "scsi0": "local-lvm:8"})
}

#[tokio::test]
async fn errors_stand_in_the_status_line() {
    let harness = datacenter(|options| options.delay = NEVER).await;
    harness.proxmox("POST", "nodes/pve1/qemu", vm(100)).await;
    for (method, path, body, status, text) in [
        (
            "POST",
            "nodes/pve2/qemu",
            vm(100),
            500,
            "already exists on node 'pve1'",
        ),
        (
            "GET",
            "nodes/pve2/qemu/100/config",
            Value::Null,
            500,
            "does not exist",
        ),
        (
            "DELETE",
            "nodes/pve1/qemu/100",
            Value::Null,
            500,
            "VM is locked (create)",
        ),
        (
            "DELETE",
            "nodes/pve1/qemu/100",
            json!({"purge": 1}),
            501,
            "Unexpected content",
        ),
        (
            "DELETE",
            "nodes/pve1/qemu/100?purge=true",
            Value::Null,
            400,
            "Parameter verification failed",
        ),
        (
            "POST",
            "nodes/pve1/qemu",
            json!({"vmid": 101, "colour": "red"}),
            400,
            "Parameter verification failed",
        ),
        (
            "POST",
            "nodes/pve1/qemu",
            json!({"vmid": 101, "hostpci0": "01:00"}),
            500,
            "only root can set",
        ),
    ] {
        let seen = refusal(harness.proxmox_request(method, path, &body)).await;
        assert!(
            seen.0 == status && seen.1.contains(text),
            "{method} {path}: {seen:?}"
        );
    }
}

#[tokio::test]
async fn a_vm_takes_its_own_disks_along_and_leaves_another_ids() {
    let harness = datacenter(|_| {}).await;
    let borrowed = json!({"vmid": 900, "filename": "vm-900-data", "size": "5G"});
    let mut order = vm(100);
    order["scsi1"] = "local-lvm:5".into();
    order["scsi2"] = harness
        .proxmox("POST", "nodes/pve1/storage/local-lvm/content", borrowed)
        .await;
    assert_eq!(harness.task("POST", "qemu", order).await, "OK");
    assert_eq!(
        harness.listed().await,
        [
            "machine vm100",
            "volume vm-100-disk-1",
            "volume vm-900-data"
        ]
    );
    assert_eq!(harness.task("DELETE", "qemu/100", Value::Null).await, "OK");
    assert_eq!(harness.listed().await, ["volume vm-900-data"]);
}

#[tokio::test]
async fn tasks_fail_after_a_200_and_free_their_id() {
    let harness = datacenter(|_| {}).await;
    let download =
        json!({"url": "https://images.example.com/os.img", "content": "iso", "filename": "os.img"});
    assert_eq!(
        harness
            .task("POST", "storage/local/download-url", download.clone())
            .await,
        "OK"
    );
    assert!(
        harness
            .task("POST", "storage/local/download-url", download)
            .await
            .contains("refusing to override")
    );
    let mut order = vm(100);
    order["scsi0"] = "local-lvm:0,import-from=local:iso/os.img".into();
    assert!(
        harness
            .task("POST", "qemu", order)
            .await
            .contains("wrong type 'iso'")
    );
    assert_eq!(
        harness.proxmox("GET", "cluster/nextid", Value::Null).await,
        "100"
    );
}

#[tokio::test]
async fn parallel_allocations_on_one_storage_time_out() {
    let harness =
        datacenter(|options| (options.delay, options.speed) = (Duration::from_millis(300), 20.0))
            .await;
    let tasks = (100..110).map(|vmid| harness.task("POST", "qemu", vm(vmid)));
    let outcomes = futures::future::join_all(tasks).await;
    assert!(outcomes.iter().any(|outcome| outcome == "OK"));
    assert!(
        outcomes
            .iter()
            .any(|outcome| outcome.contains("pve-storage-local-lvm' - got timeout")),
        "{outcomes:?}"
    );
}

#[tokio::test]
async fn changes_to_a_running_vm_look_applied_and_are_pending() {
    let harness = datacenter(|_| {}).await;
    harness.task("POST", "qemu", vm(100)).await;
    assert_eq!(
        harness
            .task("POST", "qemu/100/status/start", Value::Null)
            .await,
        "OK"
    );
    let config = "nodes/pve1/qemu/100/config";
    let before = harness.proxmox("GET", config, Value::Null).await;
    harness
        .proxmox(
            "PUT",
            config,
            json!({"cores": 4, "net0": "virtio,bridge=vmbr0", "tags": "B,a"}),
        )
        .await;

    let after = harness.proxmox("GET", config, Value::Null).await;
    assert_eq!(
        (&after["cores"], &after["tags"]),
        (&json!(4), &json!("a;b"))
    );
    assert_ne!(after["net0"], before["net0"]);
    let current = format!("{config}?current=1");
    assert!(harness.proxmox("GET", &current, Value::Null).await["cores"].is_null());
    harness
        .task("POST", "qemu/100/status/reboot", Value::Null)
        .await;
    assert_eq!(
        harness.proxmox("GET", &current, Value::Null).await["cores"],
        4
    );

    let stale = json!({"cores": 2, "digest": before["digest"]});
    assert!(
        refusal(harness.proxmox_request("PUT", config, &stale))
            .await
            .1
            .contains("checksum mismatch")
    );
}

#[tokio::test]
async fn a_withheld_privilege_is_neither_listed_nor_usable() {
    let harness =
        datacenter(|options| options.faults.withheld_privileges = vec!["VM.Allocate".into()]).await;
    let granted = &harness
        .proxmox("GET", "access/permissions", Value::Null)
        .await["/vms"];
    assert!(granted["VM.Allocate"].is_null() && granted["VM.Audit"] == 1);
    assert_eq!(
        refusal(harness.proxmox_request("POST", "nodes/pve1/qemu", &vm(100)))
            .await
            .0,
        403
    );
}
