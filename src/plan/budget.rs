//! Bounds on the memory and the time that a small plan can ask for.

use std::time::{Duration, Instant};

use super::expr::processor_time;

use crate::model::{Bytes, Value};

/// About what an item of a list takes in memory, beside its text.
const ITEM_BYTES: usize = 32;
/// Code that walks a value recurses this far at most.
pub const MAX_DEPTH: usize = 128;

/// The bytes that some values may still take between them.
pub struct Budget {
    /// What is counted, as the subject of a message.
    what: &'static str,
    total: usize,
    left: usize,
}

impl Budget {
    pub fn new(what: &'static str, mebibytes: usize) -> Self {
        Self { what, total: mebibytes << 20, left: mebibytes << 20 }
    }

    pub fn spent(&self) -> usize {
        self.total - self.left
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let over = || format!("{} would take more than {}", self.what, Bytes(self.total as u64));
        self.left = self.left.checked_sub(bytes).ok_or_else(over)?;
        Ok(())
    }

    /// Counts a part as often as `value` holds it, because that is how often it is copied or printed.
    pub fn spend_on(&mut self, value: &Value) -> Result<(), String> {
        self.spend_at_depth(value, 0)
    }

    fn spend_at_depth(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.spend(ITEM_BYTES + value.as_str().map_or(0, str::len))?;
        match value {
            Value::List(items) => {
                items.iter().try_for_each(|item| self.spend_at_depth(item, depth + 1))
            }
            Value::Map(map) => map.iter().try_for_each(|(name, item)| {
                self.spend(name.len())?;
                self.spend_at_depth(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

pub fn too_deep() -> String {
    format!("this value is nested more than {MAX_DEPTH} levels deep")
}

/// Refuses a matrix whose cells are each within the limits on templates, but would take minutes
/// together. It goes by the pace so far, and so knows after a second or two.
pub struct MatrixPace {
    cells: usize,
    done: usize,
    next_look: Instant,
    /// The processor time and the cells done at the first look. Most matrices end before it.
    first_look: Option<(Duration, usize)>,
}

impl MatrixPace {
    const PERIOD: Duration = Duration::from_millis(100);
    /// The processor time over which the pace is measured.
    const SAMPLE: Duration = Duration::from_secs(1);
    const MAX_MINUTES: f64 = 5.0;

    pub fn new(cells: usize) -> Self {
        Self { cells, done: 0, next_look: Instant::now() + Self::PERIOD, first_look: None }
    }

    /// Counts one more cell.
    pub fn check(&mut self) -> Result<(), String> {
        self.done += 1;
        if Instant::now() < self.next_look {
            return Ok(());
        }
        self.next_look = Instant::now() + Self::PERIOD;
        let Some(now) = processor_time() else { return Ok(()) };
        let (then, done_then) = *self.first_look.get_or_insert((now, self.done));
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
