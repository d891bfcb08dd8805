//! Serves the sandbox in `./sandbox` to any client, until Ctrl-C.

use std::io::Write;

use keelwright_sandbox::{Options, Sandbox};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sandbox = Sandbox::open("sandbox", Options::default()).await?;
    let mut out = std::io::stdout();
    writeln!(
        out,
        "export HCLOUD_ENDPOINT={}",
        sandbox.endpoints().hetzner
    )?;
    for (name, value) in sandbox.variables() {
        writeln!(out, "export {name}={}", shlex::try_quote(&value)?)?;
    }
    tokio::signal::ctrl_c().await?;
    for resource in sandbox.resources().await? {
        writeln!(out, "# {} {}", resource.kind, resource.name)?;
    }
    Ok(())
}
