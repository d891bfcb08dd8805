//! Working on many nodes at once.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use crate::Result;

/// How many nodes are worked on at once.
const AT_ONCE: usize = 32;

/// Runs all of the jobs, even after one has failed, and returns their results in order.
pub(super) fn each<T, F: Future<Output = Result<T>>>(
    jobs: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>>> {
    let numbered = jobs
        .into_iter()
        .enumerate()
        .map(|(place, job)| async move { (place, Box::pin(job).await) });
    let running = stream::iter(Vec::from_iter(numbered)).buffer_unordered(AT_ONCE);
    async {
        running
            .collect::<BTreeMap<_, _>>()
            .await
            .into_values()
            .collect()
    }
}
