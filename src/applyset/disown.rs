//! Takes our label and our entry in `managedFields` off objects, and changes no value.

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::member::{Claim, Member, publish};
use crate::client::{Failure, Reason, Request, Secrets};
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::ownership::marks::{DIGEST, MADE_BY, PART_OF};
use crate::ownership::predecessors::patch_manager;
use crate::report::{ObjectResult, Outcome, Report};
use crate::ssa::{Live, ManagedFields, Operation};

pub(super) struct Disowning<'a> {
    pub cluster: &'a Cluster,
    pub manager: &'a str,
    pub dry_run: bool,
}

impl Disowning<'_> {
    /// Releases objects that turned out to be someone else's, each with its reason. Returns those that are still
    /// members. An object that we may not patch is kept, and the run still succeeds.
    pub(super) async fn instead_of_deleting<'m>(
        &self,
        foreign: &'m [(Member, Problem)],
        report: &mut Report,
    ) -> Vec<&'m Member> {
        let releases: Vec<_> = foreign.iter().map(|(member, _)| self.release(member)).collect();
        let mut releases = stream::iter(releases).buffered(self.cluster.concurrency());
        let mut still_members = Vec::new();
        for (member, reason) in foreign {
            let result = match releases.next().await {
                None => break,
                Some(Ok(Outcome::Absent)) => member.result(Outcome::Absent),
                Some(Ok(_)) => member.result(Outcome::Released).because(reason.clone()),
                Some(Err(failure)) if failure.reason == Reason::Denied => {
                    let cause = format!("{}; releasing it needs the verb 'patch'", reason.cause);
                    member.result(Outcome::Kept).because(Problem::new(cause))
                }
                Some(Err(failure)) => member.failed(failure),
            };
            if matches!(result.outcome, Outcome::Kept | Outcome::Failed) {
                still_members.push(member);
            }
            publish(self.cluster, report, result);
        }
        still_members
    }

    /// Releases objects on request.
    pub(super) async fn all(&self, members: &[Member], report: &mut Report) {
        let releases: Vec<_> = members.iter().map(|member| self.result_for(member)).collect();
        let mut releases = stream::iter(releases).buffer_unordered(self.cluster.concurrency());
        while let Some(result) = releases.next().await {
            publish(self.cluster, report, result);
        }
    }

    async fn result_for(&self, member: &Member) -> ObjectResult {
        match self.release(member).await {
            Ok(Outcome::Unchanged) => {
                let cause = format!("the field manager {} does not manage it", self.manager_of(member));
                member.result(Outcome::Unchanged).because(Problem::new(cause))
            }
            Ok(outcome) => member.result(outcome),
            Err(failure) => member.failed(failure),
        }
    }

    fn manager_of(&self, member: &Member) -> String {
        if member.claim == Claim::Patch { patch_manager(self.manager) } else { self.manager.to_owned() }
    }

    async fn release(&self, member: &Member) -> Result<Outcome, Failure> {
        let attempt = || async { self.attempt(member).await.map_err(Failure::without_retry) };
        self.cluster.retrying(format!("the release of {}", member.id), attempt).await
    }

    async fn attempt(&self, member: &Member) -> Result<Outcome, Failure> {
        let Some(live) = self.cluster.get_live(&member.resource, &member.id).await? else { return Ok(Outcome::Absent) };
        let manager = self.manager_of(member);
        let Some(patch) = patch_without(&live, &manager) else {
            // If our entry existed when the run began, an earlier attempt removed it and its reply was lost.
            return Ok(if member.claim == Claim::Entry { Outcome::Released } else { Outcome::Unchanged });
        };
        let request = Request::merge_patch(&member.resource, &member.id, &patch, &manager).dry_run(self.dry_run);
        match self.cluster.send(request.metadata_only().hiding(Secrets::of(&member.id, [&live.body]))).await {
            Err(failure) if failure.reason == Reason::NotFound => return Ok(Outcome::Absent),
            reply => reply?.object()?,
        };
        if live
            .managers
            .iter()
            .any(|entry| entry.manager == manager && entry.fields.has(&["metadata", "ownerReferences"]))
        {
            let problem = Problem::new("it keeps its ownerReferences, so it is still deleted when its owner is");
            self.cluster
                .run()
                .warn(problem.remedy("remove them with kubectl, if it is to outlive its owner").about(&member.id));
        }
        Ok(Outcome::Released)
    }
}

/// The merge patch that removes all traces of `manager`. None if there are none.
fn patch_without(live: &Live, manager: &str) -> Option<Value> {
    let (ours, others): (Vec<_>, Vec<_>) = live.managers.iter().partition(|entry| entry.manager == manager);
    if ours.is_empty() {
        return None;
    }
    // The server ignores an empty list, and takes a list of one empty entry for no entries.
    let remaining = if others.is_empty() { json!([{}]) } else { json!(others) };
    let mut metadata = json!({ "resourceVersion": live.resource_version(), "managedFields": remaining });
    for (map, key) in [("labels", PART_OF), ("annotations", MADE_BY), ("annotations", DIGEST)] {
        let owns = |entry: &&ManagedFields| entry.fields.has(&["metadata", map, key]);
        let another_applies_it = others.iter().any(|entry| entry.operation == Operation::Apply && owns(entry));
        if ours.iter().any(owns) && !another_applies_it {
            metadata[map][key] = Value::Null;
        }
    }
    Some(json!({ "metadata": metadata }))
}
