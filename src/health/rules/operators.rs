//! Readiness rules for the kinds of well-known operators.
//!
//! `conventions.rs` reads any status by its usual conditions and phases. A kind needs a rule here only where that
//! would mislead. `custom.rs` has the last word: it disregards a status of an older generation, and fails an object
//! that is suspended before it is ready.

use k8s_openapi::api::batch::v1::Job;
use serde_json::Value;

use super::conditions::{by_condition, describe, find, holds, is_stale, join, latest, status_of, unobserved};
use super::{RelatedObject, RelatedObjects, built_in, conventions};
use crate::client::Resource;
use crate::health::status::Status;
use crate::id::{GroupKind, split_api_version};
use crate::json::Json;
use crate::manifest::readiness::Condition;
use crate::report::Health;

const GATEWAY_API: &str = "gateway.networking.k8s.io";
const OLM: &str = "operators.coreos.com";
const OLM_V1: &str = "olm.operatorframework.io";
const PROMETHEUS: &str = "monitoring.coreos.com";
const PROMETHEUS_WORKLOADS: [&str; 4] = ["Alertmanager", "Prometheus", "PrometheusAgent", "ThanosRuler"];

fn is_within(group: &str, domain: &str) -> bool {
    group.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

pub(super) fn is_flux(kind: &GroupKind) -> bool {
    is_within(&kind.group, "toolkit.fluxcd.io")
}

fn is_crossplane(group: &str) -> bool {
    is_within(group, "crossplane.io") || is_within(group, "upbound.io")
}

/// The setting that stops the object's controller from working on it, if one is set.
pub(super) fn suspension(kind: &GroupKind, object: &Value) -> Option<&'static str> {
    // The Prometheus operator goes on reporting the pods of a paused object, and Kueue resumes what it suspends.
    if kind.group == PROMETHEUS || object.label("kueue.x-k8s.io/queue-name").is_some() {
        None
    } else if object["spec"]["suspend"] == true {
        Some("spec.suspend")
    } else if object["spec"]["paused"] == true {
        Some("spec.paused")
    } else if object.annotation("crossplane.io/paused") == Some("true") {
        Some("the annotation crossplane.io/paused")
    } else {
        object.annotation("cluster.x-k8s.io/paused").map(|_| "the annotation cluster.x-k8s.io/paused")
    }
}

/// Whether the object is configuration for which no readiness is reported, whatever its CRD declares.
pub(super) fn is_configuration(kind: &GroupKind, object: &Value) -> bool {
    match kind.pair() {
        ("argoproj.io", "AppProject") | (GATEWAY_API, "ReferenceGrant") | (OLM, "OperatorGroup") => true,
        ("source.toolkit.fluxcd.io", "HelmRepository") => object["spec"]["type"] == "oci",
        ("notification.toolkit.fluxcd.io", "Alert" | "Provider") => latest(&object["status"]).is_empty(),
        (PROMETHEUS, kind) => !PROMETHEUS_WORKLOADS.contains(&kind),
        ("apiextensions.crossplane.io", "Composition" | "CompositionRevision" | "EnvironmentConfig") => true,
        ("pkg.crossplane.io", kind) => kind.ends_with("Config"),
        (group, kind) if is_crossplane(group) => kind.ends_with("ProviderConfig") || kind == "ProviderConfigUsage",
        (group, kind) if is_within(group, "cluster.x-k8s.io") => kind.ends_with("Template"),
        // By default no controller reconciles these.
        ("caching.internal.knative.dev", "Image") | ("networking.internal.knative.dev", "Certificate") => {
            latest(&object["status"]).is_empty()
        }
        ("ceph.rook.io", "CephCOSIDriver") => object["status"].is_null(),
        _ => false,
    }
}

