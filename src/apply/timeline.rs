//! Turns the beginnings and ends of phases into each stage's events, outcome and time.
//!
//! A stage's event tells how it left its gate. The report tells how it is at the end of the run: see [`revise`].

use std::collections::HashSet;

use index_vec::{IndexVec, index_vec};
use tokio::time::Instant;

use super::context::Context;
use super::schedule::PhaseEnd;
use crate::event::Event;
use crate::id::ObjectId;
use crate::plan::{PhaseId, Plan, StageId};
use crate::report::{Report, StageOutcome, StageResult};
use crate::run::Run;

#[derive(Clone)]
enum StageState {
    Waiting,
    /// `outcome` is how the stage ends if nothing fails.
    Running {
        since: Instant,
        outcome: StageOutcome,
    },
    Ended(StageResult),
}

pub(super) struct Timeline<'a> {
    plan: &'a Plan,
    run: &'a Run,
    /// Empty for an input without stages, which gets no stage events.
    stages: IndexVec<StageId, StageState>,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(plan: &'a Plan, run: &'a Run) -> Self {
        Self { plan, run, stages: index_vec![StageState::Waiting; plan.stages.len()] }
    }

    pub(super) fn silent(self) -> Self {
        Self { stages: IndexVec::new(), ..self }
    }

    pub(super) fn begin(&mut self, phase: PhaseId) {
        let stage = self.plan.phases[phase].stage;
        if let Some(state @ StageState::Waiting) = self.stages.get_mut(stage) {
            *state = StageState::Running { since: Instant::now(), outcome: StageOutcome::Applied };
            self.run.emit(Event::StageStarted { name: self.plan.stages[stage].name.clone() });
        }
    }

    pub(super) fn note_ready(&mut self, phase: PhaseId) {
        if let Some(StageState::Running { outcome, .. }) = self.stages.get_mut(self.plan.phases[phase].stage)
            && self.plan.last_phase_of_stage(phase) == phase
        {
            *outcome = StageOutcome::Ready;
        }
    }

    pub(super) fn end(&mut self, phase: PhaseId, end: PhaseEnd) {
        let stage = self.plan.phases[phase].stage;
        let (outcome, duration) = match (self.stages.get(stage), end) {
            (None | Some(StageState::Ended(_)), _) => return,
            (_, PhaseEnd::Passed) if self.plan.last_phase_of_stage(phase) != phase => return,
            (Some(StageState::Waiting), _) => (StageOutcome::Skipped, Default::default()),
            (Some(StageState::Running { since, outcome }), PhaseEnd::Passed) => (*outcome, since.elapsed()),
            (Some(StageState::Running { since, .. }), _) => (shortfall(self.run), since.elapsed()),
        };
        let result = StageResult { name: self.plan.stages[stage].name.clone(), outcome, duration };
        self.run.emit(Event::Stage(result.clone()));
        self.stages[stage] = StageState::Ended(result);
    }

    pub(super) fn into_results(self) -> Vec<StageResult> {
        let result = |state| if let StageState::Ended(result) = state { Some(result) } else { None };
        self.stages.into_iter().filter_map(result).collect()
    }
}

fn shortfall(run: &Run) -> StageOutcome {
    if run.is_cancelled() { StageOutcome::Interrupted } else { StageOutcome::Failed }
}

/// Brings the stages' outcomes up to date with what was found after their gates. `was_awaited` says that the run
/// ended with a wait for all objects.
pub(super) fn revise(context: &Context<'_>, report: &mut Report, was_awaited: bool) {
    let mut failed: HashSet<ObjectId> = report.unready().map(|entry| entry.object.clone()).collect();
    failed.extend(report.problems.iter().filter_map(|problem| problem.object.as_deref().cloned()));
    for (index, stage) in report.stages.iter_mut().enumerate() {
        if !matches!(stage.outcome, StageOutcome::Ready | StageOutcome::Applied) {
            continue;
        }
        if !failed.is_empty() && context.all_done(Some(index.into())).iter().any(|(_, done)| failed.contains(&done.id))
        {
            stage.outcome = shortfall(context.cluster.run());
        } else if was_awaited {
            stage.outcome = StageOutcome::Ready;
        }
    }
}
