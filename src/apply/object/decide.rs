//! The decisions about one object: what it needs, and what follows each refusal. No I/O.

use super::desired::Desired;
use super::write::{Observed, Sent, Settings, WriteState};
use crate::apply::options::{RunMode, Validation};
use crate::client::failure::Refusal;
use crate::client::{Failure, Reason, RetryPolicy};
use crate::health::blockers;
use crate::json::Json;
use crate::kinds::SERVICE;
use crate::manifest::directives::{OnConflict, Role};
use crate::ssa::merge::Conflict;
use crate::ssa::no_op::is_no_op;
use crate::ssa::{FieldPath, Live, ManagedFields, leftovers, strategic};

#[derive(Debug)]
pub(super) enum Action {
    /// Read the object unless it is known, fit the manifest to it, and decide.
    Read,
    Nothing,
    Write(Method),
    /// Find out whether it was a webhook, and not the manifest, that changed the field which this refusal names.
    KeepAdmittedValues(Failure),
    /// Delete the object and create it again, if this refusal is about an immutable field and nothing forbids it.
    Recreate(Failure),
    Fail(Failure),
}

#[derive(Debug, PartialEq)]
pub(super) enum Method {
    /// By POST, which fails if the object exists.
    Create,
    /// By server-side apply, whether the object exists or not.
    Apply,
    /// By a merge patch, for what an apply cannot do. The patch also removes these fields.
    MergePatch(Vec<FieldPath>),
    /// By a merge patch with what the input's patches change.
    Patch,
}

pub(super) fn decide(desired: &Desired, observed: &Observed, settings: &Settings<'_>) -> Action {
    match observed {
        Observed::Metadata(_) => Action::Nothing,
        Observed::Present(live) if live.is_terminating() => Action::Fail(terminating(live)),
        Observed::Present(_) if desired.role.creates_only() => Action::Nothing,
        Observed::Present(live) if desired.role.is_patch() => decide_patch(desired, live),
        Observed::Present(live) => decide_update(desired, live),
        Observed::Unreadable if settings.is_in_set => Action::Fail(unreadable("it may belong to another set")),
        Observed::Unreadable if desired.role.is_patch() => Action::Fail(unreadable("it cannot be patched")),
        Observed::Unreadable if settings.mode.has_diffs() && desired.role == Role::Whole => {
            Action::Fail(unreadable("it cannot be compared"))
        }
        // Whatever creates the object may be in this run, and a dry run does not run it.
        _ if desired.role.is_patch() && settings.mode != RunMode::Apply && settings.is_in_new_namespace_or_crd => {
            Action::Write(Method::Patch)
        }
        _ if desired.role.is_patch() => Action::Fail(
            Failure::new(Reason::Missing, "it does not exist, and a patch never creates its object")
                .remedy("check its name and namespace, or raise --missing-timeout if something else makes it later"),
        ),
        _ if desired.role.creates_only() || desired.has_repeated_ports() => Action::Write(Method::Create),
        _ => Action::Write(Method::Apply),
    }
}

fn decide_patch(desired: &Desired, live: &Live) -> Action {
    if strategic::is_stored(desired.config(), &live.body) { Action::Nothing } else { Action::Write(Method::Patch) }
}

pub(super) fn decide_update(desired: &Desired, live: &Live) -> Action {
    if stays_headless(desired, live) {
        let cause = "spec.clusterIP: field is immutable, so the Service would stay headless";
        return Action::Recreate(Failure::new(Reason::Immutable, cause));
    }
    let derived = leftovers::derived(desired.config(), &live.body, || desired.adoption(live));
    let must_adopt = !desired.predecessors(live).is_empty() && desired.adoption(live).is_due();
    if must_adopt || !derived.is_empty() {
        Action::Write(Method::MergePatch(derived))
    } else if is_no_op(desired.config(), live, desired.on_conflict == OnConflict::Force) {
        Action::Nothing
    } else if desired.has_repeated_ports() {
        Action::Write(Method::MergePatch(Vec::new()))
    } else {
        Action::Write(Method::Apply)
    }
}

/// The server keeps a Service's `clusterIP` when an apply drops it, and reports success.
fn stays_headless(desired: &Desired, live: &Live) -> bool {
    let spec = &desired.body["spec"];
    let wants_an_address = spec["clusterIP"].text().is_empty() && spec["clusterIPs"].items().is_empty();
    desired.id.is(SERVICE)
        && desired.role == Role::Whole
        && live.body["spec"]["clusterIP"] == "None"
        && wants_an_address
        && spec["type"] != "ExternalName"
        && !desired.adoption(live).others.has(&["spec", "clusterIP"])
}

