//! Objects that another tool made or took over.

use super::*;

fn helm(case: &Case, words: &str) -> Ran {
    run(&mut case.program(testbed::binaries::find("helm"), words))
}

#[test]
fn what_helm_took_over_is_released_with_its_namespace() {
    // Helm 3 always updates, as Helm 4 does with --server-side=false.
    for (flags, replicas) in [("--server-side=false", 1), ("--server-side=true", 1), ("--force-conflicts", 2)] {
        let case = Case::shared();
        let inner = |document: String| document.with("namespace: $NS-inner");
        let objects =
            |replicas: u8| [inner(deployment("web", &format!("replicas: {replicas}"))), inner(config_map("c", "a: b"))];
        case.apply(&[&objects(1)[..], &[stay(), namespace("$NS-inner"), secret("ours", "")]].concat(), PRUNE).exits(0);
        case.write("chart/Chart.yaml", "apiVersion: v2\nname: web\nversion: 1.0.0\n");
        case.write("chart/templates/all.yaml", &objects(replicas).concat());
        helm(&case, &format!("install web chart -n $NS-inner --take-ownership {flags}")).exits(0);

        let prune = format!("{PRUNE} --prune-kinds ns");
        case.input(&[stay()]).run(&format!("diff in.yaml {prune}")).exits(1).says(&format!("-    {PART_OF}"));
        case.run(&format!("apply in.yaml {prune} -o json"))
            .exits(0)
            .says("the Helm release web")
            .counts("1 pruned, 3 released");
        case.run(&format!("apply in.yaml {prune}")).exits(0).never_says("released");
        let web = "/apis/apps/v1/namespaces/$NS-inner/deployments/web";
        assert_released(&case, web);
        assert_released(&case, "namespaces/$NS-inner");

        case.write("chart/templates/all.yaml", &objects(3).concat());
        helm(&case, "upgrade web chart -n $NS-inner").exits(0);
        assert_eq!(case.get(web)["spec"]["replicas"], 3);
    }
}

#[test]
fn what_another_applier_took_is_released_and_what_was_only_edited_goes() {
    let case = Case::shared();
    let names = ["flux", "argo", "ci", "injected", "edited"];
    let maps = names.map(|name| config_map(name, "a: b"));
    case.apply(&[&maps[..], &[stay(), deployment("web", "")]].concat(), PRUNE).exits(0);
    let whole = |name: &str, labels: Value, data: Value| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "labels": labels }, "data": data });
    let flux = whole("flux", json!({ "kustomize.toolkit.fluxcd.io/name": "apps" }), json!({ "a": "b" }));
    write_as(&case, "kustomize-controller", APPLY, "configmaps/flux", &flux);
    let tracked =
        json!({ "metadata": { "annotations": { "argocd.argoproj.io/tracking-id": "shop:/ConfigMap:x/argo" } } });
    write_as(&case, "argocd-controller", MERGE, "configmaps/argo", &tracked);
    case.write("ci.yaml", &maps[2]);
    case.run("apply ci.yaml --field-manager ci").exits(0);
    write_as(&case, "certificates", APPLY, "configmaps/injected", &whole("injected", json!({}), json!({ "ca": "x" })));
    case.merge("configmaps/edited", json!({ "data": { "a": "changed" } }));
    for edit in
        ["scale deployment/web --replicas=2", "rollout restart deployment/web", "set image deployment/web app=app:2"]
    {
        case.kubectl(edit).exits(0);
    }
    case.apply(&[stay()], &format!("{PRUNE} -o json"))
        .exits(0)
        .says("the Flux Kustomization apps")
        .says("the Argo CD application shop")
        .says("the field manager ci")
        .counts("3 pruned, 3 released");
    for name in &names[..3] {
        assert_released(&case, &format!("configmaps/{name}"));
        assert_eq!(case.get(&format!("configmaps/{name}"))["data"], json!({ "a": "b" }));
    }
}

