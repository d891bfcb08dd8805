//! The part of a plan that lies inside the cluster, for distributions that we assemble.

use std::collections::BTreeMap;

use keelwright_model::Stage;
use keelwright_providers::Action;
use keelwright_render::Endpoints;

use super::view::{Sought, View};
use super::{Crew, Run};
use crate::addons::Addons;
use crate::change::kind;
use crate::context::Machine;
use crate::decide::Sighting;
use crate::kube::{Api, NodeObject};
use crate::record::Record;
use crate::wait::GLANCE;
use crate::{Change, Result, upkeep};

impl Run<'_> {
    pub(super) async fn plan_nodes(&mut self, crew: Crew<'_>) -> Result<Vec<Change>> {
        let cx = self.cx;
        let asked = self.asked_to_replace()?;
        let nodes = cx.nodes();
        let sought = nodes.iter().map(|node| Sought {
            node: node.clone(),
            patience: self.cloud.has(node).then_some(GLANCE),
            doomed: Some(node) == asked.as_ref()
                || (self.intent.backup.is_some() && node.is_control_plane()),
        });
        self.view = View::of(crew, &Vec::from_iter(sought)).await?;
        if self.view.has_a_joined_node() {
            cx.note_founded()?;
        }
        for node in nodes
            .iter()
            .filter(|node| self.must_be_rebuilt(node))
            .collect::<Vec<_>>()
        {
            self.cloud.rebuild(node);
        }

        let founded = cx.lock().is_founded();
        let api = if founded {
            cx.waiter
                .retry("the Kubernetes API", GLANCE, || Api::probe(cx, None))
                .await
                .ok()
        } else {
            None
        };
        self.view.objects = match &api {
            Some(api) => Some(api.nodes().await?),
            None => (!founded).then(BTreeMap::new),
        };
        self.refuse_the_hopeless(crew)?;
        self.warn_of_the_unseen(&nodes);

        let mut changes = Vec::from_iter(self.bastion_change().await?);
        if self.intent.backup.is_some() {
            changes.push(restoration());
        }
        changes.extend(nodes.iter().filter_map(|node| {
            self.view
                .facts(node, self.is_rebuilt(node))
                .change(cx.cluster(), &cx.lock())
        }));
        self.add_renamings(&mut changes)?;
        if self.view.objects.is_some() {
            changes.extend(
                Addons::survey(cx, self.cloud.provider(), api.as_deref())
                    .await?
                    .changes(),
            );
        }
        if let Some(api) = &api {
            changes.extend(crew.cluster_change(api).await?);
        }
        Ok(changes)
    }

    /// A rebuilt control plane gets a new public address, which the others' certificates may hold.
    fn add_renamings(&self, changes: &mut Vec<Change>) -> Result<()> {
        let (lock, servers) = (self.cx.lock(), self.staying(Stage::ControlPlane));
        let names = Endpoints::of(self.cx.cluster(), &lock)?.sans;
        let (rebuilt, others): (Vec<_>, Vec<_>) =
            servers.iter().partition(|server| self.is_rebuilt(server));
        let mut addresses = rebuilt
            .iter()
            .flat_map(|server| lock.observed.public_addresses(&server.name));
        if !addresses.any(|address| names.contains(&address.to_string())) {
            return Ok(());
        }
        for server in others
            .into_iter()
            .filter(|server| self.view.sighting(server).has_joined())
        {
            let earlier = changes
                .iter()
                .position(|change| change.kind == kind::NODE && change.name == server.name);
            let change = earlier.map_or_else(
                || {
                    Change::new(
                        Action::Update,
                        kind::NODE,
                        &server.name,
                        Stage::ControlPlane,
                    )
                },
                |place| changes.remove(place),
            );
            changes.push(
                Change {
                    restarts: true,
                    ..change
                }
                .because(
                    "certificate names",
                    "follow the rebuilt control plane's address",
                ),
            );
        }
        Ok(())
    }

    /// For a reason that the cloud cannot see.
    fn must_be_rebuilt(&self, node: &Machine) -> bool {
        let blocks_restore = self.intent.backup.is_some()
            && node.is_control_plane()
            && matches!(self.view.sighting(node), Sighting::Silent(_));
        let asked = self.intent.replace.as_ref() == Some(&node.name);
        !self.cx.is_retired(node)
            && (asked || blocks_restore || self.cx.lock().is_leaving(&node.name))
    }

    /// Whether the node's machine is still to be built anew, or wiped if it is not ours to build.
    pub(super) fn is_rebuilt(&self, node: &Machine) -> bool {
        if self.cx.owns_machines() {
            self.cloud.rebuilds(node)
        } else {
            self.must_be_rebuilt(node) && !self.wiped.contains(&node.name)
        }
    }

    fn warn_of_the_unseen(&mut self, nodes: &[Machine]) {
        if self.view.objects.is_none() && self.intent.backup.is_none() {
            self.warnings.push("the Kubernetes API does not answer, so changes to nodes and add-ons may follow that this plan does not show".into());
        }
        for node in nodes
            .iter()
            .filter(|node| self.intent.replace.as_ref() != Some(&node.name))
        {
            let object = self
                .view
                .objects
                .as_ref()
                .and_then(|objects| objects.get(&node.name));
            let trouble = match self.view.sighting(node) {
                Sighting::Silent(why) if self.cx.lock().is_founded() => {
                    Some(format!("{} could not be looked at: {why}", node.name))
                }
                sighting if sighting.has_joined() => {
                    object.and_then(|object| self.inheritance(object).or_else(|| object.trouble()))
                }
                _ => None,
            };
            self.warnings.extend(trouble);
        }
    }

    /// A restored Node may name a machine that has since been rebuilt, and a cloud controller deletes
    /// such a Node as soon as it is not Ready.
    fn inheritance(&self, object: &NodeObject) -> Option<String> {
        let (name, known, lock) = (
            &object.metadata.name,
            &object.spec.provider_id,
            self.cx.lock(),
        );
        let own = lock.observed.machines.get(name)?.provider_id.as_ref()?;
        let differs = !known.is_empty()
            && self.cx.cluster().cloud_controller()
            && !known.eq_ignore_ascii_case(own);
        differs.then(|| format!("Kubernetes knows {name} as {known}, and its machine is {own}; run `keelwright replace {name}`"))
    }

    async fn bastion_change(&mut self) -> Result<Option<Change>> {
        let Some(bastion) = self.cx.bastion().filter(|bastion| self.cloud.has(bastion)) else {
            return Ok(None);
        };
        if self.intent.replace.as_ref() == Some(&bastion.name) {
            self.cloud.rebuild(&bastion);
            return Ok(None);
        }
        match upkeep::drift(self.cx, &bastion).await {
            Ok(drift) => Ok((!drift.is_empty()).then(|| {
                Change::new(Action::Update, kind::BASTION, &bastion.name, Stage::Network)
                    .removing(&drift)
            })),
            Err(error) if error.is_transient() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

pub(super) fn restoration() -> Change {
    let change = Change::new(Action::Replace, kind::CLUSTER, "etcd", Stage::ControlPlane);
    Change {
        restarts: true,
        loses_data: true,
        ..change
    }
    .because("state", "goes back to the backup")
}
