//! One engine's parameters, given as flags, written out as the plan that they stand for.

use std::rc::Rc;

use crate::catalog::{Engine, Kind, Param};
use crate::model::{Value, names};
use crate::plan::{Origin, Plan, Problems, Source};

pub struct Flags {
    engine: &'static Engine,
    /// Each parameter with its values as YAML.
    axes: Vec<(&'static Param, Vec<String>)>,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub timeout: Option<String>,
}

/// Text as a YAML scalar, escaped so that it is not read as a template.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-+.%".contains(c));
    match text {
        _ if is_plain && !text.eq_ignore_ascii_case("null") => text.into(),
        _ if names::is_template(text) => {
            serde_json::Value::from(text.replace('{', "{{ '{' }}")).to_string()
        }
        _ => serde_json::Value::from(text).to_string(),
    }
}

/// The YAML values that one flag stands for: `a,b`, `1K..1G`, `1K..1G:x4` or `1M..8M:+1M`.
fn values(kind: Kind, text: &str) -> Result<Vec<String>, String> {
    let checked = |text: &str| kind.parse(&Value::from(text)).map(|_| scalar(text.trim()));
    let one = |item: &str| match item.split_once("..").filter(|_| kind.sweeps()) {
        None => checked(item),
        Some((from, rest)) => {
            let (to, by) = rest.split_once(':').unwrap_or((rest, "x2"));
            let by = match by.split_at_checked(1) {
                Some(("x" | "*", factor)) => format!("factor: {}", scalar(factor)),
                Some(("+", step)) => format!("step: {}", scalar(step)),
                _ => {
                    return Err(format!(
                        "`{item}` is not a range like 1K..1G, 1K..1G:x4 or 1M..8M:+1M"
                    ));
                }
            };
            Ok(format!("{{ from: {}, to: {}, {by} }}", checked(from)?, checked(to)?))
        }
    };
    match kind {
        Kind::FileOf(_) => Ok(vec![scalar(
            &std::path::absolute(text).map_err(|error| error.to_string())?.to_string_lossy(),
        )]),
        // A map is YAML already, and the plan's reader checks it.
        Kind::Custom { .. } if text.starts_with('{') => Ok(vec![text.into()]),
        Kind::Lines { .. } if text.contains('\n') => Ok(vec![scalar(text)]),
        Kind::Text | Kind::Lines { .. } => Ok(vec![checked(text)?]),
        Kind::Custom { .. } if checked(text).is_ok() => Ok(vec![scalar(text)]),
        _ => text.split(',').map(one).collect(),
    }
}

impl Flags {
    pub fn new(engine: &'static Engine) -> Self {
        Self { engine, axes: Vec::new(), command: Vec::new(), env: Vec::new(), timeout: None }
    }

    /// Adds values for a parameter. Several values, here or in several calls, make a matrix.
    pub fn add(&mut self, name: &str, text: &str) -> Result<(), String> {
        let engine = self.engine;
        let unknown = || {
            names::unknown(
                &format!("parameter of {}", engine.name),
                name,
                engine.params().map(|param| param.name),
            )
        };
        let param = engine.param(&name.replace('-', "_")).ok_or_else(unknown)?;
        if let Kind::Words = param.kind {
            self.command.push(text.into());
            return Ok(());
        }
        let more = values(param.kind, text)
            .map_err(|why| format!("--{}: {why}", param.name.replace('_', "-")))?;
        match self.axes.iter_mut().find(|(own, _)| own.name == param.name) {
            Some((_, all)) => all.extend(more),
            None => self.axes.push((param, more)),
        }
        Ok(())
    }

    fn is_given(&self, name: &str) -> bool {
        self.axes.iter().any(|(param, _)| param.name == name)
    }

    /// The plan, as YAML.
    pub fn text(&self) -> String {
        // A map or a pattern would make an unreadable id.
        let is_fixed = |(param, all): &&(&Param, Vec<String>)| {
            all.len() == 1
                && ["metrics", "verified_by", "wrong_data", "library"].contains(&param.name)
        };
        let mut matrix: Vec<String> = self
            .axes
            .iter()
            .filter(|axis| !is_fixed(axis))
            .map(|(param, all)| format!("{}: [{}]", param.name, all.join(", ")))
            .collect();
        let defaults = (self.engine.traits.bench_defaults)(&|name| self.is_given(name));
        if let Some((name, values)) = defaults.first_axis {
            matrix.insert(0, format!("{name}: [{}]", values.join(", ")));
        }
        let mut with: Vec<String> = self
            .axes
            .iter()
            .filter(is_fixed)
            .map(|(param, all)| format!("{}: {}", param.name, all[0]))
            .collect();
        if !self.is_given("placement") {
            let is_template = names::is_template(defaults.placement);
            let quote = if is_template { "\"" } else { "" };
            with.push(format!("placement: {quote}{}{quote}", defaults.placement));
        }
        if !self.command.is_empty() {
            let words: Vec<String> = self.command.iter().map(|word| scalar(word)).collect();
            with.push(format!("command: [{}]", words.join(", ")));
        }
        let env = self
            .env
            .iter()
            .map(|(name, value)| format!("{}: {}", scalar(name), scalar(value)))
            .collect();

        let name = self.engine.name;
        let mut text =
            format!("version: 1\nname: bench\nsuites:\n  - name: {name}\n    engine: {name}\n");
        text.extend(
            self.timeout.iter().map(|timeout| format!("    timeout: {}\n", scalar(timeout))),
        );
        for (key, lines) in [("matrix", matrix), ("with", with), ("env", env)]
            .into_iter()
            .filter(|(_, lines)| !lines.is_empty())
        {
            text += &format!("    {key}:\n      {}\n", lines.join("\n      "));
        }
        text
    }

    pub fn plan(&self) -> Result<Plan, Problems> {
        Plan::read(
            Rc::new(Source {
                origin: Origin::Disk("(the plan of these flags)".into()),
                text: self.text(),
            }),
            &[],
        )
    }
}
