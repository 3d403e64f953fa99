//! A matrix's axes: lists, ranges and lines of files, each as the values that it gives.

use std::collections::HashSet;

use super::MAX_JOBS;
use super::budget::Budget;
use super::problem::Problem;
use super::setting::{Names, Setting, Stop, parse};
use super::source::Span;
use crate::catalog::Kind;
use crate::model::{Bytes, Dimension, Params, Text, Value, names, secrets};
use crate::plan::expr::Lookup;

pub struct Axis {
    pub name: Text,
    /// `None` for a free axis: one that is not a parameter, and is only used in templates.
    pub kind: Option<Kind>,
    /// At least one, or the unknown fact that they depend on.
    pub choices: Result<Vec<Choice>, String>,
}

pub struct Choice {
    pub value: Value,
    /// As job ids show it.
    pub label: String,
}

impl Axis {
    pub fn len(&self) -> usize {
        self.choices.as_ref().map_or(1, Vec::len)
    }
}

/// A value of an axis of this kind.
pub fn parse_value(kind: Option<Kind>, value: &Value) -> Result<Value, String> {
    kind.map_or_else(|| Ok(value.clone().with_units()), |kind| kind.parse(value))
}

/// The values of one axis. A duplicate is an error if `strict`. Otherwise it is dropped, as in `[8,
/// "{{ gpus }}"]` on a node with 8 GPUs. `cells` is the number of combinations of the earlier axes.
pub fn choices(
    setting: &Setting,
    kind: Option<Kind>,
    names: Names,
    strict: bool,
    cells: usize,
) -> Result<Vec<Choice>, Stop> {
    let mut found = AxisValues::new(kind, strict, cells);
    let is_one_command = |value: &Value| {
        matches!(kind, Some(Kind::Words)) && !matches!(value.items().first(), Some(Value::List(_)))
    };
    let mut unknown = None;
    match setting.written_items().filter(|_| !matches!(kind, Some(Kind::Words))) {
        Some(items) => {
            for item in items {
                match item.evaluate(names) {
                    Ok(value) => found.add(&value, &item.span)?,
                    // The other items can still be checked.
                    Err(Stop::Unknown(fact)) => unknown = Some(fact),
                    Err(invalid) => return Err(invalid),
                }
            }
        }
        None => match setting.evaluate(names)? {
            whole if is_one_command(&whole) => found.add(&whole, &setting.span)?,
            whole => whole.items().iter().try_for_each(|value| found.add(value, &setting.span))?,
        },
    }
    match unknown {
        Some(fact) => Err(Stop::Unknown(fact)),
        None if found.choices.is_empty() => Err(setting
            .span
            .problem("this axis has no values, so the suite would have no jobs")
            .into()),
        None => Ok(found.choices),
    }
}

/// Validates those parts of a templated axis that `names` is enough to evaluate.
pub fn check_known_parts(
    setting: &Setting,
    kind: Option<Kind>,
    names: Names,
) -> Result<(), Problem> {
    if setting.is_constant() || matches!(kind, Some(Kind::Words)) {
        return Ok(());
    }
    for item in setting.written_items().unwrap_or(std::slice::from_ref(setting)) {
        if item.is_constant() {
            let value = item.fixed(&|_| Lookup::Unset, |value| Ok(value.clone()))?;
            AxisValues::new(kind, false, 1).add(&value, &item.span)?;
        } else if let Some(entries) = item.written_entries() {
            let has = |key: &str| entries.iter().any(|(own, _)| &**own == key);
            if kind.map_or(has("from"), |kind| kind.sweeps()) {
                let known = entries
                    .iter()
                    .filter_map(|(key, part)| Some((key.clone(), part.evaluate(names).ok()?)));
                let keys: Vec<&str> = entries.iter().map(|(key, _)| &**key).collect();
                Range::read(&keys, &known.collect()).map_err(|why| item.span.problem(why))?;
            }
        }
    }
    Ok(())
}

