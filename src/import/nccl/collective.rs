//! Which collective a table is of. Until 2025 the log does not say, but the numbers often do.

use super::{DataCheck, NcclTable, NcclTiming, native, op_name};
use crate::catalog::nccl::{Dtype, NcclOp};
use crate::import::{Hints, MAX_RANKS};

const OPS: [NcclOp; 9] = [
    NcclOp::AllReduce,
    NcclOp::AllGather,
    NcclOp::ReduceScatter,
    NcclOp::Broadcast,
    NcclOp::Reduce,
    NcclOp::AllToAll,
    NcclOp::SendRecv,
    NcclOp::Gather,
    NcclOp::Scatter,
];

/// The collective's name, or why the rows cannot be judged.
pub fn identify(table: &NcclTable, ranks: Option<u64>, hints: &Hints) -> Result<String, String> {
    if let Some(name) = &table.name {
        return Ok(name.clone());
    }
    let fitting = OPS.into_iter().filter(|op| fits(*op, table, ranks));
    let fitting: Vec<String> = fitting.map(|op| op.to_string()).collect();
    let is_possible = |name: &String| {
        fitting.contains(name) || fitting.is_empty() || native::<NcclOp>(name).is_none()
    };
    let flagged = hints.op.as_deref().map(op_name);
    match (table.op_on_command_line.clone().filter(is_possible), &fitting[..], flagged) {
        (Some(op_on_command_line), ..) => Ok(op_on_command_line),
        (_, [only], _) => Ok(only.clone()),
        (_, _, Some(flagged)) if is_possible(&flagged) => Ok(flagged),
        (_, _, Some(flagged)) => {
            Err(format!("--op says {flagged}, but the numbers fit only {}", fitting.join(" or ")))
        }
        (_, [], None) => Err("the log does not name its collective; say which with --op".into()),
        (_, _, None) => Err(format!(
            "the log does not name its collective, and the numbers fit {}; say which with --op",
            fitting.join(" or ")
        )),
    }
}

/// Whether `op` could have printed the table.
fn fits(op: NcclOp, table: &NcclTable, ranks: Option<u64>) -> bool {
    let fits_columns = match op {
        NcclOp::AllGather => table.has_root_column || !table.has_redop_column,
        NcclOp::AllToAll => table.has_redop_column,
        _ => true,
    };
    // These two have no in-place form, so they time it and do not check it.
    let is_checked = |in_place: bool| {
        table
            .results
            .iter()
            .any(|one| one.in_place == in_place && one.check != DataCheck::NotChecked)
    };
    let fits_checks = match (is_checked(true), is_checked(false)) {
        (true, _) => !matches!(op, NcclOp::AllToAll | NcclOp::SendRecv),
        (false, true) if table.results.iter().any(|one| one.in_place) => {
            matches!(op, NcclOp::AllToAll | NcclOp::SendRecv)
        }
        _ => true,
    };
    let fits_labels = |timing: &NcclTiming| {
        timing.root.is_some() == op.has_root()
            && (timing.redop.is_some() == op.reduces() || op == NcclOp::SendRecv)
    };
    let fits_numbers = |timing: &NcclTiming| match (ranks, chunks(timing)) {
        (Some(ranks), found) => {
            found.is_none_or(|found| found == if is_chunked(op) { ranks } else { 1 })
                && (has_factor(timing, op.bus_factor(ranks))
                    || counted_others_only(op, table) && has_factor(timing, 1.0))
        }
        (None, Some(1)) => !is_chunked(op) && (op == NcclOp::AllReduce || has_factor(timing, 1.0)),
        (None, _) => true,
    };
    fits_columns
        && fits_checks
        && table.results.iter().all(|timing| fits_labels(timing) && fits_numbers(timing))
}

fn is_chunked(op: NcclOp) -> bool {
    !matches!(op, NcclOp::AllReduce | NcclOp::Broadcast | NcclOp::Reduce | NcclOp::SendRecv)
}

/// How many times the count's bytes go into the size.
fn chunks(timing: &NcclTiming) -> Option<u64> {
    timing.size.checked_div(timing.count? * native::<Dtype>(&timing.dtype)?.bytes())
}

/// Whether busbw is this multiple of algbw, as far as the digits go.
fn has_factor(timing: &NcclTiming, factor: f64) -> bool {
    // A figure too wide for its column has lost its digits.
    timing.algbw >= 1e15 || (timing.busbw - factor * timing.algbw).abs() <= slack(timing)
}

fn slack(timing: &NcclTiming) -> f64 {
    0.016e9 + if timing.algbw.max(timing.busbw) < 1000e9 { 0.0 } else { 2e-4 * timing.algbw }
}

/// Until June 2020, algbw of these two left out a rank's own chunk, and so equalled busbw.
fn counted_others_only(op: NcclOp, table: &NcclTable) -> bool {
    matches!(op, NcclOp::AllGather | NcclOp::ReduceScatter) && !table.has_root_column
}

pub fn has_old_algbw(table: &NcclTable, op: Option<&str>, ranks: Option<u64>) -> bool {
    op.and_then(native::<NcclOp>).is_some_and(|op| counted_others_only(op, table))
        && ranks > Some(1)
        && table.results.iter().all(|timing| timing.algbw == timing.busbw)
        && table.results.iter().any(|timing| timing.algbw > 0.0)
}

/// The number of ranks, where the numbers of an excerpt allow only one.
pub fn ranks(table: &NcclTable) -> Option<u64> {
    let most = u64::from(MAX_RANKS);
    if let Some(chunks) = table.results.iter().filter_map(chunks).find(|chunks| *chunks > 1) {
        return (chunks <= most).then_some(chunks);
    }
    let fastest = table.results.iter().max_by(|a, b| a.algbw.total_cmp(&b.algbw))?;
    if fastest.algbw == 0.0 || !fits(NcclOp::AllReduce, table, None) {
        return None;
    }
    // busbw is 2(n-1)/n times algbw, which gives n for each end of what the rounding allows.
    let ranks_at = |busbw: f64| 2.0 / (2.0 - busbw / fastest.algbw).max(1e-9);
    let least = ranks_at(fastest.busbw - slack(fastest)).ceil();
    let is_settled = least == ranks_at(fastest.busbw + slack(fastest)).floor();
    let could_be_a_ring = least == 2.0 && fits(NcclOp::SendRecv, table, None);
    (is_settled && !could_be_a_ring && least <= most as f64).then_some(least as u64)
}
