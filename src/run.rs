//! One run's deadline, cancellation, masker and event sink.
//!
//! All that a run tells its caller passes through [`Run::emit`] or [`Run::close`], so diffs are masked there. A
//! server's or a program's message is masked where it is read, because it is cut to length there.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::error::Problem;
use crate::event::Event;
use crate::mask::Masker;
use crate::report::{ObjectResult, Report};
use crate::sync::{lock, off_thread};

/// How long a wait may last before it is explained.
pub(crate) const QUIET_WAIT: Duration = Duration::from_millis(1900);
/// How often the explanation of a long wait is repeated.
pub(crate) const REPEAT_WAITING: Duration = Duration::from_secs(30);
/// How long requests in flight may take to finish after a cancellation.
const CANCEL_GRACE: Duration = Duration::from_millis(700);

/// How long a run may take.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Deadlines {
    /// Bounds the whole run, including the wait for the server. Five minutes by default.
    pub timeout: Duration,
    /// Bounds the wait for a kind, namespace or account that the input does not provide. Thirty seconds by default.
    pub missing_timeout: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(300), missing_timeout: Duration::from_secs(30) }
    }
}

/// The clock and the listener of one run. Clones share both.
#[derive(Clone)]
pub struct Run(Arc<RunInner>);

struct RunInner {
    deadlines: Deadlines,
    deadline: Instant,
    started: Instant,
    cancellation: CancellationToken,
    /// When the cancellation was first noticed.
    cancelled_at: OnceLock<Instant>,
    listener: Box<dyn Fn(Event) + Send + Sync>,
    masker: Masker,
    unauthorized: AtomicBool,
    waits: Mutex<HashMap<String, Instant>>,
    warnings: Mutex<HashSet<String>>,
}

/// Why a run ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Deadline(Duration),
    Cancelled,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deadline(timeout) => write!(f, "timed out after {timeout:?}"),
            Self::Cancelled => f.write_str("interrupted"),
        }
    }
}

impl Run {
    /// Starts the clock. `listener` is called from the tasks that do the work, so it should be quick.
    pub fn new(deadlines: Deadlines, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self::with_cancellation(deadlines, &CancellationToken::new(), listener)
    }

    /// Like [`Run::new`], for a run that is also cancelled when `token` is. [`Run::cancel`] leaves `token` alone.
    pub fn with_cancellation(
        deadlines: Deadlines,
        token: &CancellationToken,
        listener: impl Fn(Event) + Send + Sync + 'static,
    ) -> Self {
        // A longer time would overflow the clock.
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        Self(Arc::new(RunInner {
            deadlines,
            deadline: Instant::now() + deadlines.timeout.min(YEAR),
            started: Instant::now(),
            cancellation: token.child_token(),
            cancelled_at: OnceLock::new(),
            listener: Box::new(listener),
            masker: Masker::default(),
            unauthorized: AtomicBool::new(false),
            waits: Mutex::default(),
            warnings: Mutex::default(),
        }))
    }

    /// Starts no further request. The command returns within a second, with what was and was not done.
    pub fn cancel(&self) {
        self.0.cancellation.cancel();
    }

    pub(crate) fn started(&self) -> Instant {
        self.0.started
    }

    /// The time until the deadline; zero after it.
    pub fn time_left(&self) -> Duration {
        self.0.deadline.duration_since(Instant::now())
    }

    /// How long ago the deadline passed; zero before it.
    pub(crate) fn overdue(&self) -> Duration {
        self.0.deadline.elapsed()
    }

    /// Runs a blocking read or a long computation on another thread, and gives up on it when the run stops.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stop> {
        self.until_stopped(off_thread(work)).await
    }

    pub(crate) fn masker(&self) -> &Masker {
        &self.0.masker
    }

    pub(crate) fn missing_timeout(&self) -> Duration {
        self.0.deadlines.missing_timeout
    }

    pub(crate) fn stop(&self) -> Option<Stop> {
        if self.0.cancellation.is_cancelled() {
            Some(Stop::Cancelled)
        } else {
            (Instant::now() >= self.0.deadline).then_some(Stop::Deadline(self.0.deadlines.timeout))
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.cancellation.is_cancelled()
    }

    /// Runs `work` until the run stops.
    pub(crate) async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        self.bounded(work, Duration::ZERO).await
    }

    /// Like `until_stopped`, with a short grace after a cancellation, so that a write in flight can report its result.
    pub(crate) async fn until_cut_off<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        self.bounded(work, CANCEL_GRACE).await
    }

    async fn bounded<T>(&self, work: impl Future<Output = T>, grace: Duration) -> Result<T, Stop> {
        if let Some(stop) = self.stop() {
            return Err(stop);
        }
        let cut_off = async {
            self.0.cancellation.cancelled().await;
            sleep_until(*self.0.cancelled_at.get_or_init(Instant::now) + grace).await;
        };
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = cut_off => Err(Stop::Cancelled),
            () = sleep_until(self.0.deadline) => Err(Stop::Deadline(self.0.deadlines.timeout)),
        }
    }

    pub(crate) fn note_unauthorized(&self) {
        self.0.unauthorized.store(true, Ordering::Relaxed);
    }

    /// Notes in a report how the run ended.
    pub(crate) fn close(&self, mut report: Report) -> Report {
        report.results.iter_mut().for_each(|result| self.mask_diff(result));
        let cut_short = !report.is_success() && self.stop().is_some();
        Report { cut_short, unauthorized: self.0.unauthorized.load(Ordering::Relaxed), ..report }
    }

    pub(crate) fn emit(&self, mut event: Event) {
        if let Event::Object(result) = &mut event {
            self.mask_diff(result);
        }
        (self.0.listener)(event);
    }

    fn mask_diff(&self, result: &mut ObjectResult) {
        if let Some(diff) = &mut result.diff {
            *diff = self.0.masker.mask_diff(diff);
        }
    }

    /// Emits one warning for each cause, naming the first object that has the cause.
    pub(crate) fn warn(&self, problem: Problem) {
        if lock(&self.0.warnings).insert(problem.cause.clone()) {
            self.emit(Event::Warning(problem));
        }
    }

    /// Explains a wait. Waits with the same `cause` share one event, however many objects are waiting.
    pub(crate) fn waiting(&self, cause: &str, reason: impl FnOnce() -> String) {
        let mut waits = lock(&self.0.waits);
        if waits.get(cause).is_none_or(|said| said.elapsed() >= REPEAT_WAITING) {
            waits.insert(cause.to_owned(), Instant::now());
            drop(waits);
            self.emit(Event::Waiting { reason: reason() });
        }
    }

    /// Runs `work`, and calls `explain` while it is slow.
    pub(crate) async fn explaining<T>(work: impl Future<Output = T>, explain: impl Fn()) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                () = sleep(QUIET_WAIT) => explain(),
            }
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("deadlines", &self.0.deadlines).finish_non_exhaustive()
    }
}
