//! Lets one run at a time use a set.
//!
//! The holder keeps rewriting an annotation on the parent, each time on condition that nobody else has written it.
//! A holder whose annotation stops changing counts as dead. No clocks are compared between machines.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::parent::{ParentRecord, SetScope};
use crate::client::{Failure, Reason};
use crate::cluster::Retry;
use crate::error::Error;
use crate::id::ObjectId;
use crate::run::{QUIET_WAIT, Run};

/// Several renewals fit into the expiry, so that one slow request does not lose the lease.
const RENEW_EVERY: Duration = Duration::from_millis(1500);
/// A deletion starts only this soon after a renewal, which leaves the deletion time to land before the expiry.
const FRESH_FOR: Duration = Duration::from_secs(3);
/// How long the next run waits after a holder was killed. Runs of all releases must agree on this.
const EXPIRY: Duration = Duration::from_secs(8);
/// A waiting run reads the parent this often, so that it starts soon after the holder ends.
const POLL_EVERY: Duration = Duration::from_millis(200);
/// After this many renewals that each took longer than `FRESH_FOR`, the server is too slow to delete safely.
const MOST_SLOW_RENEWALS: usize = 4;

/// Where the lease is kept.
pub(crate) trait Store: Sized + Send + Sync + 'static {
    /// What the lease keeps other runs from using.
    const GUARDS: &str = "the set";

    fn run(&self) -> &Run;
    /// The same store for a last write, if the run has stopped.
    fn winding_up(&self) -> Option<Self> {
        None
    }
    fn id(&self) -> &ObjectId;
    /// Turns a failed request into the error that ends the command.
    fn blame(&self, failure: Failure) -> Error;
    fn read_or_create(&self) -> impl Future<Output = Result<ParentRecord, Error>> + Send;
    fn fetch(&self) -> impl Future<Output = Result<Option<ParentRecord>, Failure>> + Send;
    /// One attempt, which fails as outdated unless the record is still at `version`.
    fn write(
        &self,
        version: &str,
        scope: &SetScope,
        holder: Option<&str>,
    ) -> impl Future<Output = Result<ParentRecord, Failure>> + Send;
}

pub(crate) struct Lease<S> {
    holder: Arc<Holder<S>>,
    /// What the parent recorded before this run added to it.
    pub before: ParentRecord,
    /// Another run used the set after this run first read it.
    pub was_contended: bool,
    renewal: JoinSet<()>,
}

struct Holder<S> {
    store: Arc<S>,
    /// A random name for this run.
    name: String,
    state: Mutex<LeaseState>,
}

#[derive(Clone)]
struct LeaseState {
    /// The parent as last seen.
    record: ParentRecord,
    /// When our last successful write was sent.
    renewed: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Hold,
    Release,
}

impl<S: Store> Lease<S> {
    /// Takes the set, and in the same write records that members may also be in `scope`.
    pub(crate) async fn acquire(store: S, known: Option<ParentRecord>, scope: &SetScope) -> Result<Self, Error> {
        let store = Arc::new(store);
        let name = format!("{:016x}", fastrand::u64(..));
        let mut record = match known {
            Some(record) => record,
            None => store.read_or_create().await?,
        };
        let (mut was_contended, mut silent_since, started) = (false, Instant::now(), Instant::now());
        loop {
            if record.holder.is_none() || silent_since.elapsed() >= EXPIRY {
                let state = Mutex::new(LeaseState { record: record.clone(), renewed: None });
                let holder = Arc::new(Holder { store: store.clone(), name: name.clone(), state });
                match holder.write(Some(&record.scope.union(scope)), Intent::Hold).await {
                    Err(failure) if failure.reason == Reason::Conflict => was_contended = true,
                    Err(failure) if !matches!(failure.reason, Reason::Backend(_)) => return Err(store.blame(failure)),
                    // The run goes on when a dead webhook blocks the write, because the input may repair that webhook.
                    // The record already covers the input, and nothing is deleted before a later write succeeds.
                    _ => {
                        let mut renewal = JoinSet::new();
                        renewal.spawn(holder.clone().keep_renewing());
                        return Ok(Self { holder, before: record, was_contended, renewal });
                    }
                }
            }
            let now = read_after_pause(&*store, started).await?;
            if now.holder != record.holder {
                (was_contended, silent_since) = (true, Instant::now());
            }
            record = now;
        }
    }

    pub(super) fn store(&self) -> &S {
        &self.holder.store
    }

