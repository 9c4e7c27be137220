//! The order of the steps within one phase.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::{StepId, Tier};

/// What a running step keeps from starting. Each hold includes the holds listed before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::apply) enum Hold {
    Nothing,
    /// The phase's webhooks and policy bindings, which could reject the step's next attempt.
    Interceptors,
    /// All later tiers of the phase.
    LaterTiers,
    /// One of the places that `--concurrency` allows in the whole run.
    Slot,
}

#[derive(Default)]
pub(super) struct Tiers {
    /// The tiers that are not open yet, with their steps.
    closed: BTreeMap<Tier, Vec<StepId>>,
    /// The waiting steps whose needs are met.
    startable: BTreeSet<(Tier, StepId)>,
    /// How many running steps have each hold.
    holding: [usize; 4],
}

impl Tiers {
    pub(super) fn add(&mut self, tier: Tier, step: StepId) {
        self.closed.entry(tier).or_default().push(step);
    }

    pub(super) fn mark_startable(&mut self, tier: Tier, step: StepId) {
        self.startable.insert((tier, step));
    }

    pub(super) fn unmark_startable(&mut self, tier: Tier, step: StepId) {
        self.startable.remove(&(tier, step));
    }

    pub(super) fn add_hold(&mut self, hold: Hold) {
        self.holding[hold as usize] += 1;
    }

    pub(super) fn remove_hold(&mut self, hold: Hold) {
        self.holding[hold as usize] -= 1;
    }

    /// The step that may start next.
    pub(super) fn next(&self) -> Option<StepId> {
        let (tier, step) = self.first_in_open_tier()?;
        let awaits_its_turn = tier == Tier::Files && self.is_held(Hold::LaterTiers);
        (!awaits_its_turn).then_some(step)
    }

    /// Opens the next tier and returns its steps, unless an earlier step holds the tier back.
    pub(super) fn open_next(&mut self) -> Option<Vec<StepId>> {
        let (&tier, _) = self.closed.first_key_value()?;
        let hold = if tier == Tier::Interceptors { Hold::Interceptors } else { Hold::LaterTiers };
        if self.first_in_open_tier().is_some() || self.is_held(hold) {
            return None;
        }
        self.closed.remove(&tier)
    }

    fn first_in_open_tier(&self) -> Option<(Tier, StepId)> {
        self.startable.first().copied().filter(|(tier, _)| !self.closed.contains_key(tier))
    }

    fn is_held(&self, at_least: Hold) -> bool {
        self.holding[at_least as usize..].iter().any(|&steps| steps > 0)
    }
}
