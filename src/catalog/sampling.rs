//! The sampling parameters, which every engine takes.

use super::{Count, CountOrTime, MetricInfo, Misfit, Share, misfit};
use crate::model::{Dimension, Job, Params, Seconds, Text};

/// A `duration` this long is a soak, even without `soak_window`.
const MIN_SOAK_DURATION: f64 = 60.0;
const DEFAULT_WINDOW_SECONDS: f64 = 1.0;
const MAX_WINDOWS: f64 = 1000.0;

pub const DIP: &str = "dip_percent";
pub const DRIFT: &str = "drift_percent";
pub const POWER: &str = "power_percent";

/// What a soak of any engine reports. They are worked out from its windows when it is judged.
pub const SOAK_METRICS: &[MetricInfo] = &[
    percent(DIP, "Soak: how much slower the worst window was than the median of the best tenth."),
    percent(DRIFT, "Soak: how much slower the last tenth of the windows was than the first."),
    percent(
        POWER,
        "Soak: the median power draw as a share of the limit, on the GPU with the least.",
    ),
];

const fn percent(name: &'static str, help: &'static str) -> MetricInfo {
    MetricInfo::new(name, Dimension::Number, help).minor()
}

/// Whether a job with these parameters is a soak.
pub fn is_soak(params: &Params) -> bool {
    params.get("duration").is_some()
        && Sampling::read(params).is_ok_and(|sampling| sampling.window().is_some())
}

parameters! {
    /// All optional: the sampler holds the defaults, so that jobs do not each carry them.
    #[derive(Default)]
    pub struct Sampling {
        /// Time exactly this many iterations, whatever their spread.
        iterations: Option<Count<1>>,
        /// Sample for this long, whatever the spread. From 1m on, the job is a soak: its limits hold for its worst window.
        duration: Option<Seconds>,
        /// Make the job a soak with windows this long, or longer if there would be over 1000. Default for a soak: 1s.
        soak_window: Option<Seconds>,
        /// Jobs that give the same name here start at once, even on the same devices.
        together: Option<Text>,
        /// Untimed work before sampling, as a count or a time. Default: 10ms and at least two batches; none for a command.
        warmup: Option<CountOrTime>,
        /// More work after the warm-up whose samples are left out, as in iperf3.
        omit: Option<CountOrTime>,
        /// Stop once the median's 95% interval is within this of the median. Default: 0.5%; 2% for nccl.
        precision: Option<Share>,
        /// Stop sampling after this long, even if the interval is still wide. Default: 300ms; for nccl, 150ms or 30 batches.
        budget: Option<Seconds>,
        /// Time each iteration alone, and keep the first million values.
        keep_samples: Option<bool>,
    }
}

/// The job's `together` group, whose jobs run at the same time. A follow-up is in none.
pub fn together_group(job: &Job) -> Option<Text> {
    Sampling::read(&job.params).ok()?.together.filter(|_| job.follow_up.is_none())
}

impl Sampling {
    pub fn check(&self) -> Result<(), Misfit> {
        if self.iterations.is_some() && self.duration.is_some() {
            return misfit("duration", "give `iterations` or `duration`, not both");
        }
        if self
            .soak_window
            .is_some_and(|window| self.duration.is_none_or(|all| all.0 < 2.0 * window.0))
        {
            return misfit(
                "soak_window",
                "a soak needs a `duration` of at least twice its `soak_window`",
            );
        }
        if self.window().is_some() && self.keep_samples == Some(true) {
            let why = "a soak keeps its windows, not each iteration; drop `keep_samples`, or use `iterations`";
            return misfit("keep_samples", why);
        }
        Ok(())
    }

    /// The length of a window, if the job is a soak.
    pub fn window(&self) -> Option<Seconds> {
        let duration = self.duration?.0;
        let usual = (duration >= MIN_SOAK_DURATION).then_some(DEFAULT_WINDOW_SECONDS);
        let window = self.soak_window.map(|window| window.0).or(usual)?;
        Some(Seconds(window.max(duration / MAX_WINDOWS)))
    }

    /// The time that these parameters specify: `duration` or `budget`, plus any timed `warmup` and
    /// `omit`.
    pub fn asked_time(&self) -> Seconds {
        let span = |span: Option<CountOrTime>| {
            if let Some(CountOrTime::Time(time)) = span { time.0 } else { 0.0 }
        };
        Seconds(
            self.duration.or(self.budget).unwrap_or_default().0
                + span(self.warmup)
                + span(self.omit),
        )
    }
}
