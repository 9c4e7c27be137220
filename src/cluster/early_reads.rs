//! Reads of large CRDs that start while the input is still being parsed.
//!
//! The server takes longer to serve such a CRD than we take to parse it, so on a re-run the two go side by side. Each
//! read is one that the apply would send anyway. A read that fails is dropped, and the apply sends its own.

use std::collections::HashMap;
use std::sync::Mutex;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::handle::Cluster;
use crate::client::Resource;
use crate::id::ObjectId;
use crate::ssa::Live;
use crate::sync::lock;

/// Bounds the memory that the replies take until their turn.
const MOST_READS: usize = 16;

pub(crate) struct EarlyRead {
    pub sent_at: Instant,
    /// None when the object does not exist.
    pub live: Option<Live>,
}

#[derive(Default)]
pub(crate) struct EarlyReads(Mutex<HashMap<ObjectId, JoinHandle<Option<EarlyRead>>>>);

impl EarlyReads {
    /// Waits for the read of this object, if one was started. It is given out only once.
    pub(crate) async fn take(&self, id: &ObjectId) -> Option<EarlyRead> {
        let task = lock(&self.0).remove(id)?;
        task.await.ok()?
    }
}

impl Drop for EarlyReads {
    fn drop(&mut self) {
        lock(&self.0).values().for_each(JoinHandle::abort);
    }
}

impl Cluster {
    /// Each read is a task, which first waits for the server.
    pub(crate) fn start_early_reads(&self, crd_names: &[&str]) {
        let resource = Resource::of::<CustomResourceDefinition>();
        let mut tasks = lock(&self.early_reads.0);
        for name in crd_names.iter().take(MOST_READS) {
            let id = resource.kind.named(None, name);
            // A task that held the reads would keep itself from being aborted.
            let mut cluster = self.clone();
            cluster.early_reads = Default::default();
            tasks.entry(id).or_insert_with_key(|id| tokio::spawn(cluster.read_early(resource.clone(), id.clone())));
        }
    }

    /// The reads that were started so far, for one apply.
    pub(crate) fn take_early_reads(&self) -> EarlyReads {
        EarlyReads(Mutex::new(std::mem::take(&mut lock(&self.early_reads.0))))
    }

    async fn read_early(self, resource: Resource, id: ObjectId) -> Option<EarlyRead> {
        self.ready().await.ok()?;
        let sent_at = Instant::now();
        Some(EarlyRead { sent_at, live: self.get_live(&resource, &id).await.ok()? })
    }
}
