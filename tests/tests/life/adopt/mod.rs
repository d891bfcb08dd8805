//! Clusters that other tools made are taken over, and then live like any other.

use std::collections::BTreeMap;

use keelwright_import::{Format, Options};
use keelwright_lifecycle::{Adoption, Error, Intent, Supervision};
use keelwright_model::{ProviderKind, STARTER_K3S, STARTER_KUBERNETES, STARTER_TALOS, Source};
use keelwright_sandbox::Service;
use keelwright_tests::foreign::{self, Foreign};
use keelwright_tests::{Trial, listed};
use serde_json::{Value, json};

/// Lays out a tool's cluster, imports its file, and gives the trial its owner's access.
macro_rules! found {
    ($layout:ident, $format:expr) => {{
        let mut trial = Trial::new(Value::Null).await;
        let old = Box::pin(foreign::$layout(&trial.sandbox, &trial.path("old"))).await;
        prepare(&mut trial, &old, $format);
        (trial, old)
    }};
}

mod own_settings;
mod refusals;
mod undoing;

fn prepare(trial: &mut Trial, old: &Foreign, format: Option<Format>) {
    let mut options = Options::default();
    options.endpoint = Some("https://pve1.example.com:8006".into());
    let mut text = std::fs::read_to_string(&old.source).unwrap();
    for file in format.into_iter().flat_map(|it| {
        keelwright_import::import(it, &old.source, &options)
            .unwrap()
            .files
    }) {
        std::fs::create_dir_all(trial.path(&file.path).parent().unwrap()).unwrap();
        std::fs::write(trial.path(&file.path), &file.text).unwrap();
        if file.path == "cluster.yaml" {
            text = file.text;
        }
    }
    trial.file = Source::new(text).value().unwrap();
    if trial.file["distribution"]["talos"].is_object() {
        trial
            .variables
            .insert("TALOSCONFIG".into(), old.key.display().to_string());
    } else if format.is_some() {
        // Without a file of them, its owner has logged in to the first control plane once.
        let known_hosts = old.known_hosts.clone().unwrap_or_else(|| {
            let key = trial
                .machines()
                .run(&old.nodes[0].name, "cat /etc/ssh/ssh_host_ed25519_key")
                .unwrap();
            let key = ssh_key::PrivateKey::from_openssh(key)
                .unwrap()
                .public_key()
                .to_openssh()
                .unwrap();
            std::fs::write(
                trial.path("known_hosts"),
                format!("{} {key}\n", old.nodes[0].public.unwrap()),
            )
            .unwrap();
            trial.path("known_hosts")
        });
        for (variable, path) in [("IDENTITY", &old.key), ("KNOWN_HOSTS", &known_hosts)] {
            trial.variables.insert(
                format!("KEELWRIGHT_SSH_{variable}"),
                path.display().to_string(),
            );
        }
    }
}

async fn find(trial: &Trial) -> Result<Adoption, Error> {
    let project = trial.project()?;
    if project.cluster().provider_kind() == ProviderKind::Proxmox {
        trial.sandbox.furnish(project.cluster()).await.unwrap();
    }
    Adoption::find(project, trial.connection(), Supervision::default()).await
}

fn incarnations(trial: &Trial, old: &Foreign) -> Vec<String> {
    old.nodes
        .iter()
        .map(|it| trial.machines().incarnation(&it.name).unwrap())
        .collect()
}

fn writes(trial: &Trial) -> usize {
    trial
        .sandbox
        .requests()
        .unwrap()
        .iter()
        .filter(|it| it.write)
        .count()
}

/// Adopts, and checks all that an adoption promises. From then on the owner's own access is gone.
async fn adopt(trial: &mut Trial, old: &Foreign) -> Adoption {
    let (before, written) = (incarnations(trial, old), writes(trial));
    let adoption = find(trial).await.map_err(|it| it.to_string()).unwrap();
    assert_eq!(writes(trial), written);
    assert!(!trial.path("cluster.lock").exists());
    Box::pin(adoption.execute())
        .await
        .map_err(|it| it.to_string())
        .unwrap();
    trial.variables.clear();

    assert_eq!(trial.plan().await.changes, []);
    assert_eq!(incarnations(trial, old), before);
    let addresses = BTreeMap::from_iter(
        old.nodes
            .iter()
            .map(|it| (it.name.clone(), vec![it.address])),
    );
    assert_eq!(trial.addresses(), addresses);
    trial.assert_healthy().await;
    trial.assert_unharmed().await;
    adoption
}

