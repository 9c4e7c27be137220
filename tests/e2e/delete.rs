//! The `delete` command.

use std::io::Write;
use std::process::Stdio;

use crate::support::*;

#[test]
fn custom_resources_are_gone_before_their_operator_and_definition() {
    let case = Case::on(Case::controlled().plane());
    let held = widget("w", "").with("finalizers: [example.com/operator]");
    case.apply(
        &[
            namespace("$NS"),
            crd(FREE_FORM),
            deployment("operator", ""),
            held,
            Webhook::new(&case, "limitranges").configuration,
        ],
        "",
    )
    .exits(0);
    let mut running = case.spawn("delete in.yaml --yes --wait -o json");
    running.awaits("held by the finalizers example.com/operator");
    assert!(case.has("deployments/operator") && !case.has("validatingwebhookconfigurations/$NS"));
    case.merge("widgets/w", json!({ "metadata": { "finalizers": null } }));
    running.finish().exits(0).counts("5 deleted");
    assert_eq!(case.find("namespaces/$NS"), None);
    case.run("delete in.yaml --yes -o json").exits(0).counts("0 deleted, 5 absent");
}

#[test]
fn a_custom_resource_that_does_not_go_keeps_its_operator() {
    let case = Case::shared();
    case.apply(
        &[crd(FREE_FORM), deployment("operator", ""), widget("w", "").with("finalizers: [example.com/operator]")],
        "",
    )
    .exits(0);
    at_deadline("example.com/operator", |timeout| {
        case.run(&format!("delete in.yaml --yes --timeout {timeout} -o json"))
    })
    .exits(1)
    .counts("2 skipped, 1 failed");
    assert!(case.has("deployments/operator"));
}

#[test]
fn wait_names_the_finalizers_that_block() {
    let case = Case::shared();
    case.apply(&[config_map("held", "").with("finalizers: [example.com/hold]")], "").exits(0);
    at_deadline("example.com/hold", |timeout| case.run(&format!("delete in.yaml --yes --wait --timeout {timeout}")))
        .exits(1)
        .says("timed out after TIMEOUT: it is being deleted, held by the finalizers example.com/hold");
}

#[test]
fn nothing_goes_without_a_yes() {
    let case = Case::shared();
    case.apply(&[config_map("c", "")], "").exits(0);
    run(case.command("delete in.yaml").env("BOOTAPPLY_YES", "true")).exits(2).says("--yes");
    case.run("delete in.yaml --dry-run").exits(0).says("configmap/c would be deleted");
    case.run("delete --yes").exits(2);
    for (answer, code) in [("\n", 1), ("no\n", 1), ("y\n", 0)] {
        assert!(case.has("configmaps/c"));
        let mut terminal = case.program("script", "--quiet --return /dev/null --command");
        let mut running = Running::start(terminal.arg(format!("'{BINARY}' delete in.yaml")).stdin(Stdio::piped()));
        running.awaits("configmap/c").awaits("[y/N]").input().write_all(answer.as_bytes()).unwrap();
        running.finish().exits(code);
    }
    assert!(!case.has("configmaps/c"));
}

#[test]
fn keep_annotations_and_system_namespaces_are_honoured() {
    let case = Case::shared();
    let kept = widget("w", "").annotated("helm.sh/resource-policy", "keep");
    case.apply(&[namespace("$NS"), crd(FREE_FORM), kept, config_map("live", ""), config_map("plain", "")], "").exits(0);
    case.merge(
        "configmaps/live",
        json!({ "metadata": { "annotations": { "client.lifecycle.config.k8s.io/deletion": "detach" } } }),
    );
    case.write("system.yaml", &namespace("kube-node-lease"));
    case.run("delete in.yaml system.yaml --yes -o json").exits(0).counts("1 deleted, 5 kept");
    assert!(
        ["widgets/w", "configmaps/live", "namespaces/$NS", "namespaces/kube-node-lease"]
            .iter()
            .all(|short| case.has(short))
    );
}

