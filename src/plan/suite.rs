//! A suite with its keys checked against its engine, and the cells that its matrix gives.

use std::sync::Arc;

use super::file::{DefaultsFile, SuiteFile};
use super::limits::{EntryContext, LimitList};
use super::load::Loaded;
use super::matrix::{self, Axis};
use super::node::Key;
use super::problem::{Problem, Problems};
use super::scope::Scope;
use super::setting::{Setting, Stop, parse};
use super::source::Span;
use super::subject::Subject;
use crate::catalog::{self, Engine, Kind, Param};
use crate::model::{Text, Value, names};
use crate::plan::expr::Lookup;

pub struct Suite {
    pub name: Text,
    pub span: Span,
    pub engine: &'static Engine,
    pub tags: Arc<[Text]>,
    pub required: bool,
    pub when: Option<Setting>,
    pub timeout: Option<Setting>,
    pub concurrency: Option<Setting>,
    axes: Vec<(Key, Option<Kind>, Setting)>,
    exclude: Vec<Vec<(Key, Setting)>>,
    /// Its own fixed parameters, then the plan's defaults for others.
    pub with: Vec<(Text, &'static Param, Setting)>,
    pub env: Vec<(String, Setting)>,
    pub thresholds: LimitList,
}

/// For each of some axes, whether each of its choices is excluded.
pub type Exclusion = Vec<(usize, Vec<bool>)>;

impl Suite {
    pub fn new(
        file: &SuiteFile,
        plan: &Loaded,
        scope: &Scope,
        problems: &mut Problems,
    ) -> Option<Self> {
        let defaults = &plan.defaults;
        let scope_names: Vec<&str> = scope.names().collect();
        let fixed = |setting: &Setting| {
            setting
                .check_names(&scope_names)
                .and_then(|()| setting.fixed(&|name| scope.get(name), |value| Ok(value.clone())))
        };
        let text = |setting: &Setting| {
            parse::text(&fixed(setting)?).map_err(|why| setting.span.problem(why))
        };
        let engine = problems.take(text(&file.engine).and_then(|name| {
            catalog::engine(&name).map_err(|why| file.engine.span.problem(why))
        }))?;
        let required = file.required.as_ref().or(defaults.required.as_ref());
        let required =
            required.map(|leaf| parse::typed(&fixed(leaf)?).map_err(|why| leaf.span.problem(why)));
        let own_env = |key: &Key| file.env.0.iter().any(|(own, _)| own.name == key.name);
        let env = defaults.env.0.iter().filter(|(key, _)| !own_env(key)).chain(&file.env.0);
        let mut suite = Self {
            name: problems.take(text(&file.name))?.into(),
            span: file.name.span.clone(),
            engine,
            tags: file
                .tags
                .0
                .iter()
                .filter_map(|tag| problems.take(text(tag)))
                .map(Text::from)
                .collect(),
            required: problems.take(required.transpose())?.unwrap_or(false),
            when: file.when.as_ref().map(|when| when.0.clone()),
            timeout: file.timeout.as_ref().or(defaults.timeout.as_ref()).map(|leaf| leaf.0.clone()),
            concurrency: file.concurrency.as_deref().or(plan.concurrency.as_ref()).cloned(),
            axes: Vec::new(),
            exclude: file
                .exclude
                .0
                .iter()
                .map(|table| {
                    table.0.iter().map(|(key, leaf)| (key.clone(), leaf.0.clone())).collect()
                })
                .collect(),
            with: Vec::new(),
            env: env
                .filter_map(|(key, leaf)| {
                    Some((problems.take(variable_name(key))?, leaf.0.clone()))
                })
                .collect(),
            thresholds: LimitList::default(),
        };
        let before = problems.0.len();
        suite.add_parameters(file, defaults, problems);

        let free_axes: Vec<&str> = suite
            .axes
            .iter()
            .filter(|(_, kind, _)| kind.is_none())
            .map(|(key, ..)| key.name.as_str())
            .collect();
        let job_names = engine
            .params()
            .map(|param| param.name)
            .chain(free_axes.iter().copied())
            .chain(["suite", "engine"]);
        let job_names: Vec<&str> = job_names.chain(scope_names.iter().copied()).collect();
        let evaluated_once = suite
            .axes
            .iter()
            .map(|(.., setting)| setting)
            .chain(suite.exclude.iter().flatten().map(|(_, setting)| setting));
        evaluated_once.for_each(|setting| problems.note(setting.check_names(&scope_names)));
        suite
            .job_settings()
            .chain(&suite.when)
            .for_each(|setting| problems.note(setting.check_names(&job_names)));
        suite.thresholds = LimitList::new(
            &file.thresholds.0,
            &EntryContext { engines: &[engine], free_axes: &free_axes, scope },
            problems,
        );
        (problems.0.len() == before).then_some(suite)
    }

