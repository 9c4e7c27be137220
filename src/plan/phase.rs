//! Divides the steps into phases. A stage is one phase, or several if it has Helm hooks.
//!
//! Phases are ordered among themselves, so a boundary costs one edge however many objects are on each side.

use std::collections::{BTreeSet, HashMap};

use index_vec::{IndexVec, index_vec};

use super::step::{DependencyKind, PhaseId, StageId, Step, StepId, Steps};
use super::tier::Tier;
use crate::manifest::{HookEvent, HookRunCause, HookTiming, Stage};

/// What must hold, besides the writes of a phase, before the phases after it start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PhaseGate {
    /// The writes are enough.
    Writes,
    /// The phase's Jobs and Pods have finished, as Helm asks of hooks.
    Hooks,
    /// Every object of the stage is ready, and its webhooks and policies are in force.
    Stage,
    /// No phase follows, so only `--wait` awaits the stage.
    Last,
}

/// Steps that go through the tiers together.
#[derive(Clone, Debug)]
pub(crate) struct Phase {
    pub stage: StageId,
    /// Always earlier phases.
    pub after: Vec<PhaseId>,
    pub gate: PhaseGate,
}

/// The parts of a stage, in the order in which Helm installs them. Each hook is a part, and carries its rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part {
    /// The Namespaces and CRDs of a stage that has hooks before its other objects.
    NamespacesAndCrds,
    PreHook(usize),
    Main,
    PostHook(usize),
}

/// Sets each step's phase, and returns the phases. An input without stages is one stage.
pub(super) fn assign(steps: &mut Steps, stages: &[Stage]) -> IndexVec<PhaseId, Phase> {
    let parts = parts_of(steps);
    let mut parts_by_stage = vec![BTreeSet::from([Part::Main]); stages.len().max(1)];
    for (step, &part) in steps.iter().zip(&parts) {
        parts_by_stage[step.stage.index()].insert(part);
    }
    let needed: BTreeSet<usize> = stages.iter().flat_map(|stage| stage.needs.iter().copied()).collect();

    let mut phases = IndexVec::new();
    let mut positions = HashMap::new();
    let mut last_phases: Vec<PhaseId> = Vec::new();
    for (stage, stage_parts) in parts_by_stage.iter().enumerate() {
        let needs = stages.get(stage).map_or(&[][..], |stage| &stage.needs);
        let is_awaited = needed.contains(&stage) && stages[stage].wait;
        let mut after: Vec<PhaseId> = needs.iter().map(|&need| last_phases[need]).collect();
        for part in stage_parts {
            let is_last = stage_parts.last() == Some(part);
            let gate = match part {
                _ if is_last && is_awaited => PhaseGate::Stage,
                _ if is_last && !needed.contains(&stage) => PhaseGate::Last,
                Part::PreHook(_) | Part::PostHook(_) if !is_last => PhaseGate::Hooks,
                _ => PhaseGate::Writes,
            };
            positions.insert((StageId::from(stage), *part), phases.next_idx());
            let after = std::mem::replace(&mut after, vec![phases.next_idx()]);
            phases.push(Phase { stage: stage.into(), after, gate });
        }
        last_phases.push(phases.last_idx());
    }
    for (step, part) in steps.iter_mut().zip(parts) {
        step.phase = positions[&(step.stage, part)];
    }
    phases
}

/// The position of a stage's last phase.
pub(super) fn last_of(phases: &IndexVec<PhaseId, Phase>, stage: StageId) -> PhaseId {
    PhaseId::from(phases.raw.partition_point(|phase| phase.stage <= stage) - 1)
}

fn parts_of(steps: &Steps) -> IndexVec<StepId, Part> {
    let mut parts = parts_of_hooks(steps);
    let with_pre_hooks = steps.iter().zip(&parts).filter(|(_, part)| matches!(part, Part::PreHook(_)));
    let with_pre_hooks: BTreeSet<StageId> = with_pre_hooks.map(|(step, _)| step.stage).collect();
    for (step, part) in steps.iter().zip(&mut parts).filter(|(step, _)| step.tier <= Tier::Definitions) {
        *part = if with_pre_hooks.contains(&step.stage) { Part::NamespacesAndCrds } else { Part::Main };
    }
    pull_needs_forward(steps, &mut parts);
    parts
}

/// Helm runs hooks one at a time, by weight, then by name, and then in the order in which it prints them.
fn parts_of_hooks(steps: &Steps) -> IndexVec<StepId, Part> {
    let mut hooks: Vec<StepId> = steps.indices().filter(|&index| steps[index].manifest.hook_run.is_some()).collect();
    hooks.sort_by_key(|&index| (steps[index].manifest.hook.as_ref().map(|hook| hook.weight), &steps[index].id.name));
    let mut parts = index_vec![Part::Main; steps.len()];
    for (rank, index) in hooks.into_iter().enumerate() {
        let is_pre = steps[index].manifest.timing() == Some(HookTiming::Pre);
        parts[index] = if is_pre { Part::PreHook(rank) } else { Part::PostHook(rank) };
    }
    parts
}

/// An upgrade's hook runs against the chart's objects as they were, which a failed migration must leave so.
fn is_held_back_by(need: &Step, hook: &Step) -> bool {
    let is_upgrade =
        hook.manifest.hook_run.is_some_and(|hook_run| hook_run.cause == HookRunCause::Event(HookEvent::Upgrade));
    is_upgrade && need.manifest.batch == hook.manifest.batch && need.manifest.hook_run.is_none()
}

/// A hook would wait for ever for an account or a Secret that its stage applies only after the hook has finished.
fn pull_needs_forward(steps: &Steps, parts: &mut IndexVec<StepId, Part>) {
    let mut pending: Vec<StepId> = steps.indices().collect();
    // The earliest parts are taken first, so each step moves at most once.
    pending.sort_by_key(|&index| std::cmp::Reverse(parts[index]));
    while let Some(index) = pending.pop() {
        for &(need, link) in &steps[index].needs {
            let is_configuration = Tier::of_kind(steps[need].id.kind.pair()) < Tier::Workloads;
            let is_required =
                link != DependencyKind::Reference || is_configuration && !is_held_back_by(&steps[need], &steps[index]);
            if is_required && steps[need].stage == steps[index].stage && parts[need] > parts[index] {
                parts[need] = parts[index];
                pending.push(need);
            }
        }
    }
}
