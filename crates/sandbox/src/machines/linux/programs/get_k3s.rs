//! What the script at get.k3s.io does to a machine with systemd.

use super::{binary, pass_on, run};
use crate::machines::linux::{Exit, Process};

/// Stands for the script's text.
pub(super) const SCRIPT: &str = "#!/bin/sh\n# The simulated installer of k3s.\n";
const PROGRAM: &str = "/usr/local/bin/k3s";

pub(super) fn install(process: &mut Process<'_>, arguments: &[String]) -> Exit {
    let variable = |name| process.variables.get(name).filter(|it| !it.is_empty());
    let version = variable("INSTALL_K3S_VERSION").ok_or("the sandbox has no release channels")?;
    let program = binary("k3s", version, process.guest()?.architecture());
    let mut words =
        (variable("INSTALL_K3S_EXEC").and_then(|it| shlex::split(it))).unwrap_or_default();
    words.extend_from_slice(arguments);
    let command = match words.first() {
        Some(word) if !word.starts_with('-') => words.remove(0),
        _ if variable("K3S_URL").is_some() => "agent".to_owned(),
        _ => "server".to_owned(),
    };
    let name = match command.as_str() {
        "server" => "k3s".to_owned(),
        other => format!("k3s-{other}"),
    };
    let kept = process
        .variables
        .iter()
        .filter(|(name, _)| name.starts_with("K3S_"));
    let environment = String::from_iter(kept.map(|(name, it)| format!("{name}={}\n", quoted(it))));

    let path = format!("/etc/systemd/system/{name}.service");
    let lines = String::from_iter(words.iter().map(|word| format!("\t{} \\\n", quoted(word))));
    let unit = format!(
        "[Unit]\nDescription=Lightweight Kubernetes\n\n[Install]\nWantedBy=multi-user.target\n\n\
         [Service]\nType=notify\nEnvironmentFile=-/etc/default/%N\nEnvironmentFile=-/etc/sysconfig/%N\n\
         EnvironmentFile=-{path}.env\nKillMode=process\nRestart=always\n\
         ExecStart={PROGRAM} \\\n    {command} \\\n{lines}\n"
    );
    let files = &mut process.linux_mut()?.files;
    files.put(PROGRAM, program.as_bytes(), 0o755);
    for link in ["kubectl", "crictl", "ctr"] {
        files.link(&format!("/usr/local/bin/{link}"), "k3s");
    }
    // They are there to be found, and do nothing.
    for script in ["k3s-killall.sh", &format!("{name}-uninstall.sh")] {
        files.put(&format!("/usr/local/bin/{script}"), b"exit 127\n", 0o755);
    }
    files.put(&format!("{path}.env"), environment.as_bytes(), 0o600);
    files.put(&path, unit.as_bytes(), 0o644);
    ["enable", "restart"]
        .into_iter()
        .try_for_each(|verb| pass_on(run(process, &["systemctl", verb, &name].map(str::to_owned))))
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', "'\\''"))
}
