//! Puts a node's machine configuration together: stock settings, the cluster file's, then patches.

use json_patch::merge;
use keelwright_model::releases::talos::Shape;
use keelwright_model::{Cluster, Links, Node, Role, Talos};
use keelwright_netplan::Lock;
use keelwright_pki::TalosSecrets;
use serde_json::{Value, json};

use super::disks::{self, InstallDisk};
use super::document::{Document, non_empty, without_nulls};
use super::network::Networking;
use super::outbound;
use super::patches::Patches;

use super::rotation;
use super::validity::{HOSTNAME, RESOLVER, is_set};
use super::{Image, MachineConfig, additions, issuer, stock};
use crate::endpoints::awaits_public_address;
use crate::{Endpoints, Inputs, Result};
use keelwright_model::releases::TALOS_SEVERAL_KEYS_MINOR;

const LINK_KINDS: &[&str] = &[
    "LinkConfig",
    "BondConfig",
    "BridgeConfig",
    "VLANConfig",
    "DHCPv4Config",
];

/// Makes the machine configurations of one cluster. What nodes share is worked out once.
pub struct Generator<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) lock: &'a Lock,
    pub(super) talos: &'a Talos,
    pub(super) endpoints: Endpoints,
    shape: Shape,
    pub(super) patches: Patches<'a>,
    control_plane: Value,
    worker: Value,
    /// The documents that every node has.
    pub(super) shared: Vec<Document>,
    /// The documents in which control planes hold several keys of one kind.
    pub(super) keys: Vec<Document>,
}

impl<'a> Generator<'a> {
    /// Fails if the cluster runs no Talos that can be rendered, or a patch cannot be read.
    pub fn new(inputs: Inputs<'a>) -> Result<Self> {
        inputs.checked()?;
        let talos = super::settings(inputs.cluster)?;
        let release = super::release(talos)?;
        let (mut patches, problems) =
            Patches::read(inputs.cluster, inputs.attachments, &talos.version);
        if let Some(problem) = problems.into_iter().next() {
            return Err(problem.into());
        }
        patches.fill(inputs.cluster, inputs.attachments, inputs.secret_values)?;
        let shape = super::recorded_shape(inputs.lock, release)?;
        let secrets = Some(inputs.secrets.talos()?);
        let mut generator = Self::assemble(inputs.cluster, inputs.lock, shape, patches, secrets)?;
        merge(
            &mut generator.control_plane,
            &outbound::settings(inputs, Role::ControlPlane)?,
        );
        merge(
            &mut generator.worker,
            &outbound::settings(inputs, Role::Worker)?,
        );
        generator.shared = outbound::documents(inputs)?;
        let (secrets, main) = (inputs.secrets, &mut generator.control_plane);
        merge(
            &mut generator.worker,
            &rotation::accepted(secrets, Role::Worker)?,
        );
        merge(main, &rotation::accepted(secrets, Role::ControlPlane)?);
        generator.keys.extend(rotation::encryption(secrets, main)?);
        if talos.version.minor() >= TALOS_SEVERAL_KEYS_MINOR {
            generator
                .keys
                .extend(rotation::service_accounts(secrets, main)?);
        }
        Ok(generator)
    }

    /// Without secrets, the configurations serve only to try patches on.
    pub(super) fn assemble(
        cluster: &'a Cluster,
        lock: &'a Lock,
        shape: Shape,
        patches: Patches<'a>,
        secrets: Option<&TalosSecrets>,
    ) -> Result<Self> {
        let talos = super::settings(cluster)?;
        let endpoints = Endpoints::of(cluster, lock)?;
        let identity = json!({"cluster": {
            "clusterName": cluster.name(),
            "controlPlane": {"endpoint": additions::endpoint(cluster, &endpoints)},
            "network": {
                "cni": additions::cni(cluster, lock, talos),
                "dnsDomain": cluster.network().cluster_domain(),
                "podSubnets": lock.addresses.pods(),
                "serviceSubnets": lock.addresses.services(),
            },
        }});
        let of_role = |role| -> Result<Value> {
            let mut main = stock::settings(role, shape, &talos.kubernetes);
            let secrets = stock::secrets(role, secrets);
            for part in [&identity, &additions::of_role(cluster, role)?, &secrets] {
                merge(&mut main, part);
            }
            if cluster.control_planes_take_workloads() {
                // Otherwise a service's load balancer would have no node to send to.
                merge(
                    &mut main,
                    &json!({"machine": {"nodeLabels": {stock::NO_LOAD_BALANCERS: null}}}),
                );
            }
            Ok(main)
        };
        let (control_plane, worker) = (of_role(Role::ControlPlane)?, of_role(Role::Worker)?);
        Ok(Self {
            cluster,
            lock,
            talos,
            endpoints,
            shape,
            patches,
            control_plane,
            worker,
            shared: Vec::new(),
            keys: Vec::new(),
        })
    }

