//! Renders charts into manifests, so that each sees the kinds that the input's CRDs add.
//!
//! The first pass shows every chart the CRDs that are known by then. If the charts turn out to bring more, those that
//! check for APIs go again. Once their releases are stored, one pass is therefore enough.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::{BoxFuture, join_all};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::apis::{Apis, Served};
use super::lookups::Found;
use super::model::{Chart, ChartContent, Charts, Generated, Templates};
use super::revision::{Operation, ReleaseName};
use super::template::{HelmError, Invocation, Target};
use super::{documents, generated};
use crate::checksum::sha256;
use crate::client::{Failure, Resource};
use crate::error::{Error, Problem};
use crate::id::{GroupKind, ObjectId};
use crate::kinds::CRD;
use crate::manifest::{Batch, Definition, HookHandling, Input, Manifest, Overlays, Text, strings_in};
use crate::mask::Masker;
use crate::run::{Run, Stop};
use crate::source::file::ByteCount;
use crate::source::{SourceError, stopped};

/// Real charts need two passes, or three. One that names its CRDs at random would never settle.
const MOST_PASSES: usize = 6;

/// Helm keeps a processor busy, and takes 100 MB.
static SLOTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 8)));

/// What one render gave.
#[derive(Clone, Default)]
pub(super) struct Rendered {
    /// Helm's JSON.
    pub release: Value,
    /// With the hooks of all events, and without `crds/`.
    pub manifests: Vec<Manifest>,
    /// For `documents::put`.
    pub originals: HashMap<String, String>,
    /// The objects that the stage's overlays have patched or left out.
    pub overlaid: Vec<ObjectId>,
    pub lookups: Found,
    pub warnings: Vec<Problem>,
    /// The kinds that the chart would have used, and was not shown.
    pub hidden_kinds: Vec<String>,
    apis: Apis,
}

#[derive(Clone)]
pub(super) struct RenderError {
    pub error: Error,
    /// The chart may render once an earlier stage has put something into the cluster.
    pub may_need_more: bool,
}

impl From<Error> for RenderError {
    fn from(error: Error) -> Self {
        Self { error, may_need_more: false }
    }
}

impl From<Failure> for RenderError {
    fn from(failure: Failure) -> Self {
        failure.into_error().into()
    }
}

pub(super) struct Renderer<'a> {
    pub input: &'a Input,
    pub charts: &'a Arc<Charts>,
    pub run: &'a Run,
    /// None without a cluster.
    pub served: Option<Served<'a>>,
    /// The bytes of all renders.
    pub count: ByteCount,
}

