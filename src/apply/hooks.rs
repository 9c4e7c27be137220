//! Takes each chart through its install or upgrade: the release's record, and all that surrounds the write of a hook.
//!
//! The plan gives each hook a phase of its own, and the write loop writes it like any object. This module adds three
//! things. Before a chart's first write, its record says that the operation has begun. Before a hook's write, the
//! object of its last run goes. At the end of a phase, its hooks are awaited and cleaned up, and at the end of a stage
//! the records say that the operations have finished. A run that is killed in between is therefore resumed.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::OnceCell;

use super::context::Context;
use super::gate::{self, GateResult};
use crate::chart::{Release, ReleaseRecord, ReleaseState, RunningHook, StoredId, Work, record, resource_of_hook};
use crate::client::{Failure, Reason};
use crate::deletion::HookRemover;
use crate::error::Problem;
use crate::health::{self, Cache, Subject, Written};
use crate::id::ObjectId;
use crate::kinds::runs_to_completion;
use crate::manifest::{Hook, HookRunCause, Manifest};
use crate::ownership::OurManager;
use crate::plan::{PhaseGate, PhaseId, Step, StepId, Tier};
use crate::report::{ObjectResult, Outcome};
use crate::sync::lock;

pub(super) struct Releases<'a> {
    all: Vec<ReleaseRun<'a>>,
    set_id: Option<&'a str>,
    /// The reference to the owner that the input's objects have.
    owner: Option<&'a Value>,
    /// The UIDs of the objects that hooks have replaced or cleaned up, and that no wait may miss.
    deleted: Mutex<HashSet<String>>,
    problems: Mutex<Vec<Problem>>,
}

struct ReleaseRun<'a> {
    release: &'a Release,
    /// Set once the record says that the operation has begun.
    begun: OnceCell<()>,
    has_finished: AtomicBool,
}

impl<'a> Releases<'a> {
    pub(super) fn new(releases: &'a [Release], set_id: Option<&'a str>, owner: Option<&'a Value>) -> Self {
        let recorded = releases.iter().filter(|release| release.work != Work::Unrecorded);
        let all = recorded.map(|release| ReleaseRun { release, begun: OnceCell::new(), has_finished: false.into() });
        Self { all: all.collect(), set_id, owner, deleted: Mutex::default(), problems: Mutex::default() }
    }

    /// The batches of the charts whose last install or upgrade we have finished.
    pub(super) fn recorded_charts(&self) -> HashSet<usize> {
        let is_finished = |stored: &ReleaseRecord| stored.progress == ReleaseState::Finished;
        let releases = self.all.iter().map(|run| run.release);
        releases
            .filter(|release| release.stored.as_ref().is_some_and(is_finished))
            .map(|release| release.batch)
            .collect()
    }

    pub(super) fn has_deleted(&self, uid: &str) -> bool {
        lock(&self.deleted).contains(uid)
    }
}

fn remover<'a>(context: &'a Context<'_>) -> HookRemover<'a> {
    let us = OurManager { adopt_from: &context.options.adopt_from, ..OurManager::new(&context.options.field_manager) };
    HookRemover { cluster: context.cluster, us, set_id: context.releases.set_id, replaces_helms_hooks: false }
}

/// Whether the step is a hook of an install or an upgrade, to which delete policies apply.
fn due_hook(step: &Step) -> Option<&Hook> {
    let is_due = matches!(step.manifest.hook_run?.cause, HookRunCause::Event(_));
    if is_due { step.manifest.hook.as_ref() } else { None }
}

pub(super) async fn before_write(context: &Context<'_>, step: &Step) -> Result<(), Failure> {
    let mut runs = context.releases.all.iter();
    // The record needs its namespace, and Helm too writes CRDs before it has a release.
    if step.tier > Tier::Definitions
        && let Some(run) = runs.find(|run| run.release.batch == step.manifest.batch && run.release.work == Work::Hooks)
    {
        // Until the record's namespace exists, each further step tries again.
        let _ = run.begun.get_or_try_init(|| begin(context, run.release)).await;
    }
    if step.manifest.hook.is_some() && !context.halt.is_cancelled() {
        let only_if_failed = due_hook(step).is_none() || step.role.creates_only();
        let replaces_helms_hooks = context.recorded_charts.contains(&step.manifest.batch);
        let remover = HookRemover { replaces_helms_hooks, ..remover(context) };
        let deleted = remover.make_way(&step.id, &step.manifest, only_if_failed).await?;
        lock(&context.releases.deleted).extend(deleted);
    }
    Ok(())
}

