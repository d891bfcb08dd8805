//! A lock and secrets serve one cluster, whatever is edited, copied or merged around them.

use std::fs;
use std::path::PathBuf;

use keelwright_lifecycle::{Error, Intent, LockPolicy, Project, Result};
use keelwright_model::DistributionKind::{K3s, Talos};
use keelwright_model::ProviderKind::{Azure, Existing, Hetzner, Proxmox};
use keelwright_tests::{Shape, Trial};
use serde_json::{Value, json};

const LOCK: &str = "cluster.lock";
const SECRETS: &str = "cluster.secrets.yaml";
const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000000";

fn render(trial: &Trial) -> Result<()> {
    trial.project()?.render(&trial.path("out")).map(drop)
}

fn read(trial: &Trial, name: &str) -> String {
    fs::read_to_string(trial.path(name)).unwrap()
}

fn lock(trial: &Trial) -> Value {
    serde_json::from_str(&read(trial, LOCK)).unwrap()
}

fn edit_lock(trial: &Trial, edit: impl FnOnce(&mut Value)) {
    let mut lock = lock(trial);
    edit(&mut lock);
    fs::write(trial.path(LOCK), lock.to_string()).unwrap();
}

fn update(trial: &Trial) {
    let project = trial.project().unwrap();
    project.addresses(LockPolicy::Update).unwrap();
}

async fn rendered(shape: Shape) -> Trial {
    let trial = Trial::new(shape.cluster(1, 1)).await;
    render(&trial).unwrap();
    trial
}

/// A checkout whose lock says that the cluster runs.
async fn built(shape: Shape) -> Trial {
    let trial = rendered(shape).await;
    let machine = |name: &str| match shape.0 {
        Azure => json!({"providerId": format!(
            "azure:///subscriptions/{SUBSCRIPTION}/resourceGroups/demo-rg/providers/Microsoft.Compute/virtualMachines/{name}"
        )}),
        Proxmox => json!({"providerId": "proxmox://demo/100"}),
        _ => json!({"id": "1"}),
    };
    edit_lock(&trial, |lock| {
        lock["founded"] = json!(true);
        for name in ["demo-control-01", "demo-work-01"] {
            if shape.0 != Existing {
                lock["observed"]["machines"][name] = machine(name);
            }
        }
    });
    trial
}

fn to_format_1(trial: &Trial) {
    edit_lock(trial, |lock| {
        lock["version"] = json!(1);
        let fields = lock.as_object_mut().unwrap();
        fields.remove("identity").unwrap();
        if fields.remove("founded").is_some() {
            lock["resolved"]["cluster.founded"] = json!("true");
        }
    });
}

/// The one error, as `KEY: CAUSE; FIX`.
#[expect(clippy::panic, reason = "a panic is how a test fails")]
fn refusal(opened: Result<Project>) -> String {
    let Err(Error::Invalid(report)) = opened else {
        panic!("not refused as invalid: {:?}", opened.err());
    };
    let errors = Vec::from_iter(report.problems().iter().filter(|it| it.is_error()));
    let [problem] = errors[..] else {
        panic!("{report}");
    };
    format!("{}: {}; {}", problem.path, problem.cause, problem.fix)
}

/// Deletes what the advice says to.
fn follow(advice: &str) -> Vec<String> {
    let (_, files) = advice.split_once("delete ").unwrap();
    let files = files.split(' ').filter(|word| word.starts_with('/'));
    let delete = |file: &str| {
        let path = PathBuf::from(file.trim_end_matches('.'));
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
        path.file_name().unwrap().to_str().unwrap().to_owned()
    };
    files.map(delete).collect()
}

#[tokio::test]
async fn a_built_cluster_is_not_renamed_or_moved_with_a_lock_of_either_format() {
    let mut trial = built(Shape(Azure, K3s)).await;
    let original = trial.file.clone();
    let edited = |key: &str, value: &str| {
        let mut file = original.clone();
        *key.split('.').fold(&mut file, |it, key| &mut it[key]) = json!(value);
        file
    };
    trial.file = edited("provider.azure.environment", "usGovernment");
    assert!(refusal(trial.project()).contains("is `public` again"));

    for format in [2, 1] {
        if format == 1 {
            to_format_1(&trial);
        }
        let other = SUBSCRIPTION.replace('0', "1");
        for (key, value, was) in [
            ("name", "shop", "demo"),
            ("provider.azure.subscription", &other, SUBSCRIPTION),
            ("provider.azure.resourceGroup", "other", "demo-rg"),
            ("provider.azure.existingResourceGroup", "other", "demo-rg"),
        ] {
            trial.file = edited(key, value);
            let said = refusal(trial.project());
            assert!(said.starts_with(&format!("{key}: ")), "{said}");
            assert!(said.contains(&format!("is `{was}` again")), "{said}");
        }
        trial.file = Shape(Hetzner, K3s).cluster(1, 1);
        assert!(refusal(trial.project()).contains("is `azure` again"));

        trial.file = edited("provider.azure.resourceGroup", "Demo-RG");
        trial
            .project()
            .unwrap()
            .addresses(LockPolicy::Locked)
            .unwrap();
    }
}

