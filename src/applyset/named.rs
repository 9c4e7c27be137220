//! Finds the objects that an input names, in order to delete or release them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::OnceCell;

use super::contents::find_in_list;
use super::locate::Parents;
use super::member::{Claim, Member, failed};
use super::members;
use super::set::ApplySet;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::{GroupKind, LONGEST_NAME_PREFIX, ObjectId};
use crate::kinds::is_built_in;
use crate::manifest::Input;
use crate::ownership::marks::{PART_OF, keep_mark};
use crate::ownership::object::{Objection, Other, OurManager};
use crate::ownership::predecessors::keeper_of_data;
use crate::plan::{Plan, PlanOptions, Step};
use crate::report::{ObjectResult, Outcome};
use crate::resolve;
use crate::ssa::Live;

#[derive(Default)]
pub(super) struct Named {
    pub found: Vec<Member>,
    /// For each `generateName` in the input, one live object that has such a name.
    pub generated: Vec<ObjectId>,
    /// The results for objects that are absent, have a generated name, are refused, or cannot be read.
    pub settled: Vec<ObjectResult>,
}

/// Which sets' members a command takes.
#[derive(Clone, Copy)]
pub(super) enum Accepts<'a> {
    Any,
    Only(&'a ApplySet),
    None,
}

enum Finding {
    Absent,
    Generated(Option<ObjectId>),
    Present(Box<Member>),
}

pub(super) async fn find(
    cluster: &Cluster,
    input: &Input,
    claimant: OurManager<'_>,
    accepts: Accepts<'_>,
) -> Result<Named, Error> {
    let plan = resolve::plan(cluster, input, &PlanOptions::default()).await?;
    let finder =
        Finder { cluster, plan: &plan, claimant, accepts, defined: OnceCell::new(), parents: Parents::default() };
    let steps: Vec<_> = plan.steps.iter().filter(|step| !step.implied).collect();
    let findings: Vec<_> = steps.iter().map(|step| finder.find(step)).collect();
    let mut named = Named::default();
    for (step, finding) in steps.into_iter().zip(join_all(findings).await) {
        let result = |outcome| ObjectResult::new(step.id.clone(), Some(&step.manifest.source), outcome);
        match finding {
            Ok(Finding::Present(member)) => named.found.push(*member),
            Ok(Finding::Absent) => named.settled.push(result(Outcome::Absent)),
            Ok(Finding::Generated(example)) => {
                let reason = Problem::new("it has only a generateName, so what it made cannot be told");
                named.settled.push(result(Outcome::Kept).because(reason));
                named.generated.extend(example);
            }
            Err(failure) => named.settled.push(failed(result(Outcome::Failed), failure)),
        }
    }
    Ok(named)
}

struct Finder<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    claimant: OurManager<'a>,
    accepts: Accepts<'a>,
    /// The kinds of the input that have a CRD, read when the first kind turns out not to be served.
    defined: OnceCell<Result<HashSet<GroupKind>, Failure>>,
    parents: Parents,
}

impl Finder<'_> {
    async fn find(&self, step: &Step) -> Result<Finding, Failure> {
        let Some(resource) = resolve::served(self.cluster, step).await? else {
            return self.check_kind_is_gone(step).await.map(|()| Finding::Absent);
        };
        let id = resource.place(&step.id, self.cluster.namespace());
        if step.manifest.directives.generated {
            return Ok(Finding::Generated(self.generated_from(&resource, id).await));
        }
        let read = || async { self.cluster.get_live(&resource, &id).await.map_err(Failure::without_retry) };
        let Some(live) = self.cluster.retrying(&id, read).await? else { return Ok(Finding::Absent) };
        if !step.manifest.directives.patch {
            self.check_set(&live).await?;
        }
        Ok(Finding::Present(Box::new(self.member(step, resource, live))))
    }

    fn member(&self, step: &Step, resource: Arc<Resource>, live: Live) -> Member {
        let body = step.manifest.body();
        let keeper =
            keeper_of_data(&step.id, &live, &body, &self.claimant).map(|name| Objection::Foreign(Other::Maker(name)));
        let mut member = Member::new(resource, live, &self.claimant);
        (member.source, member.phase) = (Some(step.manifest.source.clone()), step.phase);
        // The manifest may be newer than the object.
        member.objection = keep_mark(&body).map(Objection::Marked).or(member.objection).or(keeper);
        if step.manifest.directives.patch {
            member.claim = Claim::Patch;
        }
        member
    }

    /// A live object whose name starts with the prefix. If the kind cannot be listed, one is assumed.
    async fn generated_from(&self, resource: &Resource, pattern: ObjectId) -> Option<ObjectId> {
        let prefix = pattern.name.trim_end_matches('*');
        // The server and bootapply both shorten a long prefix.
        let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_NAME_PREFIX)];
        let matching = |object: &Live| object.name().starts_with(prefix).then(|| resource.id_of(&object.body));
        let found = find_in_list(self.cluster, resource, pattern.namespace.as_deref(), matching).await;
        found.unwrap_or(Some(pattern))
    }

    async fn check_set(&self, live: &Live) -> Result<(), Failure> {
        let Some(id) = live.label(PART_OF) else { return Ok(()) };
        match self.accepts {
            Accepts::Any => return Ok(()),
            Accepts::Only(set) if set.id == id => return Ok(()),
            Accepts::Only(_) | Accepts::None => {}
        }
        let other = self.parents.find(self.cluster, id, live.meta.namespace.as_deref()).await;
        let remedy = match other.flags() {
            Some(flags) => format!("pass {flags} if that set is yours, or drop the object from the input"),
            None => "drop it from the input, or take it out of its set with 'bootapply release PATH'".to_owned(),
        };
        Err(Failure::new(Reason::OtherSet, format!("it belongs to another set, {other}")).remedy(remedy))
    }

    /// Fails if objects may exist although the kind is not served.
    async fn check_kind_is_gone(&self, step: &Step) -> Result<(), Failure> {
        let kind = &step.id.kind;
        if is_built_in(&kind.group) {
            // After a typo or with a removed version, the object may well exist under the right kind.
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
        self.cluster.run().warn(Problem::new(format!("the server has no kind {kind}, so its objects count as absent")));
        Ok(())
    }
}
