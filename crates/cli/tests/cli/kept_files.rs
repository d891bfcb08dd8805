//! The lock, the secrets and rendered files stay where, and as, they were put.

use std::os::unix::fs::{PermissionsExt, symlink};

use age::secrecy::ExposeSecret;
use keelwright_pki::{Identities, is_encrypted};

use super::*;

const PLAIN: &str = "cluster.secrets.yaml";
const ENCRYPTED: &str = "cluster.secrets.yaml.age";
const RENDER: &str = "render --dir out --age-identity key";

impl Folder {
    fn rendered() -> Self {
        let folder = Self::starter();
        folder.ok("render --dir out");
        folder
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Moves a file into `vault/`, and leaves a link to it.
    fn link(&self, name: &str) {
        fs::create_dir_all(self.path("vault")).unwrap();
        let target = Path::new("vault").join(Path::new(name).file_name().unwrap());
        fs::rename(self.path(name), self.0.path().join(&target)).unwrap();
        let up = "../".repeat(name.matches('/').count());
        symlink(Path::new(&up).join(target), self.path(name)).unwrap();
    }

    /// Makes the identity `key`, and returns its public key.
    fn age_key(&self) -> String {
        #[expect(deprecated, reason = "`age-keygen` makes classic keys by default")]
        let identity = age::x25519::Identity::generate();
        fs::write(self.path("key"), identity.to_string().expose_secret()).unwrap();
        identity.to_public().to_string()
    }

    /// Returns the line that was added.
    fn add_recipient(&self) -> String {
        let line = format!("secrets: {{recipients: {}}}\n", self.age_key());
        self.edit("pools:", &format!("{line}pools:"));
        line
    }

    fn decrypt_to(&self, name: &str) {
        let identities = Identities::parse(&self.read("key")).unwrap();
        let plain = identities.decrypt(&self.read(ENCRYPTED)).unwrap();
        fs::write(self.path(name), plain).unwrap();
    }
}

#[test]
fn files_are_written_through_links() {
    let folder = Folder::rendered();
    let names = ["cluster.lock", "out/inventory.yaml"];
    names.iter().for_each(|name| folder.link(name));
    folder.edit("count: 2", "count: 3");
    folder.ok("render --dir out");
    for name in names {
        assert!(folder.path(name).is_symlink(), "{name}");
        assert!(String::from_utf8_lossy(&folder.read(name)).contains("demo-worker-03"));
    }
}

#[test]
fn a_link_that_leads_nowhere_is_refused() {
    for name in ["cluster.lock", PLAIN, ENCRYPTED, "out/kubeconfig"] {
        let folder = Folder::starter();
        fs::create_dir(folder.path("out")).unwrap();
        symlink("unmounted", folder.path(name)).unwrap();
        let ran = folder.run("render --dir out");
        assert!(
            ran.stderr.contains("code: dangling-link"),
            "{name}: {}",
            ran.stderr
        );
        assert!(folder.path(name).is_symlink() && !folder.path(name).exists());
    }
}

#[test]
fn linked_secrets_are_encrypted_where_they_lie() {
    let folder = Folder::rendered();
    let authority = folder.read("out/pki/server-ca.key");
    folder.link(PLAIN);
    folder.add_recipient();

    let in_vault = folder.path("vault").join(ENCRYPTED);
    fs::write(&in_vault, Folder::rendered().read(PLAIN)).unwrap();
    folder.fails(RENDER, 1, "hold different secrets");
    fs::remove_file(&in_vault).unwrap();

    folder.ok(RENDER);
    assert_eq!(files_below(&folder.path("vault")), [in_vault]);
    assert!(folder.path(ENCRYPTED).is_symlink() && !folder.path(PLAIN).is_symlink());
    assert!(is_encrypted(&folder.read(ENCRYPTED)));
    folder.ok(RENDER);
    assert_eq!(folder.read("out/pki/server-ca.key"), authority);
}

#[test]
fn secrets_are_decrypted_only_by_their_owner() {
    let folder = Folder::starter();
    let line = folder.add_recipient();
    folder.ok(RENDER);
    let (authority, encrypted) = (folder.read("out/pki/server-ca.key"), folder.read(ENCRYPTED));
    folder.edit(&line, "");
    folder.fails(RENDER, 1, "code: no-recipients");
    assert!(!folder.path(PLAIN).exists() && folder.read(ENCRYPTED) == encrypted);

    folder.decrypt_to(PLAIN);
    fs::remove_file(folder.path(ENCRYPTED)).unwrap();
    folder.ok("render --dir out");
    assert_eq!(folder.read("out/pki/server-ca.key"), authority);
}

#[test]
fn secrets_that_were_decrypted_in_place_are_encrypted_again() {
    let folder = Folder::starter();
    folder.add_recipient();
    folder.ok(RENDER);
    folder.decrypt_to(ENCRYPTED);
    folder.ok(RENDER);
    assert!(is_encrypted(&folder.read(ENCRYPTED)));
}

#[test]
fn secrets_that_others_can_read_are_made_private() {
    let folder = Folder::rendered();
    folder.link(PLAIN);
    fs::set_permissions(folder.path(PLAIN), fs::Permissions::from_mode(0o664)).unwrap();
    folder.ok("render --dir out");
    let mode = folder.path(PLAIN).metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn a_lock_and_secrets_in_utf_16_read_the_same() {
    let folder = Folder::rendered();
    let authority = folder.read("out/pki/server-ca.key");
    for name in ["cluster.lock", PLAIN] {
        let text = format!("\u{feff}{}", String::from_utf8(folder.read(name)).unwrap());
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(folder.path(name), bytes).unwrap();
    }
    folder.ok("addresses --locked");
    folder.ok("render --dir out");
    assert_eq!(folder.read("out/pki/server-ca.key"), authority);
}

#[test]
fn a_removed_nodes_files_go_and_no_others() {
    let folder = Folder::starter();
    folder.edit("count: 2", "count: 3");
    folder.ok("render --dir out");
    let node = |name: &str| folder.path("out/nodes").join(name);
    let theirs = [
        "demo-worker-02/notes",
        "demo-worker-02/user-data",
        "mine/k3s.yaml",
    ]
    .map(node);
    fs::create_dir(node("mine")).unwrap();
    for file in &theirs {
        fs::write(file, "written by someone").unwrap();
    }
    let other = Folder::empty();
    other.ok("init --provider hetzner --distribution k3s --name other");
    let mut render = other.command("render --dir");
    assert_eq!(Finished::of(render.arg(folder.path("out"))).code, Some(0));

    folder.edit("count: 3", "count: 1");
    folder.ok("render --dir out");
    assert!(!node("demo-worker-03").exists() && !node("demo-worker-02/k3s.yaml").exists());
    assert!(theirs.iter().all(|file| file.exists()));
    assert!(node("demo-worker-01/k3s.yaml").exists() && node("other-worker-02/k3s.yaml").exists());
}

/// Only the decryption is stood in for: the real sops opens these files in `tests/peers`.
#[test]
fn an_import_keeps_secret_what_sops_kept_secret() {
    let (folder, running) = (Folder::empty(), Folder::small("proxmox", "talos"));
    running.ok("render --dir out");
    let write = |name: &str, text: &[u8]| fs::write(folder.path(name), text).unwrap();
    let sealed = |name: &str, text: &[u8], keys: &str| {
        write(
            name,
            format!("a: ENC[AES256_GCM,data:AA==]\nsops: {keys}\n").as_bytes(),
        );
        write(&format!("{name}.plain"), text);
    };
    let sops = br#"#!/bin/sh
case "$4" in */a/values.sops.yaml) echo '{"ups": "q7z"}' ;; *) exec /bin/cat "$2.plain" ;; esac
"#;
    write("sops", sops);
    fs::set_permissions(folder.path("sops"), fs::Permissions::from_mode(0o755)).unwrap();
    let (recipient, bundle) = (folder.age_key(), running.read("out/talsecret.yaml"));
    let by_age = format!("{{age: [{{recipient: {recipient}}}]}}");
    sealed(
        "talenv.sops.yaml",
        b"ups: q7z\nhost: q7z.example.com\n",
        &by_age,
    );
    sealed("motd", b"q7z\n", &by_age);
    let source = "clusterName: home
talosVersion: v1.12.6
kubernetesVersion: v1.34.3
endpoint: https://10.9.0.11:6443
nodes:
  - {hostname: one, ipAddress: 10.9.0.11, controlPlane: true, installDisk: /dev/sda,
     extensionServices: [{name: nut, environment: ['UPS=${ups}']}]}
  - {hostname: two, ipAddress: 10.9.0.12, installDisk: /dev/sda,
     machineFiles: [{path: /var/motd, op: create, content: '@motd'}]}
";
    let import = |extra: &str, options: &str| {
        write("talconfig.yaml", format!("{source}{extra}").as_bytes());
        let mut command = folder.command(&format!("import talhelper talconfig.yaml {options}"));
        let ran = Finished::of(command.env("PATH", folder.0.path()));
        assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("q7z"));
        ran
    };
    let holders = |dir: &str| {
        let mut files = files_below(&folder.path(dir));
        files.retain(|file| !file.ends_with(ENCRYPTED));
        files.retain(|file| fs::read_to_string(file).unwrap().contains("q7z"));
        let is_private = |file: &PathBuf| file.metadata().unwrap().permissions().mode() & 0o77 == 0;
        assert!(files.iter().all(is_private), "{files:?}");
        files.len()
    };

    sealed("talsecret.sops.yaml", &bundle, &by_age);
    let ran = import("", "--dir a");
    assert_eq!((ran.code, holders("a")), (Some(0), 1), "{}", ran.stderr);
    assert!(is_encrypted(&folder.read(&format!("a/{ENCRYPTED}"))));
    assert_eq!(
        folder.read("a/values.sops.yaml"),
        folder.read("talenv.sops.yaml")
    );
    let mut render = folder.command("render -f a/cluster.yaml --dir out --age-identity key");
    let ran = Finished::of(render.env("PATH", folder.0.path()));
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    let has_value = |file: &PathBuf| fs::read_to_string(file).unwrap().contains("UPS=q7z");
    assert!(files_below(&folder.path("out")).iter().any(has_value));
    assert_eq!(folder.read("out/talsecret.yaml"), bundle);
    assert!(!folder.path("a").join(PLAIN).exists());

    import("additionalApiServerCertSans: ['${host}']", "--dir b");
    assert_eq!(holders("b"), 2);
    let ignored = String::from_utf8(folder.read("b/.gitignore")).unwrap();
    assert!(
        ignored.ends_with("/cluster.yaml\n/cluster.lock\n/secret-patches/\n"),
        "{ignored}"
    );

    sealed("talsecret.sops.yaml", &bundle, "{pgp: [{fp: AB12}]}");
    let ran = import("", "--dir c --secrets talsecret.sops.yaml");
    assert!(
        ran.code == Some(1) && ran.stderr.contains("--recipient"),
        "{}",
        ran.stderr
    );
    import("", &format!("--dir c --recipient {recipient}"));
    assert!(is_encrypted(&folder.read(&format!("c/{ENCRYPTED}"))));
}
