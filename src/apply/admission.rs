//! Waits until the webhooks and admission policies that other objects rely on are in force.

use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::context::Context;
use super::policy_probe;
use crate::client::{Failure, Reason, Request, Resource};
use crate::cluster::Retry;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::ADMISSION;
use crate::manifest::is_blank_ca_bundle;
use crate::plan::Step;
use crate::report::Outcome;

/// Admission learns of a change by a watch on the server's own cache, and gives no sign when that watch has delivered.
const WATCH_DELIVERY: Duration = Duration::from_millis(750);
/// The server recompiles its admission policies once a second.
const POLICY_RELOAD: Duration = Duration::from_secs(1);
/// An object that someone else wrote this recently may not be in force yet. The margin allows for clocks that differ.
const RECENT: Duration = Duration::from_secs(10);

/// Waits until the server has loaded what this run changed among these steps. An unchanged step costs nothing.
pub(super) async fn await_loaded(context: &Context<'_>, steps: &[usize]) {
    let mut waits = Vec::new();
    for &index in steps {
        let (Some(loaded), Some(done)) = (context.loaded.get(&index), context.done(index)) else { continue };
        if done.outcome != Outcome::Unchanged {
            let id = &context.plan.steps[index].id;
            waits.push(loaded.get_or_init(|| await_change(context, &done.resource, id, done.at)));
        }
    }
    join_all(waits).await;
}

/// The same for a dependency outside the input, which someone else may have written a moment ago.
pub(super) async fn await_loaded_outside(context: &Context<'_>, id: &ObjectId) {
    let Ok(Some(resource)) = context.cluster.mapper().preferred(&id.kind).await else { return };
    let Ok(Some(live)) = context.cluster.get(&resource, id).await else { return };
    let metadata = &live["metadata"];
    let times = metadata["managedFields"].items().iter().map(|entry| &entry["time"]);
    let mut times = times.chain([&metadata["creationTimestamp"]]).filter_map(|time| time.text().parse().ok());
    if times.any(|time: Timestamp| Timestamp::now().duration_since(time).unsigned_abs() < RECENT) {
        await_change(context, &resource, id, Instant::now()).await;
    }
}

/// A failure here is not reported. Either the run has stopped, or the fixed pause replaces the cache check.
async fn await_change(context: &Context<'_>, resource: &Resource, id: &ObjectId, written_at: Instant) {
    let kind = id.kind.kind.as_str();
    if kind.starts_with("ValidatingAdmissionPolicy") && policy_probe::proves_loaded(context, written_at).await {
        return;
    }
    let _ = context.cluster.retrying(id.to_string(), || await_cached(context, resource, id)).await;
    let reload = if kind.ends_with("WebhookConfiguration") { Duration::ZERO } else { POLICY_RELOAD };
    let _ = context.cluster.pause(WATCH_DELIVERY + reload).await;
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

fn lacks_ca_bundle(configuration: &Value) -> bool {
    let mut clients = fail_open_webhooks(configuration).map(|webhook| &webhook["clientConfig"]);
    clients.any(|client| client["service"].is_object() && is_blank_ca_bundle(&client["caBundle"]))
}

/// Waits until the fail-open webhooks among these steps have had their CA injected, since no call succeeds before.
/// Fails with the step whose CA did not come.
pub(super) async fn await_ca_bundles(context: &Context<'_>, steps: &[usize]) -> Result<(), (usize, Failure)> {
    for &index in steps {
        let step = &context.plan.steps[index];
        let is_awaited = step.id.kind.group == ADMISSION && !step.manifest.directives.readiness.skip_wait;
        if let Some(done) = context.done(index).filter(|_| is_awaited && lacks_ca_bundle(&step.manifest.body())) {
            await_ca_bundle(context, &done.resource, &step.id).await.map_err(|failure| (index, failure))?;
        }
    }
    Ok(())
}

async fn await_ca_bundle(context: &Context<'_>, resource: &Resource, id: &ObjectId) -> Result<(), Failure> {
    let mut retry = Retry::new(context.cluster.run(), id.to_string());
    let mut has_waited = false;
    loop {
        let failure = match context.cluster.get(resource, id).await {
            Ok(Some(live)) if lacks_ca_bundle(&live) => Failure::new(
                Reason::Missing,
                "a webhook with failurePolicy Ignore has no caBundle, so objects would pass it",
            )
            .remedy("apply whatever injects its CA in the same stage or earlier"),
            Ok(_) => break,
            Err(failure) => failure,
        };
        retry.pause(failure).await?;
        has_waited = true;
    }
    if has_waited {
        await_change(context, resource, id, Instant::now()).await;
    }
    Ok(())
}
