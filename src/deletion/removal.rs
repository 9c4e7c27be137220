//! The pipeline that prune, `delete` and `release` share.
//!
//! A [`Removal`] is made from candidates, and knows what is to become of each. It can be shown, or carried out: first
//! the releases, then the deletions wave by wave, and last the parent of a set that has no members left.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::guard::{Candidate, Classified, GuardFacts, KeepReason, OurOwnership, Purpose};
use super::requests::{Deleted, Deleter, release_one};
use super::{contents, order};
use crate::applyset::{ApplySet, ParentRecord, SetLease};
use crate::chart::Uninstall;
use crate::client::{Failure, Reason, Request};
use crate::cluster::Cluster;
use crate::diff;
use crate::error::Problem;
use crate::event::Event;
use crate::health::{self, Written};
use crate::id::{GroupKind, ObjectId};
use crate::json::Json;
use crate::kinds::NAMESPACE;
use crate::ownership::marks::{DIGEST, MADE_BY, PART_OF};
use crate::ownership::{OurManager, patch_manager};
use crate::report::{FailureKind, ObjectResult, Outcome, Report};
use crate::ssa::Live;

/// On whose behalf objects are removed.
#[derive(Clone)]
pub(super) struct Scope {
    pub cluster: Cluster,
    pub manager: String,
    /// The sets that the objects may be members of.
    pub sets: Vec<(ApplySet, ParentRecord)>,
}

impl Scope {
    pub(super) fn us(&self) -> OurManager<'_> {
        match self.sets.as_slice() {
            [(_, record)] => record.our_manager(&self.manager),
            _ => OurManager::new(&self.manager),
        }
    }
}

pub(super) struct Removal {
    pub scope: Scope,
    /// What a deleted object is reported as.
    outcome: Outcome,
    /// The results for objects that are absent or refused, or could not be read.
    pub settled: Vec<ObjectResult>,
    pub to_keep: Vec<(Candidate, KeepReason)>,
    /// Each with the reason why it is not deleted, unless its release was asked for.
    pub to_release: Vec<(Candidate, Option<KeepReason>)>,
    pub waves: Vec<Vec<Candidate>>,
    /// The releases that the objects belong to, in the order of their deletion.
    pub uninstalls: Vec<Uninstall>,
    /// For a Namespace or CRD, a clause that names what goes with it, and the reverse for its contents.
    cascaded: HashMap<ObjectId, String>,
    /// When a whole set is removed: its parent, and a kind of which it may have members that cannot be listed.
    parent: Option<(Candidate, Option<GroupKind>)>,
}

/// What is left after a removal.
pub(super) struct Remainder {
    /// The objects that were to be released, and are still members.
    pub members: Vec<ObjectId>,
    pub is_parent_gone: bool,
}

impl Removal {
    pub(super) fn nothing(scope: Scope, settled: Vec<ObjectResult>) -> Self {
        let (to_keep, to_release, waves, uninstalls, cascaded) = Default::default();
        Self {
            scope,
            outcome: Outcome::Deleted,
            settled,
            to_keep,
            to_release,
            waves,
            uninstalls,
            cascaded,
            parent: None,
        }
    }

    /// Asks the guards. With `is_whole_set`, the candidates are all the members of the scope's set.
    pub(super) async fn deleting(
        scope: Scope,
        candidates: Vec<Candidate>,
        facts: GuardFacts,
        is_whole_set: bool,
    ) -> Result<Self, Failure> {
        let mut classified = Classified::new(candidates, facts);
        let set_ids: Vec<_> = scope.sets.iter().map(|(set, _)| set.id.clone()).collect();
        let parents: Vec<_> = scope.sets.iter().map(|(set, _)| set.parent.clone()).collect();
        let mut found = contents::search(&scope.cluster, scope.us(), &set_ids, &mut classified).await?;
        if !classified.to_keep.iter().all(|(candidate, _)| candidate.live.label(PART_OF).is_none()) {
            // A set's parent stays for as long as a member does.
            parents.iter().for_each(|parent| classified.facts.needed.add(parent, &Value::Null));
            classified.ask_guards();
        }
        classified.delete_what_goes_with_its_namespace();
        let Classified { facts, mut to_delete, to_keep, to_release } = classified;
        let (mut cascaded, mut finalized) = (HashMap::new(), BTreeMap::new());
        for holder in &to_delete {
            let Some(contents) = found.remove(&holder.id) else { continue };
            cascaded.insert(holder.id.clone(), contents.clause);
            for candidate in contents.finalized {
                cascaded.insert(candidate.id.clone(), format!("as a part of {}", holder.id));
                finalized.insert(candidate.id.clone(), candidate);
            }
        }
        if to_delete.iter().any(order::is_workload) {
            to_delete.extend(finalized.into_values());
        }
        let removal = Self {
            outcome: if facts.purpose == Purpose::Delete { Outcome::Deleted } else { Outcome::Pruned },
            to_keep,
            to_release: to_release.into_iter().map(|(candidate, reason)| (candidate, Some(reason))).collect(),
            waves: order::waves(to_delete, &parents),
            cascaded,
            ..Self::nothing(scope, Vec::new())
        };
        Ok(if is_whole_set { removal.with_parent(facts.unseen_kind) } else { removal })
    }

