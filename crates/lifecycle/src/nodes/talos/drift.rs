//! How a running node differs from the cluster file, and what it takes to change it.

use keelwright_model::Version;
use keelwright_planner::{Cause, Drift, Effect};
use keelwright_render::talos::{self, MachineConfig};

/// The id of the schematic that adds nothing, which is what an image from elsewhere amounts to.
const STOCK_SCHEMATIC: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

const INSTALLER: &str = "machine.install.image";
const API_SERVER: &str = "cluster.apiServer.image";
const KUBERNETES_IMAGES: [&str; 5] = [
    "machine.kubelet.image",
    API_SERVER,
    "cluster.controllerManager.image",
    "cluster.scheduler.image",
    "cluster.proxy.image",
];

/// Settings whose change disturbs nothing that runs.
const UNDISTURBING: [&str; 14] = [
    "machine.certSANs",
    "machine.install",
    "machine.logging",
    "machine.nodeAnnotations",
    "machine.nodeLabels",
    "machine.nodeTaints",
    "machine.time",
    "machine.registries.mirrors",
    "cluster.allowSchedulingOnControlPlanes",
    "cluster.extraManifests",
    "cluster.inlineManifests",
    "RegistryMirrorConfig",
    "TimeSyncConfig",
    "UserVolumeConfig",
];

/// What Talos follows under `machine` while it runs. It reads the rest only as it boots.
const FOLLOWED: [&str; 23] = [
    "acceptedCAs",
    "ca",
    "certSANs",
    "controlPlane",
    "install",
    "kernel",
    "kubelet",
    "logging",
    "network",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
    "pods",
    "registries.mirrors",
    "seccompProfiles",
    "sysctls",
    "sysfs",
    "time",
    "features.hostDNS",
    "features.imageCache",
    "features.kubePrism",
    "features.kubernetesTalosAPIAccess",
    "features.nodeAddressSortAlgorithm",
];
/// What it accepts at once elsewhere, and uses from its next boot.
const READ_AT_BOOT: [&str; 6] = [
    "cluster.etcd",
    "EnvironmentConfig",
    "RegistryAuthConfig",
    "RegistryTLSConfig",
    "SecurityProfileConfig",
    "TrustedRootsConfig",
];

/// What a node says of itself.
pub(super) struct Running {
    pub version: String,
    pub schematic: Option<String>,
    pub config: MachineConfig,
}

pub(super) struct ConfigDiff {
    /// The differences that only an upgrade removes.
    pub image: Vec<Drift>,
    /// The keys and documents of the configuration that differ.
    pub settings: Vec<String>,
    /// The running and the wanted version of Kubernetes, if they differ.
    pub kubernetes: Option<(String, String)>,
    /// Whether the upgrade must wait for a version of Kubernetes that the new Talos runs.
    pub settings_first: bool,
}

impl ConfigDiff {
    /// With `own_image`, the node boots an image of the user's, whose content is not ours to judge.
    pub(super) fn find(running: &Running, wanted: &MachineConfig, own_image: bool) -> Self {
        let upgrade = |field| Drift::new(field, Effect::Reboot).caused_by(Cause::Image);
        let mut image = Vec::new();
        if let Some(version) = wanted
            .talos_version()
            .filter(|it| parse(it).is_some() && *it != running.version)
        {
            image
                .push(upgrade("distribution.talos.version").with_values(&running.version, version));
        }
        let schematic = running.schematic.as_deref().unwrap_or(STOCK_SCHEMATIC);
        let is_ours = |id: &&str| !own_image || *id != STOCK_SCHEMATIC;
        if let Some(id) = wanted
            .schematic_id()
            .filter(is_ours)
            .filter(|id| *id != schematic)
        {
            image.push(upgrade("schematic").with_values(schematic, id));
        }

        let versions = running
            .config
            .kubernetes_version()
            .zip(wanted.kubernetes_version());
        let kubernetes = versions.filter(|(from, to)| from != to);
        let midway = wanted
            .talos_version()
            .and_then(parse)
            .zip(kubernetes.and_then(|(from, _)| parse(from)));
        Self {
            image,
            settings: wanted.differences(&running.config),
            kubernetes: kubernetes.map(|(from, to)| (from.to_owned(), to.to_owned())),
            settings_first: midway.is_some_and(|(new, old)| !talos::runs_kubernetes(&new, &old)),
        }
    }

