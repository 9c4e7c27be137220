use serde_json::json;

use super::*;
use crate::health::digest::{Projection, reduce};
use crate::id::GroupKind;

fn pod(index: usize, mut container: Value, mut status: Value) -> Arc<Value> {
    (container["name"], status["name"], status["image"]) = ("app".into(), "app".into(), "app:1".into());
    let mut pod = json!({
        "kind": "Pod", "metadata": { "name": format!("web-{index:03}") },
        "spec": { "containers": [container] }, "status": { "containerStatuses": [status] },
    });
    reduce(&GroupKind::parse("Pod"), &mut pod, Projection::Digest);
    Arc::new(pod)
}

fn crash_loop(last_run: &Value) -> Value {
    json!({ "state": { "waiting": { "reason": "CrashLoopBackOff" } }, "lastState": { "terminated": last_run } })
}

/// In a message, `$POD` stands for the pod's name.
fn diagnoses<'a>(pods: &'a [Arc<Value>], events: &[(&str, &str)]) -> Vec<Diagnosis<'a>> {
    let event = |pod: &Value, (reason, message): &(&str, &str)| {
        let subject = json!({ "fieldPath": "spec.containers{app}" });
        Arc::new(json!({ "reason": reason, "message": message.replace("$POD", pod.name()), "involvedObject": subject }))
    };
    let warnings = |pod: Option<&Value>| events.iter().filter_map(|said| Some(event(pod?, said))).collect();
    diagnose(&json!({}), pods, warnings, &Quoter::default())
}

fn causes(pods: &[Arc<Value>], events: &[(&str, &str)]) -> Vec<String> {
    diagnoses(pods, events).iter().map(|diagnosis| format!("{}: {}", diagnosis.pods, diagnosis.cause.text)).collect()
}

#[test]
fn five_hundred_alike_pods_and_their_events_take_one_line() {
    let status = crash_loop(&json!({ "exitCode": 137, "reason": "OOMKilled", "message": "hunter2" }));
    let pods: Vec<_> = (0..500).map(|index| pod(index, json!({}), status.clone())).collect();
    let said = causes(&pods, &[("BackOff", "Back-off restarting app in pod $POD_shop(1234)")]);
    assert_eq!(said, ["500: container app is in a crash loop, exit code 137 (OOMKilled)"]);
}

#[test]
fn a_start_error_is_told_once_and_without_a_program_that_a_variable_names() {
    let error = "exec: \"/bin/x\": stat /bin/x: no such file or directory";
    let status = crash_loop(&json!({ "exitCode": 128, "reason": "StartError", "message": error }));
    let said = |program| {
        causes(&[pod(0, json!({ "command": [program] }), status.clone())], &[("Failed", &format!("Error: {error}"))])
    };
    assert_eq!(said("/bin/x"), [format!("1: container app cannot start: {error}")]);
    assert_eq!(said("/bin/$(KEY)"), ["1: container app cannot start: exec: \"***\": no such file or directory"]);
}

#[test]
fn a_failed_pull_is_told_once_with_its_reason() {
    let status = json!({ "state": { "waiting": { "reason": "ImagePullBackOff" } } });
    let events = [("Failed", "Failed to pull image \"app:1\": not found"), ("Failed", "Error: ErrImagePull")];
    assert_eq!(
        causes(&[pod(0, json!({}), status)], &events),
        ["1: container app cannot pull the image app:1: not found"]
    );
}

#[test]
fn a_missing_image_has_one_key_and_one_wording_whether_its_events_or_its_status_come_first() {
    let never = r#"Container image "app:1" is not present with pull policy of Never"#;
    let invalid = r#"Failed to apply default image tag "app:1": invalid reference format"#;
    let failed = ("Failed", r#"Failed to pull image "app:1": not found"#);
    let back_off = r#"Back-off pulling image "app:1": ErrImagePull: not found"#;
    for (reason, message, event, why) in [
        ("ErrImageNeverPull", never, ("ErrImageNeverPull", never), never),
        ("InvalidImageName", invalid, ("InspectFailed", invalid), invalid),
        ("ErrImagePull", "not found", failed, "not found"),
        ("ImagePullBackOff", back_off, failed, "not found"),
    ] {
        let waiting = |state: Value| [pod(0, json!({}), json!({ "state": { "waiting": state } }))];
        let before = waiting(json!({ "reason": "ContainerCreating" }));
        let after = waiting(json!({ "reason": reason, "message": message }));
        let error = format!("Error: {reason}");
        let events = [event, ("Failed", &error)];
        for (pods, events) in [(&before, &events[..]), (&after, &[]), (&after, &events)] {
            let said: Vec<_> = diagnoses(pods, events).into_iter().map(|it| (it.cause.key, it.cause.text)).collect();
            assert_eq!(said, [("app pull app:1".into(), format!("container app cannot pull the image app:1: {why}"))]);
        }
    }
}

#[test]
fn a_failed_pull_is_no_cause_once_the_container_runs() {
    let pods = [pod(0, json!({}), json!({ "state": { "running": {} } }))];
    assert_eq!(causes(&pods, &[("Failed", "Failed to pull image \"app:1\": timeout")]), ["1: Pending, not ready"]);
}

#[test]
fn the_kubelets_probe_results_are_told_and_a_commands_output_and_env_values_are_not() {
    let container = json!({ "livenessProbe": { "exec": {} }, "env": [{ "value": "hunte" }, { "value": "hunter2" }] });
    let said = |reason, message| causes(&[pod(0, container.clone(), json!({}))], &[(reason, message)]).concat();
    let refused = "Readiness probe failed: dial tcp 10.0.0.1:80: connect: connection refused";
    assert_eq!(said("Unhealthy", refused), format!("1: Unhealthy: {refused}"));
    assert_eq!(said("Unhealthy", "Liveness probe failed: from a Secret"), "1: Unhealthy: Liveness probe failed");
    assert_eq!(said("Failed", "bad variable A=hunter2"), "1: Failed: bad variable A=***");
    assert_eq!(said("Failed", "bad environment variable \"A=x y\""), "1: Failed: bad environment variable \"A=***");
}
