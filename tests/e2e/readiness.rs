//! Each kind's rule under `apply --wait` and `status`, with the real controllers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

fn wait_for(case: &Case, documents: &[String]) -> Running {
    case.input(documents).spawn("apply in.yaml --wait")
}

fn wait_with_json(case: &Case, documents: &[String]) -> Running {
    case.input(documents).spawn("apply in.yaml --wait -o json")
}

#[test]
fn replicated_workloads_are_ready_when_all_their_pods_are() {
    for kind in ["Deployment", "ReplicaSet", "StatefulSet"] {
        let case = Case::controlled();
        let spec = if kind == "StatefulSet" {
            "replicas: 2, serviceName: web, podManagementPolicy: Parallel"
        } else {
            "replicas: 2"
        };
        let mut running = wait_with_json(&case, &[workload(kind, "web", spec, "", "")]);
        let pods = case.pending_pods("web", 2);
        case.start_pod(&pods[0]);
        running.awaits("2 desired, 2 updated, 1 ready");
        case.start_pod(&pods[1]);
        running.finish().exits(0).counts("1 of 1 ready");
    }
}

#[test]
fn an_update_is_not_ready_on_the_strength_of_the_old_pods() {
    let case = Case::controlled();
    let running = wait_for(&case, &[deployment("web", "")]);
    case.start_pods("web", 1);
    running.finish().exits(0);
    let mut running = wait_for(&case, &[deployment("web", "").replace("app:1", "app:2")]);
    running.awaits("waiting for deployment.apps/web");
    case.start_pods("web", 1);
    running.finish().exits(0);
}

#[test]
fn a_daemon_set_waits_for_the_first_node_and_then_for_its_pods() {
    let case = Case::controlled();
    let mut running = wait_with_json(&case, &[workload("DaemonSet", "agent", "", "", "")]);
    running.awaits("no node is ready yet");
    case.create("nodes", json!({ "metadata": { "name": case.ns } }));
    case.set_condition("nodes/$NS", "Ready", "True");
    case.run("status in.yaml").exits(1).says("no node is ready yet");
    case.merge("nodes/$NS", json!({ "spec": { "taints": null } }));
    running.awaits("1 desired");
    // The controller counts a pod by the node in its affinity, so it need not be bound.
    case.start_pods("agent", 1);
    running.finish().exits(0).counts("1 of 1 ready");
    let unmatched = workload("DaemonSet", "nowhere", "", "nodeSelector: {no-such: node}", "");
    wait_for(&case, &[unmatched]).finish().exits(0).says("cannot be known: 0 desired: no node matches it");
}

#[test]
fn a_pod_is_ready_when_it_says_so_and_failed_when_it_has_failed() {
    let case = Case::controlled();
    let mut running = wait_for(&case, &[pod("p", "")]);
    case.set_status("pods/p", json!({ "phase": "Running" }));
    running.awaits("Running, not ready");
    case.start_pod("pods/p");
    running.finish().exits(0);
    let running = wait_for(&case, &[pod("q", "restartPolicy: Never")]);
    case.set_status("pods/q", json!({ "phase": "Failed" }));
    running.finish().fails_at_once().says("it failed");
}

#[test]
fn a_job_counts_by_its_end_even_when_its_ttl_removes_it() {
    for ttl in ["", ", ttlSecondsAfterFinished: 0"] {
        let case = Case::controlled();
        let mut running = wait_for(&case, &[job("good", &format!("backoffLimit: 0{ttl}"))]);
        running.awaits("1 active");
        case.end_pod("good", "Succeeded");
        running.finish().exits(0);
        eventually("the TTL", || (ttl.is_empty() || case.find("jobs/good").is_none()).then_some(()));
        case.run("status in.yaml").exits(0).says("complete");

        let running = wait_for(&case, &[job("bad", &format!("backoffLimit: 0{ttl}")), deployment("never", "")]);
        case.end_pod("bad", "Failed");
        running.finish().fails_at_once().says("failed: ").says("BackoffLimitExceeded");
    }
}

#[test]
fn a_job_that_is_deleted_before_its_end_has_not_succeeded() {
    let case = Case::controlled();
    let mut running = wait_for(&case, &[job("cut", "ttlSecondsAfterFinished: 0")]);
    running.awaits("1 active");
    case.delete("jobs/cut?propagationPolicy=Background");
    running.finish().fails_at_once().says("not known to have succeeded");
}

