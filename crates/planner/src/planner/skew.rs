//! Versions go up, one minor at a time.

use crate::{Cause, Drift, Node, Refusal};
use keelwright_model::releases::k3s_intermediate_version;

/// Refuses to take a node to a version that it cannot reach where it stands.
pub(super) fn check(node: &Node) -> Result<(), Refusal> {
    let has_etcd = node.is_control_plane();
    for (drift, from, to) in versions(node) {
        let (running, wanted) = drift.values.clone().unwrap_or_default();
        let (node, field) = (node.name.clone(), drift.field.clone());
        let ([major, minor, _], [wanted_major, wanted_minor, _]) = (from, to);
        if to < from {
            return Err(Refusal::Downgrade {
                node,
                field,
                running,
                wanted,
            });
        }
        if wanted_major != major || wanted_minor - minor > 1 {
            return Err(Refusal::SkipsMinor {
                node,
                field,
                running,
                wanted,
                next: format!("v{major}.{}", u64::from(minor) + 1),
            });
        }
        if let Some(next) = intermediate_version(&running, &wanted).filter(|_| has_etcd) {
            return Err(Refusal::SkipsEtcdRelease {
                node,
                field,
                running,
                next,
            });
        }
    }
    Ok(())
}

fn intermediate_version(from: &str, to: &str) -> Option<String> {
    let from = from.contains("+k3s").then(|| from.parse().ok())??;
    Some(k3s_intermediate_version(&from, &to.parse().ok()?)?.to_string())
}

/// Whether it runs a later version than the file names.
pub(super) fn is_ahead(node: &Node) -> bool {
    versions(node).any(|(_, from, to)| to < from)
}

fn versions(node: &Node) -> impl Iterator<Item = (&Drift, [u32; 3], [u32; 3])> {
    node.drift().iter().filter_map(|drift| {
        let is_version = matches!(drift.cause, Cause::Kubernetes | Cause::Image);
        let (from, to) = drift.values.as_ref().filter(|_| is_version)?;
        Some((drift, numbers(from)?, numbers(to)?))
    })
}

/// Suffixes such as `+k3s1` are not compared.
fn numbers(version: &str) -> Option<[u32; 3]> {
    let parts = version.trim_start_matches('v').split(['.', '+', '-']);
    let mut parts = parts.map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Effect, NodeState, Observed};

    fn refusal(wanted: &str) -> Option<String> {
        let drift = Drift::new("version", Effect::Restart).caused_by(Cause::Kubernetes);
        let node = Node {
            machine: Observed::Present(NodeState {
                drift: vec![drift.with_values("v1.33.9+k3s1", wanted)],
                ..NodeState::default()
            }),
            ..Node::default()
        };
        check(&node).err().map(|refusal| refusal.to_string())
    }

    #[test]
    fn patches_and_the_next_minor_are_allowed() {
        assert_eq!(
            [refusal("v1.33.9"), refusal("v1.33.10"), refusal("1.34.0")],
            [None, None, None]
        );
    }

    #[test]
    fn downgrades_and_skips_are_refused() {
        assert!(refusal("v1.33.8").unwrap().contains("downgrade"));
        assert!(refusal("v1.35.0").unwrap().contains("a v1.34 release"));
        assert!(refusal("v2.0.0").unwrap().contains("skip"));
    }
}
