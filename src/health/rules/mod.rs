//! From an object to its health. No I/O: what a rule must know of other objects, it asks [`Facts`].

mod assessment;
mod built_in;
mod conditions;
mod conventions;
mod criteria;
mod custom;
mod operators;
mod words;
mod workloads;

use serde_json::Value;

pub(super) use self::assessment::{Facts, Reporting, Status};
pub(crate) use self::built_in::blockers;
use self::conditions::lagging;
pub(super) use self::conditions::{by_condition, by_phase, describe};
pub(super) use self::criteria::{by_json_path, declared_failure};
pub(super) use self::workloads::has_ended;
use crate::id::GroupKind;
use crate::json::Json;
use crate::kinds::{self, is_built_in};
use crate::manifest::readiness::Condition;
use crate::report::Health;

type Rule = fn(&Value, &dyn Facts) -> Status;

/// None for a custom kind, and for a kind that is ready by existing.
fn built_in_rule(kind: &GroupKind) -> Option<Rule> {
    Some(match kind.pair() {
        ("apps", "Deployment") => |object, _| workloads::deployment(object),
        ("apps", "StatefulSet") => |object, _| workloads::stateful_set(object),
        ("apps", "DaemonSet") => workloads::daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => |object, _| workloads::replica_set(object),
        kinds::POD => |object, _| workloads::pod(object),
        kinds::JOB => |object, _| workloads::job(object),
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

pub(super) fn assess(kind: &GroupKind, object: &Value, facts: &dyn Facts) -> Status {
    match built_in_rule(kind) {
        // A Job's TTL deletes it in the foreground, so its end is on record beside its deletion.
        _ if object.is_terminating() && !has_ended(object) => Health::Progressing.because(blockers(object)),
        Some(rule) => lagging(object).unwrap_or_else(|| rule(object, facts)),
        None if is_built_in(&kind.group) => Health::Ready.because("exists"),
        None => custom::assess(kind, object, facts),
    }
}

#[cfg(test)]
mod custom_tests;
#[cfg(test)]
mod tests;
