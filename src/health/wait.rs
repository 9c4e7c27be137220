//! Judges again whenever something changes, until there is an answer or the run stops.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::cache::{Cache, View};
use super::judgement::{Judgement, Outlook};
use super::options::WaitOptions;
use crate::error::Problem;
use crate::event::Event;
use crate::id::ObjectId;
use crate::report::{Health, ObjectHealth};
use crate::run::QUIET_WAIT;
use crate::sync::lock;

/// Changes that come within this are judged together.
const BATCH: Duration = Duration::from_millis(15);
/// The longest time between rounds, since some verdicts change with the time alone.
const TICK: Duration = Duration::from_millis(250);
/// How long a final failure waits for the pods and events that explain it.
const EXPLANATION: Duration = Duration::from_secs(1);

/// What a wait is for. Only the run's own wait counts as its progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Readiness,
    Dependency,
    Deletion,
}

pub(super) async fn wait_until(
    cache: &Cache,
    purpose: Purpose,
    options: &WaitOptions,
    judge: impl Fn(&View<'_>) -> Vec<Judgement>,
) -> Vec<ObjectHealth> {
    let run = cache.cluster.run();
    let mut changed = cache.changed.subscribe();
    let mut reporter = ProgressReporter { cache, purpose, started: Instant::now(), last: HashMap::new(), ready: None };
    let mut failed_at = None;
    loop {
        let round = Instant::now();
        changed.mark_unchanged();
        let (judgements, is_incomplete) = {
            let view = View::of(cache, options);
            (judge(&view), view.is_incomplete.get())
        };
        let is_over = if !cache.follows() {
            !is_incomplete
        } else if judgements.iter().any(|judgement| judgement.outlook == Outlook::Final) {
            !is_incomplete || failed_at.get_or_insert(round).elapsed() >= EXPLANATION
        } else {
            judgements.iter().all(Judgement::passes)
        };
        if cache.follows() {
            reporter.tell(&judgements, is_incomplete && !is_over);
        }
        if !is_over && !is_incomplete {
            cache.has_waited.store(true, Ordering::Relaxed);
        }
        if is_over || run.stop().is_some() {
            reporter.admit_unknowns(&judgements);
            return judgements.into_iter().map(|judgement| judgement.entry).collect();
        }
        // However many objects there are, judging takes at most a fifth of the time.
        let rest = BATCH.max(round.elapsed() * 4);
        let _ = run.until_stopped(async { tokio::join!(timeout(TICK, changed.changed()), sleep(rest)) }).await;
    }
}

/// Turns the rounds of one wait into events.
struct ProgressReporter<'a> {
    cache: &'a Cache,
    purpose: Purpose,
    started: Instant,
    last: HashMap<ObjectId, String>,
    ready: Option<usize>,
}

impl ProgressReporter<'_> {
    fn tell(&mut self, judgements: &[Judgement], is_incomplete: bool) {
        let run = self.cache.cluster.run();
        let is_slow = self.started.elapsed() >= QUIET_WAIT;
        if is_incomplete && !is_slow && self.ready.is_none() {
            return;
        }
        for Judgement { entry, causes, .. } in judgements {
            // An object that is ready when first seen is not reported.
            let is_news =
                self.last.get(&entry.object).map_or(entry.health != Health::Ready, |last| *last != entry.detail);
            if is_news && self.purpose == Purpose::Readiness {
                self.last.insert(entry.object.clone(), entry.detail.clone());
                run.emit(Event::Health(entry.clone()));
            }
            for (_, cause) in causes.iter().filter(|(key, _)| lock(&self.cache.told).insert(key.clone())) {
                run.emit(Event::Diagnosis { object: entry.object.clone(), cause: cause.clone() });
            }
        }
        let unready: Vec<_> =
            judgements.iter().filter(|judgement| !judgement.passes()).map(|judgement| &judgement.entry).collect();
        let ready = judgements.len() - unready.len();
        if self.ready.replace(ready) != Some(ready) && self.purpose == Purpose::Readiness {
            run.emit(Event::Readiness { ready, total: judgements.len() });
        }
        if let (Some(first), true) = (unready.first(), is_slow) {
            let (what, topic) = match self.purpose {
                Purpose::Readiness => ("", "readiness".to_owned()),
                Purpose::Dependency => ("the dependency ", first.object.to_string()),
                Purpose::Deletion => ("the deletion of ", first.detail.clone()),
            };
            let more = if unready.len() > 1 { format!("; and for {} more", unready.len() - 1) } else { String::new() };
            run.waiting(&topic, || format!("waiting for {what}{}: {}{more}", first.object, first.detail));
        }
    }

    /// Objects of unknown health pass a wait, so the reader is warned, once for each kind and reason.
    fn admit_unknowns(&self, judgements: &[Judgement]) {
        let entries = judgements.iter().map(|judgement| &judgement.entry).filter(|_| self.cache.follows());
        for entry in entries.filter(|entry| entry.health == Health::Unknown) {
            let problem = Problem::new(format!(
                "the readiness of this {} cannot be known: {}",
                entry.object.kind.kind, entry.detail
            ))
            .remedy(
                "name a condition or a JSONPath in the annotation bootapply/ready-when, or exempt it with bootapply/wait: \"false\"",
            );
            self.cache.cluster.run().warn(Problem { source: entry.source.clone(), ..problem.about(&entry.object) });
        }
    }
}
