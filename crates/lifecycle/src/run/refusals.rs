//! What a look at the nodes shows cannot be done.

use super::{Crew, Run};
use crate::context::Machine;
use crate::decide::Sighting;
use crate::decide::founding::quorum_lost;
use crate::record::Record;
use crate::{Backup, Error, Result};

impl Run<'_> {
    pub(super) fn asked_to_replace(&self) -> Result<Option<Machine>> {
        let Some(name) = &self.intent.replace else {
            return Ok(None);
        };
        let machine = self.cx.machine(name)?;
        if self.cx.is_retired(&machine) && Some(&machine) != self.cx.bastion().as_ref() {
            return Err(Error::refused(
                format!("{name} is no longer in the cluster file"),
                "run `keelwright apply` to remove it",
            ));
        }
        Ok(Some(machine))
    }

    /// The nodes would reject it too, but only once their own data was gone.
    fn refuse_a_foreign(&self, backup: &Backup) -> Result<()> {
        if backup.is_foreign_to(self.cx.secrets.kubernetes_ca()?.pem()) {
            return Err(Error::refused(
                "the backup is of a cluster with other secrets",
                "choose a backup of this cluster, or put that cluster's secrets beside the cluster file",
            ));
        }
        Ok(())
    }

    pub(super) fn refuse_the_hopeless(&self, crew: Crew<'_>) -> Result<()> {
        if let Some(backup) = &self.intent.backup {
            return self.refuse_a_foreign(backup);
        }
        let servers = self.cx.control_planes();
        let founded = self.cx.lock().is_founded();
        if let [only] = servers.as_slice()
            && founded
            && self.is_rebuilt(only)
        {
            return Err(Error::refused(
                format!(
                    "{} is the only control plane, and building it anew would lose etcd",
                    only.name
                ),
                "add control planes first; or run `keelwright backup`, then `keelwright restore` with this change in the file",
            ));
        }
        let silent = servers
            .iter()
            .filter(|server| matches!(self.view.sighting(server), Sighting::Silent(_)))
            .count();
        // A change to the cloud may be what makes them answer: a firewall rule, or a bastion.
        let cloud_may_help = self.intent.replace.is_none() && self.cloud.changes().next().is_some();
        if silent == 0 || !cloud_may_help {
            self.view.founder(crew).or_else(|error| {
                if silent > 0 && !founded {
                    Ok(None)
                } else {
                    Err(error)
                }
            })?;
        }
        if self.view.objects.is_some() {
            return Ok(());
        }
        let lost: Vec<_> = servers
            .iter()
            .filter(|server| self.view.sighting(server).is_blank())
            .map(|server| server.name.as_str())
            .collect();
        if lost.len() * 2 >= servers.len() {
            return Err(quorum_lost(&format!(
                "{} no longer hold their data, and the rest do not serve",
                lost.join(" and ")
            )));
        }
        let mendable = servers
            .iter()
            .any(|server| !self.view.facts(server, false).drift().is_empty());
        if (silent > 0 && cloud_may_help) || (mendable && self.intent.replace.is_none()) {
            return Ok(());
        }
        Err(quorum_lost("no control plane's API is ready"))
    }
}
