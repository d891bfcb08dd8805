//! The proxy for apt, and the authorities that the machine trusts.

use keelwright_render::NodeFile;
use keelwright_render::outbound::{self, APT_PROXY, AUTHORITIES};

use crate::Result;
use crate::reach::{Context, Host};

/// A copy of the authorities, made once the system's bundle holds them.
const IN_FORCE: &str = "/etc/keelwright/authorities.pem";

/// One of the two settings: its key, the file that shows it, and what that should be.
struct Setting {
    key: &'static str,
    path: &'static str,
    wanted: Option<NodeFile>,
}

async fn differing(cx: &Context, host: &Host) -> Result<Vec<Setting>> {
    let settings = [
        ("proxy", APT_PROXY, outbound::apt_proxy(cx.cluster())),
        (
            "trustedAuthorities",
            IN_FORCE,
            cx.render(outbound::authorities_file)?,
        ),
    ];
    let present = host.digests(&[APT_PROXY, IN_FORCE]).await?;
    let differing = settings.into_iter().filter(|(_, path, wanted)| {
        present.get(*path).cloned() != wanted.as_ref().map(|it| Host::digest_of(&it.content))
    });
    Ok(differing
        .map(|(key, path, wanted)| Setting { key, path, wanted })
        .collect())
}

/// The names of what differs.
pub(super) async fn outdated(cx: &Context, host: &Host) -> Result<Vec<&'static str>> {
    Ok(differing(cx, host).await?.iter().map(|it| it.key).collect())
}

pub(super) async fn converge(cx: &Context, host: &Host) -> Result<()> {
    for Setting { path, wanted, .. } in differing(cx, host).await? {
        let content = wanted.as_ref().map(|it| it.content.as_str());
        if path == IN_FORCE {
            host.write_or_remove(AUTHORITIES, content).await?;
            // Without `--fresh`, the links to a removed authority would stay.
            host.run(&["update-ca-certificates", "--fresh"]).await?;
        }
        host.write_or_remove(path, content).await?;
    }
    Ok(())
}
