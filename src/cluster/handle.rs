//! A connection bound to one run, and the requests and watches that it sends.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::connection::{Connection, ConnectionInner};
use super::ready::ServerReadiness;
use crate::client::transport::broken;
use crate::client::{self, ConnectOptions, Detail, Failure, Pager, Reason, Reply, Request, Resource, Selection};
use crate::error::{Error, Problem};
use crate::event::Event;
use crate::id::{GroupKind, ObjectId};
use crate::mapper::{Discovery, Mapper};
use crate::run::{Deadlines, Run, Stop};
use crate::ssa::Live;

/// The items asked for in one page of a list, as kubectl asks.
const PAGE_ITEMS: usize = 500;
/// A longer page is dropped and asked for again with fewer items, so that memory does not follow others' objects.
const PAGE_BYTES: usize = 6 << 20;
/// How long each step of winding up may take.
const AFTER_DEADLINE: Duration = Duration::from_millis(1200);
const AFTER_CANCELLATION: Duration = Duration::from_millis(400);

/// What a read has learnt. An object that RBAC keeps from us is not absent.
#[derive(Clone)]
pub(crate) enum Read<T> {
    Found(T),
    Absent,
    Denied(Failure),
}

impl<T> Read<T> {
    pub(crate) fn of(result: Result<Option<T>, Failure>) -> Result<Self, Failure> {
        match result {
            Err(failure) if failure.reason == Reason::Denied => Ok(Self::Denied(failure)),
            result => Ok(result?.map_or(Self::Absent, Self::Found)),
        }
    }

    pub(crate) fn found(&self) -> Option<&T> {
        if let Self::Found(found) = self { Some(found) } else { None }
    }

    /// For a caller that cannot go on without the answer. None when the object is absent.
    pub(crate) fn allowed(self) -> Result<Option<T>, Failure> {
        match self {
            Self::Found(found) => Ok(Some(found)),
            Self::Absent => Ok(None),
            Self::Denied(failure) => Err(failure),
        }
    }
}

/// A [`Connection`] for the length of one [`Run`]. Its requests end with the run's deadline, so a program that
/// lives longer keeps the connection, and calls [`Cluster::on`] with a new run for each piece of work.
#[derive(Clone)]
pub struct Cluster {
    connection: Connection,
    run: Run,
    pub(super) readiness: Arc<ServerReadiness>,
}

impl Cluster {
    /// Reads the kubeconfig, or the pod's service account, and blocks while it does. It sends nothing yet.
    ///
    /// # Errors
    /// [`Error::Input`] when there is no usable configuration. A broken one never leads to another cluster.
    pub fn new(options: &ConnectOptions, run: &Run) -> Result<Self, Error> {
        Ok(Self::on(&Connection::new(options)?, run))
    }

    /// Like [`Cluster::new`], but within the run's deadline, and waiting for the kubeconfig if the options ask for it.
    ///
    /// # Errors
    /// [`Error::Input`] as for `new`, also at the deadline, and [`Error::Interrupted`] when the run is cancelled.
    pub async fn connect(options: &ConnectOptions, run: &Run) -> Result<Self, Error> {
        let cluster = Self::on(&Connection::open(options, run).await?, run);
        let readiness = ServerReadiness { is_user_new: options.wait_for_kubeconfig, ..ServerReadiness::default() };
        Ok(Self { readiness: Arc::new(readiness), ..cluster })
    }

    /// Uses a kubeconfig in memory: see [`Connection::from_kubeconfig`].
    ///
    /// # Errors
    /// [`Error::Input`] when the kubeconfig is not usable.
    pub fn from_kubeconfig(text: &str, options: &ConnectOptions, run: &Run) -> Result<Self, Error> {
        Ok(Self::on(&Connection::from_kubeconfig(text, options)?, run))
    }

    /// Sends through the caller's own client: see [`Connection::from_client`].
    #[cfg(feature = "kube5")]
    pub fn from_client(client: kube::Client, run: &Run) -> Self {
        Self::on(&Connection::from_client(client), run)
    }

    /// Uses an existing connection, with its sockets, credentials and discovery cache, for another run.
    pub fn on(connection: &Connection, run: &Run) -> Self {
        let shared = &connection.0;
        run.emit(Event::Server { url: shared.url.clone(), origin: shared.origin.clone() });
        if shared.skips_verification {
            let problem = Problem::new("the server's certificate is not checked, as insecure-skip-tls-verify asks");
            run.warn(problem.remedy("give the cluster's certificate-authority instead"));
        }
        Self { connection: connection.clone(), run: run.clone(), readiness: Arc::default() }
    }

