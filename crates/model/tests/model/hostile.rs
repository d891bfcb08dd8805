use keelwright_model::limits;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

#[test]
fn limits_are_refused_by_name() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..30 {
        bomb += &format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{}, ", level - 1).repeat(8)
        );
    }
    let long_aliases = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a, ".repeat(300));
    let labels: String = (0..500).map(|n| format!("label{n}: x, ")).collect();
    assert_one_finding(bomb, "limit of 300000 values");
    assert_one_finding(long_aliases, "limit of 16 MiB");
    assert_one_finding("- ".repeat(100), "limit of 64 levels");
    assert_one_finding("[".repeat(1000), "limit of 64 levels");
    for ending in ["\n", "\r\n", "\r"] {
        let lines = ending.repeat(limits::LINES + 1);
        assert_one_finding(lines, "limit of 1000000 lines");
    }
    assert_one_finding(
        "- &a x\n".repeat(limits::ANCHORS + 1),
        "limit of 50000 anchors",
    );
    assert_one_finding(vec![b' '; limits::FILE_BYTES + 1], "limit of 16 MiB");
    assert_one_finding(
        HETZNER.replace("count: 1", "count: 4000000000"),
        "limit of 10000",
    );
    assert_one_finding(
        HETZNER.replace(
            "count: 1",
            &format!("count: 9999\n    labels: {{{labels}}}"),
        ),
        "copied to nodes",
    );
    assert_one_finding("a: &a [*a]", "own anchor");
    assert_one_finding(
        format!(
            "a: &a [{}]\npools: [{}]",
            "{}, ~, ".repeat(500),
            "*a, ".repeat(100)
        ),
        "limit of 100000 mappings",
    );
    assert_one_finding(
        format!("? {}\n: x", "k".repeat(1025)),
        "limit of 1024 bytes",
    );
}

#[test]
fn a_long_run_of_comments_is_no_mistake() {
    let comments = "    # - {name: spare}\n".repeat(5000);
    let text = format!("{PROXMOX}  -\n{comments}    name: work\n    count: 1\n");
    assert_eq!(valid(&text).pool("work").unwrap().count(), 1);
}

#[test]
fn the_longest_file_is_allowed() {
    let blank = limits::LINES - PROXMOX.lines().count();
    valid(&format!("{PROXMOX}{}", "\r\n".repeat(blank)));
}

#[test]
fn counted_nodes_are_checked_once_and_listed_ones_each() {
    let cluster = valid(&format!(
        "{PROXMOX}  - {{name: a, count: 9}}\n  - {{name: b, nodes: [{{name: x}}, {{name: y}}]}}\n"
    ));
    let workers = cluster
        .distinct_nodes()
        .filter(|node| !node.is_control_plane());
    let places: Vec<_> = workers
        .map(|node| (node.pool.as_str(), node.index))
        .collect();
    assert_eq!(places, [("a", 0), ("b", 0), ("b", 1)]);
}

#[test]
fn a_flood_of_mistakes_is_cut_short() {
    for (item, last) in [("a b", "checking stopped"), ("[]", "reading stopped")] {
        let found = findings(format!(
            "{HETZNER}api: {{sans: [{}]}}",
            format!("{item}, ").repeat(300)
        ));
        assert_eq!(found.len(), limits::ERRORS + 1);
        assert!(found.iter().any(|finding| finding.contains(last)));
    }
}

#[test]
fn pools_share_the_clusters_patches() {
    let text = PROXMOX.replace("kubernetes", "patches: [{machine: {}}], kubernetes");
    let cluster = valid(&format!(
        "{text}  - {{name: a, count: 1}}\n  - {{name: b, count: 1}}\n"
    ));
    let [_, a, b] = cluster.nodes() else { panic!() };
    assert!(std::sync::Arc::ptr_eq(&a.patches[0], &b.patches[0]));
}

#[test]
fn the_largest_cluster_is_allowed() {
    let cluster = valid(&format!(
        "{PROXMOX}  - {{name: work, count: {}}}\n",
        limits::NODES - 1
    ));
    assert_eq!(cluster.nodes().len(), limits::NODES);
}

/// Each has `TEXT` where users' text goes on into commands, URLs or other programs' files.
const PLACES: &[&str] = &[
    "  - {name: TEXT, count: 1}",
    "  - {name: a, nodes: [{name: TEXT}]}",
    "  - {name: a, count: 1, labels: {TEXT: a}}",
    "  - {name: a, count: 1, labels: {a: TEXT}}",
    "  - {name: a, count: 1, tags: [TEXT]}",
    "  - {name: a, count: 1, location: TEXT}",
    "  - {name: a, count: 1, machine: {pci: [TEXT]}}",
    "  - {name: a, count: 1, machine: {storage: TEXT}}",
    "  - {name: a, count: 1, machine: {image: TEXT}}",
    "  - {name: a, count: 1, volumes: [{name: TEXT, size: 1G}]}",
    "api: {host: TEXT}",
    "api: {sans: [TEXT]}",
    "os: {user: TEXT}",
    "os: {packages: [TEXT]}",
    "os: {timezone: TEXT}",
    "registryMirrors: {TEXT: 'http://mirror'}",
    "access: {bastion: {existing: {host: TEXT}}}",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn text_that_could_be_syntax_is_refused(
        place in prop::sample::select(PLACES),
        before in "[a-z]{1,3}",
        syntax in prop::sample::select(&["\"", "'", "\n", "\r", "$(x)", "`", ",", "../", " ", ";", "<", "\\", "\0"][..]),
        after in "[a-z]{1,3}",
    ) {
        let with = |text: String| format!("{PROXMOX}{}\n", place.replace("TEXT", &serde_json::json!(text).to_string()));
        let (harmless, hostile) = (with(format!("{before}{after}")), with(format!("{before}{syntax}{after}")));
        prop_assert!(Cluster::from_yaml(&harmless).is_ok());
        prop_assert!(Cluster::from_yaml(&hostile).is_err());
    }

    #[test]
    fn every_problem_of_a_damaged_file_has_a_place(
        edits in prop::collection::vec((0..HETZNER.len(), "[-:\\[\\]{}&*!|>'\"#, \n\ta1é\u{a0}]"), 1..6),
    ) {
        let mut characters: Vec<String> = HETZNER.chars().map(String::from).collect();
        for (at, text) in edits {
            characters[at] = text;
        }
        let source = Source::new(characters.concat());
        for problem in source.cluster().err().into_iter().flat_map(|problems| problems.0) {
            prop_assert!(source.text().get(source.locate(&problem).span).is_some());
            prop_assert!(!problem.cause.is_empty() && !problem.fix.is_empty());
        }
    }
}
