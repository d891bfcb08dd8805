//! Reading a cluster that another tool made. Nothing here writes, but for [`unmark`].

mod addons;
mod findings;

use async_trait::async_trait;
use keelwright_model::references::{may_hold_credential, may_hold_key};
use keelwright_model::{Node, OsFile};
use keelwright_pki::Secrets;
use keelwright_planner::{Drift, Effect};

pub(crate) use self::findings::Findings;
use super::credentials::Credentials;
use super::{NodeControl, access, manifests, upkeep};
use crate::kube::{Api, Kube, NodeObject, node_path};
use crate::reach::{Context, Host, Machine};
use crate::{Error, Refusal, Result};

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
/// What programs keep there by themselves is no setting.
const OF_THE_SYSTEM: [&str; 9] = [
    "/dev/",
    "/etc/rancher/k3s/k3s.yaml",
    "/etc/resolv.conf",
    "/etc/ssl/certs/",
    "/proc/",
    "/run/",
    "/sys/",
    "/usr/",
    "/var/log/",
];

/// How a distribution's cluster is read.
#[async_trait]
pub(crate) trait Adopter: Send + Sync {
    /// The cluster's keys, from a control plane and with the operator's own access.
    async fn read_secrets(&self, cx: &Context, server: &Machine) -> Result<Secrets>;

