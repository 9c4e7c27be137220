//! Writes the object of one step.
//!
//! A [`Writer`] resolves the step's kind, builds the desired object from the manifest and the options, and hands that
//! to `apply_object`. It is also that loop's way to the server, and paces its retries.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ResourceQuota, ServiceAccount};
use serde_json::Value;
use tokio::sync::MutexGuard;
use tokio::time::Instant;

use super::context::{Context, Done};
use super::object::{Answer, Applied, Autoscaler, Desired, Failed, ObjectApi, Observed, RunFacts, Settings};
use super::object::{Verb, WriteRequest, apply_object, retry_policy};
use super::options::{Mode, RunMode};
use super::prefetch::Listed;
use crate::checksum::sha256;
use crate::client::failure::NamedObject;
use crate::client::{self, Detail, Failure, Reason, Request, Resource, RetryPolicy, Secrets, Selection};
use crate::cluster::{Read, Retry};
use crate::deletion::release_one;
use crate::error::Problem;
use crate::event::Event;
use crate::id::{ObjectId, is_valid_name};
use crate::json::Json;
use crate::kinds::{NAMESPACE, SERVICE_ACCOUNT};
use crate::manifest::{Manifest, Role};
use crate::ownership::marks::{DIGEST, MADE_BY, PART_OF};
use crate::ownership::{OurManager, patch_manager};
use crate::plan::{Step, Tier};
use crate::report::Outcome;
use crate::resolve;
use crate::ssa::normalize::build_body;
use crate::ssa::{Live, Schema};

/// For this long after its CRD changed, a refusal of a custom resource may come from the old schema.
const OLD_SCHEMA: Duration = Duration::from_secs(5);
/// For this long after an object was written, admission may still go by the old state in its cache.
const ADMISSION_CACHE: Duration = Duration::from_secs(3);

/// Hears each failure that is retried, and the time spent so far.
type BeforeRetry<'a> = &'a mut (dyn FnMut(&Failure, Duration) + Send);

