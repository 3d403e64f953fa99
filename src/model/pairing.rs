//! The two sides of a comparison, and what ties together two runs that were measured by turns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Before, Self::After];

    pub fn name(self) -> &'static str {
        match self {
            Self::Before => "before",
            Self::After => "after",
        }
    }
}

/// Both runs of one `ab` hold this. A job's attempts with the same number in them are a pair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pairing {
    /// The same in both runs, and in no other.
    pub id: String,
    /// False if `ab` was interrupted or killed.
    pub finished: bool,
    /// What `ab` judged by, and `diff` does unless it is told otherwise.
    pub rules: DiffRules,
}

/// What counts as a change. Shares are of the figure before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DiffRules {
    /// A smaller change is none.
    pub min_effect: f64,
    /// A job is the same only if the data rules out a loss of this much.
    pub resolution: f64,
    /// The verdict on an inconclusive job.
    pub inconclusive: IfInconclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IfInconclusive {
    Error,
    Pass,
}

impl DiffRules {
    /// The resolution that goes with a minimum effect, unless another is asked for.
    pub fn usual_resolution(min_effect: f64) -> f64 {
        (min_effect * 100.0 + 9.0) / 100.0
    }
}

impl Default for DiffRules {
    fn default() -> Self {
        let min_effect = 0.01;
        let resolution = Self::usual_resolution(min_effect);
        Self { min_effect, resolution, inconclusive: IfInconclusive::Error }
    }
}
