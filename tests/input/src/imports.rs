use std::fs;
use std::path::{Component, Path};

use keelwright_import::{Error, Format, Options, import};
use keelwright_model::{Cluster, Source};

use crate::{Target, repository_file};

/// Every import format. The first byte chooses one.
pub const IMPORTS: Target = Target {
    name: "imports",
    read,
    seeds,
};

/// Each format, with the name of its [`import_sample`].
pub const IMPORT_SAMPLES: [(Format, &str); 5] = [
    (Format::Talhelper, "talconfig.yaml"),
    (Format::HetznerK3s, "hetzner-k3s.yaml"),
    (Format::HcloudK3s, "hcloud-k3s.tfvars"),
    (Format::ProxmoxTalos, "proxmox-talos.tfvars"),
    (Format::KubeHetzner, "kube.tf"),
];

const BESIDE_TALCONFIG: [(&str, &str); 2] = [
    (
        "talenv.yaml",
        "TALOS: v1.12.6\nMTU: 9000\nVPN_KEY: a-secret\n",
    ),
    ("all.yaml", "machine: {time: {disabled: true}}\n"),
];

fn read(bytes: &[u8]) -> bool {
    let Some((choice, bytes)) = bytes.split_first() else {
        return false;
    };
    let (format, name) = IMPORT_SAMPLES[usize::from(*choice) % IMPORT_SAMPLES.len()];
    let folder = tempfile::tempdir().unwrap();
    if format == Format::Talhelper {
        if may_reach_outside(bytes) {
            return false;
        }
        for (name, text) in BESIDE_TALCONFIG {
            fs::write(folder.path().join(name), text).unwrap();
        }
    }
    let file = folder.path().join(name);
    fs::write(&file, bytes).unwrap();
    match import(format, &file, &Options::default()) {
        Ok(imported) => {
            Cluster::from_yaml(&imported.files[0].text).unwrap();
            let mut parts = imported
                .files
                .iter()
                .flat_map(|file| Path::new(&file.path).components());
            assert!(parts.all(|part| matches!(part, Component::Normal(_))));
            true
        }
        Err(Error::Invalid(mistakes)) => {
            assert!(!mistakes.is_empty());
            false
        }
        Err(other) => panic!("{other}"),
    }
}

/// A talconfig may name any file, and have `sops` run on it. A fuzzer must do neither.
fn may_reach_outside(bytes: &[u8]) -> bool {
    let (source, _) = Source::plain(bytes);
    let harmless = ["installDisk: /", "http://", "https://"];
    let text = harmless
        .iter()
        .fold(source.text().to_owned(), |text, it| text.replace(it, "x"));
    let leaves_folder = |(at, _)| !text[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
    text.contains('\\') || text.contains("ENC[") || text.match_indices('/').any(leaves_folder)
}

/// A valid source file from the importers' own tests.
pub fn import_sample(name: &str) -> String {
    String::from_utf8(repository_file(&format!("crates/import/tests/data/{name}"))).unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    assert_eq!(IMPORT_SAMPLES.map(|(format, _)| format), Format::ALL);
    let samples = (0..).zip(IMPORT_SAMPLES);
    samples
        .map(|(choice, (_, name))| [vec![choice], import_sample(name).into()].concat())
        .collect()
}
