//! The command to run next, written as it must be typed.

use std::path::Path;

use crate::arguments::{DEFAULT_FILE, Global};

pub(crate) fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}

impl Global {
    /// A command for the same cluster, real or rehearsed.
    pub(crate) fn command_line(&self, words: &str) -> String {
        let mut line = format!("keelwright {words}");
        if self.file != Path::new(DEFAULT_FILE) {
            line += &format!(" -f {}", quoted(&self.file));
        }
        if let Some(file) = &self.age_identity {
            line += &format!(" --age-identity {}", quoted(file));
        }
        if self.sandbox {
            line += " --sandbox";
        }
        line
    }
}
