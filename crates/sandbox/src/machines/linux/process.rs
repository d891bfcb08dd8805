//! What a running program has: a user, arguments, streams and a view of the files.

use std::collections::BTreeMap;

use super::files::{Content, Entry, Files, normalise, parent_of, relative_to};
use super::{Linux, ROOT, disks, home_of, programs};
use crate::machines::guest::Guest;
use crate::machines::state::State;

const NULL_DEVICE: &str = "/dev/null";

pub(in crate::machines) struct Process<'a> {
    pub(in crate::machines) state: &'a mut State,
    /// The id of the machine.
    pub(in crate::machines) id: &'a str,
    pub(super) user: String,
    pub(super) directory: String,
    pub(in crate::machines) variables: BTreeMap<String, String>,
    /// What is left to read.
    pub(super) stdin: Vec<u8>,
    pub(in crate::machines) stdout: Vec<u8>,
    pub(super) stderr: String,
    /// Whether systemd started it, so that it may stay running.
    pub(in crate::machines) is_service: bool,
    /// How many more programs it may start, which ends loops and recursion.
    pub(super) fuel: u32,
    pub(super) depth: u32,
}

/// A non-zero exit status, and what the program says about it.
#[derive(Debug)]
pub(in crate::machines) struct Failure {
    pub(super) status: u8,
    pub(super) message: String,
}

pub(in crate::machines) type Exit<T = ()> = Result<T, Failure>;

impl Failure {
    pub(in crate::machines) fn with_status(status: u8, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub(super) fn silent(status: u8) -> Self {
        Self::with_status(status, "")
    }

    pub(in crate::machines) fn unsupported(words: &[String]) -> Self {
        Self::with_status(
            127,
            format!("the sandbox does not simulate `{}`", words.join(" ")),
        )
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::with_status(1, message)
    }
}

impl From<&str> for Failure {
    fn from(message: &str) -> Self {
        Self::with_status(1, message)
    }
}

/// A command line, split the way that getopt does it.
#[derive(Default)]
pub(in crate::machines) struct Arguments<'a> {
    pub(in crate::machines) options: Vec<(String, &'a str)>,
    pub(in crate::machines) operands: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    /// `valued` names the options that take a value, without their dashes.
    pub(in crate::machines) fn parse(words: &'a [String], valued: &[&str]) -> Self {
        let mut parsed = Self::default();
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            if word == "--" {
                parsed.operands.extend(words.by_ref());
            } else if let Some(long) = word.strip_prefix("--") {
                let (name, value) = match long.split_once('=') {
                    Some(pair) => pair,
                    None if valued.contains(&long) => (long, words.next().unwrap_or_default()),
                    None => (long, ""),
                };
                parsed.options.push((name.to_owned(), value));
            } else if let Some(letters) =
                word.strip_prefix('-').filter(|letters| !letters.is_empty())
            {
                let mut letters = letters.chars();
                while let Some(name) = letters.next().map(String::from) {
                    if valued.contains(&name.as_str()) {
                        let attached = Some(letters.as_str()).filter(|rest| !rest.is_empty());
                        parsed
                            .options
                            .push((name, attached.or_else(|| words.next()).unwrap_or_default()));
                        break;
                    }
                    parsed.options.push((name, ""));
                }
            } else {
                parsed.operands.push(word);
            }
        }
        parsed
    }

    /// The last value of an option that goes by any of these names.
    pub(in crate::machines) fn value(&self, names: &[&str]) -> Option<&'a str> {
        self.options
            .iter()
            .rev()
            .find(|(name, _)| names.contains(&name.as_str()))
            .map(|(_, value)| *value)
    }

    pub(in crate::machines) fn has(&self, names: &[&str]) -> bool {
        self.value(names).is_some()
    }
}

impl<'a> Process<'a> {
    pub(in crate::machines) fn new(state: &'a mut State, id: &'a str, user: &str) -> Self {
        Self {
            state,
            id,
            user: user.to_owned(),
            directory: home_of(user),
            variables: BTreeMap::from([("HOME".to_owned(), home_of(user))]),
            stdin: Vec::new(),
            stdout: Vec::new(),
            stderr: String::new(),
            is_service: false,
            fuel: 5000,
            depth: 0,
        }
    }

    pub(in crate::machines) fn guest(&self) -> Exit<&Guest> {
        self.state
            .guests
            .get(self.id)
            .ok_or_else(|| "the machine is gone".into())
    }

    pub(in crate::machines) fn linux(&self) -> Exit<&Linux> {
        self.state
            .linux(self.id)
            .ok_or_else(|| "the machine is gone".into())
    }

    /// The system, which only root may change.
    pub(in crate::machines) fn linux_mut(&mut self) -> Exit<&mut Linux> {
        self.require_root()?;
        self.state
            .linux_mut(self.id)
            .ok_or_else(|| "the machine is gone".into())
    }

    pub(in crate::machines) fn require_root(&self) -> Exit {
        if self.user == ROOT {
            Ok(())
        } else {
            Err("Permission denied".into())
        }
    }

    pub(in crate::machines) fn print_line(&mut self, line: impl AsRef<str>) {
        self.stdout.extend_from_slice(line.as_ref().as_bytes());
        self.stdout.push(b'\n');
    }

    /// Runs a program and returns whether it succeeded.
    pub(in crate::machines) fn run_quietly(&mut self, words: &[&str]) -> bool {
        let words: Vec<String> = words.iter().map(|word| (*word).to_owned()).collect();
        programs::run(self, &words) == 0
    }

