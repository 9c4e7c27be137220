//! A set as each release stored it. `testdata/releases/make` wrote the fixtures with those releases' binaries.

use crate::support::*;

const PRUNE: &str = "--applyset platform --prune";

fn fixture(name: &str) -> String {
    std::fs::read_to_string(project("testdata/releases").join(name)).unwrap()
}

/// Creates each object of `NAME.json`, and then gives it the stored `managedFields`, which a creation would rewrite.
pub fn restore(case: &Case, name: &str) {
    let stored = fixture(&format!("{name}.json"));
    let documents = serde_json::Deserializer::from_str(&stored).into_iter::<Value>().map(Result::unwrap);
    for mut object in documents.flat_map(|document| document["items"].as_array().cloned().unwrap_or(vec![document])) {
        let is_job = object["kind"] == "Job";
        if is_job {
            forget_job_uid(&mut object);
        }
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.remove("resourceVersion");
        let entries = metadata.remove("managedFields").unwrap();
        let collection = case.path(&format!("{}s", object["kind"].as_str().unwrap().to_lowercase()));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        let collection = collection.replace("/namespaces/default/", &format!("/namespaces/{namespace}/"));
        eventually("the kind to be served", || (case.api().status_of(&collection) == 200).then_some(()));
        case.create(&collection, object.clone());
        let path = format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap());
        if is_job {
            case.set_status(&path, object["status"].clone());
        }
        case.merge(&path, json!({ "metadata": { "managedFields": entries } }));
    }
}

/// The server derives these from a Job's UID, and refuses those of another.
fn forget_job_uid(job: &mut Value) {
    job["spec"].as_object_mut().unwrap().remove("selector");
    let labels = job["spec"]["template"]["metadata"]["labels"].as_object_mut().unwrap();
    labels.retain(|key, _| !key.ends_with("controller-uid"));
}

#[test]
fn a_set_of_0_1_is_reapplied_unchanged_pruned_and_deleted() {
    reapply_prune_and_delete("0.1", "", 0);
}

#[test]
fn a_set_of_0_2_is_reapplied_unchanged_pruned_and_deleted() {
    reapply_prune_and_delete("0.2", &fixture("since-0.2.yaml"), 2);
}

#[test]
fn a_set_of_0_3_is_reapplied_unchanged_pruned_and_deleted() {
    reapply_prune_and_delete("0.3", &fixture("since-0.2.yaml"), 2);
}

#[test]
fn a_set_of_0_4_is_reapplied_unchanged_pruned_and_deleted() {
    reapply_prune_and_delete("0.4", &fixture("since-0.2.yaml"), 2);
}

/// `more` are the manifests of `count` further members.
fn reapply_prune_and_delete(version: &str, more: &str, count: usize) {
    let case = Case::fresh();
    restore(&case, version);
    let manifests = format!("{}---\n{more}", fixture("manifests.yaml"));
    case.write("manifests.yaml", &manifests);
    case.write("additions.yaml", &fixture("additions.yaml"));
    let relay = case.relay(|_| Action::Pass);
    case.run(&format!("apply manifests.yaml additions.yaml {PRUNE} -o json"))
        .exits(0)
        .counts(&format!("0 created, 0 configured, {} unchanged", 9 + count));
    assert_eq!(case.get("deployments/web")["spec"]["replicas"], 3);
    assert!(relay.seen().iter().all(|seen| seen.method != "DELETE"));

    // The scaled Deployment and the ConfigMap with an injected key are still ours. The additions never were.
    let remaining: Vec<_> = manifests
        .split("---\n")
        .filter(|document| !document.contains("name: web") && !document.contains("name: settings"))
        .collect();
    case.write("manifests.yaml", &remaining.join("---\n"));
    case.run(&format!("apply manifests.yaml {PRUNE} -o json"))
        .exits(0)
        .counts("2 pruned, 2 released")
        .says("made by installer");
    assert!(!case.has("deployments/web") && !case.has("/api/v1/namespaces/shop/configmaps/settings"));

    case.run("delete --applyset platform --yes -o json").exits(0).counts(&format!("{} deleted", 6 + count));
    for gone in ["namespaces/shop", "secrets/token", "configmaps/once", "configmaps/platform", "serviceaccounts/plain"]
    {
        assert!(!case.has(gone), "{gone}");
    }
    assert_eq!(case.get("nodes/worker")["metadata"]["labels"], json!({ "os": "linux", "ingress": "true" }));
    assert_eq!(case.get("configmaps/theirs")["data"], json!({ "original": "kept", "added": "by us" }));
}
