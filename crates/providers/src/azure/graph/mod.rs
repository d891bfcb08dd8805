//! The resources that a cluster should have. Nothing here does I/O.

mod balancers;
mod dns;
mod firewall;
mod identity;
mod machines;
mod networks;
mod scale_sets;
#[cfg(test)]
mod tests;

pub(super) use self::balancers::role_of;
pub(super) use self::scale_sets::node_tags;
use super::layout::{Host, Layout};
use super::mark::Tags;
use super::spec::{Group, Link, Managed, Spec};
use crate::{Blueprint, Graph, GraphEntry, Inventory, Result};

struct Builder<'a> {
    blueprint: &'a Blueprint,
    layout: &'a Layout<'a>,
    hosts: &'a [Host<'a>],
    inventory: &'a Inventory,
    tags: Tags,
    graph: Graph,
}

pub(super) fn build(blueprint: &Blueprint, inventory: &Inventory) -> Result<Graph> {
    let layout = Layout::of(blueprint)?;
    let hosts = layout.hosts();
    let mut builder = Builder {
        blueprint,
        layout: &layout,
        hosts: &hosts,
        inventory,
        tags: tags(&layout),
        graph: Graph::default(),
    };
    if layout.owns_group() {
        builder.add(&Link::new(layout.group.clone()), layout.home(), Group {});
    }
    builder.identity();
    for region in layout.regions() {
        builder.firewall(region);
        builder.network(region);
        builder.balancers(region);
    }
    builder.dns();
    // First, since machines would have an image that they share made only on demand.
    for template in layout.templates() {
        builder.scale_set(&template)?;
    }
    for host in &hosts {
        builder.machine(host)?;
    }
    Ok(builder.graph)
}

/// The user's tags, and the one by which OpenShift knows its own.
pub(super) fn tags(layout: &Layout<'_>) -> Tags {
    let mut tags = layout.names.settings().tags.clone();
    tags.extend(layout.cluster.installation().map(|it| {
        (
            super::leftover::openshift_tag(&it.infra_id),
            "owned".to_owned(),
        )
    }));
    tags
}

impl<'a> Builder<'a> {
    /// The resource as it is now, if it exists and is ours.
    fn found<S: Spec>(&self, link: &Link<S>) -> Option<&'a S> {
        Some(
            &self
                .inventory
                .get::<Managed<S>>(&S::label(&link.id))?
                .spec
                .spec,
        )
    }

    fn add<S: Spec>(
        &mut self,
        link: &Link<S>,
        region: &str,
        spec: S,
    ) -> GraphEntry<'_, Managed<S>> {
        self.insert(Managed::new(
            link.id.clone(),
            region,
            self.tags.clone(),
            spec,
        ))
    }

    /// Adds something that comes and goes with a machine.
    fn add_to<S: Spec>(
        &mut self,
        host: &Host<'_>,
        link: &Link<S>,
        spec: S,
    ) -> GraphEntry<'_, Managed<S>> {
        let mut resource = Managed::new(link.id.clone(), host.region, self.tags.clone(), spec);
        resource.machine = Some(host.name.clone());
        self.insert(resource).stage(host.stage).machine(&host.name)
    }

    fn insert<S: Spec>(&mut self, resource: Managed<S>) -> GraphEntry<'_, Managed<S>> {
        let group = Link::<Group>::new(self.layout.group.clone());
        let is_group = resource.id == group.id;
        let entry = self.graph.add(S::label(&resource.id), resource);
        if is_group {
            entry
        } else {
            entry.after(&group.reference())
        }
    }

    /// Whether something that several machines share has yet to be added.
    fn lacks<S: Spec>(&self, link: &Link<S>) -> bool {
        !self.graph.contains(&link.reference())
    }
}

/// Tells the two address families' resources apart.
fn suffix(ipv6: bool) -> &'static str {
    if ipv6 { "v6" } else { "v4" }
}

fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
