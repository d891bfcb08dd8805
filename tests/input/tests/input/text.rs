//! Users' text stays text. Every piece of text in the files of `clusters/` is given characters that
//! are syntax somewhere. Most keys must refuse them; the rest must carry them as they are.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use keelwright_input_tests::pipeline::{empty_lock, render};
use keelwright_input_tests::yaml_files;
use keelwright_model::{Attachments, Cluster, Source};
use keelwright_render::File;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

const MARK: &str = "zqxjzqxj";

/// The keys whose text may hold anything. None goes into a URL or a Proxmox property string.
const FREE_TEXT: [&str; 26] = [
    "accessKey",
    "agentOptions",
    "apiServerArgs",
    "caFile",
    "commands",
    "content",
    "controllerManagerArgs",
    "etcdArgs",
    "hostKey",
    "identityFile",
    "installDiskSelector",
    "kernelArgs",
    "knownHostsFile",
    "kubeletArgs",
    "manifests",
    "options",
    "password",
    "patches",
    "schedulerArgs",
    "secretKey",
    "serverOptions",
    "sshKeys",
    "sysctls",
    "azure/tags",
    "username",
    "values",
];

/// A value or a key of a cluster file.
#[derive(Clone, Debug)]
struct Place {
    file: usize,
    pointer: String,
    key: Option<String>,
}

static FILES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let files = yaml_files("tests/input/clusters").into_iter();
    files
        .map(|bytes| Source::new(bytes).value().unwrap())
        .collect()
});

fn places() -> Vec<Place> {
    fn walk(value: &Value, at: Place, found: &mut Vec<Place>) {
        let below = |step: &str| Place {
            pointer: format!("{}/{}", at.pointer, step.replace('/', "~1")),
            ..at.clone()
        };
        match value {
            Value::String(_) => found.push(at),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    walk(item, below(&index.to_string()), found);
                }
            }
            Value::Object(entries) => {
                for (key, value) in entries {
                    found.push(Place {
                        key: Some(key.clone()),
                        ..at.clone()
                    });
                    walk(value, below(key), found);
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    for (file, value) in FILES.iter().enumerate() {
        walk(
            value,
            Place {
                file,
                pointer: String::new(),
                key: None,
            },
            &mut found,
        );
    }
    found
}

impl Place {
    /// The cluster with `text` added to what stands here, if that is accepted.
    fn with(&self, text: &str) -> Option<Cluster> {
        let mut file = FILES[self.file].clone();
        let value = file.pointer_mut(&self.pointer).unwrap();
        match &self.key {
            Some(key) => {
                let entries = value.as_object_mut().unwrap();
                let moved = entries.shift_remove(key).unwrap();
                entries.insert(format!("{key}{text}"), moved);
            }
            None => *value = format!("{}{text}", value.as_str().unwrap()).into(),
        }
        Cluster::from_yaml(&file.to_string()).ok()
    }

    fn free_text(&self) -> Option<&'static str> {
        let pointer = format!("{}/", self.pointer);
        FREE_TEXT
            .into_iter()
            .find(|key| pointer.contains(&format!("/{key}/")))
    }
}

/// The places that take a longer text at all, unlike keywords and addresses.
static OPEN: LazyLock<Vec<Place>> = LazyLock::new(|| {
    places()
        .into_iter()
        .filter(|place| place.with(MARK).is_some())
        .collect()
});

#[test]
fn names_labels_tags_and_urls_refuse_syntax() {
    let strict: Vec<_> = OPEN
        .iter()
        .filter(|place| place.free_text().is_none())
        .collect();
    assert!(strict.len() > 80, "{}", strict.len());
    for place in strict {
        for syntax in [
            "\"", "'", "\n", "$(x)", "`", ",", "/../", "/%2E%2e/", " ", ";", "<", "\\",
        ] {
            assert!(
                place.with(&format!("a{syntax}b")).is_none(),
                "{syntax:?} in {place:?}"
            );
        }
    }
}

#[test]
fn every_key_that_takes_text_is_tried() {
    let schema = keelwright_model::schema();
    let tried = places();
    let tried: BTreeSet<&str> = tried
        .iter()
        .filter_map(|place| place.key.as_deref())
        .collect();
    // These take hexadecimal digits or an age key alone, or need files beside the cluster file.
    let exempt = [
        "fingerprint",
        "schematic",
        "recipients",
        "assets",
        "extends",
        "valuesFiles",
        "trustedAuthorities",
        "existingResourceGroup",
    ];
    let blocks = schema["definitions"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema]);
    let keys = blocks
        .filter_map(|block| block["properties"].as_object())
        .flatten();
    let untried: Vec<&String> = keys
        .filter(|(_, shape)| shape.to_string().contains("\"string\"") && shape["format"].is_null())
        .map(|(key, _)| key)
        .filter(|key| !tried.contains(key.as_str()) && !exempt.contains(&key.as_str()))
        .collect();
    assert!(
        untried.is_empty(),
        "add {untried:?} to a file in tests/input/clusters"
    );
}

