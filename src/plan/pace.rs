//! A bound on the time that a small plan can ask for.

use std::time::{Duration, Instant};

use super::expr::processor_time;

/// Rejects a matrix that would take minutes to expand, though each cell is within the limits on
/// templates. It extrapolates from the first second or two.
pub struct MatrixPace {
    cells: usize,
    done: usize,
    next_check: Instant,
    /// The processor time and the cells done at the first check. Most matrices end before it.
    first_check: Option<(Duration, usize)>,
}

impl MatrixPace {
    const PERIOD: Duration = Duration::from_millis(100);
    /// The processor time over which the pace is measured.
    const SAMPLE: Duration = Duration::from_secs(1);
    const MAX_MINUTES: f64 = 5.0;

    pub fn new(cells: usize) -> Self {
        Self { cells, done: 0, next_check: Instant::now() + Self::PERIOD, first_check: None }
    }

    /// Counts one more cell.
    pub fn check(&mut self) -> Result<(), String> {
        self.done += 1;
        if Instant::now() < self.next_check {
            return Ok(());
        }
        self.next_check = Instant::now() + Self::PERIOD;
        let Some(now) = processor_time() else { return Ok(()) };
        let (then, done_then) = *self.first_check.get_or_insert((now, self.done));
        let spent = now - then;
        if spent < Self::SAMPLE {
            return Ok(());
        }
        let minutes =
            spent.as_secs_f64() / 60.0 / (self.done - done_then) as f64 * self.cells as f64;
        if minutes > Self::MAX_MINUTES {
            return Err(format!(
                "the {} combinations of this matrix would take about {minutes:.0} minutes to plan, and the limit is {}; \
                 use fewer values, or simpler templates, patterns and thresholds",
                self.cells,
                Self::MAX_MINUTES
            ));
        }
        Ok(())
    }
}
