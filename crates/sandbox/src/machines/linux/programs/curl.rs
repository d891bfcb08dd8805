//! Downloads, from the few sites that provisioning needs.

use super::{binary, get_k3s};
use crate::machines::kubeadm;
use crate::machines::linux::{Arguments, Exit, Failure, Process, disks};
use crate::machines::text::sha256;

const CURL_VALUES: &[&str] = &[
    "o",
    "output",
    "d",
    "data",
    "X",
    "H",
    "m",
    "max-time",
    "connect-timeout",
    "retry",
    "retry-delay",
    "retry-max-time",
    "config",
    "cacert",
    "cert",
    "key",
    "proto",
    "proto-redir",
    "speed-limit",
    "speed-time",
];
const LOCAL_ETCD: &str = "https://127.0.0.1:2379";
/// A file that breaks the next transfer.
const CUT: &str = "/tmp/fail-in-the-sandbox";
const CANNOT_RESOLVE: u8 = 6;
const HTTP_ERROR: u8 = 22;
/// Marks a stream as compressed.
const XZ: &str = "xz:";

pub(super) fn curl(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, CURL_VALUES);
    let [url] = arguments.operands[..] else {
        return Err(Failure::unsupported(words));
    };
    if process.linux()?.files.get(CUT).is_some() {
        process.linux_mut()?.files.remove(CUT);
        return Err(Failure::with_status(
            56,
            "(56) Recv failure: Connection reset by peer",
        ));
    }
    let body = match url.strip_prefix(LOCAL_ETCD) {
        Some(path) => kubeadm::gateway(process, path, &arguments)?,
        None if url == "https://localhost:6443/v1-k3s/token" => {
            let settings = process.read_text(arguments.value(&["config"]).unwrap_or_default())?;
            let setting = |name: &str| {
                settings.lines().find_map(|it| {
                    serde_json::from_str::<String>(it.strip_prefix(name)?.strip_prefix(" = ")?).ok()
                })
            };
            crate::machines::k3s::rotate_token(
                process,
                &setting("user").unwrap_or_default(),
                &setting("data").unwrap_or_default(),
            )?;
            String::new()
        }
        None => download(process, url)?,
    };
    deliver(process, arguments.value(&["o", "output"]), body.into())
}

pub(super) fn wget(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &["O", "T", "t"]);
    let ([url], Some(output)) = (&arguments.operands[..], arguments.value(&["O"])) else {
        return Err(Failure::unsupported(words));
    };
    let body = download(process, url)?;
    deliver(process, Some(output), body.into())
}

/// Unpacks standard input.
pub(super) fn xz(process: &mut Process<'_>, _: &[String]) -> Exit {
    let packed = process.read("-")?;
    process.stdout.extend(
        packed
            .strip_prefix(XZ.as_bytes())
            .ok_or("(stdin): File format not recognized")?,
    );
    Ok(())
}

/// Knows `--dearmor`. A simulated key is the same in both forms.
pub(super) fn gpg(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &["o"]);
    if !arguments.has(&["dearmor"]) {
        return Err(Failure::unsupported(words));
    }
    let key = process.read("-")?;
    deliver(process, arguments.value(&["o"]), key)
}

fn deliver(process: &mut Process<'_>, output: Option<&str>, body: Vec<u8>) -> Exit {
    match output {
        None | Some("-") => process.stdout.extend(body),
        Some(path) => process.write(path, &body)?,
    }
    Ok(())
}

fn download(process: &Process<'_>, url: &str) -> Exit<String> {
    let decoded = percent_encoding::percent_decode_str(url).decode_utf8_lossy();
    let parts: Vec<&str> = decoded.split('/').skip(2).collect();
    if !process.state.has_egress(process.id) {
        let host = parts.first().unwrap_or(&url);
        return Err(Failure::with_status(
            CANNOT_RESOLVE,
            format!("(6) Could not resolve host: {host}"),
        ));
    }
    let body = match parts[..] {
        ["get.k3s.io"] | ["get.k3s.io", ""] => Some(get_k3s::SCRIPT.to_owned()),
        // Any host serves k3s, since a mirror may stand in for GitHub.
        [.., version, file] if version.starts_with("v1.") && version.contains("+k3s") => {
            k3s_release(version, file)
        }
        [host, .., release, "deb", "Release.key"] => Some(format!("{host} {release}")),
        [_, "image", _, _, file] if file.ends_with(".raw.xz") => {
            Some(format!("{XZ}{}{url}", disks::DISK_IMAGE))
        }
        _ => None,
    };
    body.ok_or_else(|| {
        Failure::with_status(HTTP_ERROR, "(22) The requested URL returned error: 404")
    })
}

fn k3s_release(version: &str, file: &str) -> Option<String> {
    [("amd64", "k3s"), ("arm64", "k3s-arm64")]
        .into_iter()
        .find_map(|(architecture, name)| {
            let program = binary("k3s", version, architecture);
            if file == format!("sha256sum-{architecture}.txt") {
                let images = sha256(architecture);
                return Some(format!(
                    "{images}  k3s-airgap-images-{architecture}.tar\n{}  {name}\n",
                    sha256(program)
                ));
            }
            (file == name).then_some(program)
        })
}
