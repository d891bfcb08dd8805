//! An image is used only if it has the checksum that its publisher or the cluster file gives.

use keelwright_model::{Attachments, Cluster};
use keelwright_providers::http::{Method, Reply, StatusCode};
use keelwright_providers::{Connection, Engine, Goal, Image, Pace, connect};
use serde_json::json;

use crate::origins::{ELSEWHERE, redirect};
use crate::support::{blueprint, lock};
use crate::trial::{EVERYTHING, Trial, way_to};
use crate::{azure, hetzner, proxmox};

const FACTORY: &str = "https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6";
const CLOUDS: [(&str, &str); 2] = [
    (proxmox::SMALL, "https://images.example.com/os/disk.img"),
    (azure::SMALL, "https://images.example.com/os/disk.vhd.gz"),
];

fn with_image(yaml: &str, image: &str) -> String {
    format!("{yaml}os: {{image: '{image}'}}")
}

/// Has the file whose URL ends in `name` hold `text`, or be missing if that is empty.
async fn publish(trial: &mut Trial, name: &'static str, text: String) {
    let alter = move |_: &Method, url: &str, reply: &mut Reply| {
        if url.ends_with(name) {
            let status = if text.is_empty() { 404 } else { 200 };
            reply.status = StatusCode::from_u16(status).unwrap();
            reply.body = text.clone().into();
        }
    };
    trial.intercept(alter).await;
}

/// Why an apply fails, which must leave neither an image nor a machine.
async fn failure(trial: &Trial) -> String {
    let error = trial.run(Goal::APPLY).await.unwrap_err().to_string();
    let resources = trial.sandbox.resources().await.unwrap();
    // Azure's storage account, container and blob are only on the way to an image.
    let is_staging = |name: &str| name.starts_with("kw") || name.starts_with("image");
    let made = |kind| (resources.iter()).any(|it| it.kind == kind && !is_staging(&it.name));
    assert!(!made("image") && !made("machine"), "{error}: {resources:?}");
    error
}

/// Goes on without the sandbox's own checksums in place of the pins.
fn take_pins_as_written(trial: &mut Trial, deadlines: f64) {
    let mut variables = trial.sandbox.variables();
    variables.remove("KEELWRIGHT_IMAGE_CHECKSUMS");
    let pace = Pace::scaled(0.001, deadlines);
    let connection = Connection::new(variables).with_transport(way_to(&trial.sandbox));
    let (cluster, connection) = (&trial.blueprint.cluster, connection.with_pace(pace));
    let provider = connect(cluster, &Attachments::new(), &connection);
    trial.engine = Engine::new(provider.unwrap(), pace);
}

async fn talos(yaml: &str, file: &str) -> Trial {
    let mut trial = Trial::new(yaml).await;
    let (id, url) = ("talos".into(), format!("{FACTORY}/{file}"));
    trial.blueprint = blueprint(yaml, &lock(1), &Image::Disk { id, url });
    trial
}

#[tokio::test]
async fn an_image_must_match_the_list_beside_it_unless_it_is_already_there() {
    for (yaml, image) in CLOUDS {
        let mut trial = Trial::new(&with_image(yaml, image)).await;
        let file = image.rsplit('/').next().unwrap();
        for length in [32, 64] {
            let list = format!("{}  {file}", "ab".repeat(length));
            publish(&mut trial, "/SHA256SUMS", list).await;
            let error = failure(&trial).await;
            assert!(error.contains("checksum mismatch"), "{error}");
        }
        publish(&mut trial, "/SHA256SUMS", String::new()).await;
        let error = failure(&trial).await;
        assert!(error.contains("has no checksum beside it"), "{error}");

        trial.reconnect(way_to(&trial.sandbox));
        trial.reach(Goal::APPLY).await;
        let heard = trial.intercept(|_, _, _| {}).await;
        let node = trial.blueprint.cluster.nodes()[0].name.clone();
        let made = trial.apply(&mut trial.replacing(&node).await).await;
        assert!(made.unwrap().contains(&format!("replace machine {node}")));
        assert!(!heard.hosts().contains(&"images.example.com".to_owned()));
    }
}

#[tokio::test]
async fn a_pin_is_enforced_and_replaces_no_machine() {
    for (yaml, image) in CLOUDS {
        let pinned = with_image(yaml, &format!("{image}#sha256={}", "ab".repeat(32)));
        assert!(Cluster::from_yaml(&pinned.replace("=ab", "=")).is_err());
        let mut trial = Trial::new(&pinned).await;
        take_pins_as_written(&mut trial, 0.5);
        let error = failure(&trial).await;
        assert!(error.contains("checksum mismatch"), "{error}");

        publish(&mut trial, "/SHA256SUMS", String::new()).await;
        trial.reach(Goal::APPLY).await;
        trial.edit(&with_image(yaml, image));
        let changes = trial.reach(Goal::APPLY).await;
        assert!(
            changes
                .iter()
                .all(|it| it.starts_with("delete ") && !it.contains("machine")),
            "{changes:?}"
        );
    }
}

