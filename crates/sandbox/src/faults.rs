//! What goes wrong, decided in one place for all clouds.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Everything that a sandbox does wrong on purpose. Start from `Faults::default()` and set fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Faults {
    /// Random trouble.
    pub weather: Option<Weather>,
    /// The write at which the connection to the sandbox is lost for good.
    pub cut: Option<Cut>,
    /// Errors for chosen requests.
    pub refusals: Vec<Refusal>,
    /// Each entry makes one accepted operation fail later: the next whose name contains it. Names
    /// are Hetzner's action commands, Proxmox's task types and Azure's resource ids.
    pub failing_operations: Vec<String>,
    /// How many machines an account may have.
    pub machine_quota: Option<usize>,
    /// Proxmox privileges and Azure actions that the credential lacks, such as `VM.Allocate`.
    pub withheld_privileges: Vec<String>,
    /// Proxmox hosts that the others have lost touch with. Their VMs go on running.
    pub offline_hosts: Vec<String>,
    /// Proxmox storages that no host can reach.
    pub offline_storages: Vec<String>,
    /// Hetzner server types and Azure sizes that cannot be ordered, as their catalogue says.
    pub sold_out: Vec<String>,
    /// Hetzner server types and Azure sizes that are in the catalogue, and for which there is no room.
    pub without_capacity: Vec<String>,
    /// How many vCPUs an Azure subscription may have in each region.
    pub core_quota: Option<u64>,
    /// How many public addresses an Azure subscription may have in each region.
    pub address_quota: Option<u64>,
}

/// Seeded random trouble.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Weather {
    /// The same seed and the same order of calls give the same trouble.
    pub seed: u64,
    /// The share of calls that meet a 429, a 5xx, a reset, a stall or a truncated body. Some of
    /// those take effect all the same.
    pub failing_calls: f64,
    /// The share of accepted operations that fail later.
    pub failing_operations: f64,
    /// For how many simulated seconds a new resource is missing from lists.
    pub list_lag_seconds: u32,
    /// How many calls an access token is good for, where tokens expire.
    pub token_uses: Option<u32>,
}

impl Weather {
    /// A fifth of all calls and a twentieth of operations fail, lists lag and tokens expire.
    pub fn bad(seed: u64) -> Self {
        Self {
            seed,
            failing_calls: 0.2,
            failing_operations: 0.05,
            list_lag_seconds: 3,
            token_uses: Some(60),
        }
    }
}

/// Loses the connection at one write, and for every call and machine after it, until new faults
/// are set. Writes count from 1, from when the faults were set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cut {
    /// The write never arrives.
    Before(u64),
    /// The write takes effect and its reply is lost.
    After(u64),
}

/// Answers matching requests with an error in the service's own format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refusal {
    /// The request's method, in capitals.
    pub method: String,
    /// How the request's path ends.
    pub path: String,
    /// The HTTP status of the reply.
    pub status: u16,
    /// The service's error code; for Proxmox, its message.
    pub code: String,
    /// How many requests are refused.
    pub times: u32,
}

/// What becomes of one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FaultDecision {
    pub(crate) takes_effect: bool,
    pub(crate) delivery: Delivery,
}

/// What the client gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    Reply,
    /// An error in place of the reply; without a code, the service's usual one for that status.
    Error(u16, Option<String>),
    Reset,
    Stall,
    Truncated,
}

/// The faults in force and how far they have got.
#[derive(Default)]
pub(crate) struct Injector {
    faults: Faults,
    random: fastrand::Rng,
    writes: u64,
    cut_off: bool,
}

impl Injector {
    pub(crate) fn new(faults: Faults) -> Self {
        let seed = faults.weather.as_ref().map_or(0, |weather| weather.seed);
        Self {
            faults,
            random: fastrand::Rng::with_seed(seed),
            writes: 0,
            cut_off: false,
        }
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.cut_off
    }

    pub(crate) fn decide_fault(
        &mut self,
        method: &str,
        path: &str,
        is_write: bool,
    ) -> FaultDecision {
        let (takes_effect, delivery) = self
            .cut(is_write)
            .or_else(|| self.refusal(method, path))
            .or_else(|| self.weather())
            .unwrap_or((true, Delivery::Reply));
        FaultDecision {
            takes_effect,
            delivery,
        }
    }

    fn cut(&mut self, is_write: bool) -> Option<(bool, Delivery)> {
        if self.cut_off {
            return Some((false, Delivery::Reset));
        }
        self.writes += u64::from(is_write);
        let cut = self.faults.cut?;
        let (Cut::Before(write) | Cut::After(write)) = cut;
        self.cut_off = is_write && self.writes == write;
        self.cut_off
            .then_some((cut == Cut::After(write), Delivery::Reset))
    }

