//! Files that may be encrypted with sops.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use keelwright_model::Source;
use keelwright_pki::Recipients;

use crate::{Error, document};

pub(super) struct Opened {
    pub(super) text: String,
    /// The file as it lies there, if that is encrypted.
    pub(super) sealed: Option<String>,
    /// If it was encrypted, the age keys that each open it. Other kinds of key are left out.
    pub(super) recipients: Option<Vec<String>>,
}

pub(super) fn open(file: &Path) -> Result<Opened, Error> {
    let text = document::plain(file, &document::read(file)?)?
        .text()
        .to_owned();
    if !text.contains("ENC[AES256_GCM,") {
        return Ok(Opened {
            text,
            sealed: None,
            recipients: None,
        });
    }
    let sealed = Source::new(&text).value().unwrap_or_default();
    let keys = sealed["sops"]["age"].as_array().into_iter().flatten();
    let recipients = keys
        .filter_map(|key| key["recipient"].as_str())
        .filter(|key| Recipients::parse([key]).is_ok())
        .map(str::to_owned)
        .collect();
    let plain = decrypt(file).map_err(|cause| Error::Read {
        file: file.to_owned(),
        cause,
    })?;
    Ok(Opened {
        text: plain,
        sealed: Some(text),
        recipients: Some(recipients),
    })
}

fn decrypt(file: &Path) -> io::Result<String> {
    // An absolute path cannot be taken for an option.
    let run = Command::new("sops")
        .arg("--decrypt")
        .arg(std::path::absolute(file)?)
        .stdin(Stdio::null())
        .output();
    let output = run.map_err(|cause| {
        io::Error::other(format!(
            "it is encrypted, and `sops` cannot be run: {cause}"
        ))
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let reason = said
            .lines()
            .find(|line| !line.trim().is_empty())
            .unwrap_or_default();
        return Err(io::Error::other(format!(
            "`sops` cannot decrypt it: {reason}"
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
