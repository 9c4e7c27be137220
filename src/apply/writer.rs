//! Connects the write of each object to the cluster and to the rest of the run.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ResourceQuota, ServiceAccount};
use serde_json::Value;
use tokio::sync::MutexGuard;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::lookups::CachedReads;
use super::object::{
    Answer, Applied, Autoscaler, Desired, Failed, Known, ObjectApi, Observed, Role, RunContext, RunFacts, Settings,
    Verb, WriteRequest, apply_object, retry_policy,
};
use super::options::{ApplyOptions, DryRun};
use super::prefetch::Listed;
use super::progress::{Done, Progress};
use crate::applyset::ApplySet;
use crate::client::failure::NamedObject;
use crate::client::{self, Detail, Failure, Reason, Reply, Request, Resource, Secrets, Selection};
use crate::cluster::{Cluster, Retry};
use crate::deletion::release_one;
use crate::error::Problem;
use crate::event::Event;
use crate::id::{GroupKind, ObjectId, is_valid_name};
use crate::json::Json;
use crate::kinds::{NAMESPACE, SERVICE_ACCOUNT};
use crate::ownership::marks::{MADE_BY, PART_OF};
use crate::ownership::{OurManager, patch_manager};
use crate::plan::{Plan, Step, Tier};
use crate::report::Outcome;
use crate::resolve;
use crate::ssa::normalize::build_body;
use crate::ssa::{Live, Schema};
use crate::sync::lock;

/// For this long after its CRD changed, a refusal of a custom resource may come from the old schema.
const OLD_SCHEMA: Duration = Duration::from_secs(5);
/// For this long after a class or a quota was written, admission may still go by the old state in its cache.
const ADMISSION_CACHE: Duration = Duration::from_secs(3);
/// A manifest above this size counts as large.
const LARGE_MANIFEST: usize = 128 << 10;

type Schemas = HashMap<(GroupKind, String), Option<Arc<Schema>>>;

