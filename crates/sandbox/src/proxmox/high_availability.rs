//! VMs under HA, which start and stop some time after the task that asks for it has ended.

use std::time::Duration;

use serde_json::{Value, json};

use super::error::{Failure, Result, ensure};
use super::params::Type::{Flag, Text};
use super::tasks::{Job, Work};
use super::{Call, Datacenter};
use crate::clock::Time;

/// A round of the cluster's manager, one of the host's, and the guest's own time.
const REACTION: Duration = Duration::from_secs(60);

impl Datacenter {
    pub(super) fn add_ha_resource(&mut self, call: &Call<'_, '_>) -> Result<Value> {
        call.params.verify(&[&[(
            "sid comment failback max_relocate max_restart state type",
            Text,
        )]])?;
        call.needs("/", "Sys.Console")?;
        let sid: String = call.params.required("sid")?;
        let vmid = sid.trim_start_matches("vm:").parse();
        let vm = self.vm_mut(vmid.map_err(|error| Failure::parameter("sid", error))?)?;
        ensure(
            !vm.is_under_ha,
            format!("create resource failed: resource ID '{sid}' already defined"),
        )?;
        (vm.is_under_ha, vm.ha_settings) = (true, call.params.0.clone());
        Ok(Value::Null)
    }

    pub(super) fn route_ha_resource(&mut self, call: &Call<'_, '_>, sid: &str) -> Result<Value> {
        let is_read = call.request.is_read();
        call.params.verify(&[&[("purge", Flag)]])?;
        call.needs("/", if is_read { "Sys.Audit" } else { "Sys.Console" })?;
        let vm = sid
            .trim_start_matches("vm:")
            .parse()
            .ok()
            .and_then(|vmid| self.vms.get_mut(&vmid));
        let vm = vm
            .filter(|it| it.is_under_ha)
            .ok_or_else(|| Failure::died(format!("no such resource '{sid}'")))?;
        if is_read {
            let mut entry = json!({"type": "vm", "digest": "0".repeat(40), "state": if vm.running { "started" } else { "stopped" }});
            crate::json::merge(&mut entry, json!(vm.ha_settings));
            return Ok(entry);
        }
        (vm.is_under_ha, vm.ha_request) = (false, None);
        Ok(Value::Null)
    }

    /// A stop that is queued overrules a start that is asked for meanwhile.
    pub(super) fn request_of_ha(
        &mut self,
        call: &Call<'_, '_>,
        vmid: u32,
        start: bool,
    ) -> Result<Job<'static>> {
        let due = call.context.due() + call.context.real(REACTION);
        let request = &mut self.vm_mut(vmid)?.ha_request;
        if !matches!(request, Some((false, _))) {
            *request = Some((start, due));
        }
        Ok(Job::new(
            if start { "hastart" } else { "hastop" },
            vmid,
            Work::Nothing,
        ))
    }

    pub(super) fn follow_ha_requests(&mut self, now: Time) -> bool {
        let due = self
            .vms
            .keys_between(&super::Tag::Due(Time::default()), &super::Tag::Due(now));
        let take = |vmid| Some((vmid, self.vms.get_mut(&vmid)?.ha_request.take()?.0));
        let due = Vec::from_iter(due.into_iter().filter_map(take));
        for &(vmid, start) in &due {
            // Nobody who asked hears of a failure.
            drop(if start {
                self.boot(vmid)
            } else {
                self.halt(vmid)
            });
        }
        !due.is_empty()
    }
}
