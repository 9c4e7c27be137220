//! Carries out the schedule's actions against the cluster, side by side, and gathers the report.
//!
//! The [`Driver`] is a loop: it turns each action of the schedule into a future, and gives each future's answer back to
//! the schedule. It ends when no such work is left.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use index_vec::{IndexVec, index_vec};
use tokio::sync::mpsc;

use super::context::Context;
use super::gate::{self, GateResult};
use super::options::Mode;
use super::schedule::{Blocker, Schedule, ScheduleAction};
use super::step::{self, Signal};
use super::timeline::Timeline;
use super::{admission, crd, policy_probe, prefetch, warnings};
use crate::client::Failure;
use crate::error::{Error, Problem};
use crate::event::Event;
use crate::kinds::{CRD, NAMESPACE};
use crate::manifest::Role;
use crate::plan::{PhaseId, StepId};
use crate::report::{ObjectHealth, ObjectResult, Outcome, Report};
use crate::run::Stop;
use crate::sync::lock;

/// How a piece of work ended.
enum Answer {
    Prefetched(PhaseId),
    Written(StepId, Box<ObjectResult>),
    Gate(PhaseId, GateResult),
    /// The schedule need not know of it.
    Other,
}

pub(super) struct Driver<'a> {
    context: &'a Context<'a>,
    schedule: Schedule<'a>,
    timeline: Timeline<'a>,
    work: FuturesUnordered<BoxFuture<'a, Answer>>,
    /// What serves the work, and is dropped with it.
    background: FuturesUnordered<BoxFuture<'a, ()>>,
    /// The webhooks that have blocked a write.
    blocking_webhooks: HashSet<String>,
    signals: mpsc::UnboundedSender<Signal>,
    signalled: mpsc::UnboundedReceiver<Signal>,
    /// The outcome of each step that was started and has ended.
    outcomes: IndexVec<StepId, Option<Outcome>>,
    /// What each gate saw last, by phase, so that the report's order does not depend on timing.
    health: BTreeMap<PhaseId, Vec<ObjectHealth>>,
    results: Vec<ObjectResult>,
    has_warned_of_bypass: bool,
    has_unmet_dependency: bool,
}

impl<'a> Driver<'a> {
    pub(super) fn new(context: &'a Context<'a>) -> Self {
        let (signals, signalled) = mpsc::unbounded_channel();
        Self {
            context,
            schedule: Schedule::new(context.plan, context.cluster.concurrency()),
            timeline: Timeline::new(context.plan, context.cluster.run()),
            work: FuturesUnordered::new(),
            background: FuturesUnordered::new(),
            blocking_webhooks: HashSet::new(),
            signals,
            signalled,
            outcomes: index_vec![None; context.plan.steps.len()],
            health: BTreeMap::new(),
            results: Vec::with_capacity(context.plan.steps.len()),
            has_warned_of_bypass: false,
            has_unmet_dependency: false,
        }
    }

    /// For a plan that is a part of another, which tells of the stages.
    pub(super) fn without_stage_events(self) -> Self {
        Self { timeline: self.timeline.silent(), ..self }
    }

    /// Applies one Namespace ahead of everything, if the plan has it.
    pub(super) async fn run_namespace(&mut self, name: Option<&str>) -> Result<(), Error> {
        let steps = &self.context.plan.steps;
        let found =
            steps.position(|step| step.provides(NAMESPACE) && Some(&*step.id.name) == name && step.needs.is_empty());
        let Some(index) = found else { return Ok(()) };
        self.schedule.start(index);
        let result = step::run(self.context, index, self.signals.clone()).await;
        if let (None, Some(problem)) = (self.context.done(index), result.problem()) {
            return Err(Error::Cluster(problem));
        }
        self.written(index, result);
        Ok(())
    }

    pub(super) async fn run(mut self) -> Report {
        self.background.push(prefetch::read_all(self.context));
        self.background.push(crd::follow(self.context).boxed());
        self.work.push(policy_probe::remove_leftovers(self.context).map(|_| Answer::Other).boxed());
        loop {
            if self.why_stopped().is_some() {
                self.schedule.stop();
            }
            self.execute_due_actions();
            tokio::select! {
                biased;
                Some(signal) = self.signalled.recv() => match signal {
                    Signal::Holds(step, hold) => self.schedule.holds(step, hold),
                    Signal::BlockedBy(webhook) => self.blocked_by(webhook),
                },
                Some(()) = self.background.next() => {}
                answer = self.work.next() => match answer {
                    Some(answer) => self.take(answer),
                    None => break,
                },
            }
        }
        self.schedule.abandon();
        self.execute_due_actions();
        // An object in two stages was judged at two gates. It is listed once, as unready if either found it so.
        let mut health: Vec<_> = self.health.into_values().flatten().collect();
        let unready: HashSet<_> =
            health.iter().filter(|entry| !entry.health.passes()).map(|entry| entry.object.clone()).collect();
        let mut listed = HashSet::new();
        health.retain(|entry| {
            entry.health.passes() != unready.contains(&entry.object) && listed.insert(entry.object.clone())
        });
        Report {
            results: self.results,
            health,
            stages: self.timeline.into_results(),
            has_unmet_dependency: self.has_unmet_dependency,
            problems: std::mem::take(&mut lock(&self.context.problems)),
            stage_names: self.context.plan.stage_names(),
            ..Report::default()
        }
    }

