//! Finds the steps that each step needs.

use std::cell::LazyCell;
use std::collections::HashMap;

use super::backends::Backends;
use super::references;
use super::step::{Link, Step};
use super::tier::Tier;
use crate::id::{GroupKind, ObjectId};
use crate::kinds::{self, ADMISSION, API_SERVICE, CRD, NAMESPACE, SERVICE};

/// Fills in each step's needs, in whatever direction they point. `crd_names` has the input's CRD for each kind.
pub(super) fn add(steps: &mut [Step], crd_names: &HashMap<GroupKind, String>) {
    let all_needs = find(steps, crd_names);
    for (step, needs) in steps.iter_mut().zip(all_needs) {
        step.needs = needs;
    }
}

fn find(steps: &[Step], crd_names: &HashMap<GroupKind, String>) -> Vec<Vec<(usize, Link)>> {
    let positions: HashMap<&ObjectId, usize> = steps.iter().map(|step| &step.id).zip(0..).collect();
    let backends = LazyCell::new(|| Backends::of(steps));
    let mut all_needs = Vec::with_capacity(steps.len());
    for step in steps {
        let mut needs = Vec::new();
        for &need in step.depends_on.iter().filter_map(|id| positions.get(id)) {
            needs.push((need, Link::Declared));
        }
        for &need in prerequisites(step, crd_names).iter().filter_map(|id| positions.get(id)) {
            if must_precede(&steps[need], step) {
                needs.push((need, Link::NamespaceOrCrd));
            }
        }
        for &need in references::of(step).iter().filter_map(|id| positions.get(id)) {
            needs.push((need, Link::Reference));
            // A webhook that is registered without the workloads behind its Service locks the cluster.
            if steps[need].id.is(SERVICE) {
                needs.extend(backends.behind(&steps[need]).into_iter().map(|workload| (workload, Link::Reference)));
            }
        }
        keep_strongest(&mut needs);
        all_needs.push(needs);
    }
    all_needs
}

fn prerequisites(step: &Step, crd_names: &HashMap<GroupKind, String>) -> Vec<ObjectId> {
    let kind = &step.id.kind;
    let mut found = Vec::new();
    found.extend(step.id.namespace.as_deref().map(|name| ObjectId::new(NAMESPACE, None, name)));
    if let Some(name) = crd_names.get(kind) {
        found.push(ObjectId::new(CRD, None, name));
    } else if !kinds::is_built_in(&kind.group) {
        found.push(ObjectId::new(API_SERVICE, None, &format!("{}.{}", step.manifest.version, kind.group)));
    }
    found
}

/// A later stage may label a system namespace, which exists from the start and so holds nothing back.
fn must_precede(need: &Step, step: &Step) -> bool {
    let is_system_namespace = need.id.is(NAMESPACE) && kinds::SYSTEM_NAMESPACES.contains(&&*need.id.name);
    let is_only_labelled_later = is_system_namespace && need.stage > step.stage;
    !need.manifest.directives.patch && !is_only_labelled_later
}

fn keep_strongest(needs: &mut Vec<(usize, Link)>) {
    needs.sort_unstable();
    needs.dedup_by_key(|&mut (need, _)| need);
}

/// A reference never moves an object to a later phase, tier or place in file order.
pub(super) fn drop_forward_references(steps: &mut [Step]) {
    let places: Vec<(usize, Tier, usize)> =
        steps.iter().zip(0..).map(|(step, index)| (step.phase, step.tier, index)).collect();
    for (step, place) in steps.iter_mut().zip(&places) {
        step.needs.retain(|&(need, link)| link != Link::Reference || places[need] < *place);
    }
}

/// An admission policy acts only through its bindings, so a step that depends on a policy follows those too.
pub(super) fn add_policy_bindings(steps: &mut [Step]) {
    let mut bindings = HashMap::<ObjectId, Vec<(usize, usize)>>::new();
    for (index, step) in steps.iter().enumerate() {
        if let Some(policy) = references::policy_of_binding(step) {
            bindings.entry(policy).or_default().push((index, step.phase));
        }
    }
    for step in steps.iter_mut().filter(|step| step.id.kind.group != ADMISSION) {
        for &(binding, phase) in step.depends_on.iter().filter_map(|id| bindings.get(id)).flatten() {
            if phase <= step.phase {
                step.needs.push((binding, Link::Reference));
            }
        }
        keep_strongest(&mut step.needs);
    }
}
