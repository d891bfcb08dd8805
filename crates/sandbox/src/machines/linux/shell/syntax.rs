//! A parser for the part of the POSIX shell language that provisioning uses.

const DEEPEST_NESTING: u32 = 24;
const CLOSERS: &[&str] = &["then", "elif", "else", "fi", "do", "done", "}"];

#[derive(Debug)]
pub(super) enum Command {
    Simple(Vec<Word>),
    Sequence(Vec<Command>),
    /// The first command, then each of the others if the status so far is as it wants.
    Chain(Box<Command>, Vec<(WantsSuccess, Command)>),
    Pipeline(Vec<Command>),
    Not(Box<Command>),
    If {
        condition: Box<Command>,
        then: Box<Command>,
        otherwise: Option<Box<Command>>,
    },
    Loop {
        condition: Box<Command>,
        goes_on: WantsSuccess,
        body: Box<Command>,
    },
    For {
        variable: String,
        values: Vec<Word>,
        body: Box<Command>,
    },
    Subshell(Box<Command>),
    Redirected(Box<Command>, Vec<Redirect>),
}

pub(super) type WantsSuccess = bool;

#[derive(Debug)]
pub(super) enum Redirect {
    Input(Word),
    Output {
        errors: bool,
        append: bool,
        file: Word,
    },
    ErrorsToOutput,
    OutputToErrors,
}

pub(super) type Word = Vec<Part>;

#[derive(Debug)]
pub(super) enum Part {
    Text(String),
    Variable { name: String, quoted: bool },
    Substitution { command: Command, quoted: bool },
}

type Parsed<T> = Result<T, String>;

