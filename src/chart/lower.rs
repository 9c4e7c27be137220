//! Turns releases into the manifests of a plan. No I/O.
//!
//! An apply needs the hooks that are due. `status` needs none that has done its work, `delete` needs whatever any hook
//! may have left, and `rbac` needs all that any later run could write. `plan/phase.rs` then puts the hooks in order.
//! All of an operation's hooks are due, except where `take_in` finds the objects installed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::model::{Chart, Charts};
use super::release::{DueHooks, Release, Work};
use super::revision::{Status, StoredId};
use crate::error::{Error, Problem, listed};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{CLAIM, SECRET};
use crate::manifest::{HookEvent, HookTiming, Input, Manifest, Replace, Role, limits, merge_duplicates};
use crate::ownership::marks::{HELM_MANAGER, HELM_RELEASE_NAME, HELM_RELEASE_NAMESPACE, MANAGED_BY, OUTLASTS};
use crate::plan::Plan;
use crate::prepare::Command;

/// What one chart adds to the input.
pub(super) struct ChartObjects {
    pub crds: Vec<Manifest>,
    pub others: Vec<Manifest>,
    /// The positions in [`Charts::overlays`] of those that are for this chart's objects, and so for no live ones.
    pub overlays: Vec<usize>,
}

/// `holds` gets an object in the release's namespace, unless it names another.
pub(super) fn used_overlays(
    charts: &Charts,
    stage: usize,
    namespace: &str,
    holds: impl Fn(&ObjectId) -> bool,
) -> Vec<usize> {
    let is_used = |own: &Manifest| own.stage == stage && holds(&own.placed_in(Some(namespace)));
    (0..charts.overlays.len()).filter(|&index| is_used(&charts.overlays[index])).collect()
}

/// The plain objects, and the hooks of an event. A hook that runs both before and after the others comes twice.
pub(super) fn with_hooks(all: &[Manifest], event: Option<HookEvent>) -> Vec<Manifest> {
    let plain = all.iter().filter(|manifest| manifest.hook.is_none()).cloned();
    let timings = [HookTiming::Pre, HookTiming::Post].into_iter();
    plain
        .chain(timings.flat_map(|timing| all.iter().filter_map(move |manifest| manifest.due_at(timing, event?))))
        .collect()
}

/// What an apply writes of the revision.
pub(super) fn due(release: &Release) -> Vec<Manifest> {
    let Work::Store { hooks, .. } = &release.work else { return with_hooks(&release.manifests, None) };
    let mut due =
        with_hooks(&release.manifests, (*hooks != DueHooks::None).then(|| release.provenance.operation.event()));
    if let DueHooks::Started(started) = hooks {
        due.retain(|own| own.hook.is_none() || own.timing() == Some(HookTiming::Post) && started.contains(&own.id));
        for hook in due.iter_mut().filter(|own| own.hook.is_some()) {
            (hook.directives.role, hook.directives.replace) = (hook.role().creating_only(), Replace::Never);
        }
    }
    due
}

pub(super) fn lower(release: &Release, charts: &Charts, command: Command, prunes: bool) -> ChartObjects {
    let (all, history) = (&release.manifests, &release.history);
    let is_unfinished = history.entries.last().is_some_and(|last| last.status != Status::Deployed);
    let mut others = match command {
        Command::Apply(_) => due(release),
        Command::Render => with_hooks(all, Some(release.provenance.operation.event())),
        // The hooks that stay show what holds the release up.
        Command::Status => {
            let mut shown = with_hooks(all, is_unfinished.then(|| history.last_operation().event()));
            shown.retain(|own| own.hook.as_ref().is_none_or(|hook| !hook.is_deleted_on_success));
            first_of_each(shown, |own| own.id.clone())
        }
        Command::Remove => {
            let revisions = history.revisions.iter().rev().flat_map(|revision| &revision.manifests);
            let known = all.iter().chain(revisions).filter(|own| {
                own.hook
                    .as_ref()
                    .is_none_or(|hook| hook.has_event(HookEvent::Install) || hook.has_event(HookEvent::Upgrade))
            });
            let recorded = release.record.iter().flat_map(|record| &record.upgrade_hooks);
            let hooks = release.provenance.install_hooks.iter().chain(recorded).map(|id| stand_in(id, true));
            let dropped = release.provenance.dropped.iter().map(|id| stand_in(id, false));
            let forgotten = hooks.chain(dropped).filter(|own| !own.id.name.ends_with('*'));
            first_of_each(known.cloned().chain(forgotten).collect(), |own| own.id.clone())
        }
        Command::Rbac => {
            let events =
                [HookEvent::Install, HookEvent::Upgrade].into_iter().chain(prunes.then_some(HookEvent::Delete));
            first_of_each(events.flat_map(|event| with_hooks(all, Some(event))).collect(), |own| {
                (own.id.clone(), own.timing())
            })
        }
    };
    for manifest in &mut others {
        (manifest.stage, manifest.batch) = (release.stage, release.batch);
        manifest.directives.adopt_from = release.succeeds_helm.then_some(HELM_MANAGER);
    }
    // Until a chart is rendered, any overlay of its stage may turn out to be for it.
    let holds = |id: &ObjectId| {
        matches!(release.work, Work::Unrendered(_))
            || release.provenance.overlaid.contains(&StoredId::of(id))
            || all.iter().any(|own| own.id == *id && !own.role().is_overlay())
    };
    let overlays = used_overlays(charts, release.stage, &release.name.namespace, holds);
    ChartObjects { crds: release.crds.clone(), others, overlays }
}

