//! The one YAML writer.

use serde::Serialize;

use crate::{Error, Result};

/// One document. Long lines are left whole: a folded key or command is hard to read and to grep.
pub(crate) fn document(value: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).map_err(Error::encoding)
}

/// Documents from [`document`] as one stream.
pub(crate) fn stream(documents: impl IntoIterator<Item = String>) -> String {
    documents.into_iter().collect::<Vec<_>>().join("---\n")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_stays_one_value(text in r#"[a-c0-9'"$()`:#&*!|>%@\\,./ \n\t\r{}\[\]-]{0,24}"#) {
            let value = BTreeMap::from([("key".to_owned(), vec![text])]);
            let written = super::document(&value).unwrap();
            prop_assert_eq!(serde_saphyr::from_str::<BTreeMap<String, Vec<String>>>(&written).unwrap(), value);
        }
    }
}
