//! Makes the changes that server-side apply cannot make by itself: adopting, removing a leftover, mending a stale
//! entry of `managedFields`, and listing one port twice.
//!
//! Values and ownership change together, in a merge patch that holds only if the object is as it was read. So a refusal
//! leaves both as they were. That patch is always sent as a dry run first, and `--dry-run` stops there. A second patch
//! and an apply then move the changed fields into our Apply entry.

use serde_json::{Value, json};

use super::api::{ObjectApi, Verb, WriteRequest};
use super::desired::Desired;
use super::dry_run::refuse_conflicts;
use super::write::{ObjectWrite, Sent};
use crate::apply::options::RunMode;
use crate::client::failure::{ConflictingManager, Refusal};
use crate::client::{Detail, Failure, Reason};
use crate::diff::without_server_fields;
use crate::error::{Problem, listed};
use crate::id::split_api_version;
use crate::json::Json;
use crate::manifest::directives::OnConflict;
use crate::ownership::marks::{remaining_record, without_tool_marks};
use crate::ownership::own_updates;
use crate::ownership::{is_person, is_tool};
use crate::ssa::adoption::Adoption;
use crate::ssa::normalize::split_repeated_ports;
use crate::ssa::{FieldPath, Live, ManagedFields, leftovers, merge};

/// A patch that the server has accepted in a dry run.
pub(super) struct CheckedPatch {
    /// The object as it is sent.
    merged: Value,
    /// The object as the server would store it.
    after: Live,
    /// Our entry of `managedFields`, as an apply would write it.
    applied_entry: Option<ManagedFields>,
    warnings: Vec<Problem>,
    notice: Option<Problem>,
}

/// Returns the object as it ends. If the run is killed halfway, the next one adopts what this one wrote.
/// `in_the_way` are fields that are known to have to go.
pub(super) async fn merge_patch(
    write: &mut ObjectWrite<'_, impl ObjectApi>,
    live: &Live,
    in_the_way: &[FieldPath],
) -> Result<Live, Failure> {
    let desired = write.desired.clone();
    let checked = dry_run_patch(write.api, &desired, live, in_the_way).await?;
    if write.settings.mode != RunMode::Apply {
        emit_warnings(write, &checked);
        return Ok(checked.after);
    }
    let patched = write.send(WriteRequest::new(Verb::MergePatch, &patch_to(live, &checked.merged))).await?.object;
    if without_server_fields(&desired.resource, &live.body) != without_server_fields(&desired.resource, &patched.body) {
        write.note(Sent::Changed);
    }
    emit_warnings(write, &checked);

    // The server has booked the changed fields as an update, and they belong in our apply's entry.
    let mut ownership = Adoption::of(&patched, desired.config(), &own_updates(&patched, &desired.manager));
    let mut must_rebook = ownership.is_due();
    if desired.has_repeated_ports()
        && let Some(entry) = checked.applied_entry
    {
        ownership.entries.retain(|other| other.manager != desired.manager || !other.subresource.is_empty());
        ownership.entries.push(entry);
        must_rebook = true;
    }
    if must_rebook {
        write
            .send(WriteRequest::new(Verb::MergePatch, &set_owners(&patched, &ownership.entries)).metadata_only())
            .await?;
    }
    if desired.has_repeated_ports() { Ok(patched) } else { Ok(write.apply(Detail::Whole).await?.object) }
}

fn emit_warnings(write: &mut ObjectWrite<'_, impl ObjectApi>, checked: &CheckedPatch) {
    checked.warnings.iter().for_each(|warning| write.api.warn(warning.clone()));
    write.state.notices.extend(checked.notice.clone());
}

/// The patch has the resourceVersion of `live` as its precondition.
pub(super) fn patch_to(live: &Live, wanted: &Value) -> Value {
    let mut patch = merge::patch_between(&live.body, wanted);
    patch["metadata"]["resourceVersion"] = live.resource_version().into();
    patch
}

/// The patch that replaces the `managedFields` of `live`, and changes no value.
pub(super) fn set_owners(live: &Live, entries: &[ManagedFields]) -> Value {
    json!({ "metadata": { "resourceVersion": live.resource_version(), "managedFields": entries } })
}

pub(super) async fn dry_run_patch(
    api: &mut impl ObjectApi,
    desired: &Desired,
    live: &Live,
    in_the_way: &[FieldPath],
) -> Result<CheckedPatch, Failure> {
    let mut ownership = desired.adoption(live);
    let applied = match dry_run_apply(api, desired, live).await {
        Ok(applied) => Some(applied),
        // Conflicts are checked before validation, so there are none. The patch may remove the refused field.
        Err(failure) if is_refused_content(&failure) => None,
        Err(failure) if failure.reason == Reason::StaleVersion || is_untracked(desired, live, &failure) => {
            refuse_conflicts(desired, live)?;
            mend_versions(api, desired, &mut ownership.entries).await?;
            None
        }
        Err(failure) => return Err(failure),
    };
    // The dry run's values are not used: they hold addresses that it only pretended to allocate.
    let mut merged = without(&merge::merged(desired.config(), live, &ownership, applied.as_ref()), in_the_way);
    if !ownership.entries.is_empty() {
        merged.set_metadata("managedFields", json!(ownership.entries));
    }

    let mut warnings = Vec::new();
    let after = match try_patch(api, desired, live, &merged).await {
        Err(refusal) if refusal.reason == Reason::Invalid => {
            let (blocking, after) = find_leftovers(api, desired, live, &merged, refusal).await?;
            for path in &blocking {
                warnings.extend(check_removal(desired, live, &merged, path)?);
            }
            merged = without(&merged, &blocking);
            after
        }
        result => result?,
    };
    warnings.extend(removal_warning(desired, live, &after.body, &ownership));
    let applied_entry = applied.and_then(|applied| applied.applied_by(&desired.manager).cloned());
    let is_adopted = ownership.from.iter().any(|manager| desired.adopt_from.contains(manager));
    let notice = remaining_record(&live.body, &desired.body).filter(|_| is_adopted);
    Ok(CheckedPatch { merged, after, applied_entry, warnings, notice })
}