    /// A release destroys nothing, so the guards have no say.
    pub(super) fn releasing(scope: Scope, candidates: Vec<Candidate>, settled: Vec<ObjectResult>) -> Self {
        let mut removal = Self::nothing(scope, settled);
        for candidate in candidates {
            match candidate.ownership.clone() {
                OurOwnership::OtherManager(other) => {
                    removal.to_keep.push((candidate, KeepReason::OtherFieldManager(other)))
                }
                _ => removal.to_release.push((candidate, None)),
            }
        }
        removal
    }

    /// The set's parent goes last, unless members stay.
    pub(super) fn with_parent(self, unseen_kind: Option<GroupKind>) -> Self {
        let parent = self.scope.sets.first().and_then(|(set, record)| {
            let metadata = json!({ "name": set.parent.name, "namespace": set.parent.namespace, "uid": record.uid });
            let live = Live::parse(json!({ "metadata": metadata }))?;
            Some((
                Candidate::new(Arc::new(set.resource.clone()), live, &Value::Null, &OurManager::new("")),
                unseen_kind,
            ))
        });
        Self { parent, ..self }
    }

    fn settled_and_kept(&self) -> Vec<ObjectResult> {
        let kept = self.to_keep.iter().map(|(candidate, reason)| because(candidate.result(Outcome::Kept), reason));
        self.settled.iter().cloned().chain(kept).collect()
    }

    fn deleted(&self, candidate: &Candidate) -> ObjectResult {
        ObjectResult { cause: self.cascaded.get(&candidate.id).cloned(), ..candidate.result(self.outcome) }
    }

    /// The parent's result if it must stay. `unreleased` is a member whose release has failed.
    fn kept_parent(&self, unreleased: Option<&ObjectId>) -> Option<ObjectResult> {
        let (parent, unseen_kind) = self.parent.as_ref()?;
        let cause = match (unseen_kind, self.to_keep.first().map(|(member, _)| &member.id).or(unreleased)) {
            (Some(kind), _) => format!("the set may have members of the kind {kind}, which is not served now"),
            (None, member) => format!("{} is still in the set", member?),
        };
        Some(because(parent.result(Outcome::Kept), cause))
    }

    /// A problem for each object that was to go, and stays only for want of a read.
    pub(super) fn withheld(&self) -> Vec<Problem> {
        let unread = self.to_keep.iter().filter(|(_, reason)| matches!(reason, KeepReason::Unreadable(_)));
        let remedy = "let the account list all that it holds, or mend the API that fails, and run it again";
        let problem = Problem::new("it stays, since what it holds is not known").remedy(remedy);
        let of_holders = unread.map(|(candidate, _)| problem.clone().about(&candidate.id));
        of_holders.chain(self.parent.iter().filter_map(|(_, kind)| kind.as_ref().map(unseen))).collect()
    }

