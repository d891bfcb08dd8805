//! Keeps the machines on disk.
//!
//! Each step appends one line with the rows that it changed, so a step is stored whole or not at
//! all, and costs no more in a large cluster than in a small one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::cluster::Cluster;
use super::guest::Guest;
use super::kube::Stored;
use super::state::{Site, State, Volume};
use super::table::Changes;
use super::watch::Finding;

const FILE_NAME: &str = "journal.jsonl";

#[derive(Debug)]
pub(super) struct Journal(File);

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    site: Option<Cow<'a, Site>>,
    guests: Changes<'a, Guest>,
    volumes: Changes<'a, Volume>,
    clusters: Changes<'a, Cluster>,
    objects: BTreeMap<String, Changes<'a, Stored>>,
    findings: Changes<'a, Finding>,
}

impl Journal {
    /// Reads the journal in `dir` and starts it anew with one line that holds everything.
    pub(super) fn open(dir: &Path) -> io::Result<(Self, State)> {
        fs::create_dir_all(dir)?;
        let path = dir.join(FILE_NAME);
        let stored = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        let mut state = State::default();
        let lines = stored.split_inclusive(|byte| *byte == b'\n');
        for line in lines.filter(|line| line.ends_with(b"\n")) {
            replay(&mut state, serde_json::from_slice(line)?);
        }
        state
            .objects
            .retain(|id, _| state.clusters.get(id).is_some());

        let mut fresh = NamedTempFile::new_in(dir)?;
        fresh.write_all(&line(&mut state, true)?)?;
        Ok((Self(fresh.persist(path)?), state))
    }

    pub(super) fn commit(&mut self, state: &mut State) -> io::Result<()> {
        self.0.write_all(&line(state, false)?)
    }
}

fn line(state: &mut State, all: bool) -> io::Result<Vec<u8>> {
    let site_changed = std::mem::take(&mut state.site_changed);
    let stores = state.objects.iter_mut();
    let entry = Entry {
        site: (all || site_changed).then_some(Cow::Borrowed(&state.site)),
        guests: state.guests.take_changes(all),
        volumes: state.volumes.take_changes(all),
        clusters: state.clusters.take_changes(all),
        objects: stores
            .map(|(id, store)| (id.clone(), store.table.take_changes(all)))
            .collect(),
        findings: state.findings.take_changes(all),
    };
    let mut line = serde_json::to_vec(&entry)?;
    line.push(b'\n');
    Ok(line)
}

fn replay(state: &mut State, entry: Entry<'_>) {
    if let Some(site) = entry.site {
        state.site = site.into_owned();
    }
    state.guests.replay(entry.guests);
    state.volumes.replay(entry.volumes);
    state.clusters.replay(entry.clusters);
    state.findings.replay(entry.findings);
    for (id, changes) in entry.objects {
        state.objects.entry(id).or_default().table.replay(changes);
    }
}
