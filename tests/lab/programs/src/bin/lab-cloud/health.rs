//! A load balancer's health checks.

use std::net::{IpAddr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use keelwright_sandbox::machines::HealthCheck;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

/// Whether a target is in rotation. It is checked for as long as anyone asks.
pub(crate) fn monitor(
    check: Option<HealthCheck>,
    source: IpAddr,
    target: IpAddr,
) -> watch::Receiver<bool> {
    // A check that only connects says no more than forwarding finds out.
    let check = check.filter(|it| it.path.is_some());
    let (verdict, asked) = watch::channel(check.is_none());
    tokio::spawn(async move {
        let Some(check) = check else { return };
        let (mut turns, mut failures) = (interval(check.interval.max(Duration::from_secs(1))), 0);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !verdict.is_closed() {
            turns.tick().await;
            failures = if passes(&check, source, target).await {
                0
            } else {
                failures + 1
            };
            if failures == 0 || failures >= check.retries {
                verdict.send_replace(failures == 0);
            }
        }
    });
    asked
}

async fn passes(check: &HealthCheck, source: IpAddr, target: IpAddr) -> bool {
    let (scheme, path) = (
        if check.tls { "https" } else { "http" },
        check.path.as_deref().unwrap_or("/"),
    );
    let curl = Command::new("curl")
        .args([
            "--silent",
            "--fail",
            "--insecure",
            "--noproxy",
            "*",
            "--interface",
            &source.to_string(),
        ])
        .args(["--max-time", &check.timeout.as_secs().to_string()])
        .arg(format!(
            "{scheme}://{}{path}",
            SocketAddr::new(target, check.port)
        ))
        .stdout(Stdio::null())
        .status();
    curl.await.is_ok_and(|status| status.success())
}