impl Renderer<'_> {
    /// The server's APIs, with the kinds that the input adds.
    pub(super) async fn apis(&self, defined: &DefinedKinds) -> Result<Apis, Failure> {
        let mut apis = if let Some(served) = &self.served { served.apis().await?.clone() } else { Apis::default() };
        for (resource, _) in &defined.0 {
            apis.add(resource);
        }
        Ok(apis)
    }

    /// This is our post-renderer.
    fn apply_overlays(&self, rendered: &mut Rendered, name: &ReleaseName) -> Result<(), Error> {
        let mut problems = Vec::new();
        let overlays = Overlays::among(&self.charts.overlays, |manifest| manifest.placed_in(Some(&name.namespace)));
        let found = overlays.apply(&mut rendered.manifests, &mut problems);
        rendered.overlaid = found.into_iter().map(|(_, id)| id).collect();
        Error::unless_empty(problems)
    }

    /// The objects of the chart's `crds/`, and the names of the files that they are from. `known` spares asking Helm.
    pub(super) async fn crds(
        &self,
        chart: &Chart,
        name: &ReleaseName,
        known: Option<Vec<String>>,
    ) -> Result<(Rendered, Option<Vec<String>>), Error> {
        let (mut parsed, names) = match &chart.content {
            ChartContent::Frozen { crds, .. } => (Rendered { manifests: crds.clone(), ..Rendered::default() }, None),
            ChartContent::Templates(templates) if templates.crds.is_empty() => Default::default(),
            ChartContent::Templates(templates) => {
                let names = match known {
                    Some(names) => names,
                    None => templates.enabled_crds(self.run).await.map_err(|error| self.error(chart, error))?,
                };
                let texts = templates.crds.iter().filter(|text| names.iter().any(|name| **name == *text.name.file));
                (self.parse(chart, templates, texts.cloned().collect()).await?, Some(names))
            }
        };
        self.apply_overlays(&mut parsed, name)?;
        // Helm takes no object of `crds/` for a hook.
        parsed.manifests.iter_mut().for_each(|manifest| manifest.hook = None);
        parsed.warnings.drain(..).for_each(|warning| self.run.warn(warning));
        Ok((parsed, names))
    }

    /// A chart cannot use a kind whose CRD comes only in stages that wait for its own, so it is not shown one.
    pub(super) async fn render(
        &self,
        chart: &Chart,
        name: &ReleaseName,
        target: Target,
        defined: &DefinedKinds,
    ) -> Result<Rendered, RenderError> {
        let mut apis = if chart.templates().is_some() { self.apis(defined).await? } else { Apis::default() };
        let (later, mut hidden) = (defined.after(chart, self.input), BTreeSet::new());
        loop {
            let mut rendered = self.render_with(chart, name, target, apis.clone()).await?;
            let uses = |kind: &GroupKind| rendered.manifests.iter().any(|manifest| manifest.id.kind == *kind);
            let before = hidden.len();
            hidden.extend(later.iter().filter(|kind| chart.checks_apis() && uses(kind)));
            if hidden.len() == before {
                // An object that the chart has whatever it is shown is the plan's to refuse.
                let left_out = hidden.into_iter().filter(|kind| !uses(kind)).map(GroupKind::to_string).collect();
                rendered.hidden_kinds = left_out;
                self.count
                    .add(rendered.manifests.iter().map(|manifest| manifest.json().len()).sum())
                    .map_err(|problem| Error::input(problem.at(&chart.source)))?;
                self.run.masker().add(documents::secrets_in(&rendered.manifests));
                return Ok(rendered);
            }
            hidden.iter().for_each(|kind| apis.remove(kind));
        }
    }

    /// Renders the chart a second time, and compares. With `shows_the_time`, a timestamp differs too.
    pub(super) async fn generated(
        &self,
        chart: &Chart,
        name: &ReleaseName,
        target: Target,
        first: &Rendered,
        shows_the_time: bool,
    ) -> Result<Vec<Generated>, RenderError> {
        let mentions = match &chart.content {
            ChartContent::Templates(templates) if templates.mentions.varies => &templates.mentions,
            _ => return Ok(chart.frozen(target.operation).map(|frozen| frozen.generated.clone()).unwrap_or_default()),
        };
        if shows_the_time && mentions.time {
            let into_second = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
            let pause = Duration::from_secs(1) - Duration::from_nanos(into_second.into());
            self.run.until_stopped(tokio::time::sleep(pause)).await.map_err(stopped)?;
        }
        let second = self.render_with(chart, name, target, first.apis.clone()).await?;
        Ok(generated::between(&first.manifests, &second.manifests))
    }

    async fn render_with(
        &self,
        chart: &Chart,
        name: &ReleaseName,
        target: Target,
        apis: Apis,
    ) -> Result<Rendered, RenderError> {
        let mut rendered = match chart.templates() {
            Some(templates) => {
                let explain = || self.run.waiting(&chart.source.file, || format!("waiting for {}", chart.source));
                Run::explaining(self.run_helm(chart, templates, name, target, &apis), explain).await?
            }
            None => {
                let metadata =
                    json!({ "apiVersion": "v2", "name": chart.release.chart, "version": chart.release.version });
                let release =
                    json!({ "name": name.name, "namespace": name.namespace, "chart": { "metadata": metadata } });
                let manifests =
                    chart.frozen(target.operation).map(|frozen| frozen.manifests.clone()).unwrap_or_default();
                Rendered { release, manifests, ..Rendered::default() }
            }
        };
        self.apply_overlays(&mut rendered, name)?;
        if self.served.is_some() {
            documents::place(&mut rendered.manifests, &name.namespace);
        }
        Ok(Rendered { apis, ..rendered })
    }

    async fn run_helm(
        &self,
        chart: &Chart,
        templates: &Templates,
        name: &ReleaseName,
        target: Target,
        apis: &Apis,
    ) -> Result<Rendered, RenderError> {
        let slot = SLOTS.acquire().await;
        let helm = Invocation::new(templates, name, target, self.run, &self.count)
            .map_err(|problem| self.error(chart, problem.into()))?;
        let Charts { kube_version, api_versions, .. } = &**self.charts;
        let ended = match &self.served {
            Some(served) => helm.dry_run(served, apis).await,
            None => helm
                .template(apis, kube_version.as_deref(), api_versions)
                .await
                .map(|release| (release, Found::new()))
                .map_err(HelmError::from),
        };
        let (mut release, lookups) = match ended {
            Ok(ended) => ended,
            Err(HelmError { error, may_need_more, is_about_an_object }) => {
                // Our own checks name the template and the line.
                if is_about_an_object && let Ok(release) = helm.template(apis, None, &[]).await {
                    self.parse(chart, templates, documents::texts_of(&release)).await?;
                }
                return Err(RenderError {
                    error: self.error(chart, error),
                    may_need_more: may_need_more && self.run.stop().is_none(),
                });
            }
        };
        drop(slot);
        // They are of no use to a stored revision, and `crds/` alone may be more than a Secret holds.
        release.pointer_mut("/chart/files").map(Value::take);
        let parsed = self.parse(chart, templates, documents::texts_of(&release)).await?;
        Ok(Rendered { release, lookups, ..parsed })
    }

    /// The text of a packaged dependency is left alone, as that of a packaged chart is.
    async fn parse(&self, chart: &Chart, templates: &Templates, texts: Vec<Text>) -> Result<Rendered, Error> {
        let has_variables = |text: &Text| chart.has_variables && !templates.is_packaged(&text.name.file);
        let batch = |texts: &[Text]| Batch {
            name: chart.source.clone(),
            position: chart.batch,
            stage: chart.stage,
            is_rendered: true,
            has_variables: has_variables(&texts[0]),
            hooks: HookHandling::ByRelease,
            texts: texts.to_vec(),
        };
        let batches: Vec<_> = texts.chunk_by(|a, b| has_variables(a) == has_variables(b)).map(batch).collect();
        let charts = self.charts.clone();
        let parse = move || {
            let (mut problems, mut parsed) = (Vec::new(), Rendered::default());
            parsed.manifests = charts.loader.parse_batches(&batches, &mut problems, &mut parsed.warnings);
            if charts.loader.digest().is_none() {
                parsed.originals = documents::originals(&texts, &parsed.manifests);
            }
            Error::unless_empty(problems).map(|()| parsed)
        };
        let parsed = self.run.blocking(parse).await.map_err(stopped)??;
        // A placeholder in the values is the user's, whatever becomes of those in the chart's own text.
        let given = BTreeSet::from_iter(strings_in(&templates.values));
        for value in documents::secrets_in(&parsed.manifests).iter().filter(|value| given.contains(*value)) {
            self.charts.loader.variables.note_secret_value(value, &chart.source);
        }
        Ok(parsed)
    }

    /// Helm may quote any of the values, and we cannot tell which of them are secret.
    fn error(&self, chart: &Chart, error: SourceError) -> Error {
        if self.run.stop() == Some(Stop::Cancelled) {
            return Error::Interrupted;
        }
        let values = Masker::default();
        values.add(chart.templates().into_iter().flat_map(|templates| strings_in(&templates.values)));
        let variables = self.charts.loader.variables.values();
        let mask = |message: &str| self.run.masker().mask_with(&values.mask_with(message, &[]), &variables);
        Error::input(error.into_problem(mask).at(&chart.source))
    }
}

