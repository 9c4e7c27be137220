//! An object as this run left it, against which a wait measures what it reads later.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::digest::{hash, hash_template};
use crate::json::Json;
use crate::ssa::Live;

#[derive(Clone, Debug)]
pub(crate) struct Written {
    pub uid: String,
    /// A copy that is older than this says nothing about the write.
    pub resource_version: String,
    /// When anyone last changed more than its status, by the server's clock, as far as that is known.
    pub modified: Option<Timestamp>,
    pub(super) generation: i64,
    pub(super) replicas: Option<i64>,
    /// The hash of its pod template.
    pub(super) template: Option<u64>,
    /// The hash of its status, which its controller wrote before it saw this version.
    pub(super) status: Option<u64>,
    pub(super) at: Instant,
}

impl Written {
    pub(crate) fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            uid: object.uid().to_owned(),
            resource_version: metadata["resourceVersion"].text().to_owned(),
            modified: metadata["creationTimestamp"].text().parse().ok(),
            generation: metadata["generation"].count(),
            replicas: object["spec"]["replicas"].as_i64(),
            template: hash_template(object),
            status: hash(&object["status"]),
            at: Instant::now(),
        }
    }

    /// Adds the times at which the field managers had changed the object when it was read.
    pub(crate) fn after_changes_in(self, live: Option<&Live>) -> Self {
        let times = live.into_iter().flat_map(Live::main_entries).filter_map(|entry| Some(entry.time.as_ref()?.0));
        Self { modified: times.chain(self.modified).max(), ..self }
    }
}
