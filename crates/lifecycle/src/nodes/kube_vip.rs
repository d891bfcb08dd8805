//! kube-vip on a control plane.

use crate::Result;
use crate::reach::{Context, Host};
use crate::wait::{Poll, minutes};

/// It reads its kubeconfig only when it starts. One that stands by never fails over an expired
/// certificate, and so would be of no use when its turn came.
pub(super) async fn restart(cx: &Context, host: &Host) -> Result<()> {
    if cx.lock().addresses.vip().is_some() {
        // The kubelet starts it again. There may be none just now.
        host.attempt(&["pkill", "-x", "kube-vip"]).await?;
    }
    Ok(())
}

/// Stops it while its API server still lets it give up the lease, so that another takes over at once.
pub(super) async fn remove(cx: &Context, host: &Host, manifest: &str) -> Result<()> {
    host.run(&["rm", "-f", manifest]).await?;
    let Some(address) = cx.lock().addresses.vip().map(|it| it.to_string()) else {
        return Ok(());
    };
    let look = || async {
        let shown = host
            .run(&["ip", "-o", "address", "show", "to", &address])
            .await?;
        Ok(match shown.contains(&format!(" {address}/")) {
            true => Poll::Pending("it still holds it".to_owned()),
            false => Poll::Done(()),
        })
    };
    let what = format!("{} to give up {address}", host.name());
    cx.waiter.until(&what, minutes(1), look).await
}
