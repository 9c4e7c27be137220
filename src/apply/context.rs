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
use super::gate::Brackets;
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
use crate::manifest::{Definition, Manifest, Role};
use crate::plan::{DependencyKind, Plan, StageId, Step, StepId};
use crate::report::Outcome;
use crate::ssa::Schema;
use crate::sync::lock;

type Schemas = HashMap<(GroupKind, String), Option<Arc<Schema>>>;
type AllDone = Vec<(Arc<Manifest>, Done)>;

/// A step that succeeded.
#[derive(Clone)]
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
    pub lookups: CachedReads,
    done: IndexVec<StepId, OnceLock<Done>>,
    started: Instant,
    last_write: Mutex<Option<Instant>>,
    /// Each step holds a clone while it makes its first attempt.
    pub first_attempts: Arc<()>,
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
    pub brackets: Option<&'a dyn Brackets>,
    /// The stages whose rest was carried out under a new plan, each with the objects that this plan lacks.
    replanned: Mutex<HashMap<StageId, AllDone>>,
    /// The UIDs of the objects that this run has deleted, and that no wait may miss.
    pub deleted: Mutex<HashSet<String>>,
    /// What went wrong in the operations of phases.
    pub problems: Mutex<Vec<Problem>>,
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
        brackets: Option<&'a dyn Brackets>,
        mode: RunMode,
    ) -> Self {
        let mut steps_by_stage = index_vec![Vec::new(); plan.stages.len().max(1)];
        let (mut loaded, mut first_stages, mut awaited_again) = (HashMap::new(), HashMap::new(), HashSet::new());
        let mut observed: Vec<&ObjectId> = Vec::new();
        for (index, step) in plan.steps.iter_enumerated() {
            step.stages().for_each(|stage| steps_by_stage[stage].push(index));
            if step.id.kind.group == ADMISSION {
                loaded.insert(index, OnceCell::new());
            }
            observed.extend((options.wait || plan.awaits(step)).then_some(&step.id));
            observed.extend(&step.depends_on);
            if options.wait
                || plan.awaits(step) && *first_stages.entry(&step.id.kind).or_insert(step.stage) != step.stage
            {
                awaited_again.insert(step.id.kind.clone());
            }
        }
        Self {
            cluster,
            plan,
            options,
            mode,
            set,
            lookups: CachedReads::default(),
            done: plan.steps.iter().map(|_| OnceLock::new()).collect(),
            started: Instant::now(),
            last_write: Mutex::default(),
            first_attempts: Arc::default(),
            halt: CancellationToken::new(),
            turn: Default::default(),
            was_denied: Default::default(),
            schemas: Default::default(),
            cache: Cache::new(cluster, Some(plan), observed.into_iter()).with_later_waits(awaited_again),
            prefetched: Prefetched::default(),
            steps_by_stage,
            definitions: plan.definitions.values().map(|(index, definition)| (*index, definition)).collect(),
            crds: CrdWaits::new(plan),
            brackets,
            replanned: Mutex::default(),
            deleted: Mutex::default(),
            problems: Mutex::default(),
            loaded,
            probes: Probes::new(),
            backend_problems: Mutex::default(),
        }
    }

    /// The context for a plan that takes the place of a part of this one.
    pub(super) fn for_part<'p>(&'p self, plan: &'p Plan) -> Context<'p> {
        let fresh = Context::new(self.cluster, plan, self.options, self.set, self.brackets, self.mode);
        Context { halt: self.halt.clone(), last_write: Mutex::new(*lock(&self.last_write)), ..fresh }
    }

    /// Takes what was done under a stage's new plan, so that later steps and waits know of it.
    pub(super) fn absorb(&self, stage: StageId, inner: &Context<'_>) {
        let own = self.steps_by_stage[stage].iter().map(|&index| (&self.plan.steps[index], index));
        let own: HashMap<_, _> = own.map(|(step, index)| ((&step.id, step.manifest.timing()), index)).collect();
        let mut more = Vec::new();
        for (manifest, done) in inner.all_done(None) {
            match own.get(&(&done.id, manifest.timing())) {
                Some(&index) => self.record(index, done),
                None => more.push((manifest, done)),
            }
        }
        own.values().filter(|&&index| self.plan.steps[index].stage == stage).for_each(|&index| self.crds.end(index));
        lock(&self.deleted).extend(lock(&inner.deleted).drain());
        lock(&self.replanned).insert(stage, more);
    }

    pub(super) fn is_replanned(&self, stage: StageId) -> bool {
        lock(&self.replanned).contains_key(&stage)
    }

    pub(super) fn writes(&self) -> bool {
        self.mode == RunMode::Apply
    }

    pub(super) fn done(&self, index: StepId) -> Option<&Done> {
        self.done[index].get()
    }

    /// All that has succeeded, in one stage or in all.
    pub(super) fn all_done(&self, stage: Option<StageId>) -> AllDone {
        let steps =
            stage.map_or_else(|| self.plan.steps.indices().collect(), |stage| self.steps_by_stage[stage].clone());
        let with_manifest = |index: StepId| Some((self.plan.steps[index].manifest.clone(), self.done(index)?.clone()));
        let mut all: Vec<_> = steps.into_iter().filter_map(with_manifest).collect();
        for (_, more) in lock(&self.replanned).iter().filter(|&(&own, _)| stage.is_none_or(|stage| stage == own)) {
            all.extend(more.iter().cloned());
        }
        all
    }

    /// What to wait for, unless the step failed, or its object has been deleted since.
    pub(super) fn subject(&self, index: StepId) -> Option<Subject> {
        self.subject_of(&self.plan.steps[index].manifest, self.done(index)?)
    }

    pub(super) fn subjects(&self, stage: Option<StageId>) -> Vec<Subject> {
        self.all_done(stage).iter().filter_map(|(manifest, done)| self.subject_of(manifest, done)).collect()
    }

    fn subject_of(&self, manifest: &Arc<Manifest>, done: &Done) -> Option<Subject> {
        let subject = Subject::of(done.id.clone(), done.resource.clone(), Some(manifest));
        (!lock(&self.deleted).contains(&done.written.uid)).then(|| subject.applied(done.written.clone(), done.outcome))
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

    pub(super) fn ended_as(&self, index: StepId, outcome: Outcome) -> bool {
        self.done(index).is_some_and(|done| done.outcome == outcome)
    }

    pub(super) fn record(&self, index: StepId, done: Done) {
        if done.outcome != Outcome::Unchanged {
            self.note_write(done.at);
        }
        self.done[index].get_or_init(|| done);
    }

    pub(super) fn note_write(&self, at: Instant) {
        *lock(&self.last_write) = Some(at);
    }

    /// When this run last changed an object. Any such change may yet provide what another object lacks.
    pub(super) fn last_write(&self) -> Instant {
        lock(&self.last_write).unwrap_or(self.started)
    }

    pub(super) fn has_written(&self) -> bool {
        lock(&self.last_write).is_some()
    }

    /// Whether something may have changed since the run began, other than by chance.
    pub(super) fn has_written_or_waited(&self) -> bool {
        self.has_written() || self.cache.has_waited() || self.brackets.is_some_and(Brackets::may_write_or_wait)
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