pub(super) fn parse(script: &str) -> Parsed<Command> {
    let mut parser = Parser {
        rest: script,
        depth: 0,
    };
    let command = parser.sequence()?;
    if parser.rest.is_empty() {
        Ok(command)
    } else {
        Err(parser.unexpected())
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: u32,
}

fn ends_word(character: char) -> bool {
    " \t\n;&|<>()".contains(character)
}

impl Parser<'_> {
    fn unexpected(&self) -> String {
        let next: String = self.rest.chars().take(12).collect();
        format!("syntax that the sandbox does not know, at {next:?}")
    }

    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }

    fn take(&mut self, text: &str) -> bool {
        self.rest
            .strip_prefix(text)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        let (taken, rest) = self
            .rest
            .split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken.to_owned()
    }

    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        if self.rest.starts_with('#') {
            self.take_while(|character| character != '\n');
        }
    }

    fn operator(&mut self, text: &str) -> bool {
        self.skip_blanks();
        self.take(text)
    }

    fn skip_lines(&mut self) {
        while self.operator("\n") {}
    }

    fn at_keyword(&mut self, keyword: &str) -> bool {
        self.skip_blanks();
        self.rest
            .strip_prefix(keyword)
            .is_some_and(|rest| rest.chars().next().is_none_or(ends_word))
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.at_keyword(keyword) && self.take(keyword)
    }

    fn require(&mut self, closer: &str) -> Parsed<()> {
        let found = if closer == ")" {
            self.operator(closer)
        } else {
            self.keyword(closer)
        };
        if found {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    fn block(&mut self, closer: &str) -> Parsed<Box<Command>> {
        let commands = self.sequence()?;
        self.require(closer).map(|()| Box::new(commands))
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        let parsed = if self.depth > DEEPEST_NESTING {
            Err("nested too deeply".into())
        } else {
            parse(self)
        };
        self.depth -= 1;
        parsed
    }

    fn sequence(&mut self) -> Parsed<Command> {
        let mut commands = Vec::new();
        loop {
            self.skip_lines();
            if self.rest.is_empty()
                || self.rest.starts_with(')')
                || CLOSERS.iter().any(|word| self.at_keyword(word))
            {
                return Ok(Command::Sequence(commands));
            }
            commands.push(self.nested(Self::chain)?);
            self.operator(";");
        }
    }

    fn chain(&mut self) -> Parsed<Command> {
        let first = self.pipeline()?;
        let mut others = Vec::new();
        while let Some(operator) = ["&&", "||"]
            .into_iter()
            .find(|operator| self.operator(operator))
        {
            self.skip_lines();
            others.push((operator == "&&", self.pipeline()?));
        }
        Ok(if others.is_empty() {
            first
        } else {
            Command::Chain(Box::new(first), others)
        })
    }

    fn pipeline(&mut self) -> Parsed<Command> {
        let negated = self.keyword("!");
        let mut stages = vec![self.command()?];
        while !self.rest.starts_with("||") && self.operator("|") {
            self.skip_lines();
            stages.push(self.command()?);
        }
        let pipeline = Command::Pipeline(stages);
        Ok(if negated {
            Command::Not(Box::new(pipeline))
        } else {
            pipeline
        })
    }

    fn command(&mut self) -> Parsed<Command> {
        let compound = self.compound()?;
        let (mut words, mut redirects) = (Vec::new(), Vec::new());
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if compound.is_none()
                && let Some(word) = self.word()?
            {
                words.push(word);
            } else {
                break;
            }
        }
        if compound.is_none() && words.is_empty() && redirects.is_empty() {
            return Err(self.unexpected());
        }
        let command = compound.unwrap_or(Command::Simple(words));
        Ok(if redirects.is_empty() {
            command
        } else {
            Command::Redirected(Box::new(command), redirects)
        })
    }

    fn compound(&mut self) -> Parsed<Option<Command>> {
        let command = if self.keyword("if") {
            self.conditional()?
        } else if let Some(keyword) = ["while", "until"]
            .into_iter()
            .find(|keyword| self.keyword(keyword))
        {
            Command::Loop {
                condition: self.block("do")?,
                goes_on: keyword == "while",
                body: self.block("done")?,
            }
        } else if self.keyword("for") {
            self.iteration()?
        } else if self.keyword("{") {
            *self.block("}")?
        } else if self.operator("(") {
            Command::Subshell(self.block(")")?)
        } else {
            return Ok(None);
        };
        Ok(Some(command))
    }

    fn conditional(&mut self) -> Parsed<Command> {
        let (condition, then) = (self.block("then")?, Box::new(self.sequence()?));
        let otherwise = if self.keyword("elif") {
            Some(Box::new(self.nested(Self::conditional)?))
        } else if self.keyword("else") {
            Some(self.block("fi")?)
        } else {
            self.require("fi").map(|()| None)?
        };
        Ok(Command::If {
            condition,
            then,
            otherwise,
        })
    }

    fn iteration(&mut self) -> Parsed<Command> {
        self.skip_blanks();
        let variable = self.name();
        self.require("in")?;
        let mut values = Vec::new();
        while let Some(word) = self.word()? {
            values.push(word);
        }
        self.operator(";");
        self.skip_lines();
        self.require("do")?;
        Ok(Command::For {
            variable,
            values,
            body: self.block("done")?,
        })
    }

    fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        const OPERATORS: &[&str] = &["2>&1", "1>&2", ">&2", "2>>", "2>", ">>", ">", "<"];
        let Some(operator) = OPERATORS.iter().find(|operator| self.operator(operator)) else {
            return Ok(None);
        };
        let mut file = || self.word()?.ok_or_else(|| self.unexpected());
        Ok(Some(match *operator {
            "2>&1" => Redirect::ErrorsToOutput,
            "1>&2" | ">&2" => Redirect::OutputToErrors,
            "<" => Redirect::Input(file()?),
            _ => Redirect::Output {
                errors: operator.starts_with('2'),
                append: operator.ends_with(">>"),
                file: file()?,
            },
        }))
    }

    fn word(&mut self) -> Parsed<Option<Word>> {
        self.skip_blanks();
        let mut parts = Vec::new();
        while self.rest.starts_with(|character| !ends_word(character)) {
            if self.take("'") {
                parts.push(Part::Text(self.take_while(|character| character != '\'')));
                self.next().ok_or("unterminated quoted string")?;
            } else if self.take("\"") {
                self.double_quoted(&mut parts)?;
            } else if self.take("\\") {
                parts.extend(
                    self.next()
                        .filter(|next| *next != '\n')
                        .map(|next| Part::Text(next.into())),
                );
            } else if self.take("$") {
                parts.push(self.expansion(false)?);
            } else if self.rest.starts_with('`') {
                return Err(self.unexpected());
            } else {
                parts.push(Part::Text(
                    self.take_while(|c| !ends_word(c) && !"'\"\\$`".contains(c)),
                ));
            }
        }
        Ok(Some(parts).filter(|parts| !parts.is_empty()))
    }

    fn double_quoted(&mut self, parts: &mut Word) -> Parsed<()> {
        loop {
            parts.push(Part::Text(
                self.take_while(|character| !"\"\\$".contains(character)),
            ));
            match self.next().ok_or("unterminated quoted string")? {
                '"' => return Ok(()),
                '$' => parts.push(self.expansion(true)?),
                _ if self.rest.starts_with(['"', '\\', '$', '`']) => {
                    parts.extend(self.next().map(|next| Part::Text(next.into())))
                }
                _ => parts.push(Part::Text("\\".into())),
            }
        }
    }

    fn expansion(&mut self, quoted: bool) -> Parsed<Part> {
        if self.take("(") {
            return Ok(Part::Substitution {
                command: *self.block(")")?,
                quoted,
            });
        }
        let braced = self.take("{");
        let name = if self.take("?") {
            "?".to_owned()
        } else {
            self.name()
        };
        match (braced, name.is_empty()) {
            (true, _) if !self.take("}") => Err(self.unexpected()),
            (_, true) => Ok(Part::Text("$".into())),
            (_, false) => Ok(Part::Variable { name, quoted }),
        }
    }

    fn name(&mut self) -> String {
        self.take_while(|character| character.is_ascii_alphanumeric() || character == '_')
    }
}
