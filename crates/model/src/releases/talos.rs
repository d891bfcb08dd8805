//! Releases of Talos.

use std::ops::RangeInclusive;

use crate::Version;

/// One minor release of Talos 1.x.
#[derive(Debug, PartialEq, Eq)]
pub struct Release {
    /// Its minor version.
    pub minor: u32,
    /// The minor versions of Kubernetes 1.x that it runs.
    pub kubernetes: RangeInclusive<u32>,
    /// The shape in which a new cluster's configuration is written.
    pub shape: Shape,
    /// Its patch releases end when the second release after it is out.
    pub(super) last_day: Option<&'static str>,
    /// The kinds of extra document that it introduced.
    new_kinds: &'static str,
}

/// How a machine configuration is laid out. Patches are written against a shape, so a cluster
/// keeps its first one through upgrades.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// Host name, links, resolvers and mirrors are documents of their own.
    pub split_documents: bool,
    /// Features that later became unconditional are still switched on by name.
    pub feature_switches: bool,
    /// GRUB takes the kernel's command line from the image.
    pub image_command_line: bool,
    /// `machine.network` is written even when empty.
    pub empty_network: bool,
}

const SINGLE_DOCUMENT: Shape = Shape {
    split_documents: false,
    feature_switches: true,
    image_command_line: false,
    empty_network: true,
};
const SPLIT_DOCUMENTS: Shape = Shape {
    split_documents: true,
    feature_switches: false,
    image_command_line: true,
    empty_network: true,
};
const WITHOUT_EMPTY_NETWORK: Shape = Shape {
    empty_network: false,
    ..SPLIT_DOCUMENTS
};

pub(super) static RELEASES: [Release; 5] = [
    Release {
        minor: 10,
        kubernetes: 28..=33,
        shape: SINGLE_DOCUMENT,
        last_day: Some("2025-12-22"),
        new_kinds: "EthernetConfig EventSinkConfig ExtensionServiceConfig KmsgLogConfig
            KubeSpanEndpointsConfig NetworkDefaultActionConfig NetworkRuleConfig
            PCIDriverRebindConfig SideroLinkConfig TrustedRootsConfig UserVolumeConfig
            VolumeConfig WatchdogTimerConfig",
    },
    Release {
        minor: 11,
        kubernetes: 29..=34,
        shape: SINGLE_DOCUMENT,
        last_day: Some("2026-04-27"),
        new_kinds: "ExistingVolumeConfig RawVolumeConfig SwapVolumeConfig ZswapConfig",
    },
    Release {
        minor: 12,
        kubernetes: 30..=35,
        shape: SPLIT_DOCUMENTS,
        last_day: Some("2026-09-03"),
        new_kinds:
            "BondConfig BridgeConfig DHCPv4Config DHCPv6Config DummyLinkConfig HCloudVIPConfig
            HostnameConfig Layer2VIPConfig LinkAliasConfig LinkConfig OOMConfig
            RegistryAuthConfig RegistryMirrorConfig RegistryTLSConfig ResolverConfig
            StaticHostConfig TimeSyncConfig VLANConfig WireguardConfig",
    },
    Release {
        minor: 13,
        kubernetes: 31..=36,
        shape: WITHOUT_EMPTY_NETWORK,
        last_day: None,
        new_kinds:
            "BlackholeRouteConfig EnvironmentConfig ExternalVolumeConfig ImageVerificationConfig
            KubeSpanConfig RoutingRuleConfig TCPProbeConfig VRFConfig",
    },
    // It reads the shape of 1.13, in which the patches that are written for every earlier release fit.
    Release {
        minor: 14,
        kubernetes: 32..=37,
        shape: WITHOUT_EMPTY_NETWORK,
        last_day: None,
        new_kinds:
            "BGPInstanceConfig CRIBaseRuntimeSpecConfig CRICustomizationConfig ContainerConfig
            DiscoveryIdentityConfig DiscoveryServiceConfig EtcFileConfig FilesystemScrubConfig
            FilesystemTrimConfig HTTPProbeConfig ImageCacheConfig KernelModuleConfig
            KubeAPIServerCAConfig KubeAPIServerConfig KubeAdmissionControlConfig
            KubeAggregatorCAConfig KubeAuditPolicyConfig KubeAuthenticationConfig
            KubeAuthorizerConfig KubeClusterConfig KubeControllerManagerConfig KubeCoreDNSConfig
            KubeCredentialProviderConfig KubeEtcdEncryptionConfig KubeExternalManifestConfig
            KubeFlannelCNIConfig KubeInlineManifestConfig KubeNetworkConfig KubeNodeConfig
            KubePrismConfig KubeProxyConfig KubeSchedulerConfig KubeServiceAccountConfig
            KubeStaticPodConfig KubeTalosAPIAccessConfig KubeletConfig LVMLogicalVolumeConfig
            LVMVolumeGroupConfig RAIDArrayConfig SecurityProfileConfig SysctlConfig SysfsConfig
            UdevRulesConfig UnattendedInstallConfig VethConfig",
    },
];

