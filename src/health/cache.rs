//! Answers a wait's questions about the cluster from reflectors.
//!
//! A run has one [`Cache`], and each wait has a [`View`] of it. A question such as "the pods of this workload" picks the
//! reflector that can answer it, starts that reflector if no other wait has, and subscribes the view to it. The answer
//! never blocks: it is a [`Snapshot`], which may say that nothing has been read yet. The cache holds reflectors only
//! weakly, so a watch ends with its last subscriber.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::digest::Projection;
use super::explain::Logs;
use super::facts::KnownFacts;
use super::history::History;
use super::quote::Quoter;
use super::reflector::{
    Consistency, IndexBy, Names, Query, Reflector, Refresh, ServerQuery, Snapshot, Store, WatchError,
};
use super::wait::WaitOptions;
use crate::client::{Detail, Resource, Selection};
use crate::cluster::Cluster;
use crate::id::{GroupKind, ObjectId};
use crate::kinds::{CRD, SECRET};
use crate::plan::Plan;
use crate::run::Stop;
use crate::sync::lock;

/// For a single look at fewer objects than this, GETs cost less than a list.
const FEW_OBJECTS: usize = 10;
/// The longest time between the rounds of a wait, since some verdicts change with the time alone.
const TICK: Duration = Duration::from_millis(250);
/// A wait that has ended stays subscribed this long, so that the next wait in a chain need not list again.
const HANDOVER: Duration = Duration::from_millis(500);

/// The objects that may be asked about, which decide how wide a reflector is worth having.
#[derive(Default)]
struct Interest {
    names: Names,
    namespaces: HashSet<String>,
    count: usize,
}

impl Interest {
    fn add(&mut self, id: &ObjectId) {
        Arc::make_mut(&mut self.names).insert(id.name.clone());
        self.namespaces.extend(id.namespace.clone());
        self.count += 1;
    }
}

/// What a reflector reads and keeps. Questions with the same key share a reflector.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    kind: GroupKind,
    version: String,
    query: Query,
    options: ReflectorOptions,
    is_filtered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ReflectorOptions {
    index_by: IndexBy,
    projection: Projection,
    refresh: Refresh,
    consistency: Consistency,
}

pub(crate) struct Cache {
    pub(super) cluster: Cluster,
    refresh: Refresh,
    /// The kinds that the run awaits more than once. The later waits count as subscribers from the start.
    awaited_again: HashSet<GroupKind>,
    kinds: HashMap<GroupKind, Interest>,
    overall: Interest,
    reflectors: Mutex<HashMap<Key, Weak<Reflector>>>,
    /// The reflectors to which the run itself subscribes.
    retained: Mutex<HashMap<Key, Arc<Reflector>>>,
    /// Background work, which ends with the cache.
    tasks: Mutex<JoinSet<()>>,
    pub(super) changed: watch::Sender<()>,
    /// The keys of the causes that have been reported.
    pub(super) reported_causes: Mutex<HashSet<String>>,
    /// When any object was last found unready, so that time has passed since the writes before that.
    pub(super) last_waited: Mutex<Option<Instant>>,
    pub(super) histories: Mutex<HashMap<ObjectId, History>>,
    pub(super) facts: KnownFacts,
    pub(super) quoter: Quoter,
    pub(super) logs: Logs,
}