fn first_of_each<K: Eq + std::hash::Hash>(mut manifests: Vec<Manifest>, key: impl Fn(&Manifest) -> K) -> Vec<Manifest> {
    let mut seen = HashSet::new();
    manifests.retain(|manifest| seen.insert(key(manifest)));
    manifests
}

/// For what an earlier revision made. It only names the object.
fn stand_in(id: &StoredId, is_hook: bool) -> Manifest {
    let id = id.id();
    let body =
        json!({ "apiVersion": id.kind.api_version("v1"), "kind": id.kind.kind, "metadata": { "name": id.name } });
    let mut manifest = Manifest::synthetic(id, "v1", "<an earlier revision>", &body);
    manifest.hook = is_hook.then(Default::default);
    manifest
}

/// Charts make a claim or a password a hook so that it outlasts the release.
pub(super) fn outlasts_as_a_hook(id: &ObjectId) -> bool {
    id.is(SECRET) || id.is(CLAIM)
}

/// Gives each step the marks of its release. An object that several sources hold has those of the first.
pub(super) fn mark(plan: &mut Plan, releases: &[Arc<Release>], command: Command) {
    for step in plan.steps.iter_mut().filter(|step| step.role.joins_a_set()) {
        let Some(release) = releases.iter().find(|release| release.batch == step.manifest.batch) else { continue };
        let (name, mut body) = (&release.name, step.manifest.body());
        let is_hook = step.manifest.hook.is_some();
        if is_hook && outlasts_as_a_hook(&step.id) || release.crds.iter().any(|crd| crd.id == step.manifest.id) {
            body.set_annotation(OUTLASTS, &format!("{}/{}", name.namespace, name.name));
        } else if !is_hook && (command != Command::Remove || release.succeeds_helm) {
            body.set_label(MANAGED_BY, "Helm");
            body.set_annotation(HELM_RELEASE_NAME, &name.name);
            body.set_annotation(HELM_RELEASE_NAMESPACE, &name.namespace);
        }
        Arc::make_mut(&mut step.manifest).set_body(&body);
    }
}

pub(super) fn hidden_kinds_warning(chart: &Chart, kinds: &[String]) -> Option<Problem> {
    let cause = format!("{} leaves out its {}, since a later stage has the CRD", chart.source, listed(kinds));
    kinds.first().map(|_| Problem::new(cause).remedy("move the CRD to a stage before the chart's"))
}

/// The input with these objects, one entry for each chart, in place of any that its charts had.
pub(super) fn assemble(input: &Input, objects: Vec<ChartObjects>, warnings: &mut Vec<Problem>) -> Result<Input, Error> {
    let Some(charts) = &input.charts else { return Ok(input.clone()) };
    let used: Vec<usize> = objects.iter().flat_map(|own| own.overlays.iter().copied()).collect();
    let mut all = charts.others_of(input, &used);
    let mut note_loss = |lost: &Manifest, winner: &Manifest| {
        if lost.json() != winner.json() {
            let cause = format!("this copy of {} is left out for the one at {}, which differs", lost.id, winner.source);
            warnings.push(Problem::new(cause).at(&lost.source));
        }
    };
    let mut copies = Vec::new();
    for ChartObjects { crds, mut others, .. } in objects {
        keep_owner(input, &mut others);
        // Of one chart's manifests for the same object, the last is what Helm leaves in the cluster.
        let last: HashMap<_, _> =
            others.iter().filter(|own| own.role().joins_a_set()).map(|own| ((&own.id, own.timing()), own)).collect();
        for own in &others {
            match last.get(&(&own.id, own.timing())).filter(|_| matches!(own.role(), Role::Whole | Role::CreateOnly)) {
                Some(&winner) if !std::ptr::eq(winner, own) => note_loss(own, winner),
                _ => all.push(own.clone().into()),
            }
        }
        copies.extend(crds);
    }
    // An object from anywhere else wins over a copy in `crds/`, and the first such copy over later ones.
    let is_whole = |own: &&Arc<Manifest>| !own.role().is_overlay() && own.timing().is_none();
    let mut provided: HashMap<_, _> = all.iter().filter(is_whole).map(|own| (own.id.clone(), own.clone())).collect();
    for copy in copies.into_iter().map(Arc::new) {
        match provided.get(&copy.id) {
            Some(winner) => note_loss(&copy, winner),
            None => {
                provided.insert(copy.id.clone(), copy.clone());
                all.push(copy);
            }
        }
    }
    all.sort_by_key(|manifest| manifest.batch);

    let mut whole = Input { has_rendered_charts: true, manifests: Vec::new(), ..input.clone() };
    let mut problems = charts.loader.refused_leftovers();
    for stage in all.chunk_by(|a, b| a.stage == b.stage) {
        whole.manifests.extend(merge_duplicates(stage.to_vec(), |manifest| (&manifest.id, manifest), &mut problems));
    }
    if all.iter().map(|manifest| manifest.json().len()).sum::<usize>() > limits::TOTAL_BYTES {
        problems.push(limits::input_too_large());
    }
    Error::unless_empty(problems).map(|()| whole)
}

