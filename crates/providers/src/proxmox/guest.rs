//! VMs of ours, be they machines or the holders of data disks: their mark, their id, their end.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Cx;
use super::api::{Api, FORBIDDEN, Parameters, parameters, segment};
use super::site::{Fields, Listed, Site, Storage};
use crate::{Error, ErrorClass, Owner, Result, optional};

/// Seven digits, clear of the ids that people and `/cluster/nextid` choose.
const FIRST_ID: u32 = 1_000_000;
const ID_COUNT: u32 = 9_000_000;
const IDS_TO_TRY: u32 = 20;
pub(super) const TAG_PREFIX: &str = "keelwright-";
const BIRTH_INTERVAL: Duration = Duration::from_secs(3);
const BIRTH_DEADLINE: Duration = Duration::from_secs(30 * 60);
const SHUTDOWN_SECONDS: u32 = 120;

/// A VM's description. It is written by the very call that creates the VM, which tags are not.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Mark {
    pub(super) keelwright_cluster: String,
    pub(super) id: String,
    pub(super) machine: String,
    /// Set on a data disk's holder: its name among its machine's volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) volume: Option<String>,
    /// The data disk's SCSI slot in its machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) slot: Option<u8>,
    /// The host, storage and size that were asked for. An administrator may move or grow it.
    pub(super) location: String,
    pub(super) storage: String,
    pub(super) disk_mib: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) image: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) boot: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) addresses: Vec<IpAddr>,
}

impl Mark {
    pub(super) fn new(owner: &Owner, machine: &str) -> Self {
        Self {
            keelwright_cluster: owner.name.clone(),
            id: owner.id.clone(),
            machine: machine.to_owned(),
            ..Self::default()
        }
    }

    /// It is the first line, so that people may write their own notes below it.
    pub(super) fn parse(description: &str) -> Self {
        serde_json::from_str(description.lines().next().unwrap_or_default()).unwrap_or_default()
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub(super) fn is_of(&self, owner: &Owner) -> bool {
        self.id == owner.id && self.keelwright_cluster == owner.name
    }

    /// The name of the machine or the volume.
    pub(super) fn name(&self) -> String {
        self.volume.as_ref().map_or_else(
            || self.machine.clone(),
            |volume| volume_name(&self.machine, volume),
        )
    }

    /// Ids follow from the mark, since the API reserves none: asking twice then makes one VM.
    pub(super) fn ids(&self) -> impl Iterator<Item = u32> + use<> {
        let subject = format!(
            "{}/{}/{}",
            self.id,
            self.machine,
            self.volume.as_deref().unwrap_or_default()
        );
        let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(subject).into();
        let start = u32::from_be_bytes([a, b, c, d]) % ID_COUNT;
        (0..IDS_TO_TRY).map(move |step| FIRST_ID + (start + step) % ID_COUNT)
    }

    fn names_same_as(&self, other: &Self) -> bool {
        (&self.id, &self.machine, &self.volume) == (&other.id, &other.machine, &other.volume)
    }
}

pub(super) fn volume_name(machine: &str, volume: &str) -> String {
    format!("{machine}-{volume}")
}

/// The tag that lets a list show which VMs are worth a closer look.
pub(super) fn tag(owner: &Owner) -> String {
    format!("{TAG_PREFIX}{}", owner.id)
}

/// Whether it has an id such as we give, and no tag that says whose it is.
pub(super) fn could_be_marked(vm: &Listed) -> bool {
    (FIRST_ID..FIRST_ID + ID_COUNT).contains(&vm.vmid) && !vm.tags.contains(TAG_PREFIX)
}

#[derive(Clone)]
pub(super) struct Guest {
    pub(super) host: String,
    pub(super) vmid: u32,
    pub(super) pool: Option<String>,
    /// What is in force, without changes that wait for a restart.
    pub(super) config: Fields,
    pub(super) mark: Mark,
}

impl Guest {
    /// `None` if it is not on this host, or not for this token to see.
    pub(super) async fn read(
        api: &Api,
        host: &str,
        vmid: u32,
        pool: Option<&String>,
    ) -> Result<Option<Self>> {
        let path = format!("nodes/{}/qemu/{vmid}/config", segment(host));
        let config: Option<Fields> = match api.get(&path, &[("current", "1")]).await {
            Err(error) if error.code() == Some(FORBIDDEN) => None,
            result => optional(result)?,
        };
        Ok(config.map(|config| {
            let mut mark = Mark::parse(&config.text("description"));
            // A copy that someone made of one of ours has its description, and is theirs.
            if !mark.ids().any(|id| id == vmid) {
                mark = Mark::default();
            }
            Self {
                host: host.to_owned(),
                vmid,
                pool: pool.cloned(),
                config,
                mark,
            }
        }))
    }

    pub(super) async fn of(api: &Api, listed: &Listed) -> Result<Option<Self>> {
        Self::read(api, &listed.host, listed.vmid, listed.pool.as_ref()).await
    }

