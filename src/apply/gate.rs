//! Ends a phase that is written: awaits its steps, carries out its operations, and waits for what later phases rely on.
//!
//! A gate that fails makes the schedule skip all phases after it.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::admission;
use super::context::Context;
use super::crd::{self, Milestone};
use super::drive::Driver;
use crate::error::Problem;
use crate::health::{self, Subject};
use crate::id::ObjectId;
use crate::kinds::CRD;
use crate::plan::{Op, PhaseGate, PhaseId, Plan, StageId, Step, StepId};
use crate::report::{Health, ObjectHealth, Report};
use crate::sync::lock;

/// Whoever brackets the writes of stages, as a transaction does.
pub(crate) trait Brackets: Sync {
    /// `written` are the objects of the stage that are done. A new plan takes the place of the rest of the stage, and
    /// opens it again. `has_written` tells whether this run has changed anything yet.
    fn open<'a>(&'a self, stage: usize, written: Vec<&'a ObjectId>, has_written: bool) -> Opening<'a>;
    fn close(&self, stage: usize, has_written: bool) -> BoxFuture<'_, Result<(), Vec<Problem>>>;
    /// Whether opening a stage may do, or has done, more than read.
    fn may_write_or_wait(&self) -> bool;
}

pub(crate) type Opening<'a> = BoxFuture<'a, Result<Option<Plan>, Vec<Problem>>>;

pub(super) enum GateResult {
    NotAwaited,
    Ready(Vec<ObjectHealth>),
    NotReady(Vec<ObjectHealth>),
    /// The rest of the stage was carried out under a new plan.
    Replanned(Box<Report>),
}

pub(super) async fn pass(context: &Context<'_>, phase: PhaseId) -> GateResult {
    let (plan, stage) = (context.plan, context.plan.phases[phase].stage);
    let own = if context.is_replanned(stage) { GateResult::NotAwaited } else { end(context, phase).await };
    match (plan.phases[phase].gate, &own) {
        (_, GateResult::NotReady(_) | GateResult::Replanned(_)) => own,
        _ if !context.writes() => GateResult::NotAwaited,
        (PhaseGate::Stage, _) => await_usable(context, stage).await,
        // The wait at the end of the run covers these objects too, but cannot tell each stage's time.
        (PhaseGate::Last, _) if context.options.wait && !plan.stages.is_empty() => {
            await_ready(context, context.subjects(Some(stage))).await
        }
        _ if plan.last_phase_of_stage(phase) == phase => GateResult::NotAwaited,
        _ => own,
    }
}

async fn end(context: &Context<'_>, id: PhaseId) -> GateResult {
    let phase = &context.plan.phases[id];
    let steps = context.steps_by_stage[phase.stage].iter().copied();
    let is_awaited = |step: &Step| step.phase == id && step.is_awaited && context.writes();
    let awaited = steps.clone().filter(|&step| is_awaited(&context.plan.steps[step]));
    let subjects: Vec<_> = awaited.filter_map(|step| context.subject(step)).collect();
    if subjects.is_empty() && phase.on_success.is_empty() {
        return GateResult::NotAwaited;
    }
    let result = if subjects.is_empty() { GateResult::NotAwaited } else { await_ready(context, subjects).await };
    if context.halt.is_cancelled() {
        return GateResult::NotReady(Vec::new());
    }
    for &op in if matches!(result, GateResult::NotReady(_)) { &phase.on_failure } else { &phase.on_success } {
        let done = match (op, context.brackets) {
            // After the deadline the step's own failure is the news.
            (Op::Delete(step), _) if context.writes() && context.cluster.run().stop().is_none() => {
                super::step::clean_up(context, &context.plan.steps[step]).await.map_err(|problem| vec![problem])
            }
            (Op::Open, Some(brackets)) => {
                let written = steps.clone().filter_map(|step| Some(&context.done(step)?.id)).collect();
                match brackets.open(phase.stage.index(), written, context.has_written()).await {
                    Ok(Some(plan)) => return run_instead(context, phase.stage, plan).await,
                    opened => opened.map(drop),
                }
            }
            (Op::Close, Some(brackets)) => brackets.close(phase.stage.index(), context.has_written()).await,
            _ => Ok(()),
        };
        if let Err(problems) = done {
            lock(&context.problems).extend(problems);
            return if let GateResult::NotReady(_) = result { result } else { GateResult::NotReady(Vec::new()) };
        }
    }
    result
}

/// The new plan runs beside the other stages, as the work of one gate, and so waits for none of them.
fn run_instead<'a>(context: &'a Context<'_>, stage: StageId, mut plan: Plan) -> BoxFuture<'a, GateResult> {
    async move {
        super::generate_names(context.cluster, &mut plan);
        let inner = context.for_part(&plan);
        let mut report = Driver::new(&inner).without_stage_events().run().await;
        report.problems.extend(crd::conclude(&inner).await);
        context.absorb(stage, &inner);
        GateResult::Replanned(report.into())
    }
    .boxed()
}

/// Waits until a stage's objects are ready, their CRDs are in discovery, and their webhooks and policies are in force.
async fn await_usable(context: &Context<'_>, stage: StageId) -> GateResult {
    let steps = &context.steps_by_stage[stage];
    let crds = steps.iter().copied().filter(|&index| context.plan.steps[index].provides(CRD));
    let listings = join_all(crds.map(|index| crd::await_listed(context, index)).collect::<Vec<_>>());
    let (gate_result, listings, ()) = tokio::join!(
        await_ready(context, context.subjects(Some(stage))),
        listings,
        admission::await_loaded(context, steps)
    );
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
        value: None,
    });
    GateResult::NotReady(health)
}

async fn await_ready(context: &Context<'_>, subjects: Vec<Subject>) -> GateResult {
    let wait = health::await_ready(&context.cache, subjects, &[], &context.options.waiting);
    match context.halt.run_until_cancelled(wait).await {
        None => GateResult::NotAwaited,
        Some(health) if health.iter().all(|entry| entry.health.passes()) => GateResult::Ready(health),
        Some(health) => GateResult::NotReady(health),
    }
}
