use keelwright_model::{Attachments, Cluster, Problem, Source};

use crate::pipeline::{empty_lock, render};
use crate::{Target, repository_file, yaml_files};

/// Larger clusters are only read: rendering them takes long and reaches no other code.
const MOST_NODES_RENDERED: usize = 12;

/// The cluster file, through planning to its rendered files.
pub const CLUSTER_FILE: Target = Target {
    name: "cluster_file",
    read,
    seeds,
};

fn read(bytes: &[u8]) -> bool {
    let source = Source::new(bytes);
    let cluster = match source.cluster() {
        Ok(cluster) => cluster,
        Err(problems) => {
            assert_located(&source, &problems.0);
            return false;
        }
    };
    assert_located(&source, cluster.warnings());
    let written = serde_json::to_string(cluster.spec()).unwrap();
    if written.is_ascii() {
        assert_eq!(
            Cluster::from_yaml(&written).unwrap().nodes().len(),
            cluster.nodes().len()
        );
    }
    if cluster.nodes().len() <= MOST_NODES_RENDERED
        && let Err(problems) = render(&cluster, &empty_lock(), &Attachments::new())
    {
        assert_located(&source, &problems);
    }
    true
}

fn assert_located(source: &Source, problems: &[Problem]) {
    for problem in problems {
        let place = source.locate(problem);
        assert!(source.text().get(place.span.clone()).is_some(), "{problem}");
        if let Some((start, line)) = source.line(&place) {
            assert!(place.span.start >= start && place.span.end <= start + line.len() + 2);
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let fixture = repository_file("tests/fixtures/version-1/k3s/cluster.yaml");
    let folders = ["examples", "tests/input/clusters"];
    folders
        .into_iter()
        .flat_map(yaml_files)
        .chain([fixture])
        .collect()
}
