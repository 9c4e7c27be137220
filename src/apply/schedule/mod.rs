//! Decides what starts when. It is a state machine without I/O or clocks.
//!
//! `machine` has the states of all steps and phases, and `tiers` the order of the steps within one phase.

mod machine;
#[cfg(test)]
mod tests;
mod tiers;

pub(super) use self::machine::{Action, Blocker, PhaseEnd, Schedule};
pub(super) use self::tiers::Hold;
