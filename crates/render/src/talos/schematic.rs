//! Image Factory schematics, and the ids that the factory gives them.

use serde::Serialize;
use sha2::{Digest, Sha256};

/// What an image holds besides Talos itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Schematic {
    pub overlay: Option<Overlay>,
    pub kernel_arguments: Vec<String>,
    pub extensions: Vec<String>,
}

/// Support for a single-board computer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(super) struct Overlay {
    pub image: String,
    pub name: String,
}

impl Schematic {
    /// The id is a hash of the factory's own serialisation, so this reproduces it byte for byte:
    /// key order, four-space indentation and quoting.
    pub(super) fn canonical(&self) -> String {
        let mut lines = Vec::new();
        if let Some(Overlay { image, name }) = &self.overlay {
            lines.push("overlay:".to_owned());
            lines.push(format!("    image: {}", scalar(image)));
            lines.push(format!("    name: {}", scalar(name)));
        }
        let is_stock = self.kernel_arguments.is_empty() && self.extensions.is_empty();
        lines.push(
            if is_stock {
                "customization: {}"
            } else {
                "customization:"
            }
            .to_owned(),
        );
        if !self.kernel_arguments.is_empty() {
            lines.push("    extraKernelArgs:".to_owned());
            lines.extend(
                self.kernel_arguments
                    .iter()
                    .map(|it| format!("        - {}", scalar(it))),
            );
        }
        if !self.extensions.is_empty() {
            lines.push("    systemExtensions:\n        officialExtensions:".to_owned());
            lines.extend(
                self.extensions
                    .iter()
                    .map(|it| format!("            - {}", scalar(it))),
            );
        }
        lines.join("\n") + "\n"
    }

    pub(super) fn id(&self) -> String {
        hex::encode(Sha256::digest(self.canonical()))
    }
}

/// Whether [`Schematic::canonical`] knows how the factory would write `text`. What is left out
/// (other scripts, numbers, YAML's keywords) is no kernel argument or extension.
pub(super) fn is_expressible(text: &str) -> bool {
    const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let word = text.strip_prefix('-').unwrap_or(text);
    word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.chars().all(|it| it == ' ' || it.is_ascii_graphic())
        && !KEYWORDS
            .iter()
            .any(|keyword| text.eq_ignore_ascii_case(keyword))
}

fn scalar(text: &str) -> String {
    if text.contains(": ") || text.contains(" #") || text.ends_with([':', ' ']) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::talos::patch::read_documents;

    #[test]
    fn ids_are_the_ones_that_the_factory_publishes() {
        let stock = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
        assert_eq!(Schematic::default().id(), stock);

        let extensions = vec!["siderolabs/qemu-guest-agent".into()];
        let guest_agent = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515";
        assert_eq!(
            Schematic {
                extensions,
                ..Schematic::default()
            }
            .id(),
            guest_agent
        );

        let overlay = Overlay {
            image: "siderolabs/sbc-raspberrypi".into(),
            name: "rpi_generic".into(),
        };
        let raspberry_pi = "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9";
        assert_eq!(
            Schematic {
                overlay: Some(overlay),
                ..Schematic::default()
            }
            .id(),
            raspberry_pi
        );

        let kernel_arguments = vec!["noapic".into(), "nolapic".into()];
        let no_apic = "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c";
        assert_eq!(
            Schematic {
                kernel_arguments,
                ..Schematic::default()
            }
            .id(),
            no_apic
        );
    }

    proptest! {
        #[test]
        fn an_argument_stays_one_argument(argument in "-?[a-z][ -~]{0,12}") {
            prop_assume!(is_expressible(&argument));
            let schematic = Schematic { kernel_arguments: vec![argument.clone()], ..Schematic::default() };
            let read = read_documents(&schematic.canonical()).unwrap();
            prop_assert_eq!(&read[0]["customization"]["extraKernelArgs"], &serde_json::json!([argument]));
        }
    }
}