#[tokio::test]
async fn another_host_of_the_same_proxmox_cluster_is_no_move() {
    let mut trial = built(Shape(Proxmox, Talos)).await;
    trial.file["provider"]["proxmox"]["endpoint"] = json!("https://pve2.example.com:8006");
    trial
        .project()
        .unwrap()
        .addresses(LockPolicy::Locked)
        .unwrap();
}

#[tokio::test]
async fn format_1_takes_the_files_identity_at_its_next_write_and_no_sooner() {
    let shape = Shape(Hetzner, K3s);
    let mut trial = built(shape).await;
    to_format_1(&trial);
    let released = read(&trial, LOCK);
    update(&trial);
    render(&trial).unwrap();
    assert_eq!(read(&trial, LOCK), released);

    trial.file["name"] = json!("shop");
    assert!(refusal(trial.project()).contains("is `demo` again"));
    trial.file["name"] = json!("demo");
    shape.resize(&mut trial.file, 1, 2);
    update(&trial);
    let lock = lock(&trial);
    assert_eq!(
        json!([lock["version"], lock["founded"], lock["identity"]]),
        json!([2, true, {"name": "demo", "provider": "hetzner"}])
    );
}

#[tokio::test]
async fn format_1_is_not_misread_from_names_that_the_operator_chose() {
    let shape = Shape(Existing, K3s);
    let mut trial = Trial::new(shape.cluster(1, 2)).await;
    trial.file["name"] = json!("shop");
    render(&trial).unwrap();
    to_format_1(&trial);
    shape.resize(&mut trial.file, 1, 1);
    update(&trial);
    assert_eq!(lock(&trial)["identity"]["name"], "shop");
}

#[tokio::test]
async fn a_name_is_simply_corrected_while_the_lock_has_only_addresses() {
    let mut trial = Trial::new(Shape(Azure, K3s).cluster(1, 1)).await;
    trial.file["name"] = json!("dmeo");
    update(&trial);
    let mistyped = lock(&trial);
    trial.file["name"] = json!("demo");
    assert!(
        trial
            .project()
            .unwrap()
            .addresses(LockPolicy::Locked)
            .is_err()
    );
    update(&trial);
    let corrected = lock(&trial);
    assert!(!corrected.to_string().contains("dmeo"));

    trial.file["provider"]["azure"]["resourceGroup"] = json!("other");
    update(&trial);
    let moved = lock(&trial);
    assert_eq!(moved["identity"]["resourceGroup"], "other");
    assert_eq!(moved["addresses"], corrected["addresses"]);
    assert!(mistyped["id"] != corrected["id"] && corrected["id"] != moved["id"]);
}

#[tokio::test]
async fn a_renamed_copy_gets_its_own_id_and_keys_once_the_named_files_are_deleted() {
    let shape = Shape(Hetzner, K3s);
    for original in [rendered(shape).await, built(shape).await] {
        let rehearsal = original.project().unwrap().rehearsal(None).unwrap();
        rehearsal.render(&original.path("out")).unwrap();
        let mut copy = original.fork().await;
        copy.file["name"] = json!("staging");
        assert_eq!(follow(&refusal(copy.project())), [LOCK, SECRETS, "cluster"]);
        render(&copy).unwrap();
        copy.project().unwrap().rehearsal(None).unwrap();
        for key in ["id", "secretsFingerprint"] {
            assert_ne!(lock(&copy)[key], lock(&original)[key]);
        }
    }
}

#[tokio::test]
async fn copied_secrets_without_their_lock_serve_no_new_cluster() {
    for shape in [
        Shape(Hetzner, K3s),
        Shape(Existing, K3s),
        Shape(Existing, Talos),
    ] {
        let original = rendered(shape).await;
        let mut copy = original.neighbour(original.file.clone());
        copy.file["name"] = json!("staging");
        fs::copy(original.path(SECRETS), copy.path(SECRETS)).unwrap();
        assert!(copy.project().unwrap().kubeconfig().is_err());
        let online = copy.fail(Intent::apply()).await;
        assert!(online.contains(SECRETS), "{online}");
        assert_eq!(follow(&render(&copy).unwrap_err().to_string()), [SECRETS]);
        render(&copy).unwrap();
    }
}

