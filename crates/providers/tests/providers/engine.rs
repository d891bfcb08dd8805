//! The engine's promises, on a paused clock.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use keelwright_providers::{
    Engine, EngineError, ErrorClass, Goal, Hold, Image, Pace, Ref, ResourceChange, Survey,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::memory::{LIST_LAG, Memory, Part, State};
use crate::support::{RecordingGuests, blueprint, lock, summary};

const CLUSTER: &str = "
version: 1
name: any
provider: {hetzner: {location: nbg1}}
distribution: {k3s: {version: v1.34.10+k3s1}}
access: {allow: [203.0.113.0/24]}
pools: [{name: main, role: controlPlane, count: 1, machine: {type: cx23}}]
";

struct Bench {
    cloud: Arc<Memory>,
    engine: Engine,
}

impl Bench {
    /// Each part with the names of those that it uses.
    fn wanting(parts: &[(&str, &[&str])]) -> Self {
        let cloud = Arc::new(Memory::default());
        for (name, uses) in parts {
            let part = Part {
                uses: uses.iter().copied().map(Ref::new).collect(),
                ..Part::default()
            };
            cloud
                .0
                .lock()
                .unwrap()
                .wanted
                .insert((*name).to_owned(), part);
        }
        Self {
            engine: Engine::new(cloud.clone(), Pace::REAL),
            cloud,
        }
    }