#[test]
fn what_we_only_added_to_is_neither_pruned_nor_deleted_nor_given_an_owner() {
    for command in
        ["apply stay.yaml --applyset set --prune", "delete in.yaml --applyset set --yes", "delete --applyset set --yes"]
    {
        let case = Case::shared();
        case.create("configmaps", json!({ "metadata": { "name": "owner" } }));
        case.create("configmaps", json!({ "metadata": { "name": "theirs" }, "data": { "a": "b" } }));
        case.apply(&[config_map("theirs", "c: d")], "--applyset set --owner cm/owner").exits(0).says("gets no owner");
        case.write("stay.yaml", &stay());
        case.run(command).exits(0).says("configmap/theirs released, it was made by other");
        assert_released(&case, "configmaps/theirs");
        let theirs = case.get("configmaps/theirs");
        assert_eq!(theirs["metadata"]["annotations"], Value::Null);
        assert_eq!(
            (&theirs["data"], &theirs["metadata"]["ownerReferences"]),
            (&json!({ "a": "b", "c": "d" }), &Value::Null)
        );
        case.run("delete in.yaml --yes -o json").exits(0).counts("0 deleted, 1 kept");
    }
}

#[test]
fn delete_takes_what_kubectl_made_but_not_a_patched_object_or_another_managers() {
    let case = Case::shared();
    case.input(&[config_map("by-kubectl", "a: b"), config_map("patched", "a: b")]).kubectl("apply -f in.yaml").exits(0);
    case.apply(&[config_map("by-ci", "a: b")], "--field-manager ci").exits(0);
    let patch = config_map("patched", "").annotated("bootapply/patch", "true");
    case.input(&[config_map("by-kubectl", ""), config_map("by-ci", ""), patch]);
    case.run("delete in.yaml --yes -o json").exits(0).outcome("by-kubectl", "deleted").counts("1 deleted, 2 kept");
    case.run("delete in.yaml --yes --field-manager ci").exits(0).says("by-ci deleted");
    assert!(case.has("configmaps/patched"));
}

#[test]
fn an_object_that_is_taken_between_the_list_and_the_deletion_stays() {
    let case = Case::shared();
    case.apply(&[stay(), config_map("taken", "a: b"), config_map("edited", "a: b")], PRUNE).exits(0);
    let api = case.api().clone();
    let _relay = case.relay(move |seen| {
        if seen.method == "DELETE" {
            let key = if seen.path.ends_with("taken") { "meta.helm.sh/release-name" } else { "note" };
            api.merge(&seen.path, &json!({ "metadata": { "annotations": { key: "web" } } }));
        }
        Action::Pass
    });
    case.apply(&[stay()], PRUNE).exits(1).says("now it is managed by the Helm release web").says("edited pruned");
    case.apply(&[stay()], PRUNE).exits(0).says("taken released");
}

#[test]
fn other_tools_keep_marks_hold_on_the_manifest_and_on_the_live_object() {
    let case = Case::shared();
    let marked = |name, key, value| config_map(name, "").annotated(key, value);
    let input = [
        marked("kpt", "cli-utils.sigs.k8s.io/on-remove", "keep"),
        marked("argo", "argocd.argoproj.io/sync-options", "Replace=true,Delete=false"),
        marked("kapp", "kapp.k14s.io/delete-strategy", "orphan"),
        marked("confirm", "argocd.argoproj.io/sync-options", "Prune=confirm"),
        config_map("flux", ""),
        stay(),
    ];
    case.apply(&input, PRUNE).exits(0);
    case.merge(
        "configmaps/flux",
        json!({ "metadata": { "labels": { "kustomize.toolkit.fluxcd.io/prune": "disabled" } } }),
    );
    case.apply(&[stay()], &format!("{PRUNE} -o json")).exits(0).counts("5 kept");
    case.input(&[marked("stay", "argocd.argoproj.io/sync-options", "Prune=false"), config_map("flux", "")]);
    case.run("delete in.yaml --applyset set --yes -o json").exits(0).counts("0 deleted, 2 kept");
}

