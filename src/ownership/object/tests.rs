use serde_json::{Value, json};

use super::*;
use crate::ownership::marks::{MADE_BY, PART_OF};
use crate::ssa::Live;

const CREATED: &str = "2030-01-01T00:00:00Z";
const LATER: &str = "2030-01-01T00:00:09Z";

/// Each path has its members between spaces, and a bare name stands for `f:NAME`.
fn entry(manager: &str, operation: &str, time: &str, paths: &[&str]) -> Value {
    let mut fields = json!({});
    for path in paths {
        let member = |name: &str| if name == "." || name.starts_with("k:") { name.into() } else { format!("f:{name}") };
        *path.split(' ').fold(&mut fields, |set, name| &mut set[member(name)]) = json!({});
    }
    json!({ "manager": manager, "operation": operation, "time": time, "apiVersion": "v1", "fieldsV1": fields })
}

fn ours(time: &str, paths: &[&str]) -> Value {
    entry("bootapply", "Apply", time, &[paths, &[&format!("metadata labels {PART_OF}")]].concat())
}

fn object(kind: &str, entries: &[Value]) -> Value {
    json!({ "kind": kind, "metadata": { "name": "x", "creationTimestamp": CREATED, "managedFields": entries } })
}

fn parsed(object: &Value) -> Live {
    Live::parse(object.clone()).unwrap()
}

fn verdict(live: &Value) -> String {
    objection(&parsed(live), &OurManager::new("bootapply")).map_or("ours".to_owned(), |objection| objection.to_string())
}

