use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use crate::client::{Failure, Reason, Reply};
use crate::id::GroupKind;
use crate::mapper::{Discovery, DiscoveryCache, Mapper};
use crate::run::{Deadlines, Run};

/// The resources of each `group/version`. Null stands for one that `/apis` lists and that answers 404.
struct Server {
    groups: BTreeMap<&'static str, Value>,
    reads: Mutex<Vec<String>>,
}

impl Discovery for Server {
    async fn read(&self, path: String) -> Result<Reply, Failure> {
        self.reads.lock().unwrap().push(path.clone());
        let listed = |name: &&str| json!({ "name": name, "versions": [{ "groupVersion": name, "version": "v1" }] });
        let body = match path.strip_prefix("/apis/").map(|name| self.groups.get(name)) {
            None if path == "/apis" => json!({ "groups": self.groups.keys().map(listed).collect::<Vec<_>>() }),
            Some(Some(resources)) if !resources.is_null() => json!({ "groupVersion": "", "resources": resources }),
            _ => return Err(Failure::new(Reason::NotServed, "404")),
        };
        Ok(Reply { status: StatusCode::OK, body: body.to_string().into() })
    }
}

fn entry(plural: &str, kind: &str, verbs: &[&str]) -> Value {
    json!({ "name": plural, "singularName": "", "kind": kind, "namespaced": true, "verbs": verbs })
}

fn server() -> Server {
    let all = ["get", "list", "patch", "delete"];
    let templates = [entry("processedtemplates", "Template", &["create"]), entry("templates", "Template", &all)];
    let groups = [
        ("apps/v1", json!([entry("deployments", "Deployment", &all)])),
        ("template.openshift.io/v1", json!(templates)),
        ("future.k8s.io/v1", json!([entry("novelties", "Novelty", &all)])),
        ("dotless/v1", json!([entry("oddities", "Oddity", &all)])),
        ("hidden.example.com/v1", Value::Null),
    ];
    Server { groups: groups.into(), reads: Mutex::default() }
}

fn run() -> Run {
    Run::new(Deadlines::default(), drop)
}

#[tokio::test]
async fn a_kind_maps_to_the_resource_that_can_be_patched_in_any_group() {
    let (server, cache, run) = (server(), DiscoveryCache::default(), run());
    let mapper = Mapper::new(&server, &cache, &run);
    for (group, kind, plural) in [
        ("template.openshift.io", "Template", "templates"),
        ("future.k8s.io", "Novelty", "novelties"),
        ("dotless", "Oddity", "oddities"),
    ] {
        let id = GroupKind::new(group, kind);
        assert_eq!(mapper.resolve(&id, "v1").await.unwrap().plural, plural);
        assert_eq!(mapper.preferred(&id).await.unwrap().unwrap().plural, plural);
        assert_eq!(mapper.find(kind).await.unwrap().plural, plural);
    }
}

#[tokio::test]
async fn a_listed_group_that_answers_404_is_unseen_and_an_unlisted_one_is_gone() {
    let (server, cache, run) = (server(), DiscoveryCache::default(), run());
    let mapper = Mapper::new(&server, &cache, &run);
    assert!(mapper.is_unseen("hidden.example.com").await.unwrap());
    assert!(!mapper.is_unseen("gone.example.com").await.unwrap());
    assert!(!mapper.is_unseen("apps").await.unwrap());
}

#[tokio::test]
async fn only_a_kind_that_a_crd_could_add_is_worth_waiting_for() {
    let (server, cache, run) = (server(), DiscoveryCache::default(), run());
    let mapper = Mapper::new(&server, &cache, &run);
    let typo = mapper.resolve(&GroupKind::new("apps", "Deploymnt"), "v1").await.unwrap_err();
    assert_eq!(typo.reason, Reason::Rejected);
    assert!(typo.message.contains("did you mean Deployment"));
    let custom = mapper.resolve(&GroupKind::new("example.com", "Widget"), "v1").await.unwrap_err();
    assert_eq!(custom.reason, Reason::Missing);
}

#[tokio::test(start_paused = true)]
async fn a_later_run_fetches_only_custom_groups_again() {
    let (server, cache) = (server(), DiscoveryCache::default());
    let kinds = [GroupKind::new("apps", "Deployment"), GroupKind::new("template.openshift.io", "Template")];
    for _ in 0..2 {
        let run = run();
        for kind in kinds.iter().chain(&kinds) {
            Mapper::new(&server, &cache, &run).resolve(kind, "v1").await.unwrap();
            tokio::time::advance(Duration::from_secs(1)).await;
        }
    }
    let custom = "/apis/template.openshift.io/v1";
    assert_eq!(*server.reads.lock().unwrap(), ["/apis/apps/v1", custom, custom]);
}
