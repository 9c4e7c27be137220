//! Lets one run at a time use a set.
//!
//! The holder rewrites an annotation on the parent every so often, each time on condition that nobody
//! else has. A holder that stays silent is taken for dead. No clocks are compared between machines.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::ApplySet;
use super::parent::{Extent, Record};
use crate::cluster::{Cluster, Failure, Fault, Retry};
use crate::error::Error;
use crate::run::QUIET_WAIT;

const RENEW: Duration = Duration::from_millis(1500);
/// A deletion starts only this soon after a renewal, which leaves it time to land before the expiry.
const FRESH: Duration = Duration::from_secs(3);
const EXPIRY: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(200);

pub(super) struct Lease {
    holder: Arc<Holder>,
    /// What the parent recorded before this run added to it.
    pub before: Extent,
    /// Another run used the set after this one first read it.
    pub was_contended: bool,
    _renewal: JoinSet<()>,
}

struct Holder {
    cluster: Cluster,
    set: ApplySet,
    manager: String,
    name: String,
    /// The parent as last written, and when that write was sent.
    state: Mutex<(Record, Instant)>,
}

impl Lease {
    /// Takes the set, and in the same write records that members may also be in `extent`.
    pub(super) async fn acquire(
        cluster: &Cluster,
        set: &ApplySet,
        mut record: Option<Record>,
        extent: &Extent,
        manager: &str,
    ) -> Result<Self, Error> {
        let manager: String = manager.chars().take(100).chain("-applyset".chars()).collect();
        let name = format!("{:016x}", fastrand::u64(..));
        let (mut was_contended, mut silent_since, started) = (false, Instant::now(), Instant::now());
        loop {
            let current = match record {
                Some(record) => record,
                None => cluster
                    .retrying(&set.parent, || set.create(cluster, &manager))
                    .await
                    .map_err(|failure| set.blame(failure))?,
            };
            if current.holder.is_none() || silent_since.elapsed() >= EXPIRY {
                let mut union = current.extent.clone();
                union.kinds.extend(extent.kinds.iter().cloned());
                union.namespaces.extend(extent.namespaces.iter().cloned());
                let state = Mutex::new((current.clone(), Instant::now()));
                let holder = Arc::new(Holder {
                    cluster: cluster.clone(),
                    set: set.clone(),
                    manager: manager.clone(),
                    name: name.clone(),
                    state,
                });
                match holder.write(Some(&union), true).await {
                    Ok(()) => {
                        let mut renewal = JoinSet::new();
                        renewal.spawn(holder.clone().keep_renewing());
                        return Ok(Self { holder, before: current.extent, was_contended, _renewal: renewal });
                    }
                    Err(failure) if failure.fault == Fault::Conflict => was_contended = true,
                    Err(failure) => return Err(set.blame(failure)),
                }
            }
            let reason = "another run is using the set, or one was killed in the last seconds";
            if started.elapsed() >= QUIET_WAIT {
                cluster.run().waiting(reason, || format!("waiting for {}: {reason}", set.parent));
            }
            let stopped =
                |failure: Failure| set.blame(Failure { message: format!("{}: {reason}", failure.message), ..failure });
            cluster.pause(POLL).await.map_err(stopped)?;
            record = set.read(cluster).await?;
            if record.as_ref().and_then(|record| record.holder.as_ref()) != current.holder.as_ref() {
                (was_contended, silent_since) = (true, Instant::now());
            }
        }
    }

    /// Succeeds only while no other run can have taken the set.
    pub(super) async fn confirm(&self) -> Result<(), Failure> {
        while self.holder.state.lock().await.1.elapsed() >= FRESH {
            self.holder.write(None, true).await?;
        }
        Ok(())
    }

    /// Gives the set up, and with an extent records that no member is outside it.
    pub(super) async fn release(self, extent: Option<&Extent>) -> Result<(), Failure> {
        let Self { holder, _renewal: mut renewal, .. } = self;
        renewal.shutdown().await;
        holder.write(extent, false).await
    }
}

impl Holder {
    async fn keep_renewing(self: Arc<Self>) {
        while self.cluster.pause(RENEW).await.is_ok() && self.write(None, true).await.is_ok() {}
    }

    /// Fails with a conflict if another run has written the parent.
    async fn write(&self, extent: Option<&Extent>, holds: bool) -> Result<(), Failure> {
        let mut state = self.state.lock().await;
        let extent = extent.unwrap_or(&state.0.extent).clone();
        let mut retry = Retry::new(self.cluster.run(), self.set.parent.to_string());
        loop {
            let sent = Instant::now();
            let holder = holds.then(|| format!("{} {}", self.name, state.0.version));
            let failure = match self
                .set
                .store(&self.cluster, &self.manager, &state.0.version, &extent, holder.as_deref())
                .await
            {
                Ok(record) => {
                    *state = (record, sent);
                    return Ok(());
                }
                Err(failure) => failure,
            };
            if matches!(failure.fault, Fault::Outdated | Fault::NotFound) {
                let parent = self.cluster.retrying(&self.set.parent, || self.set.fetch(&self.cluster)).await?;
                let now = parent.map(|parent| self.set.record(&parent)).filter(|now| now.uid == state.0.uid);
                // The change may be a write of ours whose reply was lost, or someone's unrelated label.
                let is_ours = |now: &Record| now.holder.as_ref().is_some_and(|holder| holder.starts_with(&self.name));
                match now {
                    Some(now) if is_ours(&now) || now.holder == state.0.holder && now.extent == state.0.extent => {
                        state.0 = now
                    }
                    Some(now) if !holds && now.holder.is_none() && now.extent == extent => return Ok(()),
                    _ => {
                        return Err(Failure::new(Fault::Conflict, "another run has taken the set over")
                            .remedy("run it again, alone"));
                    }
                }
            }
            retry.pause(failure).await?;
        }
    }
}
