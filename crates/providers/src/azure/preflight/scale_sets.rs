//! Whether an autoscaled pool can have its nodes.

use keelwright_model::{Problem, WarningCode};

use super::{Inspection, machine_key, quotas_of};
use crate::Inventory;
use crate::azure::catalogue::{Catalogue, Usage};
use crate::azure::layout::{Host, Template};
use crate::azure::spec::{Managed, ScaleSet};

impl Inspection<'_> {
    /// Returns the machines that the pool lacks of its `min`, which the quota must cover.
    pub(super) fn scale_set<'h>(
        &mut self,
        template: &Template<'h>,
        inventory: &Inventory,
        (catalogue, usages): (&Catalogue, &[Usage]),
    ) -> Vec<Host<'h>> {
        let Template {
            host,
            node,
            bounds,
            link,
        } = template;
        self.size(host, catalogue);
        for zone in host.machine.zones.iter() {
            self.size(
                &Host {
                    zone: Some(zone.clone()),
                    ..host.clone()
                },
                catalogue,
            );
        }
        let Some(size) = catalogue.size(host.machine.type_name()) else {
            return Vec::new();
        };
        if host.is_spot() && size.capability("LowPriorityCapable") == Some("False") {
            let cause = format!("{} cannot be a Spot VM", size.name);
            self.refuse(
                machine_key(host, "spot"),
                cause,
                "use another size, or turn it off",
            );
        }
        let found = inventory.get::<Managed<ScaleSet>>(&link.id.label());
        let lacking =
            |bound: u32| bound.saturating_sub(found.map_or(0, |it| it.spec.spec.capacity));
        let cores =
            u64::from(lacking(bounds.max)).saturating_mul(size.count("vCPUs").unwrap_or_default());
        for quota in quotas_of(host, size) {
            let left = Usage::left(usages, quota).map(|it| it.max(0).unsigned_abs());
            if let Some(left) = left.filter(|left| cores > *left) {
                let cause = format!(
                    "at its largest the pool needs {cores} more vCPUs, and the quota `{quota}` has {left} left"
                );
                let path = node.path.key("autoscale").key("max");
                self.findings.problems.push(Problem::warning(
                    WarningCode::Quota,
                    path,
                    cause,
                    "ask Azure to raise that quota",
                ));
            }
        }
        (0..lacking(bounds.min)).map(|_| host.clone()).collect()
    }
}
