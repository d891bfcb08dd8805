//! How far a k3s node has come, noted on it before and after each change.

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::reach::Host;
use crate::{Result, marker};

pub(super) const PATH: &str = "/etc/keelwright/k3s.json";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Phase {
    Founding,
    Joining,
    /// Its files may be newer than what runs.
    Changing,
    Running,
}

pub(super) async fn read(cx: &Context, host: &Host) -> Result<Option<Phase>> {
    marker::read(cx, host, PATH).await
}

pub(super) async fn write(cx: &Context, host: &Host, phase: Phase) -> Result<()> {
    marker::write(cx, host, PATH, phase).await
}