impl Cache {
    /// `ids` are the objects that may be asked about. Nothing is read until one is.
    pub(crate) fn new<'a>(cluster: &Cluster, plan: Option<&Plan>, ids: impl Iterator<Item = &'a ObjectId>) -> Self {
        let (mut kinds, mut overall) = (HashMap::<_, Interest>::new(), Interest::default());
        for id in ids {
            kinds.entry(id.kind.clone()).or_default().add(id);
            overall.add(id);
        }
        let secrets = plan.into_iter().flat_map(|plan| &plan.steps).filter(|step| step.id.is(SECRET));
        Self {
            cluster: cluster.clone(),
            refresh: Refresh::Watch,
            awaited_again: HashSet::new(),
            kinds,
            overall,
            reflectors: Mutex::default(),
            retained: Mutex::default(),
            tasks: Mutex::default(),
            changed: watch::Sender::new(()),
            reported_causes: Mutex::default(),
            last_waited: Mutex::default(),
            histories: Mutex::default(),
            facts: KnownFacts::of(plan),
            quoter: Quoter::new(cluster.run().masker().clone(), secrets.map(|step| step.manifest.clone()).collect()),
            logs: Logs::default(),
        }
    }

    pub(super) fn looking_once(self) -> Self {
        Self { refresh: Refresh::Never, ..self }
    }

    pub(crate) fn with_later_waits(self, awaited_again: HashSet<GroupKind>) -> Self {
        Self { awaited_again, ..self }
    }

    /// How many objects of this kind may be asked about.
    pub(super) fn count_of(&self, kind: &GroupKind) -> usize {
        self.kinds.get(kind).map_or(0, |interest| interest.count)
    }

    pub(super) fn follows(&self) -> bool {
        self.refresh != Refresh::Never
    }

    pub(crate) fn has_waited(&self) -> bool {
        lock(&self.last_waited).is_some()
    }

    /// Starts to follow an object, and goes on until the run ends.
    pub(crate) fn follow(&self, resource: &Arc<Resource>, id: &ObjectId, projection: Projection) {
        let options = WaitOptions::default();
        let view = View::new(self, &options);
        view.object(resource, id, projection);
        lock(&self.retained).extend(view.subscriptions.into_inner());
    }

    /// If the object is to be awaited, follows it from before its write until the run ends.
    pub(crate) async fn follow_early(&self, resource: &Arc<Resource>, id: &ObjectId) {
        if !self.kinds.get(&id.kind).is_some_and(|interest| interest.names.contains(&id.name)) {
            return;
        }
        let options = WaitOptions::default();
        let mut view = View::new(self, &options);
        loop {
            let snapshot = view.object(resource, id, Projection::Digest);
            if snapshot.is_synced || snapshot.error.is_some() || view.changed().await.is_err() {
                return lock(&self.retained).extend(view.subscriptions.into_inner());
            }
        }
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = lock(&self.tasks);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    fn find_or_start(&self, key: &Key, resource: &Arc<Resource>, names: Option<&Names>) -> Arc<Reflector> {
        let mut reflectors = lock(&self.reflectors);
        if let Some(running) = reflectors.get(key).and_then(Weak::upgrade) {
            return running;
        }
        let ReflectorOptions { index_by, projection, refresh, consistency } = key.options;
        let is_metadata = matches!(projection, Projection::Metadata | Projection::ManagedFields);
        let api = ServerQuery {
            cluster: self.cluster.clone(),
            resource: resource.clone(),
            query: key.query.clone(),
            detail: if is_metadata { Detail::Metadata } else { Detail::Whole },
            consistency,
            retries_denials: index_by != IndexBy::Owner,
        };
        let store = Store::new(resource.clone(), index_by, projection, consistency, names.cloned());
        let started = Arc::new(Reflector::start(api, store, refresh, self.cluster.run(), &self.changed));
        reflectors.insert(key.clone(), Arc::downgrade(&started));
        started
    }
}

/// One wait's access to the cache. It keeps alive each reflector that it has asked.
pub(crate) struct View<'a> {
    pub(super) cache: &'a Cache,
    pub(super) options: &'a WaitOptions,
    pub(super) started: Instant,
    /// Set by each question whose answer is still to come.
    pub(super) is_incomplete: Cell<bool>,
    subscriptions: RefCell<HashMap<Key, Arc<Reflector>>>,
    changed: watch::Receiver<()>,
}

impl<'a> View<'a> {
    pub(crate) fn new(cache: &'a Cache, options: &'a WaitOptions) -> Self {
        Self {
            cache,
            options,
            started: Instant::now(),
            is_incomplete: Cell::new(false),
            subscriptions: RefCell::default(),
            changed: cache.changed.subscribe(),
        }
    }

