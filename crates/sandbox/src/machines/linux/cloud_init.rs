//! cloud-init: the modules that decide whether a machine can be reached and used, in their order.

use std::io::Read;

use serde::Deserialize;
use serde_json::Value;

use super::files::{Content, Entry};
use super::{Exit, Linux, Process, ROOT, disks, home_of, programs, shell, sshd};
use crate::machines::network_config;
use crate::machines::text::{JsonExt, decode_base64, yaml};

#[derive(Default, Deserialize)]
#[serde(default)]
struct CloudConfig {
    hostname: Option<String>,
    users: Option<Vec<Value>>,
    disable_root: Option<bool>,
    ssh_authorized_keys: Vec<String>,
    ssh_keys: HostKeys,
    write_files: Vec<WriteFile>,
    fs_setup: Vec<FileSystem>,
    mounts: Vec<Value>,
    packages: Value,
    bootcmd: Vec<Value>,
    runcmd: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostKeys {
    ed25519_private: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WriteFile {
    path: String,
    content: String,
    encoding: String,
    permissions: Option<String>,
    owner: Option<String>,
    append: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FileSystem {
    device: String,
    filesystem: String,
    label: Option<String>,
    overwrite: bool,
}

pub(super) fn run(process: &mut Process<'_>) {
    let Ok(linux) = process.linux() else { return };
    if linux.is_rescue {
        return;
    }
    let is_first_boot = linux.provisioning_errors.is_none();
    let config = process
        .guest()
        .and_then(|guest| Ok(parse(&guest.spec.user_data)?));
    let (config, mut results) = match config {
        Ok(config) => (config, Vec::new()),
        Err(failure) => (CloudConfig::default(), vec![Err(failure)]),
    };
    if is_first_boot {
        results.push(set_up_network(process, &config));
    }
    run_commands(process, &config.bootcmd);
    if !is_first_boot {
        return;
    }
    results.extend(
        config
            .write_files
            .iter()
            .map(|file| write_file(process, file)),
    );
    results.extend([
        set_up_disks(process, &config),
        set_up_access(process, &config),
    ]);
    if !config.packages.items().is_empty() {
        results.push(programs::install_packages(
            process,
            &config.packages.strings(),
        ));
    }
    run_commands(process, &config.runcmd);
    let errors = results
        .into_iter()
        .filter_map(Result::err)
        .map(|failure| failure.message)
        .collect();
    if let Ok(linux) = process.linux_mut() {
        linux.provisioning_errors = Some(errors);
    }
}

fn parse(user_data: &str) -> Result<CloudConfig, String> {
    match user_data.lines().next() {
        None => Ok(CloudConfig::default()),
        Some("#cloud-config") => yaml(user_data),
        Some(_) => Err("the user data does not start with #cloud-config".into()),
    }
}

/// The user's own commands may be anything, so a failure here is no error: only effects count.
fn run_commands(process: &mut Process<'_>, commands: &[Value]) {
    for command in commands {
        let process = &mut Process::new(process.state, process.id, ROOT);
        match command {
            Value::String(line) => shell::run(process, line),
            words => programs::run(process, &words.strings()),
        };
    }
}

fn set_up_network(process: &mut Process<'_>, config: &CloudConfig) -> Exit {
    let guest = process
        .state
        .guests
        .get_mut(process.id)
        .ok_or("the machine is gone")?;
    let links = network_config::parse(guest.spec.network_config.as_deref().unwrap_or_default())?;
    let hostname = config
        .hostname
        .clone()
        .unwrap_or_else(|| guest.spec.name.clone());
    guest.static_addresses = links
        .iter()
        .map(|link| (link.mac.clone(), link.addresses.clone()))
        .collect();
    let linux = process.linux_mut()?;
    linux.hostname = hostname;
    linux.link_names = links
        .into_iter()
        .filter_map(|link| Some((link.mac, link.name?)))
        .collect();
    Ok(())
}

fn write_file(process: &mut Process<'_>, file: &WriteFile) -> Exit {
    let invalid = || format!("write_files: cannot decode {}", file.path);
    let mut bytes = file.content.clone().into_bytes();
    if file.encoding.ends_with("b64") || file.encoding.ends_with("base64") {
        bytes = decode_base64(&file.content).ok_or_else(invalid)?;
    }
    if file.encoding.starts_with("gz") {
        let packed = std::mem::take(&mut bytes);
        flate2::read::GzDecoder::new(packed.as_slice())
            .read_to_end(&mut bytes)
            .map_err(|_| invalid())?;
    }
    if file.append {
        bytes = [process.read(&file.path).unwrap_or_default(), bytes].concat();
    }
    let mode = u32::from_str_radix(file.permissions.as_deref().unwrap_or("644"), 8)
        .map_err(|_| invalid())?;
    let owner = file
        .owner
        .as_deref()
        .and_then(|owner| owner.split(':').next())
        .unwrap_or(ROOT)
        .to_owned();
    let (files, path) = process.files_mut(&file.path)?;
    files.insert(
        &path,
        Entry {
            content: Content::of(&bytes),
            mode,
            owner,
        },
    );
    Ok(())
}

fn set_up_disks(process: &mut Process<'_>, config: &CloudConfig) -> Exit {
    for wanted in &config.fs_setup {
        if wanted.overwrite || !disks::has_file_system(process, &wanted.device) {
            let label = wanted
                .label
                .iter()
                .flat_map(|label| ["-L".to_owned(), label.clone()]);
            let words: Vec<String> = label.chain([wanted.device.clone()]).collect();
            disks::mkfs(process, &wanted.filesystem, &words)?;
        }
    }
    let mut table = process.read_text("/etc/fstab")?;
    for fields in config.mounts.iter().map(JsonExt::strings) {
        if let [device, point, rest @ ..] = fields.as_slice() {
            process.make_directories(point)?;
            let rest = if rest.is_empty() {
                "auto".to_owned()
            } else {
                rest.join("\t")
            };
            table.push_str(&format!("{device}\t{point}\t{rest}\n"));
        }
    }
    process.write("/etc/fstab", table.as_bytes())?;
    disks::mount(process, &["-a".to_owned()])
}

fn set_up_access(process: &mut Process<'_>, config: &CloudConfig) -> Exit {
    let offered = [
        process.guest()?.spec.authorized_keys.as_slice(),
        &config.ssh_authorized_keys,
    ]
    .concat();
    let linux = process.linux_mut()?;
    for user in config.users.as_deref().unwrap_or(&["default".into()]) {
        match user {
            Value::String(name) if name == "default" => {
                add_user(linux, &linux.default_user.clone(), true, &offered)
            }
            Value::String(name) => add_user(linux, name, false, &[]),
            _ => {
                let sudo = user["sudo"]
                    .strings()
                    .iter()
                    .any(|rule| rule.contains("NOPASSWD"));
                add_user(
                    linux,
                    user["name"].text(),
                    sudo,
                    &user["ssh_authorized_keys"].strings(),
                );
            }
        }
    }
    if config.disable_root != Some(true) {
        sshd::authorize(linux, ROOT, &offered);
    }
    if let Some(key) = &config.ssh_keys.ed25519_private {
        linux.files.put(sshd::HOST_KEY, key.as_bytes(), 0o600);
    }
    Ok(())
}

fn add_user(linux: &mut Linux, name: &str, sudo: bool, keys: &[String]) {
    linux.users.insert(name.to_owned(), sudo || name == ROOT);
    linux.files.make_directories(&home_of(name));
    sshd::authorize(linux, name, keys);
}
