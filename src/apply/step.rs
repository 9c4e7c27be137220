//! Takes one object from its dependencies, through its write, to a result.
//!
//! The schedule starts a step once all that it needs is written. The step then awaits what only the cluster can tell,
//! and meanwhile tells the schedule by [`Signal`]s how much it still holds back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep, sleep_until};

use super::context::{Context, Done};
use super::crd::CrdWrite;
use super::object::{Applied, Failed};
use super::schedule::Hold;
use super::writer::Writer;
use super::{admission, prefetch};
use crate::client::{Failure, Reason, Resource, RetryPolicy};
use crate::deletion::{delete_object, remove_unwanted};
use crate::error::Problem;
use crate::health;
use crate::id::ObjectId;
use crate::kinds::{ADMISSION, API_SERVICE, CRD, JOB, runs_to_completion};
use crate::manifest::{Replace, Role};
use crate::ownership::OurManager;
use crate::plan::{DependencyKind, Step, StepId};
use crate::report::{ObjectResult, Outcome};
use crate::sync::lock;

/// A step that has retried for this long lets later tiers pass. A shorter failure leaves the order as it is.
const KEEP_PLACE: Duration = Duration::from_secs(3);
/// The server gives no sign of when a changed CRD schema or APIService takes effect, so their objects wait this long.
const ROUTING_DELAY: Duration = Duration::from_millis(750);
/// Long enough to see that a dependency is already ready. After this, the step stops holding back webhooks.
const FIRST_LOOK: Duration = Duration::from_millis(300);

/// What a running step tells the schedule.
pub(super) enum Signal {
    Holds(StepId, Hold),
    /// The webhook of this name cannot be called.
    BlockedBy(String),
}

pub(super) async fn run(context: &Context<'_>, index: StepId, signals: UnboundedSender<Signal>) -> ObjectResult {
    let step = &context.plan.steps[index];
    // The driver's receiver outlives every step.
    let signal = |signal| drop(signals.send(signal));
    let hold = |hold| signal(Signal::Holds(index, hold));
    let result = |id, outcome| ObjectResult::new(id, Some(&step.manifest.source), outcome);

    if context.writes()
        && let Err(problem) = Box::pin(await_turn(context, step, hold)).await
    {
        return result(step.id.clone(), Outcome::Skipped).because(problem);
    }
    if step.role == Role::Absent {
        hold(Hold::LaterTiers);
        return Box::pin(remove(context, step)).await;
    }
    let (mut blocked_by, mut first_attempt) = (None, Some(context.first_attempts.clone()));
    let mut before_retry = |failure: &Failure, elapsed| {
        first_attempt.take();
        hold(hold_for(failure, elapsed));
        let webhook = if let Reason::Backend(webhook) = &failure.reason { webhook.clone() } else { None };
        if let Some(name) = &webhook
            && blocked_by != webhook
        {
            signal(Signal::BlockedBy(name.clone()));
        }
        blocked_by = webhook;
    };
    let failed = |failure: Failure| (Outcome::Failed, failure.into());
    let written = async {
        if context.writes() && step.manifest.directives.replace != Replace::Never && !context.halt.is_cancelled() {
            Box::pin(make_way(context, step)).await.map_err(failed)?;
        }
        let crd = CrdWrite::begin(context, index).map_err(failed)?;
        let listed = prefetch::take(context, index).await;
        let applied = Writer::new(context, step, &mut before_retry).write(listed).await?;
        if let Some(crd) = crd {
            hold(Hold::LaterTiers);
            Box::pin(crd.await_served(&applied.written, applied.outcome)).await.map_err(failed)?;
        }
        Ok(applied)
    };
    match written.await {
        Ok(Applied { id, outcome, resource, written, caveat, diff, .. }) => {
            context.record(index, Done { id: id.clone(), outcome, at: Instant::now(), resource, written });
            // A dry run deletes nothing, so the server has compared the manifest with the object that would go.
            if !context.writes() && is_always_replaced(step) && outcome != Outcome::Created {
                let cause = Some("it is deleted, and created again".to_owned());
                return ObjectResult { cause, diff, ..result(id, Outcome::Created) };
            }
            ObjectResult { cause: caveat, diff, ..result(id, outcome) }
        }
        Err((outcome, Failed { failure, diff, .. })) => {
            let mut failure = admission::with_backend_problem(context, blocked_by.as_deref(), failure);
            let patches = step.manifest.patched_at.iter().chain(step.later_patches.iter().map(|patch| &patch.source));
            failure.message.extend(patches.map(|source| format!("; it has the patch at {source}")));
            let result = ObjectResult { diff, ..result(step.id.clone(), outcome) };
            if outcome == Outcome::Failed {
                result.failed(failure.kind(), failure.into())
            } else {
                result.because(failure.into())
            }
        }
    }
}

/// For a step whose object must not exist. It is never `Done`, since no object is left to wait for.
pub(super) async fn remove(context: &Context<'_>, step: &Step) -> ObjectResult {
    let Context { cluster, plan, options, mode, .. } = *context;
    match remove_unwanted(cluster, (plan, step), options, context.set.map(|set| set.id.as_str()), mode).await {
        Ok(result) => {
            if result.outcome == Outcome::Deleted {
                context.note_write(Instant::now());
            }
            result
        }
        Err(failure) => ObjectResult::new(step.id.clone(), Some(&step.manifest.source), Outcome::Failed)
            .failed(failure.kind(), failure.into()),
    }
}

fn is_always_replaced(step: &Step) -> bool {
    step.manifest.directives.replace == Replace::Always && !step.role.creates_only()
}