    /// What `execute` would do, in order.
    pub(super) fn preview(&self, with_diffs: bool) -> Vec<ObjectResult> {
        let with_diff = |result, Candidate { id, resource, live, .. }: &Candidate, after: Option<&Value>| {
            let masker = self.scope.cluster.run().masker();
            let diff = with_diffs.then(|| diff::unified(masker, resource, id, Some(&live.body), after));
            ObjectResult { diff, ..result }
        };
        let mut results = self.settled_and_kept();
        results.extend(self.uninstalls.iter().flat_map(|uninstall| uninstall.preview(true)));
        for (candidate, reason) in &self.to_release {
            let result = ObjectResult {
                cause: reason.as_ref().map(KeepReason::to_string),
                ..candidate.result(Outcome::Released)
            };
            results.push(with_diff(result, candidate, Some(&without_our_marks(&candidate.live.body))));
        }
        results
            .extend(self.waves.iter().flatten().map(|candidate| with_diff(self.deleted(candidate), candidate, None)));
        results.extend(self.uninstalls.iter().flat_map(|uninstall| uninstall.preview(false)));
        if let Some((parent, _)) = &self.parent {
            results.push(self.kept_parent(None).unwrap_or_else(|| parent.result(Outcome::Deleted)));
        }
        results
    }

    /// With `wait`, every deleted object is gone when it returns. A dry run is for releases only, and asks the server.
    pub(super) async fn execute(
        &self,
        leases: &[SetLease],
        wait: bool,
        dry_run: bool,
        report: &mut Report,
    ) -> Remainder {
        let mut run = RunningRemoval { removal: self, leases, wait, report };
        self.settled_and_kept().into_iter().for_each(|result| run.publish(result));
        let members = run.release_all(dry_run).await;
        if !dry_run {
            run.delete_all().await;
        }

        let mut is_parent_gone = false;
        if let Some(kept) = self.kept_parent(members.first()) {
            run.publish(kept);
        } else if let (Some((parent, _)), true) = (&self.parent, run.report.is_success()) {
            let result = if dry_run { parent.result(Outcome::Deleted) } else { run.delete_parent(parent).await };
            is_parent_gone = result.outcome != Outcome::Failed;
            run.publish(result);
        }
        report.problems.extend(self.withheld());
        Remainder { members, is_parent_gone }
    }
}

/// The waves that hold a release's objects. Namespaces and CRDs do not count, since it needs them to the end.
fn span_of(uninstall: &Uninstall, waves: &[Vec<Candidate>]) -> Range<usize> {
    let is_its = |candidate: &Candidate| candidate.as_namespace_or_crd().is_none() && uninstall.holds(&candidate.id);
    let holds = |wave: &Vec<Candidate>| wave.iter().any(is_its);
    waves.iter().position(holds).unwrap_or(0)..waves.iter().rposition(holds).map_or(0, |last| last + 1)
}

pub(super) fn unseen(kind: &GroupKind) -> Problem {
    Problem::new(format!("the server does not serve {kind} now, so the set's members of that kind stay"))
        .remedy("mend its CRD or APIService; if that is gone, run it once with an account that may list CRDs")
}

fn because(result: ObjectResult, cause: impl ToString) -> ObjectResult {
    result.because(Problem::new(cause.to_string()))
}

fn without_our_marks(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(Value::Object(labels)) = object.pointer_mut("/metadata/labels") {
        labels.remove(PART_OF);
    }
    object.remove_annotation(MADE_BY);
    object.remove_annotation(DIGEST);
    object
}

/// Tells the listener a result, and adds the result to the report.
pub(super) fn publish(cluster: &Cluster, report: &mut Report, result: ObjectResult) {
    cluster.run().emit(Event::Object(result.clone()));
    report.results.push(result);
}

/// A removal while it is carried out.
struct RunningRemoval<'a> {
    removal: &'a Removal,
    leases: &'a [SetLease],
    wait: bool,
    report: &'a mut Report,
}

