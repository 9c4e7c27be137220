//! Which namespaces a run creates by itself, and in which stage each Namespace is applied.

use std::collections::{BTreeSet, HashMap};

use index_vec::IndexVec;
use serde_json::json;

use super::graph::PlanOptions;
use super::step::{StageId, Steps};
use crate::id::ObjectId;
use crate::kinds::{NAMESPACE, SYSTEM_NAMESPACES};
use crate::manifest::{Manifest, Role, Stage};

/// The Namespaces to create although the input does not hold them, each with a stage that needs it.
pub(super) fn implied(steps: &Steps, stages: &[Stage], options: &PlanOptions) -> Vec<(Manifest, usize)> {
    let creates = |stage: &Stage| stage.create_namespace && !options.without_stage_namespaces;
    let mut needed: Vec<(&str, usize)> = Vec::new();
    for step in steps.iter().filter(|step| step.role != Role::Absent) {
        if options.create_namespace || stages.get(step.stage()).is_some_and(creates) {
            needed.extend(step.id.namespace.as_deref().map(|name| (name, step.stage())));
        }
    }
    for (index, stage) in stages.iter().enumerate().filter(|(_, stage)| creates(stage)) {
        needed.extend(stage.namespace.as_deref().map(|name| (name, index)));
    }
    for (name, stage) in &options.also_needs {
        if options.create_namespace || stages.get(*stage).is_some_and(creates) {
            needed.push((name, *stage));
        }
    }
    needed.sort_unstable();
    needed.dedup_by_key(|&mut (name, _)| name);

    let held = steps.iter().filter(|step| step.id.is(NAMESPACE)).map(|step| step.id.name.as_str());
    let held: BTreeSet<&str> = held.chain(SYSTEM_NAMESPACES).collect();
    needed.retain(|(name, _)| !held.contains(name));
    let origin = if options.create_namespace { "--create-namespace" } else { "createNamespace" };
    needed.into_iter().map(|(name, stage)| (manifest(name, origin), stage)).collect()
}

fn manifest(name: &str, origin: &str) -> Manifest {
    let body = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
    let mut manifest = Manifest::synthetic(ObjectId::new(NAMESPACE, None, name), "v1", origin, &body);
    manifest.directives.role = Role::ImpliedNamespace;
    manifest
}

/// Moves each Namespace to the first stage to start that has an object in it. Otherwise that stage would wait for a
/// stage that it does not need, or for one that needs it.
pub(super) fn move_to_first_use(steps: &mut Steps, stages: &[Stage]) {
    if stages.is_empty() {
        return;
    }
    let mut depths = IndexVec::<StageId, usize>::with_capacity(stages.len());
    for stage in stages {
        depths.push(stage.needs.iter().map(|&need| depths[need] + 1).max().unwrap_or(0));
    }
    let mut first_use = HashMap::<String, StageId>::new();
    for step in steps.iter().filter(|step| step.role != Role::Absent) {
        let Some(name) = step.id.namespace.as_ref().filter(|name| !SYSTEM_NAMESPACES.contains(&name.as_str())) else {
            continue;
        };
        if first_use.get(name).is_none_or(|&stage| depths[step.stage] < depths[stage]) {
            first_use.insert(name.clone(), step.stage);
        }
    }
    for step in steps.iter_mut().filter(|step| step.provides(NAMESPACE)) {
        // The other stages that hold the Namespace wait for it, so it must not come after any of them either.
        let candidates = step.stages().chain(first_use.get(&step.id.name).copied());
        let earliest = candidates.min_by_key(|&stage| depths[stage]).unwrap_or(step.stage);
        step.also_in.retain(|&stage| stage != earliest);
        step.stage = earliest;
    }
}
