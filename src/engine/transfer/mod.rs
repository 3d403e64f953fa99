//! `transfer`: any number of transfers at once, each from sources through an executor to destinations.

mod gpu_lane;
mod host_lane;
mod lanes;
mod latency;
mod nic_lane;
mod payload;
mod storage;

use lanes::{Lanes, MIN_ITERATIONS_TO_ADD_RATES};
use payload::{Inspector, Payload};

use super::sampler::{Load, Pace, Samples};
use super::{Context, Result};
use crate::catalog::transfer::{self, Transfer, Transfers};
use crate::catalog::{Measure, Verify};
use crate::model::{Dimension, Mismatch, Part, Reading};

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let (asked, transfers) =
        (Transfers::read(&context.task.params)?, transfer::stored(&context.task.params)?);
    let own = |transfer: &Transfer| transfer.on(context.task.rank as u32);
    let own: Vec<Transfer> = transfers.iter().filter_map(own).collect();
    storage::prepare(context, &own)?;
    if asked.measure == Measure::Latency {
        return latency::measure(context, &transfers[0]);
    }
    let inspector = Inspector::new(context)?;
    let mut lanes = set_up(context, &inspector, &asked, transfers.clone())?;

    let every = asked.verify == Verify::Every;
    let most = if every || context.sampling.keep_samples == Some(true) {
        1
    } else {
        lanes.most_in_batch()
    };
    let most = context.gather(most)?.into_iter().fold(most, u64::min);
    let adds_rates = lanes.adds_rates(most);
    let pace = Pace {
        fewest_in_batch: if adds_rates { MIN_ITERATIONS_TO_ADD_RATES } else { 1 },
        ..Pace::batches_up_to(most)
    };
    let mut load = Checked {
        lanes: &mut lanes,
        inspector: &inspector,
        transfers: &transfers,
        adds_rates,
        every,
    };
    let reading = context.sample(pace, &mut load)?;

    lanes.release(context);
    Ok(reading)
}

struct Checked<'a> {
    lanes: &'a mut Lanes,
    inspector: &'a Inspector,
    transfers: &'a [Transfer],
    adds_rates: bool,
    /// Each iteration is checked.
    every: bool,
}

impl Load for Checked<'_> {
    fn batch(&mut self, context: &mut Context, count: u64) -> Result<Vec<f64>> {
        let figures = self.lanes.time(count)?;
        if self.every && context.mismatch.is_none() {
            context.report_wrong(check(self.lanes, self.inspector)?);
            self.spoil()?;
        }
        Ok(figures)
    }

    fn reading(&self, samples: &Samples) -> Reading {
        reading(samples, self.transfers, self.adds_rates)
    }

    fn check(&mut self, _: &mut Context) -> Result<Option<Mismatch>> {
        if self.every { Ok(None) } else { check(self.lanes, self.inspector) }
    }

    fn spoil(&mut self) -> Result<()> {
        self.lanes.payloads().try_for_each(|payload| payload.poison(self.inspector))
    }
}

fn set_up(
    context: &mut Context,
    inspector: &Inspector,
    asked: &Transfers,
    mut transfers: Vec<Transfer>,
) -> Result<Lanes> {
    lanes::choose_units(&mut transfers, context);
    let (count, mut payloads) = (transfers.len(), Vec::new());
    for (number, transfer) in transfers.into_iter().enumerate() {
        payloads.extend(Payload::new(context, inspector, transfer, number)?);
    }
    Lanes::new(context, payloads, count, asked)
}

fn check(lanes: &mut Lanes, inspector: &Inspector) -> Result<Option<Mismatch>> {
    lanes.payloads().find_map(|payload| payload.check(inspector).transpose()).transpose()
}

