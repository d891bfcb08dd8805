//! Reading `secrets.values`, and keeping them out of what others say.

use std::cmp::Reverse;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use keelwright_model::{KeyPath, Problem, SecretSource, Source, limits};
use keelwright_render::SecretValues;
use serde_json::Value;

use super::{Project, disk};
use crate::{Error, Refusal, Result};

/// The values that are used and could be read, and why the others could not.
#[derive(Debug, Default)]
pub(super) struct Read {
    values: SecretValues,
    pub(super) problems: Vec<Problem>,
}

impl Project {
    /// Read once, and only by a command that renders.
    pub(super) fn read_secret_values(&self) -> &Read {
        self.secret_values.get_or_init(|| {
            let (mut read, declared) = (Read::default(), &self.cluster().spec().secrets.values);
            if declared.is_empty() {
                return read;
            }
            let used = keelwright_render::secrets_used(self.cluster(), self.attachments());
            for (name, source) in declared.iter().filter(|(name, _)| used.contains(*name)) {
                match self.value_from(source) {
                    Ok(value) => drop(read.values.insert(name.clone(), value.into())),
                    Err(cause) => read.problems.push(Problem::error(
                        KeyPath::from("secrets.values").key(name),
                        format!("the secret value {name} is missing: {cause}"),
                        "supply it, and run the command again",
                    )),
                }
            }
            read
        })
    }

    /// Those that could be read.
    pub(crate) fn secret_values(&self) -> &SecretValues {
        &self.read_secret_values().values
    }

    pub(crate) fn ensure_secret_values(&self) -> Result<()> {
        match self.read_secret_values().problems.as_slice() {
            [] => Ok(()),
            problems => Err(self.invalid(problems.to_vec())),
        }
    }

    fn value_from(&self, source: &SecretSource) -> Result<String, String> {
        let value = match (&source.env, &source.file, &source.sops, &source.key) {
            (Some(variable), ..) => {
                std::env::var(variable).map_err(|_| format!("{variable} is not set to a text"))?
            }
            (_, Some(file), ..) => text_of(&self.folder().join(file))?,
            (_, _, Some(file), Some(key)) => self.decrypt(&self.folder().join(file), key)?,
            _ => String::new(),
        };
        // CI systems give a secret that they do not have as an empty one.
        match value.is_empty() {
            true => Err("it is empty".to_owned()),
            false => Ok(value),
        }
    }

    fn decrypt(&self, file: &Path, key: &str) -> Result<String, String> {
        // An absolute path cannot be taken for an option.
        let absolute = std::path::absolute(file).map_err(|cause| cause.to_string())?;
        let mut sops = Command::new("sops");
        sops.args(["--decrypt", "--output-type", "json"])
            .arg(absolute);
        if let Some(identity) = &self.store.age_identity {
            identity
                .pass_to_sops(&mut sops)
                .map_err(|it| it.to_string())?;
        }
        let output = sops.stdin(Stdio::null()).output();
        let output = output.map_err(|cause| format!("`sops` cannot be run: {cause}"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let reason = said.lines().find(|it| !it.trim().is_empty());
            let reason = crate::excerpt::excerpt(reason.unwrap_or_default());
            return Err(format!(
                "`sops` cannot decrypt {}: {reason}",
                file.display()
            ));
        }
        let plain: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        text_at(&plain, key).ok_or_else(|| format!("{} has no text at `{key}`", file.display()))
    }

    /// A text of someone else's, without the secret values that it quotes.
    pub(crate) fn redacted(&self, text: &str) -> String {
        let read = self.secret_values.get();
        read.map_or_else(|| text.to_owned(), |read| redact(text, &read.values))
    }

    /// The same for an error that passes on the words of a node or a service.
    pub(crate) fn redacted_error(&self, mut error: Error) -> Error {
        if let Error::Unreachable { cause, .. }
        | Error::Unexpected { cause, .. }
        | Error::TimedOut {
            last_seen: cause, ..
        }
        | Error::Refused(Refusal::JobFailed { cause, .. }) = &mut error
        {
            *cause = self.redacted(cause);
        }
        error
    }
}

/// Editors end a file with a line break, which is no part of a password but is one of a PEM file.
fn text_of(file: &Path) -> Result<String, String> {
    let bytes = disk::read_bounded(file, limits::FILE_BYTES).map_err(|it| it.to_string())?;
    let (source, problem) = Source::plain(bytes);
    if let Some(problem) = problem {
        return Err(format!("{}: {}", file.display(), problem.cause));
    }
    let line = source.text().trim_end_matches(['\r', '\n']);
    Ok(if line.contains('\n') {
        source.text()
    } else {
        line
    }
    .to_owned())
}

/// A key may hold dots of its own, as `tls.key` does.
fn text_at(value: &Value, key: &str) -> Option<String> {
    match value.get(key) {
        Some(Value::String(text)) => Some(text.clone()),
        Some(Value::Number(number)) => Some(number.to_string()),
        _ => (value.as_object()?.iter())
            .find_map(|(name, below)| text_at(below, key.strip_prefix(name)?.strip_prefix('.')?)),
    }
}

fn redact(text: &str, values: &SecretValues) -> String {
    // A shorter line of a longer value, such as a brace, gives nothing away and is everywhere.
    const SHORTEST_LINE: usize = 8;
    let mut forms = Vec::new();
    for value in values.values().map(|it| it.expose()) {
        let quoted = Value::from(value).to_string();
        let escaped = quoted.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        let lines = value
            .lines()
            .map(str::trim)
            .filter(|it| it.len() >= SHORTEST_LINE);
        forms.extend(lines.chain(escaped).chain([value]).map(str::to_owned));
        forms.push(BASE64_STANDARD.encode(value));
    }
    forms.sort_by_key(|form| Reverse(form.len()));
    forms
        .iter()
        .fold(text.to_owned(), |text, form| text.replace(form, "[hidden]"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_hidden_as_it_is_quoted_encoded_or_line_by_line() {
        let values = [("a", "p\"w"), ("b", "first line\nsecond line")];
        let values = values
            .map(|(name, it)| (name.to_owned(), it.to_owned().into()))
            .into();
        let said = r#"p"w, "p\"w", cCJ3, near second line"#;
        assert_eq!(
            redact(said, &values),
            r#"[hidden], "[hidden]", [hidden], near [hidden]"#
        );
    }

    #[test]
    fn only_a_single_line_loses_its_line_break() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (saved, value) in [("\u{feff}pw \r\n", "pw "), ("a\nb\n", "a\nb\n")] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(text_of(file.path()).unwrap(), value);
        }
    }

    #[test]
    fn a_key_leads_through_mappings_and_may_hold_dots() {
        let plain = json!({"data": {"tls.key": "k", "pin": 12}});
        assert_eq!(text_at(&plain, "data.tls.key").unwrap(), "k");
        assert_eq!(text_at(&plain, "data.pin").unwrap(), "12");
        assert_eq!(text_at(&plain, "data"), None);
    }
}
