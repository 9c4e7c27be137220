//! Answers questions about the cluster from reflectors, which it starts when they are first needed.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::digest::Projection;
use super::history::History;
use super::logs::Logs;
use super::options::WaitOptions;
use super::quote::Quoter;
use super::reflector::{IndexBy, Reading, Reflector, Source, State, WatchError};
use super::rules::Reporting;
use crate::client::{Resource, Selection};
use crate::cluster::Cluster;
use crate::id::{GroupKind, ObjectId};
use crate::kinds::{CRD, SECRET};
use crate::manifest::{Definition, Manifest};
use crate::plan::Plan;
use crate::sync::lock;

/// For a single look at fewer objects than this, GETs cost less than a list.
const FEW_OBJECTS: usize = 10;

#[derive(Default)]
struct Tracked {
    names: HashSet<String>,
    namespaces: HashSet<Option<String>>,
}

type Names = Arc<HashSet<String>>;

/// The objects that may be asked about, which decide how wide a reflector is worth having.
struct Interest {
    names: Names,
    namespaces: usize,
}

impl From<Tracked> for Interest {
    fn from(tracked: Tracked) -> Self {
        Self { names: Arc::new(tracked.names), namespaces: tracked.namespaces.len() }
    }
}

/// What a reflector reads and keeps. Questions with the same key share a reflector.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    kind: GroupKind,
    version: String,
    source: Source,
    keeping: Keeping,
    has_names: bool,
}

type Keeping = (IndexBy, Projection);
const OWN_DIGEST: Keeping = (IndexBy::Itself, Projection::Digest);

pub(crate) struct Cache {
    pub(super) cluster: Cluster,
    reading: Reading,
    pub(super) changed: watch::Sender<()>,
    /// The keys of the causes that have been reported.
    pub(super) told: Mutex<HashSet<String>>,
    /// Whether any object was ever found unready, so that time has passed since the writes.
    pub(super) has_waited: AtomicBool,
    pub(super) histories: Mutex<HashMap<ObjectId, History>>,
    pub(super) quoter: Quoter,
    pub(super) logs: Logs,
    kinds: HashMap<GroupKind, Interest>,
    overall: Interest,
    definitions: HashMap<GroupKind, Arc<Manifest>>,
    reporting: Mutex<HashMap<(GroupKind, String), Reporting>>,
    reflectors: Mutex<HashMap<Key, Arc<Reflector>>>,
    /// The reflectors' tasks, which end with the cache.
    tasks: Mutex<JoinSet<()>>,
}

