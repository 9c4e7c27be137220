//! Decides what a run is to each chart: an install, an upgrade, or nothing new.
//!
//! The record decides. A chart without one may have been installed by Helm, or by a bootapply that kept no records,
//! so its live objects decide. A chart whose record may not be read is applied as plain files would be.

use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};

use super::generated;
use super::live::{has_failed, read_all};
use super::model::{Chart, Charts, Generated};
use super::proxy::Lookups;
use super::record::{self, ReleaseOperation, ReleaseRecord, ReleaseState, StoredId};
use super::render::{Rendered, Renderer};
use super::reuse::keep_generated_values;
use crate::client::{Failure, Reason};
use crate::cluster::{Cluster, Read};
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::kinds::{holds_data, is_cluster_scoped, runs_to_completion};
use crate::manifest::{HookEvent, Input, Manifest};
use crate::ownership::marks::{HELM_RELEASE_NAME, keep_mark};
use crate::ssa::Live;

/// What an apply has to do for a release, besides writing its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// The input is unchanged, so no hook runs.
    Nothing,
    /// The hooks of the record's operation run.
    Hooks,
    /// The record may not be read, so the install hooks are applied as those of plain files are.
    Unrecorded,
}

/// One chart of the input, as it stands in one cluster.
pub(crate) struct Release {
    /// The position of the chart among the input's sources, which its manifests carry too.
    pub batch: usize,
    pub stage: usize,
    pub record_id: ObjectId,
    /// The record as it was read.
    pub stored: Option<ReleaseRecord>,
    /// The record as it is to be once the work is done.
    pub record: ReleaseRecord,
    pub work: Work,
    /// False if there is neither a record nor an object.
    pub is_installed: bool,
    /// With the hooks of all events.
    pub manifests: Vec<Manifest>,
    pub lookups: Lookups,
    pub(super) warnings: Vec<Problem>,
    /// That of objects that name none.
    default_namespace: String,
}

impl Release {
    pub(crate) fn place(&self, id: &ObjectId) -> ObjectId {
        let namespace = id.namespace.as_deref().unwrap_or(&self.default_namespace);
        id.kind.named((!is_cluster_scoped(&id.kind)).then_some(namespace), &id.name)
    }

    pub(crate) fn hooks_of(&self, event: HookEvent) -> impl Iterator<Item = &Manifest> {
        self.manifests.iter().filter(move |manifest| manifest.hook.as_ref().is_some_and(|hook| hook.has_event(event)))
    }

    /// What is still the chart's although this run does not write it, and so is not to be pruned.
    pub(crate) fn dormant_objects(&self) -> Vec<ObjectId> {
        let hooks = self.manifests.iter().filter(|manifest| manifest.hook.is_some());
        let mut ids: Vec<_> = hooks.map(|hook| self.place(&hook.id)).chain(self.record.hooks()).collect();
        // Some charts render an object only while their lookup does not find it.
        if self.work != Work::Hooks {
            ids.extend(self.lookups.found.iter().cloned());
        }
        ids
    }
}

/// What the caller brings to the decision.
#[derive(Clone, Copy)]
pub(super) struct ReleaseResolver<'a> {
    pub cluster: &'a Cluster,
    pub input: &'a Input,
    pub manager: &'a str,
    /// No object that exists will be changed, so nothing is upgraded.
    pub upgrades_nothing: bool,
    /// The objects of an upgrade are wanted too, whatever this run is.
    pub with_all_operations: bool,
}

/// What the record says, before anything is rendered.
struct RecordedState {
    stored: Option<ReleaseRecord>,
    operation: ReleaseOperation,
    work: Work,
}

/// `is_changed` compares the input with the record. `has_hook_failed` is about a hook that was left running.
fn decide(stored: &ReleaseRecord, is_changed: bool, has_hook_failed: bool) -> (ReleaseOperation, Work) {
    match stored.progress {
        ReleaseState::Deleting => (ReleaseOperation::Install, Work::Hooks),
        ReleaseState::Begun | ReleaseState::Failed => (stored.operation, Work::Hooks),
        ReleaseState::Finished if has_hook_failed => (stored.operation, Work::Hooks),
        ReleaseState::Finished if is_changed => (ReleaseOperation::Upgrade, Work::Hooks),
        ReleaseState::Finished => (stored.operation, Work::Nothing),
    }
}

