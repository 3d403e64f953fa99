//! One combination of a matrix with its templates evaluated: everything about a job except where it
//! runs.

use super::budget::Budget;
use super::matrix::{self, Axis};
use super::problem::Problem;
use super::scope::Scope;
use super::setting::{Setting, Stop, parse};
use super::subject::Subject;
use super::suite::Suite;
use crate::catalog::Misfit;
use crate::catalog::placement::{Most, Placing};
use crate::catalog::sampling::Sampling;
use crate::model::{AxisValue, Env, JobId, Params, Place, Seconds, Text, Value};

/// The default timeout is this many seconds plus the job's sampling time.
const TIMEOUT_MARGIN_SECONDS: f64 = 120.0;

#[derive(Default)]
pub struct Cell {
    pub params: Params,
    /// Parameters and settings that depend on a hardware fact not known yet, each with the name of
    /// that fact.
    pub unknown: Vec<(Text, String)>,
    /// The name and the printed value of each axis that its jobs' ids show.
    axes: Vec<(Text, String)>,
    pub env: Env,
    pub timeout: Seconds,
    pub concurrency: Option<u32>,
    /// The suite's `when` is false.
    pub is_off: bool,
    /// The size of its templates' output.
    rendered_bytes: usize,
}

/// Calls `visit` with each cell of `suite` that is not excluded.
pub fn for_each(
    suite: &Suite,
    axes: &[Axis],
    scope: &Scope,
    mut visit: impl FnMut(Cell) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let exclusions = suite.exclusions(axes, scope)?;
    let defaults = suite
        .engine
        .own_params
        .iter()
        .filter_map(|param| Some((Text::from(param.name), param.default_value()?)))
        .collect();
    // What is the same in every cell is parsed once, and shared by all their jobs.
    let constant = |(_, param, setting): &(Text, &crate::catalog::Param, Setting)| {
        setting
            .is_constant()
            .then(|| setting.fixed(&|name| scope.get(name), |value| param.kind.parse(value)))
            .transpose()
    };
    let constants = suite.with.iter().map(constant).collect::<Result<_, _>>()?;
    let builder = CellBuilder { suite, axes, scope, defaults, constants };
    let mut count = 0;
    matrix::for_each_cell(axes, |picks| {
        if exclusions
            .iter()
            .any(|exclusion| exclusion.iter().all(|(axis, excluded)| excluded[picks[*axis]]))
        {
            return Ok(());
        }
        count += 1;
        visit(builder.cell(picks)?)
    })?;
    if count == 0 { Err(suite.span.problem("`exclude` leaves this suite no job")) } else { Ok(()) }
}

/// The first setting of a cell that could not be evaluated.
struct SettingError {
    problem: Problem,
    is_constant: bool,
}

struct CellBuilder<'a> {
    suite: &'a Suite,
    axes: &'a [Axis],
    scope: &'a Scope,
    defaults: Params,
    /// For each of the suite's `with`, its value if that is constant.
    constants: Vec<Option<Value>>,
}

/// The memory budget for all the jobs of a plan. `Cell::spend` charges it.
pub fn budget() -> Budget {
    Budget::new("the ids, parameters and environments of the plan's jobs", 256)
}

impl Cell {
    /// Charges `budget` for `jobs` jobs of this cell. The first KiB of each job is free.
    pub fn spend(&self, jobs: usize, budget: &mut Budget) -> Result<(), String> {
        const FREE_BYTES_PER_JOB: usize = 1 << 10;
        let id_bytes: usize = self.axes.iter().map(|(name, label)| name.len() + label.len()).sum();
        budget.spend((id_bytes + self.rendered_bytes).saturating_sub(FREE_BYTES_PER_JOB) * jobs)
    }

    pub fn id_at(&self, suite: &Suite, place: Place) -> JobId {
        let axes = self.axes.iter().map(|(name, value)| AxisValue { name, value });
        JobId::new(&suite.name, axes, place)
    }

    pub fn subject<'a>(&'a self, suite: &'a Suite, scope: &'a Scope) -> Subject<'a> {
        Subject {
            suite: &suite.name,
            engine: suite.engine,
            tags: &suite.tags,
            params: &self.params,
            unknown: &self.unknown,
            placed: None,
            scope,
        }
    }
}

