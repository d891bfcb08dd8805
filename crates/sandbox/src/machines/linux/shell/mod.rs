//! A small POSIX shell. It knows no functions, globs, here-documents or arithmetic.

mod syntax;

use std::mem::{replace, take};
use std::ops::ControlFlow::{self, Break, Continue};

use self::syntax::{Command, Part, Redirect, Word};
use super::{Exit, Process, programs};

const SYNTAX_ERROR: u8 = 2;
/// No time passes within a command, so a loop that has not ended by now never will.
const MOST_ITERATIONS: usize = 64;

/// A command's status, or why the commands after it do not run.
type Flow = ControlFlow<Jump, u8>;

enum Jump {
    Exit(u8),
    OutOfLoop,
}

struct Shell<'p, 'a> {
    process: &'p mut Process<'a>,
    /// `set -e`
    exits_on_error: bool,
    /// `set -o pipefail`
    pipes_fail: bool,
    /// Whether the present command's status is being tested, which suspends `set -e`.
    is_tested: bool,
    status: u8,
}

pub(super) fn run(process: &mut Process<'_>, script: &str) -> u8 {
    match syntax::parse(script) {
        Ok(command) => Shell {
            process,
            exits_on_error: false,
            pipes_fail: false,
            is_tested: false,
            status: 0,
        }
        .subshell(&command),
        Err(error) => {
            process.stderr.push_str(&format!("sh: {error}\n"));
            SYNTAX_ERROR
        }
    }
}

/// Whether a command line reads its standard input, and so cannot run before that has ended.
pub(super) fn reads_input(script: &str) -> bool {
    fn reads(command: &Command) -> bool {
        match command {
            Command::Simple(words) => {
                programs::reads_input(&words.iter().map(literal).collect::<Vec<_>>())
            }
            Command::Sequence(commands) => commands.iter().any(reads),
            Command::Chain(first, others) => {
                reads(first) || others.iter().any(|(_, other)| reads(other))
            }
            Command::Pipeline(stages) => stages.first().is_some_and(reads),
            Command::Not(inner) | Command::Subshell(inner) | Command::Redirected(inner, _) => {
                reads(inner)
            }
            Command::If { .. } | Command::Loop { .. } | Command::For { .. } => false,
        }
    }
    syntax::parse(script).is_ok_and(|command| reads(&command))
}

fn literal(word: &Word) -> String {
    word.iter()
        .map(|part| {
            if let Part::Text(text) = part {
                text.as_str()
            } else {
                "$"
            }
        })
        .collect()
}

impl Shell<'_, '_> {
    fn subshell(&mut self, command: &Command) -> u8 {
        let saved = (
            self.process.variables.clone(),
            self.process.directory.clone(),
        );
        let flow = self.execute(command);
        (self.process.variables, self.process.directory) = saved;
        match flow {
            Continue(status) | Break(Jump::Exit(status)) => status,
            Break(Jump::OutOfLoop) => 0,
        }
    }

    fn test(&mut self, command: &Command) -> Flow {
        let outer = replace(&mut self.is_tested, true);
        let flow = self.execute(command);
        self.is_tested = outer;
        flow
    }

    fn execute(&mut self, command: &Command) -> Flow {
        self.status = match command {
            Command::Simple(words) => self.simple(words)?,
            Command::Sequence(commands) => commands
                .iter()
                .try_fold(0, |_, command| self.execute(command))?,
            Command::Chain(first, others) => self.chain(first, others)?,
            Command::Pipeline(stages) => self.pipeline(stages)?,
            Command::Not(inner) => u8::from(self.test(inner)? == 0),
            Command::Subshell(inner) => self.subshell(inner),
            Command::Redirected(inner, redirects) => self.redirected(inner, redirects)?,
            Command::If {
                condition,
                then,
                otherwise,
            } => match (self.test(condition)?, otherwise) {
                (0, _) => self.execute(then)?,
                (_, Some(otherwise)) => self.execute(otherwise)?,
                (_, None) => 0,
            },
            Command::Loop {
                condition,
                goes_on,
                body,
            } => end_of_loop(self.repeat(condition, *goes_on, body))?,
            Command::For {
                variable,
                values,
                body,
            } => {
                let values = self.fields(values);
                end_of_loop(values.into_iter().try_fold(0, |_, value| {
                    self.process.variables.insert(variable.clone(), value);
                    self.execute(body)
                }))?
            }
        };
        Continue(self.status)
    }

    fn chain(&mut self, first: &Command, others: &[(bool, Command)]) -> Flow {
        let mut status = self.test(first)?;
        for (index, (wants_success, command)) in others.iter().enumerate() {
            if *wants_success == (status == 0) {
                status = if index + 1 == others.len() {
                    self.execute(command)?
                } else {
                    self.test(command)?
                };
            }
        }
        Continue(status)
    }

    fn repeat(&mut self, condition: &Command, goes_on: bool, body: &Command) -> Flow {
        for _ in 0..MOST_ITERATIONS {
            if (self.test(condition)? == 0) != goes_on {
                return Continue(0);
            }
            self.execute(body)?;
        }
        self.process
            .stderr
            .push_str("sh: this loop would never end\n");
        Break(Jump::Exit(124))
    }

    fn pipeline(&mut self, stages: &[Command]) -> Flow {
        let status = match stages.split_last() {
            Some((only, [])) => self.execute(only)?,
            Some((last, earlier)) => {
                let mut failed = 0;
                for stage in earlier {
                    let (status, output) = self.capture(stage);
                    self.process.stdin = output;
                    failed = failed.max(status);
                }
                let status = self.subshell(last);
                self.process.stdin.clear();
                if self.pipes_fail && status == 0 {
                    failed
                } else {
                    status
                }
            }
            None => 0,
        };
        if status != 0 && self.exits_on_error && !self.is_tested {
            Break(Jump::Exit(status))
        } else {
            Continue(status)
        }
    }

