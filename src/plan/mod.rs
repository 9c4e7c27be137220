//! The order of work as one graph: stages, tiers, and what each object needs first. No I/O.

mod backends;
mod built_in;
mod graph;
mod links;
mod namespaces;
mod options;
mod phase;
mod place;
mod references;
mod sort;
mod step;
#[cfg(test)]
pub(crate) mod tests;
mod tier;

pub use self::graph::Plan;
pub use self::options::{Order, PlanOptions};
pub(crate) use self::phase::PhaseGate;
pub(crate) use self::references::{claims, webhook_names};
pub(crate) use self::step::Link;
pub use self::step::Step;
pub use self::tier::Tier;
