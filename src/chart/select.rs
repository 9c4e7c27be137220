//! Picks what a command needs of each release, and puts it into the input.
//!
//! An apply needs the hooks that are due. `status` needs none that has done its work, `delete` needs whatever any hook
//! may have left, and `rbac` needs all that any later run could write.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::record::{ReleaseOperation, ReleaseState};
use super::release::{Release, ReleaseResolver, Work};
use crate::apply::ApplyOptions;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::CRD;
use crate::manifest::{HookEvent, HookRun, HookRunCause, HookTiming, Input, Manifest, limits, merge_duplicates};
use crate::plan::{Plan, PlanOptions};
use crate::source::nothing_found;

/// What the charts are rendered for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RenderedFor {
    Apply,
    Status,
    /// `delete` and `release`.
    Remove,
    Owner,
    Rbac,
}

/// The input with its charts rendered for this cluster, and their releases. It waits for the server if there are charts.
pub(crate) async fn render_for<'a>(
    cluster: &Cluster,
    input: &'a Input,
    options: &ApplyOptions,
    command: RenderedFor,
) -> Result<(Cow<'a, Input>, Vec<Release>), Error> {
    let Some(charts) = &input.charts else { return Ok((Cow::Borrowed(input), Vec::new())) };
    // What is wrong with the other sources is told at once, whatever the state of the server.
    let plain = Input { manifests: input.plain_manifests().cloned().collect(), ..input.clone() };
    Plan::new(&plain, cluster.namespace(), &PlanOptions::default())?;

    let resolver = ReleaseResolver {
        cluster,
        input,
        manager: &options.field_manager,
        upgrades_nothing: options.create_only && command == RenderedFor::Apply,
        with_all_operations: command == RenderedFor::Rbac,
    };
    let mut releases = Box::pin(resolver.releases(charts)).await?;
    let objects = releases.iter().map(|release| for_command(input, release, command)).collect();
    let whole = assemble(input, objects)?;
    for release in releases.iter_mut().filter(|release| release.work == Work::Hooks && !input.is_selection) {
        let is_own = |copy: &Manifest| whole.manifests().any(|crd| crd.batch == copy.batch && crd.id == copy.id);
        let yielded = release.manifests.iter().filter(|copy| copy.is_from_crds_directory && !is_own(copy));
        release.record.crds_from_elsewhere = yielded.map(|copy| copy.id.name.clone()).collect();
    }
    if !input.has_rendered_charts {
        let warnings = releases.iter().flat_map(|release| release.warnings.iter().cloned());
        warnings.chain(charts.loader.final_warnings()).for_each(|warning| cluster.run().warn(warning));
    }
    Ok((Cow::Owned(whole), releases))
}

fn for_command(input: &Input, release: &Release, command: RenderedFor) -> Vec<Manifest> {
    let (all, operation) = (&release.manifests, release.record.operation);
    let is_unfinished = release.stored.as_ref().is_some_and(|stored| stored.progress != ReleaseState::Finished);
    let mut manifests = plain(all);
    match (command, release.work) {
        (RenderedFor::Apply, Work::Hooks) | (RenderedFor::Owner, _) => manifests = for_operation(all, operation),
        (RenderedFor::Apply, Work::Unrecorded) => {
            manifests.extend(first_of_each(hooks_to_run(all, HookEvent::Install, HookRunCause::Unrecorded)));
        }
        // The hooks that stay show what holds the release up.
        (RenderedFor::Status, _) if is_unfinished => {
            let hooks = release
                .hooks_of(operation.event())
                .filter(|manifest| manifest.hook.as_ref().is_some_and(|hook| !hook.is_deleted_on_success));
            manifests = first_of_each(manifests.into_iter().chain(hooks.cloned()).collect());
        }
        (RenderedFor::Apply | RenderedFor::Status, _) => {}
        (RenderedFor::Remove, _) => {
            manifests.extend(release.hooks_of(HookEvent::Install).chain(release.hooks_of(HookEvent::Upgrade)).cloned());
            let known: HashSet<_> = manifests.iter().map(|manifest| release.place(&manifest.id)).collect();
            let recorded = release.stored.iter().flat_map(|stored| stored.hooks());
            let forgotten = recorded.filter(|id| !known.contains(id) && !id.name.ends_with('*'));
            manifests.extend(forgotten.map(|id| stand_in(id, release)));
            manifests = first_of_each(manifests);
        }
        (RenderedFor::Rbac, _) => {
            for event in [HookEvent::Install, HookEvent::Upgrade] {
                manifests.extend(hooks_to_run(all, event, HookRunCause::Event(event)));
            }
            let mut seen = HashSet::new();
            manifests.retain(|manifest| seen.insert((manifest.id.clone(), manifest.timing())));
        }
    }
    // The stage that provides such a CRD may be among those that are not read.
    if input.is_selection {
        manifests
            .retain(|crd| !crd.is_from_crds_directory || !release.record.crds_from_elsewhere.contains(&crd.id.name));
    }
    manifests
}

