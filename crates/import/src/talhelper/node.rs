//! One node of a talconfig: the keys that Keelwright has, and a patch for the rest.

use keelwright_model::{NodeSpec, Role, TalosNode, TalosOverlay, Version};
use serde_json::{Map, Value, json};

use super::patches::Patches;
use crate::settings::Setting;

/// talhelper's keys that are parts of a machine configuration under another name.
const VERBATIM: &[(&str, &[&str])] = &[
    ("networkInterfaces", &["network", "interfaces"]),
    ("nameservers", &["network", "nameservers"]),
    ("disableSearchDomain", &["network", "disableSearchDomain"]),
    ("nodeAnnotations", &["nodeAnnotations"]),
    ("machineDisks", &["disks"]),
    ("kernelModules", &["kernel", "modules"]),
];

/// talhelper's lists whose items are documents, but for their headings.
const DOCUMENTS: &[(&str, &str)] = &[
    ("extensionServices", "ExtensionServiceConfig"),
    ("volumes", "VolumeConfig"),
    ("userVolumes", "UserVolumeConfig"),
];

const METAL: &str = "metal";

const TEMPLATE: &str = "Keelwright does not fill in Go templates";

pub(super) struct Node<'a> {
    pub(super) own: Setting<'a>,
    /// The `controlPlane` or `worker` block.
    pub(super) shared: Setting<'a>,
    pub(super) role: Role,
    pub(super) name: String,
}

impl<'a> Node<'a> {
    pub(super) fn new(root: &Setting<'a>, own: Setting<'a>) -> Self {
        let role = match own.get("controlPlane").flag() {
            Some(true) => Role::ControlPlane,
            _ => Role::Worker,
        };
        let name = own
            .get("hostname")
            .required()
            .text()
            .unwrap_or_default()
            .to_lowercase();
        Self {
            shared: root.get(role.as_str()),
            own,
            role,
            name,
        }
    }

