//! Finds the status of one awaited object.
//!
//! A [`Subject`] is an object, the state in which it is wanted, and what this run wrote to it. Its check goes from the
//! outside in: whether the cache can be believed yet, whether the object is there, what its rule says, whether that
//! is about the spec that was sent, and, if it is not ready, why.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::cache::{Cache, View};
use super::digest::{self, Projection};
use super::explain::{explain, pods_of};
use super::facts::ClusterFacts;
use super::history::Written;
use super::quote::without_env;
use super::reflector::{Snapshot, WatchError};
use super::rules;
use super::status::{ObjectStatus, Status};
use crate::client::Resource;
use crate::error::Problem;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{self, CRD, JOB, NAMESPACE, SERVICE};
use crate::manifest::readiness::{Condition, Until};
use crate::manifest::{Manifest, Role};
use crate::report::{Health, Outcome};
use crate::sync::lock;

/// How long a controller that does not say which spec it has seen gets to react to an edit. It may have nothing to add.
const REACTION: Duration = Duration::from_secs(5);
/// A Job's last event may be recorded a little after the Job has gone.
const LAST_EVENT: Duration = Duration::from_secs(2);

/// An object, and the state in which it is wanted.
pub(crate) struct Subject {
    pub(super) id: ObjectId,
    pub(super) resource: Arc<Resource>,
    manifest: Option<Arc<Manifest>>,
    written: Option<Written>,
    /// When this run last changed the object.
    changed_at: Option<Instant>,
    until: Until,
    since: Instant,
}

impl Subject {
    pub(crate) fn of(id: ObjectId, resource: Arc<Resource>, manifest: Option<&Arc<Manifest>>) -> Self {
        let until = match manifest.map(|manifest| &manifest.directives.readiness) {
            _ if manifest.is_some_and(|manifest| manifest.role() == Role::Absent) => Until::Deleted,
            Some(readiness) if readiness.skip_wait => Until::Exists,
            Some(readiness) => readiness.ready_when.as_deref().cloned().unwrap_or(Until::Ready),
            None => Until::Ready,
        };
        let subject = Self {
            id,
            resource,
            manifest: manifest.cloned(),
            written: None,
            changed_at: None,
            until,
            since: Instant::now(),
        };
        // Such a Pod has not finished while it is merely ready.
        let must_complete = subject.id.is(kinds::POD) && manifest.is_some_and(|own| own.directives.must_complete);
        if must_complete && subject.until == Until::Ready {
            subject.until(Until::Phase("Succeeded".into()))
        } else {
            subject
        }
    }

    pub(crate) fn written_as(self, written: Written) -> Self {
        if written.uid.is_empty() { self } else { Self { written: Some(written), ..self } }
    }

    /// Notes how this run's apply left the object.
    pub(crate) fn applied(self, written: Written, outcome: Outcome) -> Self {
        Self { changed_at: (outcome != Outcome::Unchanged).then_some(written.at), ..self.written_as(written) }
    }

    pub(crate) fn until(self, until: Until) -> Self {
        Self { until, ..self }
    }

    /// Another object of the same kind, awaited alike.
    pub(super) fn sibling(&self, id: ObjectId) -> Self {
        Self { since: self.since, ..Self::of(id, self.resource.clone(), None).until(self.until.clone()) }
    }

    /// Whether having applied the object leaves anything to wait for. A CRD is awaited when it is applied.
    pub(crate) fn needs_watching(&self) -> bool {
        match (&self.until, self.id.kind.pair()) {
            (Until::Exists, _) => false,
            _ if self.failed_when().is_some() => true,
            (Until::Ready, NAMESPACE | CRD) => false,
            (Until::Ready, SERVICE) => {
                self.manifest.as_ref().is_none_or(|manifest| manifest.body()["spec"]["type"] == "LoadBalancer")
            }
            (Until::Ready, _) => rules::has_rule(&self.id.kind),
            _ => true,
        }
    }

    /// Has the cache read the object ahead of the wait for it.
    pub(crate) fn follow(&self, cache: &Cache) {
        if self.needs_watching() {
            cache.follow(&self.resource, &self.id, self.projection());
        }
    }

