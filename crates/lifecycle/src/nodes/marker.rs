//! A note on a node of how far it has come, and of the cluster that it belongs to.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::reach::Host;
use crate::reach::{Context, Machine};
use crate::{Error, Result};

/// What k3s and kubeadm leave on a node. Our note is written before any of it, and removed after.
const SIGNS_OF_A_CLUSTER: [&str; 4] = [
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/etcd/member",
    "/var/lib/rancher/k3s/agent/client-kubelet.crt",
    "/var/lib/rancher/k3s/server/db",
];

#[derive(Serialize, Deserialize)]
struct Note<P> {
    phase: P,
    /// The fingerprint of the cluster's secrets.
    secrets: String,
}

/// A distribution's phases.
pub(crate) trait Marker: Serialize + DeserializeOwned {
    /// The file on the node that holds the note.
    const PATH: &str;

    /// `None` on a blank machine, and an error on one that belongs to another cluster.
    async fn read(cx: &Context, host: &Host) -> Result<Option<Self>> {
        let Some(bytes) = host.read(Self::PATH).await? else {
            // A machine that we rebuilt may find its predecessor's files on a data volume.
            if !cx.owns(host.name()) && !cx.is_being_adopted(host.name()) {
                refuse_foreign_node(host).await?;
            }
            return Ok(None);
        };
        let note: Note<Self> = serde_json::from_slice(&bytes).map_err(|error| {
            Error::unexpected(format!("{} on {}", Self::PATH, host.name()), error)
        })?;
        if note.secrets != cx.secrets()?.fingerprint() {
            return Err(Error::Foreign {
                machine: host.name().to_owned(),
                sign: "belongs to a cluster that was built with other secrets".to_owned(),
                fix: "put that cluster's lock and secrets beside the cluster file",
            });
        }
        Ok(Some(note.phase))
    }

    /// A shell for stopping or wiping a machine, unless it belongs to another cluster.
    async fn own_host(cx: &Context, machine: &Machine) -> Result<Host> {
        let host = cx.host(machine).await?;
        Self::read(cx, &host).await?;
        Ok(host)
    }

    async fn record(self, cx: &Context, host: &Host) -> Result<()> {
        let note = Note {
            phase: self,
            secrets: cx.secrets()?.fingerprint(),
        };
        let bytes =
            serde_json::to_vec(&note).map_err(|error| Error::unexpected(Self::PATH, error))?;
        host.write(Self::PATH, 0o644, &bytes).await
    }
}

async fn refuse_foreign_node(host: &Host) -> Result<()> {
    for sign in SIGNS_OF_A_CLUSTER {
        if host.holds(&["test", "-e", sign]).await? {
            return Err(Error::Foreign {
                machine: host.name().to_owned(),
                sign: format!(
                    "is a node of a cluster that Keelwright did not build: it has {sign}"
                ),
                fix: "take that cluster over with `keelwright adopt`; or take the machine out of the cluster file, or clear it with `kubeadm reset` or k3s's uninstall script",
            });
        }
    }
    Ok(())
}