/// A pool gains a node, with no other restarted. Then all are upgraded, a control plane is
/// repaired, and the pool loses a node again.
async fn live_on(trial: &mut Trial, old: &Foreign) {
    let (before, workers) = (incarnations(trial, old), trial.file["pools"][1].clone());
    match workers["count"].as_u64() {
        Some(count) => trial.file["pools"][1]["count"] = json!(count + 1),
        None => trial.file["pools"][1]["nodes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "new", "addresses": "192.168.10.40"})),
    }
    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(incarnations(trial, old), before);

    let version = match trial.file["distribution"]
        .as_object_mut()
        .unwrap()
        .iter_mut()
        .next()
        .unwrap()
    {
        (kind, settings) if kind == "talos" => {
            (settings["version"], settings["kubernetes"]) =
                (json!(STARTER_TALOS), json!(STARTER_KUBERNETES));
            STARTER_KUBERNETES
        }
        (kind, settings) => {
            let version = if kind == "k3s" {
                STARTER_K3S
            } else {
                STARTER_KUBERNETES
            };
            settings["version"] = json!(version);
            version
        }
    };
    trial.apply().await;
    let nodes = trial
        .kubernetes("GET", "/api/v1/nodes", &Value::Null)
        .unwrap();
    for node in nodes["items"].as_array().unwrap() {
        assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], version);
    }

    let broken = &old.nodes[1].name;
    if trial.file["provider"]["existing"].is_object() {
        trial.succeed(Intent::replace(broken)).await;
    } else {
        trial.lose("machine", broken).await;
    }
    trial.file["pools"][1] = workers;
    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(trial.addresses()[broken], [old.nodes[1].address]);
}

fn assert_says(adoption: &Adoption, parts: &[&str]) {
    let said = json!([
        adoption.differences,
        adoption.conflicts,
        adoption.letting_go
    ])
    .to_string();
    for part in parts {
        assert!(said.contains(part), "{part} is not in {said}");
    }
}

/// Takes a key out of the adopted settings, as their notice invites.
fn remove_setting(trial: &Trial, key: &str) {
    let path = trial.path("cluster.adopted.yaml");
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(text.contains(key), "{text}");
    std::fs::write(
        path,
        String::from_iter(
            text.split_inclusive('\n')
                .filter(|line| !line.contains(key)),
        ),
    )
    .unwrap();
}

fn k3s_config(trial: &Trial, node: &str) -> Value {
    let text = trial
        .machines()
        .run(node, "cat /etc/rancher/k3s/config.yaml")
        .unwrap();
    serde_saphyr::from_str(&text).unwrap()
}

#[tokio::test]
async fn a_cluster_of_hetzner_k3s() {
    let (mut trial, old) = found!(hetzner_k3s, Some(Format::HetznerK3s));
    let adoption = adopt(&mut trial, &old).await;
    assert_says(
        &adoption,
        &[
            "system-upgrade-controller",
            "the Plan k3s-server",
            "hcloud-csi-node",
            "the firewall shop",
            "never run its `create`",
        ],
    );
    let workloads = |trial: &Trial| {
        let all = trial
            .kubernetes("GET", "/apis/apps/v1/deployments", &Value::Null)
            .unwrap();
        Vec::from_iter(
            all["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["metadata"]["uid"].clone()),
        )
    };
    let before = workloads(&trial);
    Box::pin(live_on(&mut trial, &old)).await;
    assert_eq!(workloads(&trial), before);

    // One has been upgraded and the other built anew, and both run as hetzner-k3s had them.
    for server in ["shop-master1", "shop-master2"] {
        let config = k3s_config(&trial, server);
        assert_eq!(
            (
                &config["flannel-backend"],
                &config["disable-cloud-controller"]
            ),
            (&json!("wireguard-native"), &json!(true))
        );
        assert_eq!(
            config["kubelet-arg"],
            json!([
                "cloud-provider=external",
                "resolv-conf=/etc/k8s-resolv.conf"
            ])
        );
        assert_eq!(
            trial
                .machines()
                .run(server, "cat /etc/k8s-resolv.conf")
                .unwrap()
                .trim(),
            "nameserver 8.8.8.8"
        );
    }
}

#[tokio::test]
async fn a_cluster_of_the_hcloud_k3s_module() {
    let (mut trial, old) = found!(hcloud_k3s, Some(Format::HcloudK3s));
    let adoption = adopt(&mut trial, &old).await;
    assert_says(
        &adoption,
        &["terraform state rm", "the firewall k3s-workers"],
    );
    Box::pin(live_on(&mut trial, &old)).await;

    trial.succeed(Intent::replace("k3s-storage-01")).await;
    assert_eq!(
        trial
            .machines()
            .run("k3s-storage-01", "cat /mnt/$(ls /mnt)/data")
            .unwrap()
            .trim(),
        "kept"
    );
    let balancers = trial
        .sandbox
        .call(Service::Hetzner, "GET", "/v1/load_balancers", Value::Null)
        .await
        .unwrap();
    let [balancer] = &balancers.body["load_balancers"].as_array().unwrap()[..] else {
        panic!("{}", balancers.body)
    };
    assert_eq!(
        (
            &balancer["services"][0]["listen_port"],
            &balancer["services"][0]["proxyprotocol"]
        ),
        (&json!(443), &json!(true))
    );
}

#[tokio::test]
async fn a_cluster_of_kube_hetzner_moves_over_node_by_node() {
    let (mut trial, old) = found!(kube_hetzner, Some(Format::KubeHetzner));
    let adoption = adopt(&mut trial, &old).await;
    assert_says(
        &adoption,
        &[
            "MicroOS",
            "kured",
            "system-upgrade-controller",
            "terraform state rm",
        ],
    );
    assert_eq!(
        adoption.settings["addons"]["charts"][0]["values"]["replicaCount"],
        2
    );

    let (file, before) = (trial.file.clone(), incarnations(&trial, &old));
    trial.file["distribution"]["k3s"]["version"] = json!(STARTER_K3S);
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("transactional-update")
    );
    trial.file = file;
    assert!(
        trial
            .fail(Intent::patch(None))
            .await
            .contains("transactional-update")
    );

    let workers = trial.file["pools"][3]["nodes"].as_array_mut().unwrap();
    workers.push(json!({"name": "ours"}));
    trial.apply().await;
    assert_eq!(incarnations(&trial, &old), before);
    trial.file["pools"][3]["nodes"] = json!([{"name": "ours"}]);
    trial.apply().await;
    for server in &old.nodes[..3] {
        trial.succeed(Intent::replace(&server.name)).await;
    }
    trial.file["distribution"]["k3s"]["version"] = json!(STARTER_K3S);
    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(trial.addresses().len(), 4);
    assert_eq!(
        k3s_config(&trial, "ours")["kubelet-arg"][0],
        "cloud-provider=external"
    );
}

