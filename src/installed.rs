//! `status`: the health of what an input or a set has installed, and the releases of its charts.
//!
//! A set is read from the cluster alone. Its live members stand in for the manifests. They carry the annotations that
//! say when they are ready, and their Secrets have the values to mask. Its parent tells of members that are gone.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use crate::apply::{ApplyOptions, FIELD_MANAGER};
use crate::applyset::{ApplySet, member_ids, members};
use crate::chart::statuses_of_set;
use crate::client::{Failure, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem, listed};
use crate::health::{WaitOptions, health_of};
use crate::id::ObjectId;
use crate::manifest::{Input, Manifest};
use crate::prepare::{Command, prepare};
use crate::report::{Report, SetOutcome};

/// Reports the [`health`](Report::health) of each object of the input, in plan order, and its [`charts`](Report::charts).
///
/// # Errors
/// [`Error::Input`] and [`Error::Unreachable`]. An object that cannot be read is [`Unknown`](crate::Health::Unknown).
pub async fn status(cluster: &Cluster, input: &Input) -> Result<Report, Error> {
    status_with(cluster, input, &WaitOptions::default()).await
}

/// Like [`status`], with [`logs`](WaitOptions::logs). Nothing is awaited, so `ready_for` has no effect.
///
/// # Errors
/// As for [`status`].
pub async fn status_with(cluster: &Cluster, input: &Input, options: &WaitOptions) -> Result<Report, Error> {
    let defaults = ApplyOptions::default();
    let (prepared, plan) = prepare(cluster, input, Command::Status, &defaults).await?;
    let mut report = health_of(cluster, &plan, options).await;
    prepared.releases.all().iter().for_each(|release| release.report_status(&mut report));
    Ok(report)
}

/// Reports the set's [`charts`](Report::charts), and the [`health`](Report::health) of each member, whichever field
/// manager applied it. `name` is as
/// in [`ApplySetOptions`](crate::ApplySetOptions). Among the report's problems are members that are gone or
/// cannot be seen, and a last apply that did not succeed.
///
/// # Errors
/// [`Error::Input`] for another tool's set; [`Error::Unreachable`]; [`Error::Cluster`] when the set does not exist, or
/// its members cannot be read.
pub async fn applyset_status(cluster: &Cluster, name: &str, options: &WaitOptions) -> Result<Report, Error> {
    let set = ApplySet::new(name, cluster.namespace())?;
    cluster.ready().await?;
    let Some(record) = set.read(cluster).await? else {
        let problem = Problem::new(format!("the set {name} does not exist in the namespace {}", cluster.namespace()));
        return Err(Error::Cluster(problem.remedy("check its name, and give the -n that it was applied with")));
    };
    let mut resources = HashMap::new();
    let mut problems = Vec::new();
    for kind in &record.scope.kinds {
        let resource = cluster.look_up(kind).await.map_err(Failure::into_error)?;
        match (resource, members::is_group_unseen(cluster, kind).await.map_err(Failure::into_error)?) {
            (Some(resource), _) => drop(resources.insert(kind, resource)),
            (None, true) => problems.push(
                Problem::new(format!("the set may have members of the kind {kind}, whose API does not answer"))
                    .remedy("check the APIService of that group"),
            ),
            (None, false) => cluster
                .run()
                .warn(Problem::new(format!("the server does not serve {kind} now, so none of that kind is shown"))),
        }
    }
    let mut ids = member_ids(cluster, &set, &record, FIELD_MANAGER).await.map_err(Failure::into_error)?;
    ids.sort();
    let last = &record.last_apply;
    for (kind, count) in last.missing(&ids) {
        let problem = Problem::new(format!("the set {name} lacks {count} of its members of the kind {kind}"));
        problems.push(problem.remedy("'bootapply status PATH' names them, and an apply brings them back"));
    }
    if matches!(last.outcome, SetOutcome::Failed | SetOutcome::Unfinished) {
        let how = if last.outcome == SetOutcome::Failed { "failed" } else { "is under way, or was cut short" };
        let stages =
            last.unfinished_stages.first().map(|_| format!("; stages left: {}", listed(&last.unfinished_stages)));
        let cause = format!("the last apply of the set {name} {how}{}", stages.unwrap_or_default());
        problems.push(Problem::new(cause).remedy("unless a run is at work on it, apply it again"));
    }
    let reads = ids.iter().filter_map(|id| Some(read_member(cluster, resources.get(&id.kind)?, id)));
    let members = try_join_all(reads.collect::<Vec<_>>()).await.map_err(Failure::into_error)?;

    let mut report = status_with(cluster, &Input::of(members.into_iter().flatten().collect()), options).await?;
    for entry in &mut report.health {
        entry.source = None;
    }
    report.problems.extend(problems);
    statuses_of_set(cluster, &set.id, Vec::from_iter(record.scope.charts), &mut report).await?;
    // "0 of 0 ready" would pass for success. It is one only for a chart that renders nothing.
    if ids.is_empty() && report.charts.is_empty() {
        let remedy = "apply it again; or, if its objects were handed over, remove it with 'delete --applyset'";
        report.problems.push(Problem::new(format!("the set {name} has no members")).remedy(remedy));
    }
    Ok(report)
}

/// Reports the [`sets`](Report::sets) of the default namespace, from their parents alone. A kind of parent that cannot
/// be listed is among the report's problems.
///
/// # Errors
/// [`Error::Unreachable`].
pub async fn applysets(cluster: &Cluster) -> Result<Report, Error> {
    cluster.ready().await?;
    let mut report = Report::default();
    for resource in [Resource::of::<ConfigMap>(), Resource::of::<Secret>()] {
        let status = |parent: &_| ApplySet::status_of(&resource, parent);
        match cluster.pick_from_list(&resource, Some(cluster.namespace()), status).await {
            Ok(sets) => report.sets.extend(sets),
            Err(failure) => {
                let message = format!("the sets among {} cannot be listed: {}", resource.plural, failure.message);
                report.problems.push(Failure { message, ..failure }.into());
            }
        }
    }
    Ok(cluster.run().close(report))
}

/// None when it has gone since it was listed.
async fn read_member(cluster: &Cluster, resource: &Resource, id: &ObjectId) -> Result<Option<Manifest>, Failure> {
    let live = cluster.read(resource, id).await?.allowed()?;
    Ok(live.map(|live| Manifest::of_live(id.clone(), &resource.version, &live.body)))
}
