//! One HTTP exchange with the server. Nothing here retries, and no body is ever logged.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use tokio::runtime::{self, Handle};
use tokio::time::{Instant, timeout};

use super::connect::{Anonymous, Authenticated, NoCredentials, Presented, Settings};
use super::failure::{Failure, Reason, classify};
use super::link::{Link, SERVER_TIMEOUT};
use super::reply::{Collector, Reply};
use super::request::Request;
use crate::error::Problem;
use crate::mask::Masker;
use crate::sync::lock;

/// Above a webhook's default timeout. It doubles for a path that has run into it, up to `LONGEST_SILENCE`.
const SILENCE: Duration = Duration::from_secs(12);
/// Twice the server's own default limit for a request, which an administrator may have raised.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const LONGEST_MESSAGE: usize = 1500;
/// The wait for the server opens this many connections anyway.
const PROBES: usize = 2;

pub(crate) struct Transport {
    sender: Sender,
    compression: Compression,
    link: Link,
    /// How often each path has been silent since its last reply.
    timeouts: Mutex<HashMap<String, u32>>,
    /// How far the server's clock is ahead of ours, by the `Date` of its last reply.
    clock_offset: Mutex<SignedDuration>,
}

enum Sender {
    /// A `kube::Client` dies with the runtime that made it, so it is made on first use, and again in another runtime.
    Own { service: Arc<Authenticated>, client: Mutex<Option<(runtime::Id, kube::Client)>> },
    #[cfg(feature = "kube5")]
    Supplied(kube::Client),
}

/// When to ask for compressed replies. On a fast link, compression costs more time than it saves.
enum Compression {
    Never,
    /// For a loopback address, which may be one end of a tunnel.
    IfRemote,
    Always,
}

impl Transport {
    pub(crate) fn new(settings: &Settings) -> Result<Self, Problem> {
        let sender = Sender::Own { service: Arc::new(Authenticated::new(settings)?), client: Mutex::default() };
        let compression = match settings.cluster.disable_compression {
            Some(true) => Compression::Never,
            _ if settings.is_loopback() => Compression::IfRemote,
            _ => Compression::Always,
        };
        Ok(Self::with(sender, compression))
    }

    #[cfg(feature = "kube5")]
    pub(crate) fn over(client: kube::Client) -> Self {
        Self::with(Sender::Supplied(client), Compression::Never)
    }

    fn with(sender: Sender, compression: Compression) -> Self {
        Self { sender, compression, link: Link::new(), timeouts: Mutex::default(), clock_offset: Mutex::default() }
    }

    /// The command of a credential plugin that requests are waiting for.
    pub(crate) fn unanswered_plugin(&self) -> Option<String> {
        match &self.sender {
            Sender::Own { service, .. } => service.credentials.unanswered_plugin(),
            #[cfg(feature = "kube5")]
            Sender::Supplied(_) => None,
        }
    }

    /// Fetches credentials ahead of the silence timer, because a plugin may wait for a person to log in.
    async fn client_for(&self, request: &Request) -> Result<kube::Client, Failure> {
        match &self.sender {
            Sender::Own { service, client } => {
                if !request.anonymous {
                    service.credentials.header().await?;
                }
                let current = Handle::current().id();
                let mut slot = lock(client);
                slot.take_if(|(runtime, _)| *runtime != current);
                Ok(slot.get_or_insert_with(|| (current, service.clone().into_client())).1.clone())
            }
            #[cfg(feature = "kube5")]
            Sender::Supplied(client) => Ok(client.clone()),
        }
    }

    pub(crate) async fn open_connections(&self, count: usize) {
        match &self.sender {
            Sender::Own { service, .. } if count > PROBES => service.open_connections(count - PROBES).await,
            _ => {}
        }
    }

    fn wants_compression(&self) -> bool {
        match self.compression {
            Compression::Never => false,
            Compression::IfRemote => self.link.seems_remote(),
            Compression::Always => true,
        }
    }

    /// Also returns the server's warnings.
    pub(crate) async fn exchange(&self, request: &Request, masker: &Masker) -> (Result<Reply, Failure>, Vec<String>) {
        let started = Instant::now();
        let (result, warnings) = match self.send(request, self.wants_compression()).await {
            Ok(response) => {
                let warnings = response.headers().get_all(WARNING).iter();
                let warnings =
                    warnings.map(|header| sanitize(request, &response, masker, &warning_text(header))).collect();
                (self.read(request, response, masker).await, warnings)
            }
            Err(failure) => (Err(failure), Vec::new()),
        };
        let outcome = result.as_ref().map(|reply| reply.status).map_err(|failure| &failure.reason);
        tracing::debug!(?outcome, elapsed = ?started.elapsed(), "{} {}", request.method, request.path_and_query());
        if result.is_ok() {
            lock(&self.timeouts).remove(&request.path);
        }
        (result, warnings)
    }