impl<'a> RunningRemoval<'a> {
    fn cluster(&self) -> &'a Cluster {
        &self.removal.scope.cluster
    }

    fn publish(&mut self, result: ObjectResult) {
        publish(self.cluster(), self.report, result);
    }

    /// Returns the objects that are still members.
    async fn release_all(&mut self, dry_run: bool) -> Vec<ObjectId> {
        let (cluster, Removal { scope, to_release, .. }, leases) = (self.cluster(), self.removal, self.leases);
        let manager_of = |candidate: &Candidate| match candidate.ownership {
            OurOwnership::Patch => patch_manager(&scope.manager),
            _ => scope.manager.clone(),
        };
        let release = |candidate: &'a Candidate| async move {
            for lease in leases {
                lease.confirm().await?;
            }
            release_one(cluster, &candidate.resource, &candidate.id, &manager_of(candidate), dry_run).await
        };
        let releases: Vec<_> = to_release.iter().map(|(candidate, _)| release(candidate)).collect();
        let mut releases = stream::iter(releases).buffered(cluster.concurrency());
        let mut members = Vec::new();
        for (candidate, reason) in to_release {
            let Some(released) = releases.next().await else { break };
            let result = match (released, reason) {
                (Ok(Outcome::Absent), _) => candidate.result(Outcome::Absent),
                // If our entry existed when the run began, an earlier attempt removed it and its reply was lost.
                (Ok(Outcome::Unchanged), _) if candidate.ownership != OurOwnership::Entry => {
                    let cause = format!("the field manager {} does not manage it", manager_of(candidate));
                    because(candidate.result(Outcome::Unchanged), cause)
                }
                (Ok(_), _) => ObjectResult {
                    cause: reason.as_ref().map(KeepReason::to_string),
                    ..candidate.result(Outcome::Released)
                },
                // Nobody asked for this release, so the run still succeeds without it.
                (Err(failure), Some(reason)) if failure.reason == Reason::Denied => {
                    because(candidate.result(Outcome::Kept), format!("{reason}; releasing it needs the verb 'patch'"))
                }
                (Err(failure), _) => candidate.failed(failure),
            };
            if matches!(result.outcome, Outcome::Kept | Outcome::Failed) {
                members.push(candidate.id.clone());
            }
            self.publish(result);
        }
        members
    }

    /// A failure skips all later waves, because they may hold the controller that the failed object needs.
    async fn delete_all(&mut self) {
        let waves = &self.removal.waves;
        let (mut blocker, mut awaited_last) = (None, Vec::new());
        let spans: Vec<_> = self.removal.uninstalls.iter().map(|uninstall| span_of(uninstall, waves)).collect();
        for (index, wave) in waves.iter().enumerate() {
            if blocker.is_none() {
                blocker = self.pass_releases(&spans, index).await.err();
            }
            if let Some(blocker) = &blocker {
                for candidate in wave {
                    self.publish(because(candidate.result(Outcome::Skipped), format!("{blocker} must go first")));
                }
                continue;
            }
            let first_result = self.report.results.len();
            let must_be_gone = order::must_be_gone_before(&waves[index + 1..], self.wait);
            let (awaited_now, rest): (Vec<_>, _) =
                self.delete_wave(wave).await.into_iter().partition(|&candidate| must_be_gone(candidate));
            if self.wait {
                awaited_last.extend(rest);
            } else {
                rest.into_iter().for_each(|candidate| self.publish(self.removal.deleted(candidate)));
            }
            self.await_gone(awaited_now).await;
            let failed = self.report.results[first_result..].iter().find(|result| result.outcome == Outcome::Failed);
            blocker = failed.map(|failed| failed.object.to_string());
        }
        if blocker.is_none() {
            // The report says what has failed.
            let _ = self.pass_releases(&spans, waves.len()).await;
        }
        for uninstall in &self.removal.uninstalls {
            uninstall.unlock(self.cluster()).await;
        }
        // Our right to read a namespace's objects may go with it, and they are gone when it is.
        let (namespaced, cluster_scoped) =
            awaited_last.into_iter().partition(|candidate: &&Candidate| candidate.id.namespace.is_some());
        self.await_gone(cluster_scoped).await;
        let (gone, remaining): (Vec<_>, _) =
            namespaced.into_iter().partition(|candidate: &&Candidate| self.has_deleted_namespace_of(candidate));
        gone.into_iter().for_each(|candidate| self.publish(self.removal.deleted(candidate)));
        self.await_gone(remaining).await;
    }

    /// Begins and ends the releases whose spans begin or end before this wave. The error names one that failed.
    async fn pass_releases(&mut self, spans: &[Range<usize>], wave: usize) -> Result<(), String> {
        let Removal { scope: Scope { cluster, manager, .. }, uninstalls, .. } = self.removal;
        for (uninstall, span) in uninstalls.iter().zip(spans) {
            // A release stays for as long as one of its objects may be left.
            let ends = span.end == wave && self.report.count(Outcome::Failed) == 0;
            if span.start == wave && !uninstall.begin(cluster, manager, self.report).await
                || ends && !uninstall.end(cluster, manager, self.report).await
            {
                return Err(uninstall.name.to_string());
            } else if ends {
                uninstall.unlock(cluster).await;
            }
        }
        Ok(())
    }

    fn has_deleted_namespace_of(&self, candidate: &Candidate) -> bool {
        self.report.results.iter().any(|ObjectResult { object, outcome, .. }| {
            object.is(NAMESPACE)
                && Some(&object.name) == candidate.id.namespace.as_ref()
                && *outcome == self.removal.outcome
        })
    }

    /// Returns the objects that may not be gone yet, and publishes no result for them.
    async fn delete_wave(&mut self, wave: &'a [Candidate]) -> Vec<&'a Candidate> {
        let (deleter, wait) =
            (&Deleter { cluster: self.cluster(), leases: self.leases, us: self.removal.scope.us() }, self.wait);
        let delete = |candidate: &'a Candidate| async move {
            (candidate, deleter.delete(candidate, order::awaits_its_pods(candidate, wait)).await)
        };
        let mut deletions =
            stream::iter(wave.iter().map(delete).collect::<Vec<_>>()).buffer_unordered(self.cluster().concurrency());
        let mut terminating = Vec::new();
        while let Some((candidate, deleted)) = deletions.next().await {
            match deleted {
                Ok(Deleted::Terminating) => terminating.push(candidate),
                // The right to delete a Namespace or CRD does not include this, and the object goes with that later.
                Err(failure) if failure.reason == Reason::Denied && candidate.ownership == OurOwnership::Contents => {
                    let problem = Problem::new("it has a finalizer, and we may not delete it ahead of the workloads");
                    self.cluster()
                        .run()
                        .warn(problem.remedy("if its controller is among them, delete it first").about(&candidate.id));
                }
                deleted => self.publish(self.result_of(candidate, deleted)),
            }
        }
        terminating
    }

    fn result_of(&self, candidate: &Candidate, deleted: Result<Deleted, Failure>) -> ObjectResult {
        match deleted {
            Ok(Deleted::Gone | Deleted::Terminating) => self.removal.deleted(candidate),
            Ok(Deleted::WasAbsent) => candidate.result(Outcome::Absent),
            Ok(Deleted::Replaced) => {
                because(candidate.result(Outcome::Kept), "another object has taken its name since it was read")
            }
            Err(failure) => candidate.failed(failure),
        }
    }

    async fn delete_parent(&self, parent: &Candidate) -> ObjectResult {
        if self.has_deleted_namespace_of(parent) {
            // It goes with its Namespace in any case, and so may our right to delete it.
            let _ = self.cluster().send(Request::delete(&parent.resource, &parent.id, parent.live.uid())).await;
            return parent.result(Outcome::Deleted);
        }
        let deleter = Deleter { cluster: self.cluster(), leases: self.leases, us: self.removal.scope.us() };
        self.result_of(parent, deleter.delete(parent, false).await)
    }

    async fn await_gone(&mut self, deleted: Vec<&Candidate>) {
        if deleted.is_empty() {
            return;
        }
        let awaited = deleted
            .iter()
            .map(|candidate| (candidate.id.clone(), candidate.resource.clone(), Written::of(&candidate.live.body)));
        let remaining = health::await_gone(self.cluster(), awaited.collect()).await;
        let remaining: HashMap<_, _> = remaining.into_iter().map(|entry| (entry.object, entry.detail)).collect();
        let stop = self.cluster().run().stop();
        for candidate in deleted {
            let result = match remaining.get(&candidate.id) {
                None => self.removal.deleted(candidate),
                Some(_) if stop.is_none() && self.took_our_account(candidate).await => because(
                    candidate.result(self.removal.outcome),
                    "its end cannot be awaited, since our account went with it",
                ),
                Some(detail) => {
                    let kind = stop.map_or(FailureKind::Terminating, |stop| Failure::from(stop).kind());
                    let cause = stop.map_or_else(|| detail.clone(), |stop| format!("{stop}: {detail}"));
                    let remedy = "check the controller that should finish the deletion, and run it again";
                    candidate.result(Outcome::Failed).failed(kind, Problem::new(cause).remedy(remedy))
                }
            };
            self.publish(result);
        }
    }

    async fn took_our_account(&self, candidate: &Candidate) -> bool {
        candidate.id.is(NAMESPACE)
            && self
                .cluster()
                .get(&candidate.resource, &candidate.id)
                .await
                .is_err_and(|failure| failure.reason == Reason::Unauthorized)
    }
}
