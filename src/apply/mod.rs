//! The ordered creator: runs a plan against a cluster.

mod admission;
mod context;
mod crd;
mod drive;
mod gate;
mod lookups;
mod object;
mod options;
mod policy_probe;
mod prefetch;
mod schedule;
mod step;
mod timeline;
mod warnings;
mod writer;

use std::collections::HashSet;

use self::context::Context;
use self::drive::Driver;
pub(crate) use self::gate::{Brackets, Opening};
pub(crate) use self::options::RunMode;
pub use self::options::{ApplyOptions, FIELD_MANAGER, Mode, Validation};
use self::writer::Writer;
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::event::Event;
use crate::health;
use crate::id::ObjectId;
use crate::manifest::{Input, Role};
use crate::plan::Plan;
use crate::prepare::{Command, prepare};
use crate::report::{ObjectResult, Outcome, Report};

/// Waits for the server, applies the input in order, then optionally waits for readiness and prunes.
///
/// # Errors
/// Only for what stops the whole run. Check [`Report::is_success`] for the fate of the objects.
pub async fn apply(cluster: &Cluster, input: &Input, options: &ApplyOptions) -> Result<Report, Error> {
    if options.read_only {
        return Err(Error::input(Problem::new("a read-only run cannot apply").remedy("ask for a diff")));
    }
    execute(cluster, input, options, if options.dry_run { RunMode::DryRun } else { RunMode::Apply }).await
}

/// A dry run whose results carry a [`diff`](crate::ObjectResult::diff) of each change.
///
/// # Errors
/// As for [`apply`].
pub async fn diff(cluster: &Cluster, input: &Input, options: &ApplyOptions) -> Result<Report, Error> {
    execute(cluster, input, options, if options.read_only { RunMode::ReadOnlyDiff } else { RunMode::Diff }).await
}

async fn execute(cluster: &Cluster, input: &Input, options: &ApplyOptions, mode: RunMode) -> Result<Report, Error> {
    options.check()?;
    let (prepared, mut plan) = prepare(cluster, input, Command::Apply(mode), options).await?;
    generate_names(cluster, &mut plan);
    let objects = plan.steps.iter().filter(|step| step.role != Role::ImpliedNamespace).count();
    cluster.run().emit(Event::Started { objects });
    if mode == RunMode::ReadOnlyDiff {
        let cause = "a read-only comparison shows no defaults, and nothing that validation or admission would do";
        cluster.run().warn(Problem::new(cause));
    }

    let context = Context::new(cluster, &plan, options, prepared.set.as_ref(), Some(&prepared), mode);
    let mut driver = Driver::new(&context);
    if let Some(set) = &prepared.set {
        let record = set.read(cluster).await?;
        if record.is_none() && context.writes() {
            driver.run_namespace(set.parent.namespace.as_deref()).await?;
        }
        prepared.join_set(set, record, &plan, mode).await?;
    }
    warnings::warn_without_metrics(cluster, &plan).await;
    let mut report = driver.run().await;
    prepared.releases.abandon().await;
    let awaits_the_end = context.writes() && (report.is_success() || options.mode == Mode::BestEffort);
    if awaits_the_end {
        await_at_the_end(&context, &mut report).await;
    }
    if awaits_the_end && options.wait && cluster.run().stop().is_none() {
        remove_again(&context, &mut report).await;
    }
    report.problems.extend(crd::conclude(&context).await);
    timeline::revise(&context, &mut report, awaits_the_end && options.wait);
    if prepared.set.is_some() {
        let applied: Vec<_> = context.all_done(None).into_iter().map(|(_, done)| (done.id, done.written.uid)).collect();
        let unscaled = prepared.leave_set(&plan, &applied, &mut report).await;
        report.problems.extend(restore_replicas(&context, &unscaled).await);
    }
    Ok(cluster.run().close(report))
}

/// Carries out a plan that is a part of another command, and so belongs to no set.
pub(crate) async fn run_plan(cluster: &Cluster, mut plan: Plan, options: &ApplyOptions) -> Report {
    generate_names(cluster, &mut plan);
    let context = Context::new(cluster, &plan, options, None, None, RunMode::Apply);
    Driver::new(&context).run().await
}

/// Writes these workloads again, since their autoscalers may have scaled them until they were pruned.
async fn restore_replicas(context: &Context<'_>, targets: &[ObjectId]) -> Vec<Problem> {
    context.note_pruned_autoscalers_of(targets);
    let mut problems = Vec::new();
    for step in context.plan.steps.iter().filter(|step| targets.contains(&step.id) && !context.cannot_exist(step)) {
        if let Err((_, failed)) = Writer::new(context, step, &mut |_, _| ()).write(None).await {
            problems.push(step.locate(failed.failure.into()));
        }
    }
    problems
}

/// `--wait` judges the earlier stages again, since exit 0 describes the cluster as it is at the end.
async fn await_at_the_end(context: &Context<'_>, report: &mut Report) {
    let options = context.options;
    let mut subjects = Vec::new();
    if options.wait {
        subjects.extend(context.subjects(None));
        subjects.extend(crd::awaiting_ca(context));
        // What failed a gate stays in the report even if it has recovered, since it is why stages were skipped.
        report.health.retain(|entry| !entry.health.passes());
    } else if options.required_pods.is_empty() {
        return;
    }
    let health = health::await_ready(&context.cache, subjects, &options.required_pods, &options.waiting).await;
    let listed: HashSet<_> = report.health.iter().map(|entry| entry.object.clone()).collect();
    report.health.extend(health.into_iter().filter(|entry| !listed.contains(&entry.object)));
}

/// kubeadm may have created an add-on since it was found absent.
async fn remove_again(context: &Context<'_>, report: &mut Report) {
    for step in context.plan.steps.iter().filter(|step| step.role == Role::Absent) {
        let was_gone =
            |own: &ObjectResult| own.object == step.id && matches!(own.outcome, Outcome::Absent | Outcome::Deleted);
        let Some(earlier) = report.results.iter_mut().find(|own| was_gone(own)) else { continue };
        let result = step::remove(context, step).await;
        if result.outcome != Outcome::Absent {
            report.has_unmet_dependency |= result.outcome == Outcome::Failed;
            context.cluster.run().emit(Event::Object(result.clone()));
            *earlier = result;
        }
    }
}

/// Names are chosen here, as the server would choose them, so that a retry cannot make a second object.
fn generate_names(cluster: &Cluster, plan: &mut Plan) {
    for step in plan.steps.iter_mut().filter(|step| step.role == Role::Generated) {
        if !step.manifest.directives.is_occasional {
            let problem = Problem::new("it has only a generateName, so every run creates another").about(&step.id);
            cluster.run().warn(problem.remedy("give it a name to make it safe to run again").at(&step.manifest.source));
        }
        step.id.generate_name();
    }
}
