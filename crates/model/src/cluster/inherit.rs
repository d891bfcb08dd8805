//! How a narrower level of settings combines with a wider one.

use crate::{K3sNode, KubeadmNode, LoadBalancer, Machine, OneOrMany, TalosNode};

/// Both lists, where an item of `own` takes the place of the wider one with its key.
pub(super) fn overlay<T: Clone, K: PartialEq>(
    wider: &[T],
    own: &[T],
    key: impl Fn(&T) -> K,
) -> Vec<T> {
    let mut merged: Vec<T> = Vec::new();
    for item in wider.iter().chain(own) {
        match merged.iter_mut().find(|held| key(held) == key(item)) {
            Some(held) => *held = item.clone(),
            None => merged.push(item.clone()),
        }
    }
    merged
}

fn either<T: Clone>(own: &Option<T>, wider: &Option<T>) -> Option<T> {
    own.as_ref().or(wider.as_ref()).cloned()
}

fn either_list<T: Clone>(own: &OneOrMany<T>, wider: &OneOrMany<T>) -> OneOrMany<T> {
    if own.is_empty() { wider } else { own }.clone()
}

impl Machine {
    pub(crate) fn inheriting(&self, wider: &Self) -> Self {
        // An image and a template are two answers to one question.
        let has_own_source = self.image.is_some() || self.template.is_some();
        let source = if has_own_source { self } else { wider };
        Self {
            r#type: either(&self.r#type, &wider.r#type),
            cores: self.cores.or(wider.cores),
            memory: self.memory.or(wider.memory),
            disk: self.disk.or(wider.disk),
            disk_type: either(&self.disk_type, &wider.disk_type),
            disk_encryption_set: either(&self.disk_encryption_set, &wider.disk_encryption_set),
            trusted_launch: self.trusted_launch.or(wider.trusted_launch),
            spot: self.spot.or(wider.spot),
            zones: either_list(&self.zones, &wider.zones),
            architecture: self.architecture.or(wider.architecture),
            image: source.image.clone(),
            cpu_type: either(&self.cpu_type, &wider.cpu_type),
            storage: either(&self.storage, &wider.storage),
            template: source.template,
            pci: either_list(&self.pci, &wider.pci),
        }
    }
}

impl K3sNode {
    pub(super) fn inheriting(&self, wider: &Self) -> Self {
        let mut merged = wider.clone();
        merged.options.extend(self.options.clone());
        merged
    }
}

impl KubeadmNode {
    pub(super) fn inheriting(&self, wider: &Self) -> Self {
        let mut merged = wider.clone();
        merged.kubelet_args.extend(self.kubelet_args.clone());
        merged
    }
}

impl TalosNode {
    /// Leaves out the patches, which nodes share instead of copying.
    pub(super) fn inheriting(&self, wider: &Self) -> Self {
        let has_own_disk = self.install_disk.is_some() || !self.install_disk_selector.is_empty();
        let disk = if has_own_disk { self } else { wider };
        let nothing = Self::default();
        let image = if self.schematic.is_some() {
            &nothing
        } else {
            wider
        };
        Self {
            schematic: either(&self.schematic, &image.schematic),
            extensions: overlay(&image.extensions, &self.extensions, String::clone),
            kernel_args: [image.kernel_args.as_slice(), &self.kernel_args].concat(),
            overlay: either(&self.overlay, &image.overlay),
            secure_boot: self.secure_boot.or(wider.secure_boot),
            platform: either(&self.platform, &wider.platform),
            install_disk: disk.install_disk.clone(),
            install_disk_selector: disk.install_disk_selector.clone(),
            patches: Vec::new(),
        }
    }
}

impl LoadBalancer {
    pub(super) fn with_defaults_in_ports(&self) -> Self {
        let mut resolved = self.clone();
        for service in &mut resolved.ports {
            service.0.proxy_protocol.get_or_insert(self.proxy_protocol);
            service.0.health_check = either(&service.health_check, &self.health_check);
        }
        resolved
    }
}
