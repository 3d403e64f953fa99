//! A value of a plan with its templates compiled, ready to be evaluated for each job.

use std::rc::Rc;
use std::sync::Arc;

use super::budget::Budget;
use super::node::{Content, DocumentNode};
use super::problem::Problem;
use super::source::{Origin, Span};
use crate::model::{Text, Value, names};
use crate::plan::expr::{Lookup, Template, TemplateError, watched};

/// The folder of the file that a template is written in.
pub const PLAN_DIR: &str = "plan_dir";

#[derive(Clone)]
pub struct Setting {
    pub span: Span,
    form: SettingKind,
}

#[derive(Clone)]
enum SettingKind {
    Constant(Value),
    /// With its file and line.
    Template(Rc<Template>, Arc<str>),
    List(Vec<Setting>),
    Map(Vec<(Text, Setting)>),
}

/// Why a setting has no value.
#[derive(Debug)]
pub enum Stop {
    /// It depends on this fact, which is unknown.
    Unknown(String),
    Invalid(Problem),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem)
    }
}

pub type Names<'a> = &'a dyn Fn(&str) -> Lookup;

impl Setting {
    pub fn new(node: &DocumentNode) -> Result<Self, Problem> {
        let span = node.span.clone();
        let form = match &node.content {
            Content::Empty => return Err(span.problem("a value is missing here")),
            Content::Scalar(Value::Text(text)) if names::is_template(text) => {
                let template = Template::parse(text).map_err(|error| span.problem(error))?;
                SettingKind::Template(Rc::new(template), span.place().into())
            }
            Content::Scalar(value) => SettingKind::Constant(value.clone()),
            Content::List(items) => {
                SettingKind::List(items.iter().map(Self::new).collect::<Result<_, _>>()?)
            }
            Content::Map(entries) => {
                let entry = |(key, node): &(super::node::Key, DocumentNode)| match node.content {
                    Content::Empty => Err(key.span.problem(format!("`{}` has no value", key.name))),
                    _ => Ok((key.name.as_str().into(), Self::new(node)?)),
                };
                SettingKind::Map(entries.iter().map(entry).collect::<Result<_, Problem>>()?)
            }
        };
        Ok(Self { span, form })
    }

    /// A `when`: text is an expression, with or without braces.
    pub fn condition(node: &DocumentNode) -> Result<Self, Problem> {
        let Some(text) = node.as_str() else { return Self::new(node) };
        let template = Template::condition(text).map_err(|error| node.span.problem(error))?;
        Ok(Self {
            span: node.span.clone(),
            form: SettingKind::Template(Rc::new(template), node.span.place().into()),
        })
    }

    pub fn constant(value: Value, span: Span) -> Self {
        Self { span, form: SettingKind::Constant(value) }
    }

    pub fn template(&self) -> Option<&Template> {
        if let SettingKind::Template(template, _) = &self.form { Some(template) } else { None }
    }

    /// The items as they were written, if this is a list.
    pub fn written_items(&self) -> Option<&[Self]> {
        if let SettingKind::List(items) = &self.form { Some(items) } else { None }
    }

    /// The entries as they were written, if this is a map.
    pub fn written_entries(&self) -> Option<&[(Text, Self)]> {
        if let SettingKind::Map(entries) = &self.form { Some(entries) } else { None }
    }

