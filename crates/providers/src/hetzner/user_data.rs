//! Fitting user data into Hetzner's limit.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{Error, Result};

const LARGEST_USER_DATA: usize = 32 << 10;

/// User data as text within Hetzner's limit. Guests there also read base64 of gzip.
pub(super) fn fit(user_data: Vec<u8>) -> Result<String> {
    let plain = match String::from_utf8(user_data) {
        Ok(text) if text.len() <= LARGEST_USER_DATA => return Ok(text),
        Ok(text) => text.into_bytes(),
        Err(error) => error.into_bytes(),
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    let packed = gzip.write_all(&plain).and_then(|()| gzip.finish());
    let packed = packed.ok().map(|bytes| BASE64_STANDARD.encode(bytes));
    packed
        .filter(|text| text.len() <= LARGEST_USER_DATA)
        .ok_or_else(|| {
            Error::permanent("its user data exceeds Hetzner's 32 KiB even when compressed")
                .with_fix("shorten os.commands, os.packages or access.sshKeys")
        })
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn user_data_is_compressed_only_when_it_does_not_fit() {
        assert_eq!(fit(b"#cloud-config".to_vec()).unwrap(), "#cloud-config");

        let long = "echo again\n".repeat(5000);
        let packed = BASE64_STANDARD
            .decode(fit(long.clone().into()).unwrap())
            .unwrap();
        let mut unpacked = String::new();
        flate2::read::GzDecoder::new(&packed[..])
            .read_to_string(&mut unpacked)
            .unwrap();
        assert_eq!(unpacked, long);

        let mut noise = vec![0; 40_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert!(fit(noise).unwrap_err().message().contains("32 KiB"));
    }
}
