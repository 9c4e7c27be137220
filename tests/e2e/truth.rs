//! Exit 0 describes the cluster, and what kubectl can apply arrives.

use base64::prelude::*;
use testbed::Seen;

use crate::support::*;

const CLOSED_IN_OPEN: &str = "properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true, \
    properties: {closed: {type: object, properties: {size: {type: integer}}}}}}";

#[test]
fn a_field_that_the_server_would_prune_is_refused_before_the_write() {
    let case = Case::shared();
    let typo = widget("w", "free: 1, closed: {szie: 3}");
    case.apply(&[crd(CLOSED_IN_OPEN), typo.clone()], "").exits(1).says(".spec.closed.szie: unknown field");
    case.grant(&["get", "patch", "create"], &["widgets"]);
    for flags in ["", "--as $NS", "--dry-run"] {
        case.apply(std::slice::from_ref(&typo), flags).fails_at_once().says(".spec.closed.szie: unknown field");
    }
    assert!(!case.has("widgets/w"));
}

#[test]
fn validate_warn_leaves_unknown_fields_out_and_names_each() {
    let case = Case::shared();
    let web =
        workload("Deployment", "web", "replica: 2, pased: true", "", "imgae: x, ports: [{containerPort: 80, nme: a}]");
    let once = config_map("once", "a: b")
        .with("lables: {a: b}")
        .annotated("client.lifecycle.config.k8s.io/mutation", "ignore");
    let ran = case
        .apply(&[crd(CLOSED_IN_OPEN), widget("w", "closed: {szie: 3, size: 1}"), web, once], "--validate warn")
        .exits(0);
    [".replica ", ".pased ", ".imgae ", ".nme ", ".szie ", ".lables "].into_iter().fold(ran, Ran::says);
    assert_eq!(case.get("widgets/w")["spec"], json!({ "closed": { "size": 1 } }));
    case.run("apply in.yaml --validate warn -o json").exits(0).counts("4 unchanged");
    case.apply(&[deployment("web", "replicas: two")], "--validate warn").fails_at_once();
}

#[test]
fn a_field_that_a_webhook_removed_is_named_and_a_zero_value_is_not() {
    let case = Case::shared();
    let probe = json!({ "metadata": { "name": "probe" }, "data": { "banned": "x" } });
    let _webhook =
        Webhook::mutating(&case, "configmaps", &probe, |_| json!([{ "op": "remove", "path": "/data/banned" }]));
    case.apply(&[config_map("c", "a: b, banned: x")], "").exits(0).says("does not store .data.banned");
    let zeros = workload(
        "Deployment",
        "web",
        "",
        "hostNetwork: false, nodeSelector: {}",
        "args: [], env: [{name: A, value: ''}]",
    );
    case.apply(&[zeros], "").exits(0).never_says("warning");
    // The patch cannot be used on this one, and never will be.
    case.apply(&[config_map("other", "a: b")], "").fails_at_once().says("mend that webhook");
}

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

#[test]
fn a_token_needs_its_account() {
    let case = Case::shared();
    let token = object("v1", "Secret", "t", "type: kubernetes.io/service-account-token")
        .annotated("kubernetes.io/service-account.name", "robot");
    case.apply(std::slice::from_ref(&token), "--missing-timeout 0").exits(1).says("\"robot\" does not exist");
    assert!(!case.has("secrets/t"));
    case.apply(&[token, object("v1", "ServiceAccount", "robot", "")], "").exits(0);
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

#[test]
fn only_a_quota_that_this_run_raised_is_waited_for() {
    let case = Case::shared();
    let quota = |count: u8| object("v1", "ResourceQuota", "q", &format!("spec: {{hard: {{services: '{count}'}}}}"));
    let set_status = |count: &str| {
        case.merge(
            "resourcequotas/q/status",
            json!({ "status": { "hard": { "services": count }, "used": { "services": "0" } } }),
        );
    };
    case.apply(&[quota(0)], "").exits(0);
    set_status("0");
    let probe = json!({ "metadata": { "name": "probe" }, "spec": { "ports": [{ "port": 1 }] } });
    eventually("the quota", || {
        (case.api().send("POST", &case.path("services?dryRun=All"), "application/json", &probe).0 == 403).then_some(())
    });
    case.apply(&[quota(0), service("s", "")], "").fails_at_once().says("exceeded quota");
    case.input(&[quota(1), service("s", "")]).run("diff in.yaml").exits(1);
    let mut running = case.spawn("apply in.yaml");
    running.awaits("exceeded quota");
    set_status("1");
    running.finish().exits(0);
}

#[test]
fn a_manifests_own_words_are_neither_obeyed_nor_printed() {
    let case = Case::shared();
    let with = |container: &str| workload("Job", "j", "", "restartPolicy: Never", container);
    let words = "args: ['failed calling webhook hush-hush']";
    case.apply(&[with(words)], "").exits(0);
    case.apply(&[with(words).replace("app:1", "app:2")], "")
        .fails_at_once()
        .says("field is immutable")
        .never_says("hush");
    for container in ["imagePullPolicy: 'request is too large hush'", r#"env: "conversion webhook for\nhush""#] {
        case.apply(&[with(container)], "").fails_at_once().never_says("hush").never_says("too large");
    }
}

#[test]
fn a_failed_objects_event_tells_the_kind_of_failure() {
    let case = Case::shared();
    case.create("configmaps", json!({ "metadata": { "name": "theirs" }, "data": { "a": "1" } }));
    let input = [
        config_map("theirs", "a: '2'"),
        deployment("typo", "replica: 1"),
        config_map("astray", "").with("namespace: absent"),
    ];
    let events = case.apply(&input, "-o json --missing-timeout 0").exits(1).events();
    let kind = |name: &str| events.iter().find(|event| event["object"]["name"] == name).unwrap()["failure"].clone();
    assert_eq!(["theirs", "typo", "astray"].map(kind), ["conflict", "invalid", "missing"]);
}