    fn having(parts: &[(&str, &[&str])]) -> Self {
        let bench = Self::wanting(parts);
        let parts = bench.state().wanted.clone();
        bench.state().existing = parts;
        bench
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.cloud.0.lock().unwrap()
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Part)) {
        edit(self.state().wanted.get_mut(name).unwrap());
    }

    fn fail(&self, name: &str, class: ErrorClass, takes_effect: bool, times: usize) {
        self.state()
            .failures
            .insert(name.to_owned(), vec![(class, takes_effect); times].into());
    }

    /// Leaves it out of lists for a while from now.
    fn hide(&self, name: &str, time: Duration) {
        self.state()
            .listed_from
            .insert(name.to_owned(), Instant::now() + time);
    }

    async fn survey(&self, goal: Goal) -> Survey {
        self.engine
            .survey(blueprint(CLUSTER, &lock(1), &Image::Stock), goal)
            .await
            .unwrap()
    }

    async fn apply(&self, goal: Goal) -> Result<Vec<ResourceChange>, EngineError> {
        self.engine
            .apply(
                &mut self.survey(goal).await,
                |_| true,
                &RecordingGuests::default(),
            )
            .await
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_takes_as_long_as_its_longest_chain() {
    let bench = Bench::wanting(&[
        ("net", &[]),
        ("a", &["net"]),
        ("b", &["net"]),
        ("c", &["a"]),
        ("lone", &[]),
    ]);
    let started = Instant::now();
    assert_eq!(bench.apply(Goal::APPLY).await.unwrap().len(), 5);
    assert_eq!(started.elapsed().as_secs(), 30);
    assert!(bench.survey(Goal::APPLY).await.changes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn those_who_share_a_turn_go_one_by_one() {
    let bench = Bench::wanting(&[("a", &[]), ("b", &[]), ("c", &[]), ("other", &[])]);
    for name in ["a", "b", "c"] {
        bench.edit(name, |part| part.turn = Some("network"));
    }
    let started = Instant::now();
    bench.apply(Goal::APPLY).await.unwrap();
    assert_eq!(started.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_plan_names_the_field_and_what_it_takes() {
    let bench = Bench::having(&[("painted", &[]), ("grown", &[])]);
    bench.edit("painted", |part| part.colour = 7);
    bench.edit("grown", |part| part.size = 2);
    let survey = bench.survey(Goal::APPLY).await;
    let told: Vec<_> = survey
        .changes()
        .iter()
        .map(|it| (it.reasons[0].to_string(), it.restarts))
        .collect();
    assert_eq!(
        told,
        [
            ("size: 0 -> 2".to_owned(), true),
            ("colour: 0 -> 7".to_owned(), false)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_replacement_takes_its_users_down_first_and_brings_them_back_last() {
    let bench = Bench::having(&[("card", &[]), ("vm", &["card"])]);
    bench.edit("card", |part| part.place = 1);
    bench.apply(Goal::APPLY).await.unwrap();
    assert_eq!(
        bench.state().calls,
        ["delete vm", "delete card", "create card", "create vm"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_one_that_it_needs_and_that_was_not_chosen() {
    let bench = Bench::wanting(&[("net", &[]), ("vm", &["net"]), ("lone", &[])]);
    let mut survey = bench.survey(Goal::APPLY).await;
    let made = bench
        .engine
        .apply(
            &mut survey,
            |it| it.name != "net",
            &RecordingGuests::default(),
        )
        .await;
    assert_eq!(summary(&made.unwrap()), ["create machine lone"]);
    assert_eq!(
        summary(survey.changes()),
        ["create machine net", "create machine vm"]
    );
}

#[tokio::test(start_paused = true)]
async fn changes_come_in_an_order_in_which_they_can_run_and_name_what_they_need() {
    let bench = Bench::having(&[
        ("a-net", &[]),
        ("b-vm", &["a-net"]),
        ("z-card", &[]),
        ("y-vm", &["z-card"]),
    ]);
    bench.state().wanted.retain(|name, _| name.as_str() > "c");
    bench.edit("z-card", |part| part.place = 1);
    let user = Part {
        uses: vec![Ref::new("d-net")],
        ..Part::default()
    };
    let new = [
        ("c-vm".to_owned(), user),
        ("d-net".to_owned(), Part::default()),
    ];
    bench.state().wanted.extend(new);
    let survey = bench.survey(Goal::APPLY).await;
    let told = survey.changes().iter().map(|change| {
        let after: Vec<_> = change.after.iter().map(|key| key.name.as_str()).collect();
        format!(
            "{} {} after [{}]",
            change.action,
            change.name,
            after.join(" ")
        )
    });
    assert_eq!(
        told.collect::<Vec<_>>(),
        [
            "create d-net after []",
            "create c-vm after [d-net]",
            "replace z-card after [y-vm]",
            "replace y-vm after [z-card]",
            "delete b-vm after []",
            "delete a-net after [b-vm]",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_machine_stays_if_the_image_for_its_replacement_cannot_be_made() {
    let bench = Bench::having(&[("vm", &[])]);
    bench
        .state()
        .wanted
        .insert("image".to_owned(), Part::default());
    bench.edit("vm", |part| part.uses = vec![Ref::new("image")]);
    bench.fail("image", ErrorClass::Permanent, false, 1);
    bench.apply(Goal::APPLY).await.unwrap_err();
    assert_eq!(bench.state().calls, ["create image"]);
    bench.apply(Goal::APPLY).await.unwrap();
    assert_eq!(
        bench.state().calls[1..],
        ["create image", "delete vm", "create vm"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_forced_replacement_happens_once() {
    let bench = Bench::having(&[("vm", &[])]);
    let mut survey = bench.survey(Goal::APPLY).await;
    let machines = ["vm".to_owned()].into();
    (bench.engine)
        .replace_machines(&mut survey, &machines)
        .await
        .unwrap();
    bench
        .engine
        .apply(&mut survey, |_| true, &RecordingGuests::default())
        .await
        .unwrap();
    assert_eq!(bench.state().calls, ["delete vm", "create vm"]);
    assert!(survey.changes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_image_is_made_only_for_something_new() {
    let bench = Bench::wanting(&[
        ("image-used", &[]),
        ("image-idle", &[]),
        ("vm", &["image-used"]),
    ]);
    bench.apply(Goal::APPLY).await.unwrap();
    assert_eq!(bench.state().calls, ["create image-used", "create vm"]);
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_reply_was_lost_is_not_repeated() {
    let bench = Bench::wanting(&[("arrived", &[]), ("lost", &[])]);
    bench.fail("arrived", ErrorClass::Uncertain, true, 1);
    bench.fail("lost", ErrorClass::Uncertain, false, 1);
    bench.apply(Goal::APPLY).await.unwrap();
    bench.state().calls.sort();
    assert_eq!(
        bench.state().calls,
        ["create arrived", "create lost", "create lost"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_is_tried_once_and_starts_nothing_new() {
    let bench = Bench::wanting(&[("net", &[]), ("vm", &["net"])]);
    bench.fail("net", ErrorClass::Permanent, false, 9);
    let error = bench.apply(Goal::APPLY).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot create machine net: the cloud said no"
    );
    assert_eq!(bench.state().calls, ["create net"]);
}

#[tokio::test(start_paused = true)]
async fn retries_and_waits_come_to_an_end() {
    let bench = Bench::wanting(&[("vm", &[])]);
    bench.fail("vm", ErrorClass::Capacity, false, 99);
    bench.apply(Goal::APPLY).await.unwrap_err();
    assert_eq!(bench.state().calls.len(), 5);

    let error = Bench::wanting(&[("stuck", &[])])
        .apply(Goal::APPLY)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("gave up waiting"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn cancellation_lets_running_work_end_and_a_rerun_finishes() {
    let mut bench = Bench::wanting(&[("net", &[]), ("vm", &["net"])]);
    let (token, patient) = (CancellationToken::new(), bench.engine.clone());
    bench.engine = patient.clone().cancelled_by(token.clone());
    let interrupt = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        token.cancel();
    };
    let (result, ()) = tokio::join!(bench.apply(Goal::APPLY), interrupt);
    assert!(matches!(result, Err(EngineError::Cancelled)));
    assert_eq!(bench.state().calls, ["create net"]);

    bench.engine = patient;
    assert_eq!(
        summary(&bench.apply(Goal::APPLY).await.unwrap()),
        ["create machine vm"]
    );
}

#[tokio::test(start_paused = true)]
async fn destroy_goes_in_reverse_and_keeps_data_unless_asked() {
    let bench = Bench::having(&[
        ("net", &[]),
        ("card", &["net"]),
        ("vm", &["card"]),
        ("disk", &[]),
    ]);
    bench.state().wanted.clear();
    bench.apply(Goal::DESTROY).await.unwrap();
    assert_eq!(
        bench.state().calls,
        ["delete vm", "delete card", "delete net"]
    );
    assert_eq!(bench.survey(Goal::DESTROY).await.kept()[0].name, "disk");

    let deleted = bench
        .apply(Goal::DESTROY.deleting_volumes(true))
        .await
        .unwrap();
    assert!(deleted[0].loses_data && bench.state().existing.is_empty());
}

#[tokio::test(start_paused = true)]
async fn clashes_and_loss_of_data_are_refused_before_any_write() {
    let bench = Bench::having(&[("disk", &[])]);
    bench.edit("disk", |part| part.place = 1);
    bench
        .state()
        .wanted
        .extend(["taken", "free"].map(|name| (name.to_owned(), Part::default())));
    bench.state().foreign.push("taken".to_owned());
    let error = bench.apply(Goal::APPLY).await.unwrap_err().to_string();
    assert!(
        error.contains("machine taken: the name is held by a neighbour"),
        "{error}"
    );
    assert!(
        error.contains("volume disk: place: 0 -> 1 loses its data"),
        "{error}"
    );
    assert!(bench.state().calls.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_cycle_is_reported_instead_of_waited_for() {
    let bench = Bench::wanting(&[("hen", &["egg"]), ("egg", &["hen"])]);
    assert!(
        matches!(bench.apply(Goal::APPLY).await, Err(EngineError::Cycle(keys)) if keys.len() == 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_destroy_goes_on_until_a_fresh_list_shows_nothing_new() {
    let bench = Bench::having(&[("new", &[]), ("newer", &[]), ("disk", &[])]);
    bench.hide("new", LIST_LAG);
    bench.hide("disk", LIST_LAG);
    bench.hide("newer", LIST_LAG + Duration::from_secs(10));
    let mut survey = bench.survey(Goal::DESTROY).await;
    assert_eq!(survey.changes(), []);

    let made = (bench.engine)
        .apply(&mut survey, |_| true, &RecordingGuests::default())
        .await;
    assert_eq!(made.unwrap().len(), 2);
    assert_eq!(bench.state().calls, ["delete new", "delete newer"]);
    assert_eq!(survey.kept()[0].name, "disk");
}

#[tokio::test(start_paused = true)]
async fn what_is_still_listed_after_its_deletion_does_not_prolong_a_destroy() {
    let bench = Bench::having(&[("a", &[])]);
    bench.state().traces.insert("a".into(), Part::default());
    bench.apply(Goal::DESTROY).await.unwrap();
    assert_eq!(bench.state().calls, ["delete a"]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_is_not_listed_yet_is_given_back_all_the_same() {
    let (bench, cluster) = (
        Bench::wanting(&[]),
        blueprint(CLUSTER, &lock(1), &Image::Stock),
    );
    let hold = Hold::new("ada", "laptop", std::time::UNIX_EPOCH);
    bench.hide("hold", LIST_LAG);
    bench.engine.take_hold(&cluster, &hold).await.unwrap();
    bench.engine.release_hold(&cluster, &hold).await.unwrap();
    assert_eq!(bench.state().hold, None);
}