/// What the writes of all objects share.
pub(super) struct Writer<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    options: &'a ApplyOptions,
    set: Option<&'a ApplySet>,
    with_diffs: bool,
    lookups: CachedReads<'a>,
    pub progress: Progress<'a>,
    /// Cancelled at the first failure under `--strict`, which starts no further write.
    pub halt: CancellationToken,
    /// In file order, even retries go one at a time.
    turn: tokio::sync::Mutex<()>,
    /// Whether RBAC has refused an object for good.
    was_denied: AtomicBool,
    schemas: Mutex<Schemas>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        options: &'a ApplyOptions,
        set: Option<&'a ApplySet>,
        with_diffs: bool,
    ) -> Self {
        if options.dry_run_mode() == DryRun::Client {
            let cause = "a read-only comparison shows no defaults, and nothing that validation or admission would do";
            cluster.run().warn(Problem::new(cause));
        }
        Self {
            cluster,
            plan,
            options,
            set,
            with_diffs,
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
        let mut attempts = Attempts {
            writer: self,
            step,
            retry: Retry::new(self.cluster.run(), step.id.to_string()),
            before_retry: Box::new(before_retry),
            turn: None,
            is_attempted: false,
            has_deleted: false,
        };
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
                    let policy = retry_policy(&failure, self.options.dry_run_mode(), &RunFacts::default());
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
        let mut api = StepApi {
            attempts,
            resource: desired.resource.clone(),
            id: desired.id.clone(),
            manager: desired.manager.clone(),
            secrets: Secrets::of(&desired.id, [&desired.body]),
            warnings: Vec::new(),
            is_patch_to_a_member: false,
        };
        for warning in warnings {
            api.warn(warning);
        }
        let result = apply_object(&mut api, desired, observed, self.settings(step)).await;
        if !api.is_patch_to_a_member {
            return result;
        }
        // A patch says that the object is someone else's now, so no later run may prune it, even if this patch failed.
        let (manager, dry_run) = (&self.options.field_manager, self.options.dry_run);
        let released = match self.options.dry_run_mode() {
            DryRun::Client => Ok(Outcome::Released),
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
        let directives = &step.manifest.directives;
        // While the step waited for a stage or a dependency, a controller may have created the object.
        let has_waited = !self.options.dry_run
            && (!step.depends_on.is_empty() || step.needs().any(|need| self.plan.steps[need].phase != step.phase));
        directives.generated || self.progress.is_in_new_namespace_or_crd(step) && !directives.patch && !has_waited
    }

    fn desired(&self, step: &Step, resource: Arc<Resource>) -> Result<(Desired, Vec<Problem>), Failure> {
        let (options, directives) = (self.options, &step.manifest.directives);
        let (id, schema) = (resource.place(&step.id, self.cluster.namespace()), self.schema(step));
        let (mut body, warnings) = build_body(&step.manifest, &id, resource.has_status, schema.as_deref())
            .map_err(|problem| Failure { remedy: problem.remedy, ..Failure::new(Reason::Rejected, problem.cause) })?;
        if let Some(set) = self.set_of(step) {
            set.label(&mut body);
        }
        if !directives.patch {
            body.set_annotation(MADE_BY, &options.field_manager);
        }
        let desired = Desired {
            id,
            resource,
            body,
            schema,
            role: match (directives.patch, options.creates_only(step)) {
                (true, true) => Role::SkippedPatch,
                (true, false) => Role::Patch,
                (false, true) => Role::CreateOnly,
                (false, false) => Role::Whole,
            },
            manager: if directives.patch {
                patch_manager(&options.field_manager)
            } else {
                options.field_manager.clone()
            },
            adopt_from: options.adopt_from.clone(),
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
            dry_run: self.options.dry_run_mode(),
            with_diff: self.with_diffs,
            validation: self.options.validation,
            is_in_set: self.set_of(step).is_some(),
            keeps_set_label: self.plan.is_selection && self.set.is_none() && !step.manifest.directives.patch,
            is_generated: step.manifest.directives.generated,
            is_implied: step.implied,
            is_large: step.manifest.json().len() > LARGE_MANIFEST,
            is_in_new_namespace_or_crd: self.progress.is_in_new_namespace_or_crd(step),
            crd: self.progress.definition_of(step).map(|crd| crd.outcome),
        }
    }

    /// Whether the object is only to be created, and this run has not created it.
    pub(super) fn leaves_alone(&self, index: usize) -> bool {
        self.options.creates_only(&self.plan.steps[index]) && !self.progress.ended_as(index, Outcome::Created)
    }

    /// The schema in force for a custom resource, where the input's CRD tells.
    fn schema(&self, step: &Step) -> Option<Arc<Schema>> {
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

    /// The set that a step's object joins. Neither a patch nor a namespace that is only needed joins one.
    fn set_of(&self, step: &Step) -> Option<&ApplySet> {
        if step.implied || step.manifest.directives.patch { None } else { self.set }
    }

    /// What this run did to the object that a failure blames, such as a missing class or an exceeded quota.
    fn blamed_write(&self, step: &Step, failure: &Failure) -> Option<&Done> {
        let named = failure.details.named_object.as_ref()?;
        let is_blamed = |id: &ObjectId| {
            id.name == named.name
                && id.kind.kind.ends_with(named.kind)
                && (id.namespace.is_none() || id.namespace == step.id.namespace)
        };
        let done = self.progress.done(self.plan.steps.iter().position(|other| is_blamed(&other.id))?)?;
        (done.outcome != Outcome::Unchanged).then_some(done)
    }
}

fn is_stop(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::Stopped(_) | Reason::Halted)
}

type BeforeRetry<'a> = Box<dyn FnMut(&Failure, Duration) + Send + 'a>;

/// Paces the attempts at one object.
struct Attempts<'a> {
    writer: &'a Writer<'a>,
    step: &'a Step,
    retry: Retry<'a>,
    before_retry: BeforeRetry<'a>,
    turn: Option<MutexGuard<'a, ()>>,
    is_attempted: bool,
    /// Strict mode never stops a write between a deletion and the creation that must follow.
    has_deleted: bool,
}

