//! Decides what starts when. It is a state machine without I/O or clocks: the caller asks for actions, carries them
//! out, and reports how they ended.
//!
//! A step starts only after the steps that it needs have succeeded and the phases before its own have passed their
//! gates. Every step is written or skipped exactly once, and every phase ends exactly once.

#[cfg(test)]
mod tests;
mod tiers;

use std::collections::{BTreeSet, HashMap, VecDeque};

use index_vec::{IndexVec, index_vec};

pub(super) use self::tiers::Hold;
use self::tiers::Tiers;
use crate::plan::{PhaseId, Plan, StepId, webhook_names};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ScheduleAction {
    /// The phase has begun. No answer is due.
    Begin { phase: PhaseId },
    /// Read the objects of a tier that has just opened, then call [`Schedule::prefetched`].
    Prefetch { phase: PhaseId, steps: Vec<StepId> },
    /// Apply the step, then call [`Schedule::succeeded`] or [`Schedule::failed`].
    Write { step: StepId },
    /// All of the phase is written. Wait at its gate, then call [`Schedule::gate_passed`] or [`Schedule::gate_failed`].
    AwaitGate { phase: PhaseId },
    /// The step will never start. No answer is due.
    Skip { step: StepId, blocker: Blocker },
    /// The phase has ended. No answer is due.
    End { phase: PhaseId, end: PhaseEnd },
}

