//! `completions` and `man`.

use std::path::Path;

use crate::failure::{Failure, Result};
use crate::{help, output};

pub(super) fn completions(shell: clap_complete::Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut help::command(), "keelwright", &mut script);
    output::print(String::from_utf8_lossy(&script))
}

pub(super) fn manual(folder: Option<&Path>) -> Result {
    if let Some(folder) = folder {
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(help::command(), folder));
        return written.map_err(Failure::writing(folder));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(help::command())
        .render(&mut page)
        .map_err(Failure::System)?;
    output::print(String::from_utf8_lossy(&page))
}
