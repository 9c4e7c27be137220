//! From an object to its status, without I/O.
//!
//! Each built-in kind that can be unready has a rule, in `built_in`. A custom resource goes through
//! `custom`: its operator's own rule, else the conventions in common use, else what its CRD promises. What a rule must
//! know of other objects, it asks [`RelatedObjects`].

mod built_in;
mod conditions;
mod conventions;
mod custom;
mod operators;
mod words;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::built_in::blockers;
pub(super) use self::built_in::{has_ended, passed_deadline};
pub(super) use self::conditions::{
    by_condition, by_json_path, by_phase, declared_failure, describe, names_its_generation,
};
use self::conditions::{is_lagging, unobserved};
use super::status::Status;
use crate::client::Resource;
use crate::id::GroupKind;
use crate::json::Json;
use crate::kinds::{self, is_built_in};
use crate::manifest::Definition;
use crate::manifest::readiness::Condition;
use crate::report::Health;

/// Facts about other objects. Each is asked for only when it decides the answer.
pub(super) trait RelatedObjects {
    /// None when that cannot be told.
    fn has_ready_node(&self) -> Option<bool>;
    /// Whether claims of this class are bound only once a pod uses them.
    fn binds_on_first_use(&self, class: &str) -> bool;
    fn reporting(&self) -> StatusSchema;
    /// Whether the object is so new, or so newly changed, that its controller may not have written yet.
    fn is_young(&self) -> bool;
    /// An object of another kind, in the same namespace.
    fn sibling(&self, resource: Resource, name: &str) -> RelatedObject;
}

pub(super) enum RelatedObject {
    Found(Arc<Value>),
    /// It does not exist, or has not been read yet.
    NotFound,
    /// The user may not read it, or the server does not have its kind.
    Unreadable,
}

/// What a kind's CRD promises about its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StatusSchema {
    /// The schema has conditions, so their absence means "not yet".
    Conditions,
    /// A controller may write a status, and may not.
    MayHaveStatus,
    /// Nothing tells that conditions will ever come.
    NoConditions,
    /// The kind cannot have a status, so its objects are plain data.
    Never,
}

impl StatusSchema {
    pub(super) fn of(definition: &Definition, version: &str) -> Self {
        let schema = definition.schema(version).unwrap_or_default();
        let status = &schema["properties"]["status"];
        let is_open = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
        let may_report = status.is_null() || is_open(status) || status["properties"]["observedGeneration"].is_object();
        if status["properties"]["conditions"].is_object() {
            Self::Conditions
        } else if status.is_null() && !is_open(&schema) {
            Self::Never
        } else if definition.has_status(version) && may_report {
            Self::MayHaveStatus
        } else {
            Self::NoConditions
        }
    }
}

type Rule = fn(&Value, &dyn RelatedObjects) -> Status;

/// None for a custom kind, and for a kind that is ready by existing.
fn built_in_rule(kind: &GroupKind) -> Option<Rule> {
    Some(match kind.pair() {
        ("apps", "Deployment") => |object, _| built_in::deployment(object),
        ("apps", "StatefulSet") => |object, _| built_in::stateful_set(object),
        ("apps", "DaemonSet") => built_in::daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => |object, _| built_in::replica_set(object),
        kinds::POD => |object, _| built_in::pod(object),
        kinds::JOB => |object, _| built_in::job(object),
        kinds::CLAIM => built_in::claim,
        kinds::SERVICE => |object, _| built_in::service(object),
        kinds::NAMESPACE => |object, _| by_phase(object, "Active"),
        kinds::CRD => |object, _| built_in::definition(object),
        kinds::API_SERVICE => |object, _| by_condition(object, &Condition::is_true("Available")),
        kinds::NODE => |object, _| by_condition(object, &Condition::is_true("Ready")),
        ("autoscaling", "HorizontalPodAutoscaler") => |object, _| built_in::autoscaler(object),
        _ => return None,
    })
}

pub(super) fn has_rule(kind: &GroupKind) -> bool {
    !is_built_in(&kind.group) || built_in_rule(kind).is_some()
}

pub(super) fn assess(kind: &GroupKind, object: &Value, related: &dyn RelatedObjects) -> Status {
    match built_in_rule(kind) {
        // A Job's TTL deletes it in the foreground, so its end is on record beside its deletion.
        _ if object.is_terminating() && !has_ended(object) => Health::Progressing.because(blockers(object)),
        Some(_) if is_lagging(object) => unobserved(),
        Some(rule) => rule(object, related),
        None if is_built_in(&kind.group) => Health::Ready.because("exists"),
        None => custom::assess(kind, object, related),
    }
}

#[cfg(test)]
mod custom_tests;
#[cfg(test)]
mod tests;