fn reading(samples: &Samples, transfers: &[Transfer], adds_rates: bool) -> Reading {
    // Only the rank that executes a transfer times it, and the job ends with its slowest rank.
    let longest = |batch: &[f64], figure: usize| {
        batch.iter().skip(figure).step_by(transfers.len() + 1).copied().fold(0.0, f64::max)
    };
    let rate = |batch: &[f64], at: usize| transfers[at].bytes as f64 / longest(batch, at + 1);
    let bytes = transfers.iter().map(|transfer| transfer.bytes as f64).sum();
    let all = 0..transfers.len();
    let mut metrics = vec![
        ("bandwidth", samples.rate_over(bytes, |batch| longest(batch, 0))),
        ("latency", samples.metric(Dimension::Time, |batch| longest(batch, 0))),
        (
            "slowest",
            samples.metric(Dimension::Rate, |batch| {
                all.clone().map(|at| rate(batch, at)).fold(f64::MAX, f64::min)
            }),
        ),
    ];
    for (name, goes) in [
        ("to_device", Transfer::is_to_device as fn(&Transfer) -> bool),
        ("to_host", Transfer::is_to_host),
    ] {
        let those: Vec<usize> = all.clone().filter(|at| goes(&transfers[*at])).collect();
        let together = |batch: &[f64]| match adds_rates {
            true => those.iter().map(|at| rate(batch, *at)).sum(),
            false => {
                let bytes: f64 = those.iter().map(|at| transfers[*at].bytes as f64).sum();
                bytes / those.iter().map(|at| longest(batch, at + 1)).fold(0.0, f64::max)
            }
        };
        metrics
            .extend((!those.is_empty()).then(|| (name, samples.metric(Dimension::Rate, together))));
    }
    let part = |at: usize| Part {
        name: transfers[at].path(),
        value: samples.metric(Dimension::Rate, |batch| rate(batch, at)).value,
        unit: Dimension::Rate,
    };
    Reading { parts: all.clone().map(part).collect(), ..samples.reading(metrics) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::with_context;

    /// Runs one iteration, lets `spoil` at the first transfer, and gives what the check finds.
    fn found(spec: &str, on_gpu: bool, spoil: impl Fn(&mut Payload)) -> Option<Mismatch> {
        with_context("transfer", &[&format!("spec={spec}"), "size=40004"], on_gpu, |context| {
            let (asked, transfers) = (
                Transfers::read(&context.task.params).unwrap(),
                transfer::stored(&context.task.params).unwrap(),
            );
            let inspector = Inspector::new(context).unwrap();
            let mut lanes = set_up(context, &inspector, &asked, transfers).unwrap();
            assert!(
                check(&mut lanes, &inspector).unwrap().is_some(),
                "{spec} passed before it ran"
            );
            lanes.time(2).unwrap();
            spoil(lanes.payloads().next().unwrap());
            check(&mut lanes, &inspector).unwrap()
        })
    }

    #[test]
    fn cpu_transfers_sum_broadcast_read_and_write() {
        for spec in [
            "1 3 C0 C0 C0",
            "1 2 C0H0C0 C0 C0H0",
            "2 1 N0 C0 C0 C0 C0 N0",
            "1 2 C0C0 C0 N0",
            "1 0 C0 C0 C0C0",
        ] {
            assert_eq!(found(spec, false, |_| ()), None, "{spec}");
        }
    }

    fn catches_planted_elements(spec: &str, on_gpu: bool) {
        let wrong = found(spec, on_gpu, |payload| {
            payload.destinations[0].on_host().unwrap()[10_000] += 1.0
        })
        .unwrap();
        assert!(
            wrong.place.starts_with("destination C0 of")
                && wrong.index == Some(10_000)
                && wrong.count == 1,
            "{wrong:?}"
        );
    }

    #[test]
    fn a_planted_wrong_element_is_caught_at_either_end() {
        catches_planted_elements("1 2 C0C0 C0 C0", false);
        let wrong =
            found("1 1 H0 C0 C0", false, |payload| payload.sources[0].on_host().unwrap()[5] = 0.0)
                .unwrap();
        assert_eq!((wrong.place.as_str(), wrong.index), ("source H0 of H0->C0->C0", Some(5)));
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn a_planted_wrong_element_is_caught_by_a_gpu() {
        catches_planted_elements("1 1 G0 D0 C0", true);
        catches_planted_elements("1 3 G0C0 G0 C0G0", true);
        assert_eq!(found("1 3 G0C0 G0 N0", true, |_| ()), None);
    }
}