    /// Whether this run's write was all that the object needed.
    pub(super) fn is_done_when_applied(&self) -> bool {
        self.written.is_some() && !self.needs_watching()
    }

    pub(super) fn was_written_before(&self, time: Instant) -> bool {
        self.written.as_ref().is_some_and(|written| written.at <= time)
    }

    pub(super) fn is_exempt(&self) -> bool {
        self.until == Until::Exists && self.manifest.is_some()
    }

    fn failed_when(&self) -> Option<&Until> {
        if self.is_exempt() { None } else { self.manifest.as_ref()?.directives.readiness.failed_when.as_deref() }
    }

    /// How much of the object must be read. Metadata spares the memory that others' Secrets in the same list would take.
    pub(super) fn projection(&self) -> Projection {
        match (&self.until, self.failed_when()) {
            (Until::JsonPath(_), _) | (_, Some(Until::JsonPath(_))) => Projection::Whole,
            // A namespace's spec and status say what holds up its deletion, and a Job's status how it ended.
            _ if self.id.is(NAMESPACE) || self.id.is(JOB) => Projection::Digest,
            (Until::Exists | Until::Deleted, _) => Projection::Metadata,
            (Until::Ready, None) if !rules::has_rule(&self.id.kind) => Projection::Metadata,
            _ => Projection::Digest,
        }
    }

    pub(super) fn check(&self, view: &View<'_>) -> ObjectStatus {
        let snapshot = view.object(&self.resource, &self.id, self.projection());
        let live = snapshot.items.iter().find(|live| self.is_ours(live));
        let mut status = if let Some(status) = unread(view, &snapshot) {
            status
        } else if self.written.as_ref().is_some_and(|written| !snapshot.has_reached(written)) {
            Health::Progressing.because("the write is not seen yet")
        } else if self.until == Until::Deleted && (live.is_none() || !snapshot.departed.is_empty()) {
            // Another object may have taken the name since.
            Health::Ready.because(if self.manifest.is_some() { "absent" } else { "deleted" })
        } else if let Some(live) = live {
            self.check_present(view, live)
        } else {
            self.check_absent(view, &snapshot)
        };
        if let Some(WatchError::Retrying(failure)) = &snapshot.error
            && snapshot.is_synced
            && !status.passes()
        {
            status.detail += &format!("; it cannot be read now: {}", failure.message);
        }
        self.located(status)
    }

    /// A status only if the object that this run applied is known to be deleted.
    pub(super) fn check_deletion(&self, view: &View<'_>) -> Option<ObjectStatus> {
        let snapshot = view.object(&self.resource, &self.id, Projection::Metadata);
        if !snapshot.is_synced {
            return None;
        }
        let detail = match snapshot.items.iter().find(|live| self.is_ours(live)) {
            Some(live) if !live.is_terminating() => return None,
            Some(live) => rules::blockers(live),
            None => "it was deleted after it was applied".to_owned(),
        };
        Some(self.located(Health::Missing.because(detail)))
    }

    /// Whether the object is known not to exist.
    pub(super) fn is_absent(&self, view: &View<'_>) -> bool {
        let snapshot = view.object(&self.resource, &self.id, self.projection());
        snapshot.is_synced && snapshot.items.is_empty()
    }

    fn located(&self, status: Status) -> ObjectStatus {
        status.of(self.id.clone(), self.manifest.as_ref().map(|manifest| manifest.source.clone()))
    }

    /// False for an object that has taken the name of the one that this run wrote.
    fn is_ours(&self, object: &Value) -> bool {
        self.written.as_ref().is_none_or(|written| written.uid == object.uid())
    }