    fn execute_due_actions(&mut self) {
        let context = self.context;
        let is_replanned = |step: StepId| context.is_replanned(context.plan.steps[step].stage);
        while let Some(action) = self.schedule.next_action() {
            match action {
                ScheduleAction::Begin { phase } => self.timeline.begin(phase),
                ScheduleAction::End { phase, end } => self.timeline.end(phase, end),
                ScheduleAction::Skip { step, .. } if is_replanned(step) => {}
                ScheduleAction::Write { step } if is_replanned(step) => self.schedule.succeeded(step),
                ScheduleAction::Prefetch { phase, .. } if context.is_replanned(context.plan.phases[phase].stage) => {
                    self.schedule.prefetched(phase);
                }
                ScheduleAction::Skip { step, blocker } => self.skip(step, blocker),
                ScheduleAction::Prefetch { phase, steps } => {
                    self.work
                        .push(prefetch::read_again(context, steps).map(move |()| Answer::Prefetched(phase)).boxed());
                }
                ScheduleAction::Write { step } => {
                    let write = step::run(context, step, self.signals.clone());
                    self.work.push(write.map(move |result| Answer::Written(step, result.into())).boxed());
                }
                ScheduleAction::AwaitGate { phase } => {
                    self.work.push(gate::pass(context, phase).map(move |result| Answer::Gate(phase, result)).boxed());
                }
            }
        }
    }

    fn blocked_by(&mut self, webhook: String) {
        self.schedule.blocked_by(&webhook);
        if self.context.writes() && self.blocking_webhooks.insert(webhook.clone()) {
            self.background.push(admission::diagnose_backend(self.context, webhook).boxed());
        }
    }

    fn take(&mut self, answer: Answer) {
        match answer {
            Answer::Prefetched(phase) => self.schedule.prefetched(phase),
            Answer::Written(step, result) => self.written(step, *result),
            Answer::Gate(phase, gate_result) => self.left_gate(phase, gate_result),
            Answer::Other => {}
        }
    }

    fn written(&mut self, index: StepId, result: ObjectResult) {
        let step = &self.context.plan.steps[index];
        self.outcomes[index] = Some(result.outcome);
        let has_failed = matches!(result.outcome, Outcome::Failed | Outcome::Skipped);
        // The whole stage needs an absent object to be gone.
        self.has_unmet_dependency |= result.outcome == Outcome::Skipped || has_failed && step.role == Role::Absent;
        if has_failed {
            self.publish(result);
            self.schedule.failed(index);
            return self.halt_if_strict();
        }
        self.schedule.succeeded(index);
        if step.provides(CRD) && self.context.writes() {
            self.work.push(crd::await_listed(self.context, index).map(|_| Answer::Other).boxed());
        }
        if result.outcome == Outcome::Created
            && !self.has_warned_of_bypass
            && let Some(warning) = warnings::bypassed_admission(self.context, index)
        {
            self.has_warned_of_bypass = true;
            self.context.cluster.run().warn(warning);
        }
        // A namespace that the input does not hold is reported only if this run created it.
        if step.role != Role::ImpliedNamespace || result.outcome == Outcome::Created {
            self.publish(result);
        }
    }

    fn left_gate(&mut self, phase: PhaseId, gate_result: GateResult) {
        match gate_result {
            GateResult::NotAwaited => self.schedule.gate_passed(phase),
            GateResult::Ready(health) => {
                self.health.insert(phase, health);
                self.timeline.note_ready(phase);
                self.schedule.gate_passed(phase);
            }
            GateResult::Replanned(report) => {
                let has_passed = report.is_success();
                self.has_unmet_dependency |= report.has_unmet_dependency;
                self.results.extend(report.results);
                lock(&self.context.problems).extend(report.problems);
                self.left_gate(
                    phase,
                    if has_passed { GateResult::NotAwaited } else { GateResult::NotReady(report.health) },
                );
            }
            GateResult::NotReady(health) => {
                self.health.insert(phase, health);
                self.schedule.gate_failed(phase);
                self.halt_if_strict();
            }
        }
    }

    fn halt_if_strict(&self) {
        if self.context.options.mode == Mode::Strict {
            self.context.halt.cancel();
        }
    }

    fn why_stopped(&self) -> Option<String> {
        if self.context.halt.is_cancelled() {
            return Some(Failure::halted().message);
        }
        self.context.cluster.run().stop().map(|stop| stop.to_string())
    }

    fn skip(&mut self, index: StepId, blocker: Blocker) {
        let plan = self.context.plan;
        let step = &plan.steps[index];
        let reason = match blocker {
            _ if self.context.cluster.run().is_cancelled() => Stop::Cancelled.to_string(),
            Blocker::Step(need) => {
                let fate = if self.outcomes[need] == Some(Outcome::Failed) { "failed" } else { "was skipped" };
                format!("it needs {}, which {fate}", plan.steps[need].id)
            }
            Blocker::Phase(phase) => match plan.stages.get(plan.phases[phase].stage) {
                Some(stage) if plan.phases[phase].stage != step.stage => {
                    format!("it needs stage {}, which did not finish", stage.name)
                }
                _ => "an earlier part of its stage did not finish".to_owned(),
            },
            Blocker::Stopped => self.why_stopped().unwrap_or_default(),
        };
        let result = ObjectResult::new(step.id.clone(), Some(&step.manifest.source), Outcome::Skipped);
        self.publish(result.because(Problem::new(reason)));
    }

    fn publish(&mut self, result: ObjectResult) {
        self.context.cluster.run().emit(Event::Object(result.clone()));
        self.results.push(result);
    }
}
