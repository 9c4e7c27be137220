//! Opens one watch, and reads its stream of events. The reflector decides when to open the next.

use std::io;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::handle::Cluster;
use crate::client::transport::broken;
use crate::client::{Detail, Failure, Reason, Request, Resource, Selection};

/// The server ends each watch after this long, so that a dead connection can be told from a quiet one.
const LIFETIME: Duration = Duration::from_secs(25);
/// A watch that is quiet for longer than its lifetime has lost its connection.
const LONGEST_QUIET: Duration = Duration::from_secs(LIFETIME.as_secs() + 5);
const LONGEST_LINE: usize = 64 << 20;

pub(crate) type WatchEvent = kube::core::WatchEvent<Value>;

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
