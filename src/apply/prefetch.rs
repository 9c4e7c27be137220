//! Reads what exists before writing: all that the plan names in one round, by LIST where that is cheaper than GETs.
//!
//! A read holds until this run has written or waited for something that the object may depend on. A tier whose reads no
//! longer hold is listed again when it opens, and whatever else has no read that holds is read by its own step.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::admission;
use super::context::Context;
use crate::client::{Pager, Reason, Request, Resource, Selection};
use crate::health::{Projection, Subject};
use crate::id::ObjectId;
use crate::kinds::{CRD, NAMESPACE};
use crate::manifest::{Replace, Role};
use crate::plan::{DependencyKind, Step, StepId};
use crate::report::Outcome;
use crate::sync::lock;

/// Below this, GETs go side by side and cost no more than a LIST that may be all other people's objects.
const WORTH_A_LIST: usize = 10;
const LARGEST_PAGE: usize = 500;
/// A list only saves time, so a slow server may not spend more than this on it.
const LONGEST_LIST: Duration = Duration::from_secs(5);
/// A tier that opens later than this after the round is read again.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// So is an object that waited longer than this for its turn.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

/// What a read showed of one object. It stays unparsed, so that a whole plan takes little memory.
pub(super) enum Listed {
    Present(Box<[u8]>),
    Metadata(Box<[u8]>),
    Absent,
}

/// With the time at which it was asked for. A sender that is dropped leaves the read to the step.
type Answer = (Instant, Listed);
type Wanted = HashMap<ObjectId, (StepId, oneshot::Sender<Answer>)>;

/// The objects that are read ahead of their steps.
#[derive(Default)]
pub(super) struct Prefetched {
    answers: Mutex<HashMap<StepId, (Instant, oneshot::Receiver<Answer>)>>,
    /// The Namespaces and CRDs that do not exist, so that nothing in them need be read.
    missing: Mutex<HashSet<StepId>>,
}

/// Waits for the read of the step's object, if there is one that holds.
pub(super) async fn take(context: &Context<'_>, index: StepId) -> Option<Listed> {
    let step = &context.plan.steps[index];
    let (_, answer) = lock(&context.prefetched.answers).remove(&index).filter(|_| !context.cannot_exist(step))?;
    let (asked, listed) = answer.await.ok()?;
    (asked.elapsed() < TRUSTED_FOR && !has_changed_need(context, step, asked)).then_some(listed)
}

fn has_changed_need(context: &Context<'_>, step: &Step, since: Instant) -> bool {
    step.needs()
        .filter_map(|need| context.done(need))
        .any(|done| done.outcome != Outcome::Unchanged && done.at >= since)
}

/// Whether an earlier phase may have set something off that changes the step's object.
fn follows_activity(context: &Context<'_>, step: &Step) -> bool {
    !context.plan.phases[step.phase].after.is_empty() && context.has_written_or_waited()
}

/// An object with dependencies is read once they are ready, and one that is replaced once it is gone.
fn may_read_ahead(context: &Context<'_>, step: &Step) -> bool {
    !matches!(step.role, Role::Generated | Role::Absent)
        && step.depends_on.is_empty()
        && step.manifest.directives.replace == Replace::Never
        && !context.is_in_new_namespace_or_crd(step)
}

