//! `proxy`, `trustedAuthorities` and logins, in the forms that several programs share.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_model::references::{self, Reference};
use keelwright_model::{
    Attachments, BasicAuth, Cluster, KeyPath, Problem, ProviderKind, Source, WarningCode,
};
use keelwright_netplan::Lock;
use keelwright_pki::Certificate;
use serde_json::{Map, Value, json};

use crate::{Error, Inputs, NodeFile, Result, digest};

/// The proxy, for apt.
pub const APT_PROXY: &str = "/etc/apt/apt.conf.d/90keelwright-proxy";
/// Where `update-ca-certificates` finds the authorities.
pub const AUTHORITIES: &str = "/usr/local/share/ca-certificates/keelwright.crt";

/// The machine itself, the clouds' metadata service, and the cluster's own names.
const ALWAYS_DIRECT: [&str; 6] = [
    "localhost",
    "127.0.0.1",
    "::1",
    "169.254.169.254",
    ".svc",
    ".keelwright.internal",
];

/// `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. None without a proxy.
pub fn proxy_variables(cluster: &Cluster, lock: &Lock) -> BTreeMap<&'static str, String> {
    let Some(proxy) = &cluster.spec().proxy else {
        return BTreeMap::new();
    };
    let plan = &lock.addresses;
    let extra = cluster.network().extra.iter().flat_map(|it| &it.cidr);
    let ranges = (plan.cidrs().iter())
        .chain(plan.pods())
        .chain(plan.services());
    let ranges = ranges
        .map(ToString::to_string)
        .chain(extra.map(ToString::to_string));
    let zone = cluster.dns().private_zone.iter().map(|it| it.name.as_str());
    let domains = zone.chain([cluster.network().cluster_domain()]);
    let direct = (ALWAYS_DIRECT.into_iter().map(str::to_owned))
        .chain(domains.map(|domain| format!(".{domain}")))
        .chain(ranges)
        .chain(proxy.except.iter().cloned());
    BTreeMap::from([
        ("HTTP_PROXY", proxy.url.clone()),
        ("HTTPS_PROXY", proxy.url.clone()),
        ("NO_PROXY", Vec::from_iter(direct).join(",")),
    ])
}

/// The same as the `env` of a container.
pub(crate) fn proxy_env(inputs: Inputs<'_>) -> Vec<Value> {
    let variables = proxy_variables(inputs.cluster, inputs.lock).into_iter();
    Vec::from_iter(variables.map(|(name, value)| json!({"name": name, "value": value})))
}

/// For the runs of apt that are not Keelwright's: the first boot's, and unattended upgrades.
pub fn apt_proxy(cluster: &Cluster) -> Option<NodeFile> {
    let proxy = cluster.spec().proxy.as_ref()?;
    let hosts = proxy.except.iter().filter(|it| !it.contains(['/', ':']));
    let direct = hosts.map(|host| (format!("::{}", host.trim_start_matches('.')), "DIRECT"));
    let rules = [(String::new(), proxy.url.as_str())]
        .into_iter()
        .chain(direct);
    let lines = rules.flat_map(|(host, way)| {
        ["http", "https"].map(|scheme| format!("Acquire::{scheme}::Proxy{host} \"{way}\";\n"))
    });
    Some(NodeFile::public(APT_PROXY, String::from_iter(lines)))
}

/// The certificates of `trustedAuthorities` in PEM form, and nothing else that their files hold.
pub fn authorities(
    cluster: &Cluster,
    attachments: &Attachments,
) -> Result<Option<String>, Problem> {
    let mut bundle = String::new();
    for (index, path) in cluster.spec().trusted_authorities.iter().enumerate() {
        let (source, _) = Source::plain(attachments.get(path).unwrap_or_default());
        let found = Certificate::all_from_pem(source.text()).unwrap_or_default();
        if found.is_empty() {
            return Err(Problem::error(
                KeyPath::from("trustedAuthorities").index(index),
                format!("{path} holds no certificate in PEM form, or a damaged one"),
                "name a file that has `-----BEGIN CERTIFICATE-----`; `openssl x509 -inform der` converts a binary one",
            ));
        }
        bundle.extend(found.iter().map(Certificate::pem));
    }
    Ok(Some(bundle).filter(|it| !it.is_empty()))
}