#[test]
fn an_edit_by_a_controller_or_a_person_leaves_an_object_ours() {
    let hook = |field: &str| format!(r#"webhooks k:{{"name":"a"}} {field}"#);
    let cases = [
        ("ConfigMap", ours(CREATED, &["data a"]), entry("sync", "Apply", CREATED, &["data ca"])),
        ("ConfigMap", ours(LATER, &[]), entry("mesh", "Update", LATER, &["data a"])),
        ("ConfigMap", ours(CREATED, &[]), entry("service-ca", "Update", LATER, &["data .", "data ca"])),
        ("Role", ours(LATER, &[]), entry("kubectl-edit", "Update", LATER, &["rules"])),
        (
            "Deployment",
            ours(LATER, &["spec selector", "spec replicas"]),
            entry("keda", "Apply", LATER, &["spec replicas"]),
        ),
        (
            "Kustomization",
            ours(LATER, &["spec path"]),
            entry("kustomize-controller", "Update", LATER, &["metadata finalizers ."]),
        ),
        ("Application", ours(LATER, &["spec project"]), entry("argocd-controller", "Update", LATER, &["status sync"])),
        (
            "ValidatingWebhookConfiguration",
            ours(LATER, &[&hook("name"), &hook("rules")]),
            entry("certs", "Apply", CREATED, &[&hook("."), &hook("name"), &hook("clientConfig caBundle")]),
        ),
    ];
    for (kind, ours, edit) in cases {
        assert_eq!(verdict(&object(kind, &[ours, edit.clone()])), "ours", "{edit}");
    }
}

#[test]
fn another_applier_has_taken_an_object_whether_or_not_a_value_differs() {
    let last_applied = "metadata annotations kubectl.kubernetes.io/last-applied-configuration";
    let cases = [
        (ours(CREATED, &["data a"]), entry("ci", "Apply", LATER, &["data a"])),
        (ours(CREATED, &[]), entry("ci", "Apply", LATER, &["data a"])),
        (ours(CREATED, &["data a"]), entry("helm", "Update", LATER, &["metadata labels app.kubernetes.io/managed-by"])),
        (ours(CREATED, &["data a"]), entry("kubectl-client-side-apply", "Update", LATER, &[last_applied])),
        (entry("mesh", "Update", LATER, &["data b"]), entry("argocd-controller", "Update", LATER, &[last_applied])),
    ];
    for (first, taker) in cases {
        let expected = format!("it is managed by the field manager {}", taker["manager"].as_str().unwrap());
        assert_eq!(verdict(&object("ConfigMap", &[first, taker])), expected);
    }
}

#[test]
fn a_tracking_mark_counts_unless_only_our_manifest_sets_it() {
    let mark = "metadata annotations meta.helm.sh/release-name";
    let marked = |entries: &[Value]| {
        let mut live = object("ConfigMap", entries);
        live["metadata"]["annotations"] = json!({ "meta.helm.sh/release-name": "web" });
        verdict(&live)
    };
    let by_library = entry("my-installer", "Update", LATER, &[mark]);
    assert_eq!(marked(&[ours(CREATED, &["data a"]), by_library]), "it is managed by the Helm release web");
    assert_eq!(marked(&[ours(CREATED, &["data a", mark])]), "ours");
}

#[test]
fn the_maker_of_an_object_without_a_mark_is_inferred() {
    let cases = [
        ("Node", ours(CREATED, &[]), entry("agent", "Update", CREATED, &["metadata labels .", "metadata labels os"])),
        ("Deployment", ours(CREATED, &["spec paused"]), entry("agent", "Update", LATER, &["spec selector"])),
        ("ConfigMap", ours(CREATED, &["data b"]), entry("agent", "Update", LATER, &["data .", "data a"])),
        ("ConfigMap", ours(CREATED, &[]), entry("agent", "Update", CREATED, &["data .", "data a"])),
        ("ConfigMap", ours(LATER, &["data b"]), entry("agent", "Apply", CREATED, &["data a"])),
        ("Role", ours(LATER, &["rules"]), entry("agent", "Update", CREATED, &["rules"])),
    ];
    for (kind, ours, maker) in cases {
        assert_eq!(verdict(&object(kind, &[ours, maker.clone()])), "it was made by agent", "{maker}");
    }
}

#[test]
fn a_placeholder_that_was_filled_at_once_is_ours_where_makers_are_marked() {
    let live = object("ConfigMap", &[ours(CREATED, &[]), entry("agent", "Update", CREATED, &["data .", "data a"])]);
    assert_eq!(
        objection(&parsed(&live), &OurManager { marks: MakerMarks::Written, ..OurManager::new("bootapply") }),
        None
    );
}

#[test]
fn the_made_by_mark_holds_until_the_maker_is_adopted_from() {
    let mut live = object("ConfigMap", &[ours(CREATED, &["data a"])]);
    live["metadata"]["annotations"] = json!({ MADE_BY: "agent" });
    assert_eq!(verdict(&live), "it was made by agent");
    assert_eq!(
        objection(&parsed(&live), &OurManager { adopt_from: &["agent".to_owned()], ..OurManager::new("bootapply") }),
        None
    );
}

#[test]
fn a_namespace_that_was_created_bare_is_ours_only_while_our_manifest_is_bare_too() {
    let created =
        entry("script", "Update", CREATED, &["metadata labels .", "metadata labels kubernetes.io/metadata.name"]);
    assert_eq!(verdict(&object("Namespace", &[ours(LATER, &[]), created.clone()])), "ours");
    assert_eq!(
        verdict(&object("Namespace", &[ours(LATER, &["metadata labels team"]), created])),
        "it was made by script"
    );
}

#[test]
fn before_the_first_apply_only_a_creator_is_recorded_as_the_maker() {
    let recorded = |kind, entry| creator_to_record(&parsed(&object(kind, &[entry])), &OurManager::new("bootapply"));
    assert!(recorded("Node", entry("agent", "Update", LATER, &["metadata labels .", "metadata labels os"])).is_some());
    assert!(recorded("ConfigMap", entry("agent", "Apply", LATER, &["data a"])).is_some());
    assert_eq!(recorded("ServiceAccount", entry("tokens", "Update", CREATED, &["secrets ."])), None);
    assert_eq!(recorded("ConfigMap", entry("kubectl-edit", "Update", LATER, &["data a"])), None);
}
