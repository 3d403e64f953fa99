//! What templates see beside a job's parameters: the plan's variables and the hardware's facts.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::budget::Budget;
use super::facts::{FACTS, Fact, Known};
use super::node::{DocumentNode, Key};
use super::problem::Problem;
use super::setting::{PLAN_DIR, Setting, Stop};
use super::source::{Origin, Source};
use crate::catalog::{Kind, Size, Typed};
use crate::model::{Dimension, Value, names};
use crate::plan::expr::{self, Lookup};

/// A variable's value, or the unknown fact that it depends on.
type Resolved = Result<Value, String>;

#[derive(Default)]
pub struct Scope {
    values: BTreeMap<String, Resolved>,
}

impl Scope {
    /// Without `known`, every fact is unknown.
    pub fn new(vars: &Vars, known: Option<&Known>) -> Result<Self, Problem> {
        let fact = |fact: &Fact| {
            let known = known.filter(|known| !known.unshown.contains(&fact.name));
            (fact.name.to_owned(), known.and_then(fact.read).ok_or_else(|| fact.name.to_owned()))
        };
        let mut scope = Self { values: FACTS.iter().map(fact).collect() };
        let valid: Vec<&str> =
            vars.0.keys().map(String::as_str).chain(FACTS.iter().map(|fact| fact.name)).collect();
        vars.0.values().try_for_each(|setting| setting.check_names(&valid))?;
        let mut budget = Budget::new("with this one, the plan's variables", 64);
        vars.0
            .keys()
            .try_for_each(|name| scope.resolve(name, vars, &mut Vec::new(), &mut budget))?;
        Ok(scope)
    }

    /// Evaluates the variable `name` after those that it uses. `chain` holds the variables that are
    /// waiting for it, to detect a cycle.
    fn resolve<'a>(
        &mut self,
        name: &'a str,
        vars: &'a Vars,
        chain: &mut Vec<&'a str>,
        budget: &mut Budget,
    ) -> Result<(), Problem> {
        let Some(setting) = vars.0.get(name).filter(|_| !self.values.contains_key(name)) else {
            return Ok(());
        };
        if chain.contains(&name) || chain.len() > 64 {
            return Err(setting.span.problem(format!(
                "variables depend on each other without end: {} -> {name}",
                chain.join(" -> ")
            )));
        }
        chain.push(name);
        setting
            .names()
            .into_iter()
            .try_for_each(|(used, _)| self.resolve(used, vars, chain, budget))?;
        chain.pop();
        let resolved = match setting.evaluate_within(&|name| self.get(name), budget) {
            Ok(value) if setting.is_constant() => Ok(value.with_units()),
            // Text from the environment that spells a number is that number.
            Ok(value) => Ok(value
                .as_str()
                .and_then(|text| text.parse().ok().filter(|_| is_plain_integer(text)))
                .map_or_else(|| value.clone().with_units(), Value::Int)),
            Err(Stop::Unknown(fact)) => Err(fact),
            Err(Stop::Invalid(problem)) => return Err(problem),
        };
        self.values.insert(name.to_owned(), resolved);
        Ok(())
    }

    pub fn get(&self, name: &str) -> Lookup {
        match self.values.get(name) {
            Some(Ok(value)) => Lookup::Value(value.clone()),
            Some(Err(fact)) => Lookup::Unknown(fact.clone()),
            None => Lookup::Unset,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }
}

/// The plan's variables, as written or as `--set` replaced them.
#[derive(Default)]
pub struct Vars(BTreeMap<String, Setting>);

impl Vars {
    pub fn declare(&mut self, key: &Key, setting: Setting) -> Result<(), Problem> {
        let name = key.name.as_str();
        if expr::is_built_in(name) || name == PLAN_DIR || FACTS.iter().any(|fact| fact.name == name)
        {
            return Err(key.span.problem(format!(
                "templates already give `{name}` a meaning; name the variable differently"
            )));
        }
        if name.starts_with(|c: char| c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(key
                .span
                .problem(format!("a template could not say `{name}`; use letters, digits and _")));
        }
        self.0.insert(key.name.clone(), setting);
        Ok(())
    }

