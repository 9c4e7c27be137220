//! What all steps and gates of one run share.
//!
//! The driver makes many futures and polls them on one task. Each borrows the [`Context`], and what changes in it
//! during the run is behind a lock or in a cell.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::crd::CrdWaits;
use super::hooks::Releases;
use super::lookups::CachedReads;
use super::options::{ApplyOptions, RunMode};
use super::policy_probe::Probes;
use super::prefetch::Prefetched;
use super::progress::{Done, Progress};
use crate::applyset::ApplySet;
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::health::{Cache, Subject};
use crate::id::{GroupKind, ObjectId};
use crate::kinds::ADMISSION;
use crate::manifest::{Definition, Role};
use crate::plan::{Plan, Step};
use crate::report::Outcome;
use crate::ssa::Schema;
use crate::sync::lock;

type Schemas = HashMap<(GroupKind, String), Option<Arc<Schema>>>;

pub(super) struct Context<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub options: &'a ApplyOptions,
    pub mode: RunMode,
    pub set: Option<&'a ApplySet>,
    /// The charts that are ours, by their batches. What Helm left of their hooks is ours to replace.
    pub recorded_charts: HashSet<usize>,
    pub lookups: CachedReads<'a>,
    pub progress: Progress<'a>,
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
    pub steps_by_stage: Vec<Vec<usize>>,
    /// The plan's definitions by the step of their CRD.
    pub definitions: HashMap<usize, &'a Definition>,
    pub crds: CrdWaits,
    pub releases: Releases<'a>,
    /// One for each step that configures admission. It is set once the server has loaded the step's change.
    pub loaded: HashMap<usize, OnceCell<()>>,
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
        let mut steps_by_stage = vec![Vec::new(); plan.stages.len().max(1)];
        let mut loaded = HashMap::new();
        let mut observed: Vec<&ObjectId> = Vec::new();
        for (index, step) in plan.steps.iter().enumerate() {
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
            lookups: CachedReads::new(cluster, plan, options, set),
            progress: Progress::new(plan),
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

    pub(super) fn done(&self, index: usize) -> Option<&Done> {
        self.progress.done(index)
    }

    /// What to wait for, unless the step failed, or a hook has deleted its object.
    pub(super) fn subject(&self, index: usize) -> Option<Subject> {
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
        step.role == Role::Generated
            || self.progress.is_in_new_namespace_or_crd(step) && !step.role.is_patch() && !has_waited
    }

    /// Whether the object is only to be created, and this run has not created it.
    pub(super) fn leaves_alone(&self, index: usize) -> bool {
        self.plan.steps[index].role.creates_only() && !self.progress.ended_as(index, Outcome::Created)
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
}
