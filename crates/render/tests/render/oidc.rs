//! Signing in with OpenID Connect.

use keelwright_render::check_planned;

use crate::site::{HETZNER, Site};

const OIDC: &str =
    "api: {oidc: {issuer: 'https://id.example.com', clientId: kube, groupsClaim: teams}}";

/// Each distribution, with one more argument for its API server.
fn sites(name: &str, value: &str) -> [Site; 3] {
    [
        format!("k3s: {{version: v1.34.10+k3s1, serverOptions: {{kube-apiserver-arg: ['{name}={value}']}}}}"),
        format!("kubeadm: {{version: v1.34.3, apiServerArgs: {{{name}: '{value}'}}}}"),
        format!("talos: {{version: v1.12.6, kubernetes: v1.34.3, controlPlanePatches: [{{cluster: {{apiServer: {{extraArgs: {{{name}: '{value}'}}}}}}}}]}}"),
    ]
    .map(|it| Site::new(&[HETZNER, OIDC, &format!("distribution: {{{it}}}")]))
}

fn clashes(site: &Site) -> bool {
    let problems = check_planned(&site.cluster, &site.lock, &site.attachments);
    problems.iter().any(|it| it.path.to_string() == "api.oidc")
}

#[test]
fn the_provider_joins_the_users_own_arguments() {
    let names = ["k3s.yaml", "kubeadm.yaml", "machineconfig.yaml"];
    for (site, name) in sites("event-ttl", "2h").iter().zip(names) {
        assert!(!clashes(site));
        let text = site.text(&format!("nodes/shop-control-01/{name}"));
        for part in [
            "oidc-issuer-url",
            "https://id.example.com",
            "teams",
            "oidc-groups-prefix",
            "event-ttl",
        ] {
            assert!(text.contains(part), "{name} lacks {part}");
        }
    }
}

#[test]
fn arguments_that_would_undo_it_are_refused() {
    for (name, value) in [
        ("authentication-config", "/etc/a.yaml"),
        ("oidc-client-id", "other"),
    ] {
        assert!(sites(name, value).iter().all(clashes), "{name}");
    }
}