/// The round at the start of a run. It goes on beside the steps, each of which waits only for its own object.
pub(super) fn read_all<'a>(context: &'a Context<'a>) -> BoxFuture<'a, ()> {
    let steps = &context.plan.steps;
    let is_due = |step: &Step| may_read_ahead(context, step) && !follows_activity(context, step);
    let due: Vec<_> = steps.indices().filter(|&index| is_due(&steps[index]) && context.done(index).is_none()).collect();

    let mut reads: Vec<(StepId, BoxFuture<'a, ()>)> = Vec::new();
    let (mut documents, mut namespaces) = (BTreeSet::new(), BTreeSet::new());
    for &index in &due {
        // A CRD that exists is looked up in discovery, and a namespace outside the input must not be terminating.
        if let Some(definition) = context.definitions.get(&index).filter(|_| context.writes()) {
            for version in definition.served().filter(|&version| documents.insert((definition.kind().group, version))) {
                let look_up = async move { drop(context.cluster.mapper().lookup(&definition.kind(), version).await) };
                reads.push((index, look_up.boxed()));
            }
        }
        if let Some(name) = steps[index].id.namespace.as_deref()
            && !steps[index].needs().any(|need| steps[need].id.is(NAMESPACE))
            && namespaces.len() < WORTH_A_LIST
            && namespaces.insert(name)
        {
            reads.push((index, context.check_namespace(name).map(drop).boxed()));
        }
    }
    for (resource, wanted) in by_resource(context, due) {
        let (listable, single) = divide(context, wanted);
        reads.extend(single.into_iter().map(|(id, own)| (own.0, get(context, resource.clone(), id, own).boxed())));
        if let Some(first) = listable.values().map(|&(index, _)| index).min() {
            let read = async move {
                let gets = list_kind(context, &resource, listable).await.into_iter();
                let gets = gets.map(|(id, own)| (own.0, get(context, resource.clone(), id, own).boxed()));
                in_order(context, gets.collect()).await;
            };
            reads.push((first, read.boxed()));
        }
    }
    in_order(context, reads).boxed()
}

/// Only so many wait for the server at a time, or the first writes would queue behind all of them.
async fn in_order(context: &Context<'_>, mut reads: Vec<(StepId, BoxFuture<'_, ()>)>) {
    reads.sort_by_key(|&(index, _)| index);
    let reads: Vec<_> = reads.into_iter().map(|(_, read)| read).collect();
    stream::iter(reads).buffer_unordered(context.cluster.concurrency()).collect::<()>().await;
}

/// For a tier that has just opened. Drops the reads that no longer hold, and lists the kinds of which that leaves many.
pub(super) async fn read_again(context: &Context<'_>, mut indices: Vec<StepId>) {
    indices.retain(|index| {
        let (step, mut answers) = (&context.plan.steps[*index], lock(&context.prefetched.answers));
        let holds = |asked: Instant| {
            asked.elapsed() < FRESH_FOR && !follows_activity(context, step) && !has_changed_need(context, step, asked)
        };
        if answers.get(index).is_some_and(|&(asked, _)| holds(asked)) {
            return false;
        }
        answers.remove(index);
        // Under a schema that has just changed, a read would show the old defaults.
        may_read_ahead(context, step)
            && context.definition_of(step).is_none_or(|crd| crd.outcome != Outcome::Configured)
    });
    let list = async |(resource, wanted): (Arc<Resource>, Wanted)| {
        let (listable, _) = divide(context, wanted);
        list_kind(context, &resource, listable).await;
    };
    join_all(Vec::from_iter(by_resource(context, indices).into_iter().map(list))).await;
}

/// Leaves out a kind that discovery has not shown yet, since its API may be down and never answer.
fn by_resource(context: &Context<'_>, indices: Vec<StepId>) -> Vec<(Arc<Resource>, Wanted)> {
    let mut kinds = BTreeMap::<_, Vec<StepId>>::new();
    for index in indices {
        let step = &context.plan.steps[index];
        kinds.entry((&step.id.kind, step.manifest.version.as_str())).or_default().push(index);
    }
    let (mut all, mut answers) = (Vec::new(), lock(&context.prefetched.answers));
    for ((kind, version), indices) in kinds {
        let resource = match context.plan.definition(kind) {
            Some(definition) => Some(Arc::new(Resource::defined_by(definition, version))),
            None => context.cluster.mapper().cached(kind, version),
        };
        let Some(resource) = resource else { continue };
        let mut wanted = Wanted::new();
        // Of several steps for one object, the first gets the read.
        for index in indices.into_iter().rev() {
            let (sender, receiver) = oneshot::channel();
            answers.insert(index, (Instant::now(), receiver));
            wanted.insert(resource.scoped(&context.plan.steps[index].id), (index, sender));
        }
        all.push((resource, wanted));
    }
    all
}

/// Those for a list, and the others. A list of CRDs can be huge.
fn divide(context: &Context<'_>, wanted: Wanted) -> (Wanted, Wanted) {
    let (mut listable, mut single): (Wanted, Wanted) =
        wanted.into_iter().partition(|(id, (index, _))| !id.is(CRD) && !context.plan.steps[*index].gets_a_digest());
    if listable.len() < WORTH_A_LIST {
        single.extend(listable.drain());
    }
    (listable, single)
}