/// The first cause of a skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blocker {
    Step(StepId),
    Phase(PhaseId),
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PhaseEnd {
    Passed,
    Failed,
    NeverBegan,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StepState {
    Waiting { unmet_needs: usize },
    Running(Hold),
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PhaseState {
    Waiting { unmet_needs: usize },
    Prefetching,
    Writing,
    AtGate,
    Ended,
}

struct PhaseProgress {
    state: PhaseState,
    tiers: Tiers,
    steps: Vec<StepId>,
    /// How many steps have not ended, counting those that another stage writes for this one.
    unfinished: usize,
    /// Whether any of those has failed or was skipped.
    has_lost_a_step: bool,
    followers: Vec<PhaseId>,
}

pub(super) struct Schedule<'a> {
    plan: &'a Plan,
    steps: IndexVec<StepId, StepState>,
    dependents: IndexVec<StepId, Vec<StepId>>,
    phases: IndexVec<PhaseId, PhaseProgress>,
    /// The phases that may be able to go on. No other phase is looked at, so a step costs the same in any plan.
    changed: BTreeSet<PhaseId>,
    /// The phases whose next step lacks only a slot.
    short_of_slots: BTreeSet<PhaseId>,
    concurrency: usize,
    slots_taken: usize,
    /// The steps that declare a webhook of each name. It is built when a webhook first blocks a step.
    webhooks: Option<HashMap<String, Vec<StepId>>>,
    due: VecDeque<ScheduleAction>,
    is_stopped: bool,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(plan: &'a Plan, concurrency: usize) -> Self {
        let mut phases = IndexVec::<PhaseId, PhaseProgress>::with_capacity(plan.phases.len());
        for (index, phase) in plan.phases.iter_enumerated() {
            phase.after.iter().for_each(|&earlier| phases[earlier].followers.push(index));
            let (state, tiers) = (PhaseState::Waiting { unmet_needs: phase.after.len() }, Tiers::default());
            phases.push(PhaseProgress {
                state,
                tiers,
                steps: Vec::new(),
                unfinished: 0,
                has_lost_a_step: false,
                followers: Vec::new(),
            });
        }
        let mut dependents = index_vec![Vec::new(); plan.steps.len()];
        for (index, step) in plan.steps.iter_enumerated() {
            step.needs().for_each(|need| dependents[need].push(index));
            plan.phases_holding(step).for_each(|phase| phases[phase].unfinished += 1);
            let phase = &mut phases[step.phase];
            phase.steps.push(index);
            phase.tiers.add(step.tier, index);
            if step.needs.is_empty() {
                phase.tiers.mark_startable(step.tier, index);
            }
        }
        Self {
            plan,
            steps: plan.steps.iter().map(|step| StepState::Waiting { unmet_needs: step.needs.len() }).collect(),
            dependents,
            changed: phases.indices().collect(),
            phases,
            short_of_slots: BTreeSet::new(),
            concurrency,
            slots_taken: 0,
            webhooks: None,
            due: VecDeque::new(),
            is_stopped: false,
        }
    }

    /// What to do now. None means that nothing can happen until an earlier action is answered.
    pub(super) fn next_action(&mut self) -> Option<ScheduleAction> {
        loop {
            if let Some(action) = self.due.pop_front() {
                return Some(action);
            }
            let has_slot = self.slots_taken < self.concurrency;
            let phase = match self.changed.pop_first() {
                None if has_slot => self.short_of_slots.pop_first()?,
                changed => changed?,
            };
            self.advance(phase);
        }
    }

    /// Makes at most one move in a phase. After a move the phase is marked as changed, so it is looked at again.
    fn advance(&mut self, index: PhaseId) {
        let phase = &mut self.phases[index];
        let is_written = phase.unfinished == 0;
        match phase.state {
            PhaseState::Writing if is_written && phase.has_lost_a_step => self.fail_phase(index),
            PhaseState::Writing if is_written => {
                phase.state = PhaseState::AtGate;
                self.due.push_back(ScheduleAction::AwaitGate { phase: index });
            }
            _ if self.is_stopped => {}
            PhaseState::Waiting { unmet_needs: 0 } => {
                phase.state = PhaseState::Writing;
                self.due.push_back(ScheduleAction::Begin { phase: index });
                self.changed.insert(index);
            }
            PhaseState::Writing => self.start_step_or_tier(index),
            _ => {}
        }
    }

    fn start_step_or_tier(&mut self, index: PhaseId) {
        let phase = &mut self.phases[index];
        if let Some(step) = phase.tiers.next() {
            if self.slots_taken < self.concurrency {
                self.start(step);
                self.due.push_back(ScheduleAction::Write { step });
            } else {
                self.short_of_slots.insert(index);
            }
        } else if let Some(mut steps) = phase.tiers.open_next() {
            phase.state = PhaseState::Prefetching;
            steps.retain(|&step| matches!(self.steps[step], StepState::Waiting { .. }));
            self.due.push_back(ScheduleAction::Prefetch { phase: index, steps });
        }
    }

    /// Marks a waiting step as running, whether or not its turn has come.
    pub(super) fn start(&mut self, step: StepId) {
        self.set_state(step, StepState::Running(Hold::Slot));
    }

    pub(super) fn prefetched(&mut self, phase: PhaseId) {
        self.phases[phase].state = PhaseState::Writing;
        self.changed.insert(phase);
    }

    /// A report that arrives after the step has ended is ignored.
    pub(super) fn holds(&mut self, step: StepId, hold: Hold) {
        if matches!(self.steps[step], StepState::Running(_)) {
            self.set_state(step, StepState::Running(hold));
        }
    }

    /// A webhook that blocks a write is registered already. Holding its configuration back then protects nothing, and
    /// the input's version may be what mends it, so that step starts out of turn.
    ///
    /// The server names only the webhook, and several configurations may use one name, so all of those start.
    pub(super) fn blocked_by(&mut self, webhook: &str) {
        let webhooks = self.webhooks.get_or_insert_with(|| steps_by_webhook(self.plan));
        for step in webhooks.remove(webhook).unwrap_or_default() {
            if matches!(self.steps[step], StepState::Waiting { .. }) && !self.is_stopped {
                self.start(step);
                self.due.push_back(ScheduleAction::Write { step });
            }
        }
    }

    pub(super) fn succeeded(&mut self, step: StepId) {
        self.set_state(step, StepState::Ended);
        for dependent in std::mem::take(&mut self.dependents[step]) {
            if let StepState::Waiting { unmet_needs } = self.steps[dependent] {
                self.set_state(dependent, StepState::Waiting { unmet_needs: unmet_needs - 1 });
            }
        }
    }

    pub(super) fn failed(&mut self, step: StepId) {
        let dependents = self.lose(step);
        self.skip(dependents, Blocker::Step(step));
    }

    pub(super) fn gate_passed(&mut self, phase: PhaseId) {
        for follower in self.end_phase(phase, PhaseEnd::Passed) {
            if let PhaseState::Waiting { unmet_needs } = &mut self.phases[follower].state {
                *unmet_needs -= 1;
                self.changed.insert(follower);
            }
        }
    }

    pub(super) fn gate_failed(&mut self, phase: PhaseId) {
        self.fail_phase(phase);
    }

    /// Starts no further step or phase. Running steps are still to be answered.
    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// Skips all that has not started. It is for when no answer is outstanding, and leaves only actions that need none.
    pub(super) fn abandon(&mut self) {
        self.skip(self.steps.indices().collect(), Blocker::Stopped);
        for phase in self.phases.indices() {
            match self.phases[phase].state {
                PhaseState::Ended => {}
                PhaseState::Waiting { .. } => drop(self.end_phase(phase, PhaseEnd::NeverBegan)),
                _ => drop(self.end_phase(phase, PhaseEnd::Failed)),
            }
        }
    }

    fn fail_phase(&mut self, failed: PhaseId) {
        let mut pending = VecDeque::from(self.end_phase(failed, PhaseEnd::Failed));
        while let Some(phase) = pending.pop_front() {
            if matches!(self.phases[phase].state, PhaseState::Waiting { .. }) {
                self.skip(self.phases[phase].steps.clone(), Blocker::Phase(failed));
                pending.extend(self.end_phase(phase, PhaseEnd::NeverBegan));
            }
        }
    }

    /// Returns the phases that follow.
    fn end_phase(&mut self, phase: PhaseId, end: PhaseEnd) -> Vec<PhaseId> {
        self.phases[phase].state = PhaseState::Ended;
        self.due.push_back(ScheduleAction::End { phase, end });
        std::mem::take(&mut self.phases[phase].followers)
    }

    /// Skips those of the steps that are still waiting, and all that needs them.
    fn skip(&mut self, steps: Vec<StepId>, blocker: Blocker) {
        let mut pending = VecDeque::from(steps);
        while let Some(step) = pending.pop_front() {
            if matches!(self.steps[step], StepState::Waiting { .. }) {
                self.due.push_back(ScheduleAction::Skip { step, blocker });
                pending.extend(self.lose(step));
            }
        }
    }

    /// Ends a step without success, and returns the steps that need it.
    fn lose(&mut self, step: StepId) -> Vec<StepId> {
        self.set_state(step, StepState::Ended);
        for phase in self.plan.phases_holding(&self.plan.steps[step]) {
            self.phases[phase].has_lost_a_step = true;
        }
        std::mem::take(&mut self.dependents[step])
    }

    /// The only place that changes a step's state, so that the tiers and the slots always agree with it.
    fn set_state(&mut self, step: StepId, new: StepState) {
        let (phase, tier) = (self.plan.steps[step].phase, self.plan.steps[step].tier);
        let tiers = &mut self.phases[phase].tiers;
        let old = std::mem::replace(&mut self.steps[step], new);
        match old {
            StepState::Waiting { .. } => tiers.unmark_startable(tier, step),
            StepState::Running(hold) => tiers.remove_hold(hold),
            StepState::Ended => {}
        }
        match new {
            StepState::Waiting { unmet_needs: 0 } => tiers.mark_startable(tier, step),
            StepState::Running(hold) => tiers.add_hold(hold),
            _ => {}
        }
        self.slots_taken += usize::from(new == StepState::Running(Hold::Slot));
        self.slots_taken -= usize::from(old == StepState::Running(Hold::Slot));
        self.changed.insert(phase);
        if new == StepState::Ended {
            for holder in self.plan.phases_holding(&self.plan.steps[step]) {
                self.phases[holder].unfinished -= 1;
                self.changed.insert(holder);
            }
        }
    }
}

/// A configuration with `depends-on` is left out, since it must never start early.
fn steps_by_webhook(plan: &Plan) -> HashMap<String, Vec<StepId>> {
    let mut steps = HashMap::<_, Vec<_>>::new();
    for (index, step) in plan.steps.iter_enumerated().filter(|(_, step)| step.depends_on.is_empty()) {
        for name in webhook_names(step) {
            steps.entry(name).or_default().push(index);
        }
    }
    steps
}
