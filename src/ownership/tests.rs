use serde_json::{Value, json};

use super::marks::MADE_BY;
use super::*;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::SECRET;
use crate::ssa::adoption::Adoption;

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

fn verdict_for(us: OurManager<'_>, live: &Value) -> String {
    let id = ObjectId::new(("", live["kind"].text()), None, "x");
    let config = ApplyConfig { id: &id, body: &Value::Null, schema: None, manager: us.name };
    other_owner(&parsed(live), config, &us).map_or("ours".to_owned(), |owner| owner.to_string())
}

fn verdict(live: &Value) -> String {
    verdict_for(OurManager::new("bootapply"), live)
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
    for (first, other_applier) in cases {
        let expected = format!("it is managed by the field manager {}", other_applier["manager"].as_str().unwrap());
        assert_eq!(verdict(&object("ConfigMap", &[first, other_applier])), expected);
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
fn the_creator_of_an_object_without_a_record_is_inferred() {
    let cases = [
        ("Node", ours(CREATED, &[]), entry("agent", "Update", CREATED, &["metadata labels .", "metadata labels os"])),
        ("Deployment", ours(CREATED, &["spec paused"]), entry("agent", "Update", LATER, &["spec selector"])),
        ("ConfigMap", ours(CREATED, &["data b"]), entry("agent", "Update", LATER, &["data .", "data a"])),
        ("ConfigMap", ours(CREATED, &[]), entry("agent", "Update", CREATED, &["data .", "data a"])),
        ("ConfigMap", ours(LATER, &["data b"]), entry("agent", "Apply", CREATED, &["data a"])),
        ("Role", ours(LATER, &["rules"]), entry("agent", "Update", CREATED, &["rules"])),
    ];
    for (kind, ours, creator) in cases {
        assert_eq!(verdict(&object(kind, &[ours, creator.clone()])), "it was made by agent", "{creator}");
    }
}

#[test]
fn a_placeholder_that_was_filled_is_ours_wherever_that_is_on_record() {
    let filled = entry("agent", "Update", CREATED, &["data .", "data a"]);
    let member = object("ConfigMap", &[ours(LATER, &[]), filled.clone()]);
    assert_eq!(verdict_for(OurManager { set_records_creators: true, ..OurManager::new("bootapply") }, &member), "ours");

    let record = format!("metadata annotations {MADE_BY}");
    let recorded = |entries: &[Value]| {
        let mut live = object("ConfigMap", entries);
        live.set_annotation(MADE_BY, "bootapply");
        verdict(&live)
    };
    assert_eq!(recorded(&[ours(LATER, &[&record]), filled]), "ours");
    assert_eq!(
        recorded(&[entry("operator", "Update", CREATED, &["data .", "data a", &record])]),
        "it was made by operator"
    );
}

#[test]
fn the_record_of_another_creator_holds_until_that_manager_is_adopted_from() {
    let mut live = object("ConfigMap", &[ours(CREATED, &["data a"])]);
    live.set_annotation(MADE_BY, "agent");
    assert_eq!(verdict(&live), "it was made by agent");
    assert_eq!(
        verdict_for(OurManager { adopt_from: &["agent".to_owned()], ..OurManager::new("bootapply") }, &live),
        "ours"
    );
}

#[test]
fn a_tools_update_is_an_edit_of_our_object_and_a_claim_on_any_other() {
    for tool in ["flux", "argocd-application-controller", "HashiCorp", "eks"] {
        let edit = entry(tool, "Update", LATER, &["spec suspend"]);
        assert_eq!(verdict(&object("Widget", &[ours(CREATED, &["spec path"]), edit.clone()])), "ours");
        assert_eq!(verdict(&object("Widget", &[edit])), format!("it is managed by the field manager {tool}"));
    }
}

/// The data keys that a first apply takes over, and the creator that it records.
fn first_apply(live: &Value, adopt_from: &[String]) -> (String, String) {
    let (live, id) = (parsed(live), ObjectId::new(SECRET, Some("a"), "x"));
    let body = json!({ "metadata": {}, "data": { "named": "" } });
    let config = ApplyConfig { id: &id, body: &body, schema: None, manager: "us" };
    let us = OurManager { adopt_from, ..OurManager::new("us") };
    let ours = Adoption::of(&live, config, &predecessors(&live, &us)).ours;
    let keys = ours.field("data").into_iter().flat_map(|keys| keys.children()).map(|(key, _)| key.to_string());
    (keys.collect(), creator_to_record(&live, config, &us).unwrap_or("us".to_owned()))
}

/// A Secret with two keys, and with these annotations, all of one manager.
fn secret_by(manager: &str, operation: &str, annotations: &[(&str, &str)]) -> Value {
    let marks: Vec<_> = annotations.iter().map(|(key, _)| format!("metadata annotations {key}")).collect();
    let paths: Vec<_> = marks.iter().map(String::as_str).chain(["data .", "data named", "data password"]).collect();
    let mut live = object("Secret", &[entry(manager, operation, CREATED, &paths)]);
    live["data"] = json!({ "named": "", "password": "" });
    annotations.iter().for_each(|(key, value)| live.set_annotation(key, value));
    live
}

#[test]
fn data_that_no_applied_manifest_named_stays_with_its_creator() {
    for creator in ["kubectl-create", BEFORE_FIRST_APPLY] {
        assert_eq!(first_apply(&secret_by(creator, "Update", &[]), &[]), (".named".into(), creator.into()));
    }
}

#[test]
fn data_that_an_applied_manifest_named_is_adopted() {
    let all = (".named.password".to_owned(), "us".to_owned());
    let manifest = json!({ "metadata": {}, "stringData": { "password": "x" } }).to_string();
    for manager in ["ci", BEFORE_FIRST_APPLY] {
        assert_eq!(first_apply(&secret_by(manager, "Update", &[(LAST_APPLIED, &manifest)]), &[]), all, "{manager}");
    }
    assert_eq!(first_apply(&secret_by("kubectl", "Apply", &[]), &[]), all);
    assert_eq!(first_apply(&secret_by("us", "Update", &[]), &[]).0, all.0);
}

#[test]
fn another_tool_is_adopted_from_only_on_request_even_if_it_works_through_kubectl() {
    let by_kpt = secret_by("kubectl", "Apply", &[("config.k8s.io/owning-inventory", "shop")]);
    for (manager, live) in [("helm", secret_by("helm", "Update", &[])), ("kubectl", by_kpt)] {
        assert_eq!(first_apply(&live, &[]), (String::new(), manager.into()));
        assert_eq!(first_apply(&live, &[manager.into()]), (".named.password".into(), "us".into()));
    }
}

#[test]
fn an_object_with_only_a_name_was_there_before_us_and_a_released_one_is_ours_again() {
    let mut with_tokens = object("ServiceAccount", &[entry("tokens", "Update", CREATED, &["secrets ."])]);
    with_tokens["secrets"] = json!([{ "name": "token" }]);
    for live in [object("ServiceAccount", &[]), with_tokens] {
        assert_eq!(first_apply(&live, &[]).1, BEFORE_FIRST_APPLY);
    }
    let mut released = object("Deployment", &[entry("scaler", "Update", LATER, &["spec replicas"])]);
    released["spec"] = json!({ "replicas": 2, "selector": { "app": "web" } });
    assert_eq!(first_apply(&released, &[]).1, "us");
}
