//! The hosts, storages and VMs of a Proxmox cluster, whoever they belong to.
//!
//! Replies follow no schema: a number may come as a string, and a flag as either.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Cx;
use super::api::{Api, segment};
use crate::{Permit, Result};

/// A task holds its storage's lock for a few seconds, not while it copies, and gives up after
/// waiting ten. So a few may run at once, and one that does time out is tried again.
const TASKS_AT_ONCE: usize = 3;

pub(super) fn number(value: &Value) -> Option<u64> {
    value
        .as_u64()
        .or(value.as_bool().map(u64::from))
        .or_else(|| value.as_str()?.parse().ok())
}

/// An object of a reply, read field by field.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Fields(BTreeMap<String, Value>);

impl Fields {
    pub(super) fn text(&self, key: &str) -> String {
        match self.0.get(key) {
            Some(Value::String(text)) => text.clone(),
            Some(Value::Null) | None => String::new(),
            Some(other) => other.to_string(),
        }
    }

    pub(super) fn number(&self, key: &str) -> Option<u64> {
        number(self.0.get(key)?)
    }

    pub(super) fn flag(&self, key: &str) -> bool {
        self.number(key).is_some_and(|flag| flag != 0)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The numbers of the keys such as `net0` and `net1`.
    pub(super) fn slots(&self, prefix: &str) -> impl Iterator<Item = u8> {
        self.keys()
            .filter_map(move |key| key.strip_prefix(prefix)?.parse().ok())
    }

    pub(super) fn vmid(&self) -> Option<u32> {
        self.number("vmid")?.try_into().ok()
    }
}

/// One reading of `/cluster/resources`.
pub(super) struct Site {
    pub(super) hosts: BTreeMap<String, Host>,
    pub(super) storages: Vec<Storage>,
    pub(super) vms: Vec<Listed>,
}

/// Its size shows only to a token that has Sys.Audit.
pub(super) struct Host {
    pub(super) is_online: bool,
    pub(super) processors: Option<u64>,
    /// In bytes.
    pub(super) memory: Option<u64>,
}

/// A storage as one host sees it.
#[derive(Clone, Default)]
pub(super) struct Storage {
    pub(super) host: String,
    pub(super) name: String,
    pub(super) is_shared: bool,
    pub(super) is_available: bool,
    pub(super) content: Vec<String>,
    /// The bytes that are left, if each disk takes all of its space at once.
    pub(super) room: Option<u64>,
}

/// A VM's name and status come from statistics, which are up to ten seconds old.
#[derive(Clone)]
pub(super) struct Listed {
    pub(super) vmid: u32,
    pub(super) host: String,
    pub(super) name: String,
    pub(super) tags: String,
    pub(super) pool: Option<String>,
    pub(super) is_template: bool,
    pub(super) is_under_ha: bool,
}

impl Site {
    pub(super) async fn read(api: &Api) -> Result<Self> {
        let all: Vec<Fields> = api.get("cluster/resources", &[]).await?;
        let of = |kind: &'static str| all.iter().filter(move |it| it.text("type") == kind);
        let storage = |it: &Fields| Storage {
            host: it.text("node"),
            name: it.text("storage"),
            is_shared: it.flag("shared"),
            is_available: it.text("status") == "available",
            content: it.text("content").split(',').map(str::to_owned).collect(),
            room: (it.number("maxdisk").zip(it.number("disk")))
                .filter(|_| it.text("plugintype") == "lvm")
                .map(|(all, used)| all.saturating_sub(used)),
        };
        let host = |it: &Fields| Host {
            is_online: it.text("status") == "online",
            processors: it.number("maxcpu"),
            memory: it.number("maxmem"),
        };
        let vm = |it: &Fields| {
            Some(Listed {
                vmid: it.vmid()?,
                host: it.text("node"),
                name: it.text("name"),
                tags: it.text("tags"),
                pool: Some(it.text("pool")).filter(|pool| !pool.is_empty()),
                is_template: it.flag("template"),
                is_under_ha: !it.text("hastate").is_empty(),
            })
        };
        Ok(Self {
            hosts: of("node").map(|it| (it.text("node"), host(it))).collect(),
            storages: of("storage").map(storage).collect(),
            vms: of("qemu").filter_map(vm).collect(),
        })
    }

    pub(super) fn is_online(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|it| it.is_online)
    }

    /// Why nothing can be made on a host that exists.
    pub(super) fn outage(&self, host: &str) -> Option<String> {
        let is_down = self.hosts.get(host).is_some_and(|it| !it.is_online);
        is_down.then(|| format!("the host {host} is offline; bring it back, or choose another"))
    }

    pub(super) fn storage(&self, host: &str, name: &str) -> Option<&Storage> {
        self.storages
            .iter()
            .find(|it| it.host == host && it.name == name)
    }

    /// The storage, or a stand-in for one that is missing, which the preflight reports.
    pub(super) fn storage_or_named(&self, host: &str, name: &str) -> Storage {
        let named = || Storage {
            host: host.to_owned(),
            name: name.to_owned(),
            ..Storage::default()
        };
        self.storage(host, name).cloned().unwrap_or_else(named)
    }

    pub(super) fn vm(&self, vmid: u32) -> Option<&Listed> {
        self.vms.iter().find(|vm| vm.vmid == vmid)
    }
}

impl Storage {
    /// Names the place where its files lie, which all hosts share or each has for itself.
    pub(super) fn place(&self) -> String {
        if self.is_shared {
            self.name.clone()
        } else {
            format!("{}/{}", self.host, self.name)
        }
    }

    /// Waits for room to allocate or free a disk.
    pub(super) async fn permit_to_allocate(&self, cx: &Cx<'_>) -> Permit {
        cx.permit_among(TASKS_AT_ONCE, &self.place()).await
    }

    /// Waits for room to grow a disk. The queue is its own, so that a machine which has its disk
    /// does not start after all those that have none yet.
    pub(super) async fn permit_to_resize(&self, cx: &Cx<'_>) -> Permit {
        cx.permit_among(TASKS_AT_ONCE, &format!("resize on {}", self.place()))
            .await
    }

    pub(super) fn path(&self) -> String {
        format!(
            "nodes/{}/storage/{}",
            segment(&self.host),
            segment(&self.name)
        )
    }

    /// The size in bytes of each volume and file, by its id.
    pub(super) async fn contents(&self, api: &Api) -> Result<BTreeMap<String, u64>> {
        let volumes: Vec<Fields> = api.get(&format!("{}/content", self.path()), &[]).await?;
        Ok(volumes
            .iter()
            .map(|it| (it.text("volid"), it.number("size").unwrap_or_default()))
            .collect())
    }

    pub(super) async fn remove(&self, api: &Api, volume: &str) -> Result<()> {
        api.delete(&format!("{}/content/{}", self.path(), segment(volume)), &[])
            .await
    }
}
