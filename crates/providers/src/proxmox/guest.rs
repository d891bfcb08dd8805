//! VMs of ours, be they machines or the holders of data disks: their birth and their end.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use super::Cx;
use super::api::{Api, Parameters, parameters, segment};
use super::failure::FORBIDDEN;
use super::mark::{IDS_TO_TRY, Mark};
use super::property;
use super::site::{Fields, Listed, Site, Storage};
use crate::{Error, ErrorClass, Ref, Resource, Result, optional};

const POLL_INTERVAL: Duration = Duration::from_secs(3);
const BIRTH_DEADLINE: Duration = Duration::from_secs(30 * 60);
const HA_DEADLINE: Duration = Duration::from_secs(10 * 60);
const SHUTDOWN_SECONDS: u32 = 120;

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
                await_creation(api, &mark.location, vmid).await?;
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
        ))
        .with_fix("give the node another name"))
    }

    pub(super) fn path(&self, rest: &str) -> String {
        format!("nodes/{}/qemu/{}/{rest}", segment(&self.host), self.vmid)
            .trim_end_matches('/')
            .to_owned()
    }

    /// Each SCSI drive's key, with the disk that it names.
    pub(super) fn disks(&self) -> impl Iterator<Item = (String, String)> {
        self.config.slots("scsi").map(|slot| {
            let drive = format!("scsi{slot}");
            let disk = property::head(&self.config.text(&drive), "file").to_owned();
            (drive, disk)
        })
    }

    /// Whether a disk would be deleted with it.
    pub(super) fn owns(&self, disk: &str) -> bool {
        disk.contains(&format!("vm-{}-", self.vmid))
    }

    /// Sets options, and deletes the empty ones, unless the configuration has changed since it was read.
    pub(super) async fn configure(&self, api: &Api, options: Parameters) -> Result<()> {
        let mut options = with_deletions(options);
        options.insert("digest".to_owned(), self.config.text("digest"));
        api.put(&self.path("config"), &options).await
    }

    /// Starts it with the options that it had when it was read, after a change of `keys` has failed.
    pub(super) async fn roll_back(&self, api: &Api, keys: &BTreeSet<String>) -> Result<()> {
        api.await_tasks(&self.host, |vmid| vmid == self.vmid)
            .await?;
        if self.is_running(api).await? {
            return Ok(());
        }
        let options = keys.iter().map(|key| (key.clone(), self.config.text(key)));
        // What refused the change may refuse this too, and the VM is then as it was.
        let restored = api
            .put(&self.path("config"), &with_deletions(options.collect()))
            .await;
        self.start(api).await.and(restored)
    }

    pub(super) async fn is_running(&self, api: &Api) -> Result<bool> {
        Ok(api
            .get::<Fields>(&self.path("status/current"), &[])
            .await?
            .text("status")
            == "running")
    }

    pub(super) async fn start(&self, api: &Api) -> Result<()> {
        self.switch(api, "start", &Parameters::new()).await
    }

    /// Under HA the task only passes the request on, and a start would not overrule a stop that is still queued.
    async fn switch(&self, api: &Api, command: &str, body: &Parameters) -> Result<()> {
        #[derive(Deserialize)]
        struct Status {
            status: String,
            #[serde(default)]
            ha: Fields,
        }
        api.post(&self.path(&format!("status/{command}")), body)
            .await?;
        let probe = || async {
            let Status { status, ha } = api.get(&self.path("status/current"), &[]).await?;
            if !ha.flag("managed") || (status == "running") == (command == "start") {
                return Ok(Some(()));
            }
            if ha.text("state") == "error" {
                let fix = format!(
                    "see the host's task log, then clear the error with `ha-manager set vm:{} --state disabled`",
                    self.vmid
                );
                return Err(
                    Error::permanent(format!("HA has failed to {command} it")).with_fix(fix)
                );
            }
            Ok(None)
        };
        api.pace()
            .wait_for(
                &format!("HA to {command} it"),
                POLL_INTERVAL,
                HA_DEADLINE,
                probe,
            )
            .await
    }

    /// Asks the guest to stop, and cuts the power if it does not.
    pub(super) async fn shut_down(&self, api: &Api) -> Result<()> {
        let body = parameters([("timeout", &SHUTDOWN_SECONDS), ("forceStop", &1)]);
        self.switch(api, "shutdown", &body).await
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
    pub(super) async fn destroy<R: Resource>(&self, home: &Storage, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        let now = Self::read(api, &self.host, self.vmid, None).await?;
        if !now.is_some_and(|now| now.mark.names_same_as(&self.mark)) {
            return Ok(());
        }
        let is_replaced = cx.is_wanted(&Ref::<R>::new(cx.name()));
        if is_replaced && self.mark.volume.is_none() {
            super::ha::set_aside(self.vmid, cx).await?;
        }
        if self.is_running(api).await? {
            self.switch(api, "stop", &Parameters::new()).await?;
        }
        let _turn = home.permit_to_allocate(cx).await;
        // A successor has the same id, and so inherits its backup jobs. Proxmox does not let
        // entries for HA or replication outlive a VM.
        if is_replaced {
            match api.delete(&self.path(""), &[]).await {
                Err(error)
                    if ["HA resources", "replication job"]
                        .iter()
                        .any(|it| error.message().contains(it)) => {}
                result => return result,
            }
        }
        api.delete(&self.path(""), &[("purge", "1")]).await
    }
}

fn with_deletions(options: Parameters) -> Parameters {
    let (gone, mut options): (Parameters, Parameters) =
        options.into_iter().partition(|(_, it)| it.is_empty());
    if !gone.is_empty() {
        options.insert(
            "delete".to_owned(),
            Vec::from_iter(gone.into_keys()).join(","),
        );
    }
    options
}

/// A VM that is being created or cloned has no mark yet, and may turn out to be ours.
async fn await_creation(api: &Api, host: &str, vmid: u32) -> Result<()> {
    api.await_tasks(host, |id| id == vmid).await?;
    let probe = || async {
        let lock = Guest::read(api, host, vmid, None)
            .await?
            .map(|guest| guest.config.text("lock"));
        Ok((!matches!(lock.as_deref(), Some("create" | "clone"))).then_some(()))
    };
    let what = format!("VM {vmid} to be unlocked");
    api.pace()
        .wait_for(&what, POLL_INTERVAL, BIRTH_DEADLINE, probe)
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
