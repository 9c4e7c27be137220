//! Divides the steps into phases. A stage is one phase, or several if it has hooks, deletes or is bracketed.
//!
//! Phases are ordered among themselves, so a boundary costs one edge however many objects are on each side. All that
//! hooks ask for becomes phases and their operations here, so that nothing which executes a plan knows of hooks.

use std::collections::{BTreeSet, HashMap};

use index_vec::{IndexVec, index_vec};

use super::graph::PlanOptions;
use super::step::{DependencyKind, PhaseId, StageId, Step, StepId, Steps};
use super::tier::Tier;
use crate::kinds::holds_data;
use crate::manifest::{HookEvent, HookTiming, Stage};

/// What must hold, besides the writes of a phase and its awaited steps, before the phases after it start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PhaseGate {
    /// Nothing.
    Writes,
    /// Every object of the stage is ready, and its webhooks and policies are in force.
    Stage,
    /// No phase follows, so only `--wait` awaits the stage.
    Last,
}

/// What a phase does once its awaited steps have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// The stage's Namespaces are written, and the rest is about to be. The caller may give the stage a new plan.
    Open,
    Delete(StepId),
    /// All of the stage is written.
    Close,
}

/// Steps that go through the tiers together.
#[derive(Clone, Debug)]
pub(crate) struct Phase {
    pub stage: StageId,
    /// Always earlier phases.
    pub after: Vec<PhaseId>,
    pub gate: PhaseGate,
    pub on_success: Vec<Op>,
    pub on_failure: Vec<Op>,
}

/// The parts of a stage, in the order in which Helm installs them. Each hook is a part, and carries its rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part {
    /// The Namespaces of a bracketed stage.
    Namespaces,
    /// The objects that must be gone before others are written.
    Absent,
    /// The Namespaces and CRDs of a stage that has hooks before its other objects.
    NamespacesAndCrds,
    PreHook(usize),
    Main,
    PostHook(usize),
}

/// Sets each step's phase, and returns the phases. An input without stages is one stage.
pub(super) fn assign(steps: &mut Steps, stages: &[Stage], options: &PlanOptions) -> IndexVec<PhaseId, Phase> {
    let parts = parts_of(steps, &options.bracketed);
    let mut parts_by_stage = vec![BTreeSet::from([Part::Main]); stages.len().max(1)];
    for (step, &part) in steps.iter().zip(&parts) {
        parts_by_stage[step.stage.index()].insert(part);
    }
    for &stage in &options.bracketed {
        parts_by_stage[stage].insert(Part::Namespaces);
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
                _ => PhaseGate::Writes,
            };
            positions.insert((StageId::from(stage), *part), phases.next_idx());
            let after = std::mem::replace(&mut after, vec![phases.next_idx()]);
            let mut on_success = Vec::from_iter((*part == Part::Namespaces).then_some(Op::Open));
            on_success.extend((is_last && options.bracketed.contains(&stage)).then_some(Op::Close));
            phases.push(Phase { stage: stage.into(), after, gate, on_success, on_failure: Vec::new() });
        }
        last_phases.push(phases.last_idx());
    }
    for (step, part) in steps.iter_mut().zip(parts) {
        step.phase = positions[&(step.stage, part)];
        // As with Helm's --wait, the hooks that come last find the other objects ready.
        let precedes_hooks = part == Part::Main && parts_by_stage[step.stage()].last() != Some(&Part::Main);
        let is_waiting = options.wait && stages.get(step.stage()).is_none_or(|stage| stage.wait);
        step.is_awaited = step.manifest.directives.must_complete || precedes_hooks && is_waiting;
    }
    phases
}

/// Adds what the hooks' delete policies ask for. As in Helm, a hook that has succeeded stays until the others of its
/// event have ended, and the last goes first, so that a Job goes before its rights do.
pub(super) fn add_deletions(steps: &Steps, phases: &mut IndexVec<PhaseId, Phase>) {
    // By source and timing: the phase of the latest hook, and the deletions that are due if none fails.
    let mut events = HashMap::<_, (PhaseId, Vec<Op>)>::new();
    for (index, step) in steps.iter_enumerated().filter(|(_, step)| !holds_data(&step.id.kind)) {
        let (Some(hook), Some(timing)) = (&step.manifest.hook, step.manifest.timing()) else { continue };
        let (latest, succeeded) = events.entry((step.manifest.batch, timing)).or_insert((step.phase, Vec::new()));
        if step.is_awaited {
            let on_failure = &mut phases[step.phase].on_failure;
            on_failure.extend(hook.is_deleted_on_failure.then_some(Op::Delete(index)));
            on_failure.extend(succeeded.iter().rev());
        }
        *latest = step.phase;
        succeeded.extend(hook.is_deleted_on_success.then_some(Op::Delete(index)));
    }
    for (phase, succeeded) in events.into_values() {
        phases[phase].on_success.splice(..0, succeeded.into_iter().rev());
    }
}

/// The position of a stage's last phase.
pub(super) fn last_of(phases: &IndexVec<PhaseId, Phase>, stage: StageId) -> PhaseId {
    PhaseId::from(phases.raw.partition_point(|phase| phase.stage <= stage) - 1)
}

fn parts_of(steps: &Steps, bracketed: &[usize]) -> IndexVec<StepId, Part> {
    let mut parts = parts_of_hooks(steps);
    let with_pre_hooks = steps.iter().zip(&parts).filter(|(_, part)| matches!(part, Part::PreHook(_)));
    let with_pre_hooks: BTreeSet<StageId> = with_pre_hooks.map(|(step, _)| step.stage).collect();
    for (step, part) in steps.iter().zip(&mut parts).filter(|(step, _)| step.tier <= Tier::Definitions) {
        *part = match step.tier {
            Tier::Absent => Part::Absent,
            Tier::Namespaces if bracketed.contains(&step.stage()) => Part::Namespaces,
            _ if with_pre_hooks.contains(&step.stage) => Part::NamespacesAndCrds,
            _ => Part::Main,
        };
    }
    pull_needs_forward(steps, &mut parts);
    parts
}

/// Helm runs hooks one at a time, by weight, then by name, and then in the order in which it prints them.
fn parts_of_hooks(steps: &Steps) -> IndexVec<StepId, Part> {
    let mut hooks: Vec<StepId> = steps.indices().filter(|&index| steps[index].manifest.timing().is_some()).collect();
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
    let is_upgrade = matches!(hook.manifest.hook.as_ref().and_then(|hook| hook.due), Some((_, HookEvent::Upgrade)));
    is_upgrade && need.manifest.batch == hook.manifest.batch && need.manifest.timing().is_none()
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
