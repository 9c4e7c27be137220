//! Reads a watch's stream of changes.

use std::io;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::core::WatchEvent;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::handle::Cluster;
use crate::client::transport::broken;
use crate::client::{Detail, Failure, Reason, Request, Resource, Selection};
use crate::json::Json;

/// The server ends each watch after this long, so that a dead connection can be told from a quiet one.
const LIFETIME: Duration = Duration::from_secs(25);
/// A watch that is quiet for longer than its lifetime has lost its connection.
const LONGEST_QUIET: Duration = Duration::from_secs(LIFETIME.as_secs() + 5);
const LONGEST_LINE: usize = 64 << 20;

pub(crate) enum Change {
    Present(Value),
    /// With its last state.
    Deleted(Value),
}

impl Cluster {
    /// A permit for one open watch.
    pub(crate) fn watch_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.shared().watches.clone().try_acquire_owned().ok()
    }

    /// Passes on the changes after `version`, and keeps that current, until the server ends the watch.
    /// With metadata only, the objects' kind is PartialObjectMetadata.
    pub(crate) async fn watch_as(
        &self,
        detail: Detail,
        resource: &Resource,
        selection: &Selection,
        version: &mut String,
        mut each: impl FnMut(Change),
    ) -> Result<(), Failure> {
        let request = Request::watch(resource, selection, version, LIFETIME.as_secs() as u32);
        let request = if detail == Detail::Metadata { request.metadata_only() } else { request };
        tracing::debug!("{} {}", request.method, request.path_and_query());
        let opened = self.shared().transport.open(&request).await?;
        if !opened.response.status().is_success() {
            return self.shared().transport.read(&request, opened).await.map(drop);
        }
        let bytes = StreamReader::new(opened.response.into_body().into_data_stream().map_err(io::Error::other));
        let mut lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(LONGEST_LINE));
        let mut buffered = 0;
        loop {
            match timeout(LONGEST_QUIET, lines.next()).await {
                Ok(Some(Ok(line))) => parse(line.as_bytes(), version)?.into_iter().for_each(&mut each),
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

fn parse(line: &[u8], version: &mut String) -> Result<Option<Change>, Failure> {
    let (object, change): (_, fn(Value) -> Change) = match serde_json::from_slice::<WatchEvent<Value>>(line) {
        Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => (object, Change::Present),
        Ok(WatchEvent::Deleted(object)) => (object, Change::Deleted),
        Ok(WatchEvent::Bookmark(bookmark)) => {
            *version = bookmark.metadata.resource_version;
            return Ok(None);
        }
        // Usually 410 Gone. Whatever it is, a new list mends it.
        Ok(WatchEvent::Error(_)) => return Err(Failure::new(Reason::Expired, "the server ended a watch")),
        Err(_) => return Err(Failure::invalid_response()),
    };
    *version = object["metadata"]["resourceVersion"].text().to_owned();
    Ok(Some(change(object)))
}
