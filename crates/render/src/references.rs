//! Finding and filling in `${secrets.NAME}`.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::references::{Piece, Reference, pieces};
use keelwright_model::{Attachments, Cluster, KeyPath, Problem, WarningCode};
use keelwright_pki::Secret;
use serde_json::Value;

use crate::{Error, Result, addons, talos};

/// The values of `secrets.values`, by name.
pub type SecretValues = BTreeMap<String, Secret>;

/// The names of the secret values that the cluster file, or a file that it names, refers to.
pub fn secrets_used(cluster: &Cluster, attachments: &Attachments) -> BTreeSet<String> {
    all(cluster, attachments).map(|it| it.name).collect()
}

fn all(cluster: &Cluster, attachments: &Attachments) -> impl Iterator<Item = Reference> {
    let of_addons = addons::references(cluster, attachments).into_iter();
    of_addons
        .chain(talos::references(cluster, attachments))
        .chain(crate::outbound::references(cluster))
        .chain(crate::backups::references(cluster))
}

pub(crate) fn check(cluster: &Cluster, attachments: &Attachments) -> Vec<Problem> {
    let mut unused = BTreeSet::from_iter(cluster.spec().secrets.values.keys());
    let mut problems = Vec::new();
    for reference in all(cluster, attachments) {
        unused.remove(&reference.name);
        problems.extend(reference.problem(cluster.spec()));
    }
    problems.extend(unused.into_iter().map(|name| {
        Problem::warning(
            WarningCode::UnusedSecret,
            KeyPath::from("secrets.values").key(name),
            "nothing refers to this secret value, so it has no effect",
            format!("use it as `${{secrets.{name}}}`, or remove it"),
        )
    }));
    problems
}

/// Works on parsed values, so that nothing in a secret can be taken for syntax or for a reference.
pub(crate) fn fill(value: &mut Value, values: &SecretValues) -> Result<()> {
    match value {
        Value::String(text) => {
            let filled = pieces(text).into_iter().map(|piece| match piece {
                Piece::Text(text) => Ok(text),
                Piece::Reference(name) => (values.get(name).map(Secret::expose))
                    .ok_or_else(|| Error::MissingSecret(name.to_owned())),
            });
            *text = filled.collect::<Result<String>>()?;
            Ok(())
        }
        Value::Array(items) => items.iter_mut().try_for_each(|it| fill(it, values)),
        Value::Object(entries) => entries.values_mut().try_for_each(|it| fill(it, values)),
        _ => Ok(()),
    }
}