#[test]
fn errors_name_the_other_set_and_say_where_we_looked() {
    let case = Case::shared();
    case.apply(&[config_map("theirs", ""), config_map("more", "")], "--applyset secrets/$NS").exits(0);
    case.input(&[config_map("theirs", "")]);
    let named = case.expand("another set, secrets/$NS in the namespace $NS");
    case.run("apply in.yaml --applyset mine").fails_at_once().says(&named);
    case.run("release in.yaml --applyset mine").fails_at_once().says(&named);
    case.run("delete in.yaml --yes").fails_at_once().says(&named);
    case.run("delete --applyset $NS -n default --yes")
        .exits(0)
        .says("the namespace default has no such ConfigMap")
        .says(&case.expand("did you mean --applyset secrets/$NS -n $NS?"));
    case.run("apply in.yaml --applyset $NS").fails_at_once().says(&case.expand("pass --applyset secrets/$NS -n $NS"));
    case.run("delete in.yaml --applyset secrets/$NS --yes -o json").exits(0).counts("1 deleted");

    case.apply(&[namespace("$NS-new")], "--applyset My_Set -n $NS-new").exits(2).says("lower-case");
    assert!(!case.has("namespaces/$NS-new"));
}

#[test]
fn generated_rbac_lets_prune_release_and_search() {
    let case = Case::shared();
    let flags = format!("{PRUNE} --prune-kinds ns");
    case.apply(&[stay(), secret("taken", "a: b"), namespace("$NS-inner")], &flags).exits(0);
    case.merge("secrets/taken", json!({ "metadata": { "annotations": { "meta.helm.sh/release-name": "web" } } }));
    case.input(&[stay()])
        .shell(&format!("$0 rbac in.yaml --service-account $NS/installer {flags} | $0 apply -"))
        .exits(0);
    case.run(&format!("apply in.yaml {flags} --as system:serviceaccount:$NS:installer -o json"))
        .exits(0)
        .counts("1 pruned, 1 released");

    let rules = case.run("rbac in.yaml --service-account $NS/installer --owner cm/set -o json").items();
    let rule = json!({ "apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["stay"], "verbs": ["create", "delete", "get", "patch"] });
    assert!(rules.iter().any(|role| role["rules"].as_array().is_some_and(|rules| rules.contains(&rule))), "{rules:?}");
}

#[test]
fn an_object_with_only_a_name_goes_only_if_we_created_it() {
    for (flags, removal) in [(PRUNE, "apply stay.yaml --applyset set --prune"), ("", "delete in.yaml --yes")] {
        let case = Case::shared();
        let account = |name: &str| object("v1", "ServiceAccount", name, "");
        case.kubectl("create serviceaccount theirs").exits(0);
        case.kubectl("create serviceaccount untouched").exits(0);
        case.apply(&[account("ours"), account("untouched")], flags).exits(0);
        case.apply(
            &[account("ours").annotated("a", "b"), account("theirs").annotated("a", "b"), account("untouched")],
            flags,
        )
        .exits(0);
        case.write("stay.yaml", &stay());
        case.run(removal).exits(0);
        assert_eq!(case.names("serviceaccounts"), ["theirs", "untouched"], "{removal}");
    }
}

#[test]
fn an_object_that_is_created_just_before_our_write_is_not_recorded_as_ours() {
    let case = Case::shared();
    let (api, path, once) = (case.api().clone(), case.path("configmaps"), std::sync::Once::new());
    let _relay = case.relay(move |seen| {
        if seen.is_write() {
            once.call_once(|| {
                drop(api.create(&path, &json!({ "metadata": { "name": "raced" }, "data": { "theirs": "x" } })))
            });
        }
        Action::Pass
    });
    case.apply(&[config_map("raced", "ours: x")], "").exits(0);
    case.run("delete in.yaml --yes").exits(0).says("it was made by other");
    assert!(case.has("configmaps/raced"));
}

#[test]
fn an_input_may_delete_members_without_naming_their_set_only_if_it_holds_them_all() {
    let case = Case::shared();
    case.apply(&[config_map("a", ""), secret("b", "")], "--applyset set").exits(0);
    case.write("part.yaml", &config_map("a", ""));
    case.run("delete part.yaml --yes").fails_at_once().says("--applyset set");
    assert!(case.has("configmaps/a"));
    case.run("delete in.yaml --yes").exits(0);
    assert!(!case.has("configmaps/a") && !case.has("secrets/b"));
}
