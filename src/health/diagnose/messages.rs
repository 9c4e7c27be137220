//! Reads the messages of the kubelet, the runtime and the controllers, which have no typed form.

use serde_json::Value;

use super::{Cause, Severity, containers};
use crate::health::digest::{expands_program, has_exec_probe};
use crate::health::quote::Quoter;
use crate::json::Json;
use crate::mask::MASK;

/// A word with this many hexadecimal digits is the ID of a container or a pod.
const ID_DIGITS: usize = 32;

/// Whether a container that waits for this reason lacks its image.
pub(super) fn is_pull_error(reason: &str) -> bool {
    matches!(
        reason,
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" | "ImageInspectError"
    )
}

/// The image that an event says cannot be had, and why.
pub(super) fn failed_pull(event: &Value) -> Option<(&str, &str)> {
    let message = message_of(event);
    match event["reason"].text() {
        "Failed" => message.strip_prefix("Failed to pull image \"")?.split_once("\": "),
        "ErrImageNeverPull" | "InspectFailed" => Some((message.split('"').nth(1)?, message)),
        _ => None,
    }
}

/// The error that a back-off repeats, which an older kubelet leaves out.
pub(super) fn without_back_off(message: &str) -> &str {
    let Some(rest) = message.strip_prefix("Back-off pulling image \"") else { return message };
    rest.split_once("\": ").map_or("", |(_, why)| why.trim_start_matches("ErrImagePull: "))
}

/// Whether the pod's status says the same as the event, and is more current.
pub(super) fn repeats_status(event: &Value, pod: &Value, has_broken_container: bool) -> bool {
    let message = message_of(event);
    match event["reason"].text() {
        "FailedScheduling" => pod.condition("PodScheduled").is_object(),
        // It only names the error that another event explains.
        "Failed" if message.strip_prefix("Error: ").is_some_and(is_pull_error) => true,
        "Failed" => {
            has_broken_container && (message.starts_with("Error: ") || message.starts_with("Failed to pull image"))
        }
        "BackOff" | "ErrImageNeverPull" | "InspectFailed" => has_broken_container,
        _ => false,
    }
}

/// Whether the event tells of a failed pull for a container that has got its image since.
pub(super) fn is_past_pull(event: &Value, pod: &Value) -> bool {
    let is_running = |name| containers(pod).any(|found| found["name"] == name && found["state"]["running"].is_object());
    failed_pull(event).is_some() && container_of(event).is_some_and(is_running)
}

fn message_of(event: &Value) -> &str {
    event["message"].text().trim_start_matches("(combined from similar events): ")
}

/// From `spec.containers{NAME}`.
fn container_of(event: &Value) -> Option<&str> {
    event["involvedObject"]["fieldPath"].text().split_once('{')?.1.strip_suffix('}')
}

pub(super) fn of_event(event: &Value, object: &Value, quoter: &Quoter) -> Cause {
    let (reason, message, container) = (event["reason"].text(), message_of(event), container_of(event));
    // An event may come before the status that says the same, so it gets the same key and words.
    if let Some((name, (image, why))) = container.zip(failed_pull(event)) {
        // Only the status can tell that the next attempt has not succeeded.
        return Cause { severity: Severity::Warning, ..Cause::no_image(name, image, &quoter.quote(why, object)) };
    }
    let warning = |text: &str| Cause::new(Severity::Warning, format!("{reason}: {text}"));
    let of_workload = |text: &str, output: Option<&str>| Cause {
        container: container.map(str::to_owned),
        output: Some(output.unwrap_or_default().to_owned()),
        ..warning(text)
    };
    let (headline, result) = message.split_once(':').unwrap_or((message, ""));
    let is_exec_output =
        headline.strip_suffix(" probe failed").is_some_and(|probe| has_exec_probe(object, container, probe));
    match (reason, container) {
        // A command's output, and an HTTP body in a warning, are the workload's own words.
        ("Unhealthy", _) if is_exec_output => of_workload(headline, Some(result.trim())),
        ("ProbeWarning", _) => of_workload(headline, Some(result.trim())),
        ("Unhealthy", _) => {
            let text = quote_runtime(message, object, quoter);
            // The key leaves out the pod's IP address, so that pods with the same failure are grouped.
            Cause { key: without_addresses(&text), ..of_workload(&text, None) }
        }
        ("FailedPostStartHook" | "FailedPreStopHook", _) => of_workload("a lifecycle hook failed", Some(message)),
        ("FailedCreate", _) => warning(&quoter.quote(without_pod_name(message), object)),
        // This one too has the words of the status.
        ("Failed", Some(name)) if message.starts_with("Error: ") => {
            let why = quote_runtime(result, object, quoter);
            Cause::new(Severity::Broken, format!("container {name} cannot start: {why}"))
        }
        _ => warning(&quote_runtime(message, object, quoter)),
    }
}

/// Quotes the kubelet or the runtime, without what differs from pod to pod, so that alike causes become one.
pub(super) fn quote_runtime(message: &str, object: &Value, quoter: &Quoter) -> String {
    let mut message = message.to_owned();
    // The runtime names the program as expanded, perhaps from a Secret that is not in the input.
    if expands_program(object)
        && let Some(start) = message.find("exec: \"")
    {
        let errors = ["no such file or directory", "executable file not found", "permission denied"];
        let error = errors.into_iter().find(|error| message.contains(error)).unwrap_or("it cannot be run");
        message = format!("{}exec: \"{MASK}\": {error}", &message[..start]);
    }
    // The runtime quotes a variable that it refuses, with its value.
    if let Some(equals) =
        message.find("environment variable").and_then(|start| Some(start + message[start..].find('=')?))
    {
        message.replace_range(equals + 1.., MASK);
    }
    let pod_prefix = format!("{}_", object.name());
    let is_particular = |word: &str| {
        let is_id = word.chars().filter(char::is_ascii_hexdigit).count() >= ID_DIGITS && !word.contains(['/', '@']);
        is_id || object["kind"] == "Pod" && word.contains(&pod_prefix)
    };
    // The name of a missing ConfigMap or Secret is what the reader needs, even if a variable holds it too.
    let quoted = quoter.quote(&message, if is_about_missing(&message) { &Value::Null } else { object });
    quoted.split(' ').map(|word| if is_particular(word) { "..." } else { word }).collect::<Vec<_>>().join(" ")
}

fn is_about_missing(message: &str) -> bool {
    ["configmap \"", "secret \""].iter().any(|kind| message.contains(kind)) && message.ends_with("\" not found")
        || message.contains("couldn't find key")
}

fn without_addresses(text: &str) -> String {
    let is_address = |word: &str| word.contains("]:") || word.matches('.').count() >= 3;
    text.split(' ').filter(|word| !is_address(word)).collect::<Vec<_>>().join(" ")
}

/// Each attempt to create a pod has another name.
pub(super) fn without_pod_name(message: &str) -> &str {
    message.split_once("\" is forbidden: ").map_or(message, |(_, reason)| reason)
}
