//! Two runs that measured on one node at the same time.

use super::evidence::Evidence;
use super::node::name_hosts;
use crate::model::{Code, Finding, hostlist};

pub fn other_run(evidence: &Evidence) -> Option<Finding> {
    let disturbed = evidence.observed().filter(|(_, _, seen)| seen.other_run);
    let hosts = hostlist::distinct(disturbed.map(|(_, node, _)| node.host.clone()).collect());
    if hosts.is_empty() {
        return None;
    }
    let hosts = name_hosts(&hosts.iter().map(String::as_str).collect::<Vec<_>>());
    let message = format!("another benchplan run was measuring on {hosts} at the same time");
    Some(Finding::with_usual_fix(Code::OtherRun, message))
}
