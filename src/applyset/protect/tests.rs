use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::applyset::member::{Claim, Member};
use crate::client::Resource;
use crate::id::GroupKind;
use crate::kinds::{CLAIM, CRD, NAMESPACE, POD, PROJECT, SECRET, SERVICE_ACCOUNT, VOLUME};
use crate::ownership::marks::MADE_BY;
use crate::ownership::object::OurManager;
use crate::ssa::Live;

/// `path` is `NAME` or `NAMESPACE/NAME`. The UID is the name.
fn member(kind: (&str, &str), path: &str, mut live: Value) -> Member {
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    live["kind"] = kind.1.into();
    for (key, value) in [("namespace", namespace), ("name", name), ("uid", name)] {
        live["metadata"][key] = value.into();
    }
    let resource = Arc::new(Resource::new(GroupKind::new(kind.0, kind.1), "v1", "unused"));
    Member { claim: Claim::Entry, ..Member::new(resource, Live::parse(live).unwrap(), &OurManager::new("bootapply")) }
}

fn plain(kind: (&str, &str), path: &str) -> Member {
    member(kind, path, json!({}))
}

/// The names of the doomed, the kept and the released.
fn names(verdicts: &Verdicts) -> [String; 3] {
    let sorted = |mut members: Vec<&Member>| {
        members.sort_by_key(|member| &member.id.name);
        members.iter().map(|member| member.id.name.as_str()).collect::<Vec<_>>().join(" ")
    };
    let [kept, released] =
        [&verdicts.kept, &verdicts.released].map(|list| sorted(list.iter().map(|pair| &pair.0).collect()));
    [sorted(verdicts.doomed.iter().collect()), kept, released]
}

/// A Pod with this annotation, and everything that the Pod needs.
fn pod_and_needs(key: &str, value: &str) -> Vec<Member> {
    let metadata = json!({ "annotations": { key: value }, "ownerReferences": [{ "uid": "owner" }] });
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
    let verdicts = sift(pod_and_needs("helm.sh/resource-policy", "keep"), Needs::default(), None);
    assert_eq!(names(&verdicts), ["unneeded", "claim ns owner pod volume", ""]);
}

#[test]
fn a_released_object_takes_all_that_it_needs_out_of_the_set() {
    let verdicts = sift(pod_and_needs(MADE_BY, "kubeadm"), Needs::default(), Some(&[]));
    assert_eq!(names(&verdicts), ["unneeded", "", "claim ns owner pod volume"]);
}

#[test]
fn the_default_account_does_not_hold_its_namespace() {
    let candidates = vec![plain(NAMESPACE, "ns"), plain(SERVICE_ACCOUNT, "ns/default")];
    assert_eq!(names(&sift(candidates, Needs::default(), None)), ["ns", "", "default"]);
}

#[test]
fn a_project_is_protected_as_a_namespace_is() {
    let candidates = || {
        vec![plain(PROJECT, "empty"), plain(PROJECT, "used"), plain(PROJECT, "kube-system"), plain(CLAIM, "a/claim")]
    };
    assert_eq!(names(&sift(candidates(), Needs::default(), Some(&[])))[0], "");
    let mut needs = Needs::default();
    needs.add(&plain(SECRET, "used/s").id, &Value::Null);
    assert_eq!(names(&sift(candidates(), needs, Some(&["ns".parse().unwrap()])))[0], "empty");
}

#[test]
fn a_kind_that_cannot_be_listed_keeps_every_namespace_and_crd() {
    let mut needs = Needs::default();
    needs.unseen = Some(GroupKind::new("example.com", "Widget"));
    let candidates = vec![plain(NAMESPACE, "ns"), plain(CRD, "crd"), plain(SECRET, "ns/s")];
    assert_eq!(names(&sift(candidates, needs, None)), ["s", "crd ns", ""]);
}