    /// Succeeds only while no other run can have taken the set.
    pub(crate) async fn confirm(&self) -> Result<(), Failure> {
        for _ in 0..MOST_SLOW_RENEWALS {
            if self.holder.state.lock().await.renewed.is_some_and(|sent| sent.elapsed() < FRESH_FOR) {
                return Ok(());
            }
            self.holder.write(None, Intent::Hold).await?;
        }
        let cause = format!("writes to the set's parent take over {FRESH_FOR:?}, too long to keep other runs out");
        Err(Failure::new(Reason::Rejected, cause).remedy("check etcd, and any webhook that sees the parent"))
    }

    /// Records that members may also be in `scope`.
    pub(crate) async fn widen(&self, scope: &SetScope) -> Result<(), Failure> {
        let known = self.holder.state.lock().await.record.scope.clone();
        let wider = known.union(scope);
        if wider == known { Ok(()) } else { self.holder.write(Some(&wider), Intent::Hold).await }
    }

    /// Stops renewing, once no renewal is in flight. Returns the holder's object as it was last written.
    pub(super) async fn abandon(mut self) -> (ObjectId, ParentRecord) {
        let state = self.holder.state.lock().await;
        self.renewal.shutdown().await;
        (self.holder.store.id().clone(), state.record.clone())
    }

    /// Gives the set up. With a scope, it also records that no member is outside it.
    pub(crate) async fn release(mut self, scope: Option<&SetScope>) -> Result<(), Failure> {
        self.renewal.shutdown().await;
        let state = self.holder.state.lock().await.clone();
        if state.renewed.is_none() {
            return Ok(());
        }
        let store = self.holder.store.winding_up().map_or(self.holder.store.clone(), Arc::new);
        Holder { store, name: self.holder.name.clone(), state: Mutex::new(state) }.write(scope, Intent::Release).await
    }
}

/// A run that ends meanwhile names the other run as the cause, whether it was pausing or reading.
async fn read_after_pause<S: Store>(store: &S, started: Instant) -> Result<ParentRecord, Error> {
    let reason = &format!("another run is using {}, or one was killed in the last seconds", S::GUARDS);
    if started.elapsed() >= QUIET_WAIT {
        store.run().waiting(reason, || format!("waiting for {}: {reason}", store.id()));
    }
    let stopped = |stop| store.blame(Failure::new(Reason::Stopped(stop), format!("{stop}: {reason}")));
    store.run().until_stopped(sleep(POLL_EVERY)).await.map_err(stopped)?;
    store.read_or_create().await.map_err(|error| store.run().stop().map_or(error, stopped))
}

impl<S: Store> Holder<S> {
    async fn keep_renewing(self: Arc<Self>) {
        while self.store.run().until_stopped(sleep(RENEW_EVERY)).await.is_ok() {
            // A stalled or throttled request is abandoned in time for the next renewal to keep the lease.
            let renewal = timeout(FRESH_FOR, self.write(None, Intent::Hold)).await;
            if matches!(renewal, Ok(Err(failure)) if failure.reason == Reason::Conflict) {
                return;
            }
        }
    }

    /// Fails with a conflict if another run has written the parent. Only a write that widens the scope waits for
    /// a webhook that is down.
    async fn write(&self, scope: Option<&SetScope>, intent: Intent) -> Result<(), Failure> {
        let mut state = self.state.lock().await;
        let scope = scope.unwrap_or(&state.record.scope).clone();
        let widens = intent == Intent::Hold && scope != state.record.scope;
        let mut retry = Retry::new(self.store.run(), self.store.id().to_string());
        loop {
            let sent = Instant::now();
            let holder = (intent == Intent::Hold).then(|| format!("{} {}", self.name, state.record.version));
            let failure = match self.store.write(&state.record.version, &scope, holder.as_deref()).await {
                Ok(record) => {
                    *state = LeaseState { record, renewed: Some(sent) };
                    return Ok(());
                }
                Err(failure) => failure,
            };
            if matches!(failure.reason, Reason::Outdated | Reason::NotFound) {
                match self.store.fetch().await?.filter(|now| now.uid == state.record.uid) {
                    Some(now) if self.is_harmless_change(&state.record, &now) => state.record = now,
                    Some(now) if intent == Intent::Release && now.holder.is_none() && now.scope == scope => {
                        return Ok(());
                    }
                    _ => {
                        let failure = Failure::new(Reason::Conflict, "another run has taken the set over");
                        return Err(failure.remedy("run it again, alone"));
                    }
                }
            }
            retry.pause(if widens { failure } else { failure.without_retry() }).await?;
        }
    }

    /// The change is a write of ours whose reply was lost, or an edit that has nothing to do with the set.
    fn is_harmless_change(&self, before: &ParentRecord, now: &ParentRecord) -> bool {
        now.holder.as_ref().is_some_and(|holder| holder.starts_with(&self.name))
            || now.holder == before.holder && now.scope == before.scope
    }
}
