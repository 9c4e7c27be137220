//! What a write must know of other objects. A fact is read when a write first depends on it, and is then kept.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};

use k8s_openapi::api::autoscaling::v1::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::context::Context;
use super::object::Autoscaler;
use crate::client::{self, Failure, Reason, Resource, Selection};
use crate::cluster::Read;
use crate::deletion::guard::{Candidate, GuardFacts, Purpose, reason_to_keep};
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::{SCALED_OBJECT, SYSTEM_NAMESPACES, is_autoscaler, scale_target};
use crate::manifest::Definition;
use crate::ownership::OurManager;
use crate::ownership::marks::{PART_OF, keep_mark};
use crate::ssa::{Live, Schema};
use crate::sync::lock;

/// One read for each key, however many objects ask at once. A failure is not remembered.
struct Once<K, V>(Mutex<HashMap<K, Arc<Timed<V>>>>);

/// A value, with the time at which its read ended.
type Timed<V> = OnceCell<(Instant, V)>;

impl<K, V> Default for Once<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Once<K, V> {
    async fn get(&self, key: K, read: impl Future<Output = Result<V, Failure>>) -> Result<V, Failure> {
        let cell = lock(&self.0).entry(key).or_default().clone();
        let (_, value) = cell.get_or_try_init(|| async { read.await.map(|value| (Instant::now(), value)) }).await?;
        Ok(value.clone())
    }

    /// A read that is still in flight stays, so that many objects share it.
    fn forget_if_older(&self, key: &K, than: Instant) {
        lock(&self.0).retain(|own, cell| own != key || cell.get().is_none_or(|(read, _)| *read >= than));
    }
}

#[derive(Default)]
pub(super) struct CachedReads {
    living_namespaces: Once<String, ()>,
    schemas: Once<(GroupKind, String), Read<Arc<Schema>>>,
    autoscaled: Once<String, Read<Arc<HashMap<ObjectId, Autoscaler>>>>,
    /// The workloads whose autoscalers this run has pruned.
    unscaled: Mutex<HashSet<ObjectId>>,
    autoscaled_by_input: OnceLock<HashSet<ObjectId>>,
}

impl Context<'_> {
    /// An object in a namespace that is being deleted looks well until its own turn comes.
    pub(super) async fn check_namespace(&self, name: &str) -> Result<(), Failure> {
        if SYSTEM_NAMESPACES.contains(&name) {
            return Ok(());
        }
        let check = async {
            match self.read_named(&Resource::of::<Namespace>(), None, name).await? {
                Read::Found(namespace) if namespace.is_terminating() => {
                    Err(Failure::new(Reason::Terminating, format!("namespace {name:?} is being deleted"))
                        .remedy("wait until it is gone, and create it again"))
                }
                _ => Ok(()),
            }
        };
        self.lookups.living_namespaces.get(name.to_owned(), check).await
    }

    /// The schema by which the server prunes a custom resource. Absent for a kind that has no CRD or is not pruned.
    pub(super) async fn pruning_schema(
        &self,
        resource: &Resource,
        read_since: Option<Instant>,
    ) -> Result<Read<Arc<Schema>>, Failure> {
        let key = (resource.kind.clone(), resource.version.clone());
        if let Some(since) = read_since {
            self.lookups.schemas.forget_if_older(&key, since);
        }
        let read = async {
            let name = format!("{}.{}", resource.plural, resource.kind.group);
            let crd = self.read_named(&Resource::of::<CustomResourceDefinition>(), None, &name).await?;
            Read::of(crd.allowed().map(|crd| {
                let definition = Definition::parse(crd?.to_string().into()).filter(Definition::prunes)?;
                Some(Arc::new(Schema::new(definition.schema(&resource.version)?)))
            }))
        };
        self.lookups.schemas.get(key, read).await
    }

    /// The autoscaler that targets the object, in the input or in the cluster.
    pub(super) async fn autoscaler_of(&self, id: &ObjectId) -> Result<Autoscaler, Failure> {
        let by_input = self.lookups.autoscaled_by_input.get_or_init(|| {
            let autoscalers = self.plan.steps.iter().filter(|step| is_autoscaler(&step.id));
            autoscalers.map(|step| scale_target(&step.manifest.body(), step.id.namespace.as_deref())).collect()
        });
        if by_input.contains(id) {
            return Ok(Autoscaler::Present);
        }
        let Some(namespace) = id.namespace.as_deref() else { return Ok(Autoscaler::None) };
        let read = async { Read::of(self.list_autoscalers(namespace).await.map(|found| Some(Arc::new(found)))) };
        let found = match self.lookups.autoscaled.get(namespace.to_owned(), read).await? {
            Read::Denied(_) => Autoscaler::Hidden,
            read => read.found().and_then(|targets| targets.get(id).copied()).unwrap_or(Autoscaler::None),
        };
        Ok(if found != Autoscaler::Present && lock(&self.lookups.unscaled).contains(id) {
            Autoscaler::Pruned
        } else {
            found
        })
    }

    pub(super) fn note_pruned_autoscalers_of(&self, targets: &[ObjectId]) {
        lock(&self.lookups.unscaled).extend(targets.iter().cloned());
    }

    async fn list_autoscalers(&self, namespace: &str) -> Result<HashMap<ObjectId, Autoscaler>, Failure> {
        let (resource, mut listed) = (Resource::of::<HorizontalPodAutoscaler>(), Vec::new());
        self.cluster.list(&resource, &Selection::of(Some(namespace)), |autoscaler| listed.push(autoscaler)).await?;
        let mut targets = HashMap::new();
        for autoscaler in listed {
            let autoscaler = client::live(autoscaler)?;
            let fate = targets.entry(scale_target(&autoscaler.body, Some(namespace))).or_insert(Autoscaler::Pruned);
            if self.stays(&resource.id_of(&autoscaler.body), &autoscaler) {
                *fate = Autoscaler::Present;
            }
        }
        Ok(targets)
    }

    /// Whether an autoscaler will still have its live target after this run.
    fn stays(&self, id: &ObjectId, autoscaler: &Live) -> bool {
        // KEDA makes an autoscaler for each ScaledObject, and copies the labels to it.
        let scaled_object = autoscaler.body.controller().filter(|owner| owner["kind"] == SCALED_OBJECT.1);
        let id = scaled_object
            .map_or(id.clone(), |owner| ObjectId::new(SCALED_OBJECT, id.namespace.as_deref(), owner["name"].text()));
        if let Some(step) = self.plan.steps.iter().find(|step| step.id == id) {
            // The caller has found that the manifest names another target, or none.
            return step.role.is_patch() || step.role.creates_only();
        }
        let is_pruned = self.options.applyset.as_ref().is_some_and(|set| set.prune);
        let is_member = self.set.is_some_and(|set| autoscaler.label(PART_OF) == Some(&set.id));
        let is_kept = match scaled_object {
            Some(_) => keep_mark(&autoscaler.body).is_some(),
            None => {
                let (resource, us) =
                    (Resource::of::<HorizontalPodAutoscaler>(), OurManager::new(&self.options.field_manager));
                reason_to_keep(
                    &Candidate::new(resource.into(), autoscaler.clone(), &Value::Null, &us),
                    &GuardFacts::new(Purpose::Delete),
                )
                .is_some()
            }
        };
        !is_pruned || !is_member || is_kept
    }

    pub(super) async fn read_named(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Read<Value>, Failure> {
        Read::of(self.cluster.get(resource, &resource.kind.named(namespace, name)).await)
    }
}