    /// Applies `NAME=VALUE`. The value takes the type of the one that it replaces.
    pub fn set(&mut self, assignment: &str) -> Result<(), String> {
        let wrong = |why: String| format!("--set {assignment}: {why}");
        let (name, text) =
            assignment.split_once('=').ok_or_else(|| wrong("write it as NAME=VALUE".into()))?;
        let (name, old) = self.0.get_key_value(name.trim()).ok_or_else(|| {
            wrong(names::unknown("variable", name, self.0.keys().map(String::as_str)))
        })?;
        let replaced = old
            .is_constant()
            .then(|| old.evaluate(&|_| Lookup::Unset).ok())
            .flatten()
            .map(Value::with_units);
        let value = parse_like(text, replaced.as_ref()).map_err(wrong)?;
        self.0.insert(name.clone(), Setting::constant(value, old.span.clone()));
        Ok(())
    }
}

/// "8", but not "007", which is a name.
fn is_plain_integer(text: &str) -> bool {
    text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
}

/// Parses the text of a `--set` as YAML, as a value of the same type as `replaced`.
fn parse_like(text: &str, replaced: Option<&Value>) -> Result<Value, String> {
    let is_bracketed = text.starts_with(['[', '{']);
    let as_yaml = |text: String| {
        let source = Rc::new(Source { origin: Origin::Disk("--set".into()), text });
        let setting = DocumentNode::parse(&source)
            .and_then(|node| Setting::new(&node))
            .ok()
            .filter(Setting::is_constant)?;
        setting.evaluate(&|_| Lookup::Unset).ok()
    };
    let value = match replaced {
        Some(Value::Text(_)) if !is_bracketed && !is_plain_integer(text) => text.into(),
        Some(Value::List(_)) if !is_bracketed => {
            as_yaml(format!("[{text}]")).ok_or("expected values with commas between them")?
        }
        // YAML would drop a comment, or take a colon for a map.
        _ => as_yaml(text.into())
            .filter(|value| {
                is_bracketed || value.as_number().is_some() || matches!(value, Value::Bool(_))
            })
            .unwrap_or_else(|| text.into()),
    };
    let value = value.with_units();
    // Text in place of a number would make every comparison with it true or false, with no error.
    let check = |item: &Value| match replaced {
        Some(Value::Bool(_)) => Kind::Flag.parse(item).map(drop),
        Some(Value::Written(written)) if written.dimension == Dimension::Size => {
            Size::KIND.parse(item).map(drop)
        }
        Some(Value::Written(written)) => written.dimension.parse(&item.figure()?).map(drop),
        Some(Value::Int(_) | Value::Float(_)) if item.as_number().is_none() => {
            Err(format!("`{item}` is not a number"))
        }
        _ => Ok(()),
    };
    if !matches!(value, Value::Map(_)) {
        value.items().iter().try_for_each(check)?;
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_value_takes_the_type_of_the_one_it_replaces() {
        let size = Value::from("4GiB").with_units();
        assert_eq!(parse_like("8", Some(&Value::Int(1))), Ok(Value::Int(8)));
        assert_eq!(parse_like("8M", Some(&size)).unwrap().as_number(), Some(8388608.0));
        assert_eq!(parse_like("[1K, auto]", Some(&size)).unwrap().items().len(), 2);
        assert_eq!(parse_like("a: b # c", Some(&"x".into())), Ok("a: b # c".into()));
        assert_eq!(
            parse_like("read,write", Some(&Value::List([].into()))).unwrap().items().len(),
            2
        );
        assert_eq!(parse_like("007", Some(&"x".into())).unwrap().to_string(), "007");
        assert!(parse_like("eight", Some(&Value::Int(1))).is_err());
        assert!(parse_like("8Mb", Some(&size)).is_err());
        assert!(parse_like("yes", Some(&Value::Bool(false))).is_err());
        assert!(
            parse_like("48", Some(&Value::from("1 GB/s").with_units()))
                .unwrap_err()
                .contains("no unit")
        );
    }
}
