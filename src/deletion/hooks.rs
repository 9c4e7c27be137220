//! Deletes the objects of hooks, and takes a chart through its own deletion.
//!
//! A hook's object goes before the hook runs again, or by its delete policy. Either way it passes the guards first.
//! A [`LeavingChart`] brackets the deletion of its objects: `pre-delete` hooks before the first, and after the last
//! the `post-delete` hooks and the release's record.

use std::sync::Arc;

use serde_json::Value;

use super::guard::{Candidate, GuardFacts, KeepReason, Purpose, reason_to_keep};
use super::removal::{Scope, publish};
use super::requests::{Deleted, Deleter};
use crate::applyset::ApplySet;
use crate::chart::{self, Release, ReleaseRecord, ReleaseState, record};
use crate::client::{Failure, Reason, Request};
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::health::{self, Cache, Subject, WaitOptions, Written};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{CRD, runs_to_completion};
use crate::manifest::{Hook, HookEvent, HookTiming, Manifest, Role};
use crate::ownership::OurManager;
use crate::ownership::marks::{HELM_MANAGER, MADE_BY, PART_OF, is_helm_hook};
use crate::report::{ObjectResult, Outcome, Report};
use crate::ssa::normalize::build_body;

#[derive(Clone, Copy)]
pub(crate) struct HookRemover<'a> {
    pub cluster: &'a Cluster,
    pub us: OurManager<'a>,
    /// The set that the run applies, whose members alone may go.
    pub set_id: Option<&'a str>,
    /// The release is ours, so what Helm left of its hooks before we took it over may go too.
    pub replaces_helms_hooks: bool,
}

impl HookRemover<'_> {
    /// Makes way for a hook. Returns the UID of the object that it deleted. With `only_if_failed`, any other stays.
    ///
    /// A Job or Pod always goes, since it cannot run twice. Another object goes if its policy says so, and where it
    /// must stay, it is updated in place.
    pub(crate) async fn make_way(
        &self,
        id: &ObjectId,
        manifest: &Manifest,
        only_if_failed: bool,
    ) -> Result<Option<String>, Failure> {
        let has_policy = manifest.hook.as_ref().is_some_and(|hook| hook.is_deleted_before_creation);
        if !runs_to_completion(id) && (!has_policy || only_if_failed)
            || manifest.role() == Role::Generated
            || manifest.role().is_patch()
        {
            return Ok(None);
        }
        let deleted = match self.find(id, &manifest.body()).await {
            Ok(Some(found)) if !only_if_failed || chart::has_failed(&found.live.body) => self.delete(found).await,
            found => found.map(|_| None),
        };
        match deleted {
            Err(failure) if is_refusal(&failure) && (only_if_failed || !runs_to_completion(id)) => {
                self.warn_that_it_stays(id, failure);
                Ok(None)
            }
            Err(failure) => {
                Err(Failure { message: format!("the hook cannot run again: {}", failure.message), ..failure })
            }
            deleted => deleted,
        }
    }

    /// Carries out `hook-succeeded` or `hook-failed`. Returns the UID of the object that it deleted.
    pub(crate) async fn clean_up(&self, id: &ObjectId) -> Result<Option<String>, Failure> {
        let deleted = match self.find(id, &Value::Null).await {
            Ok(Some(found)) => self.delete(found).await,
            found => found.map(|_| None),
        };
        match deleted {
            Err(failure) if is_refusal(&failure) => {
                self.warn_that_it_stays(id, failure);
                Ok(None)
            }
            deleted => deleted,
        }
    }

    fn warn_that_it_stays(&self, id: &ObjectId, failure: Failure) {
        let cause = format!("the hook {id} is not deleted: {}", failure.message);
        self.cluster.run().warn(Problem { remedy: failure.remedy, ..Problem::new(cause) });
    }

    /// Helm never deletes a CRD that is a hook, so it is not even read.
    async fn find(&self, id: &ObjectId, manifest: &Value) -> Result<Option<Candidate>, Failure> {
        if id.is(CRD) {
            return Ok(None);
        }
        let cluster = self.cluster;
        let Some(resource) = cluster.look_up(&id.kind).await? else { return Ok(None) };
        let live = cluster.read(&resource, &resource.scoped(id)).await?;
        let Some(live) = live.allowed()? else { return Ok(None) };
        let mut adopt_from = self.us.adopt_from.to_vec();
        if self.replaces_helms_hooks && is_helm_hook(&live.body) {
            adopt_from.push(HELM_MANAGER.to_owned());
        }
        Ok(Some(Candidate::new(resource, live, manifest, &OurManager { adopt_from: &adopt_from, ..self.us })))
    }

    async fn delete(&self, found: Candidate) -> Result<Option<String>, Failure> {
        let is_in_another_set = self.set_id.zip(found.live.label(PART_OF)).is_some_and(|(own, its)| own != its);
        if is_in_another_set {
            return Err(
                Failure::new(Reason::OtherSet, "it belongs to another set").remedy("drop it from one of the inputs")
            );
        }
        if let Some(reason) = reason_to_keep(&found, &GuardFacts::new(Purpose::Recreate)) {
            let remedy = match reason {
                KeepReason::Foreign(_) => "delete it with kubectl, or name its field manager with --adopt-from",
                _ => "delete it with kubectl, if it is to go",
            };
            return Err(Failure::new(Reason::OtherSet, reason.to_string()).remedy(remedy));
        }
        let deleter = Deleter { cluster: self.cluster, leases: &[], us: self.us };
        if let Deleted::Terminating = deleter.delete(&found, false).await? {
            let awaited = vec![(found.id.clone(), found.resource.clone(), Written::of(&found.live.body))];
            if let Some(remaining) = health::await_gone(self.cluster, awaited).await.pop() {
                let reason = self.cluster.run().stop().map_or(Reason::Terminating, Reason::Stopped);
                return Err(Failure::new(reason, format!("{} has not gone: {}", found.id, remaining.detail)));
            }
        }
        Ok(Some(found.live.uid().to_owned()))
    }
}

