//! Each class of failure: which end at once, which are waited out, and what is said.

use crate::support::*;

#[test]
fn permanent_failures_are_tried_once_whatever_their_status() {
    let case = Case::shared();
    let relay = case.relay(|_| Action::Pass);
    let input = [
        deployment("typo", "replica: 1"),
        deployment("type", "replicas: many"),
        deployment("range", "replicas: -1"),
        claim("amount", "").replace("1Gi", "lots"),
    ];
    case.apply(&input, "")
        .fails_at_once()
        .says(".spec.replica: unknown field")
        .says(".spec.replicas: expected numeric")
        .says("must be greater than")
        .says("quantities must match");
    assert_eq!(relay.seen().iter().filter(|seen| seen.is_write()).count(), 4);
}

#[test]
fn a_wrong_kind_or_version_in_a_built_in_group_names_the_right_one() {
    let input = [
        object("apps/v1", "Deploymnet", "a", ""),
        object("extensions/v1beta1", "Ingress", "b", ""),
        object("batch/v1beta1", "CronJob", "c", ""),
    ];
    let ran = Case::shared().apply(&input, "").fails_at_once();
    ran.says("did you mean Deployment in apps/v1?")
        .says("it is served as networking.k8s.io/v1")
        .says("it is served as batch/v1");
}

#[test]
fn a_kind_that_never_comes_fails_at_the_missing_timeout() {
    Case::shared()
        .apply(&[widget("w", "")], "--missing-timeout 1s")
        .exits(1)
        .says("no kind Widget")
        .says("(waited 1s: --missing-timeout)");
}

#[test]
fn a_definition_that_will_never_be_served_fails_with_the_reason() {
    let case = Case::shared();
    let unserved = crd(FREE_FORM).replace("served: true", "served: false");
    case.apply(&[unserved, widget("w", "")], "-o json")
        .fails_at_once()
        .says("it serves no version")
        .counts("1 skipped");
    case.apply(&[crd(FREE_FORM)], "").exits(0);
    let clashing = crd(FREE_FORM).replace("widgets", "others");
    case.apply(&[clashing], "").fails_at_once().says("its names were refused").says("already in use");
}

#[test]
fn a_conflict_names_the_field_the_manager_and_the_flag() {
    let case = Case::shared();
    case.apply(&[config_map("c", "a: ours")], "").exits(0);
    case.merge("configmaps/c", json!({ "data": { "a": "theirs" } }));
    case.run("apply in.yaml").fails_at_once().says(".data.a is owned by \"other\"").says("--force-conflicts");
    assert_eq!(case.get("configmaps/c")["data"]["a"], "theirs");
    case.run("apply in.yaml --force-conflicts -o json").exits(0).counts("1 configured");
    assert_eq!(case.get("configmaps/c")["data"]["a"], "ours");
}

#[test]
fn a_user_who_is_no_administrator_applies_what_is_granted_and_hears_what_is_not() {
    let case = Case::shared();
    case.grant(&["get", "patch", "create"], &["configmaps", "roles", "rolebindings"]);
    case.edit_kubeconfig(|config| config["users"][0]["user"]["token"] = case.plane().token(User::Tenant).into());
    case.apply(&[role_binding("b", "r"), role("r", "get"), config_map("c", "")], "-o json")
        .exits(0)
        .counts("3 created");
    let ran = case.apply(&[secret("s", ""), role("wider", "delete")], "").fails_at_once();
    ran.says("User \"tenant\" cannot patch resource \"secrets\"").says("attempting to grant RBAC permissions");
}

#[test]
fn what_is_being_deleted_is_no_success() {
    let case = Case::shared();
    case.apply(&[config_map("held", "").with("finalizers: [example.com/hold]")], "").exits(0);
    case.delete("configmaps/held");
    case.run("apply in.yaml --missing-timeout 0").exits(1).says("being deleted").says("example.com/hold");

    case.apply(&[config_map("inside", "")], "").exits(0);
    case.delete("namespaces/$NS");
    case.run("apply in.yaml --missing-timeout 0").exits(1).says("is being deleted");
    case.apply(&[namespace("$NS"), config_map("new", "")], "--missing-timeout 0 -o json")
        .exits(1)
        .counts("1 skipped, 1 failed");
}