fn is_refused_content(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::Invalid | Reason::Immutable | Reason::Rejected)
}

/// A dry-run apply that overrules only the managers that are being adopted from.
async fn dry_run_apply(api: &mut impl ObjectApi, desired: &Desired, live: &Live) -> Result<Live, Failure> {
    let without_repeats = split_repeated_ports(&desired.id.kind, &desired.body).map(|(body, _)| body);
    let body = without_repeats.as_ref().unwrap_or(&desired.body);
    let request = |force| WriteRequest::new(Verb::Apply { force }, body).dry_run();
    let is_adopted = |other: &ConflictingManager| desired.adopts_from(other, live);
    let answer = match api.send(desired, request(desired.is_forced())).await {
        Err(failure) if failure.reason == Reason::Conflict && failure.details.managers.iter().all(is_adopted) => {
            api.send(desired, request(true)).await
        }
        answer => answer,
    };
    Ok(answer?.object)
}

async fn try_patch(api: &mut impl ObjectApi, desired: &Desired, live: &Live, merged: &Value) -> Result<Live, Failure> {
    Ok(api.send(desired, WriteRequest::new(Verb::MergePatch, &patch_to(live, merged)).dry_run()).await?.object)
}

/// Before Kubernetes 1.29, the server cannot apply to an object that lists one port twice.
fn is_untracked(desired: &Desired, live: &Live, failure: &Failure) -> bool {
    failure.reason == Reason::Malformed && split_repeated_ports(&desired.id.kind, &live.body).is_some()
}

/// Gives the manifest's version to each entry whose own version is no longer served.
async fn mend_versions(
    api: &mut impl ObjectApi,
    desired: &Desired,
    entries: &mut Vec<ManagedFields>,
) -> Result<(), Failure> {
    for mut entry in std::mem::take(entries) {
        if !api.serves(split_api_version(&entry.api_version).1).await? {
            entry.api_version = desired.resource.api_version();
        }
        entry.add_to(entries);
    }
    Ok(())
}

/// Finds the fewest unnamed fields without which the server takes the object. Also returns what it would store.
async fn find_leftovers(
    api: &mut impl ObjectApi,
    desired: &Desired,
    live: &Live,
    merged: &Value,
    refusal: Failure,
) -> Result<(Vec<FieldPath>, Live), Failure> {
    let guesses = leftovers::suspects(merged, &desired.body, refusal.details.paths(Refusal::NotAllowed));
    for mut suspects in guesses {
        let Some(mut after) = accepted(api, desired, live, &without(merged, &suspects)).await? else { continue };
        // A default that came back as it was is not in the way.
        suspects.retain(|path| path.get(&after.body) != path.get(merged));
        for left_out in suspects.clone() {
            let fewer: Vec<_> = suspects.iter().filter(|&path| *path != left_out).cloned().collect();
            if !fewer.is_empty()
                && let Some(stored) = accepted(api, desired, live, &without(merged, &fewer)).await?
            {
                (suspects, after) = (fewer, stored);
            }
        }
        return Ok((suspects, after));
    }
    Err(refusal)
}

/// What the server would store, or None if it refuses that content.
async fn accepted(
    api: &mut impl ObjectApi,
    desired: &Desired,
    live: &Live,
    wanted: &Value,
) -> Result<Option<Live>, Failure> {
    match try_patch(api, desired, live, wanted).await {
        Err(failure) if is_refused_content(&failure) => Ok(None),
        result => result.map(Some),
    }
}

fn without(object: &Value, paths: &[FieldPath]) -> Value {
    let mut object = object.clone();
    for path in paths {
        path.remove_from(&mut object);
    }
    object
}

/// A defaulted field is removed silently, and a field that a controller injected is removed with a warning.
/// Removing a field that a person or another applier set is a conflict.
fn check_removal(desired: &Desired, live: &Live, merged: &Value, path: &FieldPath) -> Result<Option<Problem>, Failure> {
    let owners = desired.other_managers(live).filter(|entry| entry.fields.at(path, merged).is_some());
    let owners: Vec<_> = owners.map(|entry| entry.manager.as_str()).collect();
    if desired.on_conflict != OnConflict::Force
        && let Some(manager) = owners.iter().find(|manager| is_person(manager) || is_tool(manager))
    {
        let cause = format!("conflict: {path} is owned by {manager:?}, and the manifest is not valid beside it");
        return Err(Failure::new(Reason::Conflict, cause)
            .remedy("pass --force-conflicts to remove that field, or undo the change"));
    }
    let warning = |manager| {
        Problem::new(format!("{path}, which {manager:?} set, is removed: the manifest is not valid beside it"))
    };
    Ok(owners.first().map(warning))
}

fn removal_warning(desired: &Desired, live: &Live, after: &Value, ownership: &Adoption) -> Option<Problem> {
    let from: Vec<_> = ownership.from.iter().filter(|&manager| *manager != desired.manager).cloned().collect();
    let removed = ownership.ours.split(&[&desired.body]).1.lost(&without_tool_marks(&live.body), after);
    if from.is_empty() || removed.is_empty() {
        return None;
    }
    let cause = format!("adopting it from {} removes {}", from.join(" and "), listed(&removed));
    Some(Problem::new(cause).remedy("to keep a field, name it in the manifest"))
}
