//! Says why an object is not ready, in the words of the kubelet, the runtime and the controllers. No I/O.
//!
//! Each pod gives its [`Cause`]s, from its status first and its Warning events second. Causes with the same key become
//! one [`Diagnosis`], so that five hundred alike pods take one line.

mod messages;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use self::messages::{
    failed_pull, is_past_pull, is_pull_error, of_event, quote_runtime, repeats_status, without_back_off,
    without_pod_name,
};
use super::quote::Quoter;
use super::rules::describe;
use crate::json::Json;

const MOST_DIAGNOSES: usize = 5;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    /// It lasts until the reader acts, whatever else is mended.
    Deadlock,
    Broken,
    Unscheduled,
    Warning,
    /// Nothing is known to be wrong.
    Starting,
}

pub(super) struct Cause {
    pub severity: Severity,
    /// The same for every wording of one cause, as a container goes from an exit to a back-off and round again.
    pub key: String,
    pub text: String,
    /// The container whose own output would tell more.
    pub container: Option<String>,
    /// What a probe or a hook wrote, unmasked. It is printed only on request.
    pub output: Option<String>,
}

impl Cause {
    fn new(severity: Severity, text: String) -> Self {
        Self { severity, key: text.clone(), text, container: None, output: None }
    }

    fn no_image(container: &str, image: &str, why: &str) -> Self {
        let colon = if why.is_empty() { "" } else { ": " };
        let text = format!("container {container} cannot pull the image {image}{colon}{why}");
        Self { key: format!("{container} pull {image}"), ..Self::new(Severity::Broken, text) }
    }
}

/// A cause, the first pod by name that shows it, and how many pods do.
pub(super) struct Diagnosis<'a> {
    pub cause: Cause,
    pub pod: Option<&'a Value>,
    pub pods: usize,
}

/// `pods` are those to explain. `warnings` gives the Warning events of one of the pods, or with None, of the object.
pub(super) fn diagnose<'a>(
    object: &Value,
    pods: &'a [Arc<Value>],
    warnings: impl Fn(Option<&Value>) -> Vec<Arc<Value>>,
    quoter: &Quoter,
) -> Vec<Diagnosis<'a>> {
    let refusal = object.condition("ReplicaFailure");
    let own_causes = if refusal["status"] == "True" {
        let text = format!("it may not create pods: {}", without_pod_name(refusal["message"].text()));
        vec![Cause::new(Severity::Broken, quoter.quote(&text, object))]
    } else if object["kind"] == "Pod" {
        Vec::new()
    } else {
        current(object, &warnings(None)).map(|event| of_event(event, object, quoter)).collect()
    };
    let mut grouped = BTreeMap::new();
    for cause in own_causes {
        grouped.insert(cause.key.clone(), Diagnosis { cause, pod: None, pods: 0 });
    }
    let mut suspects: Vec<&Value> = pods.iter().map(AsRef::as_ref).collect();
    suspects.sort_by_key(|pod| pod.name());
    for pod in suspects {
        for cause in holds_up_rollout(object, pod).into_iter().chain(of_pod(pod, &warnings(Some(pod)), quoter)) {
            grouped.entry(cause.key.clone()).or_insert(Diagnosis { cause, pod: Some(pod), pods: 0 }).pods += 1;
        }
    }
    let mut diagnoses: Vec<_> = grouped.into_values().collect();
    diagnoses.sort_by_key(|diagnosis| (diagnosis.cause.severity, Reverse(diagnosis.pods)));
    diagnoses.truncate(MOST_DIAGNOSES);
    diagnoses
}

pub(super) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["status"]["initContainerStatuses"].items().iter().chain(pod["status"]["containerStatuses"].items())
}

/// Whether a container of the pod runs again after a crash.
pub(super) fn has_crashed(pod: &Value) -> bool {
    !pod.is_terminating() && containers(pod).any(is_back_after_crash)
}

fn is_back_after_crash(container: &Value) -> bool {
    container["state"]["running"].is_object() && container["lastState"]["terminated"]["exitCode"].count() != 0
}

pub(super) fn is_unready(pod: &Value) -> bool {
    !pod.is_terminating() && pod["status"]["phase"] != "Succeeded" && pod.condition("Ready")["status"] != "True"
}

/// Leaves out the events of an earlier object of the same name.
fn current<'a>(object: &'a Value, events: &'a [Arc<Value>]) -> impl Iterator<Item = &'a Value> {
    let events = events.iter().map(AsRef::as_ref);
    events.filter(|event: &&Value| event["involvedObject"]["uid"].as_str().is_none_or(|uid| uid == object.uid()))
}