impl Chart {
    pub(super) fn checks_apis(&self) -> bool {
        self.templates().is_some_and(|templates| templates.mentions.api_versions)
    }

    /// For [`Provenance::overlays`](super::revision::Provenance). A frozen copy holds the result of overrides and
    /// patches, which the digest of its chart and values does not show.
    pub(super) fn overlays_digest(&self, charts: &Charts) -> String {
        let own = charts.overlays.iter().filter(|own| own.stage == self.stage);
        let mut all: Vec<_> = own.map(|overlay| overlay.body()).collect();
        for frozen in
            [Operation::Install, Operation::Upgrade].into_iter().filter_map(|operation| self.frozen(operation))
        {
            // Each copy of one input has other generated values.
            all.extend(generated::without(&frozen.manifests, &frozen.generated));
        }
        if all.is_empty() { String::new() } else { sha256(json!(all).to_string().as_bytes()) }
    }

    fn frozen(&self, operation: Operation) -> Option<&super::Rendering> {
        let ChartContent::Frozen { install, upgrade, .. } = &self.content else { return None };
        Some(upgrade.as_ref().filter(|_| operation == Operation::Upgrade).unwrap_or(install))
    }
}

/// The kinds that the input's CRDs add, each with the stage of its CRD.
#[derive(Clone, Default)]
pub(super) struct DefinedKinds(Vec<(Resource, usize)>);

