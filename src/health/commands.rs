//! The commands `status` and `wait`, and bootkube's `--required-pods`.
//!
//! Each turns what the user named into [`Subject`]s, and hands them to [`wait_until`]. `status` does so with a cache
//! that reads once, so its wait ends as soon as everything has been read.

use std::str::FromStr;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::cache::{Cache, View};
use super::digest::Projection;
use super::reflector::workload_of;
use super::rules::has_ended;
use super::status::{ObjectStatus, Status};
use super::subject::{Subject, unread};
use super::wait::{WaitOptions, WaitPurpose, wait_until};
use crate::client::{Failure, Reason, Resource, RetryPolicy, Selection};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::{ObjectId, is_valid_name};
use crate::json::Json;
use crate::kinds::POD;
use crate::manifest::Role;
use crate::manifest::readiness::Until;
use crate::plan::{Plan, Step, is_misspelt};
use crate::report::{Health, Report};
use crate::resolve::{self, split_reference};

/// Looks once at the health of each object of the plan.
pub(crate) async fn health_of(cluster: &Cluster, plan: &Plan, options: &WaitOptions) -> Report {
    let subject = async |step: &Step| match resolve::served(cluster, step).await {
        _ if step.role == Role::Generated => Err(Health::Unknown.because("it has only a generateName")),
        Ok(Some(resource)) => Ok(Subject::of(resource.scoped(&step.id), resource, Some(&step.manifest))),
        Ok(None) if step.role == Role::Absent && !is_misspelt(&step.id.kind) => Err(Health::Ready.because("absent")),
        Ok(None) => Err(Health::Missing.because("the server does not have its kind")),
        Err(failure) => Err(Health::Unknown.because(format!("it cannot be read: {}", failure.message))),
    };
    let subjects = join_all(plan.steps.iter().map(subject)).await;
    let cache = Cache::new(cluster, Some(plan), plan.steps.iter().map(|step| &step.id)).looking_once();
    let health = wait_until(&cache, WaitPurpose::Readiness, options, |view| {
        let (mut statuses, mut untraced) = (Vec::new(), Vec::new());
        for (step, subject) in plan.steps.iter().zip(&subjects) {
            let found = match subject {
                Ok(subject) => subject.check(view),
                Err(status) => Status::clone(status).of(step.id.clone(), Some(step.manifest.source.clone())),
            };
            if found.status.health == Health::Unknown && subject.as_ref().is_ok_and(|subject| subject.is_absent(view)) {
                untraced.push(statuses.len());
            }
            statuses.push(found);
        }
        presume_expired_jobs(&mut statuses, &untraced);
        statuses
    });
    cluster.run().close(Report { health: health.await, stage_names: plan.stage_names(), ..Report::default() })
}

/// A Job with a TTL leaves no trace once its events expire. If the rest of the input exists, the Job was applied too.
fn presume_expired_jobs(statuses: &mut [ObjectStatus], untraced: &[usize]) {
    if untraced.len() == statuses.len() || statuses.iter().any(|other| other.status.health == Health::Missing) {
        return;
    }
    for &job in untraced {
        statuses[job].status =
            Health::Ready.because("presumably removed by its TTL; how it ended is no longer on record");
    }
}

/// Objects to [`wait`] for. A single one parses from `KIND/NAME`; KIND may be a plural or a short name.
#[derive(Clone, Debug)]
pub struct Target {
    kind: String,
    which: TargetSelection,
}

#[derive(Clone, Debug)]
enum TargetSelection {
    Named(String),
    Selected { labels: String, all_namespaces: bool },
}

impl Target {
    /// All objects of a kind that match a label selector. Unless their deletion is awaited, there must be at least one.
    pub fn selected(kind: &str, labels: &str, all_namespaces: bool) -> Self {
        Self { kind: kind.to_owned(), which: TargetSelection::Selected { labels: labels.to_owned(), all_namespaces } }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (kind, name) = split_reference(text)?;
        Ok(Self { kind: kind.to_owned(), which: TargetSelection::Named(name.to_owned()) })
    }
}

/// Waits for the server, and then until all targets are as asked, or one has failed for good.
///
/// # Errors
/// [`Error::Unreachable`] without a server; [`Error::Cluster`] when a kind never appears.
pub async fn wait(
    cluster: &Cluster,
    targets: &[Target],
    until: &Until,
    options: &WaitOptions,
) -> Result<Report, Error> {
    cluster.ready().await?;
    let resources = try_join_all(targets.iter().map(|target| find(cluster, &target.kind, until)))
        .await
        .map_err(Failure::into_error)?;
    let subject = |id, resource: &Arc<Resource>| Subject::of(id, resource.clone(), None).until(until.clone());
    let (mut named, mut selected) = (Vec::new(), Vec::new());
    for (target, resource) in targets.iter().zip(resources) {
        let place = |name: &str| resource.scoped(&resource.kind.named(Some(cluster.namespace()), name));
        match &target.which {
            TargetSelection::Named(name) => named.push(subject(place(name), &resource)),
            TargetSelection::Selected { labels, all_namespaces } => {
                let id = place(if labels.is_empty() { "*" } else { labels });
                let id = if *all_namespaces { ObjectId { namespace: None, ..id } } else { id };
                selected.push((subject(id, &resource), labels));
            }
        }
    }
    let cache = Cache::new(cluster, None, named.iter().map(|subject| &subject.id));
    let check = |view: &View<'_>| {
        let groups = selected.iter().flat_map(|(group, labels)| check_selected(view, group, labels, until));
        named.iter().map(|subject| subject.check(view)).chain(groups).collect()
    };
    let health = wait_until(&cache, WaitPurpose::Readiness, options, check).await;
    Ok(cluster.run().close(Report { health, ..Report::default() }))
}

