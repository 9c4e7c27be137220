//! Connections that are opened ahead of the requests that will use them.
//!
//! Each request in flight has a connection of its own, and on a long link the handshakes cost as much as the reads.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use http::Uri;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tower::{BoxError, Service, ServiceExt};

use super::service::Connector;
use crate::sync::lock;

/// A server that shakes hands sooner is near, and spare connections would only cost its time and ours.
const NEAR: Duration = Duration::from_millis(20);
/// The server or a load balancer may have closed an older connection that was never used.
const FRESH_FOR: Duration = Duration::from_secs(3);

type Stream = <Connector as Service<Uri>>::Response;
type Spare = (Instant, JoinHandle<Option<Stream>>);

#[derive(Clone)]
pub(super) struct Spares {
    connector: Connector,
    opened: Arc<Mutex<Vec<Spare>>>,
}

impl Spares {
    pub(super) fn new(connector: Connector) -> Self {
        Self { connector, opened: Arc::default() }
    }

    fn dial(&self, server: Uri) -> BoxFuture<'static, Result<Stream, BoxError>> {
        self.connector.clone().oneshot(server).boxed()
    }

    /// One handshake shows whether the others are worth starting now.
    pub(super) async fn open(&self, server: &Uri, count: usize) {
        let spare =
            |dial: BoxFuture<'static, Result<Stream, BoxError>>| (Instant::now(), tokio::spawn(dial.map(Result::ok)));
        let mut first = self.dial(server.clone());
        match timeout(NEAR, &mut first).await {
            Ok(opened) => first = ready(opened).boxed(),
            Err(_) => lock(&self.opened).extend((1..count).map(|_| spare(self.dial(server.clone())))),
        }
        lock(&self.opened).push(spare(first));
    }
}

impl Service<Uri> for Spares {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let (anew, mut opened) = (self.dial(server), lock(&self.opened));
        opened.retain(|(since, _)| since.elapsed() < FRESH_FOR);
        let spare = opened.pop();
        async move {
            if let Some((_, spare)) = spare
                && let Ok(Some(stream)) = spare.await
            {
                return Ok(stream);
            }
            anew.await
        }
        .boxed()
    }
}