#[tokio::test]
async fn talos_vms_that_terraform_made() {
    let (mut trial, old) = found!(talos_by_terraform, Some(Format::ProxmoxTalos));
    let adoption = adopt(&mut trial, &old).await;
    assert_says(
        &adoption,
        &["terraform state rm", "stay as they are in these keys"],
    );
    Box::pin(live_on(&mut trial, &old)).await;
}

#[tokio::test]
async fn talos_vms_that_talhelper_configured() {
    let (mut trial, old) = found!(talhelper, Some(Format::Talhelper));
    adopt(&mut trial, &old).await;
    Box::pin(live_on(&mut trial, &old)).await;
}

#[tokio::test]
async fn k3s_that_was_installed_by_hand() {
    let (mut trial, old) = found!(k3s, None);
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("keelwright adopt")
    );
    adopt(&mut trial, &old).await;
    Box::pin(live_on(&mut trial, &old)).await;
    assert_eq!(k3s_config(&trial, "cp1")["disable"], json!(["traefik"]));
}

#[tokio::test]
async fn a_cluster_of_plain_kubeadm() {
    let (mut trial, old) = found!(kubeadm, None);
    let adoption = adopt(&mut trial, &old).await;
    assert_says(
        &adoption,
        &["kube-flannel-ds", "through cp1 alone", "plain text"],
    );
    Box::pin(live_on(&mut trial, &old)).await;

    assert!(
        trial
            .fail(Intent::replace("cp1"))
            .await
            .contains("controlPlaneEndpoint")
    );
    remove_setting(&trial, "controlPlaneEndpoint");
    trial.apply().await;
    trial.succeed(Intent::replace("cp1")).await;
    remove_setting(&trial, "encryptSecrets");
    trial.apply().await;
    let manifest = trial
        .machines()
        .run("cp3", "cat /etc/kubernetes/manifests/kube-apiserver.yaml")
        .unwrap();
    assert!(manifest.contains("encryption-writing.yaml"), "{manifest}");
    trial.assert_healthy().await;
}

#[tokio::test]
async fn the_edits_that_k3s_is_offered_bring_it_in_line() {
    let (mut trial, old) = found!(hcloud_k3s_without_bastion, Some(Format::HcloudK3s));
    adopt(&mut trial, &old).await;
    trial.file["distribution"]["k3s"]["agentOptions"] = json!({"kubelet-arg": ["max-pods=200"]});
    assert_eq!(
        listed(&trial.plan().await.changes),
        ["update node k3s-worker-01", "update node k3s-storage-01"]
    );
    trial.apply().await;

    trial
        .succeed(Intent::rotate(keelwright_pki::Subject::Tokens))
        .await;
    let error = trial
        .session()
        .await
        .unwrap()
        .ensure_as_adopted()
        .unwrap_err();
    assert!(error.to_string().contains("rotated"), "{error}");
    let tokens = k3s_config(&trial, "k3s-controller-01");
    assert!(
        !tokens["token"]
            .as_str()
            .unwrap()
            .ends_with(tokens["agent-token"].as_str().unwrap())
    );
    remove_setting(&trial, "secrets-encryption");
    trial.apply().await;
    assert_eq!(
        k3s_config(&trial, "k3s-controller-02")["secrets-encryption"],
        true
    );
    trial.assert_healthy().await;
}

#[tokio::test]
async fn an_edit_reaches_a_talos_key_that_was_kept_and_so_does_its_undoing() {
    let (mut trial, old) = found!(talos_by_terraform, Some(Format::ProxmoxTalos));
    adopt(&mut trial, &old).await;
    let file = trial.file.clone();
    trial.file["api"]["sans"] = json!(["api.example.com"]);
    assert_eq!(trial.apply().await.changes.len(), 3);
    trial.file = file;
    assert_eq!(trial.apply().await.changes.len(), 3);
}
