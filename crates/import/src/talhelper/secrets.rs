//! A running cluster's secrets, taken over so that it is never founded again.

use std::io;
use std::path::Path;

use keelwright_model::KeyPath;
use keelwright_pki::Secrets;

use super::sops;
use super::variables::Variables;
use crate::document::Document;
use crate::{Error, File, Options};

const USUAL_FILES: &[&str] = &[
    "talsecret.yaml",
    "talsecret.sops.yaml",
    "talsecret.yml",
    "talsecret.sops.yml",
    "secrets.yaml",
    "secrets.sops.yaml",
];

const WITHOUT: &str = "Without its secrets, `apply` cannot manage a cluster that already runs: name them with `--secrets`";

/// A file that was asked for must open. One that merely lies there may fail with a warning.
pub(super) fn take_over(
    document: &Document,
    variables: &Variables,
    options: &Options,
) -> Result<Option<File>, Error> {
    if let Some(file) = &options.secrets {
        return convert(file, document, variables).map(Some);
    }
    let mut usual = USUAL_FILES.iter().map(|name| document.folder().join(name));
    let reason = match usual
        .find(|file| file.exists())
        .map(|file| convert(&file, document, variables))
    {
        Some(Ok(file)) => return Ok(Some(file)),
        Some(Err(error)) => error.to_string(),
        None => "there is no talsecret file beside the source".to_owned(),
    };
    document.warn(&KeyPath::root(), format!("{reason}. {WITHOUT}"));
    Ok(None)
}

fn convert(file: &Path, document: &Document, variables: &Variables) -> Result<File, Error> {
    let unusable = |cause: String| Error::Read {
        file: file.to_owned(),
        cause: io::Error::other(cause),
    };
    let (bundle, unset) = variables.fill(&sops::open(file)?.text, document);
    if let Some(unset) = unset.into_iter().next() {
        return Err(unusable(unset.cause));
    }
    let converted =
        Secrets::from_talos_bundle(bundle.as_bytes()).and_then(|secrets| secrets.to_yaml());
    let text = converted
        .map_err(|error| unusable(error.to_string()))?
        .expose()
        .to_owned();
    Ok(File {
        path: "cluster.secrets.yaml".into(),
        text,
        secret: true,
    })
}
