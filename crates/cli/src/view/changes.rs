//! Changes as people think of them: a node with all that belongs to it is one thing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anstyle::Style;
use keelwright_lifecycle::{Action, Change, MachineSummary, Reason, kind};

use super::ranges::{self, FEW, grouped};
use crate::output::{self, BAD, BOLD, GOOD, NOTABLE, joined, line};

/// The width of `  + replace `, below which details begin.
const INDENT: usize = 12;
/// More new things of one kind are only counted.
const MOST_NAMED: usize = 12;

pub(super) const ACTIONS: [(Action, &str); 4] = [
    (Action::Create, "created"),
    (Action::Update, "updated"),
    (Action::Replace, "replaced"),
    (Action::Delete, "deleted"),
];

fn mark(action: Action) -> (&'static str, Style) {
    match action {
        Action::Create => ("+", GOOD),
        Action::Update => ("~", NOTABLE),
        Action::Replace => ("!", BAD),
        Action::Delete => ("-", BAD),
    }
}

fn is_the_machine(change: &Change) -> bool {
    [kind::MACHINE, kind::NODE, kind::BASTION].contains(&change.kind.as_str())
}

/// A machine with the changes to it, its node and its parts; or any other change.
pub(super) struct Item<'a> {
    pub(super) name: &'a str,
    pub(super) machine: Option<&'a MachineSummary>,
    pub(super) changes: Vec<&'a Change>,
}

impl Item<'_> {
    pub(super) fn action(&self) -> Action {
        let own = self
            .changes
            .iter()
            .filter(|it| self.machine.is_none() || is_the_machine(it));
        let does = |action| own.clone().any(|it| it.action == action);
        match (does(Action::Delete), does(Action::Create)) {
            _ if does(Action::Replace) => Action::Replace,
            (true, true) => Action::Replace,
            (true, false) => Action::Delete,
            (false, true) => Action::Create,
            (false, false) => Action::Update,
        }
    }

    fn kind(&self) -> &str {
        self.changes.first().map_or("", |it| &it.kind)
    }

    fn heading(&self) -> (u8, String) {
        match (self.machine, self.kind()) {
            (
                Some(MachineSummary {
                    pool: Some(pool), ..
                }),
                _,
            ) => (1, format!("Pool {pool}")),
            (None, kind::POOL) => (1, format!("Pool {}", self.name)),
            (Some(_), _) => (2, "Other machines".to_owned()),
            (None, kind::ADDON) => (3, "Add-ons".to_owned()),
            (None, kind::CLUSTER | kind::NODE) => (4, "Cluster".to_owned()),
            (None, _) => (0, "Infrastructure".to_owned()),
        }
    }

    /// The lines below its own.
    fn details(&self) -> Vec<String> {
        let (action, mut lines, mut parts) = (self.action(), Vec::new(), Vec::new());
        for change in &self.changes {
            let mut prefix = String::new();
            if self.machine.is_some() && !is_the_machine(change) {
                let own = change
                    .name
                    .rsplit_once(self.name)
                    .map(|(_, rest)| rest.trim_start_matches('-'));
                let part = format!("{} {}", change.kind, own.unwrap_or(&change.name));
                let part = part.trim_end().to_owned();
                if change.action == action && change.reasons.is_empty() {
                    parts.push(if change.kind == "volume" {
                        part
                    } else {
                        change.kind.clone()
                    });
                    continue;
                }
                if change.action != Action::Update || change.reasons.is_empty() {
                    lines.push(format!("{} {part}", change.action));
                }
                prefix = format!("{part}: ");
            }
            // Its own line says as much.
            let is_plain = |it: &&Reason| {
                it.field == "machine" && ["restarts", "is built anew"].contains(&it.to.as_str())
            };
            let reasons = change.reasons.iter().filter(|it| !is_plain(it));
            lines.extend(reasons.map(|it| format!("{prefix}{it}")));
        }
        parts.sort();
        parts.dedup();
        lines.extend((!parts.is_empty()).then(|| format!("with {}", joined(parts))));
        if self.changes.iter().any(|it| it.leftover) {
            lines.push("made from inside the cluster".to_owned());
        }
        let mut seen = BTreeSet::new();
        lines.retain(|it| seen.insert(it.clone()));
        lines
    }

    fn likeness(&self) -> impl Eq + std::hash::Hash + use<> {
        let what = match self.machine {
            Some(machine) => (true, machine.r#type.clone().unwrap_or_default()),
            None => (false, self.kind().to_owned()),
        };
        (self.action().to_string(), what, self.shared_details())
    }

    /// A machine's name is `*` in these, so that like machines have the same.
    fn shared_details(&self) -> Vec<String> {
        let mut lines = self.details();
        if self.machine.is_some() {
            lines
                .iter_mut()
                .for_each(|it| *it = it.replace(self.name, "*"));
        }
        lines
    }
}

