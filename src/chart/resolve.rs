//! Takes a chart from its release's history to a [`Release`]: decide, render if need be, carry over, and check whose
//! the objects are. Nothing is written here.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::apis::Served;
use super::decide::{Change, Decision, decide};
use super::generated::{self, Previous};
use super::lookups::{self, Lookup};
use super::model::{Chart, Generated};
use super::objects::{self, Claimant, Lives, with_version};
use super::release::{DueHooks, Release, Work};
use super::render::{DefinedKinds, RenderError, Rendered, Renderer, gather, in_passes};
use super::revision::{self, Operation, Provenance, ReleaseName, Status, StoredId};
use super::store::{History, Revision, Store};
use super::take_in::{self, Installed, Record};
use super::template::Target;
use super::{documents, lower};
use crate::checksum::sha256;
use crate::client::Failure;
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::id::ObjectId;
use crate::manifest::Manifest;
use crate::prepare::Command;

/// The most that a Secret holds.
const LARGEST_RELEASE: usize = 1 << 20;

pub(super) struct Resolver<'a> {
    pub cluster: &'a Cluster,
    pub renderer: Renderer<'a>,
    pub command: Command,
    pub claimant: Claimant<'a>,
    pub set_id: Option<&'a str>,
    pub creates_only: bool,
}

/// What is known of a chart before any is rendered.
struct Start<'a> {
    chart: &'a Chart,
    name: &'a ReleaseName,
    history: Arc<History>,
    record: Option<Record>,
    crds: Vec<Manifest>,
    crd_files: Option<Vec<String>>,
    overlaid_crds: Vec<ObjectId>,
    /// How the chart was resolved earlier in this run.
    earlier: Option<&'a Release>,
}

/// A render with its generated fields, and with their previous values where those are to stay.
struct Draft {
    target: Target,
    rendered: Rendered,
    generated: Vec<Generated>,
}

