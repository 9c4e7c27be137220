//! The API server as Helm sees it during one render: a read-only proxy on loopback.
//!
//! It answers discovery from the chart's [`Apis`], and passes each `lookup` on through the run's own connection. So
//! Helm needs no credential, and sees what the run's user may see, however that user connects. Other users of the
//! machine can reach the port too, so every path starts with a random key, which only Helm's kubeconfig holds.
//!
//! Helm is never shown the real history. An empty revision before the one that is wanted makes it render that one,
//! whatever is pending, and whatever kinds the stored revisions have.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Mutex;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::apis::{AGGREGATED, Apis, Served};
use super::lookups::{self, Found};
use crate::checksum::sha256;
use crate::client::{Failure, Reason};
use crate::sync::lock;

/// What a chart asked of the cluster during one render.
#[derive(Default)]
pub(super) struct Asked {
    pub found: Found,
    /// Why a lookup could not be done.
    pub failure: Option<Failure>,
    /// Helm reads the discovery document of one group version before each lookup, and at no other time.
    is_looking_up: bool,
}

pub(super) struct Proxy<'a> {
    served: &'a Served<'a>,
    apis: &'a Apis,
    /// The Secrets of the release.
    history: &'a [Value],
    /// Helm also reads each object that it has rendered. A chart without lookups spares the server those requests.
    passes_reads_on: bool,
    listener: TcpListener,
    key: String,
    asked: Mutex<Asked>,
}

impl<'a> Proxy<'a> {
    pub(super) async fn listen(
        served: &'a Served<'a>,
        apis: &'a Apis,
        history: &'a [Value],
        passes_reads_on: bool,
    ) -> io::Result<Self> {
        let mut random = [0; 32];
        SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("the system gives no random bytes"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        Ok(Self { served, apis, history, passes_reads_on, listener, key: sha256(&random), asked: Mutex::default() })
    }

    pub(super) fn kubeconfig(&self) -> io::Result<String> {
        let server = format!("http://{}/{}", self.listener.local_addr()?, self.key);
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "run",
            "clusters": [{ "name": "run", "cluster": { "server": server } }],
            "contexts": [{ "name": "run", "context": { "cluster": "run" } }],
        });
        Ok(config.to_string())
    }

    /// Serves until it is dropped, or no connection can be accepted.
    pub(super) async fn serve(&self) -> io::Error {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => connections.push(self.serve_connection(stream)),
                    Err(error) => return error,
                },
                Some(()) = connections.next() => {}
            }
        }
    }

    pub(super) fn asked(&self) -> Asked {
        std::mem::take(&mut lock(&self.asked))
    }

    fn serve_connection(&self, stream: TcpStream) -> BoxFuture<'_, ()> {
        let _ = stream.set_nodelay(true);
        let service = service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let (method, uri) = (request.method().clone(), request.uri().clone());
            async move { Ok::<_, Infallible>(response(self.answer(method, uri).await)) }.boxed()
        });
        // Helm reports a connection that breaks.
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).map(drop).boxed()
    }

    async fn answer(&self, method: Method, uri: Uri) -> Result<Value, StatusCode> {
        let (key, path) = uri.path()[1..].split_at(uri.path()[1..].find('/').ok_or(StatusCode::NOT_FOUND)?);
        // Checksums are compared, so that the time taken says nothing of the key.
        if method != Method::GET || sha256(key.as_bytes()) != sha256(self.key.as_bytes()) {
            return Err(StatusCode::NOT_FOUND);
        }
        if uri.query().is_some_and(|query| query.contains("labelSelector=")) {
            if lock(&self.asked).is_looking_up {
                return Err(self.refuse(Failure::new(Reason::Rejected, "a lookup by labels is not supported")));
            }
            return Ok(json!({ "apiVersion": "v1", "kind": "SecretList", "items": self.history }));
        }
        if let Some(document) = self.apis.document(path) {
            let document = document.map_err(|failure| self.refuse(failure))?;
            lock(&self.asked).is_looking_up = document["kind"] == "APIResourceList";
            return Ok(document);
        }
        let is_lookup = std::mem::take(&mut lock(&self.asked).is_looking_up);
        // Even a read that does not look like a lookup gets a true answer, in case a later Helm asks in another way.
        if !self.passes_reads_on {
            return Err(StatusCode::NOT_FOUND);
        }
        match lookups::read(self.served, path, is_lookup).await {
            Ok((answer, digest)) => {
                lock(&self.asked).found.extend(is_lookup.then(|| (path.to_owned(), digest)));
                answer.ok_or(StatusCode::NOT_FOUND)
            }
            Err(failure) => Err(if is_lookup { self.refuse(failure) } else { StatusCode::NOT_FOUND }),
        }
    }

    fn refuse(&self, failure: Failure) -> StatusCode {
        lock(&self.asked).failure.get_or_insert(failure);
        StatusCode::FORBIDDEN
    }
}

fn response(answer: Result<Value, StatusCode>) -> Response<Full<Bytes>> {
    let code = answer.as_ref().err().copied().unwrap_or_default();
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status =
        json!({ "apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "code": code.as_u16() });
    let body = answer.unwrap_or(status);
    let content_type = if body["kind"] == "APIGroupDiscoveryList" { AGGREGATED } else { "application/json" };
    let mut response = Response::new(Full::new(body.to_string().into()));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
