//! Waits at the end of a phase for what the phases after it rely on.
//!
//! The plan gives each phase a [`PhaseGate`], which says what that is. A gate that fails makes the schedule skip all
//! phases after it.

use futures_util::future::join_all;

use super::context::Context;
use super::crd::{self, Milestone};
use super::{admission, hooks};
use crate::health;
use crate::kinds::CRD;
use crate::plan::{PhaseGate, PhaseId, StageId, StepId};
use crate::report::{Health, ObjectHealth};

pub(super) enum GateResult {
    NotAwaited,
    Ready(Vec<ObjectHealth>),
    NotReady(Vec<ObjectHealth>),
}

pub(super) async fn pass(context: &Context<'_>, phase: PhaseId) -> GateResult {
    if !context.writes() {
        return GateResult::NotAwaited;
    }
    let of_hooks = Box::pin(hooks::end_phase(context, phase)).await;
    if let GateResult::NotReady(_) = of_hooks {
        return of_hooks;
    }
    let plan = context.plan;
    let steps = &context.steps_by_stage[plan.phases[phase].stage];
    match plan.phases[phase].gate {
        PhaseGate::Stage => await_usable(context, plan.phases[phase].stage).await,
        // The wait at the end of the run covers these objects too, but cannot tell each stage's time.
        PhaseGate::Last if context.options.wait && !plan.stages.is_empty() => await_ready(context, steps).await,
        PhaseGate::Hooks => of_hooks,
        PhaseGate::Last | PhaseGate::Writes => GateResult::NotAwaited,
    }
}

/// Waits until a stage's objects are ready, their CRDs are in discovery, and their webhooks and policies are in force.
async fn await_usable(context: &Context<'_>, stage: StageId) -> GateResult {
    let steps = &context.steps_by_stage[stage];
    let crds = steps.iter().copied().filter(|&index| context.plan.steps[index].provides(CRD));
    let listings = join_all(crds.map(|index| crd::await_listed(context, index)).collect::<Vec<_>>());
    let (gate_result, listings, ()) =
        tokio::join!(await_ready(context, steps), listings, admission::await_loaded(context, steps));
    let GateResult::Ready(mut health) = gate_result else { return gate_result };
    if listings.iter().any(|listing| matches!(listing, Milestone::Failed(_))) {
        return GateResult::NotReady(health);
    }
    let mut configurations: Vec<StepId> = context.loaded.keys().copied().collect();
    configurations.sort_unstable();
    let Err((index, failure)) = admission::await_ca_bundles(context, &configurations, Some(stage)).await else {
        return GateResult::Ready(health);
    };
    let step = &context.plan.steps[index];
    health.retain(|entry| entry.object != step.id);
    health.push(ObjectHealth {
        object: step.id.clone(),
        source: Some(step.manifest.source.clone()),
        health: Health::Progressing,
        detail: failure.message,
        findings: Vec::new(),
        is_stuck: false,
    });
    GateResult::NotReady(health)
}

pub(super) async fn await_ready(context: &Context<'_>, steps: &[StepId]) -> GateResult {
    let subjects = steps.iter().filter_map(|&index| context.subject(index)).collect();
    unless_halted(context, health::await_ready(&context.cache, subjects, &[], &context.options.waiting)).await
}

pub(super) async fn unless_halted(context: &Context<'_>, wait: impl Future<Output = Vec<ObjectHealth>>) -> GateResult {
    match context.halt.run_until_cancelled(wait).await {
        None => GateResult::NotAwaited,
        Some(health) if health.iter().all(|entry| entry.health.passes()) => GateResult::Ready(health),
        Some(health) => GateResult::NotReady(health),
    }
}
