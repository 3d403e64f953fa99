//! What a rank is told about its job, and how it reaches the job's other ranks.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{EngineError, Library, Mismatch, Params, Phase, Rank, Reading, Text};

/// One rank's share of a job. Its size does not depend on the number of ranks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Task {
    pub engine: Text,
    pub params: Params,
    pub rank: usize,
    /// How many ranks the job has.
    pub ranks: usize,
    /// Its position among the job's ranks on this node.
    pub local_rank: usize,
    pub is_on_one_node: bool,
    pub own: Rank,
}

/// What rank 0 sends back in an exchange.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// One value for all ranks.
    Same(Value),
    /// A value for each rank, in rank order.
    Each(Vec<Value>),
}

impl Answer {
    /// The part of the answer that is for the ranks at these positions.
    pub fn select(&self, positions: &[usize]) -> Self {
        match self {
            Self::Same(value) => Self::Same(value.clone()),
            Self::Each(_) => Self::Each(positions.iter().map(|at| self.value(*at)).collect()),
        }
    }

    pub fn value(&self, position: usize) -> Value {
        match self {
            Self::Same(value) => value.clone(),
            Self::Each(values) => values.get(position).cloned().unwrap_or_default(),
        }
    }
}

/// Makes rank 0's answer from every rank's value, given in rank order.
pub type Respond<'a> = &'a mut dyn FnMut(Vec<Value>) -> Result<Answer, EngineError>;

/// A rank's connection to its agent, and through it to the other ranks of its job.
pub trait Team {
    /// Says where the rank is, so that a crash or a hang can be placed.
    fn enter(&mut self, phase: Phase);

    fn loaded(&mut self, library: &Library);

    /// Reports wrong data at once, so that it counts however the job ends.
    fn found_wrong_data(&mut self, mismatch: &Mismatch);

    /// Hands over one window of a soak, which is kept if the soak is cut short.
    fn window_ended(&mut self, window: Reading);

    /// Sends `value` to rank 0, and waits for its answer. Every rank of the job calls this, and
    /// `respond` runs on rank 0 alone.
    fn exchange(&mut self, value: Value, respond: Respond) -> Result<Value, EngineError>;
}

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    /// The ranks called different operations, so a value has the wrong type.
    #[error("the ranks are out of step: {0}")]
    OutOfStep(#[from] serde_json::Error),
    #[error("the agent did not answer an exchange")]
    NoAnswer,
    #[error("this engine needs two ranks, and the job has {0}")]
    NotAPair(usize),
}

impl From<ExchangeError> for EngineError {
    fn from(error: ExchangeError) -> Self {
        error.to_string().into()
    }
}
