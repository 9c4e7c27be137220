//! A reflector's copy of the objects, and the snapshots that a wait takes of it.
//!
//! The store keeps each object, reduced to a [`Projection`], under the key that its [`IndexBy`] gives. It also knows
//! how new the copy is, so that [`Snapshot::has_reached`] can tell whether it shows a write.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use super::Consistency;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::WatchEvent;
use crate::health::digest::{self, Projection};
use crate::health::history::Written;
use crate::id::{ObjectId, split_api_version};
use crate::json::Json;
use crate::kinds;

pub(crate) type Names = Arc<HashSet<String>>;

/// The key under which a store keeps each object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::health) enum IndexBy {
    Itself,
    /// A pod's workload.
    Workload,
    /// What an event is about.
    InvolvedObject,
    /// The object's controller, or else its first owner, without a namespace.
    Owner,
}

/// Why a copy is not current.
#[derive(Clone)]
pub(crate) enum WatchError {
    Retrying(Failure),
    GivenUp(Failure),
}

impl WatchError {
    pub(crate) fn failure(&self) -> &Failure {
        let (Self::Retrying(failure) | Self::GivenUp(failure)) = self;
        failure
    }

    pub(crate) fn is_denial(&self) -> bool {
        self.failure().reason == Reason::Denied
    }
}

pub(in crate::health) struct Store {
    pub(super) resource: Arc<Resource>,
    index_by: IndexBy,
    projection: Projection,
    consistency: Consistency,
    /// Only objects whose keys have these names are kept. None keeps all.
    names: Option<Names>,
    /// The objects under each key, by UID.
    objects: BTreeMap<ObjectId, BTreeMap<String, Arc<Value>>>,
    keys_by_uid: HashMap<String, ObjectId>,
    /// The last known state of objects that have gone.
    departed: HashMap<ObjectId, Arc<Value>>,
    /// When the last complete read was asked for.
    read_at: Option<Instant>,
    /// The resourceVersion of the last list or event.
    pub(super) version: String,
    pub(super) was_interrupted: bool,
    pub(super) error: Option<WatchError>,
}

impl Store {
    pub(in crate::health) fn new(
        resource: Arc<Resource>,
        index_by: IndexBy,
        projection: Projection,
        consistency: Consistency,
        names: Option<Names>,
    ) -> Self {
        Self {
            resource,
            index_by,
            projection,
            consistency,
            names,
            objects: BTreeMap::new(),
            keys_by_uid: HashMap::new(),
            departed: HashMap::new(),
            read_at: None,
            version: String::new(),
            was_interrupted: false,
            error: None,
        }
    }

    /// The object's key and what is kept of the object, unless it is of no interest.
    pub(super) fn prepare(&self, mut object: Value) -> Option<(ObjectId, Value)> {
        let key = match self.index_by {
            IndexBy::Itself => self.resource.id_of(&object),
            IndexBy::Workload => workload_of(&object)?,
            IndexBy::InvolvedObject => {
                let involved = &object["involvedObject"];
                referent(involved, involved["namespace"].as_str().filter(|namespace| !namespace.is_empty()))
            }
            IndexBy::Owner => {
                referent(object.controller().or(object["metadata"]["ownerReferences"].items().first())?, None)
            }
        };
        if self.names.as_ref().is_some_and(|names| !names.contains(&key.name)) {
            return None;
        }
        digest::reduce(&self.resource.kind, &mut object, self.projection);
        Some((key, object))
    }

    /// Takes in a complete read. Returns whether it shows any change.
    pub(super) fn replace(&mut self, objects: Vec<(ObjectId, Value)>, version: String, asked: Instant) -> bool {
        let present: HashSet<_> = objects.iter().map(|(_, object)| object.uid()).collect();
        let gone: Vec<_> = self.keys_by_uid.keys().filter(|uid| !present.contains(uid.as_str())).cloned().collect();
        let mut has_changed = !gone.is_empty();
        for uid in &gone {
            self.depart(uid);
        }
        for (key, object) in objects {
            let before = self.remove(object.uid());
            has_changed |= before.is_none_or(|(_, before)| version_of(&before) != version_of(&object));
            self.insert(key, object);
        }
        (self.read_at, self.version, self.error) = (Some(asked), version, None);
        has_changed
    }

