//! What a write must know of other objects. Each fact is read once a run, and only when a write depends on it.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};

use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::object::{Autoscaler, Known};
use crate::client::{Failure, Reason, Resource, Selection};
use crate::cluster::Cluster;
use crate::id::{GroupKind, ObjectId, split_api_version};
use crate::json::Json;
use crate::kinds::{AUTOSCALER, SYSTEM_NAMESPACES};
use crate::manifest::Definition;
use crate::plan::Plan;
use crate::ssa::Schema;
use crate::sync::lock;

/// One read for each key, however many objects ask at once. A failure is not remembered.
struct Once<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl<K: Eq + Hash, V: Clone> Once<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get(&self, key: K, read: impl Future<Output = Result<V, Failure>>) -> Result<V, Failure> {
        let cell = lock(&self.0).entry(key).or_default().clone();
        cell.get_or_try_init(|| read).await.cloned()
    }
}

fn unless_denied<T>(result: Result<T, Failure>) -> Result<Known<T>, Failure> {
    match result {
        Err(failure) if failure.reason == Reason::Denied => Ok(Known::Hidden),
        result => result.map(Known::As),
    }
}

pub(super) struct Lookups<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    living_namespaces: Once<String, ()>,
    schemas: Once<(GroupKind, String), Known<Option<Arc<Schema>>>>,
    autoscaled: Once<String, Known<Arc<HashSet<ObjectId>>>>,
    autoscaled_by_input: OnceLock<HashSet<ObjectId>>,
}

impl<'a> Lookups<'a> {
    pub(super) fn new(cluster: &'a Cluster, plan: &'a Plan) -> Self {
        Self {
            cluster,
            plan,
            living_namespaces: Once::new(),
            schemas: Once::new(),
            autoscaled: Once::new(),
            autoscaled_by_input: OnceLock::new(),
        }
    }

    /// An object in a namespace that is being deleted looks well until its own turn comes.
    pub(super) async fn check_namespace(&self, name: &str) -> Result<(), Failure> {
        if SYSTEM_NAMESPACES.contains(&name) {
            return Ok(());
        }
        let check = async {
            match self.get(&Resource::of::<Namespace>(), None, name).await? {
                Known::As(Some(namespace)) if namespace.is_terminating() => {
                    Err(Failure::new(Reason::Terminating, format!("namespace {name:?} is being deleted"))
                        .remedy("wait until it is gone, and create it again"))
                }
                _ => Ok(()),
            }
        };
        self.living_namespaces.get(name.to_owned(), check).await
    }

    /// The schema by which the server prunes a custom resource. None for a kind that has no CRD or is not pruned.
    pub(super) async fn pruning_schema(&self, resource: &Resource) -> Result<Known<Option<Arc<Schema>>>, Failure> {
        let read = async {
            let name = format!("{}.{}", resource.plural, resource.kind.group);
            Ok(match self.get(&Resource::of::<CustomResourceDefinition>(), None, &name).await? {
                Known::As(crd) => {
                    let definition = crd.and_then(|crd| Definition::parse(crd.to_string().as_bytes()));
                    let pruning = definition.filter(Definition::prunes);
                    Known::As(
                        pruning
                            .and_then(|definition| definition.schema(&resource.version))
                            .map(|root| Arc::new(Schema::new(root))),
                    )
                }
                Known::Hidden => Known::Hidden,
            })
        };
        self.schemas.get((resource.kind.clone(), resource.version.clone()), read).await
    }

    /// Whether an autoscaler of the input or of the cluster targets the object.
    pub(super) async fn autoscaler_of(&self, id: &ObjectId) -> Result<Autoscaler, Failure> {
        let by_input = self.autoscaled_by_input.get_or_init(|| {
            let autoscalers =
                self.plan.steps.iter().filter(|step| step.id.is(AUTOSCALER) || step.id.is(("keda.sh", "ScaledObject")));
            autoscalers.map(|step| scale_target(&step.manifest.body(), step.id.namespace.as_deref())).collect()
        });
        if by_input.contains(id) {
            return Ok(Autoscaler::Present);
        }
        let Some(namespace) = id.namespace.as_deref() else { return Ok(Autoscaler::None) };
        let read = async {
            let mut targets = HashSet::new();
            let note = |autoscaler: Value| targets.extend([scale_target(&autoscaler, Some(namespace))]);
            let resource = Resource::of::<HorizontalPodAutoscaler>();
            let listed = self.cluster.list(&resource, &Selection::of(Some(namespace)), note).await;
            unless_denied(listed.map(|_| Arc::new(targets)))
        };
        Ok(match self.autoscaled.get(namespace.to_owned(), read).await? {
            Known::As(targets) if targets.contains(id) => Autoscaler::Present,
            Known::As(_) => Autoscaler::None,
            Known::Hidden => Autoscaler::Hidden,
        })
    }

    pub(super) async fn get(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Known<Option<Value>>, Failure> {
        unless_denied(self.cluster.get(resource, &resource.kind.named(namespace, name)).await)
    }
}

/// KEDA's target is a Deployment unless it says otherwise.
fn scale_target(autoscaler: &Value, namespace: Option<&str>) -> ObjectId {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let group = split_api_version(target["apiVersion"].as_str().unwrap_or("apps/v1")).0;
    ObjectId::new((group, target["kind"].as_str().unwrap_or("Deployment")), namespace, target["name"].text())
}