    fn capture(&mut self, command: &Command) -> (u8, Vec<u8>) {
        let outer = take(&mut self.process.stdout);
        let status = self.subshell(command);
        (status, replace(&mut self.process.stdout, outer))
    }

    fn redirected(&mut self, command: &Command, redirects: &[Redirect]) -> Flow {
        for redirect in redirects {
            if let Redirect::Input(file) = redirect {
                let file = self.text(file);
                match self.process.read(&file) {
                    Ok(bytes) => self.process.stdin = bytes,
                    Err(failure) => {
                        return Continue(programs::report(self.process, "sh", Err(failure)));
                    }
                }
            }
        }
        let outer = (
            take(&mut self.process.stdout),
            take(&mut self.process.stderr),
        );
        let flow = self.execute(command);
        // Each redirection applies to where the later ones have already sent their streams.
        let written = redirects
            .iter()
            .rev()
            .try_for_each(|redirect| self.apply_redirect(redirect));
        self.process.stdout = [outer.0, take(&mut self.process.stdout)].concat();
        self.process.stderr.insert_str(0, &outer.1);
        match programs::report(self.process, "sh", written) {
            0 => flow,
            status => Continue(status),
        }
    }

    fn apply_redirect(&mut self, redirect: &Redirect) -> Exit {
        match redirect {
            Redirect::Input(_) => {}
            Redirect::ErrorsToOutput => self
                .process
                .stdout
                .extend(take(&mut self.process.stderr).bytes()),
            Redirect::OutputToErrors => {
                let output = take(&mut self.process.stdout);
                self.process
                    .stderr
                    .push_str(&String::from_utf8_lossy(&output));
            }
            Redirect::Output {
                errors,
                append,
                file,
            } => {
                let bytes = if *errors {
                    take(&mut self.process.stderr).into()
                } else {
                    take(&mut self.process.stdout)
                };
                let file = self.text(file);
                let before = if *append {
                    self.process.read(&file).unwrap_or_default()
                } else {
                    Vec::new()
                };
                self.process.write(&file, &[before, bytes].concat())?;
            }
        }
        Ok(())
    }

    fn simple(&mut self, words: &[Word]) -> Flow {
        let is_assignment = |word: &&Word| {
            let Some(Part::Text(start)) = word.first() else {
                return false;
            };
            start.split_once('=').is_some_and(|(name, _)| {
                name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            })
        };
        let (assignments, words) = words.split_at(words.iter().take_while(is_assignment).count());
        let (words, previous) = (self.fields(words), self.status);
        for assignment in assignments {
            let assignment = self.text(assignment);
            self.assign(&assignment);
        }
        let is_substituted = assignments
            .iter()
            .flatten()
            .any(|part| matches!(part, Part::Substitution { .. }));
        let Some((name, arguments)) = words.split_first() else {
            return Continue(if is_substituted { self.status } else { 0 });
        };
        match name.as_str() {
            "exit" => {
                return Break(Jump::Exit(
                    arguments
                        .first()
                        .and_then(|status| status.parse().ok())
                        .unwrap_or(previous),
                ));
            }
            "break" => return Break(Jump::OutOfLoop),
            "exec" => return Break(Jump::Exit(programs::run(self.process, arguments))),
            "export" => arguments
                .iter()
                .for_each(|assignment| self.assign(assignment)),
            "set" => {
                self.exits_on_error |= arguments
                    .iter()
                    .any(|flags| flags.starts_with('-') && flags.contains('e'));
                self.pipes_fail |= arguments.iter().any(|option| option == "pipefail");
            }
            _ => return Continue(programs::run(self.process, &words)),
        }
        Continue(0)
    }

    fn assign(&mut self, assignment: &str) {
        if let Some((name, value)) = assignment.split_once('=') {
            self.process
                .variables
                .insert(name.to_owned(), value.to_owned());
        }
    }

    /// A part's value, and whether it is then split at white space.
    fn expand(&mut self, part: &Part) -> (String, bool) {
        match part {
            Part::Text(text) => (text.clone(), false),
            Part::Variable { name, .. } if name == "?" => (self.status.to_string(), false),
            Part::Variable { name, quoted } => (
                self.process
                    .variables
                    .get(name)
                    .cloned()
                    .unwrap_or_default(),
                !quoted,
            ),
            Part::Substitution { command, quoted } => {
                let (status, output) = self.capture(command);
                self.status = status;
                (
                    String::from_utf8_lossy(&output)
                        .trim_end_matches('\n')
                        .to_owned(),
                    !quoted,
                )
            }
        }
    }

    fn text(&mut self, word: &Word) -> String {
        word.iter().map(|part| self.expand(part).0).collect()
    }

    fn fields(&mut self, words: &[Word]) -> Vec<String> {
        let mut fields = Vec::new();
        for word in words {
            let mut field: Option<String> = None;
            for part in word {
                match self.expand(part) {
                    (text, false) => field.get_or_insert_default().push_str(&text),
                    (text, true) => text.chars().for_each(|character| match character {
                        ' ' | '\t' | '\n' => fields.extend(field.take()),
                        _ => field.get_or_insert_default().push(character),
                    }),
                }
            }
            fields.extend(field);
        }
        fields
    }
}

fn end_of_loop(flow: Flow) -> Flow {
    match flow {
        Break(Jump::OutOfLoop) => Continue(0),
        other => other,
    }
}