/// A StatefulSet that goes in order replaces no pod while one is unready, and with `OnDelete` it never does. So a
/// corrected template does not reach the very pod that the old one broke.
fn holds_up_rollout(set: &Value, pod: &Value) -> Option<Cause> {
    let (spec, wanted) = (&set["spec"], set["status"]["updateRevision"].as_str()?);
    let ordinal: i64 = pod.name().rsplit('-').next()?.parse().ok()?;
    let is_old = pod.label("controller-revision-hash")? != wanted
        && ordinal >= spec["updateStrategy"]["rollingUpdate"]["partition"].count();
    let waits = spec["podManagementPolicy"] != "Parallel" || spec["updateStrategy"]["type"] == "OnDelete";
    if set["kind"] != "StatefulSet" || !is_old || !waits || !is_unready(pod) {
        return None;
    }
    let command = format!("kubectl delete pod -n {} {}", pod.namespace()?, pod.name());
    let text = format!("it has an old template, and is not replaced while it is unready; to go on, run: {command}");
    Some(Cause::new(Severity::Deadlock, text))
}

fn of_pod(pod: &Value, events: &[Arc<Value>], quoter: &Quoter) -> Vec<Cause> {
    let status = &pod["status"];
    let mut causes: Vec<_> =
        containers(pod).filter_map(|container| of_container(container, pod, events, quoter)).collect();
    let has_broken_container = !causes.is_empty();
    let scheduled = pod.condition("PodScheduled");
    if scheduled["status"] == "False" {
        // The scheduler says the same again about preemption.
        let why = scheduled["message"].text().split(" preemption:").next().filter(|why| !why.is_empty());
        let text = format!("unschedulable: {}", why.map_or_else(|| describe(scheduled), str::to_owned));
        causes.push(Cause::new(Severity::Unscheduled, text));
    }
    if causes.is_empty() && status["phase"] == "Failed" {
        let text = format!("failed {} {}", status["reason"].text(), status["message"].text());
        causes.push(Cause::new(Severity::Broken, quoter.quote(&text, pod)));
    }
    let news = current(pod, events)
        .filter(|event| !repeats_status(event, pod, has_broken_container) && !is_past_pull(event, pod));
    causes.extend(news.map(|event| of_event(event, pod, quoter)));
    if causes.is_empty() {
        let text = format!("{}, not ready", status["phase"].as_str().unwrap_or("Pending"));
        let running =
            containers(pod).find(|container| container["state"]["running"].is_object() && container["ready"] != true);
        let container = running.map(|container| container["name"].text().to_owned());
        causes.push(Cause { container, ..Cause::new(Severity::Starting, text) });
    }
    let mut keys = HashSet::new();
    causes.retain(|cause| keys.insert(cause.key.clone()));
    causes
}

fn of_container(container: &Value, pod: &Value, events: &[Arc<Value>], quoter: &Quoter) -> Option<Cause> {
    let (name, state) = (container["name"].text(), &container["state"]);
    let broken = |what: &str| Cause::new(Severity::Broken, format!("container {name} {what}"));
    let cannot_start = |why: &str| broken(&format!("cannot start: {}", quote_runtime(why, pod, quoter)));
    let exited = |verb: &str, ended: &Value| {
        // For any other reason, `message` is the container's own termination message.
        if matches!(ended["reason"].text(), "StartError" | "ContainerCannotRun") {
            return cannot_start(ended["message"].text());
        }
        let code = ended["exitCode"].as_i64().map_or("unknown".to_owned(), |code| code.to_string());
        let reason = ended["reason"].as_str().filter(|&reason| reason != "Error").map(|reason| format!(" ({reason})"));
        let exit = format!("exit code {code}{}", reason.unwrap_or_default());
        Cause { key: format!("{name} {exit}"), container: Some(name.to_owned()), ..broken(&format!("{verb} {exit}")) }
    };
    let last_run = &container["lastState"]["terminated"];
    Some(match (state["waiting"]["reason"].text(), state["waiting"]["message"].text()) {
        (reason, message) if is_pull_error(reason) => {
            let image = container["image"].text();
            let in_event = current(pod, events).filter_map(failed_pull).find(|&(failed, _)| failed == image);
            let why = in_event.map_or(without_back_off(message), |(_, why)| why);
            Cause::no_image(name, image, &quoter.quote(why, pod))
        }
        ("CrashLoopBackOff", _) => exited("is in a crash loop,", last_run),
        ("", _) if state["terminated"]["exitCode"].count() != 0 => exited("ended with", &state["terminated"]),
        // In an unready pod, the earlier crash of a container that is ready is not the cause.
        ("", _) if is_back_after_crash(container) && (container["ready"] != true || !is_unready(pod)) => {
            exited("was restarted after", last_run)
        }
        ("" | "ContainerCreating" | "PodInitializing", _) => return None,
        // A hook's error quotes the hook's output.
        (reason, message) if message.is_empty() || reason.contains("Hook") => cannot_start(reason),
        (_, message) => cannot_start(message),
    })
}

#[cfg(test)]
mod tests;
