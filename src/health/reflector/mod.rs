//! Keeps a copy of part of the cluster current, as client-go's reflector does.
//!
//! A [`Reflector`] is a task and a [`Store`]. The task lists the objects, then watches from the list's resourceVersion,
//! and lists again when the watch cannot be resumed. [`State`] names each step of that. Where the user may not watch,
//! or a proxy holds watches back, the task polls, and its pauses grow while nothing changes. The task ends when the
//! reflector is dropped.

mod store;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

pub(super) use self::store::{IndexBy, Store, workload_of};
pub(crate) use self::store::{Names, Snapshot, WatchError};
use crate::client::{Detail, Failure, Page, Reason, Request, Resource, RetryPolicy, Selection};
use crate::cluster::{Cluster, Retry, WatchEvent};
use crate::id::ObjectId;
use crate::run::Run;
use crate::sync::lock;

/// The pause before the next list starts here, and doubles while lists find no change.
const SHORTEST_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A watch that ends sooner than this, with no event, has not worked.
const SHORTEST_WATCH: Duration = Duration::from_millis(500);

/// How a reflector stays current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Refresh {
    Watch,
    Poll,
    /// It ends after one complete read.
    Never,
}

/// The objects that a reflector reads. Unit tests replace the server here.
pub(super) trait ListWatch: Send + Sync + 'static {
    /// Passes on every object. Returns the resourceVersion to watch from, which is empty if there is none.
    fn list(&self, each: impl FnMut(Value) + Send) -> impl Future<Output = Result<String, Failure>> + Send;

    /// Passes on the events after `version`, until the server ends the watch.
    fn watch(
        &self,
        version: &str,
        each: impl FnMut(WatchEvent) + Send,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

pub(super) struct Reflector {
    store: Arc<Mutex<Store>>,
    task: AbortHandle,
}

impl Reflector {
    /// `changed` is signalled after every change to the store.
    pub(super) fn start(
        api: impl ListWatch,
        store: Store,
        refresh: Refresh,
        run: &Run,
        changed: &watch::Sender<()>,
    ) -> Self {
        let store = Arc::new(Mutex::new(store));
        let (run, changed) = (run.clone(), changed.clone());
        let task = Task { api, store: store.clone(), refresh, run, changed, pause: SHORTEST_PAUSE };
        Self { store, task: tokio::spawn(task.run()).abort_handle() }
    }

    /// The objects that are indexed under `key`, or all of them.
    pub(super) fn snapshot(&self, key: Option<&ObjectId>) -> Snapshot {
        lock(&self.store).snapshot(key)
    }

    pub(super) fn is_denied(&self) -> bool {
        lock(&self.store).error.as_ref().is_some_and(WatchError::is_denial)
    }
}

impl Drop for Reflector {
    fn drop(&mut self) {
        self.task.abort();
    }
}

enum State {
    /// Replace the copy by a complete read.
    Listing,
    /// Apply the events after the store's resourceVersion. `may_resume` is false when the watch before this one
    /// brought nothing, so that a server which ends every watch at once is not asked in a tight loop.
    Watching {
        may_resume: bool,
    },
    /// Sleep, and then list.
    Pausing,
    /// A list has failed. Back off and list again, or give up, as the retry policy says.
    Retrying(Failure),
    Ended,
}

struct Task<A> {
    api: A,
    store: Arc<Mutex<Store>>,
    refresh: Refresh,
    run: Run,
    changed: watch::Sender<()>,
    pause: Duration,
}

impl<A: ListWatch> Task<A> {
    async fn run(mut self) {
        let run = self.run.clone();
        let subject = format!("a read of {}", lock(&self.store).resource.plural);
        let mut retry = None;
        let mut state = State::Listing;
        loop {
            state = match state {
                State::Listing => self.list().await,
                State::Watching { may_resume } => {
                    retry = None;
                    self.watch(may_resume).await
                }
                State::Pausing => {
                    retry = None;
                    self.sleep().await
                }
                State::Retrying(failure) => {
                    self.back_off(retry.get_or_insert_with(|| Retry::new(&run, subject.clone())), failure).await
                }
                State::Ended => return,
            };
        }
    }

    async fn list(&mut self) -> State {
        let (asked, mut items) = (Instant::now(), Vec::new());
        let version = match self.api.list(|item| items.extend(lock(&self.store).prepare(item))).await {
            Ok(version) => version,
            Err(failure) => return State::Retrying(failure),
        };
        if self.update(|store| store.replace(items, version, asked)) {
            self.pause = SHORTEST_PAUSE;
        }
        // A slow server gets fewer requests a second.
        self.pause = self.pause.max(asked.elapsed());
        match self.refresh {
            Refresh::Watch => State::Watching { may_resume: true },
            Refresh::Poll => State::Pausing,
            Refresh::Never => State::Ended,
        }
    }

    async fn watch(&mut self, may_resume: bool) -> State {
        let (started, from) = (Instant::now(), lock(&self.store).version.clone());
        let watch = self.api.watch(&from, |event| self.update(|store| store.apply(event)));
        let Ok(result) = self.run.until_stopped(watch).await else { return State::Ended };
        let has_worked = started.elapsed() >= SHORTEST_WATCH || lock(&self.store).version != from;
        if has_worked {
            self.pause = SHORTEST_PAUSE;
        }
        match result.map_err(|failure| failure.reason) {
            // A resumed watch shows objects that were created and deleted meanwhile. A new list would not.
            Ok(()) | Err(Reason::Transient) if has_worked || may_resume => {
                return State::Watching { may_resume: has_worked };
            }
            // Some proxies hold a stream back for ever.
            Err(Reason::Denied | Reason::Silent) => self.refresh = Refresh::Poll,
            _ => {}
        }
        State::Pausing
    }

    async fn sleep(&mut self) -> State {
        lock(&self.store).was_interrupted = true;
        let pause = self.pause;
        self.pause = (pause * 2).min(LONGEST_PAUSE);
        if self.run.until_stopped(sleep(pause)).await.is_ok() { State::Listing } else { State::Ended }
    }

    async fn back_off(&self, retry: &mut Retry<'_>, failure: Failure) -> State {
        // A wait may outlast a webhook or an aggregated API that is down. A single read does not.
        let failure = if self.refresh == Refresh::Never { failure.without_retry() } else { failure };
        if matches!(failure.reason, Reason::Stopped(_)) {
            return State::Ended;
        }
        self.update(|store| {
            store.was_interrupted |= !matches!(failure.reason, Reason::Throttled(_));
            store.error = Some(WatchError::Retrying(failure.clone()));
        });
        match retry.pause(failure).await {
            Ok(()) => State::Listing,
            Err(failure) if matches!(failure.reason, Reason::Stopped(_)) => State::Ended,
            Err(failure) => {
                self.update(|store| store.error = Some(WatchError::GivenUp(failure)));
                State::Ended
            }
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Store) -> T) -> T {
        let result = change(&mut lock(&self.store));
        self.changed.send_replace(());
        result
    }
}

/// Which objects of a kind to read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Query {
    List(Selection),
    /// By GET, for a user who may not list. It cannot be watched.
    One(ObjectId),
}