/// Deletes the object that the step replaces. One that must stay is updated in place, unless it has to run again.
async fn make_way(context: &Context<'_>, step: &Step) -> Result<(), Failure> {
    let deleted =
        delete(context, step, !is_always_replaced(step), is_always_replaced(step) && runs_to_completion(&step.id));
    deleted
        .await
        .map_err(|failure| Failure { message: format!("it cannot be replaced: {}", failure.message), ..failure })
}

/// Deletes the object of a step that has done its work.
pub(super) async fn clean_up(context: &Context<'_>, step: &Step) -> Result<(), Problem> {
    delete(context, step, false, false).await.map_err(|failure| {
        step.locate(Failure { message: format!("it cannot be deleted: {}", failure.message), ..failure }.into())
    })
}

/// If a guard or RBAC says that the object is not ours to delete, that is only a warning unless it `must_go`.
async fn delete(context: &Context<'_>, step: &Step, only_if_failed: bool, must_go: bool) -> Result<(), Failure> {
    let us = OurManager { adopt_from: &context.options.adopt_from, ..OurManager::new(&context.options.field_manager) };
    match delete_object(context.cluster, us, context.set.map(|set| set.id.as_str()), step, only_if_failed).await {
        Ok(uid) => lock(&context.deleted).extend(uid),
        Err(failure) if !must_go && matches!(failure.reason, Reason::OtherSet | Reason::Denied) => {
            let cause = format!("{} is not deleted: {}", step.id, failure.message);
            context.cluster.run().warn(Problem { remedy: failure.remedy, ..Problem::new(cause) });
        }
        Err(failure) => return Err(failure),
    }
    Ok(())
}

/// Waits for all that the schedule cannot see: the readiness of dependencies, and the server's own caches.
async fn await_turn(context: &Context<'_>, step: &Step, hold: impl Fn(Hold)) -> Result<(), Problem> {
    if !step.depends_on.is_empty() {
        hold(Hold::Interceptors);
        let step_aside = async {
            sleep(FIRST_LOOK).await;
            hold(Hold::Nothing);
            context.halt.cancelled().await;
        };
        tokio::select! {
            ready = await_dependencies(context, step) => ready?,
            () = step_aside => return Err(Failure::halted().into()),
        }
        hold(Hold::Interceptors);
    }
    if let Some(changed) = last_routing_change(context, step) {
        let _ = context.cluster.run().until_stopped(sleep_until(changed + ROUTING_DELAY)).await;
    }
    if step.id.is(JOB) {
        // A Job with a TTL of zero can come and go before a later watch starts.
        context.cache.follow_early(&Arc::new(Resource::of::<Job>()), &step.id).await;
    }
    Ok(())
}

async fn await_dependencies(context: &Context<'_>, step: &Step) -> Result<(), Problem> {
    let steps = &context.plan.steps;
    let declared = step.needs.iter().filter(|&&(_, link)| link == DependencyKind::Declared);
    let mut awaited: Vec<StepId> = declared.map(|&(need, _)| need).collect();
    let inside: HashSet<&ObjectId> = awaited.iter().map(|&need| &steps[need].id).collect();
    let outside: Vec<&ObjectId> = step.depends_on.iter().filter(|id| !inside.contains(id)).collect();

    // Admission never applies to its own configuration.
    let is_guard = |id: &ObjectId| id.kind.group == ADMISSION && step.id.kind.group != ADMISSION;
    let mut guards: Vec<StepId> = step.needs().filter(|&need| is_guard(&steps[need].id)).collect();
    for guard in guards.clone() {
        // An unchanged binding is in force with its old policy until the changed policy is loaded.
        guards.extend(steps[guard].needs().filter(|&need| is_guard(&steps[need].id)));
        if admission::fails_open(&steps[guard]) {
            awaited.extend(steps[guard].needs());
        }
    }

    let subjects = awaited.into_iter().filter_map(|need| context.subject(need)).collect();
    health::await_dependencies(&context.cache, subjects, &outside, &context.options.waiting).await?;
    admission::await_loaded(context, &guards).await;
    admission::await_ca_bundles(context, &guards, None).await.map_err(|(guard, failure)| Failure {
        message: format!("it depends on {}: {}", steps[guard].id, failure.message),
        ..failure
    })?;
    for id in outside {
        if is_guard(id) {
            admission::await_loaded_outside(context, id).await;
        }
    }
    Ok(())
}

/// When this run last changed a CRD or an APIService that the step needs.
fn last_routing_change(context: &Context<'_>, step: &Step) -> Option<Instant> {
    let changed_at = |need: StepId| {
        let done = context.done(need)?;
        match (context.plan.steps[need].id.kind.pair(), done.outcome) {
            (CRD, Outcome::Configured) | (API_SERVICE, Outcome::Created | Outcome::Configured) => Some(done.at),
            _ => None,
        }
    };
    step.needs().filter_map(changed_at).max()
}

/// What a step holds back while it retries a failure.
fn hold_for(failure: &Failure, elapsed: Duration) -> Hold {
    match (&failure.reason, failure.retry) {
        // These failures hit every object alike, so starting more steps would only add to the load.
        (Reason::Unreachable | Reason::Throttled(_), _) => Hold::Slot,
        // A later tier may hold the webhook's backend, or whatever is missing.
        (Reason::Backend(_), _) => Hold::Interceptors,
        (_, RetryPolicy::UntilMissingTimeout) => Hold::Nothing,
        (_, RetryPolicy::Briefly) => Hold::LaterTiers,
        _ if elapsed < KEEP_PLACE => Hold::Slot,
        // Otherwise a webhook with no running pods could reject the retry.
        _ => Hold::Interceptors,
    }
}
