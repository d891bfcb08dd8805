//! The end of a log, fit to be shown.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

const LINES: usize = 15;
const LONGEST_LINE: usize = 400;
const HIDDEN: &str = "[hidden]";

/// Each alternative's first group stays, and the rest of its match goes.
const SECRETS: &str = r#"(?x)
    (-----BEGIN\x20[A-Z0-9\x20]*PRIVATE\x20KEY-----) (?s:.*?) (?:-----END[A-Z0-9\x20]*-----|$)
  | (://) [^/\s@]+ @
  | ((?i:password|passwd|token|secret|[_-]key|apikey)\w*\\?"? (?:=|:\x20?) \\?["']?) [^\s"',}\\]+
  | ((?i:bearer|basic)\x20) [\w+/=.-]{12,}
  | () \b[a-z0-9]{6}\.[a-z0-9]{16}\b
  | (/(?:dev|etc|run|sys|usr|var)/[\w/.:+-]*)
  | () [\w+/=]* [0-9+=] [\w+/=]*
"#;
/// Anything shorter that looks random is more likely a name than a key.
const SHORTEST_KEY: usize = 32;

static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(SECRETS).ok());

/// The last lines, without what looks like a credential and what could steer a terminal.
pub(crate) fn excerpt(log: &str) -> String {
    let Some(pattern) = PATTERN.as_ref() else {
        return String::new();
    };
    // A key may begin above the lines that are shown.
    let hidden = pattern
        .replace_all(&last_lines(log, 8 * LINES).join("\n"), hide)
        .into_owned();
    let shown = |line: &str| -> String {
        let characters = line.chars().take(LONGEST_LINE);
        characters
            .map(|it| if it.is_control() { ' ' } else { it })
            .collect()
    };
    Vec::from_iter(last_lines(&hidden, LINES).into_iter().map(shown)).join("\n")
}

/// An excerpt under a heading, indented to follow the first line of an error. Empty if the log is.
pub(crate) fn quote(source: &str, log: &str) -> String {
    match excerpt(log).replace('\n', "\n    ") {
        lines if lines.is_empty() => lines,
        lines => format!("\n  {source}:\n    {lines}"),
    }
}

fn last_lines(text: &str, count: usize) -> Vec<&str> {
    let lines = text.lines().rev().filter(|line| !line.trim().is_empty());
    let mut lines = Vec::from_iter(lines.take(count));
    lines.reverse();
    lines
}

fn hide(found: &Captures<'_>) -> String {
    let whole = found.get(0).map_or("", |it| it.as_str());
    let group = (1..found.len()).find_map(|place| Some((place, found.get(place)?.as_str())));
    match group {
        Some((2, start)) => format!("{start}{HIDDEN}@"),
        Some((6, _)) => whole.to_owned(),
        Some((7, _)) if whole.len() < SHORTEST_KEY => whole.to_owned(),
        _ => format!("{}{HIDDEN}", group.map_or("", |(_, start)| start)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden() {
        let (hex, base64) = ("a1".repeat(32), "c2Vj/mV0+".repeat(5));
        for (log, secret) in [
            (format!("join with K10{hex}::server:{hex}"), &hex[..12]),
            ("using abcdef.0123456789abcdef now".to_owned(), "0123456789"),
            (
                "pull https://deploy:hunter2@example.com/v2".to_owned(),
                "hunter2",
            ),
            ("--etcd-s3-secret-key=hunter2 --v=2".to_owned(), "hunter2"),
            (r#"{"adminPassword":"hunter2"}"#.to_owned(), "hunter2"),
            ("  password: hunter2".to_owned(), "hunter2"),
            (
                "Authorization: Bearer eyJh.eyJi.hunter2".to_owned(),
                "hunter2",
            ),
            (format!("data {base64}"), &base64[..8]),
            (
                format!("-----BEGIN EC PRIVATE KEY-----\n{}", "hunter2\n".repeat(30)),
                "hunter2",
            ),
        ] {
            let shown = excerpt(&log);
            assert!(!shown.contains(secret) && shown.contains(HIDDEN), "{shown}");
        }
    }

    #[test]
    fn the_rest_of_the_last_lines_stays() {
        let line = "E1231 mount /dev/disk/by-id/scsi-0HC_Volume_100000000000001 of registry.k8s.io/pause:3.10.1: unknown flag: --max-pod";
        let log = format!("{}{line}\n\n", "early\n".repeat(40));
        let shown = excerpt(&log);
        assert!(
            shown.ends_with(line) && shown.lines().count() == LINES,
            "{shown}"
        );
        assert_eq!(excerpt("\x1b[2Jclear"), " [2Jclear");
    }
}
