//! What the writes of all objects share.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::lookups::Lookups;
use crate::apply::options::{ApplyOptions, Execution};
use crate::apply::progress::{Done, Progress};
use crate::applyset::ApplySet;
use crate::client::Failure;
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::id::{GroupKind, ObjectId};
use crate::plan::{Plan, Step};
use crate::report::Outcome;
use crate::sync::lock;

type Schemas = HashMap<(GroupKind, String), Option<Arc<Value>>>;

/// How actions are carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Write,
    /// As dry runs on the server.
    Preview,
    /// By comparison, with no request but reads.
    Compare,
}

pub(in crate::apply) struct Writer<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) plan: &'a Plan,
    pub(super) options: &'a ApplyOptions,
    pub(super) set: Option<&'a ApplySet>,
    pub(super) way: Way,
    pub(super) with_diffs: bool,
    pub(super) lookups: Lookups<'a>,
    pub progress: Progress<'a>,
    /// Cancelled once strict mode has seen a failure.
    pub halt: CancellationToken,
    /// In file order, even retries go one at a time.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Whether RBAC has refused an object for good.
    pub(super) was_denied: AtomicBool,
    schemas: Mutex<Schemas>,
}

impl<'a> Writer<'a> {
    pub(in crate::apply) fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        options: &'a ApplyOptions,
        set: Option<&'a ApplySet>,
        execution: Execution,
    ) -> Self {
        let way = match execution {
            Execution::Write => Way::Write,
            _ if options.read_only => Way::Compare,
            _ => Way::Preview,
        };
        if way == Way::Compare {
            let cause = "a read-only comparison shows no defaults, and nothing that validation or admission would do";
            cluster.run().warn(Problem::new(cause));
        }
        Self {
            cluster,
            plan,
            options,
            set,
            way,
            with_diffs: execution == Execution::Diff,
            lookups: Lookups::new(cluster, plan),
            progress: Progress::new(plan),
            halt: CancellationToken::new(),
            turn: Default::default(),
            was_denied: Default::default(),
            schemas: Default::default(),
        }
    }

    /// Whether the object is only to be created, and this run has not created it.
    pub(in crate::apply) fn leaves_alone(&self, index: usize) -> bool {
        self.options.creates_only(&self.plan.steps[index]) && !self.progress.ended_as(index, Outcome::Created)
    }

    /// The schema in force for a custom resource, where the input's CRD tells.
    pub(super) fn schema(&self, step: &Step) -> Option<Arc<Value>> {
        let (index, definition) = self.plan.definitions.get(&step.id.kind)?;
        if self.leaves_alone(*index) {
            return None;
        }
        let key = (step.id.kind.clone(), step.manifest.version.clone());
        lock(&self.schemas)
            .entry(key)
            .or_insert_with(|| definition.schema(&step.manifest.version).map(Arc::new))
            .clone()
    }

    /// The set that a step's object joins. Neither a patch nor a namespace that is only needed joins one.
    pub(super) fn set_of(&self, step: &Step) -> Option<&ApplySet> {
        self.set.filter(|_| !step.implied && !step.manifest.directives.patch)
    }

    /// What this run did to the object that a failure blames, such as a missing class or an exceeded quota.
    pub(super) fn written_subject_of(&self, step: &Step, failure: &Failure) -> Option<&Done> {
        let subject = failure.details.blamed.as_ref()?;
        let is_subject = |id: &ObjectId| {
            id.name == subject.name
                && id.kind.kind.ends_with(subject.kind)
                && (id.namespace.is_none() || id.namespace == step.id.namespace)
        };
        let done = self.progress.done(self.plan.steps.iter().position(|other| is_subject(&other.id))?)?;
        (done.outcome != Outcome::Unchanged).then_some(done)
    }
}