#[test]
fn a_passed_progress_deadline_ends_the_wait() {
    let case = Case::controlled();
    wait_for(&case, &[deployment("web", "progressDeadlineSeconds: 1")])
        .finish()
        .fails_at_once()
        .says("progress deadline has passed");
}

#[test]
fn a_claim_must_be_bound_unless_it_waits_for_its_first_consumer() {
    let case = Case::controlled();
    let class = object(
        "storage.k8s.io/v1",
        "StorageClass",
        "$NS",
        "provisioner: example.com/none\nvolumeBindingMode: WaitForFirstConsumer",
    );
    wait_for(&case, &[class, claim("lazy", "storageClassName: $NS")]).finish().exits(0);
    let mut running = wait_for(&case, &[claim("eager", "volumeName: $NS, storageClassName: ''")]);
    running.awaits("Pending");
    let spec = json!({ "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": "/unused" } });
    case.create("persistentvolumes", json!({ "metadata": { "name": case.ns }, "spec": spec }));
    running.finish().exits(0);
}

#[test]
fn a_load_balancer_needs_an_address_and_other_services_do_not() {
    let case = Case::shared();
    let mut running = wait_for(&case, &[service("inner", ""), service("outer", "type: LoadBalancer")]);
    running.awaits("its load balancer has no address yet");
    case.set_status("services/outer", json!({ "loadBalancer": { "ingress": [{ "ip": "127.0.0.9" }] } }));
    running.finish().exits(0);
}

#[test]
fn an_api_service_must_be_available() {
    let case = Case::shared();
    wait_for(&case, &[api_service()]).awaits("Available=False: ServiceNotFound");
    // One without a service is the server's own, and so available.
    let local = api_service().replace("insecureSkipTLSVerify: true, service: {namespace: $NS, name: absent}", "");
    wait_with_json(&case, &[local]).finish().exits(0).counts("1 of 1 ready");
}

