//! The one retry policy.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::TryFutureExt;
use tokio::time::{Instant, sleep};

use super::handle::Cluster;
use crate::client::{Failure, Reason, RetryPolicy};
use crate::run::{QUIET_WAIT, REPEAT_WAITING, Run};

/// Long enough for a starting server to load its RBAC rules, or a changed schema.
const SETTLING: Duration = Duration::from_secs(3);
/// A server's Retry-After is obeyed up to this, which is the most that its own fairness queues ask for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(32);

/// Most transient failures of a starting server last only milliseconds.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Pauses grow to this, which bounds how late we notice that a failure is over.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The state of retrying one piece of work.
pub(crate) struct Retry<'a> {
    run: &'a Run,
    subject: String,
    started: Instant,
    delays: ExponentialBackoff,
    /// From when on the wait may be explained again.
    next_explanation: Duration,
    /// The last failure, and since when failures have been of the same policy.
    last: Option<(Failure, Instant)>,
}

impl<'a> Retry<'a> {
    /// `subject` completes "waiting for ...".
    pub(crate) fn new(run: &'a Run, subject: String) -> Self {
        Self::paced(run, subject, LONGEST_PAUSE)
    }

    /// Pauses grow to `longest`, and jitter may double them.
    pub(crate) fn paced(run: &'a Run, subject: String, longest: Duration) -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_factor(1.6);
        let delays = delays.with_max_delay(longest).with_jitter().without_max_times().build();
        Self { run, subject, started: Instant::now(), delays, next_explanation: QUIET_WAIT, last: None }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Counts the time of the last failure's policy from `since` at the earliest.
    pub(crate) fn extend(&mut self, since: Instant) {
        if let Some((_, first)) = &mut self.last {
            *first = since.max(*first);
        }
    }

    /// Waits until the next attempt is due, or gives up with the failure to report.
    pub(crate) async fn pause(&mut self, failure: Failure) -> Result<(), Failure> {
        if matches!(failure.reason, Reason::Stopped(_)) {
            return Err(self.with_last_cause(failure));
        }
        let policy = failure.retry;
        let since =
            self.last.take().filter(|(last, _)| last.retry == policy).map_or_else(Instant::now, |(_, since)| since);
        let missing_timeout = self.run.missing_timeout();
        let left = match policy {
            RetryPolicy::Never => Duration::ZERO,
            RetryPolicy::Briefly => SETTLING.saturating_sub(since.elapsed()),
            RetryPolicy::UntilMissingTimeout => missing_timeout.saturating_sub(since.elapsed()),
            RetryPolicy::UntilDeadline => Duration::MAX,
        };
        if left.is_zero() {
            if failure.reason == Reason::Unauthorized {
                self.run.note_unauthorized();
            }
            let waited = if policy == RetryPolicy::UntilMissingTimeout {
                format!(" (waited {missing_timeout:?}: --missing-timeout)")
            } else {
                String::new()
            };
            return Err(Failure { message: failure.message + &waited, ..failure });
        }

        let mut delay = self.delays.next().unwrap_or(SETTLING).min(left);
        // A 503's Retry-After is ignored: after a restart it asks for 5 s, for a failure of 0.2 s.
        if let Reason::Throttled(Some(asked)) = failure.reason {
            delay += asked.min(LONGEST_RETRY_AFTER);
        }
        tracing::debug!(subject = ?self.subject, cause = ?failure.message, ?delay, "will retry");
        if self.started.elapsed() + delay >= self.next_explanation {
            self.run.waiting(&failure.message, || {
                // Some causes read differently every time, so the pauses between explanations grow.
                self.next_explanation =
                    self.started.elapsed() + self.started.elapsed().div_f32(2.0).min(REPEAT_WAITING);
                format!("waiting for {}: {}", self.subject, failure.message)
            });
        }
        self.last = Some((failure, since));
        let slept = self.run.until_stopped(sleep(delay)).await;
        slept.map_err(|stop| self.with_last_cause(stop.into()))
    }

    /// Reports a stop with the failure that was being retried, because that failure is why the time ran out.
    pub(crate) fn with_last_cause(&mut self, failure: Failure) -> Failure {
        let (Reason::Stopped(stop), Some((last, _))) = (&failure.reason, self.last.take()) else { return failure };
        Failure { message: format!("{stop}: {}", last.message), remedy: last.remedy, details: last.details, ..failure }
    }
}

impl Cluster {
    /// Repeats `attempt` until it succeeds or the policy gives up.
    pub(crate) async fn retrying<T, F>(
        &self,
        subject: impl ToString,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut retry = Retry::new(self.run(), subject.to_string());
        loop {
            match attempt().await {
                Ok(done) => return Ok(done),
                Err(failure) => retry.pause(failure).await?,
            }
        }
    }

    /// Like `retrying`, for work that cannot make a missing kind, namespace or backend appear, so does not wait for one.
    pub(crate) async fn retrying_transient<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        subject: impl ToString,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Failure> {
        self.retrying(subject, || attempt().map_err(Failure::without_retry)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Deadlines, Stop};

    /// Fails with `reason` until the policy gives up. Returns the seconds that took, and the last failure.
    async fn give_up(reason: Reason) -> (u64, Failure) {
        let run = Run::new(Deadlines::default(), drop);
        let mut retry = Retry::new(&run, "a test".to_owned());
        loop {
            if let Err(failure) = retry.pause(Failure::new(reason.clone(), "the cause")).await {
                return (retry.elapsed().as_secs(), failure);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_failure_is_retried_for_its_own_time_and_keeps_its_cause() {
        for (reason, seconds) in
            [(Reason::Invalid, 0), (Reason::Denied, 3), (Reason::Missing, 30), (Reason::Transient, 300)]
        {
            let (elapsed, failure) = give_up(reason).await;
            assert_eq!(elapsed, seconds);
            assert!(failure.message.contains("the cause"), "{}", failure.message);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_obeyed_up_to_a_limit() {
        let run = Run::new(Deadlines::default(), drop);
        for (asked, expected) in [(5, 5), (3600, 32)] {
            let mut retry = Retry::new(&run, "a test".to_owned());
            retry.pause(Failure::new(Reason::Throttled(Some(Duration::from_secs(asked))), "busy")).await.unwrap();
            assert_eq!(retry.elapsed().as_secs(), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_token_ends_the_retries() {
        let token = tokio_util::sync::CancellationToken::new();
        let run = Run::with_cancellation(Deadlines::default(), &token, drop);
        token.cancel();
        let failure = Retry::new(&run, "a test".to_owned()).pause(Failure::new(Reason::Transient, "down")).await;
        assert_eq!(failure.unwrap_err().reason, Reason::Stopped(Stop::Cancelled));
    }
}
