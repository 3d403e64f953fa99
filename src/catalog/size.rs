//! A job's `size` as a plan asks for it. Placing the job turns it into bytes, which `Params::size` gives.

use std::str::FromStr;

use crate::model::quantity::{parse_share, show_percent};
use crate::model::{Bytes, Params, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Auto,
    Exact(u64),
    ShareOfFree(f64),
}

impl Size {
    /// What a job that is not yet placed asks for, if its engine takes a size.
    pub fn requested(params: &Params) -> Option<Self> {
        Self::stored_as(params.get("size")?)
    }

    pub(super) fn stored_as(value: &Value) -> Option<Self> {
        match value.as_str() {
            Some(text) => text.parse().ok(),
            None => value.as_number().map(|bytes| Self::Exact(bytes as u64)),
        }
    }

    /// The bytes of one buffer. A share of `free` is divided among `buffers` buffers.
    pub fn resolve(self, auto: u64, free: Option<Bytes>, buffers: u64) -> Result<u64, String> {
        match self {
            Self::Auto => Ok(auto),
            Self::Exact(bytes) => Ok(bytes),
            Self::ShareOfFree(share) => {
                let free = free.ok_or("`size` is a share of free memory, which is unknown")?;
                const PAGE: u64 = 4096;
                let each = (free.0 as f64 * share) as u64 / buffers;
                Ok((each / PAGE).max(1) * PAGE)
            }
        }
    }

    /// The size of a job that has been fitted to its place.
    pub fn bytes(self) -> Result<u64, String> {
        if let Self::Exact(bytes) = self { Ok(bytes) } else { Err("`size` is unresolved".into()) }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_share(text, "free") {
            _ if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            Some(share) if share > 0.0 && share <= 1.0 => Ok(Self::ShareOfFree(share)),
            Some(_) => Err(format!("`{text}` must be above 0% and at most 100%")),
            None => text.parse().map(|Bytes(bytes)| Self::Exact(bytes)),
        }
    }
}

/// The form that stored runs and reports hold.
impl From<Size> for Value {
    fn from(size: Size) -> Self {
        match size {
            Size::Auto => "auto".into(),
            Size::Exact(bytes) => bytes.into(),
            Size::ShareOfFree(share) => format!("{} of free", show_percent(share)).into(),
        }
    }
}
