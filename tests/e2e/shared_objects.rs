//! Changing objects that others write too: patches, conflicts and autoscalers.

use testbed::Seen;

use crate::support::*;

fn patch(document: String) -> String {
    document.annotated("bootapply/patch", "true")
}

#[test]
fn a_patch_sets_just_its_fields_and_is_never_pruned_or_deleted() {
    let case = Case::shared();
    case.create("configmaps", json!({ "metadata": { "name": "dns" }, "data": { "a": "theirs", "b": "theirs" } }));
    case.apply(&[patch(config_map("dns", "a: ours, c: ours")), config_map("stay", "")], "--applyset set --prune")
        .exits(0);
    let live = case.get("configmaps/dns");
    assert_eq!(live["data"], json!({ "a": "ours", "b": "theirs", "c": "ours" }));
    assert_eq!([&live["metadata"]["labels"], &live["metadata"]["annotations"]], [&Value::Null; 2]);
    case.run("apply in.yaml --applyset set --prune -o json").exits(0).counts("2 unchanged");

    case.apply(&[patch(config_map("dns", "a: ours"))], "").exits(0);
    case.run("delete in.yaml --yes").exits(0);
    case.apply(&[config_map("stay", "")], "--applyset set --prune").exits(0);
    assert_eq!(case.get("configmaps/dns")["data"], json!({ "a": "ours", "b": "theirs", "c": "ours" }));
}

#[test]
fn a_patch_removes_only_what_it_sets_to_null() {
    let case = Case::shared();
    let labels = json!({ "gone": "yes", "stays": "yes" });
    case.create(
        "secrets",
        json!({ "metadata": { "name": "s", "labels": labels }, "stringData": { "a": "1", "b": "2" } }),
    );
    case.apply(&[patch(secret("s", "c: '3'"))], "--applyset one").exits(0);
    case.input(&[patch(secret("s", "a: null, d: '4'")).with("labels: {gone: null}")]);
    for words in ["diff in.yaml", "diff in.yaml --read-only"] {
        case.run(words).exits(1).says("-    gone: ");
    }
    case.run("apply in.yaml --applyset two").exits(0);
    let live = case.get("secrets/s");
    assert_eq!(live["data"], json!({ "b": "Mg==", "c": "Mw==", "d": "NA==" }));
    assert_eq!(live["metadata"]["labels"], json!({ "stays": "yes" }));
    case.run("diff in.yaml").exits(0);
}

#[test]
fn a_taint_is_added_beside_one_that_comes_between_the_read_and_the_write() {
    let case = Case::shared();
    let taint = |key| json!({ "key": key, "effect": "NoSchedule" });
    case.create("nodes", json!({ "metadata": { "name": case.ns } }));
    let (api, path, once) = (case.api().clone(), case.path("nodes/$NS"), std::sync::Once::new());
    let _relay = case.relay(move |seen| {
        if seen.is_write() {
            once.call_once(|| drop(api.merge(&path, &json!({ "spec": { "taints": [taint("theirs")] } }))));
        }
        Action::Pass
    });
    let after = |taints: &str| {
        case.apply(&[patch(object("v1", "Node", "$NS", &format!("spec: {{taints: [{taints}]}}")))], "").exits(0);
        case.run("diff in.yaml").exits(0);
        case.get("nodes/$NS")["spec"]["taints"].clone()
    };
    assert_eq!(after("{key: ours, effect: NoSchedule}"), json!([taint("theirs"), taint("ours")]));
    assert_eq!(after("{key: theirs, effect: NoSchedule, $patch: delete}"), json!([taint("ours")]));
    assert_eq!(after(""), Value::Null);
    case.delete("nodes/$NS");
}

#[test]
fn a_patch_can_yield_to_other_managers_or_fail_on_their_fields() {
    let case = Case::shared();
    case.create("configmaps", json!({ "metadata": { "name": "c" }, "data": { "a": "theirs", "b": "theirs" } }));
    let input = |action: &str| {
        let annotations = format!("annotations: {{bootapply/patch: 'true', bootapply/on-conflict: {action}}}");
        [config_map("c", "a: ours, b: null, c: ours").with(&annotations)]
    };
    case.apply(&input("fail"), "").fails_at_once().says(".data.a").says(".data.b");
    case.apply(&input("yield"), "").exits(0).says("it yields");
    assert_eq!(case.get("configmaps/c")["data"], json!({ "a": "theirs", "b": "theirs", "c": "ours" }));
}

