//! Reads the messages of the kubelet, the runtime and the controllers, which have no typed form.

use serde_json::Value;

use super::{Cause, Severity};
use crate::health::digest::{expands_program, has_exec_probe};
use crate::health::quote::Quoter;
use crate::json::Json;
use crate::mask::MASK;

/// A word with this many hexadecimal digits is the ID of a container or a pod.
const ID_DIGITS: usize = 32;

pub(super) fn is_bare_back_off(message: &str) -> bool {
    message.starts_with("Back-off pulling image") && message.ends_with('"')
}

/// Whether the pod's status says the same as the event, and is more current.
pub(super) fn repeats_status(event: &Value, pod: &Value, has_broken_container: bool) -> bool {
    let message = message_of(event);
    match event["reason"].text() {
        "FailedScheduling" => pod.condition("PodScheduled").is_object(),
        "Failed" if matches!(message, "Error: ErrImagePull" | "Error: ImagePullBackOff") => true,
        "Failed" => {
            has_broken_container && (message.starts_with("Error: ") || message.starts_with("Failed to pull image"))
        }
        "BackOff" | "ErrImageNeverPull" | "InspectFailed" => has_broken_container,
        _ => false,
    }
}

fn message_of(event: &Value) -> &str {
    event["message"].text().trim_start_matches("(combined from similar events): ")
}

/// From `spec.containers{NAME}`.
fn container_of(event: &Value) -> Option<&str> {
    event["involvedObject"]["fieldPath"].text().split_once('{')?.1.strip_suffix('}')
}

pub(super) fn of_event(event: &Value, object: &Value, quoter: &Quoter) -> Option<Cause> {
    let (reason, message, container) = (event["reason"].text(), message_of(event), container_of(event));
    let warning = |text: &str| Cause::new(Severity::Warning, format!("{reason}: {text}"));
    let of_workload = |text: &str, output: Option<&str>| Cause {
        container: container.map(str::to_owned),
        output: Some(output.unwrap_or_default().to_owned()),
        ..warning(text)
    };
    let (headline, result) = message.split_once(':').unwrap_or((message, ""));
    let is_exec_output =
        headline.strip_suffix(" probe failed").is_some_and(|probe| has_exec_probe(object, container, probe));
    Some(match (reason, container) {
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
        // An event may come before the status that says the same, so it gets the same words.
        ("Failed", Some(name)) if message.starts_with("Error: ") => {
            let why = quote_runtime(result, object, quoter);
            Cause::new(Severity::Broken, format!("container {name} cannot start: {why}"))
        }
        ("Failed", Some(name)) if message.starts_with("Failed to pull image") => Cause {
            key: format!("{name} pull {}", message.split('"').nth(1)?),
            ..warning(&quoter.quote(message, object))
        },
        _ => warning(&quote_runtime(message, object, quoter)),
    })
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