    /// Notes what holds for the whole cluster, such as its ranges.
    async fn survey(&self, cx: &Context, api: &Kube<'_>, found: &mut Findings) -> Result<()>;

    /// Notes what each node has beside that. The context's cluster has all that `survey` found.
    async fn carry_over(&self, cx: &Context, found: &mut Findings) -> Result<()>;
}

/// The drift of an adopted node that does not bear our note yet.
pub(super) fn unmarked() -> Drift {
    Drift::new("Keelwright's mark", Effect::Live)
}

pub(super) fn not_adoptable(node: &str, why: impl Into<String>, fix: &'static str) -> Error {
    Refusal::NotAdoptable {
        node: node.to_owned(),
        why: why.into(),
        fix,
    }
    .into()
}

/// The texts of files that must all be there.
pub(super) async fn texts<const N: usize>(
    host: &Host,
    folder: &str,
    names: [&str; N],
) -> Result<[String; N]> {
    let mut texts = names.map(|name| format!("{folder}/{name}"));
    for text in &mut texts {
        let lacks = || {
            not_adoptable(
                host.name(),
                format!("it has no {text}"),
                "check `distribution`, and that this is a control plane which holds the cluster's keys",
            )
        };
        *text = host.answer(&["cat", text]).await?.ok_or_else(lacks)?;
    }
    Ok(texts)
}

/// Refuses a machine that does not trust this cluster's authority in the file at `path`.
pub(super) async fn ensure_member(cx: &Context, host: &Host, path: &str) -> Result<()> {
    let trusted = host.answer(&["cat", path]).await?.unwrap_or_default();
    match trusted.contains(cx.secrets()?.kubernetes_ca()?.pem().trim()) {
        true => Ok(()),
        false => Err(not_adoptable(
            host.name(),
            "its machine is no node of this cluster",
            "correct its address, or add it to the file after the adoption",
        )),
    }
}

/// The file that an option's value names, which a new node would lack, unless `stated` has it.
pub(super) async fn named_file(
    host: &Host,
    option: &str,
    value: &str,
    stated: &[OsFile],
    key: &str,
    found: &mut Findings,
) -> Result<Option<OsFile>> {
    let path = value.rsplit('=').next().unwrap_or(value);
    let is_setting = path.starts_with('/')
        && !OF_THE_SYSTEM.iter().any(|it| path.starts_with(it))
        && option != "write-kubeconfig"
        && !format!("{option}{value}").contains("log-path");
    let Some(content) = (match is_setting {
        true => host.read(path).await?,
        false => None,
    }) else {
        return Ok(None);
    };
    let content = String::from_utf8(content).ok();
    let cause = match (stated.iter().find(|it| it.path == path), content) {
        (Some(file), Some(content))
            if file.content == content || file.content.contains("${secrets.") =>
        {
            return Ok(None);
        }
        (Some(_), _) => "holds something else than the cluster file says",
        (None, Some(content))
            if !may_hold_credential(&format!("{option} {value}"))
                && !may_hold_key(&content.replace("secrets", "")) =>
        {
            let mut file = OsFile::default();
            (file.path, file.content) = (path.to_owned(), content);
            return Ok(Some(file));
        }
        (None, _) => "may hold a credential, and so is not copied",
    };
    found.refuse(
        key,
        format!("on {}, `{option}` names {path}, which {cause}", host.name()),
        "state the file here as it is, since new nodes need it too",
    );
    Ok(None)
}

/// What does not depend on the distribution.
pub(crate) async fn survey(
    cx: &Context,
    control: &dyn NodeControl,
    api: &Api<'_>,
    found: &mut Findings,
) -> Result<()> {
    let (cluster, objects) = (cx.cluster(), api.nodes().await?);
    for node in cluster.nodes() {
        let machine = cx.machine(&node.name)?;
        match objects.get(&node.name) {
            Some(object) => compare(node, &machine, object, found),
            None => {
                let at_its_address = objects
                    .values()
                    .find(|it| it.internal_address() == Some(machine.address));
                let fix = at_its_address.map_or("add it after the adoption".to_owned(), |it| {
                    format!("call it {}", it.metadata.name)
                });
                found.refuse(
                    &node.path,
                    format!("the cluster has no Node {}", node.name),
                    &fix,
                );
            }
        }
        if upkeep::applies_to(cx, &machine) {
            let host = cx.host(&machine).await?;
            if Credentials::read(&host, &control.certificates(&machine))
                .await?
                .are_due()
            {
                found.located.differs(
                    "certificates are in the last third of their life",
                    "the next `apply` renews them, and restarts Kubernetes on one node at a time",
                );
            }
        }
    }
    let members = control.members(cx, api.server()).await?;
    for member in members
        .iter()
        .filter(|it| !cluster.node(&it.name).is_some_and(Node::is_control_plane))
    {
        found.refuse(
            "pools",
            format!(
                "{} is a member of etcd, and no control plane of the file",
                member.name
            ),
            "list it as one",
        );
    }
    let others = objects.keys().filter(|name| cluster.node(name).is_none());
    let others = Vec::from_iter(others.map(String::as_str)).join(", ");
    if !others.is_empty() {
        found.located.differs(
            format!("these Nodes are not in the file, and are left alone: {others}"),
            "list them and adopt again, or replace them by nodes of the file",
        );
    }

    // Our taint would keep off the pods that run there now.
    let servers = Vec::from_iter(
        cluster
            .control_planes()
            .filter_map(|it| objects.get(&it.name)),
    );
    let is_tainted = servers.iter().all(|it| {
        it.spec
            .taints
            .iter()
            .any(|taint| taint.key == CONTROL_PLANE_ROLE)
    });
    if !is_tainted && !cluster.control_planes_take_workloads() {
        for pool in cluster.control_planes().map(|it| &it.pool) {
            *found.of_pool(pool, "schedulable") = true.into();
        }
        found.located.differs(
            "the control planes lack their role's taint",
            "remove `schedulable` from the adopted settings",
        );
    }
    let versions = cluster
        .nodes()
        .iter()
        .filter_map(|it| objects.get(&it.name));
    let versions = std::collections::BTreeSet::from_iter(
        versions.map(|it| it.status.node_info.kubelet_version.as_str()),
    );
    let kind = cluster.distribution_kind();
    let key = format!(
        "distribution.{kind}.{}",
        if kind.uses_ssh() {
            "version"
        } else {
            "kubernetes"
        }
    );
    match Vec::from_iter(versions)[..] {
        [] => {}
        [version] => found.fact(&key, version),
        ref several => found.refuse(
            &*key,
            format!("the nodes run {}", several.join(" and ")),
            "finish that upgrade first",
        ),
    }
    addons::survey(cx, api, found).await
}

fn compare(node: &Node, machine: &Machine, object: &NodeObject, found: &mut Findings) {
    let name = &node.name;
    if let Some(trouble) = object.not_ready_reason() {
        found.refuse(&node.path, trouble, "mend the node or remove it first");
    }
    if let Some(address) = object
        .internal_address()
        .filter(|it| *it != machine.address && !node.addresses.contains(it))
    {
        found.refuse(
            node.path.key("addresses"),
            format!("Kubernetes knows {name} at {address}"),
            "write that, and the address at which you reach it as `reachAt`",
        );
    }
    if node.is_control_plane() && !object.metadata.labels.contains_key(CONTROL_PLANE_ROLE) {
        found.refuse(
            &node.path,
            format!("{name} is no control plane"),
            "list it as a worker",
        );
    }
}

/// Takes our marks off the cluster and its machines. Nothing restarts.
pub(crate) async fn unmark(cx: &Context) -> Result<()> {
    let api = Api::find(cx, None).await?;
    for name in api.nodes().await?.keys() {
        api.merge(&node_path(name), &NodeObject::without_our_notes())
            .await?;
    }
    super::addons::LEDGER.delete(&api).await?;
    manifests::LEDGER.delete(&api).await?;
    access::unbind(cx, &api).await?;
    for machine in cx.nodes().into_iter().chain(cx.bastion()) {
        upkeep::unmark(cx, &machine).await?;
    }
    Ok(())
}
