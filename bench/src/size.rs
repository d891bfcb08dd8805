//! A rehearsal and an idle `plan` by the real program, from 100 nodes to 1,000.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use crate::case::{Case, Provider};
use crate::fleet::{Checkout, Distribution};
use crate::growth::{MOST_GROWTH, MOST_MEBIBYTES};
use crate::process::{elapsed, medians, peak_memory};
use crate::table::{Row, time};
use crate::{Programs, Result};

const SMALL: u32 = 100;
const LARGE: u32 = 1_000;
const LONGEST_REHEARSAL: Duration = Duration::from_secs(60);
/// No faster than the number of nodes.
const MOST_PLAN_GROWTH: f64 = (LARGE / SMALL) as f64;
const ROUNDS: usize = 3;
const CASES: [(Provider, Distribution); 4] = [
    (Provider::Existing, Distribution::K3s),
    (Provider::Proxmox, Distribution::Talos),
    (Provider::Azure, Distribution::Kubeadm),
    (Provider::Hetzner, Distribution::K3s),
];

struct Cost {
    rehearsal: Duration,
    plan: Duration,
    mebibytes: f64,
}

pub(crate) fn measure(programs: &Programs) -> Result<Vec<Row>> {
    let (mut rehearsals, mut plans) = (Vec::new(), Vec::new());
    for (provider, distribution) in CASES {
        let case = |nodes| Case {
            provider,
            distribution,
            nodes,
        };
        let (small, large) = (cost(programs, case(SMALL))?, cost(programs, case(LARGE))?);
        let growth = large.rehearsal.div_duration_f64(small.rehearsal);
        rehearsals.push(Row {
            case: format!("`apply --sandbox`, {}", case(LARGE)),
            measured: time(large.rehearsal),
            baseline: format!("{} for {SMALL}", time(small.rehearsal)),
            result: format!("{growth:.1}×"),
            target: format!("at most {MOST_GROWTH}× and {}", time(LONGEST_REHEARSAL)),
            held: growth <= MOST_GROWTH && large.rehearsal <= LONGEST_REHEARSAL,
        });
        let growth = large.plan.div_duration_f64(small.plan);
        plans.push(Row {
            case: format!("Idle `plan`, {}", case(LARGE)),
            measured: format!("{}, {:.0} MiB", time(large.plan), large.mebibytes),
            baseline: format!(
                "{}, {:.0} MiB for {SMALL}",
                time(small.plan),
                small.mebibytes
            ),
            result: format!("{growth:.1}×"),
            target: format!("at most {MOST_PLAN_GROWTH}× and {MOST_MEBIBYTES} MiB"),
            held: growth <= MOST_PLAN_GROWTH && large.mebibytes <= MOST_MEBIBYTES,
        });
    }
    Ok(rehearsals.into_iter().chain(plans).collect())
}

fn cost(programs: &Programs, case: Case) -> Result<Cost> {
    let checkout = Checkout::of(&case.file())?;
    let rehearsal = elapsed(&mut checkout.command(programs, &["apply", "--sandbox", "--yes"]))?;

    // In a process of its own, so that its memory does not count as the plan's.
    let mut serve = checkout.command(programs, &["sandbox", "serve", "-o", "json"]);
    let mut sandbox = serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let greeting = sandbox
        .stdout
        .take()
        .and_then(|it| BufReader::new(it).lines().next());
    let measure = || {
        greeting.ok_or("the sandbox did not start")??;
        let idle = || checkout.command(programs, &["plan", "--sandbox", "--check"]);
        let [plan] = medians(ROUNDS, [&|| elapsed(&mut idle())])?;
        Ok(Cost {
            rehearsal,
            plan,
            mebibytes: peak_memory(&idle())?,
        })
    };
    let cost = measure();
    sandbox.kill()?;
    sandbox.wait()?;
    cost
}
