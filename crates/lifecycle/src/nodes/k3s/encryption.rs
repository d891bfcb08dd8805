//! Turning the encryption of Secrets on in a running cluster, by k3s's own procedure: `enable` on
//! one server, restart all with the option, `rotate-keys` on one, and restart all again.

use keelwright_model::releases::k3s_can_begin_encryption;
use keelwright_netplan::Encryption;
use keelwright_planner::{Cause, Drift, Effect};
use keelwright_render::k3s::{BINARY, stated_encryption};
use serde::Deserialize;

use super::install;
use crate::Result;
use crate::reach::{Context, Host, Machine};
use crate::wait::{Poll, minutes};

pub(super) const OPTION: &str = "secrets-encryption";
const PREPARED: &str = "/var/lib/rancher/k3s/server/cred/encryption-config.json";

/// What `secrets-encrypt status` says of one server.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    enable: Option<bool>,
    stage: String,
    hashmatch: bool,
}

impl Status {
    /// A server that does not run, or is between `enable` and its restart, says nothing.
    async fn of(host: &Host) -> Result<Self> {
        let said = host
            .answer(&[BINARY, "secrets-encrypt", "status", "--output=json"])
            .await?;
        Ok(said
            .and_then(|it| serde_json::from_str(&it).ok())
            .unwrap_or_default())
    }

    fn is_done(&self) -> bool {
        self.enable == Some(true) && matches!(self.stage.as_str(), "start" | "reencrypt_finished")
    }
}

async fn has_option(cx: &Context, server: &Machine, host: &Host) -> Result<bool> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "secrets-encryption", default)]
        encrypts: bool,
    }
    let config = super::config::in_force(cx, server, host).await?;
    Ok(serde_saphyr::from_slice(&config).is_ok_and(|config: Config| config.encrypts))
}

pub(super) async fn state(
    cx: &Context,
    servers: &[Machine],
    are_all: bool,
    may_begin: bool,
) -> Result<Encryption> {
    let (mut has_begun, mut is_done, mut is_able) = (false, are_all, true);
    for server in servers {
        let host = cx.host(server).await?;
        let has_option = has_option(cx, server, &host).await?;
        has_begun |= has_option || host.holds(&["test", "-f", PREPARED]).await?;
        is_done &= has_option && Status::of(&host).await?.is_done();
        let version = install::version(&host).await?;
        is_able &= version
            .and_then(|it| it.parse().ok())
            .is_some_and(|it| k3s_can_begin_encryption(&it));
    }
    Ok(if is_done {
        Encryption::On
    } else if has_begun || (may_begin && is_able) {
        Encryption::Begun
    } else {
        Encryption::Off
    })
}

/// The option is no difference like any other: a server that gets it out of turn does not start.
pub(super) async fn drift(cx: &Context, machine: &Machine, host: &Host) -> Result<Option<Drift>> {
    let drift = |field| Some(Drift::new(field, Effect::Restart));
    let fixed = |field| drift(field).map(|it| it.caused_by(Cause::Fixed));
    if !machine.is_control_plane() {
        return Ok(None);
    }
    let state = cx.lock().encryption;
    let wanted = stated_encryption(cx.cluster()).unwrap_or(state != Encryption::Off);
    let differs = has_option(cx, machine, host).await? != wanted;
    Ok(match state {
        Encryption::Begun if differs => drift("the encryption of Secrets, first restart"),
        Encryption::Begun => match Status::of(host).await? {
            status if status.is_done() => None,
            // One that is not running is told of by its service.
            Status { enable: None, .. } => None,
            _ => drift("the encryption of Secrets, second restart"),
        },
        _ if !differs => None,
        _ if stated_encryption(cx.cluster()) == Some(true) => fixed(
            "secrets-encryption, together with other changes to the control planes or before k3s v1.33.10, v1.34.6 or v1.35.3,",
        ),
        _ => fixed(OPTION),
    })
}

/// Does what must come before this server's next restart.
pub(super) async fn advance(cx: &Context, machine: &Machine, host: &Host) -> Result<()> {
    if cx.lock().encryption != Encryption::Begun || !machine.is_control_plane() {
        return Ok(());
    }
    let (mut is_prepared, mut all_have_it, mut has_rotated) = (false, true, false);
    for server in cx.control_planes().iter().filter(|it| !cx.is_retired(it)) {
        let host = cx.host(server).await?;
        is_prepared |= host.holds(&["test", "-f", PREPARED]).await?;
        let status = Status::of(&host).await?;
        all_have_it &= has_option(cx, server, &host).await? && status.enable.is_some();
        has_rotated |= status.enable == Some(true);
    }
    if !is_prepared {
        return host
            .run(&[BINARY, "secrets-encrypt", "enable"])
            .await
            .map(drop);
    }
    if all_have_it && !has_rotated {
        await_status(cx, host, "the servers to agree on their keys", |it| {
            it.hashmatch
        })
        .await?;
        rotate_keys(host).await?;
    }
    if Status::of(host).await?.enable == Some(true) {
        await_status(cx, host, "k3s to encrypt every Secret", Status::is_done).await?;
    }
    Ok(())
}

/// Whether Secrets are encrypted, with no rotation under way.
pub(super) async fn is_encryption_settled(host: &Host) -> Result<bool> {
    Ok(Status::of(host).await?.is_done())
}

/// Has one server take the step of k3s's own rotation that belongs to this phase. `rotate-keys` would
/// do all in one, but it uses the new key before it has saved it.
pub(super) async fn rotate_among(
    cx: &Context,
    servers: &[Machine],
    host: &Host,
    phase: keelwright_pki::Phase,
) -> Result<()> {
    use keelwright_pki::Phase::{Distrust, Switch, Trust};
    let step = match phase {
        Trust => "prepare",
        Switch => "rotate",
        Distrust => "reencrypt",
    };
    let mut has_begun = None;
    for server in servers.iter().filter(|it| !cx.is_retired(it)) {
        let host = cx.host(server).await?;
        if Status::of(&host).await?.stage.starts_with(step) {
            has_begun = Some(host);
        }
    }
    if has_begun.is_none() {
        await_status(cx, host, "the servers to agree on their keys", |it| {
            it.hashmatch
        })
        .await?;
        host.run(&[BINARY, "secrets-encrypt", step]).await?;
    }
    if phase == Distrust {
        await_status(
            cx,
            has_begun.as_ref().unwrap_or(host),
            "k3s to encrypt every Secret",
            Status::is_done,
        )
        .await?;
    }
    Ok(())
}

/// The command gives up after 70 seconds, and the server goes on.
async fn rotate_keys(host: &Host) -> Result<()> {
    match host.run(&[BINARY, "secrets-encrypt", "rotate-keys"]).await {
        Err(_) if Status::of(host).await?.stage == "reencrypt_active" => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// k3s rewrites about five Secrets a second.
async fn await_status(
    cx: &Context,
    host: &Host,
    what: &str,
    test: fn(&Status) -> bool,
) -> Result<()> {
    let look = || async {
        let status = Status::of(host).await?;
        Ok(match test(&status) {
            true => Poll::Done(()),
            false => Poll::Pending(format!("its stage is `{}`", status.stage)),
        })
    };
    cx.waiter.until(what, minutes(60), look).await
}