    /// Once the run has stopped, a cluster with a moment more, in which locks are given back.
    pub(crate) fn winding_up(&self) -> Option<Self> {
        let timeout = if self.run.stop()? == Stop::Cancelled { AFTER_CANCELLATION } else { AFTER_DEADLINE };
        Some(Self::on(&self.connection, &Run::new(Deadlines { timeout, ..Deadlines::default() }, drop)))
    }

    /// The connection, which outlives the run.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(super) fn shared(&self) -> &ConnectionInner {
        &self.connection.0
    }

    /// The namespace of objects that name none.
    pub fn namespace(&self) -> &str {
        &self.shared().namespace
    }

    pub(crate) fn run(&self) -> &Run {
        &self.run
    }

    pub(crate) fn mapper(&self) -> Mapper<'_, Self> {
        Mapper::new(self, &self.shared().discovery, &self.run)
    }

    pub(crate) fn concurrency(&self) -> usize {
        self.shared().concurrency
    }

    /// Opens connections for so many reads, without waiting for that.
    pub(crate) fn prepare_for(&self, reads: usize) {
        let (connection, count) = (self.connection.clone(), reads.min(self.concurrency()));
        let run = self.run.clone();
        tokio::spawn(async move { run.until_stopped(connection.0.transport.open_connections(count)).await });
    }

    pub(crate) fn server_time(&self) -> Timestamp {
        self.shared().transport.server_time()
    }

    /// One attempt. Any status but 2xx is a failure.
    pub(crate) async fn send(&self, request: Request) -> Result<Reply, Failure> {
        let run = self.run();
        let _turn =
            if request.urgent { None } else { Some(run.until_stopped(self.shared().requests.acquire()).await?) };
        let explain = || self.explain_wait_for(&request);
        // Boxed, or each of thousands of waiting objects would carry this state.
        let exchange = Box::pin(Run::explaining(self.shared().transport.exchange(&request, run.masker()), explain));
        let (result, warnings) = match run.until_cut_off(exchange).await {
            Ok(exchanged) => exchanged,
            Err(stop) => return Err(self.unanswered(stop, &request)),
        };
        if request.reports_warnings {
            for warning in &warnings {
                let problem = Problem::new(format!("the server warns: {warning}"));
                run.warn(match request.about.as_deref() {
                    Some((id, source)) => problem.at(source).about(id),
                    None => problem,
                });
            }
        }
        result.map_err(|failure| self.readiness.interpret(failure))
    }

    fn explain_wait_for(&self, Request { method, path, .. }: &Request) {
        match self.shared().transport.unanswered_plugin() {
            Some(plugin) => {
                self.run.waiting("a plugin", || format!("waiting for the exec plugin {plugin} to give credentials"))
            }
            None => {
                self.run.waiting("a reply", || format!("waiting for {} to answer {method} {path}", self.shared().url))
            }
        }
    }

    fn unanswered(&self, stop: Stop, request: &Request) -> Failure {
        match self.shared().transport.unanswered_plugin() {
            Some(plugin) => {
                Failure::new(Reason::Stopped(stop), format!("{stop} while waiting for the exec plugin {plugin}"))
                    .remedy("run it by hand: it may be waiting for a login or a prompt")
            }
            None => Failure::unanswered(stop, request),
        }
    }

    /// Reads one object, and retries what may pass.
    pub(crate) async fn read(&self, resource: &Resource, id: &ObjectId) -> Result<Read<Live>, Failure> {
        Read::of(self.retrying_transient(id, || self.get_live(resource, id)).await)
    }

    /// The kind in the version that the server prefers, with retries. None when it is not served.
    pub(crate) async fn look_up(&self, kind: &GroupKind) -> Result<Option<Arc<Resource>>, Failure> {
        self.retrying_transient(kind, || async { self.mapper().preferred(kind).await }).await
    }

    /// One attempt. None when the object does not exist.
    pub(crate) async fn get(&self, resource: &Resource, id: &ObjectId) -> Result<Option<Value>, Failure> {
        match self.send(Request::get(resource.object_path(id))).await {
            Ok(reply) => reply.object().map(Some),
            Err(failure) if failure.reason == Reason::NotFound => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Like `get`, with the metadata parsed.
    pub(crate) async fn get_live(&self, resource: &Resource, id: &ObjectId) -> Result<Option<Live>, Failure> {
        self.get(resource, id).await?.map(client::live).transpose()
    }

    /// Pages through a list of whole objects. Returns its resourceVersion.
    pub(crate) async fn list(
        &self,
        resource: &Resource,
        selection: &Selection,
        each: impl FnMut(Value),
    ) -> Result<String, Failure> {
        self.list_as(Detail::Whole, resource, selection, each).await
    }

    /// Pages through a list, holding a few megabytes at a time. Returns its resourceVersion.
    pub(crate) async fn list_as(
        &self,
        detail: Detail,
        resource: &Resource,
        selection: &Selection,
        mut each: impl FnMut(Value),
    ) -> Result<String, Failure> {
        let mut pager = Pager::new(resource, selection);
        let mut limit = PAGE_ITEMS;
        let mut version = String::new();
        while let Some(mut request) = pager.request(limit) {
            if detail == Detail::Metadata {
                // Such a list is ours, and not the user's, so a deprecation of its kind is no news to them.
                request = request.metadata_list().without_warnings();
            }
            let cut_after = if limit > 1 { PAGE_BYTES } else { usize::MAX };
            let reply = self.send(Request { cut_after, ..request }).await?;
            if reply.body.len() > cut_after {
                limit = limit.div_ceil(8);
                continue;
            }
            if reply.body.len() < PAGE_BYTES / 4 {
                limit = (limit * 2).min(PAGE_ITEMS);
            }
            let page = pager.read(&reply)?;
            for item in page.items() {
                each(resource.item(item.get().as_bytes())?);
            }
            version = page.metadata.resource_version.unwrap_or_default();
        }
        Ok(version)
    }

    /// What `pick` returns for the metadata of each object of a collection. It retries, but does not wait for a kind
    /// or a backend that is missing.
    pub(crate) async fn pick_from_list<T>(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        pick: impl Fn(&Live) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        let attempt = || async {
            let mut picked = Vec::new();
            let each = |object| picked.extend(client::live(object).map(|live| pick(&live)).transpose());
            self.list_as(Detail::Metadata, resource, &Selection::of(namespace), each).await?;
            picked.into_iter().collect()
        };
        self.retrying_transient(&resource.plural, attempt).await
    }

    /// Sleeps, unless the run stops.
    pub(crate) async fn pause(&self, duration: Duration) -> Result<(), Failure> {
        Ok(self.run().until_stopped(tokio::time::sleep(duration)).await?)
    }
}

impl Discovery for Cluster {
    async fn read(&self, path: String) -> Result<Reply, Failure> {
        self.send(Request::get(path)).await
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("url", &self.shared().url).finish_non_exhaustive()
    }
}

/// The server ends each watch after this long, so that a dead connection can be told from a quiet one.
const LIFETIME: Duration = Duration::from_secs(25);
/// A watch that is quiet for longer than its lifetime has lost its connection.
const LONGEST_QUIET: Duration = Duration::from_secs(LIFETIME.as_secs() + 5);
const LONGEST_LINE: usize = 64 << 20;

pub(crate) type WatchEvent = kube::core::WatchEvent<Value>;

/// Opens one watch, and reads its stream of events. The reflector decides when to open the next.
impl Cluster {
    /// Passes on the events after `version`, until the server ends the watch. An error event is returned as a failure.
    /// With metadata only, the objects' kind is PartialObjectMetadata.
    pub(crate) async fn watch(
        &self,
        detail: Detail,
        resource: &Resource,
        selection: &Selection,
        version: &str,
        mut each: impl FnMut(WatchEvent),
    ) -> Result<(), Failure> {
        let Ok(_permit) = self.shared().watches.try_acquire() else {
            return Err(Failure::new(Reason::Throttled(None), "too many watches are open"));
        };
        let request = Request::watch(resource, selection, version, LIFETIME.as_secs() as u32);
        let request = if detail == Detail::Metadata { request.metadata_only() } else { request };
        tracing::debug!("{} {}", request.method, request.path_and_query());
        // A stream is never compressed, which would hold events back.
        let response = self.shared().transport.send(&request, false).await?;
        if !response.status().is_success() {
            return self.shared().transport.read(&request, response, self.run().masker()).await.map(drop);
        }
        let bytes = StreamReader::new(response.into_body().into_data_stream().map_err(io::Error::other));
        let mut lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(LONGEST_LINE));
        let mut buffered = 0;
        loop {
            match timeout(LONGEST_QUIET, lines.next()).await {
                Ok(Some(Ok(line))) => each(parse(&line)?),
                Ok(Some(Err(error))) => return Err(broken(&error, false)),
                Ok(None) => return Ok(()),
                // On a narrow link, a long line may still be arriving.
                Err(_) if lines.read_buffer().len() > buffered => {}
                Err(_) => return Err(Failure::new(Reason::Silent, "a watch went silent")),
            }
            buffered = lines.read_buffer().len();
        }
    }
}

fn parse(line: &str) -> Result<WatchEvent, Failure> {
    match serde_json::from_str(line) {
        // Usually 410 Gone. Whatever it is, a new list mends it.
        Ok(WatchEvent::Error(_)) => Err(Failure::new(Reason::Expired, "the server ended a watch")),
        Ok(event) => Ok(event),
        Err(_) => Err(Failure::invalid_response()),
    }
}
