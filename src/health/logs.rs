//! Fetches the ends of containers' logs while a wait lasts, since no request can be made after its deadline.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, timeout};

use super::cache::Cache;
use crate::client::{Reason, Request, Resource};
use crate::cluster::Cluster;
use crate::id::ObjectId;
use crate::sync::lock;

/// How old a copy may be before it is fetched again. Each fetch goes through the server to a kubelet.
const REFRESH: Duration = Duration::from_secs(3);
/// The server may take half a minute to find a kubelet unreachable, and `status` would wait for that.
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_BYTES: usize = 256 << 10;

/// One run of one container.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LogSource {
    pub pod: ObjectId,
    pub container: String,
    /// The run before the current one is wanted.
    pub previous: bool,
    pub restarts: i64,
}

/// A log's text, or why it cannot be read.
type Fetched = Result<String, String>;

#[derive(Default)]
struct Slot {
    asked_at: Option<Instant>,
    fetched: Option<Fetched>,
}

#[derive(Default)]
pub(super) struct Logs {
    slots: Arc<Mutex<HashMap<LogSource, Slot>>>,
}

impl Logs {
    /// None until the first fetch has ended, which the cache then signals as a change.
    pub(super) fn tail(&self, cache: &Cache, source: &LogSource, lines: usize) -> Option<Fetched> {
        let mut slots = lock(&self.slots);
        let slot = slots.entry(source.clone()).or_default();
        if slot.asked_at.is_none_or(|at| slot.fetched.is_some() && at.elapsed() >= REFRESH) {
            slot.asked_at = Some(Instant::now());
            let (cluster, source, slots, changed) =
                (cache.cluster.clone(), source.clone(), self.slots.clone(), cache.changed.clone());
            cache.spawn(async move {
                let Some(fetched) = fetch(&cluster, &source, lines).await else { return };
                let mut slots = lock(&slots);
                let kept = &mut slots.entry(source).or_default().fetched;
                if fetched.is_ok() || !matches!(kept, Some(Ok(_))) {
                    *kept = Some(fetched);
                }
                changed.send_replace(());
            });
        }
        slot.fetched.clone()
    }
}

/// None when the run has stopped.
async fn fetch(cluster: &Cluster, source: &LogSource, lines: usize) -> Option<Fetched> {
    let request = Request::get(format!("{}/log", Resource::of::<Pod>().object_path(&source.pod)))
        .with("container", &source.container)
        .with("previous", if source.previous { "true" } else { "" })
        .with("tailLines", &lines.to_string())
        .with("limitBytes", &MOST_BYTES.to_string())
        .reading_at_most(2 * MOST_BYTES);
    Some(match timeout(PATIENCE, cluster.send(request)).await {
        Ok(Ok(reply)) if reply.body.len() < MOST_BYTES => Ok(String::from_utf8_lossy(&reply.body).into_owned()),
        Ok(Ok(reply)) => {
            // The limit may have cut a secret in two, and half a secret would not be masked.
            let text = String::from_utf8_lossy(&reply.body);
            Ok(format!("{}\n(the rest is too long to show)", text.rsplit_once('\n').unwrap_or_default().0))
        }
        Ok(Err(failure)) if matches!(failure.reason, Reason::Stopped(_)) => return None,
        Ok(Err(failure)) => Err(failure.message),
        Err(_) => Err("the kubelet did not answer".to_owned()),
    })
}
