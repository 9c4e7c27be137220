//! One chart of the input as it stands in one cluster, with what this run is to do about it, and how `status` shows it.

use std::sync::Arc;

use serde_json::Value;

use super::revision::{Operation, Provenance, ReleaseName, Status};
use super::store::{History, Store};
use super::take_in::{self, Record};
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::json::Json;
use crate::manifest::Manifest;
use crate::report::{ChartOutcome, ChartStatus, Report};

/// What an apply has to do to a release, besides writing its objects.
#[derive(Clone)]
pub(super) enum Work {
    /// The last revision stands. Only its provenance may be out of date.
    Keep,
    /// The release is not written to at all.
    Leave,
    /// Helm is at work on it.
    Wait,
    /// The chart did not render, for want of something that an earlier stage may bring.
    Unrendered(Vec<Problem>),
    /// Store Helm's JSON as a new revision, or in place of the unfinished one.
    Store { release: Arc<Value>, hooks: DueHooks },
}

/// Which of the operation's hooks run.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum DueHooks {
    All,
    /// The objects are installed already, and only lack a release.
    None,
    /// These were started by version 0.3, which did not wait for them.
    Started(Vec<ObjectId>),
}

#[derive(Clone)]
pub(crate) struct Release {
    pub name: ReleaseName,
    /// The position of the chart among the input's sources, which its manifests carry too.
    pub(super) batch: usize,
    pub stage: usize,
    pub(super) history: Arc<History>,
    /// The record that version 0.3 kept in place of a release.
    pub(super) record: Option<Record>,
    pub(super) work: Work,
    /// As it is to be once the work is done.
    pub(super) provenance: Provenance,
    /// The objects of the revision, and the hooks of all events.
    pub(super) manifests: Vec<Manifest>,
    /// The objects of `crds/` that are this release's to write, and those that are someone else's.
    pub(super) crds: Vec<Manifest>,
    pub(super) others_crds: Vec<ObjectId>,
    /// What Helm has written to the objects counts as ours.
    pub(super) succeeds_helm: bool,
    /// The objects that exist, and that this release may not take.
    pub(super) refusals: Vec<Problem>,
    pub(super) warnings: Vec<Problem>,
}

impl AsRef<[Manifest]> for Release {
    fn as_ref(&self) -> &[Manifest] {
        &self.manifests
    }
}

impl Release {
    /// What is still the chart's although this run may not write it, and so is not to be pruned.
    pub(crate) fn dormant_objects(&self) -> impl Iterator<Item = ObjectId> {
        let hooks = self.manifests.iter().filter(|manifest| manifest.hook.is_some()).map(|hook| hook.id.clone());
        let earlier = self.provenance.install_hooks.iter().map(|hook| hook.id());
        hooks.chain(earlier).chain(self.others_crds.iter().cloned())
    }

    pub(crate) fn has_dropped_objects(&self) -> bool {
        !self.provenance.dropped.is_empty()
    }

    /// What a set's parent may list for this chart.
    pub(crate) fn listed_ids(&self) -> impl Iterator<Item = ObjectId> {
        std::iter::once(self.name.id()).chain(self.record.as_ref().map(|record| record.id.clone()))
    }

    pub(crate) fn lookups(&self) -> impl Iterator<Item = super::lookups::Lookup> {
        self.provenance.lookups.keys().filter_map(|path| super::lookups::Lookup::parse(path))
    }

    /// Adds the release's state to a status.
    pub(crate) fn report_status(&self, report: &mut Report) {
        let of_record = self.record.as_ref().map(Record::status);
        report_status(of_record.or_else(|| status_of(&self.name, &self.history)), report);
        if let Work::Unrendered(problems) = &self.work {
            report.problems.extend(problems.iter().cloned());
        }
    }
}

pub(super) fn outcome(operation: Operation, status: Status) -> ChartOutcome {
    let [of_install, of_upgrade] = match status {
        Status::Deployed => [ChartOutcome::Installed, ChartOutcome::Upgraded],
        Status::Uninstalling | Status::Uninstalled => [ChartOutcome::Deleting; 2],
        _ if status.is_pending() => [ChartOutcome::Installing, ChartOutcome::Upgrading],
        _ => [ChartOutcome::InstallFailed, ChartOutcome::UpgradeFailed],
    };
    if operation == Operation::Install { of_install } else { of_upgrade }
}

fn status_of(name: &ReleaseName, history: &History) -> Option<ChartStatus> {
    let last = history.last().filter(|last| last.entry.status != Status::Uninstalled)?;
    let (chart, time) = (&last.release["chart"]["metadata"], last.release["info"]["last_deployed"].text());
    Some(ChartStatus {
        release: name.name.clone(),
        namespace: name.namespace.clone(),
        chart: chart["name"].text().to_owned(),
        version: chart["version"].text().to_owned(),
        time: time.parse::<k8s_openapi::jiff::Timestamp>().map_or(time.to_owned(), |time| format!("{time:.0}")),
        outcome: outcome(history.last_operation(), last.entry.status),
    })
}

/// Healthy objects are not enough: they may be those of the revision before an upgrade that failed.
fn report_status(status: Option<ChartStatus>, report: &mut Report) {
    let Some(status) = status else { return };
    if !matches!(status.outcome, ChartOutcome::Installed | ChartOutcome::Upgraded) {
        let ChartStatus { release, chart, outcome, .. } = &status;
        let cause = format!("the release {release} of the chart {chart} has not finished: {outcome}");
        report.problems.push(Problem::new(cause).remedy("unless a run is at work on it, run that command again"));
    }
    report.charts.push(status);
}

/// Adds the releases that a set's parent lists to a status, unless they have moved to another set.
pub(crate) async fn statuses_of_set(
    cluster: &Cluster,
    set_id: &str,
    ids: Vec<ObjectId>,
    report: &mut Report,
) -> Result<(), Error> {
    let is_elsewhere = |set: Option<&String>| set.is_some_and(|own| own != set_id);
    for id in ids {
        let Some(name) = ReleaseName::of_id(&id) else {
            let record = take_in::read_record(cluster, id).await.map_err(|failure| failure.into_error())?;
            report_status(
                record.filter(|record| !is_elsewhere(record.set.as_ref())).as_ref().map(Record::status),
                report,
            );
            continue;
        };
        let store = Store { cluster, name: &name, manager: "" };
        let history = store.history().await.map_err(|failure| store.error("read", failure))?;
        let set = history.entries.last().and_then(|last| last.provenance.as_ref()?.set.as_ref());
        report_status(status_of(&name, &history).filter(|_| !is_elsewhere(set)), report);
    }
    Ok(())
}
