//! The crate as its users see it.

#![cfg(test)]

mod hostile;
mod problems;
mod reading;
mod releases;
mod resolving;
mod starting;

use keelwright_model::{Cluster, Problem, Source};

const HETZNER: &str = "\
version: 1
name: shop
provider: {hetzner: {location: nbg1}}
distribution: {k3s: {version: v1.34.10+k3s1}}
access: {allow: [203.0.113.0/24]}
pools:
  - name: control
    role: controlPlane
    count: 1
    machine: {type: cx23}
";

const PROXMOX: &str = "\
version: 1
name: lab
provider: {proxmox: {endpoint: 'https://pve1.example.com:8006', location: pve1}}
distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3}}
network: {cidr: 192.168.10.0/24, gateway: 192.168.10.1}
pools:
  - name: control
    role: controlPlane
    count: 1
";

#[track_caller]
fn valid(text: &str) -> Cluster {
    Cluster::from_yaml(text).unwrap_or_else(|problems| panic!("{problems}"))
}

/// Every error and warning as `line:column problem`.
fn findings(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let source = Source::new(bytes);
    let problems = match source.cluster() {
        Ok(cluster) => cluster.warnings().to_vec(),
        Err(problems) => problems.0,
    };
    let show = |problem: &Problem| {
        let at = source.locate(problem);
        format!("{}:{} {problem}", at.line, at.column)
    };
    problems.iter().map(show).collect()
}

#[track_caller]
fn assert_one_finding(bytes: impl AsRef<[u8]>, expected: &str) {
    let found = findings(bytes);
    assert!(
        matches!(&found[..], [only] if only.contains(expected)),
        "wanted {expected:?}, found {found:#?}"
    );
}
