//! An Ansible inventory, grouped by role, pool and tag.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::access::{Login, Logins, SSH_CONFIG};
use crate::{Error, File, Inputs, Result, yaml};

/// The `ssh_config` keywords for which Ansible has a variable of its own.
const OWN_VARIABLES: [&str; 3] = ["HostName", "Port", "User"];

#[derive(Serialize)]
struct Inventory<'a> {
    all: All<'a>,
}

#[derive(Default, Serialize)]
struct All<'a> {
    hosts: BTreeMap<&'a str, Host<'a>>,
    children: BTreeMap<String, Group<'a>>,
}

#[derive(Default, Serialize)]
struct Group<'a> {
    hosts: BTreeMap<&'a str, NoVariables>,
}

#[derive(Serialize)]
struct NoVariables {}

#[derive(Default, Serialize)]
struct Host<'a> {
    ansible_host: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    ansible_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ansible_user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ansible_ssh_common_args: Option<String>,
}

impl<'a> All<'a> {
    /// Ansible wants group names that are valid identifiers.
    fn join(&mut self, group: &str, host: &'a str) {
        let name = group.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        self.children
            .entry(name)
            .or_default()
            .hosts
            .insert(host, NoVariables {});
    }
}

pub(super) fn inventory(inputs: Inputs<'_>, directory: &str) -> Result<File> {
    let logins = Logins::of(inputs, directory)?;
    let mut all = All::default();
    for node in inputs.cluster.nodes() {
        // A node without SSH is still listed, for plays that run on the operator's machine.
        all.hosts.insert(
            &node.name,
            Host {
                ansible_host: inputs.address(&node.name)?.to_string(),
                ..Host::default()
            },
        );
        all.join(
            if node.is_control_plane() {
                "control_plane"
            } else {
                "workers"
            },
            &node.name,
        );
        all.join(&format!("pool_{}", node.pool), &node.name);
        for tag in &node.tags {
            all.join(&format!("tag_{tag}"), &node.name);
        }
    }
    for login in logins.all() {
        all.hosts.insert(&login.name, host(login, directory)?);
    }
    if let Some(bastion) = &logins.bastion {
        all.join("bastion", &bastion.name);
    }
    Ok(
        File::public("inventory.yaml", yaml::document(&Inventory { all })?)
            .provisional_if(logins.is_provisional()),
    )
}

/// `ssh_config` tells ssh how to reach the jump host. The host's own block does not match, because
/// Ansible calls it by address, so its options are repeated.
fn host<'a>(login: &'a Login, directory: &str) -> Result<Host<'a>> {
    let mut words = vec![
        "-F".to_owned(),
        format!("{}/{SSH_CONFIG}", directory.trim_end_matches('/')),
    ];
    for (key, value) in login.ssh_options()? {
        if !OWN_VARIABLES.contains(&key) {
            words.extend(["-o".to_owned(), format!("{key}={value}")]);
        }
    }
    let arguments = shlex::try_join(words.iter().map(String::as_str)).map_err(Error::encoding)?;
    // Ansible would evaluate these as a template.
    if ["{{", "{%", "{#"]
        .iter()
        .any(|opening| arguments.contains(opening))
    {
        return Err(Error::Unquotable {
            text: arguments,
            place: "an Ansible inventory",
        });
    }
    Ok(Host {
        ansible_host: login.host_or_placeholder(),
        ansible_port: Some(login.port),
        ansible_user: Some(&login.user),
        ansible_ssh_common_args: Some(arguments),
    })
}
