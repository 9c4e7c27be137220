//! What must be gone before something else may go.

use crate::support::*;

const PRUNE: &str = "--applyset set --prune";

fn hold(case: &Case, short: &str, finalizers: Value) {
    case.merge(short, json!({ "metadata": { "finalizers": finalizers } }));
}

#[test]
fn a_dead_webhook_that_left_the_input_is_named_with_the_way_out() {
    // The second webhook blocks the write to the set's parent.
    for plural in ["secrets", "configmaps"] {
        let case = Case::shared();
        let webhook = Webhook::new(&case, plural);
        case.apply(std::slice::from_ref(&webhook.configuration), PRUNE).exits(0);
        let (probe, path) = (json!({ "metadata": { "name": "probe" } }), case.path(&format!("{plural}?dryRun=All")));
        eventually("the webhook", || {
            (case.api().send("POST", &path, "application/json", &probe).0 == 500).then_some(())
        });

        let configuration = case.expand("validatingwebhookconfiguration.admissionregistration.k8s.io/$NS");
        let mut running = case.input(&[secret("s", "")]).spawn(&format!("apply in.yaml {PRUNE}"));
        running.awaits(&format!("member {configuration} configures that webhook"));
        case.kubectl(&format!("delete {configuration}")).exits(0);
        running.finish().exits(0);
    }
}

#[test]
fn a_controller_stays_until_the_object_with_its_finalizer_is_gone() {
    for command in ["apply stay.yaml --applyset set --prune", "delete --applyset set --yes", "delete in.yaml --yes"] {
        let case = Case::shared();
        case.apply(&[deployment("controller", ""), service("lb", "")], PRUNE).exits(0);
        case.write("stay.yaml", &config_map("stay", ""));
        hold(&case, "services/lb", json!(["lb.example.com/cleanup"]));
        let mut running = case.spawn(command);
        running.awaits("lb.example.com/cleanup");
        assert!(case.has("deployments/controller"), "{command}");
        hold(&case, "services/lb", Value::Null);
        running.finish().exits(0);
        assert!(!case.has("deployments/controller"), "{command}");
    }
}

#[test]
fn a_finalizer_that_stays_fails_the_run_and_is_named() {
    let case = Case::shared();
    case.apply(&[deployment("controller", ""), secret("held", "")], "").exits(0);
    hold(&case, "secrets/held", json!(["example.com/in-use"]));
    let mut running = case.spawn("delete in.yaml --yes -o json");
    running.awaits("example.com/in-use");
    case.shell(&format!("kill -INT {}", running.id())).exits(0);
    let events = running.finish().events();
    let result =
        |name: &str| events.iter().find(|event| event["event"] == "object" && event["object"]["name"] == name).unwrap();
    assert_eq!((&result("held")["outcome"], &result("controller")["outcome"]), (&json!("failed"), &json!("skipped")));
    assert!(result("held")["cause"].as_str().unwrap().contains("example.com/in-use"));
}

#[test]
fn a_claim_holds_no_workload_back() {
    let case = Case::shared();
    case.apply(&[deployment("db", ""), claim("data", ""), config_map("settings", "")], "").exits(0);
    hold(&case, "persistentvolumeclaims/data", json!(["kubernetes.io/pvc-protection", "example.com/snapshot"]));
    let mut running = case.spawn("delete in.yaml --yes --wait");
    running.awaits("pvc-protection");
    assert!(!case.has("deployments/db") && !case.has("configmaps/settings"));
    hold(&case, "persistentvolumeclaims/data", Value::Null);
    running.finish().exits(0);
}

#[test]
fn with_wait_pods_are_gone_before_their_account_and_a_pruned_object_before_the_exit() {
    for command in ["apply stay.yaml --applyset set --prune --wait", "delete in.yaml --yes --wait"] {
        let case = Case::controlled();
        let web = workload("Deployment", "web", "", "serviceAccountName: web", "");
        case.apply(&[web, object("v1", "ServiceAccount", "web", ""), role_binding("web", "view")], PRUNE).exits(0);
        case.write("stay.yaml", &config_map("stay", ""));
        let pod = case.pending_pods("web", 1).remove(0);
        hold(&case, &pod, json!(["example.com/slow-stop"]));
        eventually("a status", || case.get("deployments/web")["status"].get("observedGeneration").map(drop));
        let mut running = case.spawn(command);
        running.awaits("foregroundDeletion");
        assert!(case.has("serviceaccounts/web") && case.has("rolebindings/web"), "{command}");
        hold(&case, &pod, Value::Null);
        running.finish().exits(0);
        assert_eq!([&pod, "deployments/web", "serviceaccounts/web"].map(|short| case.find(short)), [None, None, None]);
    }
}

#[test]
fn the_printed_account_deletes_the_namespace_that_holds_its_role_and_its_set() {
    let case = Case::controlled();
    let inner = |document: String| document.with("namespace: $NS-inner");
    let flags = format!("{PRUNE} --wait --prune-kinds ns,pvc -n $NS-inner");
    let account = "--as system:serviceaccount:$NS-inner:installer";
    case.input(&[
        namespace("$NS-inner"),
        inner(config_map("a", "")),
        inner(claim("data", "").annotated("bootapply/wait", "false")),
    ]);
    case.run(&format!("apply in.yaml {flags}")).exits(0);
    case.shell(&format!("$0 rbac in.yaml --service-account $NS-inner/installer {flags} | $0 apply -")).exits(0);
    case.run(&format!("delete --applyset set -n $NS-inner --yes --wait {account}")).exits(0);
    assert_eq!(case.find("namespaces/$NS-inner"), None);
}

#[test]
fn a_claim_stays_and_gets_no_owner_while_a_stage_is_left_out() {
    let case = Case::shared();
    let stages =
        "stages: [{name: data, wait: false, sources: [{path: claim.yaml}]}, {name: app, sources: [{path: db.yaml}]}]";
    case.write("in/bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\n{stages}\n"));
    case.write("in/claim.yaml", &[claim("data", ""), config_map("settings", "")].concat());
    case.write(
        "in/db.yaml",
        &workload("Deployment", "db", "", "volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]", ""),
    );
    case.run("apply in --applyset set").exits(0);
    case.run("apply in --applyset set --only data --owner clusterrole/view").exits(0);
    assert_eq!(case.get("persistentvolumeclaims/data")["metadata"]["ownerReferences"], Value::Null);
    case.run("delete in --applyset set --skip app --yes").exits(0);
    assert!(case.has("persistentvolumeclaims/data") && !case.has("configmaps/settings"));
}

#[test]
fn what_goes_with_a_namespace_and_crd_is_gone_before_its_operator_if_it_has_a_finalizer() {
    let case = Case::on(Case::shared().plane());
    case.apply(&[namespace("$NS"), crd(FREE_FORM), deployment("operator", "")], "").exits(0);
    case.write("own.yaml", &widget("by-hand", "").with("finalizers: [example.com/operator]"));
    case.kubectl("create -f own.yaml").exits(0);
    let mut running = case.spawn("delete in.yaml --yes");
    running.awaits("example.com/operator");
    assert!(case.has("deployments/operator"));
    hold(&case, "widgets/by-hand", Value::Null);
    running.finish().exits(0).says("as a part of");
}
