//! An object that exists, and that a run may delete or release.

use std::sync::Arc;

use serde_json::Value;

use crate::client::{Failure, Resource};
use crate::cluster::Cluster;
use crate::error::Source;
use crate::event::Event;
use crate::id::ObjectId;
use crate::ownership::object::{Objection, OurManager, objection};
use crate::report::{ObjectResult, Outcome, Report};
use crate::ssa::Live;

pub(super) struct Member {
    pub id: ObjectId,
    pub resource: Arc<Resource>,
    /// The object without its `managedFields`, which are often most of its size.
    pub live: Value,
    pub source: Option<Source>,
    /// The place of the object's stage in the plan; 0 for an object that no input names.
    pub phase: usize,
    pub objection: Option<Objection>,
    pub claim: Claim,
}

/// What our field manager has on an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// An entry in `managedFields`.
    Entry,
    /// Only a patch, under the field manager for patches.
    Patch,
    /// No entry, because an earlier run put the object in the set under this other field manager.
    OtherManager(String),
    Nothing,
}

impl Member {
    pub(super) fn new(resource: Arc<Resource>, live: Live, claimant: &OurManager<'_>) -> Self {
        let objection = objection(&live, claimant);
        let claim = if has_entry(&live, claimant.name) { Claim::Entry } else { Claim::Nothing };
        let live = live.body;
        Self { id: resource.id_of(&live), resource, live, source: None, phase: 0, objection, claim }
    }

    pub(super) fn result(&self, outcome: Outcome) -> ObjectResult {
        ObjectResult::new(self.id.clone(), self.source.as_ref(), outcome)
    }

    pub(super) fn failed(&self, failure: Failure) -> ObjectResult {
        failed(self.result(Outcome::Failed), failure)
    }
}

pub(super) fn has_entry(live: &Live, manager: &str) -> bool {
    live.main_entries().any(|entry| entry.manager == manager)
}

pub(super) fn failed(result: ObjectResult, failure: Failure) -> ObjectResult {
    result.failed(failure.kind(), failure.into())
}

/// Tells the listener a result, and adds the result to the report.
pub(super) fn publish(cluster: &Cluster, report: &mut Report, result: ObjectResult) {
    cluster.run().emit(Event::Object(result.clone()));
    report.results.push(result);
}