impl CellBuilder<'_> {
    fn cell(&self, picks: &[usize]) -> Result<Cell, Problem> {
        let (suite, mut cell) = (self.suite, Cell::default());
        for (axis, pick) in self.axes.iter().zip(picks) {
            let choice = axis.choices.as_ref().map(|choices| &choices[*pick]);
            match choice {
                Ok(choice) => cell.params.set(axis.name.clone(), choice.value.clone()),
                Err(fact) => cell.unknown.push((axis.name.clone(), fact.clone())),
            }
            // The id ends in the place, so it need not show the placement too.
            if &*axis.name != "placement" {
                let label = choice.map_or("?", |choice| &choice.label);
                cell.axes.push((axis.name.clone(), label.into()));
            }
        }
        for ((name, ..), constant) in suite.with.iter().zip(&self.constants) {
            if let Some(value) = constant {
                cell.params.set(name.clone(), value.clone());
            }
        }

        // A template's error is reported only if `when` is true. An invalid constant is always
        // reported.
        let mut failed: Option<SettingError> = None;
        for ((name, param, setting), _) in
            suite.with.iter().zip(&self.constants).filter(|(_, constant)| constant.is_none())
        {
            if let Some(value) =
                self.read(&mut cell, &mut failed, name, setting, |value| param.kind.parse(value))
            {
                cell.params.set(name.clone(), value);
            }
        }
        for (name, value) in self.defaults.iter() {
            if cell.params.get(name).is_none() {
                cell.params.set(name.clone(), value.clone());
            }
        }
        for (name, setting) in &suite.env {
            let text = |value: &Value| {
                Some(value.scalar()?.into_owned())
                    .filter(|text| !text.contains('\0'))
                    .ok_or("this holds a NUL character".into())
            };
            let value = self.read(&mut cell, &mut failed, "env", setting, text);
            cell.env.extend(value.map(|value| (name.clone(), value)));
        }
        let timeout = suite.timeout.as_ref().and_then(|setting| {
            self.read(&mut cell, &mut failed, "timeout", setting, parse::quantity::<Seconds>)
        });
        let concurrency = suite.concurrency.as_ref().and_then(|setting| {
            self.read(&mut cell, &mut failed, "concurrency", setting, parse::typed::<Most>)
        });
        if let Some(Most::Count(count)) = concurrency {
            cell.concurrency = Some(count);
        }

        let when = suite.when.as_ref().map_or(Ok(true), |when| {
            when.holds(&|name| cell.subject(suite, self.scope).name(name))
        });
        match (when, failed) {
            (Err(Stop::Invalid(problem)), _) => return Err(problem),
            (_, Some(error)) if error.is_constant => return Err(error.problem),
            (Ok(true), Some(error)) => return Err(error.problem),
            (Ok(holds), _) => cell.is_off = !holds,
            (Err(Stop::Unknown(fact)), _) => cell.unknown.insert(0, ("when".into(), fact)),
        }
        if cell.unknown.iter().all(|(name, _)| suite.engine.param(name).is_none()) {
            self.check(&mut cell, timeout)
                .map_err(|misfit| suite.span_of(misfit.param).problem(misfit.message))?;
        }
        match (timeout, &suite.timeout) {
            (Some(timeout), Some(setting)) if timeout.0 <= 0.0 => {
                Err(setting.span.problem("`timeout` must be above zero"))
            }
            _ => Ok(cell),
        }
    }

    /// Evaluates a setting for `cell`. Keeps the first error in `failed`.
    fn read<T>(
        &self,
        cell: &mut Cell,
        failed: &mut Option<SettingError>,
        name: &str,
        setting: &Setting,
        parse: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Option<T> {
        let mut budget = Budget::new("this value", 64);
        let value = setting
            .evaluate_within(&|name| cell.subject(self.suite, self.scope).name(name), &mut budget);
        cell.rendered_bytes += budget.spent();
        let parsed =
            value.and_then(|value| Ok(parse(&value).map_err(|why| setting.span.problem(why))?));
        let fact = match parsed {
            Ok(value) => return Some(value),
            Err(Stop::Unknown(fact)) => fact,
            Err(Stop::Invalid(problem)) => {
                failed.get_or_insert(SettingError { problem, is_constant: setting.is_constant() });
                name.to_owned()
            }
        };
        cell.unknown.push((name.into(), fact));
        None
    }

    fn check(&self, cell: &mut Cell, timeout: Option<Seconds>) -> Result<(), Misfit> {
        let placement = Placing::read(&cell.params)?.placement.unwrap_or_default();
        (self.suite.engine.check)(&mut cell.params, placement.reach())?;
        placement.check(self.suite.engine)?;
        let sampling = Sampling::read(&cell.params)?;
        sampling.check()?;
        let asked = sampling.asked_time();
        cell.timeout = timeout.unwrap_or(Seconds(TIMEOUT_MARGIN_SECONDS + asked.0));
        match sampling.duration {
            Some(_) if asked >= cell.timeout => Err(Misfit {
                param: "duration",
                message: format!("the job asks for {asked}, and its `timeout` is {}", cell.timeout),
            }),
            _ => Ok(()),
        }
    }
}
