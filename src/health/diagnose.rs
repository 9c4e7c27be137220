//! Says why an object is not ready, from its pods and Warning events. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::rules::describe;
use crate::id::{ObjectId, split_api_version};
use crate::json::Json;
use crate::kinds::CONTAINER_LISTS;
use crate::report::Finding;

const MOST_FINDINGS: usize = 5;
const LONGEST_CAUSE: usize = 400;
/// Masking shorter env values, such as `true` or `80`, would garble every message.
const SHORTEST_MASKED: usize = 5;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    Broken,
    Unscheduled,
    Warning,
    /// Nothing is known to be wrong.
    Starting,
}

/// The workload that a pod works for. A Deployment names its ReplicaSets after itself and their hash.
pub(super) fn workload_of(pod: &Value) -> Option<ObjectId> {
    let owner = pod["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)?;
    let (group, kind, name) =
        (split_api_version(owner["apiVersion"].text()).0, owner["kind"].text(), owner["name"].text());
    let deployment = pod.label("pod-template-hash").and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
    Some(match deployment.filter(|_| kind == "ReplicaSet") {
        Some(name) => ObjectId::new((group, "Deployment"), pod.namespace(), name),
        None => ObjectId::new((group, kind), pod.namespace(), name),
    })
}

pub(super) fn subject_of_event(event: &Value) -> ObjectId {
    let subject = &event["involvedObject"];
    let namespace = subject["namespace"].as_str().filter(|namespace| !namespace.is_empty());
    ObjectId::new(
        (split_api_version(subject["apiVersion"].text()).0, subject["kind"].text()),
        namespace,
        subject["name"].text(),
    )
}

pub(super) fn env_values(spec: &Value) -> Vec<String> {
    let variables =
        CONTAINER_LISTS.iter().flat_map(|list| spec[list].items()).flat_map(|container| container["env"].items());
    variables
        .map(|variable| variable["value"].text())
        .filter(|value| value.len() >= SHORTEST_MASKED)
        .map(str::to_owned)
        .collect()
}

/// Free text about an object, on one line and without its env values.
pub(super) fn quote(text: &str, object: &Value) -> String {
    let values =
        object["metadata"]["env"].items().iter().map(Json::text).filter(|&value| Some(value) != object.namespace());
    // One value may be part of another.
    let mut values: Vec<_> = values.collect();
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    let masked = values.into_iter().fold(text.to_owned(), |text, value| text.replace(value, "***"));
    masked.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST_CAUSE).collect()
}

fn is_about_missing(message: &str) -> bool {
    ["configmap \"", "secret \""].iter().any(|kind| message.contains(kind)) && message.ends_with("\" not found")
        || message.contains("couldn't find key")
}

/// The name of a missing ConfigMap or Secret is what the reader needs, even if a variable holds it too.
fn quote_unless_missing(message: &str, object: &Value) -> String {
    quote(message, if is_about_missing(message) { &Value::Null } else { object })
}

/// `warnings` gives the Warning events of the object or of one of the pods.
pub(super) fn findings(
    object: &Value,
    pods: &[Arc<Value>],
    warnings: impl Fn(Option<&Value>) -> Vec<Arc<Value>>,
) -> Vec<(Severity, Finding)> {
    let mut grouped = BTreeMap::<(Severity, String), Vec<&str>>::new();
    let refusal = object.condition("ReplicaFailure");
    if refusal["status"] == "True" {
        let cause = format!("it may not create pods: {}", without_pod_name(refusal["message"].text()));
        grouped.insert((Severity::Broken, quote(&cause, object)), Vec::new());
    } else if object["kind"] != "Pod" {
        grouped.extend(of_events(object, &warnings(None)).map(|cause| (cause, Vec::new())));
    }
    for pod in pods.iter().filter(|pod| is_unready(pod)) {
        let mut causes = of_pod(pod);
        causes.extend(of_events(pod, &warnings(Some(pod))));
        if causes.is_empty() {
            causes.push((
                Severity::Starting,
                format!("{}, not ready", pod["status"]["phase"].as_str().unwrap_or("Pending")),
            ));
        }
        causes.sort();
        causes.dedup();
        causes.into_iter().for_each(|cause| grouped.entry(cause).or_default().push(pod.name()));
    }
    let finding = |((severity, cause), pods): ((Severity, String), Vec<&str>)| {
        (severity, Finding { pod: pods.iter().min().map(|&name| name.to_owned()), pods: pods.len(), cause })
    };
    let mut findings: Vec<_> = grouped.into_iter().map(finding).collect();
    findings.sort_by_key(|(severity, finding)| (*severity, std::cmp::Reverse(finding.pods)));
    findings.truncate(MOST_FINDINGS);
    findings
}

fn is_unready(pod: &Value) -> bool {
    !pod.is_terminating() && pod["status"]["phase"] != "Succeeded" && pod.condition("Ready")["status"] != "True"
}

fn of_pod(pod: &Value) -> Vec<(Severity, String)> {
    let status = &pod["status"];
    let containers = status["initContainerStatuses"].items().iter().chain(status["containerStatuses"].items());
    let mut causes: Vec<_> = containers
        .filter_map(|container| of_container(container, pod))
        .map(|cause| (Severity::Broken, cause))
        .collect();
    let scheduled = pod.condition("PodScheduled");
    if scheduled["status"] == "False" {
        // What follows is the same again, for preemption.
        let why = scheduled["message"].text().split(" preemption:").next().filter(|why| !why.is_empty());
        causes.push((
            Severity::Unscheduled,
            format!("unschedulable: {}", why.map_or_else(|| describe(scheduled), str::to_owned)),
        ));
    }
    if causes.is_empty() && status["phase"] == "Failed" {
        causes.push((Severity::Broken, format!("failed {}", status["reason"].text()).trim_end().to_owned()));
    }
    causes
}