pub(super) fn terminating(live: &Live) -> Failure {
    Failure::new(Reason::Terminating, blockers(&live.body)).remedy("let the deletion finish, then apply again")
}

fn unreadable(consequence: &str) -> Failure {
    Failure::new(Reason::Denied, format!("it cannot be read, so {consequence}")).remedy("allow 'get' on it")
}

/// What follows a failure.
#[derive(Debug)]
pub(super) enum Next {
    Do(Action),
    /// Take these fields out of the manifest, and decide again.
    DropFields(Vec<FieldPath>),
    /// Leave these fields to their managers, and decide again.
    Yield(Vec<(FieldPath, ManagedFields)>),
    /// The conflicts are with our own work, and may be forced.
    Force,
    /// Fail with this conflict, but first find the change that it keeps out.
    ForceForDiff,
    /// Start again after a pause. With `reread`, what is known of the object may be out of date.
    Retry {
        policy: RetryPolicy,
        reread: bool,
    },
    Fail,
    FailWithRemedy(&'static str),
}

/// Where the write of one object stands.
pub(super) struct Situation<'a> {
    pub desired: &'a Desired,
    pub observed: &'a Observed,
    pub state: &'a WriteState,
    pub settings: &'a Settings<'a>,
}

/// What follows when `action` has ended in `failure`.
pub(super) fn on_failure(failure: &Failure, action: &Action, now: &Situation<'_>, facts: &RunFacts) -> Next {
    let Situation { desired, observed, state, settings } = *now;
    let method = if let Action::Write(method) = action { Some(method) } else { None };
    let is_update = method.is_some() && observed.live().is_some();
    let is_blind_creation = method == Some(&Method::Create) && matches!(observed, Observed::Unreadable);
    let retry_now = Next::Retry { policy: RetryPolicy::UntilDeadline, reread: true };

    let (droppable, yieldable) = (droppable_fields(failure, now), yieldable_fields(failure, now));
    match failure.reason {
        _ if method.is_some() && !droppable.is_empty() => Next::DropFields(droppable),
        _ if is_update && method == Some(&Method::Apply) && may_be_a_leftover(failure) => {
            Next::Do(Action::Write(Method::MergePatch(Vec::new())))
        }
        _ if is_update && may_be_immutable(failure) && state.body_before_webhook_values.is_none() => {
            Next::Do(Action::KeepAdmittedValues(failure.clone()))
        }
        _ if is_update && may_be_immutable(failure) => Next::Do(Action::Recreate(failure.clone())),

        Reason::AlreadyExists if desired.role == Role::Generated && state.sent == Sent::Nothing => {
            Next::FailWithRemedy("the generated name was taken; run it again")
        }
        Reason::AlreadyExists if is_blind_creation && desired.role.creates_only() => Next::Do(Action::Nothing),
        Reason::AlreadyExists if !is_blind_creation => retry_now,
        // A namespace that we may neither read nor create may well exist. Its objects will show whether it does.
        Reason::Denied if is_blind_creation && desired.role == Role::ImpliedNamespace => Next::Do(Action::Nothing),

        Reason::Conflict if may_force(failure, now) => Next::Force,
        // The other manager may have written since the object was read.
        Reason::Conflict if may_yield(failure, desired) && !state.has_reread_for_conflict => retry_now,
        Reason::Conflict if !yieldable.is_empty() => Next::Yield(yieldable),
        Reason::Conflict if settings.mode.has_diffs() && desired.on_conflict != OnConflict::Force => Next::ForceForDiff,

        Reason::Outdated | Reason::NotFound => retry_now,
        // Having deleted the object, we wait for it to go for as long as the run lasts.
        Reason::Terminating if state.sent == Sent::Delete => retry_now,
        _ => match retry_policy(failure, settings.mode, facts) {
            RetryPolicy::Never => Next::Fail,
            policy => Next::Retry { policy, reread: may_have_changed(failure, now) },
        },
    }
}

/// The nulls that the server refused, which a creation would ignore, and with `--validate warn` the unknown fields.
fn droppable_fields(failure: &Failure, now: &Situation<'_>) -> Vec<FieldPath> {
    let mut paths = Vec::new();
    for field in &failure.details.fields {
        let Some(path) = FieldPath::resolve(&now.desired.body, &field.path) else { continue };
        let is_droppable = match field.reason {
            Refusal::Null => path.get(&now.desired.body).is_some_and(serde_json::Value::is_null),
            Refusal::Unknown => now.settings.validation == Validation::Warn,
            _ => false,
        };
        if is_droppable && is_field_of(&path, now.desired) {
            paths.push(path);
        }
    }
    paths
}

