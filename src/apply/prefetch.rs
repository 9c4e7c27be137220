//! Reads what exists before writing: by LIST where that is cheaper, else one GET an object.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use tokio::time::Instant;

use super::context::Context;
use crate::client::{Pager, Resource, Selection};
use crate::cluster::EarlyReads;
use crate::id::ObjectId;
use crate::kinds::CRD;
use crate::manifest::Role;
use crate::plan::{Step, StepId};
use crate::report::Outcome;
use crate::resolve;
use crate::ssa::Live;
use crate::sync::lock;

/// Below this, GETs go side by side and cost no more than a LIST that may be all other people's objects.
const WORTH_A_LIST: usize = 10;
const LARGEST_PAGE: usize = 500;
/// Reading ahead only saves time, so a slow server may not spend more than this on it.
const LONGEST_PREFETCH: Duration = Duration::from_secs(5);
/// An object that waited longer than this for its turn is read again.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
/// The same for a read that began during parsing.
const EARLY_READ_TRUSTED_FOR: Duration = Duration::from_secs(10);

/// What a list or an early read showed of one object.
pub(super) enum Listed {
    /// The object stays unparsed, so that a whole tier takes little memory.
    Present(Box<str>),
    Parsed(Box<Live>),
    Absent,
}

/// The objects that were read ahead of their steps.
pub(super) struct Prefetched {
    listed: Mutex<HashMap<StepId, (Instant, Listed)>>,
    early_reads: EarlyReads,
}

impl Prefetched {
    /// A member of a set is read under the set's lease, which was not held during the early reads.
    pub(super) fn new(early_reads: EarlyReads, is_in_set: bool) -> Self {
        Self { listed: Mutex::default(), early_reads: if is_in_set { EarlyReads::default() } else { early_reads } }
    }

    pub(super) async fn take(&self, index: StepId, step: &Step) -> Option<Listed> {
        // What a step has waited for may have changed its object since the early read.
        if let Some(read) = self.early_reads.take(&step.id).await
            && step.phase == 0
            && step.needs.is_empty()
            && step.depends_on.is_empty()
            && read.sent_at.elapsed() < EARLY_READ_TRUSTED_FOR
        {
            return Some(read.live.map_or(Listed::Absent, |live| Listed::Parsed(live.into())));
        }
        let (at, listed) = lock(&self.listed).remove(&index)?;
        (at.elapsed() < TRUSTED_FOR).then_some(listed)
    }

    fn put(&self, index: StepId, listed: Listed) {
        lock(&self.listed).insert(index, (Instant::now(), listed));
    }
}

/// Lists the kinds of which these steps have many. Whatever fails or is left over falls to GETs.
pub(super) async fn read(context: &Context<'_>, indices: Vec<StepId>) {
    let mut kinds = BTreeMap::<_, Vec<StepId>>::new();
    for index in indices {
        let step = &context.plan.steps[index];
        // A list of CRDs can be huge, and an object with dependencies is read only once they are ready.
        let listable =
            !step.id.is(CRD) && step.depends_on.is_empty() && !matches!(step.role, Role::Generated | Role::Absent);
        if listable && !context.is_in_new_namespace_or_crd(step) {
            kinds.entry((&step.id.kind, &step.manifest.version)).or_default().push(index);
        }
    }
    let numerous = kinds.into_values().filter(|indices| indices.len() >= WORTH_A_LIST);
    let reads: Vec<_> = numerous.map(|indices| read_kind(context, indices)).collect();
    let _ = tokio::time::timeout(LONGEST_PREFETCH, join_all(reads)).await;
}

async fn read_kind(context: &Context<'_>, indices: Vec<StepId>) {
    let step = &context.plan.steps[indices[0]];
    // Under a schema that has just changed, a read would show the old defaults.
    if context.definition_of(step).is_some_and(|crd| crd.outcome == Outcome::Configured) {
        return;
    }
    let Ok(resource) = resolve::resource(context.cluster, context.plan, step).await else { return };
    let place = |index: StepId| (resource.scoped(&context.plan.steps[index].id), index);
    let mut wanted: HashMap<ObjectId, StepId> = indices.into_iter().map(place).collect();
    let first = wanted.keys().next().and_then(|id| id.namespace.clone());
    if wanted.keys().all(|id| id.namespace == first) {
        return list(context, &resource, first, &mut wanted).await;
    }
    list(context, &resource, None, &mut wanted).await;

    let mut namespaces = BTreeMap::<_, HashMap<_, _>>::new();
    for (id, index) in wanted {
        namespaces.entry(id.namespace.clone()).or_default().insert(id, index);
    }
    let crowded = namespaces.iter_mut().filter(|(_, wanted)| wanted.len() >= WORTH_A_LIST);
    let lists: Vec<_> =
        crowded.map(|(namespace, wanted)| list(context, &resource, namespace.clone(), wanted)).collect();
    join_all(lists).await;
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
async fn list(
    context: &Context<'_>,
    resource: &Resource,
    namespace: Option<String>,
    wanted: &mut HashMap<ObjectId, StepId>,
) {
    let selection = Selection::of(namespace.as_deref());
    let own_bytes: usize = wanted.values().map(|&index| context.plan.steps[index].manifest.json().len()).sum();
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
            match wanted.remove(&resource.kind.named(metadata.namespace.as_deref(), &metadata.name)) {
                Some(index) => context.prefetched.put(index, Listed::Present(json.get().into())),
                None => others_allowed = others_allowed.saturating_sub(1),
            }
        }
    }
    for (_, index) in wanted.drain() {
        context.prefetched.put(index, Listed::Absent);
    }
}
