//! Turns each step of the plan into the write of one object.
//!
//! The [`Writer`] holds what all writes share. For one step it resolves the kind, builds the desired object from the
//! manifest and the options, and hands that to `apply_object`, with a [`StepApi`] as its server.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::lookups::CachedReads;
use super::object::{Applied, Desired, Failed, Observed, RunContext, RunFacts, Settings, apply_object, retry_policy};
use super::options::{ApplyOptions, RunMode};
use super::prefetch::Listed;
use super::progress::Progress;
use super::step_api::{Attempts, StepApi};
use crate::applyset::ApplySet;
use crate::client::{self, Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::deletion::release_one;
use crate::error::Problem;
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::manifest::Role;
use crate::ownership::marks::MADE_BY;
use crate::ownership::patch_manager;
use crate::plan::{Plan, Step};
use crate::report::Outcome;
use crate::resolve;
use crate::ssa::Schema;
use crate::ssa::normalize::build_body;
use crate::sync::lock;

/// A manifest above this size counts as large.
const LARGE_MANIFEST: usize = 128 << 10;

type Schemas = HashMap<(GroupKind, String), Option<Arc<Schema>>>;

/// What the writes of all objects share.
pub(super) struct Writer<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub options: &'a ApplyOptions,
    pub set: Option<&'a ApplySet>,
    /// The charts that are ours, by their batches. What Helm left of their hooks is ours to replace.
    pub recorded_charts: HashSet<usize>,
    pub mode: RunMode,
    pub lookups: CachedReads<'a>,
    pub progress: Progress<'a>,
    /// Cancelled at the first failure under `--strict`, which starts no further write.
    pub halt: CancellationToken,
    /// In file order, even retries go one at a time.
    pub turn: tokio::sync::Mutex<()>,
    /// Whether RBAC has refused an object for good.
    pub was_denied: AtomicBool,
    schemas: Mutex<Schemas>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        options: &'a ApplyOptions,
        set: Option<&'a ApplySet>,
        recorded_charts: HashSet<usize>,
        mode: RunMode,
    ) -> Self {
        if mode == RunMode::ReadOnlyDiff {
            let cause = "a read-only comparison shows no defaults, and nothing that validation or admission would do";
            cluster.run().warn(Problem::new(cause));
        }
        Self {
            cluster,
            plan,
            options,
            set,
            recorded_charts,
            mode,
            lookups: CachedReads::new(cluster, plan, options, set),
            progress: Progress::new(plan),
            halt: CancellationToken::new(),
            turn: Default::default(),
            was_denied: Default::default(),
            schemas: Default::default(),
        }
    }

    /// Makes one object as its manifest says. `before_retry` hears each failure that is retried, and the time spent so
    /// far. A failure comes with its outcome, which is `Skipped` if the run ended before the object was attempted.
    pub(super) async fn write(
        &self,
        step: &Step,
        listed: Option<Listed>,
        before_retry: impl FnMut(&Failure, Duration) + Send,
    ) -> Result<Applied, (Outcome, Failed)> {
        let mut attempts = Attempts::new(self, step, Box::new(before_retry));
        let mut failed = match Box::pin(self.apply_step(&mut attempts, listed)).await {
            Ok(applied) => return Ok(applied),
            Err(failed) => failed,
        };
        let is_attempted = attempts.is_attempted || !is_stop(&failed.failure);
        failed.failure = attempts.retry.with_last_cause(failed.failure);
        self.was_denied.fetch_or(failed.failure.reason == Reason::Denied, Ordering::Relaxed);
        Err((if is_attempted { Outcome::Failed } else { Outcome::Skipped }, failed))
    }

    /// Writes these workloads again, since their autoscalers may have scaled them until they were pruned.
    pub(super) async fn restore_replicas(&self, targets: &[ObjectId]) -> Vec<Problem> {
        self.lookups.note_pruned_autoscalers_of(targets);
        let mut problems = Vec::new();
        for step in self.plan.steps.iter().filter(|step| targets.contains(&step.id) && !self.cannot_exist(step)) {
            if let Err((_, failed)) = self.write(step, None, |_, _| ()).await {
                problems.push(step.locate(failed.failure.into()));
            }
        }
        problems
    }

    async fn apply_step(&self, attempts: &mut Attempts<'_>, listed: Option<Listed>) -> Result<Applied, Failed> {
        let step = attempts.step;
        attempts.await_turn().await;
        let resource = loop {
            match resolve::resource(self.cluster, self.plan, step).await {
                Ok(resource) => break resource,
                Err(failure) => {
                    let policy = retry_policy(&failure, self.mode, &RunFacts::default());
                    attempts.pause(failure.retried(policy)).await?;
                }
            }
        };
        let observed = match listed {
            _ if self.cannot_exist(step) && !attempts.is_attempted => Observed::Absent,
            Some(Listed::Present(json)) => Observed::Present(client::live(resource.item(json.as_bytes())?)?.into()),
            Some(Listed::Parsed(live)) => Observed::Present(live.into()),
            Some(Listed::Absent) if !attempts.is_attempted => Observed::Absent,
            _ => Observed::Unread,
        };
        let (desired, warnings) = self.desired(step, resource)?;
        let mut api = StepApi::new(attempts, &desired);
        for warning in warnings {
            api.warn(warning);
        }
        let result = apply_object(&mut api, desired, observed, self.settings(step)).await;
        if !api.is_patch_to_a_member {
            return result;
        }
        // A patch says that the object is someone else's now, so no later run may prune it, even if this patch failed.
        let (manager, dry_run) = (&self.options.field_manager, self.mode != RunMode::Apply);
        let released = match self.mode {
            RunMode::ReadOnlyDiff => Ok(Outcome::Released),
            _ => release_one(self.cluster, &api.resource, &api.id, manager, dry_run).await,
        };
        let applied = result?;
        released?;
        Ok(Applied {
            outcome: Outcome::Configured,
            caveat: Some("it leaves the set, being a patch".to_owned()),
            ..applied
        })
    }

    /// Whether the first read can be skipped.
    fn cannot_exist(&self, step: &Step) -> bool {
        // While the step waited for a stage or a dependency, a controller may have created the object.
        let has_waited = self.mode == RunMode::Apply
            && (!step.depends_on.is_empty() || step.needs().any(|need| self.plan.steps[need].phase != step.phase));
        step.role == Role::Generated
            || self.progress.is_in_new_namespace_or_crd(step) && !step.role.is_patch() && !has_waited
    }

    fn desired(&self, step: &Step, resource: Arc<Resource>) -> Result<(Desired, Vec<Problem>), Failure> {
        let (options, directives) = (self.options, &step.manifest.directives);
        let (id, schema) = (resource.scoped(&step.id), self.schema(step));
        let (mut body, warnings) = build_body(&step.manifest, &id, resource.has_status, schema.as_deref())
            .map_err(|problem| Failure { remedy: problem.remedy, ..Failure::new(Reason::Rejected, problem.cause) })?;
        if let Some(set) = self.set_of(step) {
            set.label(&mut body);
        }
        if !step.role.is_patch() {
            body.set_annotation(MADE_BY, &options.field_manager);
        }
        let desired = Desired {
            id,
            resource,
            body,
            schema,
            role: step.role,
            manager: if step.role.is_patch() {
                patch_manager(&options.field_manager)
            } else {
                options.field_manager.clone()
            },
            adopt_from: options.adopt_from.clone(),
            adopts_helms_hook: step.manifest.hook.is_some() && self.recorded_charts.contains(&step.manifest.batch),
            on_conflict: options.on_conflict_of(step),
            yields_to_controllers: options.yields_to_controllers(step),
            may_recreate: directives.recreate,
            overrules: false,
            takes_replicas: false,
        };
        Ok((desired, warnings))
    }

    fn settings(&self, step: &Step) -> Settings {
        Settings {
            mode: self.mode,
            validation: self.options.validation,
            is_in_set: self.set_of(step).is_some(),
            keeps_set_label: self.plan.is_selection && self.set.is_none() && !step.role.is_patch(),
            is_large: step.manifest.json().len() > LARGE_MANIFEST,
            is_in_new_namespace_or_crd: self.progress.is_in_new_namespace_or_crd(step),
            crd: self.progress.definition_of(step).map(|crd| crd.outcome),
        }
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

fn is_stop(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::Stopped(_) | Reason::Halted)
}
