//! Writes that fail part of the way, by a limit on the size of files.

use age::secrecy::ExposeSecret;
use keelwright_netplan::Lock;

use super::*;

const KEPT: [&str; 3] = [
    "cluster.lock",
    "cluster.secrets.yaml",
    "cluster.secrets.yaml.age",
];

fn kept(folder: &Folder) -> [Option<Vec<u8>>; 3] {
    KEPT.map(|name| fs::read(folder.path(name)).ok())
}

/// Gives the command more and more room until it succeeds. Until then, each kept file must be
/// whole: as it was before, or as it is in the end. A first lock may still lack its secrets.
fn squeeze(folder: &Folder, line: &str) {
    let (before, mut meanwhile) = (kept(folder), Vec::new());
    for blocks in [0, 1, 2, 4, 8, 16, 32, 64, 1024] {
        let ran = folder.run_after(&format!("trap '' XFSZ; ulimit -f {blocks}"), line);
        if ran.code == Some(0) {
            break;
        }
        assert!(
            ran.code == Some(1) && ran.stderr.contains("cannot write"),
            "{}",
            ran.stderr
        );
        meanwhile.push(kept(folder));
    }
    let after = kept(folder);
    assert!(meanwhile.len() > 1 && after != before);
    for files in meanwhile {
        for (index, name) in KEPT.iter().enumerate() {
            let is_first_lock = index == 0 && before[0].is_none();
            assert!(
                is_first_lock || files[index] == before[index] || files[index] == after[index],
                "{name}"
            );
        }
        let [lock, plain, encrypted] = files;
        let lock = lock.map(|bytes| Lock::from_json(str::from_utf8(&bytes).unwrap()).unwrap());
        let has_secrets = plain.is_some() || encrypted.is_some();
        assert!(has_secrets || lock.is_none_or(|lock| lock.secrets_fingerprint.is_none()));
    }
    let is_litter = |path: &PathBuf| {
        path.file_name()
            .unwrap()
            .to_string_lossy()
            .starts_with(".tmp")
    };
    assert_eq!(
        files_below(folder.0.path()).into_iter().find(is_litter),
        None
    );
}

#[test]
fn a_full_disk_never_damages_the_lock_or_the_secrets() {
    let folder = Folder::starter();
    squeeze(&folder, "render --dir out");
    let authority = || fs::read(folder.path("out/pki/server-ca.key")).unwrap();
    let first = authority();

    folder.edit("count: 2", "count: 40");
    squeeze(&folder, "addresses");

    #[expect(deprecated, reason = "`age-keygen` makes classic keys by default")]
    let identity = age::x25519::Identity::generate();
    fs::write(folder.path("key"), identity.to_string().expose_secret()).unwrap();
    folder.edit("count: 40", "count: 1");
    folder.edit(
        "pools:",
        &format!("secrets: {{recipients: {}}}\npools:", identity.to_public()),
    );
    squeeze(&folder, "render --dir out --age-identity key");
    assert!(!folder.path("cluster.secrets.yaml").exists());

    fs::remove_dir_all(folder.path("out")).unwrap();
    folder.ok("render --dir out --age-identity key");
    assert_eq!(authority(), first);
}

#[test]
fn a_first_run_with_room_for_the_secrets_but_not_the_lock_can_be_run_again() {
    let folder = Folder::starter();
    folder.edit("count: 2", "count: 90");
    squeeze(&folder, "render --dir out");
}
