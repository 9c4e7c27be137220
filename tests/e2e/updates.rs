//! Edits that kubectl can apply, and that server-side apply alone would refuse or lose.

use base64::prelude::*;
use testbed::Seen;

use crate::support::*;

#[test]
fn an_account_that_leaves_the_manifest_leaves_the_workload() {
    let case = Case::shared();
    let account = |pod: &str| {
        let input = [workload("Deployment", "web", "", pod, "")];
        case.input(&input).run("diff in.yaml").exits(1);
        case.run("apply in.yaml").exits(0);
        case.run("diff in.yaml").exits(0);
        let spec = &case.get("deployments/web")["spec"]["template"]["spec"];
        assert_eq!(spec["serviceAccountName"], spec["serviceAccount"]);
        spec["serviceAccountName"].as_str().unwrap_or_default().to_owned()
    };
    let pods = [
        "serviceAccountName: a",
        "",
        "serviceAccount: b",
        "serviceAccount: c",
        "serviceAccountName: d",
        "serviceAccount: e",
        "",
    ];
    assert_eq!(pods.map(account), ["a", "", "b", "c", "d", "e", ""]);
}

/// The diff foretells the edit, the edit arrives, and the next run only reads.
#[track_caller]
fn arrives(case: &Case, after: String) -> Ran {
    case.input(&[after]).run("diff in.yaml").exits(1);
    let applied = case.run("apply in.yaml").exits(0).total("0 created, 1 configured, 0 unchanged, 0 failed");
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml -o json").exits(0).counts("1 unchanged");
    assert!(!relay.seen().iter().any(Seen::is_write), "{:?}", relay.seen());
    case.edit_kubeconfig(|_| ());
    applied
}

#[test]
fn a_leftover_default_does_not_block_a_valid_manifest() {
    let case = Case::shared();
    let web = |spec, volume| workload("Deployment", "web", spec, &format!("volumes: [{{name: v, {volume}}}]"), "");
    case.apply(&[web("", "")], "").exits(0);
    case.merge("deployments/web", json!({ "spec": { "minReadySeconds": 7 } }));
    arrives(&case, web("strategy: {type: Recreate}", "secret: {secretName: s}")).never_says("warning");
    let spec = &case.get("deployments/web")["spec"];
    assert_eq!([&spec["strategy"], &spec["minReadySeconds"]], [&json!({ "type": "Recreate" }), &json!(7)]);
    assert!(spec["template"]["spec"]["volumes"][0]["emptyDir"].is_null());
}

#[test]
fn egress_rules_that_a_network_policy_gains_or_loses_take_effect() {
    let case = Case::shared();
    let policy = |rules: &str| {
        object("networking.k8s.io/v1", "NetworkPolicy", "p", &format!("spec: {{podSelector: {{}}, {rules}}}"))
    };
    let types =
        || case.get("/apis/networking.k8s.io/v1/namespaces/$NS/networkpolicies/p")["spec"]["policyTypes"].clone();
    case.apply(&[policy("")], "").exits(0);
    arrives(&case, policy("egress: [{}]"));
    assert_eq!(types(), json!(["Ingress", "Egress"]));
    arrives(&case, policy(""));
    assert_eq!(types(), json!(["Ingress"]));
}

#[test]
fn an_injected_value_gives_way_and_a_persons_choice_does_not() {
    let case = Case::shared();
    let hook = "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: 'https://127.0.0.1:1/'}}}, group:";
    case.apply(&[crd(FREE_FORM).replace("group:", hook), deployment("web", "")], "").exits(0);
    let bundle = BASE64_STANDARD.encode(case.plane().authority.identity().certificate);
    let injected = json!({ "spec": { "conversion": { "webhook": { "clientConfig": { "caBundle": bundle } } } } });
    case.merge("customresourcedefinitions/widgets.$NS.example.com", injected);
    arrives(&case, crd(FREE_FORM)).says("which \"other\" set, is removed");

    case.kubectl(r#"patch deployment web -p {"spec":{"strategy":{"rollingUpdate":{"maxSurge":3}}}}"#).exits(0);
    case.apply(&[deployment("web", "strategy: {type: Recreate}")], "").fails_at_once().says("kubectl-patch");
    case.run("apply in.yaml --force-conflicts").exits(0);
}

#[test]
fn an_entry_of_a_removed_version_is_mended_and_a_stored_version_has_its_own_remedy() {
    let case = Case::shared();
    let old = "versions: [{name: v0, served: true, storage: false, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}, ";
    let both = crd(FREE_FORM).replace("versions: [", old);
    case.apply(&[both.clone(), widget("w", "size: 1")], "").exits(0);
    let in_old_version = "/apis/$NS.example.com/v0/namespaces/$NS/widgets/w";
    case.merge(in_old_version, json!({ "spec": { "theirs": 1 } }));
    case.apply(&[crd(FREE_FORM)], "").exits(0);
    eventually("the old version to go", || case.find(in_old_version).is_none().then_some(()));
    case.apply(&[widget("w", "size: 2, theirs: 2")], "").fails_at_once().says("conflict");
    arrives(&case, widget("w", "size: 2"));
    assert_eq!(case.get("widgets/w")["spec"], json!({ "size": 2, "theirs": 1 }));

    case.apply(&[crd(FREE_FORM).replace("name: v1", "name: v2")], "")
        .fails_at_once()
        .says("served: false")
        .never_says("correct the manifest");
}

#[test]
fn one_port_can_have_two_names() {
    let case = Case::shared();
    if case.lacks("tracking of repeated list keys", 29) {
        return;
    }
    let web = |second: &str, spec| {
        workload("Deployment", "web", spec, "", &format!("ports: [{{name: http, containerPort: 80}}, {second}]"))
    };
    let names = || {
        let ports = case.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["ports"].clone();
        ports.as_array().unwrap().iter().map(|port| port["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    case.apply(&[web("{name: a, containerPort: 80}", "minReadySeconds: 1")], "-o json").exits(0).counts("1 created");
    arrives(&case, web("{name: b, containerPort: 80}", ""));
    assert_eq!(names(), ["http", "b"]);
    assert!(case.get("deployments/web")["spec"]["minReadySeconds"].is_null());
    arrives(&case, web("", ""));
    assert_eq!(names(), ["http"]);
    arrives(&case, web("{name: c, containerPort: 80}", ""));
    assert_eq!(names(), ["http", "c"]);
}
