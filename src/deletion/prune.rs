//! A set during an apply: recorded before the first write, pruned and shrunk after the last.
//!
//! Invariant: at every moment the parent's record covers every member, so a kill loses none.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;
use tokio::task::JoinSet;

use super::guard::{Candidate, GuardFacts, OurOwnership, Purpose};
use super::removal::{Removal, Scope, publish, unseen};
use crate::apply::{ApplyOptions, RunMode};
use crate::applyset::members::Members;
use crate::applyset::{ApplySet, LastApply, ParentRecord, SetLease, SetScope, members};
use crate::chart::{Release, Uninstall};
use crate::client::{Detail, Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::kinds::{CRD, JOB, is_autoscaler, scale_target};
use crate::manifest::{Input, Role};
use crate::plan::Plan;
use crate::report::{Outcome, Report, SetOutcome, StageOutcome};

/// A set of up to this many members may be replaced whole by one prune.
const FEW_MEMBERS: usize = 5;

pub(crate) struct Membership<'a> {
    cluster: &'a Cluster,
    set: ApplySet,
    options: &'a ApplyOptions,
    mode: RunMode,
    /// The parent as earlier runs left it.
    before: ParentRecord,
    /// None in a dry run.
    lease: Option<SetLease>,
    /// The members' metadata, which is listed beside the run's other reads. Most runs then find nothing to prune.
    listing: JoinSet<Result<Members<Candidate>, Failure>>,
    /// The workloads whose autoscalers are pruned.
    unscaled: Vec<ObjectId>,
}

/// The identity and UID of each object that the run has applied.
type Applied = [(ObjectId, String)];

fn scope_of(plan: &Plan, releases: &[Arc<Release>]) -> SetScope {
    let mut scope = SetScope::default();
    scope.extend(plan.steps.iter().filter(|step| step.role.joins_a_set()).map(|step| &step.id));
    scope.charts.extend(releases.iter().map(|release| release.name.id()));
    scope
}

impl<'a> Membership<'a> {
    pub(crate) fn new(cluster: &'a Cluster, set: &ApplySet, options: &'a ApplyOptions, mode: RunMode) -> Self {
        Self {
            cluster,
            set: set.clone(),
            options,
            mode,
            before: ParentRecord::default(),
            lease: None,
            listing: JoinSet::new(),
            unscaled: Vec::new(),
        }
    }

    pub(crate) async fn begin(
        &mut self,
        record: Option<ParentRecord>,
        plan: &Plan,
        releases: &[Arc<Release>],
    ) -> Result<(), Error> {
        self.before = record.clone().unwrap_or_default();
        let prunes = self.options.applyset.as_ref().is_some_and(|set| set.prune);
        if prunes {
            self.check_overlap(plan, releases).await?;
        }
        if self.mode == RunMode::Apply {
            let mut begun = self.before.last_apply.clone();
            begun.outcome = SetOutcome::Unfinished;
            begun.unfinished_stages.extend(plan.stages.iter().map(|stage| stage.name.clone()));
            let (scope, manager) = (scope_of(plan, releases), &self.options.field_manager);
            let taken = self.set.lease(self.cluster, record, &scope, Some(&begun), manager).await?;
            (self.before, self.lease) = (taken.before.clone(), Some(taken));
        }
        if prunes {
            let (cluster, set, record) = (self.cluster.clone(), self.set.clone(), self.before.clone());
            let manager = self.options.field_manager.clone();
            self.listing.spawn(async move { find_members(&cluster, &set, &record, &manager, Detail::Metadata).await });
        }
        Ok(())
    }

