//! What a run notes in the lock, so that the next one knows it.

use keelwright_netplan::{Lock, Observed};

const FOUNDED: &str = "cluster.founded";
const LEAVING: &str = "cluster.leaving.";

pub(crate) trait Record {
    /// Whether a cluster has existed since the last destroy, and so must not be founded again.
    fn is_founded(&self) -> bool;
    fn set_founded(&mut self);

    /// Whether a node has begun to leave its cluster. Its machine can then only be built anew.
    fn is_leaving(&self, node: &str) -> bool;
    fn set_leaving(&mut self, node: &str);

    /// Notes that what ran under this name is gone. Its successor gets other host keys.
    fn forget_machine(&mut self, name: &str);

    /// Forgets everything that a destroy removed. The id stays, for the volumes that were kept.
    fn forget_cluster(&mut self, remaining: Observed);
}

impl Record for Lock {
    fn is_founded(&self) -> bool {
        self.resolved.contains_key(FOUNDED)
    }

    fn set_founded(&mut self) {
        self.resolved.insert(FOUNDED.to_owned(), true.to_string());
    }

    fn is_leaving(&self, node: &str) -> bool {
        self.resolved.contains_key(&[LEAVING, node].concat())
    }

    fn set_leaving(&mut self, node: &str) {
        self.resolved
            .insert([LEAVING, node].concat(), true.to_string());
    }

    fn forget_machine(&mut self, name: &str) {
        self.resolved.remove(&[LEAVING, name].concat());
        if let Some(machine) = self.machines.get_mut(name)
            && machine.host_key.take().is_some()
        {
            machine.generation = machine.generation.saturating_add(1);
        }
    }

    fn forget_cluster(&mut self, remaining: Observed) {
        for name in Vec::from_iter(self.machines.keys().cloned()) {
            self.forget_machine(&name);
        }
        self.resolved.clear();
        self.observed = remaining;
    }
}
