//! Formatting, mounting, growing and unmounting a node's data volumes.

use keelwright_model::Filesystem;
use keelwright_planner::{self as planner, Cause, Drift, Effect};
use keelwright_render::Mount;

use super::fstab::{self, Entry};
use super::live;
use crate::reach::{Context, Host, Machine};
use crate::{Error, Refusal, Result};

const FSTAB: &str = "/etc/fstab";
/// blkid's exit status when a device holds nothing that it knows, or is not there.
const BLANK_DEVICE: u32 = 2;
const GIB: u64 = 1 << 30;

/// What a device holds.
struct Content {
    kind: String,
    uuid: String,
}

/// A machine's volumes as they should be, with what each holds, and its table of mounts.
struct Volumes {
    wanted: Vec<(Mount, Option<Content>)>,
    /// Also of those that have left the file and are still attached.
    devices: Vec<String>,
    fstab: String,
}

impl Volumes {
    async fn of(cx: &Context, machine: &Machine, host: &Host) -> Result<Self> {
        let (node, lock) = (cx.cluster().node(&machine.name), cx.lock());
        let attached = lock.observed.machines.get(&machine.name).into_iter();
        let mut devices: Vec<_> = attached
            .flat_map(|it| it.volumes.values().cloned())
            .collect();
        let mut wanted = Vec::new();
        for mount in node
            .iter()
            .flat_map(|node| keelwright_render::mounts(&lock, node))
        {
            let content = match &mount.device {
                Some(device) => content(host, device).await?,
                None => None,
            };
            devices.extend(mount.device.clone());
            wanted.push((mount, content));
        }
        // A volume with no `format` is its owner's to mount.
        let raw = node
            .iter()
            .flat_map(|node| &node.volumes)
            .filter(|it| it.format.is_none());
        let raw = raw.filter_map(|it| {
            lock.observed
                .machines
                .get(&machine.name)?
                .volumes
                .get(&it.name)
        });
        let raw: Vec<_> = raw.collect();
        devices.retain(|device| !raw.contains(&device));
        let fstab = host.answer(&["cat", FSTAB]).await?.unwrap_or_default();
        Ok(Self {
            wanted,
            devices,
            fstab,
        })
    }

    fn entries(&self) -> Vec<Entry<'_>> {
        fstab::entries(
            &self.fstab,
            &Vec::from_iter(self.devices.iter().map(String::as_str)),
        )
    }

    /// Our lines that mount what is no longer wanted there.
    fn stale(&self) -> Vec<Entry<'_>> {
        let mut entries = self.entries();
        entries.retain(|entry| {
            !self.wanted.iter().any(|(mount, content)| {
                let by_uuid = content
                    .as_ref()
                    .is_some_and(|it| entry.source == format!("UUID={}", it.uuid));
                entry.path == mount.path
                    && (by_uuid || mount.device.as_deref() == Some(entry.source))
            })
        });
        entries
    }

    async fn is_done(&self, host: &Host, mount: &Mount, content: Option<&Content>) -> Result<bool> {
        let line = content.map(|it| fstab::line(mount, &it.uuid));
        Ok(self.fstab.lines().any(|it| Some(it) == line.as_deref())
            && is_mounted(host, &mount.path).await?)
    }
}

async fn is_mounted(host: &Host, path: &str) -> Result<bool> {
    host.holds(&["findmnt", "-n", path]).await
}

async fn content(host: &Host, device: &str) -> Result<Option<Content>> {
    let output = host
        .attempt(&["blkid", "-p", "-o", "export", device])
        .await?;
    let text = output.text();
    let field = |name: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(name))
            .map(str::to_owned)
    };
    Ok((output.status != BLANK_DEVICE).then(|| Content {
        kind: field("TYPE=").unwrap_or_else(|| "other data".to_owned()),
        uuid: field("UUID=").unwrap_or_default(),
    }))
}

/// The field that cannot be had, if the volume holds another file system than the wanted one.
fn format_mismatch(mount: &Mount, content: Option<&Content>) -> Option<String> {
    let held = content.filter(|it| it.kind != mount.filesystem.as_str())?;
    Some(format!(
        "the format of the volume {}, which holds {},",
        mount.volume, held.kind
    ))
}

pub(super) async fn drift(cx: &Context, machine: &Machine, host: &Host) -> Result<Vec<Drift>> {
    let volumes = Volumes::of(cx, machine, host).await?;
    let mut drift = Vec::new();
    for entry in volumes.stale() {
        // Pods would keep it mounted where the host no longer sees it.
        let unmount = Drift::new(entry.path, Effect::Reboot).caused_by(Cause::Release);
        drift.push(unmount.with_values("mounted", "unmounted"));
    }
    for (mount, content) in &volumes.wanted {
        if let Some(field) = format_mismatch(mount, content.as_ref()) {
            drift.push(live(field).caused_by(Cause::Fixed));
        } else if !volumes.is_done(host, mount, content.as_ref()).await? {
            let is_new = volumes.entries().iter().all(|it| it.path != mount.path);
            if is_new && holds_files(host, &mount.path).await? {
                let (machine, path) = (machine.name.clone(), mount.path.clone());
                return Err(Refusal::MountHidesFiles { machine, path }.into());
            }
            drift.push(live(format!("volumes.{}", mount.volume)));
        }
    }
    Ok(drift)
}

