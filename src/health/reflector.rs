//! Keeps a copy of part of the cluster current: by a watch where it can, else by polling.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::digest::{self, Projection};
use super::filing::{subject_of_event, workload_of};
use crate::client::{Detail, Failure, Reason, Resource, Selection};
use crate::cluster::{Change, Cluster, Retry};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds;
use crate::sync::lock;

/// The time between reads where there is no watch: prompt enough for a script, and light on the server.
const POLL: Duration = Duration::from_millis(500);

/// What a reflector reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    List(Selection),
    /// By GET, for a user who may not list.
    One(ObjectId),
}

/// The object under which a reflector files each item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum IndexBy {
    Itself,
    /// A pod's workload.
    Workload,
    /// What an event is about.
    InvolvedObject,
}

/// Whether a reflector stays current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    Follow,
    /// The reflector ends after one complete read.
    Once,
}

/// Why a reflector's copy is not current.
#[derive(Clone)]
pub(super) enum WatchError {
    Retrying(Failure),
    GivenUp(Failure),
}

impl WatchError {
    pub(super) fn failure(&self) -> &Failure {
        let (Self::Retrying(failure) | Self::GivenUp(failure)) = self;
        failure
    }
}

pub(super) struct Reflector {
    pub resource: Arc<Resource>,
    pub source: Source,
    pub filing: IndexBy,
    pub projection: Projection,
    /// Only items filed under these names are kept; None keeps all.
    pub names: Option<Arc<HashSet<String>>>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    filed: BTreeMap<ObjectId, BTreeMap<String, Arc<Value>>>,
    places: HashMap<String, ObjectId>,
    /// The last known state of objects that have gone.
    pub departed: HashMap<ObjectId, Arc<Value>>,
    /// When the last complete read was asked for. The copy is at least that new.
    pub read_at: Option<Instant>,
    pub trouble: Option<WatchError>,
}

impl State {
    pub(super) fn under(&self, id: &ObjectId) -> Vec<Arc<Value>> {
        self.filed.get(id).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub(super) fn all(&self) -> Vec<Arc<Value>> {
        self.filed.values().flat_map(BTreeMap::values).cloned().collect()
    }

    pub(super) fn is_denied(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.failure().reason == Reason::Denied)
    }

    fn insert(&mut self, place: ObjectId, item: Value) {
        self.remove(item.uid());
        self.places.insert(item.uid().to_owned(), place.clone());
        self.filed.entry(place).or_default().insert(item.uid().to_owned(), Arc::new(item));
    }

    fn remove(&mut self, uid: &str) -> Option<(ObjectId, Arc<Value>)> {
        let place = self.places.remove(uid)?;
        let items = self.filed.get_mut(&place)?;
        let item = items.remove(uid)?;
        if items.is_empty() {
            self.filed.remove(&place);
        }
        Some((place, item))
    }
}

impl Reflector {
    pub(super) async fn run(self: Arc<Self>, cluster: Cluster, reading: Reading, changed: watch::Sender<()>) {
        let new_retry = || Retry::new(cluster.run(), format!("a read of {}", self.resource.plural));
        let mut retry = new_retry();
        let mut may_watch = true;
        loop {
            let started = Instant::now();
            let result = match self.read(&cluster).await {
                Ok(version) => {
                    changed.send_replace(());
                    if reading == Reading::Once {
                        return;
                    }
                    retry = new_retry();
                    if may_watch {
                        may_watch = self.watch(&cluster, version, &changed).await;
                    }
                    cluster.pause(POLL.saturating_sub(started.elapsed())).await
                }
                Err(failure) => {
                    // A wait may outlast a webhook or an aggregated API that is down; a single read does not.
                    let failure = if reading == Reading::Follow { failure } else { failure.without_retry() };
                    if !matches!(failure.reason, Reason::Stopped(_)) {
                        lock(&self.state).trouble = Some(WatchError::Retrying(failure.clone()));
                        changed.send_replace(());
                    }
                    retry.pause(failure).await
                }
            };
            if let Err(failure) = result {
                if !matches!(failure.reason, Reason::Stopped(_)) {
                    lock(&self.state).trouble = Some(WatchError::GivenUp(failure));
                }
                changed.send_replace(());
                return;
            }
        }
    }

