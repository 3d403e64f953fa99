//! `command`: runs a program, and picks metrics from what it prints.

mod parsed;
mod process;

use parsed::Parsed;
use process::Ended;

use super::sampler::Pace;
use super::{Context, Result, stats};
use crate::catalog::command::{Command, Pattern, Pick, Probe, WALL_TIME};
use crate::catalog::{Count, Span};
use crate::model::{Bound, Dimension, EngineError, Env, Metric, Mismatch, Reading, Text, names};

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let command = Command::read(&context.task.params)?;
    // A program may have effects, so it runs once unless the plan asks for more.
    let sampling = &mut context.sampling;
    sampling.warmup.get_or_insert(Span::Iterations(0));
    if sampling.duration.is_none() && sampling.precision.is_none() && sampling.budget.is_none() {
        sampling.iterations.get_or_insert(Count(1));
    }
    let (is_alone, mut env) = (context.task.nodes.len() == 1, place_variables(context));
    if !is_alone {
        env.insert("BENCHPLAN_RANK".into(), context.task.rank.to_string());
        env.insert("BENCHPLAN_HOSTS".into(), context.gather(context.node.host.clone())?.join(","));
    }
    let is_first = context.task.rank == 0;
    let mut reader =
        Reader { command: &command, is_first, mismatch: None, parsed: None, aside: Vec::new() };
    let metrics = reader.metrics();
    let keeps_output =
        !metrics.is_empty() || command.verified_by.is_some() || command.wrong_data.is_some();

    let samples = context.sample(Pace::batches_up_to(1), |_| {
        let ended =
            process::run(&command.command, &env, keeps_output, command.optional == Some(true))?;
        let mut figures = reader.read(&ended)?;
        // A rank that left early would keep the others waiting.
        if reader.mismatch.is_some() && is_alone {
            return Err("wrong data".into());
        }
        figures.resize(metrics.len(), [0.0; 3]);
        Ok([&[ended.seconds], figures.as_flattened()].concat())
    });
    let mismatches =
        if samples.is_ok() { context.gather(reader.mismatch)? } else { vec![reader.mismatch] };
    if let Some(mismatch) = mismatches.into_iter().flatten().next() {
        return Ok(Reading { mismatch: Some(mismatch), ..Reading::default() });
    }

    let samples = samples?;
    let others = context.gather(reader.aside)?.concat();
    let is_soak = context.sampling.window().is_some();
    let mut reading = samples.reading([(WALL_TIME, samples.latency())], None);
    for (at, (name, unit)) in metrics.iter().enumerate() {
        let [metric, lowest, highest] =
            [1, 2, 3].map(|which| samples.metric(*unit, |batch| batch[3 * at + which]));
        let theirs = others.iter().filter(|(probe, _)| *probe == at).map(|(_, range)| *range);
        let in_windows = lowest.values.iter().zip(&highest.values).filter(|_| is_soak);
        let ranges = in_windows.map(|(lowest, highest)| [*lowest, *highest]).chain(theirs);
        let extremes = ranges.fold([lowest.value, highest.value], widen);
        let extremes = Some(extremes).filter(|[lowest, highest]| lowest != highest);
        reading.metrics.insert(name.clone(), Metric { extremes, ..metric });
    }
    reading.verified = command.verified_by.is_some();
    reader.parsed.into_iter().for_each(|parsed| parsed.complete(&mut reading));
    Ok(reading)
}

/// Reads the output of each run of the program.
struct Reader<'a> {
    command: &'a Command,
    /// Only the first rank's output holds the figures.
    is_first: bool,
    mismatch: Option<Mismatch>,
    /// What `parse` made of the runs so far.
    parsed: Option<Parsed>,
    /// On another rank: each metric that it printed too, with its lowest and highest figure.
    aside: Vec<(usize, [f64; 2])>,
}

fn widen(one: [f64; 2], other: [f64; 2]) -> [f64; 2] {
    [one[0].min(other[0]), one[1].max(other[1])]
}

impl Reader<'_> {
    fn probes(&self) -> &[(Text, Probe)] {
        self.command.metrics.as_ref().map_or(&[], |probes| &probes.0)
    }

    /// The metrics that `read` gives figures for, in their order.
    fn metrics(&self) -> Vec<(String, Dimension)> {
        let probes = self.probes().iter().map(|(name, probe)| (name.to_string(), probe.scale().0));
        let parsed = self.command.parse.iter().flat_map(|tool| tool.engine().metrics);
        probes.chain(parsed.map(|metric| (metric.name.to_string(), metric.dimension))).collect()
    }

    /// For each metric, its figure, then the lowest and highest that limits must hold for.
    fn read(&mut self, ended: &Ended) -> Result<Vec<[f64; 3]>> {
        let (command, output) = (self.command, &ended.output);
        // Wrong data outranks the exit status, which a checking program sets as well.
        if let Some(line) = first_match(&command.wrong_data, output)? {
            let (place, expected) =
                ("the program's own check".into(), "no match of `wrong_data`".into());
            self.mismatch = Some(Mismatch { place, count: 1, index: None, expected, found: line });
        }
        let rows = command
            .parse
            .filter(|_| self.is_first)
            .map(|tool| (tool, parsed::rows(command, tool, output)));
        let read = rows.iter().flat_map(|(_, rows)| rows).flatten();
        self.mismatch = self
            .mismatch
            .take()
            .or_else(|| read.filter_map(|row| row.reading.mismatch.clone()).next());
        if self.mismatch.is_some() {
            return Ok(Vec::new());
        }
        ended.success(&command.command[0])?;
        if !self.is_first {
            for (at, (_, probe)) in command.metrics.iter().flat_map(|all| &all.0).enumerate() {
                let Ok([_, lowest, highest]) = pick(probe, output) else { continue };
                match self.aside.iter_mut().find(|(own, _)| *own == at) {
                    Some((_, range)) => *range = widen(*range, [lowest, highest]),
                    None => self.aside.push((at, [lowest, highest])),
                }
            }
            return Ok(Vec::new());
        }
        if let (Some(pattern), None) =
            (&command.verified_by, first_match(&command.verified_by, output)?)
        {
            return Err(format!("the output has no match for `verified_by`: {}", pattern.0).into());
        }
        let picked = |(name, probe): &(Text, Probe)| {
            pick(probe, output).map_err(|why| format!("metric `{name}`: {why}"))
        };
        let mut figures =
            self.probes().iter().map(picked).collect::<std::result::Result<Vec<_>, _>>()?;
        if let Some((tool, rows)) = rows {
            let parsed = Parsed::new(command, tool, &rows?, self.parsed.as_ref())?;
            figures.extend(parsed.figures());
            self.parsed = Some(parsed);
        }
        Ok(figures)
    }
}

