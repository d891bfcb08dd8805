//! k3s as another tool has installed it. A node keeps that tool's unit and files until it first
//! has to restart, and then gets ours, which say the same.

use async_trait::async_trait;
use keelwright_model::references::may_hold_credential;
use keelwright_model::{Cni, Node, Options};
use keelwright_pki::Secrets;
use keelwright_render::NodeFile;
use keelwright_render::k3s::{BINARY, CONFIG, Installed, REGISTRIES};
use serde_json::{Value, json};

use super::service::{unit, unit_file};
use super::{ETCD_DATA, K3s};
use crate::Result;
use crate::kube::Kube;
use crate::nodes::adoption::{Adopter, Findings, ensure_member, named_file, not_adoptable, texts};
use crate::reach::{Context, Host, Machine};

const SERVER: &str = "/var/lib/rancher/k3s/server";
const DROP_INS: &str = "/etc/rancher/k3s/config.yaml.d";
const ORIGINALS: &str = "/etc/keelwright/before-adoption";
/// Moved there last, so it also says that the node has our files.
const FORMER_DROP_INS: &str = "/etc/keelwright/before-adoption/config.yaml.d";
const UNMANAGEABLE: [&str; 9] = [
    "config",
    "data-dir",
    "datastore-endpoint",
    "disable-agent",
    "disable-apiserver",
    "disable-etcd",
    "https-listen-port",
    "rootless",
    "with-node-id",
];

/// Whether it still has the other tool's unit and files.
pub(super) async fn is_as_found(cx: &Context, node: &Machine, host: &Host) -> Result<bool> {
    Ok(cx.lock().is_adopted(&node.name) && !host.holds(&["test", "-d", FORMER_DROP_INS]).await?)
}

/// Copies the files that ours are about to replace, and says whether they were the other tool's.
pub(super) async fn keep_originals(cx: &Context, node: &Machine, host: &Host) -> Result<bool> {
    if !is_as_found(cx, node, host).await? {
        return Ok(false);
    }
    for path in [&unit_file(node), CONFIG, REGISTRIES] {
        let copy = format!("{ORIGINALS}/{}", path.rsplit('/').next().unwrap_or(path));
        if let (Some(content), None) = (host.read(path).await?, host.read(&copy).await?) {
            host.write(&copy, 0o600, &content).await?;
        }
    }
    Ok(true)
}

/// They would overrule our config.yaml, which has their options by now.
pub(super) async fn retire_drop_ins(host: &Host) -> Result<()> {
    let commands: [&[&str]; 2] = [
        &["mkdir", "-p", DROP_INS, ORIGINALS],
        &["mv", DROP_INS, FORMER_DROP_INS],
    ];
    host.run_all(&commands, &[]).await.map(drop)
}

async fn installed(node: &Machine, host: &Host) -> Result<Installed> {
    let text = async |path: &str| {
        Ok::<_, crate::Error>(host.answer(&["cat", path]).await?.unwrap_or_default())
    };
    let in_folder = async |folder: &str, endings: &[&str]| {
        let listing = host.answer(&["ls", folder]).await?.unwrap_or_default();
        let names = listing
            .lines()
            .filter(|name| endings.iter().any(|it| name.ends_with(it)));
        Ok::<_, crate::Error>(Vec::from_iter(names.map(|name| format!("{folder}/{name}"))))
    };
    let path = unit_file(node);
    let mut service = text(&path).await?;
    if !service.contains(&format!("ExecStart={BINARY}")) {
        return Err(not_adoptable(
            &node.name,
            format!("{path} does not start {BINARY}"),
            "check its role; k3s must be where its install script puts it",
        ));
    }
    for drop_in in in_folder(&format!("{path}.d"), &[".conf"]).await? {
        if text(&drop_in).await?.contains("ExecStart=") {
            return Err(not_adoptable(
                &node.name,
                format!("{drop_in} would overrule our unit"),
                "move its flags into /etc/rancher/k3s/config.yaml",
            ));
        }
    }
    service.push('\n');
    let mut environment = String::new();
    for path in [
        format!("/etc/default/{}", unit(node)),
        format!("{path}.env"),
    ] {
        environment.extend([&text(&path).await?, "\n"]);
    }
    let mut files = vec![text(CONFIG).await?];
    for path in in_folder(DROP_INS, &[".yaml", ".yml"]).await? {
        files.push(text(&path).await?);
    }
    Ok(Installed::read(&service, &environment, &files)?)
}

