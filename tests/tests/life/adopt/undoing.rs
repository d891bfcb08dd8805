//! An adoption can be undone, and killed.

use keelwright_sandbox::{Cut, Faults};

use super::*;

async fn undo(trial: &Trial) -> Result<(), Error> {
    trial.session().await.unwrap().undo_adoption().await
}

/// A call as the account's other user, which must succeed.
async fn hetzner(trial: &Trial, method: &str, path: &str, body: Value) -> Value {
    let path = format!("/v1/{path}");
    let reply = trial
        .sandbox
        .call(Service::Hetzner, method, &path, body)
        .await
        .unwrap();
    assert!(reply.status < 300, "{path}: {}", reply.body);
    reply.body
}

/// All that the cloud says of the cluster's objects, but for what changes by itself.
async fn cloud(trial: &Trial) -> Vec<Value> {
    let mut objects = Vec::new();
    for kind in [
        "servers",
        "networks",
        "firewalls",
        "load_balancers",
        "ssh_keys",
        "volumes",
        "placement_groups",
        "primary_ips",
    ] {
        let reply = trial
            .sandbox
            .call(Service::Hetzner, "GET", &format!("/v1/{kind}"), Value::Null)
            .await
            .unwrap();
        let fields = [
            "id",
            "name",
            "labels",
            "subnets",
            "routes",
            "rules",
            "applied_to",
            "auto_delete",
        ];
        objects.extend(reply.body[kind].as_array().unwrap().iter().map(|it| {
            json!([
                fields.map(|key| &it[key]),
                it["targets"].as_array().map(Vec::len)
            ])
        }));
    }
    objects
}

#[tokio::test]
async fn an_adoption_can_be_undone_until_a_node_is_ours() {
    let (mut trial, old) = found!(hcloud_k3s_without_bastion, Some(Format::HcloudK3s));
    let (access, objects, before) = (
        trial.variables.clone(),
        cloud(&trial).await,
        incarnations(&trial, &old),
    );
    let look = |trial: &Trial| {
        trial
            .machines()
            .run(
                "k3s-worker-01",
                "cat /home/kube/.ssh/authorized_keys; ls /etc",
            )
            .unwrap()
    };
    let machine = look(&trial);
    adopt(&mut trial, &old).await;
    assert!(
        find(&trial)
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("manages this cluster already")
    );

    trial.variables = access;
    undo(&trial).await.unwrap();
    assert_eq!(
        (
            cloud(&trial).await,
            incarnations(&trial, &old),
            look(&trial)
        ),
        (objects, before, machine)
    );
    let node = trial
        .kubernetes("GET", "/api/v1/nodes/k3s-worker-01", &Value::Null)
        .unwrap();
    assert!(
        !node["metadata"]["annotations"]
            .to_string()
            .contains("keelwright")
    );
    assert!(
        ["lock", "secrets.yaml", "adopted.yaml"]
            .iter()
            .all(|it| !trial.path(&format!("cluster.{it}")).exists())
    );

    adopt(&mut trial, &old).await;
    trial.succeed(Intent::replace("k3s-worker-01")).await;
    let error = undo(&trial).await.unwrap_err();
    assert!(
        error.to_string().contains("has since set up k3s-worker-01"),
        "{error}"
    );
}

#[tokio::test]
async fn undoing_leaves_a_vm_its_own_notes_and_tags() {
    let (mut trial, old) = found!(talos_by_terraform, Some(Format::ProxmoxTalos));
    let config = async |trial: &Trial| {
        let path = "/api2/json/nodes/pve1/qemu/800/config";
        let mut config = trial
            .sandbox
            .call(Service::Proxmox, "GET", path, Value::Null)
            .await
            .unwrap()
            .body;
        config["data"]["digest"].take();
        config
    };
    let before = config(&trial).await;
    adopt(&mut trial, &old).await;
    assert_ne!(config(&trial).await, before);
    undo(&trial).await.unwrap();
    assert_eq!(config(&trial).await, before);
}

