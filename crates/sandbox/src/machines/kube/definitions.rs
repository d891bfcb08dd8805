//! The kinds of object that well-known charts define. The sandbox fetches no chart to find out.

use serde_json::{Value, json};

/// Chart, API version, kind, plural, and whether it has namespaces.
const KINDS: &[(&str, &str, &str, &str, bool)] = &[
    (
        "argo-cd",
        "argoproj.io/v1alpha1",
        "AppProject",
        "appprojects",
        true,
    ),
    (
        "argo-cd",
        "argoproj.io/v1alpha1",
        "Application",
        "applications",
        true,
    ),
    (
        "cert-manager",
        "cert-manager.io/v1",
        "Certificate",
        "certificates",
        true,
    ),
    (
        "cert-manager",
        "cert-manager.io/v1",
        "ClusterIssuer",
        "clusterissuers",
        false,
    ),
    (
        "cert-manager",
        "cert-manager.io/v1",
        "Issuer",
        "issuers",
        true,
    ),
    (
        "flux2",
        "kustomize.toolkit.fluxcd.io/v1",
        "Kustomization",
        "kustomizations",
        true,
    ),
    (
        "flux2",
        "source.toolkit.fluxcd.io/v1",
        "GitRepository",
        "gitrepositories",
        true,
    ),
];

pub(super) fn of(chart: &str, values: &[Value]) -> Vec<Value> {
    let chart = chart.rsplit('/').next().unwrap_or(chart);
    let asks = |it: &Value| it["crds"]["enabled"] == true || it["installCRDs"] == true;
    if chart == "cert-manager" && !values.iter().any(asks) {
        return Vec::new();
    }
    let own = KINDS.iter().filter(|it| it.0 == chart);
    let definitions = own.filter_map(|(_, api_version, kind, plural, is_namespaced)| {
        let (group, version) = api_version.split_once('/')?;
        let scope = if *is_namespaced { "Namespaced" } else { "Cluster" };
        Some(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [{"name": version}]},
        }))
    });
    definitions.collect()
}
