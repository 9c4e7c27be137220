//! Waits for objects that are named by hand, and may not exist yet.

use std::str::FromStr;
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde_json::Value;

use super::cache::{Cache, View};
use super::filing::workload_of;
use super::judgement::{Judgement, unread};
use super::options::WaitOptions;
use super::rules::has_ended;
use super::subject::Subject;
use super::until::Until;
use super::wait::{Purpose, wait_until};
use crate::client::{Failure, Reason, Resource, RetryPolicy, Selection};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::POD;
use crate::report::{Health, Report};
use crate::resolve::split_reference;

/// Objects to [`wait`] for. A single one parses from `KIND/NAME`; KIND may be a plural or a short name.
#[derive(Clone, Debug)]
pub struct Target {
    kind: String,
    which: Which,
}

#[derive(Clone, Debug)]
enum Which {
    Named(String),
    Selected { labels: String, all_namespaces: bool },
}

impl Target {
    /// All objects of a kind that match a label selector. Unless their deletion is awaited, there must be at least one.
    pub fn selected(kind: &str, labels: &str, all_namespaces: bool) -> Self {
        Self { kind: kind.to_owned(), which: Which::Selected { labels: labels.to_owned(), all_namespaces } }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (kind, name) = split_reference(text)?;
        Ok(Self { kind: kind.to_owned(), which: Which::Named(name.to_owned()) })
    }
}

/// Waits for the server, and then until all targets are as asked, or one has failed for good.
///
/// # Errors
/// [`Error::Unreachable`] without a server; [`Error::Cluster`] when a kind never appears.
pub async fn wait(cluster: &Cluster, targets: &[Target], until: &Until) -> Result<Report, Error> {
    wait_with(cluster, targets, until, &WaitOptions::default()).await
}

/// Like [`wait`], with options.
///
/// # Errors
/// As for [`wait`].
pub async fn wait_with(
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
        let place = |name: &str| resource.place(&resource.kind.named(None, name), cluster.namespace());
        match &target.which {
            Which::Named(name) => named.push(subject(place(name), &resource)),
            Which::Selected { labels, all_namespaces } => {
                let id = place(if labels.is_empty() { "*" } else { labels });
                let id = ObjectId { namespace: id.namespace.filter(|_| !all_namespaces), ..id };
                selected.push((subject(id, &resource), labels));
            }
        }
    }
    let cache = Cache::new(cluster, None, named.iter().map(|subject| &subject.id));
    let judge = |view: &View<'_>| {
        let groups = selected.iter().flat_map(|(group, labels)| judge_selected(view, group, labels, until));
        named.iter().map(|subject| subject.judge(view)).chain(groups).collect()
    };
    let health = wait_until(&cache, Purpose::Readiness, options, judge).await;
    Ok(cluster.run().close(Report { health, ..Report::default() }))
}

async fn find(cluster: &Cluster, kind: &str, until: &Until) -> Result<Arc<Resource>, Failure> {
    // A kind that does not come may be a typo, so it cannot pass for a deletion.
    let patiently = |failure: Failure| match failure.reason {
        Reason::Missing if *until != Until::Deleted => failure.retried(RetryPolicy::UntilDeadline),
        _ => failure,
    };
    cluster
        .retrying(format!("the kind {kind}"), || async { cluster.mapper().find(kind).await.map_err(patiently) })
        .await
}

fn judge_selected(view: &View<'_>, group: &Subject, labels: &str, until: &Until) -> Vec<Judgement> {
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
        Some(assessment) => assessment,
        None if !members.is_empty() => {
            return members
                .into_iter()
                .map(|live| group.sibling(group.resource.id_of(live)).judge_present(view, live))
                .collect();
        }
        None if *until == Until::Deleted => Health::Ready.because("deleted"),
        None => Health::Missing.because("nothing matches"),
    };
    vec![Judgement::new(group.id.clone(), as_whole)]
}
