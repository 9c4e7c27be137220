//! Replaces an object whose immutable fields changed, without ever losing it to a creation that was bound to fail.

use serde_json::Value;

use super::addresses;
use super::desired::Role;
use super::rewrite;
use super::target::{Sent, Target, listed};
use crate::applyset::dependents_of;
use crate::client::{Failure, Reason, Request, RetryPolicy};
use crate::error::Problem;
use crate::id::ObjectId;
use crate::json::Json;
use crate::ownership::managed_fields::entries;

/// A refusal is about an immutable field, however it is worded, if the same manifest could be created. Returns it as
/// such, or fails with what else is wrong.
pub(super) async fn confirm_immutable(target: &Target<'_>, live: &Value, refusal: Failure) -> Result<Failure, Failure> {
    if refusal.reason == Reason::Immutable {
        return Ok(refusal);
    }
    if target.desired.role == Role::Patch {
        return Err(refusal);
    }
    match trial_creation(target, live).await {
        Ok(()) => {}
        Err(failure) if failure.retry == RetryPolicy::UntilDeadline => return Err(failure),
        Err(_) => return Err(refusal),
    }
    // The refusal may have come from a schema that the server has replaced since.
    match rewrite::rehearse(target, live, &[]).await {
        Ok(_) => Err(refusal.reclassified(Reason::Outdated)),
        Err(again) if matches!(again.reason, Reason::Invalid | Reason::Immutable) => {
            Ok(refusal.reclassified(Reason::Immutable))
        }
        Err(other) => Err(other),
    }
}

/// Succeeds only if the replacement would be accepted. An update's errors can hide a creation's.
pub(super) async fn check(target: &Target<'_>, live: &Value) -> Result<(), Failure> {
    trial_creation(target, live).await?;
    addresses::check_free(target, live).await?;
    let id = &target.desired.id;
    let owned: Vec<_> =
        dependents_of(target.writer.cluster, id, live.uid()).await.iter().map(ObjectId::to_string).collect();
    if !owned.is_empty() {
        target.warn(Problem::new(format!("recreating it also deletes what it owns: {}", listed(&owned))));
    }
    Ok(())
}

async fn trial_creation(target: &Target<'_>, live: &Value) -> Result<(), Failure> {
    match target.dry_run(target.create(&addresses::without_held(&target.desired, live))).await {
        // The server checks the name last, so AlreadyExists means that the manifest is valid.
        Err(failure) if failure.reason != Reason::AlreadyExists => Err(failure),
        _ => Ok(()),
    }
}

/// Deletes the object, and always returns a failure to end the attempt. The next attempt waits until it is gone.
pub(super) async fn delete(target: &Target<'_>, live: &Value) -> Failure {
    // The checks took time. A new status does not matter, but a keep mark or another tool's takeover does.
    let now = match target.writer.cluster.get(&target.resource, &target.desired.id).await {
        Ok(Some(now)) if standing(&now) == standing(live) => now,
        Ok(_) => return Failure::new(Reason::Outdated, "it changed while its replacement was being checked"),
        Err(failure) => return failure,
    };
    let version = now["metadata"]["resourceVersion"].text();
    match target.write(Request::delete_version(&target.resource, &target.desired.id, now.uid(), version)).await {
        Err(failure) if !failure.is_ambiguous() && !matches!(failure.reason, Reason::Stopped(_)) => failure,
        _ => {
            target.trail.raise(Sent::Deleted);
            Failure::new(Reason::Outdated, "it is not created yet")
        }
    }
}

/// All that the decision to recreate an object rests on.
fn standing(object: &Value) -> ([&Value; 4], Vec<&str>) {
    let metadata = &object["metadata"];
    let managers = entries(object).filter(|entry| entry.subresource.is_none()).map(|entry| entry.manager);
    ([&metadata["uid"], &metadata["generation"], &metadata["labels"], &metadata["annotations"]], managers.collect())
}
