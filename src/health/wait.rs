//! The one way to wait, and the waits that an apply or a deletion makes with it.
//!
//! [`wait_until`] works in rounds. Each round computes the status of every awaited object from the cache, and sends
//! no request itself. A new round starts when a reflector reports a change, or after a short time, since some
//! statuses change with the time alone. The wait ends when all objects pass, when one has failed for good, or when
//! the run stops. A [`ProgressReporter`] turns the differences between rounds into events.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::cache::{Cache, View};
use super::commands::RequiredPod;
use super::history::Written;
use super::status::ObjectStatus;
use super::subject::Subject;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::event::Event;
use crate::id::ObjectId;
use crate::kinds::is_built_in;
use crate::manifest::readiness::Until;
use crate::report::{Health, ObjectHealth};
use crate::run::QUIET_WAIT;
use crate::sync::lock;

/// Changes that come within this time go into one round.
const BATCH: Duration = Duration::from_millis(15);
/// How long a final failure waits for the pods and events that explain it.
const EXPLANATION: Duration = Duration::from_secs(1);

/// What a wait for readiness does beyond its defaults.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WaitOptions {
    /// Add to the findings each failing container's termination message, and this many of the last lines of its log.
    /// A workload can write anything there, and only the secrets that the input shows are masked.
    pub logs: Option<usize>,
    /// How long a workload must stay ready, without a restart, before it counts as ready.
    pub ready_for: Duration,
}

/// What a wait is for. Only the run's own wait counts as its progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitPurpose {
    Readiness,
    Dependency,
    Deletion,
    /// It only explains why something else is held up.
    Diagnosis,
}

pub(super) async fn wait_until(
    cache: &Cache,
    purpose: WaitPurpose,
    options: &WaitOptions,
    check: impl Fn(&View<'_>) -> Vec<ObjectStatus>,
) -> Vec<ObjectHealth> {
    let run = cache.cluster.run();
    let mut view = View::new(cache, options);
    let mut reporter = ProgressReporter { cache, purpose, started: Instant::now(), last: HashMap::new(), ready: None };
    let mut failed_at = None;
    loop {
        let round = Instant::now();
        view.is_incomplete.set(false);
        let statuses = check(&view);
        let is_incomplete = view.is_incomplete.get();
        let is_over = if !cache.follows() {
            !is_incomplete
        } else if statuses.iter().any(|found| found.status.is_final) {
            !is_incomplete || failed_at.get_or_insert(round).elapsed() >= EXPLANATION
        } else {
            statuses.iter().all(|found| found.status.passes())
        };
        if cache.follows() {
            reporter.report(&statuses, is_incomplete && !is_over);
        }
        if !is_over && !is_incomplete {
            *lock(&cache.last_waited) = Some(Instant::now());
        }
        if is_over || run.stop().is_some() {
            if cache.follows() {
                reporter.warn_of_unknowns(&statuses);
            }
            view.hand_over();
            return statuses.iter().map(ObjectStatus::to_report).collect();
        }
        // However many objects there are, the rounds take at most a fifth of the time.
        let rest = BATCH.max(round.elapsed() * 4);
        let _ = tokio::join!(view.changed(), run.until_stopped(sleep(rest)));
    }
}

/// Turns the rounds of one wait into events.
struct ProgressReporter<'a> {
    cache: &'a Cache,
    purpose: WaitPurpose,
    started: Instant,
    /// The detail that was last reported for each object.
    last: HashMap<ObjectId, String>,
    ready: Option<usize>,
}

