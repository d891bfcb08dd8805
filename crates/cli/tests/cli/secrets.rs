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

const PASSWORD: &str = "correct horse battery";

/// Uses the secret value `pw` in every way that the distribution allows.
fn refer_to(folder: &Folder, source: &str) {
    let blocks = format!(
        "
secrets: {{values: {{pw: {source}}}}}
registryAuth: {{ghcr.io: {{username: deploy, password: '${{secrets.pw}}'}}}}
backups: {{schedule: '0 3 * * *', s3: {{endpoint: 'https://s3.example.com', bucket: backups, accessKey: id, secretKey: '${{secrets.pw}}'}}}}
addons:
  charts: [{{name: web, repository: 'https://charts.example.com', version: 1.2.3, auth: {{username: u, password: '${{secrets.pw}}'}}, values: {{word: '${{secrets.pw}}'}}}}]
  manifests: [{{apiVersion: v1, kind: Secret, metadata: {{name: login}}, stringData: {{word: '${{secrets.pw}}'}}}}]
pools:"
    );
    folder.edit("\npools:", &blocks);
    if fs::read_to_string(folder.path("cluster.yaml"))
        .unwrap()
        .contains("talos:")
    {
        let patch =
            "    talos: {patches: [{machine: {env: {WORD: '${secrets.pw}'}}}]}\n    count: 1";
        folder.edit("    count: 1", patch);
    }
}

#[test]
fn a_missing_value_stops_a_run_and_a_changed_one_is_a_change() {
    let folder = Folder::small("hetzner", "k3s");
    refer_to(&folder, "{env: PW}");
    folder.ok("check");
    folder.fails("apply --sandbox --yes", 1, "PW is not set");
    assert!(
        !folder
            .path(".keelwright/cluster/rehearsal/cluster.lock")
            .exists()
    );
    let with = |value, line| Finished::of(folder.command(line).env("PW", value));
    assert!(with("", "plan --sandbox").stderr.contains("it is empty"));
    assert_eq!(with("first-word", "apply --sandbox --yes").code, Some(0));
    assert_eq!(with("first-word", "plan --sandbox --check").code, Some(0));

    let plan = with("second-word", "plan --sandbox --out saved -o json").stdout;
    let plan: Value = serde_json::from_str(&plan).unwrap();
    let names = plan["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["name"]);
    assert_eq!(
        Vec::from_iter(names),
        [
            NODES[0],
            NODES[1],
            "web",
            "Secret/login",
            "Secret/kube-system/keelwright-backups"
        ]
    );
    let other = with("third-word", "apply --sandbox --plan saved");
    assert!(other.stderr.contains("stale-plan"), "{}", other.stderr);
    assert_eq!(
        with("second-word", "apply --sandbox --plan saved").code,
        Some(0)
    );
    folder.ok("destroy --sandbox --yes");
}

#[test]
fn sops_is_given_the_age_key_and_its_failure_is_passed_on() {
    let folder = Folder::small("proxmox", "talos");
    refer_to(&folder, "{sops: all.sops.yaml, key: db.word}");
    let script = "#!/bin/sh\n[ \"$SOPS_AGE_KEY\" = key ] || { echo no key fits >&2; exit 1; }\necho '{\"db\": {\"word\": \"opened\"}}'";
    fs::write(folder.path("script"), script).unwrap();
    // A file that this process has written could still be open in a child of another test.
    let install = ["-c", "PATH=/usr/bin:/bin install -m 755 script sops"];
    assert_eq!(
        Finished::of(folder.isolated("/bin/sh").args(install)).code,
        Some(0)
    );
    let render = |key| {
        Finished::of(
            folder
                .command("render --dir out")
                .env("PATH", folder.0.path())
                .env("SOPS_AGE_KEY", key),
        )
    };
    assert!(render("other").stderr.contains("no key fits"));
    assert!(!folder.path("out").exists());
    assert_eq!(render("key").code, Some(0));
    let config = fs::read_to_string(folder.path("out/nodes/demo-worker-01/machineconfig.yaml"));
    assert!(config.unwrap().contains("WORD: opened"));
}

#[test]
fn an_age_identity_may_come_on_a_pipe_or_in_the_environment() {
    use age::secrecy::ExposeSecret;
    #[expect(deprecated, reason = "`age-keygen` makes classic keys by default")]
    let identity = age::x25519::Identity::generate();
    let (folder, key) = (Folder::starter(), identity.to_string());
    let block = format!(
        "\nsecrets: {{recipients: {}}}\npools:",
        identity.to_public()
    );
    folder.edit("\npools:", &block);
    for _ in 0..2 {
        let script = "echo \"$1\" | \"$0\" render --dir out --age-identity /dev/stdin";
        let ran = Finished::of(folder.isolated("/bin/sh").args([
            "-c",
            script,
            PROGRAM,
            key.expose_secret(),
        ]));
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    }
    folder.fails("render --dir out", 1, "SOPS_AGE_KEY");
    let ran = Finished::of(
        folder
            .command("render --dir out")
            .env("SOPS_AGE_KEY", key.expose_secret()),
    );
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
}

fn no_command_shows_a_secret(folder: Folder) {
    refer_to(&folder, "{file: word.txt}");
    fs::write(folder.path("word.txt"), format!("{PASSWORD}\n")).unwrap();
    let mut said = Vec::new();
    let mut run = |line: &str, code| {
        let ran = folder.run(&format!("-vv --sandbox --yes {line}"));
        assert_eq!(ran.code, Some(code), "{line}: {}", ran.stderr);
        said.push((line.to_owned(), ran.stdout + &ran.stderr));
    };
    for line in [
        "plan --out first.plan",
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
    run("plan -o json --out second.plan", 0);

    let stored = folder.path(".keelwright/cluster/rehearsal");
    let mut traces = Traces::of(&stored.join("cluster.secrets.yaml"));
    cloud_credentials(&folder)
        .iter()
        .for_each(|credential| traces.add(credential));
    traces.add(PASSWORD);
    for file in [
        stored.join("cluster.lock"),
        folder.path("first.plan"),
        folder.path("second.plan"),
    ] {
        assert!(!traces.are_in(&fs::read_to_string(file).unwrap()));
    }
    // The simulated cluster holds what a real one would.
    assert_eq!(mode(&folder.path(".keelwright/cluster/cloud")), 0o700);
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

#[test]
#[cfg(target_os = "linux")]
fn a_crash_can_leave_no_core_dump() {
    let folder = Folder::empty();
    folder.ok("init --provider hetzner --distribution k3s");
    let mut command = folder.command("sandbox serve -o json");
    let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(server.stdout.take().unwrap()).lines().next();
    let limits = fs::read_to_string(format!("/proc/{}/limits", server.id()));
    server.kill().unwrap();
    server.wait().unwrap();
    let limits = limits.unwrap();
    let core = limits.split_once("Max core file size").unwrap().1;
    assert_eq!(Vec::from_iter(core.split_whitespace().take(2)), ["0", "0"]);
}
