//! The `benchplan` command, run as users run it.

mod bad_input;
mod baseline;
mod blame;
mod burn;
mod cluster;
mod commands;
mod diff;
mod docs;
mod doctor;
mod driver;
mod gpu;
mod html;
mod import;
mod mpi;
mod net;
mod processes;
mod project;
mod resume;
mod stored;
mod support;
mod templates;
mod testbed;
mod topo;
mod verdicts;
mod warnings;
mod wrong_passes;
