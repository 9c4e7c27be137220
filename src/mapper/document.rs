//! One cached discovery document.

use std::time::Duration;

use tokio::time::Instant;

use crate::client::{Failure, Reason};
use crate::run::Run;

/// However many objects wait for a kind, its group is fetched at most this often.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// Callers queue on the lock, so one fetch serves all who wait.
pub(super) struct Document<T>(tokio::sync::Mutex<Option<(Instant, Result<T, Failure>)>>);

impl<T> Default for Document<T> {
    fn default() -> Self {
        Self(tokio::sync::Mutex::default())
    }
}

/// For how long a fetched document can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// Built-in kinds keep their plurals and scopes.
    Connection,
    /// A CRD may have been replaced or deleted since the last run.
    Run,
}

impl<T: Clone> Document<T> {
    /// The cached document if it `suffices` or was only just fetched, else the result of `fetch`.
    pub(super) async fn get(
        &self,
        run: &Run,
        lifetime: Lifetime,
        suffices: impl Fn(&T) -> bool,
        fetch: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let asked = Instant::now();
        let mut slot = match self.0.try_lock() {
            Ok(slot) => slot,
            // The lock's holder may belong to a run with a later deadline, so the wait ends with this run.
            Err(_) => run.until_stopped(self.0.lock()).await?,
        };
        if let Some((at, cached)) = &*slot {
            let is_of_this_run = *at >= run.started();
            let is_fresh = is_of_this_run && asked < *at + FRESH_FOR;
            let is_trusted = is_of_this_run || lifetime == Lifetime::Connection;
            if is_fresh || is_trusted && cached.as_ref().is_ok_and(suffices) {
                return cached.clone();
            }
        }
        let fetched = Box::pin(fetch).await;
        // A deadline or cancellation is not cached, because other runs share the cache.
        if !fetched.as_ref().is_err_and(|failure| matches!(failure.reason, Reason::Stopped(_))) {
            *slot = Some((Instant::now(), fetched.clone()));
        }
        fetched
    }
}