#[test]
fn a_set_is_deleted_by_its_record_and_its_parent_last() {
    let case = Case::controlled();
    case.apply(&[config_map("bystander", "")], "").exits(0);
    case.apply(
        &[config_map("c", ""), claim("data", ""), secret("s", "").annotated("helm.sh/resource-policy", "keep")],
        "--applyset set",
    )
    .exits(0);
    case.run("delete --applyset set --yes --wait -o json").exits(0).counts("2 deleted, 2 kept");
    let left = || ["bystander", "c", "set"].map(|name| case.has(&format!("configmaps/{name}")));
    assert_eq!(left(), [true, false, true]);
    case.merge("secrets/s", json!({ "metadata": { "annotations": null } }));
    case.run("delete --applyset set --yes --wait -o json").exits(0).counts("2 deleted");
    assert_eq!(left(), [true, false, false]);
    case.run("delete --applyset set --yes -o json").exits(0).counts("1 absent");
    case.run("delete --applyset bystander --yes").exits(2);
}

#[test]
fn a_set_that_holds_its_parents_namespace_goes_whole() {
    let case = Case::on(Case::controlled().plane());
    case.apply(&[namespace("$NS"), config_map("c", "")], "--applyset set").exits(0);
    case.run("delete --applyset set --yes --wait").exits(0);
    assert_eq!(case.find("namespaces/$NS"), None);
}

#[test]
fn a_misspelt_kind_is_not_taken_for_an_absent_object() {
    let case = Case::shared();
    case.apply(&[deployment("web", ""), config_map("c", "")], "").exits(0);
    case.input(&[deployment("web", "").replace("Deployment", "Deploymnet"), config_map("c", "")]);
    case.run("delete in.yaml --yes").fails_at_once().says("did you mean Deployment");
    assert!(case.has("configmaps/c"));
}

#[test]
fn stages_are_deleted_in_reverse_and_each_is_gone_before_the_next() {
    let case = Case::shared();
    // By tier alone, the Service would go before the ConfigMap.
    case.write("stages/1.yaml", &service("first", ""));
    case.write("stages/2.yaml", &config_map("second", "").with("finalizers: [example.com/hold]"));
    case.run("apply --stages stages --applyset set").exits(0);
    let mut running = case.spawn("delete --stages stages --applyset set --yes --wait -o json");
    running.awaits("held by the finalizers example.com/hold");
    assert!(case.has("services/first"));
    case.merge("configmaps/second", json!({ "metadata": { "finalizers": null } }));
    running.finish().exits(0).counts("2 deleted");
    assert!(case.has("configmaps/set"));
}

#[test]
fn a_failed_or_slow_discovery_request_hides_no_kept_object() {
    let case = Case::on(Case::shared().plane());
    case.apply(&[namespace("$NS")], "").exits(0);
    case.write("kept.yaml", &[crd(FREE_FORM), widget("w", "").annotated("helm.sh/resource-policy", "keep")].concat());
    case.run("apply kept.yaml").exits(0);
    for action in [Action::Answer(429, String::new()), Action::Answer(500, String::new()), Action::Pass] {
        let (group, once) = (case.expand("/apis/$NS.example.com/v1"), std::sync::Mutex::new(Some(action)));
        let _relay = case.relay(move |seen| {
            let action = once.lock().unwrap().take_if(|_| seen.path == group);
            if matches!(action, Some(Action::Pass)) {
                std::thread::sleep(std::time::Duration::from_secs(4));
            }
            action.unwrap_or(Action::Pass)
        });
        case.run("delete in.yaml --yes").exits(0).says("it holds widget");
        assert!(case.has("namespaces/$NS"));
    }
}

#[test]
fn a_kind_that_the_server_no_longer_has_is_absent_unless_its_object_has_moved() {
    let case = Case::shared();
    case.apply(&[deployment("web", ""), config_map("c", "")], "").exits(0);
    let old = |name| deployment(name, "").replace("apps/v1", "extensions/v1beta1");
    case.input(&[old("web"), config_map("c", "")]);
    case.run("delete in.yaml --yes").fails_at_once().says("it is served as apps/v1");
    case.input(&[object("policy/v1beta1", "PodSecurityPolicy", "old", ""), old("gone"), config_map("c", "")]);
    case.run("delete in.yaml --yes -o json").exits(0).counts("1 deleted, 2 absent");
}

#[test]
fn a_dry_run_only_reads_and_its_help_says_so() {
    let case = Case::shared();
    case.apply(&[config_map("c", "")], "").exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.run("delete in.yaml --dry-run=server").exits(0).says("configmap/c would be deleted");
    assert!(relay.seen().iter().all(|seen| seen.method == "GET"));
    case.run("delete --help").exits(0).says("Only list what would go").never_says("Ask the server");
}