/// How fresh a read must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Consistency {
    MostRecent,
    /// `resourceVersion=0`: the server answers from its own cache, and need not decode anything.
    Any,
}

/// A [`Query`] on a real server.
pub(super) struct ServerQuery {
    pub cluster: Cluster,
    pub resource: Arc<Resource>,
    pub query: Query,
    pub detail: Detail,
    pub consistency: Consistency,
    /// False for a read that is only a guess at what might explain something, and so is not worth insisting on.
    pub retries_denials: bool,
}

impl ServerQuery {
    async fn read(&self, mut each: impl FnMut(Value) + Send) -> Result<String, Failure> {
        let (cluster, resource) = (&self.cluster, &self.resource);
        let version = if self.consistency == Consistency::Any { "0" } else { "" };
        let is_metadata = self.detail == Detail::Metadata;
        match &self.query {
            Query::List(selection) if self.consistency == Consistency::MostRecent => {
                cluster.list_as(self.detail, resource, selection, each).await
            }
            // The server's cache does not give pages.
            Query::List(selection) => {
                let request = Request::collection(resource, selection).with("resourceVersion", version);
                let reply = cluster.send(if is_metadata { request.metadata_list() } else { request }).await?;
                let page: Page<'_> = reply.parse()?;
                for item in page.items() {
                    each(resource.item(item.get().as_bytes())?);
                }
                Ok(page.metadata.resource_version.unwrap_or_default())
            }
            Query::One(id) => {
                let request = Request::get(resource.object_path(id)).with("resourceVersion", version);
                match cluster.send(if is_metadata { request.metadata_only() } else { request }).await {
                    Ok(reply) => each(reply.object()?),
                    Err(failure) if failure.reason == Reason::NotFound => {}
                    Err(failure) => return Err(failure),
                }
                Ok(String::new())
            }
        }
    }
}

impl ListWatch for ServerQuery {
    async fn list(&self, each: impl FnMut(Value) + Send) -> Result<String, Failure> {
        match self.read(each).await {
            Err(failure) if failure.reason == Reason::Denied && !self.retries_denials => {
                Err(failure.retried(RetryPolicy::Never))
            }
            result => result,
        }
    }

    async fn watch(&self, version: &str, each: impl FnMut(WatchEvent) + Send) -> Result<(), Failure> {
        match &self.query {
            Query::List(selection) => self.cluster.watch(self.detail, &self.resource, selection, version, each).await,
            Query::One(_) => Err(Failure::new(Reason::Denied, "a GET cannot be watched")),
        }
    }
}