/// Whether a guard or RBAC says that the object is not ours to delete.
fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::OtherSet | Reason::Denied)
}

/// A chart whose objects are pruned, deleted or released.
pub(super) struct LeavingChart {
    pub record_id: ObjectId,
    pub record: Option<ReleaseRecord>,
    /// The chart's position among the input's sources, if its objects are deleted from an input.
    pub batch: Option<usize>,
    /// Its delete hooks with their places, in the order in which they run.
    hooks: Vec<(ObjectId, Arc<Manifest>)>,
}

impl LeavingChart {
    /// A chart that is not installed has nothing for its hooks to clean up.
    pub(super) fn deleted(release: &Release) -> Self {
        let mut hooks = Vec::new();
        if release.is_installed {
            hooks.extend(
                release.hooks_of(HookEvent::Delete).map(|hook| (release.place(&hook.id), Arc::new(hook.clone()))),
            );
            hooks.sort_by_key(|(id, manifest)| (manifest.hook.as_ref().map(|hook| hook.weight), id.name.clone()));
        }
        Self { record_id: release.record_id.clone(), record: release.stored.clone(), batch: Some(release.batch), hooks }
    }

    /// Its objects stay, and only its record goes.
    pub(super) fn released(release: &Release) -> Self {
        Self { record_id: release.record_id.clone(), record: release.stored.clone(), batch: None, hooks: Vec::new() }
    }

