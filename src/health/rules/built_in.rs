//! The rules for built-in kinds that run no pods.

use serde_json::Value;

use super::Facts;
use super::conditions::{by_condition, by_phase, describe, is_true};
use crate::health::status::Status;
use crate::json::Json;
use crate::manifest::readiness::Condition;
use crate::report::Health;

/// Says that an object is being deleted, and what holds that up.
pub(crate) fn blockers(object: &Value) -> String {
    let finalizers = object["metadata"]["finalizers"].items().iter().chain(object["spec"]["finalizers"].items());
    let mut text = match finalizers.map(Json::text).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "it is being deleted".to_owned(),
        names => format!("it is being deleted, held by the finalizers {names}"),
    };
    for name in ["NamespaceFinalizersRemaining", "NamespaceDeletionDiscoveryFailure"] {
        if is_true(object, name) {
            text += &format!("; {}", object.condition(name)["message"].text());
        }
    }
    text
}

pub(super) fn claim(claim: &Value, facts: &dyn Facts) -> Status {
    let is_unused = claim.annotation("volume.kubernetes.io/selected-node").is_none()
        && claim["spec"]["volumeName"].text().is_empty();
    match (claim["status"]["phase"].text(), claim["spec"]["storageClassName"].text()) {
        ("Lost", _) => Health::Failed.because("its volume is lost"),
        ("Pending", class) if is_unused && !class.is_empty() && facts.binds_on_first_use(class) => {
            Health::Ready.because("it waits for its first consumer")
        }
        _ => by_phase(claim, "Bound"),
    }
}

pub(super) fn service(service: &Value) -> Status {
    if service["spec"]["type"] == "LoadBalancer" && service["status"]["loadBalancer"]["ingress"].items().is_empty() {
        return Health::Progressing.because("its load balancer has no address yet");
    }
    Health::Ready.because("exists")
}

pub(super) fn definition(crd: &Value) -> Status {
    match crd.condition("NamesAccepted") {
        names if names["status"] == "False" => Health::Failed.because(describe(names)),
        _ => by_condition(crd, &Condition::is_true("Established")),
    }
}

pub(super) fn autoscaler(autoscaler: &Value) -> Status {
    // Version 1 has no conditions of its own.
    let annotated = autoscaler.annotation("autoscaling.alpha.kubernetes.io/conditions");
    let annotated = annotated.and_then(|json| serde_json::from_str::<Value>(json).ok());
    let as_version_2 = annotated.map(|conditions| serde_json::json!({ "status": { "conditions": conditions } }));
    let autoscaler = as_version_2.as_ref().unwrap_or(autoscaler);
    match by_condition(autoscaler, &Condition::is_true("AbleToScale")) {
        unable if unable.health != Health::Ready => unable,
        _ if autoscaler.condition("ScalingActive")["reason"] == "ScalingDisabled" => {
            Health::Ready.because("its target is scaled to zero")
        }
        _ => by_condition(autoscaler, &Condition::is_true("ScalingActive")),
    }
}
