//! A provider whose cloud is a folder: each node becomes a file that holds its address.

#![expect(clippy::print_stdout, reason = "an example shows its results")]

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use keelwright_model::Cluster;
use keelwright_netplan::{ClusterId, Lock, Observed};
use keelwright_providers::{
    Blueprint, BootData, Context, Engine, Error, Found, Goal, Graph, Guests, Hold, Inventory,
    Needs, Pace, Provider, Resource, Result, async_trait, kind,
};

const CLUSTER: &str = "
version: 1
name: paper
provider: {hetzner: {location: nbg1}}
distribution: {k3s: {version: v1.37.1+k3s1}}
access: {allow: [203.0.113.0/24]}
pools: [{name: main, role: controlPlane, count: 3, machine: {type: cx23}}]
";

struct Folder(PathBuf);

#[derive(Clone, serde::Serialize)]
struct Machine {
    address: String,
}

fn failed(error: io::Error) -> Error {
    Error::permanent(error.to_string())
}

#[async_trait]
impl Resource for Machine {
    type Provider = Folder;
    type Output = PathBuf;
    const KIND: &'static str = kind::MACHINE;

    /// The cluster's id is the ownership mark, and here the file's extension.
    async fn create(&self, cx: &Context<'_, Folder>) -> Result<PathBuf> {
        let path = cx
            .provider()
            .0
            .join(format!("{}.{}", cx.name(), cx.owner().id));
        fs::write(&path, &self.address).map_err(failed)?;
        Ok(path)
    }

    async fn update(&self, _: &Found<Self>, cx: &Context<'_, Folder>) -> Result<PathBuf> {
        self.create(cx).await
    }

    async fn delete(found: &Found<Self>, _: &Context<'_, Folder>) -> Result<()> {
        fs::remove_file(&found.output).map_err(failed)
    }
}

#[async_trait]
impl Provider for Folder {
    async fn inventory(&self, blueprint: &Blueprint) -> Result<Inventory> {
        let (mut inventory, mark) = (Inventory::default(), format!(".{}", blueprint.owner().id));
        for entry in fs::read_dir(&self.0).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(&mark) {
                let address = fs::read_to_string(entry.path()).map_err(failed)?;
                inventory
                    .add(name, Machine { address }, entry.path())
                    .machine(name);
            }
        }
        Ok(inventory)
    }

    fn graph(&self, blueprint: &Blueprint, _: &Inventory) -> Result<Graph> {
        let mut graph = Graph::default();
        for node in blueprint.cluster.nodes() {
            let address = blueprint.lock.addresses.node(&node.name).first();
            let address = address.map(ToString::to_string).unwrap_or_default();
            graph
                .add(&node.name, Machine { address })
                .machine(&node.name);
        }
        Ok(graph)
    }

    // A temporary folder has one operator, so there is no hold to keep.
    async fn read_hold(&self, _: &Blueprint) -> Result<Option<Hold>> {
        Ok(None)
    }

    async fn place_hold(&self, _: &Blueprint, _: &Hold) -> Result<()> {
        Ok(())
    }

    async fn clear_hold(&self, _: &Blueprint) -> Result<()> {
        Ok(())
    }

    fn requests(&self) -> u64 {
        0
    }
}

/// Files do not boot.
struct NoGuests;

#[async_trait]
impl Guests for NoGuests {
    async fn boot_data(&self, _: &str, _: &Observed) -> Result<BootData> {
        Ok(BootData::default())
    }

    async fn await_way_out(&self, _: &Observed) -> Result<()> {
        Ok(())
    }

    async fn run_in_rescue(&self, _: IpAddr, _: &str) -> Result<()> {
        Err(Error::permanent("a file has no rescue system"))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = Cluster::from_yaml(CLUSTER)?;
    let lock = keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([7; 8])))?;
    let blueprint = Blueprint::new(cluster, lock, Needs::default());
    let folder = tempfile::tempdir()?;
    let engine = Engine::new(Arc::new(Folder(folder.path().to_owned())), Pace::REAL);

    for (title, goal) in [
        ("apply", Goal::APPLY),
        ("apply again", Goal::APPLY),
        ("destroy", Goal::DESTROY),
    ] {
        println!("{title}:");
        let mut survey = engine.survey(blueprint.clone(), goal).await?;
        for change in engine.apply(&mut survey, |_| true, &NoGuests).await? {
            println!("  {} {}", change.action, change.key());
        }
    }
    Ok(())
}