#[test]
fn a_patch_neither_adopts_nor_disturbs_what_we_or_kubectl_applied() {
    let case = Case::shared();
    case.input(&[config_map("by-kubectl", "a: x")]).kubectl("apply -f in.yaml").exits(0);
    case.apply(&[config_map("by-us", "a: x")], "--applyset other").exits(0);
    case.apply(&["by-kubectl", "by-us"].map(|name| patch(config_map(name, "b: z"))), "--applyset set").exits(0);
    case.apply(&[config_map("by-us", "a: x")], "--applyset other -o json").exits(0).counts("1 unchanged");
    for name in ["configmaps/by-kubectl", "configmaps/by-us"] {
        assert_eq!(case.get(name)["data"], json!({ "a": "x", "b": "z" }));
    }
}

#[test]
fn a_patch_waits_for_its_object_and_never_creates_it() {
    let case = Case::shared();
    case.apply(&[patch(config_map("late", "a: ours"))], "--missing-timeout 0").exits(1).says("never creates");
    assert!(!case.has("configmaps/late"));
    let mut running = case.spawn("apply in.yaml -o json");
    running.awaits("it does not exist");
    case.create("configmaps", json!({ "metadata": { "name": "late" } }));
    running.finish().exits(0).counts("1 configured");

    // The object goes between the read and the write.
    let (api, path) = (case.api().clone(), case.path("configmaps/late"));
    let _relay = case.relay(move |seen| {
        if seen.is_write() {
            api.delete(&path);
        }
        Action::Pass
    });
    case.apply(&[patch(config_map("late", "a: new"))], "--missing-timeout 0").exits(1);
    assert!(!case.has("configmaps/late"));
}

#[test]
fn a_patch_reaches_the_default_account_of_a_namespace_that_the_run_creates() {
    let case = Case::on(Case::controlled().plane());
    let account = patch(object("v1", "ServiceAccount", "default", "imagePullSecrets: [{name: mirror}]"));
    case.input(&[namespace("$NS"), account]).run("diff in.yaml").exits(1).says("mirror");
    case.run("apply in.yaml").exits(0).says("serviceaccount/default configured");
    assert_eq!(case.get("serviceaccounts/default")["imagePullSecrets"], json!([{ "name": "mirror" }]));
}

#[test]
fn yielding_leaves_the_other_value_applies_the_rest_and_says_so() {
    let case = Case::shared();
    let web = |replicas: u8| deployment("web", &format!("replicas: {replicas}"));
    case.apply(&[web(1)], "").exits(0);
    case.kubectl("set image deployment/web app=theirs:1").exits(0);
    let failed = case.apply(&[web(2)], "").fails_at_once();
    ["--on-conflict yield", "--force-conflicts", "--adopt-from", "bootapply/on-conflict"]
        .into_iter()
        .fold(failed, Ran::says);

    let notice = r#"yields .spec.template.spec.containers[name="app"].image to "kubectl-set""#;
    case.run("diff in.yaml --on-conflict yield")
        .exits(1)
        .says(notice)
        .says("+  replicas: 2")
        .never_says("+      - image");
    case.run("apply in.yaml --on-conflict yield -o json").exits(0).says(notice).counts("1 configured");
    let image = || case.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    assert_eq!((image(), &case.get("deployments/web")["spec"]["replicas"]), (json!("theirs:1"), &json!(2)));
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml --on-conflict yield -o json").exits(0).counts("1 unchanged");
    assert!(!relay.seen().iter().any(Seen::is_write));

    let annotated = |action| [web(2).annotated("bootapply/on-conflict", action)];
    case.apply(&annotated("yield"), "--force-conflicts").exits(0);
    case.apply(&annotated("fail"), "--on-conflict force").fails_at_once();
    case.apply(&annotated("ignore"), "").exits(2).says("fail, force or yield");
    assert_eq!(image(), "theirs:1");
    case.apply(&annotated("force"), "").exits(0);
    assert_eq!(image(), "app:1");
}

fn autoscaler(name: &str) -> String {
    let spec = format!(
        "spec: {{scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: {name}}}, minReplicas: 3, maxReplicas: 9}}"
    );
    object("autoscaling/v2", "HorizontalPodAutoscaler", name, &spec)
}

