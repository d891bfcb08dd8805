//! Reboots, patches, renewals, and the snapshot before an upgrade.

use keelwright_netplan::MachineRole;
use keelwright_planner::Operation;

use super::Executor;
use crate::kube::Api;
use crate::nodes::upkeep;
use crate::reach::Machine;
use crate::wait::{BOOT, minutes};
use crate::{Backup, Event, Result};

impl Executor<'_> {
    /// Notes the machine as done, so that a rerun passes it over.
    pub(super) async fn maintenance(self, operation: &Operation, machine: &Machine) -> Result<()> {
        let cx = self.cx;
        let attempt = || async {
            match operation {
                Operation::Patch => upkeep::patch(cx, machine).await,
                Operation::Renew => self.control()?.renew(cx, machine).await,
                _ if machine.role == MachineRole::Bastion => upkeep::reboot(cx, machine).await,
                _ => self.control()?.reboot(cx, machine).await,
            }
        };
        self.persist(&machine.name, "answer", BOOT, attempt).await?;
        cx.update_lock(|lock| {
            if let Some(maintenance) = &mut lock.maintenance {
                maintenance.done.insert(machine.name.clone());
            }
        })
    }

    pub(super) async fn save_snapshot(self) -> Result<()> {
        let cx = self.cx;
        let take = || async {
            self.control()?
                .backup(cx, Api::probe(cx, None).await?.server())
                .await
        };
        let backup = cx
            .waiter
            .retry("a snapshot of etcd", minutes(5), take)
            .await?;
        let path = cx
            .project
            .store()
            .snapshot_folder()?
            .join(Backup::file_name(&cx.project));
        // One from this very second will do.
        if !path.exists() {
            backup.write(&cx.project, &path)?;
        }
        cx.snapshot.get_or_init(|| path.clone());
        cx.emit(Event::Saved(path));
        Ok(())
    }
}
