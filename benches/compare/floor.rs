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