    pub(super) fn check_present(&self, view: &View<'_>, live: &Arc<Value>) -> Status {
        let mut status = self.assess(view, live);
        let is_awaited = !matches!(self.until, Until::Exists | Until::Deleted);
        let is_custom = !kinds::is_built_in(&self.id.kind.group);
        if is_awaited && is_custom && status.health != Health::Progressing && self.may_predate_the_edit(live) {
            status = Health::Progressing.because(format!("its status is from before this edit: {}", status.detail));
        }
        if self.until == Until::Ready && status.passes() && self.was_scaled_to_zero(live) {
            let cause = "it was scaled to zero, although its manifest asks for replicas";
            match super::facts::has_autoscaler(view, &self.id) {
                Some(true) => {}
                Some(false) => status = Health::Failed.because(cause),
                None => status = Health::Progressing.because(cause),
            }
        }
        if is_awaited && view.cache.follows() && self.is_long_running(live) {
            status = self.with_history(view, live, status);
        }
        // Only a controller's message can hold a Secret's value, and masking would garble counts.
        status.detail =
            if is_custom { view.cache.quoter.quote(&status.detail, live) } else { without_env(&status.detail, live) };
        if is_awaited && !status.passes() {
            status.is_final |= self.written.is_some() && live.is_terminating();
            explain(view, &self.id, live, &mut status);
        }
        status
    }

    /// Whether this run has just edited the object, and nothing in its status shows that its controller has noticed.
    fn may_predate_the_edit(&self, live: &Value) -> bool {
        let (Some(written), Some(changed_at)) = (&self.written, self.changed_at) else { return false };
        changed_at.elapsed() < REACTION
            && written.generation > 1
            && !rules::names_its_generation(live)
            && written.status.is_some_and(|before| digest::hash(&live["status"]) == Some(before))
    }

    /// Zero of zero replicas is no success where the manifest asks for some. It is, where the apply left the count to
    /// someone else.
    fn was_scaled_to_zero(&self, live: &Value) -> bool {
        live["spec"]["replicas"] == 0
            && self.written.as_ref().is_none_or(|written| written.replicas != Some(0))
            && self.manifest.as_ref().is_some_and(|manifest| manifest.body()["spec"]["replicas"].count() > 0)
    }

    /// Whether the object runs pods that are meant to stay up.
    fn is_long_running(&self, live: &Value) -> bool {
        let runs_pods = kinds::pod_template(&self.id.kind).is_some() && rules::has_rule(&self.id.kind);
        runs_pods && !self.id.is(JOB) && !matches!(live["status"]["phase"].text(), "Succeeded" | "Failed")
    }

    /// Holds back a workload that has not been ready for long enough, and warns when its template was replaced.
    fn with_history(&self, view: &View<'_>, live: &Arc<Value>, status: Status) -> Status {
        let mut histories = lock(&view.cache.histories);
        let history = histories.entry(self.id.clone()).or_default();
        if self.written.as_ref().is_some_and(|written| history.is_template_replaced(written, live)) {
            let problem = Problem::new(format!("someone else changed the pod template of {} during the wait", self.id))
                .remedy("the verdict is about their version; see who with kubectl get --show-managed-fields");
            let source = self.manifest.as_ref().map(|manifest| manifest.source.clone());
            view.cache.cluster.run().warn(Problem { source, ..problem });
        }
        let status = if view.cache.facts.has_input { history.excuse_old_deadline(status, live) } else { status };
        history.hold(status, view.options.ready_for, || pods_of(view, &self.id, live))
    }

    /// The time since this run changed the object, or else since its creation.
    fn age(&self, live: &Value) -> Option<Duration> {
        if let Some(changed_at) = self.changed_at {
            return Some(changed_at.elapsed());
        }
        let created: Timestamp = live["metadata"]["creationTimestamp"].text().parse().ok()?;
        // The server's clock may be ahead of ours.
        let age = Duration::try_from(Timestamp::now().duration_since(created)).unwrap_or_default();
        Some(age.max(self.since.elapsed()))
    }

    fn assess(&self, view: &View<'_>, live: &Value) -> Status {
        if let Some(failure) = self.failed_when().and_then(|criterion| rules::declared_failure(live, criterion)) {
            return failure;
        }
        let facts = ClusterFacts { view, id: &self.id, resource: &self.resource, age: self.age(live) };
        let by_rule = || rules::assess(&self.id.kind, live, &facts);
        let is_deleted = self.written.is_some() && live.is_terminating() && !rules::has_ended(live);
        let asked = match &self.until {
            Until::Ready => return by_rule(),
            Until::Exists if self.is_exempt() => return Health::Ready.because("exempt by bootapply/wait"),
            Until::Exists => return Health::Ready.because("exists"),
            Until::Deleted if !live.is_terminating() => return Health::Progressing.because("it still exists"),
            Until::Deleted => return Health::Progressing.because(rules::blockers(live)),
            _ if is_deleted => return Health::Progressing.because(rules::blockers(live)),
            Until::Condition(condition) => rules::by_condition(live, condition),
            Until::Phase(phase) => rules::by_phase(live, phase),
            Until::JsonPath(test) => rules::by_json_path(live, test),
        };
        if asked.health == Health::Ready || self.awaits_a_halt() {
            return asked;
        }
        // An object that has failed for good will not reach the state that was asked for.
        let own = by_rule();
        if own.health == Health::Failed { own } else { asked }
    }

