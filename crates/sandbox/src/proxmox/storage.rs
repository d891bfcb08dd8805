//! Storages and the volumes on them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Failure, Result, ensure};
use super::iso::Seed;
use super::params::Type::{Flag, OneOf, Text};
use super::params::{NUMBER, Params, VMID, bytes};
use super::tasks::{Job, Work};
use super::{Call, Datacenter, Tag};
use crate::machines::Image;
use crate::table::Row;

const CAPACITY: u64 = 64 << 40;
const THICK_CAPACITY: u64 = 1 << 40;

/// A storage with this in its name gives each disk all of its space at once.
fn is_thick(name: &str) -> bool {
    name.contains("thick")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Storage {
    pub(crate) content: BTreeSet<String>,
    pub(crate) shared: bool,
}

impl Storage {
    /// Only files can hold anything but disks.
    pub(super) fn has_files(&self) -> bool {
        self.content.iter().any(|content| content != "images")
    }

    pub(super) fn view(&self, name: &str) -> Value {
        let total = if is_thick(name) {
            THICK_CAPACITY
        } else {
            CAPACITY
        };
        let kind = match (self.has_files(), self.shared) {
            _ if is_thick(name) => "lvm",
            (true, true) => "nfs",
            (true, false) => "dir",
            (false, true) => "rbd",
            (false, false) => "lvmthin",
        };
        json!({
            "storage": name, "type": kind, "content": Vec::from_iter(self.content.clone()).join(","), "shared": u8::from(self.shared),
            "active": 1, "enabled": 1, "total": total, "avail": total, "used": 0,
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Volume {
    pub(super) uid: u64,
    /// `None` on a shared storage.
    pub(super) node: Option<String>,
    /// `STORAGE:NAME`.
    pub(super) volid: String,
    pub(super) content: String,
    pub(super) size: u64,
    /// The VM that takes it along when it is destroyed.
    pub(super) owner: Option<u32>,
    pub(super) image: Image,
    pub(super) seed: Option<Seed>,
    /// An uploaded file in gzip and base64, for inspection.
    pub(super) packed: Option<String>,
}

impl Row for Volume {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let owner = self.owner.map(Tag::Owner).into_iter();
        owner.chain([Tag::Volid(self.volid.clone())]).collect()
    }
}

impl Volume {
    pub(super) fn is_on(&self, node: &str) -> bool {
        self.node.as_ref().is_none_or(|own| own == node)
    }

    pub(super) fn storage(&self) -> &str {
        self.volid.split(':').next().unwrap_or_default()
    }

    pub(super) fn name(&self) -> &str {
        self.volid.rsplit([':', '/']).next().unwrap_or_default()
    }

    fn view(&self) -> Value {
        let format = self
            .name()
            .rsplit_once('.')
            .map_or("raw", |(_, extension)| extension);
        let mut view = json!({"volid": self.volid, "content": self.content, "format": format, "size": self.size});
        if let Some(owner) = self.owner {
            view["vmid"] = owner.into();
        }
        view
    }
}

impl Datacenter {
    pub(super) fn storage(&self, name: &str) -> Result<&Storage> {
        self.storages
            .get(name)
            .ok_or_else(|| Failure::died(format!("storage '{name}' does not exist")))
    }

    pub(super) fn volume(&self, node: &str, volid: &str) -> Result<&Volume> {
        let volume = self
            .volumes
            .tagged(&Tag::Volid(volid.to_owned()))
            .find(|volume| volume.is_on(node));
        volume.ok_or_else(|| Failure::died(format!("volume '{volid}' does not exist")))
    }

    /// The bytes that disks have taken of a storage. Thin ones are taken to be empty.
    pub(super) fn used(&self, node: &str, storage: &str) -> u64 {
        if !is_thick(storage) {
            return 0;
        }
        let volumes = self.volumes.values();
        let here = volumes.filter(|volume| volume.is_on(node) && volume.storage() == storage);
        here.map(|volume| volume.size).sum()
    }

    pub(super) fn check_room(&self, node: &str, storage: &str, bytes: u64) -> Result<()> {
        ensure(
            !is_thick(storage) || self.used(node, storage).saturating_add(bytes) <= THICK_CAPACITY,
            format!("Volume group \"{storage}\" has insufficient free space"),
        )
    }

    /// A volume that is not stored yet.
    pub(super) fn new_volume(
        &mut self,
        node: &str,
        storage: &str,
        content: &str,
        name: &str,
    ) -> Result<Volume> {
        let found = self.storage(storage)?;
        ensure(
            found.content.contains(content),
            format!("storage '{storage}' does not support '{content}' content"),
        )?;
        let node = (!found.shared).then(|| node.to_owned());
        Ok(Volume {
            uid: self.next_uid(),
            node,
            volid: format!("{storage}:{name}"),
            content: content.to_owned(),
            ..Volume::default()
        })
    }

    /// Replaces a volume of the same name without a word.
    pub(super) fn store(&mut self, volume: Volume) {
        self.volumes
            .remove_tagged(&Tag::Volid(volume.volid.clone()), |other| {
                other.node == volume.node
            });
        self.volumes.push(volume);
    }

    /// Makes a disk for `owner`, under the first free name unless one is given, and gives its id.
    pub(super) fn allocate(
        &mut self,
        node: &str,
        storage: &str,
        owner: u32,
        name: Option<&str>,
        model: &Volume,
    ) -> Result<String> {
        let has_files = self.storage(storage)?.has_files();
        self.check_room(node, storage, model.size)?;
        let place = |name: &str| {
            if has_files {
                format!("{owner}/{name}")
            } else {
                name.to_owned()
            }
        };
        let is_free = |name: &String| self.volume(node, &format!("{storage}:{name}")).is_err();
        let extension = if has_files { ".raw" } else { "" };
        let name = match name {
            None => (0..u16::MAX)
                .map(|number| place(&format!("vm-{owner}-disk-{number}{extension}")))
                .find(is_free),
            Some(name) => {
                let is_legal =
                    name.starts_with(&format!("vm-{owner}-")) && !name.contains(['/', ' ']);
                ensure(
                    is_legal,
                    format!("illegal name '{name}' - should be 'vm-{owner}-*'"),
                )?;
                let is_file_name = [".raw", ".qcow2", ".vmdk"]
                    .iter()
                    .any(|extension| name.ends_with(extension));
                ensure(
                    is_file_name || !has_files,
                    format!("unable to parse volume filename '{name}'"),
                )?;
                ensure(
                    !is_file_name || has_files || name.ends_with(".raw"),
                    "unsupported format",
                )?;
                Some(place(name)).filter(is_free)
            }
        };
        let name = name.ok_or_else(|| Failure::died("disk image already exists"))?;
        let volume = self.new_volume(node, storage, "images", &name)?;
        let volid = volume.volid.clone();
        self.store(Volume {
            owner: Some(owner),
            size: model.size,
            image: model.image.clone(),
            ..volume
        });
        Ok(volid)
    }

    pub(super) fn list_storages(&self, params: &Params) -> Result<Value> {
        params.verify(&[&[
            ("content storage target type", Text),
            ("enabled format", Flag),
        ]])?;
        let is_asked = |(name, storage): &(&String, &Storage)| {
            params.get("storage").is_none_or(|wanted| wanted == *name)
                && params
                    .list("content")
                    .all(|content| storage.content.contains(content))
        };
        Ok(self
            .storages
            .iter()
            .filter(is_asked)
            .map(|(name, storage)| storage.view(name))
            .collect())
    }

    pub(super) fn route_storage(
        &mut self,
        call: &mut Call<'_, '_>,
        node: &str,
        storage: &str,
        rest: &[&str],
    ) -> Result<Value> {
        let (params, path) = (call.params, format!("/storage/{storage}"));
        let view = self.storage(storage)?.view(storage);
        match (call.request.method.as_str(), rest) {
            ("GET", ["status"]) => Ok(view),
            ("GET", ["content"]) => {
                params.verify(&[&[("content", Text), ("vmid", VMID)]])?;
                let sees_disks = ["Datastore.Allocate", "VM.Config.Disk"]
                    .iter()
                    .any(|it| call.context.faults.grants(it));
                let is_asked = |volume: &&Volume| {
                    (volume.is_on(node) && volume.storage() == storage)
                        && (sees_disks || volume.content != "images")
                        && params
                            .get("content")
                            .is_none_or(|content| content == volume.content)
                        && params
                            .optional("vmid")
                            .is_none_or(|vmid| Some(vmid) == volume.owner)
                };
                Ok(self
                    .volumes
                    .values()
                    .filter(is_asked)
                    .map(Volume::view)
                    .collect())
            }
            ("POST", ["content"]) => {
                call.needs(&path, "Datastore.AllocateSpace")?;
                params.verify(&[&[
                    ("filename size", Text),
                    ("format", OneOf("raw qcow2 vmdk")),
                    ("vmid", VMID),
                ]])?;
                let size = bytes(&params.required::<String>("size")?, 1 << 10)
                    .ok_or_else(|| Failure::parameter("size", "invalid format"))?;
                let (name, model) = (
                    params.required::<String>("filename")?,
                    Volume {
                        size,
                        ..Volume::default()
                    },
                );
                self.allocate(node, storage, params.required("vmid")?, Some(&name), &model)
                    .map(Value::from)
            }
            ("POST", ["upload"]) => self.upload(call, node, storage),
            ("POST", ["download-url"]) => self.download(call, node, storage),
            (method @ ("GET" | "DELETE"), ["content", name @ ..]) => {
                let name = name.join("/");
                let volume = self.volume(
                    node,
                    &if name.contains(':') {
                        name
                    } else {
                        format!("{storage}:{name}")
                    },
                )?;
                if method == "GET" {
                    return Ok(volume.view());
                }
                call.needs(&path, "Datastore.Allocate")?;
                params.verify(&[&[("delay", NUMBER)]])?;
                let job = Job::new("imgdel", storage, Work::Delete(volume.uid));
                Ok(self.start(call, node, job))
            }
            _ => Err(call.not_implemented()),
        }
    }
}
