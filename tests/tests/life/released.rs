//! What users stored with format version 1 must open in every later release. Never edit the
//! fixtures: add a folder for a new version instead. Their secrets guard nothing.

use std::fs;
use std::path::Path;

use keelwright_lifecycle::{LockPolicy, Project};
use tempfile::TempDir;

const STORED: [&str; 3] = ["cluster.yaml", "cluster.lock", "cluster.secrets.yaml"];

fn fixture(name: &str) -> Vec<u8> {
    fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("fixtures/version-1")
            .join(name),
    )
    .unwrap()
}

fn checkout() -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in STORED {
        fs::write(folder.path().join(name), fixture(name)).unwrap();
    }
    folder
}

#[test]
fn version_1_gives_the_same_addresses_and_node_files() {
    let folder = checkout();
    let project = Project::open(folder.path().join("cluster.yaml")).unwrap();
    let lock = project.addresses(LockPolicy::Locked).unwrap();
    // The lock, not the file's order, says where this pool is.
    assert_eq!(
        lock.addresses.node("kept-work-01")[0].to_string(),
        "10.0.2.1"
    );

    project.render(&folder.path().join("out")).unwrap();
    for node in ["kept-control-01", "kept-work-01"] {
        let path = format!("nodes/{node}/k3s.yaml");
        assert_eq!(
            fs::read(folder.path().join("out").join(&path)).unwrap(),
            fixture(&path),
            "{path}"
        );
    }
    assert_eq!(
        fs::read(folder.path().join("out/pki/id_ed25519.pub")).unwrap(),
        fixture("id_ed25519.pub")
    );
    for name in STORED {
        assert_eq!(
            fs::read(folder.path().join(name)).unwrap(),
            fixture(name),
            "{name} was rewritten"
        );
    }
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_untouched() {
    for name in STORED {
        let folder = checkout();
        let stored = String::from_utf8(fixture(name)).unwrap();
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