/// A rendered file as its reader sees it.
fn parsed(file: &File) -> Value {
    let text = str::from_utf8(&file.content).unwrap();
    if file.path == "ssh_config" {
        json!(
            text.lines()
                .map(|line| shlex::split(line).unwrap())
                .collect::<Vec<_>>()
        )
    } else if file.path == "talconfig.yaml" {
        // talhelper fills in variables first.
        assert!(!text.replace("$$", "").contains('$'), "{text}");
        serde_saphyr::from_str(&text.replace("$$", "$")).unwrap()
    } else if [".yaml", ".json", "user-data", "config"]
        .iter()
        .any(|end| file.path.ends_with(end))
    {
        json!(serde_saphyr::from_multiple::<Value>(text).unwrap())
    } else {
        assert!(!text.contains(MARK), "free text reaches {}", file.path);
        text.lines().count().into()
    }
}

/// Whether `text` is whole in a value, which may be YAML or a command line of its own.
fn carries(value: &Value, text: &str) -> bool {
    match value {
        Value::String(held) if held.contains(text) => true,
        Value::String(held) if held.contains(MARK) => {
            let documents = serde_saphyr::from_multiple::<Value>(held).unwrap_or_default();
            let words = shlex::split(held).unwrap_or_default();
            let documents = documents.into_iter().filter(Value::is_object);
            let words = words
                .into_iter()
                .filter(|word| word != held)
                .map(Value::from);
            documents.chain(words).any(|part| carries(&part, text))
        }
        Value::Array(items) => items.iter().any(|item| carries(item, text)),
        Value::Object(entries) => entries
            .iter()
            .any(|(key, value)| key.contains(text) || carries(value, text)),
        _ => false,
    }
}

/// The structure of a value, with only whether `text` is whole left of its texts.
fn skeleton(value: &Value, text: &str) -> Value {
    match value {
        Value::String(_) => json!({"carries": carries(value, text)}),
        Value::Array(items) => items.iter().map(|item| skeleton(item, text)).collect(),
        Value::Object(entries) => {
            let entries = entries.iter();
            entries
                .map(|(key, value)| (key.replace(text, MARK), skeleton(value, text)))
                .collect()
        }
        other => other.clone(),
    }
}

fn skeletons(place: &Place, text: &str) -> Option<Vec<(String, Value)>> {
    let files = render(&place.with(text)?, &empty_lock(), &Attachments::new()).ok()?;
    Some(
        files
            .iter()
            .map(|file| (file.path.clone(), skeleton(&parsed(file), text)))
            .collect(),
    )
}

#[test]
fn free_text_changes_nothing_but_itself_in_rendered_files() {
    let pieces = [
        "\"", "'", "\n", "\r", "\t", "$(x)", "`", ",", "../", " ", " #", ": ", "\n- ", "\n---\n",
        "\\", "<", "&", "{", "*", "é", "\u{85}", "\u{2028}",
    ];
    let syntax = prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..4);
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner = proptest::test_runner::TestRunner::new(config);
    let mut carried = BTreeSet::new();
    for file in FILES.iter() {
        let cluster = Cluster::from_yaml(&file.to_string()).unwrap();
        render(&cluster, &empty_lock(), &Attachments::new()).unwrap();
    }
    for place in OPEN.iter() {
        let (Some(key), Some(harmless)) = (
            place.free_text(),
            place.free_text().and_then(|_| skeletons(place, MARK)),
        ) else {
            continue;
        };
        for _ in 0..10 {
            let text = format!(
                "{MARK}{}z",
                syntax.new_tree(&mut runner).unwrap().current().concat()
            );
            let Some(hostile) = skeletons(place, &text) else {
                continue;
            };
            assert_eq!(hostile.len(), harmless.len());
            for (hostile, harmless) in hostile.iter().zip(&harmless) {
                assert_eq!(hostile, harmless, "{text:?} in {place:?}");
            }
            carried.insert(key);
        }
    }
    assert_eq!(carried, FREE_TEXT.into());
}
