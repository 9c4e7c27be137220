//! A Namespace or CRD takes what it holds with it.

use super::*;

const CRD: &str = "customresourcedefinitions/widgets.$NS.example.com";

fn namespace_and_crd() -> [String; 2] {
    [namespace("$NS-inner"), crd(FREE_FORM)]
}

fn inner_widget() -> String {
    widget("w", "").with("namespace: $NS-inner")
}

#[test]
fn a_namespace_or_crd_stays_while_it_holds_a_kept_object_or_another_sets_member() {
    for (held, flags, reason) in [
        (inner_widget().annotated(KEEP, "keep"), "", "that is marked helm.sh/resource-policy"),
        (inner_widget(), "--applyset second", "a member of a set, second in the namespace"),
    ] {
        let case = Case::shared();
        let prune = format!("{PRUNE} --prune-kinds ns,crd");
        case.apply(&namespace_and_crd(), &prune).exits(0);
        case.write("held.yaml", &held);
        case.run(&format!("apply held.yaml {flags}")).exits(0);
        case.run("delete in.yaml --applyset set --yes -o json").exits(0).says(reason).counts("0 deleted, 2 kept");
        case.run("apply in.yaml --applyset set --owner clusterrole/view").exits(0).says("gets no owner");
        case.apply(&[stay()], &format!("{prune} -o json")).exits(0).says(reason).counts("2 kept");
        for short in ["namespaces/$NS-inner", CRD] {
            assert!(case.has(short) && case.get(short)["metadata"]["ownerReferences"].is_null(), "{short}");
        }

        case.merge(
            "/apis/$NS.example.com/v1/namespaces/$NS-inner/widgets/w",
            json!({ "metadata": { "annotations": null, "labels": null } }),
        );
        case.apply(&[stay()], &format!("{prune} -o json")).exits(0).counts("2 pruned");
    }
}

#[test]
fn a_kept_object_with_a_generated_name_protects_its_namespace_and_crd() {
    let case = Case::shared();
    let generated = inner_widget().replace("name: w\n", "generateName: w-\n").annotated(KEEP, "keep");
    case.apply(&[&namespace_and_crd()[..], &[generated, stay()]].concat(), "--owner clusterrole/view").exits(0);
    let is_owned = |short| case.get(short)["metadata"]["ownerReferences"].is_array();
    assert_eq!(["namespaces/$NS-inner", CRD, "configmaps/stay"].map(is_owned), [false, false, true]);
    case.run("delete in.yaml --yes -o json").exits(0).counts("1 deleted, 3 kept");
}

#[test]
fn what_controllers_copied_does_not_keep_a_namespace() {
    let case = Case::controlled();
    let inner = [service("web", ""), deployment("web", "")].map(|document| document.with("namespace: $NS-inner"));
    case.apply(&[&inner[..], &[namespace("$NS-inner")]].concat(), PRUNE).exits(0);
    eventually("endpoints", || case.find("/api/v1/namespaces/$NS-inner/endpoints/web"));
    case.run("delete --applyset set --yes -o json").exits(0).counts("4 deleted, 0 kept");
}

#[test]
fn a_namespace_that_cannot_be_searched_stays() {
    let case = Case::shared();
    case.apply(&[namespace("$NS-inner"), stay()], "").exits(0);
    let _relay = case.relay(|seen| {
        let denied = json!({ "kind": "Status", "code": 403, "reason": "Forbidden", "message": "secrets is forbidden" });
        if seen.path.contains("/secrets?") { Action::Answer(403, denied.to_string()) } else { Action::Pass }
    });
    for flag in ["--dry-run", "--yes"] {
        let ran = case.run(&format!("delete in.yaml {flag} -o json"));
        ran.exits(1).says("what it holds cannot be listed").counts("1 deleted, 1 kept");
    }
}

