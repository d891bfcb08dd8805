//! Where secrets may appear, and who may read them there.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_model::Source;
use keelwright_pki::Secrets;

use super::*;

const NODES: [&str; 2] = ["demo-control-01", "demo-worker-01"];

/// Pieces of text that give a secret away.
#[derive(Default)]
struct Traces(Vec<String>);

impl Traces {
    /// What a secrets file holds, and what is derived from it.
    fn of(file: &Path) -> Self {
        let (bytes, mut traces) = (fs::read(file).unwrap(), Self::default());
        traces.add_stored(&Source::new(&bytes).value().unwrap());
        let secrets = Secrets::from_yaml(&bytes).unwrap();
        traces.add_ssh_key(secrets.ssh_client_key().unwrap().private.expose());
        for node in NODES {
            traces.add_ssh_key(secrets.host_key(node, 0).unwrap().private.expose());
            traces.add(secrets.join_token(node, 0).secret.expose());
        }
        traces
    }

    fn add_stored(&mut self, value: &Value) {
        match value {
            Value::Object(map) => map.values().for_each(|value| self.add_stored(value)),
            Value::String(text) if text.contains("PRIVATE KEY") => {
                let body = text.lines().filter(|line| line.len() > 40);
                body.for_each(|line| self.add(line));
            }
            Value::String(text) if !text.contains("CERTIFICATE") => self.add(text),
            _ => {}
        }
    }

    /// The other lines of OpenSSH's format are the same in every key, or public.
    fn add_ssh_key(&mut self, key: &str) {
        self.add(key.lines().nth(4).unwrap());
    }

    /// Base64 has three alignments, and its end depends on what follows.
    fn add(&mut self, secret: &str) {
        let encoded = (0..3).map(|skip| STANDARD.encode(&secret[skip..]));
        self.0
            .extend(encoded.map(|text| text[..text.len() - 4].to_owned()));
        self.0.push(secret.to_owned());
    }

    fn are_in(&self, text: &str) -> bool {
        self.0.iter().any(|trace| text.contains(trace))
    }
}

fn cloud_credentials(folder: &Folder) -> Vec<String> {
    let mut command = folder.command("sandbox serve -o json");
    let mut server = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let line = BufReader::new(server.stdout.take().unwrap()).lines().next();
    server.kill().unwrap();
    server.wait().unwrap();
    let served: Value = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
    let credential = |name| served["variables"][name].as_str().unwrap();
    let secret_part = |text: &str| text.rsplit('=').next().unwrap().to_owned();
    let names = [
        "HCLOUD_TOKEN",
        "PROXMOX_VE_API_TOKEN",
        "AZURE_CLIENT_SECRET",
    ];
    names.map(credential).map(secret_part).into()
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

on_each_cloud!(no_command_shows_a_secret);

fn no_command_shows_a_secret(folder: Folder) {
    let mut said = Vec::new();
    let mut run = |line: &str, code| {
        let ran = folder.run(&format!("-vv --sandbox --yes {line}"));
        assert_eq!(ran.code, Some(code), "{line}: {}", ran.stderr);
        said.push((line.to_owned(), ran.stdout + &ran.stderr));
    };
    for line in [
        "plan",
        "apply",
        "status -o json",
        "addresses",
        "render --dir out",
        "backup saved",
    ] {
        run(line, 0);
    }
    run("restore cluster.yaml", 1);
    folder.ok("sandbox remove machine demo-worker-01");
    run("plan -o json", 0);

    let stored = folder.path(".keelwright/cluster/rehearsal");
    let mut traces = Traces::of(&stored.join("cluster.secrets.yaml"));
    cloud_credentials(&folder)
        .iter()
        .for_each(|credential| traces.add(credential));
    assert!(!traces.are_in(&fs::read_to_string(stored.join("cluster.lock")).unwrap()));
    run("destroy -o json", 0);

    let is_traced = |kind: &str| said.iter().any(|(_, text)| text.contains(kind));
    assert!(is_traced("DEBUG kubernetes") && (is_traced("DEBUG ssh") || is_traced("DEBUG talos")));
    for (line, text) in &said {
        assert!(!traces.are_in(text), "`{line}` shows a secret");
    }
    let mut rendered = files_below(&folder.path("out"));
    rendered.retain(|path| traces.are_in(&fs::read_to_string(path).unwrap()));
    assert!(
        rendered.len() > 2,
        "the search finds secrets where they belong"
    );
    for path in rendered {
        assert!(
            mode(&path) == 0o600 && !path.ends_with("user-data"),
            "{}",
            path.display()
        );
    }
}

#[test]
fn secret_files_are_private_whatever_the_mask() {
    let folder = Folder::starter();
    let ran = folder.run_after("umask 0", "render --dir out");
    assert!(ran.stdout.contains("kubeconfig (secret)"), "{}", ran.stderr);
    let listed = ran
        .stdout
        .lines()
        .filter_map(|line| Some(line.split_once(" (secret)")?.0));
    for name in listed.chain(["cluster.secrets.yaml"]) {
        assert_eq!(mode(&folder.path(name)), 0o600, "{name}");
    }
}

/// The system kills a program whose file passes its limit, which leaves that file as it was made.
#[test]
fn secret_files_are_private_before_they_are_whole() {
    let folder = Folder::small("proxmox", "talos");
    for ending in [".secrets.yaml", "machineconfig.yaml"] {
        let ran = folder.run_after("umask 0; ulimit -c 0; ulimit -f 4", "render --dir cut");
        assert_eq!(ran.code, None, "{}", ran.stderr);
        let mut begun = files_below(folder.0.path());
        begun.retain(|path| {
            path.to_string_lossy().ends_with(ending) && fs::metadata(path).unwrap().len() <= 4096
        });
        assert!(
            !begun.is_empty() && begun.iter().all(|path| mode(path) == 0o600),
            "{begun:?}"
        );
        folder.ok("render --dir whole");
    }
}