/// Its options as the text of one file.
pub(super) async fn as_config(node: &Machine, host: &Host) -> Result<Vec<u8>> {
    let mut options = installed(node, host).await?.options();
    if node.is_control_plane() && !options.contains_key("token") {
        let made = host.answer(&["cat", &format!("{SERVER}/token")]).await?;
        options.extend(made.map(|token| ("token".to_owned(), token.trim().into())));
    }
    Ok(Value::from(options).to_string().into_bytes())
}

/// The options in which it differs from the cluster file, and what else does.
pub(super) async fn differences(
    cx: &Context,
    machine: &Machine,
    host: &Host,
    files: &[NodeFile],
) -> Result<(Vec<String>, Vec<String>)> {
    let (node, found) = (cx.wanted(machine)?, installed(machine, host).await?);
    let ours = files
        .iter()
        .find(|it| it.path == REGISTRIES)
        .map_or("", |it| &it.content);
    let proxy = found
        .variables
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case("HTTPS_PROXY"));
    let others = [
        (
            REGISTRIES,
            registries(ours)
                != registries(&host.answer(&["cat", REGISTRIES]).await?.unwrap_or_default()),
        ),
        (
            "proxy",
            proxy.map(|it| it.1) != cx.cluster().spec().proxy.as_ref().map(|it| &it.url),
        ),
    ];
    let others = others
        .into_iter()
        .filter(|it| it.1)
        .map(|it| it.0.to_owned());
    Ok((
        cx.render(|inputs| found.changed(inputs, node))?,
        others.collect(),
    ))
}

/// `mirrors` and `configs`, with every entry a mapping and no empty list.
fn registries(text: &str) -> [Options; 2] {
    let file: Value = serde_saphyr::from_str(text).unwrap_or_default();
    ["mirrors", "configs"].map(|section| {
        let entries = file[section]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(registry, entry)| {
                let fields = entry
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|it| *it.1 != json!([]));
                (
                    registry.clone(),
                    fields
                        .map(|(key, value)| (key.clone(), value.clone()))
                        .collect(),
                )
            });
        entries.collect()
    })
}

#[async_trait]
impl Adopter for K3s {
    async fn read_secrets(&self, cx: &Context, server: &Machine) -> Result<Secrets> {
        let host = cx.host(server).await?;
        installed(server, &host).await?;
        if !host.holds(&["test", "-d", ETCD_DATA]).await? {
            let fix = "restart a server that uses SQLite once with `--cluster-init`, which moves its data to etcd";
            return Err(not_adoptable(
                &server.name,
                "its k3s does not use the embedded etcd",
                fix,
            ));
        }
        Ok(Secrets::from_k3s(
            texts(&host, SERVER, Secrets::K3S_FILES).await?,
        )?)
    }

    async fn survey(&self, cx: &Context, api: &Kube<'_>, found: &mut Findings) -> Result<()> {
        let host = cx.host(api.server()).await?;
        let server = installed(api.server(), &host).await?;
        for (key, option) in [
            ("pods", "cluster-cidr"),
            ("services", "service-cidr"),
            ("clusterDns", "cluster-dns"),
            ("clusterDomain", "cluster-domain"),
        ] {
            if !server.get(option).is_empty() {
                found.fact(&format!("network.{key}"), server.get(option));
            }
        }
        found.fact(
            "addons.cni",
            if server.get("flannel-backend") == ["none"] {
                Cni::None
            } else {
                Cni::Flannel
            },
        );
        let [mirrors, _] =
            registries(&host.answer(&["cat", REGISTRIES]).await?.unwrap_or_default());
        let mirrors = mirrors
            .into_iter()
            .filter(|(registry, _)| !cx.cluster().registry_mirrors().contains_key(registry));
        *found.setting("registryMirrors") = mirrors
            .map(|(registry, it)| (registry, it.get("endpoint").cloned().unwrap_or(json!([]))))
            .collect();

        let secrets = cx.secrets()?;
        if secrets.k3s()?.agent_password.expose() == secrets.k3s()?.server_password.expose() {
            found.located.differs(
                "workers hold the token with which a server can join",
                "`keelwright rotate tokens`",
            );
        }
        if cx.cluster().spec().backups.is_some() && !server.get("etcd-s3").is_empty() {
            found.located.differs(
                "k3s sends its own snapshots to S3 as well, until a server gets our files",
                "none is needed: `backups` does that now",
            );
        }
        if server.get("secrets-encryption").is_empty() {
            found.located.differs(
                "Secrets lie in etcd as plain text",
                "remove `secrets-encryption` from the adopted settings",
            );
        }
        found.located.differs("k3s runs by the unit and files that installed it", "none is needed: a node gets ours, with the same options, when it next restarts for an edit");
        Ok(())
    }