impl ReleaseResolver<'_> {
    /// Waits for the server, and renders every chart for it.
    pub(super) async fn releases(&self, charts: &Arc<Charts>) -> Result<Vec<Release>, Error> {
        let mut ids: Vec<ObjectId> = Vec::new();
        for chart in &charts.list {
            let mut id = record::id_of(&chart.release, self.cluster.namespace());
            while ids.contains(&id) {
                id.name += ".again";
            }
            ids.push(id);
        }
        let read_records = async {
            self.cluster.ready().await?;
            let reads: Vec<_> = charts.list.iter().zip(&ids).map(|(chart, id)| self.verdict(chart, id)).collect();
            try_join_all(reads).await.map_err(Failure::into_error)
        };
        let renderer = Renderer::new(self.input, charts, self.cluster.run(), Some(self.cluster));
        let (renderer, verdicts) = try_join(renderer, read_records).await?;
        let operations: Vec<_> = verdicts.iter().map(|verdict| verdict.operation).collect();
        let renders = renderer.render_all(&operations).await?;
        let mut releases = Vec::new();
        for (((chart, id), verdict), rendered) in charts.list.iter().zip(ids).zip(verdicts).zip(renders) {
            releases.push(self.release(&renderer, chart, id, verdict, rendered));
        }
        try_join_all(releases).await
    }

    fn may_upgrade(&self, chart: &Chart) -> bool {
        !self.upgrades_nothing && !self.input.stages.get(chart.stage).is_some_and(|stage| stage.create_only)
    }

    async fn verdict(&self, chart: &Chart, id: &ObjectId) -> Result<RecordedState, Failure> {
        let mut stored = match record::read(self.cluster, id).await {
            Ok(Some(stored)) => stored,
            Ok(None) => {
                return Ok(RecordedState { stored: None, operation: ReleaseOperation::Install, work: Work::Hooks });
            }
            Err(failure) if failure.reason == Reason::Denied => {
                let consequence = "its upgrade hooks do not run, and its install hooks are not deleted";
                self.cluster.run().warn(record::problem(id, "read", consequence, failure));
                return Ok(RecordedState {
                    stored: None,
                    operation: ReleaseOperation::Install,
                    work: Work::Unrecorded,
                });
            }
            Err(failure) => return Err(failure),
        };
        let has_hook_failed = stored.progress_now(self.cluster).await? == ReleaseState::Failed;
        let is_changed = stored.digest != chart.release.digest && self.may_upgrade(chart);
        let (operation, work) = decide(&stored, is_changed, has_hook_failed);
        if has_hook_failed {
            stored.progress = ReleaseState::Failed;
        }
        Ok(RecordedState { stored: Some(stored), operation, work })
    }

    async fn release(
        &self,
        renderer: &Renderer<'_>,
        chart: &Chart,
        record_id: ObjectId,
        RecordedState { stored, work, .. }: RecordedState,
        rendered: Rendered,
    ) -> Result<Release, Error> {
        let stage_namespace = self.input.stages.get(chart.stage).and_then(|stage| stage.namespace.as_deref());
        let mut release = Release {
            batch: chart.batch,
            stage: chart.stage,
            record_id,
            is_installed: stored.is_some(),
            record: stored.clone().unwrap_or_default(),
            stored,
            work,
            manifests: Vec::new(),
            lookups: Lookups::default(),
            warnings: rendered.render.warnings.clone(),
            default_namespace: stage_namespace.unwrap_or(self.cluster.namespace()).to_owned(),
        };
        let (mut rendered, mut generated) = (rendered, Vec::new());
        let recorded = generated::digest_of_the_rest(&rendered.render.manifests, &release.record.generated);
        if work != Work::Nothing || recorded != release.record.render_digest {
            // What the two renders of an install had in common can have changed since only with the time or the cluster.
            generated = renderer.generated_fields(chart, &rendered, work != Work::Hooks).await?;
        }
        release.take(chart, &rendered, &generated);
        if release.stored.is_none()
            && self.has_objects(&release, &chart.release.name).await.map_err(Failure::into_error)?
        {
            release.is_installed = true;
            if work == Work::Hooks && !self.has_failed_install_hook(&release).await.map_err(Failure::into_error)? {
                generated = renderer.generated_fields(chart, &rendered, true).await?;
                release.take(chart, &rendered, &generated);
                if self.may_upgrade(chart) && !self.is_live(&release, &generated).await.map_err(Failure::into_error)? {
                    rendered = renderer.render_as(chart, ReleaseOperation::Upgrade, &rendered).await?;
                    generated = renderer.generated_fields(chart, &rendered, false).await?;
                    release.take(chart, &rendered, &generated);
                } else {
                    release.work = Work::Nothing;
                }
            }
        }
        keep_generated_values(self.cluster, chart, &mut release, &generated).await.map_err(Failure::into_error)?;
        if self.with_all_operations {
            for operation in [ReleaseOperation::Install, ReleaseOperation::Upgrade]
                .into_iter()
                .filter(|&other| other != rendered.operation)
            {
                // A chart that is not installed yet may refuse to be rendered as an upgrade.
                if let Ok(other) = renderer.render_as(chart, operation, &rendered).await {
                    release.manifests.extend(other.render.manifests);
                    release.lookups.asked.extend(other.render.lookups.asked);
                }
            }
        }
        Ok(release)
    }

    /// Whether we, or Helm under the same release name, have applied any of the chart's plain objects. Those that
    /// outlast a deletion do not count.
    async fn has_objects(&self, release: &Release, name: &str) -> Result<bool, Failure> {
        let is_telling = |manifest: &&Manifest| {
            manifest.hook.is_none() && !manifest.role().is_patch() && !holds_data(&manifest.id.kind)
        };
        let is_ours = |live: &Live| {
            live.managers.iter().any(|entry| entry.manager == self.manager)
                || live.annotation(HELM_RELEASE_NAME) == Some(name)
        };
        let found = read_all(self.cluster, release, release.manifests.iter().filter(is_telling)).await?;
        Ok(found.iter().filter_map(Read::found).any(|live| is_ours(live) && keep_mark(&live.body).is_none()))
    }

    async fn has_failed_install_hook(&self, release: &Release) -> Result<bool, Failure> {
        let hooks = release.hooks_of(HookEvent::Install).filter(|hook| runs_to_completion(&hook.id));
        Ok(read_all(self.cluster, release, hooks)
            .await?
            .iter()
            .filter_map(Read::found)
            .any(|live| has_failed(&live.body)))
    }

    /// Whether the objects that exist are as rendered, generated values aside. One that is missing may be drift.
    async fn is_live(&self, release: &Release, entries: &[Generated]) -> Result<bool, Failure> {
        let located = generated::locate(&release.manifests, entries);
        let found = read_all(self.cluster, release, release.manifests.iter()).await?;
        Ok(release.manifests.iter().zip(&found).enumerate().all(|(index, (manifest, found))| {
            let Some(live) = found.found() else { return true };
            match located.iter().find(|(own, _)| *own == index) {
                _ if manifest.hook.is_some() || manifest.is_from_crds_directory => true,
                Some((_, entry)) => {
                    generated::is_live(&generated::with_live_values(manifest, entry, &live.body).0, &live.body)
                }
                None => generated::is_live(manifest, &live.body),
            }
        }))
    }
}

