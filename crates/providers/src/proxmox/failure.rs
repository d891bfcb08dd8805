//! What Proxmox's errors mean for trying again, and what an operator can do about them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::api::TOKEN_VARIABLE;
use crate::http::Reply;
use crate::{Error, ErrorClass, Result};

/// The code of a refusal for want of a privilege.
pub(super) const FORBIDDEN: &str = "HTTP 403";

/// What a success holds, or else the error.
pub(super) fn data<T: DeserializeOwned>(reply: &Reply) -> Result<T> {
    #[derive(Deserialize)]
    struct Envelope<T> {
        data: T,
    }
    #[derive(Default, Deserialize)]
    struct Refusal {
        message: Option<String>,
        errors: Option<BTreeMap<String, String>>,
    }
    if reply.status.is_success() {
        return reply.json::<Envelope<T>>().map(|envelope| envelope.data);
    }
    let refusal: Refusal = reply.json().unwrap_or_default();
    let text = refusal
        .message
        .or(reply.reason.clone())
        .unwrap_or_else(|| reply.status.to_string());
    let details = refusal.errors.into_iter().flatten();
    let text = details.fold(text.trim().to_owned(), |text, (key, why)| {
        format!("{text} {key}: {}", why.trim())
    });
    let error = match reply.status.as_u16() {
        401 => Error::permanent(text).with_fix(format!("check {TOKEN_VARIABLE}")),
        403 => Error::permanent(text).with_fix("grant that privilege to the token and to its user"),
        _ => classify(&text, reply.class()),
    };
    Err(error.with_code(format!("HTTP {}", reply.status.as_u16())))
}

/// Nearly every error is a 500, so its text decides; `otherwise` is for unknown texts.
pub(super) fn classify(text: &str, otherwise: ErrorClass) -> Error {
    use ErrorClass::{AlreadyExists, Busy, Capacity, NotFound, Permanent};
    const MEANINGS: [(&[&str], ErrorClass, &str); 10] = [
        (
            &[
                "can't lock file",
                "lock request timeout",
                "got no worker upid",
            ],
            Busy,
            "try again later",
        ),
        (
            &["is locked ("],
            Busy,
            "wait for that to end, or have root run `qm unlock`",
        ),
        (
            &["already exists", "refusing to override"],
            AlreadyExists,
            "run the command again",
        ),
        (
            &["does not exist", "no such volume", "no such file"],
            NotFound,
            "run the command again to plan afresh",
        ),
        (
            &["no space left", "out of space", "insufficient free space"],
            Permanent,
            "make room on that storage, then run the command again",
        ),
        (
            &["cannot allocate memory"],
            Capacity,
            "make room on that host",
        ),
        (
            &["qemu exited with code"],
            Capacity,
            "put right what QEMU says; the host may be short of memory",
        ),
        (
            &["protection mode enabled"],
            Permanent,
            "lift the VM's protection",
        ),
        (
            &["no quorum"],
            Permanent,
            "restore the Proxmox cluster's quorum",
        ),
        (
            &[
                "only root can",
                "vcpus allowed per vm",
                "bigger than the bridge mtu",
                "permission check failed",
                "404 not found",
                "exit code 8",
            ],
            Permanent,
            "put that right, then run the command again",
        ),
    ];
    let lower = text.to_lowercase();
    let meaning = MEANINGS
        .iter()
        .find(|(texts, ..)| texts.iter().any(|known| lower.contains(known)));
    let (class, fix) = meaning.map_or(
        (
            otherwise,
            "see the host's task log, then run the command again",
        ),
        |it| (it.1, it.2),
    );
    Error::new(class, text).with_fix(fix)
}
