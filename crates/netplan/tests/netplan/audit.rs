//! Hand edits and bad merges are caught when a plan is read.

use keelwright_netplan::{FileError, Plan};

const SOUND: &str = r#"{
  "version": 1,
  "addresses": {
    "net": {
      "cidrs": ["10.0.0.0/16"],
      "gateways": ["10.0.0.1"],
      "reserved": ["10.0.8.0/21", "10.0.9.1"],
      "blocks": {
        "a": {"kind": "subnet", "within": "site", "cidrs": ["10.0.0.0/24"]},
        "b": {"kind": "subnet", "within": "site", "cidrs": ["10.0.1.0/24"]},
        "site": {"kind": "container", "cidrs": ["10.0.0.0/20"]}
      },
      "hosts": {
        "a1": {"within": "a", "addresses": ["10.0.0.2"]},
        "a2": {"within": "a", "addresses": ["10.0.0.3"]}
      }
    },
    "other": {
      "cidrs": ["10.1.0.0/24"]
    }
  }
}
"#;

#[test]
fn each_entry_is_written_on_one_line() {
    assert_eq!(Plan::from_json(SOUND).unwrap().to_json().unwrap(), SOUND);
}

fn after_edit(from: &str, to: &str) -> FileError {
    assert!(SOUND.contains(from));
    Plan::from_json(&SOUND.replace(from, to)).unwrap_err()
}

#[test]
fn each_kind_of_damage_is_named() {
    for (from, to, finding) in [
        (
            "10.0.0.3",
            "10.0.0.2",
            "`a1` (10.0.0.2) overlaps `a2` (10.0.0.2)",
        ),
        (
            "10.0.0.3",
            "10.0.0.1",
            "the gateway of network `net` (10.0.0.1) overlaps `a2`",
        ),
        (
            "10.0.0.3",
            "10.0.1.3",
            "`a2` (10.0.1.3) is outside subnet `a`",
        ),
        (
            "10.0.0.3",
            "10.0.0.255",
            "`a2` has 10.0.0.255, which no host can have",
        ),
        (
            "10.0.0.3",
            r#"10.0.0.3", "10.0.0.4"#,
            "`a2` must have an IPv4 entry",
        ),
        (
            "10.0.1.0/24",
            "10.0.0.128/25",
            "subnet `a` (10.0.0.0/24) overlaps subnet `b` (10.0.0.128/25)",
        ),
        (
            "10.0.1.0/24",
            "10.0.12.0/24",
            "a reserved range (10.0.8.0/21) overlaps subnet `b`",
        ),
        ("10.0.1.0/24", "10.0.1.7/24", "did you mean 10.0.1.0/24?"),
        (
            "10.0.1.0/24",
            "10.0.1.0/31",
            "a size that its network does not allow",
        ),
        (
            "10.1.0.0/24",
            "10.0.200.0/24",
            "network `net` (10.0.0.0/16) overlaps network `other`",
        ),
        (
            r#"a2": {"within": "a"#,
            r#"a2": {"within": "gone"#,
            "`a2` cannot lie within `gone`",
        ),
        (
            r#"a2": {"within": "a"#,
            r#"a2": {"within": "site"#,
            "`a2` cannot lie within `site`",
        ),
        (
            r#""a": {"#,
            r#""a": {"retired": true, "#,
            "`a1` cannot lie within `a`",
        ),
        (
            r#""site": {"#,
            r#""site": {"within": "site", "#,
            "subnet `site` cannot lie within `site`",
        ),
    ] {
        let error = after_edit(from, to);
        assert!(
            matches!(error, FileError::Audit(_)) && error.to_string().contains(finding),
            "{to}: {error}"
        );
    }
}

#[test]
fn a_merge_conflict_is_located() {
    assert_eq!(
        after_edit("    \"other", "<<<<<<< HEAD\n    \"other"),
        FileError::Conflict(18)
    );
}

#[test]
fn a_name_that_a_merge_doubled_is_refused() {
    assert!(
        matches!(after_edit("a2", "a1"), FileError::Malformed(message) if message.contains("a1"))
    );
}

#[test]
fn a_later_format_is_refused_by_its_version_whatever_its_shape() {
    assert_eq!(after_edit(": 1,", ": 2,"), FileError::Version(2));
    assert_eq!(
        Plan::from_json(r#"{"version": 7, "layout": []}"#),
        Err(FileError::Version(7))
    );
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    let as_windows_saves_it = format!("\u{feff}{}", SOUND.replace('\n', "\r\n"));
    assert_eq!(
        Plan::from_json(&as_windows_saves_it),
        Plan::from_json(SOUND)
    );
}
