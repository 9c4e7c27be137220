//! Decides what one object needs, from its manifest, the live object and the options. No I/O.

use serde_json::Value;

use super::desired::{Desired, Role};
use super::path::Path;
use super::prior::Prior;
use super::{leftovers, unchanged};
use crate::client::failure::{ConflictingManager, Refusal};
use crate::client::{Failure, Reason};
use crate::health::blockers;
use crate::json::Json;
use crate::kinds::{SERVICE, holds_data};
use crate::manifest::directives::{MADE_BY, OnConflict};
use crate::ownership::adoption::Adoption;
use crate::ownership::conflicts::conflicts;
use crate::ownership::field_set;
use crate::ownership::managed_fields::Entry;
use crate::ownership::marks::keep_mark;
use crate::ownership::object::objection;
use crate::ports::split_repeated_ports;

#[derive(Debug)]
pub(super) enum Action {
    Nothing,
    /// By POST, which fails if the object exists.
    Create,
    /// By server-side apply, whether the object exists or not.
    Apply,
    /// Take fields over from predecessors, and apply.
    Adopt,
    /// Make a change that an apply cannot make by itself. These fields are known to be in the way.
    Repair(Vec<Path>),
    /// Delete the object, and create it again.
    Recreate,
    Refuse(Failure),
}

pub(super) fn decide(desired: &Desired, prior: &Prior) -> Action {
    match (prior, desired.role) {
        (Prior::Present(live), _) if live.is_terminating() => Action::Refuse(terminating(live)),
        (Prior::Present(_), Role::CreateOnly) => Action::Nothing,
        (Prior::Present(live), _) => decide_update(desired, live),
        (Prior::Unreadable, Role::Patch) => Action::Refuse(unreadable("patched")),
        (_, Role::Patch) => Action::Refuse(
            Failure::new(Reason::Missing, "it does not exist, and a patch never creates its object")
                .remedy("check its name and namespace, or raise --missing-timeout if something else makes it later"),
        ),
        (_, Role::CreateOnly) => Action::Create,
        (_, Role::Whole) if has_repeated_ports(desired) => Action::Create,
        (_, Role::Whole) => Action::Apply,
    }
}

fn decide_update(desired: &Desired, live: &Value) -> Action {
    if stays_headless(desired, live) {
        let cause = "spec.clusterIP: field is immutable, so the Service would stay headless";
        return Action::Refuse(Failure::new(Reason::Immutable, cause));
    }
    let derived = leftovers::derived(desired, live);
    if !derived.is_empty() {
        Action::Repair(derived)
    } else if !desired.applier().adoptable(live).is_empty() && Adoption::of(live, desired.applier()).is_due() {
        Action::Adopt
    } else if is_unchanged(desired, live) {
        Action::Nothing
    } else if has_repeated_ports(desired) {
        Action::Repair(Vec::new())
    } else {
        Action::Apply
    }
}

/// Whether a refusal of an apply may be due to something in the live object that a repair removes.
pub(super) fn calls_for_repair(refusal: &Failure) -> bool {
    refusal.reason == Reason::StaleVersion
        || refusal.reason == Reason::Invalid && refusal.details.paths(Refusal::NotAllowed).next().is_some()
}

/// Whether a refusal of an update may be about the change, and not about the manifest.
pub(super) fn may_be_about_the_change(refusal: &Failure) -> bool {
    let fields = &refusal.details.fields;
    let is_candidate = |reason| matches!(reason, Refusal::Immutable | Refusal::NotAllowed);
    refusal.reason == Reason::Immutable
        || refusal.reason == Reason::Invalid
            && !fields.is_empty()
            && fields.iter().all(|field| is_candidate(field.reason))
}

/// Decides what follows when the server refuses to change an immutable field.
pub(super) fn decide_replacement(desired: &Desired, live: &Value, immutable: Failure) -> Action {
    let remedy = if desired.role == Role::Patch {
        "undo the change; a patch never recreates its object".to_owned()
    } else if holds_data(&desired.id.kind) {
        "undo the change; namespaces, CRDs, volumes and claims are never recreated".to_owned()
    } else if !desired.may_recreate {
        "undo the change, or annotate it bootapply/recreate: \"true\" to have it deleted and created again".to_owned()
    } else if let Some(mark) = keep_mark(live).or(keep_mark(&desired.body)) {
        format!("it is marked {mark}, so it is not recreated; undo the change, or remove that")
    } else if let Some(maker) = desired.body.annotation(MADE_BY) {
        format!("it was made by {maker}, so it is not recreated; undo the change, or take it over with --adopt-from")
    } else if let Some(objection) = objection(live, &desired.claimant()) {
        format!("{objection}, so it is not recreated; undo the change, or take it over with --adopt-from")
    } else if live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
        "its claims would go with it, so it is not recreated; first apply whenDeleted: Retain".to_owned()
    } else {
        return Action::Recreate;
    };
    Action::Refuse(immutable.remedy(remedy))
}

/// Fails as the server would for a conflict, where the server cannot be asked.
pub(super) fn refuse_conflicts(desired: &Desired, live: &Value) -> Result<(), Failure> {
    let found = conflicts(live, desired.applier());
    if found.is_empty() || desired.on_conflict == OnConflict::Force {
        return Ok(());
    }
    Err(Failure::conflict(found.iter().map(|conflict| {
        let Entry { manager, subresource, .. } = conflict.rival;
        (
            conflict.field(),
            ConflictingManager { manager: manager.to_owned(), subresource: subresource.map(str::to_owned) },
        )
    })))
}

