//! The order of work as one graph: stages, tiers, and what each object needs first. No I/O.
//!
//! A [`Plan`] has a [`Step`] for each object. Three things order the steps, from coarse to fine: phases, which follow
//! the input's stages; [`Tier`]s, which order the kinds within a phase; and links between single steps.

mod built_in;
mod graph;
mod links;
mod namespaces;
mod overlays;
mod phase;
mod references;
mod sort;
mod step;
#[cfg(test)]
pub(crate) mod tests;
mod tier;

pub(crate) use self::built_in::{is_misspelt, moved_to};
pub use self::graph::{Order, Plan, PlanOptions};
pub(crate) use self::links::workloads_behind;
pub(crate) use self::phase::{Op, PhaseGate};
pub(crate) use self::references::{claims, service_of_webhook, webhook_names};
pub use self::step::Step;
pub(crate) use self::step::{DependencyKind, PhaseId, StageId, StepId};
pub use self::tier::Tier;
