//! A schematic's id: the SHA-256 of the YAML that the factory writes after reading it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

/// The fields stand in the order in which the factory writes them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Schematic {
    overlay: Overlay,
    customization: Customization,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Overlay {
    image: String,
    name: String,
    options: std::collections::BTreeMap<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Customization {
    extra_kernel_args: Vec<String>,
    system_extensions: Extensions,
    bootloader: String,
    secureboot: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Extensions {
    official_extensions: Vec<String>,
}

pub(super) fn id(body: &[u8]) -> Result<String, String> {
    let schematic: Schematic = serde_saphyr::from_slice(body).map_err(|error| error.to_string())?;
    let fields = serde_json::to_value(&schematic).map_err(|error| error.to_string())?;
    let mut lines = block(&fields);
    if !lines.iter().any(|line| line == "customization:") {
        lines.push("customization: {}".to_owned());
    }
    Ok(hex::encode(Sha256::digest(lines.join("\n") + "\n")))
}

/// Go's YAML layout, which no Rust serializer reproduces: four spaces, indented dashes, nothing empty.
fn block(value: &Value) -> Vec<String> {
    let field = |(key, value): (&String, &Value)| match value {
        Value::Object(_) | Value::Array(_) => match block(value) {
            lines if lines.is_empty() => lines,
            lines => [format!("{key}:")]
                .into_iter()
                .chain(lines.iter().map(|line| format!("    {line}")))
                .collect(),
        },
        _ if value == "" || value == false => Vec::new(),
        _ => vec![format!("{key}: {}", scalar(value))],
    };
    match value {
        Value::Object(fields) => fields.iter().flat_map(field).collect(),
        Value::Array(items) => items
            .iter()
            .map(|item| format!("- {}", scalar(item)))
            .collect(),
        _ => Vec::new(),
    }
}

fn scalar(value: &Value) -> String {
    let Value::String(text) = value else {
        return value.to_string();
    };
    let words = [
        "", "~", "null", "true", "false", "y", "n", "yes", "no", "on", "off",
    ];
    if text.parse::<f64>().is_ok() || words.contains(&text.to_lowercase().as_str()) {
        return value.to_string();
    }
    let is_plain = !text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        && !text.starts_with("- ")
        && !text.ends_with([':', ' '])
        && !text.contains(": ")
        && !text.contains(" #");
    if is_plain {
        text.clone()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_match_the_published_ones_however_the_yaml_is_laid_out() {
        assert_eq!(id(b"{}").unwrap(), crate::factory::PLAIN_SCHEMATIC);
        assert_eq!(
            id(b"customization: {systemExtensions: {officialExtensions: [siderolabs/qemu-guest-agent]}}").unwrap(),
            "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
        );
    }

    #[test]
    fn unknown_keys_are_refused() {
        assert!(id(b"customization: {extensions: []}").is_err());
    }
}
