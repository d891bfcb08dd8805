//! etcd from the outside: its HTTP gateway, and `etcdutl` run from its image.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::PKI;
use super::node::require_runtime;
use crate::machines::cluster::{EtcdError, Member, Snapshot};
use crate::machines::linux::{Arguments, Exit, Failure, Process};
use crate::machines::network::host_and_port;
use crate::machines::text::{JsonExt, encode_base64};

const BLOB: usize = 32 * 1024;

fn http_error(status: u16) -> Failure {
    Failure::with_status(
        22,
        format!("(22) The requested URL returned error: {status}"),
    )
}

/// Answers curl's request for a path on this machine's etcd.
pub(in crate::machines) fn gateway(
    process: &mut Process<'_>,
    path: &str,
    curl: &Arguments<'_>,
) -> Exit<String> {
    let guest = process.guest()?;
    let membership = guest.running.etcd.clone().filter(|_| guest.is_healthy());
    let cluster = membership
        .ok_or_else(|| Failure::with_status(7, "(7) Failed to connect to 127.0.0.1 port 2379"))?
        .cluster;
    for option in ["cacert", "cert", "key"] {
        let file = curl
            .value(&[option])
            .filter(|file| file.starts_with(&format!("{PKI}/etcd/")));
        process.read(file.ok_or_else(|| {
            Failure::with_status(
                56,
                format!("(56) the TLS handshake needs etcd's --{option}"),
            )
        })?)?;
    }
    let body = curl
        .value(&["d", "data"])
        .map(|body| serde_json::from_str::<Value>(body).map_err(|_| http_error(400)));
    let state = &mut *process.state;
    let reply = match (path, body.transpose()?) {
        ("/health", None) if state.has_quorum(&cluster) => json!({"health": "true", "reason": ""}),
        ("/health", None) => return Err(http_error(503)),
        ("/v3/cluster/member/list", Some(_)) => {
            let members = state
                .clusters
                .get(&cluster)
                .into_iter()
                .flat_map(|cluster| &cluster.members);
            json!({"members": members.map(describe).collect::<Vec<_>>()})
        }
        ("/v3/cluster/member/remove", Some(request)) => {
            let id = request["ID"]
                .strings()
                .concat()
                .parse()
                .map_err(|_| http_error(400))?;
            let removed = state.remove_member(&cluster, id);
            removed.map_err(|error| {
                http_error(if error == EtcdError::NotFound {
                    404
                } else {
                    503
                })
            })?;
            json!({"header": {}})
        }
        ("/v3/maintenance/snapshot", Some(_)) => {
            let bytes = state.snapshot(&cluster).unwrap_or_default();
            return Ok(bytes
                .chunks(BLOB)
                .map(|blob| format!("{}\n", json!({"result": {"blob": encode_base64(blob)}})))
                .collect());
        }
        _ => return Err(http_error(404)),
    };
    Ok(reply.to_string())
}

fn describe(member: &Member) -> Value {
    let urls = |port| [format!("https://{}", SocketAddr::new(member.address, port))];
    json!({"ID": member.id.to_string(), "name": member.name, "peerURLs": urls(2380), "clientURLs": urls(2379)})
}

/// Runs one container: `etcdutl snapshot restore`.
pub(in crate::machines) fn ctr(process: &mut Process<'_>, words: &[String]) -> Exit {
    let valued = [
        "n",
        "mount",
        "data-dir",
        "name",
        "initial-cluster",
        "initial-advertise-peer-urls",
        "bump-revision",
    ];
    let arguments = Arguments::parse(words, &valued);
    let ["run", image, _, "etcdutl", "snapshot", "restore", file] = arguments.operands[..] else {
        return Err(Failure::unsupported(words));
    };
    require_runtime(process)?;
    if !image.contains("etcd:") || arguments.value(&["n"]) != Some("k8s.io") {
        return Err(format!("image {image:?}: not found").into());
    }
    let required = |name| {
        arguments
            .value(&[name])
            .ok_or_else(|| format!("--{name} is required"))
    };
    let database = format!(
        "{}/member/snap/db",
        on_host(&arguments, required("data-dir")?)?
    );
    if process.linux()?.files.get(&database).is_some() {
        return Err("data-dir not empty or could not be read".into());
    }
    let snapshot = Snapshot::parse(&process.read(&on_host(&arguments, file)?)?)?;
    let address = host_and_port(required("initial-advertise-peer-urls")?)
        .and_then(|(host, _)| host.parse().ok());
    let membership = process.state.restore(
        process.id,
        snapshot,
        Member::new(required("name")?, address.ok_or("bad peer URL")?),
    );
    process
        .linux_mut()?
        .files
        .put(&database, &membership.to_bytes(), 0o600);
    Ok(())
}

/// Where a path in the container lies on the machine.
fn on_host(arguments: &Arguments<'_>, path: &str) -> Result<String, String> {
    let mut mounts = arguments.options.iter().filter(|(name, _)| name == "mount");
    let translated = mounts.find_map(|(_, mount)| {
        let field = |names: [&str; 2]| {
            mount
                .split(',')
                .find_map(|pair| names.iter().find_map(|name| pair.strip_prefix(name)))
        };
        Some(
            [
                field(["src=", "source="])?,
                path.strip_prefix(field(["dst=", "destination="])?)?,
            ]
            .concat(),
        )
    });
    translated.ok_or_else(|| format!("{path} is not mounted in the container"))
}
