//! `config.kubernetes.io/depends-on`.

use crate::support::*;

#[test]
fn an_object_waits_until_its_dependencies_are_ready_and_holds_nothing_else_back() {
    let case = Case::controlled();
    let late = config_map("late", "").depending_on("apps/namespaces/$NS/Deployment/db, /namespaces/$NS/Secret/outside");
    let mut running = case
        .input(&[late, deployment("db", ""), Webhook::new(&case, "limitranges").configuration])
        .spawn("apply in.yaml -o json");
    running.awaits("ValidatingWebhookConfiguration").awaits("waiting for the dependency deployment.apps/db");
    case.start_pods("db", 1);
    running.awaits("waiting for the dependency secret/outside");
    assert!(!case.has("configmaps/late"));
    case.create("secrets", json!({ "metadata": { "name": "outside" } }));
    running.finish().exits(0).counts("3 created");
}

#[test]
fn a_dependency_that_fails_skips_its_dependents() {
    let case = Case::controlled();
    let web = deployment("web", "").depending_on("batch/namespaces/$NS/Job/migrate");
    let running = case.input(&[web, job("migrate", "backoffLimit: 0")]).spawn("apply in.yaml -o json");
    case.end_pod("migrate", "Failed");
    running.finish().fails_at_once().says("it depends on job.batch/migrate").counts("1 skipped");
    assert!(!case.has("deployments/web"));
}

#[test]
fn a_dependency_obeys_ready_for_and_logs() {
    let case = Case::controlled();
    let late = |dependency: &str| config_map("late", "").depending_on(dependency);
    case.input(&[late("apps/namespaces/$NS/Deployment/db"), deployment("db", "")]);
    let mut running = case.spawn("apply in.yaml --ready-for 1h");
    case.start_pods("db", 1);
    running.awaits("it must stay ready for 3600s");
    drop(running);

    case.input(&[late("/namespaces/$NS/Pod/check"), pod("check", "restartPolicy: Never")]);
    let running = case.spawn("apply in.yaml --logs");
    let ended = json!({ "terminated": { "exitCode": 1, "message": "last words" } });
    let container =
        json!({ "name": "app", "image": "app:1", "imageID": "", "ready": false, "restartCount": 0, "state": ended });
    case.set_status("pods/check", json!({ "phase": "Failed", "containerStatuses": [container] }));
    running.finish().fails_at_once().says("last words");
    assert!(!case.has("configmaps/late"));
}

#[test]
fn a_custom_resource_is_held_behind_a_webhook_that_starts_late() {
    let case = Case::shared();
    let webhook = Webhook::new(&case, "widgets");
    let guarded = widget("w", "").depending_on("admissionregistration.k8s.io/ValidatingWebhookConfiguration/$NS");
    let mut running =
        case.input(&[guarded, crd(FREE_FORM), webhook.configuration.clone()]).spawn("apply in.yaml -o json");
    running.awaits("failed calling webhook");
    assert!(!case.has("widgets/w"));
    let _server = webhook.serve(|_| json!({ "allowed": true, "warnings": ["seen by the webhook"] }));
    running.finish().exits(0).says("seen by the webhook").counts("3 created");
}

#[test]
fn plan_shows_the_edges_and_refuses_a_cycle() {
    let case = Case::offline();
    let on =
        |name: &str, other: &str| config_map(name, "").depending_on(&format!("/namespaces/default/ConfigMap/{other}"));
    case.input(&[on("a", "b"), on("b", "outside")]);
    let text = case.run("plan in.yaml").exits(0).stdout;
    assert!(
        text.contains(
            "  configmap/b (default)  in.yaml:9\n    depends on configmap/outside (default)\n  configmap/a (default)"
        ),
        "{text}"
    );
    case.run("plan in.yaml -o dot")
        .exits(0)
        .says("digraph")
        .says("\"configmap/a (default)\" -> \"configmap/b (default)\";");
    assert_eq!(case.run("plan in.yaml -o json").exits(0).events()[1]["depends_on"][0]["name"], "b");

    let ran = case.input(&[on("a", "b"), on("b", "a")]).run("plan in.yaml").exits(2);
    ran.says("dependency cycle: configmap/a (default) -> configmap/b (default) -> configmap/a (default)");
    case.input(&[config_map("a", "").depending_on("nonsense")]).run("plan in.yaml").exits(2).says("in.yaml:5");
}

const ADMISSION: &str = "admissionregistration.k8s.io";

/// A policy and its binding, both named `$NS-NAME`, which deny the Secret `NAME` in the case's namespace.
fn policy_against(name: &str) -> [String; 2] {
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"], "resourceNames": [name] });
    let selector = json!({ "matchLabels": { "kubernetes.io/metadata.name": "$NS" } });
    let policy = json!({
        "matchConstraints": { "resourceRules": [rule], "namespaceSelector": selector },
        "validations": [{ "expression": "false", "message": "not this one" }],
    });
    let (version, own_name) = (format!("{ADMISSION}/v1"), format!("$NS-{name}"));
    let binding = json!({ "policyName": own_name, "validationActions": ["Deny"] });
    [
        object(&version, "ValidatingAdmissionPolicy", &own_name, &format!("spec: {policy}")),
        object(&version, "ValidatingAdmissionPolicyBinding", &own_name, &format!("spec: {binding}")),
    ]
}

fn guarded(name: &str, kind: &str) -> String {
    secret(name, "").depending_on(&format!("{ADMISSION}/{kind}/$NS-{name}"))
}

