//! Patches and absent marks for the input's own objects, and objects that must not exist.

use crate::support::*;

pub fn patch(document: String) -> String {
    document.annotated("bootapply/patch", "true")
}

pub fn absent(api_version: &str, kind: &str, name: &str) -> String {
    object(api_version, kind, name, "").annotated("bootapply/absent", "true")
}

fn kube_proxy(case: &Case) {
    case.write("addon.yaml", &workload("DaemonSet", "kube-proxy", "", "", ""));
    case.kubectl("create -f addon.yaml --field-manager kubeadm").exits(0);
}

#[test]
fn patches_are_merged_into_a_manifest_of_their_stage_in_input_order() {
    let case = Case::shared();
    let env = |entries: &str| {
        let spec = format!("spec: {{template: {{spec: {{containers: [{{name: app, env: [{entries}]}}]}}}}}}");
        patch(object("apps/v1", "Deployment", "web", &spec))
    };
    let vendor = workload("Deployment", "web", "", "", "env: [{name: A, value: theirs}, {name: B}]");
    let input = [env("{name: C, value: first}"), vendor, env("{name: B, $patch: delete}, {name: C, value: last}")];
    let expected = json!([{ "name": "A", "value": "theirs" }, { "name": "C", "value": "last" }]);
    let env_of = |object: &Value| object["spec"]["template"]["spec"]["containers"][0]["env"].clone();
    let rendered = case.input(&input).run("render in.yaml -o json").exits(0).never_says("bootapply/patch").items();
    assert_eq!(Vec::from_iter(rendered.iter().map(env_of)), std::slice::from_ref(&expected));

    // Only the kubeconfig shows that this patch is for the same object.
    let [first, vendor, last] = input;
    case.apply(&[first, vendor, last.with("namespace: $NS")], "-o json").exits(0).counts("1 created, 0 configured");
    assert_eq!(env_of(&case.get("deployments/web")), expected);
    case.run("diff in.yaml").exits(0);
}

#[test]
fn a_patch_can_give_a_vendors_object_the_annotations_that_steer_bootapply() {
    let case = Case::shared();
    let exempt = object("apps/v1", "Deployment", "web", "")
        .with("annotations: {bootapply/patch: 'true', bootapply/wait: 'false'}");
    case.apply(&[deployment("web", ""), exempt], "--wait").exits(0);
}

#[test]
fn several_patches_of_a_live_object_are_one_write_and_settle() {
    let case = Case::shared();
    case.create("configmaps", json!({ "metadata": { "name": "c" } }));
    let patches = ["a: first, b: first", "a: last"].map(|data| patch(config_map("c", data)));
    case.apply(&patches, "-o json").exits(0).counts("1 configured");
    assert_eq!(case.get("configmaps/c")["data"], json!({ "a": "last", "b": "first" }));
    case.run("diff in.yaml").exits(0);
}

#[test]
fn an_overlay_that_cannot_work_is_an_input_error() {
    let case = Case::offline();
    case.write("p/10-a.yaml", &config_map("c", ""));
    for overlay in [patch(config_map("c", "a: b")), absent("v1", "ConfigMap", "c")] {
        case.write("p/20-b.yaml", &overlay);
        case.run("plan --stages p").exits(2).says("20-b.yaml:").says("another stage holds").says("move the");
    }
    let keyless = patch(object("v1", "Pod", "p", "spec: {containers: [{image: a}]}"));
    for (input, cause) in [
        (vec![absent("v1", "Namespace", "data")], "never deletes"),
        (vec![absent("v1", "PersistentVolumeClaim", "data")], "never deletes"),
        (vec![absent("v1", "ConfigMap", "c"), patch(config_map("c", ""))], "both patched and marked absent"),
        (vec![keyless.clone()], "has no name"),
        (vec![pod("p", ""), keyless], "has no name"),
    ] {
        case.input(&input).run("plan in.yaml").exits(2).says("in.yaml:").says(cause);
    }
}

