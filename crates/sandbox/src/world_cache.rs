//! The world as the back end was last told it, kept current by the accounts' changes.

use indexmap::IndexSet;

use crate::accounts::Accounts;
use crate::machines::{Machine, World};
use crate::table::{self, Revision};

#[derive(Default)]
pub(crate) struct WorldCache {
    pub(crate) world: World,
    /// The account and the key of each of the world's machines, in their order.
    keys: IndexSet<(usize, String)>,
    seen: Revision,
}

/// How the machines differ from those of the last picture.
#[derive(Default)]
pub(crate) struct Difference {
    pub(crate) changed: Vec<Machine>,
    /// By their ids.
    pub(crate) gone: Vec<String>,
}

impl WorldCache {
    /// `None` if all is as it was.
    pub(crate) fn update(&mut self, accounts: &Accounts) -> Option<Difference> {
        let since = std::mem::replace(&mut self.seen, table::present());
        let (mut machines, mut difference) = (
            std::mem::take(&mut self.world.machines),
            Difference::default(),
        );
        for (key, machine) in accounts.machines(since) {
            let place = self.keys.get_index_of(&key);
            if place.and_then(|it| machines.get(it)) == machine.as_ref() {
                continue;
            }
            if let Some(place) = place {
                self.keys.swap_remove_index(place);
                let id = machines.swap_remove(place).id;
                let stays = machine.as_ref().is_some_and(|it| it.id == id);
                difference.gone.extend((!stays).then_some(id));
            }
            if let Some(machine) = machine {
                self.keys.insert(key);
                machines.push(machine.clone());
                difference.changed.push(machine);
            }
        }
        let before = std::mem::replace(&mut self.world, accounts.world_without_machines());
        let is_same =
            before == self.world && difference.changed.is_empty() && difference.gone.is_empty();
        self.world.machines = machines;
        (!is_same).then_some(difference)
    }
}
