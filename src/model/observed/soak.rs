//! A soak: a job that ran for long, measured window by window.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Gauges;
use crate::model::Dimension;
use crate::model::stats::{highest_first, middle_item};

/// What a GPU's samples showed over a stretch of a long job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stretch {
    /// When the first and the last sample were taken, in Unix seconds.
    pub span: [f64; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_watts: Option<u32>,
    #[serde(flatten)]
    pub gauges: Gauges,
}

/// One attempt's windows, beside what its GPUs did. Times are seconds from the first window's start.
#[derive(Clone, Debug)]
pub struct Soak {
    /// The job's leading metric.
    pub metric: String,
    /// A rate or a time.
    pub unit: Dimension,
    /// In Unix seconds.
    pub began: f64,
    /// At least one.
    pub windows: Vec<Window>,
    pub gpus: Vec<SoakedGpu>,
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub span: [f64; 2],
    pub value: f64,
}

#[derive(Clone, Debug)]
pub struct SoakedGpu {
    pub host: String,
    /// Its place in the node's list.
    pub index: u32,
    pub power_limit: Option<u32>,
    pub stretches: Vec<Stretch>,
}

impl Soak {
    /// A dip this deep gets a finding, even if no limit applies to it.
    pub const NOTABLE_DIP: f64 = 0.1;

    /// More is better, for a rate and a time alike.
    fn speed(&self, window: &Window) -> f64 {
        if self.unit == Dimension::Time { 1.0 / window.value } else { window.value }
    }

    /// The median speed. Of two in the middle it takes the faster, so that a dip is never its own
    /// reference.
    fn median_speed(&self, windows: &[Window]) -> f64 {
        middle_item(windows.iter().map(|window| self.speed(window)), highest_first)
            .unwrap_or(f64::NAN)
    }

    /// The share by which each window is slower than the soak's best tenth. The median of all would
    /// hide a dip that lasts for most of it. A tenth has three windows at least, so that one lucky
    /// window cannot set the reference.
    pub fn shortfalls(&self) -> Vec<f64> {
        let tenths = self.windows.chunks_exact(self.windows.len().div_ceil(10).max(3));
        let speeds = tenths.map(|tenth| self.median_speed(tenth));
        let reference = speeds.fold(self.median_speed(&self.windows), f64::max);
        self.windows.iter().map(|window| 1.0 - self.speed(window) / reference).collect()
    }

    /// The worst window's shortfall. `None` if there is only one window.
    pub fn dip(&self) -> Option<f64> {
        self.shortfalls().into_iter().reduce(f64::max).filter(|_| self.windows.len() > 1)
    }

    /// The share by which the last tenth of the windows is slower than the first.
    pub fn drift(&self) -> Option<f64> {
        let (count, tenth) = (self.windows.len(), self.windows.len().div_ceil(10));
        let [first, last] = [&self.windows[..tenth], &self.windows[count - tenth..]]
            .map(|own| self.median_speed(own));
        (count > 1).then_some(1.0 - last / first)
    }

    /// The median draw as a share of the limit, on the GPU with the least. Each must be known.
    pub fn power(&self) -> Option<f64> {
        let share = |gpu: &SoakedGpu| {
            let during = gpu.during([0.0, self.seconds()]);
            let watts = middle_item(during.filter_map(|stretch| stretch.mean_watts), u32::cmp)?;
            Some(f64::from(watts) / f64::from(gpu.power_limit?))
        };
        self.gpus.iter().map(share).collect::<Option<Vec<f64>>>()?.into_iter().reduce(f64::min)
    }

    /// From the first to the last time that one GPU's gauges showed something.
    pub fn span_of(
        &self,
        host: &str,
        gpu: u32,
        shows: impl Fn(&Gauges) -> bool,
    ) -> Option<[f64; 2]> {
        let gpu = self.gpus.iter().find(|soaked| soaked.host == host && soaked.index == gpu)?;
        let stretches = gpu.stretches.iter().filter(|stretch| shows(&stretch.gauges));
        stretches.map(|stretch| stretch.span).reduce(|first, later| [first[0], later[1]])
    }

    pub fn seconds(&self) -> f64 {
        self.windows.last().map_or(0.0, |window| window.span[1])
    }

    /// A time into the soak, as "1:02:03" or, where windows are short, "0:03.5".
    pub fn clock(&self, seconds: f64) -> String {
        let has_tenths = self.seconds() < 60.0;
        let tenths =
            if has_tenths { (seconds * 10.0).round() } else { seconds.round() * 10.0 } as u64;
        let (hours, minutes, whole) = (tenths / 36_000, tenths / 600 % 60, tenths / 10 % 60);
        match (hours, has_tenths) {
            (0, true) => format!("{minutes}:{whole:02}.{}", tenths % 10),
            (0, false) => format!("{minutes}:{whole:02}"),
            _ => format!("{hours}:{minutes:02}:{whole:02}"),
        }
    }
}

impl SoakedGpu {
    /// The stretches that overlap a span.
    pub fn during(&self, [from, to]: [f64; 2]) -> impl Iterator<Item = &Stretch> + Clone {
        self.stretches.iter().filter(move |own| own.span[0] <= to && own.span[1] >= from)
    }
}