/// Whether a refused apply may be due to something in the live object that a merge patch can remove.
fn may_be_a_leftover(failure: &Failure) -> bool {
    failure.reason == Reason::StaleVersion
        || failure.reason == Reason::Invalid && failure.details.paths(Refusal::NotAllowed).next().is_some()
}

/// Whether a refused update may be about the change, and not about the manifest.
fn may_be_immutable(failure: &Failure) -> bool {
    let fields = &failure.details.fields;
    let all_may_be = fields.iter().all(|field| matches!(field.reason, Refusal::Immutable | Refusal::NotAllowed));
    failure.reason == Reason::Immutable || failure.reason == Reason::Invalid && !fields.is_empty() && all_may_be
}

fn may_force(conflict: &Failure, now: &Situation<'_>) -> bool {
    let (others, Some(live)) = (&conflict.details.managers, now.observed.live()) else { return false };
    !now.desired.is_forced() && !others.is_empty() && others.iter().all(|other| now.desired.may_overrule(other, live))
}

fn may_yield(conflict: &Failure, desired: &Desired) -> bool {
    desired.may_yield() || conflict.details.managers.iter().any(|other| other.subresource == "scale")
}

/// The fields to yield among those that the server names. It knows conflicts that the local merge cannot see.
fn yieldable_fields(failure: &Failure, now: &Situation<'_>) -> Vec<(FieldPath, ManagedFields)> {
    let Some(live) = now.observed.live() else { return Vec::new() };
    let mut fields = Vec::new();
    for other in &failure.details.managers {
        for owner in live.managers.iter().filter(|entry| entry.manager == other.manager) {
            let Some(path) = owner.fields.find(&other.field) else { continue };
            let conflict = Conflict { path, owner };
            if is_field_of(&conflict.path, now.desired) && now.desired.yields(&conflict, live) {
                fields.push((conflict.path, owner.clone()));
            }
        }
    }
    fields
}

/// Taking out anything else would change nothing, and the same refusal would come for ever.
fn is_field_of(path: &FieldPath, desired: &Desired) -> bool {
    path.elements().last().is_some_and(|last| last.as_field().is_some()) && path.get(&desired.body).is_some()
}

/// Otherwise the first read stands, so that a write whose reply was lost is still reported as a change.
fn may_have_changed(failure: &Failure, now: &Situation<'_>) -> bool {
    match failure.reason {
        Reason::Terminating => true,
        Reason::Throttled(_) => false,
        // Someone else may create the object before the next attempt.
        _ => matches!(now.observed, Observed::Absent) && now.state.sent == Sent::Nothing,
    }
}

/// What this run has done that bears on a failure.
#[derive(Clone, Copy, Default)]
pub(in crate::apply) struct RunFacts {
    /// This run has applied the object's CRD, so the server will serve the kind.
    pub is_kind_defined: bool,
    /// This run changed the object's CRD a moment ago, so the server may still go by the old schema.
    pub has_new_schema: bool,
    /// What this run has done to the object that the failure blames, such as a missing class or an exceeded quota.
    pub is_blamed_written: bool,
    pub is_blamed_just_written: bool,
    /// Admission goes by a quota's status, which its controller writes some time after the spec has changed.
    pub is_quota_catching_up: bool,
    /// In file order, an earlier denial has waited for RBAC to load already, and further waits would add up.
    pub has_waited_for_rbac: bool,
    /// Another write of this run is in flight, or has only just landed.
    pub has_fresh_writes: bool,
}

pub(in crate::apply) fn retry_policy(failure: &Failure, mode: RunMode, facts: &RunFacts) -> RetryPolicy {
    match failure.reason {
        _ if mode != RunMode::Apply => failure.clone().without_retry().retry,
        Reason::Denied if facts.has_waited_for_rbac => RetryPolicy::Never,
        // One of several servers has not heard of the CRD yet.
        Reason::NotServed if facts.is_kind_defined => RetryPolicy::UntilDeadline,
        Reason::Malformed | Reason::Invalid if facts.has_new_schema => RetryPolicy::Briefly,
        // Admission may still go by the old state in its cache.
        Reason::Missing | Reason::OverQuota if facts.is_blamed_just_written => RetryPolicy::UntilDeadline,
        Reason::OverQuota if facts.is_quota_catching_up => RetryPolicy::UntilMissingTimeout,
        // The object may have overtaken another that the webhook looks for.
        Reason::Rejected if failure.details.is_webhook_denial && facts.has_fresh_writes => RetryPolicy::Briefly,
        _ => failure.retry,
    }
}
