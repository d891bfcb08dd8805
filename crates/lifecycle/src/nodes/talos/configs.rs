//! The nodes' machine configurations, rendered together once for each state of the lock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use keelwright_netplan::Lock;
use keelwright_render::talos::{Generator, MachineConfig};

use crate::Result;
use crate::reach::{Context, Machine, locked};

type ByNode = Arc<BTreeMap<String, MachineConfig>>;

#[derive(Default)]
pub(super) struct Configs(Mutex<Option<(Arc<Lock>, ByNode)>>);

impl Configs {
    pub(super) fn all(&self, cx: &Context) -> Result<ByNode> {
        let (mut last, lock) = (locked(&self.0), cx.lock());
        if let Some((_, configs)) = last.as_ref().filter(|(of, _)| Arc::ptr_eq(of, &lock)) {
            return Ok(Arc::clone(configs));
        }
        let configs = Arc::new(cx.render(|inputs| {
            let generator = Generator::new(inputs)?;
            let nodes = inputs.cluster().nodes().iter();
            nodes
                .map(|node| Ok((node.name.clone(), generator.machine_config(node)?)))
                .collect()
        })?);
        *last = Some((lock, Arc::clone(&configs)));
        Ok(configs)
    }

    pub(super) fn of(&self, cx: &Context, node: &Machine) -> Result<MachineConfig> {
        // A first look adds to the lock for each node, which must not render all nodes each time.
        let is_stale = |(of, _): &(Arc<Lock>, ByNode)| !Arc::ptr_eq(of, &cx.lock());
        if locked(&self.0).as_ref().is_some_and(is_stale) {
            let node = cx.wanted(node)?;
            return cx.render(|inputs| Generator::new(inputs)?.machine_config(node));
        }
        let config = self.all(cx)?.get(&node.name).cloned();
        Ok(config.ok_or_else(|| keelwright_render::Error::UnknownMachine(node.name.clone()))?)
    }
}
