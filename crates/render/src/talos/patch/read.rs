//! Reading YAML as Talos does: where it expects text, `1.30` and `0022` keep their spelling.

use std::fmt;

use keelwright_model::limits;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;
use serde_saphyr::budget::BudgetBreach;

use super::{MOST_DEPTH, PatchError, schema};

const MOST_VALUES: usize = 50_000;

/// The documents of `text` that are not empty.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>, PatchError> {
    if limits::past_last_line(text).is_some() {
        return Err(PatchError::TooLarge(format!("{} lines", limits::LINES)));
    }
    let options = serde_saphyr::options! {
        emit_comments: false,
        strict_booleans: true,
        legacy_octal_numbers: true,
        // An excerpt could show a credential.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: MOST_VALUES,
            max_depth: MOST_DEPTH,
            max_total_scalar_bytes: limits::FILE_BYTES,
        },
    };
    let text = text.trim_start_matches('\u{feff}');
    let nodes: Vec<Spanned<Node>> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| match error.budget_breach() {
            Some(breach) => past_limit(breach),
            None => PatchError::Syntax(error.to_string()),
        })?;
    let values = nodes
        .iter()
        .map(|node| convert(node, text, &mut Vec::new()));
    Ok(values.filter(|value| !value.is_null()).collect())
}

fn past_limit(breach: &BudgetBreach) -> PatchError {
    PatchError::TooLarge(match breach {
        BudgetBreach::Depth { .. } => return PatchError::TooDeep,
        BudgetBreach::Nodes { .. } => format!("{MOST_VALUES} values, aliases included"),
        BudgetBreach::ScalarBytes { .. } => {
            format!("{} MiB, aliases included", limits::FILE_BYTES >> 20)
        }
        _ => "its documents, anchors or aliases".to_owned(),
    })
}

/// Turns the numbers and booleans of a document's text maps into text.
pub(super) fn quote_text_maps(document: &mut Value) {
    fn walk<'a>(value: &'a mut Value, path: &mut Vec<&'a str>) {
        match value {
            Value::Object(map) => {
                for (key, value) in map {
                    path.push(key);
                    walk(value, path);
                    path.pop();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| walk(item, path)),
            scalar if holds_text(path) => *scalar = as_text(scalar, None),
            _ => {}
        }
    }
    walk(document, &mut Vec::new());
}

fn holds_text(path: &[&str]) -> bool {
    path.split_last()
        .is_some_and(|(_, parent)| schema::is_text_map(parent))
}

fn as_text(scalar: &Value, spelling: Option<&str>) -> Value {
    match scalar {
        Value::Null => "".into(),
        Value::String(_) => scalar.clone(),
        _ => spelling
            .map_or_else(|| scalar.to_string(), str::to_owned)
            .into(),
    }
}

fn convert<'a>(node: &'a Spanned<Node>, source: &str, path: &mut Vec<&'a str>) -> Value {
    match &node.value {
        Node::Scalar(scalar) if holds_text(path) => as_text(scalar, spelling(node, source)),
        Node::Scalar(scalar) => scalar.clone(),
        Node::List(items) => items
            .iter()
            .map(|item| convert(item, source, path))
            .collect(),
        Node::Map(entries) => entries
            .iter()
            .map(|(key, node)| {
                path.push(key);
                let value = convert(node, source, path);
                path.pop();
                (key.as_str(), value)
            })
            .collect(),
    }
}

fn spelling<'a>(node: &Spanned<Node>, source: &'a str) -> Option<&'a str> {
    let span = node.defined.span();
    let start = usize::try_from(span.byte_offset()?).ok()?;
    let length = usize::try_from(span.byte_len()?).ok()?;
    source.get(start..)?.get(..length)
}

/// A YAML value whose parts remember where they were written.
enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(String, Spanned<Node>)>),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| access.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let entries = std::iter::from_fn(|| access.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Node::Map)
    }
}
