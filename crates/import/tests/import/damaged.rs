use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const SAMPLES: &[(Format, &str)] = &[
    (Format::Talhelper, talhelper::CONFIG),
    (Format::HetznerK3s, hetzner_k3s::VERSION_1),
    (Format::KubeHetzner, kube_hetzner::MODULE),
    (Format::HcloudK3s, terraform::VARIABLES),
    (Format::ProxmoxTalos, terraform::PROXMOX),
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_file_gives_a_valid_cluster_or_a_located_mistake(
        (format, text) in prop::sample::select(SAMPLES),
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[-:=\\[\\]{}$@'\"#, \na09é]?"), 1..4),
    ) {
        let mut characters: Vec<String> = text.chars().map(String::from).collect();
        for (at, text) in edits {
            *at.get_mut(&mut characters) = text;
        }
        let damaged = characters.concat();
        let files = [&[("source", damaged.as_bytes())], talhelper::FILES].concat();
        match try_files(format, &files, &Options::default()) {
            Ok(result) => prop_assert!(Cluster::from_yaml(&result.files[0].text).is_ok()),
            Err(Error::Invalid(mistakes)) => {
                prop_assert!(!mistakes.is_empty());
                prop_assert!(mistakes.iter().all(|mistake| mistake.line <= damaged.lines().count() + 1));
            }
            Err(other) => prop_assert!(false, "{other}"),
        }
    }
}
