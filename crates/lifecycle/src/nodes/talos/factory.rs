//! The Image Factory: where images come from, and telling it what they hold.

use std::collections::BTreeMap;

use keelwright_model::Node;
use keelwright_providers as providers;
use keelwright_providers::http::{Http, Method, Reply, Trust, Url};
use keelwright_render::talos::{self, Image};
use serde::Deserialize;

use crate::reach::Context;
use crate::{Error, Refusal, Result};

const LONGEST_EXCERPT: usize = 300;

/// The disk image that the provider must import for each node that needs one.
pub(super) fn disk_images(cx: &Context) -> Result<Vec<(&str, providers::Image)>> {
    let cluster = cx.cluster();
    let settings = talos::settings(cluster)?;
    let disk = |node: &Node| {
        let image = Image::of(settings, node);
        Some(providers::Image::Disk {
            id: image.disk_id,
            url: image.disk_url?,
        })
    };
    let nodes = cluster
        .providers_nodes()
        .chain(cluster.templates())
        .filter(|node| !super::has_own_image(node));
    Ok(nodes
        .filter_map(|node| Some((node.name.as_str(), disk(node)?)))
        .collect())
}

/// The factory serves an id only once it has seen the schematic. The lock remembers which it has,
/// so that later runs do not depend on it.
pub(super) async fn register_schematics(cx: &Context) -> Result<()> {
    let cluster = cx.cluster();
    let settings = talos::settings(cluster)?;
    let factory = talos::factory_url(settings);
    let images = cluster
        .distinct_nodes()
        .map(|node| Image::of(settings, node));
    let schematics: BTreeMap<_, _> = images
        .filter_map(|image| Some((image.schematic_id, image.schematic?)))
        .collect();
    for (id, schematic) in schematics {
        let key = format!("talos.schematic.{id}");
        if cx
            .lock()
            .resolved
            .get(&key)
            .is_none_or(|known_to| known_to != factory)
        {
            register(cx, factory, &id, &schematic).await?;
            cx.update_lock(|lock| drop(lock.resolved.insert(key, factory.to_owned())))?;
        }
    }
    Ok(())
}

#[derive(Deserialize)]
struct Registered {
    id: String,
}

async fn register(cx: &Context, factory: &str, id: &str, schematic: &str) -> Result<()> {
    let subject = format!("the Image Factory at {factory}");
    let url = Url::parse(&format!("{factory}/schematics"))
        .map_err(|error| Error::unexpected(&subject, error))?;
    let http = Http::new(&cx.connection, Trust::System)?;
    let request = || {
        http.request(Method::POST, url.clone())
            .header("content-type", "application/yaml")
            .body(schematic.to_owned())
    };
    let read = |reply: Reply| {
        if reply.status.is_success() {
            return reply.json::<Registered>();
        }
        let excerpt: String = String::from_utf8_lossy(&reply.body)
            .chars()
            .take(LONGEST_EXCERPT)
            .collect();
        let message = format!(
            "{subject} answered a schematic with {}: {}",
            reply.status,
            excerpt.trim()
        );
        Err(providers::Error::new(reply.class(), message)
            .with_retry_after(reply.retry_after().unwrap_or_default()))
    };
    let registered = http.call_idempotent(request, read).await?;
    if registered.id == id {
        return Ok(());
    }
    Err(Refusal::SchematicIdDiffers {
        factory: factory.to_owned(),
        ours: id.to_owned(),
        theirs: registered.id,
    }
    .into())
}