impl ProgressReporter<'_> {
    fn report(&mut self, statuses: &[ObjectStatus], is_incomplete: bool) {
        let run = self.cache.cluster.run();
        let is_slow = self.started.elapsed() >= QUIET_WAIT;
        if is_incomplete && !is_slow && self.ready.is_none() {
            return;
        }
        for found @ ObjectStatus { object, status, .. } in statuses {
            // An object that is ready when first seen is not reported.
            let is_news = self.last.get(object).map_or(status.health != Health::Ready, |last| *last != status.detail);
            if is_news && self.purpose == WaitPurpose::Readiness {
                self.last.insert(object.clone(), status.detail.clone());
                run.emit(Event::Health(found.to_report()));
            }
            for (key, cause) in &status.causes {
                if lock(&self.cache.reported_causes).insert(key.clone()) {
                    run.emit(Event::Diagnosis { object: object.clone(), cause: cause.clone() });
                }
            }
        }
        let unready: Vec<_> = statuses.iter().filter(|found| !found.status.passes()).collect();
        let ready = statuses.len() - unready.len();
        if self.ready.replace(ready) != Some(ready) && self.purpose == WaitPurpose::Readiness {
            run.emit(Event::Readiness { ready, total: statuses.len() });
        }
        if is_slow && let Some(ObjectStatus { object, status, .. }) = unready.first() {
            let (what, topic) = match self.purpose {
                WaitPurpose::Readiness => ("", "readiness".to_owned()),
                WaitPurpose::Dependency => ("the dependency ", object.to_string()),
                WaitPurpose::Deletion => ("the deletion of ", status.detail.clone()),
                WaitPurpose::Diagnosis => return,
            };
            let more = if unready.len() > 1 { format!("; and for {} more", unready.len() - 1) } else { String::new() };
            run.waiting(&topic, || format!("waiting for {what}{object}: {}{more}", status.detail));
        }
    }

    /// Objects of unknown health pass a wait, so the reader is warned, once for each kind and reason.
    fn warn_of_unknowns(&self, statuses: &[ObjectStatus]) {
        for ObjectStatus { object, source, status } in statuses {
            if status.health == Health::Unknown {
                let cause = format!("the readiness of this {} cannot be known: {}", object.kind.kind, status.detail);
                let problem = Problem::new(cause).about(object).remedy(
                    "name a condition or a JSONPath in the annotation bootapply/ready-when, or exempt it with \
                     bootapply/wait: \"false\"",
                );
                self.cache.cluster.run().warn(Problem { source: source.clone(), ..problem });
            }
        }
    }
}

/// Waits until the objects of a stage or run are ready, or one has failed for good.
/// An object that is ready by existing is in the result only if someone deleted it meanwhile.
pub(crate) async fn await_ready(
    cache: &Cache,
    subjects: Vec<Subject>,
    pods: &[RequiredPod],
    options: &WaitOptions,
) -> Vec<ObjectHealth> {
    let (mut unwatched, watched): (Vec<_>, Vec<_>) = subjects.into_iter().partition(Subject::is_done_when_applied);
    let mut health = wait_until(cache, WaitPurpose::Readiness, options, |view| {
        watched.iter().map(|subject| subject.check(view)).chain(pods.iter().map(|pod| pod.check(view))).collect()
    })
    .await;
    let last_waited = *lock(&cache.last_waited);
    if let Some(last_waited) = last_waited.filter(|_| health.iter().all(|entry| entry.health.passes())) {
        unwatched.retain(|subject| !subject.is_exempt() && subject.was_written_before(last_waited));
        health.extend(find_deleted(cache, &unwatched).await);
    }
    health
}

/// One read of metadata at the end costs less than a watch on every kind, and needs no permission but `get`.
async fn find_deleted(of_run: &Cache, subjects: &[Subject]) -> Vec<ObjectHealth> {
    let mut counts = HashMap::<_, usize>::new();
    subjects.iter().for_each(|subject| *counts.entry(&subject.id.kind).or_default() += 1);
    // A list has the other stages' objects too. So only a stage with half of a kind lists it, and the others use GETs.
    let listed =
        subjects.iter().map(|subject| &subject.id).filter(|id| counts[&id.kind] * 2 >= of_run.count_of(&id.kind));
    let cache = Cache::new(&of_run.cluster, None, listed).looking_once();
    wait_until(&cache, WaitPurpose::Readiness, &WaitOptions::default(), |view| {
        subjects.iter().filter_map(|subject| subject.check_deletion(view)).collect()
    })
    .await
}

