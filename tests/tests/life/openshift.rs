//! OpenShift, stage by stage, from the sandbox's throwaway installer files.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use keelwright_lifecycle::{Action, Intent};
use keelwright_model::Stage;
use keelwright_sandbox::machines::write_installer_files;
use keelwright_sandbox::{Cut, Faults};
use keelwright_tests::{Trial, whole_life};
use serde_json::{Value, json};

use crate::azure::{each, get};

/// The example, edited, with its installer's files.
async fn forge(edit: impl FnOnce(&mut Value)) -> Trial {
    let mut trial = Trial::example("azure-openshift").await;
    edit(&mut trial.file);
    write_installer_files(
        &trial.path("forge-assets"),
        trial.project().unwrap().cluster(),
    )
    .unwrap();
    trial
}

fn one_worker(file: &mut Value) {
    file["pools"][1]["count"] = json!(1);
}

fn infra_id(trial: &Trial) -> String {
    trial
        .project()
        .unwrap()
        .cluster()
        .installation()
        .unwrap()
        .infra_id
        .clone()
}

async fn bootstrap_things(trial: &Trial) -> Vec<String> {
    trial
        .resources()
        .await
        .into_iter()
        .filter(|resource| resource.contains("bootstrap") || resource.contains("ignition"))
        .collect()
}

fn edit_json(trial: &Trial, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut document = serde_json::from_slice(&std::fs::read(trial.path(name)).unwrap()).unwrap();
    edit(&mut document);
    std::fs::write(trial.path(name), document.to_string()).unwrap();
}

fn expire(trial: &Trial) {
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let certificate = params
        .self_signed(&rcgen::KeyPair::generate().unwrap())
        .unwrap()
        .pem();
    let file = json!({"path": "/opt/openshift/tls/kubelet-signer.crt", "contents": {"source": format!("data:;base64,{}", BASE64_STANDARD.encode(certificate))}});
    edit_json(trial, "forge-assets/bootstrap.ign", |config| {
        config["storage"]["files"]
            .as_array_mut()
            .unwrap()
            .push(file)
    });
}

#[tokio::test]
async fn the_example_lives() {
    whole_life(&forge(|_| {}).await, &[]).await;
}

#[tokio::test]
async fn the_first_plan_lists_what_the_apply_makes() {
    let trial = forge(one_worker).await;
    // Some names are made from the cluster's id.
    trial
        .project()
        .unwrap()
        .addresses(keelwright_lifecycle::LockPolicy::Update)
        .unwrap();
    let names =
        |changes: &[_]| std::collections::BTreeSet::from_iter(keelwright_tests::listed(changes));
    let planned = names(&trial.plan().await.changes);
    let made = names(&trial.apply().await.changes);
    assert_eq!(
        Vec::from_iter(planned.symmetric_difference(&made)),
        Vec::<&String>::new()
    );
}

#[tokio::test]
async fn a_private_cluster_with_its_own_routes_lives_without_a_public_address() {
    let trial = forge(|file| {
        one_worker(file);
        file["api"]["private"] = json!(true);
        file["access"]["internal"] = json!(true);
        file["provider"]["azure"]["outbound"] = json!("userDefinedRouting");
        file["provider"]["azure"]["nextHop"] = json!("192.168.255.4");
    })
    .await;
    whole_life(&trial, &[]).await;
    let is_public = |path: &str| path.contains("publicIPAddresses") || path.contains("/dnsZones/");
    assert!(
        trial
            .sandbox
            .requests()
            .unwrap()
            .iter()
            .all(|request| !request.write || !is_public(&request.path))
    );
}

#[tokio::test]
async fn a_dual_stack_cluster_lives() {
    let trial = forge(|file| {
        one_worker(file);
        file["network"] = json!({"cidr": ["10.0.0.0/16", "fd00::/48"]});
    })
    .await;
    whole_life(&trial, &[]).await;
}

#[tokio::test]
async fn each_stage_stops_with_its_output_and_goes_on() {
    let trial = forge(one_worker).await;
    let id = infra_id(&trial);
    for &stage in Stage::ALL {
        trial.succeed(Intent::apply().until(stage)).await;
        let left = trial.plan().await.changes;
        assert!(
            left.iter().all(|change| change.stage > stage),
            "after {stage}: {left:?}"
        );
        let outputs = trial.status().await.outputs;
        assert_eq!(
            outputs.contains_key("bootstrap_ip"),
            stage == Stage::Bootstrap,
            "{stage}: {outputs:?}"
        );
        assert_eq!(
            outputs.contains_key("control_plane_ips"),
            stage >= Stage::ControlPlane
        );
        assert_eq!(
            bootstrap_things(&trial).await.is_empty(),
            stage != Stage::Bootstrap
        );
    }
    trial.assert_healthy().await;

    let zones = [
        format!("{id}-rg/Network/privateDnsZones/forge.example.com/ALL"),
        "dns/Network/dnsZones/example.com/recordsets".to_owned(),
    ];
    for (zone, expected) in zones.iter().zip([
        &["*.apps", "api", "api-int"][..],
        &["*.apps.forge", "api.forge"],
    ]) {
        assert_eq!(
            Vec::from_iter(
                each(&get(&trial, zone).await["value"], "/name")
                    .into_iter()
                    .filter(|name| name != "@")
            ),
            expected
        );
    }
    for (balancer, ports) in [
        (id.clone(), &["6443"][..]),
        (format!("{id}-internal"), &["22623", "6443"][..]),
    ] {
        let balancer = get(&trial, &format!("{id}-rg/Network/loadBalancers/{balancer}")).await;
        assert_eq!(
            each(
                &balancer["properties"]["loadBalancingRules"],
                "/properties/frontendPort"
            ),
            ports
        );
        assert_eq!(
            balancer["tags"][format!("kubernetes.io_cluster.{id}")],
            "owned"
        );
    }
}