    fn detail(&self) -> Detail {
        if self.projection == Projection::Metadata { Detail::Metadata } else { Detail::Whole }
    }

    /// Replaces the copy. Returns the resourceVersion to watch from.
    async fn read(&self, cluster: &Cluster) -> Result<String, Failure> {
        let asked = Instant::now();
        let mut items = Vec::new();
        let mut keep = |item| items.extend(self.file(item));
        let version = match &self.source {
            Source::List(selection) => cluster.list_as(self.detail(), &self.resource, selection, &mut keep).await?,
            Source::One(id) => {
                cluster.get(&self.resource, id).await?.into_iter().for_each(&mut keep);
                String::new()
            }
        };
        let mut state = lock(&self.state);
        let present: HashSet<_> = items.iter().map(|(_, item)| item.uid()).collect();
        let gone: Vec<_> = state.places.keys().filter(|uid| !present.contains(uid.as_str())).cloned().collect();
        gone.iter().for_each(|uid| self.depart(&mut state, uid));
        items.into_iter().for_each(|(place, item)| state.insert(place, item));
        (state.read_at, state.trouble) = (Some(asked), None);
        Ok(version)
    }

    /// Follows changes until a new read is needed. Returns whether watching is worth trying again.
    async fn watch(&self, cluster: &Cluster, mut version: String, changed: &watch::Sender<()>) -> bool {
        let (Source::List(selection), Some(_permit)) = (&self.source, cluster.watch_permit()) else { return true };
        let mut may_resume = true;
        loop {
            let (started, from) = (Instant::now(), version.clone());
            let watch = cluster.watch_as(self.detail(), &self.resource, selection, &mut version, |change| {
                self.apply(change);
                changed.send_replace(());
            });
            match cluster
                .run()
                .until_stopped(watch)
                .await
                .unwrap_or_else(|stop| Err(stop.into()))
                .map_err(|failure| failure.reason)
            {
                Ok(()) if started.elapsed() >= POLL => may_resume = true,
                // Resuming the watch shows objects that were created and deleted meanwhile. A new list would not.
                Ok(()) | Err(Reason::Transient) if may_resume || version != from => may_resume = false,
                // Some proxies hold a stream back for ever.
                Err(Reason::Denied | Reason::Silent) => return false,
                _ => return true,
            }
        }
    }

    fn apply(&self, change: Change) {
        let (is_gone, item) = match change {
            Change::Present(item) => (false, item),
            Change::Deleted(item) => (true, item),
        };
        let uid = item.uid().to_owned();
        let mut state = lock(&self.state);
        match self.file(item) {
            Some((place, item)) => state.insert(place, item),
            None => drop(state.remove(&uid)),
        }
        if is_gone {
            self.depart(&mut state, &uid);
        }
    }

    fn depart(&self, state: &mut State, uid: &str) {
        let is_worth_keeping = self.names.is_some() || self.resource.kind.pair() == kinds::JOB;
        let last = state.remove(uid).filter(|_| self.filing == IndexBy::Itself && is_worth_keeping);
        state.departed.extend(last);
    }

    fn file(&self, mut item: Value) -> Option<(ObjectId, Value)> {
        let place = match self.filing {
            IndexBy::Itself => self.resource.id_of(&item),
            IndexBy::Workload => workload_of(&item)?,
            IndexBy::InvolvedObject => subject_of_event(&item),
        };
        self.names.as_ref().is_none_or(|names| names.contains(&place.name)).then(|| {
            digest::reduce(&self.resource.kind, &mut item, self.projection);
            (place, item)
        })
    }
}