    /// Returns when it is worth asking again: after a change, or after a short time.
    pub(crate) async fn changed(&mut self) -> Result<(), Stop> {
        self.cache.cluster.run().until_stopped(timeout(TICK, self.changed.changed())).await.map(drop)
    }

    /// Ends the view, and leaves to later waits what they are likely to need. That includes every denial, so that
    /// they need not be denied again.
    pub(crate) fn hand_over(self) {
        let mut briefly = Vec::new();
        for (key, reflector) in self.subscriptions.into_inner() {
            // Later waits read the same kinds again, and the final one must not miss a restart of their pods.
            let is_awaited_again = match key.options.index_by {
                IndexBy::Itself => self.cache.awaited_again.contains(&key.kind),
                IndexBy::Workload => !self.cache.awaited_again.is_empty(),
                _ => false,
            };
            if reflector.is_denied() || is_awaited_again && key.options.consistency == Consistency::MostRecent {
                lock(&self.cache.retained).insert(key, reflector);
            } else {
                briefly.push(reflector);
            }
        }
        if !briefly.is_empty() {
            self.cache.spawn(async move {
                sleep(HANDOVER).await;
                drop(briefly);
            });
        }
    }

    pub(crate) fn object(&self, resource: &Arc<Resource>, id: &ObjectId, projection: Projection) -> Snapshot {
        let options = self.options(IndexBy::Itself, projection);
        // One foreign CRD can outweigh all else that is read.
        let is_heavy = id.is(CRD) && projection != Projection::Metadata;
        let listed = match self.cache.kinds.get(&id.kind) {
            Some(interest) if interest.names.contains(&id.name) && !is_heavy => {
                let is_worth_a_list = interest.names.len().max(interest.namespaces.len()) >= FEW_OBJECTS;
                if !self.cache.follows() && !is_worth_a_list {
                    return self.by_get(resource, id, options);
                }
                let fields = if interest.names.len() == 1 { name_selector(id) } else { String::new() };
                self.widest(resource, id, &fields, options, interest)
            }
            _ if self.cache.follows() => {
                let selection = Selection { fields: name_selector(id), ..Selection::of(id.namespace.as_deref()) };
                self.subscribe(resource, Query::List(selection), options, Some(&only_name(id)))
            }
            _ => return self.by_get(resource, id, options),
        };
        if listed.is_denied() { self.by_get(resource, id, options) } else { self.answer(&listed, Some(id), options) }
    }

    /// A single read of an object that is not expected to change.
    pub(super) fn object_once(&self, resource: &Arc<Resource>, id: &ObjectId) -> Snapshot {
        self.by_get(
            resource,
            id,
            ReflectorOptions { refresh: Refresh::Never, ..self.options(IndexBy::Itself, Projection::Digest) },
        )
    }

    /// The metadata and `managedFields` of a CRD, which is one of `names`. One reflector serves all of them. It reads
    /// from the server's cache, since decoding every CRD of a cluster can take the server seconds.
    pub(crate) fn crd_metadata(&self, id: &ObjectId, names: &Names) -> Snapshot {
        let crds = Arc::new(Resource::of::<CustomResourceDefinition>());
        let options = ReflectorOptions {
            consistency: Consistency::Any,
            ..self.options(IndexBy::Itself, Projection::ManagedFields)
        };
        let fields = if names.len() == 1 { name_selector(id) } else { String::new() };
        let listed =
            self.subscribe(&crds, Query::List(Selection { fields, ..Selection::default() }), options, Some(names));
        if listed.is_denied() { self.by_get(&crds, id, options) } else { self.answer(&listed, Some(id), options) }
    }

    pub(super) fn selection(&self, resource: &Arc<Resource>, selection: Selection, projection: Projection) -> Snapshot {
        let options = self.options(IndexBy::Itself, projection);
        self.answer(&self.subscribe(resource, Query::List(selection), options, None), None, options)
    }

    pub(super) fn pods_of(&self, workload: &ObjectId) -> Vec<Arc<Value>> {
        let (pods, options) = (Arc::new(Resource::of::<Pod>()), self.options(IndexBy::Workload, Projection::Digest));
        self.answer(&self.widest(&pods, workload, "", options, &self.cache.overall), Some(workload), options).items
    }

