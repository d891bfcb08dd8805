//! Proxmox VE, with nothing but an API token.

mod adoption;
mod api;
mod capacity;
mod drives;
mod failure;
mod files;
mod guest;
mod ha;
mod hardware;
mod hold;
mod inventory;
mod layout;
mod limits;
mod machine;
mod mark;
mod offline;
mod pool;
mod preflight;
mod privileges;
mod property;
mod site;
mod tasks;
mod volume;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use keelwright_model::{self as model, Attachments, Cluster, ProxmoxTls};
use secrecy::SecretString;

use self::api::{Api, TOKEN_VARIABLE};
use self::inventory::Listing;
use self::layout::Layout;
pub(crate) use self::limits::check;
use self::site::{Listed, Site};
use crate::Located;
use crate::common::images::Publishers;
use crate::common::last_listing::LastListing;
use crate::common::ownership::traces;
use crate::http::{Http, Trust};
use crate::{
    Blueprint, Connection, Context, Error, Graph, Hold, Inventory, MachineTrace, Preflight,
    Provider, ResourceChange, Result, Trace,
};
use keelwright_netplan::Lock;

const TOKEN_FORM: &str = "an API token in the form USER@REALM!NAME=SECRET";

type Cx<'a> = Context<'a, Proxmox>;

struct Proxmox {
    api: Api,
    publishers: Publishers,
    settings: model::Proxmox,
    token: SecretString,
    listing: LastListing<Listing>,
    /// By machine, the HA settings of the VMs that this client is replacing.
    ha_entries: Mutex<BTreeMap<String, api::Parameters>>,
}

pub(crate) fn connect(
    settings: &model::Proxmox,
    attachments: &Attachments,
    connection: &Connection,
) -> Result<Arc<dyn Provider>> {
    let token = connection.required(TOKEN_VARIABLE, TOKEN_FORM)?;
    if !token
        .split_once('=')
        .is_some_and(|(id, _)| id.contains('@') && id.contains('!'))
    {
        return Err(Error::permanent(format!("{TOKEN_VARIABLE} is malformed"))
            .with_fix(format!("set it to {TOKEN_FORM}")));
    }
    let http = Http::new(connection, trust(&settings.tls, attachments)?)?;
    Ok(Arc::new(Proxmox {
        api: Api::new(http, &settings.endpoint, token)?,
        publishers: Publishers::new(connection)?,
        settings: settings.clone(),
        token: token.into(),
        listing: LastListing::none(),
        ha_entries: Mutex::default(),
    }))
}

fn trust(tls: &ProxmoxTls, attachments: &Attachments) -> Result<Trust> {
    if let Some(path) = &tls.ca_file {
        let pem = attachments
            .get(path)
            .ok_or_else(|| Error::permanent(format!("the CA file {path} was not read")))?;
        return Ok(Trust::Roots(pem.to_vec()));
    }
    let Some(fingerprint) = &tls.fingerprint else {
        return Ok(Trust::System);
    };
    let mut digest = [0; 32];
    hex::decode_to_slice(fingerprint.replace(':', ""), &mut digest)
        .map_err(|_| Error::permanent("provider.proxmox.tls.fingerprint is no SHA-256 digest"))?;
    Ok(Trust::Fingerprint(digest))
}

#[async_trait]
impl Provider for Proxmox {
    async fn inventory(&self, blueprint: &Blueprint) -> Result<Inventory> {
        let listing = Listing::read(self, blueprint).await?;
        let inventory = listing.inventory(blueprint, self.settings.image_storage());
        self.listing.set(listing);
        Ok(inventory)
    }

    fn graph(&self, blueprint: &Blueprint, inventory: &Inventory) -> Result<Graph> {
        Layout {
            blueprint,
            settings: &self.settings,
            listing: &*self.listing.get()?,
            inventory,
        }
        .graph()
    }

    async fn preflight(
        &self,
        blueprint: &Blueprint,
        inventory: &Inventory,
        changes: &[ResourceChange],
    ) -> Result<Preflight> {
        preflight::run(self, &*self.listing.get()?, blueprint, inventory, changes).await
    }

    async fn read_hold(&self, blueprint: &Blueprint) -> Result<Option<Hold>> {
        hold::read(&self.api, &blueprint.owner()).await
    }

    async fn place_hold(&self, blueprint: &Blueprint, hold: &Hold) -> Result<()> {
        hold::place(&self.api, &blueprint.owner(), hold).await
    }

    async fn clear_hold(&self, blueprint: &Blueprint) -> Result<()> {
        hold::clear(&self.api, &blueprint.owner()).await
    }

    async fn discover(&self, cluster: &Cluster) -> Result<Vec<Trace>> {
        let site = Site::read(&self.api).await?;
        let is_of_interest =
            |vm: &Listed| vm.tags.contains(mark::TAG_PREFIX) || mark::could_be_marked(vm);
        let guests = inventory::guests(&self.api, &site, is_of_interest).await?;
        let marks = guests.into_iter().map(|guest| guest.mark);
        let machines =
            marks.filter(|mark| mark.keelwright_cluster == cluster.name() && mark.volume.is_none());
        Ok(traces(machines.filter_map(|mark| {
            let owner = mark.owner()?;
            let machine = MachineTrace {
                addresses: mark.addresses,
                location: Some(mark.location),
                role: None,
            };
            Some((owner, Some((mark.machine, machine))))
        })))
    }

    async fn locate(&self, cluster: &Cluster, lock: &Lock) -> Result<Located> {
        adoption::locate(&self.api, cluster, lock).await
    }

    async fn disown(&self, blueprint: &Blueprint) -> Result<()> {
        adoption::disown(self, blueprint).await
    }

    fn addon_credentials(&self) -> BTreeMap<String, SecretString> {
        [(TOKEN_VARIABLE.to_owned(), self.token.clone())].into()
    }

    fn requests(&self) -> u64 {
        self.api.requests()
    }
}