#[test]
fn an_absent_object_is_gone_before_the_rest_of_its_stage_is_written() {
    let case = Case::shared();
    kube_proxy(&case);
    case.merge("daemonsets/kube-proxy", json!({ "metadata": { "finalizers": ["example.com/slow"] } }));
    case.input(&[
        config_map("cilium", ""),
        absent("apps/v1", "DaemonSet", "kube-proxy"),
        absent("no.test/v1", "Such", "a"),
    ]);
    case.run("plan in.yaml").exits(0).says("1. objects that must not exist");
    case.run("diff in.yaml").exits(1).says("kube-proxy would be deleted").says("-kind: DaemonSet");
    case.run("status in.yaml").exits(1).says("it still exists");
    for words in ["delete in.yaml --yes", "release in.yaml"] {
        case.run(words).exits(0).never_says("kube-proxy");
    }
    case.run("apply in.yaml --create-only").exits(0).says("kube-proxy kept");
    case.delete("configmaps/cilium");
    assert!(case.has("daemonsets/kube-proxy"));

    let mut running = case.spawn("apply in.yaml -o json");
    running.awaits("example.com/slow");
    assert!(!case.has("configmaps/cilium"));
    case.merge("daemonsets/kube-proxy", json!({ "metadata": { "finalizers": null } }));
    running.finish().exits(0).counts("1 created, 1 deleted, 1 absent");
    for words in ["apply in.yaml --wait", "diff in.yaml", "status in.yaml"] {
        case.run(words).exits(0).never_says("warning");
    }
}

#[test]
fn absent_deletes_no_kept_object_and_no_member_of_the_runs_set() {
    let case = Case::shared();
    let kept = config_map("kept", "").annotated("helm.sh/resource-policy", "keep");
    case.apply(&[kept], "").exits(0);
    case.apply(&[config_map("member", "")], "--applyset set").exits(0);
    for (name, cause) in [("kept", "it is marked"), ("member", "a member of this run's set")] {
        let input = [absent("v1", "ConfigMap", name), config_map("after", "")];
        case.apply(&input, "--applyset set --prune --best-effort").exits(1).says(cause);
        assert!(case.has(&format!("configmaps/{name}")) && !case.has("configmaps/after"));
    }
    case.apply(&[absent("apps/v1", "Daemonset", "kube-proxy")], "--missing-timeout 0").never_says("kube-proxy absent");
}

#[test]
fn absent_only_leaves_out_an_object_that_its_stage_holds() {
    let case = Case::shared();
    case.create("configmaps", json!({ "metadata": { "name": "theirs" } }));
    let input = [
        namespace("$NS-unwanted"),
        absent("v1", "Namespace", "$NS-unwanted"),
        config_map("theirs", "a: b"),
        absent("v1", "ConfigMap", "theirs"),
        config_map("c", ""),
    ];
    case.apply(&input, "-o json").exits(0).counts("1 created, 0 deleted, 0 configured");
    assert!(case.has("configmaps/theirs") && !case.has("namespaces/$NS-unwanted"));
}

#[test]
fn wait_removes_an_add_on_that_came_after_the_first_look() {
    let case = Case::shared();
    let ready_later = config_map("c", "").annotated("bootapply/ready-when", "jsonpath={.data.ready}");
    case.input(&[absent("apps/v1", "DaemonSet", "kube-proxy"), ready_later]);
    let mut running = case.spawn("apply in.yaml --wait -o json");
    running.awaits("selects nothing yet");
    kube_proxy(&case);
    case.merge("configmaps/c", json!({ "data": { "ready": "yes" } }));
    running.finish().exits(0).counts("1 deleted, 0 absent");
    assert!(!case.has("daemonsets/kube-proxy"));
}

#[test]
fn the_printed_role_can_remove_and_patch() {
    let case = Case::shared();
    kube_proxy(&case);
    case.create("configmaps", json!({ "metadata": { "name": "dns" } }));
    case.input(&[
        absent("apps/v1", "DaemonSet", "kube-proxy"),
        absent("no.test/v1", "Such", "a"),
        patch(config_map("dns", "a: b")),
    ]);
    case.shell("$0 rbac in.yaml --wait --service-account $NS/installer | $0 apply -").exits(0);
    let account = "--as system:serviceaccount:$NS:installer";
    eventually("the role", || {
        (case.kubectl(&format!("auth can-i delete ds/kube-proxy {account}")).stdout.trim() == "yes").then_some(())
    });
    case.run(&format!("apply in.yaml --wait -o json {account}")).exits(0).counts("1 deleted, 1 configured");
}

#[test]
fn the_refusal_of_a_patched_object_names_the_patch_too() {
    let case = Case::shared();
    case.write("ours.yaml", &patch(object("apps/v1", "Deployment", "web", "spec: {replicas: -1}")));
    case.apply(&[deployment("web", "")], "ours.yaml")
        .fails_at_once()
        .says("in.yaml:2")
        .says("the patch at ours.yaml:2");
}
