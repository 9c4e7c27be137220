//! The waits that an apply or a deletion makes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::try_join_all;

use super::cache::Cache;
use super::options::WaitOptions;
use super::required::RequiredPod;
use super::subject::Subject;
use super::until::Until;
use super::wait::{Purpose, wait_until};
use super::written::Written;
use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::error::Problem;
use crate::id::ObjectId;
use crate::kinds::is_built_in;
use crate::report::{Health, ObjectHealth};

/// Waits until the objects of a stage or run are ready, or one has failed for good.
/// An object that is ready by existing is in the result only if someone deleted it meanwhile.
pub(crate) async fn await_ready(
    cache: &Cache,
    subjects: Vec<Subject>,
    pods: &[RequiredPod],
    options: &WaitOptions,
) -> Vec<ObjectHealth> {
    let (mut unwatched, watched): (Vec<_>, Vec<_>) = subjects.into_iter().partition(Subject::is_done_when_applied);
    let mut health = wait_until(cache, Purpose::Readiness, options, |view| {
        watched.iter().map(|subject| subject.judge(view)).chain(pods.iter().map(|pod| pod.judge(view))).collect()
    })
    .await;
    if cache.has_waited.load(Ordering::Relaxed) && health.iter().all(|entry| entry.health.passes()) {
        unwatched.retain(|subject| !subject.is_exempt());
        health.extend(find_deleted(&cache.cluster, &unwatched).await);
    }
    health
}

/// One read of metadata at the end costs less than a watch on every kind, and needs no permission but `get`.
async fn find_deleted(cluster: &Cluster, subjects: &[Subject]) -> Vec<ObjectHealth> {
    let cache = Cache::new(cluster, None, subjects.iter().map(|subject| &subject.id)).looking_once();
    wait_until(&cache, Purpose::Readiness, &WaitOptions::default(), |view| {
        subjects.iter().filter_map(|subject| subject.judge_deletion(view)).collect()
    })
    .await
}

/// `outside` are the dependencies that the input does not hold.
pub(crate) async fn await_dependencies(
    cache: &Cache,
    mut subjects: Vec<Subject>,
    outside: &[&ObjectId],
    options: &WaitOptions,
) -> Result<(), Problem> {
    let cluster = &cache.cluster;
    let find = async |id: &ObjectId| {
        let fault = if is_built_in(&id.kind.group) { Reason::Rejected } else { Reason::Missing };
        let unknown = || {
            Failure::new(fault.clone(), format!("the server has no kind {}", id.kind))
                .remedy("check config.kubernetes.io/depends-on")
        };
        let found = cluster.retrying(format!("the dependency {id}"), || async {
            cluster.mapper().preferred(&id.kind).await?.ok_or_else(unknown)
        });
        match found.await {
            Ok(resource) => Ok(Subject::of(resource.place(id, cluster.namespace()), resource, None)),
            Err(failure) => {
                Err(Problem::from(Failure { message: format!("it depends on {id}: {}", failure.message), ..failure }))
            }
        }
    };
    subjects.retain(|subject| !subject.is_done_when_applied());
    subjects.extend(try_join_all(outside.iter().map(|id| find(id))).await?);
    let health = wait_until(cache, Purpose::Dependency, options, |view| {
        subjects.iter().map(|subject| subject.judge(view)).collect()
    })
    .await;
    let Some(unready) =
        health.iter().filter(|entry| !entry.health.passes()).min_by_key(|entry| entry.health != Health::Failed)
    else {
        return Ok(());
    };
    let stop = cluster.run().stop().map(|stop| format!("{stop}: ")).unwrap_or_default();
    let shown = if options.logs.is_some() { unready.findings.len() } else { 1 };
    let findings: String = unready.findings.iter().take(shown).map(|finding| format!("; {finding}")).collect();
    Err(Problem::new(format!(
        "{stop}it depends on {}, which is not ready: {}{findings}",
        unready.object, unready.detail
    )))
}

/// Waits until objects that were deleted have gone. Returns those that have not.
pub(crate) async fn await_gone(
    cluster: &Cluster,
    deleted: Vec<(ObjectId, Arc<Resource>, Written)>,
) -> Vec<ObjectHealth> {
    let cache = Cache::new(cluster, None, deleted.iter().map(|(id, ..)| id));
    let subject = |(id, resource, last)| Subject::of(id, resource, None).until(Until::Deleted).written_as(last);
    let subjects: Vec<_> = deleted.into_iter().map(subject).collect();
    let health = wait_until(&cache, Purpose::Deletion, &WaitOptions::default(), |view| {
        subjects.iter().map(|subject| subject.judge(view)).collect()
    })
    .await;
    health.into_iter().filter(|entry| entry.health != Health::Ready).collect()
}
