//! Deletes objects wave by wave.

use std::collections::HashMap;

use futures_util::{StreamExt, stream};

use super::contents::{Container, Search};
use super::member::{Claim, Member, has_entry, publish};
use super::parent::SetLease;
use super::protect::Verdicts;
use crate::client::{Failure, Reason, Reply, Request, Secrets};
use crate::cluster::{Cluster, Retry};
use crate::error::Problem;
use crate::health::{self, Written};
use crate::json::Json;
use crate::kinds::is_built_in;
use crate::ownership::marks::PART_OF;
use crate::ownership::object::{OurManager, objection};
use crate::report::{FailureKind, Outcome, Report};

/// An object that changed this often between our read and our deletion, and was ours each time, is deleted by its UID
/// alone. A controller that keeps writing a status could otherwise outrun us for ever.
const MOST_REREADS: usize = 3;

/// Keeps each doomed Namespace and CRD that holds an object which must stay.
pub(super) async fn spare_containers(
    cluster: &Cluster,
    claimant: OurManager<'_>,
    set_id: Option<&str>,
    verdicts: &mut Verdicts,
) -> Result<(), Failure> {
    let containers: Vec<_> =
        verdicts.doomed.iter().filter(|member| Container::of(&member.id, &member.live).is_some()).collect();
    if containers.is_empty() {
        return Ok(());
    }
    let spared = verdicts.kept.iter().chain(&verdicts.released).map(|(member, _)| member);
    let judged = verdicts.doomed.iter().chain(spared).map(|member| member.id.clone()).collect();
    let search = Search { cluster, claimant, set_id, judged };
    let objections =
        search.objections(containers.into_iter().map(|member| (&member.id, &member.live)).collect()).await?;
    verdicts.keep(|member| objections.get(&member.id).cloned());
    Ok(())
}

pub(super) struct Removal<'a> {
    pub cluster: &'a Cluster,
    pub lease: Option<&'a SetLease>,
    pub claimant: OurManager<'a>,
    /// The outcome to report for a deleted object.
    pub outcome: Outcome,
    /// Wait until everything is gone.
    pub wait: bool,
}

/// How the server answered a deletion.
enum Answer {
    Gone,
    /// Finalizers or a grace period may still hold the object.
    Terminating,
    WasAbsent,
    /// Another object has the name now.
    Replaced,
}