    async fn carry_over(&self, cx: &Context, found: &mut Findings) -> Result<()> {
        let cluster = cx.cluster();
        for node in cluster.nodes() {
            carry_over(cx, node, found).await?;
        }
        const KEY: &str = "k3s.options";
        let is_of_a_role = |name: &str| ["node-label", "node-taint"].contains(&name);
        // What the file states for fewer nodes would hide a list that more of them share.
        let pools = &cluster.spec().pools;
        let of_a_node = |name: &str| {
            let mut nodes = pools.iter().flat_map(|it| &it.nodes);
            nodes.any(|it| it.k3s.options.contains_key(name))
        };
        let of_a_pool = |name: &str| {
            of_a_node(name) || pools.iter().any(|it| it.k3s.options.contains_key(name))
        };
        let of_a_role = |name: &str| {
            let stated = [&self.0.server_options, &self.0.agent_options];
            is_of_a_role(name) || of_a_pool(name) || stated.iter().any(|it| it.contains_key(name))
        };
        let shared = [
            (
                "options",
                found.shared_by(cluster.nodes().iter(), KEY, |name| !of_a_role(name)),
            ),
            (
                "serverOptions",
                found.shared_by(cluster.control_planes(), KEY, |name| !of_a_pool(name)),
            ),
            (
                "agentOptions",
                found.shared_by(cluster.workers(), KEY, |name| {
                    !is_of_a_role(name) && !of_a_pool(name)
                }),
            ),
        ];
        for (key, options) in shared {
            *found.setting(&format!("distribution.k3s.{key}")) = options.into();
        }
        found.gather_in_pools(cluster, KEY, |name| !of_a_node(name));
        Ok(())
    }
}

async fn carry_over(cx: &Context, node: &Node, found: &mut Findings) -> Result<()> {
    let (machine, name) = (cx.machine(&node.name)?, &node.name);
    let host = cx.host(&machine).await?;
    let running = installed(&machine, &host).await?;
    ensure_member(cx, &host, "/var/lib/rancher/k3s/agent/server-ca.crt").await?;
    if host
        .holds(&["test", "-e", "/usr/sbin/transactional-update"])
        .await?
    {
        cx.update_machine(name, |it| it.transactional = true)
            .await?;
        found.located.differs(
            "nodes with MicroOS or Leap Micro can be drained and removed, but not upgraded, patched or set up anew, and `os` does not reach them",
            "`keelwright replace` each with an Ubuntu node, or add nodes and then take these out of the file",
        );
    }
    for option in UNMANAGEABLE.iter().filter(|it| !running.get(it).is_empty()) {
        found.refuse(
            &node.path,
            format!("k3s runs on {name} with `{option}`, which Keelwright cannot work with"),
            "run it without first",
        );
    }
    for variable in running
        .variables
        .keys()
        .filter(|it| !it.to_uppercase().ends_with("_PROXY"))
    {
        found.refuse(
            &node.path,
            format!("k3s has the variable {variable} on {name}, and our unit would lack it"),
            "move it into a drop-in of the unit",
        );
    }

    let mut options = cx.render(|inputs| running.unstated(inputs, node))?;
    options.retain(|option, _| !UNMANAGEABLE.contains(&option.as_str()));
    let stated = cx.cluster().os_of(name).files;
    for (option, value) in &options {
        let values = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        for text in values.iter().filter_map(Value::as_str) {
            let is_path =
                text.contains("=/") || (text.starts_with('/') && !option.contains("-key"));
            if !is_path && may_hold_credential(&format!("{option} {text}")) {
                let cause = format!(
                    "the k3s option `{option}` of {name} may hold a credential, and so is not copied"
                );
                found.refuse(
                    "distribution.k3s",
                    cause,
                    "for snapshots in S3, set `backups` or `etcd-s3-config-secret`; else state it among the options",
                );
            } else if let Some(file) =
                named_file(&host, option, text, &stated, "os.files", found).await?
            {
                // A pool that is added later gets the shared options, and so needs their files.
                let files = found.setting("os.files");
                let mut all = files.as_array().cloned().unwrap_or_default();
                match all.iter().find(|it| it["path"] == file.path) {
                    None => all.push(json!(file)),
                    Some(known) if *known == json!(file) => {}
                    Some(_) => {
                        return Err(not_adoptable(
                            name,
                            format!("its {} is unlike the other nodes'", file.path),
                            "state that file under each pool's `os.files`",
                        ));
                    }
                }
                *files = all.into();
            }
        }
    }
    *found.of_node(name, "k3s.options") = options.into();
    Ok(())
}
