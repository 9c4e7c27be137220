//! Finds the steps that each step needs.
//!
//! A step needs what its `depends-on` declares, the Namespace and CRD without which its object cannot exist, and what
//! its manifest refers to. The first two kinds of link always hold. A reference holds only where it agrees with the
//! order of phases and tiers.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use index_vec::IndexVec;

use super::references;
use super::step::{DependencyKind, PhaseId, Step, StepId, Steps};
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{self, ADMISSION, API_SERVICE, CRD, NAMESPACE, SERVICE};
use crate::manifest::{HookTiming, Role};

/// Fills in each step's needs, in whatever direction they point. `crd_names` has the input's CRD for each kind.
pub(super) fn add(steps: &mut Steps, crd_names: &HashMap<GroupKind, String>) {
    let all_needs = find(steps, crd_names);
    for (step, needs) in steps.iter_mut().zip(all_needs) {
        step.needs = needs;
    }
}

fn find(steps: &Steps, crd_names: &HashMap<GroupKind, String>) -> Vec<Vec<(StepId, DependencyKind)>> {
    // An object that is a hook too has several steps, and is there from the first of them on.
    let mut positions = HashMap::<&ObjectId, StepId>::with_capacity(steps.len());
    for timing in [Some(HookTiming::Post), None, Some(HookTiming::Pre)] {
        let with_timing = steps.iter_enumerated().filter(|(_, step)| step.manifest.timing() == timing);
        // Several stages may patch one object, and the first stands for it.
        positions.extend(with_timing.rev().map(|(index, step)| (&step.id, index)));
    }
    let backends = LazyCell::new(|| Backends::of(steps));
    let mut all_needs = Vec::with_capacity(steps.len());
    for step in steps {
        let mut needs = Vec::new();
        for &need in step.depends_on.iter().filter_map(|id| positions.get(id)) {
            needs.push((need, DependencyKind::Declared));
        }
        if step.role == Role::Absent {
            all_needs.push(needs);
            continue;
        }
        for &need in prerequisites(step, crd_names).iter().filter_map(|id| positions.get(id)) {
            if must_precede(&steps[need], step) {
                needs.push((need, DependencyKind::NamespaceOrCrd));
            }
        }
        for &need in references::of(step).iter().filter_map(|id| positions.get(id)) {
            needs.push((need, DependencyKind::Reference));
            // A webhook that is registered without the workloads behind its Service locks the cluster.
            if steps[need].id.is(SERVICE) {
                needs.extend(
                    backends.behind(&steps[need]).into_iter().map(|workload| (workload, DependencyKind::Reference)),
                );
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
    !need.role.is_overlay() && !is_only_labelled_later
}

fn keep_strongest(needs: &mut Vec<(StepId, DependencyKind)>) {
    needs.sort_unstable();
    needs.dedup_by_key(|&mut (need, _)| need);
}

/// A reference never moves an object to a later phase, tier or place in file order.
pub(super) fn drop_forward_references(steps: &mut Steps) {
    let places: IndexVec<StepId, _> =
        steps.iter_enumerated().map(|(index, step)| (step.phase, step.tier, index)).collect();
    for (step, place) in steps.iter_mut().zip(&places) {
        step.needs.retain(|&(need, link)| link != DependencyKind::Reference || places[need] < *place);
    }
}

/// An admission policy acts only through its bindings, so a step that depends on a policy follows those too.
pub(super) fn add_policy_bindings(steps: &mut Steps) {
    let mut bindings = HashMap::<ObjectId, Vec<(StepId, PhaseId)>>::new();
    for (index, step) in steps.iter_enumerated() {
        if let Some(policy) = references::policy_of_binding(step) {
            bindings.entry(policy).or_default().push((index, step.phase));
        }
    }
    for step in steps.iter_mut().filter(|step| step.id.kind.group != ADMISSION) {
        for &(binding, phase) in step.depends_on.iter().filter_map(|id| bindings.get(id)).flatten() {
            if phase <= step.phase {
                step.needs.push((binding, DependencyKind::Reference));
            }
        }
        keep_strongest(&mut step.needs);
    }
}

/// The positions of the workloads that serve the webhooks of this name.
pub(crate) fn workloads_behind(steps: &Steps, webhook: &str) -> BTreeSet<StepId> {
    let mut services = HashSet::new();
    for configuration in steps.iter().filter(|step| step.id.kind.group == ADMISSION) {
        let body = configuration.manifest.body();
        let named = body["webhooks"].items().iter().filter(|found| found["name"] == webhook);
        services.extend(named.map(references::service_of_webhook));
    }
    let backends = LazyCell::new(|| Backends::of(steps));
    steps.iter().filter(|step| services.contains(&step.id)).flat_map(|service| backends.behind(service)).collect()
}

/// A namespace, and the key and value of a label.
type Label = (Option<String>, String, String);

/// The positions of the workloads whose pods carry each label, so that no Service is compared with every workload.
struct Backends(HashMap<Label, HashSet<StepId>>);

impl Backends {
    fn of(steps: &Steps) -> Self {
        let mut by_label = HashMap::<Label, HashSet<StepId>>::new();
        for (index, step) in steps.iter_enumerated().filter(|(_, step)| step.id.kind.group == "apps") {
            let Some(template) = kinds::pod_template(&step.id.kind) else { continue };
            let body = step.manifest.body();
            let Some(pod) = body.pointer(template) else { continue };
            for (key, value) in pod["metadata"]["labels"].entries() {
                let label = (step.id.namespace.clone(), key.clone(), value.text().to_owned());
                by_label.entry(label).or_default().insert(index);
            }
        }
        Self(by_label)
    }

    fn behind(&self, service: &Step) -> Vec<StepId> {
        let body = service.manifest.body();
        let mut carriers = Vec::new();
        for (key, value) in body["spec"]["selector"].entries() {
            let label = (service.id.namespace.clone(), key.clone(), value.text().to_owned());
            let Some(workloads) = self.0.get(&label) else { return Vec::new() };
            carriers.push(workloads);
        }
        let Some(fewest) = carriers.iter().min_by_key(|workloads| workloads.len()) else { return Vec::new() };
        fewest.iter().copied().filter(|index| carriers.iter().all(|workloads| workloads.contains(index))).collect()
    }
}
