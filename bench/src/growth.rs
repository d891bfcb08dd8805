//! How time and memory grow from 500 nodes to 5,000.

use std::process::Command;

use crate::fleet::{Checkout, Distribution, Fleet};
use crate::process::{elapsed, medians, peak_memory};
use crate::table::{Row, time};
use crate::{Programs, Result};

const SMALL: usize = 500;
const LARGE: usize = 5_000;
const MOST_GROWTH: f64 = 12.0;
const MOST_MEBIBYTES: f64 = 256.0;
const ROUNDS: usize = 5;

pub(crate) fn measure(programs: &Programs) -> Result<Vec<Row>> {
    let addresses = |checkout: &Checkout| checkout.addresses(programs);
    let render = |checkout: &Checkout| checkout.render(programs);
    let mut rows = Vec::from(growth("`addresses`", Distribution::Talos, addresses)?);
    for distribution in [
        Distribution::Talos,
        Distribution::K3s,
        Distribution::Kubeadm,
    ] {
        let case = format!("`render`, {}", distribution.name());
        rows.extend(growth(&case, distribution, render)?);
    }
    Ok(rows)
}

/// A row for time and one for memory. Every run starts from the cluster file alone.
fn growth(
    case: &str,
    distribution: Distribution,
    command: impl Fn(&Checkout) -> Command,
) -> Result<[Row; 2]> {
    let checkout = |nodes| {
        Fleet {
            distribution,
            nodes,
        }
        .checkout()
    };
    let timed = |nodes| elapsed(&mut command(&checkout(nodes)?));
    let weighed = |nodes| peak_memory(&command(&checkout(nodes)?));

    let [quick, slow] = medians(ROUNDS, [&|| timed(SMALL), &|| timed(LARGE)])?;
    let (light, heavy) = (weighed(SMALL)?, weighed(LARGE)?);
    let (slower, heavier) = (slow.div_duration_f64(quick), heavy / light);
    Ok([
        Row {
            case: format!("{case}, 5,000 nodes: time"),
            measured: time(slow),
            baseline: format!("{} for {SMALL}", time(quick)),
            result: format!("{slower:.1}×"),
            target: format!("at most {MOST_GROWTH}×"),
            held: slower <= MOST_GROWTH,
        },
        Row {
            case: format!("{case}, 5,000 nodes: memory"),
            measured: format!("{heavy:.0} MiB"),
            baseline: format!("{light:.0} MiB for {SMALL}"),
            result: format!("{heavier:.1}×"),
            target: format!("at most {MOST_GROWTH}× and {MOST_MEBIBYTES} MiB"),
            held: heavier <= MOST_GROWTH && heavy <= MOST_MEBIBYTES,
        },
    ])
}