#[test]
fn a_dependent_never_gets_past_its_policy_and_the_probe_is_removed() {
    // Other tests make and remove probes too.
    let case = Case::fresh();
    if case.lacks("stable admission policies", 30) {
        return;
    }
    let relay = case.relay(|_| Action::Pass);
    for (name, kind) in [("a", "ValidatingAdmissionPolicyBinding"), ("b", "ValidatingAdmissionPolicy")] {
        let [policy, binding] = policy_against(name);
        case.apply(&[guarded(name, kind), policy, binding], "").exits(1).says("not this one");
    }
    let denied_probes =
        relay.seen().into_iter().filter(|seen| seen.path.contains("/default/configmaps") && seen.status == Some(422));
    assert_eq!(denied_probes.count(), 2);
    assert_eq!(probes(&case), [""; 0]);

    case.apply(&policy_against("outside"), "").exits(0);
    case.apply(&[guarded("outside", "ValidatingAdmissionPolicyBinding")], "").exits(1).says("not this one");
    assert_eq!(case.names("secrets"), [""; 0]);
}

fn probes(case: &Case) -> Vec<String> {
    let plurals = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"];
    let names = plurals.into_iter().flat_map(|plural| case.names(&format!("/apis/{ADMISSION}/v1/{plural}")));
    names.filter(|name| name.starts_with("bootapply-probe")).collect()
}

#[test]
fn a_policy_that_another_run_has_just_written_is_awaited_and_that_runs_probe_is_removed() {
    let case = Case::fresh();
    if case.lacks("stable admission policies", 30) {
        return;
    }
    for name in ["a", "b", "c"] {
        let [policy, binding] = policy_against(name);
        case.apply(&[policy.clone(), binding.clone()], "").exits(0);
        case.apply(&[guarded(name, "ValidatingAdmissionPolicy"), policy, binding], "").exits(1).says("not this one");
    }

    let [policy, binding] = policy_against("killed");
    case.input(&[guarded("killed", "ValidatingAdmissionPolicy"), policy, binding]);
    // The probe's dry runs never get through, so the run is still probing when it is killed.
    let _relay = case.relay(|seen| {
        let created = json!({ "metadata": { "name": "probe" } }).to_string();
        if seen.method == "POST" { Action::Answer(201, created) } else { Action::Pass }
    });
    let killed = case.spawn("apply in.yaml");
    eventually("a probe", || (probes(&case).len() == 2).then_some(()));
    drop(killed);
    case.edit_kubeconfig(|_| ());
    case.run("apply in.yaml").exits(1).says("not this one");
    assert_eq!((probes(&case), case.names("secrets")), (vec![], vec![]));
}

#[test]
fn two_runs_that_probe_at_once_each_get_their_proof() {
    let first = Case::fresh();
    if first.lacks("stable admission policies", 30) {
        return;
    }
    let cases = [Case::on(first.plane()).with_namespace(), first];
    let relays = cases.each_ref().map(|case| case.relay(|_| Action::Pass));
    let [policy, binding] = policy_against("a");
    let input = [guarded("a", "ValidatingAdmissionPolicy"), policy, binding];
    let runs = cases.each_ref().map(|case| case.input(&input).spawn("apply in.yaml"));
    for (running, relay) in runs.into_iter().zip(relays) {
        running.finish().exits(1).says("not this one");
        assert!(relay.seen().iter().any(|seen| seen.path.contains("/default/configmaps") && seen.status == Some(422)));
    }
    assert_eq!(probes(&cases[0]), [""; 0]);
}

#[test]
fn an_account_that_may_not_probe_still_waits_for_the_policy() {
    let case = Case::shared();
    if case.lacks("stable admission policies", 30) {
        return;
    }
    let [policy, binding] = policy_against("a");
    case.input(&[guarded("a", "ValidatingAdmissionPolicyBinding"), policy, binding]);
    case.shell("$0 rbac in.yaml --service-account $NS/installer | $0 apply -").exits(0);
    case.run("apply in.yaml --as system:serviceaccount:$NS:installer").exits(1).says("not this one");
}

#[test]
fn a_dependent_of_a_fail_open_webhook_waits_for_its_backend_and_its_ca() {
    let case = Case::controlled();
    let hook = json!({
        "name": "open.$NS.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
        "clientConfig": { "service": { "namespace": "$NS", "name": "hook" }, "caBundle": "Cg==" },
    });
    let configuration =
        object(&format!("{ADMISSION}/v1"), "ValidatingWebhookConfiguration", "$NS-a", &format!("webhooks: [{hook}]"));
    case.input(&[
        guarded("a", "ValidatingWebhookConfiguration"),
        configuration,
        service("hook", ""),
        deployment("hook", ""),
    ]);
    let mut running = case.spawn("apply in.yaml --missing-timeout 90s -o json");
    running.awaits("waiting for the dependency deployment.apps/hook");
    case.start_pods("hook", 1);
    running.awaits("has no caBundle");
    assert!(!case.has("secrets/a"));
    let mut webhooks = case.get("validatingwebhookconfigurations/$NS-a")["webhooks"].clone();
    webhooks[0]["clientConfig"]["caBundle"] = "Y2E=".into();
    case.merge("validatingwebhookconfigurations/$NS-a", json!({ "webhooks": webhooks }));
    running.finish().exits(0).counts("4 created");

    case.delete("secrets/a");
    case.delete("validatingwebhookconfigurations/$NS-a");
    case.run("apply in.yaml --missing-timeout 0").exits(1).says("has no caBundle");
    assert!(!case.has("secrets/a"));
}
