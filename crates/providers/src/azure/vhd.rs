//! Brings a VHD into a page blob.
//!
//! Azure copies from its own blob storage and from nowhere else, and checks no checksum. Any other
//! image, and one that is pinned, streams through us: verified and unpacked on the way, and without
//! its empty pages, which are most of it.

use std::io::Write as _;
use std::time::Duration;

use flate2::write::MultiGzDecoder;

use super::blob::Blob;
use super::cloud::parse_url;
use crate::common::images::{Body, Publishers, split_pin};
use crate::http::Url;
use crate::{Error, Result, optional};

const MIB: usize = 1 << 20;
/// The most that one write may carry.
const PIECE: usize = 4 * MIB;
const FOOTER: usize = 512;
const FOOTER_COOKIE: &[u8] = b"conectix";
/// Zeroes unpack a thousandfold, so the decoder is fed in small bites.
const BITE: usize = 8 << 10;
const DEADLINE: Duration = Duration::from_secs(90 * 60);
const COPY_POLL: Duration = Duration::from_secs(5);
const COMPLETE: &str = "x-ms-meta-complete";

/// Fills `blob` from `source`, unless an earlier run has.
pub(super) async fn import(publishers: &Publishers, image: &str, blob: &Blob<'_>) -> Result<()> {
    let (source, pin) = split_pin(image);
    let source = parse_url(source)?;
    let existing = optional(blob.head().await)?;
    let header = |name| existing.as_ref().and_then(|reply| reply.header(name));
    if header(COMPLETE).is_some() {
        return Ok(());
    }
    if blob.can_copy(&source) && !is_gzip(&source) && pin.is_empty() {
        if !matches!(header("x-ms-copy-status"), Some("pending" | "success")) {
            blob.put(None, &[("x-ms-copy-source", source.as_str())], &[])
                .await?;
        }
        await_copy(blob).await?;
    } else {
        let checksum = publishers.checksum(image).await?;
        upload(&source, publishers.open(image, checksum).await?, blob).await?;
    }
    blob.put(Some("metadata"), &[(COMPLETE, "true")], &[])
        .await
        .map(drop)
}

fn is_gzip(source: &Url) -> bool {
    source.path().ends_with(".gz")
}

async fn await_copy(blob: &Blob<'_>) -> Result<()> {
    let copied = || async {
        let reply = blob.head().await?;
        match reply.header("x-ms-copy-status") {
            Some("pending") => Ok(None),
            Some("success") => Ok(Some(())),
            status => {
                let cause = reply
                    .header("x-ms-copy-status-description")
                    .or(status)
                    .unwrap_or("no reason given");
                Err(Error::uncertain(format!(
                    "Azure could not copy the image: {cause}"
                )))
            }
        }
    };
    blob.http()
        .pace()
        .wait_for("Azure to copy the image", COPY_POLL, DEADLINE, copied)
        .await
}

async fn upload(source: &Url, mut body: Body<'_>, blob: &Blob<'_>) -> Result<()> {
    let mut gunzip = is_gzip(source).then(|| MultiGzDecoder::new(Vec::new()));
    let damaged = |error| Error::uncertain(format!("the image cannot be unpacked: {error}"));
    let mut pages = Pages::create(blob).await?;
    while let Some(chunk) = body.chunk().await? {
        let Some(gunzip) = &mut gunzip else {
            pages.append(&chunk).await?;
            continue;
        };
        for bite in chunk.chunks(BITE) {
            gunzip.write_all(bite).map_err(damaged)?;
            pages.append(&std::mem::take(gunzip.get_mut())).await?;
        }
    }
    body.verify().await?;
    if let Some(gunzip) = gunzip {
        pages.append(&gunzip.finish().map_err(damaged)?).await?;
    }
    pages.finish().await
}

/// A page blob being written from start to end, its length unknown until then.
struct Pages<'a> {
    blob: &'a Blob<'a>,
    capacity: u64,
    written: u64,
    pending: Vec<u8>,
}

impl<'a> Pages<'a> {
    async fn create(blob: &'a Blob<'a>) -> Result<Self> {
        blob.put(
            None,
            &[
                ("x-ms-blob-type", "PageBlob"),
                ("x-ms-blob-content-length", &PIECE.to_string()),
            ],
            &[],
        )
        .await?;
        Ok(Self {
            blob,
            capacity: PIECE as u64,
            written: 0,
            pending: Vec::new(),
        })
    }

    async fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        while self.pending.len() >= PIECE {
            let rest = self.pending.split_off(PIECE);
            self.flush().await?;
            self.pending = rest;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        let (start, end) = (self.written, self.written + self.pending.len() as u64);
        // One `memcmp`: a loop over gigabytes would crawl in a build that is not optimised.
        if self.pending != vec![0; self.pending.len()] {
            if end > self.capacity {
                self.resize(end.next_power_of_two()).await?;
            }
            let range = format!("bytes={start}-{}", end - 1);
            self.blob
                .put(
                    Some("page"),
                    &[("x-ms-page-write", "update"), ("x-ms-range", &range)],
                    &self.pending,
                )
                .await?;
        }
        self.written = end;
        Ok(())
    }

    async fn resize(&mut self, length: u64) -> Result<()> {
        self.blob
            .put(
                Some("properties"),
                &[("x-ms-blob-content-length", &length.to_string())],
                &[],
            )
            .await?;
        self.capacity = length;
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        if !ends_a_fixed_vhd(&self.pending) {
            let error = Error::permanent("the image is no fixed-size VHD of a whole number of MiB");
            return Err(error.with_fix(
                "convert it with `qemu-img convert -O vpc -o subformat=fixed,force_size`",
            ));
        }
        self.flush().await?;
        self.resize(self.written).await
    }
}

/// `tail` is what follows the last whole piece.
fn ends_a_fixed_vhd(tail: &[u8]) -> bool {
    tail.len() % MIB == FOOTER
        && tail
            .last_chunk::<FOOTER>()
            .is_some_and(|footer| footer.starts_with(FOOTER_COOKIE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_mebibytes_and_a_footer_make_a_vhd() {
        let image =
            |length: usize, cookie: &[u8]| [&vec![0; length], cookie, &[0; FOOTER - 8]].concat();
        assert!(
            ends_a_fixed_vhd(&image(0, FOOTER_COOKIE))
                && ends_a_fixed_vhd(&image(MIB, FOOTER_COOKIE))
        );
        assert!(!ends_a_fixed_vhd(&image(MIB + 512, FOOTER_COOKIE)));
        assert!(!ends_a_fixed_vhd(&image(MIB, b"rawimage")));
        assert!(!ends_a_fixed_vhd(&[]));
    }
}
