//! Runs of the first release hold some facts only as text. This is the one place that reads it.

use crate::model::{CarriedCheck, Check, LimitFlags, RunRecord};

/// Fills in the fields that `record` was stored without.
pub fn add_missing_fields(record: &mut RunRecord) {
    if record.plan.limit_flags.is_empty() {
        record.plan.limit_flags = limit_flags(&record.plan.notes);
    }
    if record.carried_checks.is_empty() {
        record.carried_checks = record.plan.checks.iter().filter_map(carried_check).collect();
    }
}

fn limit_flags(notes: &[String]) -> LimitFlags {
    let baselines = notes.iter().filter_map(|note| note.strip_prefix("--baseline "));
    LimitFlags {
        baselines: baselines.map(String::from).collect(),
        no_plan_limits: notes.iter().any(|note| note.starts_with("--no-plan-limits")),
    }
}

fn carried_check(check: &Check) -> Option<CarriedCheck> {
    let name = check.id.strip_prefix("before-resume/")?;
    Some(CarriedCheck {
        id: check.id.clone(),
        node: name.rsplit_once("@n").and_then(|(_, node)| node.parse().ok()),
        is_damage: name.starts_with("damage@"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_come_from_notes_and_carried_checks_from_their_ids() {
        let mut record = RunRecord::default();
        let notes = ["--set a=1", "--no-plan-limits: the plan's own limits were NOT applied"];
        record.plan.notes =
            notes.into_iter().chain(["--baseline a b.yaml"]).map(Into::into).collect();
        let ids = ["--only x", "before-resume/damage@n3", "before-resume/fail_on/acs-enabled"];
        record.plan.checks = ids.map(|id| Check::error(id, "")).into();
        add_missing_fields(&mut record);

        let flags = LimitFlags { baselines: vec!["a b.yaml".into()], no_plan_limits: true };
        assert_eq!(record.plan.limit_flags, flags);
        let carried = record.carried_checks.iter().map(|own| (&*own.id, own.node, own.is_damage));
        assert_eq!(Vec::from_iter(carried), [(ids[1], Some(3), true), (ids[2], None, false)]);
    }
}
