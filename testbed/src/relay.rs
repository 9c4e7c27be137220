//! Stands between a client and real API servers, to count requests and to break them.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use crate::api::Api;
use crate::http::{Body, Server, reply};

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// The path and the query.
    pub path: String,
    /// It asks for metadata only.
    pub is_for_metadata: bool,
    /// What the server answered, if it has.
    pub status: Option<u16>,
}

impl Seen {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }
}

#[derive(Clone)]
pub enum Action {
    Pass,
    /// The request goes to another server.
    PassTo(Api),
    /// The connection is reset before the server sees the request.
    ResetBefore,
    /// The server carries the request out, and the connection is reset before the reply.
    ResetAfter,
    /// The connection breaks in the middle of the reply; for a watch, after a moment.
    CutShort,
    /// The reply stops in the middle, for ever.
    Stall,
    /// The client gets this status and body, and the server never sees the request.
    Answer(u16, String),
}

pub struct Relay {
    /// Plain HTTP, which clients allow on loopback.
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    _server: Server,
}

impl Relay {
    /// `decide` may block, which holds the request back.
    pub fn start(api: &Api, decide: impl Fn(&Seen) -> Action + Send + Sync + 'static) -> Self {
        let (api, decide, seen) = (api.clone(), Arc::new(decide), Arc::<Mutex<Vec<Seen>>>::default());
        let log = seen.clone();
        let server = Server::streaming(0, None, move |request| {
            let (api, decide, log) = (api.clone(), decide.clone(), log.clone());
            async move {
                let accept = request.headers().get("accept").and_then(|value| value.to_str().ok());
                let is_for_metadata = accept.is_some_and(|types| types.contains("PartialObjectMetadata"));
                let (method, path) = (request.method().to_string(), request.uri().to_string());
                let entry = Seen { method, path, is_for_metadata, status: None };
                let index = {
                    let mut log = log.lock().unwrap();
                    log.push(entry.clone());
                    log.len() - 1
                };
                let is_watch = entry.is_watch();
                let action = tokio::task::spawn_blocking(move || decide(&entry)).await?;
                let response = act(action, &api, request, is_watch).await?;
                log.lock().unwrap()[index].status = Some(response.status().as_u16());
                Ok(response)
            }
        });
        Self { url: format!("http://127.0.0.1:{}", server.port), seen, _server: server }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

async fn act(action: Action, api: &Api, request: Request<Bytes>, is_watch: bool) -> io::Result<Response<Body>> {
    let reset = || io::Error::from(io::ErrorKind::ConnectionReset);
    let response = match &action {
        Action::ResetBefore => return Err(reset()),
        Action::Answer(status, body) => return Ok(reply(*status, body.clone().into())),
        Action::PassTo(other) => other.forward(request).await?,
        _ => api.forward(request).await?,
    };
    let (head, body) = response.into_parts();
    let body = match action {
        Action::ResetAfter => return Err(reset()),
        Action::CutShort | Action::Stall => {
            let whole = if is_watch {
                Bytes::from("{\"type\":")
            } else {
                body.collect().await.map_err(io::Error::other)?.to_bytes()
            };
            let end = async move {
                if matches!(action, Action::Stall) {
                    pending().await
                } else {
                    tokio::time::sleep(Duration::from_millis(5)).await
                }
                Err(reset())
            };
            StreamBody::new(stream::iter([Ok(Frame::data(whole.slice(..whole.len() / 2)))]).chain(stream::once(end)))
                .boxed_unsync()
        }
        _ => body.map_err(io::Error::other).boxed_unsync(),
    };
    Ok(Response::from_parts(head, body))
}
