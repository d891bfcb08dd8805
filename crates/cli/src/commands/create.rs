//! The commands that write a new cluster file. They never overwrite one.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use keelwright_lifecycle::Project;
use keelwright_model::{DistributionKind, SCHEMA_FILE};
use serde_json::json;

use crate::arguments::{Global, Import, Init};
use crate::failure::{Failure, Result};
use crate::view;

const IGNORED: &[&str] = &["*.secrets.yaml", "*.snapshot"];

pub(super) fn init(global: &Global, arguments: &Init) -> Result {
    let text =
        keelwright_model::starter(&arguments.name, arguments.provider, arguments.distribution)?;
    let folder = global.file.parent().unwrap_or(Path::new(""));
    let mut made = NewFiles::default();
    made.create(&global.file, &text, false)?;
    let schema = folder.join(SCHEMA_FILE);
    if !schema.exists() {
        made.create(
            &schema,
            &format!("{:#}\n", keelwright_model::schema()),
            false,
        )?;
    }
    // The installer's files hold the cluster's keys.
    let assets = (arguments.distribution == DistributionKind::OpenShift).then_some("/assets/");
    ignore(folder, IGNORED.iter().copied().chain(assets))?;
    let summary = format!(
        "Wrote {}. Edit it, then run `keelwright check`.\n",
        global.file.display()
    );
    global.output.print(&json!({"files": made.keep()}), summary)
}

pub(super) fn import(global: &Global, arguments: Import) -> Result {
    let (format, source, folder) = (
        arguments.format,
        arguments.source.clone(),
        arguments.dir.clone(),
    );
    let imported = keelwright_import::import(format, &source, &import_options(arguments))?;
    // Another cluster's lock or secrets would be taken for this one's.
    let beside = [
        "cluster.yaml",
        "cluster.lock",
        "cluster.secrets.yaml",
        "cluster.secrets.yaml.age",
    ];
    if let Some(taken) = beside
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.exists())
    {
        return Err(Failure::Exists(taken));
    }
    let mut made = NewFiles::default();
    for file in &imported.files {
        made.create(&folder.join(&file.path), &file.text, file.secret)?;
    }
    let project = Project::open(folder.join("cluster.yaml"))?;
    let secret = imported
        .files
        .iter()
        .filter(|file| file.secret && !file.path.ends_with(".secrets.yaml"));
    ignore(
        &folder,
        IGNORED
            .iter()
            .copied()
            .chain(secret.map(|file| file.path.as_str())),
    )?;
    let files = made.keep();

    view::problems::show(project.warnings());
    view::notes::show_warnings(&imported.notes);
    let written: String = files.iter().map(|file| format!("Wrote {file}\n")).collect();
    let text = view::table::paragraphs(&[&view::notes::text(&imported.notes), &written]);
    global
        .output
        .print(&json!({"files": files, "notes": imported.notes}), text)
}

fn import_options(arguments: Import) -> keelwright_import::Options {
    let mut options = keelwright_import::Options::default();
    options.name = arguments.name;
    options.allow = arguments.allow;
    options.secrets = arguments.secrets;
    options.env_files = arguments.env_file;
    options.endpoint = arguments.endpoint;
    options.storage = arguments.storage;
    options.bridge = arguments.bridge;
    options.cidr = arguments.cidr;
    options.gateway = arguments.gateway;
    options.variables = keelwright_lifecycle::Connection::from_environment().variables;
    options
}

/// Adds the patterns that the folder's `.gitignore` lacks.
fn ignore<'a>(folder: &Path, patterns: impl Iterator<Item = &'a str>) -> Result {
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
struct NewFiles {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl NewFiles {
    fn create(&mut self, path: &Path, text: &str, is_secret: bool) -> Result {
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

    fn keep(mut self) -> Vec<String> {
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
