//! Talos in VMs on the host `pve1`, with the storages `local` and `local-lvm` and the bridge `vmbr0`.

use std::path::Path;

use keelwright_sandbox::{Sandbox, Service};
use serde_json::{Value, json};

use super::talos::{Generator, document, stream};
use super::{Foreign, KUBERNETES, Node, TALOS, call, on_the_lan, save, yaml};

const VIP: &str = "192.168.10.20";
const GATEWAY: &str = "192.168.10.1";

/// Terraform with `bpg/proxmox` and `siderolabs/talos`. Addresses and host names come from Proxmox's
/// cloud-init drive, and the secrets are in no file.
pub async fn talos_by_terraform(sandbox: &Sandbox, folder: &Path) -> Foreign {
    let nodes = on_the_lan(
        ["talos-cp-1", "talos-cp-2", "talos-cp-3", "talos-worker-1"],
        21,
    );
    let schematic = download(sandbox, "import", "nocloud-amd64.qcow2").await;
    let generator = Generator::new(
        "lab",
        VIP,
        format!("factory.talos.dev/nocloud-installer/{schematic}:{TALOS}"),
    );
    let mut listed = String::new();
    for (node, vmid) in nodes.iter().zip(800..) {
        let options = json!({
            "description": "Managed by Terraform", "tags": "talos;terraform", "boot": "order=scsi0",
            "scsi0": "local-lvm:0,import-from=local:import/nocloud-amd64.qcow2,discard=on,iothread=1",
            "net0": "virtio,bridge=vmbr0", "ide2": "local-lvm:cloudinit,media=cdrom",
            "ipconfig0": format!("gw={GATEWAY},ip={}/24", node.address), "nameserver": GATEWAY,
        });
        create_vm(sandbox, node, vmid, options).await;
        let size = json!({"disk": "scsi0", "size": "40G"});
        on_the_host(sandbox, "PUT", &format!("qemu/{vmid}/resize"), size).await;
        start(sandbox, vmid).await;

        let mut config = generator.config(node);
        if node.is_control_plane {
            config["machine"]["network"] =
                json!({"interfaces": [{"interface": "eth0", "vip": {"ip": VIP}}]});
        }
        let role = config["machine"]["type"].clone();
        let text = stream(&[
            config,
            document("HostnameConfig", json!({"auto": "stable"})),
        ]);
        sandbox
            .machines()
            .unwrap()
            .apply_config(&node.name, &text)
            .unwrap();
        let Node { name, address, .. } = node;
        listed += &format!(
            "  {{ name = \"{name}\", role = {role}, networks = [{{ ip = \"{address}/24\" }}] }},\n"
        );
    }
    bootstrap(sandbox, &nodes);
    let variables = format!(
        r#"cluster_name               = "{}"
proxmox_node               = "pve1"
control_plane_vip          = "{VIP}"
cni_name                   = "flannel"
dns_servers                = ["{GATEWAY}"]
talos_version              = "{TALOS}"
kubernetes_version         = "{KUBERNETES}"
talos_factory_schematic_id = "{schematic}"

nodes = [
{listed}]
"#,
        generator.name
    );
    Foreign {
        source: save(folder, "terraform.tfvars", &variables),
        key: save(folder, "talosconfig", &generator.talosconfig(&nodes)),
        known_hosts: None,
        nodes,
    }
}

