//! Waits until the webhooks and admission policies that other objects rely on are in force.
//!
//! The server enforces a configuration some time after it has stored it, and gives no sign when. For a validating
//! policy, `policy_probe` can prove it. Otherwise this waits until the server's cache has the change, and then for as
//! long as the server takes to load it. A webhook that fails open must also have its CA, or objects would pass it.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::Instant;

use super::context::{Context, Done};
use super::policy_probe;
use crate::client::{Failure, Reason, Request, Resource};
use crate::error::Problem;
use crate::health::{self, Projection, Subject, View, WatchError, Written};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::ADMISSION;
use crate::manifest::is_blank_ca_bundle;
use crate::plan::{StageId, Step, StepId, service_of_webhook, workloads_behind};
use crate::report::Outcome;
use crate::resolve;
use crate::run::QUIET_WAIT;
use crate::sync::lock;

/// Admission learns of a change by a watch on the server's own cache, and gives no sign when that watch has delivered.
const WATCH_DELIVERY: Duration = Duration::from_millis(750);
/// The server recompiles its admission policies once a second.
const POLICY_RELOAD: Duration = Duration::from_secs(1);
/// A timestamp is cut to whole seconds, and the write that it marks may itself have been slow.
const TIMESTAMP_MARGIN: Duration = Duration::from_secs(3);
/// An object that someone else wrote this recently is treated like one that this run wrote.
const RECENT: Duration = Duration::from_secs(10);

/// Waits until the server has loaded these steps' objects. One that has long been as it is costs nothing.
pub(super) async fn await_loaded(context: &Context<'_>, steps: &[StepId]) {
    let mut waits = Vec::new();
    for &index in steps {
        if let (Some(loaded), Some(done)) = (context.loaded.get(&index), context.done(index)) {
            waits.push(loaded.get_or_init(move || await_step(context, &context.plan.steps[index].id, done)));
        }
    }
    join_all(waits).await;
}

/// An object that this run found unchanged may have been written a moment ago, by a run that was killed or that is
/// still going. The wait for that only reads, unless such a run has left its probe.
async fn await_step(context: &Context<'_>, id: &ObjectId, done: &Done) {
    if done.outcome != Outcome::Unchanged || policy_probe::remove_leftovers(context).await {
        return await_change(context, &done.resource, id, done.at).await;
    }
    let left = (loading_time(id) + TIMESTAMP_MARGIN).saturating_sub(age(context, &done.written));
    if !left.is_zero() {
        await_cache_and_pause(context, &done.resource, id, left.min(loading_time(id))).await;
    }
}

/// The same for a dependency outside the input.
pub(super) async fn await_loaded_outside(context: &Context<'_>, id: &ObjectId) {
    let Ok(Some(resource)) = context.cluster.mapper().preferred(&id.kind).await else { return };
    let Ok(Some(live)) = context.cluster.get_live(&resource, id).await else { return };
    if age(context, &Written::of(&live.body).after_changes_in(Some(&live))) < RECENT {
        await_change(context, &resource, id, Instant::now()).await;
    }
}

/// The time since anyone changed the object. It goes by the server's clock, since a new machine's may be far off.
fn age(context: &Context<'_>, written: &Written) -> Duration {
    let age = written.modified.map(|modified| context.cluster.server_time().duration_since(modified));
    age.and_then(|age| Duration::try_from(age).ok()).unwrap_or_default()
}

async fn await_change(context: &Context<'_>, resource: &Resource, id: &ObjectId, written_at: Instant) {
    if !policy_probe::covers(id) || !policy_probe::proves_loaded(context, written_at).await {
        await_cache_and_pause(context, resource, id, loading_time(id)).await;
    }
}

/// How long after its cache has a change the server enforces it.
fn loading_time(id: &ObjectId) -> Duration {
    if id.kind.kind.ends_with("WebhookConfiguration") { WATCH_DELIVERY } else { WATCH_DELIVERY + POLICY_RELOAD }
}

/// A failure here is not reported. Either the run has stopped, or the pause alone has to do.
async fn await_cache_and_pause(context: &Context<'_>, resource: &Resource, id: &ObjectId, pause: Duration) {
    let _ = context.cluster.retrying(id.to_string(), || await_cached(context, resource, id)).await;
    let _ = context.cluster.pause(pause).await;
}

/// A read that names a resourceVersion is answered from the server's cache, and only once the cache has caught up.
async fn await_cached(context: &Context<'_>, resource: &Resource, id: &ObjectId) -> Result<(), Failure> {
    let read = || Request::get(resource.object_path(id)).metadata_only();
    let stored = context.cluster.send(read()).await?.object()?;
    context.cluster.send(read().with("resourceVersion", stored["metadata"]["resourceVersion"].text())).await?;
    Ok(())
}

/// Whether a step has a webhook with `failurePolicy: Ignore`. Any other webhook that is unreachable rejects the
/// request then, and the request is retried.
pub(super) fn fails_open(step: &Step) -> bool {
    step.id.kind.group == ADMISSION && fail_open_webhooks(&step.manifest.body()).next().is_some()
}

fn fail_open_webhooks(configuration: &Value) -> impl Iterator<Item = &Value> {
    configuration["webhooks"].items().iter().filter(|webhook| webhook["failurePolicy"] == "Ignore")
}

