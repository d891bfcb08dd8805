//! Programs that start other programs, or ask about the machine.

use std::mem::replace;

use super::{get_k3s, locate, pass_on, run, stock};
use crate::machines::linux::{Arguments, Exit, Failure, Process, ROOT, home_of, shell};

fn after_options(words: &[String]) -> Vec<String> {
    words
        .iter()
        .skip_while(|word| word.starts_with('-') || word.contains('='))
        .cloned()
        .collect()
}

pub(super) fn sudo(process: &mut Process<'_>, words: &[String]) -> Exit {
    let (linux, user) = (process.linux()?, &process.user);
    let is_listed = (linux.files.texts_in("/etc/sudoers.d"))
        .flat_map(|(_, text)| text.lines())
        .any(|rule| rule.starts_with(&format!("{user} ")) && rule.contains("NOPASSWD"));
    if !is_listed && linux.users.get(user) != Some(&true) {
        return Err("a password is required".into());
    }
    let caller = replace(&mut process.user, ROOT.to_owned());
    let status = run(process, &after_options(words));
    process.user = caller;
    pass_on(status)
}

pub(super) fn env(process: &mut Process<'_>, words: &[String]) -> Exit {
    let (caller, command) = (process.variables.clone(), after_options(words));
    let assignments = words.iter().map_while(|word| word.split_once('='));
    (process.variables).extend(assignments.map(|(name, it)| (name.to_owned(), it.to_owned())));
    let status = run(process, &command);
    process.variables = caller;
    pass_on(status)
}

pub(super) fn update_ca_certificates(process: &mut Process<'_>, _: &[String]) -> Exit {
    let local = process
        .linux()?
        .files
        .texts_in("/usr/local/share/ca-certificates");
    let local = local
        .filter(|(name, _)| name.ends_with(".crt"))
        .map(|(_, text)| text);
    let bundle = String::from_iter(["# The public authorities\n"].into_iter().chain(local));
    process.linux_mut()?.files.put(
        "/etc/ssl/certs/ca-certificates.crt",
        bundle.as_bytes(),
        0o644,
    );
    Ok(())
}

pub(super) fn timeout(process: &mut Process<'_>, words: &[String]) -> Exit {
    pass_on(run(
        process,
        after_options(words).get(1..).unwrap_or_default(),
    ))
}

/// The unit's order among others is not simulated: it runs at once.
pub(super) fn systemd_run(process: &mut Process<'_>, words: &[String]) -> Exit {
    pass_on(run(process, &after_options(words)))
}

pub(super) fn command(process: &mut Process<'_>, words: &[String]) -> Exit {
    let [flag, name] = words else {
        return Err(Failure::unsupported(words));
    };
    let found = locate(process, name).or_else(|| stock(name).map(|_| format!("/usr/bin/{name}")));
    process.print_line(found.filter(|_| flag == "-v").ok_or(Failure::silent(1))?);
    Ok(())
}

pub(super) fn sh(process: &mut Process<'_>, words: &[String]) -> Exit {
    let is_option = |word: &&String| word.starts_with('-') || *word == "pipefail";
    let count = words.iter().take_while(is_option).count();
    let end = (words.iter().take(count)).position(|word| word == "-" || word == "--");
    let (options, operands) = words.split_at(end.map_or(count, |it| it + 1));
    let has = |letter| {
        options
            .iter()
            .any(|option| option.starts_with('-') && option.contains(letter))
    };
    let (name, text, arguments) = match operands {
        [text, name, arguments @ ..] if has('c') => (name.as_str(), text.clone(), arguments),
        [text] if has('c') => ("sh", text.clone(), &[][..]),
        [path, arguments @ ..] if !has('s') => (path.as_str(), process.read_text(path)?, arguments),
        arguments => ("sh", process.read_text("-")?, arguments),
    };
    script(
        process,
        name,
        &format!("set {}\n{text}", options.join(" ")),
        arguments,
    )
}

pub(super) fn script(
    process: &mut Process<'_>,
    name: &str,
    text: &str,
    arguments: &[String],
) -> Exit {
    if text.ends_with(get_k3s::SCRIPT) {
        return get_k3s::install(process, arguments);
    }
    let caller = process.variables.clone();
    process
        .variables
        .retain(|name, _| name.parse::<u32>().is_err());
    let positional = [name.to_owned()]
        .into_iter()
        .chain(arguments.iter().cloned());
    process.variables.extend(
        positional
            .enumerate()
            .map(|(index, value)| (index.to_string(), value)),
    );
    let status = shell::run(process, text);
    process.variables = caller;
    pass_on(status)
}

pub(super) fn hostname(process: &mut Process<'_>, _: &[String]) -> Exit {
    let name = process.linux()?.hostname.clone();
    process.print_line(name);
    Ok(())
}