#[test]
fn replicas_are_left_to_an_autoscaler() {
    let case = Case::shared();
    case.apply(&[deployment("web", "replicas: 1"), deployment("fixed", "replicas: 1"), autoscaler("web")], "").exits(0);
    case.kubectl("scale deployment/web deployment/fixed --replicas 5").exits(0);
    for flags in ["", "--force-conflicts"] {
        case.apply(&[deployment("web", "replicas: 1")], flags).exits(0).says("left to its autoscaler");
    }
    assert_eq!(case.get("deployments/web")["spec"]["replicas"], 5);
    case.apply(&[deployment("fixed", "replicas: 1")], "").fails_at_once().says("conflict");
}

#[test]
fn replicas_come_back_to_the_manifest_when_their_autoscaler_is_pruned() {
    let case = Case::shared();
    let scale = "scale deployment/web --replicas 7";
    let (api, path) = (case.api().clone(), case.path("deployments/web/scale"));
    let rescale = move |replicas: u8| api.merge(&path, &json!({ "spec": { "replicas": replicas } }));
    case.apply(&[deployment("web", "replicas: 2"), autoscaler("web")], "--applyset set").exits(0);
    rescale(4);
    case.apply(&[deployment("web", "replicas: 5")], "--applyset set").exits(0).says("left to its autoscaler");
    case.run("diff in.yaml --applyset set --prune").exits(1).says("+  replicas: 5");
    // The autoscaler acts once more, just before it goes.
    let _relay = case.relay(move |seen| {
        if seen.method == "DELETE" {
            rescale(6);
        }
        Action::Pass
    });
    case.run("apply in.yaml --applyset set --prune").exits(0).says("pruned");
    assert_eq!(case.get("deployments/web")["spec"]["replicas"], 5);

    case.edit_kubeconfig(|_| ());
    let kept = autoscaler("web").annotated("helm.sh/resource-policy", "keep");
    case.apply(&[deployment("web", "replicas: 5"), kept], "--applyset set").exits(0);
    case.kubectl(scale).exits(0);
    case.apply(&[deployment("web", "replicas: 5")], "--applyset set --prune").exits(0).says("left to its autoscaler");
}

#[test]
fn dropping_replicas_scales_down_only_without_an_autoscaler() {
    let case = Case::shared();
    case.apply(&[deployment("ours", "replicas: 4"), deployment("fixed", "replicas: 4")], "").exits(0);
    case.input(&[deployment("adopted", "replicas: 4")]).kubectl("apply -f in.yaml").exits(0);
    let workloads = ["ours", "adopted", "fixed"];
    let input =
        [&workloads.map(|name| deployment(name, ""))[..], &[autoscaler("ours"), autoscaler("adopted")]].concat();
    case.apply(&input, "").exits(0);
    case.apply(&input[..3], "-o json").exits(0).counts("3 unchanged");
    assert_eq!(workloads.map(|name| case.get(&format!("deployments/{name}"))["spec"]["replicas"].clone()), [4, 4, 1]);
}

#[test]
fn a_member_that_moves_to_another_set_during_a_deletion_stays() {
    let case = Case::shared();
    case.apply(&[config_map("moves", "")], "--applyset set").exits(0);
    let (api, path) = (case.api().clone(), case.path("configmaps/moves"));
    let _relay = case.relay(move |seen| {
        if seen.method == "DELETE" {
            api.merge(&path, &json!({ "metadata": { "labels": { "applyset.kubernetes.io/part-of": "another" } } }));
        }
        Action::Pass
    });
    case.run("delete --applyset set --yes").exits(1).says("changed sets");
    assert!(case.has("configmaps/moves"));
}

#[test]
fn an_object_that_another_set_creates_during_a_retry_is_not_taken() {
    let case = Case::shared();
    let (api, path) = (case.api().clone(), case.path("configmaps"));
    let _relay = case.relay(move |seen| {
        if seen.is_write() && seen.path.contains("/late?") && api.find(&format!("{path}/late")).is_none() {
            let labels = json!({ "applyset.kubernetes.io/part-of": "another" });
            api.create(&path, &json!({ "metadata": { "name": "late", "labels": labels } }));
            return Action::Answer(503, "service unavailable".to_owned());
        }
        Action::Pass
    });
    case.apply(&[config_map("late", "")], "--applyset set --force-conflicts").exits(1).says("another");
    assert_eq!(case.get("configmaps/late")["metadata"]["labels"]["applyset.kubernetes.io/part-of"], "another");
}
