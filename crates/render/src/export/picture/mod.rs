//! `topology.svg`: networks, regions, subnets, what stands in them, and the access paths.

mod entry_points;
mod layout;
mod networks;
mod scene;
mod svg;

use keelwright_netplan::Report;

use self::scene::Scene;
use crate::{Endpoints, Error, File, Inputs, Result};

pub(super) fn file(inputs: Inputs<'_>, report: &Report) -> Result<File> {
    let endpoints = Endpoints::of(inputs.cluster, inputs.lock)?;
    let scene = Scene {
        title: inputs.cluster.name().to_owned(),
        subtitle: subtitle(inputs, report),
        entry_points: entry_points::of(inputs, &endpoints),
        networks: networks::of(inputs, report),
    };
    Ok(File::public(
        "topology.svg",
        svg::draw(&scene).map_err(Error::encoding)?,
    ))
}

fn subtitle(inputs: Inputs<'_>, report: &Report) -> String {
    let cluster = inputs.cluster;
    let size = match cluster.nodes().len() {
        1 => "1 node".to_owned(),
        count => format!("{count} nodes"),
    };
    let (distribution, provider) = (cluster.distribution_kind(), cluster.provider_kind());
    let place = match cluster.locations().as_slice() {
        [only] => format!(" in {only}"),
        _ => String::new(),
    };
    format!(
        "{distribution} on {provider}{place} · {size} · pods {} · services {}",
        listed(&report.pods),
        listed(&report.services)
    )
}

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