impl DefinedKinds {
    /// Returns whether any is new. `stage` is for manifests that do not have their own.
    pub(super) fn add<'m>(&mut self, manifests: impl IntoIterator<Item = &'m Manifest>, stage: Option<usize>) -> bool {
        let before = self.0.len();
        for manifest in manifests {
            let (Some(definition), stage) = (Definition::of(manifest), stage.unwrap_or(manifest.stage)) else {
                continue;
            };
            for new in definition.served().map(|version| Resource::defined_by(&definition, version)) {
                if !self.0.iter().any(|(old, own)| (&old.kind, &old.version, *own) == (&new.kind, &new.version, stage))
                {
                    self.0.push((new, stage));
                }
            }
        }
        self.0.len() > before
    }

    /// The kinds whose CRDs are only in stages that wait for the chart's.
    pub(super) fn after(&self, chart: &Chart, input: &Input) -> BTreeSet<GroupKind> {
        let mut later = BTreeSet::new();
        for (index, stage) in input.stages.iter().enumerate() {
            if stage.needs.iter().any(|need| *need == chart.stage || later.contains(need)) {
                later.insert(index);
            }
        }
        let kinds = |is_later| -> BTreeSet<_> {
            self.0
                .iter()
                .filter(|(_, stage)| later.contains(stage) == is_later)
                .map(|(resource, _)| resource.kind.clone())
                .collect()
        };
        &kinds(true) - &kinds(false)
    }
}

/// Does `work` for each of these charts, and again for those that check for APIs while their results add kinds.
/// `work` gets the chart's position in `charts`, and its earlier result.
pub(super) async fn in_passes<'a, T: AsRef<[Manifest]> + Clone>(
    charts: &[&Chart],
    defined: &mut DefinedKinds,
    work: impl Fn(usize, DefinedKinds, Option<T>) -> BoxFuture<'a, Result<T, RenderError>>,
) -> Vec<Result<T, RenderError>> {
    let first: Vec<_> = (0..charts.len()).map(|index| work(index, defined.clone(), None)).collect();
    let mut results = join_all(first).await;
    for _ in 1..MOST_PASSES {
        let mut has_grown = false;
        for (chart, result) in charts.iter().zip(&results) {
            has_grown |= result.as_ref().is_ok_and(|own| defined.add(own.as_ref(), Some(chart.stage)));
        }
        if !has_grown {
            break;
        }
        let may_change = |&index: &usize| {
            charts[index].checks_apis() || results[index].as_ref().is_err_and(|error| error.may_need_more)
        };
        let again: Vec<_> = (0..charts.len()).filter(may_change).collect();
        let works: Vec<_> =
            again.iter().map(|&index| work(index, defined.clone(), results[index].clone().ok())).collect();
        // A chart may drop a CRD on being shown its kind. Of two such charts, the earlier one is to keep it.
        for (index, next) in again.into_iter().zip(join_all(works).await).rev() {
            let before = std::mem::replace(&mut results[index], next);
            let has = |crd: &Manifest| {
                results.iter().flatten().any(|own| own.as_ref().iter().any(|other| other.id == crd.id))
            };
            let has_lost_one = |before: &T| before.as_ref().iter().any(|own| own.id.is(CRD) && !has(own));
            if results[index].is_ok() && before.as_ref().is_ok_and(has_lost_one) {
                results[index] = before;
            }
        }
    }
    results
}

/// Reports the problems of all charts together.
pub(super) fn gather<T>(results: impl IntoIterator<Item = Result<T, Error>>) -> Result<Vec<T>, Error> {
    let (mut all, mut problems) = (Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(own) => all.push(own),
            Err(Error::Input(found)) => problems.extend(found),
            Err(error) => return Err(error),
        }
    }
    Error::unless_empty(problems).map(|()| all)
}