    pub(super) fn apply(&mut self, event: WatchEvent) {
        let (object, is_gone) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
            WatchEvent::Deleted(object) => (object, true),
            WatchEvent::Bookmark(bookmark) => return self.version = bookmark.metadata.resource_version,
            WatchEvent::Error(_) => return,
        };
        version_of(&object).clone_into(&mut self.version);
        let uid = object.uid().to_owned();
        self.remove(&uid);
        if let Some((key, object)) = self.prepare(object) {
            self.insert(key, object);
        }
        if is_gone {
            self.depart(&uid);
        }
    }

    fn insert(&mut self, key: ObjectId, object: Value) {
        self.keys_by_uid.insert(object.uid().to_owned(), key.clone());
        self.objects.entry(key).or_default().insert(object.uid().to_owned(), Arc::new(object));
    }

    fn remove(&mut self, uid: &str) -> Option<(ObjectId, Arc<Value>)> {
        let key = self.keys_by_uid.remove(uid)?;
        let objects = self.objects.get_mut(&key)?;
        let object = objects.remove(uid)?;
        if objects.is_empty() {
            self.objects.remove(&key);
        }
        Some((key, object))
    }

    /// The last state is kept of an object that was asked for by name, and of any Job, since it tells how that ended.
    fn depart(&mut self, uid: &str) {
        let last = self.remove(uid);
        if self.index_by == IndexBy::Itself && (self.names.is_some() || self.resource.kind.pair() == kinds::JOB) {
            self.departed.extend(last);
        }
    }

    pub(super) fn snapshot(&self, key: Option<&ObjectId>) -> Snapshot {
        let (items, departed) = match key {
            Some(key) => (
                self.objects.get(key).into_iter().flat_map(BTreeMap::values).cloned().collect(),
                self.departed.get(key).into_iter().cloned().collect(),
            ),
            None => (
                self.objects.values().flat_map(BTreeMap::values).cloned().collect(),
                self.departed.values().cloned().collect(),
            ),
        };
        Snapshot {
            items,
            departed,
            is_synced: self.read_at.is_some(),
            was_interrupted: self.was_interrupted,
            error: self.error.clone(),
            version: self.version.parse().ok(),
            current_at: if self.consistency == Consistency::MostRecent { self.read_at } else { None },
        }
    }
}

/// What a reflector knows just now.
pub(crate) struct Snapshot {
    pub items: Vec<Arc<Value>>,
    /// The last known state of objects that have gone.
    pub departed: Vec<Arc<Value>>,
    /// Whether a complete read has succeeded.
    pub is_synced: bool,
    /// Whether the reflector has had to read again, so that it has not seen all that happened.
    pub was_interrupted: bool,
    pub error: Option<WatchError>,
    /// The resourceVersion of the whole copy, where that is a number.
    version: Option<u64>,
    /// The copy is at least this new.
    current_at: Option<Instant>,
}

impl Snapshot {
    pub(crate) fn has_given_up(&self) -> bool {
        matches!(self.error, Some(WatchError::GivenUp(_)))
    }

    /// Whether the copy shows the write, or something later. Until then it says nothing about the written object.
    pub(crate) fn has_reached(&self, written: &Written) -> bool {
        let is_written = |object: &&Arc<Value>| object.uid() == written.uid;
        let copy = self.items.iter().find(is_written);
        let version = match copy {
            Some(copy) => version_of(copy).parse().ok(),
            None if self.departed.iter().any(|object| is_written(&object)) => return true,
            None => self.version,
        };
        if let (Some(version), Ok(wanted)) = (version, written.resource_version.parse::<u64>()) {
            return version >= wanted;
        }
        // A GET that finds nothing has no resourceVersion, and that of an aggregated API need not be a number.
        self.current_at >= Some(written.at)
            || copy.is_some_and(|copy| copy["metadata"]["generation"].count() >= written.generation)
    }
}

fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].text()
}

/// The object that a reference with an `apiVersion`, a `kind` and a `name` points to.
fn referent(reference: &Value, namespace: Option<&str>) -> ObjectId {
    let group = split_api_version(reference["apiVersion"].text()).0;
    ObjectId::new((group, reference["kind"].text()), namespace, reference["name"].text())
}

/// The workload that a pod works for. A Deployment names its ReplicaSets after itself and their hash.
pub(in crate::health) fn workload_of(pod: &Value) -> Option<ObjectId> {
    let owner = referent(pod.controller()?, pod.namespace());
    if owner.kind.kind == "ReplicaSet"
        && let Some(hash) = pod.label("pod-template-hash")
        && let Some(name) = owner.name.strip_suffix(hash).and_then(|stem| stem.strip_suffix('-'))
    {
        return Some(ObjectId::new((&owner.kind.group, "Deployment"), pod.namespace(), name));
    }
    Some(owner)
}
