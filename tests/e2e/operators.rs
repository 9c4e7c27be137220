//! Custom resources under `apply --wait`, `wait` and `status`, and the rules that users name.

use crate::support::*;

#[test]
fn a_failed_phase_keeps_a_wait_going_and_shows_its_message() {
    let case = Case::shared();
    let mut running = case
        .input(&[crd(FREE_FORM), widget("w", "").annotated("bootapply/ready-when", "jsonpath={.status.phase}=Ready")])
        .spawn("apply in.yaml --wait");
    running.awaits("selects nothing yet");
    case.merge("widgets/w", json!({ "status": { "phase": "Failed", "message": "no such chart" } }));
    running.awaits("it is \"Failed\"");
    case.write("plain.yaml", &widget("w", ""));
    case.run("status plain.yaml").exits(1).says("progressing").says("phase Failed: no such chart");
    case.merge("widgets/w", json!({ "status": { "phase": "Ready", "message": null } }));
    running.finish().exits(0);
    case.run("status plain.yaml").exits(0);
}

#[test]
fn failed_when_ends_the_wait() {
    for criterion in ["Purple", r#"jsonpath={.status.conditions[?(@.type=="Purple")].reason}=Tested"#] {
        let case = Case::shared();
        let input = [crd(WITH_CONDITIONS), widget("w", "").annotated("bootapply/failed-when", criterion)];
        let running = case.input(&input).spawn("apply in.yaml --wait");
        case.set_condition("widgets/w", "Purple", "True");
        running.finish().fails_at_once().says("bootapply/failed-when holds");
    }
}

#[test]
fn a_json_path_reads_any_field_and_prints_no_secret() {
    let case = Case::shared();
    case.apply(&[secret("s", "other: value-marker"), deployment("web", "")], "").exits(0);
    case.run("wait deploy/web --for jsonpath={.spec.template.spec.containers[0].image}=app:1").exits(0);
    let mut running = case.spawn(r"wait secret/s --for jsonpath={.data.tls\.crt}");
    running.awaits("selects nothing yet");
    case.merge("secrets/s", json!({ "stringData": { "tls.crt": "x" } }));
    running.finish().exits(0);
    let mut running = case.spawn("wait secret/s --for jsonpath={.data.other}=eA==");
    running.awaits("is not so");
    case.merge("secrets/s", json!({ "stringData": { "other": "x" } }));
    running.finish().exits(0).never_says("dmFsdWUt");
}

#[test]
fn a_bad_json_path_is_an_input_error() {
    let case = Case::offline();
    for value in ["jsonpath={.status[}", "{.status.phase}=Ready"] {
        case.input(&[config_map("c", "").annotated("bootapply/ready-when", value)]);
        case.run("render in.yaml").exits(2).says("in.yaml:").says("jsonpath={.status.phase}=Running");
    }
    case.run("wait pod/p --for jsonpath={.a").exits(2).says("the JSONPath is not valid");
}

#[test]
fn what_is_paused_or_suspended_ends_the_wait_at_once() {
    let case = Case::shared();
    case.apply(&[deployment("web", "paused: true")], "--wait").fails_at_once().says("it is paused");
    case.apply(&[job("later", "suspend: true")], "--wait").fails_at_once().says("it is suspended");
    case.apply(&[crd(WITH_CONDITIONS), widget("w", "suspend: true")], "--wait").fails_at_once().says("by spec.suspend");
}

#[test]
fn a_second_run_does_not_wait_again_for_a_status_that_never_came() {
    let case = Case::shared();
    let schema =
        "properties: {spec: {type: object}, status: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
    let input = [crd(schema), widget("w", "")];
    case.apply(&input, "--wait").exits(0).says("no Ready condition yet").says("cannot be known");
    case.apply(&input, "--wait").exits(0).never_says("no Ready condition yet").says("cannot be known");
}