#[tokio::test]
async fn neither_an_image_nor_its_checksum_is_taken_over_plain_http() {
    let plain = with_image(proxmox::SMALL, "http://images.example.com/disk.img");
    let error = failure(&Trial::new(&plain).await).await;
    assert!(error.contains("not asked for over HTTPS"), "{error}");

    let [on_proxmox, on_azure] = CLOUDS.map(|(yaml, image)| with_image(yaml, image));
    for (mut trial, name) in [
        (Trial::new(&on_proxmox).await, "/SHA256SUMS"),
        (Trial::new(&on_azure).await, ".vhd.gz"),
        (talos(proxmox::SMALL, "nocloud-amd64.qcow2").await, ".qcow2"),
    ] {
        let alter = move |_: &Method, url: &str, reply: &mut Reply| {
            if url.ends_with(name) {
                redirect(reply, 302, &format!("http://{ELSEWHERE}/"));
            }
        };
        trial.intercept(alter).await;
        let error = failure(&trial).await;
        assert!(error.contains("redirects away from HTTPS"), "{error}");
    }
}

#[tokio::test]
async fn a_proxmox_host_must_get_the_factorys_image_that_we_get() {
    let mut trial = talos(proxmox::SMALL, "nocloud-amd64.qcow2").await;
    publish(&mut trial, ".qcow2", "another image".into()).await;
    let error = failure(&trial).await;
    assert!(error.contains("checksum mismatch"), "{error}");
    trial.reconnect(way_to(&trial.sandbox));
    trial.reach(Goal::APPLY).await;
}

#[tokio::test]
async fn the_rescue_system_checks_a_factorys_checksum_before_it_writes() {
    let mut trial = talos(hetzner::SMALL, "hcloud-amd64.raw.xz").await;
    let digits = "ab".repeat(32);
    publish(&mut trial, ".sha256", format!("{digits}  talos.raw.xz")).await;
    trial.reach(Goal::APPLY).await;
    let command = trial.guests.asked.lock().unwrap().concat();
    let (before, _) = command.split_once("blkdiscard").unwrap();
    let check = format!("&& echo '{digits}  /tmp/image.raw.xz' | sha256sum -c &&");
    assert!(before.contains(&check), "{command}");
    assert!(before.contains("--proto =https --proto-redir =https"));
}

#[tokio::test]
async fn a_builder_that_never_ran_the_command_is_not_snapshotted() {
    let mut trial = talos(hetzner::SMALL, "hcloud-amd64.raw.xz").await;
    // The command succeeds, and the builder hears nothing of it.
    trial.guests = Default::default();
    take_pins_as_written(&mut trial, 0.02);
    let error = failure(&trial).await;
    assert!(error.contains("to power itself off"), "{error}");
}

const PRUNING: Goal = {
    let mut goal = EVERYTHING;
    goal.delete_images = true;
    goal
};

async fn images(trial: &Trial) -> usize {
    let resources = trial.sandbox.resources().await.unwrap();
    resources.iter().filter(|it| it.kind == "image").count()
}

#[tokio::test]
async fn a_snapshot_is_pruned_only_once_no_other_server_runs_it() {
    let trial = talos(hetzner::SMALL, "hcloud-amd64.raw.xz").await;
    trial.reach(Goal::APPLY).await;
    let image = hetzner::named(&trial, "servers", "shop-main-01").await["image"]["id"].take();
    let theirs = json!({"name": "theirs", "server_type": "cx23", "image": image.to_string(), "location": "nbg1"});
    let id = hetzner::api(&trial, "POST", "servers", theirs).await["server"]["id"].take();
    trial.reach(PRUNING).await;
    assert_eq!(images(&trial).await, 1);

    hetzner::api(&trial, "DELETE", &format!("servers/{id}"), json!(null)).await;
    assert_eq!(trial.reach(PRUNING).await, ["delete image talos"]);
    assert_eq!(images(&trial).await, 0);
}

#[tokio::test]
async fn a_download_is_pruned_only_when_the_file_no_longer_needs_it() {
    let with = |name| {
        with_image(
            proxmox::SMALL,
            &format!("https://images.example.com/os/{name}.img"),
        )
    };
    let mut pruning = Goal::APPLY;
    pruning.delete_images = true;
    let mut trial = Trial::running(&with("old")).await;
    assert_eq!(trial.reach(pruning).await, [""; 0]);

    trial.edit(&with("new"));
    trial
        .sandbox
        .furnish(&trial.blueprint.cluster)
        .await
        .unwrap();
    trial.reach(Goal::APPLY).await;
    assert_eq!(images(&trial).await, 2);
    assert_eq!(trial.reach(pruning).await.len(), 1);
    assert_eq!(images(&trial).await, 1);
    trial.reach(EVERYTHING).await;
    assert_eq!(images(&trial).await, 1);
    trial.reach(PRUNING).await;
    assert_eq!(images(&trial).await, 0);
}
