//! Checks the patches and absent marks that are about live objects, and gives each such object one step in a stage.

use std::collections::HashMap;

use serde_json::Value;

use super::step::{Step, Steps};
use crate::error::Problem;
use crate::kinds::{holds_data, is_built_in};
use crate::manifest::Role;
use crate::ssa::strategic::patched;

pub(super) fn gather(steps: &mut Steps, problems: &mut Vec<Problem>) {
    if !steps.iter().any(|step| step.role.is_overlay()) {
        return;
    }
    // An overlay is compared with the manifest that supplies its object, or else with the first overlay.
    let mut firsts = HashMap::new();
    for step in steps.iter().filter(|step| !step.role.is_overlay()).chain(steps.iter()) {
        firsts.entry(&step.id).or_insert(step);
    }
    for step in steps.iter().filter(|step| step.role.is_overlay()) {
        problems.extend(check(step, firsts[&step.id]).map(|problem| step.locate(problem)));
    }
    let mut positions = HashMap::new();
    for step in std::mem::take(steps) {
        let next = steps.next_idx();
        let first = step.role.is_overlay().then(|| *positions.entry((step.stage, step.id.clone())).or_insert(next));
        match first.and_then(|first| steps.get_mut(first)) {
            Some(first) => {
                first.depends_on.extend(step.depends_on);
                first.later_patches.extend(step.role.is_patch().then_some(step.manifest));
            }
            None => drop(steps.push(step)),
        }
    }
}

fn check(overlay: &Step, first: &Step) -> Option<Problem> {
    let (id, other) = (&overlay.id, &first.manifest.source);
    if !first.role.is_overlay() {
        let what = if overlay.role.is_patch() { "patch" } else { "absent mark" };
        let problem = Problem::new(format!("this {what} is for an object that another stage holds, at {other}"));
        Some(problem.remedy(format!("move the {what} to that stage, since --only would read just one of the two")))
    } else if first.role.is_patch() != overlay.role.is_patch() {
        Some(Problem::new(format!("it is both patched and marked absent, here and at {other}")).remedy("remove one"))
    } else if overlay.role == Role::Absent {
        let problem = Problem::new("bootapply/absent never deletes a Namespace, CRD, volume or claim");
        holds_data(&id.kind).then(|| problem.remedy("if it is to go with all that it holds, delete it with kubectl"))
    } else {
        // Only the live object tells the keys of a custom resource's lists.
        patched(id, &Value::Null, &overlay.manifest.body(), None).err().filter(|_| is_built_in(&id.kind.group))
    }
}
