//! What a run remembers of one object from round to round, and from one wait to the next.
//!
//! A rule sees an object at one instant. Its [`History`] adds what only time can tell: that it has stayed ready, that it
//! restarted, or that its failure was there before the run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::digest::{hash, hash_template, template_hash};
use super::rules::passed_deadline;
use super::status::Status;
use crate::json::Json;
use crate::report::Health;
use crate::ssa::Live;

/// How long a workload must stay ready after a restart. A container without a probe is ready between its crashes.
const HOLD_AFTER_RESTART: Duration = Duration::from_secs(10);
/// The kubelet tries a container that could not start again within about this time.
const KUBELET_RETRY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum ReadinessSoFar {
    #[default]
    AlwaysReady,
    WasUnready,
    Restarted,
}

#[derive(Default)]
pub(super) struct History {
    /// When the cluster was last seen without a ready node.
    pub lacked_node: Option<Instant>,
    ready_since: Option<Instant>,
    record: ReadinessSoFar,
    /// The restarts of each pod's containers, by the pod's UID.
    restarts: HashMap<String, i64>,
    template: Option<u64>,
    /// When the Deployment was first seen, and the condition by which its progress deadline had passed by then.
    first_seen: Option<(Instant, Option<Value>)>,
}

impl History {
    pub(super) fn has_restarted(&self) -> bool {
        self.record == ReadinessSoFar::Restarted
    }

    pub(super) fn is_template_replaced(&mut self, written: &Written, live: &Value) -> bool {
        let current = template_hash(live);
        if live["metadata"]["generation"].count() <= written.generation {
            self.template = current;
        }
        self.template.or(written.template).is_some_and(|ours| Some(ours) != current)
    }

    /// A progress deadline that had passed before the run says nothing about what the run has mended. The controller
    /// does not start that deadline again, so this does.
    pub(super) fn excuse_old_deadline(&mut self, status: Status, live: &Value) -> Status {
        let passed = passed_deadline(live);
        let (since, old) = self.first_seen.get_or_insert_with(|| (Instant::now(), passed.cloned()));
        let deadline = Duration::from_secs(live["spec"]["progressDeadlineSeconds"].as_u64().unwrap_or_default());
        let is_old = passed.is_some() && passed == old.as_ref() && live["spec"]["paused"] != true;
        if status.health == Health::Failed && is_old && since.elapsed() < deadline.max(KUBELET_RETRY) {
            return Health::Progressing.because(format!("since before this run, {}", status.detail));
        }
        status
    }

    /// Turns ready into progressing until the workload has been ready for long enough.
    /// `pods` is not called for a workload that passes when first seen, so that a re-run reads no pods.
    pub(super) fn hold(
        &mut self,
        status: Status,
        ready_for: Duration,
        pods: impl FnOnce() -> Vec<Arc<Value>>,
    ) -> Status {
        if !status.health.passes() {
            self.record = self.record.max(ReadinessSoFar::WasUnready);
        }
        if self.record != ReadinessSoFar::AlwaysReady || !ready_for.is_zero() {
            pods().iter().filter(|pod| !pod.is_terminating()).for_each(|pod| self.note_restarts(pod));
        }
        if status.health != Health::Ready {
            self.ready_since = None;
            return status;
        }
        let (needed, why) = match self.record {
            ReadinessSoFar::Restarted => (ready_for.max(HOLD_AFTER_RESTART), " after a restart"),
            _ => (ready_for, ""),
        };
        if self.ready_since.get_or_insert_with(Instant::now).elapsed() >= needed {
            return status;
        }
        Health::Progressing.because(format!("{}; it must stay ready for {needed:?}{why}", status.detail))
    }

    /// Init containers do not count, since failing until a dependency is up is how many of them wait.
    fn note_restarts(&mut self, pod: &Value) {
        let containers = pod["status"]["containerStatuses"].items();
        let restarts =
            containers.iter().map(|container| container["restartCount"].count()).fold(0, i64::saturating_add);
        if self.restarts.insert(pod.uid().to_owned(), restarts).is_some_and(|before| restarts > before) {
            (self.record, self.ready_since) = (ReadinessSoFar::Restarted, None);
        }
        if containers.iter().any(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff") {
            self.record = ReadinessSoFar::Restarted;
        }
    }
}

/// An object as this run left it, against which a wait measures what it reads later.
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

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::advance;

    use super::*;

    fn judge(history: &mut History, health: Health, ready_for: u64, restarts: i64) -> Health {
        let pod = json!({ "status": { "containerStatuses": [{ "restartCount": restarts }] } });
        history.hold(health.because(""), Duration::from_secs(ready_for), || vec![Arc::new(pod)]).health
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_to_stay_ready_starts_again_after_a_lapse() {
        let history = &mut History::default();
        assert_eq!(judge(history, Health::Ready, 5, 0), Health::Progressing);
        advance(Duration::from_secs(4)).await;
        judge(history, Health::Progressing, 5, 0);
        advance(Duration::from_secs(4)).await;
        assert_eq!(judge(history, Health::Ready, 5, 0), Health::Progressing);
        advance(Duration::from_secs(5)).await;
        assert_eq!(judge(history, Health::Ready, 5, 0), Health::Ready);
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_that_had_passed_before_the_run_starts_again_once() {
        let passed_at = |time: &str| {
            let condition =
                json!({ "type": "Progressing", "reason": "ProgressDeadlineExceeded", "lastUpdateTime": time });
            json!({ "spec": { "progressDeadlineSeconds": 60 }, "status": { "conditions": [condition] } })
        };
        let mut history = History::default();
        let mut health = |time| history.excuse_old_deadline(Health::Failed.because(""), &passed_at(time)).health;
        assert_eq!([health("old"), health("new")], [Health::Progressing, Health::Failed]);
        advance(Duration::from_secs(60)).await;
        assert_eq!(health("old"), Health::Failed);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_restart_during_the_wait_holds_a_workload_back() {
        let history = &mut History::default();
        judge(history, Health::Progressing, 0, 7);
        assert_eq!(judge(history, Health::Ready, 0, 7), Health::Ready);
        assert_eq!(judge(history, Health::Ready, 0, 8), Health::Progressing);
        advance(HOLD_AFTER_RESTART).await;
        assert_eq!(judge(history, Health::Ready, 0, 8), Health::Ready);
    }
}
