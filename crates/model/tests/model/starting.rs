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