    /// The node's own setting, or else its role's.
    pub(super) fn get(&self, key: &str) -> Setting<'a> {
        Some(self.own.get(key))
            .filter(Setting::is_set)
            .unwrap_or_else(|| self.shared.get(key))
    }

    /// The role's list, unless the node's `switch` turns it off.
    pub(super) fn inherited(&self, key: &str, switch: &str) -> Option<Setting<'a>> {
        (self.own.get(switch).flag() != Some(true)).then(|| self.shared.get(key))
    }

    pub(super) fn spec(&self) -> NodeSpec {
        let mut node = NodeSpec::default();
        node.name.clone_from(&self.name);
        node.talos = self.image();
        node.talos.install_disk = self.own.get("installDisk").text();
        for (key, value) in self.own.get("installDiskSelector").entries() {
            node.talos
                .install_disk_selector
                .extend(value.text().map(|value| (key.to_owned(), value)));
        }
        if !node.talos.install_disk_selector.is_empty() && node.talos.install_disk.take().is_some()
        {
            self.own
                .get("installDisk")
                .give_up("Talos prefers the selector beside it");
        }
        let machine = self.get("machineSpec");
        node.machine.architecture = machine.get("arch").parse();
        node.talos.secure_boot = node
            .talos
            .secure_boot
            .or(machine.get("secureboot").flag().filter(|on| *on));
        machine.leave("it is about boot media, and these machines already run");
        for (key, value) in self.get("nodeLabels").entries() {
            match value.peek().as_str() {
                Some(text) if text.contains("{{") => value.leave(TEMPLATE),
                _ => drop(
                    node.labels
                        .insert(key.to_owned(), value.text().unwrap_or_default()),
                ),
            }
        }
        for (key, setting) in self.get("nodeTaints").entries() {
            let value = setting.text().unwrap_or_default();
            let separator = if value.contains(':') { '=' } else { ':' };
            node.taints.0.extend(
                setting.parse_as::<keelwright_model::Taint>(&format!("{key}{separator}{value}")),
            );
        }
        self.own
            .get("ignoreHostname")
            .leave("Keelwright always sets a node's host name");
        node
    }

    fn image(&self) -> TalosNode {
        let mut talos = TalosNode::default();
        let schematic = self.get("schematic");
        self.get("imageSchematic")
            .leave("it is about boot media, and these machines already run");
        if let Some(url) = self.get("talosImageURL").text() {
            schematic.leave("`talosImageURL` wins over it");
            let is_id =
                |id: &&str| id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
            talos.schematic = url.rsplit('/').next().filter(is_id).map(str::to_owned);
            talos.secure_boot = url.contains("-secureboot/").then_some(true);
            talos.platform = factory_platform(&url)
                .filter(|it| *it != METAL)
                .map(str::to_owned);
            return talos;
        }
        talos.platform = self
            .get("machineSpec")
            .get("mode")
            .text()
            .filter(|it| it != METAL);
        talos.extensions = schematic
            .get("customization.systemExtensions.officialExtensions")
            .texts();
        talos.kernel_args = schematic
            .get("customization.extraKernelArgs")
            .harmless_texts();
        if let Some(name) = schematic.get("overlay.name").text() {
            let mut overlay = TalosOverlay::default();
            (overlay.name, overlay.image) = (
                name,
                schematic.get("overlay.image").text().unwrap_or_default(),
            );
            talos.overlay = Some(overlay);
        }
        talos
    }

    /// The documents of the patch for what has no key of Keelwright's.
    pub(super) fn remainder(
        &self,
        version: &Version,
        skipped: &[&str],
        patches: &Patches<'_>,
    ) -> Vec<Value> {
        let mut machine = Value::Null;
        for (key, place) in VERBATIM.iter().filter(|(key, _)| !skipped.contains(key)) {
            if let Some(value) = self.get(key).take() {
                *place
                    .iter()
                    .fold(&mut machine, |parent, key| &mut parent[key]) = value.clone();
            }
        }
        let lists = [
            Some(self.own.get("certSANs")),
            self.inherited("certSANs", "overrideMachineCertSANs"),
        ];
        let names: Vec<String> = lists.iter().flatten().flat_map(Setting::texts).collect();
        let files: Vec<Value> = self
            .get("machineFiles")
            .items()
            .iter()
            .map(|file| machine_file(file, patches))
            .collect();
        for (key, list) in [("certSANs", json!(names)), ("files", json!(files))] {
            if list != json!([]) {
                machine[key] = list;
            }
        }
        if let Some(image) = self.foreign_installer() {
            machine["install"]["image"] = format!("{image}:{version}").into();
        }
        let main = (!machine.is_null()).then(|| json!({ "machine": machine }));
        main.into_iter().chain(self.documents()).collect()
    }

    /// An installer that Keelwright would not derive from a schematic's id.
    fn foreign_installer(&self) -> Option<String> {
        let setting = self.get("talosImageURL");
        let url = setting.text()?;
        if factory_platform(&url).is_some() {
            return None;
        }
        setting.warn("the node's patch names this installer with its version: change it there when you upgrade Talos");
        Some(url)
    }

    fn documents(&self) -> Vec<Value> {
        let mut documents = Vec::new();
        for (key, kind) in DOCUMENTS {
            documents.extend(
                self.get(key)
                    .items()
                    .iter()
                    .map(|item| document(kind, item)),
            );
        }
        let firewall = self.get("ingressFirewall");
        if firewall.is_set() {
            // talhelper's schema names `block` as the default, but its code writes `accept`.
            let action = firewall.get("defaultAction");
            let action: Option<String> =
                action.one_or_implied(&action.path().to_string(), "accept");
            documents.push(json!({"apiVersion": "v1alpha1", "kind": "NetworkDefaultActionConfig", "ingress": action}));
            documents.extend(
                firewall
                    .get("rules")
                    .items()
                    .iter()
                    .map(|rule| document("NetworkRuleConfig", rule)),
            );
        }
        documents
    }
}

/// The platform whose installer this is, if it is one of the public factory's.
fn factory_platform(url: &str) -> Option<&str> {
    let kind = url.strip_prefix("factory.talos.dev/")?.split('/').next()?;
    match kind.trim_end_matches("-secureboot") {
        "installer" => Some(METAL),
        kind => kind.strip_suffix("-installer"),
    }
}

fn document(kind: &str, body: &Setting<'_>) -> Value {
    let mut document = Map::from_iter([
        ("apiVersion".to_owned(), json!("v1alpha1")),
        ("kind".to_owned(), json!(kind)),
    ]);
    for (key, value) in body.entries() {
        document.extend(value.take().map(|value| (key.to_owned(), value.clone())));
    }
    document.into()
}

fn machine_file(file: &Setting<'_>, patches: &Patches<'_>) -> Value {
    json!({
        "path": file.get("path").required().text(),
        "op": file.get("op").required().text(),
        "permissions": file.get("permissions").parse::<u32>().unwrap_or_default(),
        "content": patches.contents(file, "content").unwrap_or_default(),
    })
}