/// talhelper, on VMs that were made by hand and installed from the ISO. `talsecret.yaml` lies beside
/// the source.
pub async fn talhelper(sandbox: &Sandbox, folder: &Path) -> Foreign {
    let nodes = on_the_lan(["kmaster1", "kmaster2", "kmaster3", "kworker1"], 21);
    let schematic = download(sandbox, "iso", "metal-amd64.iso").await;
    let installer = format!("factory.talos.dev/metal-installer/{schematic}");
    let generator = Generator::new("home", VIP, format!("{installer}:{TALOS}"));
    let mut listed = Vec::new();
    for (node, vmid) in nodes.iter().zip(100..) {
        let (mac, address) = (
            format!("bc:24:11:7a:00:{vmid:02x}"),
            format!("{}/24", node.address),
        );
        let options = json!({
            "boot": "order=scsi0;ide2;net0", "scsi0": "local-lvm:40,iothread=1",
            "ide2": "local:iso/metal-amd64.iso,media=cdrom", "net0": format!("virtio={mac},bridge=vmbr0,firewall=1"),
        });
        create_vm(sandbox, node, vmid, options).await;
        start(sandbox, vmid).await;

        let mut interface = json!({
            "deviceSelector": {"hardwareAddr": mac}, "addresses": [address],
            "routes": [{"network": "0.0.0.0/0", "gateway": GATEWAY}],
        });
        let (link, selector) = (
            "ethSel0",
            format!("glob(\"{mac}\", mac(link.hardware_addr))"),
        );
        let mut documents = vec![
            generator.config(node),
            document(
                "HostnameConfig",
                json!({"auto": "off", "hostname": node.name}),
            ),
            document(
                "ResolverConfig",
                json!({"nameservers": [{"address": GATEWAY}]}),
            ),
            document(
                "LinkAliasConfig",
                json!({"name": link, "selector": {"match": selector}}),
            ),
            document(
                "LinkConfig",
                json!({"name": link, "addresses": [{"address": address}], "routes": [{"gateway": GATEWAY}]}),
            ),
        ];
        if node.is_control_plane {
            interface["vip"] = json!({"ip": VIP});
            documents.push(document(
                "Layer2VIPConfig",
                json!({"name": VIP, "link": link}),
            ));
        }
        let text = stream(&documents);
        save(
            folder,
            &format!("clusterconfig/{}-{}.yaml", generator.name, node.name),
            &text,
        );
        sandbox
            .machines()
            .unwrap()
            .apply_config(&node.name, &text)
            .unwrap();
        listed.push(json!({
            "hostname": node.name, "ipAddress": node.address, "controlPlane": node.is_control_plane,
            "installDisk": "/dev/sda", "talosImageURL": installer, "nameservers": [GATEWAY], "networkInterfaces": [interface],
        }));
    }
    bootstrap(sandbox, &nodes);
    save(folder, "talsecret.yaml", &yaml(&generator.secrets));
    let talconfig = json!({
        "clusterName": generator.name, "talosVersion": TALOS, "kubernetesVersion": KUBERNETES,
        "endpoint": format!("https://{VIP}:6443"), "nodes": listed,
    });
    Foreign {
        source: save(folder, "talconfig.yaml", &yaml(&talconfig)),
        key: save(
            folder,
            "clusterconfig/talosconfig",
            &generator.talosconfig(&nodes),
        ),
        known_hosts: None,
        nodes,
    }
}

async fn on_the_host(sandbox: &Sandbox, method: &str, path: &str, body: Value) {
    let path = format!("/api2/json/nodes/pve1/{path}");
    let task = call(sandbox, Service::Proxmox, method, &path, body).await;
    let path = format!(
        "/api2/json/nodes/pve1/tasks/{}/status",
        task["data"].as_str().unwrap()
    );
    let status = call(sandbox, Service::Proxmox, "GET", &path, Value::Null).await;
    assert_eq!(status["data"]["exitstatus"], "OK", "{path}");
}

/// Fetches an image with the guest agent from the factory, and returns its schematic's id.
async fn download(sandbox: &Sandbox, content: &str, file: &str) -> String {
    let schematic = json!({"customization": {"systemExtensions": {"officialExtensions": ["siderolabs/qemu-guest-agent"]}}});
    let reply = call(sandbox, Service::Factory, "POST", "/schematics", schematic).await;
    let id = reply["id"].as_str().unwrap();
    let url = format!("https://factory.talos.dev/image/{id}/{TALOS}/{file}");
    let order = json!({"content": content, "filename": file, "url": url});
    on_the_host(sandbox, "POST", "storage/local/download-url", order).await;
    id.to_owned()
}

async fn create_vm(sandbox: &Sandbox, node: &Node, vmid: u32, options: Value) {
    let mut vm = json!({
        "vmid": vmid, "name": node.name, "onboot": 1, "agent": "enabled=1", "ostype": "l26",
        "cpu": "x86-64-v2-AES", "cores": 2, "memory": 4096, "scsihw": "virtio-scsi-single",
    });
    if let Value::Object(options) = options {
        vm.as_object_mut().unwrap().extend(options);
    }
    on_the_host(sandbox, "POST", "qemu", vm).await;
}

async fn start(sandbox: &Sandbox, vmid: u32) {
    on_the_host(
        sandbox,
        "POST",
        &format!("qemu/{vmid}/status/start"),
        json!({}),
    )
    .await;
}

fn bootstrap(sandbox: &Sandbox, nodes: &[Node]) {
    let founder = nodes.first().unwrap();
    sandbox
        .machines()
        .unwrap()
        .bootstrap(&founder.name)
        .unwrap();
}