impl Attempts<'_> {
    async fn await_turn(&mut self) {
        if self.step.tier == Tier::Files {
            self.turn = Some(self.writer.turn.lock().await);
        }
    }

    async fn pause(&mut self, mut failure: Failure) -> Result<(), Failure> {
        if let Some(set) = self.writer.set {
            let is_in_input = |id: &ObjectId| self.writer.plan.steps.iter().any(|step| step.id == *id);
            failure = set.explain_webhook(self.writer.cluster, failure, is_in_input).await;
        }
        if failure.retry == client::RetryPolicy::Never {
            return Err(failure);
        }
        (self.turn, self.is_attempted) = (None, true);
        (self.before_retry)(&failure, self.retry.elapsed());
        self.retry.extend_missing(self.writer.progress.last_write());
        let message = format!("{}; not retried, as {}", failure.message, Failure::halted().message);
        let abandoned = Failure { message, ..failure.clone() };
        tokio::select! {
            biased;
            paused = self.retry.pause(failure) => paused?,
            () = self.writer.halt.cancelled(), if !self.has_deleted => return Err(abandoned),
        }
        self.await_turn().await;
        Ok(())
    }
}

/// The real server, as the write of one step sees it.
struct StepApi<'a, 'w> {
    attempts: &'a mut Attempts<'w>,
    resource: Arc<Resource>,
    id: ObjectId,
    manager: String,
    secrets: Secrets,
    warnings: Vec<Problem>,
    is_patch_to_a_member: bool,
}

impl StepApi<'_, '_> {
    /// This is the last point at which strict mode stops a write.
    async fn exchange(&mut self, request: Request) -> Result<Reply, Failure> {
        let Attempts { writer, step, has_deleted, .. } = *self.attempts;
        if writer.halt.is_cancelled() && !has_deleted {
            return Err(Failure::halted());
        }
        self.attempts.is_attempted |= writer.cluster.run().stop().is_none();
        writer.cluster.send(request.about(&self.id, &step.manifest.source).hiding(self.secrets.clone())).await
    }
}

impl ObjectApi for StepApi<'_, '_> {
    async fn get(&mut self) -> Result<Option<Live>, Failure> {
        self.attempts.writer.cluster.get_live(&self.resource, &self.id).await
    }

    async fn send(&mut self, write: WriteRequest<'_>) -> Result<Answer, Failure> {
        let Self { resource, id, manager, .. } = self;
        let mut request = match write.verb {
            Verb::Create => Request::create(resource, &resource.id_of(write.body), write.body, manager),
            Verb::Apply { force } => Request::apply(resource, id, write.body, manager, force),
            Verb::MergePatch => {
                Request::merge_patch(resource, id, write.body, manager).with("fieldValidation", "Strict")
            }
        };
        request.reports_warnings = write.reports_warnings;
        if write.reply == Detail::Metadata {
            request = request.metadata_only();
        }
        let reply = self.exchange(request.dry_run(write.dry_run)).await?;
        Ok(Answer { is_created: reply.created(), object: reply.live()? })
    }

    async fn delete(&mut self, live: &Live) -> Result<(), Failure> {
        let request = Request::delete_version(&self.resource, &self.id, live.uid(), live.resource_version());
        let result = self.exchange(request).await;
        self.attempts.has_deleted |= result.as_ref().err().is_none_or(Failure::is_ambiguous);
        result.map(drop)
    }
}

impl RunContext for StepApi<'_, '_> {
    fn default_namespace(&self) -> &str {
        self.attempts.writer.cluster.namespace()
    }

    async fn check_may_write(&mut self, desired: &Desired, live: &Live) -> Result<(), Failure> {
        let Attempts { writer, step, .. } = *self.attempts;
        // The server may quote the live values too.
        self.secrets = Secrets::of(&self.id, [&desired.body, &live.body]);
        if writer.with_diffs {
            client::hide_live_values(writer.cluster.run().masker(), &self.id, &live.body);
        }
        let is_namespace_in_input = step.needs().any(|need| writer.plan.steps[need].id.is(NAMESPACE));
        if !is_namespace_in_input
            && !live.is_terminating()
            && let Some(namespace) = &self.id.namespace
        {
            writer.lookups.check_namespace(namespace).await?;
        }
        self.is_patch_to_a_member = step.manifest.directives.patch
            && writer.set.is_some_and(|set| live.label(PART_OF) == Some(&set.id))
            && OurManager::new(&writer.options.field_manager).has_written(live);
        match writer.set_of(step) {
            Some(set) => set.check_membership(writer.cluster, live).await?,
            // If the label stayed, an object that was moved to another input would be pruned from under that input.
            None if desired.role == Role::Whole && !writer.plan.is_selection && live.label(PART_OF).is_some() => {
                let problem =
                    Problem::new("it is a member of a set, and an apply without --applyset takes it out of that");
                self.warn_once_a_run(problem.remedy("to put it back, apply the whole set with --applyset"));
            }
            None => {}
        }
        Ok(())
    }

