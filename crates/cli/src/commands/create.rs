//! The commands that write a new cluster file. They never overwrite one.

use std::path::Path;

use keelwright_lifecycle::Project;
use keelwright_model::{DistributionKind, SCHEMA_FILE};
use serde_json::json;

use super::new_files::{NewFiles, ignore};
use crate::arguments::{Global, Import, Init};
use crate::failure::{Failure, Result};
use crate::view;

const IGNORED: &[&str] = &["*.secrets.yaml", "*.snapshot", "kubeconfig"];

pub(super) fn init(global: &Global, arguments: &Init) -> Result {
    let Init {
        name,
        provider,
        distribution,
        allow,
    } = arguments;
    let text = keelwright_model::starter_allowing(name, *provider, *distribution, allow)?;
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
        "cluster.adopted.yaml",
        "cluster.secrets.yaml",
        "cluster.secrets.yaml.age",
    ];
    if let Some(taken) = beside
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.symlink_metadata().is_ok())
    {
        return Err(Failure::Exists(taken));
    }
    let mut made = NewFiles::default();
    for file in &imported.files {
        made.create(&folder.join(&file.path), &file.text, file.secret)?;
    }
    let project = (!imported.needs_edit).then(|| Project::open(folder.join("cluster.yaml")));
    let project = project.transpose()?;
    let secret = imported.files.iter().filter(|file| file.secret);
    let patterns = secret.flat_map(|file| match file.path.split_once('/') {
        Some((folder, _)) => vec![format!("/{folder}/")],
        // The lock repeats the cluster file's names and addresses.
        None if file.path == "cluster.yaml" => vec!["/cluster.yaml".into(), "/cluster.lock".into()],
        None => Vec::new(),
    });
    let mut patterns: Vec<String> = patterns.collect();
    patterns.dedup();
    let patterns = patterns.iter().map(String::as_str);
    ignore(&folder, IGNORED.iter().copied().chain(patterns))?;
    let files = made.keep();

    if let Some(project) = project {
        global.warnings.show_report(project.warnings());
    }
    view::notes::show_warnings(&imported.notes, &global.warnings);
    let written: String = files.iter().map(|file| format!("Wrote {file}\n")).collect();
    let text = view::table::paragraphs(&[&view::notes::text(&imported.notes), &written]);
    global.report(&json!({"files": files, "notes": imported.notes}), text)
}

fn import_options(arguments: Import) -> keelwright_import::Options {
    let mut options = keelwright_import::Options::default();
    options.name = arguments.name;
    options.allow = arguments.allow;
    options.secrets = arguments.secrets;
    options.recipients = arguments.recipient;
    options.env_files = arguments.env_file;
    options.endpoint = arguments.endpoint;
    options.storage = arguments.storage;
    options.bridge = arguments.bridge;
    options.cidr = arguments.cidr;
    options.gateway = arguments.gateway;
    options.variables = keelwright_lifecycle::Connection::from_environment().variables;
    options
}
