//! The rules for built-in kinds.
//!
//! Each rule is a function of one object whose status is known to be current. The workloads share [`Counts`]: a rollout
//! is done when the desired pods are updated and available, and no others are left.

use serde_json::Value;

use super::RelatedObjects;
use super::conditions::{by_condition, by_phase, describe, is_true, unobserved};
use crate::health::status::Status;
use crate::json::Json;
use crate::manifest::readiness::Condition;
use crate::report::Health;

/// A rollout's progress, in pods.
struct Counts {
    desired: i64,
    /// How many must be updated: fewer than desired behind a partition.
    to_update: i64,
    updated: i64,
    ready: i64,
    available: i64,
    total: i64,
}

impl Counts {
    fn of_replicas(object: &Value) -> Self {
        let (status, desired) = (&object["status"], object["spec"]["replicas"].as_i64().unwrap_or(1));
        Self {
            desired,
            to_update: desired,
            updated: status["updatedReplicas"].count(),
            ready: status["readyReplicas"].count(),
            available: status["availableReplicas"].count(),
            total: status["replicas"].count(),
        }
    }

    fn assess(&self, object: &Value) -> Status {
        let counts = format!("{} desired, {} updated, {} ready", self.desired, self.updated, self.ready);
        if object["status"]["observedGeneration"].count() == 0 {
            unobserved()
        } else if self.updated < self.to_update || self.ready < self.desired {
            Health::Progressing.because(counts)
        } else if self.available < self.desired {
            Health::Progressing.because(format!("{counts}, {} available", self.available))
        } else if self.total > self.desired {
            Health::Progressing.because(format!("{counts}, {} to stop", self.total - self.desired))
        } else {
            Health::Ready.because(counts)
        }
    }
}

/// The condition by which a Deployment's progress deadline has passed, if it has.
pub(in crate::health) fn passed_deadline(deployment: &Value) -> Option<&Value> {
    let progressing = deployment.condition("Progressing");
    (progressing["reason"] == "ProgressDeadlineExceeded").then_some(progressing)
}

pub(super) fn deployment(deployment: &Value) -> Status {
    let verdict = Counts::of_replicas(deployment).assess(deployment);
    match verdict.health {
        Health::Ready => verdict,
        _ if passed_deadline(deployment).is_some() => {
            Health::Failed.because(format!("its progress deadline has passed: {}", verdict.detail))
        }
        _ if deployment["spec"]["paused"] != true => verdict,
        _ if needs_rollout(deployment) => {
            Health::Failed.because("it is paused, so its pods will not be rolled out; set spec.paused to false")
        }
        _ => Health::Progressing.because(format!("it is paused: {}", verdict.detail)),
    }
}

/// A paused Deployment still scales the ReplicaSet that it has, but makes no first one and replaces no old pod.
fn needs_rollout(deployment: &Value) -> bool {
    let counts = Counts::of_replicas(deployment);
    let has_replica_set = counts.total > 0 || deployment.annotation("deployment.kubernetes.io/revision").is_some();
    counts.total > counts.updated || counts.desired > 0 && !has_replica_set
}

/// With `OnDelete`, old pods stay until someone deletes them.
fn updates_itself(object: &Value) -> bool {
    object["spec"]["updateStrategy"]["type"] != "OnDelete"
}

pub(super) fn stateful_set(set: &Value) -> Status {
    let counts = Counts::of_replicas(set);
    let partition = set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].count();
    Counts { to_update: if updates_itself(set) { counts.desired.saturating_sub(partition) } else { 0 }, ..counts }
        .assess(set)
}

pub(super) fn replica_set(set: &Value) -> Status {
    let counts = Counts::of_replicas(set);
    Counts { updated: counts.total, ..counts }.assess(set)
}

pub(super) fn daemon_set(set: &Value, related: &dyn RelatedObjects) -> Status {
    let status = &set["status"];
    let desired = status["desiredNumberScheduled"].count();
    let counts = Counts {
        desired,
        to_update: if updates_itself(set) { desired } else { 0 },
        updated: status["updatedNumberScheduled"].count(),
        ready: status["numberReady"].count(),
        available: status["numberAvailable"].count(),
        total: status["currentNumberScheduled"].count(),
    };
    match counts.assess(set) {
        verdict if desired > 0 || verdict.health != Health::Ready => verdict,
        // On a cluster whose nodes are still to come, zero of zero pods is no success.
        _ if related.has_ready_node() == Some(false) => Health::Progressing.because("0 desired: no node is ready yet"),
        _ => Health::Unknown.because("0 desired: no node matches it"),
    }
}

pub(super) fn pod(pod: &Value) -> Status {
    match pod["status"]["phase"].text() {
        "Succeeded" => Health::Ready.because("Succeeded"),
        "Failed" => Health::Failed.because(format!("it failed {}", pod["status"]["reason"].text()).trim_end()),
        "Running" if by_condition(pod, &Condition::is_true("Ready")).health == Health::Ready => {
            Health::Ready.because("Running")
        }
        "Running" => Health::Progressing.because("Running, not ready"),
        _ => Health::Progressing.because("Pending"),
    }
}

/// Whether the object is a Job that is complete or has failed.
pub(in crate::health) fn has_ended(object: &Value) -> bool {
    object["kind"] == "Job" && (is_true(object, "Complete") || is_true(object, "Failed"))
}

pub(super) fn job(job: &Value) -> Status {
    let status = &job["status"];
    // FailureTarget is final too: Failed follows once its pods have stopped.
    match ["Failed", "FailureTarget"].into_iter().find(|name| is_true(job, name)) {
        Some(name) => Health::Failed.because(describe(job.condition(name))),
        None if is_true(job, "Complete") => Health::Ready.because("complete"),
        // Kueue suspends a Job until it has quota, and then resumes it.
        None if job["spec"]["suspend"] == true && job.label("kueue.x-k8s.io/queue-name").is_some() => {
            Health::Progressing.because("it is suspended until its queue admits it")
        }
        None if job["spec"]["suspend"] == true => Health::Failed.because("it is suspended; set spec.suspend to false"),
        None => Health::Progressing.because(format!(
            "{} active, {} succeeded, {} failed",
            status["active"].count(),
            status["succeeded"].count(),
            status["failed"].count()
        )),
    }
}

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

pub(super) fn claim(claim: &Value, related: &dyn RelatedObjects) -> Status {
    let is_unused = claim.annotation("volume.kubernetes.io/selected-node").is_none()
        && claim["spec"]["volumeName"].text().is_empty();
    match (claim["status"]["phase"].text(), claim["spec"]["storageClassName"].text()) {
        ("Lost", _) => Health::Failed.because("its volume is lost"),
        ("Pending", class) if is_unused && !class.is_empty() && related.binds_on_first_use(class) => {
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
        // Its workload runs all the same, and the API often comes in a later stage.
        _ if lacks_metrics_api(autoscaler.condition("ScalingActive")) => {
            Health::Unknown.because("it does not scale until the cluster has its metrics API")
        }
        _ => by_condition(autoscaler, &Condition::is_true("ScalingActive")),
    }
}

/// The reason is the same for a pod without requests, or a misspelt metric. Only the message tells them apart.
fn lacks_metrics_api(active: &Value) -> bool {
    const ABSENT: [&str; 4] = [
        "the server could not find the requested resource",
        "the server is currently unable to handle the request",
        "no custom metrics API",
        "no known available metric versions",
    ];
    let (reason, message) = (active["reason"].text(), active["message"].text());
    reason.starts_with("FailedGet") && reason.ends_with("Metric") && ABSENT.iter().any(|words| message.contains(words))
}
