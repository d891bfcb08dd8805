//! A proxy, private authorities, logins, and the files of kubeadm's control plane.

use keelwright_render::{
    Addon, CloudCredentials, Operator, SecretValues, addons, check_planned, files,
};
use serde_json::{Value, json};

use crate::site::{HETZNER, KUBEADM, Site};

const K3S: &str = "distribution: {k3s: {version: v1.34.10+k3s1}}";
const TALOS: &str = "distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3}}";
const WALLS: &str = r#"
proxy: {url: "http://proxy.example.com:3128", except: [example.org]}
trustedAuthorities: company.pem
secrets: {values: {pw: {env: PW}}}
registryAuth: {ghcr.io: {username: deploy, password: "${secrets.pw}"}}
addons:
  charts:
    - {name: web, repository: "https://charts.example.com", version: 1.0.0, auth: {username: u, password: "${secrets.pw}"}}
    - {name: db, chart: "oci://ghcr.io/shop/db", version: 1.0.0}
"#;

fn walled(distribution: &str) -> (Site, SecretValues) {
    let mut site = Site::new(&[HETZNER, distribution, WALLS]).built();
    let pem = site.secrets().kubernetes_ca().unwrap().pem();
    site.attachments.insert(
        "company.pem",
        format!("subject=Company\r\n{}", pem.replace('\n', "\r\n")),
    );
    (
        site,
        [("pw".to_owned(), "hunter2".to_owned().into())].into(),
    )
}

#[test]
fn a_login_is_only_in_private_files_and_the_clusters_own_ranges_bypass_the_proxy() {
    for distribution in [K3S, KUBEADM, TALOS] {
        let (site, values) = walled(distribution);
        let mut inputs = site.inputs();
        inputs.secret_values = &values;
        for file in files(inputs, Operator::new("/out")).map(Result::unwrap) {
            let text = String::from_utf8_lossy(&file.content);
            assert!(
                !text.contains("secrets.pw") && (file.secret || !text.contains("hunter2")),
                "{}",
                file.path
            );
        }
        let direct =
            &keelwright_render::outbound::proxy_variables(&site.cluster, &site.lock)["NO_PROXY"];
        let plan = &site.lock.addresses;
        let ranges = [plan.cidrs(), plan.pods(), plan.services()].map(|it| it[0].to_string());
        for entry in ranges.iter().map(String::as_str).chain([
            "example.org",
            ".cluster.local",
            "169.254.169.254",
        ]) {
            assert!(
                direct.split(',').any(|it| it == entry),
                "{direct} lacks {entry}"
            );
        }
    }
}

#[test]
fn a_charts_login_is_in_a_secret_that_its_installer_is_told_of() {
    for distribution in [K3S, KUBEADM] {
        let (site, values) = walled(distribution);
        let mut inputs = site.inputs();
        inputs.secret_values = &values;
        let credentials =
            CloudCredentials::from([("HCLOUD_TOKEN".to_owned(), "t".to_owned().into())]);
        let is_own = |it: &Addon| ["web", "db"].contains(&&*it.name);
        let own = Vec::from_iter(
            addons(inputs, &credentials)
                .unwrap()
                .into_iter()
                .filter(is_own),
        );
        assert_eq!(own.len(), 2);
        for addon in own {
            let (secrets, open): (Vec<_>, Vec<_>) =
                addon.objects.iter().partition(|it| it["kind"] == "Secret");
            let login = secrets.iter().find(|it| {
                it["type"]
                    .as_str()
                    .is_some_and(|it| it.starts_with("kubernetes.io/"))
            });
            let (name, open) = (
                login.unwrap()["metadata"]["name"].to_string(),
                json!(open).to_string(),
            );
            assert!(
                open.contains(&name) && open.contains("keelwright-authorities"),
                "{open}"
            );
            assert!(!open.contains("hunter2"));
        }
    }
}

#[test]
fn what_cannot_be_a_proxy_an_authority_or_a_login_is_refused() {
    for (part, key) in [
        ("proxy: {url: 'proxy.example.com:3128'}", "proxy.url"),
        (
            "proxy: {url: 'http://user:word@proxy.example.com'}",
            "proxy.url",
        ),
        (
            "proxy: {url: 'http://proxy.example.com', except: ['a\"b']}",
            "proxy.except",
        ),
        (
            "registryAuth: {'*': {username: a, password: b}}",
            "registryAuth",
        ),
        ("registryAuth: {ghcr.io: {username: a}}", "password"),
        (
            "distribution: {kubeadm: {version: v1.34.3, volumes: [{path: logs}]}}",
            "volumes[0].path",
        ),
    ] {
        let said = Site::try_cluster(&[HETZNER, part]).unwrap_err().to_string();
        assert!(said.contains(key), "{part}: {said}");
    }
    let mut site = Site::new(&[HETZNER, "trustedAuthorities: key.pem"]);
    site.attachments.insert(
        "key.pem",
        site.secrets().k3s().unwrap().server_ca.key.expose_pem(),
    );
    assert_eq!(site.refused_keys(), ["trustedAuthorities[0]"]);
}

#[test]
fn the_api_server_sees_its_files_and_starts_anew_when_one_changes() {
    let site = |more: &str| {
        let arguments =
            "{audit-policy-file: /etc/audit/policy.yaml, audit-log-path: /var/log/audit/api.log}";
        Site::new(&[
            HETZNER,
            &format!(
                "distribution: {{kubeadm: {{version: v1.34.3, apiServerArgs: {arguments}, {more}}}}}"
            ),
        ])
    };
    let unseen = |site: &Site| {
        check_planned(&site.cluster, &site.lock, &site.attachments)
            .iter()
            .filter(|it| it.is_error())
            .count()
    };
    assert_eq!(unseen(&site("")), 2);

    let mounts = |policy: &str| {
        let site = site(&format!(
            "files: [{{path: /etc/audit/policy.yaml, content: {policy}}}], volumes: [{{path: /var/log/audit}}]"
        ));
        assert_eq!(unseen(&site), 0);
        let documents: Vec<Value> =
            serde_saphyr::from_multiple(&site.text("nodes/shop-control-01/kubeadm.yaml")).unwrap();
        let cluster = documents
            .into_iter()
            .find(|it| it["kind"] == "ClusterConfiguration")
            .unwrap();
        assert_eq!(cluster["scheduler"]["extraVolumes"], Value::Null);
        let mut mounts = cluster["apiServer"]["extraVolumes"]
            .as_array()
            .unwrap()
            .clone();
        mounts.retain(|it| it["hostPath"].to_string().contains("audit"));
        mounts
    };
    let (one, other) = (mounts("one"), mounts("other"));
    assert_eq!(
        Vec::from_iter(one.iter().map(|it| &it["readOnly"])),
        [true, false]
    );
    assert!(one[0] != other[0] && one[1] == other[1]);
}