/// The same as [`AUTHORITIES`].
pub fn authorities_file(inputs: Inputs<'_>) -> Result<Option<NodeFile>> {
    inputs.checked()?;
    let bundle = authorities(inputs.cluster, inputs.attachments)?;
    Ok(bundle.map(|pem| NodeFile::public(AUTHORITIES, pem)))
}

/// The environment of a program that reads the proxy and the system's authorities only as it starts.
/// The digest of the latter is there to change with them.
pub(crate) fn environment(inputs: Inputs<'_>) -> Result<BTreeMap<&'static str, String>> {
    let mut variables = proxy_variables(inputs.cluster, inputs.lock);
    if let Some(bundle) = authorities(inputs.cluster, inputs.attachments)? {
        variables.insert("KEELWRIGHT_AUTHORITIES", digest::of(&bundle)?);
    }
    Ok(variables)
}

/// The same as lines of a systemd unit.
pub(crate) fn unit_environment(inputs: Inputs<'_>) -> Result<String> {
    let variables = environment(inputs)?.into_iter();
    Ok(variables
        .map(|(name, value)| format!("Environment=\"{name}={value}\"\n"))
        .collect())
}

/// A login with its secret values.
pub(crate) fn filled(inputs: Inputs<'_>, auth: &BasicAuth) -> Result<BasicAuth> {
    let mut login = json!(auth);
    if references::are_used(inputs.cluster.spec()) {
        crate::references::fill(&mut login, inputs.secret_values)?;
    }
    serde_json::from_value(login).map_err(Error::encoding)
}

/// `registryAuth` as containerd, k3s and Talos all write it: `HOST: {auth: {username, password}}`.
pub(crate) fn registry_logins(inputs: Inputs<'_>) -> Result<Map<String, Value>> {
    let logins = inputs.cluster.spec().registry_auth.iter();
    let entry =
        |(host, auth): (&String, _)| Ok((host.clone(), json!({"auth": filled(inputs, auth)?})));
    logins.map(entry).collect()
}

/// Logins by host, as Docker's `config.json`.
pub(crate) fn docker_config<'a>(logins: impl IntoIterator<Item = (&'a str, BasicAuth)>) -> String {
    let entries = logins.into_iter().map(|(host, login)| {
        let pair = STANDARD.encode(format!("{}:{}", login.username, login.password));
        (host.to_owned(), json!({"auth": pair}))
    });
    json!({"auths": Map::from_iter(entries)}).to_string()
}

pub(crate) fn references(cluster: &Cluster) -> Vec<Reference> {
    let (spec, charts) = (cluster.spec(), KeyPath::from("addons.charts"));
    let of_charts = (cluster.charts().iter().enumerate()).flat_map(|(index, it)| {
        references::within(&json!(it.auth), &charts.index(index).key("auth"))
    });
    let of_registries = references::within(&json!(spec.registry_auth), &"registryAuth".into());
    let all = of_charts.chain(of_registries);
    all.filter(|_| references::are_used(spec)).collect()
}

pub(crate) fn check(cluster: &Cluster, attachments: &Attachments) -> Vec<Problem> {
    let is_on_azure = cluster.provider_kind() == ProviderKind::Azure;
    let bypasses = is_on_azure && cluster.cloud_controller() && cluster.spec().proxy.is_some();
    let bypass = bypasses.then(|| {
        Problem::warning(
            WarningCode::ProxyBypassed,
            "proxy",
            "the chart of Azure's cloud controller has no setting for a proxy",
            "let the control planes reach Azure's management API directly",
        )
    });
    Vec::from_iter(
        authorities(cluster, attachments)
            .err()
            .into_iter()
            .chain(bypass),
    )
}
