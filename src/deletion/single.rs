//! Deletes one object in the midst of an apply: to make way for its replacement, because it has done its work, or
//! because it must not exist.

use serde_json::Value;

use super::guard::{Candidate, GuardFacts, KeepReason, Purpose, reason_to_keep};
use super::input::find_one;
use super::requests::{Deleted, Deleter};
use crate::apply::{ApplyOptions, RunMode};
use crate::client::{Failure, Reason};
use crate::cluster::Cluster;
use crate::diff;
use crate::error::Problem;
use crate::health::{self, Written};
use crate::json::Json;
use crate::ownership::OurManager;
use crate::ownership::marks::PART_OF;
use crate::plan::{Plan, Step};
use crate::report::{ObjectResult, Outcome};

/// Deletes the step's object if the guards allow that, and waits until it is gone. Returns its UID.
///
/// With `only_if_failed`, any other object stays. Otherwise the manifest itself has asked for the deletion, so a keep
/// mark has no say. `set_id` is the set that the run applies, whose members alone may go.
pub(crate) async fn delete_object(
    cluster: &Cluster,
    us: OurManager<'_>,
    set_id: Option<&str>,
    step: &Step,
    only_if_failed: bool,
) -> Result<Option<String>, Failure> {
    let Some(resource) = cluster.look_up(&step.id.kind).await? else { return Ok(None) };
    let live = cluster.read(&resource, &resource.scoped(&step.id)).await?.allowed()?;
    let Some(live) = live.filter(|live| !only_if_failed || has_failed(&live.body)) else { return Ok(None) };
    if set_id.zip(live.label(PART_OF)).is_some_and(|(own, its)| own != its) {
        return Err(
            Failure::new(Reason::OtherSet, "it belongs to another set").remedy("drop it from one of the inputs")
        );
    }
    let mut found = Candidate::of_step(step, resource, live, &us);
    if !only_if_failed && found.keep_mark.take().is_some() {
        // A second look at the object would see the mark again.
        found.live.meta.resource_version = None;
    }
    if let Some(reason) = reason_to_keep(&found, &GuardFacts::new(Purpose::Recreate)) {
        let remedy = match reason {
            KeepReason::Foreign(_) => "delete it with kubectl, or name its field manager with --adopt-from",
            _ => "delete it with kubectl, if it is to go",
        };
        return Err(Failure::new(Reason::OtherSet, reason.to_string()).remedy(remedy));
    }
    delete_and_wait(cluster, us, &found).await?;
    Ok(Some(found.live.uid().to_owned()))
}

/// Makes sure that the object of a `bootapply/absent` manifest does not exist. `set_id` is the set that the run applies.
pub(crate) async fn remove_unwanted(
    cluster: &Cluster,
    (plan, step): (&Plan, &Step),
    options: &ApplyOptions,
    set_id: Option<&str>,
    mode: RunMode,
) -> Result<ObjectResult, Failure> {
    let us = OurManager::new(&options.field_manager);
    loop {
        let Some(found) = find_one(cluster, plan, step, us).await? else {
            return Ok(ObjectResult::new(step.id.clone(), Some(&step.manifest.source), Outcome::Absent));
        };
        if options.create_only {
            return Ok(found.result(Outcome::Kept).because(Problem::new("--create-only changes nothing that exists")));
        }
        if set_id.is_some() && found.live.label(PART_OF) == set_id {
            let failure = Failure::new(Reason::Rejected, "it is a member of this run's set, so it is not deleted");
            return Err(failure.remedy("take it out of the input with this mark, and let --prune remove it"));
        }
        if let Some(reason) = reason_to_keep(&found, &GuardFacts::new(Purpose::Absent)) {
            let failure = Failure::new(Reason::Rejected, format!("it must not exist, but {reason}"));
            return Err(failure.remedy("delete it with kubectl if it is to go, or else drop bootapply/absent"));
        }
        if mode == RunMode::Apply && matches!(delete_and_wait(cluster, us, &found).await?, Deleted::Replaced) {
            continue;
        }
        let Candidate { id, resource, live, .. } = &found;
        let diff =
            mode.has_diffs().then(|| diff::unified(cluster.run().masker(), resource, id, Some(&live.body), None));
        return Ok(ObjectResult { diff, ..found.result(Outcome::Deleted) });
    }
}

async fn delete_and_wait(cluster: &Cluster, us: OurManager<'_>, found: &Candidate) -> Result<Deleted, Failure> {
    let deleted = Deleter { cluster, leases: &[], us }.delete(found, false).await?;
    if let Deleted::Terminating = deleted {
        let awaited = vec![(found.id.clone(), found.resource.clone(), Written::of(&found.live.body))];
        if let Some(remaining) = health::await_gone(cluster, awaited).await.pop() {
            let reason = cluster.run().stop().map_or(Reason::Terminating, Reason::Stopped);
            return Err(Failure::new(reason, format!("{} has not gone: {}", found.id, remaining.detail)));
        }
    }
    Ok(deleted)
}

/// For a Job or a Pod.
pub(crate) fn has_failed(object: &Value) -> bool {
    let is_true = |condition| object.condition(condition)["status"] == "True";
    object["status"]["phase"] == "Failed" || is_true("Failed") || is_true("FailureTarget")
}
