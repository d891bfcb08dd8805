//! Changing a VM's configuration, which rewrites values and makes and drops disks.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::error::{Failure, Result, ensure};
use super::options::{NIC_MODELS, OPTIONS, ROOT_ONLY, is_drive, needs_restart};
use super::params::{Params, Properties, Type, bytes, is_numbered, size_text, type_of, words};
use super::storage::Volume;
use super::vms::{Config, Vm};
use super::{Datacenter, cloud_init};

const LONGEST_SERIAL: usize = 20;

pub(super) fn volid(drive: &str) -> String {
    Properties::parse(drive, "file")
        .take("file")
        .unwrap_or_default()
}

pub(super) fn is_cdrom(drive: &str) -> bool {
    Properties::parse(drive, "file").get("media") == Some("cdrom")
}

/// The storage and size of a drive that is written `STORAGE:GIB`.
fn new_disk(file: &str) -> Option<(&str, u64)> {
    let (storage, size) = file.split_once(':')?;
    size.parse::<f64>()
        .ok()
        .and(bytes(size, 1 << 30))
        .map(|size| (storage, size))
}

/// The storages on which these options make disks.
pub(super) fn allocations(params: &Params) -> Vec<String> {
    let drives = params.0.iter().filter(|(key, _)| is_drive(key));
    let storages = drives
        .filter_map(|(_, drive)| new_disk(&volid(drive)).map(|(storage, _)| storage.to_owned()));
    storages.collect::<BTreeSet<_>>().into_iter().collect()
}

/// A token is never root, not even one of root's.
pub(super) fn check_not_root_only(params: &Params) -> Result<()> {
    params.0.iter().try_for_each(|(key, value)| {
        let properties = Properties::parse(value, "host");
        let is_raw_device = is_numbered(key, "hostpci")
            && properties
                .get("host")
                .or(properties.get("romfile"))
                .is_some();
        let is_path = is_drive(key) && (value.starts_with('/') || value.contains("=/"));
        ensure(
            !ROOT_ONLY.contains(&key.as_str()) && !is_raw_device && !is_path,
            format!("only root can set '{key}' config"),
        )
    })
}

fn typed(key: &str, value: &str) -> Value {
    match (type_of(key, &[OPTIONS]), value.parse::<u64>()) {
        (Some(Type::Flag | Type::Integer(..)), Ok(number)) => number.into(),
        _ => value.into(),
    }
}

impl Vm {
    /// The configuration as it will be after the next start.
    pub(super) fn with_pending(&self) -> Config {
        let kept = self
            .config
            .iter()
            .filter(|(key, _)| !self.pending.contains_key(*key));
        let changed = self
            .pending
            .iter()
            .filter_map(|(key, value)| Some((key, value.as_ref()?)));
        kept.chain(changed)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    fn digest(&self) -> String {
        Sha256::digest(json!([self.config, self.pending]).to_string())
            .iter()
            .take(20)
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }

    pub(super) fn config_view(&self, current: bool) -> Value {
        let config = if current {
            self.config.clone()
        } else {
            self.with_pending()
        };
        let mut view: Map<_, _> = config
            .iter()
            .map(|(key, value)| (key.clone(), typed(key, value)))
            .collect();
        view.insert("digest".to_owned(), self.digest().into());
        view.into()
    }

    pub(super) fn pending_view(&self) -> Value {
        let row = |key: &String| {
            let value = self
                .config
                .get(key)
                .map(|value| ("value", typed(key, value)));
            let change = self.pending.get(key).map(|value| {
                value
                    .as_ref()
                    .map_or(("delete", json!(1)), |value| ("pending", typed(key, value)))
            });
            [("key", json!(key))]
                .into_iter()
                .chain(value)
                .chain(change)
                .collect::<Value>()
        };
        self.config
            .keys()
            .chain(self.pending.keys())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(row)
            .collect()
    }

    pub(super) fn check_changeable(&self, params: &Params) -> Result<()> {
        self.check_unlocked()?;
        ensure(
            params
                .get("digest")
                .is_none_or(|digest| digest == self.digest()),
            "checksum mismatch (file change by other user?)",
        )
    }

    fn set(&mut self, key: &str, value: Option<String>) {
        let is_disc_change = [self.config.get(key), value.as_ref()]
            .iter()
            .all(|drive| drive.is_some_and(|drive| is_cdrom(drive)));
        self.pending.remove(key);
        if self.running
            && needs_restart(key)
            && !is_disc_change
            && self.config.get(key) != value.as_ref()
        {
            self.pending.insert(key.to_owned(), value);
        } else if let Some(value) = value {
            self.config.insert(key.to_owned(), value);
        } else {
            self.config.remove(key);
        }
    }
}

impl Datacenter {
    pub(super) fn configure(&mut self, vmid: u32, params: &Params) -> Result<()> {
        for key in params.list("revert") {
            self.vm_mut(vmid)?.pending.remove(key);
        }
        for key in params.list("delete") {
            ensure(
                params.get(key).is_none(),
                format!("you can't use '-{key}' and -delete {key}' at the same time"),
            )?;
            self.change(vmid, key, None)?;
        }
        for (key, value) in params
            .0
            .iter()
            .filter(|(key, _)| type_of(key, &[OPTIONS]).is_some())
        {
            let value = match key.as_str() {
                "tags" => {
                    Vec::from_iter(words(&value.to_lowercase()).collect::<BTreeSet<_>>()).join(";")
                }
                _ if is_drive(key) => self.drive(vmid, key, value)?,
                _ if is_numbered(key, "net") => self.nic(key, value)?,
                _ => value.clone(),
            };
            self.change(vmid, key, Some(value))?;
        }
        Ok(())
    }