#[test]
fn members_of_a_group_that_is_listed_but_not_served_stay_on_record() {
    let case = Case::shared();
    case.apply(&[crd(FREE_FORM)], "").exits(0);
    case.apply(&[stay(), widget("w", "")], PRUNE).exits(0);
    // The group now looks like an aggregated API: it is listed, it answers 404, and it has no CRD.
    let group = case.expand("/apis/$NS.example.com");
    let relay = case.relay(move |seen| match &seen.path {
        path if path.starts_with(&group) => Action::Answer(404, "404 page not found".into()),
        path if path.contains("/customresourcedefinitions?") => {
            Action::Answer(200, r#"{"metadata":{},"items":[]}"#.into())
        }
        _ => Action::Pass,
    });
    case.apply(&[stay()], PRUNE).exits(1).says("does not serve Widget");
    case.run("delete --applyset set --dry-run").exits(1).says("does not serve Widget");
    case.input(&[widget("w", "")]).run("delete in.yaml --yes").exits(1).says("does not serve it now");
    drop(relay);
    case.edit_kubeconfig(|_| ());
    case.apply(&[stay()], &format!("{PRUNE} -o json")).exits(0).counts("1 pruned");
}

#[test]
fn what_goes_with_a_namespace_or_crd_is_named_unless_it_is_accounted_for() {
    let case = Case::shared();
    case.apply(&[&namespace_and_crd()[..], &[config_map("own", "").with("namespace: $NS-inner")]].concat(), PRUNE)
        .exits(0);
    let controller = "ownerReferences: [{apiVersion: v1, kind: Pod, name: p, uid: u, controller: true}]";
    let by_hand = config_maps(6).into_iter().chain([secret("controlled", "").with(controller)]);
    case.write(
        "held.yaml",
        &by_hand.map(|document| document.with("namespace: $NS-inner")).chain([inner_widget()]).collect::<String>(),
    );
    case.kubectl("create -f held.yaml").exits(0);
    case.write("stay.yaml", &stay());
    for command in ["delete in.yaml --dry-run", "apply stay.yaml --applyset set --prune --prune-kinds ns,crd"] {
        let events = case.run(&format!("{command} -o json")).exits(0).events();
        let cause =
            |kind: &str| events.iter().find(|event| event["object"]["kind"] == kind).unwrap()["cause"].to_string();
        let of_namespace = cause("Namespace");
        assert!(of_namespace.contains("configmap/map-0") && of_namespace.contains("and 2 more"), "{of_namespace}");
        assert!(cause("CustomResourceDefinition").contains("along with widget"));
    }
}

#[test]
fn a_namespace_stays_for_the_objects_of_terraform_eks_and_kpt() {
    let inventory = "annotations: {config.k8s.io/owning-inventory: shop}";
    for (manager, metadata) in [("HashiCorp", "labels: {}"), ("eks", "labels: {}"), ("kubectl-create", inventory)] {
        let case = Case::shared();
        case.apply(&[namespace("$NS-inner")], "").exits(0);
        case.write("held.yaml", &secret("db", "a: b").with("namespace: $NS-inner").with(metadata));
        case.kubectl(&format!("create -f held.yaml --field-manager {manager}")).exits(0);
        case.run("delete in.yaml --yes").exits(0).says("it holds secret/db");
        assert!(case.has("namespaces/$NS-inner"), "{manager}");
    }
}

#[test]
fn a_namespace_stays_for_what_kubectl_applies_until_that_is_adopted() {
    for flags in ["", "--server-side", "--field-manager ci"] {
        let case = Case::shared();
        case.apply(&[namespace("$NS-inner")], "").exits(0);
        case.write("held.yaml", &secret("db", "a: b").with("namespace: $NS-inner"));
        case.kubectl(&format!("apply -f held.yaml {flags}")).exits(0);
        case.run("delete in.yaml --yes -o json").exits(0).says("managed by kubectl apply").counts("0 deleted, 1 kept");
        case.run("apply held.yaml").exits(0);
        case.run("delete in.yaml --yes -o json").exits(0).counts("1 deleted, 0 kept");
    }
}

#[test]
fn what_a_kept_workload_needs_gets_no_owner() {
    let case = Case::shared();
    let volumes = "volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]";
    let db = workload("Deployment", "db", "", volumes, "").annotated(KEEP, "keep");
    case.input(&[db, claim("data", ""), claim("scratch", "")]);
    for _ in ["creating", "finding"] {
        case.run("apply in.yaml --owner clusterrole/view").exits(0).says("stays, and needs it");
        let is_owned =
            |name| case.get(&format!("persistentvolumeclaims/{name}"))["metadata"]["ownerReferences"].is_array();
        assert_eq!(["data", "scratch"].map(is_owned), [false, true]);
    }
}

#[test]
fn a_crd_stays_while_it_has_a_resource_that_has_no_controller_and_is_not_deleted() {
    let case = Case::shared();
    case.apply(&namespace_and_crd(), PRUNE).exits(0);
    let controller = "ownerReferences: [{apiVersion: v1, kind: Pod, name: p, uid: u, controller: true}]";
    case.write("held.yaml", &[inner_widget(), widget("made", "").with(controller)].concat());
    case.kubectl("create -f held.yaml").exits(0);
    case.write("stay.yaml", &stay());
    let prune = format!("apply stay.yaml {PRUNE} --prune-kinds crd");
    case.run(&prune).exits(0).says("/w (").says("which this run does not delete");

    // The resource would go with its Namespace, but that turns out to stay.
    let kept = json!({ "metadata": { "name": "kept", "annotations": { KEEP: "keep" } } });
    case.create("/api/v1/namespaces/$NS-inner/secrets", kept);
    case.run("delete in.yaml --applyset set --yes -o json").exits(0).counts("0 deleted, 2 kept");
    case.delete("/apis/$NS.example.com/v1/namespaces/$NS-inner/widgets/w");
    case.run(&prune).exits(0);
    assert!(!case.has(CRD));
}