pub(super) struct Writer<'a> {
    context: &'a Context<'a>,
    step: &'a Step,
    retry: Retry<'a>,
    before_retry: BeforeRetry<'a>,
    turn: Option<MutexGuard<'a, ()>>,
    secrets: Secrets,
    warnings: Vec<Problem>,
    is_attempted: bool,
    has_paused: bool,
    /// Strict mode never stops a write between a deletion and the creation that must follow.
    has_deleted: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(context: &'a Context<'a>, step: &'a Step, before_retry: BeforeRetry<'a>) -> Self {
        let retry = Retry::new(context.cluster.run(), step.id.to_string());
        let (turn, secrets, warnings) = Default::default();
        Self {
            context,
            step,
            retry,
            before_retry,
            turn,
            secrets,
            warnings,
            is_attempted: false,
            has_paused: false,
            has_deleted: false,
        }
    }

    /// Makes the object as its manifest says. A failure comes with its outcome, which is `Skipped` if the run ended
    /// before the object was attempted.
    pub(super) async fn write(mut self, listed: Option<Listed>) -> Result<Applied, (Outcome, Failed)> {
        let result = async {
            let resource = self.resolve().await?;
            let mut observed = self.observed(listed, &resource);
            let (desired, settings) = (self.desired(resource.clone())?, self.settings());
            self.note_secrets(&desired, observed.live().map(AsRef::as_ref));
            let result = apply_object(&mut self, desired, &mut observed, settings).await;
            match observed.live() {
                Some(live) => self.after_update(result, &resource, live).await,
                None => result,
            }
        };
        Box::pin(result).await.map_err(|failed| {
            let is_stop = matches!(failed.failure.reason, Reason::Stopped(_) | Reason::Halted);
            let (fate, mut failure) = (failed.fate(), self.retry.with_last_cause(failed.failure));
            failure.message.insert_str(0, fate);
            self.context.was_denied.fetch_or(failure.reason == Reason::Denied, Ordering::Relaxed);
            (
                if is_stop && !self.is_attempted { Outcome::Skipped } else { Outcome::Failed },
                Failed { failure, ..failed },
            )
        })
    }

    async fn await_turn(&mut self) {
        if self.step.tier == Tier::Files {
            self.turn = Some(self.context.turn.lock().await);
        }
    }

    async fn resolve(&mut self) -> Result<Arc<Resource>, Failure> {
        self.await_turn().await;
        loop {
            match resolve::resource(self.context.cluster, self.context.plan, self.step).await {
                Ok(resource) => return Ok(resource),
                Err(failure) => {
                    let policy = retry_policy(&failure, self.context.mode, &RunFacts::default());
                    self.pause(failure.retried(policy)).await?;
                }
            }
        }
    }

    fn observed(&self, listed: Option<Listed>, resource: &Resource) -> Observed {
        let parse = |json: &[u8]| {
            let live = resource.item(json).and_then(client::live).ok()?;
            (live.name() == self.step.id.name).then(|| Arc::new(live))
        };
        match listed {
            _ if self.context.cannot_exist(self.step) && !self.is_attempted => Observed::Absent,
            // The step's own read reports what is wrong with a reply.
            Some(Listed::Present(json)) => parse(&json).map_or(Observed::Unread, Observed::Present),
            Some(Listed::Metadata(json)) => parse(&json).map_or(Observed::Unread, Observed::Metadata),
            Some(Listed::Absent) if !self.is_attempted => Observed::Absent,
            _ => Observed::Unread,
        }
    }

    fn desired(&mut self, resource: Arc<Resource>) -> Result<Desired, Failure> {
        let Self { context, step, .. } = *self;
        let (options, id, schema) = (context.options, resource.scoped(&step.id), context.schema(step));
        let mut build = |manifest: &Arc<Manifest>| {
            let (body, warnings) = build_body(manifest, &id, resource.has_status, schema.as_deref())?;
            warnings.into_iter().for_each(|warning| self.warn(warning));
            Ok(body)
        };
        let mut body = build(&step.manifest).map_err(Failure::rejected)?;
        let patches = step.patches().map(build).collect::<Result<_, _>>().map_err(Failure::rejected)?;
        if let Some(set) = context.set_of(step) {
            set.label(&mut body);
        }
        let mut manager = options.field_manager.clone();
        if step.role.is_patch() {
            manager = patch_manager(&manager);
        } else {
            body.set_annotation(MADE_BY, &manager);
        }
        let digest = step.gets_a_digest().then(|| sha256(step.manifest.json().as_bytes()));
        digest.iter().for_each(|digest| body.set_annotation(DIGEST, digest));
        Ok(Desired {
            digest,
            id,
            resource,
            body,
            patches,
            schema,
            role: step.role,
            manager,
            adopt_from: step.manifest.adopted_managers(&options.adopt_from),
            on_conflict: options.on_conflict_of(step),
            yields_to_controllers: options.yields_to_controllers(step),
            may_recreate: step.manifest.directives.recreate,
            overrules: false,
            takes_replicas: false,
        })
    }

    fn settings(&self) -> Settings<'a> {
        let Self { context, step, .. } = *self;
        Settings {
            mode: context.mode,
            masker: context.cluster.run().masker().clone(),
            validation: context.options.validation,
            default_namespace: context.cluster.namespace(),
            is_in_set: context.set_of(step).is_some(),
            keeps_set_label: context.plan.is_selection && context.set.is_none() && !step.role.is_patch(),
            is_large: step.is_large() && !step.gets_a_digest(),
            is_in_new_namespace_or_crd: context.is_in_new_namespace_or_crd(step),
            crd: context.definition_of(step).map(|crd| crd.outcome),
        }
    }

    /// What the write of an object that existed means for whoever else counts it as theirs.
    async fn after_update(
        &mut self,
        result: Result<Applied, Failed>,
        resource: &Resource,
        live: &Live,
    ) -> Result<Applied, Failed> {
        let Self { context, step, .. } = *self;
        let warn = |problem| context.cluster.run().warn(step.locate(problem));
        result.iter().flat_map(|applied| applied.notices.clone()).for_each(warn);
        let (manager, Some(its_set)) = (&context.options.field_manager, live.label(PART_OF)) else { return result };
        // If the label stayed, an object that was moved to another input would be pruned from under that input.
        if context.set.is_none() && step.role == Role::Whole && !context.plan.is_selection {
            let problem = Problem::new("it is a member of a set, and an apply without --applyset takes it out of that");
            warn(problem.remedy("to put it back, apply the whole set with --applyset"));
        }
        let is_member = context.set.is_some_and(|set| set.id == its_set) && OurManager::new(manager).has_written(live);
        if !is_member || !step.role.is_patch() {
            return result;
        }
        // A patch says that the object is someone else's now, so no later run may prune it, even if this patch failed.
        let released = match context.mode {
            RunMode::ReadOnlyDiff => Ok(Outcome::Released),
            _ => release_one(context.cluster, resource, &resource.scoped(&step.id), manager, !context.writes()).await,
        };
        let applied = result?;
        released?;
        let caveat = Some("it leaves the set, being a patch".to_owned());
        Ok(Applied { outcome: Outcome::Configured, caveat, ..applied })
    }

    /// What this run did to the object that a failure blames, such as a missing class or an exceeded quota.
    fn blamed_write(&self, failure: &Failure) -> Option<&'a Done> {
        let named = failure.details.named_object.as_ref()?;
        let is_blamed = |id: &ObjectId| {
            id.name == named.name
                && id.kind.kind.ends_with(named.kind)
                && (id.namespace.is_none() || id.namespace == self.step.id.namespace)
        };
        let done = self.context.done(self.context.plan.steps.position(|other| is_blamed(&other.id))?)?;
        (done.outcome != Outcome::Unchanged).then_some(done)
    }

    /// When this run was last at work on another object, if ever. Retries do not count, or two would keep each other going.
    fn last_other_write(&self) -> Option<Instant> {
        // One reference is the context's own.
        let is_in_flight = Arc::strong_count(&self.context.first_attempts) > 1 + usize::from(!self.has_paused);
        if is_in_flight { Some(Instant::now()) } else { self.context.has_written().then(|| self.context.last_write()) }
    }

    /// The server may quote the live values too.
    fn note_secrets(&mut self, desired: &Desired, live: Option<&Live>) {
        self.secrets = Secrets::of(
            &desired.id,
            live.map(|live| &live.body).into_iter().chain([&desired.body]).chain(&desired.patches),
        );
    }

    /// This is the last point at which strict mode stops a write.
    fn begin_write(&mut self, request: Request, id: &ObjectId) -> Result<Request, Failure> {
        if self.context.halt.is_cancelled() && !self.has_deleted {
            return Err(Failure::halted());
        }
        self.is_attempted |= self.context.cluster.run().stop().is_none();
        Ok(request.about(id, &self.step.manifest.source).hiding(self.secrets.clone()))
    }
}