    fn templates<'a>(&'a self, found: &mut Vec<(&'a Template, &'a Span)>) {
        match &self.form {
            SettingKind::Constant(_) => {}
            SettingKind::Template(template, _) => found.push((template, &self.span)),
            SettingKind::List(items) => items.iter().for_each(|item| item.templates(found)),
            SettingKind::Map(entries) => entries.iter().for_each(|(_, item)| item.templates(found)),
        }
    }

    /// Each name that its templates look up, with its source position.
    pub fn names(&self) -> Vec<(&str, &Span)> {
        let mut templates = Vec::new();
        self.templates(&mut templates);
        let all = templates.into_iter().flat_map(|(template, span)| {
            template.names().iter().map(move |name| (name.as_str(), span))
        });
        all.filter(|(name, _)| *name != PLAN_DIR).collect()
    }

    pub fn is_constant(&self) -> bool {
        let mut templates = Vec::new();
        self.templates(&mut templates);
        templates.is_empty()
    }

    /// Fails on a name that is not in `valid`, whether or not an evaluation would reach it.
    pub fn check_names(&self, valid: &[&str]) -> Result<(), Problem> {
        match self.names().into_iter().find(|(name, _)| !valid.contains(name)) {
            Some((name, span)) => {
                let built_in = ["env", PLAN_DIR].into_iter().chain(crate::plan::expr::UNITS);
                Err(span.problem(names::unknown(
                    "name",
                    name,
                    valid.iter().copied().chain(built_in),
                )))
            }
            None => Ok(()),
        }
    }

    pub fn evaluate(&self, names: Names) -> Result<Value, Stop> {
        self.evaluate_within(names, &mut Budget::new("this value", 64))
    }

    /// Evaluates it, and charges `budget` for the output of its templates.
    pub fn evaluate_within(&self, names: Names, budget: &mut Budget) -> Result<Value, Stop> {
        Ok(match &self.form {
            SettingKind::Constant(value) => value.clone(),
            SettingKind::Template(template, place) => {
                let lookup =
                    |name: &str| if name == PLAN_DIR { self.folder() } else { names(name) };
                let value =
                    watched(place, || template.evaluate(&lookup)).map_err(
                        |failure| match failure {
                            TemplateError::Unknown(fact) => Stop::Unknown(fact),
                            TemplateError::Invalid(message) => self.span.problem(message).into(),
                        },
                    )?;
                budget.spend_on(&value).map_err(|why| self.span.problem(why))?;
                value
            }
            SettingKind::List(items) => Value::List(
                items
                    .iter()
                    .map(|item| item.evaluate_within(names, budget))
                    .collect::<Result<_, _>>()?,
            ),
            SettingKind::Map(entries) => {
                let entry = |(key, item): &(Text, Self)| {
                    Ok((key.clone(), item.evaluate_within(names, budget)?))
                };
                Value::Map(Arc::new(entries.iter().map(entry).collect::<Result<_, Stop>>()?))
            }
        })
    }

    fn folder(&self) -> Lookup {
        match self.span.source.origin.join(".") {
            Origin::Disk(folder) => {
                Lookup::Value(folder.components().as_path().display().to_string().into())
            }
            Origin::BuiltIn(_) => Lookup::Unset,
        }
    }

    /// Evaluates it, and reads the result with `parse`.
    pub fn read<T>(
        &self,
        names: Names,
        parse: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Result<T, Stop> {
        parse(&self.evaluate(names)?).map_err(|message| self.span.problem(message).into())
    }

    /// As `read`, for what must be known before the hardware is.
    pub fn fixed<T>(
        &self,
        names: Names,
        parse: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Result<T, Problem> {
        self.read(names, parse).map_err(|stop| match stop {
            Stop::Unknown(fact) => {
                self.span.problem(format!("this cannot depend on the hardware, as `{fact}` does"))
            }
            Stop::Invalid(problem) => problem,
        })
    }

    pub fn holds(&self, names: Names) -> Result<bool, Stop> {
        self.read(names, |value| match value {
            Value::Bool(holds) => Ok(*holds),
            other => Err(format!(
                "a condition must be true or false, and this gives `{}`; compare it with something",
                names::clip(&other.to_string(), 80)
            )),
        })
    }
}

/// Readers for `read` and `fixed`.
pub mod parse {
    use std::str::FromStr;

    use crate::catalog::{Count, Typed};
    use crate::model::Value;

    pub fn text(value: &Value) -> Result<String, String> {
        match value.scalar()? {
            text if text.trim().is_empty() => Err("this cannot be empty".into()),
            text => Ok(text.into_owned()),
        }
    }

    pub fn quantity<T: FromStr<Err = String>>(value: &Value) -> Result<T, String> {
        value.figure()?.parse()
    }

    pub fn typed<T: Typed>(value: &Value) -> Result<T, String> {
        T::read(&T::KIND.parse(value)?).ok_or_else(|| format!("expected {}", T::KIND.takes()))
    }

    pub fn count(value: &Value) -> Result<u32, String> {
        typed::<Count<0>>(value).map(|count| count.0)
    }
}
