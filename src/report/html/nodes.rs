//! The state of each node, at the top of the report and of the checklist.

use minijinja::{Value, context};

use crate::model::{JudgedNode, NodeState, Report, Verdict};
use crate::report::shown_verdict::ShownVerdict;
use crate::report::summary;

/// The nodes of one state whose reasons are not folded away.
const MAX_UNFOLDED: usize = 4;
/// With more healthy nodes than this, their names are folded into a host list.
const MAX_UNFOLDED_NAMES: usize = 64;

/// The values for `nodes.html`: a group for each state that some node is in, the worst first.
pub fn of(report: &Report) -> Value {
    let group = |state: NodeState| {
        let nodes: Vec<&JudgedNode> =
            report.nodes.iter().filter(|node| node.state == state).collect();
        let is_names_only = state == NodeState::Ok && nodes.len() > 1;
        let unfolded = match is_names_only {
            true if nodes.len() > MAX_UNFOLDED_NAMES => 0,
            true => nodes.len(),
            false => nodes.len().min(MAX_UNFOLDED),
        };
        let (first, rest) = nodes.split_at(unfolded);
        let rest_hosts: Vec<String> = rest.iter().map(|node| node.host.clone()).collect();
        (!nodes.is_empty()).then(|| {
            context! {
                state => state.name(),
                colour => colour(state),
                count => nodes.len(),
                is_names_only,
                first => Value::from_iter(first.iter().map(|node| entry(node))),
                rest => Value::from_iter(rest.iter().map(|node| entry(node))),
                rest_hosts => summary::hosts(&rest_hosts),
            }
        })
    };
    NodeState::ALL.into_iter().filter_map(group).collect()
}

fn colour(state: NodeState) -> ShownVerdict {
    match state {
        NodeState::Faulty => Verdict::Fail,
        NodeState::Suspect => Verdict::Error,
        NodeState::Untested => Verdict::Skip,
        NodeState::Ok => Verdict::Pass,
    }
    .into()
}

fn entry(node: &JudgedNode) -> Value {
    context! { host => &node.host, reason => &node.reason }
}
