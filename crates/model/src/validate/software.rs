//! The `registryMirrors` and `addons` blocks.

use super::findings::Findings;
use super::text;
use crate::spec::is_unset;
use crate::{Addons, Chart, ClusterSpec, DistributionKind, KeyPath, Manifest, Setup};

pub(super) fn check(spec: &ClusterSpec, found: &mut Findings) {
    super::os::check(spec, found);
    for (registry, endpoints) in &spec.registry_mirrors {
        let path = KeyPath::from("registryMirrors").key(registry);
        found.text(&path, registry, &text::REGISTRY);
        found.texts(&path, endpoints, &text::URL);
        let is_k3s = (found.distribution).is_none_or(|kind| kind == DistributionKind::K3s);
        if endpoints.is_empty() && !is_k3s {
            found.error(
                path,
                "this registry has no mirror, and only k3s can share images between nodes instead",
                "list a mirror's URL, or remove it",
            );
        }
    }
    addons(&spec.addons, found);
}

fn addons(addons: &Addons, found: &mut Findings) {
    let path = KeyPath::from("addons");
    let of_the_provider = [
        ("cloudController", addons.cloud_controller == Some(true)),
        ("storage", addons.storage == Some(true)),
    ];
    found.only_on(|it| it.drivers.is_some(), &path, &of_the_provider);
    if let Some(conventions) = found.distribution.map(|kind| kind.conventions())
        && conventions.setup == Setup::Installer
        && !is_unset(addons)
    {
        found.error(
            &path,
            format!("{} brings and manages its own add-ons", conventions.title),
            "remove `addons`",
        );
    }
    for (index, manifest) in addons.manifests.iter().enumerate() {
        if let Manifest::Path(file) = manifest {
            found.text(path.key("manifests").index(index), file, &text::FILE);
        }
    }
    let list = path.key("charts");
    found.unique_names(&list, addons.charts.iter().map(|chart| &chart.name));
    for (index, settings) in addons.charts.iter().enumerate() {
        chart(settings, &list.index(index), found);
    }
}

fn chart(chart: &Chart, path: &KeyPath, found: &mut Findings) {
    found.required_text(
        path.key("name"),
        &chart.name,
        &text::KUBERNETES_NAME,
        "cert-manager",
    );
    found.required_text(
        path.key("version"),
        &chart.version,
        &text::REFERENCE,
        "1.19.2",
    );
    found.optional_text(
        path.key("namespace"),
        &chart.namespace,
        &text::KUBERNETES_NAME,
    );
    for (key, value) in &chart.namespace_labels {
        let path = path.key("namespaceLabels").key(key);
        found.text(&path, key, &text::LABEL_KEY);
        found.text(path, value, &text::LABEL_VALUE);
    }
    if let Some(auth) = &chart.auth {
        super::outbound::login(auth, &path.key("auth"), found);
    }
    found.texts(path.key("valuesFiles"), &chart.values_files, &text::FILE);
    found.optional_text(path.key("chart"), &chart.chart, &text::REFERENCE);
    found.optional_text(path.key("repository"), &chart.repository, &text::URL);
    if !chart.chart().starts_with("oci://") {
        found.require(
            path.key("repository"),
            &chart.repository,
            "https://charts.example.com",
        );
    }
}
