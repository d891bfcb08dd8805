//! Prints a new secrets bundle, as `talosctl gen secrets` would.

use std::io::Write;
use std::time::SystemTime;

use keelwright_pki::{Profile, Secrets};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let secrets = Secrets::generate(Profile::Talos, SystemTime::now())?;
    std::io::stdout().write_all(secrets.talos()?.to_bundle()?.expose().as_bytes())?;
    Ok(())
}
