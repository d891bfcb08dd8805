//! The commands that need no more than the files beside the cluster file.

use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::path::Path;

use keelwright_lifecycle::{Error, Grant, LockPolicy, Rendered, Report};
use keelwright_model::Source;
use serde_json::json;

use super::new_files::ignore;
use crate::arguments::{Form, Global, Kubeconfig};
use crate::failure::{Failure, Result};
use crate::output::{self, counted};
use crate::{activity, view};

pub(super) fn check(global: &Global) -> Result {
    let verdict = |valid: bool, report: &Report| json!({"valid": valid, "problems": view::problems::located(report)});
    let project = match global.project() {
        Ok(project) => project,
        Err(failure) => {
            if let Failure::Lifecycle(Error::Invalid(report)) = &failure {
                global.output.print(&verdict(false, report), "")?;
            }
            return Err(failure);
        }
    };
    let cluster = project.cluster();
    let summary = format!(
        "{} is valid: {} on {}, {} in {}.\n",
        global.file.display(),
        cluster.distribution_kind(),
        cluster.provider_kind(),
        counted(cluster.nodes().len(), "node"),
        counted(cluster.pools().len(), "pool"),
    );
    if !global.warnings.all().is_empty() {
        output::say("To stop seeing a warning, list its code in the file's `acknowledge`.");
    }
    global.report(&verdict(true, project.warnings()), summary)
}

pub(super) fn show(global: &Global) -> Result {
    let project = global.project()?;
    global
        .output
        .print(project.cluster().spec(), project.merged()?)
}

pub(super) fn addresses(global: &Global, locked: bool, release: bool) -> Result {
    let policy = match global.output {
        _ if locked => LockPolicy::Locked,
        _ if release => LockPolicy::Release,
        Form::Terraform => LockPolicy::ReadOnly,
        Form::Text | Form::Json | Form::Markdown => LockPolicy::Update,
    };
    // The program ends next, which frees these at no cost.
    let project = ManuallyDrop::new(global.project()?);
    let lock = project.addresses(policy)?;
    let report = ManuallyDrop::new(lock.addresses.report(project.cluster()));
    match global.output {
        Form::Text | Form::Markdown => output::print(view::addresses::text(&report)),
        Form::Json => global.report(&*report, ""),
        Form::Terraform => output::json(&report.flat()),
    }
}

pub(super) fn render(global: &Global, folder: &Path) -> Result {
    let project = global.project()?;
    let was_exposed = project.exposed_secrets().is_some();
    activity::doing("rendering");
    let files = project.render(folder)?;
    let secret = files.iter().filter(|file| file.secret);
    let patterns: BTreeSet<String> = secret.map(|file| git_pattern(&file.path)).collect();
    ignore(folder, patterns.iter().map(String::as_str))?;
    if !was_exposed {
        global.warn_of_exposed_secrets(&project);
    }
    let line = |file: &Rendered| {
        let remarks = [
            (file.secret, " (secret)"),
            (file.provisional, " (provisional)"),
        ];
        let remarks: String = remarks
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, remark)| *remark)
            .collect();
        format!("{}{remarks}\n", folder.join(&file.path).display())
    };
    global.report(
        &json!({"files": files}),
        files.iter().map(line).collect::<String>(),
    )?;
    if files.iter().any(|file| file.provisional) {
        output::say(
            "Provisional files lack something that only the provider or a machine can tell: render again after `apply`.",
        );
    }
    Ok(())
}

/// One pattern serves for the same file of every node.
fn git_pattern(rendered: &Path) -> String {
    match rendered.file_name() {
        Some(name) if rendered.starts_with("nodes") => format!("/nodes/*/{}", name.display()),
        _ => format!("/{}", rendered.display()),
    }
}

pub(super) fn kubeconfig(global: &Global, arguments: Kubeconfig) -> Result {
    let (project, mut grant) = (global.project()?, Grant::default());
    grant.user = arguments.user.map(|user| (user, arguments.group));
    grant.lifetime = arguments.ttl;
    if arguments.merge {
        let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let file = std::env::split_paths(&listed)
            .find(|it| !it.as_os_str().is_empty())
            .or_else(|| Some(std::env::home_dir()?.join(".kube/config")))
            .ok_or_else(|| {
                Failure::System(std::io::Error::other("neither KUBECONFIG nor HOME is set"))
            })?;
        let context = project.merge_kubeconfig(&grant, &file)?;
        let file = file.display().to_string();
        return global.report(
            &json!({"file": file, "context": context}),
            format_args!("{file} now has the context {context}.\n"),
        );
    }
    let text = match grant == Grant::default() {
        true => project.kubeconfig()?,
        false => project.kubeconfig_for(&grant)?,
    };
    let data = Source::new(&text)
        .value()
        .map_err(|problems| Failure::System(std::io::Error::other(problems)))?;
    global.output.print(&data, text)
}
