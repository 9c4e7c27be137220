//! The releases of one command, and how an apply brackets the stage of each chart.
//!
//! An install or an upgrade goes so: the stage's Namespaces are written; [`Releases::open`] looks at the cluster again,
//! takes the release's lock and stores the revision as pending; the plan runs the hooks and writes the objects; and
//! [`Releases::close`] stores the revision as deployed. A run that is killed leaves a pending revision and a lock that
//! expires. The next run takes that lock, and carries the stored revision out from its start, rendered again if
//! anything has changed.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::apis::Served;
use super::lookups;
use super::lower::{self, ChartObjects, lower};
use super::objects::Claimant;
use super::release::{DueHooks, Release, Work};
use super::render::Renderer;
use super::resolve::Resolver;
use super::revision::{self, Entry, Provenance, ReleaseName, Status};
use super::store::{Store, written_meanwhile};
use crate::apply::{ApplyOptions, RunMode};
use crate::applyset::Lock;
use crate::client::{Failure, Reason};
use crate::cluster::{Cluster, Retry};
use crate::error::{Error, Problem};
use crate::json::Json;
use crate::manifest::Input;
use crate::ownership::OurManager;
use crate::plan::{Plan, PlanOptions};
use crate::prepare::Command;
use crate::sync::lock;

pub(crate) struct Releases<'a> {
    cluster: &'a Cluster,
    input: &'a Input,
    command: Command,
    options: &'a ApplyOptions,
    set_id: Option<String>,
    /// One for each chart, as are the releases.
    names: Vec<ReleaseName>,
    all: Mutex<Vec<Arc<Release>>>,
    /// The stages whose charts have been resolved again.
    checked: Mutex<HashSet<usize>>,
    /// By batch: the locks that this run holds, and the revisions that it has stored and not finished.
    locks: Mutex<HashMap<usize, Lock>>,
    begun: Mutex<HashMap<usize, Entry>>,
    /// Some release was found to need more than its objects applied.
    pub has_had_work: AtomicBool,
}

impl<'a> Releases<'a> {
    /// It waits for the server if there are charts.
    pub(crate) async fn resolve(
        cluster: &'a Cluster,
        input: &'a Input,
        command: Command,
        options: &'a ApplyOptions,
        set_id: Option<String>,
    ) -> Result<Self, Error> {
        let mut names = Vec::new();
        for chart in input.charts() {
            let name = chart.release_name(cluster.namespace());
            if names.contains(&name) {
                let problem = Problem::new(format!("an earlier chart is {name} too"));
                return Err(Error::input(
                    problem.remedy("give one of them another name with 'release:'").at(&chart.source),
                ));
            }
            names.push(name);
        }
        let (all, checked, locks, begun, has_had_work) = Default::default();
        let releases =
            Self { cluster, input, command, options, set_id, names, all, checked, locks, begun, has_had_work };
        let Some(charts) = &input.charts else { return Ok(releases) };
        // What is wrong with the other sources is told at once, whatever the state of the server.
        let plain =
            Input { manifests: charts.others_of(input, &Vec::from_iter(0..charts.overlays.len())), ..input.clone() };
        Plan::new(&plain, cluster.namespace(), &PlanOptions::default())?;
        cluster.run().masker().add(input.secret_values());
        cluster.ready().await?;
        Box::pin(releases.resolve_stage(None)).await?;
        if !input.has_rendered_charts {
            let is_unparsed = releases.all().iter().any(|release| !matches!(release.work, Work::Store { .. }));
            charts.loader.final_warnings(is_unparsed).into_iter().for_each(|warning| cluster.run().warn(warning));
        }
        Ok(releases)
    }

    /// Returns whether the stage now has other manifests.
    async fn resolve_stage(&self, stage: Option<usize>) -> Result<bool, Error> {
        let Self { cluster, input, command, options, .. } = *self;
        let Some(charts) = &input.charts else { return Ok(false) };
        let (served, set_id) = (Some(Served::new(cluster)), self.set_id.as_deref());
        let renderer = Renderer { input, charts, run: cluster.run(), served, count: Default::default() };
        let us = OurManager { adopt_from: &options.adopt_from, ..OurManager::new(&options.field_manager) };
        let claimant = Claimant { us, releases: &self.names, whole_set: set_id.filter(|_| !input.is_selection) };
        let resolver = Resolver { cluster, renderer, command, claimant, set_id, creates_only: options.create_only };
        let mut has_changed = false;
        for release in resolver.resolve(stage, &self.all()).await? {
            let hidden = charts.list.iter().find(|chart| chart.batch == release.batch);
            let hidden = hidden.and_then(|chart| lower::hidden_kinds_warning(chart, &release.provenance.hidden_kinds));
            release.warnings.iter().cloned().chain(hidden).for_each(|warning| cluster.run().warn(warning));
            self.has_had_work.fetch_or(!matches!(release.work, Work::Keep | Work::Leave), Ordering::Relaxed);
            let mut all = lock(&self.all);
            match all.iter_mut().find(|earlier| earlier.batch == release.batch) {
                Some(earlier) => {
                    let written = |release| {
                        let ChartObjects { crds, others, overlays } = lower(release, charts, command, false);
                        let all = crds.into_iter().chain(others);
                        let all = all.map(|own| (own.json().to_owned(), own.timing(), own.directives.adopt_from));
                        (all.collect::<Vec<_>>(), overlays)
                    };
                    has_changed |= written(earlier) != written(&release);
                    *earlier = release.into();
                }
                None => all.push(release.into()),
            }
        }
        Ok(has_changed)
    }

