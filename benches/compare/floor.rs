//! What the server alone costs: ready-made requests, with no parsing and no checks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use serde_json::Value;
use testbed::Api;
use testbed::http::RUNTIME;

const IN_FLIGHT: usize = 32;
/// The setting with which bootapply applies.
const VALIDATION: &str = "Ignore";
/// From this many objects of a kind, a list is the cheaper way to read them.
const WORTH_A_LIST: usize = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const POLL_LIMIT: usize = 15_000;

struct Apply {
    path: String,
    body: Bytes,
}

/// Applies the objects at their `paths`, and ends when every CRD is also in discovery.
pub fn apply(api: &Api, objects: &[Value], paths: &[String]) -> Duration {
    let [mut definitions, mut ordinary, mut interceptors] = [Vec::new(), Vec::new(), Vec::new()];
    for (object, path) in objects.iter().zip(paths) {
        let wave = match object["kind"].as_str().unwrap() {
            "Namespace" | "CustomResourceDefinition" => &mut definitions,
            "APIService" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => &mut interceptors,
            _ => &mut ordinary,
        };
        let path = format!("{path}?fieldManager=floor&fieldValidation={VALIDATION}");
        wave.push(Apply { path, body: object.to_string().into() });
    }
    let expected = custom_resources(objects);

    let started = Instant::now();
    RUNTIME.block_on(async {
        send_all(api, definitions).await;
        let discovery = future::join_all(expected.iter().map(|(path, plurals)| await_discovery(api, path, plurals)));
        let writes = async {
            send_all(api, ordinary).await;
            send_all(api, interceptors).await;
        };
        future::join(discovery, writes).await;
    });
    started.elapsed()
}

/// The floor of a re-run: fetches the objects at their `paths`, and does not look at the replies. Among many of other
/// people's objects, a list is no use.
pub fn read(api: &Api, objects: &[Value], paths: &[String], is_crowded: bool) -> Duration {
    let mut kinds = BTreeMap::<_, Vec<&str>>::new();
    for (object, path) in objects.iter().zip(paths) {
        let kind = (object["kind"].as_str().unwrap(), object["apiVersion"].as_str().unwrap());
        kinds.entry(kind).or_default().push(path);
    }
    let mut reads = Vec::new();
    for ((kind, _), paths) in kinds {
        // The server encodes a list on one core, and large CRDs side by side.
        if paths.len() < WORTH_A_LIST || is_crowded || kind == "CustomResourceDefinition" {
            reads.extend(paths.into_iter().map(str::to_owned));
        } else {
            reads.push(collection_of(&paths));
        }
    }

    let started = Instant::now();
    RUNTIME.block_on(stream::iter(reads).for_each_concurrent(IN_FLIGHT, |path| async move {
        let (status, reply) = api.exchange("GET", &path, "", Bytes::new()).await;
        assert_eq!(status, 200, "{path}: {reply:?}");
    }));
    started.elapsed()
}

/// The narrowest collection that holds all these objects of one kind.
fn collection_of(paths: &[&str]) -> String {
    let collections: BTreeSet<_> = paths.iter().map(|path| path.rsplit_once('/').unwrap().0).collect();
    let first = *collections.first().unwrap();
    if collections.len() == 1 {
        return first.to_owned();
    }
    let (group_version, namespace_and_plural) = first.split_once("/namespaces/").unwrap();
    format!("{group_version}/{}", namespace_and_plural.split_once('/').unwrap().1)
}

/// The plural names that the CRDs add to each discovery document, by the document's path.
fn custom_resources(objects: &[Value]) -> BTreeMap<String, BTreeSet<&str>> {
    let mut expected = BTreeMap::<_, BTreeSet<_>>::new();
    for spec in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition").map(|crd| &crd["spec"]) {
        for version in spec["versions"].as_array().unwrap().iter().filter(|version| version["served"] == true) {
            let path = format!("/apis/{}/{}", spec["group"].as_str().unwrap(), version["name"].as_str().unwrap());
            expected.entry(path).or_default().insert(spec["names"]["plural"].as_str().unwrap());
        }
    }
    expected
}

async fn send_all(api: &Api, wave: Vec<Apply>) {
    stream::iter(wave).for_each_concurrent(IN_FLIGHT, |apply| send(api, apply)).await;
}

async fn send(api: &Api, Apply { path, body }: Apply) {
    for _ in 0..POLL_LIMIT {
        match api.exchange("PATCH", &path, "application/apply-patch+yaml", body.clone()).await {
            (200 | 201, _) => return,
            // The object's CRD is not served yet.
            (404, _) => tokio::time::sleep(POLL_INTERVAL).await,
            (status, reply) => panic!("{path}: {status} {reply:?}"),
        }
    }
    panic!("{path} was never served");
}

async fn await_discovery(api: &Api, path: &str, plurals: &BTreeSet<&str>) {
    for _ in 0..POLL_LIMIT {
        let (_, reply) = api.exchange("GET", path, "", Bytes::new()).await;
        let document: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let listed = document["resources"].as_array().into_iter().flatten().filter_map(|entry| entry["name"].as_str());
        if plurals.is_subset(&listed.collect()) {
            return;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    panic!("{path} never listed {plurals:?}");
}