/// Waits until the fail-open webhooks among these steps have had their CA injected, since no call succeeds before.
/// At the gate of a stage, only the webhooks whose CA is due by then count. Fails with the step whose CA did not come.
pub(super) async fn await_ca_bundles(
    context: &Context<'_>,
    steps: &[StepId],
    gate: Option<StageId>,
) -> Result<(), (StepId, Failure)> {
    for &index in steps {
        let (step, Some(done)) = (&context.plan.steps[index], context.done(index)) else { continue };
        let lacks_ca = |configuration: &Value| {
            fail_open_webhooks(configuration).any(|webhook| {
                let client = &webhook["clientConfig"];
                client["service"].is_object()
                    && is_blank_ca_bundle(&client["caBundle"])
                    && gate.is_none_or(|stage| is_ca_due(context, step, webhook, stage))
            })
        };
        let is_awaited = step.id.kind.group == ADMISSION && !step.manifest.directives.readiness.skip_wait;
        if is_awaited && lacks_ca(&step.manifest.body()) {
            await_ca_bundle(context, &step.id, done, lacks_ca).await.map_err(|failure| (index, failure))?;
        }
    }
    Ok(())
}

/// A webhook's own server often injects its CA, as Istio's does. So if the webhook's Service comes in a later stage,
/// the CA is awaited at the end of that stage.
fn is_ca_due(context: &Context<'_>, configuration: &Step, webhook: &Value, stage: StageId) -> bool {
    let (plan, service) = (context.plan, service_of_webhook(webhook));
    match plan.steps.iter().find(|step| step.id == service) {
        Some(service) if configuration.stages().any(|own| plan.stage_follows(service.stage, own)) => {
            service.stage == stage
        }
        _ => configuration.stages().any(|own| own == stage),
    }
}

async fn await_ca_bundle(
    context: &Context<'_>,
    id: &ObjectId,
    done: &Done,
    lacks_ca: impl Fn(&Value) -> bool,
) -> Result<(), Failure> {
    const LACK: &str = "a webhook with failurePolicy Ignore has no caBundle, so objects would pass it";
    let lack = |reason, message| {
        Failure::new(reason, message).remedy("apply whatever injects its CA in the same stage or earlier")
    };
    let (run, started) = (context.cluster.run(), Instant::now());
    let mut view = View::new(&context.cache, &context.options.waiting);
    let version = loop {
        let snapshot = view.object(&done.resource, id, Projection::Digest);
        if let Some(WatchError::GivenUp(failure)) = snapshot.error {
            return Err(failure);
        }
        if snapshot.has_reached(&done.written) {
            match snapshot.items.first() {
                None => return Err(Failure::new(Reason::NotFound, "it was deleted after it was applied")),
                Some(live) if !lacks_ca(live) => break live["metadata"]["resourceVersion"].text().to_owned(),
                Some(_) if started.elapsed() >= run.missing_timeout() => {
                    return Err(lack(
                        Reason::Missing,
                        format!("{LACK} (waited {:?}: --missing-timeout)", run.missing_timeout()),
                    ));
                }
                Some(_) => {}
            }
        }
        if started.elapsed() >= QUIET_WAIT {
            run.waiting(LACK, || format!("waiting for {id}: {LACK}"));
        }
        view.changed().await.map_err(|stop| lack(Reason::Stopped(stop), format!("{stop}: {LACK}")))?;
    };
    view.hand_over();
    if version != done.written.resource_version {
        await_change(context, &done.resource, id, Instant::now()).await;
    }
    Ok(())
}

/// Follows the input's workloads behind a webhook that cannot be called, since their failure is the write's real cause.
pub(super) async fn diagnose_backend(context: &Context<'_>, webhook: String) {
    let mut subjects = Vec::new();
    for index in workloads_behind(&context.plan.steps, &webhook) {
        let step = &context.plan.steps[index];
        if let Ok(resource) = resolve::resource(context.cluster, context.plan, step).await {
            subjects.push(Subject::of(step.id.clone(), resource, Some(&step.manifest)));
        }
    }
    let note = |unready: Option<(String, bool)>| {
        let mut problems = lock(&context.backend_problems);
        let Some((workload, is_stuck)) = unready else {
            problems.remove(&webhook);
            return;
        };
        let problem = Problem::new(format!("behind the webhook is {workload}"));
        problems.insert(webhook.clone(), if is_stuck { problem.remedy("repair that workload") } else { problem });
    };
    health::diagnose_until_ready(&context.cache, &subjects, &context.options.waiting, note).await;
}

/// Adds what is wrong behind the webhook that blocked a write's last attempt.
pub(super) fn with_backend_problem(context: &Context<'_>, webhook: Option<&str>, failure: Failure) -> Failure {
    let problems = lock(&context.backend_problems);
    match (webhook.and_then(|name| problems.get(name)), &failure.reason) {
        (Some(problem), Reason::Stopped(_) | Reason::Backend(_)) => Failure {
            message: format!("{}; {}", failure.message, problem.cause),
            remedy: problem.remedy.clone().or(failure.remedy),
            ..failure
        },
        _ => failure,
    }
}