    /// What is evaluated for each job, and changes what it runs.
    fn job_settings(&self) -> impl Iterator<Item = &Setting> {
        self.with
            .iter()
            .map(|(.., setting)| setting)
            .chain(self.env.iter().map(|(_, setting)| setting))
            .chain(&self.timeout)
            .chain(&self.concurrency)
    }

    fn add_parameters(
        &mut self,
        file: &SuiteFile,
        defaults: &DefaultsFile,
        problems: &mut Problems,
    ) {
        let engine = self.engine;
        let unknown = |key: &Key| {
            names::unknown(
                &format!("parameter of {}", engine.name),
                &key.name,
                engine.params().map(|param| param.name),
            )
        };
        let has = |table: &[(Key, _)], key: &Key| {
            table.iter().any(|(own, _): &(Key, _)| own.name == key.name)
        };
        let mut lines = Vec::new();
        let inherited = defaults.with.0.iter().filter(|(key, _)| {
            engine.param(&key.name).is_some()
                && !has(&file.with.0, key)
                && !has(&file.matrix.0, key)
        });
        for (key, leaf) in file.with.0.iter().chain(inherited) {
            match engine.param(&key.name) {
                None => problems.push(key.span.problem(unknown(key))),
                Some(_) if has(&file.matrix.0, key) => problems.push(
                    key.span.problem(format!("`{}` is in both `matrix` and `with`", key.name)),
                ),
                // Each line is a job of its own, so ids must tell them apart.
                Some(param) if matches!(param.kind, Kind::Lines { .. } | Kind::FileOf(_)) => {
                    lines.push((key.clone(), Some(param.kind), leaf.0.clone()))
                }
                Some(param) => self.with.push((param.name.into(), param, leaf.0.clone())),
            }
        }
        for (key, leaf) in &file.matrix.0 {
            let is_used =
                self.job_settings().flat_map(Setting::names).any(|(name, _)| name == key.name);
            match engine.param(&key.name) {
                None if !is_used => problems.push(key.span.problem(
                    unknown(key) + ". Any other axis must be used by a template in `with` or `env`",
                )),
                param => {
                    self.axes.push((key.clone(), param.map(|param| param.kind), leaf.0.clone()))
                }
            }
        }
        self.axes.extend(lines);
        for (key, kind, _) in &mut self.axes {
            if let Some(Kind::FileOf(target)) = kind {
                key.name = target.name.into();
            }
        }
        let keys: Vec<&Key> = self.axes.iter().map(|(key, ..)| key).collect();
        let repeats_an_earlier =
            |at: &usize| keys[..*at].iter().any(|key| key.name == keys[*at].name);
        if let Some(key) = (0..keys.len()).find(repeats_an_earlier).map(|at| keys[at]) {
            problems
                .push(key.span.problem(format!("give `{}` or a file of them, not both", key.name)));
        }
    }

