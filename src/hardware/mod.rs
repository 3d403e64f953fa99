//! The devices and the host: what they are, how they are set up, and how they behave during a job.

pub mod health;
pub mod sys;
pub mod telemetry;
pub mod topology;
