//! A set during an apply: recorded before the first write, pruned and shrunk after the last.
//!
//! Invariant: at every moment the parent's record covers every member, so a kill loses none.

use std::collections::HashSet;

use serde_json::Value;

use super::disown::Disowning;
use super::member::{Member, publish};
use super::members;
use super::options::ApplySetOptions;
use super::order::waves;
use super::parent::SetLease;
use super::protect::{Needs, Verdicts, sift};
use super::record::{Extent, Record};
use super::remove::{Removal, spare_containers};
use super::set::ApplySet;
use crate::client::{Failure, Reason};
use crate::cluster::Cluster;
use crate::diff;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{is_autoscaler, scale_target};
use crate::manifest::Input;
use crate::ownership::marks::{MADE_BY, PART_OF};
use crate::plan::Plan;
use crate::report::{ObjectResult, Outcome, Report};

pub(crate) struct Membership<'a> {
    cluster: &'a Cluster,
    set: &'a ApplySet,
    plan: &'a Plan,
    manager: &'a str,
    /// The parent as earlier runs left it.
    before: Record,
    /// None in a dry run.
    lease: Option<SetLease>,
    /// The workloads whose autoscalers are pruned.
    unscaled: Vec<ObjectId>,
}

/// Implied namespaces and patches are not members.
fn extent_of(plan: &Plan) -> Extent {
    let mut extent = Extent::default();
    extent
        .extend(plan.steps.iter().filter(|step| !step.implied && !step.manifest.directives.patch).map(|step| &step.id));
    extent
}

impl<'a> Membership<'a> {
    pub(crate) async fn begin(
        cluster: &'a Cluster,
        set: &'a ApplySet,
        record: Option<Record>,
        plan: &'a Plan,
        manager: &'a str,
        dry_run: bool,
    ) -> Result<Self, Error> {
        if dry_run {
            return Ok(Self {
                cluster,
                set,
                plan,
                manager,
                before: record.unwrap_or_default(),
                lease: None,
                unscaled: Vec::new(),
            });
        }
        let lease = set.lease(cluster, record, &extent_of(plan), manager).await?;
        Ok(Self { cluster, set, plan, manager, before: lease.before.clone(), lease: Some(lease), unscaled: Vec::new() })
    }