#[test]
fn a_missing_account_is_waited_for_while_other_work_goes_on() {
    let case = Case::shared();
    let mut running = case
        .input(&[pod("p", "serviceAccountName: late"), deployment("web", "")])
        .spawn("apply in.yaml --missing-timeout 90s -o json");
    running.awaits(r#""name":"web""#).awaits("waiting for pod/p");
    assert!(case.has("deployments/web"));
    case.create("serviceaccounts", json!({ "metadata": { "name": "late" } }));
    running.finish().exits(0).counts("2 created");
}

#[test]
fn a_webhook_that_is_not_up_is_waited_for_and_its_denial_is_final() {
    let case = Case::shared();
    let webhook = Webhook::installed(&case, "configmaps");
    let mut running = case
        .input(&[config_map("good", ""), config_map("fine", ""), config_map("bad", ""), deployment("web", "")])
        .spawn("apply in.yaml");
    running.awaits("deployment.apps/web created").awaits("failed calling webhook");
    let _server = webhook.serve(|object| {
        json!({ "allowed": object["metadata"]["name"] != "bad", "warnings": ["mind the gap"], "status": { "code": 500, "message": "not that one" } })
    });
    running
        .finish()
        .fails_at_once()
        .says("denied the request: not that one")
        .total("3 created, 0 configured, 0 unchanged, 1 failed")
        .says_once("mind the gap");
}

#[test]
fn the_deadline_tells_what_it_was_spent_on_even_with_best_effort() {
    let case = Case::shared();
    Webhook::installed(&case, "configmaps");
    at_deadline("failed calling webhook", |timeout| {
        case.apply(&[config_map("c", "")], &format!("--timeout {timeout} --best-effort"))
    })
    .exits(1)
    .says("timed out after TIMEOUT: failed calling webhook");
}

#[test]
fn an_object_that_is_too_large_is_named_with_its_size() {
    let case = Case::shared();
    let big = |name, bytes| widget(name, &format!("text: {}", "x".repeat(bytes)));
    let ran =
        case.apply(&[crd(FREE_FORM), big("for-etcd", 1_800_000), big("for-the-server", 4_000_000)], "").fails_at_once();
    ran.says(&case.expand("/for-etcd ($NS): the object is too large for the server: 1.7 MiB")).says("3.8 MiB");
}

#[test]
fn nothing_is_written_when_any_input_is_wrong() {
    let case = Case::shared();
    case.write("d/good.yaml", &config_map("good", ""));
    case.write("d/syntax.yaml", "a: [");
    case.write("d/nameless.yaml", "apiVersion: v1\nkind: Secret\n");
    case.run("apply d").exits(2).says("d/syntax.yaml:1").says("d/nameless.yaml:1");
    assert!(!case.has("configmaps/good"));
    assert_eq!(case.run("apply d -o json").exits(2).events().last().unwrap()["errors"], 2);
}

#[test]
fn a_version_that_a_create_only_definition_lacks_is_not_awaited_to_the_deadline() {
    let case = Case::shared();
    case.apply(&[crd(FREE_FORM).replace("name: v1,", "name: v1alpha1,")], "").exits(0);
    let if_absent = crd(FREE_FORM).annotated("addonmanager.kubernetes.io/mode", "EnsureExists");
    case.apply(&[if_absent, widget("w", "")], "--missing-timeout 0")
        .exits(1)
        .says("does not serve")
        .never_says("timed out");
}

#[test]
fn credentials_that_are_refused_during_a_wait_exit_three() {
    let case = Case::shared();
    let _relay =
        case.relay(
            |seen| if seen.path.contains("deployments?") { Action::Answer(401, String::new()) } else { Action::Pass },
        );
    case.apply(&[deployment("web", "")], "--wait").exits(3).says("refused the credentials");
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

#[test]
fn a_refused_content_type_and_an_unknown_field_name_their_way_out() {
    let case = Case::shared();
    case.apply(&[deployment("web", "replica: 1")], "").fails_at_once().says("--validate warn");
    case.apply(&[deployment("web", "replicas: []")], "").fails_at_once().never_says("--validate warn");
    let _relay = case.relay(|seen| if seen.is_write() { Action::Answer(415, String::new()) } else { Action::Pass });
    case.apply(&[config_map("c", "")], "").fails_at_once().says("the server refuses server-side apply");
}