#[tokio::test]
async fn workers_scale_and_are_repaired_and_the_rest_is_refused() {
    let mut trial = forge(one_worker).await;
    trial.apply().await;
    let id = infra_id(&trial);

    // Neither the files' age nor a lock from before its end brings bootstrap back.
    expire(&trial);
    edit_json(&trial, "cluster.lock", |lock| {
        drop(
            lock.as_object_mut()
                .unwrap()
                .remove("bootstrapped")
                .unwrap(),
        )
    });
    trial.file["pools"][1]["count"] = json!(2);
    trial.file["pools"][1]["labels"] = json!({"tier": "web"});
    let made = trial.apply().await.changes;
    assert!(
        made.iter().all(|change| !change.name.contains("bootstrap")),
        "{made:?}"
    );
    let node = trial
        .kubernetes("GET", &format!("/api/v1/nodes/{id}-worker-1"), &Value::Null)
        .unwrap();
    assert_eq!(node["metadata"]["labels"]["tier"], "web");

    trial
        .sandbox
        .remove("machine", &format!("{id}-worker-0"))
        .await
        .unwrap();
    trial.apply().await;
    trial.assert_healthy().await;

    trial.file["pools"][1]["count"] = json!(1);
    let made = trial.apply().await.changes;
    assert!(
        made.iter()
            .any(|change| change.action == Action::Delete && change.kind == "node"),
        "{made:?}"
    );
    trial.assert_healthy().await;

    assert!(
        trial
            .fail(Intent::replace(format!("{id}-master-0")))
            .await
            .contains("manages its own etcd")
    );
    trial.file["pools"][0]["count"] = json!(5);
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("manages its own etcd")
    );
}

#[tokio::test]
async fn missing_expired_or_exchanged_files_are_refused_before_any_write() {
    let writes = |trial: &Trial| {
        trial
            .sandbox
            .requests()
            .unwrap()
            .iter()
            .filter(|request| request.write)
            .count()
    };
    let trial = Trial::example("azure-openshift").await;
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("openshift-install")
    );

    let trial = forge(one_worker).await;
    trial.succeed(Intent::apply().until(Stage::Network)).await;
    let before = writes(&trial);
    expire(&trial);
    assert!(trial.fail(Intent::apply()).await.contains("expired"));
    edit_json(&trial, "forge-assets/metadata.json", |metadata| {
        metadata["infraID"] = json!("forge-other")
    });
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("put the earlier files back")
    );
    assert_eq!(writes(&trial), before);
}

/// Kills the run at its first write, the next at its second, and so on until one finishes.
async fn stumble(trial: &Trial, intent: Intent) -> usize {
    let mut crashes = 0;
    loop {
        let (mut faults, write) = (Faults::default(), crashes / 2 + 1);
        let cut = [Cut::Before, Cut::After][crashes % 2];
        faults.cut = Some(cut(write.try_into().unwrap()));
        trial.sandbox.set_faults(faults).await.unwrap();
        let ended = tokio::select! {
            ended = trial.run(intent.clone()) => Some(ended),
            () = trial.sandbox.await_cut() => None,
        };
        trial.sandbox.set_faults(Faults::default()).await.unwrap();
        match ended {
            Some(ended) => return ended.map(|_| crashes).unwrap(),
            None => crashes += 1,
        }
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn runs_that_are_killed_again_and_again_make_one_bootstrap_machine_and_leave_nothing() {
    let trial = forge(one_worker).await;
    assert!(stumble(&trial, Intent::apply()).await > 10);
    assert_eq!(trial.plan().await.changes, []);
    trial.assert_healthy().await;
    trial.assert_unharmed().await;
    assert_eq!(bootstrap_things(&trial).await, [""; 0]);
    let requests = trial.sandbox.requests().unwrap();
    let deleted = requests
        .iter()
        .position(|request| request.method == "DELETE" && request.path.contains("bootstrap"))
        .unwrap();
    assert!(
        requests[deleted..]
            .iter()
            .all(|request| request.method != "PUT" || !request.path.contains("bootstrap"))
    );

    assert!(stumble(&trial, Intent::destroy()).await > 5);
    assert_eq!(trial.resources().await, [""; 0]);
}

#[tokio::test]
async fn installer_files_that_could_not_finish_are_refused_before_the_first_write() {
    let mut trial = forge(one_worker).await;
    trial.file["pools"][0]["count"] = json!(1);
    let cloud = json!({"data": {"config": r#"{"subscriptionId": "another"}"#}}).to_string();
    let manifests = [
        ("manifests/cloud-provider-config.yaml", cloud.as_str()),
        (
            "manifests/cluster-dns-02-config.yml",
            "spec: {publicZone: {id: /subscriptions/s}}",
        ),
        (
            "openshift/99_openshift-machine-api_master-control-plane-machine-set.yaml",
            "",
        ),
    ];
    edit_json(&trial, "forge-assets/bootstrap.ign", |config| {
        let files = config["storage"]["files"].as_array_mut().unwrap();
        files.extend(manifests.map(|(path, text)| {
            let source = format!(
                "data:text/plain;charset=utf-8;base64,{}",
                BASE64_STANDARD.encode(text)
            );
            json!({"path": format!("/opt/openshift/{path}"), "contents": {"source": source}})
        }));
    });
    let error = trial.fail(Intent::apply()).await;
    for cause in [
        "wait for 3 control planes",
        "subscription another",
        "control planes of its own",
        "`*.apps`",
    ] {
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(trial.resources().await, [""; 0]);
}
