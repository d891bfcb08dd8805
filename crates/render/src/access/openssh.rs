//! OpenSSH's `ssh_config` and `known_hosts`.

use super::logins::{Login, Logins};
use crate::{Error, Result};

/// There is no `Host *`, so that the file is safe to `Include` in another.
pub(super) fn config(logins: &Logins) -> Result<String> {
    let blocks = logins.all().map(|login| {
        let options = login
            .ssh_options()?
            .into_iter()
            .map(|(key, value)| format!("  {key} {value}\n"));
        Ok(format!(
            "Host {}\n{}",
            word(&login.name)?,
            options.collect::<String>()
        ))
    });
    Ok(blocks.collect::<Result<Vec<_>>>()?.join("\n"))
}

/// Keys are listed by name, because private addresses repeat from cluster to cluster.
pub(super) fn known_hosts(logins: &Logins) -> String {
    let lines = logins.all().flat_map(|login| {
        login.host_keys.iter().map(|key| {
            let type_and_key: Vec<&str> = key.split_whitespace().take(2).collect();
            format!("{} {}\n", login.name, type_and_key.join(" "))
        })
    });
    lines.collect()
}

impl Login {
    /// The keywords that reach this machine, with their values quoted as OpenSSH reads them.
    pub(crate) fn ssh_options(&self) -> Result<Vec<(&'static str, String)>> {
        let mut options = vec![
            ("HostName", word(&self.host_or_placeholder())?),
            ("Port", self.port.to_string()),
            ("User", word(&self.user)?),
        ];
        if let Some(jump) = &self.jump {
            options.push(("ProxyJump", word(jump)?));
        }
        if let Some(path) = &self.identity_file {
            options.extend([
                ("IdentityFile", word(path)?),
                ("IdentitiesOnly", "yes".to_owned()),
            ]);
        }
        if let Some(path) = &self.known_hosts_file {
            options.push(("UserKnownHostsFile", word(path)?));
        }
        if !self.host_keys.is_empty() {
            options.extend([
                ("HostKeyAlias", word(&self.name)?),
                ("CheckHostIP", "no".to_owned()),
            ]);
        }
        options.push(("StrictHostKeyChecking", "yes".to_owned()));
        Ok(options)
    }
}

/// One argument. OpenSSH has no escape for a line end or for `${`, which it expands.
fn word(text: &str) -> Result<String> {
    if text.contains(char::is_control) || text.contains("${") {
        return Err(Error::Unquotable {
            text: text.to_owned(),
            place: "ssh_config",
        });
    }
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_./:@~+".contains(character);
    if !text.is_empty() && text.chars().all(is_plain) {
        return Ok(text.to_owned());
    }
    Ok(format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    ))
}

#[cfg(test)]
mod tests {
    use super::word;

    #[test]
    fn a_path_is_quoted_escaped_or_refused() {
        assert_eq!(word("/out/known_hosts").unwrap(), "/out/known_hosts");
        assert_eq!(
            word(r#"/my "new" 100%\x"#).unwrap(),
            r#""/my \"new\" 100%%\\x""#
        );
        assert!(word("/out\nProxyCommand true").is_err());
        assert!(word("/${HOME}").is_err());
    }
}
