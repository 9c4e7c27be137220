//! Makes the changes that server-side apply cannot make by itself: adopting, removing a leftover, mending a stale
//! entry of `managedFields`, and listing one port twice.
//!
//! Values and ownership change together, in one merge patch that holds only if the object is as it was read. So a
//! refusal leaves both as they were. A dry run is the rehearsal of that patch, and so predicts it exactly.

use serde_json::{Value, json};

use super::decide::{has_repeated_ports, refuse_conflicts};
use super::desired::Desired;
use super::path::Path;
use super::target::{Sent, Target, listed};
use super::{leftovers, merge};
use crate::client::failure::{ConflictingManager, Refusal};
use crate::client::{Failure, Reason};
use crate::diff::without_server_fields;
use crate::error::Problem;
use crate::id::split_api_version;
use crate::json::Json;
use crate::kinds::LAST_APPLIED;
use crate::manifest::directives::OnConflict;
use crate::ownership::adoption::{Adoption, Applier, Scope};
use crate::ownership::field_set;
use crate::ownership::managed_fields::{applied_by, entries};
use crate::ownership::object::is_applier;
use crate::ports::split_repeated_ports;

/// A change that the server has accepted in a dry run.
pub(super) struct Rehearsal {
    /// The object as it is sent.
    merged: Value,
    /// The object as the server would store it.
    pub after: Value,
    /// Our entry of `managedFields`, as an apply would write it.
    applied_entry: Option<Value>,
    notices: Vec<Problem>,
    release_notice: Option<Problem>,
}

/// `in_the_way` are fields that are known to have to go.
pub(super) async fn rehearse(target: &Target<'_>, live: &Value, in_the_way: &[Path]) -> Result<Rehearsal, Failure> {
    let desired = &target.desired;
    let mut ownership = Adoption::of(live, desired.applier());
    let applied = match trial_apply(target, live).await {
        Ok(applied) => Some(applied),
        // Conflicts are checked before validation, so there are none. The rewrite may remove the refused field.
        Err(failure) if matches!(failure.reason, Reason::Invalid | Reason::Immutable | Reason::Rejected) => None,
        Err(failure) if failure.reason == Reason::StaleVersion || is_untracked(target, live, &failure) => {
            refuse_conflicts(desired, live)?;
            mend_versions(target, &mut ownership.entries).await?;
            None
        }
        Err(failure) => return Err(failure),
    };
    // The trial's values are not used: they hold addresses that a dry run only pretended to allocate.
    let mut merged = merge::merged(desired, live, &ownership, applied.as_ref());
    for path in in_the_way {
        path.remove_from(&mut merged);
    }
    if !ownership.entries.is_empty() {
        merged.set_metadata("managedFields", ownership.entries.clone().into());
    }

    let mut notices = Vec::new();
    let after = match trial_patch(target, live, &merged).await {
        Err(refusal) if refusal.reason == Reason::Invalid => {
            let (blocking, after) = find_leftovers(target, live, &merged, refusal).await?;
            for path in &blocking {
                notices.extend(check_removal(target, live, &merged, path)?);
            }
            merged = without(&merged, &blocking);
            after
        }
        result => result?,
    };
    notices.extend(removal_notice(desired, live, &after, &ownership));
    let applied_entry =
        applied.as_ref().and_then(|applied| applied_by(applied, &desired.manager)).map(|entry| json!(entry));
    Ok(Rehearsal { merged, after, applied_entry, notices, release_notice: release_notice(desired, live, &ownership) })
}

impl Rehearsal {
    pub(super) fn tell(&self, target: &Target<'_>) {
        self.notices.iter().for_each(|notice| target.warn(notice.clone()));
        self.release_notice.iter().for_each(|notice| target.warn_once_a_run(notice.clone()));
    }

