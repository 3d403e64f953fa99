//! The four verdicts, and a verdict on a run as a whole.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inventory::Inventory;

/// In rising order of what decides a run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Skip,
    Pass,
    Error,
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Skip => "skip",
            Self::Pass => "pass",
            Self::Error => "error",
            Self::Fail => "fail",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub id: String,
    pub verdict: Verdict,
    pub reason: String,
}

impl Check {
    /// Its id without the node: what the same check of other nodes shares.
    pub fn name(&self) -> &str {
        self.id.rsplit_once('@').map_or(&self.id, |(name, _)| name)
    }

    /// The index of the node that it is about. Stored checks have it only in their id.
    pub fn node(&self) -> Option<usize> {
        self.id.rsplit_once("@n")?.1.parse().ok()
    }

    /// As people read it: with its host in a run of several nodes. The reason names any others.
    pub fn with_host(&self, inventory: &Inventory) -> String {
        if inventory.nodes.len() < 2 || self.is_about_a_flag() {
            return self.id.clone();
        }
        match self.node().and_then(|node| inventory.nodes.get(node)) {
            Some(node) => format!("{}@{}", self.name(), node.host),
            None => self.name().into(),
        }
    }

    /// Whether it is about a flag of the command, such as an `--only` that matched no job.
    pub fn is_about_a_flag(&self) -> bool {
        self.id.starts_with("--")
    }

    pub fn error(id: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { id: id.into(), verdict: Verdict::Error, reason: reason.into() }
    }
}