/// Gives the owner to the objects that had it when the chart was last rendered.
pub(super) fn keep_owner(input: &Input, manifests: &mut [Manifest]) {
    if input.owner.is_none() {
        return;
    }
    let earlier: HashMap<_, _> =
        input.manifests().map(|manifest| ((&manifest.id.kind, &manifest.id.name), manifest)).collect();
    for manifest in manifests {
        let references = earlier
            .get(&(&manifest.id.kind, &manifest.id.name))
            .and_then(|own| own.body().take_metadata("ownerReferences"));
        if let Some(references) = references {
            let mut body = manifest.body();
            body.set_metadata("ownerReferences", references);
            manifest.set_body(&body);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::documents;
    use super::super::revision::{Operation, Provenance, ReleaseName};
    use super::*;
    use crate::apply::RunMode;

    fn release(work: Work, operation: Operation) -> Release {
        let object = |kind: &str, name: &str, events: &str| {
            let annotations = if events.is_empty() { json!({}) } else { json!({ "helm.sh/hook": events }) };
            let version = if kind == "Job" { "batch/v1" } else { "v1" };
            format!(
                "---\n{}\n",
                json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name, "annotations": annotations } })
            )
        };
        let objects = [
            ("ConfigMap", "plain", ""),
            ("Job", "seed", "pre-install"),
            ("Job", "both", "post-install,pre-upgrade,post-upgrade"),
            ("Job", "drain", "pre-delete"),
            ("Job", "smoke", "test"),
        ];
        let manifest: String = objects.iter().map(|(kind, name, events)| object(kind, name, events)).collect();
        Release {
            name: ReleaseName { namespace: "shop".to_owned(), name: "web".to_owned() },
            batch: 0,
            stage: 0,
            history: Default::default(),
            record: None,
            work,
            provenance: Provenance { operation, ..Provenance::default() },
            manifests: documents::stored(&json!({ "manifest": manifest }), "shop").0,
            crds: Vec::new(),
            others_crds: Vec::new(),
            succeeds_helm: false,
            refusals: Vec::new(),
            warnings: Vec::new(),
        }
    }

    #[test]
    fn each_command_gets_the_hooks_that_it_needs() {
        use Operation::{Install, Upgrade};
        let store = |hooks| Work::Store { release: Arc::default(), hooks };
        let (apply, started) = (Command::Apply(RunMode::Apply), ObjectId::new(crate::kinds::JOB, Some("shop"), "both"));
        for (work, operation, command, expected) in [
            (store(DueHooks::All), Install, apply, "plain Pre:seed Post:both"),
            (store(DueHooks::All), Upgrade, apply, "plain Pre:both Post:both"),
            (store(DueHooks::None), Install, apply, "plain"),
            (store(DueHooks::Started(vec![started])), Upgrade, apply, "plain Post:both"),
            (Work::Keep, Upgrade, apply, "plain"),
            (Work::Leave, Install, Command::Status, "plain"),
            (Work::Leave, Install, Command::Remove, "plain seed both"),
            (Work::Leave, Install, Command::Rbac, "plain Pre:seed Post:both Pre:both Pre:drain"),
        ] {
            let word =
                |own: &Manifest| own.timing().map_or(own.id.name.clone(), |at| format!("{at:?}:{}", own.id.name));
            let lowered = lower(&release(work, operation), &Charts::default(), command, true);
            assert_eq!(lowered.others.iter().map(word).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