async fn get(context: &Context<'_>, resource: Arc<Resource>, id: ObjectId, own: (StepId, oneshot::Sender<Answer>)) {
    let (step, asked) = (&context.plan.steps[own.0], Instant::now());
    let is_missing = |&(need, link): &(StepId, _)| {
        link == DependencyKind::NamespaceOrCrd && lock(&context.prefetched.missing).contains(&need)
    };
    if own.1.is_closed() || follows_activity(context, step) || step.needs.iter().any(is_missing) {
        return;
    }
    let request = Request::get(resource.object_path(&id));
    let listed = match context.cluster.send(if step.gets_a_digest() { request.metadata_only() } else { request }).await
    {
        Ok(reply) if step.gets_a_digest() => Listed::Metadata(reply.body[..].into()),
        Ok(reply) => Listed::Present(reply.body[..].into()),
        Err(failure) if failure.reason == Reason::NotFound => Listed::Absent,
        Err(_) => return,
    };
    deliver(context, &resource, id, own, (asked, listed));
}

/// An object that exists and will be awaited is followed from now on, so that no gate has to ask for it first.
fn deliver(
    context: &Context<'_>,
    resource: &Arc<Resource>,
    id: ObjectId,
    (index, sender): (StepId, oneshot::Sender<Answer>),
    answer: Answer,
) {
    let step = &context.plan.steps[index];
    if matches!(answer.1, Listed::Absent) {
        lock(&context.prefetched.missing).extend((step.provides(NAMESPACE) || step.provides(CRD)).then_some(index));
    } else if context.writes() && (context.options.wait || context.plan.awaits(step)) {
        if admission::fails_open(step) && context.plan.awaits(step) {
            context.cache.follow(resource, &id, Projection::Digest);
        }
        Subject::of(id, resource.clone(), Some(&step.manifest)).follow(&context.cache);
    }
    // The step may have been skipped.
    let _ = sender.send(answer);
}

/// Returns the objects about which no list has told.
async fn list_kind(context: &Context<'_>, resource: &Arc<Resource>, mut wanted: Wanted) -> Wanted {
    let Some(first) = wanted.keys().next().map(|id| id.namespace.clone()) else { return wanted };
    let is_in_one_namespace = wanted.keys().all(|id| id.namespace == first);
    let _ = timeout(LONGEST_LIST, list(context, resource, first.filter(|_| is_in_one_namespace), &mut wanted)).await;
    if is_in_one_namespace {
        return wanted;
    }
    let mut namespaces = BTreeMap::<_, Wanted>::new();
    for (id, own) in wanted {
        namespaces.entry(id.namespace.clone()).or_default().insert(id, own);
    }
    let crowded = namespaces.iter_mut().filter(|(_, wanted)| wanted.len() >= WORTH_A_LIST);
    let lists: Vec<_> = crowded.map(|(namespace, wanted)| list(context, resource, namespace.clone(), wanted)).collect();
    let _ = timeout(LONGEST_LIST, join_all(lists)).await;
    namespaces.into_values().flatten().collect()
}

#[derive(Deserialize)]
struct ListItem {
    metadata: Name,
}

#[derive(Deserialize)]
struct Name {
    name: String,
    namespace: Option<String>,
}

/// Removes from `wanted` each object that the list shows to exist or to be absent. The list is given up once it has
/// returned more of other people's objects than GETs would cost, by number or by size.
async fn list(context: &Context<'_>, resource: &Arc<Resource>, namespace: Option<String>, wanted: &mut Wanted) {
    let (selection, asked) = (Selection::of(namespace.as_deref()), Instant::now());
    let own_bytes: usize = wanted.values().map(|&(index, _)| context.plan.steps[index].manifest.json().len()).sum();
    let mut others_allowed = 2 * wanted.len() + 10;
    let most_bytes = 4 * own_bytes + (16 << 10) * others_allowed.min(LARGEST_PAGE);
    let mut pager = Pager::new(resource, &selection);
    while let Some(request) = pager.request((wanted.len() + others_allowed).min(LARGEST_PAGE)) {
        if wanted.is_empty() || others_allowed == 0 {
            return;
        }
        let Ok(reply) = context.cluster.send(request.reading_at_most(most_bytes)).await else { return };
        let Ok(page) = pager.read(&reply) else { return };
        for json in page.items() {
            let Ok(ListItem { metadata }) = serde_json::from_str(json.get()) else { return };
            match wanted.remove_entry(&resource.kind.named(metadata.namespace.as_deref(), &metadata.name)) {
                Some((id, own)) => {
                    deliver(context, resource, id, own, (asked, Listed::Present(json.get().as_bytes().into())))
                }
                None => others_allowed = others_allowed.saturating_sub(1),
            }
        }
    }
    for (id, own) in wanted.drain() {
        deliver(context, resource, id, own, (asked, Listed::Absent));
    }
}
