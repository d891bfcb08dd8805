//! Terraform's syntax as plain data. Only literal values are read, and variables that have them.

use std::collections::BTreeMap;

use hcl_edit::Span;
use hcl_edit::expr::{Expression, ObjectKey, Traversal, TraversalOperator};
use hcl_edit::structure::{Block, Body};
use hcl_edit::template::{Element, Strip};
use keelwright_model::{KeyPath, Problem};
use serde_json::{Map, Value};

use crate::hcl_variables::Variables;
use crate::limits::CopySize;

/// The parser bounds nesting by itself.
const MOST_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Parsed<'a> {
    pub(crate) value: Value,
    pub(crate) offsets: BTreeMap<KeyPath, usize>,
    /// Settings whose values are expressions.
    pub(crate) computed: Vec<KeyPath>,
    /// Settings that took a variable's default, and that variable.
    pub(crate) assumed: Vec<(KeyPath, String)>,
    pub(crate) other_blocks: Vec<String>,
    variables: Option<&'a Variables>,
    filled_in: CopySize,
}

pub(crate) fn parse<'a>(
    text: &str,
    variables: Option<&'a Variables>,
) -> Result<Parsed<'a>, Problem> {
    settings(&body(text)?, variables)
}

/// An expression's value, if all of it is literal.
pub(crate) fn literal(expression: &Expression) -> Option<Value> {
    let mut parsed = Parsed::default();
    let value = parsed.literal(expression, KeyPath::root());
    parsed.computed.is_empty().then_some(value)
}

pub(crate) fn body(text: &str) -> Result<Body, Problem> {
    if text.len() > MOST_BYTES {
        let cause = format!(
            "the file passes the limit of {} KiB of Terraform",
            MOST_BYTES >> 10
        );
        return Err(Problem::at(0..0, cause, "use a `.tfvars.json` file"));
    }
    hcl_edit::parser::parse_body(text).map_err(|error| syntax_problem(text, &error))
}

fn settings<'a>(body: &Body, variables: Option<&'a Variables>) -> Result<Parsed<'a>, Problem> {
    let mut parsed = Parsed {
        variables,
        ..Parsed::default()
    };
    let module = cluster_module(body)?;
    let is_read = |block: &Block| {
        variables.is_some() && ["variable", "locals"].contains(&block.ident.as_str())
    };
    let others = body.blocks().filter(|block| {
        !is_read(block) && !module.is_some_and(|module| std::ptr::eq(module, *block))
    });
    let title = |block: &Block| {
        let labels = block.labels.iter().map(|label| label.as_str());
        std::iter::once(block.ident.as_str())
            .chain(labels)
            .collect::<Vec<_>>()
            .join(".")
    };
    parsed.other_blocks = others.map(title).collect();
    let mut settings = Map::new();
    let attributes = module.map_or(body, |module| &module.body).attributes();
    // `providers` is Terraform's own word, and no variable of a module.
    for attribute in attributes.filter(|it| it.key.as_str() != "providers") {
        let key = attribute.key.as_str();
        settings.insert(
            key.to_owned(),
            parsed.literal(&attribute.value, KeyPath::root().key(key)),
        );
    }
    parsed.value = settings.into();
    Ok(parsed)
}

fn syntax_problem(text: &str, error: &hcl_edit::parser::Error) -> Problem {
    let at = text.floor_char_boundary(error.location().offset());
    let (cause, fix) = if error.line().starts_with("```") {
        (
            "this is a Markdown code fence".to_owned(),
            "remove the lines that start with ```",
        )
    } else if error.line().contains('\u{a0}') {
        (
            "there is a no-break space (U+00A0) here".to_owned(),
            "replace it with an ordinary space",
        )
    } else {
        (
            format!("this is not valid Terraform: {}", error.message()),
            "check the quotes, commas and brackets",
        )
    };
    Problem::at(at..at, cause, fix)
}

