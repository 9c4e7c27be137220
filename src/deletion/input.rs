//! Finds the objects that an input names, in order to delete or release them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::future::Either::{self, Left, Right};
use futures_util::future::join_all;
use tokio::sync::OnceCell;

use super::guard::{Candidate, OurOwnership};
use crate::applyset::{ApplySet, ParentRecord, Parents, members};
use crate::client::{Detail, Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::id::{GroupKind, LONGEST_NAME_PREFIX, ObjectId};
use crate::kinds::is_closed_group;
use crate::manifest::Role;
use crate::ownership::OurManager;
use crate::ownership::marks::PART_OF;
use crate::plan::{Plan, Step, is_misspelt, moved_to};
use crate::report::{ObjectResult, Outcome};
use crate::resolve;
use crate::ssa::Live;

#[derive(Default)]
pub(super) struct InputObjects {
    pub found: Vec<Candidate>,
    /// The live objects that a `generateName` in the input may have made.
    pub generated: Vec<ObjectId>,
    /// The results for objects that are absent, have a generated name, are refused, or cannot be read.
    pub settled: Vec<ObjectResult>,
}

impl InputObjects {
    /// `chosen` says for each stage whether its objects are meant.
    pub(super) async fn find(cluster: &Cluster, plan: &Plan, chosen: &[bool], us: OurManager<'_>) -> Self {
        let finder = Finder { cluster, plan, us, defined: OnceCell::new() };
        let is_chosen = |step: &&Step| step.role != Role::Absent && step.stages().any(|stage| chosen[stage.index()]);
        let steps: Vec<_> = plan.steps.iter().filter(is_chosen).collect();
        let lookups: Vec<_> = steps.iter().map(|step| finder.find(step)).collect();
        let mut objects = Self::default();
        for (step, lookup) in steps.iter().zip(join_all(lookups).await) {
            let result = |outcome| ObjectResult::new(step.id.clone(), Some(&step.manifest.source), outcome);
            match lookup {
                Ok(None) => objects.settled.push(result(Outcome::Absent)),
                Ok(Some(Left(candidate))) => objects.found.push(candidate),
                Ok(Some(Right(ids))) => {
                    let reason = Problem::new("it has only a generateName, so what it made cannot be told");
                    objects.settled.push(result(Outcome::Kept).because(reason));
                    objects.generated.extend(ids);
                }
                Err(failure) => objects.settled.push(result(Outcome::Failed).failed(failure.kind(), failure.into())),
            }
        }
        objects
    }

    /// The sets of which the input holds every member. A set that cannot be read is not among them.
    pub(super) async fn whole_sets(&self, cluster: &Cluster, manager: &str) -> Vec<(ApplySet, ParentRecord)> {
        let whole = self.found.iter().filter(|candidate| candidate.ownership != OurOwnership::Patch);
        let held: HashSet<_> = whole.clone().map(|candidate| &candidate.id).chain(&self.generated).collect();
        let mut sets = Vec::new();
        for (set, record) in sets_of(cluster, whole.collect()).await {
            let is_held = |resource: &Arc<Resource>, live: Live, _: &str| {
                live.is_terminating() || held.contains(&resource.id_of(&live.body))
            };
            let members = members::find(cluster, &set, &record, manager, Detail::Metadata, is_held).await;
            if members.is_ok_and(|members| members.unseen.is_empty() && !members.found.contains(&false)) {
                sets.push((set, record));
            }
        }
        sets
    }

    /// Fails each object that is a member of any set but these.
    pub(super) async fn refuse_members_of_other_sets(&mut self, cluster: &Cluster, own_ids: &[&str]) {
        let parents = Parents::default();
        for candidate in std::mem::take(&mut self.found) {
            let id = match candidate.live.label(PART_OF) {
                Some(id) if candidate.ownership != OurOwnership::Patch && !own_ids.contains(&id) => id,
                _ => {
                    self.found.push(candidate);
                    continue;
                }
            };
            let other = parents.find(cluster, id, candidate.id.namespace.as_deref()).await;
            let remedy = match other.flags() {
                Some(flags) => format!("pass {flags} if that set is yours, or drop the object from the input"),
                None => "drop it from the input, or take it out of its set with 'bootapply release PATH'".to_owned(),
            };
            let failure = Failure::new(Reason::OtherSet, format!("it belongs to another set, {other}")).remedy(remedy);
            self.settled.push(candidate.failed(failure));
        }
    }
}

/// The sets that these objects are members of, as far as they can be read.
pub(super) async fn sets_of(cluster: &Cluster, objects: Vec<&Candidate>) -> Vec<(ApplySet, ParentRecord)> {
    let (parents, mut seen, mut sets) = (Parents::default(), HashSet::new(), Vec::new());
    for candidate in objects {
        let Some(id) = candidate.live.label(PART_OF).filter(|&id| seen.insert(id)) else { continue };
        let found = parents.find(cluster, id, candidate.id.namespace.as_deref()).await;
        let Some(Ok(set)) = found.parent().map(ApplySet::of_parent) else { continue };
        if let (true, Ok(Some(record))) = (set.id == id, set.read(cluster).await) {
            sets.push((set, record));
        }
    }
    sets
}

/// The live object of a step that has a name.
pub(super) async fn find_one(
    cluster: &Cluster,
    plan: &Plan,
    step: &Step,
    us: OurManager<'_>,
) -> Result<Option<Candidate>, Failure> {
    match (Finder { cluster, plan, us, defined: OnceCell::new() }).find(step).await? {
        Some(Left(candidate)) => Ok(Some(candidate)),
        _ => Ok(None),
    }
}

struct Finder<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    us: OurManager<'a>,
    /// The kinds of the input that have a CRD, read when the first kind turns out not to be served.
    defined: OnceCell<Result<HashSet<GroupKind>, Failure>>,
}

