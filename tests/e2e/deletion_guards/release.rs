//! The `release` command.

use super::*;

fn without_metadata(mut object: Value) -> Value {
    object.as_object_mut().unwrap().remove("metadata");
    object
}

#[test]
fn a_released_object_keeps_its_values_and_is_not_pruned() {
    let case = Case::shared();
    let handed = [deployment("web", "replicas: 2").with("labels: {team: a}"), secret("s", "a: b")];
    case.apply(&[&handed[..], &[stay()]].concat(), PRUNE).exits(0);
    case.merge("deployments/web", json!({ "spec": { "minReadySeconds": 1 } }));
    let before = case.get("deployments/web");

    case.input(&[&handed[..], &[config_map("absent", "")]].concat());
    case.run("release in.yaml --dry-run").exits(0).says("web would be released");
    assert_eq!(case.get("deployments/web"), before);
    case.run("release in.yaml --applyset set -o json").exits(0).counts("2 released").counts("1 absent");
    case.run("release in.yaml -o json").exits(0).counts("0 released").says("does not manage it");
    case.apply(&[stay()], PRUNE).exits(0).never_says("pruned");

    assert_released(&case, "secrets/s");
    let after = case.get("deployments/web");
    assert_eq!(after["metadata"]["labels"], json!({ "team": "a" }));
    assert_eq!(after["metadata"]["managedFields"], json!([before["metadata"]["managedFields"][1]]));
    assert_eq!(without_metadata(after), without_metadata(before));
}

#[test]
fn a_whole_set_is_released_and_only_its_parent_is_deleted() {
    let case = Case::shared();
    case.apply(&[secret("s", "")], "--applyset set --field-manager ci").exits(0);
    let once = config_map("once", "a: b").annotated("client.lifecycle.config.k8s.io/mutation", "ignore");
    case.apply(&[crd(FREE_FORM), widget("w", "a: b").annotated(KEEP, "keep"), once], "--applyset set").exits(0);
    case.run("release --applyset set -o json")
        .exits(0)
        .counts("3 released")
        .says("--field-manager ci")
        .counts("2 kept");
    case.run("release --applyset set --field-manager ci --dry-run").exits(0).says("configmap/set would be deleted");
    assert!(case.has("configmaps/set"));
    case.run("release --applyset set --field-manager ci -o json").exits(0).counts("1 released");
    for short in ["secrets/s", "widgets/w", "configmaps/once", "customresourcedefinitions/widgets.$NS.example.com"] {
        assert_released(&case, short);
    }
    case.run("release --applyset set").exits(0).says("there is no set set");
    case.run("release").exits(2);
}

#[test]
fn releasing_a_patch_takes_only_the_patchs_entry_off() {
    let case = Case::shared();
    case.apply(&[config_map("c", "a: b")], PRUNE).exits(0);
    case.apply(&[config_map("c", "patched: x").annotated("bootapply/patch", "true")], "").exits(0);
    case.run("release in.yaml -o json").exits(0).counts("1 released");
    let live = case.get("configmaps/c");
    assert_eq!(live["data"], json!({ "a": "b", "patched": "x" }));
    let managers: Vec<_> =
        live["metadata"]["managedFields"].as_array().unwrap().iter().map(|entry| &entry["manager"]).collect();
    assert!(managers == ["bootapply"] && live["metadata"]["labels"][PART_OF].is_string(), "{live}");
}

#[test]
fn a_member_that_becomes_a_patch_leaves_its_set_and_is_never_pruned() {
    for flags in [PRUNE, "--applyset set"] {
        let case = Case::shared();
        case.apply(&[stay(), config_map("x", "a: '1', b: '2'")], PRUNE).exits(0);
        case.apply(&[stay(), config_map("x", "a: '3'").annotated("bootapply/patch", "true")], flags)
            .exits(0)
            .says("leaves the set");
        case.run(&format!("apply in.yaml {flags}")).exits(0).never_says("leaves the set");
        case.apply(&[stay()], PRUNE).exits(0);
        let live = case.get("configmaps/x");
        assert_eq!((&live["data"], &live["metadata"]["labels"]), (&json!({ "a": "3", "b": "2" }), &Value::Null));
    }
}

#[test]
fn helm_upgrades_without_a_conflict_what_it_took_over_before_the_release() {
    let case = Case::shared();
    let objects =
        |replicas: u8, data: &str| [deployment("web", &format!("replicas: {replicas}")), config_map("c", data)];
    case.apply(&objects(1, "a: one, dropped: x"), PRUNE).exits(0);
    case.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
    let helm = |words: &str, objects: [String; 2]| {
        case.write("chart/templates/all.yaml", &objects.concat());
        run(&mut case.program(testbed::binaries::find("helm"), &format!("{words} web chart -n $NS"))).exits(0);
    };
    helm("install --take-ownership", objects(1, "a: one, dropped: x"));
    case.run("release in.yaml --applyset set").exits(0);
    helm("upgrade", objects(2, "a: two, dropped: x"));
    helm("upgrade", objects(3, "a: three"));
    assert_released(&case, "configmaps/c");
    assert_eq!(case.get("configmaps/c")["data"], json!({ "a": "three" }));
    assert_eq!(case.get("deployments/web")["spec"]["replicas"], 3);
}

#[test]
fn a_released_object_loses_the_owner_that_we_gave_it_and_keeps_any_other() {
    let case = Case::shared();
    case.apply(&[config_map("ours", ""), config_map("theirs", "")], "").exits(0);
    let flags = format!("{PRUNE} --owner cm/ours");
    case.apply(&[stay(), secret("handed", "a: b"), secret("taken", "a: b")], &flags).exits(0);
    let theirs =
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": "theirs", "uid": case.uid("configmaps/theirs") });
    let both = json!([case.get("secrets/taken")["metadata"]["ownerReferences"][0], theirs]);
    let metadata = json!({ "annotations": { "meta.helm.sh/release-name": "web" }, "ownerReferences": both });
    write_as(&case, "helm", MERGE, "secrets/taken", &json!({ "metadata": metadata }));

    case.input(&[secret("handed", "a: b")]).run("release in.yaml").exits(0);
    assert_eq!(case.get("secrets/handed")["metadata"]["ownerReferences"], Value::Null);
    case.apply(&[stay()], &flags).exits(0).says("taken released");
    assert_eq!(case.get("secrets/taken")["metadata"]["ownerReferences"], json!([theirs]));
}