impl Resolver<'_> {
    /// Resolves the charts of one stage, or all. `known` has all releases as they were resolved before, or none.
    pub(super) async fn resolve(&self, stage: Option<usize>, known: &[Arc<Release>]) -> Result<Vec<Release>, Error> {
        let all = self.renderer.charts.list.iter().zip(self.claimant.releases).enumerate();
        let chosen = all.filter(|(_, (chart, _))| stage.is_none_or(|stage| stage == chart.stage));
        let starts: Vec<_> =
            chosen.map(|(index, (chart, name))| self.start(chart, name, known.get(index).map(AsRef::as_ref))).collect();
        let starts = gather(join_all(starts).await)?;

        let mut defined = DefinedKinds::default();
        defined.add(self.renderer.input.plain_manifests().map(AsRef::as_ref), None);
        for release in known {
            defined.add(release.crds.iter().chain(&release.manifests), Some(release.stage));
        }
        for start in &starts {
            let stored = start.history.last().into_iter().flat_map(|last| &last.manifests);
            defined.add(start.crds.iter().chain(stored), Some(start.chart.stage));
        }
        let charts: Vec<_> = starts.iter().map(|start| start.chart).collect();
        let resolve = |index: usize, defined, earlier: Option<Release>| {
            let start = &starts[index];
            async move { self.release(start, &defined, earlier.as_ref().or(start.earlier)).await }.boxed()
        };
        let results = in_passes(&charts, &mut defined, resolve).await;
        let mut releases = Vec::new();
        for (start, result) in starts.iter().zip(results) {
            let follows_a_stage =
                self.renderer.input.stages.get(start.chart.stage).is_some_and(|own| !own.needs.is_empty());
            releases.push(match result {
                Ok(mut release) if matches!(release.work, Work::Store { .. }) => {
                    // A chart that would have dropped its CRD in the last pass has its result from the one before.
                    release.provenance.surroundings =
                        self.surroundings(start.chart, &defined).await.map_err(Failure::into_error)?;
                    Ok(release)
                }
                Err(RenderError { error: Error::Input(problems), may_need_more: true })
                    if follows_a_stage && stage.is_none() && self.command != Command::Rbac =>
                {
                    Ok(self.unrendered(start, Work::Unrendered(problems)))
                }
                result => result.map_err(|failed| failed.error),
            });
        }
        gather(releases)
    }

    async fn start<'s>(
        &self,
        chart: &'s Chart,
        name: &'s ReleaseName,
        earlier: Option<&'s Release>,
    ) -> Result<Start<'s>, Error> {
        let store = Store { cluster: self.cluster, name, manager: "" };
        let history = store.history().await.map_err(|failure| store.error("read", failure))?;
        let provenance = history.entries.last().and_then(|last| last.provenance.as_ref());
        let mut record = None;
        if provenance.is_none() {
            let read = take_in::read_record(self.cluster, take_in::record_id(chart, name)).await;
            record = read.map_err(|failure| store.error("read", failure))?;
        }
        let known =
            earlier.map(|earlier| &earlier.provenance).or(provenance).filter(|own| own.input == chart.release.digest);
        let (Rendered { manifests: mut crds, overlaid: overlaid_crds, .. }, crd_files) =
            self.renderer.crds(chart, name, known.and_then(|own| own.crds.clone())).await?;
        documents::place(&mut crds, &name.namespace);
        Ok(Start { chart, name, history: history.into(), record, crds, crd_files, overlaid_crds, earlier })
    }

    /// A release with the objects of its last revision.
    fn unrendered(&self, start: &Start<'_>, work: Work) -> Release {
        let last = start.history.last().filter(|_| !matches!(work, Work::Unrendered(_)));
        Release {
            name: start.name.clone(),
            batch: start.chart.batch,
            stage: start.chart.stage,
            history: start.history.clone(),
            record: start.record.clone(),
            work,
            provenance: last.and_then(|last| last.entry.provenance.clone()).unwrap_or_default(),
            manifests: last.map(|last| last.manifests.clone()).unwrap_or_default(),
            crds: Vec::new(),
            others_crds: Vec::new(),
            succeeds_helm: self.command == Command::Remove && last.is_some_and(|last| last.entry.is_ours),
            refusals: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn served(&self) -> Result<&Served<'_>, Failure> {
        self.renderer.served.as_ref().ok_or_else(Failure::halted)
    }

    /// A digest of all that shapes a chart's objects, besides its files, its values and its lookups.
    async fn surroundings(&self, chart: &Chart, defined: &DefinedKinds) -> Result<String, Failure> {
        let mut seen = json!([self.renderer.charts.loader.digest(), chart.has_variables, null, null]);
        if chart.templates().is_some_and(|templates| templates.mentions.capabilities) {
            let apis = self.renderer.apis(defined).await?;
            seen[2] = json!(apis.git_version());
            seen[3] = json!(chart.checks_apis().then(|| (apis.names(), defined.after(chart, self.renderer.input))));
        }
        Ok(sha256(seen.to_string().as_bytes()))
    }

    /// Also returns whether the lookups find what they found.
    async fn change(
        &self,
        chart: &Chart,
        defined: &DefinedKinds,
        (since, own): (&Provenance, &[Manifest]),
    ) -> Result<(Change, bool), Failure> {
        if since.input != chart.release.digest {
            return Ok((Change::Input, false));
        }
        // A frozen copy does no lookups. If one fails, the render that follows says so.
        let found = async {
            let mut found =
                lookups::refresh(self.served()?, &since.lookups, chart.templates().is_none().then_some(&[])).await?;
            lookups::overlook_deleted(self.cluster, &mut found, &since.lookups, own).await.map(|()| found)
        };
        let (surroundings, found) = tokio::join!(self.surroundings(chart, defined), found);
        let reads_status = chart.templates().is_some_and(|templates| templates.mentions.status);
        let finds_the_same = found.is_ok_and(|found| lookups::are_equal(&found, &since.lookups, reads_status));
        let has_same_overlays = since.overlays == chart.overlays_digest(self.renderer.charts);
        let is_unchanged = surroundings? == since.surroundings && finds_the_same && has_same_overlays;
        Ok((if is_unchanged { Change::Nothing } else { Change::Surroundings }, finds_the_same))
    }

    async fn release(
        &self,
        start: &Start<'_>,
        defined: &DefinedKinds,
        earlier: Option<&Release>,
    ) -> Result<Release, RenderError> {
        let mut lives = Lives::new();
        let mut release = match earlier.filter(|earlier| earlier.history.entries == start.history.entries) {
            Some(earlier @ Release { work: Work::Store { .. } | Work::Keep, .. })
                if self.change(start.chart, defined, (&earlier.provenance, &earlier.manifests)).await?.0
                    == Change::Nothing =>
            {
                earlier.clone()
            }
            _ if self.command == Command::Rbac => return self.all_operations(start, defined).await,
            _ => self.decide(start, defined, &mut lives).await?,
        };
        release.provenance.crds.clone_from(&start.crd_files);
        release.provenance.overlaid.extend(start.overlaid_crds.iter().map(StoredId::of));
        release.provenance.is_released = false;
        if self.set_id.is_some() || !self.renderer.input.is_selection {
            release.provenance.set = self.set_id.map(str::to_owned);
        }
        let is_checked = release.succeeds_helm && matches!(self.command, Command::Apply(_));
        let due = lower::due(&release);
        let checked = due.iter().filter(|_| is_checked);
        objects::read(self.cluster, &mut lives, checked.clone().chain(&start.crds).map(with_version), !is_checked)
            .await?;
        let refusal = |manifest: &Manifest| self.claimant.refusal(manifest, lives.get(&manifest.id)?.as_ref()?);
        release.refusals = checked.filter(|_| !self.creates_only(start.chart)).filter_map(refusal).collect();

        let has_no_hooks = matches!(&release.work, Work::Store { hooks, .. } if *hooks != DueHooks::All);
        let was_installed = |crd: &ObjectId| match &start.record {
            Some(record) => !record.crds_from_elsewhere.contains(&crd.name),
            None => {
                start.history.entries.is_empty()
                    && (has_no_hooks || release.provenance.operation == Operation::Upgrade)
                    && !self.renderer.input.is_selection
            }
        };
        let installed: HashSet<_> = start.crds.iter().map(|crd| &crd.id).filter(|crd| was_installed(crd)).collect();
        self.claimant.divide_crds(&mut release, &start.crds, &lives, |crd| installed.contains(crd));
        Ok(release)
    }

    fn creates_only(&self, chart: &Chart) -> bool {
        self.creates_only || self.renderer.input.stages.get(chart.stage).is_some_and(|stage| stage.create_only)
    }

    async fn decide(
        &self,
        start: &Start<'_>,
        defined: &DefinedKinds,
        lives: &mut Lives,
    ) -> Result<Release, RenderError> {
        let (chart, history) = (start.chart, &start.history);
        let Some(last) = history.last().filter(|_| start.record.is_none()) else {
            return self.take_in(start, defined, lives).await;
        };
        let has_other_input = last.entry.provenance.as_ref().is_some_and(|own| own.input != chart.release.digest);
        let reads_only = self.command == Command::Remove || self.command == Command::Status && !has_other_input;
        if reads_only && last.entry.status != Status::Uninstalled {
            return Ok(self.unrendered(start, Work::Leave));
        }
        let (change, finds_the_same) = match &last.entry.provenance {
            Some(provenance) if last.problems.is_empty() => {
                self.change(chart, defined, (provenance, &last.manifests)).await?
            }
            _ => (Change::Surroundings, false),
        };
        let provenance = last.entry.provenance.as_ref().filter(|_| finds_the_same);
        let mut known = provenance.map(|own| own.generated.clone()).unwrap_or_default();
        if provenance.is_some_and(|own| own.overlays != chart.overlays_digest(self.renderer.charts)) {
            generated::drop_patched(&mut known, chart, &self.renderer.charts.overlays);
        }
        let again = Target { operation: history.last_operation(), version: last.entry.version };
        let next = Target { operation: Operation::Upgrade, version: last.entry.version + 1 };
        let draft = match decide(Some(&last.entry), change, self.creates_only(chart)) {
            Decision::Install => return self.take_in(start, defined, lives).await,
            Decision::Wait => return Ok(self.unrendered(start, Work::Wait)),
            Decision::CreateMissing => {
                Error::unless_empty(last.problems.clone())?;
                return Ok(self.unrendered(start, Work::Leave));
            }
            Decision::Keep => return Ok(self.stored(start, last, Work::Keep, &known, lives).await?),
            Decision::Resume => {
                let work = Work::Store { release: last.release.clone().into(), hooks: DueHooks::All };
                return Ok(Release { succeeds_helm: true, ..self.stored(start, last, work, &known, lives).await? });
            }
            // A frozen copy cannot keep a value by looking it up.
            Decision::Upgrade => {
                self.draft(start, defined, next, chart.templates().is_none().then_some(&[]), lives).await?
            }
            Decision::Redo => self.draft(start, defined, again, Some(&known), lives).await?,
            Decision::Compare => {
                let draft = self.draft(start, defined, again, Some(&known), lives).await?;
                let stored = self.stored(start, last, Work::Keep, &draft.generated, lives).await?;
                if last.problems.is_empty() && generated::are_equal(&draft.rendered.manifests, &stored.manifests) {
                    let provenance = self.provenance(start, defined, &draft, lives).await?;
                    return Ok(Release {
                        provenance,
                        succeeds_helm: true,
                        warnings: draft.rendered.warnings,
                        ..stored
                    });
                }
                self.draft(start, defined, next, Some(&known), lives).await?
            }
        };
        self.new_revision(start, defined, draft.target.version, draft, DueHooks::All, lives).await
    }

    /// The last revision, in which a generated field that someone else has changed has its live value.
    async fn stored(
        &self,
        start: &Start<'_>,
        last: &Revision,
        work: Work,
        generated: &[Generated],
        lives: &mut Lives,
    ) -> Result<Release, Failure> {
        let manifests = self.carry_over(&last.manifests, generated, &last.manifests, lives).await?;
        Ok(Release { manifests, ..self.unrendered(start, work) })
    }

    async fn carry_over(
        &self,
        render: &[Manifest],
        generated: &[Generated],
        stored: &[Manifest],
        lives: &mut Lives,
    ) -> Result<Vec<Manifest>, Failure> {
        // The names come first, since they may be generated too.
        let manager = self.claimant.us.name;
        let named = generated::carry_over(render, generated, Previous { stored, live: &Lives::new(), manager });
        let holders = generated::locate(render, generated).into_iter().map(|(index, _)| &named[index]);
        // Only a hook that stays can have a value that matters.
        let holders = holders.filter(|own| own.hook.as_ref().is_none_or(|hook| !hook.is_deleted_on_success));
        objects::read(self.cluster, lives, holders.map(with_version).collect::<Vec<_>>(), false).await?;
        Ok(generated::carry_over(render, generated, Previous { stored, live: lives, manager }))
    }

    /// With `carries`, generated values stay, and so do those of the fields that it names.
    async fn draft(
        &self,
        start: &Start<'_>,
        defined: &DefinedKinds,
        target: Target,
        carries: Option<&[Generated]>,
        lives: &mut Lives,
    ) -> Result<Draft, RenderError> {
        let Start { chart, name, history, .. } = start;
        let is_current = |last: &&Revision| {
            start.record.is_none() && !matches!(last.entry.status, Status::Uninstalled | Status::Uninstalling)
        };
        let stored = history.last().filter(is_current).map_or(&[][..], |last| &last.manifests);
        if chart.checks_apis() {
            // Without the kinds of a group that the release uses, the chart would drop those objects.
            let apis = self.served()?.apis().await?;
            if let Some(failure) =
                stored.iter().find_map(|own| apis.check(&own.id.kind.api_version(&own.version)).err())
            {
                return Err(RenderError {
                    error: Error::input(Problem::from(failure).at(&chart.source)),
                    may_need_more: true,
                });
            }
        }
        let mut rendered = self.renderer.render(chart, name, target, defined).await?;
        if stored.is_empty() {
            let own = lower::with_hooks(&rendered.manifests, Some(target.operation.event()));
            let unread =
                objects::read(self.cluster, lives, Vec::from_iter(own.iter().map(with_version)), false).await?;
            // Only the objects can tell whether such a chart is installed.
            if let Some(failure) = unread.filter(|_| lives.values().any(Option::is_some)) {
                return Err(failure.into());
            }
        }
        let has_previous = !stored.is_empty() || lives.values().any(Option::is_some);
        let fresh = self.renderer.generated(chart, name, target, &rendered, carries.is_some() && has_previous).await?;
        let all = [carries.unwrap_or_default(), &fresh].concat();
        let mut generated: Vec<_> =
            generated::locate(&rendered.manifests, &all).into_iter().map(|(_, entry)| entry).collect();
        generated.sort_by(|a, b| (&a.kind, a.position).cmp(&(&b.kind, b.position)));
        if carries.is_some() {
            rendered.manifests = self.carry_over(&rendered.manifests, &generated, stored, lives).await?;
            // Some charts render an object only while their lookup does not find it.
            for (path, digest) in &rendered.lookups {
                let Some(lookup) = Lookup::parse(path).filter(|own| own.name.is_some() && !digest.is_empty()) else {
                    continue;
                };
                for found in lookup.covered(self.cluster, stored).await? {
                    let is_missing = rendered.manifests.iter().all(|other| other.id != found.id);
                    if found.hook.is_none() && is_missing && !rendered.overlaid.contains(&found.id) {
                        rendered.manifests.push(found.clone());
                    }
                }
            }
        }
        Ok(Draft { target, rendered, generated })
    }

    async fn take_in(
        &self,
        start: &Start<'_>,
        defined: &DefinedKinds,
        lives: &mut Lives,
    ) -> Result<Release, RenderError> {
        let (digest, may_upgrade) = (&start.chart.release.digest, !self.creates_only(start.chart));
        let (target, mut hooks) =
            start.record.as_ref().map_or((Target::INSTALL, DueHooks::All), |record| record.decide(digest, may_upgrade));
        let known = start.record.as_ref().map_or(&[][..], |record| record.generated(digest));
        let mut draft = self.draft(start, defined, target, Some(known), lives).await?;
        let mut is_as_rendered = start.record.as_ref().is_none_or(|record| record.has_digest(digest));
        if start.record.is_none() && start.history.entries.is_empty() {
            match take_in::judge(&draft.rendered.manifests, lives, self.claimant.us.name) {
                Installed::No => {}
                Installed::Differently if may_upgrade => {
                    draft = self.draft(start, defined, Target::FIRST_UPGRADE, Some(&[]), lives).await?
                }
                installed => (hooks, is_as_rendered) = (DueHooks::None, installed == Installed::AsRendered),
            }
        }
        let version = start.history.entries.last().map_or(draft.target.version, |last| last.version + 1);
        let is_only_created = !is_as_rendered && hooks != DueHooks::All;
        let release = self.new_revision(start, defined, version, draft, hooks, lives).await?;
        // A release would say that the objects are as rendered, and no later run would upgrade them.
        Ok(if is_only_created { Release { work: Work::Leave, ..release } } else { release })
    }

    async fn new_revision(
        &self,
        start: &Start<'_>,
        defined: &DefinedKinds,
        version: u32,
        draft: Draft,
        hooks: DueHooks,
        lives: &mut Lives,
    ) -> Result<Release, RenderError> {
        let provenance = self.provenance(start, defined, &draft, lives).await?;
        let Rendered { mut release, manifests, originals, warnings, .. } = draft.rendered;
        documents::put(&mut release, &manifests, &originals);
        let now = json!(Timestamp::now().to_string());
        let first = start.history.last().map_or(&now, |last| &last.release["info"]["first_deployed"]);
        (release["info"]["first_deployed"], release["info"]["last_deployed"]) = (first.clone(), now.clone());
        release["version"] = version.into();
        // Compression makes no release larger, and base64 adds a third.
        if release.to_string().len() > LARGEST_RELEASE / 2 && revision::encode(&release).len() > LARGEST_RELEASE {
            let problem = Problem::new(format!("{} is too large for the Secret in which Helm keeps it", start.name));
            let remedy = "move the chart's CRDs or its largest objects into a source of their own";
            return Err(Error::input(problem.remedy(remedy).at(&start.chart.source)).into());
        }
        let work = Work::Store { release: release.into(), hooks };
        Ok(Release { provenance, manifests, warnings, succeeds_helm: true, ..self.unrendered(start, work) })
    }

    async fn provenance(
        &self,
        start: &Start<'_>,
        defined: &DefinedKinds,
        draft: &Draft,
        lives: &mut Lives,
    ) -> Result<Provenance, Failure> {
        let (Draft { target, rendered, generated }, revisions) = (draft, &start.history.revisions);
        let before = revisions.last().and_then(|last| last.entry.provenance.clone()).unwrap_or_default();
        let mut install_hooks =
            start.record.as_ref().map_or(before.install_hooks, |record| record.install_hooks.clone());
        if target.operation == Operation::Install {
            let hooks = lower::with_hooks(&rendered.manifests, Some(target.operation.event()))
                .into_iter()
                .filter(|own| own.hook.is_some());
            install_hooks = hooks.map(|hook| StoredId::of(&hook.id)).collect();
        }
        let now: HashSet<_> = rendered.manifests.iter().map(|manifest| &manifest.id).collect();
        let earlier =
            revisions.iter().flat_map(|revision| &revision.manifests).filter(|manifest| manifest.hook.is_none());
        let mut dropped: Vec<_> =
            earlier.map(|manifest| manifest.id.clone()).chain(before.dropped.iter().map(StoredId::id)).collect();
        dropped.retain(|id| !now.contains(id));
        dropped.sort();
        dropped.dedup();
        // A role that was printed for this input may not cover what the input has dropped.
        if objects::read(self.cluster, lives, Vec::from_iter(dropped.iter().map(|id| (id, None))), true).await.is_ok() {
            dropped.retain(|id| {
                lives.get(id).is_none_or(|live| live.as_ref().is_some_and(|live| start.name.has_stray(live)))
            });
        }
        Ok(Provenance {
            operation: target.operation,
            input: start.chart.release.digest.clone(),
            surroundings: self.surroundings(start.chart, defined).await?,
            overlays: start.chart.overlays_digest(self.renderer.charts),
            overlaid: rendered.overlaid.iter().map(StoredId::of).collect(),
            lookups: rendered.lookups.clone(),
            generated: generated.clone(),
            hidden_kinds: rendered.hidden_kinds.clone(),
            install_hooks,
            dropped: dropped.iter().map(StoredId::of).collect(),
            ..Provenance { set: before.set, ..Provenance::default() }
        })
    }

    /// A release with all that any later run could write or look up.
    async fn all_operations(&self, start: &Start<'_>, defined: &DefinedKinds) -> Result<Release, RenderError> {
        let mut release = Release { crds: start.crds.clone(), ..self.unrendered(start, Work::Leave) };
        let next = start.history.entries.last().map_or(2, |last| last.version + 1);
        let mut failures = Vec::new();
        for (operation, version) in [(Operation::Install, 1), (Operation::Upgrade, next)] {
            match self.renderer.render(start.chart, start.name, Target { operation, version }, defined).await {
                Ok(rendered) => {
                    release.manifests.splice(..0, rendered.manifests);
                    release.provenance.lookups.extend(rendered.lookups);
                    release
                        .provenance
                        .overlaid
                        .extend(rendered.overlaid.iter().chain(&start.overlaid_crds).map(StoredId::of));
                }
                Err(failed) => failures.push(failed),
            }
        }
        // A chart that is not installed yet may refuse to be rendered as an upgrade.
        if failures.len() == 2 { Err(failures.remove(0)) } else { Ok(release) }
    }
}
