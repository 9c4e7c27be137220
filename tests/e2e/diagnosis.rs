//! What is said about things that do not come up.

use crate::support::*;

#[test]
fn each_cause_is_told_once_as_it_appears_and_none_ends_the_wait() {
    let case = Case::controlled();
    let web = workload("Deployment", "web", "replicas: 6", "", "env: [{name: PASSWORD, value: env-marker}]");
    let mut running = case.input(&[web]).spawn("apply in.yaml --wait");
    let pods = case.pending_pods("web", 6);
    for pod in &pods[..2] {
        case.hold_container(pod, "ImagePullBackOff", "", &json!({}));
    }
    running.awaits("container app cannot pull the image app:1");
    case.hold_container(
        &pods[2],
        "CrashLoopBackOff",
        "",
        &json!({ "terminated": { "exitCode": 3, "message": "env-marker" } }),
    );
    running.awaits("is in a crash loop, exit code 3");
    case.hold_container(&pods[3], "CreateContainerConfigError", "secret \"db\" not found", &json!({}));
    running.awaits("cannot start: secret \"db\" not found");
    let unschedulable = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes are available" });
    case.set_status(&pods[4], json!({ "conditions": [unschedulable] }));
    running.awaits("unschedulable: 0/1 nodes are available");
    case.warn_about(&pods[5], "FailedMount", "configmap \"settings\" not found");
    running.awaits("FailedMount: configmap \"settings\" not found");
    pods.iter().for_each(|pod| case.start_pod(pod));
    running.finish().exits(0).says_once("cannot pull the image").never_says("env-marker");
}

#[test]
fn a_timeout_lists_the_worst_pods_and_their_warnings_with_alike_ones_as_one() {
    let case = Case::controlled();
    case.apply(&[workload("Deployment", "web", "replicas: 40", "", "env: [{name: PASSWORD, value: env-marker}]")], "")
        .exits(0);
    for pod in case.pending_pods("web", 40) {
        case.hold_container(&pod, "ErrImagePull", "", &json!({}));
        case.warn_about(&pod, "Failed", "no such host, with env-marker");
    }
    let ran =
        at_deadline("and 39 more: Failed", |timeout| case.run(&format!("apply in.yaml --wait --timeout {timeout}")))
            .exits(1)
            .never_says("env-marker");
    ran.says(&case.expand("error: in.yaml:2: deployment.apps/web ($NS): timed out: 40 desired, 40 updated, 0 ready"))
        .says_once("and 39 more: container app cannot pull the image app:1")
        .says_once("and 39 more: Failed: no such host, with ***");
}

#[test]
fn a_workload_that_may_not_create_pods_says_why() {
    for kind in ["Deployment", "StatefulSet"] {
        let case = Case::controlled();
        let web = workload(kind, "web", "", "serviceAccountName: absent", "");
        case.input(&[web]).spawn("apply in.yaml --wait").awaits("serviceaccount \"absent\" not found");
    }
}

#[test]
fn what_a_container_wrote_is_printed_only_with_logs_and_then_masked_and_escaped() {
    let case = Case::controlled();
    case.apply(&[secret("db", "password: secret-marker"), deployment("web", "")], "").exits(0);
    let last_run = json!({ "terminated": { "exitCode": 3, "message": "no table users" } });
    case.hold_container(&case.pending_pods("web", 1)[0], "CrashLoopBackOff", "", &last_run);
    // Only a kubelet could serve a log.
    let _relay = case.relay(|seen| match seen.path.contains("/log?") {
        true => Action::Answer(200, "first line\nlogin with secret-marker\n\x1b[2Jlast line\n".to_owned()),
        false => Action::Pass,
    });
    case.run("status in.yaml")
        .exits(1)
        .says("--logs would print")
        .says(&case.expand("kubectl logs -n $NS web-"))
        .never_says("no table users");
    let waited =
        at_deadline("app log|", |timeout| case.run(&format!("apply in.yaml --wait --logs=2 --timeout {timeout}")));
    for ran in [case.run("status in.yaml --logs=2"), waited] {
        let ran = ran.exits(1).says("app termination message| no table users");
        ran.says("app log| login with ***").says("last line").never_says("first line").never_says("\x1b");
    }
    let rbac = "rbac in.yaml --service-account $NS/installer --wait";
    case.run(rbac).exits(0).never_says("pods/log");
    case.run(&format!("{rbac} --logs")).exits(0).says("pods/log");
}

#[test]
fn a_pod_that_is_ready_between_its_crashes_is_held_back_with_its_cause() {
    let case = Case::controlled();
    let mut running = case.input(&[pod("p", "")]).spawn("apply in.yaml --wait --ready-for 1h");
    let run = |restarts: u32, last_state: Value| {
        let container = json!({ "name": "app", "image": "app:1", "imageID": "", "ready": true, "restartCount": restarts, "state": { "running": {} }, "lastState": last_state });
        case.set_status("pods/p", json!({ "containerStatuses": [container] }));
    };
    run(0, json!({}));
    case.start_pod("pods/p");
    running.awaits("it must stay ready");
    run(1, json!({ "terminated": { "exitCode": 3 } }));
    running.awaits("container app was restarted after exit code 3");
}
