//! Small edits to a running node's configuration, for the time until it gets a whole new one.

use serde_json::Value;

use super::MachineConfig;

const INSTALL: &str = "/machine/install";

impl MachineConfig {
    /// Takes over what the installer reads, and says whether that differed.
    pub fn take_install_of(&mut self, wanted: &Self) -> bool {
        let wanted = wanted.main().and_then(|main| main.0.pointer(INSTALL));
        let mut documents = self.documents.iter_mut();
        let own = documents.find_map(|it| it.0.pointer_mut(INSTALL));
        own.zip(wanted)
            .is_some_and(|(own, wanted)| std::mem::replace(own, wanted.clone()) != *wanted)
    }

    /// Removes every virtual address, and says whether there was one.
    pub fn remove_vips(&mut self) -> bool {
        let count = self.documents.len();
        self.documents
            .retain(|it| it.0["kind"] != "Layer2VIPConfig");
        let mut documents = self.documents.iter_mut();
        let links = documents.find_map(|it| it.0.pointer_mut("/machine/network/interfaces"));
        remove_from(links) || self.documents.len() < count
    }
}

fn remove_from(links: Option<&mut Value>) -> bool {
    let links = links.and_then(Value::as_array_mut).into_iter().flatten();
    links
        .filter_map(Value::as_object_mut)
        .fold(false, |found, link| {
            let own = link.shift_remove("vip").is_some();
            remove_from(link.get_mut("vlans")) || own || found
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str) -> MachineConfig {
        MachineConfig::from_yaml(text).unwrap()
    }

    #[test]
    fn virtual_addresses_go_in_either_form() {
        let links = |vip: &str| {
            format!("machine: {{network: {{interfaces: [{{vlans: [{{vlanId: 7, {vip}}}]}}]}}}}")
        };
        let plain = config(&links(""));
        for text in [
            links("vip: {ip: 10.0.0.5}"),
            links("") + "\n---\n{kind: Layer2VIPConfig, name: 10.0.0.5}",
        ] {
            let mut own = config(&text);
            assert!(own.remove_vips() && !own.remove_vips());
            assert_eq!(own.differences(&plain), [""; 0]);
        }
    }

    #[test]
    fn only_the_installers_part_is_taken_over() {
        let mut own = config("machine: {install: {image: a}, type: worker}");
        let wanted =
            config("machine: {install: {image: b, extraKernelArgs: [quiet]}, type: other}");
        assert!(own.take_install_of(&wanted) && !own.take_install_of(&wanted));
        assert_eq!(own.differences(&wanted), ["machine.type"]);
    }
}
