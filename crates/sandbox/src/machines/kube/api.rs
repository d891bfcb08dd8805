//! Requests to the Kubernetes API: who may make them, and where their paths lead.

use serde_json::{Value, json};

use super::catalogue;
use super::objects::Call;
use crate::machines::cluster::Flavor;
use crate::machines::guest::ApiServer;
use crate::machines::state::State;
use crate::machines::text::{JsonExt, minor};

const MASTERS: &str = "system:masters";
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";

pub(in crate::machines) struct Request {
    pub(super) method: String,
    /// The path and the query.
    pub(super) target: String,
    pub(super) content_type: String,
    pub(super) body: Vec<u8>,
    /// The groups in the client's certificate, if it showed one.
    pub(super) groups: Option<Vec<String>>,
}

pub(in crate::machines) struct Reply {
    pub(in crate::machines) status: u16,
    /// A string is sent as plain text.
    pub(in crate::machines) body: Value,
}

/// A reply that refuses is the error.
pub(super) type Answer = Result<Reply, Reply>;

impl Request {
    pub(in crate::machines) fn as_administrator(method: &str, target: &str, body: &Value) -> Self {
        Self {
            method: method.to_owned(),
            target: target.to_owned(),
            content_type: if method == "PATCH" {
                MERGE_PATCH
            } else {
                "application/json"
            }
            .to_owned(),
            body: body.to_string().into_bytes(),
            groups: Some(vec![MASTERS.to_owned()]),
        }
    }
}

impl Reply {
    pub(super) fn failure(status: u16, reason: &str, message: impl Into<String>) -> Self {
        let body = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": message.into(), "reason": reason, "code": status,
        });
        Self { status, body }
    }

    pub(super) fn success(status: u16) -> Self {
        Self {
            status,
            body: json!({"kind": "Status", "apiVersion": "v1", "status": "Success"}),
        }
    }

    pub(super) fn ok(body: impl Into<Value>) -> Self {
        Self {
            status: 200,
            body: body.into(),
        }
    }

    pub(super) fn unknown_path() -> Self {
        Self::failure(
            404,
            "NotFound",
            "the server could not find the requested resource",
        )
    }
}

pub(in crate::machines) fn answer(
    state: &mut State,
    server: &ApiServer,
    request: &Request,
) -> Reply {
    route(state, server, request).unwrap_or_else(|refusal| refusal)
}

fn route(state: &mut State, server: &ApiServer, request: &Request) -> Answer {
    let (path, query) = request
        .target
        .split_once('?')
        .unwrap_or((&request.target, ""));
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let segments: Vec<&str> = path
        .split('/')
        .filter(|segment| !segment.is_empty())
        .collect();
    let cluster = &server.cluster;
    let flavor = state
        .clusters
        .get(cluster)
        .ok_or_else(Reply::unknown_path)?
        .flavor;
    let is_probe = matches!(segments[..], ["readyz" | "livez" | "healthz" | "version"]);
    authorize(state.store(cluster), request, flavor, is_probe)?;
    match (&segments[..], state.has_quorum(cluster)) {
        (["version"], _) => return Ok(version(&server.version)),
        (_, true) if is_probe => return Ok(Reply::ok("ok")),
        (_, false) if is_probe => {
            return Err(Reply {
                status: 500,
                body: "[-]etcd failed: reason withheld\n".into(),
            });
        }
        (_, false) => {
            return Err(Reply::failure(
                500,
                "InternalError",
                "etcdserver: request timed out",
            ));
        }
        (_, true) => {}
    }
    if let Some(reply) =
        super::kubelets::read(state, cluster, &segments).filter(|_| request.method == "GET")
    {
        return Ok(reply);
    }
    let resources = catalogue::resources(state.store(cluster), flavor);
    let (api_version, rest) = match &segments[..] {
        ["api"] => {
            return Ok(Reply::ok(
                json!({"kind": "APIVersions", "versions": ["v1"]}),
            ));
        }
        ["apis"] => return Ok(Reply::ok(catalogue::group_list(&resources))),
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return Err(Reply::unknown_path()),
    };
    let (namespace, plural, rest) = match rest {
        [] => {
            return catalogue::resource_list(&resources, &api_version)
                .map(Reply::ok)
                .ok_or_else(Reply::unknown_path);
        }
        ["namespaces", namespace, plural, rest @ ..] => (*namespace, *plural, rest),
        [plural, rest @ ..] => ("", *plural, rest),
    };
    let lists = request.method == "GET" && rest.is_empty();
    let resource = resources
        .iter()
        .find(|resource| resource.api_version == api_version && resource.plural == plural)
        .filter(|resource| {
            resource.namespaced != namespace.is_empty() || (lists && resource.namespaced)
        })
        .ok_or_else(Reply::unknown_path)?;
    let query = url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect();
    let reply = Call {
        request,
        query,
        resource,
        namespace,
    }
    .dispatch(state, cluster, rest)?;
    if request.method != "GET" {
        state.confirm_findings(cluster);
    }
    Ok(reply)
}

/// Of RBAC, only bindings of groups to `cluster-admin` are followed.
fn authorize(
    store: &super::Store,
    request: &Request,
    flavor: Flavor,
    is_probe: bool,
) -> Result<(), Reply> {
    let is_admin = |group: &String| {
        let bindings = store.list("ClusterRoleBinding");
        let bindings = bindings.filter(|it| it["roleRef"]["name"] == "cluster-admin");
        let mut subjects = bindings.flat_map(|it| it["subjects"].items());
        subjects.any(|it| it["kind"] == "Group" && it["name"] == **group)
            || group == MASTERS
            || (flavor == Flavor::Kubeadm && group == "kubeadm:cluster-admins")
    };
    match &request.groups {
        None if matches!(flavor, Flavor::K3s | Flavor::Talos) => {
            Err(Reply::failure(401, "Unauthorized", "Unauthorized"))
        }
        _ if is_probe => Ok(()),
        Some(groups) if groups.iter().any(is_admin) => Ok(()),
        _ => Err(Reply::failure(
            403,
            "Forbidden",
            format!("forbidden: this user cannot use {}", request.target),
        )),
    }
}

fn version(version: &str) -> Reply {
    Reply::ok(
        json!({"major": "1", "minor": minor(version).unwrap_or(0).to_string(), "gitVersion": version}),
    )
}
