//! The codes by which warnings are known and acknowledged.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::value::keyword;

keyword! {
    /// What a warning is about. Its words may change between releases, and its code does not.
    #[non_exhaustive]
    pub enum WarningCode {
        /// An outside provider's own warning.
        #[default]
        Provider = "provider",
        /// The number of control planes is even.
        EvenControlPlanes = "even-control-planes",
        /// One location holds half of the control planes or more.
        UnbalancedControlPlanes = "unbalanced-control-planes",
        /// Several control planes have no address in common.
        NoSharedEndpoint = "no-shared-endpoint",
        /// The Kubernetes API is open to the world.
        OpenApi = "open-api",
        /// A key does nothing in this cluster.
        NoEffect = "no-effect",
        /// The nodes' network has no gateway.
        NoGateway = "no-gateway",
        /// Text looks like a reference to a secret, and none is declared.
        UndeclaredSecret = "undeclared-secret",
        /// Nothing refers to a secret value.
        UnusedSecret = "unused-secret",
        /// The secrets file is plain text, and git does not ignore it.
        ExposedSecrets = "exposed-secrets",
        /// A version is outside those that this release knows.
        UnknownRelease = "unknown-release",
        /// A version gets no more security fixes.
        EndOfLife = "end-of-life",
        /// The lock is another cluster's, and nothing was built from it.
        LockReplaced = "lock-replaced",
        /// The lock gives up addresses or a range.
        AddressesReleased = "addresses-released",
        /// The lock keeps a range that the file does not name.
        UnnamedRange = "unnamed-range",
        /// A patch or an option sets a range that the address plan does not have.
        UnplannedRange = "unplanned-range",
        /// Pods cannot use some of the name servers.
        NameServers = "name-servers",
        /// Talos ignores `network.clusterDns`.
        ClusterDns = "cluster-dns",
        /// Add-ons have no node to run on.
        AllNodesTainted = "all-nodes-tainted",
        /// k3s has no such option, as far as is known.
        UnknownOption = "unknown-option",
        /// The embedded registry and the mirrors do not fit together.
        RegistrySharing = "registry-sharing",
        /// kubeadm would miss a file, or find a machine too small.
        KubeadmPreflight = "kubeadm-preflight",
        /// A patch fixes the version of the Talos installer.
        PinnedInstaller = "pinned-installer",
        /// Tags cannot add extensions to a schematic that is given by id.
        FixedSchematic = "fixed-schematic",
        /// Nothing says which link of a Talos node is on a network.
        UnknownLink = "unknown-link",
        /// Talos's discovery service is off, and nodes need it.
        NoDiscovery = "no-discovery",
        /// OpenShift's installer files are missing, or do not fit the file.
        InstallerFiles = "installer-files",
        /// OpenShift lacks a pool called `worker`.
        NoWorkerPool = "no-worker-pool",
        /// The cloud controller cannot use the proxy.
        ProxyBypassed = "proxy-bypassed",
        /// Azure's egress may not serve every machine.
        OutboundRoute = "outbound-route",
        /// An autoscaled pool can outgrow a quota.
        Quota = "quota",
        /// An autoscaled pool's machine type cannot be ordered now.
        TypeUnavailable = "type-unavailable",
        /// Traffic between nodes will pass routers, as the cluster outgrows one network.
        CrossNetworkTraffic = "cross-network-traffic",
        /// New servers may share a host.
        NoPlacementGroup = "no-placement-group",
        /// A VM that changes is under Proxmox's HA.
        HighAvailability = "high-availability",
        /// A bridge may lack the MTU that VMs need.
        BridgeMtu = "bridge-mtu",
        /// The credentials can plan, and could not apply.
        ReadOnlyCredentials = "read-only-credentials",
        /// A change must wait for a host.
        Blocked = "blocked",
        /// The Kubernetes API does not answer.
        ApiDown = "api-down",
        /// Nothing of a cluster that has run was found.
        NothingFound = "nothing-found",
        /// Secrets are not encrypted in etcd yet.
        SecretsNotEncrypted = "secrets-not-encrypted",
        /// The lock does not know of nodes that run.
        StaleLock = "stale-lock",
        /// This goes on from a run that did not end.
        UnfinishedRun = "unfinished-run",
        /// A rotation has not ended.
        UnfinishedRotation = "unfinished-rotation",
        /// Autoscaled nodes are left as they are.
        AutoscaledSkipped = "autoscaled-skipped",
        /// A node that someone else joined is left alone.
        ForeignNode = "foreign-node",
        /// A machine does not answer.
        NodeUnreachable = "node-unreachable",
        /// A node cannot take pods.
        NodeUnwell = "node-unwell",
        /// Claims were lost with their node.
        DataLost = "data-lost",
        /// Nodes wait for a network plugin.
        NoNetworkPlugin = "no-network-plugin",
        /// An object cannot be compared with its manifest.
        ManifestNotCompared = "manifest-not-compared",
        /// A step that only eases a node's leaving has failed.
        StepSkipped = "step-skipped",
        /// The cluster is not held against other operators.
        NotHeld = "not-held",
        /// The hold could not be given back.
        StillHeld = "still-held",
        /// The cloud does not answer, so the lock's addresses are used.
        CloudUnreachable = "cloud-unreachable",
        /// The forecast lacked a step, so the rest is planned again.
        Replanned = "replanned",
        /// `status` cannot work out what an apply would change.
        CannotPlan = "cannot-plan",
        /// `status` has found a problem. It stays among the problems.
        Unwell = "unwell",
        /// An import could not carry a setting over exactly.
        Imported = "imported",
    }
}

impl WarningCode {
    /// A warning with this code.
    pub fn saying(self, message: impl Into<String>) -> Warning {
        Warning {
            code: self,
            message: message.into(),
        }
    }
}

/// Something that needs attention and stops nothing. One about a key of the file is a
/// [`Problem`](crate::Problem).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// What it is about.
    pub code: WarningCode,
    /// What is the matter.
    pub message: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
