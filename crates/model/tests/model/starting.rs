use keelwright_model::{DistributionKind, ProviderKind, schema, starter};

use super::*;

#[test]
fn every_starter_is_valid_and_free_of_warnings() {
    let mut made = 0;
    for provider in ProviderKind::ALL {
        for distribution in DistributionKind::ALL {
            if let Ok(text) = starter("demo", *provider, *distribution) {
                assert_eq!(findings(&text), [""; 0], "{text}");
                assert_eq!(valid(&text).provider_kind(), *provider);
                assert_eq!(valid(&text).distribution_kind(), *distribution);
                made += 1;
            }
        }
    }
    assert_eq!(made, 13);
}

#[test]
fn a_starter_takes_only_a_valid_name() {
    let named = |name| starter(name, ProviderKind::Hetzner, DistributionKind::K3s);
    assert!(named("a\nprotect: true").is_err());
    assert_eq!(valid(&named("null").unwrap()).name(), "null");
}

#[test]
fn the_committed_schema_is_current() {
    let committed: serde_json::Value =
        serde_json::from_str(include_str!("../../cluster.schema.json")).unwrap();
    assert!(
        committed == schema(),
        "run `cargo run -- schema > crates/model/cluster.schema.json`"
    );
}

#[test]
fn the_manual_names_every_key() {
    let manual = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/cluster-file.md"
    ))
    .unwrap();
    let schema = schema();
    let blocks = schema["definitions"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema]);
    for key in blocks
        .filter_map(|block| block["properties"].as_object())
        .flat_map(|keys| keys.keys())
    {
        let forms = [format!("{key}`"), format!("`{key}."), format!("## {key}\n")];
        assert!(
            forms.iter().any(|form| manual.contains(form)),
            "docs/cluster-file.md lacks `{key}`"
        );
    }
}
