//! Whatever the world, and wherever a run is killed, planning again converges and does no harm.

use fastrand::Rng;
use keelwright_planner::*;

use crate::generate::case;
use crate::operator::{Operator, PlanMutation};

const WORLDS: u64 = 10_000;

/// Sees one world through, and then each state in which a kill could have left it.
fn check(seed: u64, mutation: PlanMutation, audits: bool) -> Result<(), String> {
    let case = case(seed);
    let mut operator = Operator {
        rng: Rng::with_seed(seed),
        mutation,
        audits,
        cuts: Some(Vec::new()),
    };
    let see_through = |operator: &mut Operator, mut cluster, cut: usize| {
        let seen = operator.see_through(&mut cluster, &case.intent);
        let seen = seen.and_then(|interventions| match interventions {
            1.. if case.is_plain => Err("one run was not enough".to_owned()),
            _ => Ok(()),
        });
        seen.map_err(|fault| format!("seed {seed}, cut after {cut} steps: {fault}"))
    };
    see_through(&mut operator, case.cluster.clone(), 0)?;
    let mut cuts = operator.cuts.take().into_iter().flatten().zip(1..);
    cuts.try_for_each(|(cluster, cut)| see_through(&mut operator, cluster, cut))
}

#[test]
fn every_world_converges_from_every_cut_with_a_clean_audit() {
    let half = |parity| {
        let seeds = (0..WORLDS).filter(|seed| seed % 2 == parity);
        Vec::from_iter(seeds.filter_map(|seed| check(seed, |_| {}, true).err()))
    };
    let faults = std::thread::scope(|scope| {
        let odd = scope.spawn(|| half(1));
        [half(0), odd.join().unwrap()].concat()
    });
    assert!(
        faults.is_empty(),
        "{} faults:\n{}",
        faults.len(),
        faults[..faults.len().min(12)].join("\n")
    );
}

fn skip(plan: &mut Plan, operation: &Operation) {
    for step in plan
        .steps
        .iter_mut()
        .filter(|it| it.operation == *operation)
    {
        step.operation = Operation::UpdateComponents;
    }
}

/// Each fault is caught twice over: by the audit, and with that switched off, by the model.
#[test]
fn a_broken_planner_is_caught() {
    let faults: [(PlanMutation, &str, &str); 5] = [
        (
            |plan| skip(plan, &Operation::Drain),
            "stops with pods",
            "stopped with pods",
        ),
        (
            |plan| skip(plan, &Operation::LeaveEtcd),
            "may still count on it",
            "as a member of etcd",
        ),
        (
            |plan| {
                let restarts = plan
                    .steps
                    .iter_mut()
                    .filter(|it| it.stage == Stage::ControlPlane);
                for step in restarts.filter(|it| matches!(it.operation, Operation::Reconfigure(_)))
                {
                    (step.after, step.gates) = (Vec::new(), Vec::new());
                }
            },
            "may cost etcd its quorum",
            "cost the quorum",
        ),
        (
            |plan| {
                let joins = plan
                    .steps
                    .iter_mut()
                    .filter(|it| it.stage == Stage::ControlPlane);
                for step in joins.filter(|it| it.operation == Operation::Join) {
                    step.operation = Operation::Found;
                }
            },
            "would found a second cluster",
            "founded a second cluster",
        ),
        (
            |plan| {
                for step in plan
                    .steps
                    .iter_mut()
                    .filter(|it| it.stage == Stage::Workers)
                {
                    if matches!(step.operation, Operation::Reconfigure(_)) {
                        (step.after, step.gates) = (Vec::new(), Vec::new());
                    }
                }
            },
            "more of its pool",
            "overdrew its pool",
        ),
    ];
    for (mutation, by_the_audit, by_the_model) in faults {
        for (audits, expected) in [(true, by_the_audit), (false, by_the_model)] {
            let mut faults = (0..WORLDS).filter_map(|seed| check(seed, mutation, audits).err());
            assert!(faults.any(|fault| fault.contains(expected)), "{expected}");
        }
    }
}

#[test]
fn a_world_that_was_written_out_gives_the_same_plan() {
    for seed in 0..200 {
        let mut case = case(seed);
        let world = case.cluster.observe(&case.intent);
        let read: World = serde_json::from_str(&serde_json::to_string(&world).unwrap()).unwrap();
        assert_eq!(plan(&read, &case.intent), plan(&world, &case.intent));
    }
}