/// None for a kind that the conventions cover.
pub(super) fn operator_rule(kind: &GroupKind, object: &Value, related: &dyn RelatedObjects) -> Option<Status> {
    let status = &object["status"];
    let ready_when = |names: &[&str]| ready_when_conditions(&kind.kind, object, names);
    Some(match kind.pair() {
        ("argoproj.io", "Application") => argo_application(object),
        ("argoproj.io", "ApplicationSet") => ready_when(&["ResourcesUpToDate"]),
        ("cert-manager.io", "CertificateRequest") => certificate_request(object),
        ("cert-manager.io", "Certificate" | "ClusterIssuer" | "Issuer") => ready_when(&["Ready"]),
        (GATEWAY_API, "GatewayClass") => ready_when(&["Accepted"]),
        (GATEWAY_API, "Gateway") if find(object, "Ready").is_null() => ready_when(&["Programmed"]),
        (GATEWAY_API, kind) if kind.ends_with("Route") => {
            conventions::assess(kind, object).unwrap_or(Health::Progressing.because("no parent has accepted it yet"))
        }
        ("pkg.crossplane.io", "Configuration" | "Function" | "Provider") => ready_when(&["Installed", "Healthy"]),
        ("apiextensions.crossplane.io", "CompositeResourceDefinition") => ready_when(&["Established"]),
        (OLM, "Subscription") => subscription(object, related),
        (OLM, "ClusterServiceVersion") => ready_when_state(status, &status["phase"], &["Succeeded"]),
        (OLM, "InstallPlan") if status["phase"] == "Failed" => {
            Health::Failed.because(conventions::summarize_status(status))
        }
        (OLM, "InstallPlan") => ready_when_state(status, &status["phase"], &["Complete"]),
        (OLM, "CatalogSource") => ready_when_state(status, &status["connectionState"]["lastObservedState"], &["READY"]),
        (OLM_V1, "ClusterExtension") => olm_v1(object, "Installed"),
        (OLM_V1, "ClusterCatalog") if object["spec"]["availabilityMode"] == "Unavailable" => {
            Health::Ready.because("it is turned off, as its spec asks")
        }
        (OLM_V1, "ClusterCatalog") => olm_v1(object, "Serving"),
        ("helm.cattle.io", "HelmChart") => k3s_chart(object, related),
        ("ceph.rook.io", _) => rook(status),
        (PROMETHEUS, _) => ready_when(&["Available"]),
        ("networking.istio.io" | "security.istio.io" | "telemetry.istio.io" | "extensions.istio.io", kind) => {
            istio(kind, object)
        }
        (group, _) if is_within(group, "cluster.x-k8s.io") => cluster_api(&kind.kind, object)?,
        (group, _) if is_crossplane(group) && object["spec"]["forProvider"].is_object() => ready_when(&["Ready"]),
        _ if is_flux(kind) => ready_when(&["Ready"]),
        _ => return None,
    })
}

/// The named conditions must be true, and the conventions must find no failure.
fn ready_when_conditions(kind: &str, object: &Value, names: &[&str]) -> Status {
    let by_name = names.iter().map(|name| by_condition(object, &Condition::is_true(name)));
    let mut verdicts = conventions::assess(kind, object).into_iter().chain(by_name);
    let unready = verdicts.find(|verdict| verdict.health != Health::Ready);
    unready.unwrap_or_else(|| Health::Ready.because(format!("{}=True", names.join("=True, "))))
}

/// Any other state is progressing. A state that is final needs a `Health::Failed` arm before this one.
fn ready_when_state(status: &Value, state: &Value, ready: &[&str]) -> Status {
    match state.text() {
        "" => Health::Progressing.because(join(&["it has no state yet", conventions::message(status)])),
        state if ready.contains(&state) => Health::Ready.because(state),
        state => Health::Progressing.because(join(&[state, conventions::message(status)])),
    }
}

