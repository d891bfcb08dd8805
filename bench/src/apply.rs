//! The first `apply` on each simulated cloud, against the least time that its steps allow.

use std::io::{self, Write};
use std::time::Duration;

use crate::Result;
use crate::rehearsal::{CONTROL_PLANES, Cloud, Delays, Rehearsal, side_by_side};
use crate::table::{Row, time};

const NODES: u32 = 12;
const MOST_OVER_FLOOR: f64 = 1.15;
/// How long a simulated Proxmox storage is locked for each new disk.
const ALLOCATION: Duration = Duration::from_secs(4);

/// A miss writes its profile to stderr: when each change was made.
pub(crate) fn measure(speed: u32) -> Result<Vec<Row>> {
    side_by_side(Cloud::ALL, async |cloud| {
        let rehearsal = Rehearsal::open(cloud, NODES, delays(cloud), speed).await?;
        let cost = rehearsal.apply().await?;
        let (took, floor) = (cost.time, floor(cloud));
        rehearsal.idle_plan().await?;
        let ratio = took.div_duration_f64(floor);
        if ratio > MOST_OVER_FLOOR {
            let mut profile = io::stderr().lock();
            for (when, change) in cost.timeline {
                writeln!(profile, "{cloud:?} {:6.1} s  {change}", when.as_secs_f64())?;
            }
        }
        Ok(Row {
            case: format!("`apply`, {NODES} nodes, simulated {cloud:?}"),
            measured: time(took),
            baseline: format!("{}, the floor", time(floor)),
            result: format!("{ratio:.2}×"),
            target: format!("at most {MOST_OVER_FLOOR}×"),
            held: ratio <= MOST_OVER_FLOOR,
        })
    })
}

fn delays(cloud: Cloud) -> Delays {
    Delays {
        operation: Duration::from_secs(if cloud == Cloud::Azure { 20 } else { 10 }),
        start: Duration::from_secs(30),
    }
}

/// The longest chain of steps that need one another, if each began the moment that it could.
/// It follows from the delays alone, and allows nothing for polling, requests or computing.
fn floor(cloud: Cloud) -> Duration {
    let Delays { operation, start } = delays(cloud);
    let (first_on, last_on) = match cloud {
        // Firewall, server, attach at the planned address, power on. The network is made at once.
        Cloud::Hetzner => (operation * 4, operation * 4),
        // Download the image, import it, grow the disk, start. Disks are allocated in turn.
        Cloud::Proxmox => (operation * 4, operation * 4 + ALLOCATION * (NODES - 1)),
        // Security group, network with its subnets, internal load balancer, machine.
        Cloud::Azure => (operation * 4, operation * 4),
    };
    let (founded, all_booted) = (first_on + start + start, last_on + start);
    // etcd admits one member at a time. Workers join together, and need only the first.
    let control_plane = founded + start * (CONTROL_PLANES - 1);
    let workers = founded.max(all_booted) + start;
    control_plane.max(workers)
}
