//! containerd: its configuration, mirrors, logins and proxy.

use serde_json::Value;

use crate::settings::has_path;
use crate::{Error, Inputs, NodeFile, Result, outbound};

/// Where containerd looks up each registry's mirrors, at every pull.
pub const MIRRORS_FOLDER: &str = "/etc/containerd/certs.d";
/// Where containerd reads its configuration.
pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
/// Where [`containerd_environment`] belongs.
pub const CONTAINERD_ENVIRONMENT: &str = "/etc/systemd/system/containerd.service.d/keelwright.conf";

/// The kubelet passes these logins on whatever containerd's configuration, for pods' images alone.
const KUBELET_LOGINS: &str = "/var/lib/kubelet/config.json";
/// All that follows it in our configuration is logins.
const LOGINS: &str = "\n# registryAuth\n";

/// containerd's configuration, for a host that has none fit for Kubernetes.
pub fn containerd_config(inputs: Inputs<'_>, pause_image: &str) -> Result<NodeFile> {
    inputs.checked()?;
    let (settings, logins) = (settings(pause_image), logins(inputs)?);
    Ok(match logins.as_str() {
        "" => NodeFile::public(CONTAINERD_CONFIG, settings),
        _ => NodeFile::private(CONTAINERD_CONFIG, settings + LOGINS + &logins),
    })
}

fn settings(pause_image: &str) -> String {
    let pause = toml_string(pause_image);
    format!(
        r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = {pause}

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "{MIRRORS_FOLDER}"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
"#
    )
}

/// Whether a text is [`containerd_config`], with any pause image and logins.
pub fn is_our_containerd_config(text: &str) -> bool {
    let is_fixed = |line: &&str| !line.trim_start().starts_with("sandbox_image");
    let (ours, text) = (settings(""), text.split(LOGINS).next().unwrap_or_default());
    text.lines()
        .filter(is_fixed)
        .eq(ours.lines().filter(is_fixed))
}

/// The proxy for containerd's unit. It also changes with the trusted authorities.
pub fn containerd_environment(inputs: Inputs<'_>) -> Result<Option<NodeFile>> {
    inputs.checked()?;
    let lines = Some(outbound::unit_environment(inputs)?).filter(|it| !it.is_empty());
    Ok(lines.map(|it| NodeFile::public(CONTAINERD_ENVIRONMENT, format!("[Service]\n{it}"))))
}

/// Changes with all that containerd must restart for. `None` if the cluster file has none of it.
pub fn runtime_digest(inputs: Inputs<'_>) -> Result<Option<String>> {
    inputs.checked()?;
    let all = outbound::unit_environment(inputs)? + &logins(inputs)?;
    Ok((!all.is_empty()).then(|| inputs.secrets.keyed_digest(&all)))
}

/// These also serve what no kubelet pulls: kubeadm's images, the pause image, and mirrors.
fn logins(inputs: Inputs<'_>) -> Result<String> {
    let logins = outbound::registry_logins(inputs)?.into_iter();
    let tables = logins.map(|(host, login)| {
        // containerd looks a login up by the host that it dials.
        let host = toml_string(if host == "docker.io" { "registry-1.docker.io" } else { &host });
        let (user, password) = (&login["auth"]["username"], &login["auth"]["password"]);
        format!("[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.{host}.auth]\nusername = {user}\npassword = {password}\n")
    });
    Ok(tables.collect())
}

/// The files that take effect without a restart.
pub(super) fn files(inputs: Inputs<'_>) -> Result<Vec<NodeFile>> {
    let mirrors = inputs.cluster.registry_mirrors().iter();
    let mirrors = mirrors.map(|(registry, endpoints)| mirror_file(registry, endpoints));
    let mut files = mirrors.collect::<Result<Vec<_>>>()?;
    let logins = inputs.cluster.spec().registry_auth.iter();
    let logins = logins.map(|(host, auth)| Ok((host.as_str(), outbound::filled(inputs, auth)?)));
    let logins = logins.collect::<Result<Vec<_>>>()?;
    if !logins.is_empty() {
        files.push(NodeFile::private(
            KUBELET_LOGINS,
            outbound::docker_config(logins),
        ));
    }
    Ok(files)
}

fn mirror_file(registry: &str, endpoints: &[String]) -> Result<NodeFile> {
    if registry.contains('/') || registry.starts_with('.') {
        return Err(Error::Unquotable {
            text: registry.to_owned(),
            place: "the name of a folder",
        });
    }
    let folder = if registry == "*" {
        "_default"
    } else {
        registry
    };
    let hosts = endpoints.iter().map(|endpoint| {
        let as_written = if has_path(endpoint) {
            "override_path = true\n"
        } else {
            ""
        };
        format!(
            "[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{as_written}",
            toml_string(endpoint)
        )
    });
    Ok(NodeFile::public(
        format!("{MIRRORS_FOLDER}/{folder}/hosts.toml"),
        hosts.collect::<Vec<_>>().join("\n"),
    ))
}

/// JSON's escapes are TOML's too.
fn toml_string(text: &str) -> String {
    Value::from(text).to_string()
}
