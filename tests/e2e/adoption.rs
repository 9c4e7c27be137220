//! Adopting objects that others made.

use crate::support::*;

#[test]
fn objects_from_kubectl_or_create_only_are_adopted_and_only_what_a_manifest_named_goes() {
    for verb in ["apply", "create", "create --save-config", "apply --server-side", ""] {
        let case = Case::shared();
        let before =
            workload("Deployment", "web", "replicas: 1", "", "env: [{name: OLD, value: x}]").with("labels: {old: x}");
        case.input(&[config_map("c", "edited: old, dropped: x"), before]);
        let made = if verb.is_empty() {
            case.run("apply in.yaml --create-only")
        } else {
            case.kubectl(&format!("{verb} -f in.yaml"))
        };
        made.exits(0);
        case.merge("configmaps/c", json!({ "data": { "controller": "kept" } }));

        case.input(&[config_map("c", "edited: new"), deployment("web", "replicas: 2")]);
        // `kubectl create` alone leaves no record of a manifest, so nothing tells that a field came from one.
        let was_applied = verb != "create";
        let diff = case.run("diff in.yaml");
        assert_eq!(diff.stdout.contains("-  dropped: x"), was_applied, "{verb}");
        assert_eq!(
            diff.stdout.lines().any(|line| line.starts_with('-') && line.contains("OLD")),
            was_applied,
            "{verb}"
        );
        diff.exits(1).never_says("-  controller").never_says("-  revisionHistoryLimit");
        case.run("apply in.yaml -o json").exits(0).counts("2 configured");
        let mut expected = json!({ "edited": "new", "controller": "kept" });
        if !was_applied {
            expected["dropped"] = "x".into();
        }
        assert_eq!(case.get("configmaps/c")["data"], expected, "{verb}");
        let web = case.get("deployments/web");
        let left = [
            &web["metadata"]["labels"],
            &web["metadata"]["annotations"],
            &web["spec"]["template"]["spec"]["containers"][0]["env"],
        ];
        let record = if verb.is_empty() { json!({ "bootapply/made-by": "bootapply" }) } else { Value::Null };
        let (labels, env) = (json!({ "old": "x" }), json!([{ "name": "OLD", "value": "x" }]));
        let expected = if was_applied { [&Value::Null, &record, &Value::Null] } else { [&labels, &record, &env] };
        assert_eq!(left, expected, "{verb}");
        case.run("diff in.yaml").exits(0);
        // The defaults that kubectl owned are not in a later manifest's way, and the object is ours.
        case.apply(&[deployment("web", "revisionHistoryLimit: 1, strategy: {type: Recreate}")], "").exits(0);
        case.run("delete in.yaml --yes").exits(0);
        assert!(!case.has("deployments/web"), "{verb}");
    }
}

#[test]
fn adopting_keeps_what_the_server_assigned() {
    let case = Case::shared();
    let input = [
        service("web", "type: NodePort"),
        job("once", "").with("labels: {own: label}"),
        claim("data", ""),
        secret("s", "a: x, b: z"),
        namespace("$NS-made"),
    ];
    case.input(&input).kubectl("create -f in.yaml").exits(0);
    let specs =
        || ["services/web", "jobs/once", "persistentvolumeclaims/data"].map(|short| case.get(short)["spec"].clone());
    let before = specs();
    case.run("diff in.yaml").exits(0);
    case.run("apply in.yaml -o json").exits(0).counts("5 unchanged");
    assert_eq!(specs(), before);
    case.apply(&[secret("s", "a: x")], "").exits(0);
    assert_eq!(case.get("secrets/s")["data"], json!({ "a": "eA==" }));
}