/// `outside` are the dependencies that the input does not hold.
pub(crate) async fn await_dependencies(
    cache: &Cache,
    mut subjects: Vec<Subject>,
    outside: &[&ObjectId],
    options: &WaitOptions,
) -> Result<(), Problem> {
    let cluster = &cache.cluster;
    let find = async |id: &ObjectId| {
        let reason = if is_built_in(&id.kind.group) { Reason::Rejected } else { Reason::Missing };
        let unknown = || {
            Failure::new(reason.clone(), format!("the server has no kind {}", id.kind))
                .remedy("check config.kubernetes.io/depends-on")
        };
        let found = cluster.retrying(format!("the dependency {id}"), || async {
            cluster.mapper().preferred(&id.kind).await?.ok_or_else(unknown)
        });
        match found.await {
            Ok(resource) => Ok(Subject::of(resource.scoped(id), resource, None)),
            Err(failure) => {
                Err(Problem::from(Failure { message: format!("it depends on {id}: {}", failure.message), ..failure }))
            }
        }
    };
    subjects.retain(|subject| !subject.is_done_when_applied());
    subjects.extend(try_join_all(outside.iter().map(|id| find(id))).await?);
    let health = wait_until(cache, WaitPurpose::Dependency, options, |view| {
        subjects.iter().map(|subject| subject.check(view)).collect()
    })
    .await;
    let Some(unready) = worst(&health) else { return Ok(()) };
    let stop = cluster.run().stop().map(|stop| format!("{stop}: ")).unwrap_or_default();
    Err(Problem::new(format!("{stop}it depends on {}", in_one_line(unready, options))))
}

/// Follows objects until they are ready or one has failed, and reports each new cause. After every round, `note` hears
/// of the worst of them, and whether it is stuck.
pub(crate) async fn diagnose_until_ready(
    cache: &Cache,
    subjects: &[Subject],
    options: &WaitOptions,
    note: impl Fn(Option<(String, bool)>),
) {
    let options = WaitOptions { ready_for: Duration::ZERO, ..options.clone() };
    wait_until(cache, WaitPurpose::Diagnosis, &options, |view| {
        let statuses: Vec<_> = subjects.iter().map(|subject| subject.check(view)).collect();
        let health: Vec<_> = statuses.iter().map(ObjectStatus::to_report).collect();
        note(worst(&health).map(|unready| (in_one_line(unready, &options), unready.is_stuck)));
        statuses
    })
    .await;
}

fn worst(health: &[ObjectHealth]) -> Option<&ObjectHealth> {
    let unready = health.iter().filter(|entry| !entry.health.passes());
    unready.min_by_key(|entry| (entry.health != Health::Failed, !entry.is_stuck))
}

/// With the worst finding, or with all of them if they include logs.
fn in_one_line(unready: &ObjectHealth, options: &WaitOptions) -> String {
    let shown = if options.logs.is_some() { unready.findings.len() } else { 1 };
    let findings: String = unready.findings.iter().take(shown).map(|finding| format!("; {finding}")).collect();
    format!("{}, which is not ready: {}{findings}", unready.object, unready.detail)
}

/// Waits until objects that were deleted have gone. Returns those that have not.
pub(crate) async fn await_gone(
    cluster: &Cluster,
    deleted: Vec<(ObjectId, Arc<Resource>, Written)>,
) -> Vec<ObjectHealth> {
    let cache = Cache::new(cluster, None, deleted.iter().map(|(id, ..)| id));
    let subject = |(id, resource, last)| Subject::of(id, resource, None).until(Until::Deleted).written_as(last);
    let subjects: Vec<_> = deleted.into_iter().map(subject).collect();
    let health = wait_until(&cache, WaitPurpose::Deletion, &WaitOptions::default(), |view| {
        subjects.iter().map(|subject| subject.check(view)).collect()
    })
    .await;
    health.into_iter().filter(|entry| entry.health != Health::Ready).collect()
}
