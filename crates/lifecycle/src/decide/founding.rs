//! A cluster is founded once.

use super::Sighting;
use crate::{Error, Result};

/// The control plane to found the cluster on, or `None` if the cluster exists.
///
/// `control_planes` has every one that has or had a machine, those of the cluster file first.
/// `founded` is the record that a cluster existed, from the lock or from a joined worker.
pub(crate) fn founder<'a>(
    control_planes: &[(&'a str, &Sighting)],
    founded: bool,
) -> Result<Option<&'a str>> {
    let find = |test: fn(&Sighting) -> bool| {
        control_planes
            .iter()
            .find(|(_, sighting)| test(sighting))
            .map(|(name, _)| *name)
    };
    if find(Sighting::has_joined).is_some() {
        return Ok(None);
    }
    if let Some((name, Sighting::Silent(why))) = control_planes
        .iter()
        .find(|(_, sighting)| matches!(sighting, Sighting::Silent(_)))
    {
        return Err(Error::refused(
            format!("no control plane is known to run, and {name} does not answer ({why})"),
            "check that it runs and that `access.allow` holds your address; nothing is founded while it might hold etcd data",
        ));
    }
    if let Some(name) = find(|sighting| sighting.state().is_some_and(|state| state.founding)) {
        return Ok(Some(name));
    }
    if let Some(name) = find(|sighting| sighting.state().is_some_and(|state| state.holds_etcd)) {
        return Err(Error::refused(
            format!("{name} holds the etcd data of a cluster that does not run"),
            "run `keelwright restore` with a backup, or `keelwright destroy` to start afresh",
        ));
    }
    if founded {
        return Err(quorum_lost("every control plane is gone"));
    }
    Ok(control_planes.first().map(|(name, _)| *name))
}

pub(crate) fn quorum_lost(evidence: &str) -> Error {
    Error::refused(
        format!("etcd has lost its quorum: {evidence}"),
        "bring the lost control planes back, or run `keelwright restore` with a backup",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distribution::NodeState;

    fn seen(change: fn(&mut NodeState)) -> Sighting {
        let mut state = NodeState::default();
        change(&mut state);
        Sighting::Seen(state)
    }

    fn decide(a: &Sighting, b: &Sighting, founded: bool) -> Result<Option<&'static str>, String> {
        founder(&[("a", a), ("b", b)], founded).map_err(|error| error.to_string())
    }

    #[test]
    fn the_first_of_blank_control_planes_founds() {
        assert_eq!(
            decide(&Sighting::Absent, &seen(|_| {}), false),
            Ok(Some("a"))
        );
    }

    #[test]
    fn a_rebuilt_first_control_plane_joins() {
        assert_eq!(
            decide(&seen(|_| {}), &seen(|s| s.joined = true), false),
            Ok(None)
        );
    }

    #[test]
    fn an_interrupted_founding_goes_on_where_it_began() {
        let begun = seen(|s| (s.founding, s.holds_etcd) = (true, true));
        assert_eq!(decide(&seen(|_| {}), &begun, false), Ok(Some("b")));
    }

    #[test]
    fn nothing_is_founded_beside_data_silence_or_a_record() {
        let blank = seen(|_| {});
        assert!(
            decide(&blank, &seen(|s| s.holds_etcd = true), false)
                .unwrap_err()
                .contains("b holds the etcd data")
        );
        assert!(
            decide(&blank, &Sighting::Silent("x".into()), false)
                .unwrap_err()
                .contains("b does not answer")
        );
        assert!(
            decide(&blank, &Sighting::Absent, true)
                .unwrap_err()
                .contains("keelwright restore")
        );
    }
}