    /// Where the parameter `name` is written, or else the suite's name.
    pub fn span_of(&self, name: &str) -> &Span {
        let axis =
            self.axes.iter().find(|(key, ..)| key.name == name).map(|(.., setting)| &setting.span);
        axis.or_else(|| {
            self.with.iter().find(|(own, ..)| &**own == name).map(|(.., setting)| &setting.span)
        })
        .unwrap_or(&self.span)
    }

    /// Whether the suite has a `when` that uses no parameter and is not known to be true. A
    /// template's error is then tolerated, because `when` may be there to prevent it.
    pub fn may_be_off(&self, scope: &Scope) -> bool {
        let is_of_job = |name: &str| {
            self.engine.param(name).is_some() || self.axes.iter().any(|(key, ..)| key.name == name)
        };
        let nothing = Default::default();
        let subject = Subject {
            suite: &self.name,
            engine: self.engine,
            tags: &self.tags,
            params: &nothing,
            unknown: &[],
            placed: None,
            scope,
        };
        self.when.as_ref().is_some_and(|when| {
            !when.names().iter().any(|(name, _)| is_of_job(name))
                && !matches!(when.holds(&|name| subject.name(name)), Ok(true))
        })
    }

    /// The axes, with their values on this hardware. `strict` is for the pass without hardware.
    pub fn axes(&self, scope: &Scope, strict: bool) -> Result<Vec<Axis>, Problem> {
        let mut axes: Vec<Axis> = Vec::new();
        for (key, kind, setting) in &self.axes {
            if strict {
                // `when` can excuse an invalid value of a variable, but not an invalid constant.
                let is_guarded = self.may_be_off(scope);
                let names = |name: &str| {
                    if is_guarded { Lookup::Unknown(name.into()) } else { scope.get(name) }
                };
                matrix::check_known_parts(setting, *kind, &names)?;
            }
            let cells = axes.iter().map(Axis::len).product();
            let choices =
                match matrix::choices(setting, *kind, &|name| scope.get(name), strict, cells) {
                    Ok(choices) => Ok(choices),
                    Err(Stop::Unknown(fact)) => Err(fact),
                    Err(Stop::Invalid(_)) if !setting.is_constant() && self.may_be_off(scope) => {
                        Err(key.name.clone())
                    }
                    Err(Stop::Invalid(problem)) => return Err(problem),
                };
            axes.push(Axis {
                name: key.name.as_str().into(),
                kind: kind.map(Kind::of_values),
                choices,
            });
        }
        Ok(axes)
    }

    pub fn exclusions(&self, axes: &[Axis], scope: &Scope) -> Result<Vec<Exclusion>, Problem> {
        let one = |(key, setting): &(Key, Setting)| {
            let at = axes.iter().position(|axis| *axis.name == key.name);
            let at = at.ok_or_else(|| {
                key.span.problem(names::unknown(
                    "axis",
                    &key.name,
                    axes.iter().map(|axis| &*axis.name),
                ))
            })?;
            let values = |value: &Value| {
                value
                    .items()
                    .iter()
                    .map(|item| matrix::parse_value(axes[at].kind, item))
                    .collect::<Result<Vec<_>, _>>()
            };
            Ok((
                at,
                match (setting.read(&|name| scope.get(name), values), &axes[at].choices) {
                    (Err(Stop::Invalid(problem)), _) => return Err(problem),
                    (Ok(values), Ok(choices)) => choices
                        .iter()
                        .map(|choice| values.iter().any(|value| value.same(&choice.value)))
                        .collect(),
                    _ => vec![false; axes[at].len()],
                },
            ))
        };
        self.exclude
            .iter()
            .filter(|entry| !entry.is_empty())
            .map(|entry| entry.iter().map(one).collect())
            .collect()
    }
}

fn variable_name(key: &Key) -> Result<String, Problem> {
    match key.name.is_empty() || key.name.contains(['=', '\0']) {
        true => {
            Err(key.span.problem(format!("`{}` cannot name an environment variable", key.name)))
        }
        false => Ok(key.name.clone()),
    }
}
