//! Objects that others made, and fields that cannot change.

use crate::support::*;

#[test]
fn objects_from_kubectl_or_create_only_are_adopted_and_dropped_fields_go() {
    for maker in ["apply", "create", "create --save-config", "apply --server-side", ""] {
        let case = Case::shared();
        let before =
            workload("Deployment", "web", "replicas: 1", "", "env: [{name: OLD, value: x}]").with("labels: {old: x}");
        case.input(&[config_map("c", "edited: old, dropped: x"), before]);
        let made = if maker.is_empty() {
            case.run("apply in.yaml --create-only")
        } else {
            case.kubectl(&format!("{maker} -f in.yaml"))
        };
        made.exits(0);
        case.merge("configmaps/c", json!({ "data": { "controller": "kept" } }));

        case.input(&[config_map("c", "edited: new"), deployment("web", "replicas: 2")]);
        case.run("diff in.yaml")
            .exits(1)
            .says("-  dropped: x")
            .says("name: OLD")
            .never_says("-  controller")
            .never_says("-  revisionHistoryLimit");
        case.run("apply in.yaml").exits(0).says("2 configured");
        assert_eq!(case.get("configmaps/c")["data"], json!({ "edited": "new", "controller": "kept" }), "{maker}");
        let web = case.get("deployments/web");
        let left = [
            &web["metadata"]["labels"],
            &web["metadata"]["annotations"],
            &web["spec"]["template"]["spec"]["containers"][0]["env"],
        ];
        assert_eq!(left, [&Value::Null; 3], "{maker}");
        case.run("diff in.yaml").exits(0);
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
    case.run("apply in.yaml").exits(0).says("5 unchanged");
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

fn migration(image: &str) -> String {
    workload("Job", "migrate", "", "restartPolicy: Never", "env: [{name: A, value: env-marker}]")
        .replace("app:1", image)
}

#[test]
fn an_immutable_field_is_named_briefly_and_recreated_only_on_request() {
    let case = Case::controlled();
    case.apply(&[migration("app:1")], "").exits(0);
    let (first, old_pod) = (case.uid("jobs/migrate"), case.pending_pods("migrate", 1).remove(0));
    case.apply(&[migration("app:2")], "")
        .fails_at_once()
        .says("spec.template: field is immutable\n")
        .says("bootapply/recreate")
        .never_says("env-marker");

    let recreated = migration("app:2").annotated("bootapply/recreate", "true");
    case.apply(std::slice::from_ref(&recreated), "--dry-run").exits(0).says("would be configured, recreated");
    for mistake in ["restartPolicy: Sometimes", "restartPolicy: Never, typo: 1"] {
        case.apply(&[recreated.replace("restartPolicy: Never", mistake)], "").fails_at_once();
    }
    assert_eq!(case.uid("jobs/migrate"), first);

    case.apply(&[recreated], "").exits(0).says("configured, recreated");
    let second = case.uid("jobs/migrate");
    assert_ne!(second, first);
    case.run("apply in.yaml").exits(0).says("1 unchanged");
    assert_eq!(case.uid("jobs/migrate"), second);
    eventually("the old pod to go", || (!case.has(&old_pod)).then_some(()));
}

#[test]
fn what_holds_data_is_never_recreated() {
    let case = Case::shared();
    let input = |class: &str, scope| {
        [claim("data", &format!("storageClassName: {class}")), crd(FREE_FORM).replace("Namespaced", scope)]
    };
    case.apply(&input("a", "Namespaced"), "").exits(0);
    case.apply(&input("b", "Cluster").map(|document| document.annotated("bootapply/recreate", "true")), "")
        .fails_at_once()
        .says("never recreated")
        .says("2 failed");
    assert!(case.has("persistentvolumeclaims/data") && case.has("customresourcedefinitions/widgets.$NS.example.com"));
}

#[test]
fn a_key_that_kubectl_applied_as_string_data_can_be_dropped() {
    let case = Case::shared();
    case.input(&[secret("s", "a: x, b: z")]).kubectl("apply --server-side -f in.yaml").exits(0);
    case.input(&[secret("s", "a: x")]).run("diff in.yaml").exits(1).says("-  b: '***'");
    case.run("apply in.yaml").exits(0);
    assert_eq!(case.get("secrets/s")["data"], json!({ "a": "eA==" }));
}
