//! Jobs that are read back share what they have in common, as they did when they were planned.

use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};

use super::Job;

pub fn read_jobs<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Job>, D::Error> {
    from.deserialize_seq(JobListVisitor)
}

/// Replaces `own` by the equal value in `all`, so that the two share memory, or adds it to `all`.
pub fn share<T: Eq + Hash + ?Sized>(all: &mut HashSet<Arc<T>>, own: &mut Arc<T>) {
    match all.get(own) {
        Some(same) => *own = same.clone(),
        None => drop(all.insert(own.clone())),
    }
}

/// Makes `own` share memory with `last` if they are equal. Otherwise `own` becomes the new `last`.
pub fn share_with_last<T: Clone + PartialEq>(last: &mut T, own: &mut T) {
    if last == own { own.clone_from(last) } else { last.clone_from(own) }
}

struct JobListVisitor;

impl<'de> Visitor<'de> for JobListVisitor {
    type Value = Vec<Job>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of jobs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<Job>, A::Error> {
        let (mut texts, mut tags, mut envs, mut ranks, mut limits) = Default::default();
        let mut jobs: Vec<Job> = Vec::new();
        while let Some(mut job) = list.next_element::<Job>()? {
            for text in [&mut job.suite, &mut job.engine, &mut job.placement] {
                share(&mut texts, text);
            }
            for limit in Arc::make_mut(&mut job.limits) {
                share(&mut texts, &mut limit.metric);
                share(&mut texts, &mut limit.source);
            }
            share_with_last(&mut limits, &mut job.limits);
            share(&mut tags, &mut job.tags);
            share(&mut envs, &mut job.env);
            share(&mut ranks, &mut job.ranks);
            if let Some(previous) = jobs.last() {
                job.id.share_with(&previous.id);
            }
            job.route.legs.shrink_to_fit();
            jobs.push(job);
        }
        Ok(jobs)
    }
}
