//! What users stored with format version 1 must open in every later release. Never edit the
//! fixtures: add a folder for a new version instead. Their secrets guard nothing.

use std::fs;
use std::path::{Path, PathBuf};

use keelwright_lifecycle::{LockPolicy, Project};
use tempfile::TempDir;

const STORED: [&str; 3] = ["cluster.yaml", "cluster.lock", "cluster.secrets.yaml"];

/// The folder of one distribution's cluster.
fn fixtures(distribution: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures/version-1")
        .join(distribution)
}

fn checkout(distribution: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in STORED {
        fs::copy(fixtures(distribution).join(name), folder.path().join(name)).unwrap();
    }
    folder
}

/// The one addition since, for which nothing restarts.
const SHUTDOWN_DELAY: &str = "  extraArgs:\n  - name: shutdown-delay-duration\n    value: 20s\n";

/// Returns the address of the node `kept-work-01`.
fn assert_opens_unchanged(distribution: &str, node_files: &[&str]) -> String {
    let folder = checkout(distribution);
    let project = Project::open(folder.path().join("cluster.yaml")).unwrap();
    let lock = project.addresses(LockPolicy::Locked).unwrap();
    project.render(folder.path()).unwrap();
    let rendered = ["kept-control-01", "kept-work-01"].iter().flat_map(|node| {
        node_files
            .iter()
            .map(move |file| format!("nodes/{node}/{file}"))
    });
    let login_key = (distribution == "k3s").then(|| "pki/id_ed25519.pub".to_owned());
    for path in rendered.chain(login_key).chain(STORED.map(str::to_owned)) {
        let read = |folder: &Path| fs::read_to_string(folder.join(&path)).unwrap();
        let (now, then) = (read(folder.path()), read(&fixtures(distribution)));
        assert_eq!(now.replace(SHUTDOWN_DELAY, ""), then, "{path}");
        if path.ends_with("kubeadm.yaml") {
            assert_eq!(keelwright_render::kubeadm::changes(&then, &now), []);
        }
    }
    lock.addresses.node("kept-work-01")[0].to_string()
}

#[test]
fn version_1_gives_the_same_addresses_and_node_files() {
    // The lock, not the file's order, says where this pool is.
    let k3s = assert_opens_unchanged("k3s", &["k3s.yaml", "user-data"]);
    let kubeadm = assert_opens_unchanged("kubeadm", &["kubeadm.yaml", "user-data"]);
    let talos = assert_opens_unchanged("talos", &["machineconfig.yaml", "network-config"]);
    assert_eq!(
        [k3s, kubeadm, talos],
        ["10.0.2.1", "10.0.2.11", "192.168.10.4"]
    );
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_untouched() {
    for name in STORED {
        let folder = checkout("k3s");
        let stored = fs::read_to_string(folder.path().join(name)).unwrap();
        let newer = stored
            .replacen("version: 1\n", "version: 99\n", 1)
            .replacen("\"version\": 1,", "\"version\": 99,", 1);
        fs::write(folder.path().join(name), &newer).unwrap();
        let rendered = Project::open(folder.path().join("cluster.yaml"))
            .and_then(|project| project.render(&folder.path().join("out")));
        let error = rendered.unwrap_err().to_string();
        assert!(error.contains(name) && error.contains("99"), "{error}");
        assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), newer);
    }
}