/// A dry run deletes nothing, so the server compares a hook with the object of its last run.
pub(super) fn as_predicted(context: &Context<'_>, step: &Step, result: ObjectResult) -> ObjectResult {
    let is_replaced = due_hook(step).is_some() && runs_to_completion(&step.id) && !step.role.creates_only();
    if !context.writes() && is_replaced && result.outcome != Outcome::Created {
        ObjectResult { outcome: Outcome::Created, cause: Some("a hook that runs again".to_owned()), ..result }
    } else {
        result
    }
}

/// Fails only if the record's namespace is missing, which a stage beside this one may be about to create.
async fn begin(context: &Context<'_>, release: &Release) -> Result<(), Failure> {
    if let Some(stored) = &release.stored
        && let Ok(None) = stored.read_running_hook(context.cluster).await
    {
        clean_up(context, left_by(stored)).await;
    }
    let begun = ReleaseRecord { progress: ReleaseState::Begun, ..new_record(context, release) };
    match begun.write(context.cluster, &release.record_id, &context.options.field_manager, context.releases.owner).await
    {
        Err(failure) if failure.reason == Reason::Missing => return Err(failure),
        Err(failure) => report_unwritten(context, release, &begun, failure),
        Ok(()) => {}
    }
    Ok(())
}

fn new_record(context: &Context<'_>, release: &Release) -> ReleaseRecord {
    let set = context.releases.set_id.or(release.record.set.as_deref()).map(str::to_owned);
    ReleaseRecord { set, ..release.record.clone() }
}

async fn write_record(context: &Context<'_>, release: &Release, record: &ReleaseRecord) {
    let manager = &context.options.field_manager;
    if let Err(failure) = record.write(context.cluster, &release.record_id, manager, context.releases.owner).await {
        report_unwritten(context, release, record, failure);
    }
}

/// The objects are what matters, so a record that cannot be written is a warning.
fn report_unwritten(context: &Context<'_>, release: &Release, record: &ReleaseRecord, failure: Failure) {
    let cluster = context.cluster;
    let problem = record::problem(&release.record_id, "written", "the next run may repeat or miss its hooks", failure);
    match cluster.run().stop() {
        None => cluster.run().warn(problem),
        Some(_) if record.progress == ReleaseState::Finished => lock(&context.releases.problems).push(problem),
        Some(_) => {}
    }
}

/// Awaits the hooks of a phase that is written, and carries out their delete policies. After a stage's last phase, it
/// also finishes the stage's releases.
pub(super) async fn end_phase(context: &Context<'_>, phase: PhaseId) -> GateResult {
    let plan = context.plan;
    let (stage, is_last) = (plan.phases[phase].stage, plan.last_phase_of_stage(phase) == phase);
    let is_awaited = !is_last || plan.phases[phase].gate == PhaseGate::Stage || context.options.wait;
    let hooks =
        context.steps_by_stage[stage].iter().copied().filter(|&index| plan.steps[index].manifest.hook_run.is_some());
    let own: Vec<StepId> = hooks.clone().filter(|&index| plan.steps[index].phase == phase).collect();
    let running: Vec<StepId> = own.iter().copied().filter(|&index| runs_to_completion(&plan.steps[index].id)).collect();
    let mut gate_result = GateResult::NotAwaited;
    if is_awaited && !running.is_empty() {
        gate_result = gate::await_ready(context, &running).await;
    }
    if context.halt.is_cancelled() {
        return gate_result;
    }

    let mut left_running = None;
    for &index in &own {
        // As in Helm, a hook that has succeeded stays until the others of its event have ended.
        let ended = &plan.steps[index].manifest;
        let is_of_event = |other: &Manifest| (other.batch, other.timing()) == (ended.batch, ended.timing());
        let event: Vec<StepId> = hooks.clone().filter(|&other| is_of_event(&plan.steps[other].manifest)).collect();
        if let GateResult::NotReady(_) = gate_result {
            clean_up(context, to_delete(context, &event, phase, Some(&running))).await;
        } else if event.last() == Some(&index) {
            let succeeded = to_delete(context, &event, phase, None);
            match running.iter().find(|running| event.contains(running)) {
                Some(&hook) if !is_awaited => {
                    let clean_up = succeeded.iter().map(StoredId::of).collect();
                    left_running =
                        Some((ended.batch, RunningHook { id: StoredId::of(&plan.steps[hook].id), clean_up }));
                }
                _ => clean_up(context, succeeded).await,
            }
        }
    }
    if is_last && !matches!(gate_result, GateResult::NotReady(_)) {
        for run in context.releases.all.iter().filter(|run| run.release.stage == stage) {
            let own = left_running.take_if(|(batch, _)| *batch == run.release.batch).map(|(_, hook)| hook);
            if let unready @ GateResult::NotReady(_) = finish(context, run, own, is_awaited).await {
                gate_result = unready;
            }
        }
    }
    gate_result
}

