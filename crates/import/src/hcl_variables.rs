//! The variables and locals of a Terraform folder that have literal values.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hcl_edit::structure::Body;
use serde_json::Value;

use crate::settings::may_hold_credential;
use crate::{Error, document, hcl};

/// Each is known by what refers to it: `var.NAME` or `local.NAME`.
#[derive(Default)]
pub(crate) struct Variables {
    /// No value stands for one that is not literal.
    given: BTreeMap<String, Option<Value>>,
    defaults: BTreeMap<String, Option<Value>>,
    sensitive: BTreeSet<String>,
}

impl Variables {
    /// Reads `file` itself, and beside it `variables.tf` and what Terraform loads unasked.
    pub(crate) fn of(file: &Path) -> Result<Self, Error> {
        let folder = file.parent().unwrap_or(Path::new(""));
        let listed = Path::new(".").join(folder).read_dir();
        let names = listed.into_iter().flatten().flatten();
        let automatic: BTreeSet<PathBuf> = names
            .map(|entry| folder.join(entry.file_name()))
            .filter(|path| path.to_string_lossy().ends_with(".auto.tfvars"))
            .collect();
        let usual = ["variables.tf", "terraform.tfvars"].map(|name| folder.join(name));
        let beside = usual.into_iter().chain(automatic).filter(|it| it.is_file());
        let mut variables = Self::default();
        for file in std::iter::once(file.to_owned()).chain(beside) {
            let source = document::plain(&file, &document::read(&file)?)?;
            if source.text().trim_start().starts_with('{') {
                continue;
            }
            let body = hcl::body(source.text())
                .map_err(|problem| document::invalid(&file, &source, [problem]))?;
            variables.add(&body);
        }
        Ok(variables)
    }

    fn add(&mut self, body: &Body) {
        for block in body.get_blocks("variable") {
            let label = block.labels.first().map_or("", |label| label.as_str());
            let name = format!("var.{label}");
            let value = |key| hcl::literal(&block.body.get_attribute(key)?.value);
            if value("sensitive") == Some(true.into()) {
                self.sensitive.insert(name.clone());
            }
            self.defaults.insert(name, value("default"));
        }
        let locals = body.get_blocks("locals").map(|it| ("local", &it.body));
        for (kind, body) in locals.chain([("var", body)]) {
            for attribute in body.attributes() {
                let name = format!("{kind}.{}", attribute.key.as_str());
                self.given.insert(name, hcl::literal(&attribute.value));
            }
        }
    }

    /// Its value, and whether that is only a default. A secret one is never read.
    pub(crate) fn get(&self, name: &str) -> Option<(&Value, bool)> {
        if self.sensitive.contains(name) || may_hold_credential(name) {
            return None;
        }
        match self.given.get(name) {
            Some(given) => Some((given.as_ref()?, false)),
            None => Some((self.defaults.get(name)?.as_ref()?, true)),
        }
    }
}