/// A container's own last words are never quoted: they may hold anything that it knew.
fn of_container(container: &Value, pod: &Value) -> Option<String> {
    let (name, waiting) = (container["name"].text(), &container["state"]["waiting"]);
    let exit = |state: &str| {
        let ended = &container[state]["terminated"];
        let reason = ended["reason"].as_str().filter(|&reason| reason != "Error").map(|reason| format!(" ({reason})"));
        Some(format!("exit code {}{}", ended["exitCode"].as_i64()?, reason.unwrap_or_default()))
    };
    let trouble = match waiting["reason"].text() {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
            format!("cannot pull the image {}", container["image"].text())
        }
        "CrashLoopBackOff" => {
            format!("is in a crash loop, {}", exit("lastState").unwrap_or("exit code unknown".into()))
        }
        "CreateContainerConfigError" => {
            format!("cannot start: {}", quote_unless_missing(waiting["message"].text(), pod))
        }
        "" if container["state"]["terminated"]["exitCode"].count() != 0 => format!("ended with {}", exit("state")?),
        "" | "ContainerCreating" | "PodInitializing" => return None,
        reason => format!("cannot start: {reason}"),
    };
    Some(format!("container {name} {trouble}"))
}

/// Leaves out what differs from pod to pod, so that alike events become one.
fn of_events<'a>(object: &'a Value, events: &'a [Arc<Value>]) -> impl Iterator<Item = (Severity, String)> + 'a {
    let is_current =
        |event: &&Arc<Value>| event["involvedObject"]["uid"].as_str().is_none_or(|uid| uid == object.uid());
    events.iter().filter(is_current).filter_map(move |event| {
        let (reason, message) =
            (event["reason"].text(), event["message"].text().trim_start_matches("(combined from similar events): "));
        let message = match reason {
            // The pod's status says the same, and is current.
            "FailedScheduling" if object.condition("PodScheduled").is_object() => return None,
            "Failed" if matches!(message, "Error: ErrImagePull" | "Error: ImagePullBackOff") => return None,
            // What follows is a probe's or a hook's own output.
            "Unhealthy" | "ProbeWarning" => message.split(':').next().unwrap_or_default().to_owned(),
            "FailedPostStartHook" | "FailedPreStopHook" => "a lifecycle hook failed".to_owned(),
            // A runtime quotes the command as expanded, with values from Secrets that we never see.
            "Failed" if message.starts_with("Error: ") && !is_about_missing(message) => {
                "a container could not be created or started".to_owned()
            }
            "FailedCreate" => quote(&without_pod_name(message), object),
            _ => quote_unless_missing(message, object),
        };
        let is_particular = |word: &str| {
            let names_pod = object["kind"] == "Pod" && word.contains(&format!("{}_", object.name()));
            names_pod
                || word.len() >= 32
                    && word.chars().filter(char::is_ascii_hexdigit).count() >= 32
                    && !word.contains(['/', '@'])
        };
        let words: Vec<_> = message.split(' ').map(|word| if is_particular(word) { "..." } else { word }).collect();
        Some((Severity::Warning, format!("{reason}: {}", words.join(" "))))
    })
}

/// Each attempt to create a pod has another name.
fn without_pod_name(message: &str) -> String {
    message.split_once("\" is forbidden: ").map_or(message, |(_, reason)| reason).to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn causes(pods: &[Arc<Value>], event: impl Fn(&Value) -> Value) -> Vec<String> {
        let warnings = |pod: Option<&Value>| pod.map(|pod| Arc::new(event(pod))).into_iter().collect();
        findings(&json!({}), pods, warnings).into_iter().map(|(_, finding)| finding.to_string()).collect()
    }

    fn pod(index: usize) -> Arc<Value> {
        let crash = json!({ "name": "app", "state": { "waiting": { "reason": "CrashLoopBackOff" } }, "lastState": { "terminated": { "exitCode": 137, "reason": "OOMKilled", "message": "hunter2" } } });
        Arc::new(
            json!({ "kind": "Pod", "metadata": { "name": format!("web-{index:03}"), "env": ["hunte", "hunter2"] }, "status": { "containerStatuses": [crash] } }),
        )
    }

    #[test]
    fn five_hundred_alike_pods_and_their_events_take_a_line_each() {
        let pods: Vec<_> = (0..500).map(pod).collect();
        let event = |pod: &Value| json!({ "reason": "BackOff", "message": format!("Back-off restarting app in pod {}_shop(1234)", pod.name()) });
        let expected = [
            "pod/web-000 and 499 more: container app is in a crash loop, exit code 137 (OOMKilled)",
            "pod/web-000 and 499 more: BackOff: Back-off restarting app in pod ...",
        ];
        assert_eq!(causes(&pods, event), expected);
    }

    #[test]
    fn env_values_and_probe_output_are_left_out() {
        let last = |reason: &str, message: &str| {
            causes(&[pod(0)], |_| json!({ "reason": reason, "message": message })).pop().unwrap()
        };
        assert_eq!(
            last("Failed", "Error: exec: \"from a Secret\": not found"),
            "pod/web-000: Failed: a container could not be created or started"
        );
        assert_eq!(last("Failed", "bad variable A=hunter2"), "pod/web-000: Failed: bad variable A=***");
        assert_eq!(
            last("Unhealthy", "Readiness probe failed: from a Secret"),
            "pod/web-000: Unhealthy: Readiness probe failed"
        );
    }
}
