//! The patches of a cluster file, each read once.

use std::collections::HashMap;

use keelwright_model::references::{self, Reference};
use keelwright_model::releases::talos::{Release, reads};
use keelwright_model::{
    self as model, Attachments, Cluster, KeyPath, Node, NodePatch, Problem, Version,
};
use serde_json::Value;

use super::document::Document;
use super::patch::{Patch, read_documents};
use crate::SecretValues;

pub(super) struct Patches<'a>(HashMap<&'a KeyPath, Patch>);

impl<'a> Patches<'a> {
    /// Reads every patch, and returns those that are sound beside the problems of the others.
    pub(super) fn read(
        cluster: &'a Cluster,
        attachments: &Attachments,
        talos: &Version,
    ) -> (Self, Vec<Problem>) {
        let mut read = HashMap::new();
        let mut problems = Vec::new();
        for declared in cluster.distinct_nodes().flat_map(|node| &node.patches) {
            read.entry(&declared.path).or_insert_with(|| {
                parse(declared, attachments, talos)
                    .map_err(|problem| problems.push(problem))
                    .ok()
            });
        }
        (
            Self(
                read.into_iter()
                    .filter_map(|(path, patch)| Some((path, patch?)))
                    .collect(),
            ),
            problems,
        )
    }

    /// Puts the secret values into the patches that refer to any.
    pub(super) fn fill(
        &mut self,
        cluster: &'a Cluster,
        attachments: &Attachments,
        values: &SecretValues,
    ) -> crate::Result<()> {
        for declared in may_refer(cluster) {
            if let Some(text) = filled(declared, attachments, values)? {
                // The reader's own words could quote a value.
                let patch = Patch::parse(&text).map_err(|_| {
                    let cause = format!(
                        "{} cannot be used with its secret values",
                        subject(declared)
                    );
                    Problem::error(&declared.path, cause, "check those values")
                })?;
                self.0.insert(&declared.path, patch);
            }
        }
        Ok(())
    }

    fn of<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = (&'s NodePatch, &'s Patch)> {
        node.patches
            .iter()
            .filter_map(|declared| Some((&**declared, self.0.get(&declared.path)?)))
    }

    /// Whether a patch of `node` sets something at or below `pointer` in the main document.
    pub(super) fn set(&self, node: &Node, pointer: &str) -> bool {
        self.of(node).any(|(_, patch)| patch.sets(pointer))
    }

    /// Whether a patch of `node` writes to a document of one of these kinds.
    pub(super) fn write(&self, node: &Node, kinds: &[&str]) -> bool {
        let documents = self.of(node).flat_map(|(_, patch)| patch.merged());
        documents
            .filter_map(Document::kind)
            .any(|kind| kinds.contains(&kind))
    }

    /// The last patch of `node` that writes to a key of the main document or to a kind of document.
    pub(super) fn blame<'s>(&'s self, node: &'s Node, place: &str) -> &'s KeyPath {
        let writes =
            |patch: &Patch| patch.sets(place) || patch.merged().any(|it| it.kind() == Some(place));
        let last = self.of(node).filter(|(_, patch)| writes(patch)).last();
        last.map_or(&node.path, |(declared, _)| &declared.path)
    }

    pub(super) fn apply(&self, node: &Node, documents: &mut Vec<Document>) -> Result<(), Problem> {
        self.of(node).try_for_each(|(declared, patch)| {
            patch.apply(documents).map_err(|error| {
                let cause = format!(
                    "{} does not apply to {}: {error}",
                    subject(declared),
                    node.name
                );
                Problem::error(
                    &declared.path,
                    cause,
                    "correct it, or give it only to the nodes that it fits",
                )
            })
        })
    }
}