#[test]
fn an_edited_object_does_not_pass_on_the_status_from_before_the_edit() {
    let case = Case::shared();
    case.apply(&[crd(WITH_CONDITIONS), widget("w", "size: 1")], "").exits(0);
    case.set_condition("widgets/w", "Ready", "True");
    let running = case.input(&[widget("w", "size: 2")]).spawn("apply in.yaml --wait");
    // A controller that has nothing to add does not hold the run up for ever.
    running.finish().exits(0).says("its status is from before this edit");
    case.run("apply in.yaml --wait").exits(0).never_says("before this edit");
}

#[test]
fn an_unready_resource_shows_the_unready_objects_that_it_owns() {
    let case = Case::shared();
    let part_crd = crd(WITH_CONDITIONS).replace("widgets", "parts").replace("Widget", "Part").replace("[w$NS]", "[]");
    case.apply(&[crd(WITH_CONDITIONS), part_crd, widget("w", "")], "").exits(0);
    let parts = case.path("/apis/$NS.example.com/v1/namespaces/$NS/parts");
    let api_version = case.expand("$NS.example.com/v1");
    for (name, uid, ready) in [
        ("bad", case.uid("widgets/w"), "False"),
        ("good", case.uid("widgets/w"), "True"),
        ("former", json!("x"), "False"),
    ] {
        let owner = json!({ "apiVersion": api_version, "kind": "Widget", "name": "w", "uid": uid });
        let metadata = json!({ "name": name, "ownerReferences": [owner] });
        case.create(&parts, json!({ "apiVersion": api_version, "kind": "Part", "metadata": metadata }));
        case.set_condition(&format!("{parts}/{name}"), "Ready", ready);
    }
    let cause = case.expand("it owns part.$NS.example.com/bad ($NS): Ready=False: Tested");
    case.input(&[widget("w", "")]).spawn("apply in.yaml --wait").awaits(&cause);
    let events = case.run("status in.yaml -o json").exits(1).events();
    let status = events.iter().find(|event| event["event"] == "status").unwrap();
    assert_eq!(status["findings"], json!([{ "pod": null, "pods": 0, "cause": cause }]));

    case.set_condition("widgets/w", "Ready", "True");
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml --wait").exits(0);
    assert!(relay.seen().iter().all(|seen| !seen.path.contains("/parts")));
}

#[test]
fn a_subscription_is_ready_when_its_csv_has_succeeded() {
    let case = Case::shared();
    let olm = |text: String, kind: &str| {
        let text = text.replace("$NS.example.com", "operators.coreos.com").replace("[w$NS]", "[]");
        text.replace("widgets", &format!("{}s", kind.to_lowercase())).replace("Widget", kind)
    };
    let (subscription, csv) =
        (olm(widget("op", ""), "Subscription"), olm(widget("op.v1", ""), "ClusterServiceVersion"));
    let crds = ["Subscription", "ClusterServiceVersion"].map(|kind| olm(crd(FREE_FORM), kind));
    case.apply(&[&crds[..], &[subscription.clone(), csv]].concat(), "").exits(0);
    let report = |short: &str, status: Value| {
        case.merge(&format!("/apis/operators.coreos.com/v1/namespaces/$NS/{short}"), json!({ "status": status }));
    };
    report("subscriptions/op", json!({ "state": "AtLatestKnown", "installedCSV": "op.v1" }));
    report("clusterserviceversions/op.v1", json!({ "phase": "Installing" }));
    let mut running = case.input(&[subscription]).spawn("apply in.yaml --wait");
    running.awaits("its CSV op.v1 has not succeeded: Installing");
    report("clusterserviceversions/op.v1", json!({ "phase": "Succeeded" }));
    running.finish().exits(0);
}

#[test]
fn a_workload_that_keda_scaled_to_zero_is_ready_without_its_scaled_object() {
    let case = Case::controlled();
    case.apply(&[deployment("web", "replicas: 1")], "").exits(0);
    case.kubectl("autoscale deployment/web --name keda-hpa-web --max 3").exits(0);
    case.kubectl("scale deployment/web --replicas 0").exits(0);
    case.kubectl("rollout status deployment/web").exits(0);
    case.run("status in.yaml").exits(0);
}