pub(super) async fn mounts(cx: &Context, machine: &Machine, host: &Host) -> Result<Vec<String>> {
    let mut mounts = Vec::new();
    for entry in Volumes::of(cx, machine, host).await?.entries() {
        mounts.extend(
            is_mounted(host, entry.path)
                .await?
                .then(|| entry.path.to_owned()),
        );
    }
    Ok(mounts)
}

/// Whether mounting something here would hide files of the machine's own disk.
async fn holds_files(host: &Host, path: &str) -> Result<bool> {
    let listing = host.answer(&["ls", "-A", path]).await?.unwrap_or_default();
    Ok(!listing.is_empty() && !is_mounted(host, path).await?)
}

pub(super) async fn release(cx: &Context, machine: &Machine, host: &Host) -> Result<()> {
    unmount_stale(&Volumes::of(cx, machine, host).await?, host)
        .await
        .map(drop)
}

/// Returns the table that is left.
async fn unmount_stale(volumes: &Volumes, host: &Host) -> Result<String> {
    let mut table = volumes.fstab.clone();
    for Entry { path, .. } in volumes.stale() {
        if is_mounted(host, path).await? {
            host.run(&["umount", path]).await?;
        }
        table = fstab::replacing(&table, path, None);
        host.write(FSTAB, 0o644, table.as_bytes()).await?;
    }
    Ok(table)
}

pub(super) async fn converge(cx: &Context, machine: &Machine, host: &Host) -> Result<()> {
    let volumes = Volumes::of(cx, machine, host).await?;
    let mut table = unmount_stale(&volumes, host).await?;
    for (mount, content) in &volumes.wanted {
        if let Some(field) = format_mismatch(mount, content.as_ref()) {
            let node = machine.name.clone();
            return Err(planner::Refusal::FixedSetting { node, field }.into());
        }
        if !volumes.is_done(host, mount, content.as_ref()).await? {
            let uuid = mount_whole(cx, host, mount).await?;
            table = fstab::replacing(&table, &mount.path, Some(&fstab::line(mount, &uuid)));
            host.write(FSTAB, 0o644, table.as_bytes()).await?;
        }
    }
    Ok(())
}

/// Leaves a file system mounted and as large as its volume, and returns its UUID.
async fn mount_whole(cx: &Context, host: &Host, mount: &Mount) -> Result<String> {
    let Some(device) = &mount.device else {
        let (machine, volume) = (host.name().to_owned(), mount.volume.clone());
        return Err(Refusal::VolumeWithoutDevice { machine, volume }.into());
    };
    let not_yet =
        |what: &str| Error::unreachable(host.name(), format!("the device {device} {what}"));
    if !host.holds(&["test", "-e", device]).await? {
        return Err(not_yet("has not appeared"));
    }
    // The size of an existing machine's disk is only the file's word.
    let size = host.run(&["blockdev", "--getsize64", device]).await?;
    if cx.owns(host.name())
        && size
            .trim()
            .parse()
            .is_ok_and(|it: u64| it < mount.gib.saturating_mul(GIB))
    {
        // Not every hypervisor tells its guest that a disk has grown.
        let node = host.run(&["readlink", "-f", device]).await?;
        let name = node.trim().trim_start_matches("/dev/");
        host.run_all(
            &[&["tee", &format!("/sys/class/block/{name}/device/rescan")]],
            b"1",
        )
        .await
        .ok();
        return Err(not_yet("has not grown"));
    }
    let filesystem = mount.filesystem.as_str();
    if content(host, device).await?.is_none() {
        if mount.filesystem == Filesystem::Xfs && !host.holds(&["mkfs.xfs", "-V"]).await? {
            crate::nodes::apt::install(host, &[], &["xfsprogs"]).await?;
        }
        host.run(&[&format!("mkfs.{filesystem}"), device]).await?;
    }
    if !is_mounted(host, &mount.path).await? {
        host.run_all(
            &[
                &["mkdir", "-p", &mount.path],
                &["mount", "-t", filesystem, device, &mount.path],
            ],
            &[],
        )
        .await?;
    }
    let grow = match mount.filesystem {
        Filesystem::Xfs => ["xfs_growfs", &mount.path],
        _ => ["resize2fs", device],
    };
    host.run(&grow).await?;
    Ok(content(host, device)
        .await?
        .ok_or_else(|| not_yet("has no file system"))?
        .uuid)
}