impl Removal<'_> {
    /// A failure skips all later waves, because they may hold the operator that the failed object needs.
    /// Returns whether everything went.
    pub(super) async fn run(&self, waves: &[impl AsRef<[Member]> + Sync], report: &mut Report) -> bool {
        let mut blocker: Option<String> = None;
        let mut terminating = Vec::new();
        for (index, wave) in waves.iter().enumerate() {
            let wave = wave.as_ref();
            if let Some(reason) = &blocker {
                for member in wave {
                    publish(self.cluster, report, member.result(Outcome::Skipped).because(Problem::new(reason)));
                }
                continue;
            }
            let first_result = report.results.len();
            let must_be_gone = waves.get(index + 1).is_some_and(|next| self.must_be_gone(wave, next.as_ref()));
            terminating.extend(self.delete_wave(wave, must_be_gone || self.wait, report).await);
            if must_be_gone {
                self.await_gone(std::mem::take(&mut terminating), report).await;
            }
            let failed = report.results[first_result..].iter().find(|result| result.outcome == Outcome::Failed);
            blocker = failed.map(|failed| format!("{} must go first", failed.object));
        }
        self.await_gone(terminating, report).await;
        report.is_success()
    }

    /// Custom resources need their operators in order to go, and a stage may need any earlier stage.
    fn must_be_gone(&self, wave: &[Member], next: &[Member]) -> bool {
        let ends_stage = wave.first().map(|member| member.phase) != next.first().map(|member| member.phase);
        self.wait && ends_stage || wave.iter().any(|member| !is_built_in(&member.id.kind.group))
    }

    /// With `will_await`, it returns the objects that may not be gone yet, and publishes no result for them.
    async fn delete_wave<'m>(&self, wave: &'m [Member], will_await: bool, report: &mut Report) -> Vec<&'m Member> {
        let deletions: Vec<_> = wave.iter().map(|member| async move { (member, self.delete(member).await) }).collect();
        let mut deletions = stream::iter(deletions).buffer_unordered(self.cluster.concurrency());
        let mut terminating = Vec::new();
        while let Some((member, answer)) = deletions.next().await {
            let result = match answer {
                Ok(Answer::Terminating) if will_await => {
                    terminating.push(member);
                    continue;
                }
                Ok(Answer::Gone | Answer::Terminating) => member.result(self.outcome),
                Ok(Answer::WasAbsent) => member.result(Outcome::Absent),
                Ok(Answer::Replaced) => member
                    .result(Outcome::Kept)
                    .because(Problem::new("another object has taken its name since it was read")),
                Err(failure) => member.failed(failure),
            };
            publish(self.cluster, report, result);
        }
        terminating
    }

    /// Deletes the object only in a state in which it was judged to be ours.
    async fn delete(&self, member: &Member) -> Result<Answer, Failure> {
        let mut retry = Retry::new(self.cluster.run(), format!("the deletion of {}", member.id));
        let mut version = member.live["metadata"]["resourceVersion"].text().to_owned();
        let (mut may_have_landed, mut rereads) = (false, 0);
        loop {
            let failure = match self.send(member, &version).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            may_have_landed |= failure.is_ambiguous();
            let absent = if may_have_landed { Answer::Gone } else { Answer::WasAbsent };
            if failure.reason == Reason::NotFound {
                return Ok(absent);
            }
            if failure.reason == Reason::Outdated {
                let reread = || async {
                    self.cluster.get_live(&member.resource, &member.id).await.map_err(Failure::without_retry)
                };
                let Some(now) = self.cluster.retrying(&member.id, reread).await? else { return Ok(absent) };
                if now.uid() != member.live.uid() {
                    return Ok(Answer::Replaced);
                }
                // Older servers refuse to delete a Namespace twice.
                if now.is_terminating() {
                    return Ok(Answer::Terminating);
                }
                let was_released = member.claim == Claim::Entry && !has_entry(&now, self.claimant.name);
                if was_released || now.label(PART_OF) != member.live.label(PART_OF) {
                    let cause = "it was released, or changed sets, since it was read";
                    return Err(Failure::new(Reason::Conflict, cause).remedy("run it again"));
                }
                if let Some(objection) = objection(&now, &self.claimant) {
                    let cause = format!("it changed since it was read, and now {objection}");
                    return Err(Failure::new(Reason::Conflict, cause).remedy("run it again"));
                }
                rereads += 1;
                version = if rereads < MOST_REREADS { now.resource_version() } else { "" }.to_owned();
            }
            retry.pause(failure.without_retry()).await?;
        }
    }

    async fn send(&self, member: &Member, version: &str) -> Result<Answer, Failure> {
        if let Some(lease) = self.lease {
            lease.confirm().await?;
        }
        let request = Request::delete_version(&member.resource, &member.id, member.live.uid(), version);
        let reply = self.cluster.send(request.hiding(Secrets::of(&member.id, [&member.live]))).await?;
        reply.confirms_deletion()?;
        Ok(if says_gone(member, &reply) { Answer::Gone } else { Answer::Terminating })
    }

    async fn await_gone(&self, deleted: Vec<&Member>, report: &mut Report) {
        if deleted.is_empty() {
            return;
        }
        let awaited =
            deleted.iter().map(|member| (member.id.clone(), member.resource.clone(), Written::of(&member.live)));
        let remaining = health::await_gone(self.cluster, awaited.collect()).await;
        let remaining: HashMap<_, _> = remaining.into_iter().map(|entry| (entry.object, entry.detail)).collect();
        let stop = self.cluster.run().stop();
        let kind = stop.map_or(FailureKind::Terminating, |stop| Failure::from(stop).kind());
        let stop = stop.map(|stop| format!("{stop}: ")).unwrap_or_default();
        for member in deleted {
            let result = match remaining.get(&member.id) {
                Some(detail) => {
                    let problem = Problem::new(format!("{stop}{detail}"))
                        .remedy("check the controller that should finish the deletion, and run it again");
                    member.result(Outcome::Failed).failed(kind, problem)
                }
                None => member.result(self.outcome),
            };
            publish(self.cluster, report, result);
        }
    }
}

/// The server answers with a Status that names the UID only when it has removed the object from storage.
fn says_gone(member: &Member, reply: &Reply) -> bool {
    let status = reply.parse::<serde_json::Value>().unwrap_or_default();
    status["status"] == "Success" && status["details"]["uid"] == member.live.uid()
}