    /// The configuration of one of the cluster's nodes. Fails if a patch does not apply to it.
    pub fn machine_config(&self, node: &Node) -> Result<MachineConfig> {
        let mut main = if node.is_control_plane() {
            &self.control_plane
        } else {
            &self.worker
        }
        .clone();
        for part in [
            additions::of_node(self.cluster, self.lock, node),
            self.names(node),
            self.install(node),
        ] {
            merge(&mut main, &part);
        }
        let mut extra = Vec::new();
        self.add_network(node, &mut main, &mut extra);
        self.add_mirrors(node, &mut main, &mut extra);
        extra.extend(self.user_volumes(node));
        extra.extend_from_slice(&self.shared);
        extra.extend(
            self.keys
                .iter()
                .filter(|_| node.is_control_plane())
                .cloned(),
        );

        let mut documents = vec![Document(main)];
        documents.append(&mut extra);
        self.patches.apply(node, &mut documents)?;
        self.drop_conflicting_defaults(node, &mut documents);
        for main in documents.iter_mut().filter(|it| it.is_main()) {
            if node.is_control_plane() {
                issuer::keep(self.lock, main);
            }
        }
        let mut config = MachineConfig {
            documents,
            provisional: self.is_provisional(node),
            device_is_open: false,
        };
        let machine = self.lock.machines.get(&node.name);
        config.settle_device(machine.and_then(|it| it.install_disk.as_deref()));
        Ok(config)
    }

    /// Takes back those of our own settings that Talos would refuse beside what the patches made.
    fn drop_conflicting_defaults(&self, node: &Node, documents: &mut Vec<Document>) {
        const FLANNEL: &str = "/cluster/network/cni/flannel";
        if node.patches.is_empty() {
            return;
        }
        let Some(main) = documents.iter().find(|it| it.is_main()) else {
            return;
        };
        let mut change = json!({});
        let cni = main.text("/cluster/network/cni/name");
        let is_idle = cni != Some("flannel") && main.at(FLANNEL).is_some();
        if is_idle && node.is_control_plane() && !self.patches.set(node, FLANNEL) {
            change = json!({"cluster": {"network": {"cni": {"flannel": null}}}});
        }
        // An operation on a whole section may bring the older form of a setting.
        let mut replaced = Vec::new();
        for ((kind, keys), field, ours) in [
            (HOSTNAME, "hostname", json!(node.name)),
            (
                RESOLVER,
                "nameservers",
                json!(self.networking(node).nameservers),
            ),
        ] {
            let is_ours = documents.iter().any(|it| it.kind() == Some(kind))
                && !self.patches.write(node, &[kind]);
            if is_ours && keys.iter().any(|key| is_set(main, key)) {
                replaced.push(kind);
                if !is_set(main, &format!("/machine/network/{field}")) {
                    merge(&mut change, &json!({"machine": {"network": {field: ours}}}));
                }
            }
        }
        documents.retain(|it| !it.kind().is_some_and(|kind| replaced.contains(&kind)));
        for main in documents.iter_mut().filter(|it| it.is_main()) {
            merge(&mut main.0, &change);
        }
    }

    pub(super) fn is_provisional(&self, node: &Node) -> bool {
        self.endpoints.lacks_sans_of(self.lock, node)
            || awaits_public_address(self.lock, node)
            || disks::mounted(node).any(|volume| disks::device(self.lock, node, volume).is_none())
    }

    /// The names in the node's certificates, besides the addresses that it finds on its links.
    pub(super) fn sans(&self, node: &Node) -> Vec<String> {
        let mut sans = if node.is_control_plane() {
            self.endpoints.sans_of(self.lock, node)
        } else {
            self.lock
                .observed
                .public_addresses(&node.name)
                .iter()
                .map(ToString::to_string)
                .collect()
        };
        let reached_at = node.reach_at.map(|address| address.to_string());
        sans.extend(reached_at.filter(|address| !sans.contains(address)));
        sans
    }

