//! The real server and the rest of the run, as the write of one step sees them.
//!
//! [`StepApi`] implements the traits behind which `apply_object` works. [`Attempts`] paces its retries.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ResourceQuota, ServiceAccount};
use serde_json::Value;
use tokio::sync::MutexGuard;
use tokio::time::Instant;

use super::object::{Answer, Autoscaler, Desired, Known, ObjectApi, RunContext, RunFacts, Verb, WriteRequest};
use super::options::RunMode;
use super::progress::Done;
use super::writer::Writer;
use crate::client::failure::NamedObject;
use crate::client::{self, Detail, Failure, Reason, Reply, Request, Resource, Secrets, Selection};
use crate::cluster::Retry;
use crate::error::Problem;
use crate::event::Event;
use crate::id::{ObjectId, is_valid_name};
use crate::kinds::{NAMESPACE, SERVICE_ACCOUNT};
use crate::manifest::Role;
use crate::ownership::OurManager;
use crate::ownership::marks::PART_OF;
use crate::plan::{Step, Tier};
use crate::report::Outcome;
use crate::ssa::{Live, Schema};

/// For this long after its CRD changed, a refusal of a custom resource may come from the old schema.
const OLD_SCHEMA: Duration = Duration::from_secs(5);
/// For this long after a class or a quota was written, admission may still go by the old state in its cache.
const ADMISSION_CACHE: Duration = Duration::from_secs(3);

type BeforeRetry<'a> = Box<dyn FnMut(&Failure, Duration) + Send + 'a>;

/// Paces the attempts at one object.
pub(super) struct Attempts<'a> {
    writer: &'a Writer<'a>,
    pub step: &'a Step,
    pub retry: Retry<'a>,
    before_retry: BeforeRetry<'a>,
    turn: Option<MutexGuard<'a, ()>>,
    pub is_attempted: bool,
    /// Strict mode never stops a write between a deletion and the creation that must follow.
    has_deleted: bool,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(writer: &'a Writer<'a>, step: &'a Step, before_retry: BeforeRetry<'a>) -> Self {
        let retry = Retry::new(writer.cluster.run(), step.id.to_string());
        Self { writer, step, retry, before_retry, turn: None, is_attempted: false, has_deleted: false }
    }

    pub(super) async fn await_turn(&mut self) {
        if self.step.tier == Tier::Files {
            self.turn = Some(self.writer.turn.lock().await);
        }
    }

    pub(super) async fn pause(&mut self, mut failure: Failure) -> Result<(), Failure> {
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
pub(super) struct StepApi<'a, 'w> {
    attempts: &'a mut Attempts<'w>,
    pub resource: Arc<Resource>,
    pub id: ObjectId,
    manager: String,
    secrets: Secrets,
    warnings: Vec<Problem>,
    pub is_patch_to_a_member: bool,
}

impl<'a, 'w> StepApi<'a, 'w> {
    pub(super) fn new(attempts: &'a mut Attempts<'w>, desired: &Desired) -> Self {
        Self {
            attempts,
            resource: desired.resource.clone(),
            id: desired.id.clone(),
            manager: desired.manager.clone(),
            secrets: Secrets::of(&desired.id, [&desired.body]),
            warnings: Vec::new(),
            is_patch_to_a_member: false,
        }
    }

    /// What this run did to the object that a failure blames, such as a missing class or an exceeded quota.
    fn blamed_write(&self, failure: &Failure) -> Option<&Done> {
        let Attempts { writer, step, .. } = *self.attempts;
        let named = failure.details.named_object.as_ref()?;
        let is_blamed = |id: &ObjectId| {
            id.name == named.name
                && id.kind.kind.ends_with(named.kind)
                && (id.namespace.is_none() || id.namespace == step.id.namespace)
        };
        let done = writer.progress.done(writer.plan.steps.iter().position(|other| is_blamed(&other.id))?)?;
        (done.outcome != Outcome::Unchanged).then_some(done)
    }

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
        if writer.mode.has_diffs() {
            client::hide_live_values(writer.cluster.run().masker(), &self.id, &live.body);
        }
        let is_namespace_in_input = step.needs().any(|need| writer.plan.steps[need].id.is(NAMESPACE));
        if !is_namespace_in_input
            && !live.is_terminating()
            && let Some(namespace) = &self.id.namespace
        {
            writer.lookups.check_namespace(namespace).await?;
        }
        self.is_patch_to_a_member = step.role.is_patch()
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
            writer.mode != RunMode::Apply && name == "default" && writer.progress.is_in_new_namespace_or_crd(step);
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
        let (crd, blamed) = (writer.progress.definition_of(step), self.blamed_write(failure));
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