    /// `applied` has the identity and UID of each object of the input. Returns the workloads whose autoscalers were pruned.
    pub(crate) async fn finish(
        mut self,
        input: &Input,
        applied: &[(ObjectId, &str)],
        options: &ApplySetOptions,
        with_diffs: bool,
        report: &mut Report,
    ) -> Vec<ObjectId> {
        let objection = match input.reason_not_to_prune() {
            Some(reason) => Some(reason),
            None => (!report.is_success()).then(|| "an object failed, was skipped or is not ready".to_owned()),
        };
        let mut shrunk = None;
        match objection {
            _ if !options.prune => {}
            Some(objection) => self.cluster.run().warn(Problem::new(format!("nothing is pruned, since {objection}"))),
            None => match self.prune(applied, options, with_diffs, report).await {
                Ok(extent) => shrunk = extent,
                Err(failure) => report
                    .problems
                    .push(Failure { message: format!("nothing is pruned: {}", failure.message), ..failure }.into()),
            },
        }
        // A failure here is harmless: the lease expires, and an extent that is too wide still covers every member.
        let Some(lease) = self.lease else { return Vec::new() };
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

    /// Returns the extent of the remaining members, unless this is a dry run or a deletion failed.
    async fn prune(
        &mut self,
        applied: &[(ObjectId, &str)],
        options: &ApplySetOptions,
        with_diffs: bool,
        report: &mut Report,
    ) -> Result<Option<Extent>, Failure> {
        let members = members::find(self.cluster, self.set, &self.before, self.manager).await?;
        let (staying, leaving): (Vec<_>, Vec<_>) = members.found.into_iter().partition(self.is_in_input(applied));
        let mut needs = Needs::default();
        needs.unseen = members.unseen.first().cloned();
        if !leaving.is_empty() {
            needs.add(&self.set.parent, &Value::Null);
            self.plan.steps.iter().for_each(|step| needs.add(&step.id, &step.manifest.body()));
            staying.iter().for_each(|member| needs.add(&member.id, &member.live));
        }
        let claimant = self.before.claimant(self.manager);
        let mut verdicts = sift(leaving, needs, Some(&options.prune_kinds));
        spare_containers(self.cluster, claimant, Some(&self.set.id), &mut verdicts).await?;
        let Verdicts { doomed, kept, released, .. } = verdicts;
        if let Some(first) = doomed.first().or(released.first().map(|(member, _)| member))
            && self.lease.as_ref().is_some_and(|lease| lease.was_contended)
        {
            let cause = format!("another run used the set at the same time, and {} may be its own", first.id);
            return Err(Failure::new(Reason::Rejected, cause).remedy("run it again, alone"));
        }

        let mut extent = extent_of(self.plan);
        extent.extend(staying.iter().chain(kept.iter().map(|(member, _)| member)).map(|member| &member.id));
        for kind in members.unseen {
            self.cluster
                .run()
                .warn(Problem::new(format!("the server does not serve {kind} now, so none of that kind is pruned")));
            extent.kinds.insert(kind);
            extent.namespaces.extend(self.before.extent.namespaces.iter().cloned());
        }
        for (member, reason) in kept {
            publish(self.cluster, report, member.result(Outcome::Kept).because(reason));
        }
        let autoscalers = doomed.iter().filter(|member| is_autoscaler(&member.id));
        self.unscaled = autoscalers.map(|member| scale_target(&member.live, member.id.namespace.as_deref())).collect();
        let waves = waves(doomed, None);
        let Some(lease) = &self.lease else {
            self.preview(&released, &waves, with_diffs, report);
            return Ok(None);
        };
        if !released.is_empty() {
            lease.confirm().await?;
        }
        let disowning = Disowning { cluster: self.cluster, manager: self.manager, dry_run: false };
        extent.extend(disowning.instead_of_deleting(&released, report).await.into_iter().map(|member| &member.id));
        let removal =
            Removal { cluster: self.cluster, lease: Some(lease), claimant, outcome: Outcome::Pruned, wait: false };
        Ok(removal.run(&waves, report).await.then_some(extent))
    }

    fn preview(&self, released: &[(Member, Problem)], waves: &[Vec<Member>], with_diffs: bool, report: &mut Report) {
        for (member, reason) in released {
            let mut after = member.live.clone();
            if let Some(Value::Object(labels)) = after.pointer_mut("/metadata/labels") {
                labels.remove(PART_OF);
            }
            after.remove_annotation(MADE_BY);
            let diff =
                with_diffs.then(|| diff::unified(&member.resource, &member.id, Some(&member.live), Some(&after)));
            publish(
                self.cluster,
                report,
                ObjectResult { diff, ..member.result(Outcome::Released).because(reason.clone()) },
            );
        }
        for member in waves.iter().flatten() {
            let diff = with_diffs.then(|| diff::unified(&member.resource, &member.id, Some(&member.live), None));
            publish(self.cluster, report, ObjectResult { diff, ..member.result(Outcome::Pruned) });
        }
    }

    /// Members are also matched by UID, because one object can be served under two groups.
    fn is_in_input<'b>(&'b self, applied: &'b [(ObjectId, &str)]) -> impl Fn(&Member) -> bool + 'b {
        let ids: HashSet<_> = applied.iter().map(|(id, _)| id).collect();
        let uids: HashSet<_> = applied.iter().map(|&(_, uid)| uid).collect();
        let generating = self.plan.steps.iter().filter(|step| step.manifest.directives.generated);
        let generating: HashSet<_> =
            generating.map(|step| ObjectId { name: step.manifest.id.name.clone(), ..step.id.clone() }).collect();
        move |member| {
            // An object that an earlier run generated may still be running.
            let pattern = || ObjectId {
                name: format!("{}*", member.live["metadata"]["generateName"].text()),
                ..member.id.clone()
            };
            ids.contains(&member.id) || uids.contains(member.live.uid()) || generating.contains(&pattern())
        }
    }
}
