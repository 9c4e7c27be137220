//! Repeats the attempts at one object until it succeeds or the retry policy gives up.

use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;

use super::attempt::Attempts;
use super::lookups::Known;
use super::prior::Prior;
use super::result::{Applied, Failed};
use super::target::{Sent, Trail};
use super::writer::{Way, Writer};
use crate::client::{Failure, Reason, Resource, RetryPolicy};
use crate::cluster::Retry;
use crate::plan::{Step, Tier};
use crate::report::Outcome;

/// For this long after its CRD changed, a refusal of a custom resource may come from the old schema.
const OLD_SCHEMA: Duration = Duration::from_secs(5);
/// For this long after a class or a quota was written, admission may still go by the old state in its cache.
const ADMISSION_CACHE: Duration = Duration::from_secs(3);

impl Writer<'_> {
    /// Makes one object as its manifest says. `before_retry` hears each fault that is retried, and the time spent so far.
    pub(in crate::apply) async fn write(
        &self,
        step: &Step,
        prior: Prior,
        mut before_retry: impl FnMut(&Failure, Duration),
    ) -> Result<Applied, Failed> {
        let trail = Trail::default();
        let mut attempts = Attempts::new(self, step, &trail, prior);
        let mut retry = Retry::new(self.cluster.run(), step.id.to_string());
        let failure = loop {
            let turn = if step.tier == Tier::Files { Some(self.turn.lock().await) } else { None };
            let failure = match Box::pin(attempts.attempt()).await {
                Ok(applied) => return Ok(applied),
                // Having deleted the object, we wait for it to go for as long as the run lasts.
                Err(failure) if failure.reason == Reason::Terminating && trail.sent() == Sent::Deleted => {
                    failure.reclassified(Reason::Outdated)
                }
                Err(failure) => self.in_context(step, failure).await,
            };
            drop(turn);
            if !matches!(failure.reason, Reason::Stopped(_) | Reason::Halted) {
                trail.raise(Sent::Attempted);
            }
            if failure.retry != RetryPolicy::Never {
                before_retry(&failure, retry.elapsed());
            }
            retry.extend_missing(self.progress.last_write());
            let message = format!("{}; not retried, as {}", failure.message, Failure::halted().message);
            let abandoned = Failure { message, ..failure.clone() };
            tokio::select! {
                biased;
                paused = retry.pause(failure) => if let Err(failure) = paused { break failure },
                () = self.halt.cancelled(), if trail.sent() != Sent::Deleted => break abandoned,
            }
        };
        self.was_denied.fetch_or(failure.reason == Reason::Denied, Ordering::Relaxed);
        let outcome = if trail.sent() == Sent::Nothing { Outcome::Skipped } else { Outcome::Failed };
        let failure = if trail.sent() == Sent::Deleted { gone(failure) } else { failure };
        Err(Failed { outcome, failure, diff: attempts.conflict_diff })
    }

    /// What this run has done changes what a failure means.
    async fn in_context(&self, step: &Step, failure: Failure) -> Failure {
        if self.way != Way::Write {
            return failure.without_retry();
        }
        let crd = self.progress.definition_of(step);
        let has_new_schema = crd.is_some_and(|crd| crd.outcome == Outcome::Configured && crd.at.elapsed() < OLD_SCHEMA);
        let subject = self.written_subject_of(step, &failure);
        let is_cache_behind = subject.is_some_and(|done| done.at.elapsed() < ADMISSION_CACHE);
        let fault = match failure.reason {
            // An earlier denial already waited for RBAC to load. In file order, further waits would add up.
            Reason::Denied if step.tier == Tier::Files && self.was_denied.load(Ordering::Relaxed) => Reason::Rejected,
            // One of several servers has not heard of the CRD yet.
            Reason::NotServed
                if crd.is_some_and(|crd| crd.outcome != Outcome::Unchanged || self.schema(step).is_some()) =>
            {
                Reason::Transient
            }
            Reason::Malformed | Reason::Invalid if has_new_schema => Reason::Unsettled,
            Reason::Missing | Reason::OverQuota if is_cache_behind => Reason::Transient,
            Reason::OverQuota if subject.is_some() && self.is_quota_catching_up(step, &failure).await => {
                Reason::Missing
            }
            _ => return failure,
        };
        failure.reclassified(fault)
    }

    /// Admission goes by a quota's status, which its controller writes some time after the spec has changed.
    async fn is_quota_catching_up(&self, step: &Step, failure: &Failure) -> bool {
        let Some(subject) = &failure.details.blamed else { return false };
        let quotas = Resource::of::<ResourceQuota>();
        let quota = self.lookups.get(&quotas, step.id.namespace.as_deref(), &subject.name).await;
        matches!(quota, Ok(Known::As(Some(quota))) if quota["spec"]["hard"] != quota["status"]["hard"])
    }
}

fn gone(failure: Failure) -> Failure {
    let message = format!("it is gone: it was deleted to be recreated, and was not created again: {}", failure.message);
    Failure { message, ..failure }
}