    /// A set's charts, which only their records tell of. One whose record may not be read is left out, with a warning.
    pub(super) async fn of_records(
        cluster: &Cluster,
        set: &ApplySet,
        ids: Vec<ObjectId>,
    ) -> Result<Vec<Self>, Failure> {
        let mut charts = Vec::new();
        for id in &ids {
            match record::read(cluster, id).await {
                Ok(mut record) => {
                    record.take_if(|record| record.is_of_another_set(&set.id));
                    charts.push(Self { record_id: id.clone(), record, batch: None, hooks: Vec::new() });
                }
                Err(failure) if matches!(failure.reason, Reason::Denied | Reason::Rejected) => {
                    cluster.run().warn(record::problem(id, "read", "it stays", failure));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(charts)
    }

    /// Only an input can render them.
    pub(super) fn warn_of_delete_hooks(&self, cluster: &Cluster) {
        if let Some(record) = self.record.as_ref().filter(|record| record.has_delete_hooks) {
            let cause = format!(
                "the release {} of the chart {} has delete hooks, which do not run",
                record.release, record.chart
            );
            let remedy =
                "to run them, remove the chart with 'bootapply delete PATH --only STAGE' while the input has it";
            cluster.run().warn(Problem::new(cause).remedy(remedy));
        }
    }

    /// If the `pre-delete` hooks ran for a deletion that was cut short, what they need may be gone by now.
    fn hooks_at(&self, timing: HookTiming) -> impl Iterator<Item = &(ObjectId, Arc<Manifest>)> {
        let has_begun = self.record.as_ref().is_some_and(|record| record.progress == ReleaseState::Deleting);
        self.hooks.iter().filter(move |(_, manifest)| {
            let is_done = has_begun && timing == HookTiming::Pre;
            !is_done && manifest.hook.as_ref().is_some_and(|hook| hook.runs_at(timing, HookEvent::Delete))
        })
    }

    pub(super) fn preview(&self, timing: HookTiming) -> impl Iterator<Item = ObjectResult> {
        self.hooks_at(timing).map(move |(id, manifest)| hook_result(id, manifest, timing))
    }

    /// The error names the hook that failed.
    pub(super) async fn begin(&self, scope: &Scope, report: &mut Report) -> Result<(), ObjectId> {
        self.run_hooks(HookTiming::Pre, scope, report).await?;
        if let (Some(stored), Some(_)) = (&self.record, self.batch) {
            let deleting = ReleaseRecord { progress: ReleaseState::Deleting, running_hook: None, ..stored.clone() };
            if let Err(failure) = deleting.write(&scope.cluster, &self.record_id, &scope.manager, None).await {
                let consequence = "a deletion that is cut short runs its hooks again";
                scope.cluster.run().warn(record::problem(&self.record_id, "written", consequence, failure));
            }
        }
        Ok(())
    }

    pub(super) async fn end(&self, scope: &Scope, report: &mut Report) -> Result<(), ObjectId> {
        self.run_hooks(HookTiming::Post, scope, report).await?;
        if self.record.is_some()
            && let Err(failure) = record::delete(&scope.cluster, &self.record_id).await
        {
            let is_denied = failure.reason == Reason::Denied;
            let problem = record::problem(&self.record_id, "deleted", "the chart still counts as installed", failure);
            if is_denied { scope.cluster.run().warn(problem) } else { report.problems.push(problem) }
        }
        Ok(())
    }

    async fn run_hooks(&self, timing: HookTiming, scope: &Scope, report: &mut Report) -> Result<(), ObjectId> {
        let remover =
            HookRemover { cluster: &scope.cluster, us: scope.us(), set_id: None, replaces_helms_hooks: false };
        let (mut to_clean_up, mut failed) = (Vec::new(), None);
        for (id, manifest) in self.hooks_at(timing) {
            let mut id = id.clone();
            if manifest.role() == Role::Generated {
                id.generate_name();
            }
            let ended = run_hook(remover, &id, manifest).await;
            let is_deleted =
                |hook: &Hook| if ended.is_ok() { hook.is_deleted_on_success } else { hook.is_deleted_on_failure };
            if manifest.hook.as_ref().is_some_and(is_deleted) {
                to_clean_up.push(id.clone());
            }
            let mut result = hook_result(&id, manifest, timing);
            if let Err(failure) = ended {
                result = result.failed(failure.kind(), failure.into());
                failed = Some(id);
            }
            publish(&scope.cluster, report, result);
            if failed.is_some() {
                break;
            }
        }
        for id in to_clean_up.iter().rev() {
            if let Err(failure) = remover.clean_up(id).await {
                remover.warn_that_it_stays(id, failure);
            }
        }
        failed.map_or(Ok(()), Err)
    }
}

fn hook_result(id: &ObjectId, manifest: &Manifest, timing: HookTiming) -> ObjectResult {
    let event = if timing == HookTiming::Pre { "pre-delete" } else { "post-delete" };
    ObjectResult::new(id.clone(), Some(&manifest.source), Outcome::Created)
        .because(Problem::new(format!("a {event} hook")))
}

/// Creates a delete hook, and waits for the end of a Job or Pod.
async fn run_hook(remover: HookRemover<'_>, id: &ObjectId, manifest: &Arc<Manifest>) -> Result<(), Failure> {
    let cluster = remover.cluster;
    remover.make_way(id, manifest, false).await?;
    let resource =
        cluster.retrying(id, || async { cluster.mapper().resolve(&id.kind, &manifest.version).await }).await?;
    let id = &resource.scoped(id);
    let (mut body, _) = build_body(manifest, id, resource.has_status, None)
        .map_err(|problem| Failure::new(Reason::Rejected, problem.cause))?;
    let cache = Cache::new(cluster, None, [id].into_iter());
    if runs_to_completion(id) {
        body.set_annotation(MADE_BY, remover.us.name);
        // A Job with a TTL of zero can come and go before a later watch starts.
        cache.follow_early(&resource, id).await;
    }
    let write = || async {
        let request = Request::apply(&resource, id, &body, remover.us.name, false);
        cluster.send(request).await?.object()
    };
    let written = Written::of(&cluster.retrying(id, write).await?);
    if !runs_to_completion(id) {
        return Ok(());
    }
    let subject =
        Subject::of(id.clone(), resource.clone(), Some(manifest)).for_hook().applied(written, Outcome::Created);
    let health = health::await_ready(&cache, vec![subject], &[], &WaitOptions::default()).await;
    let Some(unready) = health.iter().find(|entry| !entry.health.passes()) else { return Ok(()) };
    let findings: String = unready.findings.iter().map(|finding| format!("; {finding}")).collect();
    let reason = cluster.run().stop().map_or(Reason::Rejected, Reason::Stopped);
    Err(Failure::new(reason, format!("the hook has not succeeded: {}{findings}", unready.detail))
        .remedy("run it again; to delete without the hook, give it the annotation 'helm.sh/hook: test' in an override"))
}