    async fn check_account(&mut self, name: &str) -> Result<(), Failure> {
        let Attempts { writer, step, .. } = *self.attempts;
        let is_in_input = step.needs().any(|need| writer.plan.steps[need].id.is(SERVICE_ACCOUNT));
        let would_come_with_namespace =
            writer.options.dry_run && name == "default" && writer.progress.is_in_new_namespace_or_crd(step);
        if is_in_input || would_come_with_namespace || !is_valid_name(name) {
            return Ok(());
        }
        let account = writer.lookups.get(&Resource::of::<ServiceAccount>(), self.id.namespace.as_deref(), name).await?;
        if !matches!(account, Known::As(None)) {
            return Ok(());
        }
        let cause = format!("its service account {name:?} does not exist, so it would be deleted at once");
        let mut failure = Failure::new(Reason::Missing, cause).remedy("add the ServiceAccount to the input");
        failure.details.named_object = Some(NamedObject { kind: "ServiceAccount", name: name.to_owned() });
        Err(failure)
    }

    async fn autoscaler(&mut self) -> Result<Autoscaler, Failure> {
        self.attempts.writer.lookups.autoscaler_of(&self.id).await
    }

    async fn schema(&mut self, fresh: bool) -> Result<Known<Option<Arc<Schema>>>, Failure> {
        let write_began = Instant::now() - self.attempts.retry.elapsed();
        self.attempts.writer.lookups.pruning_schema(&self.resource, fresh.then_some(write_began)).await
    }

    async fn serves(&mut self, version: &str) -> Result<bool, Failure> {
        Ok(self.attempts.writer.cluster.mapper().lookup(&self.resource.kind, version).await?.is_some())
    }

    async fn list(
        &mut self,
        detail: Detail,
        resource: &Resource,
        selection: &Selection,
        each: impl FnMut(Value) + Send,
    ) -> Result<(), Failure> {
        self.attempts.writer.cluster.list_as(detail, resource, selection, each).await.map(drop)
    }

    async fn facts(&mut self, failure: &Failure) -> RunFacts {
        let Attempts { writer, step, .. } = *self.attempts;
        let (crd, blamed) = (writer.progress.definition_of(step), writer.blamed_write(step, failure));
        let mut is_quota_catching_up = false;
        if let (Reason::OverQuota, Some(_), Some(quota)) = (&failure.reason, blamed, &failure.details.named_object) {
            let quota =
                writer.lookups.get(&Resource::of::<ResourceQuota>(), self.id.namespace.as_deref(), &quota.name).await;
            is_quota_catching_up =
                matches!(quota, Ok(Known::As(Some(quota))) if quota["spec"]["hard"] != quota["status"]["hard"]);
        }
        RunFacts {
            is_kind_defined: crd.is_some_and(|crd| crd.outcome != Outcome::Unchanged || writer.schema(step).is_some()),
            has_new_schema: crd.is_some_and(|crd| crd.outcome == Outcome::Configured && crd.at.elapsed() < OLD_SCHEMA),
            is_blamed_written: blamed.is_some(),
            is_blamed_just_written: blamed.is_some_and(|done| done.at.elapsed() < ADMISSION_CACHE),
            is_quota_catching_up,
            has_waited_for_rbac: step.tier == Tier::Files && writer.was_denied.load(Ordering::Relaxed),
        }
    }

    async fn pause(&mut self, failure: Failure) -> Result<(), Failure> {
        self.attempts.pause(failure).await
    }

    fn give_up(&mut self, failure: Failure) -> Failure {
        self.attempts.retry.with_last_cause(failure)
    }

    fn warn(&mut self, problem: Problem) {
        if !self.warnings.contains(&problem) {
            self.warnings.push(problem.clone());
            self.attempts.writer.cluster.run().emit(Event::Warning(self.attempts.step.locate(problem)));
        }
    }

    fn warn_once_a_run(&mut self, problem: Problem) {
        self.attempts.writer.cluster.run().warn(self.attempts.step.locate(problem));
    }
}
