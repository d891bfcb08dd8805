//! The network plugin, and its encryption of traffic between pods.

use keelwright_model::{Addons, Chart, Cni, Options};

use super::{SERVER_OPTIONS, is_on_by_default};
use crate::settings::Setting;

pub(super) fn plugin(root: &Setting<'_>, server: &mut Options, addons: &mut Addons) {
    let mode = root.get("networking.cni.mode");
    let is_off = root.get("networking.cni.enabled").flag() == Some(false)
        || root.get("disable_flannel").flag() == Some(true);
    let named = mode.parse().filter(|cni| *cni != Cni::default());
    addons.cni = if is_off { Some(Cni::None) } else { named };

    let encryption = root.any("networking.cni.encryption", &["enable_encryption"]);
    match addons.cni {
        None => {
            let (option, backend) = ("flannel-backend", "wireguard-native");
            if is_on_by_default(&encryption, &format!("{SERVER_OPTIONS}.{option}"), backend) {
                server.insert(option.into(), backend.into());
            }
        }
        Some(Cni::Cilium) => {
            mode.warn("hetzner-k3s's Cilium replaces kube-proxy and runs Hubble's relay and UI; Keelwright's does so only if its chart's values say so");
            if is_on_by_default(
                &encryption,
                "addons.charts[0].values.encryption",
                "WireGuard",
            ) {
                (addons.charts).push(encrypting_cilium(&root.get("networking.cni.cilium")));
            }
        }
        Some(_) => encryption
            .leave("hetzner-k3s encrypts nothing either when it installs no network plugin"),
    }
}

/// A chart under a built-in add-on's name adds to its values.
fn encrypting_cilium(settings: &Setting<'_>) -> Chart {
    let kind = settings.get("encryption_type");
    if kind.text().is_some_and(|kind| kind != "wireguard") {
        kind.give_up("it needs a key of your own, so WireGuard encrypts the traffic instead");
    }
    let version: Option<String> =
        (settings.get("chart_version")).one_or_implied("addons.charts[0].version", "1.17.2");
    let mut chart = Chart::default();
    chart.name = "cilium".into();
    chart.repository = Some("https://helm.cilium.io".into());
    chart.version = version.unwrap_or_default().trim_start_matches('v').into();
    chart
        .values
        .insert("encryption".into(), crate::hetzner::cilium_encryption());
    chart
}
