//! What a run would do, and what it did.

use std::fmt;

use anstyle::Style;
use keelwright_lifecycle::{Action, Change, Kept, Outcome, Plan};

use crate::output::{BAD, BOLD, DIM, GOOD, NOTABLE, joined};

const ACTIONS: [(Action, &str); 4] = [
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

/// Changes under their stages, each with its reasons.
pub(crate) struct Changes<'a>(pub(crate) &'a [Change]);

impl fmt::Display for Changes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self
            .0
            .iter()
            .map(|change| change.kind.len())
            .max()
            .unwrap_or(0);
        let mut stage = None;
        for change in self.0 {
            if stage.replace(change.stage) != Some(change.stage) {
                writeln!(f, "{BOLD}Stage {}{BOLD:#}", change.stage)?;
            }
            let ((sign, style), action) = (mark(change.action), change.action.to_string());
            write!(
                f,
                "  {style}{sign} {action:7}{style:#} {:width$}  {}",
                change.kind, change.name
            )?;
            for (applies, remark, style) in [
                (change.restarts, "restarts", NOTABLE),
                (change.loses_data, "its data is lost", BAD),
                (change.leftover, "made from inside the cluster", DIM),
            ] {
                if applies {
                    write!(f, "  {style}({remark}){style:#}")?;
                }
            }
            writeln!(f)?;
            for reason in &change.reasons {
                writeln!(f, "      {reason}")?;
            }
            for claim in &change.claims {
                writeln!(f, "      {BAD}loses the claim {claim}{BAD:#}")?;
            }
            for pod in &change.pods {
                writeln!(
                    f,
                    "      {NOTABLE}ends the pod {pod}, which no controller starts again{NOTABLE:#}"
                )?;
            }
        }
        Ok(())
    }
}

fn tally(changes: &[Change], word: impl Fn(Action, &str) -> String) -> String {
    let count = |action| {
        changes
            .iter()
            .filter(|change| change.action == action)
            .count()
    };
    let present = ACTIONS.iter().filter(|(action, _)| count(*action) > 0);
    joined(present.map(|(action, done)| format!("{} {}", count(*action), word(*action, done))))
}

fn kept(f: &mut fmt::Formatter<'_>, kept: &[Kept]) -> fmt::Result {
    if kept.is_empty() {
        return Ok(());
    }
    writeln!(f, "{NOTABLE}Kept, and still billed:{NOTABLE:#}")?;
    for item in kept {
        let maker = if item.leftover {
            " (made from inside the cluster)"
        } else {
            ""
        };
        writeln!(f, "  {} {}{maker}", item.kind, item.name)?;
    }
    if kept.iter().any(|item| item.kind == "volume") {
        writeln!(f, "Volumes are deleted only with --delete-volumes.")?;
    }
    Ok(())
}

pub(crate) fn proposed(plan: &Plan) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        if plan.changes.is_empty() && !plan.blocked.is_empty() {
            writeln!(f, "No changes can be made now.")?;
        } else if plan.changes.is_empty() && !plan.unseen.is_empty() {
            writeln!(f, "No changes in the cloud.")?;
        } else if plan.changes.is_empty() {
            writeln!(f, "No changes.")?;
        } else {
            let summary = tally(&plan.changes, |action, _| format!("to {action}"));
            writeln!(
                f,
                "{}\n{BOLD}Plan:{BOLD:#} {summary}.",
                Changes(&plan.changes)
            )?;
        }
        if !plan.unseen.is_empty() {
            writeln!(
                f,
                "{NOTABLE}Not seen without the cluster's secrets:{NOTABLE:#}"
            )?;
            plan.unseen
                .iter()
                .try_for_each(|what| writeln!(f, "  {what}"))?;
        }
        if plan.steps.iter().any(|it| it.action == "snapshot") {
            writeln!(f, "A snapshot of etcd is saved first.")?;
        }
        if let Some(price) = &plan.price {
            let most = price
                .monthly_max
                .map(|most| format!(" to {most:.2}"))
                .unwrap_or_default();
            writeln!(
                f,
                "Monthly price: {:.2}{most} {}.",
                price.monthly, price.currency
            )?;
        }
        kept(f, &plan.kept)
    })
}

pub(crate) fn done(outcome: &Outcome, is_destroyed: bool) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        if outcome.changes.is_empty() {
            return Ok(());
        }
        writeln!(
            f,
            "{GOOD}Done:{GOOD:#} {}.",
            tally(&outcome.changes, |_, done| done.to_owned())
        )?;
        if let Some(path) = &outcome.snapshot {
            writeln!(f, "The snapshot from before it is {}.", path.display())?;
        }
        if is_destroyed && outcome.kept.is_empty() {
            writeln!(f, "Nothing is left, and nothing is still billed.")?;
        }
        kept(f, &outcome.kept)
    })
}
