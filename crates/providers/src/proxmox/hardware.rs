//! The options that can be set only while a machine is off. Others set some too, and add cards and
//! devices of their own, so each is changed no more than the cluster file asks.

use super::api::{Parameters, parameters};
use super::machine::{BOOT_DRIVE, Machine};
use super::mark::Managed;
use super::property::{self, Nic};
use super::site::Fields;

/// The processor of a VM whose configuration names none.
pub(super) const UNSTATED_CPU: &str = "kvm64";

/// A numbered family of options.
pub(super) struct Bus<'a> {
    config: &'a Fields,
    prefix: &'static str,
    identify: fn(&str) -> String,
    ours: Option<&'a [String]>,
}

impl<'a> Bus<'a> {
    pub(super) fn cards(config: &'a Fields, managed: Option<&'a Managed>) -> Self {
        Self {
            config,
            prefix: "net",
            identify: |text| Nic::parse(text).mac,
            ours: managed.map(|it| &it.cards[..]),
        }
    }

    pub(super) fn pci(config: &'a Fields, managed: Option<&'a Managed>) -> Self {
        Self {
            config,
            prefix: "hostpci",
            identify: mapping,
            ours: managed.map(|it| &it.pci[..]),
        }
    }

    /// The key and the text of each that is ours.
    pub(super) fn ours(&self) -> Vec<(String, String)> {
        let mut slots: Vec<_> = self.config.slots(self.prefix).collect();
        slots.sort_unstable();
        let keys = slots.iter().map(|slot| self.key(*slot));
        let mut all: Vec<_> = keys
            .map(|key| (key.clone(), self.config.text(&key)))
            .collect();
        match self.ours {
            Some(ours) => ours
                .iter()
                .filter_map(|it| self.take(&mut all, it))
                .collect(),
            None => all,
        }
    }

    fn key(&self, slot: u8) -> String {
        format!("{}{slot}", self.prefix)
    }

    fn take(&self, from: &mut Vec<(String, String)>, name: &str) -> Option<(String, String)> {
        let position = from
            .iter()
            .position(|(_, text)| (self.identify)(text) == name)?;
        Some(from.remove(position))
    }

    /// Each of `wanted` stays in its slot, or takes the first that nobody else has.
    fn arrange<T>(
        &self,
        wanted: &[T],
        name: impl Fn(&T) -> &str,
        text: impl Fn(&T, Option<&str>) -> String,
    ) -> Parameters {
        let mut unwanted = self.ours();
        let present: Vec<_> = wanted
            .iter()
            .map(|it| self.take(&mut unwanted, name(it)))
            .collect();
        let mut options: Parameters = unwanted
            .iter()
            .map(|(key, _)| (key.clone(), String::new()))
            .collect();
        let is_free = |key: &String| {
            self.config.text(key).is_empty() || unwanted.iter().any(|(it, _)| it == key)
        };
        let mut free = (0..u8::MAX).map(|slot| self.key(slot)).filter(is_free);
        for (item, present) in wanted.iter().zip(present) {
            let (key, present) = present.unzip();
            options.extend(
                key.or_else(|| free.next())
                    .map(|key| (key, text(item, present.as_deref()))),
            );
        }
        options
    }
}

pub(super) fn mapping(device: &str) -> String {
    property::value(device, "mapping")
        .unwrap_or(device)
        .to_owned()
}

pub(super) fn cores(config: &Fields) -> u64 {
    let count = |key| config.number(key).unwrap_or(1);
    count("cores").saturating_mul(count("sockets"))
}

/// What a machine starts out with. Its administrator may know better.
pub(super) fn defaults() -> Parameters {
    parameters([
        // The kubelet counts on the memory that it saw at its start.
        ("balloon", &0),
        ("scsihw", &"virtio-scsi-pci"),
        ("boot", &format!("order={BOOT_DRIVE}")),
        // Debian's and Ubuntu's cloud images can panic without a serial port.
        ("serial0", &"socket"),
        ("ostype", &"l26"),
        ("onboot", &1),
    ])
}

impl Machine {
    /// The options that give `config` this hardware. An empty one is to be deleted.
    pub(super) fn hardware(&self, config: &Fields, managed: Option<&Managed>) -> Parameters {
        let cpu = property::with_head(&config.text("cpu"), "cputype", &self.cpu_type);
        let mut options = parameters([("memory", &self.memory), ("cpu", &cpu)]);
        if cores(config) != self.cores {
            options.extend(parameters([("cores", &self.cores), ("sockets", &1)]));
        }
        if self.guest_agent {
            options.insert(
                "agent".to_owned(),
                property::with_head(&config.text("agent"), "enabled", "1"),
            );
        }
        if !self.pci.is_empty() && !config.text("machine").contains("q35") {
            options.insert("machine".to_owned(), "q35".to_owned());
        }
        options.extend(Bus::cards(config, managed).arrange(
            &self.networks,
            |it| &it.mac,
            Nic::property,
        ));
        let device = |name: &String, present: Option<&str>| {
            present.map_or_else(|| format!("mapping={name},pcie=1"), str::to_owned)
        };
        options.extend(Bus::pci(config, managed).arrange(&self.pci, |it| it, device));
        options
    }
}