    pub(super) fn absolute(&self, path: &str) -> String {
        normalise(&self.directory, path)
    }

    /// The disk that is mounted above a path, and the path on that disk.
    fn mount_of(&self, path: &str) -> Option<(String, String)> {
        let mounts = self.linux().ok()?.kernel.mounts.iter().rev();
        mounts
            .filter_map(|(point, disk)| Some((disk, relative_to(path, point)?)))
            .find(|(_, rest)| !rest.is_empty())
            .map(|(disk, rest)| (disk.clone(), rest.to_owned()))
    }

    fn files(&self, path: &str) -> Option<(&Files, String)> {
        let path = self.absolute(path);
        match self.mount_of(&path) {
            Some((disk, path)) => Some((&self.state.volumes.get(&disk)?.files, path)),
            None => Some((&self.linux().ok()?.files, path)),
        }
    }

    /// The file system that holds a path and the path on it, if the user may write there.
    pub(super) fn files_mut(&mut self, path: &str) -> Exit<(&mut Files, String)> {
        let path = self.absolute(path);
        let own = [home_of(&self.user), "/tmp".to_owned()];
        if self.user != ROOT && !own.iter().any(|base| relative_to(&path, base).is_some()) {
            return Err(format!("{path}: Permission denied").into());
        }
        let found = match self.mount_of(&path) {
            Some((disk, path)) => self
                .state
                .volumes
                .get_mut(&disk)
                .map(|volume| (&mut volume.files, path)),
            None => self
                .state
                .linux_mut(self.id)
                .map(|linux| (&mut linux.files, path)),
        };
        found.ok_or_else(|| "Input/output error".into())
    }

    /// What is at a path, which may be a symbolic link.
    pub(super) fn raw_entry(&self, path: &str) -> Option<&Entry> {
        let (files, path) = self.files(path)?;
        files.get(&path)
    }

    /// What is at a path, or at the end of its symbolic link.
    pub(super) fn entry(&self, path: &str) -> Option<&Entry> {
        match self.raw_entry(path)? {
            Entry {
                content: Content::Link(target),
                ..
            } => self.raw_entry(&normalise(parent_of(path), target)),
            entry => Some(entry),
        }
    }

    pub(super) fn is_directory(&self, path: &str) -> bool {
        self.absolute(path) == "/" || self.entry(path).is_some_and(Entry::is_directory)
    }

    pub(super) fn names_in(&self, directory: &str) -> Vec<String> {
        let inside = self.files(&format!("{directory}/*"));
        inside
            .map(|(files, path)| files.names_in(parent_of(&path)))
            .unwrap_or_default()
    }

    pub(in crate::machines) fn read(&mut self, path: &str) -> Exit<Vec<u8>> {
        match path {
            "-" | "/dev/stdin" => return Ok(std::mem::take(&mut self.stdin)),
            NULL_DEVICE => return Ok(Vec::new()),
            "/proc/sys/kernel/random/boot_id" => {
                return Ok(format!("{}\n", self.guest()?.boot_id).into());
            }
            _ => {}
        }
        let entry = self
            .entry(path)
            .ok_or_else(|| format!("{path}: No such file or directory"))?;
        if self.user != ROOT && entry.owner != self.user && entry.mode & 0o004 == 0 {
            return Err(format!("{path}: Permission denied").into());
        }
        Ok(entry
            .bytes()
            .ok_or_else(|| format!("{path}: Is a directory"))?
            .into_owned())
    }

    pub(in crate::machines) fn read_text(&mut self, path: &str) -> Exit<String> {
        Ok(String::from_utf8_lossy(&self.read(path)?).into_owned())
    }

    /// Fills a file, which keeps its mode and owner if it exists.
    pub(in crate::machines) fn write(&mut self, path: &str, bytes: &[u8]) -> Exit {
        if path == NULL_DEVICE {
            return Ok(());
        }
        if path.starts_with("/dev/") {
            return disks::write_device(self, path, bytes);
        }
        if let Some(key) = path.strip_prefix("/proc/sys/") {
            let value = String::from_utf8_lossy(bytes).trim().to_owned();
            self.linux_mut()?
                .kernel
                .sysctls
                .insert(key.replace('/', "."), value);
            return Ok(());
        }
        let content = Content::of(bytes);
        let entry = match self.raw_entry(path) {
            Some(old) => Entry {
                content,
                ..old.clone()
            },
            None => Entry {
                content,
                mode: 0o644,
                owner: self.user.clone(),
            },
        };
        self.place(path, entry)
    }

    /// Puts an entry into a directory that exists.
    pub(super) fn place(&mut self, path: &str, entry: Entry) -> Exit {
        if !self.is_directory(parent_of(&self.absolute(path))) {
            return Err(format!("{path}: No such file or directory").into());
        }
        match self.raw_entry(path) {
            Some(old) if *old == entry => {}
            Some(old) if old.is_directory() && !entry.is_directory() => {
                return Err(format!("{path}: Is a directory").into());
            }
            _ => {
                let (files, path) = self.files_mut(path)?;
                files.insert(&path, entry);
            }
        }
        Ok(())
    }

    pub(in crate::machines) fn make_directories(&mut self, path: &str) -> Exit {
        if !self.is_directory(path) {
            let (files, path) = self.files_mut(path)?;
            files.make_directories(&path);
        }
        Ok(())
    }
}
