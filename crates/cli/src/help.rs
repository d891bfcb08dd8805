//! Every command accepts every global option, and its help shows those that it uses.

use clap::{Arg, Command, CommandFactory};

use crate::arguments::Arguments;

const ONLINE: &[&str] = &["file", "output", "sandbox", "age_identity", "verbose"];

/// The ids of the global options that a command uses. `None` stands for all.
fn used_by(command: &str) -> Option<&'static [&'static str]> {
    Some(match command {
        "schema" | "completions" | "man" => &[],
        "import" => &["output"],
        "init" | "check" | "show" => &["file", "output"],
        "addresses" => &["file", "output", "sandbox"],
        "sandbox" => &["file", "output", "sandbox_delay"],
        "render" | "kubeconfig" => &["file", "output", "sandbox", "age_identity"],
        "ssh" => &["file", "sandbox", "age_identity", "verbose"],
        "plan" | "status" | "backup" | "unlock" => ONLINE,
        "adopt" => &["file", "output", "yes", "age_identity", "verbose"],
        "destroy" => &[
            "file",
            "output",
            "sandbox",
            "sandbox_delay",
            "yes",
            "age_identity",
            "verbose",
        ],
        _ => return None,
    })
}

/// The command line, as it is parsed and described.
pub(crate) fn command() -> Command {
    let root = Arguments::command().max_term_width(80);
    let globals = Vec::from_iter(
        root.get_arguments()
            .filter(|it| it.is_global_set())
            .cloned(),
    );
    let root = root.mut_args(|it| it.hide(true));
    // A command's own copy of a global option takes the place of the root's.
    root.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        command.args(
            globals
                .iter()
                .zip(100..)
                .map(|(it, place)| described(it.clone(), &name).display_order(place)),
        )
    })
}

fn described(option: Arg, command: &str) -> Arg {
    let id = option.get_id().as_str();
    let is_used = used_by(command).is_none_or(|used| used.contains(&id));
    let option = match (id, command) {
        ("output", "plan") => option.help("`text`, `json` or `markdown`"),
        ("output", "addresses") => option.help("`text`, `json` or `terraform`"),
        _ => option,
    };
    option.hide(!is_used).help_heading("Common options")
}