/// Kills an adoption after each of its cloud writes in turn.
async fn killed(start: &Trial, old: &Foreign) {
    let (before, mut points) = (incarnations(start, old), 0);
    for write in 1.. {
        let trial = start.fork().await;
        let (adoption, mut faults) = (find(&trial).await.unwrap(), Faults::default());
        faults.cut = Some(Cut::After(write));
        trial.sandbox.set_faults(faults).await.unwrap();
        tokio::select! {
            biased;
            () = trial.sandbox.await_cut() => points += 1,
            ended = Box::pin(adoption.execute()) => { ended.unwrap(); break; }
        }
        drop(adoption);
        trial.sandbox.set_faults(Faults::default()).await.unwrap();
        assert!(
            trial
                .fail(Intent::apply())
                .await
                .contains("run `keelwright adopt` again")
        );
        let again = find(&trial)
            .await
            .map_err(|it| format!("after write {write}: {it}"))
            .unwrap();
        Box::pin(again.execute())
            .await
            .map_err(|it| format!("after write {write}: {it}"))
            .unwrap();
        assert_eq!(trial.plan().await.changes, []);
        assert_eq!(trial.session().await.unwrap().unlock().await.unwrap(), None);
        assert_eq!(incarnations(&trial, old), before);
    }
    assert!(points >= 6, "only {points} crash points");
}

#[tokio::test]
#[ignore = "slow"]
async fn an_adoption_on_hetzner_is_safe_to_kill() {
    let (trial, old) = found!(hcloud_k3s, Some(Format::HcloudK3s));
    Box::pin(killed(&trial, &old)).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn an_adoption_on_proxmox_is_safe_to_kill() {
    let (trial, old) = found!(talos_by_terraform, Some(Format::ProxmoxTalos));
    Box::pin(killed(&trial, &old)).await;
}

#[tokio::test]
async fn undoing_leaves_a_server_its_only_firewall() {
    let (mut trial, old) = found!(hcloud_k3s_without_bastion, Some(Format::HcloudK3s));
    let access = trial.variables.clone();
    adopt(&mut trial, &old).await;
    // As the adoption has advised.
    let theirs =
        hetzner(&trial, "GET", "firewalls?name=k3s-workers", Value::Null).await["firewalls"][0]
            .take();
    let from = json!({"remove_from": theirs["applied_to"]});
    hetzner(
        &trial,
        "POST",
        &format!("firewalls/{}/actions/remove_from_resources", theirs["id"]),
        from,
    )
    .await;
    trial.variables = access;
    undo(&trial).await.unwrap();
    let worker = hetzner(&trial, "GET", "servers?name=k3s-worker-01", Value::Null).await["servers"]
        [0]
    .take();
    assert_ne!(worker["public_net"]["firewalls"], json!([]));
}

#[tokio::test]
async fn destroy_leaves_a_network_that_others_use_and_their_balancers() {
    let (mut trial, old) = found!(hcloud_k3s_without_bastion, Some(Format::HcloudK3s));
    let network = hetzner(&trial, "GET", "networks", Value::Null).await["networks"][0]["id"].take();
    let subnet = json!({"type": "cloud", "network_zone": "eu-central", "ip_range": "10.0.50.0/24"});
    hetzner(
        &trial,
        "POST",
        &format!("networks/{network}/actions/add_subnet"),
        subnet,
    )
    .await;
    let order = json!({"name": "database", "image": "ubuntu-24.04", "server_type": "cx23", "location": "nbg1"});
    let database = hetzner(&trial, "POST", "servers", order).await["server"]["id"].take();
    hetzner(
        &trial,
        "POST",
        &format!("servers/{database}/actions/attach_to_network"),
        json!({"network": network, "ip": "10.0.50.2"}),
    )
    .await;
    let labels = json!({"hcloud-ccm/service-uid": "1"});
    let order = json!({"name": "theirs", "load_balancer_type": "lb11", "location": "nbg1", "labels": labels});
    let balancer =
        hetzner(&trial, "POST", "load_balancers", order).await["load_balancer"]["id"].take();
    let balancer = format!("load_balancers/{balancer}");
    let place = json!({"network": network, "ip": "10.0.50.3"});
    hetzner(
        &trial,
        "POST",
        &format!("{balancer}/actions/attach_to_network"),
        place,
    )
    .await;
    adopt(&mut trial, &old).await;
    trial
        .succeed(Intent::destroy().deleting_volumes(true))
        .await;
    let left = hetzner(&trial, "GET", "servers", Value::Null).await["servers"].take();
    assert_eq!(
        (
            left.as_array().unwrap().len(),
            &left[0]["private_net"][0]["ip"]
        ),
        (1, &json!("10.0.50.2"))
    );
    let left = hetzner(&trial, "GET", &balancer, Value::Null).await;
    assert_eq!(left["load_balancer"]["private_net"][0]["ip"], "10.0.50.3");
}
