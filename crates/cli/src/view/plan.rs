//! What a run would do, and what it did.

use std::fmt;

use keelwright_lifecycle::{Action, Change, Kept, Outcome, Plan, Price, kind};

use super::changes::{ACTIONS, Item, items, listed};
use super::ranges::{grouped, names};
use crate::output::{BAD, BOLD, GOOD, NOTABLE, joined, line};

pub(super) fn tally(items: &[Item<'_>], word: impl Fn(Action, &str) -> String) -> String {
    let count = |action| items.iter().filter(|it| it.action() == action).count();
    let present = ACTIONS.iter().filter(|(action, _)| count(*action) > 0);
    joined(present.map(|(action, done)| format!("{} {}", count(*action), word(*action, done))))
}

fn list(f: &mut fmt::Formatter<'_>, heading: impl fmt::Display, lines: &[String]) -> fmt::Result {
    if !lines.is_empty() {
        writeln!(f, "{heading}")?;
    }
    lines.iter().try_for_each(|it| f.write_str(&line(4, it)))
}

fn kept(f: &mut fmt::Formatter<'_>, kept: &[Kept]) -> fmt::Result {
    let groups = grouped(kept, |it| (&it.kind, it.leftover));
    let lines = groups.iter().filter_map(|group| {
        let first = group.first()?;
        let maker = if first.leftover {
            " (made from inside the cluster)"
        } else {
            ""
        };
        Some(format!(
            "{} {}{maker}",
            first.kind,
            names(group.iter().map(|it| &*it.name))
        ))
    });
    list(
        f,
        format_args!("{NOTABLE}Kept, and still billed:{NOTABLE:#}"),
        &Vec::from_iter(lines),
    )?;
    if kept.iter().any(|item| item.kind == "volume") {
        writeln!(f, "Volumes are deleted only with --delete-volumes.")?;
    }
    if kept.iter().any(|item| item.kind == "image") {
        writeln!(
            f,
            "With --delete-images, images go unless another cluster depends on them."
        )?;
    }
    Ok(())
}

fn losses(items: &[Item<'_>]) -> Vec<String> {
    let changes = || items.iter().flat_map(|it| &it.changes);
    let is_restored = |it: &Change| it.action == Action::Replace && it.restarts;
    let whole = changes().filter(|it| it.loses_data && (it.claims.is_empty() || is_restored(it)));
    let whole = grouped(whole, |it| &it.kind)
        .into_iter()
        .filter_map(|group| {
            let names = names(group.iter().map(|it| &*it.name));
            Some(match group.first()?.kind.as_str() {
                kind::NODE | kind::CLUSTER => {
                    "what has changed in etcd since the backup".to_owned()
                }
                kind => format!("the data of {kind} {names}"),
            })
        });
    let claims = changes().flat_map(|change| {
        change
            .claims
            .iter()
            .map(|it| format!("the claim {it}, with {}", change.name))
    });
    let pods = changes()
        .flat_map(|it| &it.pods)
        .map(|it| format!("the pod {it}, which no controller starts again"));
    let erased = changes().flat_map(|change| {
        let disks = change.reasons.iter().filter(|it| it.field == "erases");
        disks.map(|it| format!("all on {} of {}", it.to, change.name))
    });
    let lines = grouped(whole.chain(claims).chain(pods).chain(erased), String::clone);
    lines
        .into_iter()
        .filter_map(|mut same| same.pop())
        .collect()
}

/// What someone who is about to say yes should know.
fn consequences(f: &mut fmt::Formatter<'_>, items: &[Item<'_>]) -> fmt::Result {
    let mut name = |label: &str, test: fn(&Item<'_>) -> bool| match names(
        items.iter().filter(|it| test(it)).map(|it| it.name),
    )
    .as_str()
    {
        "" => Ok(()),
        names => f.write_str(&line(
            0,
            format_args!("{NOTABLE}{label}:{NOTABLE:#} {names}"),
        )),
    };
    name("Restarts", |it| it.changes.iter().any(|it| it.restarts))?;
    name("Built anew", |it| {
        it.machine.is_some()
            && it.action() == Action::Replace
            && !it.changes.iter().any(|it| it.restarts)
    })?;
    name("Removed", |it| {
        it.machine.is_some() && it.action() == Action::Delete
    })?;
    list(
        f,
        format_args!("{BAD}Lost for good:{BAD:#}"),
        &losses(items),
    )
}

fn price(price: &Price) -> String {
    let (monthly, currency) = (price.monthly, &price.currency);
    let mut text = match price
        .monthly_before
        .filter(|it| *it != monthly && *it > 0.0)
    {
        Some(before) => format!(
            "{before:.2} -> {monthly:.2} {currency} ({:+.2})",
            monthly - before
        ),
        None => format!("{monthly:.2} {currency}"),
    };
    text.extend(
        price
            .monthly_max
            .map(|most| format!(", and up to {most:.2} with autoscaling")),
    );
    text
}

pub(crate) fn proposed(plan: &Plan) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let items = items(&plan.changes, &plan.machines);
        if items.is_empty() && !plan.blocked.is_empty() {
            writeln!(f, "No changes can be made now.")?;
        } else if items.is_empty() && !plan.unseen.is_empty() {
            writeln!(f, "No changes in the cloud.")?;
        } else if items.is_empty() {
            writeln!(f, "No changes.")?;
        } else {
            let summary = tally(&items, |action, _| format!("to {action}"));
            writeln!(f, "{}{BOLD}Plan:{BOLD:#} {summary}.", listed(&items))?;
        }
        if let Some(it) = &plan.price {
            f.write_str(&line(0, format_args!("Monthly price: {}.", price(it))))?;
        }
        if plan.steps.iter().any(|it| it.action == "snapshot") {
            writeln!(f, "A snapshot of etcd is saved first.")?;
        }
        list(
            f,
            format_args!("{NOTABLE}Not seen without the cluster's secrets:{NOTABLE:#}"),
            &plan.unseen,
        )?;
        list(
            f,
            format_args!("{NOTABLE}Must wait:{NOTABLE:#}"),
            &plan.blocked,
        )?;
        kept(f, &plan.kept)?;
        consequences(f, &items)
    })
}

pub(crate) fn done(outcome: &Outcome, plan: &Plan, is_destroyed: bool) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        if outcome.changes.is_empty() {
            return Ok(());
        }
        let summary = tally(&items(&outcome.changes, &plan.machines), |_, done| {
            done.to_owned()
        });
        writeln!(f, "\n{GOOD}Done:{GOOD:#} {summary}.")?;
        if let Some(path) = &outcome.snapshot {
            writeln!(f, "The snapshot from before it is {}.", path.display())?;
        }
        if is_destroyed && outcome.kept.is_empty() {
            writeln!(f, "Nothing is left, and nothing is still billed.")?;
        }
        kept(f, &outcome.kept)
    })
}
