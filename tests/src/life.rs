//! The life that every provider and distribution must get through.

use keelwright_lifecycle::{Action, Intent};

use crate::{Trial, listed};

/// Builds the trial's cluster, has it repair what vanishes, and destroys it with nothing left.
///
/// It asks nothing of a provider beyond its trait. Each resource of the `vanishing` kinds is
/// deleted behind the tool's back, and must show in the plan and come back.
pub async fn whole_life(trial: &Trial, vanishing: &[&str]) {
    let plan = trial.plan().await;
    assert!(
        plan.changes
            .iter()
            .all(|change| change.action != Action::Replace)
    );
    assert_eq!(trial.resources().await, [""; 0], "a plan made something");
    assert!(
        !trial.path("cluster.lock").exists() && !trial.path("cluster.secrets.yaml").exists(),
        "a plan wrote a file"
    );

    trial.apply().await;
    trial.assert_healthy().await;
    let (built, addresses) = (trial.resources().await, trial.addresses());

    let lock = std::fs::read(trial.path("cluster.lock")).unwrap();
    assert_eq!(trial.succeed(Intent::apply()).await.changes, []);
    assert_eq!(
        std::fs::read(trial.path("cluster.lock")).unwrap(),
        lock,
        "an idle apply changed the lock"
    );

    for kind in vanishing {
        let name = built
            .iter()
            .find_map(|resource| resource.strip_prefix(&format!("{kind} ")))
            .unwrap_or_else(|| panic!("no {kind} in {built:?}"));
        trial.lose(kind, name).await;
        let planned = listed(&trial.plan().await.changes);
        assert!(
            planned.contains(&format!("create {kind} {name}")),
            "{planned:?}"
        );
        trial.apply().await;
        trial.assert_healthy().await;
        assert_eq!(
            (trial.resources().await, trial.addresses()),
            (built.clone(), addresses.clone())
        );
    }

    let is_volume = |resource: &String| resource.starts_with("volume ");
    trial.succeed(Intent::destroy()).await;
    let left = trial.resources().await;
    assert_eq!(
        Vec::from_iter(left.iter().filter(|it| is_volume(it))),
        Vec::from_iter(built.iter().filter(|it| is_volume(it))),
        "a volume was lost"
    );
    trial
        .succeed(Intent::destroy().deleting_volumes(true))
        .await;
    assert_eq!(trial.resources().await, [""; 0]);
    assert_eq!(trial.succeed(Intent::destroy()).await.changes, []);
}
