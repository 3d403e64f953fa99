//! A verdict as people see it: a pass with a warning has its own word and colour.

use std::fmt;

use serde::Serialize;

use crate::model::{JudgedJob, Verdict};

/// In rising order of the attention that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ShownVerdict {
    Skip,
    Pass,
    Warn,
    Error,
    Fail,
}

impl ShownVerdict {
    pub fn of(job: &JudgedJob) -> Self {
        if job.has_warning() { Self::Warn } else { job.verdict.into() }
    }

    /// The worst among some jobs. One pass outweighs any number of skips.
    pub fn worst<'a>(jobs: impl IntoIterator<Item = &'a JudgedJob>) -> Self {
        jobs.into_iter().map(Self::of).max().unwrap_or(Self::Skip)
    }

    pub fn needs_attention(self) -> bool {
        self > Self::Pass
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Skip => "skip",
            Self::Pass => "pass",
            Self::Warn => "warn",
            Self::Error => "error",
            Self::Fail => "fail",
        }
    }

    /// `text` in this verdict's colour, if the terminal takes colour.
    pub fn paint(self, text: String, colour: bool) -> String {
        let code = match self {
            Self::Skip => "2",
            Self::Pass => "32",
            Self::Warn => "33",
            Self::Error => "1;33",
            Self::Fail => "1;31",
        };
        if colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text }
    }
}

impl From<Verdict> for ShownVerdict {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Skip => Self::Skip,
            Verdict::Pass => Self::Pass,
            Verdict::Error => Self::Error,
            Verdict::Fail => Self::Fail,
        }
    }
}

impl fmt::Display for ShownVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}
