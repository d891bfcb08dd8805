//! Keeps the machines on disk.
//!
//! Each step appends one line with the rows that it changed, so a step is stored whole or not at
//! all, and costs no more in a large cluster than in a small one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::cluster::Cluster;
use super::guest::Guest;
use super::kube::Stored;
use super::state::{Site, State, Volume};

use super::watch::Finding;
use crate::store;
use crate::table::{self, Changes, Revision};

const FILE_NAME: &str = "journal.jsonl";

/// It starts anew once it is this many times as long as at its start, and this many bytes more.
const MOST_GROWTH: (usize, usize) = (4, 16 << 20);

#[derive(Debug)]
pub(super) struct Journal {
    dir: PathBuf,
    file: File,
    stored: Revision,
    /// How many more bytes it takes.
    room: usize,
}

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
        let mut state = State::default();
        store::read_lines(&dir.join(FILE_NAME), |entry| replay(&mut state, entry))?;
        state
            .objects
            .retain(|id, _| state.clusters.get(id).is_some());

        Ok((Self::start(dir, &mut state)?, state))
    }

    fn start(dir: &Path, state: &mut State) -> io::Result<Self> {
        let (mut fresh, everything) = (NamedTempFile::new_in(dir)?, line(state, 0)?);
        fresh.write_all(&everything)?;
        Ok(Self {
            dir: dir.to_owned(),
            file: fresh.persist(dir.join(FILE_NAME))?,
            stored: table::present(),
            room: everything.len() * MOST_GROWTH.0 + MOST_GROWTH.1,
        })
    }

    pub(super) fn commit(&mut self, state: &mut State) -> io::Result<()> {
        let line = line(state, self.stored)?;
        self.file.write_all(&line)?;
        (self.stored, self.room) = (table::present(), self.room.saturating_sub(line.len()));
        if self.room == 0 {
            *self = Self::start(&self.dir, state)?;
        }
        Ok(())
    }
}

fn line(state: &mut State, since: Revision) -> io::Result<Vec<u8>> {
    let site_changed = std::mem::take(&mut state.site_changed);
    let stores = state.objects.iter();
    let entry = Entry {
        site: (since == 0 || site_changed).then_some(Cow::Borrowed(&state.site)),
        guests: state.guests.changes(since),
        volumes: state.volumes.changes(since),
        clusters: state.clusters.changes(since),
        objects: stores
            .map(|(id, store)| (id.clone(), store.table.changes(since)))
            .collect(),
        findings: state.findings.changes(since),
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
