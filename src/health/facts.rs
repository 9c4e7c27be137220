//! Answers the rules' questions about an object's facts from the cache.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::Value;
use tokio::time::Instant;

use super::cache::View;
use super::digest::Projection;
use super::rules::{Facts, Reporting};
use crate::client::{Resource, Selection};
use crate::id::ObjectId;
use crate::json::Json;
use crate::sync::lock;

/// How long a controller has to write a first status, where its CRD does not promise one.
const FIRST_STATUS: Duration = Duration::from_secs(10);
/// How long the DaemonSet controller has to notice the first node.
const FIRST_NODE: Duration = Duration::from_secs(3);

pub(super) struct ClusterFacts<'a> {
    pub view: &'a View<'a>,
    pub id: &'a ObjectId,
    pub resource: &'a Resource,
    /// The time since the object's spec was last written, where that is known.
    pub age: Option<Duration>,
}

impl Facts for ClusterFacts<'_> {
    fn has_ready_node(&self) -> Option<bool> {
        let nodes = self.view.selection(&Arc::new(Resource::of::<Node>()), Selection::default(), Projection::Digest);
        let is_starting = |taint: &Value| {
            matches!(
                taint["key"].text(),
                "node.kubernetes.io/not-ready"
                    | "node.kubernetes.io/network-unavailable"
                    | "node.cloudprovider.kubernetes.io/uninitialized"
            )
        };
        let is_ready = |node: &Arc<Value>| {
            node.condition("Ready")["status"] == "True" && !node["spec"]["taints"].items().iter().any(is_starting)
        };
        let mut histories = lock(&self.view.cache.histories);
        let lacked = &mut histories.entry(self.id.clone()).or_default().lacked_node;
        if nodes.read_at.is_some() && !nodes.items.iter().any(is_ready) {
            *lacked = Some(Instant::now());
        }
        (!nodes.has_given_up()).then(|| nodes.read_at.is_some() && lacked.is_none_or(|at| at.elapsed() >= FIRST_NODE))
    }

    fn binds_on_first_use(&self, class: &str) -> bool {
        let classes =
            self.view.selection(&Arc::new(Resource::of::<StorageClass>()), Selection::default(), Projection::Digest);
        if classes.has_given_up() {
            // A user who is confined to a namespace can still see what the volume controller says.
            return !self.view.events_of(self.id, "reason=WaitForFirstConsumer").is_empty();
        }
        classes.items.iter().any(|found| found.name() == class && found["volumeBindingMode"] == "WaitForFirstConsumer")
    }

    fn reporting(&self) -> Reporting {
        self.view.reporting(self.resource).unwrap_or(Reporting::Conditions)
    }

    fn is_young(&self) -> bool {
        self.view.cache.follows() && self.age.is_some_and(|age| age < FIRST_STATUS)
    }
}