    fn refusal(&mut self, method: &str, path: &str) -> Option<(bool, Delivery)> {
        let mut refusals = self.faults.refusals.iter_mut();
        let refusal =
            refusals.find(|r| r.times > 0 && r.method == method && path.ends_with(&r.path))?;
        refusal.times -= 1;
        Some((
            false,
            Delivery::Error(refusal.status, Some(refusal.code.clone())),
        ))
    }

    fn weather(&mut self) -> Option<(bool, Delivery)> {
        if self.random.f64() >= self.faults.weather.as_ref()?.failing_calls {
            return None;
        }
        Some(match self.random.u8(..10) {
            0 | 1 => (false, Delivery::Error(429, None)),
            2 => (false, Delivery::Error(503, None)),
            3 => (false, Delivery::Error(502, None)),
            4 => (self.random.bool(), Delivery::Error(500, None)),
            5 => (self.random.bool(), Delivery::Error(504, None)),
            6 | 7 => (self.random.bool(), Delivery::Reset),
            8 => (self.random.bool(), Delivery::Stall),
            _ => (true, Delivery::Truncated),
        })
    }

    /// Whether the operation that is being accepted will fail later.
    pub(crate) fn will_fail(&mut self, operation: &str) -> bool {
        let chosen = &mut self.faults.failing_operations;
        if let Some(index) = chosen.iter().position(|part| operation.contains(part)) {
            chosen.remove(index);
            return true;
        }
        let weather = self.faults.weather.as_ref();
        weather.is_some_and(|weather| self.random.f64() < weather.failing_operations)
    }

    pub(crate) fn list_lag(&self) -> Duration {
        let seconds = self
            .faults
            .weather
            .as_ref()
            .map_or(0, |weather| weather.list_lag_seconds);
        Duration::from_secs(seconds.into())
    }

    pub(crate) fn token_uses(&self) -> Option<u32> {
        self.faults.weather.as_ref()?.token_uses
    }

    pub(crate) fn grants(&self, privilege: &str) -> bool {
        self.faults
            .withheld_privileges
            .iter()
            .all(|withheld| withheld != privilege)
    }

    pub(crate) fn withheld(&self) -> &[String] {
        &self.faults.withheld_privileges
    }

    pub(crate) fn is_storage_offline(&self, storage: &str) -> bool {
        self.faults.offline_storages.iter().any(|it| it == storage)
    }

    pub(crate) fn address_quota(&self) -> Option<u64> {
        self.faults.address_quota
    }

    pub(crate) fn is_offline(&self, host: &str) -> bool {
        self.faults.offline_hosts.iter().any(|it| it == host)
    }

    pub(crate) fn is_sold_out(&self, machine_type: &str) -> bool {
        self.faults.sold_out.iter().any(|it| it == machine_type)
    }

    pub(crate) fn has_room_for(&self, machine_type: &str) -> bool {
        let full = &self.faults.without_capacity;
        !self.is_sold_out(machine_type) && full.iter().all(|it| it != machine_type)
    }

    pub(crate) fn core_quota(&self) -> Option<u64> {
        self.faults.core_quota
    }

    pub(crate) fn allows_machines(&self, count: usize) -> bool {
        self.faults.machine_quota.is_none_or(|quota| count <= quota)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault_decisions(
        faults: Faults,
        writes: impl IntoIterator<Item = bool>,
    ) -> Vec<FaultDecision> {
        let mut injector = Injector::new(faults);
        writes
            .into_iter()
            .map(|is_write| injector.decide_fault("POST", "/", is_write))
            .collect()
    }

    #[test]
    fn a_cut_counts_only_writes_and_then_stops_everything() {
        for (cut, second_write_lands) in [(Cut::Before(2), false), (Cut::After(2), true)] {
            let faults = Faults {
                cut: Some(cut),
                ..Faults::default()
            };
            let seen: Vec<_> = fault_decisions(faults, [true, false, true, false, true])
                .into_iter()
                .map(|decide_fault| {
                    (
                        decide_fault.takes_effect,
                        decide_fault.delivery == Delivery::Reply,
                    )
                })
                .collect();
            let lost = (false, false);
            assert_eq!(
                seen,
                [
                    (true, true),
                    (true, true),
                    (second_write_lands, false),
                    lost,
                    lost
                ]
            );
        }
    }

    #[test]
    fn bad_weather_repeats_with_its_seed_and_fails_a_fifth() {
        let run = |seed| {
            fault_decisions(
                Faults {
                    weather: Some(Weather::bad(seed)),
                    ..Faults::default()
                },
                [true; 1000],
            )
        };
        assert_eq!(run(1), run(1));
        assert_ne!(run(1), run(2));
        let failed = run(1)
            .iter()
            .filter(|decide_fault| decide_fault.delivery != Delivery::Reply)
            .count();
        assert!((150..250).contains(&failed), "{failed}");
    }
}
