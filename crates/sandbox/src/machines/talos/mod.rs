//! A Talos machine: maintenance mode, and the services that its configuration starts.

mod calls;
mod config;
mod drives;
mod grpc;
mod links;
mod manifests;
mod messages;
mod operations;
mod secrets;
mod services;
mod volumes;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::config::Config;
pub use self::drives::Drive;
pub(super) use self::grpc::serve;
pub use self::secrets::generate_talos_secrets;
pub(super) use self::services::advance;
use super::cluster::Membership;
use super::guest::Guest;
use super::network_config;
use super::state::State;
use super::text::random_uuid;
use super::tls::{Authority, Clients, Serving};

pub(super) const PORT: u16 = 50000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Talos {
    version: String,
    schematic: String,
    pub(super) platform: String,
    /// Someone's configuration is on trial, and would be taken back.
    #[serde(default)]
    pub(super) on_trial: bool,
    /// `None` in maintenance mode.
    config: Option<Config>,
    /// Takes the configuration's place at the next boot.
    staged: Option<Config>,
    /// The member whose data is in `/var/lib/etcd`.
    pub(super) etcd_data: Option<Membership>,
    /// What the last installer added to the kernel's command line.
    #[serde(default)]
    pub(super) kernel_arguments: Vec<String>,
    /// An uploaded snapshot, in base64.
    recovery: Option<String>,
    /// It has left etcd, and does not join again before a reboot.
    has_left: bool,
    /// When the images that its first configuration needs are there, until they are.
    #[serde(default)]
    pulled_at: Option<u64>,
    pub(super) apid: Option<Apid>,
    /// The machine's own disks, once they differ from those that it was made with.
    pub(super) drives: Option<Vec<Drive>>,
    /// The user volumes that are mounted, by name.
    #[serde(default)]
    pub(super) mounts: BTreeMap<String, volumes::Mount>,
}

/// The server of the Talos API, once it has a certificate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Apid {
    authority: Authority,
    pub(super) instance: String,
}

impl Apid {
    fn signed_by(authority: Authority) -> Self {
        Self {
            authority,
            instance: random_uuid(),
        }
    }
}

impl Talos {
    /// The system in an Image Factory image: `…/image/SCHEMATIC/VERSION/PLATFORM-ARCH…`.
    pub(super) fn from_image(url: &str) -> Option<Self> {
        let parts: Vec<&str> = url.split('/').collect();
        let [.., "image", schematic, version, file] = parts[..] else {
            return None;
        };
        version.starts_with('v').then(|| Self {
            version: version.to_owned(),
            schematic: schematic.to_owned(),
            platform: file.split('-').next().unwrap_or(file).to_owned(),
            ..Self::default()
        })
    }

    pub(super) fn is_control_plane(&self) -> bool {
        (self.config.as_ref()).is_some_and(|config| config.control_plane.is_some())
    }

    /// Whether a service may start, or have to follow, once another machine has changed.
    pub(super) fn awaits_others(&self, has_kubelet: bool) -> bool {
        let is_starting = self.config.is_some() && (self.apid.is_none() || !has_kubelet);
        self.is_control_plane() || (is_starting && self.pulled_at.is_none())
    }

    pub(super) fn has_route_and_resolver(&self) -> bool {
        self.config.as_ref().is_some_and(|config| {
            config.network.has_default_route && config.network.has_nameservers
        })
    }
}

fn hostname(guest: &Guest) -> &str {
    let configured = guest
        .talos()
        .and_then(|talos| talos.config.as_ref()?.network.hostname.as_deref());
    configured.unwrap_or(&guest.spec.name)
}

fn serving(guest: &Guest) -> Option<Serving> {
    let talos = guest.talos()?;
    let mut names: Vec<String> = ["localhost", "127.0.0.1", hostname(guest)]
        .map(str::to_owned)
        .into();
    // Only Hetzner puts public addresses on a link; elsewhere they are translated outside.
    let public = guest
        .spec
        .public_addresses
        .iter()
        .copied()
        .filter(|_| talos.platform == "hcloud");
    names.extend(
        guest
            .private_addresses()
            .map(|(_, address)| address)
            .chain(public)
            .map(|address| address.to_string()),
    );
    names.extend(
        talos
            .config
            .iter()
            .flat_map(|config| config.machine_names.clone()),
    );
    let clients = match &talos.config {
        Some(config) => Clients::Required(config.os_trust()),
        None => Clients::Anonymous,
    };
    Some(Serving {
        authority: talos.apid.as_ref()?.authority.clone(),
        names,
        clients,
    })
}

/// `talosctl apply-config`, with `--insecure` in maintenance mode.
pub(super) fn apply_config(state: &mut State, id: &str, text: &str) -> Result<(), tonic::Status> {
    let request = messages::ApplyRequest {
        data: text.into(),
        mode: operations::AUTO,
        ..Default::default()
    };
    match calls::machine(state, id)?.1.config {
        None => operations::configure(state, id, &request).map(drop),
        Some(_) => operations::reconfigure(state, id, &request).map(drop),
    }
}

/// `talosctl bootstrap`.
pub(super) fn bootstrap(state: &mut State, id: &str) -> Result<(), tonic::Status> {
    operations::bootstrap(state, id, &messages::BootstrapRequest::default())
}

pub(super) fn boot(state: &mut State, id: &str) {
    let Some(guest) = state.guests.get_mut(id) else {
        return;
    };
    let user_data = guest.spec.user_data.clone();
    let Some(talos) = guest.talos_mut() else {
        return;
    };
    (talos.apid, talos.has_left) = (None, false);
    talos.mounts.clear();
    talos.config = talos.staged.take().or(talos.config.take());
    if talos.config.is_none() {
        if user_data.trim().is_empty() || user_data.starts_with("#cloud-config") {
            talos.apid = Authority::generate("maintenance").ok().map(Apid::signed_by);
        } else {
            // User data that does not load leaves the machine unreachable, not in maintenance mode.
            talos.config = Config::parse(&user_data, &talos.version).ok();
        }
    }
    set_addresses(guest);
}

/// The platform's network file applies to each link that the configuration gives no address.
fn set_addresses(guest: &mut Guest) {
    let platform = network_config::parse(guest.spec.network_config.as_deref().unwrap_or_default());
    guest.static_addresses = platform
        .into_iter()
        .flatten()
        .map(|link| (link.mac, link.addresses))
        .collect();
    if let Some((lease, interface)) = guest.lease.zip(guest.spec.interfaces.first()) {
        guest
            .static_addresses
            .entry(interface.mac.to_lowercase())
            .or_insert(vec![lease]);
    }

    let Some(network) = guest
        .talos()
        .and_then(|talos| Some(talos.config.as_ref()?.network.clone()))
    else {
        return;
    };
    guest.loopback = network.loopback().collect();
    for (index, interface) in guest.spec.interfaces.iter().enumerate() {
        let addresses = network.addresses_of(index, &interface.mac);
        if !addresses.is_empty() {
            guest
                .static_addresses
                .insert(interface.mac.to_lowercase(), addresses);
        }
    }
}