    /// `fields` selects among all events.
    pub(super) fn events_of(&self, id: &ObjectId, fields: &str) -> Vec<Arc<Value>> {
        let (events, options) =
            (Arc::new(Resource::of::<Event>()), self.options(IndexBy::InvolvedObject, Projection::Digest));
        self.answer(&self.widest(&events, id, fields, options, &self.cache.overall), Some(id), options).items
    }

    /// The objects of one kind whose owner has this kind and name. Unless it `follows`, the kind is read only once.
    pub(super) fn owned_by(&self, owner: &ObjectId, resource: &Arc<Resource>, follows: bool) -> Vec<Arc<Value>> {
        let refresh = if follows { self.cache.refresh } else { Refresh::Never };
        let options = ReflectorOptions { refresh, ..self.options(IndexBy::Owner, Projection::Digest) };
        let key = owner.kind.named(None, &owner.name);
        self.answer(&self.widest(resource, owner, "", options, &self.cache.overall), Some(&key), options).items
    }

    fn options(&self, index_by: IndexBy, projection: Projection) -> ReflectorOptions {
        ReflectorOptions { index_by, projection, refresh: self.cache.refresh, consistency: Consistency::MostRecent }
    }

    fn by_get(&self, resource: &Arc<Resource>, id: &ObjectId, options: ReflectorOptions) -> Snapshot {
        let refresh = if options.refresh == Refresh::Watch { Refresh::Poll } else { options.refresh };
        let reflector = self.subscribe(
            resource,
            Query::One(id.clone()),
            ReflectorOptions { refresh, ..options },
            Some(&only_name(id)),
        );
        self.answer(&reflector, Some(id), options)
    }

    /// A reflector of all namespaces if that is worth having and is allowed, and else of the namespace of `id`.
    fn widest(
        &self,
        resource: &Arc<Resource>,
        id: &ObjectId,
        fields: &str,
        options: ReflectorOptions,
        interest: &Interest,
    ) -> Arc<Reflector> {
        // Events and owned objects are also asked for under keys that nobody could name in advance.
        let is_filtered =
            matches!(options.index_by, IndexBy::Itself | IndexBy::Workload) && interest.names.contains(&id.name);
        let subscribe = |namespace: Option<&str>| {
            let selection = Selection { fields: fields.to_owned(), ..Selection::of(namespace) };
            self.subscribe(resource, Query::List(selection), options, is_filtered.then_some(&interest.names))
        };
        if interest.namespaces.len() > Selection::FEW_NAMESPACES {
            let wide = subscribe(None);
            if !wide.is_denied() {
                return wide;
            }
        }
        subscribe(id.namespace.as_deref())
    }

    fn subscribe(
        &self,
        resource: &Arc<Resource>,
        query: Query,
        options: ReflectorOptions,
        names: Option<&Names>,
    ) -> Arc<Reflector> {
        let (kind, version) = (resource.kind.clone(), resource.version.clone());
        let key = Key { kind, version, query, options, is_filtered: names.is_some() };
        let mut subscriptions = self.subscriptions.borrow_mut();
        subscriptions.entry(key).or_insert_with_key(|key| self.cache.find_or_start(key, resource, names)).clone()
    }

    fn answer(&self, reflector: &Reflector, key: Option<&ObjectId>, options: ReflectorOptions) -> Snapshot {
        let snapshot = reflector.snapshot(key);
        // What is not indexed by itself only explains, so a wait goes on without permission to read it.
        let is_denied = snapshot.error.as_ref().is_some_and(WatchError::is_denial);
        let is_excused = snapshot.has_given_up() || is_denied && options.index_by != IndexBy::Itself;
        if !snapshot.is_synced && !is_excused {
            self.is_incomplete.set(true);
        }
        snapshot
    }
}

fn name_selector(id: &ObjectId) -> String {
    Selection::field("metadata.name", &id.name)
}

fn only_name(id: &ObjectId) -> Names {
    Arc::new([id.name.clone()].into())
}
