//! `completions` and `man`.

use std::path::Path;

use clap::CommandFactory;

use crate::arguments::Arguments;
use crate::failure::{Failure, Result};
use crate::output;

pub(super) fn completions(shell: clap_complete::Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "keelwright", &mut script);
    output::print(String::from_utf8_lossy(&script))
}

pub(super) fn manual(folder: Option<&Path>) -> Result {
    if let Some(folder) = folder {
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder));
        return written.map_err(Failure::writing(folder));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(Arguments::command())
        .render(&mut page)
        .map_err(Failure::System)?;
    output::print(String::from_utf8_lossy(&page))
}
