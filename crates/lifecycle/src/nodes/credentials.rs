//! The certificates and keys of a node that has a shell: whether they are due, and a note of
//! which keys its programs have loaded.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::prelude::*;
use keelwright_pki::Certificate;
use keelwright_planner::{Cause, Drift, Effect};

use crate::reach::{Context, Host, Machine};
use crate::{Refusal, Result};

/// The secrets' revision and their stamp. A node with the cluster's first keys has none.
const NOTE: &str = "/etc/keelwright/keys";
const UNFINISHED: &str = "unfinished";
/// A kubelet renews this one by itself, as late as nine tenths into its life.
pub(crate) const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// What one look finds on a node.
pub(crate) struct Credentials {
    /// By the path of their files.
    pub(crate) certificates: BTreeMap<String, Certificate>,
    note: Option<String>,
}

impl Credentials {
    /// Reads those of the files that are there, in one round trip.
    pub(crate) async fn read(host: &Host, paths: &[String]) -> Result<Self> {
        let command = ["grep", "-sHv", "client-key-data", NOTE]
            .into_iter()
            .chain(paths.iter().map(String::as_str));
        let mut texts: BTreeMap<String, String> = BTreeMap::new();
        for (path, line) in host
            .attempt(&Vec::from_iter(command))
            .await?
            .text()
            .lines()
            .filter_map(|it| it.split_once(':'))
        {
            texts
                .entry(path.to_owned())
                .or_default()
                .extend([line, "\n"]);
        }
        let note = texts.remove(NOTE);
        let certificates = texts
            .into_iter()
            .filter_map(|(path, text)| Some((path, certificate(&text)?)));
        Ok(Self {
            certificates: certificates.collect(),
            note,
        })
    }

    fn noted(&self) -> Option<(usize, &str)> {
        let (revision, stamp) = self.note.as_ref()?.trim().split_once(' ')?;
        Some((revision.parse().ok()?, stamp))
    }

    pub(super) fn are_due(&self) -> bool {
        let due = |(path, it): (&String, &Certificate)| {
            if path == KUBELET_CLIENT {
                it.not_after()
            } else {
                it.renew_after()
            }
        };
        self.certificates
            .iter()
            .map(due)
            .any(|it| SystemTime::now() > it)
    }

    pub(super) fn drift(&self, cx: &Context, node: &Machine) -> Result<Vec<Drift>> {
        let secrets = cx.secrets()?;
        // Going on would put back the keys that someone has replaced.
        if self
            .noted()
            .is_some_and(|(revision, _)| revision > secrets.revision())
        {
            return Err(Refusal::OutdatedSecrets.into());
        }

        let has_other_keys = self.noted().map(|(_, stamp)| stamp)
            != secrets.stamp(node.is_control_plane()).as_deref();
        let drift = [
            (has_other_keys, "keys", Cause::Keys),
            // An adoption restarts nothing, and only says that they are due.
            (
                self.are_due() && !cx.lock().is_adopting(),
                "certificates in the last third of their life",
                Cause::Certificates,
            ),
        ];
        let drift = drift.into_iter().filter(|(differs, ..)| *differs);
        Ok(drift
            .map(|(_, field, cause)| Drift::new(field, Effect::Restart).caused_by(cause))
            .collect())
    }
}

/// The first certificate of a PEM file, or a kubeconfig's own.
fn certificate(text: &str) -> Option<Certificate> {
    let pem = match text
        .lines()
        .find_map(|line| line.trim().strip_prefix("client-certificate-data: "))
    {
        Some(data) => String::from_utf8(BASE64_STANDARD.decode(data).ok()?).ok()?,
        None => text.to_owned(),
    };
    Certificate::all_from_pem(&pem).ok()?.into_iter().next()
}

pub(super) fn are_among(drift: &[Drift]) -> bool {
    drift
        .iter()
        .any(|it| matches!(it.cause, Cause::Keys | Cause::Certificates))
}

/// From here on the files may be newer than what runs, until [`note_loaded`].
pub(super) async fn note_changing(cx: &Context, host: &Host) -> Result<()> {
    host.write_or_remove(
        NOTE,
        Some(&format!("{} {UNFINISHED}\n", cx.secrets()?.revision())),
    )
    .await
}

pub(super) async fn note_loaded(cx: &Context, node: &Machine, host: &Host) -> Result<()> {
    let secrets = cx.secrets()?;
    let note = secrets
        .stamp(node.is_control_plane())
        .map(|stamp| format!("{} {stamp}\n", secrets.revision()));
    host.write_or_remove(NOTE, note.as_deref()).await
}

/// For a node that has just entered. During a rotation it may have been handed an earlier phase's keys.
pub(super) async fn note_entered(cx: &Context, node: &Machine, host: &Host) -> Result<()> {
    match cx.secrets()?.rotation() {
        Some(_) => note_changing(cx, host).await,
        None => note_loaded(cx, node, host).await,
    }
}
