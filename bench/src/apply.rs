//! The first `apply` on each simulated cloud, against the least time that its steps allow.

use std::io::{self, Write};
use std::time::Duration;

use crate::Result;
use crate::case::{CONTROL_PLANES, Case, Provider};
use crate::fleet::Distribution;
use crate::rehearsal::{Delays, Rehearsal, side_by_side};
use crate::requests::limited;
use crate::table::{Row, time};

const FEW: u32 = 12;
const MANY: u32 = 500;
const MOST_OVER_FLOOR: f64 = 1.15;
const HETZNERS_REQUESTS_AN_HOUR: usize = 3600;
/// How long a simulated Proxmox storage is locked for each new disk.
const ALLOCATION: Duration = Duration::from_secs(4);

pub(crate) fn measure(speed: u32) -> Result<Vec<Row>> {
    let mut cases = Vec::new();
    for distribution in [
        Distribution::K3s,
        Distribution::Kubeadm,
        Distribution::Talos,
    ] {
        cases.extend(Provider::CLOUDS.map(|provider| Case {
            provider,
            distribution,
            nodes: FEW,
        }));
    }
    side_by_side(cases, async |case| Ok(timed(case, speed).await?.0))
}

pub(crate) fn measure_large(speed: u32) -> Result<Vec<Row>> {
    let rows = side_by_side([Case::k3s(Provider::Hetzner, MANY)], async |case| {
        let (row, requests) = timed(case, speed).await?;
        Ok([
            row,
            limited(
                "The same: requests".to_owned(),
                requests,
                HETZNERS_REQUESTS_AN_HOUR,
            ),
        ])
    })?;
    Ok(rows.into_iter().flatten().collect())
}

/// Also gives the number of requests. A miss writes its profile to stderr: when each change was made.
async fn timed(case: Case, speed: u32) -> Result<(Row, usize)> {
    let rehearsal = Rehearsal::open(case, delays(case.provider), speed).await?;
    let cost = rehearsal.apply().await?;
    let (took, floor) = (cost.time, floor(case));
    rehearsal.idle_plan().await?;
    let ratio = took.div_duration_f64(floor);
    if ratio > MOST_OVER_FLOOR {
        let mut profile = io::stderr().lock();
        for (when, change) in cost.timeline {
            writeln!(profile, "{case} {:6.1} s  {change}", when.as_secs_f64())?;
        }
    }
    let row = Row {
        case: format!("`apply`, {case}"),
        measured: time(took),
        baseline: format!("{}, the floor", time(floor)),
        result: format!("{ratio:.2}×"),
        target: format!("at most {MOST_OVER_FLOOR}×"),
        held: ratio <= MOST_OVER_FLOOR,
    };
    Ok((row, cost.requests))
}

fn delays(provider: Provider) -> Delays {
    Delays {
        operation: Duration::from_secs(if provider == Provider::Azure { 20 } else { 10 }),
        start: Duration::from_secs(30),
    }
}

/// The longest chain of steps that need one another, if each began the moment that it could.
/// It follows from the delays alone, and allows nothing for polling, requests, computing or the hold.
fn floor(case: Case) -> Duration {
    let Delays { operation, start } = delays(case.provider);
    let (first_on, last_on) = match case.provider {
        // For the image: server, rescue system, power on, boot, snapshot. Then as below, the
        // firewall having been made meanwhile.
        Provider::Hetzner if case.distribution == Distribution::Talos => {
            (operation * 7 + start, operation * 7 + start)
        }
        // Firewall, server, attach at the planned address, power on. A network is made at once.
        Provider::Hetzner => (operation * 4, operation * 4),
        // Download the image, import it, grow the disk, start. Disks are allocated in turn.
        Provider::Proxmox => (operation * 4, operation * 4 + ALLOCATION * (case.nodes - 1)),
        // Security group, network with its subnets, internal load balancer, machine.
        Provider::Azure => (operation * 4, operation * 4),
        Provider::Existing => (Duration::ZERO, Duration::ZERO),
    };
    let (founded, all_booted) = (first_on + start + start, last_on + start);
    // etcd admits one member at a time. Workers join together, and need only the first.
    let control_plane = founded + start * (CONTROL_PLANES - 1);
    let workers = founded.max(all_booted) + start;
    control_plane.max(workers)
}