/// Those of an event's hooks up to this phase whose policy asks for it. `failed` are the hooks that have failed.
fn to_delete(context: &Context<'_>, event: &[StepId], phase: PhaseId, failed: Option<&[StepId]>) -> Vec<ObjectId> {
    let mut ids = Vec::new();
    for &index in event {
        let step = &context.plan.steps[index];
        let (Some(hook), true) = (due_hook(step), step.phase <= phase) else { continue };
        let has_failed = failed.is_some_and(|failed| failed.contains(&index));
        if has_failed && hook.is_deleted_on_failure || !has_failed && hook.is_deleted_on_success {
            ids.push(step.id.clone());
        }
    }
    ids
}

fn left_by(record: &ReleaseRecord) -> Vec<ObjectId> {
    record.running_hook.iter().flat_map(|hook| &hook.clean_up).map(StoredId::id).collect()
}

/// The last goes first, so that a Job goes before its rights do.
async fn clean_up(context: &Context<'_>, ids: Vec<ObjectId>) {
    for id in ids.iter().rev() {
        // After the deadline the hook's own failure is the news.
        if context.cluster.run().stop().is_some() {
            return;
        }
        match remover(context).clean_up(id).await {
            Ok(deleted) => lock(&context.releases.deleted).extend(deleted),
            Err(failure) => {
                let message = format!("its hook-delete-policy cannot be carried out: {}", failure.message);
                lock(&context.releases.problems).push(Problem::from(Failure { message, ..failure }).about(id));
            }
        }
    }
}

/// `left_running` is the hook that this run has started and does not await.
async fn finish(
    context: &Context<'_>,
    run: &ReleaseRun<'_>,
    left_running: Option<RunningHook>,
    is_awaited: bool,
) -> GateResult {
    let release = run.release;
    let mut record = new_record(context, release);
    if release.work == Work::Hooks {
        record.running_hook = left_running;
    } else if record.running_hook.is_some() {
        match await_earlier_hook(context, release, is_awaited).await {
            GateResult::Ready(_) => clean_up(context, left_by(&record)).await,
            not_over => return not_over,
        }
        record.running_hook = None;
    }
    if release.work == Work::Hooks || release.stored.as_ref() != Some(&record) {
        write_record(context, release, &record).await;
    }
    run.has_finished.store(true, Ordering::Relaxed);
    GateResult::NotAwaited
}

/// For the hook that an earlier run left running. `Ready` means that it has succeeded.
async fn await_earlier_hook(context: &Context<'_>, release: &Release, is_awaited: bool) -> GateResult {
    let cluster = context.cluster;
    let live = match release.record.read_running_hook(cluster).await {
        Ok(None) => return GateResult::Ready(Vec::new()),
        Ok(Some(live)) if is_awaited => live,
        Ok(Some(_)) => return GateResult::NotAwaited,
        Err(failure) => {
            lock(&context.releases.problems).push(Problem::from(failure).about(&release.record_id));
            return GateResult::NotReady(Vec::new());
        }
    };
    let resource = Arc::new(resource_of_hook(live.kind()));
    let id = resource.id_of(&live.body);
    let manifest =
        release.manifests.iter().find(|manifest| manifest.hook.is_some() && release.place(&manifest.id) == id);
    let manifest = manifest.cloned().unwrap_or_else(|| Manifest::of_live(id.clone(), "v1", &live.body));
    let cache = Cache::new(cluster, None, [&id].into_iter());
    let subject =
        Subject::of(id.clone(), resource, Some(&Arc::new(manifest))).for_hook().written_as(Written::of(&live.body));
    gate::unless_halted(context, health::await_ready(&cache, vec![subject], &[], &context.options.waiting)).await
}

/// Notes in the records which operations have failed. Returns what went wrong around the hooks.
pub(super) async fn conclude(context: &Context<'_>) -> Vec<Problem> {
    for run in &context.releases.all {
        if run.begun.initialized() && !run.has_finished.load(Ordering::Relaxed) {
            let failed = ReleaseRecord { progress: ReleaseState::Failed, ..new_record(context, run.release) };
            write_record(context, run.release, &failed).await;
        }
    }
    std::mem::take(&mut lock(&context.releases.problems))
}
