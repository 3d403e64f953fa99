//! The operations between the ranks of a job. Every rank calls them in the same order.
//!
//! Each is one round trip to rank 0, which is the only rank that learns about the others.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::{Context, Result};
use super::team::{Answer, ExchangeError};

/// What can travel between ranks.
pub(super) trait ExchangeValue: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> ExchangeValue for T {}

fn encode(value: impl Serialize) -> Result<Value> {
    Ok(serde_json::to_value(value).map_err(ExchangeError::from)?)
}

fn decode<T: DeserializeOwned>(value: Value) -> Result<T> {
    Ok(serde_json::from_value(value).map_err(ExchangeError::from)?)
}

impl Context<'_> {
    /// Returns once every rank has called it.
    pub(super) fn barrier(&mut self) -> Result<()> {
        self.broadcast(|| ())
    }

    /// Gives every rank the value that rank 0 makes.
    pub(super) fn broadcast<T: ExchangeValue>(&mut self, make: impl FnOnce() -> T) -> Result<T> {
        self.gather_and_broadcast((), |_| make())
    }

    /// Gives rank 0 every rank's value, in rank order. The other ranks get an empty list.
    pub(super) fn gather<T: ExchangeValue>(&mut self, own: T) -> Result<Vec<T>> {
        let mut gathered = Vec::new();
        self.gather_and_broadcast(own, |all| gathered = all)?;
        Ok(gathered)
    }

    /// Gives every rank what rank 0 makes of all their values.
    pub(super) fn gather_and_broadcast<T: ExchangeValue, A: ExchangeValue>(
        &mut self,
        own: T,
        decide: impl FnOnce(Vec<T>) -> A,
    ) -> Result<A> {
        if self.task.ranks == 1 {
            return Ok(decide(vec![own]));
        }
        self.exchange(own, |all| Ok(Answer::Same(encode(decide(all))?)))
    }

    /// Gives each rank its own entry of the list that rank 0 makes of all their values.
    pub(super) fn gather_and_scatter<T: ExchangeValue, A: ExchangeValue>(
        &mut self,
        own: T,
        decide: impl FnOnce(Vec<T>) -> Vec<A>,
    ) -> Result<A> {
        if self.task.ranks == 1 {
            return Ok(decide(vec![own]).remove(0));
        }
        self.exchange(own, |all| {
            Ok(Answer::Each(decide(all).into_iter().map(encode).collect::<Result<_>>()?))
        })
    }

    /// Whether `is_true` on any rank.
    pub(super) fn on_any_rank(&mut self, is_true: bool) -> Result<bool> {
        self.gather_and_broadcast(is_true, |all| all.contains(&true))
    }

    /// For a job of two ranks: gives each of them both values, rank 0's first.
    pub(super) fn share_in_pair<T: ExchangeValue>(&mut self, own: T) -> Result<[T; 2]> {
        let both = self.gather_and_broadcast(own, |both| both)?;
        Ok(both.try_into().map_err(|all: Vec<T>| ExchangeError::NotAPair(all.len()))?)
    }

    fn exchange<T: ExchangeValue, A: ExchangeValue>(
        &mut self,
        own: T,
        respond: impl FnOnce(Vec<T>) -> Result<Answer>,
    ) -> Result<A> {
        let mut respond = Some(respond);
        let mut respond_once = |values: Vec<Value>| {
            let respond = respond.take().ok_or(ExchangeError::NoAnswer)?;
            respond(values.into_iter().map(decode).collect::<Result<_>>()?)
        };
        decode(self.team.exchange(encode(own)?, &mut respond_once)?)
    }
}
