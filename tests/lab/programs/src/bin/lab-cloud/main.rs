//! The sandbox's Hetzner API, with lab machines behind it. `tests/lab/run` starts it.
//!
//! Once it serves, `$LAB/cloud.json` holds the variables that point a client at it.

mod backend;
mod balancer;
mod health;
mod machine;
mod network;

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs, io};

use keelwright_sandbox::{Options, Sandbox};
use tokio::process::Command;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let lab = PathBuf::from(env::var_os("LAB").ok_or("this works only inside the lab")?);
    network::start_router().await?;

    let mut options = Options::default();
    options.backend = Some(Arc::new(backend::Lab::new(lab.join("machines"))));
    let sandbox = Sandbox::open(lab.join("cloud"), options).await?;

    let mut variables = sandbox.variables();
    variables.insert(
        "HCLOUD_ENDPOINT".into(),
        sandbox.endpoints().hetzner.to_string(),
    );
    fs::write(lab.join("cloud.tmp"), serde_json::to_vec(&variables)?)?;
    fs::rename(lab.join("cloud.tmp"), lab.join("cloud.json"))?;
    std::future::pending().await
}

/// Runs a command whose words hold no spaces.
async fn run(line: &str) -> io::Result<()> {
    let mut words = line.split_whitespace();
    let status = Command::new(words.next().unwrap_or_default())
        .args(words)
        .status()
        .await?;
    if status.success() {
        Ok(())
    } else {
        Err(io::Error::other(format!("`{line}` failed: {status}")))
    }
}
