//! `render` against one `talosctl gen config` for each node.

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use crate::fleet::{self, Checkout, Distribution, Fleet};
use crate::process::{elapsed, medians};
use crate::table::{Row, time};
use crate::{Programs, Result};

const NODES: u32 = 1_000;
const FLEET: Fleet = Fleet {
    distribution: Distribution::Talos,
    nodes: NODES as usize,
};
const TIMES_FASTER: f64 = 100.0;
const ROUNDS: usize = 7;
/// talosctl runs for this many nodes in a round, and its time is scaled to all of them.
const SAMPLE: u32 = 10;

pub(crate) fn measure(programs: &Programs) -> Result<Vec<Row>> {
    let rendered = FLEET.checkout()?.with_secrets(programs)?;
    let nodes = rendered.folder.path().join("out/nodes").read_dir()?;
    let configs = nodes
        .flatten()
        .filter(|node| node.path().join("machineconfig.yaml").is_file());
    if configs.count() != FLEET.nodes {
        return Err("`render` did not write a configuration for every node".into());
    }

    let [first, again, sample, start_up] = medians(
        ROUNDS,
        [
            &|| elapsed(&mut FLEET.checkout()?.render(programs)),
            &|| elapsed(&mut rendered.render_anew(programs)?),
            &|| {
                (0..SAMPLE)
                    .map(|node| gen_config(programs, &rendered, node))
                    .sum()
            },
            &|| elapsed(Command::new(programs.tool("talosctl")).args(["version", "--client"])),
        ],
    )?;
    let each = sample / SAMPLE;
    let peer = format!(
        "talosctl, scaled from {} a node (starting it takes {})",
        time(each),
        time(start_up)
    );
    let row = |case, ours| Row::faster(case, ours, (&peer, each * NODES), TIMES_FASTER);
    Ok(vec![
        row("`render`, 1,000 Talos nodes, making the secrets", first),
        row("`render`, the same, reading the secrets", again),
    ])
}

/// One worker's configuration, from the secrets that `render` made.
fn gen_config(programs: &Programs, rendered: &Checkout, node: u32) -> Result<Duration> {
    let name = format!("{}-pool0-{:02}", fleet::NAME, node + 1);
    let hostname = json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "off", "hostname": name});
    let folder = TempDir::new()?;
    elapsed(
        Command::new(programs.tool("talosctl"))
            .args(["gen", "config", fleet::NAME, "https://10.0.0.10:6443"])
            .args(["--talos-version", fleet::TALOS])
            .args(["--kubernetes-version", fleet::KUBERNETES])
            .args(["--with-docs=false", "--with-examples=false"])
            .args(["--config-patch", &hostname.to_string()])
            .arg("--with-secrets")
            .arg(rendered.folder.path().join("out/talsecret.yaml"))
            .args(["--output-types", "worker", "--output"])
            .arg(folder.path().join("machineconfig.yaml")),
    )
}
