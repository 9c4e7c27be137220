//! What a verdict must know besides the object itself.
//!
//! The rules do no I/O. They ask [`RelatedObjects`], and [`ClusterFacts`] answers from the cache, so that nodes, classes and
//! CRDs are read only when a verdict depends on them. What cannot change during a run is kept in [`KnownFacts`].

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
use tokio::time::Instant;

use super::cache::View;
use super::digest::Projection;
use super::reflector::WatchError;
use super::rules::{RelatedObject, RelatedObjects, StatusSchema};
use crate::client::{Reason, Resource, Selection};
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{CRD, scale_target};
use crate::manifest::{Definition, Manifest};
use crate::plan::Plan;
use crate::sync::lock;

/// How long a controller has to write a first status, where its CRD does not promise one.
const FIRST_STATUS: Duration = Duration::from_secs(10);
/// How long the DaemonSet controller has to notice the first node.
const FIRST_NODE: Duration = Duration::from_secs(3);

/// The listable kinds of an API group. None while discovery is being asked.
type GroupKinds = Option<Arc<[Arc<Resource>]>>;

#[derive(Default)]
pub(super) struct KnownFacts {
    /// Whether the run has an input, as an apply has and `wait` has not.
    pub has_input: bool,
    /// The input's CRDs, by the kind that they define.
    definitions: HashMap<GroupKind, Arc<Manifest>>,
    manifests: Vec<(Option<String>, Arc<Manifest>)>,
    /// The targets of the input's autoscalers.
    autoscaled: OnceLock<HashSet<ObjectId>>,
    reporting: Mutex<HashMap<(GroupKind, String), StatusSchema>>,
    groups: Arc<Mutex<HashMap<String, GroupKinds>>>,
}

impl KnownFacts {
    pub(super) fn of(plan: Option<&Plan>) -> Self {
        let Some(plan) = plan else { return Self::default() };
        let definitions = plan.definitions.iter();
        Self {
            has_input: true,
            definitions: definitions
                .map(|(kind, (index, _))| (kind.clone(), plan.steps[*index].manifest.clone()))
                .collect(),
            manifests: plan.steps.iter().map(|step| (step.id.namespace.clone(), step.manifest.clone())).collect(),
            ..Self::default()
        }
    }

    /// Whether an object of the input names this one in its `scaleTargetRef`, as KEDA's ScaledObject does too.
    fn is_autoscaled(&self, id: &ObjectId) -> bool {
        let targets = self.autoscaled.get_or_init(|| {
            let autoscalers = self.manifests.iter().filter(|(_, manifest)| manifest.json().contains("scaleTargetRef"));
            autoscalers.map(|(namespace, manifest)| scale_target(&manifest.body(), namespace.as_deref())).collect()
        });
        targets.contains(id)
    }
}

/// Whether an autoscaler of the input or of the cluster targets the object. KEDA makes one for each ScaledObject, and
/// scales idle workloads to zero. None until the autoscalers have been listed.
pub(super) fn has_autoscaler(view: &View<'_>, id: &ObjectId) -> Option<bool> {
    if view.cache.facts.is_autoscaled(id) {
        return Some(true);
    }
    let (resource, selection) = (Resource::of::<HorizontalPodAutoscaler>(), Selection::of(id.namespace.as_deref()));
    let autoscalers = view.selection(&Arc::new(resource), selection, Projection::Digest);
    let is_found = autoscalers.items.iter().any(|autoscaler| scale_target(autoscaler, id.namespace.as_deref()) == *id);
    // A user who may not list them need not wait for that to be given up.
    (autoscalers.is_synced || autoscalers.error.is_some()).then_some(is_found)
}

/// The listable kinds of an API group. There are none until discovery has answered, or if it cannot.
pub(super) fn kinds_of_group(view: &View<'_>, group: &str) -> Arc<[Arc<Resource>]> {
    let cache = view.cache;
    let mut groups = lock(&cache.facts.groups);
    let known = groups.entry(group.to_owned()).or_insert_with(|| {
        let (cluster, groups, changed) = (cache.cluster.clone(), cache.facts.groups.clone(), cache.changed.clone());
        let group = group.to_owned();
        cache.spawn(async move {
            // The kinds only serve to explain a verdict, so a failure leaves it unexplained and no more.
            let kinds = cluster.mapper().listable_in(&group).await.unwrap_or_default();
            lock(&groups).insert(group, Some(kinds.into()));
            changed.send_replace(());
        });
        None
    });
    if known.is_none() {
        view.is_incomplete.set(true);
    }
    known.clone().unwrap_or_default()
}

pub(super) struct ClusterFacts<'a> {
    pub view: &'a View<'a>,
    pub id: &'a ObjectId,
    pub resource: &'a Resource,
    /// The time since the object's spec was last written, where that is known.
    pub age: Option<Duration>,
}

impl RelatedObjects for ClusterFacts<'_> {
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
        if nodes.is_synced && !nodes.items.iter().any(is_ready) {
            *lacked = Some(Instant::now());
        }
        if nodes.has_given_up() {
            return None;
        }
        Some(nodes.is_synced && lacked.is_none_or(|at| at.elapsed() >= FIRST_NODE))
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

    fn reporting(&self) -> StatusSchema {
        let (known, resource) = (&self.view.cache.facts, self.resource);
        let key = (resource.kind.clone(), resource.version.clone());
        if let Some(reporting) = lock(&known.reporting).get(&key) {
            return *reporting;
        }
        let definition = match known.definitions.get(&resource.kind) {
            Some(manifest) => Definition::of(manifest),
            None => {
                let id = ObjectId::new(CRD, None, &format!("{}.{}", resource.plural, resource.kind.group));
                let snapshot = self.view.object_once(&Arc::new(Resource::of::<CustomResourceDefinition>()), &id);
                if !snapshot.is_synced && !snapshot.has_given_up() {
                    // Until the CRD has been read, this keeps the object from passing.
                    return StatusSchema::Conditions;
                }
                snapshot.items.first().and_then(|crd| Definition::parse(crd.to_string().into()))
            }
        };
        let by_default = if resource.has_status { StatusSchema::MayHaveStatus } else { StatusSchema::NoConditions };
        let reporting = definition.map_or(by_default, |definition| StatusSchema::of(&definition, &resource.version));
        lock(&known.reporting).insert(key, reporting);
        reporting
    }

    fn is_young(&self) -> bool {
        self.view.cache.follows() && self.age.is_some_and(|age| age < FIRST_STATUS)
    }

    fn sibling(&self, resource: Resource, name: &str) -> RelatedObject {
        let id = resource.kind.named(self.id.namespace.as_deref(), name);
        let snapshot = self.view.object(&Arc::new(resource), &id, Projection::Digest);
        match (&snapshot.error, snapshot.items.first()) {
            (Some(WatchError::GivenUp(_)), _) => RelatedObject::Unreadable,
            (Some(error), _) if error.failure().reason == Reason::NotServed => RelatedObject::Unreadable,
            (_, Some(found)) => RelatedObject::Found(found.clone()),
            (_, None) => RelatedObject::NotFound,
        }
    }
}