    fn names(&self, node: &Node) -> Value {
        let sans = self.sans(node);
        if node.is_control_plane() {
            json!({"machine": {"certSANs": sans}, "cluster": {"apiServer": {"certSANs": sans}}})
        } else {
            json!({"machine": {"certSANs": sans}})
        }
    }

    pub(super) fn image(&self, node: &Node) -> Image {
        let machine = self.lock.machines.get(&node.name);
        let booted = machine.and_then(|it| it.talos_platform.as_deref());
        Image::after(booted, self.talos, node)
    }

    fn install(&self, node: &Node) -> Value {
        let mut install = InstallDisk::fields(InstallDisk::of(node.platform, node));
        install["image"] = self.image(node).installer.into();
        // Talos refuses arguments here while GRUB takes the image's.
        let is_patched = self.patches.set(node, "/machine/install/extraKernelArgs");
        if self.shape.image_command_line && is_patched {
            install["grubUseUKICmdline"] = false.into();
        }
        if !self.shape.image_command_line || is_patched {
            install["extraKernelArgs"] = json!(non_empty(node.talos.kernel_args.clone()));
        }
        json!({"machine": {"install": install}})
    }

    /// The node's links and resolvers. An existing machine's are its patches' alone if they say anything.
    pub(super) fn networking(&self, node: &Node) -> Networking {
        let mut networking = Networking::of(self.cluster, self.lock, node);
        let is_patched = self.patches.set(node, "/machine/network/interfaces")
            || self.patches.write(node, LINK_KINDS);
        if is_patched && node.platform.links == Links::AsFound {
            networking.links.clear();
        }
        networking
    }

    /// Talos refuses a setting that is given in both forms, so ours takes the form that a patch uses.
    fn as_document(&self, node: &Node, kinds: &[&str], fields: &[&str]) -> bool {
        let as_field = fields.iter().any(|pointer| self.patches.set(node, pointer));
        !as_field && (self.shape.split_documents || self.patches.write(node, kinds))
    }

    fn add_network(&self, node: &Node, main: &mut Value, extra: &mut Vec<Document>) {
        let networking = self.networking(node);
        let mut fields = json!({});

        if node.is_template {
            // Its cloud gives it its name.
            extra.extend(crate::autoscale::ipv4_pods(self.lock).map(|pods| Document::extra("RoutingRuleConfig", json!({"name": crate::autoscale::RULE_PRIORITY.to_string(), "src": pods, "dst": crate::autoscale::METADATA_SERVICE, "action": "prohibit"}))));
        } else if self.as_document(node, &[HOSTNAME.0], HOSTNAME.1) {
            extra.push(Document::extra(
                "HostnameConfig",
                json!({"auto": "off", "hostname": node.name}),
            ));
            merge(
                main,
                &json!({"machine": {"features": {"stableHostname": null}}}),
            );
        } else {
            fields["hostname"] = node.name.as_str().into();
        }

        if self.as_document(node, &[], &["/machine/network/interfaces"]) {
            extra.extend(networking.link_documents());
        } else {
            fields["interfaces"] = json!(non_empty(networking.interfaces()));
        }

        if let Some(nameservers) = non_empty(networking.nameservers) {
            if self.as_document(node, &[RESOLVER.0], RESOLVER.1) {
                let nameservers: Vec<Value> = nameservers
                    .iter()
                    .map(|it| json!({"address": it}))
                    .collect();
                extra.push(Document::extra(
                    "ResolverConfig",
                    json!({"nameservers": nameservers}),
                ));
            } else {
                fields["nameservers"] = json!(nameservers);
            }
        }

        let fields = without_nulls(fields);
        if fields != json!({}) {
            merge(main, &json!({"machine": {"network": fields}}));
        }
    }

    fn add_mirrors(&self, node: &Node, main: &mut Value, extra: &mut Vec<Document>) {
        if self.as_document(node, &[], &["/machine/registries/mirrors"]) {
            extra.extend(additions::mirror_documents(self.cluster));
        } else if let Some(mirrors) = additions::mirrors(self.cluster) {
            merge(main, &mirrors);
        }
    }

    pub(super) fn user_volumes(&self, node: &Node) -> Vec<Document> {
        let document = |volume| disks::user_volume(volume, disks::device(self.lock, node, volume));
        disks::mounted(node).map(document).collect()
    }
}