struct AxisValues {
    kind: Option<Kind>,
    strict: bool,
    choices: Vec<Choice>,
    labels: HashSet<String>,
    /// The most choices that keep the matrix within the limit on jobs.
    max_choices: usize,
    /// Duplicates are charged too, because reading them takes as long.
    budget: Budget,
}

impl AxisValues {
    fn new(kind: Option<Kind>, strict: bool, cells: usize) -> Self {
        let budget = Budget::new("the values of this axis", 64);
        Self {
            kind,
            strict,
            choices: Vec::new(),
            labels: HashSet::new(),
            max_choices: MAX_JOBS / cells,
            budget,
        }
    }

    /// Adds one item of an axis, which may stand for many values.
    fn add(&mut self, item: &Value, span: &Span) -> Result<(), Problem> {
        let here = |message: String| span.problem(message);
        match (item, self.kind) {
            (Value::Map(range), kind)
                if kind.map_or(range.get("from").is_some(), |kind| kind.sweeps()) =>
            {
                let numbers = expand_range(range).map_err(here)?;
                if numbers.len() > self.max_choices {
                    return Err(here(too_many("this matrix gives")));
                }
                numbers
                    .into_iter()
                    .try_for_each(|number| self.push(&number.into(), span, self.strict))
            }
            (_, Some(Kind::Lines { .. })) => {
                let text = item.scalar().map_err(here)?;
                lines(&text).try_for_each(|(_, line)| {
                    self.push(&line.into(), span, self.strict && !text.contains('\n'))
                })
            }
            (_, Some(Kind::FileOf(_))) => {
                let source = span
                    .source
                    .origin
                    .join(&parse::text(item).map_err(here)?)
                    .read()
                    .map_err(here)?;
                lines(&source.text).try_for_each(|(at, line)| {
                    self.push(&line.into(), &Span::new(&source, at..at + line.len()), false)
                })
            }
            _ => self.push(item, span, self.strict),
        }
    }

    fn push(&mut self, raw: &Value, span: &Span, strict: bool) -> Result<(), Problem> {
        let kind = self.kind.map(Kind::of_values);
        self.budget.spend_on(raw).map_err(|why| span.problem(why))?;
        let value = parse_value(kind, raw).map_err(|message| span.problem(message))?;
        let mut label = kind.map_or_else(|| value.to_string(), |kind| kind.show(&value));
        secrets::redact_in_place(&mut label);
        match self.labels.insert(label.clone()) {
            true if self.choices.len() >= self.max_choices => {
                Err(span.problem(too_many("this matrix gives")))
            }
            true => {
                self.choices.push(Choice { value, label });
                Ok(())
            }
            false if strict => {
                Err(span.problem(format!("duplicate job id: the axis has `{label}` twice")))
            }
            false => Ok(()),
        }
    }
}

pub fn too_many(subject: &str) -> String {
    format!("{subject} more than the {MAX_JOBS} jobs that a plan may hold")
}

/// The lines that are neither blank nor comments, each with its offset.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let all = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    all.map(|line| (line.as_ptr().addr() - text.as_ptr().addr(), line))
}

/// The parts of a range, as far as they are given and known.
struct Range {
    from: Option<u64>,
    to: Option<u64>,
    step: Option<u64>,
    factor: Option<f64>,
}