    /// The VM that has this mark, once the tasks of earlier attempts have ended.
    pub(super) async fn find(api: &Api, mark: &Mark) -> Result<Option<Self>> {
        api.await_tasks(&mark.location, |vmid| mark.ids().any(|id| id == vmid))
            .await?;
        let site = Site::read(api).await?;
        for listed in mark.ids().filter_map(|vmid| site.vm(vmid)) {
            if let Some(guest) = Self::of(api, listed)
                .await?
                .filter(|it| it.mark.names_same_as(mark))
            {
                return Ok(Some(guest));
            }
        }
        Ok(None)
    }

    /// Has `make` create a VM under the first id that nobody else has.
    pub(super) async fn claim<F>(cx: &Cx<'_>, mark: &Mark, make: impl Fn(u32) -> F) -> Result<Self>
    where
        F: Future<Output = Result<()>>,
    {
        let (api, pool) = (&cx.provider().api, cx.provider().settings.pool.as_ref());
        for vmid in mark.ids() {
            let taken = match make(vmid).await {
                Ok(()) => None,
                Err(error) if error.class() == ErrorClass::AlreadyExists => Some(error),
                Err(error) => return Err(error),
            };
            if taken.is_some() {
                await_birth(api, &mark.location, vmid).await?;
            }
            match (Self::read(api, &mark.location, vmid, pool).await?, taken) {
                (Some(guest), _) if guest.mark.names_same_as(mark) => return Ok(guest),
                // It was an attempt of ours, and that has failed.
                (None, Some(error)) if is_free(api, vmid).await? => return Err(error),
                (_, Some(_)) => {}
                (_, None) => {
                    return Err(Error::uncertain(format!(
                        "VM {vmid} is not there after its task"
                    )));
                }
            }
        }
        Err(Error::permanent(format!(
            "all {IDS_TO_TRY} VM ids that it may have are taken"
        )))
    }

    pub(super) fn path(&self, rest: &str) -> String {
        format!("nodes/{}/qemu/{}/{rest}", segment(&self.host), self.vmid)
            .trim_end_matches('/')
            .to_owned()
    }

    pub(super) async fn is_running(&self, api: &Api) -> Result<bool> {
        Ok(api
            .get::<Fields>(&self.path("status/current"), &[])
            .await?
            .text("status")
            == "running")
    }

    pub(super) async fn start(&self, api: &Api) -> Result<()> {
        api.post(&self.path("status/start"), &Parameters::new())
            .await
    }

    /// Asks the guest to stop, and cuts the power if it does not.
    pub(super) async fn shut_down(&self, api: &Api) -> Result<()> {
        let body = parameters([("timeout", &SHUTDOWN_SECONDS), ("forceStop", &1)]);
        api.post(&self.path("status/shutdown"), &body).await
    }

    pub(super) async fn resize(&self, api: &Api, drive: &str, mebibytes: u64) -> Result<()> {
        let body = parameters([("disk", &drive), ("size", &format!("{mebibytes}M"))]);
        api.put(&self.path("resize"), &body).await
    }

    pub(super) async fn join(&self, api: &Api, pool: Option<&String>) -> Result<()> {
        let body = match (pool, &self.pool) {
            (new, old) if new == old.as_ref() => return Ok(()),
            (Some(new), _) => {
                parameters([("poolid", new), ("vms", &self.vmid), ("allow-move", &1)])
            }
            (None, old) => parameters([
                ("poolid", &old.clone().unwrap_or_default()),
                ("vms", &self.vmid),
                ("delete", &1),
            ]),
        };
        api.put("pools", &body).await
    }

    /// Destroys it with the disks that it owns, after a last look that the id is still its own.
    pub(super) async fn destroy(&self, home: &Storage, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        let now = Self::read(api, &self.host, self.vmid, None).await?;
        if !now.is_some_and(|now| now.mark.names_same_as(&self.mark)) {
            return Ok(());
        }
        if self.is_running(api).await? {
            api.post(&self.path("status/stop"), &Parameters::new())
                .await?;
        }
        let _turn = cx.turn(&home.place()).await;
        api.delete(
            &self.path(""),
            &[("purge", "1"), ("destroy-unreferenced-disks", "1")],
        )
        .await
    }
}

/// A VM that is being created or cloned has no mark yet, and may turn out to be ours.
async fn await_birth(api: &Api, host: &str, vmid: u32) -> Result<()> {
    api.await_tasks(host, |id| id == vmid).await?;
    let probe = || async {
        let lock = Guest::read(api, host, vmid, None)
            .await?
            .map(|guest| guest.config.text("lock"));
        Ok((!matches!(lock.as_deref(), Some("create" | "clone"))).then_some(()))
    };
    let what = format!("VM {vmid} to be unlocked");
    api.pace()
        .wait_for(&what, BIRTH_INTERVAL, BIRTH_DEADLINE, probe)
        .await
}

/// This also knows of VMs that the token cannot see.
async fn is_free(api: &Api, vmid: u32) -> Result<bool> {
    match api
        .get::<serde_json::Value>("cluster/nextid", &[("vmid", &vmid.to_string())])
        .await
    {
        Err(error) if error.class() == ErrorClass::AlreadyExists => Ok(false),
        result => result.map(|_| true),
    }
}