#[tokio::test]
async fn secrets_that_name_no_cluster_are_taken_only_from_an_import_or_by_their_own_nodes() {
    for (distribution, is_taken) in [(K3s, false), (Talos, true)] {
        let trial = rendered(Shape(Existing, distribution)).await;
        let unnamed = read(&trial, SECRETS).replace("# Made for", "#");
        fs::write(trial.path(SECRETS), unnamed).unwrap();
        fs::remove_file(trial.path(LOCK)).unwrap();
        let planned = async { trial.session().await?.plan(Intent::apply()).await };
        assert_eq!(planned.await.is_ok(), is_taken);
        assert_eq!(render(&trial).is_ok(), is_taken);
    }
}

#[tokio::test]
async fn a_second_file_with_the_same_stem_leaves_the_firsts_lock_alone() {
    let trial = Trial::new(Shape(Proxmox, K3s).cluster(1, 1)).await;
    update(&trial);
    let mut second = Shape(Hetzner, K3s).cluster(1, 1);
    for name in ["other", "demo"] {
        second["name"] = json!(name);
        fs::write(trial.path("cluster.yml"), second.to_string()).unwrap();
        let said = refusal(Project::open(trial.path("cluster.yml")));
        assert!(
            said.contains("give this file another name") && !said.contains("delete"),
            "{said}"
        );
    }
    fs::rename(trial.path("cluster.yml"), trial.path("other.yml")).unwrap();
    let other = Project::open(trial.path("other.yml")).unwrap();
    other.addresses(LockPolicy::Update).unwrap();
    trial
        .project()
        .unwrap()
        .addresses(LockPolicy::Locked)
        .unwrap();
}

#[tokio::test]
async fn a_rehearsal_under_another_name_is_reset_first() {
    let mut trial = Trial::new(Shape(Hetzner, K3s).cluster(1, 1)).await;
    let rehearsal = trial.project().unwrap().rehearsal(None).unwrap();
    rehearsal.render(&trial.path("out")).unwrap();
    trial.file["name"] = json!("shop");
    let real = trial.project().unwrap();
    assert!(refusal(real.rehearsal(None)).contains("keelwright sandbox reset"));
    fs::remove_dir_all(real.rehearsal_folder()).unwrap();
    real.rehearsal(None).unwrap();
}

#[tokio::test]
async fn any_marker_of_a_merge_conflict_is_named_in_each_file() {
    let trial = rendered(Shape(Hetzner, K3s)).await;
    let yaml = include_str!("../../fixtures/version-1/k3s/cluster.yaml").replace("kept", "demo");
    fs::write(trial.path("cluster.yaml"), yaml).unwrap();
    for name in ["cluster.yaml", LOCK, SECRETS] {
        let sound = read(&trial, name);
        for marker in ["<<<<<<< HEAD", "||||||| base", "=======", ">>>>>>> main"] {
            for (before, ending) in [(0, "\n"), (3, "\n"), (3, "\r\n")] {
                let mut lines = Vec::from_iter(sound.lines());
                lines.insert(before, marker);
                fs::write(trial.path(name), lines.join(ending)).unwrap();
                let project = Project::open(trial.path("cluster.yaml"));
                let said = project
                    .and_then(|it| it.kubeconfig())
                    .unwrap_err()
                    .to_string();
                assert!(
                    said.contains(name) && said.contains("merge conflict"),
                    "{marker}: {said}"
                );
            }
        }
        fs::write(trial.path(name), sound).unwrap();
    }
}

#[tokio::test]
async fn ipv6_is_refused_for_a_founded_cluster_and_undone_from_format_1() {
    let mut trial = built(Shape(Proxmox, K3s)).await;
    let (ipv4, sound) = (trial.file.clone(), lock(&trial));
    trial.file["network"]["cidr"] = json!(["192.168.10.0/24", "fd00:1::/64"]);
    assert!(refusal(trial.project()).starts_with("network.cidr: the running cluster"));

    edit_lock(&trial, |lock| lock["founded"] = json!(false));
    update(&trial);
    edit_lock(&trial, |lock| lock["founded"] = json!(true));
    to_format_1(&trial);
    assert!(read(&trial, LOCK).contains("fd00:1::"));
    trial.file = ipv4;
    update(&trial);
    assert_eq!(lock(&trial)["addresses"], sound["addresses"]);
}

#[tokio::test]
async fn an_existing_machine_is_renamed_by_following_the_advice() {
    let shape = Shape(Existing, K3s);
    let mut trial = Trial::running(shape.cluster(1, 2)).await;
    trial.file["pools"][1]["nodes"][1]["name"] = json!("metal");
    let renamed = trial.file.clone();
    let said = refusal(trial.project());
    let advice = "take metal out of the file, run `keelwright apply`, which removes demo-work-02, and then add metal";
    assert!(said.contains(advice), "{said}");

    shape.resize(&mut trial.file, 1, 1);
    trial.apply().await;
    trial.file = renamed;
    trial.apply().await;
    trial.assert_healthy().await;
}
