//! Bounds for Terraform's syntax. Its parser recurses for each bracket and operator and has no
//! bounds of its own, so the text is measured first.

use keelwright_model::Problem;

const MOST_BYTES: usize = 256 << 10;
const MOST_DEPTH: usize = 32;
const MOST_OPERATORS: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Open {
    Bracket,
    Quote,
}

#[derive(Default)]
struct Measure {
    open: Vec<Open>,
    operators: usize,
}

pub(crate) fn check(text: &str) -> Result<(), Problem> {
    let refuse = |at: usize, what: String| {
        let cause = format!("the file passes the limit of {what}");
        Err(Problem::at(at..at, cause, "use a `.tfvars.json` file"))
    };
    if text.len() > MOST_BYTES {
        return refuse(0, format!("{} KiB of Terraform", MOST_BYTES >> 10));
    }
    let (mut measure, mut rest) = (Measure::default(), text);
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        rest = match measure.open.last() {
            Some(Open::Quote) => measure.step_in_quotes(rest),
            _ => measure.step(rest),
        };
        if measure.open.len() > MOST_DEPTH {
            return refuse(at, format!("{MOST_DEPTH} levels of brackets"));
        }
        if measure.operators > MOST_OPERATORS {
            return refuse(at, format!("{MOST_OPERATORS} operators"));
        }
    }
    Ok(())
}

fn skip(text: &str, characters: usize) -> &str {
    let mut rest = text.chars();
    rest.by_ref().take(characters).for_each(drop);
    rest.as_str()
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

impl Measure {
    /// Takes one token, and returns what follows it.
    fn step<'a>(&mut self, text: &'a str) -> &'a str {
        match text.as_bytes() {
            [b'#', ..] | [b'/', b'/', ..] => return after(text, "\n"),
            [b'/', b'*', ..] => return after(skip(text, 2), "*/"),
            [b'<', b'<', ..] => return self.heredoc(skip(text, 2)),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
                return text
                    .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
            }
            [b'"', ..] => self.open.push(Open::Quote),
            [b'(' | b'[' | b'{', ..] => self.open.push(Open::Bracket),
            [b')' | b']' | b'}', ..] => drop(self.open.pop()),
            [b'=', b'=', ..] => self.operators += 1,
            [first, ..] if b"!?+-*/%<>&|".contains(first) => self.operators += 1,
            _ => {}
        }
        skip(text, 1)
    }

    fn step_in_quotes<'a>(&mut self, text: &'a str) -> &'a str {
        let length = match text.as_bytes() {
            [b'\\', ..] => 2,
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => 3,
            [sign @ (b'$' | b'%'), b'{', ..] => {
                // Directives nest without any bracket staying open.
                self.operators += usize::from(*sign == b'%');
                self.open.push(Open::Bracket);
                2
            }
            [b'"', ..] => {
                self.open.pop();
                1
            }
            _ => 1,
        };
        skip(text, length)
    }

    /// From its first interpolation on, any punctuation in a heredoc may be syntax.
    fn heredoc<'a>(&mut self, text: &'a str) -> &'a str {
        let mut lines = text.split_inclusive('\n');
        let heading = lines.next().unwrap_or_default();
        let marker = heading.trim_start_matches('-').trim();
        let body: String = lines.take_while(|line| line.trim() != marker).collect();
        let start = ["${", "%{"].iter().filter_map(|sign| body.find(sign)).min();
        let code = start
            .and_then(|start| body.get(start..))
            .unwrap_or_default();
        self.operators += code.matches(|c: char| c.is_ascii_punctuation()).count();
        text.get(heading.len() + body.len()..).unwrap_or_default()
    }
}
