//! Machines that are already running. There is no API, and nothing to create or delete.

mod check;

use async_trait::async_trait;

pub(crate) use self::check::check;
use crate::{Blueprint, Graph, Hold, Inventory, Provider, Result};

pub(crate) struct Existing;

#[async_trait]
impl Provider for Existing {
    async fn inventory(&self, _blueprint: &Blueprint) -> Result<Inventory> {
        Ok(Inventory::default())
    }

    fn graph(&self, _blueprint: &Blueprint, _inventory: &Inventory) -> Result<Graph> {
        Ok(Graph::default())
    }

    // With no cloud there is nowhere to keep a hold that another checkout would see.
    async fn read_hold(&self, _blueprint: &Blueprint) -> Result<Option<Hold>> {
        Ok(None)
    }

    async fn place_hold(&self, _blueprint: &Blueprint, _hold: &Hold) -> Result<()> {
        Ok(())
    }

    async fn clear_hold(&self, _blueprint: &Blueprint) -> Result<()> {
        Ok(())
    }

    fn requests(&self) -> u64 {
        0
    }
}
