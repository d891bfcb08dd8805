//! The back end whose machines are simulated in this process.

use std::io;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use super::{Backend, Stream, World};

/// Simulated machines.
#[derive(Clone, Debug)]
pub struct Simulated;

impl Simulated {
    /// Opens the machines kept in `dir`. A boot or a service start takes `delay`.
    pub fn open(dir: &Path, _delay: Duration) -> io::Result<Self> {
        std::fs::create_dir_all(dir)?;
        Ok(Self)
    }
}

#[async_trait]
impl Backend for Simulated {
    async fn reconcile(&self, _world: &World) -> io::Result<()> {
        Ok(())
    }

    async fn connect(&self, _host: &str, _port: u16) -> io::Result<Box<dyn Stream>> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}
