//! `addresses` against OpenTofu computing the same list with `cidrsubnet` and `cidrhost`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fleet::{self, Distribution, Fleet};
use crate::process::{elapsed, medians, output};
use crate::table::Row;
use crate::{Programs, Result};

const FLEET: Fleet = Fleet {
    distribution: Distribution::Talos,
    nodes: 5_000,
};
const TIMES_FASTER: f64 = 20.0;
const ROUNDS: usize = 51;

pub(crate) fn measure(programs: &Programs) -> Result<Vec<Row>> {
    let (locked, module) = (FLEET.checkout()?, Module::write(programs)?);
    let ours = nodes_of_report(&output(&mut locked.addresses(programs))?)?;
    if ours.len() != FLEET.nodes || ours != module.nodes()? {
        return Err("Keelwright and OpenTofu computed different lists".into());
    }
    let [first, again, tofu] = medians(
        ROUNDS,
        [
            &|| elapsed(&mut FLEET.checkout()?.addresses(programs)),
            &|| elapsed(&mut locked.addresses(programs)),
            &|| elapsed(&mut Module::write(programs)?.apply()),
        ],
    )?;
    let row = |case, ours| Row::faster(case, ours, ("OpenTofu", tofu), TIMES_FASTER);
    Ok(vec![
        row(
            "`addresses`, 5,000 nodes in 100 pools, writing the lock",
            first,
        ),
        row("`addresses`, the same, reading the lock", again),
    ])
}

/// The nodes in the form of the module's output.
fn nodes_of_report(report: &[u8]) -> Result<Vec<Value>> {
    let report: Value = serde_json::from_slice(report)?;
    let nodes = report["nodes"].as_array().into_iter().flatten();
    Ok(nodes
        .map(|node| json!({"name": node["name"], "address": node["addresses"][0]}))
        .collect())
}

/// A folder with the baseline's module and its variables. It has no provider, and needs no `init`.
struct Module<'a> {
    programs: &'a Programs,
    folder: TempDir,
}

impl<'a> Module<'a> {
    fn write(programs: &'a Programs) -> Result<Self> {
        let pools: Vec<Value> = FLEET
            .pools()
            .map(|(name, count)| json!({"name": name, "count": count}))
            .collect();
        let variables = json!({"cluster": fleet::NAME, "network": fleet::NETWORK, "pools": pools});
        let folder = TempDir::new()?;
        fs::write(
            folder.path().join("main.tf"),
            include_str!("../addresses.tf"),
        )?;
        fs::write(
            folder.path().join("terraform.tfvars.json"),
            variables.to_string(),
        )?;
        Ok(Self { programs, folder })
    }

    fn apply(&self) -> Command {
        self.tofu(&["apply", "-auto-approve", "-json"])
    }

    fn nodes(&self) -> Result<Vec<Value>> {
        output(&mut self.apply())?;
        Ok(serde_json::from_slice(&output(
            &mut self.tofu(&["output", "-json", "nodes"]),
        )?)?)
    }

    fn tofu(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.programs.tool("tofu"));
        command.current_dir(&self.folder).args(arguments);
        command
    }
}