    /// Whether the awaited state may follow a failure or a suspension. A JSONPath may name any state.
    fn awaits_a_halt(&self) -> bool {
        match &self.until {
            Until::Condition(Condition { name, .. }) | Until::Phase(name) => {
                ["Failed", "Paused", "Suspended"].iter().any(|halt| name.eq_ignore_ascii_case(halt))
            }
            Until::JsonPath(_) => self.manifest.is_none(),
            _ => false,
        }
    }

    fn check_absent(&self, view: &View<'_>, snapshot: &Snapshot) -> Status {
        let last_job = snapshot.departed.iter().find(|job| self.id.is(JOB) && self.is_ours(job));
        let has_ttl =
            |manifest: &Arc<Manifest>| self.id.is(JOB) && manifest.body()["spec"]["ttlSecondsAfterFinished"].is_i64();
        let status = match last_job.map(|job| self.assess(view, job)).filter(|last| last.health != Health::Progressing)
        {
            Some(last) => last.health.because(format!("{}, and since removed", last.detail)),
            None if self.manifest.as_ref().is_some_and(has_ttl) => self.assess_vanished_job(view),
            None if self.written.is_some() => Health::Missing.because("it was deleted after it was applied"),
            None => Health::Missing.because("it does not exist"),
        };
        let is_final = status.is_final || status.health == Health::Missing && self.written.is_some();
        Status { is_final, ..status }
    }

    /// The Job controller's events outlive a Job by an hour or so.
    fn assess_vanished_job(&self, view: &View<'_>) -> Status {
        let events = view.events_of(&self.id, "involvedObject.kind=Job");
        let is_ours = |event: &&Arc<Value>| {
            self.written.as_ref().is_none_or(|written| event["involvedObject"]["uid"] == *written.uid)
        };
        let is_end = |event: &&Arc<Value>| {
            let failures = [
                "BackoffLimitExceeded",
                "DeadlineExceeded",
                "FailedIndexes",
                "MaxFailedIndexesExceeded",
                "PodFailurePolicy",
            ];
            event["reason"] == "Completed" || failures.contains(&event["reason"].text())
        };
        // An Event's name ends in its creation time, so the greatest name is the newest Event.
        match events.iter().filter(is_ours).filter(is_end).max_by_key(|event| event.name()) {
            Some(end) if end["reason"] == "Completed" => Health::Ready.because("complete, and since removed"),
            Some(end) => Health::Failed.because(format!("{}, and since removed", end["reason"].text())),
            None if !view.cache.follows() => {
                Health::Unknown.because("it does not exist: never applied, or removed by its TTL")
            }
            None if view.is_incomplete.get() || self.since.elapsed() < LAST_EVENT => {
                Health::Progressing.because("it has gone")
            }
            None => {
                Health::Failed.because("it was removed before its end was seen, so it is not known to have succeeded")
            }
        }
    }
}

/// What to say when a reflector has nothing to show. An object that cannot be read never passes a wait.
pub(super) fn unread(view: &View<'_>, snapshot: &Snapshot) -> Option<Status> {
    let health = match snapshot.error {
        None | Some(WatchError::Retrying(_)) if snapshot.is_synced => return None,
        _ if !view.cache.follows() => Health::Unknown,
        Some(WatchError::GivenUp(_)) => Health::Failed,
        _ => Health::Progressing,
    };
    Some(match &snapshot.error {
        Some(error) => health.because(format!("it cannot be read: {}", error.failure().message)),
        None => health.because("it has not been read yet"),
    })
}
