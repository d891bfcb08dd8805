//! The manual is short, its cluster files are valid, its reference is whole, and its links work.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::fs;
use std::path::{Path, PathBuf};

use keelwright_lifecycle::Project;
use keelwright_model::Source;
use serde_json::{Map, Value};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn folder(name: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(root().join(name)).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let front_pages = folder("crates").map(|folder| folder.join("README.md"));
    [root().join("README.md"), root().join("examples/README.md")]
        .into_iter()
        .chain(["CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root().join(name)))
        .chain(folder("docs"))
        .chain(front_pages)
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    let pieces = text.split(start).skip(1);
    pieces.map(move |rest| rest.split_once(end).unwrap().0)
}

fn keys(yaml: &str) -> Map<String, Value> {
    serde_json::from_value(Source::new(yaml).value().unwrap()).unwrap()
}

/// A block that is no whole file is read as changes to the reference's first file.
fn whole_file(block: &str) -> String {
    if block.starts_with("version:") {
        return block.to_owned();
    }
    let reference = fs::read_to_string(root().join("docs/cluster-file.md")).unwrap();
    let mut file = keys(between(&reference, "```yaml\n", "```").next().unwrap());
    file.extend(keys(block));
    Value::Object(file).to_string()
}

#[test]
fn every_cluster_file_passes_check() {
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("cluster.yaml");
    fs::create_dir(scratch.path().join("patches")).unwrap();
    let patch = "machine: {time: {servers: [time.example.com]}}";
    fs::write(scratch.path().join("patches/time.yaml"), patch).unwrap();

    fs::create_dir(scratch.path().join("manifests")).unwrap();
    fs::write(scratch.path().join("base.yaml"), whole_file("{}")).unwrap();
    fs::write(scratch.path().join("grafana.yaml"), "replicas: 2").unwrap();
    let authority = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    fs::write(scratch.path().join("company-ca.pem"), authority).unwrap();

    let (mut checked, mut refused) = (0, Vec::new());
    for (page, text) in pages() {
        for block in between(&text, "```yaml\n", "```") {
            fs::write(&file, whole_file(block)).unwrap();
            if let Err(error) = Project::open(&file) {
                refused.push(format!("{}:\n{block}{error}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n\n"));
    assert!(checked >= 10, "only {checked} files were found");
}

#[test]
fn the_reference_names_every_key() {
    let manual = fs::read_to_string(root().join("docs/cluster-file.md")).unwrap();
    let schema = keelwright_model::schema();
    let blocks = schema["definitions"].as_object().unwrap().values();
    let keys = blocks
        .chain([&schema])
        .filter_map(|block| block["properties"].as_object())
        .flat_map(Map::keys);
    for key in keys {
        let forms = [format!("{key}`"), format!("`{key}."), format!("## {key}\n")];
        assert!(
            forms.iter().any(|form| manual.contains(form)),
            "docs/cluster-file.md lacks `{key}`"
        );
    }
}

/// Words are counted as by `wc -w README.md docs/*.md`.
#[test]
fn the_manual_has_at_most_22_000_words() {
    let (readme, docs) = (root().join("README.md"), root().join("docs"));
    let words: usize = pages()
        .filter(|(path, _)| *path == readme || path.starts_with(&docs))
        .map(|(_, text)| text.split_whitespace().count())
        .sum();
    assert!(words <= 22_000, "the manual has {words} words");
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap();
    let mut headings = text.lines().filter(|line| line.starts_with('#'));
    headings.any(|line| {
        let words = line.trim_start_matches(['#', ' ']).to_lowercase();
        words.replace([',', '`'], "").replace(' ', "-") == anchor
    })
}

#[test]
fn every_link_within_the_repository_leads_somewhere() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        // `::` marks a link to an item, which rustdoc checks.
        let is_local = |link: &&str| !link.contains("://") && !link.contains("::");
        for link in between(&text, "](", ")").filter(is_local) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match path {
                "" => page.clone(),
                _ => page.with_file_name(path),
            };
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// The cloud controller gets the same token, and its makers ask for Sys.Audit.
#[test]
fn the_proxmox_role_has_every_privilege_that_the_manual_lists() {
    let page = fs::read_to_string(root().join("docs/proxmox.md")).unwrap();
    let role = page
        .split("--privs")
        .nth(1)
        .unwrap()
        .split('"')
        .nth(1)
        .unwrap();
    let rows = page.lines().filter(|line| line.starts_with("| `/"));
    let words = rows.flat_map(|row| row.split([' ', ',', ';']));
    let listed = words.filter(|it| it.contains('.') && !it.contains(['{', '`']));
    for privilege in listed.chain(["Sys.Audit"]) {
        assert!(
            role.split_whitespace().any(|it| it == privilege),
            "{privilege}"
        );
    }
}