impl ObjectApi for Writer<'_> {
    async fn get(&mut self, desired: &Desired) -> Result<Option<Live>, Failure> {
        let live = self.context.cluster.get_live(&desired.resource, &desired.id).await?;
        self.note_secrets(desired, live.as_ref());
        Ok(live)
    }

    async fn send(&mut self, desired: &Desired, write: WriteRequest<'_>) -> Result<Answer, Failure> {
        let Desired { resource, id, manager, .. } = desired;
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
        let reply = self.context.cluster.send(self.begin_write(request.dry_run(write.dry_run), id)?).await?;
        Ok(Answer { is_created: reply.created(), object: reply.live()? })
    }

    async fn delete(&mut self, Desired { resource, id, .. }: &Desired, live: &Live) -> Result<(), Failure> {
        let request = Request::delete_version(resource, id, live.uid(), live.resource_version());
        let result = self.context.cluster.send(self.begin_write(request, id)?).await;
        self.has_deleted |= result.as_ref().err().is_none_or(Failure::is_ambiguous);
        result.map(drop)
    }

    async fn list(
        &mut self,
        detail: Detail,
        resource: &Resource,
        selection: &Selection,
        each: impl FnMut(Value) + Send,
    ) -> Result<(), Failure> {
        self.context.cluster.list_as(detail, resource, selection, each).await.map(drop)
    }

    async fn serves(&mut self, version: &str) -> Result<bool, Failure> {
        Ok(self.context.cluster.mapper().lookup(&self.step.id.kind, version).await?.is_some())
    }

    async fn schema(&mut self, resource: &Resource, fresh: bool) -> Result<Read<Arc<Schema>>, Failure> {
        let write_began = Instant::now() - self.retry.elapsed();
        self.context.pruning_schema(resource, fresh.then_some(write_began)).await
    }

    async fn autoscaler(&mut self, id: &ObjectId) -> Result<Autoscaler, Failure> {
        self.context.autoscaler_of(id).await
    }

    async fn check_may_write(&mut self, live: &Live) -> Result<(), Failure> {
        let Self { context, step, .. } = *self;
        let is_namespace_in_input = step.needs().any(|need| context.plan.steps[need].id.is(NAMESPACE));
        if !is_namespace_in_input
            && !live.is_terminating()
            && let Some(namespace) = live.body.namespace()
        {
            context.check_namespace(namespace).await?;
        }
        match context.set_of(step) {
            Some(set) => set.check_membership(context.cluster, live).await,
            None => Ok(()),
        }
    }

    async fn check_account(&mut self, name: &str) -> Result<(), Failure> {
        let Self { context, step, .. } = *self;
        let is_in_input = step.needs().any(|need| context.plan.steps[need].id.is(SERVICE_ACCOUNT));
        let would_come_with_namespace =
            !context.writes() && name == "default" && context.is_in_new_namespace_or_crd(step);
        if is_in_input || would_come_with_namespace || !is_valid_name(name) {
            return Ok(());
        }
        let account = context.read_named(&Resource::of::<ServiceAccount>(), step.id.namespace.as_deref(), name).await?;
        if !matches!(account, Read::Absent) {
            return Ok(());
        }
        let cause = format!("its service account {name:?} does not exist, so it would be deleted at once");
        let mut failure = Failure::new(Reason::Missing, cause).remedy("add the ServiceAccount to the input");
        failure.details.named_object = Some(NamedObject { kind: "ServiceAccount", name: name.to_owned() });
        Err(failure)
    }

    async fn facts(&mut self, failure: &Failure) -> RunFacts {
        let Self { context, step, .. } = *self;
        let (crd, blamed) = (context.definition_of(step), self.blamed_write(failure));
        let mut is_quota_catching_up = false;
        if let (Reason::OverQuota, Some(_), Some(quota)) = (&failure.reason, blamed, &failure.details.named_object) {
            let quota =
                context.read_named(&Resource::of::<ResourceQuota>(), step.id.namespace.as_deref(), &quota.name).await;
            is_quota_catching_up =
                matches!(quota, Ok(Read::Found(quota)) if quota["spec"]["hard"] != quota["status"]["hard"]);
        }
        RunFacts {
            is_kind_defined: crd.is_some_and(|crd| crd.outcome != Outcome::Unchanged || context.schema(step).is_some()),
            has_new_schema: crd.is_some_and(|crd| crd.outcome == Outcome::Configured && crd.at.elapsed() < OLD_SCHEMA),
            is_blamed_written: blamed.is_some(),
            is_blamed_just_written: blamed.is_some_and(|done| done.at.elapsed() < ADMISSION_CACHE),
            is_quota_catching_up,
            has_waited_for_rbac: step.tier == Tier::Files && context.was_denied.load(Ordering::Relaxed),
            has_fresh_writes: self.last_other_write().is_some_and(|at| at.elapsed() < ADMISSION_CACHE),
        }
    }

    async fn pause(&mut self, mut failure: Failure) -> Result<(), Failure> {
        let context = self.context;
        if let Some(set) = context.set {
            let is_in_input = |id: &ObjectId| context.plan.steps.iter().any(|step| step.id == *id);
            failure = set.explain_webhook(context.cluster, failure, is_in_input).await;
        }
        if failure.retry == RetryPolicy::Never {
            return Err(failure);
        }
        (self.turn, self.is_attempted, self.has_paused) = (None, true, true);
        (self.before_retry)(&failure, self.retry.elapsed());
        match self.last_other_write() {
            // Strict mode must not go on writing for long after a denial.
            Some(at) if failure.details.is_webhook_denial && context.options.mode != Mode::Strict => {
                self.retry.extend(at)
            }
            _ if failure.retry == RetryPolicy::UntilMissingTimeout => self.retry.extend(context.last_write()),
            _ => {}
        }
        let message = format!("{}; not retried, as {}", failure.message, Failure::halted().message);
        let abandoned = Failure { message, ..failure.clone() };
        tokio::select! {
            biased;
            paused = self.retry.pause(failure) => paused?,
            () = context.halt.cancelled(), if !self.has_deleted => return Err(abandoned),
        }
        self.await_turn().await;
        Ok(())
    }

    fn warn(&mut self, problem: Problem) {
        if !self.warnings.contains(&problem) {
            self.warnings.push(problem.clone());
            self.context.cluster.run().emit(Event::Warning(self.step.locate(problem)));
        }
    }
}
