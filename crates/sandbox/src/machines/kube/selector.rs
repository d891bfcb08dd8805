//! Label and field selectors.

use serde_json::Value;

use crate::machines::text::JsonExt;

/// Matches a selector in a query, such as `a=b,c!=d,!e,f in (g,h)`.
pub(super) fn labels_match(selector: &str, object: &Value) -> bool {
    terms_match(selector, |key| {
        object["metadata"]["labels"][key]
            .as_str()
            .map(str::to_owned)
    })
}

/// Matches a selector such as `spec.nodeName=a,status.phase!=Failed`.
pub(super) fn fields_match(selector: &str, object: &Value) -> bool {
    terms_match(selector, |path| {
        Some(
            path.split('.')
                .fold(object, |place, key| &place[key])
                .strings()
                .concat(),
        )
    })
}

fn terms_match(selector: &str, lookup: impl Fn(&str) -> Option<String>) -> bool {
    let mut depth = 0;
    let separator = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    selector
        .split(separator)
        .map(str::trim)
        .filter(|term| !term.is_empty())
        .all(|term| {
            let among = |key: &str, values: &str| {
                let mut values = values.trim_matches([' ', '(', ')', '=']).split(',');
                lookup(key.trim()).is_some_and(|own| values.any(|value| value.trim() == own))
            };
            if let Some((key, values)) =
                term.split_once("!=").or_else(|| term.split_once(" notin "))
            {
                !among(key, values)
            } else if let Some((key, values)) =
                term.split_once('=').or_else(|| term.split_once(" in "))
            {
                among(key, values)
            } else if let Some(key) = term.strip_prefix('!') {
                lookup(key).is_none()
            } else {
                lookup(term).is_some()
            }
        })
}

/// Matches a selector in an object: `matchLabels` and `matchExpressions`.
pub(super) fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let label = &labels[expression["key"].text()];
        match expression["operator"].text() {
            "In" => expression["values"].items().contains(label),
            "NotIn" => !expression["values"].items().contains(label),
            "Exists" => !label.is_null(),
            _ => label.is_null(),
        }
    };
    has_labels(&selector["matchLabels"], labels)
        && selector["matchExpressions"].items().iter().all(holds)
}

pub(super) fn has_labels(wanted: &Value, labels: &Value) -> bool {
    wanted.entries().all(|(key, value)| labels[key] == *value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_term_of_a_selector_must_hold() {
        let pod = json!({"metadata": {"labels": {"app": "web", "tier": "a"}}, "spec": {"nodeName": "n1"}});
        for selector in [
            "",
            "app=web",
            "app==web,tier",
            "!gone",
            "tier in (a, b),app!=db",
            "gone notin (x)",
        ] {
            assert!(labels_match(selector, &pod), "{selector}");
        }
        for selector in [
            "app=db",
            "app=web,gone",
            "!app",
            "tier in (b,c)",
            "tier notin (a)",
        ] {
            assert!(!labels_match(selector, &pod), "{selector}");
        }
        assert!(fields_match("spec.nodeName=n1,status.phase!=Failed", &pod));
        assert!(!fields_match("spec.nodeName=n2", &pod));
    }
}