    /// Whether the new settings take a reboot. From 1.14 on a node no longer says so itself.
    pub(super) fn reboots(&self) -> bool {
        let is_under = |setting: &str, key: &&str| {
            setting
                .strip_prefix(key)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ' ']))
        };
        self.settings
            .iter()
            .any(|setting| match setting.strip_prefix("machine.") {
                Some(setting) => !FOLLOWED.iter().any(|key| is_under(setting, key)),
                None => READ_AT_BOOT.iter().any(|key| is_under(setting, key)),
            })
    }

    /// For the plan.
    pub(super) fn into_drift(self) -> Vec<Drift> {
        let reboots = self.reboots();
        let effect = |setting: &str| {
            if reboots {
                Effect::Reboot
            } else if UNDISTURBING
                .iter()
                .any(|prefix| setting.starts_with(prefix))
            {
                Effect::Live
            } else {
                Effect::Restart
            }
        };
        let is_told_otherwise = |setting: &str| {
            (setting == INSTALLER && !self.image.is_empty())
                || (KUBERNETES_IMAGES.contains(&setting) && self.kubernetes.is_some())
        };
        let settings = self
            .settings
            .iter()
            .filter(|setting| !is_told_otherwise(setting));
        let settings: Vec<_> = settings
            .map(|setting| Drift::new(setting, effect(setting)))
            .collect();
        let kubernetes = self.kubernetes.map(|(from, to)| {
            Drift::new("distribution.talos.kubernetes", effect("machine.kubelet"))
                .caused_by(Cause::Kubernetes)
                .with_values(from, to)
        });
        self.image
            .into_iter()
            .chain(kubernetes)
            .chain(settings)
            .collect()
    }
}

fn parse(version: &str) -> Option<Version> {
    version.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(talos: &str, kubernetes: &str, more: &str) -> MachineConfig {
        let installer = format!("factory.talos.dev/metal-installer/{STOCK_SCHEMATIC}:{talos}");
        let text = format!(
            "machine: {{install: {{image: '{installer}'}}, kubelet: {{image: 'k:{kubernetes}'}}, {more}}}"
        );
        MachineConfig::from_yaml(&text).unwrap()
    }

    fn towards(talos: &str, kubernetes: &str, more: &str) -> ConfigDiff {
        let running = Running {
            version: "v1.11.6".into(),
            schematic: None,
            config: config("v1.11.6", "v1.29.9", ""),
        };
        ConfigDiff::find(&running, &config(talos, kubernetes, more), false)
    }

    fn plan(config_diff: ConfigDiff) -> Vec<(String, Effect)> {
        config_diff
            .into_drift()
            .into_iter()
            .map(|it| (it.field, it.effect))
            .collect()
    }

    #[test]
    fn an_unchanged_node_has_no_drift() {
        assert_eq!(plan(towards("v1.11.6", "v1.29.9", "")), []);
    }

    #[test]
    fn versions_are_told_by_their_keys_in_the_cluster_file() {
        let expected = [
            ("distribution.talos.version".to_owned(), Effect::Reboot),
            ("distribution.talos.kubernetes".to_owned(), Effect::Restart),
        ];
        assert_eq!(plan(towards("v1.12.6", "v1.30.1", "")), expected);
    }

    #[test]
    fn what_talos_reads_only_at_boot_takes_a_reboot() {
        let effect = |more| plan(towards("v1.11.6", "v1.29.9", more))[0].1;
        assert_eq!(effect("nodeLabels: {a: b}"), Effect::Live);
        assert_eq!(effect("sysctls: {a: b}"), Effect::Restart);
        assert_eq!(effect("env: {A: b}"), Effect::Reboot);
        assert_eq!(effect("files: [a]"), Effect::Reboot);
    }

    #[test]
    fn kubernetes_goes_first_only_when_the_new_talos_cannot_run_the_old_one() {
        assert!(towards("v1.12.6", "v1.30.1", "").settings_first);
        assert!(!towards("v1.11.7", "v1.30.1", "").settings_first);
    }

    #[test]
    fn both_versions_are_given_to_the_planner_to_check() {
        let drift = towards("v1.13.0", "v1.31.0", "").into_drift();
        let told = drift.into_iter().map(|it| (it.cause, it.values.unwrap()));
        let versions = |from: &str, to: &str| (from.to_owned(), to.to_owned());
        let expected = [
            (Cause::Image, versions("v1.11.6", "v1.13.0")),
            (Cause::Kubernetes, versions("v1.29.9", "v1.31.0")),
        ];
        assert_eq!(Vec::from_iter(told), expected);
    }
}
