//! Where two machine configurations differ, by key and never by value.

use serde_json::Value;

use super::document::Document;
use crate::settings::sort_names;

/// How deep differences are named: `machine.kubelet.image`. Deeper keys are users' own text.
const DEPTH: usize = 3;

pub(super) fn between(ours: &[Document], theirs: &[Document]) -> Vec<String> {
    let twin = |of: &Document, among| find(among, of);
    let mut found = Vec::new();
    for document in ours {
        match twin(document, theirs) {
            Some(other) if document.is_main() => {
                let [ours, theirs] = [document, other].map(with_sorted_names);
                compare(&ours, &theirs, &mut Vec::new(), &mut found);
            }
            Some(other) if equal(&document.0, &other.0) => {}
            _ => found.push(document.id().to_string()),
        }
    }
    let dropped = theirs
        .iter()
        .filter(|document| twin(document, ours).is_none());
    found.extend(dropped.map(|document| document.id().to_string()));
    found
}

fn with_sorted_names(main: &Document) -> Value {
    let mut main = main.0.clone();
    for pointer in ["/machine/certSANs", "/cluster/apiServer/certSANs"] {
        sort_names(main.pointer_mut(pointer));
    }
    main
}

fn find<'a>(documents: &'a [Document], twin: &Document) -> Option<&'a Document> {
    let id = twin.id();
    documents.iter().find(|document| document.is(&id))
}

fn compare<'a>(
    ours: &'a Value,
    theirs: &'a Value,
    path: &mut Vec<&'a str>,
    found: &mut Vec<String>,
) {
    if equal(ours, theirs) {
        return;
    }
    // Mirrors and logins take effect differently, so they are told apart even where one side has neither.
    let is_whole = (!ours.is_object() || !theirs.is_object()) && *path != ["machine", "registries"];
    if path.len() == DEPTH || is_whole {
        return found.push(path.join("."));
    }
    for key in keys(ours, theirs) {
        path.push(key);
        compare(&ours[key], &theirs[key], path, found);
        path.pop();
    }
}

fn keys<'a>(ours: &'a Value, theirs: &'a Value) -> impl Iterator<Item = &'a str> {
    let of = |value: &'a Value| value.as_object().into_iter().flat_map(|map| map.keys());
    of(ours)
        .chain(of(theirs).filter(|key| ours.get(key).is_none()))
        .map(String::as_str)
}

/// Equality that lets an empty list stand for an absent one, as Talos's encoder does.
fn equal(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Object(_), Value::Object(_)) => {
            keys(ours, theirs).all(|key| equal(&ours[key], &theirs[key]))
        }
        (Value::Array(items), Value::Null) | (Value::Null, Value::Array(items)) => items.is_empty(),
        _ => ours == theirs,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::talos::patch::read_documents;

    fn differences(ours: &str, theirs: &str) -> Vec<String> {
        let read = |text| {
            read_documents(text)
                .unwrap()
                .into_iter()
                .map(Document)
                .collect::<Vec<_>>()
        };
        between(&read(ours), &read(theirs))
    }

    #[test]
    fn order_comments_and_empty_lists_are_no_difference() {
        let theirs = "# edited\nmachine: {certSANs: [], token: a, type: worker}";
        assert!(differences("machine: {type: worker, token: a}", theirs).is_empty());
    }

    #[test]
    fn names_changed_keys_and_documents() {
        let ours = "machine: {kubelet: {extraArgs: {v: '2'}}}\n---\n{kind: LinkConfig, name: a}";
        let theirs = "machine: {kubelet: {extraArgs: {v: '4'}}, env: {A: b}}\n---\nkind: OOMConfig";
        let expected = [
            "machine.kubelet.extraArgs",
            "machine.env",
            "LinkConfig a",
            "OOMConfig",
        ];
        assert_eq!(differences(ours, theirs), expected);
    }
}
