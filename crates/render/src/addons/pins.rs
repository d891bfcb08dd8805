//! The lock keeps a running cluster on the versions that it has.

use keelwright_model::releases::addons::Pin;
use keelwright_netplan::Lock;

pub(crate) fn version(pin: Pin, lock: &Lock) -> &str {
    (lock.resolved.get(&key(pin))).map_or(pin.version, String::as_str)
}

/// A version that the user chose is recorded too, so that dropping the choice downgrades nothing.
pub(super) fn record(pin: Pin, lock: &mut Lock, chosen: Option<&str>) {
    let version = chosen.unwrap_or_else(|| version(pin, lock)).to_owned();
    lock.resolved.insert(key(pin), version);
}

fn key(pin: Pin) -> String {
    format!("addon.{}", pin.name)
}