    /// Refuses an input that holds none of the members, before it is written and so joins them.
    async fn check_overlap(&self, plan: &Plan, releases: &[Arc<Release>]) -> Result<(), Error> {
        let whole = plan.steps.iter().filter(|step| step.role.joins_a_set());
        let planned: Vec<_> = whole.map(|step| (step.id.clone(), String::new())).collect();
        // This spares most runs the lists. A single match could be one of hashes only.
        let recorded = &self.before.last_apply;
        if planned.iter().filter(|(id, _)| recorded.has(id)).count() * 2 > recorded.count() {
            return Ok(());
        }
        let found = find_members(self.cluster, &self.set, &self.before, &self.options.field_manager, Detail::Metadata);
        let count = match found.await {
            Ok(members) if members.found.iter().any(is_in_input(plan, releases, &planned)) => return Ok(()),
            Ok(members) => members.found.len(),
            // The input may be what mends the API that fails, and pruning needs the same lists.
            Err(_) if planned.iter().any(|(id, _)| recorded.has(id)) => return Ok(()),
            Err(_) => recorded.count(),
        };
        if count <= FEW_MEMBERS {
            return Ok(());
        }
        let cause = format!("the input holds none of the set's {count} members, so --prune would delete them all");
        let remedy = "check the path and the variables; to replace the whole set, apply once without --prune, and to \
            remove it, run 'bootapply delete --applyset'";
        Err(Error::input(Problem::new(cause).remedy(remedy).about(&self.set.parent)))
    }