impl Range {
    /// `keys` are all that are written, and `known` those of them that have a value.
    fn read(keys: &[&str], known: &Params) -> Result<Self, String> {
        const KEYS: [&str; 4] = ["from", "to", "factor", "step"];
        if let Some(key) = keys.iter().find(|key| !KEYS.contains(key)) {
            return Err(names::unknown("key of a range", key, KEYS));
        }
        let integer = |key: &str| {
            known
                .get(key)
                .map(|value| parse::quantity::<Bytes>(value).map(|bytes| bytes.0))
                .transpose()
        };
        let factor = known
            .get("factor")
            .map(|value| Dimension::Number.parse(&value.figure()?))
            .transpose()?;
        let (from, to, step) = (integer("from")?, integer("to")?, integer("step")?);
        let has = |key: &str| keys.contains(&key);
        match (from, to) {
            _ if !has("from") || !has("to") => Err(NEEDS_ENDS.into()),
            (Some(from), Some(to)) if from > to => {
                Err(format!("the range runs backwards, from {from} to {to}"))
            }
            _ if has("step") && has("factor") => {
                Err("a range takes `factor` or `step`, not both".into())
            }
            _ if step == Some(0) => Err("`step` must be above 0".into()),
            _ if factor.is_some_and(|factor| factor <= 1.0) => {
                Err("`factor` must be above 1".into())
            }
            (Some(0), _) if !has("step") => Err("a range by `factor` cannot begin at 0".into()),
            _ => Ok(Self { from, to, step, factor }),
        }
    }
}

const NEEDS_ENDS: &str = "a range needs `from` and `to`";

/// The numbers of `{ from, to, factor }` or `{ from, to, step }`. With neither, the factor is 2.
fn expand_range(range: &Params) -> Result<Vec<u64>, String> {
    let keys: Vec<&str> = range.iter().map(|(key, _)| &**key).collect();
    let Range { from, to, step, factor } = Range::read(&keys, range)?;
    let (from, to) = from.zip(to).ok_or(NEEDS_ENDS)?;
    match step {
        Some(step) if (to - from) / step >= MAX_JOBS as u64 => Err(too_many("this range gives")),
        Some(step) => Ok((from..=to).step_by(step as usize).collect()),
        None => {
            let next =
                |at: &u64| Some(((*at as f64 * factor.unwrap_or(2.0)).round() as u64).max(at + 1));
            let numbers: Vec<u64> = std::iter::successors(Some(from), next)
                .take_while(|at| *at <= to)
                .take(MAX_JOBS + 1)
                .collect();
            if numbers.len() > MAX_JOBS { Err(too_many("this range gives")) } else { Ok(numbers) }
        }
    }
}

/// Calls `visit` with each combination of the axes' choices, the last axis changing fastest.
pub fn for_each_cell<E>(
    axes: &[Axis],
    mut visit: impl FnMut(&[usize]) -> Result<(), E>,
) -> Result<(), E> {
    let mut picks = vec![0; axes.len()];
    loop {
        visit(&picks)?;
        let Some(at) = (0..axes.len()).rfind(|at| picks[*at] + 1 < axes[*at].len()) else {
            return Ok(());
        };
        picks[at] += 1;
        picks[at + 1..].fill(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn range(pairs: &[(&str, &str)]) -> Result<Vec<u64>, String> {
        expand_range(
            &pairs.iter().map(|(key, value)| (Text::from(*key), Value::from(*value))).collect(),
        )
    }

    #[test]
    fn ranges_include_both_ends() {
        assert_eq!(range(&[("from", "8B"), ("to", "8GiB"), ("factor", "2")]).unwrap().len(), 31);
        assert_eq!(
            range(&[("from", "1K"), ("to", "3K"), ("step", "1K")]),
            Ok(vec![1024, 2048, 3072])
        );
        assert!(
            range(&[("from", "1"), ("to", "1TiB"), ("step", "1")])
                .unwrap_err()
                .contains("1000000 jobs")
        );
        assert!(
            range(&[("from", "1"), ("to", "2"), ("facter", "1")]).unwrap_err().contains("`factor`")
        );
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_range_rises_strictly_within_its_ends(from in 1u64..1000, length in 0u64..100_000, factor in 1.001f64..9.0) {
            let all = range(&[("from", &from.to_string()), ("to", &(from + length).to_string()), ("factor", &factor.to_string())]).unwrap();
            prop_assert!(all[0] == from && all.is_sorted_by(|a, b| a < b) && all[all.len() - 1] <= from + length);
        }
    }
}
