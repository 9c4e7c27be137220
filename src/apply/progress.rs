//! What this run has done so far, which later steps go by.

use std::sync::{Arc, Mutex, OnceLock};

use tokio::time::Instant;

use crate::client::Resource;
use crate::health::Written;
use crate::id::ObjectId;
use crate::kinds::API_SERVICE;
use crate::plan::{DependencyKind, Plan, Step};
use crate::report::Outcome;
use crate::sync::lock;

/// A step that succeeded.
pub(super) struct Done {
    pub id: ObjectId,
    pub outcome: Outcome,
    pub at: Instant,
    pub resource: Arc<Resource>,
    pub written: Written,
}

pub(super) struct Progress<'a> {
    plan: &'a Plan,
    done: Vec<OnceLock<Done>>,
    last_write: Mutex<Instant>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let done = plan.steps.iter().map(|_| OnceLock::new()).collect();
        Self { plan, done, last_write: Mutex::new(Instant::now()) }
    }

    pub(super) fn done(&self, index: usize) -> Option<&Done> {
        self.done[index].get()
    }

    /// The identity and UID of all that was applied.
    pub(super) fn applied(&self) -> Vec<(&ObjectId, &str)> {
        self.done.iter().filter_map(OnceLock::get).map(|done| (&done.id, done.written.uid.as_str())).collect()
    }

    pub(super) fn ended_as(&self, index: usize, outcome: Outcome) -> bool {
        self.done(index).is_some_and(|done| done.outcome == outcome)
    }

    pub(super) fn record(&self, index: usize, done: Done) {
        if done.outcome != Outcome::Unchanged {
            *lock(&self.last_write) = done.at;
        }
        self.done[index].get_or_init(|| done);
    }

    /// When this run last changed an object. Any such change may yet provide what another object lacks.
    pub(super) fn last_write(&self) -> Instant {
        *lock(&self.last_write)
    }

    /// Whether this run created the step's namespace or CRD, so that the step's object cannot exist yet.
    pub(super) fn is_in_new_namespace_or_crd(&self, step: &Step) -> bool {
        step.needs.iter().any(|&(need, link)| {
            let holds_objects = link == DependencyKind::NamespaceOrCrd && !self.plan.steps[need].id.is(API_SERVICE);
            holds_objects && self.ended_as(need, Outcome::Created)
        })
    }

    /// What this run did to the CRD of a step's kind.
    pub(super) fn definition_of(&self, step: &Step) -> Option<&Done> {
        self.done(self.plan.definitions.get(&step.id.kind)?.0)
    }
}