impl Cache {
    /// `ids` are the objects that may be asked about. Nothing is read until one is.
    pub(crate) fn new<'a>(cluster: &Cluster, plan: Option<&Plan>, ids: impl Iterator<Item = &'a ObjectId>) -> Self {
        let (mut kinds, mut overall) = (HashMap::<_, Tracked>::new(), Tracked::default());
        for id in ids {
            for tracked in [kinds.entry(id.kind.clone()).or_default(), &mut overall] {
                tracked.names.insert(id.name.clone());
                tracked.namespaces.insert(id.namespace.clone());
            }
        }
        overall.namespaces.remove(&None);
        let definitions = plan.into_iter().flat_map(|plan| {
            plan.definitions.iter().map(|(kind, (index, _))| (kind.clone(), plan.steps[*index].manifest.clone()))
        });
        let secrets = plan.into_iter().flat_map(|plan| &plan.steps).filter(|step| step.id.is(SECRET));
        Self {
            cluster: cluster.clone(),
            reading: Reading::Follow,
            has_waited: AtomicBool::new(false),
            histories: Mutex::default(),
            quoter: Quoter::new(secrets.map(|step| step.manifest.clone()).collect()),
            logs: Logs::default(),
            changed: watch::Sender::new(()),
            told: Mutex::default(),
            kinds: kinds.into_iter().map(|(kind, tracked)| (kind, tracked.into())).collect(),
            overall: overall.into(),
            definitions: definitions.collect(),
            reporting: Mutex::default(),
            reflectors: Mutex::default(),
            tasks: Mutex::default(),
        }
    }

    pub(super) fn looking_once(self) -> Self {
        Self { reading: Reading::Once, ..self }
    }

    pub(super) fn follows(&self) -> bool {
        self.reading == Reading::Follow
    }

    /// Starts following an object before it is written, if it is to be awaited.
    pub(crate) async fn follow_early(&self, resource: &Arc<Resource>, id: &ObjectId) {
        if !self.kinds.get(&id.kind).is_some_and(|interest| interest.names.contains(&id.name)) {
            return;
        }
        let mut changed = self.changed.subscribe();
        let started = async {
            while View::of(self, &WaitOptions::default()).object(resource, id, Projection::Digest).is_unread() {
                let _ = changed.changed().await;
            }
        };
        let _ = self.cluster.run().until_stopped(started).await;
    }

    fn reflector(
        &self,
        resource: &Arc<Resource>,
        source: Source,
        keeping: Keeping,
        names: Option<&Names>,
        reading: Reading,
    ) -> Arc<Reflector> {
        let (kind, version) = (resource.kind.clone(), resource.version.clone());
        let key = Key { kind, version, source: source.clone(), keeping, has_names: names.is_some() };
        let start = || {
            let ((filing, projection), resource) = (keeping, resource.clone());
            let reflector = Arc::new(Reflector {
                resource,
                source,
                filing,
                projection,
                names: names.cloned(),
                state: Mutex::default(),
            });
            lock(&self.tasks).spawn(reflector.clone().run(self.cluster.clone(), reading, self.changed.clone()));
            reflector
        };
        lock(&self.reflectors).entry(key).or_insert_with(start).clone()
    }
}

/// What a reflector knows just now.
pub(super) struct Snapshot {
    pub items: Vec<Arc<Value>>,
    pub departed: Vec<Arc<Value>>,
    pub read_at: Option<Instant>,
    pub trouble: Option<WatchError>,
}

impl Snapshot {
    fn is_unread(&self) -> bool {
        self.read_at.is_none() && self.trouble.is_none()
    }

    pub(super) fn has_given_up(&self) -> bool {
        matches!(self.trouble, Some(WatchError::GivenUp(_)))
    }
}

/// One round of questions. It notes whether any answer is still to come.
pub(super) struct View<'a> {
    pub cache: &'a Cache,
    pub options: &'a WaitOptions,
    pub is_incomplete: Cell<bool>,
}

impl<'a> View<'a> {
    pub(super) fn of(cache: &'a Cache, options: &'a WaitOptions) -> Self {
        Self { cache, options, is_incomplete: Cell::new(false) }
    }

    pub(super) fn object(&self, resource: &Arc<Resource>, id: &ObjectId, projection: Projection) -> Snapshot {
        let (cache, keeping) = (self.cache, (IndexBy::Itself, projection));
        let is_listed = |interest: &&Interest| {
            let is_worth_it = cache.follows() || interest.names.len().max(interest.namespaces) >= FEW_OBJECTS;
            // One foreign CRD can outweigh all else that is read.
            let is_heavy = id.is(CRD) && projection != Projection::Metadata;
            is_worth_it && !is_heavy && interest.names.contains(&id.name)
        };
        let listed = cache.kinds.get(&id.kind).filter(is_listed).map(|interest| {
            let fields =
                if interest.names.len() == 1 { Selection::field("metadata.name", &id.name) } else { String::new() };
            self.listed(resource, id, fields, keeping, interest)
        });
        let reflector = listed.filter(|reflector| !lock(&reflector.state).is_denied()).unwrap_or_else(|| {
            let names = Arc::new([id.name.clone()].into());
            cache.reflector(resource, Source::One(id.clone()), keeping, Some(&names), cache.reading)
        });
        self.snapshot(&reflector, Some(id))
    }

