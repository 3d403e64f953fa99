//! Forming a job's communicators, or agreeing to use those of the last job again.

use serde::{Deserialize, Serialize};

use crate::catalog::nccl::Groups;
use crate::engine::context::{Context, Result};
use crate::engine::warm::KeptCommunicator;
use crate::hardware::sys::cuda::CudaDevice;
use crate::hardware::sys::nccl::NcclLibrary;

/// A rank's communicator for one job.
pub struct GroupMember {
    pub kept: KeptCommunicator,
    /// The first rank of its group.
    pub leader: usize,
    /// The ranks of every group. Only rank 0 has them.
    pub groups: Vec<Vec<usize>>,
}

/// What a rank tells rank 0 about itself.
#[derive(Serialize, Deserialize)]
struct GroupRequest {
    node: u32,
    /// The communicator that it still has: its id, the rank's position in it, and its size.
    kept: Option<(String, usize, usize)>,
}

/// What rank 0 tells a rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct GroupPosition {
    leader: usize,
    position: usize,
    size: usize,
    /// Every rank of the job has the communicator that it needs.
    reuses: bool,
}

pub fn connect(
    context: &mut Context,
    grouping: Groups,
    nccl: &'static NcclLibrary,
    device: &CudaDevice,
) -> Result<GroupMember> {
    let binding = &context.task.own.binding;
    let kept = context.warm.communicator.take().filter(|kept| kept.binding == *binding);
    let describe = |kept: &KeptCommunicator| {
        (kept.id.clone(), kept.communicator.rank, kept.communicator.ranks)
    };
    let request = GroupRequest { node: binding.node, kept: kept.as_ref().map(describe) };
    let mut groups = Vec::new();
    let own = context.gather_and_scatter(request, |requests| {
        groups = grouping.split(&requests.iter().map(|own| own.node).collect::<Vec<_>>());
        assign_positions(&groups, &requests)
    })?;
    if let Some(kept) = kept.filter(|_| own.reuses) {
        return Ok(GroupMember { kept, leader: own.leader, groups });
    }

    let new_id = if own.position == 0 { hex::encode(nccl.unique_id()?) } else { String::new() };
    let id = context.gather_and_scatter(new_id, |mut ids| {
        for group in &groups {
            for rank in &group[1..] {
                ids[*rank] = ids[group[0]].clone();
            }
        }
        ids
    })?;
    let id_bytes = hex::decode(&id).map_err(|error| format!("NCCL's id is damaged: {error}"))?;
    let communicator = nccl.join(device, &id_bytes, own.position, own.size)?;
    let kept = KeptCommunicator { communicator, id, binding: binding.clone() };
    Ok(GroupMember { kept, leader: own.leader, groups })
}

/// For each rank, in rank order.
fn assign_positions(groups: &[Vec<usize>], requests: &[GroupRequest]) -> Vec<GroupPosition> {
    let is_intact = |group: &Vec<usize>| {
        let Some((id, ..)) = &requests[group[0]].kept else { return false };
        let mut members = group.iter().enumerate();
        members.all(|(at, rank)| requests[*rank].kept == Some((id.clone(), at, group.len())))
    };
    let reuses = groups.iter().all(is_intact);
    let mut positions = vec![GroupPosition::default(); requests.len()];
    for group in groups {
        for (position, rank) in group.iter().enumerate() {
            positions[*rank] =
                GroupPosition { leader: group[0], position, size: group.len(), reuses };
        }
    }
    positions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn communicators_are_used_again_only_if_every_rank_has_its_position_in_one() {
        let positions = |kept: [Option<(&str, usize, usize)>; 4]| {
            let requests = kept.map(|kept| GroupRequest {
                node: 0,
                kept: kept.map(|(id, position, size)| (id.into(), position, size)),
            });
            assign_positions(&[vec![0, 2], vec![1, 3]], &requests)
        };
        let intact = [("a", 0, 2), ("b", 0, 2), ("a", 1, 2), ("b", 1, 2)].map(Some);
        let last = GroupPosition { leader: 1, position: 1, size: 2, reuses: true };
        assert_eq!(positions(intact)[3], last);
        for other in [None, Some(("a", 1, 2)), Some(("b", 0, 2)), Some(("b", 1, 3))] {
            let kept = [intact[0], intact[1], intact[2], other];
            assert!(positions(kept).iter().all(|own| !own.reuses), "{other:?}");
        }
    }
}