/// The plain objects, and the operation's hooks, each marked to run.
pub(super) fn for_operation(all: &[Manifest], operation: ReleaseOperation) -> Vec<Manifest> {
    [plain(all), hooks_to_run(all, operation.event(), HookRunCause::Event(operation.event()))].concat()
}

fn plain(all: &[Manifest]) -> Vec<Manifest> {
    all.iter().filter(|manifest| manifest.hook.is_none()).cloned().collect()
}

/// A hook that runs both before and after the other objects comes twice.
fn hooks_to_run(all: &[Manifest], event: HookEvent, cause: HookRunCause) -> Vec<Manifest> {
    let mut hooks = Vec::new();
    for manifest in all {
        for timing in [HookTiming::Pre, HookTiming::Post] {
            if manifest.hook.as_ref().is_some_and(|hook| hook.runs_at(timing, event)) {
                let mut hook = manifest.clone();
                hook.hook_run = Some(HookRun { timing, cause });
                hooks.push(hook);
            }
        }
    }
    hooks
}

fn first_of_each(mut manifests: Vec<Manifest>) -> Vec<Manifest> {
    let mut seen = HashSet::new();
    manifests.retain(|manifest| seen.insert(manifest.id.clone()));
    manifests
}

/// For what a hook of an earlier render made. It only names the object.
fn stand_in(id: ObjectId, release: &Release) -> Manifest {
    let body =
        json!({ "apiVersion": id.kind.api_version("v1"), "kind": id.kind.kind, "metadata": { "name": id.name } });
    let mut manifest = Manifest::synthetic(id, "v1", "<an earlier hook>", &body);
    (manifest.stage, manifest.batch) = (release.stage, release.batch);
    manifest
}

/// The input with these objects, a list for each chart, in place of any that its charts had.
pub(super) fn assemble(input: &Input, objects: Vec<Vec<Manifest>>) -> Result<Input, Error> {
    let Some(charts) = &input.charts else { return Ok(input.clone()) };
    let mut whole = Input { has_rendered_charts: true, manifests: Vec::new(), ..input.clone() };
    let mut all: Vec<Arc<Manifest>> = input.plain_manifests().cloned().collect();
    for (chart, mut manifests) in charts.list.iter().zip(objects) {
        if manifests.is_empty() {
            whole.path_without_objects.get_or_insert_with(|| chart.source.clone());
        }
        keep_owner(input, &mut manifests);
        all.extend(manifests.into_iter().map(Arc::new));
    }
    all.sort_by_key(|manifest| manifest.batch);

    // A CRD from anywhere else wins over a copy in `crds/`, and the first such copy over later ones.
    let is_original = |manifest: &&Arc<Manifest>| {
        manifest.id.is(CRD) && !manifest.is_from_crds_directory && !manifest.role().is_patch()
    };
    let mut provided: HashSet<String> = all.iter().filter(is_original).map(|crd| crd.id.name.clone()).collect();
    all.retain(|manifest| !manifest.is_from_crds_directory || provided.insert(manifest.id.name.clone()));

    let mut problems = charts.loader.refused_leftovers();
    for stage in all.chunk_by(|a, b| a.stage == b.stage) {
        whole.manifests.extend(merge_duplicates(stage.to_vec(), |manifest| (&manifest.id, manifest), &mut problems));
    }
    if all.iter().map(|manifest| manifest.json().len()).sum::<usize>() > limits::TOTAL_BYTES {
        problems.push(limits::input_too_large());
    }
    if all.is_empty() && !charts.allow_empty {
        problems.push(nothing_found(&Vec::from_iter(charts.list.iter().map(|chart| chart.source.clone())), 0));
    }
    Error::unless_empty(problems).map(|()| whole)
}

/// Gives the owner to the objects that had it when the chart was last rendered.
pub(super) fn keep_owner(input: &Input, manifests: &mut [Manifest]) {
    if input.owner.is_none() {
        return;
    }
    let earlier: HashMap<_, _> = input.manifests().map(|manifest| (&manifest.id, manifest)).collect();
    for manifest in manifests {
        if let Some(references) =
            earlier.get(&manifest.id).and_then(|earlier| earlier.body().take_metadata("ownerReferences"))
        {
            let mut body = manifest.body();
            body.set_metadata("ownerReferences", references);
            manifest.set_body(&body);
        }
    }
}
