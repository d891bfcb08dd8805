//! How many API requests a large `apply` and an idle `plan` make.

use std::time::Duration;

use crate::Result;
use crate::case::{Case, Provider};
use crate::rehearsal::{Delays, Rehearsal, side_by_side};
use crate::table::Row;

const SERVERS: u32 = 90;
const MOST_TO_APPLY: usize = 600;
const MOST_TO_PLAN: usize = 20;
/// Slow enough for polls to come as often as they would in real time.
const SPEED: u32 = 10;
const FEW_AND_MANY: [u32; 2] = [5, 40];

pub(crate) fn measure() -> Result<Vec<Row>> {
    let mut rows = hetzner()?;
    for cloud in Provider::CLOUDS {
        rows.push(idle_growth(cloud)?);
    }
    Ok(rows)
}

fn hetzner() -> Result<Vec<Row>> {
    let costs = side_by_side([(10, 30), (90, 90)], async |(operation, start)| {
        let delays = Delays {
            operation: Duration::from_secs(operation),
            start: Duration::from_secs(start),
        };
        let rehearsal =
            Rehearsal::open(Case::k3s(Provider::Hetzner, SERVERS), delays, SPEED).await?;
        let case = format!(
            "`apply`, {SERVERS} servers, simulated Hetzner, {operation} s an action and {start} s a boot"
        );
        let row = limited(case, rehearsal.apply().await?.requests, MOST_TO_APPLY);
        Ok((row, rehearsal.idle_plan().await?.requests))
    })?;
    let (mut rows, plans): (Vec<_>, Vec<_>) = costs.into_iter().unzip();
    let case = format!("Idle `plan`, {SERVERS} servers, simulated Hetzner");
    rows.push(limited(
        case,
        plans.into_iter().max().unwrap_or_default(),
        MOST_TO_PLAN,
    ));
    Ok(rows)
}

pub(crate) fn limited(case: String, requests: usize, most: usize) -> Row {
    Row {
        case,
        measured: format!("{requests} requests"),
        baseline: String::new(),
        result: String::new(),
        target: format!("at most {most}"),
        held: requests <= most,
    }
}

/// A plan that lists by kind grows only by further pages.
fn idle_growth(cloud: Provider) -> Result<Row> {
    let counts = side_by_side(FEW_AND_MANY, async |nodes| {
        let rehearsal = Rehearsal::open(Case::k3s(cloud, nodes), Delays::default(), 100).await?;
        rehearsal.apply().await?;
        Ok(rehearsal.idle_plan().await?.requests as f64)
    })?;
    let ([few, many], &[for_few, for_many]) = (FEW_AND_MANY, counts.as_slice()) else {
        return Err("a case was not run".into());
    };
    let per_node = (for_many - for_few) / f64::from(many - few);
    let (target, held) = match cloud {
        Provider::Proxmox => ("at most 1: no call lists VMs' settings", per_node <= 1.0),
        _ => ("pages only: at most 0.2", per_node <= 0.2),
    };
    Ok(Row {
        case: format!("Idle `plan`, {many} nodes, simulated {cloud:?}"),
        measured: format!("{for_many} requests"),
        baseline: format!("{for_few} for {few}"),
        result: format!("{per_node:.2} more per node"),
        target: target.to_owned(),
        held,
    })
}