#[test]
fn an_autoscaler_must_be_able_to_scale_and_is_warned_of_missing_metrics() {
    let case = Case::shared();
    let spec = "spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";
    let mut running = wait_for(&case, &[object("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec)]);
    let set = |active| {
        let conditions =
            json!([{ "type": "AbleToScale", "status": "True" }, { "type": "ScalingActive", "status": active }]);
        case.set_status("horizontalpodautoscalers/web", json!({ "conditions": conditions }));
    };
    set("False");
    running.awaits("ScalingActive=False");
    set("True");
    running.finish().exits(0).says("has a metrics API");
    let metrics = api_service().replace("$NS.aggregated.test", "metrics.k8s.io");
    case.write("metrics.yaml", &metrics);
    case.run("apply in.yaml metrics.yaml --dry-run").exits(0).never_says("has a metrics API");
}

#[test]
fn a_custom_resource_is_judged_by_its_current_conditions() {
    let case = Case::shared();
    let mut running = wait_for(&case, &[crd(WITH_CONDITIONS), widget("w", "size: 1")]);
    running.awaits("it has no conditions yet");
    case.set_condition("widgets/w", "Synced", "False");
    running.awaits("Synced=False: Tested");
    case.set_status(
        "widgets/w",
        json!({ "observedGeneration": 1, "conditions": [{ "type": "Ready", "status": "True" }] }),
    );
    running.finish().exits(0);

    let mut running = wait_for(&case, &[widget("w", "size: 2")]);
    running.awaits("has not seen this version");
    case.set_status(
        "widgets/w",
        json!({ "observedGeneration": 2, "conditions": [{ "type": "Reconciling", "status": "True" }] }),
    );
    running.awaits("Reconciling=True");
    case.set_condition("widgets/w", "Stalled", "True");
    running.finish().fails_at_once().says("Stalled=True: Tested");
}

#[test]
fn annotations_name_the_condition_or_exempt_the_object_and_the_unknowable_is_admitted() {
    let case = Case::shared();
    let (named, exempt) = (
        widget("named", "").annotated("bootapply/ready-when", "Synced"),
        deployment("web", "").annotated("bootapply/wait", "false"),
    );
    let mut running = wait_with_json(&case, &[crd(FREE_FORM), named, exempt, widget("mute", "")]);
    running.awaits("it has no Synced condition yet");
    case.merge("widgets/named", json!({ "status": { "conditions": [{ "type": "Synced", "status": "True" }] } }));
    running.finish().exits(0).says("the readiness of this Widget cannot be known").counts("1 of 2 ready, 1 unknown");
}

#[test]
fn required_pods_are_matched_by_the_start_of_their_names() {
    let case = Case::controlled();
    let mut running = case
        .input(&[deployment("dns", ""), deployment("proxy", "")])
        .spawn("apply in.yaml --required-pods $NS/dns,$NS/proxy -o json");
    case.start_pods("dns", 1);
    running.awaits("waiting for pod/proxy*");
    case.set_status(&case.pending_pods("proxy", 1)[0], json!({ "phase": "Running" }));
    running.finish().exits(0).counts("2 of 2 ready");
}

#[test]
fn status_gives_each_objects_state_and_a_verdict() {
    let case = Case::controlled();
    let applied =
        [namespace("$NS"), crd(FREE_FORM), widget("w", ""), deployment("web", ""), job("bad", "backoffLimit: 0")];
    case.input(&applied[1..]).run("status in.yaml -o json").exits(1).counts("down: 0 of 4 ready, 4 missing");
    case.apply(&applied, "").exits(0);
    case.end_pod("bad", "Failed");
    case.run("wait job/bad --for condition=Failed").exits(0);
    case.hold_container(&case.pending_pods("web", 1)[0], "ImagePullBackOff", "", &json!({}));
    case.write("more.yaml", &config_map("absent", ""));
    case.run("status in.yaml more.yaml")
        .exits(1)
        .says("\n  pod/web-")
        .says("cannot pull the image app:1")
        .total("partial: 2 of 6 ready, 1 progressing, 1 failed, 1 missing, 1 unknown");

    let events = case.run("status in.yaml more.yaml -o json").exits(1).events();
    let states: Vec<_> =
        events.iter().filter(|event| event["event"] == "status").map(|event| event["health"].clone()).collect();
    assert_eq!(states, ["ready", "ready", "missing", "unknown", "progressing", "failed"]);
    assert_eq!(events.last().unwrap()["verdict"], "partial");
    case.input(&applied[..2]).run("status in.yaml -o json").exits(0).counts("ready: 2 of 2 ready");
    case.run("status more.yaml --as $NS").exits(1).says("unknown").says("cannot be read");
}

fn all_ready(count: i64) -> Value {
    json!({ "observedGeneration": 1, "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count })
}

#[test]
fn a_wait_survives_dropped_and_expired_watches() {
    let case = Case::shared();
    let watches = AtomicUsize::new(0);
    let expired = json!({ "kind": "Status", "status": "Failure", "code": 410, "reason": "Expired" });
    let relay = case.relay(move |seen| {
        match (seen.is_watch() && seen.path.contains("deployments")).then(|| watches.fetch_add(1, SeqCst)) {
            Some(0) => Action::CutShort,
            Some(1) => Action::Answer(200, format!("{}\n", json!({ "type": "ERROR", "object": expired }))),
            Some(2) => Action::Answer(410, expired.to_string()),
            _ => Action::Pass,
        }
    });
    let running = wait_for(&case, &[deployment("web", "")]);
    eventually("a fourth watch", || {
        relay.seen().iter().filter(|seen| seen.is_watch() && seen.path.contains("deployments")).nth(3).map(drop)
    });
    case.set_status("deployments/web", all_ready(1));
    running.finish().exits(0);
}

#[test]
fn a_wait_polls_where_it_may_not_watch_and_fails_where_it_may_not_read() {
    for verbs in [&["get", "list"][..], &["get"], &[]] {
        let case = Case::shared();
        case.grant(&[&["patch", "create"], verbs].concat(), &["deployments"]);
        let mut running = case.input(&[deployment("web", "")]).spawn("apply in.yaml --wait --as $NS");
        if verbs.is_empty() {
            running.finish().fails_at_once().says("it cannot be read");
            continue;
        }
        running.awaits("has not seen this version");
        case.set_status("deployments/web", all_ready(1));
        running.finish().exits(0);
    }
}

#[test]
fn waiting_on_a_thousand_deployments_takes_as_many_requests_as_on_ten() {
    let requests = |count: usize| {
        let case = Case::shared();
        let relay = case.relay(|_| Action::Pass);
        let names: Vec<_> = (0..count).map(|index| format!("web-{index}")).collect();
        let mut running = wait_with_json(&case, &names.iter().map(|name| deployment(name, "")).collect::<Vec<_>>());
        running.awaits("has not seen this version");
        names.iter().for_each(|name| case.set_status(&format!("deployments/{name}"), all_ready(1)));
        running.finish().exits(0).counts(&format!("{count} of {count} ready"));
        let seen = relay.seen();
        let waiting = seen.iter().rev().take_while(|seen| !seen.is_write());
        // A list has a page for every 500 objects, and a watch is renewed every 25 seconds.
        let (watches, reads): (Vec<_>, Vec<_>) =
            waiting.filter(|seen| !seen.path.contains("continue=")).partition(|seen| seen.is_watch());
        assert!(watches.len() < 20, "{watches:?}");
        reads.len()
    };
    assert_eq!([requests(10), requests(1000)], [3, 3]);
}

#[test]
fn a_wait_polls_where_watches_are_held_back() {
    let case = Case::shared();
    let _relay = case.relay(|seen| if seen.is_watch() { Action::Stall } else { Action::Pass });
    let mut running = wait_for(&case, &[deployment("web", "")]);
    running.awaits("has not seen this version");
    case.set_status("deployments/web", all_ready(1));
    running.finish().exits(0);
}

#[test]
fn a_definition_must_be_established_although_its_objects_need_not_wait_for_that() {
    // While the CRD is not served, it would keep other tests from deleting a Namespace.
    let case = Case::fresh();
    if case.lacks("check of a conversion webhook's CA", 31) {
        return;
    }
    let config = "{service: {namespace: $NS, name: absent}, caBundle: bm90IGEgY2VydGlmaWNhdGU=}";
    let conversion = format!(
        "conversion: {{strategy: Webhook, webhook: {{conversionReviewVersions: [v1], clientConfig: {config}}}}}, scope:"
    );
    let mut running = wait_for(&case, &[crd(FREE_FORM).replace("scope:", &conversion), config_map("c", "")]);
    running.awaits("configmap/c created").awaits("Established=False");
    case.merge(
        "customresourcedefinitions/widgets.$NS.example.com",
        json!({ "spec": { "conversion": { "strategy": "None", "webhook": null } } }),
    );
    running.finish().exits(0);
}

#[test]
fn an_object_of_any_kind_that_is_deleted_during_the_wait_is_no_success() {
    let case = Case::shared();
    let maps = [config_map("gone", ""), config_map("replaced", ""), config_map("kept", "")];
    let mut running = wait_with_json(&case, &[&maps[..], &[deployment("web", "")]].concat());
    running.awaits("has not seen this version");
    case.delete("configmaps/gone");
    case.delete("configmaps/replaced");
    case.create("configmaps", json!({ "metadata": { "name": "replaced" } }));
    case.set_status("deployments/web", all_ready(1));
    running.finish().fails_at_once().says("it was deleted after it was applied").counts("1 of 3 ready, 2 missing");
}

#[test]
fn a_template_that_someone_else_replaces_gets_a_warning_and_scaling_does_not() {
    let new_image = json!({ "template": { "spec": { "containers": [{ "name": "app", "image": "app:2" }] } } });
    for (change, warnings) in [(json!({ "replicas": 0 }), 0), (new_image, 1)] {
        let case = Case::shared();
        let mut running = wait_for(&case, &[deployment("web", "")]);
        running.awaits("has not seen this version");
        case.merge("deployments/web", json!({ "spec": change }));
        let mut status = all_ready(warnings);
        status["observedGeneration"] = 2.into();
        case.set_status("deployments/web", status);
        let said = running.finish().exits(0).all();
        assert_eq!(said.contains("someone else changed the pod template"), warnings == 1, "{said}");
    }
}

#[test]
fn ready_for_holds_back_a_workload_that_is_ready() {
    let case = Case::shared();
    case.apply(&[deployment("web", "")], "").exits(0);
    case.set_status("deployments/web", all_ready(1));
    case.spawn("apply in.yaml --wait --ready-for 1h").awaits("it must stay ready for 3600s");
    case.spawn("wait deploy/web --ready-for 1h").awaits("it must stay ready for 3600s");
    case.run("wait deploy/web --ready-for 300ms").exits(0);
}

#[test]
fn a_job_that_left_no_trace_counts_as_done_only_beside_the_rest_of_the_input() {
    let case = Case::shared();
    let input = [config_map("c", ""), job("once", "ttlSecondsAfterFinished: 0")];
    case.input(&input).run("status in.yaml -o json").exits(1).counts("down: 0 of 2 ready");
    case.apply(&input[..1], "").exits(0);
    case.input(&input).run("status in.yaml").exits(0).says("presumably removed by its TTL");
}

#[test]
fn status_and_a_wait_for_deletion_do_not_ask_for_the_data_of_other_secrets() {
    let case = Case::shared();
    let secrets: Vec<_> = (0..12).map(|index| secret(&format!("s{index}"), "a: b")).collect();
    case.apply(&secrets, "").exits(0);
    // A list of whole objects would outgrow a page, and be asked for again with a smaller limit.
    for index in 0..12 {
        let data = json!({ "a": "x".repeat(500_000) });
        case.create("secrets", json!({ "metadata": { "name": format!("foreign-{index}") }, "stringData": data }));
    }
    let relay = case.relay(|_| Action::Pass);
    case.run("status in.yaml -o json").exits(0).counts("12 of 12 ready");
    case.run("wait secret/absent secret/other --for deleted").exits(0);
    let seen = relay.seen();
    let lists: Vec<_> = seen.iter().filter(|seen| seen.path.contains("/secrets?") && !seen.is_watch()).collect();
    assert_eq!(lists.len(), 2, "{lists:?}");
}

#[test]
fn a_deadline_that_passed_before_the_run_does_not_fail_it() {
    let case = Case::shared();
    case.apply(&[deployment("web", "")], "").exits(0);
    let passed = json!({ "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" });
    case.set_status("deployments/web", json!({ "observedGeneration": 1, "conditions": [passed] }));
    case.run("status in.yaml -o json").exits(1).counts("0 of 1 ready, 1 failed");
    let mut running = case.spawn("apply in.yaml --wait");
    running.awaits("since before this run");
    case.set_status("deployments/web", all_ready(1));
    running.finish().exits(0);
}

#[test]
fn a_workload_that_was_scaled_to_zero_is_ready_only_if_its_manifest_or_an_autoscaler_allows_that() {
    let case = Case::shared();
    case.apply(&[deployment("web", "replicas: 2")], "").exits(0);
    case.merge("deployments/web", json!({ "spec": { "replicas": 0 } }));
    case.set_status("deployments/web", json!({ "observedGeneration": 2 }));
    let health = |input: &[String]| {
        let events = case.input(input).run("status in.yaml -o json").events();
        events.into_iter().find(|event| event["object"]["kind"] == "Deployment").unwrap()["health"].clone()
    };
    let scaler = object("keda.sh/v1alpha1", "ScaledObject", "web", "spec: {scaleTargetRef: {name: web}}");
    assert_eq!(health(&[deployment("web", "replicas: 2")]), "failed");
    assert_eq!(health(&[deployment("web", "replicas: 2"), scaler]), "ready");
    assert_eq!(health(&[deployment("web", "")]), "ready");
}

#[test]
fn a_copy_from_before_the_write_gives_no_verdict() {
    let case = Case::shared();
    case.apply(&[crd(FREE_FORM), widget("w", "")], "").exits(0);
    case.merge("widgets/w", json!({ "status": { "ready": true } }));
    let stale = case.get("widgets").to_string();
    case.merge("widgets/w", json!({ "status": { "ready": false } }));
    let _relay = case.relay(move |seen| {
        if seen.path.contains("/widgets?") && !seen.is_watch() {
            Action::Answer(200, stale.clone())
        } else {
            Action::Pass
        }
    });
    wait_for(&case, &[widget("w", "")]).awaits("ready is false");
}

#[test]
fn a_stateful_set_that_is_stuck_on_its_old_pod_names_the_way_out_and_no_longer_timeout() {
    let case = Case::controlled();
    let set = workload("StatefulSet", "db", "serviceName: db", "", "");
    case.apply(std::slice::from_ref(&set), "").exits(0);
    case.pending_pods("db", 1);
    at_deadline("statefulset.apps/db progressing", |timeout| case.run(&format!("wait sts/db --timeout {timeout}")))
        .exits(1)
        .says("raise --timeout")
        .never_says("kubectl delete");
    let way_out = case.expand("kubectl delete pod -n $NS db-0");
    wait_for(&case, &[set.replace("app:1", "app:2")]).awaits(&way_out);
    at_deadline(&way_out, |timeout| case.run(&format!("wait sts/db --timeout {timeout}")))
        .exits(1)
        .never_says("raise --timeout");
}