    /// Returns the object as it ends. If the run is killed halfway, the next one adopts what this one wrote.
    pub(super) async fn carry_out(self, target: &Target<'_>, live: &Value) -> Result<Value, Failure> {
        let desired = &target.desired;
        let patched =
            target.write(target.merge_patch(live, merge::patch_between(live, &self.merged))).await?.object()?;
        if without_server_fields(&target.resource, live) != without_server_fields(&target.resource, &patched) {
            target.trail.raise(Sent::Changed);
        }
        self.tell(target);

        // The server has booked the changed fields as an update, and they belong in our apply's entry.
        let mut ownership = Adoption::of(&patched, Applier { scope: Scope::OwnWrites, ..desired.applier() });
        let exact_entry = self.applied_entry.filter(|_| has_repeated_ports(desired));
        let is_due = ownership.is_due() || exact_entry.is_some();
        if let Some(entry) = exact_entry {
            ownership.entries.retain(|other| other["manager"] != *desired.manager || !other["subresource"].is_null());
            ownership.entries.push(entry);
        }
        if is_due {
            let patch = json!({ "metadata": { "managedFields": ownership.entries } });
            target.write(target.merge_patch(&patched, patch).metadata_only()).await?;
        }
        if has_repeated_ports(desired) {
            return Ok(patched);
        }
        target.write(target.apply(Some(live))).await?.object()
    }
}

/// A dry-run apply that overrules only the managers that are being adopted from.
async fn trial_apply(target: &Target<'_>, live: &Value) -> Result<Value, Failure> {
    let desired = &target.desired;
    let without_repeats = split_repeated_ports(&desired.id.kind, &desired.body).map(|(body, _)| body);
    let body = without_repeats.as_ref().unwrap_or(&desired.body);
    let adoptable = desired.applier().adoptable(live);
    let is_adoptable = |rival: &ConflictingManager| {
        rival.subresource.is_none() && adoptable.iter().any(|entry| entry.manager == rival.manager)
    };
    match target.dry_run(target.apply_of(body, desired.on_conflict == OnConflict::Force)).await {
        Err(failure) if failure.reason == Reason::Conflict && failure.details.managers.iter().all(is_adoptable) => {
            target.dry_run(target.apply_of(body, true)).await?.object()
        }
        reply => reply?.object(),
    }
}

async fn trial_patch(target: &Target<'_>, live: &Value, merged: &Value) -> Result<Value, Failure> {
    let request = target.merge_patch(live, merge::patch_between(live, merged));
    target.dry_run(request.with("fieldValidation", "Strict")).await?.object()
}

/// Before Kubernetes 1.29, the server cannot apply to an object that lists one port twice.
fn is_untracked(target: &Target<'_>, live: &Value, failure: &Failure) -> bool {
    failure.reason == Reason::Malformed && split_repeated_ports(&target.desired.id.kind, live).is_some()
}

/// Gives the manifest's version to each entry whose own version is no longer served.
async fn mend_versions(target: &Target<'_>, entries: &mut Vec<Value>) -> Result<(), Failure> {
    let mut mended: Vec<Value> = Vec::new();
    for mut entry in entries.drain(..) {
        let version = split_api_version(entry["apiVersion"].text()).1;
        if target.writer.cluster.mapper().lookup(&target.resource.kind, version).await?.is_none() {
            entry["apiVersion"] = target.resource.api_version().into();
        }
        let identity = ["manager", "operation", "apiVersion", "subresource"];
        match mended.iter_mut().find(|other| identity.iter().all(|&key| other[key] == entry[key])) {
            Some(twin) => field_set::unite(&mut twin["fieldsV1"], &entry["fieldsV1"]),
            None => mended.push(entry),
        }
    }
    *entries = mended;
    Ok(())
}

