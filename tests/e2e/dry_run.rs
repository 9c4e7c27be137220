//! Checking a change before it is applied: on a cluster that lacks the add-on, or without the right to write.

use testbed::Seen;

use crate::support::*;

#[test]
fn objects_of_a_new_namespace_are_judged_in_one_that_exists() {
    let case = Case::fresh();
    let new = |document: String| [namespace("new"), document.with("namespace: new")];
    // None of this is the manifests' fault.
    let quota = json!({ "hard": { "services": "0" }, "used": { "services": "1" } });
    case.create("resourcequotas", json!({ "metadata": { "name": "none" }, "spec": { "hard": quota["hard"] } }));
    case.merge("resourcequotas/none/status", json!({ "status": quota }));
    case.merge(
        "namespaces/default",
        json!({ "metadata": { "labels": { "pod-security.kubernetes.io/warn": "restricted" } } }),
    );
    case.apply(&[deployment("web", "").replace("app: web", "app: other")], "").exits(0);

    case.apply(&new(deployment("web", "")), "--dry-run")
        .exits(0)
        .says("validated without the policies")
        .never_says("PodSecurity");
    eventually("the quota", || {
        case.apply(&new(service("s", "")), "--dry-run").exits(0).all().contains("not validated").then_some(())
    });
    case.apply(&new(pod("p", "serviceAccountName: theirs")), "--dry-run").exits(0).says("not validated");
    for (spec, cause) in [
        ("replica: 2", ".spec.replica: unknown field"),
        ("replicas: two", "replicas"),
        ("replicas: -1", "greater than"),
    ] {
        case.apply(&new(deployment("web", spec)), "--dry-run").fails_at_once().says(cause);
    }
    assert!(!case.has("namespaces/new"));
}

#[test]
fn custom_resources_are_checked_against_the_inputs_definition() {
    let case = Case::shared();
    let sized = |kind: &str| {
        crd(&format!(
            "properties: {{spec: {{type: object, required: [size], properties: {{size: {{type: {kind}}}}}}}}}"
        ))
    };
    for (spec, cause) in
        [("size: two", ".spec.size: expected integer"), ("size: 1, szie: 1", "unknown field"), ("", "required")]
    {
        case.apply(&[sized("integer"), widget("w", spec)], "--dry-run").fails_at_once().says(cause);
    }
    case.apply(&[sized("integer"), widget("w", "size: 2")], "--dry-run")
        .exits(0)
        .says("not validated by the server: its CRD is new");
    case.run("apply in.yaml").exits(0);
    case.apply(&[sized("string"), widget("w", "size: two")], "--dry-run").exits(0).says("its CRD changes");
    case.apply(&[sized("string"), widget("w", "size: 3")], "--dry-run").fails_at_once().says("expected string");
}

#[test]
fn a_read_only_diff_needs_only_the_printed_role_and_shows_just_the_edit() {
    let case = Case::shared();
    let web = |env: &str| {
        workload(
            "Deployment",
            "web",
            "",
            "hostNetwork: false",
            &format!("resources: {{limits: {{cpu: 0.5}}}}, env: [{env}]"),
        )
    };
    case.apply(
        &[
            web("{name: OLD, value: x}"),
            config_map("same", "a: b"),
            secret("s", "a: value-one"),
            config_map("gone", ""),
        ],
        "--applyset set",
    )
    .exits(0);
    case.merge("deployments/web", json!({ "spec": { "minReadySeconds": 3 } }));
    case.input(&[
        web("{name: NEW, value: x}"),
        config_map("same", "a: b"),
        secret("s", "a: value-two"),
        config_map("added", ""),
    ]);

    let flags = "--applyset set --prune";
    let role = case.run(&format!("rbac in.yaml --service-account $NS/reviewer --read-only {flags} -o json")).items();
    let mut verbs = role
        .iter()
        .flat_map(|object| object["rules"].as_array())
        .flatten()
        .flat_map(|rule| rule["verbs"].as_array().unwrap());
    assert!(verbs.all(|verb| verb == "get" || verb == "list"), "{role:?}");
    case.shell(&format!("$0 rbac in.yaml --service-account $NS/reviewer --read-only {flags} | $0 apply -")).exits(0);

    let flags = format!("{flags} --as system:serviceaccount:$NS:reviewer");
    case.run(&format!("diff in.yaml {flags}")).exits(4).says("--read-only");
    let ran = case
        .run(&format!("diff in.yaml --read-only {flags}"))
        .exits(1)
        .says("no defaults")
        .says("configmap/gone would be pruned");
    let ran = ran
        .says("configmap/added would be created")
        .says("*** (after)")
        .never_says("value-")
        .never_says("configmap/same");
    let of_web = ran.stdout.split("--- ").find(|part| part.contains("deployment.apps/web")).unwrap();
    let changed: Vec<_> =
        of_web.lines().skip(2).filter(|line| line.starts_with(['+', '-'])).map(|line| line.replace(' ', "")).collect();
    assert_eq!(changed, ["--name:OLD", "+-name:NEW"]);

    let relay = case.relay(|_| Action::Pass);
    case.run("diff in.yaml --read-only").exits(1);
    assert!(!relay.seen().iter().any(Seen::is_write));
}

#[test]
fn a_diff_shows_a_conflicting_change_and_still_fails() {
    let case = Case::shared();
    case.apply(&[deployment("web", "replicas: 1")], "").exits(0);
    case.kubectl("scale deployment/web --replicas 4").exits(0);
    for flags in ["", "--read-only"] {
        case.run(&format!("diff in.yaml {flags}"))
            .exits(4)
            .says("conflict: .spec.replicas")
            .says("-  replicas: 4\n+  replicas: 1\n");
    }
}
