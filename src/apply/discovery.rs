//! Waits until discovery lists an applied CRD's kind, since the script's next `kubectl` goes by discovery.

use std::time::Duration;

use serde_json::{Value, json};

use super::context::{Context, Listing};
use super::crd;
use crate::client::{Failure, Reason, Request, Resource};
use crate::cluster::Retry;
use crate::error::Problem;
use crate::health::Subject;
use crate::json::Json;
use crate::manifest::Definition;
use crate::report::Outcome;

/// Discovery is asked this often. The mapper sends one request for all the CRDs of a group.
const BETWEEN_LOOKUPS: Duration = Duration::from_millis(40);
/// Reading a large CRD slows the very controller that is awaited, so a CRD's conditions are read only this often.
const BETWEEN_READS: Duration = Duration::from_secs(4);
/// A CRD with a placeholder caBundle is read this often, since only its conditions can end the wait.
const BETWEEN_PLACEHOLDER_READS: Duration = Duration::from_millis(200);
/// With several API servers, `Established` is delayed by five seconds. A CRD that takes this long is stuck.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(8);
/// A busy server takes longer over a large CRD, and a nudge makes it start again. So a CRD gets a second more for each
/// so many bytes.
const BYTES_PER_EXTRA_SECOND: usize = 10_000;
const NUDGE: &str = "bootapply/nudge";

/// All callers share one wait for each CRD.
pub(super) async fn await_listed<'a>(context: &'a Context<'_>, index: usize) -> &'a Listing {
    context.listings[&index].get_or_init(|| listing(context, index)).await
}

/// The CRDs that cannot be established before a CA is injected, for `--wait` to await.
pub(super) fn awaiting_ca(context: &Context<'_>) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for (&index, listing) in &context.listings {
        let step = &context.plan.steps[index];
        if let (Some(Listing::AwaitsCa), Some(done)) = (listing.get(), context.done(index)) {
            let subject = Subject::of(step.id.clone(), done.resource.clone(), Some(&step.manifest));
            // A CRD with a rule of its own is awaited by that rule, like any other object.
            if !subject.needs_watching() {
                subjects.push(subject);
            }
        }
    }
    subjects
}

/// The problems of the CRDs that discovery never listed. A CRD that still awaits its CA gets a warning instead, since
/// whatever injects the CA may be installed by a later command.
pub(super) async fn conclude(context: &Context<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (&index, first) in &context.listings {
        let last = match first.get() {
            Some(Listing::AwaitsCa) if context.cluster.run().stop().is_none() => Some(listing(context, index).await),
            other => other.cloned(),
        };
        let step = &context.plan.steps[index];
        match last {
            Some(Listing::Missing(problem)) => problems.push(step.locate(problem)),
            Some(Listing::AwaitsCa) => {
                let problem = Problem::new("kubectl cannot find this CRD's kind until a valid caBundle is injected");
                context.cluster.run().warn(step.locate(problem.remedy("install the injector, and pass --wait")));
            }
            _ => {}
        }
    }
    problems
}

async fn listing(context: &Context<'_>, index: usize) -> Listing {
    match Box::pin(poll(context, index)).await {
        Ok(listing) => listing,
        Err(failure) => Listing::Missing(failure.into()),
    }
}

async fn poll(context: &Context<'_>, index: usize) -> Result<Listing, Failure> {
    let step = &context.plan.steps[index];
    let mut wanted = crd::with_definition(context, index, served_resources).unwrap_or_default();
    if is_listed(context, index, &wanted).await.unwrap_or(false) {
        return Ok(Listing::Listed);
    }
    let has_placeholder = crd::has_placeholder_ca(&step.manifest);
    let between_reads = if has_placeholder { BETWEEN_PLACEHOLDER_READS } else { BETWEEN_READS };
    let was_written = !context.writer.progress.ended_as(index, Outcome::Unchanged);
    let mut next_read = if was_written { between_reads } else { Duration::ZERO };
    let mut next_nudge =
        FORGOTTEN_AFTER + Duration::from_secs((step.manifest.json().len() / BYTES_PER_EXTRA_SECOND) as u64);
    let mut retry = Retry::paced(context.cluster.run(), step.id.to_string(), BETWEEN_LOOKUPS);
    while !context.writer.halt.is_cancelled() {
        if retry.elapsed() >= next_read {
            next_read = retry.elapsed() + between_reads;
            match context.cluster.get(&crd::resource(), &step.id).await {
                Ok(None) => return Err(crd::deleted()),
                Ok(Some(live)) => {
                    let reason = live.condition("Established")["reason"].text();
                    if reason == "InvalidCABundle" {
                        return Ok(Listing::AwaitsCa);
                    }
                    if reason == "Installing" && retry.elapsed() >= next_nudge {
                        next_nudge = retry.elapsed() * 2;
                        nudge(context, index).await;
                    }
                    // A CRD that was left alone may serve other versions than its manifest names.
                    wanted = Definition::parse(live.to_string().as_bytes()).as_ref().map_or(wanted, served_resources);
                }
                Err(failure) if failure.reason == Reason::Denied && has_placeholder => return Ok(Listing::AwaitsCa),
                // Discovery alone can end the wait.
                Err(_) => {}
            }
        }
        match is_listed(context, index, &wanted).await {
            Ok(true) => return Ok(Listing::Listed),
            Ok(false) => retry.pause(Failure::new(Reason::Transient, "discovery does not list its kind yet")).await?,
            Err(failure) => retry.pause(failure).await?,
        }
    }
    Ok(Listing::Abandoned)
}

fn served_resources(definition: &Definition) -> Vec<Resource> {
    definition.served().map(|version| Resource::defined_by(definition, version)).collect()
}

async fn is_listed(context: &Context<'_>, index: usize, wanted: &[Resource]) -> Result<bool, Failure> {
    let mapper = context.cluster.mapper();
    for resource in wanted {
        if mapper.serves(resource).await? {
            continue;
        }
        // Another field manager may have added short names to the CRD.
        let listed = mapper.lookup(&resource.kind, &resource.version).await?;
        if !listed.is_some_and(|listed| resource.short_names.iter().all(|name| listed.short_names.contains(name))) {
            return Ok(false);
        }
    }
    // Clients look for a group in /apis first, and another controller adds a new group there.
    match wanted.first() {
        Some(resource) if context.writer.progress.ended_as(index, Outcome::Created) => {
            mapper.has_group(&resource.kind.group).await
        }
        _ => Ok(true),
    }
}

/// A server establishes a CRD only on seeing it change. A server that was restarted between accepting the names and
/// establishing would leave the CRD for five minutes, so this adds an annotation and removes it again.
async fn nudge(context: &Context<'_>, index: usize) {
    if context.writer.leaves_alone(index) {
        return;
    }
    let (cluster, id, crds) = (context.cluster, &context.plan.steps[index].id, crd::resource());
    for value in [Value::from(fastrand::u32(..).to_string()), Value::Null] {
        let patch = json!({ "metadata": { "annotations": { NUDGE: value } } });
        let request = || Request::merge_patch(&crds, id, &patch, &context.options.field_manager).metadata_only();
        // A failure needs no report of its own, since the wait ends by saying what the CRD lacks.
        if cluster.retrying(id.to_string(), || cluster.send(request())).await.is_err() {
            return;
        }
    }
}
