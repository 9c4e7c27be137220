//! The reflector against a fake server, with a paused clock.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use super::*;
use crate::health::digest::Projection;
use crate::health::history::Written;
use crate::json::Json;
use crate::run::Deadlines;

type Listed = Result<(u64, Vec<Value>), Reason>;
/// The events of one watch, and how it ends. None stays open.
type Watched = (Vec<WatchEvent>, Option<Result<(), Reason>>);

/// Gives its answers in turn, and repeats the last of each sort.
#[derive(Default)]
struct Server {
    lists: Mutex<VecDeque<Listed>>,
    watches: Mutex<VecDeque<Watched>>,
    latency: Duration,
    requests: Mutex<Vec<String>>,
    open_watches: AtomicUsize,
}

fn next<T: Clone>(answers: &Mutex<VecDeque<T>>) -> T {
    let mut answers = lock(answers);
    if answers.len() > 1 { answers.pop_front().unwrap() } else { answers[0].clone() }
}

struct OpenWatch<'a>(&'a AtomicUsize);

impl Drop for OpenWatch<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl ListWatch for Arc<Server> {
    async fn list(&self, each: impl FnMut(Value) + Send) -> Result<String, Failure> {
        lock(&self.requests).push("list".to_owned());
        sleep(self.latency).await;
        let (version, objects) = next(&self.lists).map_err(|reason| Failure::new(reason, "no list"))?;
        objects.into_iter().for_each(each);
        Ok(version.to_string())
    }

    async fn watch(&self, version: &str, each: impl FnMut(WatchEvent) + Send) -> Result<(), Failure> {
        lock(&self.requests).push(format!("watch {version}"));
        self.open_watches.fetch_add(1, SeqCst);
        let _open = OpenWatch(&self.open_watches);
        let (events, end) = next(&self.watches);
        events.into_iter().for_each(each);
        match end {
            Some(end) => end.map_err(|reason| Failure::new(reason, "no watch")),
            None => pending().await,
        }
    }
}

impl Server {
    fn answering(lists: Vec<Listed>, watches: Vec<Watched>) -> Self {
        Self { lists: Mutex::new(lists.into()), watches: Mutex::new(watches.into()), ..Self::default() }
    }

    /// Starts a reflector, and lets a minute pass.
    async fn followed(self, refresh: Refresh) -> (Arc<Self>, Reflector) {
        let (server, resource) = (Arc::new(self), Arc::new(Resource::of::<ConfigMap>()));
        let names = Arc::new(["a", "b"].map(str::to_owned).into());
        let store = Store::new(resource, IndexBy::Itself, Projection::Digest, Consistency::MostRecent, Some(names));
        let run = Run::new(Deadlines::default(), drop);
        let reflector = Reflector::start(server.clone(), store, refresh, &run, &watch::Sender::new(()));
        sleep(Duration::from_secs(60)).await;
        (server, reflector)
    }

    fn requests(&self) -> Vec<String> {
        lock(&self.requests).clone()
    }
}

fn object(name: &str, version: u64) -> Value {
    json!({ "metadata": { "name": name, "uid": name, "resourceVersion": version.to_string() } })
}

fn names(objects: &[Arc<Value>]) -> Vec<&str> {
    objects.iter().map(|object| object.name()).collect()
}

fn stays_open() -> Watched {
    (Vec::new(), None)
}