/// Tells the program the devices of its place.
fn place_variables(context: &Context) -> Env {
    let (own, node, mut env) = (&context.task.own, context.node, Env::new());
    if !own.gpus.is_empty() {
        let uuids: Vec<&str> =
            own.gpus.iter().map(|gpu| node.gpus[*gpu as usize].uuid.as_str()).collect();
        env.insert("CUDA_VISIBLE_DEVICES".into(), uuids.join(","));
    }
    if let Some(nic) = own.binding.nic.map(|nic| &node.nics[nic as usize]) {
        env.insert("BENCHPLAN_NIC".into(), nic.name.clone());
        env.insert("BENCHPLAN_NIC_PORT".into(), nic.port.to_string());
    }
    env.extend(own.binding.numa.map(|numa| ("BENCHPLAN_NUMA".into(), numa.to_string())));
    env
}

fn first_match(
    pattern: &Option<Pattern>,
    output: &[u8],
) -> std::result::Result<Option<String>, EngineError> {
    let Some(pattern) = pattern else { return Ok(None) };
    Ok(pattern
        .compile()?
        .find(output)
        .map(|found| names::clip(&String::from_utf8_lossy(found.as_bytes()), 200)))
}

/// The probe's figure in `output`, then the lowest and highest that limits must hold for, in base units.
fn pick(probe: &Probe, output: &[u8]) -> std::result::Result<[f64; 3], String> {
    let mut values = Vec::new();
    for captures in probe.pattern.compile()?.captures_iter(output) {
        let text =
            captures.iter().skip(1).flatten().next().map_or(&[][..], |group| group.as_bytes());
        let text = String::from_utf8_lossy(text);
        let value = text.trim().parse::<f64>().map(|value| value * probe.scale().1);
        if probe.scale().0 != Dimension::Number && value.as_ref().is_ok_and(|value| *value < 0.0) {
            return Err(format!(
                "`{text}` is below zero, which {} cannot be",
                probe.scale().0.noun()
            ));
        }
        values.push(value.ok().filter(|value| value.is_finite()).ok_or_else(|| {
            let why = if text.contains(',') {
                "has a comma, which could mean thousands or decimals"
            } else {
                "is not a finite number"
            };
            format!("`{}` {why}", names::clip(&text, 80))
        })?);
    }
    let (Some(first), Some(last)) = (values.first(), values.last()) else {
        return Err(format!("the output has no match for {}", probe.pattern.0));
    };
    let at = |share: f64| stats::quantile(&stats::sorted(values.iter().copied()), share);
    Ok(match (probe.pick.unwrap_or(Pick::All), probe.guard()) {
        (Pick::All, Some(Bound::Max)) => [at(1.0), at(0.0), at(1.0)],
        (Pick::All, _) => [at(0.0), at(0.0), at(1.0)],
        (Pick::First, _) => [*first; 3],
        (Pick::Last, _) => [*last; 3],
        (Pick::Median, _) => [at(0.5); 3],
        (Pick::Min, _) => [at(0.0); 3],
        (Pick::Max, _) => [at(1.0); 3],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(unit: &str, pick: Option<Pick>) -> Probe {
        Probe { pattern: Pattern(r"^v=(\S+)$".into()), unit: Some(unit.into()), pick, better: None }
    }

    #[test]
    fn all_of_several_matches_count_unless_told_otherwise() {
        let output = b"v=2\r\n\xff\nv=1\nv=4\nv=3";
        assert_eq!(pick(&probe("MB/s", None), output), Ok([1e6, 1e6, 4e6]));
        assert_eq!(pick(&probe("s", None), output), Ok([4.0, 1.0, 4.0]));
        assert_eq!(pick(&probe("Gb/s", Some(Pick::Last)), output), Ok([375e6; 3]));
        assert_eq!(pick(&probe("IOPS", Some(Pick::Median)), output), Ok([2.5; 3]));
    }

    #[test]
    fn what_is_not_a_finite_number_is_never_a_figure() {
        for (output, cause) in [
            ("v=nan", "finite"),
            ("v=inf", "finite"),
            ("v=1e308", "finite"),
            ("v=1,5", "comma"),
            ("v=-1", "below zero"),
            ("", "no match"),
        ] {
            assert!(
                pick(&probe("GB/s", None), output.as_bytes()).unwrap_err().contains(cause),
                "{output}"
            );
        }
    }
}
