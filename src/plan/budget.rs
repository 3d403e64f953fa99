//! Bounds on the memory that a small plan can ask for.

use crate::model::{Bytes, Value};

/// About what an item of a list takes in memory, beside its text.
const ITEM_BYTES: usize = 32;
/// Code that walks a value recurses this far at most.
pub const MAX_DEPTH: usize = 128;

/// A memory budget that several values share.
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

    /// Charges for the size of `value`. A shared part is charged once for each reference, because
    /// it is copied or printed that many times.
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