#[tokio::test(start_paused = true)]
async fn one_list_and_one_watch_keep_the_copy_current_until_the_reflector_is_dropped() {
    let events =
        vec![WatchEvent::Added(object("b", 6)), WatchEvent::Added(object("x", 7)), WatchEvent::Deleted(object("a", 8))];
    let server = Server::answering(vec![Ok((5, vec![object("a", 1)]))], vec![(events, None)]);
    let (server, reflector) = server.followed(Refresh::Watch).await;
    let snapshot = reflector.snapshot(None);
    assert_eq!((names(&snapshot.items), names(&snapshot.departed)), (vec!["b"], vec!["a"]));
    assert!(!snapshot.was_interrupted);
    assert_eq!(server.requests(), ["list", "watch 5"]);

    assert_eq!(server.open_watches.load(SeqCst), 1);
    drop(reflector);
    sleep(Duration::from_millis(1)).await;
    assert_eq!(server.open_watches.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_is_resumed_and_an_expired_one_is_followed_by_a_list() {
    let lists = vec![Ok((5, vec![object("a", 1)])), Ok((9, vec![object("b", 6)]))];
    let broken = (vec![WatchEvent::Added(object("b", 6))], Some(Err(Reason::Transient)));
    let watches = vec![broken, (Vec::new(), Some(Err(Reason::Expired))), stays_open()];
    let (server, reflector) = Server::answering(lists, watches).followed(Refresh::Watch).await;
    assert_eq!(server.requests(), ["list", "watch 5", "watch 6", "list", "watch 9"]);
    let snapshot = reflector.snapshot(None);
    assert_eq!((names(&snapshot.items), names(&snapshot.departed)), (vec!["b"], vec!["a"]));
    assert!(snapshot.was_interrupted);
}

#[tokio::test(start_paused = true)]
async fn polls_back_off_and_a_slow_server_gets_fewer() {
    let mut counts = Vec::new();
    for latency in [0, 5] {
        let server = Server::answering(vec![Ok((5, Vec::new()))], vec![(Vec::new(), Some(Err(Reason::Denied)))]);
        let (server, _reflector) =
            Server { latency: Duration::from_secs(latency), ..server }.followed(Refresh::Watch).await;
        let (watches, lists): (Vec<_>, Vec<_>) = server.requests().into_iter().partition(|sent| sent != "list");
        assert_eq!(watches, ["watch 5"]);
        counts.push(lists.len());
    }
    assert!((15..=21).contains(&counts[0]) && (5..=7).contains(&counts[1]), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ends_every_watch_at_once_is_not_hammered() {
    let server = Server::answering(vec![Ok((5, Vec::new()))], vec![(Vec::new(), Some(Ok(())))]);
    let (server, _reflector) = server.followed(Refresh::Watch).await;
    assert!(server.requests().len() <= 3 * 21, "{}", server.requests().len());
}

#[tokio::test(start_paused = true)]
async fn a_failed_list_is_retried_as_its_reason_deserves_and_is_never_an_empty_answer() {
    let lists = vec![Err(Reason::Unreachable), Ok((5, vec![object("a", 1)]))];
    let (server, reflector) = Server::answering(lists, Vec::new()).followed(Refresh::Never).await;
    assert_eq!(server.requests(), ["list", "list"]);
    assert!(reflector.snapshot(None).is_synced && reflector.snapshot(None).error.is_none());

    for (reason, gives_up) in [(Reason::Denied, true), (Reason::Unreachable, false)] {
        let (_, reflector) = Server::answering(vec![Err(reason)], Vec::new()).followed(Refresh::Watch).await;
        let snapshot = reflector.snapshot(None);
        assert!(!snapshot.is_synced && snapshot.error.is_some());
        assert_eq!(snapshot.has_given_up(), gives_up);
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_counts_only_once_it_has_reached_the_written_version() {
    let [same, newer, absent_before, absent_after] =
        [object("a", 3), object("a", 4), object("b", 4), object("b", 6)].map(|object| Written::of(&object));
    let server = Server::answering(vec![Ok((5, vec![object("a", 3)]))], vec![stays_open()]);
    let snapshot = server.followed(Refresh::Watch).await.1.snapshot(None);
    assert!(snapshot.has_reached(&same) && !snapshot.has_reached(&newer));
    assert!(snapshot.has_reached(&absent_before), "it was deleted before the list");
    assert!(!snapshot.has_reached(&absent_after), "its creation is still to come");
}