    pub(crate) fn was_contended(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.was_contended)
    }

    /// For a plan that has changed since the run began.
    pub(crate) async fn widen(&self, plan: &Plan, releases: &[Arc<Release>]) -> Result<(), Error> {
        let Some(lease) = &self.lease else { return Ok(()) };
        lease.widen(&scope_of(plan, releases)).await.map_err(Failure::into_error)
    }

    /// Returns the workloads whose autoscalers were pruned.
    pub(crate) async fn finish(
        mut self,
        input: &Input,
        plan: &Plan,
        releases: &[Arc<Release>],
        applied: &Applied,
        report: &mut Report,
    ) -> Vec<ObjectId> {
        let mut shrunk = None;
        match self.options.applyset.as_ref().is_some_and(|set| set.prune) {
            false => {}
            true if self.cluster.run().is_cancelled() && !report.is_success() => {}
            true if !report.is_success() => self
                .cluster
                .run()
                .warn(Problem::new("nothing is pruned, since an object failed, was skipped or is not ready")),
            true => match self.prune(input, plan, releases, applied, report).await {
                Ok(scope) => shrunk = scope,
                Err(failure) => report
                    .problems
                    .push(Failure { message: format!("nothing is pruned: {}", failure.message), ..failure }.into()),
            },
        }
        // A failure here is harmless: the lease expires, and a scope that is too wide still covers every member.
        let Some(lease) = self.lease else { return Vec::new() };
        let mut last = last_apply(&self.before.last_apply, input, plan, applied, report);
        if !report.is_success() && self.cluster.run().stop().is_some() {
            last.outcome = SetOutcome::Unfinished;
        }
        lease.record(&last);
        match lease.release(shrunk.as_ref()).await {
            Err(failure) if failure.reason == Reason::Conflict => {
                report.problems.push(Problem::from(failure).about(&self.set.parent))
            }
            Err(failure) if !matches!(failure.reason, Reason::Stopped(_)) => {
                let problem = Problem::new(format!(
                    "it cannot be released, so the next run will wait some seconds: {}",
                    failure.message
                ));
                self.cluster.run().warn(problem.about(&self.set.parent));
            }
            _ => {}
        }
        self.unscaled
    }

    /// Returns the scope of the remaining members, unless this is a dry run or a deletion failed.
    async fn prune(
        &mut self,
        input: &Input,
        plan: &Plan,
        releases: &[Arc<Release>],
        applied: &Applied,
        report: &mut Report,
    ) -> Result<Option<SetScope>, Failure> {
        let scope = Scope {
            cluster: self.cluster.clone(),
            manager: self.options.field_manager.clone(),
            sets: vec![(self.set.clone(), self.before.clone())],
        };
        let us = scope.us();
        let is_in_input = is_in_input(plan, releases, applied);
        let has_nothing_to_prune = |members: &Members<Candidate>| {
            let has_left = |id: &ObjectId| releases.iter().all(|release| release.name.id() != *id);
            members.unseen.is_empty()
                && members.found.iter().all(&is_in_input)
                && !self.before.scope.charts.iter().any(has_left)
                && !releases.iter().any(|release| release.has_dropped_objects())
        };
        let members = match self.listing.join_next().await {
            Some(Ok(Ok(members))) if has_nothing_to_prune(&members) => members,
            // The guards need whole objects, as they are now.
            _ => find_members(self.cluster, &self.set, &self.before, us.name, Detail::Whole).await?,
        };
        let member_ids = members.found.iter().map(|member| member.id.clone()).collect();
        let (staying, mut leaving): (Vec<_>, Vec<_>) = members.found.into_iter().partition(&is_in_input);
        let mut left = self.before.scope.charts.clone();
        releases.iter().flat_map(|release| release.listed_ids()).for_each(|id| _ = left.remove(&id));
        // They stay with members that another field manager has applied.
        let has_others_members = leaving.iter().any(|member| matches!(member.ownership, OurOwnership::OtherManager(_)));
        let removed = if has_others_members { Vec::new() } else { Vec::from_iter(std::mem::take(&mut left)) };
        let mut uninstalls = Uninstall::of_set(self.cluster, &self.set.id, removed, &member_ids).await?;
        for release in releases {
            leaving.extend(release.dropped(self.cluster, us).await?.into_iter().filter(|own| !is_in_input(own)));
        }
        for uninstall in &uninstalls {
            leaving.extend(uninstall.dropped(self.cluster, us).await?.into_iter().filter(|own| !is_in_input(own)));
        }
        let mut facts = GuardFacts {
            unseen_kind: members.unseen.first().cloned(),
            ..GuardFacts::new(Purpose::Prune(
                self.options.applyset.iter().flat_map(|set| set.prune_kinds.clone()).collect(),
            ))
        };
        if !leaving.is_empty() {
            facts.needed.add(&self.set.parent, &Value::Null);
            let wanted = plan.steps.iter().filter(|step| step.role != Role::Absent);
            wanted.for_each(|step| facts.needed.add(&step.id, &step.manifest.body()));
            releases.iter().for_each(|release| facts.needed.add(&release.name.id(), &Value::Null));
            staying.iter().for_each(|member| facts.needed.add(&member.id, &member.live.body));
        }
        let in_input: Vec<_> = applied.iter().map(|(id, _)| id).collect();
        uninstalls.iter_mut().for_each(|uninstall| uninstall.meet(&mut leaving, &in_input, &mut facts));
        let mut removal = Removal::deleting(scope, leaving, facts, false).await?;
        removal.uninstalls = uninstalls;
        let mut affected = removal.waves.iter().flatten().chain(removal.to_release.iter().map(|(member, _)| member));
        let first = affected.next();
        let loss = first.map(|own| own.id.to_string()).or(removal.uninstalls.first().map(|own| own.name.to_string()));
        if let (Some(loss), Some(reason)) = (loss, input.reason_not_to_prune()) {
            return Err(Failure::new(Reason::Rejected, format!("{reason}, so {loss} may still be wanted")).remedy(
                "mend that source, or take it out of the input; 'bootapply delete --applyset' removes a whole set",
            ));
        }
        if let (Some(first), true) = (first, self.was_contended()) {
            let cause = format!("another run used the set at the same time, and {} may be its own", first.id);
            return Err(Failure::new(Reason::Rejected, cause).remedy("run it again, alone"));
        }

        let mut scope = scope_of(plan, releases);
        scope.extend(staying.iter().chain(removal.to_keep.iter().map(|(member, _)| member)).map(|member| &member.id));
        let kept = removal.to_keep.iter().map(|(member, _)| member).filter(|member| member.id.is(CRD));
        scope
            .chart_crds
            .extend(kept.map(|crd| crd.id.name.clone()).filter(|name| self.before.scope.chart_crds.contains(name)));
        scope.charts.extend(left);
        for kind in &members.unseen {
            scope.kinds.insert(kind.clone());
            scope.namespaces.extend(self.before.scope.namespaces.iter().cloned());
        }
        let Some(lease) = &self.lease else {
            removal.preview(self.mode.has_diffs()).into_iter().for_each(|result| publish(self.cluster, report, result));
            report.problems.extend(removal.withheld().into_iter().chain(members.unseen.iter().map(unseen)));
            return Ok(None);
        };
        let autoscalers = removal.waves.iter().flatten().filter(|member| is_autoscaler(&member.id));
        self.unscaled =
            autoscalers.map(|member| scale_target(&member.live.body, member.id.namespace.as_deref())).collect();
        scope.extend(&removal.execute(std::slice::from_ref(lease), self.options.wait, false, report).await.members);
        report.problems.extend(members.unseen.iter().map(unseen));
        Ok(report.is_success().then_some(scope))
    }
}