async fn find(cluster: &Cluster, kind: &str, until: &Until) -> Result<Arc<Resource>, Failure> {
    // A kind that does not come may be a typo, so it cannot pass for a deletion.
    let with_retry_policy = |failure: Failure| match failure.reason {
        Reason::Missing if *until != Until::Deleted => failure.retried(RetryPolicy::UntilDeadline),
        _ => failure,
    };
    cluster
        .retrying(format!("the kind {kind}"), || async { cluster.mapper().find(kind).await.map_err(with_retry_policy) })
        .await
}

fn check_selected(view: &View<'_>, group: &Subject, labels: &str, until: &Until) -> Vec<ObjectStatus> {
    let selection = Selection { labels: labels.to_owned(), ..Selection::of(group.id.namespace.as_deref()) };
    let snapshot = view.selection(&group.resource, selection, group.projection());
    // Pods that their workload has replaced linger, and will never be ready again. A Job counts by its end.
    let awaits_failure = matches!(until, Until::Phase(phase) if phase.eq_ignore_ascii_case("Failed"));
    let is_replaced = |item: &Value| {
        let is_dead = item["status"]["phase"] == "Failed" && workload_of(item).is_some() && !awaits_failure;
        group.id.is(POD) && is_dead || item.is_terminating() && !has_ended(item)
    };
    let has_no_successor =
        |job: &&Arc<Value>| snapshot.items.iter().all(|item| group.resource.id_of(item) != group.resource.id_of(job));
    let members: Vec<_> = match until {
        Until::Deleted => snapshot.items.iter().collect(),
        _ => {
            let ended = snapshot.departed.iter().filter(|job| has_ended(job)).filter(has_no_successor);
            snapshot.items.iter().filter(|item| !is_replaced(item)).chain(ended).collect()
        }
    };
    let as_whole = match unread(view, &snapshot) {
        Some(status) => status,
        None if !members.is_empty() => {
            let check = |live: &Arc<Value>| {
                let id = group.resource.id_of(live);
                group.sibling(id.clone()).check_present(view, live).of(id, None)
            };
            return members.into_iter().map(check).collect();
        }
        None if *until == Until::Deleted => Health::Ready.because("deleted"),
        None => Health::Missing.because("nothing matches"),
    };
    vec![as_whole.of(group.id.clone(), None)]
}

/// A pod that must be running, by the start of its name. It parses from `NAMESPACE/PREFIX`.
#[derive(Clone, Debug)]
pub struct RequiredPod {
    pub(crate) namespace: String,
    prefix: String,
}

impl FromStr for RequiredPod {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts =
            text.split_once('/').filter(|(namespace, prefix)| is_valid_name(namespace) && is_valid_name(prefix));
        let (namespace, prefix) = parts.ok_or_else(|| Error::input(Problem::new("write it as NAMESPACE/NAME")))?;
        Ok(Self { namespace: namespace.to_owned(), prefix: prefix.to_owned() })
    }
}

impl RequiredPod {
    pub(super) fn check(&self, view: &View<'_>) -> ObjectStatus {
        self.best_status(view).of(ObjectId::new(POD, Some(&self.namespace), &format!("{}*", self.prefix)), None)
    }

    fn best_status(&self, view: &View<'_>) -> Status {
        let resource = Arc::new(Resource::of::<Pod>());
        let snapshot = view.selection(&resource, Selection::of(Some(&self.namespace)), Projection::Digest);
        if let Some(status) = unread(view, &snapshot) {
            return status;
        }
        let candidates =
            snapshot.items.iter().filter(|pod| pod.name().starts_with(&self.prefix) && !pod.is_terminating());
        let Some(pod) =
            candidates.max_by_key(|pod| (pod["status"]["phase"] == "Running", pod["status"]["phase"] == "Pending"))
        else {
            return Health::Missing.because("no pod has such a name");
        };
        let subject = Subject::of(resource.id_of(pod), resource, None).until(Until::Phase("Running".to_owned()));
        let status = subject.check_present(view, pod);
        // Another pod may take the place of one that has failed.
        if status.is_final { Status { health: Health::Progressing, is_final: false, ..status } } else { status }
    }
}