impl Release {
    /// The release that a version is treated as: its own, or the newest for a later one of 1.x.
    pub fn of(version: &Version) -> Option<&'static Self> {
        Self::newest_first().find(|it| version.major() == 1 && it.minor <= version.minor())
    }

    /// Every known release.
    pub fn newest_first() -> impl Iterator<Item = &'static Self> {
        RELEASES.iter().rev()
    }

    /// The release that [`Self::name`] names.
    pub fn named(name: &str) -> Option<&'static Self> {
        RELEASES.iter().find(|release| release.name() == name)
    }

    /// The first release that reads documents of `kind`.
    pub fn introducing(kind: &str) -> Option<&'static Self> {
        (RELEASES.iter()).find(|it| it.new_kinds.split_whitespace().any(|own| own == kind))
    }

    /// Every known release, for messages.
    pub fn known() -> String {
        let [oldest, .., newest] = &RELEASES;
        format!("{} to {}", oldest.name(), newest.name())
    }

    /// Its name, such as `v1.14`.
    pub fn name(&self) -> String {
        format!("v1.{}", self.minor)
    }

    /// The shapes that a cluster on this release may have, its own first.
    pub fn shapes_so_far(&self) -> impl Iterator<Item = Shape> {
        let so_far = Self::newest_first().filter(|release| release.minor <= self.minor);
        so_far.map(|release| release.shape)
    }
}

/// The minor versions of Kubernetes 1.x that a version of Talos runs. So far each release has moved
/// both ends by one, and those after the newest known one are taken to do the same.
pub fn kubernetes_minors(talos: &Version) -> Option<RangeInclusive<u32>> {
    let release = Release::of(talos)?;
    let moved = |minor: &u32| minor.saturating_add(talos.minor() - release.minor);
    Some(moved(release.kubernetes.start())..=moved(release.kubernetes.end()))
}

/// The newest Talos that runs `kubernetes`, to assume where none is stated.
pub fn fitting_talos(kubernetes: &Version) -> String {
    let mut releases = Release::newest_first().enumerate();
    match releases.find(|(_, it)| it.kubernetes.contains(&kubernetes.minor())) {
        Some((1.., older)) => format!("{}.0", older.name()),
        _ => super::STARTER_TALOS.to_owned(),
    }
}

/// The newest known Kubernetes that `talos` runs, to assume where none is stated.
pub fn fitting_kubernetes(talos: &Version) -> String {
    match Release::of(talos) {
        Some(older) if Some(older) != RELEASES.last() => format!("v1.{}.0", older.kubernetes.end()),
        _ => super::STARTER_KUBERNETES.to_owned(),
    }
}

/// Whether a version of Talos may read documents of `kind`. One that is not known may read any.
pub fn reads(talos: &Version, kind: &str) -> bool {
    match Release::introducing(kind) {
        Some(first) => first.minor <= talos.minor(),
        None => Release::of(talos).is_some_and(|release| release.minor < talos.minor()),
    }
}