/// An Application has conditions only for errors and warnings, and they have no status.
fn argo_application(application: &Value) -> Status {
    let status = &application["status"];
    if let Some(error) = latest(status).into_iter().find(|condition| condition["type"].text().ends_with("Error")) {
        return Health::Progressing.because(join(&[error["type"].text(), error["message"].text()]));
    }
    let (health, sync, operation) = (&status["health"], status["sync"]["status"].text(), &status["operationState"]);
    if !health["status"].is_string() {
        return Health::Progressing.because("it has no health yet");
    }
    let state = format!("{}, {}", health["status"].text(), if sync.is_empty() { "not compared" } else { sync });
    let is_syncing = matches!(operation["phase"].text(), "Running" | "Terminating");
    if health["status"] == "Healthy" && sync == "Synced" && !is_syncing {
        return Health::Ready.because(state);
    }
    let last_sync = if operation["phase"] == "Succeeded" { "" } else { operation["message"].text() };
    Health::Progressing.because(join(&[&state, health["message"].text(), last_sync]))
}

/// A request is never tried again, unlike a Certificate.
fn certificate_request(request: &Value) -> Status {
    let refusal = ["Denied", "InvalidRequest"].into_iter().map(|name| find(request, name)).find(|found| holds(found));
    let ready = find(request, "Ready");
    match refusal {
        Some(condition) => Health::Failed.because(describe(condition)),
        None if matches!(ready["reason"].text(), "Failed" | "Denied") => Health::Failed.because(describe(ready)),
        None => by_condition(request, &Condition::is_true("Ready")),
    }
}

fn subscription(subscription: &Value, related: &dyn RelatedObjects) -> Status {
    let status = &subscription["status"];
    let csv = status["installedCSV"].text();
    let awaits_approval = find(subscription, "InstallPlanPending")["reason"] == "RequiresApproval";
    if csv.is_empty() || status["state"] != "AtLatestKnown" && !awaits_approval {
        let complaint = latest(status).into_iter().find(|condition| holds(condition)).map(describe).unwrap_or_default();
        return Health::Progressing.because(join(&["it is not installed yet", status["state"].text(), &complaint]));
    }
    // An unhealthy catalog that the subscription does not use is reported here too, and is no failure.
    let is_failure = |condition: &&Value| holds(condition) && condition["type"].text().ends_with("Failed");
    if !awaits_approval && let Some(failure) = latest(status).into_iter().find(is_failure) {
        return Health::Progressing.because(describe(failure));
    }
    // The CSV is named as soon as it exists, in any phase.
    let version = split_api_version(subscription["apiVersion"].text()).1;
    let csvs = Resource::new(GroupKind::new(OLM, "ClusterServiceVersion"), version, "clusterserviceversions");
    match related.sibling(csvs, csv) {
        RelatedObject::NotFound => Health::Progressing.because(format!("its CSV {csv} does not exist yet")),
        RelatedObject::Found(found) if found["status"]["phase"] != "Succeeded" => {
            let status = &found["status"];
            Health::Progressing.because(join(&[
                &format!("its CSV {csv} has not succeeded"),
                status["phase"].text(),
                conventions::message(status),
            ]))
        }
        _ if awaits_approval => Health::Ready.because(format!("{csv} is installed; an upgrade awaits approval")),
        _ => Health::Ready.because(format!("{csv} is installed")),
    }
}

/// Its conditions only say that the Job was created. The Job runs Helm.
fn k3s_chart(chart: &Value, related: &dyn RelatedObjects) -> Status {
    let (failed, name) = (find(chart, "Failed"), chart["status"]["jobName"].text());
    if holds(failed) {
        return Health::Progressing.because(describe(failed));
    }
    if name.is_empty() {
        return Health::Progressing.because("it has no Job yet");
    }
    let of_job = match related.sibling(Resource::of::<Job>(), name) {
        RelatedObject::Found(job) if job.is_terminating() => Health::Progressing.because("it is being replaced"),
        RelatedObject::Found(job) => built_in::job(&job),
        RelatedObject::NotFound => Health::Progressing.because("it does not exist yet"),
        RelatedObject::Unreadable => Health::Failed.because("it cannot be read"),
    };
    of_job.health.because(format!("its Job {name}: {}", of_job.detail))
}

