//! Lesser credentials, and the operator's own kubeconfig.

use std::time::{Duration, SystemTime};

use base64::prelude::*;
use keelwright_model::Source;
use keelwright_pki::Certificate;

use super::*;

fn rendered() -> Folder {
    let folder = Folder::small("proxmox", "k3s");
    folder.ok("render --dir out");
    folder
}

#[test]
fn a_user_gets_only_the_name_group_and_time_that_were_asked_for() {
    let folder = rendered();
    let certificate = |flags: &str| {
        let config = folder.json(&format!("kubeconfig {flags}"));
        let encoded = config["users"][0]["user"]["client-certificate-data"]
            .as_str()
            .unwrap();
        let pem = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
        let body = pem
            .lines()
            .filter(|it| !it.starts_with('-'))
            .collect::<String>();
        let der = BASE64_STANDARD.decode(body).unwrap();
        let end = Certificate::from_der(&der).unwrap().not_after();
        (
            String::from_utf8_lossy(&der).into_owned(),
            end.duration_since(SystemTime::now()).unwrap(),
        )
    };
    let hours = |count: u64| Duration::from_secs(count * 3600);
    let (text, left) = certificate("--user reader --group developers --ttl 8h");
    assert!(text.contains("reader") && text.contains("developers") && !text.contains("system:"));
    assert!(hours(7) < left && left <= hours(8));
    assert!(!certificate("--user reader").0.contains("system:"));
    let (text, left) = certificate("--ttl 1h");
    assert!(text.contains("system:masters") && left <= hours(1));
    folder.fails("kubeconfig --group developers", 2, "--user");
    folder.fails("kubeconfig --ttl 400d", 1, "365d");
}

#[test]
fn merging_keeps_what_is_there() {
    let (folder, other) = (rendered(), rendered());
    let file = folder.path("config");
    let theirs = "{kind: Config, current-context: own, contexts: [{name: own}, {name: demo, context: {cluster: demo, namespace: apps}}]}";
    fs::write(&file, theirs).unwrap();
    let merge = |folder: &Folder, line| Finished::of(folder.command(line).env("KUBECONFIG", &file));
    for line in [
        "kubeconfig --merge",
        "kubeconfig --merge --user dev",
        "kubeconfig --merge",
    ] {
        assert_eq!(merge(&folder, line).code, Some(0));
    }
    let saved = fs::read(&file).unwrap();
    let config = Source::new(&saved).value().unwrap();
    let names = |list: &str| {
        Vec::from_iter(
            config[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["name"].clone()),
        )
    };
    assert_eq!(names("contexts"), ["own", "demo", "dev@demo"]);
    assert_eq!(names("users"), ["admin@demo", "dev@demo"]);
    assert_eq!(config["current-context"], "own");
    assert_eq!(config["contexts"][1]["context"]["namespace"], "apps");

    assert!(
        merge(&other, "kubeconfig --merge")
            .stderr
            .contains("another authority")
    );
    assert_eq!(merge(&folder, "kubeconfig --merge --sandbox").code, Some(2));
    assert_eq!(fs::read(&file).unwrap(), saved);
}
