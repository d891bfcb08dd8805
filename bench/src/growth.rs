//! How time and memory grow from 500 nodes to 5,000.

use std::process::Command;

use crate::fleet::{Checkout, Distribution, Fleet};
use crate::process::{elapsed, medians, output, peak_memory};
use crate::table::{Row, time};
use crate::{Programs, Result};

const SMALL: usize = 500;
const LARGE: usize = 5_000;
pub(crate) const MOST_GROWTH: f64 = 12.0;
pub(crate) const MOST_MEBIBYTES: f64 = 256.0;
const ROUNDS: usize = 5;

pub(crate) fn measure(programs: &Programs) -> Result<Vec<Row>> {
    let checkout = |distribution, nodes| {
        Fleet {
            distribution,
            nodes,
        }
        .checkout()
    };
    let (small, large) = (
        checkout(Distribution::Talos, SMALL)?,
        checkout(Distribution::Talos, LARGE)?,
    );
    output(&mut small.addresses(programs))?;
    output(&mut large.addresses(programs))?;
    let mut rows = Vec::from(growth("`addresses`", [small, large], |checkout| {
        Ok(checkout.addresses(programs))
    })?);
    for distribution in [
        Distribution::Talos,
        Distribution::K3s,
        Distribution::Kubeadm,
    ] {
        let case = format!("`render`, {}", distribution.name());
        let rendered = |nodes| checkout(distribution, nodes)?.with_secrets(programs);
        rows.extend(growth(
            &case,
            [rendered(SMALL)?, rendered(LARGE)?],
            |checkout| checkout.render_anew(programs),
        )?);
    }
    Ok(rows)
}

/// A row for time and one for memory.
fn growth(
    case: &str,
    [small, large]: [Checkout; 2],
    command: impl Fn(&Checkout) -> Result<Command>,
) -> Result<[Row; 2]> {
    let timed = |checkout| elapsed(&mut command(checkout)?);
    let [quick, slow] = medians(ROUNDS, [&|| timed(&small), &|| timed(&large)])?;
    let (light, heavy) = (
        peak_memory(&command(&small)?)?,
        peak_memory(&command(&large)?)?,
    );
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