pub(super) fn items<'a>(changes: &'a [Change], machines: &'a [MachineSummary]) -> Vec<Item<'a>> {
    let mut own: BTreeMap<&str, Vec<&Change>> =
        machines.iter().map(|it| (&*it.name, Vec::new())).collect();
    let mut others = Vec::new();
    for change in changes {
        let machine = is_the_machine(change)
            .then_some(&change.name)
            .or(change.machine.as_ref());
        match machine.and_then(|it| own.get_mut(it.as_str())) {
            Some(list) => list.push(change),
            None => others.push(Item {
                name: &change.name,
                machine: None,
                changes: vec![change],
            }),
        }
    }
    let machines = machines.iter().filter_map(|machine| {
        let changes = own.remove(&*machine.name).filter(|it| !it.is_empty())?;
        Some(Item {
            name: &machine.name,
            machine: Some(machine),
            changes,
        })
    });
    machines.chain(others).collect()
}

/// One line of cells, and the details below it.
struct Row {
    action: Action,
    cells: Vec<String>,
    details: Vec<String>,
}

fn row(like: &[&Item<'_>]) -> Option<Row> {
    let first = like.first()?;
    let names = ranges::names(like.iter().map(|it| it.name));
    let machines = || like.iter().filter_map(|it| it.machine);
    let cells = match (first.machine, first.kind()) {
        (Some(machine), _) => {
            let places = grouped(machines(), |it| &it.location).into_iter();
            let places = places.filter_map(|near| {
                let (location, zones) = (near.first()?.location.as_ref()?, near.iter());
                let zones = BTreeSet::from_iter(zones.filter_map(|it| it.zone.as_deref()));
                Some(match zones.is_empty() {
                    true => location.clone(),
                    false => format!("{location}/{}", Vec::from_iter(zones).join(",")),
                })
            });
            let addresses =
                BTreeSet::from_iter(machines().filter_map(|it| it.addresses.first().copied()));
            vec![
                match like.len() {
                    1 => names,
                    count => format!("{names} ({count})"),
                },
                machine.r#type.clone().unwrap_or_default(),
                joined(places),
                match (addresses.first(), addresses.last()) {
                    (Some(first), Some(last)) if first != last => format!("{first} .. {last}"),
                    _ => joined(&addresses),
                },
            ]
        }
        (None, kind::ADDON) => vec![names],
        (None, kind::POOL) => vec!["its autoscaled nodes".to_owned()],
        // Whatever is changed or deleted is named.
        (None, kind)
            if first.action() == Action::Create && names.split(", ").count() > MOST_NAMED =>
        {
            vec![kind.to_owned(), format!("{} of them", like.len())]
        }
        (None, kind) => vec![kind.to_owned(), names],
    };
    let details = if like.len() == 1 {
        first.details()
    } else {
        first.shared_details()
    };
    Some(Row {
        action: first.action(),
        cells,
        details,
    })
}

fn section(f: &mut fmt::Formatter<'_>, items: &[&Item<'_>]) -> fmt::Result {
    let mut rows = Vec::new();
    for like in grouped(items.iter().copied(), |it| it.likeness()) {
        let is_apart = like
            .iter()
            .any(|it| it.kind() == kind::ADDON || (it.machine.is_some() && like.len() <= FEW));
        rows.extend(
            like.chunks(if is_apart { 1 } else { like.len() })
                .filter_map(row),
        );
    }
    let mut widths = [0; 4];
    for row in &rows {
        // A row's last cell has no column to keep to.
        for (width, cell) in widths.iter_mut().zip(row.cells.iter().rev().skip(1).rev()) {
            *width = cell.chars().count().max(*width);
        }
    }
    for Row {
        action,
        cells,
        details,
    } in rows
    {
        let cells = cells
            .iter()
            .zip(widths)
            .filter(|(cell, width)| *width > 0 || !cell.is_empty());
        let text: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        let ((sign, style), word) = (mark(action), action.to_string());
        let first = format!("  {style}{sign} {word:7}{style:#} ");
        let longest = text.split(' ').map(str::len).max().unwrap_or(0);
        let hang = if widths[1] == 0 && INDENT + 2 + widths[0] + longest <= output::width() {
            widths[0]
        } else {
            0
        };
        let rest = " ".repeat(INDENT + 2 + hang);
        writeln!(
            f,
            "{}",
            output::wrapped(text.trim_end(), output::width(), &first, &rest)
        )?;
        for detail in details {
            f.write_str(&line(INDENT + 2, format_args!("{detail}")))?;
        }
    }
    Ok(())
}

/// The items under their headings.
pub(super) fn listed(items: &[Item<'_>]) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let mut sections = grouped(items, |it| it.heading());
        sections.sort_by_key(|it| it.first().map(|it| it.heading().0));
        for items in sections {
            let heading = items.first().map(|it| it.heading().1).unwrap_or_default();
            writeln!(f, "{BOLD}{heading}{BOLD:#}")?;
            section(f, &items)?;
            writeln!(f)?;
        }
        Ok(())
    })
}