fn parse(
    declared: &NodePatch,
    attachments: &Attachments,
    talos: &Version,
) -> Result<Patch, Problem> {
    let parsed = match &declared.patch {
        model::Patch::Inline(value) => Patch::from_value(value.clone()),
        _ => Patch::parse(&text(declared, attachments)?),
    };
    let unusable = |cause: String, fix: String| {
        Problem::error(
            &declared.path,
            format!("{} cannot be used: {cause}", subject(declared)),
            fix,
        )
    };
    let patch = parsed.map_err(|error| {
        unusable(
            error.to_string(),
            "write it as for `talosctl machineconfig patch`".into(),
        )
    })?;
    if let Some(kind) = patch
        .merged()
        .filter_map(Document::kind)
        .find(|kind| !reads(talos, kind))
    {
        let fix = match Release::introducing(kind) {
            Some(first) => format!("upgrade to Talos {} first", first.name()),
            None => {
                "check its `kind`; Kubernetes objects belong in `cluster.inlineManifests`".into()
            }
        };
        return Err(unusable(
            format!("Talos {talos} has no document `{kind}`"),
            fix,
        ));
    }
    Ok(patch)
}

fn distinct(cluster: &Cluster) -> impl Iterator<Item = &NodePatch> {
    let mut seen = std::collections::HashSet::new();
    let all = cluster.distinct_nodes().flat_map(|node| &node.patches);
    all.map(|it| &**it).filter(move |it| seen.insert(&it.path))
}

fn may_refer(cluster: &Cluster) -> impl Iterator<Item = &NodePatch> {
    distinct(cluster).filter(|_| references::are_used(cluster.spec()))
}

/// The documents of a patch that may hold references. What cannot be read is reported elsewhere.
fn with_references(declared: &NodePatch, attachments: &Attachments) -> Option<Vec<Value>> {
    let text = text(declared, attachments).ok()?;
    read_documents(text.contains(references::OPENING).then_some(&text)?).ok()
}

pub(crate) fn references(cluster: &Cluster, attachments: &Attachments) -> Vec<Reference> {
    let mut found = Vec::new();
    for declared in may_refer(cluster) {
        for document in with_references(declared, attachments).unwrap_or_default() {
            for mut reference in references::within(&document, &declared.path) {
                // Plans name a document by this, as they name a setting by its key.
                reference.is_in_key |= reference.path == declared.path.key("name");
                found.push(reference);
            }
        }
    }
    found
}

/// A patch as YAML with its secret values, if it refers to any.
pub(super) fn filled(
    declared: &NodePatch,
    attachments: &Attachments,
    values: &SecretValues,
) -> crate::Result<Option<String>> {
    let Some(documents) = with_references(declared, attachments) else {
        return Ok(None);
    };
    let texts = documents.into_iter().map(|mut document| {
        crate::references::fill(&mut document, values)?;
        crate::yaml::document(&document)
    });
    Ok(Some(crate::yaml::stream(
        texts.collect::<crate::Result<Vec<_>>>()?,
    )))
}

/// A patch as YAML, however the cluster file gives it.
pub(super) fn text(declared: &NodePatch, attachments: &Attachments) -> Result<String, Problem> {
    let unreadable = |cause: &str, fix| {
        Problem::error(
            &declared.path,
            format!("{} {cause}", subject(declared)),
            fix,
        )
    };
    match &declared.patch {
        model::Patch::Text(text) => Ok(text.clone()),
        model::Patch::Inline(value) => {
            Ok(crate::yaml::document(value).unwrap_or_else(|_| value.to_string()))
        }
        model::Patch::File(path) => {
            let bytes = attachments
                .get(path)
                .ok_or_else(|| unreadable("was not read", "check its path"))?;
            match model::Source::plain(bytes) {
                (source, None) => Ok(source.text().to_owned()),
                (_, Some(_)) => Err(unreadable("is not UTF-8", "save it as UTF-8")),
            }
        }
    }
}

fn subject(declared: &NodePatch) -> String {
    match &declared.patch {
        model::Patch::File(path) => format!("the patch {path}"),
        _ => "the patch".to_owned(),
    }
}