impl Release {
    /// Takes a render's objects. Unless the stored record stands, it also describes them in the record.
    fn take(&mut self, chart: &Chart, rendered: &Rendered, generated: &[Generated]) {
        self.manifests.clone_from(&rendered.render.manifests);
        self.lookups = rendered.render.lookups.clone();
        if self.work == Work::Nothing && self.stored.is_some() {
            return;
        }
        let hooks = self.hooks_of(rendered.operation.event()).map(|hook| StoredId::of(&self.place(&hook.id))).collect();
        let (install_hooks, upgrade_hooks) = match rendered.operation {
            ReleaseOperation::Install => (hooks, Vec::new()),
            ReleaseOperation::Upgrade => (self.record.install_hooks.clone(), hooks),
        };
        let has_delete_hooks = self.hooks_of(HookEvent::Delete).next().is_some();
        self.record = ReleaseRecord {
            release: chart.release.name.clone(),
            chart: chart.release.chart.clone(),
            version: chart.release.version.clone(),
            digest: chart.release.digest.clone(),
            operation: rendered.operation,
            progress: ReleaseState::Finished,
            running_hook: None,
            generated: generated.to_vec(),
            render_digest: generated::digest_of_the_rest(&self.manifests, generated),
            install_hooks,
            upgrade_hooks,
            has_delete_hooks,
            ..self.record.clone()
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_operation_is_resumed_as_what_it_was() {
        use ReleaseOperation::{Install, Upgrade};
        use ReleaseState::{Begun, Deleting, Failed, Finished};
        for (operation, progress, is_changed, has_hook_failed, expected) in [
            (Install, Finished, false, false, (Install, Work::Nothing)),
            (Upgrade, Finished, false, false, (Upgrade, Work::Nothing)),
            (Install, Finished, true, false, (Upgrade, Work::Hooks)),
            (Install, Finished, true, true, (Install, Work::Hooks)),
            (Install, Begun, true, false, (Install, Work::Hooks)),
            (Upgrade, Failed, false, false, (Upgrade, Work::Hooks)),
            (Upgrade, Deleting, false, false, (Install, Work::Hooks)),
        ] {
            let stored = ReleaseRecord { operation, progress, ..ReleaseRecord::default() };
            assert_eq!(decide(&stored, is_changed, has_hook_failed), expected, "{operation:?} {progress:?}");
        }
    }
}