    pub(super) fn selection(&self, resource: &Arc<Resource>, selection: Selection, projection: Projection) -> Snapshot {
        let (source, keeping) = (Source::List(selection), (IndexBy::Itself, projection));
        self.snapshot(&self.cache.reflector(resource, source, keeping, None, self.cache.reading), None)
    }

    pub(super) fn pods_of(&self, workload: &ObjectId) -> Vec<Arc<Value>> {
        let pods = Arc::new(Resource::of::<Pod>());
        self.snapshot(
            &self.listed(&pods, workload, String::new(), (IndexBy::Workload, Projection::Digest), &self.cache.overall),
            Some(workload),
        )
        .items
    }

    /// `fields` selects among all events.
    pub(super) fn events_of(&self, id: &ObjectId, fields: &str) -> Vec<Arc<Value>> {
        let events = Arc::new(Resource::of::<Event>());
        self.snapshot(
            &self.listed(
                &events,
                id,
                fields.to_owned(),
                (IndexBy::InvolvedObject, Projection::Digest),
                &self.cache.overall,
            ),
            Some(id),
        )
        .items
    }

    /// None until the CRD has been read.
    pub(super) fn reporting(&self, resource: &Resource) -> Option<Reporting> {
        let key = (resource.kind.clone(), resource.version.clone());
        if let Some(known) = lock(&self.cache.reporting).get(&key) {
            return Some(*known);
        }
        let definition = match self.cache.definitions.get(&resource.kind) {
            Some(manifest) => Definition::of(manifest),
            None => {
                let id = ObjectId::new(CRD, None, &format!("{}.{}", resource.plural, resource.kind.group));
                let crds = Arc::new(Resource::of::<CustomResourceDefinition>());
                let snapshot = self.snapshot(
                    &self.cache.reflector(&crds, Source::One(id.clone()), OWN_DIGEST, None, Reading::Once),
                    Some(&id),
                );
                if snapshot.read_at.is_none() && !snapshot.has_given_up() {
                    return None;
                }
                snapshot.items.first().and_then(|crd| Definition::parse(crd.to_string().as_bytes()))
            }
        };
        let by_default = if resource.has_status { Reporting::Perhaps } else { Reporting::Unspecified };
        let reporting = definition.map_or(by_default, |definition| Reporting::of(&definition, &resource.version));
        lock(&self.cache.reporting).insert(key, reporting);
        Some(reporting)
    }

    /// The widest reflector that is worth having and is allowed.
    fn listed(
        &self,
        resource: &Arc<Resource>,
        id: &ObjectId,
        fields: String,
        keeping: Keeping,
        interest: &Interest,
    ) -> Arc<Reflector> {
        let names =
            Some(&interest.names).filter(|names| keeping.0 != IndexBy::InvolvedObject && names.contains(&id.name));
        let reflector = |namespace: Option<&str>| {
            let source = Source::List(Selection { fields: fields.clone(), ..Selection::of(namespace) });
            self.cache.reflector(resource, source, keeping, names, self.cache.reading)
        };
        let wide = (interest.namespaces > Selection::FEW_NAMESPACES).then(|| reflector(None));
        wide.filter(|reflector| !lock(&reflector.state).is_denied())
            .unwrap_or_else(|| reflector(id.namespace.as_deref()))
    }

    fn snapshot(&self, reflector: &Reflector, id: Option<&ObjectId>) -> Snapshot {
        let state: &State = &lock(&reflector.state);
        // Pods and events only explain, so a wait goes on without permission to read them.
        let has_given_up = matches!(state.trouble, Some(WatchError::GivenUp(_)));
        let is_excused = has_given_up || reflector.filing != IndexBy::Itself && state.is_denied();
        if state.read_at.is_none() && !is_excused {
            self.is_incomplete.set(true);
        }
        Snapshot {
            items: id.map_or_else(|| state.all(), |id| state.under(id)),
            departed: match id {
                Some(id) => state.departed.get(id).into_iter().cloned().collect(),
                None => state.departed.values().cloned().collect(),
            },
            read_at: state.read_at,
            trouble: state.trouble.clone(),
        }
    }
}