fn is_unchanged(desired: &Desired, live: &Value) -> bool {
    match (split_repeated_ports(&desired.id.kind, &desired.body), split_repeated_ports(&desired.id.kind, live)) {
        (None, _) => unchanged::is_proven(desired, &desired.body, live),
        (Some((body, wanted)), Some((live, stored))) => wanted == stored && unchanged::is_proven(desired, &body, &live),
        (Some(_), None) => false,
    }
}

pub(super) fn has_repeated_ports(desired: &Desired) -> bool {
    split_repeated_ports(&desired.id.kind, &desired.body).is_some()
}

/// The server keeps a Service's `clusterIP` when an apply drops it, and reports success.
fn stays_headless(desired: &Desired, live: &Value) -> bool {
    let spec = &desired.body["spec"];
    let wants_an_address = spec["clusterIP"].text().is_empty() && spec["clusterIPs"].items().is_empty();
    desired.id.is(SERVICE)
        && desired.role == Role::Whole
        && live["spec"]["clusterIP"] == "None"
        && wants_an_address
        && spec["type"] != "ExternalName"
        && field_set::below(&Adoption::of(live, desired.applier()).others, ["spec", "clusterIP"]).is_null()
}

pub(super) fn terminating(object: &Value) -> Failure {
    Failure::new(Reason::Terminating, blockers(object)).remedy("let the deletion finish, then apply again")
}

pub(super) fn unreadable(purpose: &str) -> Failure {
    Failure::new(Reason::Denied, format!("it cannot be read, so it cannot be {purpose}")).remedy("allow 'get' on it")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kinds::{CLAIM, CONFIG_MAP, JOB};

    fn name(action: &Action) -> String {
        match action {
            Action::Refuse(failure) => format!("Refuse({:?})", failure.reason),
            Action::Repair(_) => "Repair".to_owned(),
            other => format!("{other:?}"),
        }
    }

    fn map_owned_by(manager: &str, operation: &str, value: &str) -> Prior {
        Prior::Present(Desired::live(
            json!({ "data": { "a": value } }),
            &[(manager, operation, json!({ "f:data": { "f:a": {} } }))],
        ))
    }

    #[test]
    fn each_role_meets_each_state_of_the_object() {
        let priors = [
            Prior::Absent,
            Prior::Unreadable,
            map_owned_by("us", "Apply", "new"),
            map_owned_by("us", "Apply", "old"),
            map_owned_by("kubectl-create", "Update", "new"),
            map_owned_by("kubeadm", "Update", "new"),
        ];
        let actions = |role| {
            let desired = Desired { role, ..Desired::of(CONFIG_MAP, json!({ "data": { "a": "new" } })) };
            priors.each_ref().map(|prior| name(&decide(&desired, prior)))
        };
        assert_eq!(actions(Role::Whole), ["Apply", "Apply", "Nothing", "Apply", "Adopt", "Apply"]);
        assert_eq!(actions(Role::CreateOnly), ["Create", "Create", "Nothing", "Nothing", "Nothing", "Nothing"]);
        assert_eq!(actions(Role::Patch), ["Refuse(Missing)", "Refuse(Denied)", "Nothing", "Apply", "Apply", "Apply"]);
    }

    #[test]
    fn an_object_that_is_being_deleted_is_never_called_applied() {
        let live = Prior::Present(json!({ "metadata": { "deletionTimestamp": "now" } }));
        let desired = Desired { role: Role::CreateOnly, ..Desired::of(CONFIG_MAP, json!({})) };
        assert_eq!(name(&decide(&desired, &live)), "Refuse(Terminating)");
    }

    #[test]
    fn a_service_cannot_stop_being_headless_unless_that_was_never_our_choice() {
        let action = |owner| {
            let live = Desired::live(
                json!({ "spec": { "clusterIP": "None" } }),
                &[(owner, "Apply", json!({ "f:spec": { "f:clusterIP": {} } }))],
            );
            name(&decide(&Desired::of(SERVICE, json!({ "spec": { "type": "ClusterIP" } })), &Prior::Present(live)))
        };
        assert_eq!([action("us"), action("helm")], ["Refuse(Immutable)", "Apply"]);
    }

    #[test]
    fn an_object_is_recreated_only_on_request_and_if_nothing_is_lost() {
        let ours = |content| Desired::live(content, &[("us", "Apply", json!({ "f:spec": { "f:template": {} } }))]);
        let action = |desired: &Desired, live: &Value| {
            name(&decide_replacement(desired, live, Failure::new(Reason::Immutable, "")))
        };
        let job = Desired { may_recreate: true, ..Desired::of(JOB, json!({})) };
        assert_eq!(action(&job, &ours(json!({}))), "Recreate");
        let refused = [
            action(&Desired { may_recreate: false, ..job.clone() }, &ours(json!({}))),
            action(&Desired { role: Role::Patch, ..job.clone() }, &ours(json!({}))),
            action(&Desired { may_recreate: true, ..Desired::of(CLAIM, json!({})) }, &ours(json!({}))),
            action(&job, &ours(json!({ "metadata": { "annotations": { "helm.sh/resource-policy": "keep" } } }))),
            action(&job, &ours(json!({ "metadata": { "annotations": { "bootapply/made-by": "kubeadm" } } }))),
            action(
                &job,
                &ours(json!({ "spec": { "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Delete" } } })),
            ),
        ];
        assert_eq!(refused, ["Refuse(Immutable)"; 6]);
    }
}