/// Finds the fewest unnamed fields without which the server takes the object. Also returns what it would store.
async fn find_leftovers(
    target: &Target<'_>,
    live: &Value,
    merged: &Value,
    refusal: Failure,
) -> Result<(Vec<Path>, Value), Failure> {
    let accepted_without = async |paths: &[Path]| match trial_patch(target, live, &without(merged, paths)).await {
        Ok(after) => Ok(Some(after)),
        Err(failure) if matches!(failure.reason, Reason::Invalid | Reason::Immutable | Reason::Rejected) => Ok(None),
        Err(failure) => Err(failure),
    };
    let guesses = leftovers::suspects(merged, &target.desired.body, refusal.details.paths(Refusal::NotAllowed));
    for mut suspects in guesses {
        let Some(mut after) = accepted_without(&suspects).await? else { continue };
        // A default that came back as it was is not in the way.
        suspects.retain(|path| path.get(&after) != path.get(merged));
        for spared in suspects.clone() {
            let fewer: Vec<_> = suspects.iter().filter(|&path| *path != spared).cloned().collect();
            if !fewer.is_empty()
                && let Some(accepted) = accepted_without(&fewer).await?
            {
                (suspects, after) = (fewer, accepted);
            }
        }
        return Ok((suspects, after));
    }
    Err(refusal)
}

fn without(object: &Value, paths: &[Path]) -> Value {
    let mut object = object.clone();
    for path in paths {
        path.remove_from(&mut object);
    }
    object
}

/// A defaulted field is removed silently, and a field that a controller injected is removed with a warning.
/// Removing a field that a person or another applier set is a conflict.
fn check_removal(target: &Target<'_>, live: &Value, merged: &Value, path: &Path) -> Result<Option<Problem>, Failure> {
    let desired = &target.desired;
    let adoptable = desired.applier().adoptable(live);
    let rivals = entries(live).filter(|entry| entry.manager != desired.manager && !adoptable.contains(entry));
    let owners: Vec<_> = rivals.filter(|entry| path.is_in(entry.fields, merged)).map(|entry| entry.manager).collect();
    let chooser = owners.iter().find(|manager| manager.starts_with("kubectl") || is_applier(manager));
    if let Some(&manager) = chooser.filter(|_| desired.on_conflict != OnConflict::Force) {
        let cause = format!("conflict: {path} is owned by {manager:?}, and the manifest is not valid beside it");
        return Err(Failure::new(Reason::Conflict, cause)
            .remedy("pass --force-conflicts to remove that field, or undo the change"));
    }
    let notice = |manager| {
        Problem::new(format!("{path}, which {manager:?} set, is removed: the manifest is not valid beside it"))
    };
    Ok(owners.first().map(notice))
}

fn removal_notice(desired: &Desired, live: &Value, after: &Value, ownership: &Adoption) -> Option<Problem> {
    let from: Vec<_> = ownership.from.iter().filter(|&manager| *manager != desired.manager).cloned().collect();
    let mut before = live.clone();
    before.remove_annotation(LAST_APPLIED);
    let removed = field_set::lost(&field_set::split(&ownership.ours, &[&desired.body]).1, &before, after);
    let cause = format!("adopting it from {} removes {}", from.join(" and "), listed(&removed));
    (!from.is_empty() && !removed.is_empty())
        .then(|| Problem::new(cause).remedy("to keep a field, name it in the manifest"))
}

fn release_notice(desired: &Desired, live: &Value, ownership: &Adoption) -> Option<Problem> {
    let is_taken_over = ownership.from.iter().any(|manager| desired.applier().was_told_to_adopt_from(manager));
    let release = live.annotation("meta.helm.sh/release-name").filter(|_| is_taken_over)?;
    let namespace = live.annotation("meta.helm.sh/release-namespace").unwrap_or_default();
    let cause =
        format!("Helm's record of the release {release} remains, so `helm uninstall` may still delete its objects");
    let remedy = format!(
        "to remove the record, delete the Secrets labelled owner=helm,name={release} in the namespace {namespace}"
    );
    Some(Problem::new(cause).remedy(remedy))
}
