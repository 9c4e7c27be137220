use std::sync::Arc;

use serde_json::{Value, json};

use super::guard::{Candidate, Classified, GuardFacts, Purpose};
use super::order;
use crate::client::Resource;
use crate::id::GroupKind;
use crate::kinds::{CLAIM, CRD, NAMESPACE, POD, PROJECT, SECRET, SERVICE, SERVICE_ACCOUNT, VOLUME};
use crate::ownership::OurManager;
use crate::ownership::marks::MADE_BY;
use crate::ssa::Live;

/// `path` is `NAME` or `NAMESPACE/NAME`. The UID is the name.
fn member(kind: (&str, &str), path: &str, mut live: Value) -> Candidate {
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    live["kind"] = kind.1.into();
    for (key, value) in [("namespace", namespace), ("name", name), ("uid", name)] {
        live["metadata"][key] = value.into();
    }
    let resource = Arc::new(Resource::new(GroupKind::new(kind.0, kind.1), "v1", "unused"));
    live["metadata"]["managedFields"] = json!([{ "manager": "bootapply", "operation": "Apply" }]);
    Candidate::new(resource, Live::parse(live).unwrap(), &Value::Null, &OurManager::new("bootapply"))
}

fn plain(kind: (&str, &str), path: &str) -> Candidate {
    member(kind, path, json!({}))
}

/// The names of the deleted, the kept and the released.
fn names(classified: &Classified) -> [String; 3] {
    let sorted = |mut members: Vec<&Candidate>| {
        members.sort_by_key(|member| &member.id.name);
        members.iter().map(|member| member.id.name.as_str()).collect::<Vec<_>>().join(" ")
    };
    let [kept, released] =
        [&classified.to_keep, &classified.to_release].map(|list| sorted(list.iter().map(|pair| &pair.0).collect()));
    [sorted(classified.to_delete.iter().collect()), kept, released]
}

/// A Pod with this annotation, and everything that the Pod needs.
fn pod_and_needs(key: &str, value: &str) -> Vec<Candidate> {
    let metadata = json!({ "annotations": { key: value }, "ownerReferences": [{ "apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": "owner" }] });
    let spec = json!({ "volumes": [{ "persistentVolumeClaim": { "claimName": "claim" } }] });
    vec![
        plain(VOLUME, "volume"),
        plain(NAMESPACE, "ns"),
        member(CLAIM, "ns/claim", json!({ "spec": { "volumeName": "volume" } })),
        plain(SECRET, "ns/owner"),
        plain(SECRET, "ns/unneeded"),
        member(POD, "ns/pod", json!({ "metadata": metadata, "spec": spec })),
    ]
}

#[test]
fn a_kept_object_keeps_all_that_it_needs_in_turn() {
    let classified =
        Classified::new(pod_and_needs("helm.sh/resource-policy", "keep"), GuardFacts::new(Purpose::Delete));
    assert_eq!(names(&classified), ["unneeded", "claim ns owner pod volume", ""]);
}

#[test]
fn a_released_object_takes_all_that_it_needs_out_of_the_set() {
    let classified = Classified::new(pod_and_needs(MADE_BY, "kubeadm"), GuardFacts::new(Purpose::Prune(Vec::new())));
    assert_eq!(names(&classified), ["unneeded", "", "claim ns owner pod volume"]);
}

#[test]
fn the_default_account_does_not_hold_its_namespace() {
    let candidates = vec![plain(NAMESPACE, "ns"), plain(SERVICE_ACCOUNT, "ns/default")];
    assert_eq!(names(&Classified::new(candidates, GuardFacts::new(Purpose::Delete))), ["ns", "", "default"]);
}

#[test]
fn a_project_is_protected_as_a_namespace_is() {
    let candidates = || {
        vec![plain(PROJECT, "empty"), plain(PROJECT, "used"), plain(PROJECT, "kube-system"), plain(CLAIM, "a/claim")]
    };
    assert_eq!(names(&Classified::new(candidates(), GuardFacts::new(Purpose::Prune(Vec::new()))))[0], "");
    let mut facts = GuardFacts::new(Purpose::Prune(vec!["ns".parse().unwrap()]));
    facts.needed.add(&plain(SECRET, "used/s").id, &Value::Null);
    assert_eq!(names(&Classified::new(candidates(), facts))[0], "empty");
}

#[test]
fn a_kind_that_cannot_be_listed_keeps_all_that_holds_data() {
    let facts =
        GuardFacts { unseen_kind: Some(GroupKind::new("example.com", "Widget")), ..GuardFacts::new(Purpose::Delete) };
    let candidates = vec![plain(NAMESPACE, "ns"), plain(CRD, "crd"), plain(CLAIM, "ns/claim"), plain(SECRET, "ns/s")];
    assert_eq!(names(&Classified::new(candidates, facts)), ["s", "claim crd ns", ""]);
}

#[test]
fn a_finalizer_goes_before_every_workload_whatever_its_stage_and_a_claim_does_not() {
    let finalized = |kind, path| member(kind, path, json!({ "metadata": { "finalizers": ["example.com/cleanup"] } }));
    let controller = Candidate { phase: 1, ..plain(("apps", "Deployment"), "ns/controller") };
    let candidates = vec![
        finalized(CLAIM, "ns/claim"),
        plain(SECRET, "ns/plain"),
        finalized(SECRET, "ns/held"),
        controller,
        finalized(SERVICE, "ns/lb"),
    ];
    let waves = order::waves(candidates, &[]);
    let describe = |(index, wave): (usize, &Vec<Candidate>)| {
        let is_awaited = order::must_be_gone_before(&waves[index + 1..], false)(&wave[0]);
        format!("{}{}", wave[0].id.name, if is_awaited { "!" } else { "" })
    };
    assert_eq!(
        waves.iter().enumerate().map(describe).collect::<Vec<_>>(),
        ["lb!", "held!", "controller", "claim", "plain"]
    );
}
