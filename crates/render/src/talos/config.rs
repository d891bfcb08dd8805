//! A finished machine configuration.

use super::document::Document;
use super::{difference, patch};
use crate::{Error, Result, yaml};

/// One node's machine configuration. It holds secrets, which its `Debug` form does not show.
#[derive(Clone, Debug)]
pub struct MachineConfig {
    pub(super) documents: Vec<Document>,
    pub(super) provisional: bool,
    pub(super) device_is_open: bool,
}

impl MachineConfig {
    /// Reads a configuration, such as the one that a node reports.
    pub fn from_yaml(text: &str) -> Result<Self> {
        let documents = patch::read_documents(text).map_err(Error::encoding)?;
        Ok(Self {
            documents: documents.into_iter().map(Document).collect(),
            provisional: false,
            device_is_open: false,
        })
    }

    /// The text that is sent to the node.
    pub fn to_yaml(&self) -> Result<String> {
        let documents: Result<Vec<_>> = self.documents.iter().map(yaml::document).collect();
        documents.map(yaml::stream)
    }

    /// Whether it lacks an address or a device path that the provider has yet to assign, or the
    /// install disk of a machine that has yet to be asked.
    pub fn is_provisional(&self) -> bool {
        self.provisional
    }

    /// The keys and documents in which `other` differs, such as `machine.kubelet.image`.
    /// No value is among them, so they are safe to print.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        difference::between(&self.documents, &other.documents)
    }

    /// What it has for a key or a document that [`differences`](Self::differences) names. It may be secret.
    pub fn value_of(&self, name: &str) -> Option<&serde_json::Value> {
        let document = self.documents.iter().find(|it| it.id().to_string() == name);
        let key = || {
            name.split('.')
                .try_fold(&self.main()?.0, |value, key| value.get(key))
        };
        document.map(|it| &it.0).or_else(key)
    }

    /// The image that installs and upgrades the node.
    pub fn installer(&self) -> Option<&str> {
        self.text("/machine/install/image")
    }

    /// The version of Talos that the installer's tag names.
    pub fn talos_version(&self) -> Option<&str> {
        self.installer().and_then(tag)
    }

    /// The schematic of the installer, if it comes from an Image Factory.
    pub fn schematic_id(&self) -> Option<&str> {
        let is_id = |part: &&str| part.len() == 64 && part.bytes().all(|it| it.is_ascii_hexdigit());
        self.installer()?
            .split('@')
            .next()?
            .split(['/', ':'])
            .find(is_id)
    }

    /// The version of the kubelet.
    pub fn kubernetes_version(&self) -> Option<&str> {
        self.text("/machine/kubelet/image").and_then(tag)
    }

    pub(super) fn main(&self) -> Option<&Document> {
        self.documents.iter().find(|document| document.is_main())
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.main()?.text(pointer)
    }
}

fn tag(image: &str) -> Option<&str> {
    let name = image.split('@').next()?.rsplit('/').next()?;
    name.split_once(':').map(|(_, tag)| tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installer_is_read_past_a_port_and_a_digest() {
        let (id, digest) = ("a".repeat(64), "b".repeat(64));
        let read = |image: String| {
            MachineConfig::from_yaml(&format!("machine: {{install: {{image: '{image}'}}}}"))
                .unwrap()
        };

        let factory = read(format!(
            "factory.example.com:8443/metal-installer/{id}:v1.12.6@sha256:{digest}"
        ));
        assert_eq!(
            (factory.talos_version(), factory.schematic_id()),
            (Some("v1.12.6"), Some(&*id))
        );

        let own = read(format!(
            "registry.example.com:5000/installer@sha256:{digest}"
        ));
        assert_eq!((own.talos_version(), own.schematic_id()), (None, None));
    }
}
