//! Getting ISOs and images onto a storage.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzEncoder;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::error::{Failure, Result, ensure};
use super::iso::Seed;
use super::params::Type::{Flag, OneOf, Text};
use super::params::{Params, Schema};
use super::storage::Volume;
use super::tasks::{Job, Work};
use super::{Call, Datacenter};
use crate::factory;
use crate::machines::Image;
use crate::multipart::{self, Part};

/// The virtual size of every downloaded image.
pub(super) const IMAGE_SIZE: u64 = 3584 << 20;

const FILE: &Schema = &[
    ("checksum filename", Text),
    (
        "checksum-algorithm",
        OneOf("md5 sha1 sha224 sha256 sha384 sha512"),
    ),
    ("content", OneOf("iso vztmpl import")),
];

/// Why a download fails its checksum, if it was given one.
fn mismatch(url: &str, params: &Params) -> Option<String> {
    let (expected, algorithm) = (params.get("checksum")?, params.get("checksum-algorithm")?);
    let got = factory::checksum(&url.parse().ok()?, algorithm)?;
    (!got.eq_ignore_ascii_case(expected))
        .then(|| format!("checksum mismatch: got '{got}' != expect '{expected}'"))
}

impl Datacenter {
    fn new_file(&mut self, call: &Call<'_, '_>, node: &str, storage: &str) -> Result<Volume> {
        call.needs(&format!("/storage/{storage}"), "Datastore.AllocateTemplate")?;
        let content: String = call.params.required("content")?;
        let name: String = call.params.required("filename")?;
        let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let name = name.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c),
            "_",
        );
        let extensions: &[&str] = if content == "iso" {
            &[".iso", ".img"]
        } else {
            &[".qcow2", ".raw", ".vmdk", ".ova"]
        };
        if !extensions.iter().any(|extension| name.ends_with(extension)) {
            return Err(Failure::parameter("filename", "wrong file extension"));
        }
        self.new_volume(node, storage, &content, &format!("{content}/{name}"))
    }

    pub(super) fn upload(
        &mut self,
        call: &mut Call<'_, '_>,
        node: &str,
        storage: &str,
    ) -> Result<Value> {
        let parts = multipart::parts(call.request);
        let order = ["content", "checksum-algorithm", "checksum", "filename"];
        let positions: Option<Vec<_>> = parts
            .iter()
            .map(|part| order.iter().position(|name| *name == part.name()))
            .collect();
        let is_file = |part: &&Part| {
            part.file_name().is_some() && part.head.starts_with("Content-Disposition: ")
        };
        let file = parts
            .last()
            .filter(is_file)
            .filter(|_| positions.is_some_and(|positions| positions.is_sorted()));
        let file = &file
            .ok_or_else(|| Failure::new(501, "upload failed: wrong field or order of fields"))?
            .content;
        call.params.verify(&[FILE])?;

        let mut packed = Vec::new();
        GzEncoder::new(&**file, Compression::fast())
            .read_to_end(&mut packed)
            .map_err(Failure::died)?;
        let volume = Volume {
            size: file.len() as u64,
            seed: Seed::read(file),
            packed: Some(STANDARD.encode(packed)),
            ..self.new_file(call, node, storage)?
        };
        let mut job = Job::new("imgcopy", "", Work::Store(Box::new(volume)));
        if let (Some("sha256"), Some(expected)) = (
            call.params.get("checksum-algorithm"),
            call.params.get("checksum"),
        ) && !expected.eq_ignore_ascii_case(&hex::encode(Sha256::digest(file)))
        {
            job.failure = Some("checksum mismatch".to_owned());
        }
        // The node that received the upload runs the task, whichever node it is for.
        let receiver = self.entry_node(call.request.host());
        Ok(self.start(call, &receiver, job))
    }

    pub(super) fn download(
        &mut self,
        call: &mut Call<'_, '_>,
        node: &str,
        storage: &str,
    ) -> Result<Value> {
        call.params.verify(&[
            FILE,
            &[
                ("url", Text),
                ("compression", OneOf("gz lzo zst bz2")),
                ("verify-certificates", Flag),
            ],
        ])?;
        call.needs(&format!("/nodes/{node}"), "Sys.AccessNetwork")?;
        let url: String = call.params.required("url")?;
        let failure = (!call.context.factory.is_downloadable(&url))
            .then(|| "download failed: exit code 8".to_owned())
            .or_else(|| mismatch(&url, call.params));
        let volume = Volume {
            size: IMAGE_SIZE,
            image: Image::Url(url),
            ..self.new_file(call, node, storage)?
        };
        let job = Job::new(
            "download",
            volume.name().to_owned(),
            Work::Download(Box::new(volume), call.params.clone()),
        );
        Ok(self.start(call, node, Job { failure, ..job }))
    }

    pub(super) fn finish_download(&mut self, volume: &Volume, params: &Params) -> Result<()> {
        let is_there = self
            .volumes
            .tagged(&super::Tag::Volid(volume.volid.clone()))
            .any(|other| other.node == volume.node);
        ensure(
            !is_there || params.get("checksum").is_some(),
            format!("refusing to override existing file '{}'", volume.name()),
        )?;
        if volume.content == "import" {
            ensure(
                params.get("compression").is_none(),
                "decompression not supported for import",
            )?;
            let url = params.get("url").unwrap_or_default();
            // Distributions call their qcow2 files `.img`.
            let is_qcow2 = url.ends_with(".qcow2") || url.ends_with(".img");
            ensure(
                is_qcow2 == volume.name().ends_with(".qcow2"),
                "the file does not have the format that its name claims",
            )?;
            ensure(
                ![".xz", ".gz", ".zst"]
                    .iter()
                    .any(|suffix| url.ends_with(suffix)),
                "the file is compressed, and no disk image",
            )?;
        }
        self.store(volume.clone());
        Ok(())
    }
}
