//! A plan for a pull request.

use std::fmt;

use keelwright_lifecycle::{Plan, Warning};

use crate::output::counted;

pub(crate) fn plan(plan: &Plan, warnings: &[Warning]) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        writeln!(f, "### Plan for {}\n", plan.world().name)?;
        // A forge colours a line of a diff by its first character.
        let text =
            anstream::adapter::strip_str(&super::plan::proposed(plan).to_string()).to_string();
        let lines = text.lines().map(|it| it.strip_prefix("  ").unwrap_or(it));
        fenced(f, "diff", lines)?;
        if !warnings.is_empty() {
            writeln!(f, "\n**Warnings**\n")?;
            fenced(
                f,
                "text",
                warnings.iter().map(|it| format!("{}: {it}", it.code)),
            )?;
        }
        if !plan.steps.is_empty() {
            let count = counted(plan.steps.len(), "step");
            writeln!(f, "\n<details><summary>{count}, in order</summary>\n")?;
            fenced(f, "text", &plan.steps)?;
            writeln!(f, "\n</details>")?;
        }
        Ok(())
    })
}

/// The fence is longer than any inside it, so that a user's text stays text.
fn fenced(
    f: &mut impl fmt::Write,
    language: &str,
    lines: impl IntoIterator<Item: ToString>,
) -> fmt::Result {
    let text = Vec::from_iter(lines.into_iter().map(|it| it.to_string())).join("\n");
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    writeln!(f, "{fence}{language}\n{text}\n{fence}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_end_its_fence() {
        let mut page = String::new();
        super::fenced(&mut page, "text", ["a\n```\n<b>"]).unwrap();
        assert_eq!(page, "````text\na\n```\n<b>\n````\n");
    }
}
