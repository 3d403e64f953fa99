//! Carries failed node checks over to a resumed run, whose fresh inventory would otherwise erase
//! them.

use std::collections::HashSet;

use super::errors::unseen_errors;
use super::parts::is_unchanged;
use crate::evaluate;
use crate::model::{CarriedCheck, Check, Run, RunRecord, Verdict};

/// What the resumed run takes over.
#[derive(Default)]
pub struct CarriedOver {
    /// The checks that still stand, and for each what it is about.
    pub checks: Vec<Check>,
    pub origins: Vec<CarriedCheck>,
    /// One for each check that no longer does.
    pub notes: Vec<String>,
}

/// A check from before the resume.
struct EarlierCheck {
    check: Check,
    node: Option<u32>,
    is_damage: bool,
    /// A part has been swapped, and that accounts for the check.
    is_repaired: bool,
}

/// The unmet checks of `old` that `new` does not repeat. Like a job's failure, each stands until
/// `retry_failed` asks for another try or a part of its node is swapped, and is a note from then on.
pub fn carry_over(old: &Run, new: &RunRecord, retry_failed: bool) -> CarriedOver {
    let nodes = old.record.inventory.nodes.iter().zip(&new.inventory.nodes).zip(0..);
    let changed: HashSet<u32> = nodes
        .filter(|((before, after), _)| after.fault.is_none() && !is_unchanged(before, after))
        .map(|(_, node)| node)
        .collect();
    let mut earlier = from_earlier_resumes(&old.record, &changed);
    earlier.extend(no_longer_seen(&old.record, new, &changed));
    earlier.extend(unseen_errors(old, new).into_iter().map(|errors| {
        let name = if errors.is_damage { "damage" } else { "errors" };
        let id = CarriedCheck::id_for(&format!("{name}@n{}", errors.node));
        EarlierCheck {
            check: Check { id, verdict: errors.verdict, reason: errors.reason },
            node: Some(errors.node),
            is_damage: errors.is_damage,
            is_repaired: false,
        }
    }));

    let (mut carried, mut ids) = (CarriedOver::default(), HashSet::new());
    for EarlierCheck { check, node, is_damage, is_repaired } in earlier {
        let stands = check.verdict > Verdict::Pass && !is_repaired && (is_damage || !retry_failed);
        if stands && ids.insert(check.id.clone()) {
            carried.origins.push(CarriedCheck { id: check.id.clone(), node, is_damage });
            carried.checks.push(check);
        } else {
            carried.notes.push(format!("before the resume: {}", check.reason.replace('\n', "; ")));
        }
    }
    carried
}

fn from_earlier_resumes(old: &RunRecord, changed: &HashSet<u32>) -> Vec<EarlierCheck> {
    let with_check = |origin: &CarriedCheck| {
        Some(EarlierCheck {
            check: old.plan.checks.iter().find(|check| check.id == origin.id)?.clone(),
            node: origin.node,
            is_damage: origin.is_damage,
            is_repaired: origin.node.is_some_and(|node| changed.contains(&node)),
        })
    };
    old.carried_checks.iter().filter_map(with_check).collect()
}

/// The checks that the nodes missed when they were last examined, and do not miss now.
fn no_longer_seen(old: &RunRecord, new: &RunRecord, changed: &HashSet<u32>) -> Vec<EarlierCheck> {
    let unmet = |plan, inventory| {
        let checks = evaluate::hardware_checks(plan, inventory).into_iter();
        checks.filter(|(_, check)| check.verdict > Verdict::Pass)
    };
    let unmet_ids =
        |plan, inventory| unmet(plan, inventory).map(|(_, check)| check.id).collect::<HashSet<_>>();
    // The inventory as it would have been, had the parts been swapped before the run began.
    let mut with_new_parts = old.inventory.clone();
    for node in changed {
        with_new_parts.nodes[*node as usize] = new.inventory.nodes[*node as usize].clone();
    }
    let unmet_with_new_parts = unmet_ids(&old.plan, &with_new_parts);
    let unmet_now = unmet_ids(&new.plan, &new.inventory);

    let gone = unmet(&old.plan, &old.inventory).filter(|(_, check)| !unmet_now.contains(&check.id));
    gone.map(|(node, check)| EarlierCheck {
        is_repaired: !unmet_with_new_parts.contains(&check.id),
        check: Check { id: CarriedCheck::id_for(&check.id), ..check },
        node,
        is_damage: false,
    })
    .collect()
}
