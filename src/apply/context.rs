//! What all steps and gates of one run share.
//!
//! The driver makes many futures and polls them on one task. Each borrows the [`Context`], and what changes in it
//! during the run is behind a lock or in a cell.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use index_vec::{IndexVec, index_vec};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::crd::CrdWaits;
use super::hooks::Releases;
use super::lookups::CachedReads;
use super::options::{ApplyOptions, RunMode};
use super::policy_probe::Probes;
use super::prefetch::Prefetched;
use crate::applyset::ApplySet;
use crate::client::Resource;
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::health::{Cache, Subject, Written};
use crate::id::{GroupKind, ObjectId};
use crate::kinds::{ADMISSION, API_SERVICE};
use crate::manifest::{Definition, Role};
use crate::plan::{DependencyKind, Plan, StageId, Step, StepId};
use crate::report::Outcome;
use crate::ssa::Schema;
use crate::sync::lock;

type Schemas = HashMap<(GroupKind, String), Option<Arc<Schema>>>;

/// A step that succeeded.
pub(super) struct Done {
    pub id: ObjectId,
    pub outcome: Outcome,
    pub at: Instant,
    pub resource: Arc<Resource>,
    pub written: Written,
}

pub(super) struct Context<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub options: &'a ApplyOptions,
    pub mode: RunMode,
    pub set: Option<&'a ApplySet>,
    /// The charts that are ours, by their batches. What Helm left of their hooks is ours to replace.
    pub recorded_charts: HashSet<usize>,
    pub lookups: CachedReads,
    done: IndexVec<StepId, OnceLock<Done>>,
    last_write: Mutex<Instant>,
    /// Cancelled at the first failure under `--strict`, which starts no further write.
    pub halt: CancellationToken,
    /// In file order, even retries go one at a time.
    pub turn: tokio::sync::Mutex<()>,
    /// Whether RBAC has refused an object for good.
    pub was_denied: AtomicBool,
    schemas: Mutex<Schemas>,
    pub cache: Cache,
    pub prefetched: Prefetched,
    /// An input without stages has one list.
    pub steps_by_stage: IndexVec<StageId, Vec<StepId>>,
    /// The plan's definitions by the step of their CRD.
    pub definitions: HashMap<StepId, &'a Definition>,
    pub crds: CrdWaits,
    pub releases: Releases<'a>,
    /// One for each step that configures admission. It is set once the server has loaded the step's change.
    pub loaded: HashMap<StepId, OnceCell<()>>,
    pub probes: Probes,
    /// What is wrong with the workloads behind each webhook that has blocked a write, by the webhook's name.
    pub backend_problems: Mutex<HashMap<String, Problem>>,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        options: &'a ApplyOptions,
        set: Option<&'a ApplySet>,
        releases: Releases<'a>,
        mode: RunMode,
    ) -> Self {
        let mut steps_by_stage = index_vec![Vec::new(); plan.stages.len().max(1)];
        let mut loaded = HashMap::new();
        let mut observed: Vec<&ObjectId> = Vec::new();
        for (index, step) in plan.steps.iter_enumerated() {
            step.stages().for_each(|stage| steps_by_stage[stage].push(index));
            if step.id.kind.group == ADMISSION {
                loaded.insert(index, OnceCell::new());
            }
            observed.extend((options.wait || plan.awaits(step)).then_some(&step.id));
            observed.extend(&step.depends_on);
        }
        Self {
            cluster,
            plan,
            options,
            mode,
            set,
            recorded_charts: releases.recorded_charts(),
            lookups: CachedReads::default(),
            done: plan.steps.iter().map(|_| OnceLock::new()).collect(),
            last_write: Mutex::new(Instant::now()),
            halt: CancellationToken::new(),
            turn: Default::default(),
            was_denied: Default::default(),
            schemas: Default::default(),
            cache: Cache::new(cluster, Some(plan), observed.into_iter()).with_final_wait(options.wait),
            prefetched: Prefetched::new(cluster.take_early_reads(), set.is_some()),
            steps_by_stage,
            definitions: plan.definitions.values().map(|(index, definition)| (*index, definition)).collect(),
            crds: CrdWaits::new(plan),
            releases,
            loaded,
            probes: Probes::new(),
            backend_problems: Mutex::default(),
        }
    }

    pub(super) fn writes(&self) -> bool {
        self.mode == RunMode::Apply
    }

    pub(super) fn done(&self, index: StepId) -> Option<&Done> {
        self.done[index].get()
    }

    /// What to wait for, unless the step failed, or a hook has deleted its object.
    pub(super) fn subject(&self, index: StepId) -> Option<Subject> {
        let (done, manifest) = (self.done(index)?, &self.plan.steps[index].manifest);
        if self.releases.has_deleted(&done.written.uid) {
            return None;
        }
        let subject = Subject::of(done.id.clone(), done.resource.clone(), Some(manifest));
        Some(subject.applied(done.written.clone(), done.outcome))
    }

    /// Whether the first read can be skipped.
    pub(super) fn cannot_exist(&self, step: &Step) -> bool {
        // While the step waited for a stage or a dependency, a controller may have created the object.
        let has_waited = self.writes()
            && (!step.depends_on.is_empty() || step.needs().any(|need| self.plan.steps[need].phase != step.phase));
        step.role == Role::Generated || self.is_in_new_namespace_or_crd(step) && !step.role.is_patch() && !has_waited
    }

    /// Whether the object is only to be created, and this run has not created it.
    pub(super) fn leaves_alone(&self, index: StepId) -> bool {
        self.plan.steps[index].role.creates_only() && !self.ended_as(index, Outcome::Created)
    }

    /// The schema in force for a custom resource, where the input's CRD tells.
    pub(super) fn schema(&self, step: &Step) -> Option<Arc<Schema>> {
        let (index, definition) = self.plan.definitions.get(&step.id.kind)?;
        if self.leaves_alone(*index) {
            return None;
        }
        let key = (step.id.kind.clone(), step.manifest.version.clone());
        lock(&self.schemas)
            .entry(key)
            .or_insert_with(|| definition.schema(&step.manifest.version).map(|root| Arc::new(Schema::new(root))))
            .clone()
    }

    /// The set that a step's object joins.
    pub(super) fn set_of(&self, step: &Step) -> Option<&ApplySet> {
        self.set.filter(|_| step.role.joins_a_set())
    }

    /// The identity and UID of all that was applied.
    pub(super) fn applied(&self) -> Vec<(&ObjectId, &str)> {
        self.done.iter().filter_map(OnceLock::get).map(|done| (&done.id, done.written.uid.as_str())).collect()
    }

    pub(super) fn ended_as(&self, index: StepId, outcome: Outcome) -> bool {
        self.done(index).is_some_and(|done| done.outcome == outcome)
    }

    pub(super) fn record(&self, index: StepId, done: Done) {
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
