//! Writing files where there were none: all of them, or none.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};

/// Adds the patterns that the folder's `.gitignore` lacks.
pub(super) fn ignore<'a>(folder: &Path, patterns: impl Iterator<Item = &'a str>) -> Result {
    let path = folder.join(".gitignore");
    let append = || -> io::Result<()> {
        let mut file = OpenOptions::new().create(true).append(true).open(&path)?;
        let present = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
        let missing =
            patterns.filter(|pattern| !present.lines().any(|line| line.trim() == *pattern));
        let lines: String = missing.map(|pattern| format!("{pattern}\n")).collect();
        let needs_break = !lines.is_empty() && !present.is_empty() && !present.ends_with('\n');
        write!(file, "{}{lines}", if needs_break { "\n" } else { "" })
    };
    append().map_err(Failure::writing(&path))
}

/// Files and folders that are removed again unless they are kept, so that a failure leaves nothing.
#[derive(Default)]
pub(super) struct NewFiles {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl NewFiles {
    pub(super) fn create(&mut self, path: &Path, text: &str, is_secret: bool) -> Result {
        let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        let missing: Vec<&Path> = path.ancestors().skip(1).take_while(is_missing).collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir_all(folder).map_err(Failure::writing(folder))?;
            self.folders.push(folder.to_owned());
        }
        let mode = if is_secret { 0o600 } else { 0o666 };
        let opened = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(path);
        let mut file = opened.map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => Failure::Exists(path.to_owned()),
            _ => Failure::writing(path)(cause),
        })?;
        self.files.push(path.to_owned());
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
            .map_err(Failure::writing(path))
    }

    pub(super) fn keep(mut self) -> Vec<String> {
        self.folders.clear();
        self.files
            .drain(..)
            .map(|path| path.display().to_string())
            .collect()
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        for file in &self.files {
            fs::remove_file(file).ok();
        }
        for folder in self.folders.iter().rev() {
            fs::remove_dir(folder).ok();
        }
    }
}