/// The one module block that describes nodes, if the file is more than a list of variables.
fn cluster_module(body: &Body) -> Result<Option<&Block>, Problem> {
    let has_nodes = |block: &&Block| {
        ["control_planes", "control_plane_nodepools", "nodes"]
            .iter()
            .any(|key| block.body.has_attribute(key))
    };
    let mut modules = body.get_blocks("module").filter(has_nodes);
    match (modules.next(), modules.next()) {
        (_, Some(second)) => Err(Problem::at(
            second.span().unwrap_or_default(),
            "this is a second cluster",
            "import each module block from a file of its own",
        )),
        (only, None) => Ok(only),
    }
}

impl Parsed<'_> {
    fn literal(&mut self, expression: &Expression, path: KeyPath) -> Value {
        self.offsets
            .extend(expression.span().map(|span| (path.clone(), span.start)));
        match expression {
            Expression::Null(_) => Value::Null,
            Expression::Bool(flag) => (*flag.value()).into(),
            Expression::String(text) => text.as_str().into(),
            Expression::Number(number) => match number.as_i64() {
                Some(whole) => whole.into(),
                None => number
                    .as_repr()
                    .map_or_else(|| number.value().to_string(), |text| text.to_string())
                    .into(),
            },
            Expression::Parenthesis(inner) => self.literal(inner.inner(), path),
            Expression::Array(items) => {
                let items = items.iter().enumerate();
                items
                    .map(|(index, item)| self.literal(item, path.index(index)))
                    .collect()
            }
            Expression::Object(entries)
                if entries.iter().all(|(key, _)| key_text(key).is_some()) =>
            {
                let entries = entries
                    .iter()
                    .filter_map(|(key, value)| Some((key_text(key)?, value.expr())));
                entries
                    .map(|(key, value)| (key, self.literal(value, path.key(key))))
                    .collect()
            }
            other => self.evaluate(other, &path).unwrap_or_else(|| {
                self.computed.push(path);
                Value::Null
            }),
        }
    }

    fn evaluate(&mut self, expression: &Expression, path: &KeyPath) -> Option<Value> {
        match expression {
            Expression::Traversal(reference) => self.variable(reference, path),
            Expression::StringTemplate(text) => self.template(text.iter(), path),
            Expression::HeredocTemplate(text) => self.template(text.template.iter(), path),
            _ => None,
        }
    }

    fn variable(&mut self, reference: &Traversal, path: &KeyPath) -> Option<Value> {
        let [step] = &reference.operators[..] else {
            return None;
        };
        let TraversalOperator::GetAttr(name) = step.value() else {
            return None;
        };
        let name = format!(
            "{}.{}",
            reference.expr.as_variable()?.as_str(),
            name.as_str()
        );
        let has_room = self.filled_in.excess_as_copied().is_none();
        let (value, is_default) = self.variables.filter(|_| has_room)?.get(&name)?;
        self.filled_in.add(CopySize::of(value));
        self.assumed
            .extend(is_default.then(|| (path.clone(), name)));
        Some(value.clone())
    }

    fn template<'e>(
        &mut self,
        elements: impl Iterator<Item = &'e Element>,
        path: &KeyPath,
    ) -> Option<Value> {
        let text = |element: &Element| match element {
            Element::Literal(text) => Some(text.to_string()),
            Element::Interpolation(hole) if hole.strip == Strip::None => {
                match self.evaluate(&hole.expr, path)? {
                    Value::String(text) => Some(text),
                    other => (other.is_number() || other.is_boolean()).then(|| other.to_string()),
                }
            }
            _ => None,
        };
        elements
            .map(text)
            .collect::<Option<String>>()
            .map(Value::from)
    }
}

fn key_text(key: &ObjectKey) -> Option<&str> {
    match key {
        ObjectKey::Ident(name) => Some(name.as_str()),
        ObjectKey::Expression(expression) => expression.as_str(),
    }
}
