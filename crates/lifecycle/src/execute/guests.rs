//! What a provider needs from inside the machines that it makes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use async_trait::async_trait;
use keelwright_model::Stage;
use keelwright_netplan::{Lock, Observed, ObservedMachine};
use keelwright_providers::{self as providers, BootData};
use tokio::sync::OnceCell;
use tokio::sync::mpsc::UnboundedSender;

use crate::nodes::{Distribution, upkeep};
use crate::reach::{self, Context};
use crate::record::Record;
use crate::wait::{Poll, minutes};
use crate::{Error, Result};

pub(super) struct Guests<'a> {
    cx: &'a Context,
    distribution: &'a dyn Distribution,
    egress: OnceCell<()>,
    /// The machines that are being built. Boot data may also be asked for again for one that runs.
    building: BTreeSet<String>,
    reached: UnboundedSender<Stage>,
}

impl<'a> Guests<'a> {
    pub(super) fn new(
        cx: &'a Context,
        distribution: &'a dyn Distribution,
        building: BTreeSet<String>,
        reached: UnboundedSender<Stage>,
    ) -> Self {
        // A connection may still lead to a predecessor, or through one.
        if !building.is_empty() {
            cx.dialer.disconnect();
        }
        Self {
            cx,
            distribution,
            egress: OnceCell::new(),
            building,
            reached,
        }
    }

    /// Takes into the lock what the cloud has assigned, but for what only `except` is about.
    fn record_assigned(&self, observed: &Observed, except: &str) -> Result<()> {
        let (mut whole, lock) = (observed.clone(), self.cx.lock());
        let mut machines = std::mem::take(&mut whole.machines);
        machines.retain(|name, it| name != except && lock.observed.machines.get(name) != Some(it));
        if machines.is_empty() && whole == lock.observed.without_machines() {
            return Ok(());
        }
        self.cx.update_lock(|lock| {
            lock.observed.machines.extend(machines);
            whole.machines = std::mem::take(&mut lock.observed.machines);
            lock.observed = whole;
        })
    }

    /// Returns once the lock's file has all that a machine's boot data is made from.
    async fn record(&self, name: &str, observed: &Observed) -> Result<()> {
        let cx = self.cx;
        self.record_assigned(observed, name)?;
        let own = observed.machines.get(name);
        let login = cx.machine(name).map(|it| cx.wanted_login(&it)).ok();
        let (machine, assigned, is_built) =
            (name.to_owned(), own.cloned(), self.building.contains(name));
        let note = move |lock: &mut Lock| {
            set_assigned(lock, &machine, assigned.as_ref());
            if is_built {
                lock.forget_machine(&machine);
                // Also tells a later run that this machine is one that the lock has seen made.
                if let Some(entry) = lock.machines.get_mut(&machine) {
                    (entry.login, entry.booting) = (login.clone(), true);
                }
            }
        };
        cx.update_lock_together(note).await?;
        // The end of a stage may have come in between, and knows of no disks that are only planned.
        if cx.lock().observed.machines.get(name) != own {
            cx.update_lock(|lock| set_assigned(lock, name, own))?;
        }
        Ok(())
    }

    async fn await_forwarding(&self) -> Result<()> {
        let cx = self.cx;
        let Some(bastion) = cx.bastion() else {
            return Ok(());
        };
        upkeep::converge_bastion(cx).await?;
        let forwards = || async {
            let setting = cx
                .host(&bastion)
                .await?
                .run(&["sysctl", "-n", "net.ipv4.ip_forward"])
                .await?;
            Ok(if setting.trim() == "1" {
                Poll::Done(())
            } else {
                Poll::Pending("IP forwarding is off".into())
            })
        };
        cx.waiter
            .until("the bastion to forward traffic", minutes(15), forwards)
            .await
    }
}

#[async_trait]
impl providers::Guests for Guests<'_> {
    async fn boot_data(&self, machine: &str, observed: &Observed) -> providers::Result<BootData> {
        self.record(machine, observed)
            .await
            .and_then(|()| self.distribution.boot_data(self.cx, machine))
            .map_err(permanent)
    }

    async fn await_way_out(&self, observed: &Observed) -> providers::Result<()> {
        self.record_assigned(observed, "").map_err(permanent)?;
        self.egress
            .get_or_try_init(|| self.await_forwarding())
            .await
            .copied()
            .map_err(permanent)
    }

    async fn run_in_rescue(&self, address: IpAddr, command: &str) -> providers::Result<()> {
        let run = || async {
            reach::rescue(self.cx, address)
                .await?
                .run(&["bash", "-c", command])
                .await
                .map(drop)
        };
        self.cx
            .waiter
            .retry("the rescue system", minutes(10), run)
            .await
            .map_err(permanent)
    }

    /// If the lock cannot be written now, the end of the apply reports that.
    fn stage_reached(&self, stage: Stage, observed: &Observed) {
        let note = || self.cx.update_lock(|lock| lock.observed = observed.clone());
        if stage > Stage::ControlPlane && note().is_ok() {
            self.reached.send(stage).ok();
        }
    }
}

fn set_assigned(lock: &mut Lock, name: &str, assigned: Option<&ObservedMachine>) {
    match assigned {
        Some(assigned) => lock
            .observed
            .machines
            .insert(name.to_owned(), assigned.clone()),
        None => lock.observed.machines.remove(name),
    };
}

fn permanent(error: Error) -> providers::Error {
    providers::Error::permanent(error.to_string())
}
