//! `secrets.values`, and the places where no reference may stand.

use super::findings::Findings;
use super::text;
use crate::problem::Step;
use crate::{ClusterSpec, KeyPath, WarningCode, references};

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    for (name, source) in &spec.secrets.values {
        let path = KeyPath::from("secrets.values").key(name);
        found.text(&path, name, &text::WORD);
        found.optional_text(path.key("env"), &source.env, &text::WORD);
        found.optional_text(path.key("file"), &source.file, &text::FILE);
        found.optional_text(path.key("sops"), &source.sops, &text::FILE);
        found.optional_text(path.key("key"), &source.key, &text::LINE);
        if [&source.env, &source.file, &source.sops]
            .into_iter()
            .flatten()
            .count()
            != 1
        {
            found.error(
                &path,
                "a secret value needs exactly one source",
                "give it one of `env`, `file` and `sops`",
            );
        }
        if source.sops.is_some() {
            found.require(path.key("key"), &source.key, "s3.secretKey");
        } else if source.key.is_some() {
            found.error(path.key("key"), "`key` applies only to `sops`", "remove it");
        }
    }
    // Most files have no reference, and are spared the walk.
    let text = serde_json::to_string(spec).unwrap_or_default();
    if !text.contains(references::OPENING) {
        return;
    }
    let written = serde_json::to_value(spec).unwrap_or_default();
    for reference in references::within(&written, &KeyPath::root()) {
        if !references::are_used(spec) {
            let fix = "declare it in `secrets.values` if it is meant as a secret";
            found.warning(
                WarningCode::UndeclaredSecret,
                reference.path,
                "this looks like a reference to a secret, and the file declares none",
                fix,
            );
        } else if !is_filled_in(&reference.path) {
            found.error(
                reference.path,
                "a secret cannot be used here, since this text reaches user data, plans or plain files",
                "use secrets in a chart's values, a login, the keys of `backups`, a manifest of a Secret or a Talos patch",
            );
        }
    }
}

/// Rendering checks the references in these, along with those in the files that they name.
fn is_filled_in(path: &KeyPath) -> bool {
    let keys = Vec::from_iter(path.0.iter().filter_map(|step| match step {
        Step::Key(key) => Some(&**key),
        Step::Index(_) => None,
    }));
    matches!(
        keys[..],
        ["addons", "charts", "values" | "auth", ..]
            | ["registryAuth", _, _]
            | ["backups", "s3", "accessKey" | "secretKey"]
            | ["addons", "manifests", ..]
            | [
                "distribution",
                "talos",
                "patches" | "controlPlanePatches" | "workerPatches",
                ..
            ]
            | ["pools", "talos", "patches", ..]
            | ["pools", "nodes", "talos", "patches", ..]
    )
}