impl Finder<'_> {
    /// The live object, or else what the step's `generateName` may have made. None when it is absent.
    async fn find(&self, step: &Step) -> Result<Option<Either<Candidate, Vec<ObjectId>>>, Failure> {
        let Some(resource) = resolve::served(self.cluster, step).await? else {
            return self.check_kind_is_gone(step).await.map(|()| None);
        };
        let id = resource.scoped(&step.id);
        if step.role == Role::Generated {
            return Ok(Some(Right(self.generated_from(&resource, id).await)));
        }
        let live = self.cluster.read(&resource, &id).await?.allowed()?;
        Ok(live.map(|live| Left(Candidate::of_step(step, resource, live, &self.us))))
    }

    /// The live objects whose names start with the prefix. If the kind cannot be listed, one is assumed.
    async fn generated_from(&self, resource: &Resource, pattern: ObjectId) -> Vec<ObjectId> {
        let prefix = pattern.name.trim_end_matches('*');
        // The server and bootapply both shorten a long prefix.
        let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_NAME_PREFIX)];
        let matching = |object: &Live| object.name().starts_with(prefix).then(|| resource.id_of(&object.body));
        let found = self.cluster.pick_from_list(resource, pattern.namespace.as_deref(), matching).await;
        found.unwrap_or_else(|_| vec![pattern.clone()])
    }

    /// Fails if objects may exist although the kind is not served.
    async fn check_kind_is_gone(&self, step: &Step) -> Result<(), Failure> {
        let kind = &step.id.kind;
        let may_have_another_kind = match moved_to(kind) {
            Some(moved) => match self.cluster.look_up(&moved).await? {
                Some(resource) => {
                    let id = moved.named(step.id.namespace.as_deref(), &step.id.name);
                    self.cluster.read(&resource, &id).await?.allowed()?.is_some()
                }
                None => false,
            },
            None => is_closed_group(&kind.group) && is_misspelt(kind),
        };
        if may_have_another_kind {
            return self.cluster.mapper().resolve(kind, &step.manifest.version).await.map(drop);
        }
        let read = || async {
            let kinds: BTreeSet<_> = self.plan.steps.iter().map(|step| step.id.kind.clone()).collect();
            members::defined_kinds(self.cluster, &kinds).await
        };
        match self.defined.get_or_init(read).await {
            Ok(kinds) if kinds.contains(kind) => {
                return Err(Failure::new(Reason::Rejected, "its CRD exists, but is not served now"));
            }
            Err(failure) if !matches!(failure.reason, Reason::Denied | Reason::Rejected) => return Err(failure.clone()),
            _ => {}
        }
        if members::is_group_unseen(self.cluster, kind).await? {
            let cause = format!("the server lists the group {}, but does not serve it now", kind.group);
            return Err(Failure::new(Reason::Rejected, cause).remedy("check its APIService, and run it again"));
        }
        if step.role != Role::Absent {
            self.cluster
                .run()
                .warn(Problem::new(format!("the server has no kind {kind}, so its objects count as absent")));
        }
        Ok(())
    }
}
