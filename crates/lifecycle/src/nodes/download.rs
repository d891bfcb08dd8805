//! Downloads on a node.

use crate::reach::Host;
use crate::{Error, Result};

const CURL: [&str; 6] = ["curl", "-fsSL", "--retry", "5", "--connect-timeout", "30"];
/// curl's exit statuses for a connection that was refused or broke, which it does not retry itself.
const BROKEN: [u32; 7] = [7, 18, 35, 52, 55, 56, 92];

/// Runs curl with these arguments, and returns what it printed.
pub(super) async fn fetch(host: &Host, arguments: &[&str]) -> Result<String> {
    match host.run(&host.proxied(&[&CURL, arguments].concat())).await {
        Err(Error::Command { status, stderr, .. }) if BROKEN.contains(&status) => Err(
            Error::unreachable(&format!("a download on {}", host.name()), stderr),
        ),
        outcome => outcome,
    }
}
