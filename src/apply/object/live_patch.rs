//! Merges the input's patches into an object that someone else has made.
//!
//! The merge is ours, since the server has no strategic merge for taints or custom resources, and server-side apply
//! would undo whatever an earlier patch set. The result is sent as a merge patch that holds only if the object is still
//! as it was read.

use serde_json::Value;

use super::api::ObjectApi;
use super::desired::Desired;
use super::write::ObjectWrite;
use crate::client::Failure;
use crate::ssa::merge::Conflict;
use crate::ssa::{FieldSet, Live, PathElement, strategic};

/// The object with all patches, in order.
fn merged(desired: &Desired, live: Option<&Live>) -> Result<Value, Failure> {
    let owned = live.map(|live| FieldSet::union(live.managers.iter().map(|entry| &entry.fields)));
    let start = live.map_or(Value::Null, |live| live.body.clone());
    let patch = |object: Value, patch| strategic::patched(&desired.id, &object, patch, owned.as_ref());
    desired.patches.iter().try_fold(start, patch).map_err(Failure::rejected)
}

/// Makes the desired body the whole object as it is to be.
pub(super) async fn fit(write: &mut ObjectWrite<'_, impl ObjectApi>, live: Option<&Live>) -> Result<(), Failure> {
    write.desired_mut().body = merged(&write.desired, live)?;
    let Some(live) = live else { return Ok(()) };
    if write.desired.would_rescale(live) {
        let autoscaler = write.api.autoscaler(&write.desired.id).await?;
        write.state.caveat = write.desired_mut().leave_replicas_to(autoscaler, live);
        if write.state.caveat.is_some() {
            write.desired_mut().body["spec"]["replicas"] = live.body["spec"]["replicas"].clone();
        }
    }
    let mut yielded = conflicts(&write.desired, live);
    yielded.retain(|conflict| write.desired.yields(conflict, live));
    for conflict in &yielded {
        restore(conflict.path.elements(), &mut write.desired_mut().body, &live.body);
    }
    write.note_yielded(yielded.into_iter().map(|conflict| (conflict.path, conflict.owner.clone())).collect());
    Ok(())
}

/// The fields of other managers that the patches change or remove.
pub(super) fn conflicts<'a>(desired: &Desired, live: &'a Live) -> Vec<Conflict<'a>> {
    let mut found = Vec::new();
    for owner in live.managers.iter().filter(|entry| entry.manager != desired.manager) {
        let mut lost = owner.fields.lost(&live.body, &desired.body);
        // Owning an empty map is no claim on what is put into it.
        lost.retain(|path| path.get(&live.body).and_then(Value::as_object).is_none_or(|map| !map.is_empty()));
        found.extend(lost.into_iter().map(|path| Conflict { path, owner }));
    }
    found
}

/// Gives a field its live value again, with whatever has to be around it.
fn restore(path: &[PathElement], merged: &mut Value, live: &Value) {
    let Some((first, rest)) = path.split_first() else { return merged.clone_from(live) };
    let Some(live) = first.get(live) else { return };
    if let Some(inner) = first.get_mut(merged) {
        return restore(rest, inner, live);
    }
    match (first.as_field(), merged) {
        (Some(name), Value::Object(members)) => drop(members.insert(name.to_owned(), live.clone())),
        (None, Value::Array(items)) => items.push(live.clone()),
        _ => {}
    }
}