    pub(crate) fn all(&self) -> Vec<Arc<Release>> {
        lock(&self.all).clone()
    }

    fn of_stage(&self, stage: usize) -> Vec<Arc<Release>> {
        let mut own: Vec<_> = self.all().into_iter().filter(|release| release.stage == stage).collect();
        // Two runs that took the locks in different orders would wait for each other.
        own.sort_by_key(|release| release.name.id());
        own
    }

    /// The input with the objects that the command needs of each release.
    pub(crate) fn input(&self) -> Result<Cow<'a, Input>, Error> {
        let Some(charts) = &self.input.charts else { return Ok(Cow::Borrowed(self.input)) };
        let (prunes, mut warnings) = (self.options.applyset.as_ref().is_some_and(|set| set.prune), Vec::new());
        let objects = self.all().iter().map(|release| lower(release, charts, self.command, prunes)).collect();
        let whole = lower::assemble(self.input, objects, &mut warnings)?;
        warnings
            .into_iter()
            .filter(|_| !self.input.has_rendered_charts)
            .for_each(|warning| self.cluster.run().warn(warning));
        Ok(Cow::Owned(whole))
    }

    /// The namespace of each release, with its stage.
    pub(crate) fn namespaces(&self) -> Vec<(String, usize)> {
        self.all().iter().map(|release| (release.name.namespace.clone(), release.stage)).collect()
    }

    pub(crate) fn mark(&self, plan: &mut Plan) {
        lower::mark(plan, &self.all(), self.command);
    }

    fn store<'s>(&'s self, cluster: &'s Cluster, release: &'s Release) -> Store<'s> {
        Store { cluster, name: &release.name, manager: &self.options.field_manager }
    }

    /// Stores the stage's new revisions as pending, unless it returns true: the stage must then be planned again, and
    /// opened once more. With `may_be_stale`, the cluster may have changed since the charts were resolved.
    pub(crate) async fn open(&self, stage: usize, may_be_stale: bool, owner: Option<&Value>) -> Result<bool, Error> {
        let writes = self.command == Command::Apply(RunMode::Apply);
        let is_unrendered = self.of_stage(stage).iter().any(|release| matches!(release.work, Work::Unrendered(_)));
        let mut is_stale = writes && lock(&self.checked).insert(stage) && (may_be_stale || is_unrendered);
        let mut retry = Retry::new(self.cluster.run(), "Helm".to_owned());
        loop {
            if std::mem::replace(&mut is_stale, true) && self.resolve_stage(Some(stage)).await? {
                return Ok(true);
            }
            let releases = self.of_stage(stage);
            Error::unless_empty(releases.iter().flat_map(|release| self.obstacles(release)).collect())?;
            if let Some(busy) = releases.iter().find(|release| matches!(release.work, Work::Wait)) {
                let ReleaseName { namespace, name } = &busy.name;
                let failure = Failure::new(
                    Reason::Outdated,
                    format!("another operation of Helm's is in progress on {}", busy.name),
                )
                .remedy(format!(
                    "if Helm was killed, run 'helm rollback {name} -n {namespace}', or uninstall a first revision"
                ));
                if !writes {
                    return Err(failure.into_error());
                }
                retry.pause(failure).await.map_err(Failure::into_error)?;
            } else if !writes || self.begin_all(&releases, owner).await? {
                return Ok(false);
            }
        }
    }

    fn obstacles(&self, release: &Release) -> Vec<Problem> {
        let Work::Unrendered(problems) = &release.work else { return release.refusals.clone() };
        let stages = &self.input.stages;
        let needs: Vec<_> = stages[release.stage].needs.iter().map(|&need| stages[need].name.as_str()).collect();
        let first = |problem: &Problem| Problem {
            cause: format!(
                "the stage {} must run first, since the chart does not render before it: {}",
                needs.join(" and "),
                problem.cause
            ),
            ..problem.clone()
        };
        problems.iter().map(first).collect()
    }

    /// False if someone else has written one of the releases since it was read.
    async fn begin_all(&self, releases: &[Arc<Release>], owner: Option<&Value>) -> Result<bool, Error> {
        let storing = || releases.iter().filter(|release| matches!(release.work, Work::Store { .. }));
        for release in storing() {
            if !lock(&self.locks).contains_key(&release.batch) {
                let held = Lock::acquire(self.cluster, release.name.lock(), &self.options.field_manager).await?;
                lock(&self.locks).insert(release.batch, held);
            }
            let store = self.store(self.cluster, release);
            if store.entries().await.map_err(|failure| store.error("read", failure))? != release.history.entries {
                return Ok(false);
            }
        }
        for release in storing() {
            let store = self.store(self.cluster, release);
            if !self.begin(store, release, owner).await.map_err(|failure| store.error("stored", failure))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn begin(&self, store: Store<'_>, release: &Release, owner: Option<&Value>) -> Result<bool, Failure> {
        let Work::Store { release: json, hooks } = &release.work else { return Ok(true) };
        // If objects that are installed had a pending revision, the run after a kill would run their hooks.
        let status = if *hooks == DueHooks::None { Status::Deployed } else { release.provenance.operation.pending() };
        let mut secret = revision::secret(&release.name, json, status, Some(&release.provenance));
        owner.into_iter().for_each(|owner| secret.set_metadata("ownerReferences", json!([owner])));
        let unfinished = release.history.entries.last().filter(|last| json["version"] == last.version);
        // A record that outlasted its release would later say that the chart is installed.
        if let Some(record) = &release.record {
            record.delete(self.cluster).await?;
        }
        let Some(entry) = store.put(secret, unfinished).await? else { return Ok(false) };
        lock(&self.begun).insert(release.batch, entry);
        Ok(true)
    }

    /// The stage's objects are written, and its hooks have succeeded.
    pub(crate) async fn close(&self, stage: usize, has_written: bool) -> Result<(), Error> {
        if self.command != Command::Apply(RunMode::Apply) {
            return Ok(());
        }
        for release in &self.of_stage(stage) {
            let store = self.store(self.cluster, release);
            let finished = self.finish(store, release, Status::Deployed, has_written).await;
            finished.map_err(|failure| store.error("stored as deployed", failure))?;
            self.unlock(self.cluster, release).await;
        }
        Ok(())
    }

    async fn finish(
        &self,
        store: Store<'_>,
        release: &Release,
        status: Status,
        has_written: bool,
    ) -> Result<(), Failure> {
        let begun = lock(&self.begun).get(&release.batch).cloned();
        // A chart often looks up its own objects, and finding them as this run has left them is no change.
        let own = if has_written { &release.manifests[..] } else { &[] };
        let lookups = lookups::refresh(&Served::new(store.cluster), &release.provenance.lookups, Some(own)).await?;
        let provenance = Provenance { lookups, ..release.provenance.clone() };
        match (&release.work, begun, release.history.last()) {
            (Work::Store { release: json, .. }, Some(begun), _) => {
                if status == Status::Deployed {
                    store.retire(&release.history, begun.version).await?;
                }
                let status = if begun.status == Status::Deployed { begun.status } else { status };
                if store
                    .put(revision::secret(&release.name, json, status, Some(&provenance)), Some(&begun))
                    .await?
                    .is_none()
                {
                    return Err(written_meanwhile());
                }
                lock(&self.begun).remove(&release.batch);
            }
            // Without the lock, this run may have put an older revision's objects over another run's.
            (Work::Keep, _, Some(last))
                if has_written && store.entries().await?.last().is_none_or(|now| now.version != last.entry.version) =>
            {
                return Err(written_meanwhile());
            }
            // If someone else has written the revision, their annotation stands.
            (Work::Keep, _, Some(last)) if last.entry.provenance.as_ref() != Some(&provenance) => {
                store.update(last, Status::Deployed, Some(&provenance)).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn unlock(&self, cluster: &Cluster, release: &Release) {
        let held = lock(&self.locks).remove(&release.batch);
        if let Some(held) = held {
            held.release(cluster).await;
        }
    }

    /// Stores the revisions that were not finished as failed. If that fails too, the next run finds them pending.
    pub(crate) async fn abandon(&self) {
        let late = self.cluster.winding_up();
        let cluster = late.as_ref().unwrap_or(self.cluster);
        let abandon = async |release: Arc<Release>| {
            if lock(&self.begun).contains_key(&release.batch) {
                let _ = self.finish(self.store(cluster, &release), &release, Status::Failed, true).await;
            }
            self.unlock(cluster, &release).await;
        };
        futures_util::future::join_all(Vec::from_iter(self.all().into_iter().map(abandon))).await;
    }
}