    /// Returns once the reply has begun.
    pub(crate) async fn send(&self, request: &Request, compressed: bool) -> Result<Response<Body>, Failure> {
        let mut outgoing = outgoing(request)?;
        if compressed {
            outgoing.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let client = self.client_for(request).await?;
        let upload = self.link.admit(request.body.len()).await;
        let response = self.unless_silent(request, upload.allowance, client.send(outgoing)).await?.map_err(unsent)?;
        upload.answered();
        if let Some(Ok(date)) = response.headers().get("date").map(|date| DateTimeParser::new().parse_timestamp(date)) {
            *lock(&self.clock_offset) = date.duration_since(Timestamp::now());
        }
        Ok(response)
    }

    /// The time on the server. It is up to a second behind, and never ahead.
    pub(crate) fn server_time(&self) -> Timestamp {
        Timestamp::now().checked_add(*lock(&self.clock_offset)).unwrap_or_else(|_| Timestamp::now())
    }

    pub(crate) async fn read(
        &self,
        request: &Request,
        mut response: Response<Body>,
        masker: &Masker,
    ) -> Result<Reply, Failure> {
        let (status, started) = (response.status(), Instant::now());
        let limit = request.cut_after.min(request.most_bytes);
        let mut collector = Collector::new(response.headers().get(CONTENT_ENCODING));
        while collector.len() <= limit {
            let next = self.unless_silent(request, Duration::ZERO, response.body_mut().frame()).await?;
            let Some(frame) = next.transpose().map_err(|error| broken(&error, false))? else { break };
            self.link.note_download(started.elapsed());
            collector
                .push(frame.data_ref().map_or(&[], |data| data), limit)
                .map_err(|_| Failure::invalid_response())?;
        }
        let body = match collector.len() {
            length if length > request.most_bytes => {
                return Err(Failure::new(Reason::Rejected, "the reply is too large"));
            }
            length if length > request.cut_after => collector.cut(),
            _ => collector.finish().map_err(|_| Failure::invalid_response())?,
        };
        if status.is_success() {
            return Ok(Reply { status, body });
        }
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let failure = classify(request, status, retry_after.map(Duration::from_secs), &body);
        Err(Failure { message: sanitize(request, &response, masker, &failure.message), ..failure })
    }

    /// Fails when `step` takes too long. Time for uploads, and time in which downloads fill the link, is not silence.
    async fn unless_silent<T>(
        &self,
        request: &Request,
        allowance: Duration,
        step: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let earlier = lock(&self.timeouts).get(&request.path).copied().unwrap_or(0);
        let limit = (SILENCE * 2u32.pow(earlier.min(4)) + allowance).min(LONGEST_SILENCE);
        let mut step = pin!(step);
        let mut waited = Duration::ZERO;
        while waited.is_zero() || waited < SERVER_TIMEOUT && self.link.was_busy_within(SILENCE) {
            let period = if waited.is_zero() { limit } else { SILENCE };
            if let Ok(done) = timeout(period, &mut step).await {
                return Ok(done);
            }
            waited += period;
        }
        lock(&self.timeouts).insert(request.path.clone(), earlier + 1);
        Err(Failure::new(Reason::Silent, format!("the server was silent for {}s", waited.as_secs()))
            .remedy("check the health of the API server and etcd"))
    }
}

/// Redacted first, and only then put on one line and cut, so that no value survives in part.
fn sanitize(request: &Request, response: &Response<Body>, masker: &Masker, message: &str) -> String {
    let credential = response.extensions().get().and_then(|Presented(value)| value.to_str().ok()?.split(' ').nth(1));
    let suspects: Vec<_> = request.secrets.0.iter().cloned().chain(credential.map(Vec::from)).collect();
    let message = masker.mask_with(message, &suspects).replace('\n', " ");
    match message.char_indices().nth(LONGEST_MESSAGE) {
        Some((end, _)) => format!("{}...", &message[..end]),
        None => message,
    }
}

fn outgoing(request: &Request) -> Result<http::Request<Body>, Failure> {
    if let Some(defect) = &request.defect {
        return Err(Failure::new(Reason::Rejected, &**defect));
    }
    let mut outgoing = http::Request::new(Body::from(request.body.clone()));
    *outgoing.method_mut() = request.method.clone();
    *outgoing.uri_mut() = request
        .path_and_query()
        .try_into()
        .map_err(|_| Failure::new(Reason::Rejected, "a name is too long for a URL"))?;
    outgoing.headers_mut().insert(ACCEPT, HeaderValue::from_static(request.accept));
    outgoing.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(request.content_type));
    if request.anonymous {
        outgoing.extensions_mut().insert(Anonymous);
    }
    Ok(outgoing)
}

/// Why `kube::Client::send` gave no reply.
fn unsent(error: kube::Error) -> Failure {
    match &error {
        kube::Error::Service(cause) => match cause.downcast_ref() {
            Some(NoCredentials(failure)) => failure.clone(),
            None => broken(&error, cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)),
        },
        // kube's message may quote the output of a credential plugin.
        kube::Error::Auth(_) => Failure::new(Reason::Unauthorized, "the supplied client could not get its credentials"),
        _ => broken(&error, false),
    }
}

/// The text of `299 - "text with \"escapes\""`.
fn warning_text(header: &HeaderValue) -> String {
    let text = String::from_utf8_lossy(header.as_bytes());
    let quoted = text.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"')).map_or(&*text, |(inner, _)| inner);
    quoted.split("\\\\").map(|part| part.replace("\\\"", "\"")).collect::<Vec<_>>().join("\\")
}

pub(crate) fn broken(error: &(dyn StdError + 'static), connecting: bool) -> Failure {
    let mut root = error;
    // An io::Error hides what it wraps from `source`.
    while let Some(inner) =
        root.downcast_ref::<std::io::Error>().and_then(|io| Some(io.get_ref()? as _)).or(root.source())
    {
        root = inner;
    }
    let text = root.to_string();
    let cause = text.split(" (os error").next().unwrap_or_default().to_lowercase();
    match root.downcast_ref::<rustls::Error>() {
        Some(error) => super::connect::tls_failure(error),
        None if connecting => {
            Failure::new(Reason::Unreachable, cause).remedy("check the address, and that the server is running")
        }
        None => Failure::new(Reason::Transient, format!("the connection broke: {cause}")),
    }
}
