//! Builds histories for the tests.

use crate::evaluate::compare::tests::run;
use crate::evaluate::history::{DEFAULT_MIN_EFFECT, FigureCollector, History, HistoryAnalysis};
use crate::model::{Inventory, Job, Run};

/// A run on the given day, in which each job has this rate in GB/s. `rate` is also told where the
/// job runs: "node1.gpu0", "node0.nic1+node2.nic1".
pub fn night(
    day: usize,
    plan: &str,
    inventory: Inventory,
    mut rate: impl FnMut(&Job, &str) -> f64,
) -> Run {
    let hosts: Vec<String> = inventory.nodes.iter().map(|node| node.host.clone()).collect();
    let mut night = run(plan, inventory, |job| {
        let parts = job.id.place().parts().iter();
        let parts = parts.map(|part| format!("{}.{}", hosts[part.node as usize], part.component));
        vec![rate(job, &parts.collect::<Vec<_>>().join("+"))]
    });
    night.record.started = jiff::Timestamp::from_second(86_400 * day as i64).unwrap().to_string();
    night
}

/// Each run is named by its position.
pub fn collect(runs: &[Run]) -> FigureCollector {
    let mut collector = FigureCollector::default();
    for (position, run) in runs.iter().enumerate() {
        let mut digester = collector.digester(&position.to_string(), &run.record);
        for (job, attempts) in run.record.plan.jobs.iter().zip(&run.attempts) {
            digester.add_job(job, attempts);
        }
        let digest = digester.finish();
        collector.add(digest);
    }
    collector
}

pub fn history(runs: &[Run]) -> History {
    let read = |name: &str| Some(runs[name.parse::<usize>().unwrap()].record.clone());
    HistoryAnalysis::of(collect(runs), DEFAULT_MIN_EFFECT).history(Vec::new(), &read)
}