/// `done` stays true while an upgrade fails. `Progressing` tells of the newest spec, by its reason alone.
fn olm_v1(object: &Value, done: &str) -> Status {
    let progressing = find(object, "Progressing");
    match progressing["reason"].text() {
        _ if is_stale(progressing, object) => unobserved(),
        "Blocked" => Health::Failed.because(describe(progressing)),
        "" | "Succeeded" => by_condition(object, &Condition::is_true(done)),
        _ => Health::Progressing.because(describe(progressing)),
    }
}

/// Ceph serves under HEALTH_WARN, which a small cluster may never leave.
fn rook(status: &Value) -> Status {
    if status["ceph"]["health"] == "HEALTH_ERR" {
        let details: Vec<_> = status["ceph"]["details"].entries().map(|(_, detail)| detail["message"].text()).collect();
        return Health::Progressing.because(join(&["HEALTH_ERR", &details.join("; ")]));
    }
    let state = if status["phase"].is_string() { &status["phase"] } else { &status["state"] };
    ready_when_state(status, state, &["Ready", "Connected", "Created"])
}

/// Istio's CRDs declare conditions, but by default it writes none.
fn istio(kind: &str, object: &Value) -> Status {
    let mut messages = object["status"]["validationMessages"].items().iter();
    if let Some(error) = messages.find(|message| message["level"].text().eq_ignore_ascii_case("error")) {
        let (code, name) = (error["type"]["code"].text(), error["type"]["name"].text());
        return Health::Progressing.because(join(&["Istio's analysis found an error", code, name]));
    }
    conventions::assess(kind, object).unwrap_or(Health::Ready.because("exists"))
}

fn cluster_api(kind: &str, object: &Value) -> Option<Status> {
    let status = &object["status"];
    let failure = join(&[status["failureReason"].text(), status["failureMessage"].text()]);
    if !failure.is_empty() {
        return Some(Health::Failed.because(failure));
    }
    if let Some(rollout) = cluster_api_rollout(object) {
        return Some(Health::Progressing.because(rollout));
    }
    // The phase Provisioned comes before the control plane works. Version v1beta2 renamed Ready to Available.
    let summary = if find(object, "Available").is_object() { "Available" } else { "Ready" };
    matches!(kind, "Cluster" | "KubeadmControlPlane").then(|| ready_when_conditions(kind, object, &[summary]))
}

/// In v1beta2, `Available` means only that enough machines work, old or new. This is what shows that more is to come.
fn cluster_api_rollout(object: &Value) -> Option<String> {
    let status = &object["status"];
    for condition in latest(status) {
        let is_unfinished = match condition["type"].text() {
            "RollingOut" | "ScalingUp" | "ScalingDown" => holds(condition),
            "TopologyReconciled"
            | "UpToDate"
            | "MachinesUpToDate"
            | "ControlPlaneMachinesUpToDate"
            | "WorkerMachinesUpToDate" => status_of(condition) == "False",
            _ => false,
        };
        if is_unfinished {
            return Some(describe(condition));
        }
    }
    // A Cluster counts its control plane and its workers apart.
    for counts in [status, &status["controlPlane"], &status["workers"]] {
        let Some(updated) = counts["upToDateReplicas"].as_i64() else { continue };
        let (total, ready) = (counts["replicas"].count(), counts["readyReplicas"].count());
        let desired = counts["desiredReplicas"].as_i64().or(object["spec"]["replicas"].as_i64()).unwrap_or(total);
        if updated < desired || ready < desired || total > desired {
            return Some(format!("{desired} desired, {total} exist, {updated} updated, {ready} ready"));
        }
    }
    None
}
