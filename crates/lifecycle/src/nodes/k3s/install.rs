//! The k3s program on a node: downloaded there, verified, and only then put in place.

use keelwright_model::{Architecture, K3s};
use keelwright_render::k3s::{BINARY, Download};

use super::Phase;
use super::service::{unit, unit_file};
use crate::nodes::download::fetch;
use crate::nodes::marker::Marker;
use crate::reach::Host;
use crate::reach::Machine;
use crate::{Error, Refusal, Result};

/// The names under which the one program is also its tools.
const TOOLS: [&str; 3] = [
    "/usr/local/bin/kubectl",
    "/usr/local/bin/crictl",
    "/usr/local/bin/ctr",
];

pub(super) async fn version(host: &Host) -> Result<Option<String>> {
    let output = host.attempt(&[BINARY, "--version"]).await?;
    // `k3s version v1.34.10+k3s1 (0123abcd)`
    Ok(output
        .text()
        .split_whitespace()
        .nth(2)
        .filter(|_| output.succeeded())
        .map(str::to_owned))
}

pub(super) async fn binary(settings: &K3s, node: &Machine, host: &Host) -> Result<()> {
    if version(host).await? == Some(settings.version.to_string()) {
        return Ok(());
    }
    let download = Download::of(settings, architecture(node, host).await?);
    let list = fetch(host, &[&download.checksums_url]).await?;
    let Some(expected) = checksum(&list, download.binary_name) else {
        return Err(Error::unexpected(
            &download.checksums_url,
            format!("it has no checksum for {}", download.binary_name),
        ));
    };
    let partial = format!("{BINARY}.partial");
    fetch(host, &["-o", &partial, &download.binary_url]).await?;
    if host
        .digests(&[&partial])
        .await?
        .get(&partial)
        .map(String::as_str)
        != Some(expected)
    {
        host.run(&["rm", "-f", &partial]).await?;
        let (machine, url) = (node.name.clone(), download.binary_url);
        return Err(Refusal::ChecksumMismatch { machine, url }.into());
    }
    host.run_all(
        &[
            &["chmod", "0755", &partial],
            &["mv", "-f", &partial, BINARY],
        ],
        &[],
    )
    .await?;
    for tool in TOOLS {
        if !host.holds(&["test", "-e", tool]).await? {
            host.run(&["ln", "-sf", BINARY, tool]).await?;
        }
    }
    Ok(())
}

/// Ends with a reboot, the one sure way to be rid of containers, their mounts and their links.
pub(super) async fn remove(node: &Machine, host: &Host) -> Result<()> {
    host.attempt(&["systemctl", "kill", "--kill-who=all", unit(node)])
        .await?;
    // Not /var/lib/kubelet: volumes may still be mounted below it, and `rm` would empty them.
    let state = [
        "/etc/rancher/k3s",
        "/etc/rancher/node",
        "/var/lib/rancher/k3s",
        &unit_file(node),
        Phase::PATH,
    ];
    host.run(&[&["rm", "-rf"][..], &state].concat()).await?;
    match host.run(&["systemctl", "reboot", "--no-block"]).await {
        Ok(_) | Err(Error::Unreachable { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

async fn architecture(node: &Machine, host: &Host) -> Result<Architecture> {
    match host.run(&["uname", "-m"]).await?.trim() {
        "x86_64" => Ok(Architecture::Amd64),
        "aarch64" | "arm64" => Ok(Architecture::Arm64),
        other => Err(Refusal::UnsupportedProcessor {
            machine: node.name.clone(),
            processor: other.to_owned(),
        }
        .into()),
    }
}

fn checksum<'a>(list: &'a str, file: &str) -> Option<&'a str> {
    list.lines()
        .filter_map(|line| line.split_once(' '))
        .find(|(_, name)| name.trim_start_matches([' ', '*']) == file)
        .map(|(sum, _)| sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_that_of_the_exact_name() {
        let list = "aa  k3s-airgap-images-amd64.tar\nbb  k3s\ncc *k3s-arm64\n";
        assert_eq!(
            [
                checksum(list, "k3s"),
                checksum(list, "k3s-arm64"),
                checksum(list, "k3")
            ],
            [Some("bb"), Some("cc"), None]
        );
    }
}
