//! Judges one object by what the cache sees of it and around it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::cache::{Snapshot, View};
use super::digest::Projection;
use super::explain::{explain, pods_of};
use super::facts::ClusterFacts;
use super::judgement::{Judgement, Outlook, unread};
use super::quote::without_env;
use super::reflector::WatchError;
use super::rules::{self, Status};
use super::until::Until;
use super::written::Written;
use crate::client::Resource;
use crate::error::Problem;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{self, CRD, JOB, NAMESPACE, SERVICE};
use crate::manifest::Manifest;
use crate::manifest::readiness::{Condition, Criterion};
use crate::report::{Health, Outcome};
use crate::sync::lock;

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
            Some(readiness) if readiness.skip_wait => Until::Exists,
            Some(readiness) => readiness.ready_when.as_deref().cloned().map_or(Until::Ready, Until::from),
            None => Until::Ready,
        };
        Self {
            id,
            resource,
            manifest: manifest.cloned(),
            written: None,
            changed_at: None,
            until,
            since: Instant::now(),
        }
    }

    pub(crate) fn written_as(self, written: Written) -> Self {
        Self { written: Some(written).filter(|written| !written.uid.is_empty()), ..self }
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

    /// Whether this run's write was all that the object needed.
    pub(super) fn is_done_when_applied(&self) -> bool {
        self.written.is_some() && !self.needs_watching()
    }

    pub(super) fn is_exempt(&self) -> bool {
        self.until == Until::Exists && self.manifest.is_some()
    }

    fn failed_when(&self) -> Option<&Criterion> {
        self.manifest.as_ref()?.directives.readiness.failed_when.as_deref().filter(|_| !self.is_exempt())
    }

    /// How much of the object must be read. Metadata spares the memory that others' Secrets in the same list would take.
    pub(super) fn projection(&self) -> Projection {
        match (&self.until, self.failed_when()) {
            (Until::JsonPath(_), _) | (_, Some(Criterion::JsonPath(_))) => Projection::Whole,
            // A namespace's spec and status say what holds up its deletion, and a Job's status how it ended.
            _ if self.id.is(NAMESPACE) || self.id.is(JOB) => Projection::Digest,
            (Until::Exists | Until::Deleted, _) => Projection::Metadata,
            (Until::Ready, None) if !rules::has_rule(&self.id.kind) => Projection::Metadata,
            _ => Projection::Digest,
        }
    }

    pub(super) fn judge(&self, view: &View<'_>) -> Judgement {
        let snapshot = view.object(&self.resource, &self.id, self.projection());
        let plain = |assessment| Judgement::new(self.id.clone(), assessment);
        let mut judgement = match (unread(view, &snapshot), snapshot.items.iter().find(|live| self.is_ours(live))) {
            (Some(assessment), _) => plain(assessment),
            _ if self.is_behind(&snapshot) => plain(Health::Progressing.because("the write is not seen yet")),
            // Another object may have taken the name since.
            (_, live) if self.until == Until::Deleted && (live.is_none() || !snapshot.departed.is_empty()) => {
                plain(Health::Ready.because("deleted"))
            }
            (_, Some(live)) => self.judge_present(view, live),
            (_, None) => self.judge_absent(view, &snapshot),
        };
        if let (Some(WatchError::Retrying(failure)), Some(_), false) =
            (&snapshot.trouble, snapshot.read_at, judgement.passes())
        {
            judgement.entry.detail += &format!("; it cannot be read now: {}", failure.message);
        }
        self.located(judgement)
    }

    /// A verdict only if the object that this run applied is known to be deleted.
    pub(super) fn judge_deletion(&self, view: &View<'_>) -> Option<Judgement> {
        let snapshot = view.object(&self.resource, &self.id, Projection::Metadata);
        snapshot.read_at?;
        let detail = match snapshot.items.iter().find(|live| self.is_ours(live)) {
            Some(live) if !live.is_terminating() => return None,
            Some(live) => rules::blockers(live),
            None => "it was deleted after it was applied".to_owned(),
        };
        Some(self.located(Judgement::new(self.id.clone(), Health::Missing.because(detail))))
    }

    fn located(&self, mut judgement: Judgement) -> Judgement {
        judgement.entry.source = self.manifest.as_ref().map(|manifest| manifest.source.clone());
        judgement
    }

    /// False for an object that has taken the name of the one that this run wrote.
    fn is_ours(&self, object: &Value) -> bool {
        self.written.as_ref().is_none_or(|written| written.uid == object.uid())
    }

    fn is_behind(&self, snapshot: &Snapshot) -> bool {
        let Some(written) = self.written.as_ref().filter(|written| snapshot.read_at < Some(written.at)) else {
            return false;
        };
        let seen = snapshot.items.iter().chain(&snapshot.departed).find(|object| object.uid() == written.uid);
        seen.is_none_or(|object| {
            object["metadata"]["generation"].count() < written.generation && !snapshot.items.is_empty()
        })
    }

    pub(super) fn judge_present(&self, view: &View<'_>, live: &Arc<Value>) -> Judgement {
        let mut assessment = self.assess(view, live);
        let is_awaited = !matches!(self.until, Until::Exists | Until::Deleted);
        if is_awaited && view.cache.follows() && self.is_long_running(live) {
            assessment = self.with_history(view, live, assessment);
        }
        // Only a controller's message can hold a Secret's value, and masking would garble counts.
        let quoter = &view.cache.quoter;
        let is_free_text = !kinds::is_built_in(&self.id.kind.group);
        let detail =
            if is_free_text { quoter.quote(&assessment.detail, live) } else { without_env(&assessment.detail, live) };
        let mut judgement = Judgement::new(self.id.clone(), assessment.health.because(detail));
        if is_awaited && !judgement.passes() {
            if self.written.is_some() && live.is_terminating() {
                judgement.outlook = Outlook::Final;
            }
            explain(view, live, &mut judgement);
        }
        judgement
    }

    /// Whether the object runs pods that are meant to stay up.
    fn is_long_running(&self, live: &Value) -> bool {
        let runs_pods = kinds::pod_template(&self.id.kind).is_some() && rules::has_rule(&self.id.kind);
        runs_pods && !self.id.is(JOB) && !matches!(live["status"]["phase"].text(), "Succeeded" | "Failed")
    }

    /// Holds back a workload that has not been ready for long enough, and warns when its template was replaced.
    fn with_history(&self, view: &View<'_>, live: &Arc<Value>, assessment: Status) -> Status {
        let mut histories = lock(&view.cache.histories);
        let history = histories.entry(self.id.clone()).or_default();
        if self.written.as_ref().is_some_and(|written| history.is_template_replaced(written, live)) {
            let problem = Problem::new(format!("someone else changed the pod template of {} during the wait", self.id))
                .remedy("the verdict is about their version; see who with kubectl get --show-managed-fields");
            let source = self.manifest.as_ref().map(|manifest| manifest.source.clone());
            view.cache.cluster.run().warn(Problem { source, ..problem });
        }
        history.hold(assessment, view.options.ready_for, || pods_of(view, &self.id, live))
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
            Until::Condition { name, status } => {
                rules::by_condition(live, &Condition { name: name.clone(), status: status.clone() })
            }
            Until::Phase(phase) => rules::by_phase(live, phase),
            Until::JsonPath(test) => rules::by_json_path(live, test),
        };
        if asked.health == Health::Ready || self.awaits_a_halt() {
            return asked;
        }
        // An object that has failed for good will not reach the state that was asked for.
        Some(by_rule()).filter(|own| own.health == Health::Failed).unwrap_or(asked)
    }

    /// Whether the awaited state may follow a failure or a suspension. A JSONPath may name any state.
    fn awaits_a_halt(&self) -> bool {
        match &self.until {
            Until::Condition { name, .. } | Until::Phase(name) => {
                ["Failed", "Paused", "Suspended"].iter().any(|halt| name.eq_ignore_ascii_case(halt))
            }
            Until::JsonPath(_) => self.manifest.is_none(),
            _ => false,
        }
    }

    fn judge_absent(&self, view: &View<'_>, snapshot: &Snapshot) -> Judgement {
        let last_job = snapshot.departed.iter().find(|job| self.id.is(JOB) && self.is_ours(job));
        let has_ttl =
            |manifest: &Arc<Manifest>| self.id.is(JOB) && manifest.body()["spec"]["ttlSecondsAfterFinished"].is_i64();
        let assessment =
            match last_job.map(|job| self.assess(view, job)).filter(|last| last.health != Health::Progressing) {
                Some(last) => last.health.because(format!("{}, and since removed", last.detail)),
                None if self.manifest.as_ref().is_some_and(has_ttl) => self.assess_vanished_job(view),
                None if self.written.is_some() => Health::Missing.because("it was deleted after it was applied"),
                None => Health::Missing.because("it does not exist"),
            };
        let mut judgement = Judgement::new(self.id.clone(), assessment);
        match judgement.entry.health {
            Health::Missing if self.written.is_some() => judgement.outlook = Outlook::Final,
            Health::Unknown => judgement.outlook = Outlook::Untraced,
            _ => {}
        }
        judgement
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