pub(super) async fn find_members(
    cluster: &Cluster,
    set: &ApplySet,
    record: &ParentRecord,
    manager: &str,
    detail: Detail,
) -> Result<Members<Candidate>, Failure> {
    let us = record.our_manager(manager);
    let keep = |resource: &Arc<Resource>, live, manager: &str| Candidate::member(resource, live, manager, &us);
    members::find(cluster, set, record, manager, detail, keep).await
}

/// What the parent is to record of a run that has ended.
fn last_apply(before: &LastApply, input: &Input, plan: &Plan, applied: &Applied, report: &Report) -> LastApply {
    let mut last = before.clone().without_what_left(report);
    if report.is_success() && !input.is_selection && input.reason_not_to_prune().is_none() {
        last = last.without_members();
    }
    let applied: HashSet<_> = applied.iter().map(|(id, _)| id).collect();
    let created = report.results.iter().filter(|result| result.outcome == Outcome::Created);
    let created: HashSet<_> = created.map(|result| &result.object).collect();
    for step in plan.steps.iter() {
        // The scope of a kind that came during the run was not known to the plan.
        let unscoped = step.id.kind.named(None, &step.id.name);
        let Some(&id) = applied.get(&step.id).or(applied.get(&unscoped)) else { continue };
        let is_member = match step.role {
            Role::Whole => true,
            Role::CreateOnly => created.contains(id) || before.has(id),
            _ => false,
        };
        let expires = id.is(JOB) && step.manifest.body()["spec"]["ttlSecondsAfterFinished"].is_i64();
        if is_member && step.manifest.hook.is_none() && !expires {
            last.add(id);
        }
    }
    last.unfinished_stages.retain(|name| input.is_selection && report.stages.iter().all(|stage| stage.name != *name));
    let failed = report.stages.iter().filter(|own| !matches!(own.outcome, StageOutcome::Ready | StageOutcome::Applied));
    last.unfinished_stages.extend(failed.map(|stage| stage.name.clone()));
    let has_succeeded = report.is_success() && last.unfinished_stages.is_empty();
    last.outcome = if has_succeeded { SetOutcome::Applied } else { SetOutcome::Failed };
    last
}

/// Members are also matched by UID, because one object can be served under two groups.
fn is_in_input<'b>(
    plan: &Plan,
    releases: &[Arc<Release>],
    applied: &'b Applied,
) -> impl Fn(&Candidate) -> bool + use<'b> {
    let ids: HashSet<_> = applied.iter().map(|(id, _)| id).collect();
    let uids: HashSet<_> = applied.iter().map(|(_, uid)| uid.as_str()).collect();
    let generating = plan.steps.iter().filter(|step| step.role == Role::Generated);
    let mut unwritten: HashSet<_> =
        generating.map(|step| ObjectId { name: step.manifest.id.name.clone(), ..step.id.clone() }).collect();
    for id in releases.iter().flat_map(|release| release.dormant_objects()) {
        // The scope of an object's kind is not known unless it is written.
        unwritten.extend([id.kind.named(None, &id.name), id]);
    }
    move |member| {
        // An object that an earlier run generated may still be running.
        let pattern = || ObjectId {
            name: format!("{}*", member.live.meta.generate_name.as_deref().unwrap_or_default()),
            ..member.id.clone()
        };
        ids.contains(&member.id)
            || uids.contains(member.live.uid())
            || unwritten.contains(&member.id)
            || unwritten.contains(&pattern())
    }
}