pub(super) fn id(process: &mut Process<'_>, words: &[String]) -> Exit {
    let named = Arguments::parse(words, &[])
        .operands
        .first()
        .map(ToString::to_string);
    let user = named.unwrap_or(process.user.clone());
    if !process.linux()?.users.contains_key(&user) {
        return Err(format!("'{user}': no such user").into());
    }
    process.print_line(user);
    Ok(())
}

pub(super) fn useradd(process: &mut Process<'_>, words: &[String]) -> Exit {
    process.require_root()?;
    let [user] = Arguments::parse(words, &[]).operands[..] else {
        return Err(Failure::unsupported(words));
    };
    let linux = process.linux_mut()?;
    if linux.users.contains_key(user) {
        return Err(Failure::with_status(
            9,
            format!("user '{user}' already exists"),
        ));
    }
    linux.users.insert(user.to_owned(), false);
    linux.files.make_directories(&home_of(user));
    Ok(())
}

pub(super) fn uname(process: &mut Process<'_>, words: &[String]) -> Exit {
    let machine = if process.guest()?.spec.arm {
        "aarch64"
    } else {
        "x86_64"
    };
    process.print_line(match words.concat().as_str() {
        "-m" => machine,
        "-r" => crate::machines::guest::KERNEL,
        _ => "Linux",
    });
    Ok(())
}

pub(super) fn cloud_init(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &["format"]);
    if arguments.operands != ["status"] {
        return Err(Failure::unsupported(words));
    }
    let errors = process
        .linux()?
        .provisioning_errors
        .clone()
        .unwrap_or_default();
    process.print_line(if errors.is_empty() {
        "status: done"
    } else {
        "status: error"
    });
    if arguments.has(&["long"]) {
        errors.iter().for_each(|error| process.print_line(error));
    }
    if errors.is_empty() {
        Ok(())
    } else {
        Err(errors.join("; ").into())
    }
}

pub(super) fn sysctl(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &[]);
    let mut settings: Vec<String> = arguments
        .operands
        .iter()
        .map(|operand| (*operand).to_owned())
        .collect();
    if arguments.has(&["system"]) {
        let files = process
            .linux()?
            .files
            .texts_in("/etc/sysctl.d")
            .filter(|(name, _)| name.ends_with(".conf"));
        settings = files.map(|(_, text)| text.to_owned()).collect();
    } else if arguments.has(&["p", "load"]) {
        settings = settings
            .iter()
            .map(|path| process.read_text(path))
            .collect::<Exit<_>>()?;
    }
    let lines = settings.iter().flat_map(|text| text.lines());
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])) {
        if let Some((key, value)) = line.split_once('=') {
            process
                .linux_mut()?
                .kernel
                .sysctls
                .insert(key.trim().to_owned(), value.trim().to_owned());
        } else {
            let value = process
                .linux()?
                .kernel
                .sysctls
                .get(line)
                .map_or("0", String::as_str)
                .to_owned();
            process.print_line(if arguments.has(&["n"]) {
                value
            } else {
                format!("{line} = {value}")
            });
        }
    }
    Ok(())
}

pub(super) fn reboot(process: &mut Process<'_>) -> Exit {
    process.require_root()?;
    process.state.reboot(process.id);
    Ok(())
}

pub(super) fn poweroff(process: &mut Process<'_>) -> Exit {
    process.require_root()?;
    process.state.power_off(process.id);
    Ok(())
}

pub(super) fn pgrep(process: &mut Process<'_>, words: &[String]) -> Exit {
    let running = &process.guest()?.running;
    let runs = match Arguments::parse(words, &[]).operands[..] {
        ["kube-apiserver"] => running.api.is_some(),
        ["etcd"] => running.etcd.is_some(),
        ["kube-controller" | "kube-scheduler"] => {
            running.kubelet.is_some() && running.api.is_some()
        }
        _ => return Err(Failure::unsupported(words)),
    };
    if runs {
        Ok(())
    } else {
        Err(Failure::silent(1))
    }
}

/// A kubelet that runs starts any of these again.
pub(super) fn pkill(process: &mut Process<'_>, words: &[String]) -> Exit {
    process.require_root()?;
    match Arguments::parse(words, &[]).operands[..] {
        ["kube-vip"] => drop(process.linux_mut()?.files.remove("/run/kube-vip")),
        ["kube-apiserver"] => process
            .state
            .edit_running(process.id, |running| running.api = None),
        ["etcd"] => {
            process
                .state
                .edit_running(process.id, |running| running.etcd = None);
            process.state.watch(process.id);
        }
        ["kube-controller" | "kube-scheduler"] => {}
        _ => return Err(Failure::unsupported(words)),
    }
    Ok(())
}
