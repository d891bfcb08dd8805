//! Secret variables as `${secrets.NAME}`, wherever that gives the nodes the same configuration.
//!
//! A reference is always text and has few places to stand in, while a variable may be a number, a
//! key or a piece of YAML anywhere. So the source is converted both ways, and the results compared.

use std::collections::BTreeSet;

use keelwright_model::KeyPath;
use keelwright_model::references::{OPENING, Piece, pieces};
use serde_json::{Value, json};

use super::variables::{VariableSource, Variables};
use crate::document::Document;
use crate::outcome::Draft;
use crate::{File, Options};

/// Each takes a conversion of the whole source.
const MOST_SINGLE_TRIES: usize = 32;

/// The variables, with as many of the secret ones referred to as can be.
pub(super) fn choose(source: &Document, variables: &Variables, options: &Options) -> Variables {
    let convert = |variables: &Variables| {
        let mut document = source.clone();
        variables.fill_document(&mut document);
        document.converted(|root| super::draft(root, variables, options))
    };
    let (document, literal) = convert(variables);
    let mut secret = document.secret_tracker.borrow().variables();
    secret.retain(|name| variables.homes.contains_key(name));
    let mut chosen = variables.clone();
    if secret.is_empty() || !literal.passes(&document) {
        return chosen;
    }
    let wanted = meaning(&literal, variables);
    let mut refer_to = |names: &[String]| {
        let mut tried = chosen.clone();
        tried.referred.extend(names.iter().cloned());
        let (document, draft) = convert(&tried);
        let fits = draft.passes(&document) && meaning(&draft, variables) == wanted;
        if fits {
            chosen = tried;
        }
        fits
    };
    if !refer_to(&secret) {
        for name in secret.chunks(1).take(MOST_SINGLE_TRIES) {
            refer_to(name);
        }
    }
    chosen
}

/// The cluster file with its patch files and its secret values put in.
fn meaning(draft: &Draft, variables: &Variables) -> Value {
    let mut whole = json!(draft.spec);
    whole["secrets"] = Value::Null;
    for_each_text(&mut whole, &|text| {
        let path = text.strip_prefix('@')?;
        let file = draft.files.iter().find(|it| it.path == path)?;
        let documents = serde_saphyr::from_multiple::<Value>(&file.text);
        Some(documents.map_or_else(|_| file.text.as_str().into(), Value::from))
    });
    if !draft.spec.secrets.values.is_empty() {
        for_each_text(&mut whole, &|text| {
            let filled = pieces(text).into_iter().map(|piece| match piece {
                Piece::Text(text) => text,
                Piece::Reference(name) => variables.value(name),
            });
            Some(filled.collect::<String>().into())
        });
    }
    whole
}

fn for_each_text(value: &mut Value, replace: &impl Fn(&str) -> Option<Value>) {
    match value {
        Value::String(text) => {
            if let Some(new) = replace(text) {
                *value = new;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|it| for_each_text(it, replace)),
        Value::Object(entries) => entries
            .values_mut()
            .for_each(|it| for_each_text(it, replace)),
        _ => {}
    }
}

/// Says in `secrets.values` where those values lie that the draft refers to.
pub(super) fn declare(draft: &mut Draft, document: &Document, variables: &Variables) {
    let patches = draft.files.iter().map(|file| file.text.as_str());
    let written = patches.collect::<String>() + &json!(draft.spec).to_string();
    let is_used = |name: &&String| written.contains(&format!("{OPENING}{name}}}"));
    let mut copied = BTreeSet::new();
    for name in variables.referred.iter().filter(is_used) {
        let source = draft.spec.secrets.values.entry(name.clone()).or_default();
        match variables.homes.get(name) {
            Some(VariableSource::Sops(file)) => {
                (source.sops, source.key) = (Some(file.path.clone()), Some(name.clone()));
                if copied.insert(&file.path) {
                    let (path, text) = (file.path.clone(), file.text.clone());
                    draft.files.push(File {
                        path,
                        text,
                        secret: false,
                    });
                }
            }
            Some(VariableSource::Environment) => {
                source.env = Some(name.clone());
                let message =
                    format!("{name} is a secret, so every `apply` reads it from the environment");
                document.warn(&KeyPath::root(), message);
            }
            _ => draft.keep_secret(document, name, variables.value(name)),
        }
    }
}

/// A patch without its references and the keys that they stand under, whose words hide nothing.
pub(super) fn without_references(patch: &str) -> String {
    let mut rest = String::new();
    for piece in pieces(patch) {
        match piece {
            Piece::Text(text) => rest += text,
            Piece::Reference(_) => {
                let before = rest.trim_end_matches([' ', '"', '\'']);
                if let Some(key) = before.strip_suffix([':', '=']) {
                    let is_of_a_word = |c: char| c.is_alphanumeric() || "_-".contains(c);
                    rest.truncate(key.trim_end_matches(is_of_a_word).len());
                }
            }
        }
    }
    rest
}