    /// A VM's own disk that leaves its slot becomes unused; one that leaves `unusedN` is deleted.
    fn change(&mut self, vmid: u32, key: &str, value: Option<String>) -> Result<()> {
        let vm = self.vm(vmid)?;
        let old = vm
            .config
            .get(key)
            .map(|drive| volid(drive))
            .filter(|old| Some(old) != value.as_deref().map(volid).as_ref());
        let dropped = old
            .and_then(|old| self.volume(&vm.node, &old).ok())
            .filter(|volume| volume.owner == Some(vmid))
            .cloned();
        let vm = self.vm_mut(vmid)?;
        if is_drive(key) {
            let attached = value.as_deref().map(volid);
            vm.config.retain(|key, unused| {
                !is_numbered(key, "unused") || Some(&*unused) != attached.as_ref()
            });
        }
        vm.set(key, value);
        match dropped {
            Some(volume) if is_numbered(key, "unused") => self
                .volumes
                .remove_tagged(&super::Tag::Volid(volume.volid), |other| {
                    other.uid == volume.uid
                }),
            Some(volume) if is_drive(key) => {
                let slot = (0..32)
                    .map(|number| format!("unused{number}"))
                    .find(|slot| !vm.config.contains_key(slot));
                vm.config.extend(slot.map(|slot| (slot, volume.volid)));
            }
            _ => {}
        }
        Ok(())
    }

    fn drive(&mut self, vmid: u32, key: &str, text: &str) -> Result<String> {
        let node = self.vm(vmid)?.node.clone();
        let mut drive = Properties::parse(text, "file");
        let mut file = drive
            .take("file")
            .or(drive.take("volume"))
            .ok_or_else(|| Failure::parameter(key, "file: property is missing"))?;
        if drive
            .get("serial")
            .is_some_and(|serial| serial.len() > LONGEST_SERIAL)
        {
            return Err(Failure::parameter(
                key,
                "serial: value may only be 20 characters long",
            ));
        }
        if file == "none" {
            return Ok(drive.after(file));
        }
        if let Some(storage) = file.strip_suffix(":cloudinit") {
            let model = Volume {
                size: cloud_init::SIZE,
                ..Volume::default()
            };
            let extension = if self.storage(storage)?.has_files() {
                ".raw"
            } else {
                ""
            };
            let name = format!("vm-{vmid}-cloudinit{extension}");
            let file = self.allocate(&node, storage, vmid, Some(&name), &model)?;
            return Ok(format!("{file},media=cdrom"));
        }
        let source = drive.take("import-from");
        if let Some((storage, size)) = new_disk(&file) {
            let model = match source {
                None => Volume {
                    size,
                    ..Volume::default()
                },
                Some(_) if size != 0 => {
                    return Err(Failure::parameter(
                        key,
                        "'import-from' requires special syntax - use <storage ID>:0",
                    ));
                }
                Some(source) => self.volume(&node, &source)?.clone(),
            };
            ensure(
                model.content != "iso",
                format!(
                    "{} has wrong type 'iso' - needs to be 'images' or 'import'",
                    model.volid
                ),
            )?;
            file = self.allocate(&node, storage, vmid, None, &model)?;
            drive.take("format");
        }
        let volume = self.volume(&node, &file)?;
        let content = if is_cdrom(text) && !cloud_init::is_drive(text) {
            "iso"
        } else {
            "images"
        };
        ensure(
            volume.content == content,
            format!("{key}: {file} is not of type '{content}'; an ISO needs media=cdrom"),
        )?;
        drive.take("size");
        drive.0.push(("size".to_owned(), size_text(volume.size)));
        Ok(drive.after(file))
    }

    /// A NIC that is sent without its MAC address gets a new one.
    pub(super) fn nic(&mut self, key: &str, text: &str) -> Result<String> {
        let mut nic = Properties::parse(text, "model");
        let given = NIC_MODELS
            .iter()
            .find_map(|model| Some(((*model).to_owned(), Some(nic.take(model)?))));
        let (model, mac) = given
            .or_else(|| Some((nic.take("model")?, nic.take("macaddr"))))
            .ok_or_else(|| Failure::parameter(key, "model: property is missing"))?;
        let [.., a, b, c] = self.next_uid().to_be_bytes();
        let mac = mac
            .unwrap_or(format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}"))
            .to_uppercase();
        if !matches!(hex::decode(mac.replace(':', "")).as_deref(), Ok([first, _, _, _, _, _]) if first % 2 == 0)
        {
            return Err(Failure::parameter(
                key,
                "macaddr: value does not look like a valid unicast MAC address",
            ));
        }
        Ok(nic.after(format!("{model}={mac}")))
    }

    pub(super) fn resize(&mut self, vmid: u32, params: &Params) -> Result<()> {
        let (key, size): (String, String) = (params.required("disk")?, params.required("size")?);
        let vm = self.vm(vmid)?;
        let drive = vm
            .config
            .get(&key)
            .ok_or_else(|| Failure::died(format!("disk '{key}' does not exist")))?
            .clone();
        let mut volume = self.volume(&vm.node, &volid(&drive))?.clone();
        let amount = bytes(size.trim_start_matches('+'), 1)
            .ok_or_else(|| Failure::parameter("size", "invalid format"))?;
        let size = if size.starts_with('+') {
            volume.size.saturating_add(amount)
        } else {
            amount
        };
        ensure(size >= volume.size, "shrinking disks is not supported")?;
        self.check_room(&vm.node, volume.storage(), size - volume.size)?;
        volume.size = size;
        self.store(volume);
        let drive = self.drive(vmid, &key, &drive)?;
        self.vm_mut(vmid)?.config.insert(key, drive);
        Ok(())
    }
}