#[test]
fn a_later_edit_with_kubectl_is_a_conflict() {
    let case = Case::shared();
    case.apply(&[config_map("c", "a: ours")], "").exits(0);
    case.kubectl(r#"patch configmap c -p {"data":{"a":"theirs"}}"#).exits(0);
    case.run("apply in.yaml").fails_at_once().says("kubectl-patch");
}

#[test]
fn a_key_that_kubectl_applied_as_string_data_can_be_dropped() {
    let case = Case::shared();
    case.input(&[secret("s", "a: x, b: z")]).kubectl("apply --server-side -f in.yaml").exits(0);
    case.input(&[secret("s", "a: x")]).run("diff in.yaml").exits(1).says("-  b: '***'");
    case.run("apply in.yaml").exits(0);
    assert_eq!(case.get("secrets/s")["data"], json!({ "a": "eA==" }));
}

fn managers(case: &Case, short: &str) -> Vec<Value> {
    case.get(short)["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["manager"].clone())
        .collect()
}

#[test]
fn a_placeholder_keeps_the_data_that_kubectl_create_put_there() {
    let case = Case::shared();
    case.kubectl("create secret generic db --type example.com/db --from-literal password=hunter2").exits(0);
    case.kubectl("create configmap settings --from-literal theirs=1 --from-literal ours=1").exits(0);
    let placeholders = [object("v1", "Secret", "db", ""), config_map("settings", "ours: '2'")];
    case.apply(&placeholders, "--applyset set").exits(0);
    case.run("apply in.yaml --applyset set -o json").exits(0).counts("2 unchanged");
    case.apply(&[config_map("stay", "")], "--applyset set --prune").exits(0);
    case.input(&placeholders).run("delete in.yaml --yes").exits(0).says("made by kubectl-create");
    assert_eq!(case.get("secrets/db")["data"], json!({ "password": "aHVudGVyMg==" }));
    assert_eq!(case.get("configmaps/settings")["data"], json!({ "theirs": "1", "ours": "2" }));
}

#[test]
fn adoption_lists_what_it_removes() {
    let case = Case::shared();
    let before =
        workload("Deployment", "web", "", "", "env: [{name: OLD, value: env-marker}]").with("labels: {old: x}");
    case.input(&[before]).kubectl("create --save-config -f in.yaml").exits(0);
    for flags in ["--dry-run", ""] {
        case.apply(&[deployment("web", "")], flags)
            .exits(0)
            .says("from kubectl-create removes .metadata.labels, .spec.template.spec.containers[name=\"app\"].env\n")
            .never_says("env-marker");
    }
}

#[test]
fn a_failed_apply_leaves_ownership_as_it_was() {
    let case = Case::shared();
    case.input(&[config_map("c", "a: b"), deployment("web", "")]).kubectl("apply -f in.yaml").exits(0);
    case.merge("deployments/web", json!({ "spec": { "minReadySeconds": 1 } }));
    let before = || ["configmaps/c", "deployments/web"].map(|short| case.get(short));
    let untouched = before();
    case.apply(&[config_map("c", "'bad key': x"), deployment("web", "minReadySeconds: 2")], "-o json")
        .fails_at_once()
        .counts("2 failed");
    case.apply(
        &[config_map("c", "a: b").replace("\ndata", "\ndate"), deployment("web", "").replace("app: web", "app: other")],
        "-o json",
    )
    .fails_at_once()
    .counts("2 failed");
    assert_eq!(before(), untouched);
}

#[test]
fn whoever_ran_kubectl_apply_is_adopted_from_and_so_is_an_object_without_managers() {
    let case = Case::shared();
    let with_sidecar =
        deployment("restored", "replicas: 2").replace("containers: [", "containers: [{name: old, image: old}, ");
    case.input(&[config_map("named", "a: '1', old: '1'"), with_sidecar])
        .kubectl("apply --field-manager ci -f in.yaml")
        .exits(0);
    case.merge(
        "deployments/restored",
        json!({ "metadata": { "annotations": { "theirs": "x" } }, "spec": { "paused": true } }),
    );
    case.merge("deployments/restored", json!({ "metadata": { "managedFields": [{}] } }));

    case.input(&[config_map("named", "a: '2'"), deployment("restored", "replicas: 3")])
        .run("diff in.yaml")
        .exits(1)
        .says("name: old");
    case.run("apply in.yaml -o json").exits(0).counts("2 configured");
    assert_eq!(case.get("configmaps/named")["data"], json!({ "a": "2" }));
    assert_eq!(managers(&case, "configmaps/named"), ["bootapply"]);
    let restored = case.get("deployments/restored");
    assert_eq!(restored["spec"]["template"]["spec"]["containers"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&restored["metadata"]["annotations"], &restored["spec"]["paused"]),
        (&json!({ "theirs": "x" }), &json!(true))
    );
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml -o json").exits(0).counts("2 unchanged");
    assert!(!relay.seen().iter().any(testbed::Seen::is_write));
}

#[test]
fn a_helm_release_is_taken_over_whole_only_on_request() {
    let case = Case::shared();
    case.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    case.write(
        "chart/templates/all.yaml",
        &[config_map("c", "a: old, dropped: x"), deployment("web", "minReadySeconds: 5")].concat(),
    );
    run(&mut case.program(testbed::binaries::find("helm"), "install shop chart")).exits(0);
    let uid = case.uid("deployments/web");

    case.apply(&[config_map("c", "a: new")], "").fails_at_once().says("owned by \"helm\"").says("--adopt-from");
    case.apply(&[deployment("web", "")], "--applyset set").exits(0).says_once("managed by the Helm release shop");
    case.apply(&[deployment("web", "")], "--applyset set").exits(0).never_says("Helm");
    case.apply(&[config_map("c", "a: new"), deployment("web", "")], "--adopt-from helm --applyset set")
        .exits(0)
        .never_says("may undo")
        .says(".data.dropped")
        .says_once("Helm's record of the release shop remains");
    assert_eq!(case.get("configmaps/c")["data"], json!({ "a": "new" }));
    let web = case.get("deployments/web");
    assert_eq!(
        [&web["metadata"]["uid"], &web["spec"]["minReadySeconds"], &web["metadata"]["annotations"]],
        [&uid, &Value::Null, &Value::Null]
    );
    assert_eq!(managers(&case, "deployments/web"), ["bootapply"]);
    case.apply(&[config_map("c", "a: new")], "--applyset set --prune").exits(0).says("deployment.apps/web pruned");
}

#[test]
fn what_kubectl_create_set_outlasts_the_adoption_and_our_own_labels() {
    let case = Case::shared();
    let guarded = namespace("$NS-made").with("labels: {pod-security.kubernetes.io/enforce: restricted}");
    case.input(&[guarded, deployment("web", "replicas: 3")]).kubectl("create -f in.yaml").exits(0);
    case.input(&[namespace("$NS-made"), deployment("web", "")]);
    for flags in ["--label ours=1", "", "--label ours=2", ""] {
        case.run(&format!("apply in.yaml {flags}")).exits(0).never_says("removes");
        assert_eq!(case.get("deployments/web")["spec"]["replicas"], 3);
        let labels = &case.get("namespaces/$NS-made")["metadata"]["labels"];
        assert_eq!(labels["pod-security.kubernetes.io/enforce"], "restricted");
    }
    case.run("apply in.yaml -o json").exits(0).counts("2 unchanged");
}

#[test]
fn a_whole_manifest_makes_kubectls_object_ours_and_one_that_only_adds_to_it_does_not() {
    let case = Case::shared();
    let whole = [namespace("$NS-made"), secret("s", "a: x"), service("web", ""), deployment("web", "")];
    case.input(&whole).kubectl("apply -f in.yaml").exits(0);
    case.input(&[deployment("scaled", ""), service("marked", "")]).kubectl("create -f in.yaml").exits(0);
    let additions = [
        object("apps/v1", "Deployment", "scaled", "spec: {replicas: 2}"),
        object("v1", "Service", "marked", "").annotated("team", "blue"),
    ];
    case.apply(&[&whole[..], &additions].concat(), "").exits(0);
    case.run("delete in.yaml --yes").says("made by kubectl-create").never_says("kubectl-client-side-apply");
    assert!(case.has("deployments/scaled") && case.has("services/marked"));
    assert!(!case.has("deployments/web") && !case.has("services/web") && !case.has("secrets/s"));
    assert!(case.find("namespaces/$NS-made").is_none_or(|live| live["status"]["phase"] == "Terminating"));
}
