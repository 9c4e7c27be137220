//! Renders all charts of an input, side by side, so that each sees the kinds that the others add.
//!
//! The first pass shows every chart the server's APIs and the CRDs of the plain sources. If the charts turn out to
//! bring CRDs that are not served yet, those that check for APIs are rendered again. On a cluster that has the CRDs,
//! one pass is therefore enough.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::{join_all, try_join, try_join_all};

use super::apis::Apis;
use super::generated;
use super::model::{Chart, ChartContent, Charts, Generated, Rendering};
use super::proxy::Lookups;
use super::record::ReleaseOperation;
use super::select;
use super::template::{Helm, HelmOutput};
use crate::client::{Failure, Resource};
use crate::cluster::Cluster;
use crate::error::{Error, Problem, listed};
use crate::id::GroupKind;
use crate::kinds::CRD;
use crate::manifest::{Definition, Input, Manifest};
use crate::run::Run;
use crate::source::{FrozenChart, stopped};

/// Real charts need two passes, or three. One that names its CRDs at random would never settle.
const MOST_PASSES: usize = 6;

/// A chart's objects, with what it takes to render them once more.
#[derive(Clone)]
pub(super) struct Rendered {
    pub render: HelmOutput,
    pub operation: ReleaseOperation,
    apis: Apis,
}

pub(super) struct Renderer<'a> {
    input: &'a Input,
    run: &'a Run,
    helm: Helm<'a>,
    served: Apis,
}

impl<'a> Renderer<'a> {
    /// With a cluster, this waits for the server.
    pub(super) async fn new(
        input: &'a Input,
        charts: &'a Arc<Charts>,
        run: &'a Run,
        cluster: Option<&'a Cluster>,
    ) -> Result<Self, Error> {
        run.masker().add(input.secret_values());
        let discover = async {
            let Some(cluster) = cluster else { return Ok(Apis::default()) };
            cluster.ready().await?;
            Apis::discover(cluster).await.map_err(Failure::into_error)
        };
        let (helm, served) = try_join(Helm::find(charts, run, cluster), discover).await?;
        Ok(Self { input, run, helm, served })
    }

    /// `operations` has an entry for each chart.
    pub(super) async fn render_all(&self, operations: &[ReleaseOperation]) -> Result<Vec<Rendered>, Error> {
        let charts = self.input.charts();
        let mut defined = DefinedKinds::default();
        defined.add(self.input.plain_manifests().map(AsRef::as_ref));
        let mut hidden = vec![BTreeSet::new(); charts.len()];
        let mut shown: Vec<Option<Apis>> = vec![None; charts.len()];
        let mut results: Vec<Option<Result<Rendered, Error>>> = vec![None; charts.len()];
        for _ in 0..MOST_PASSES {
            let mut renders = Vec::new();
            for (index, chart) in charts.iter().enumerate() {
                let apis = self.apis_with(&defined, &hidden[index]);
                let may_check_apis = chart.templates().is_some_and(|templates| templates.mentions.capabilities);
                if shown[index].as_ref().is_none_or(|before| may_check_apis && *before != apis) {
                    shown[index] = Some(apis.clone());
                    renders.push(async move { (index, self.render(chart, operations[index], apis).await) });
                }
            }
            // Of two charts that add a CRD only where it is missing, the earlier one is to keep it.
            for (index, result) in join_all(renders).await.into_iter().rev() {
                if let Ok(rendered) = &result {
                    defined.add(&rendered.render.manifests);
                }
                if !self.withdraws_a_crd(index, &results, &result) {
                    results[index] = Some(result);
                }
            }
            for ((chart, hidden), result) in charts.iter().zip(&mut hidden).zip(&results) {
                if let Some(Ok(rendered)) = result {
                    let kinds = rendered.render.manifests.iter().map(|manifest| &manifest.id.kind);
                    hidden.extend(kinds.filter(|kind| defined.comes_after(chart, kind, self.input)).cloned());
                }
            }
        }
        let mut all = gather(results.into_iter().flatten())?;
        for ((chart, hidden), rendered) in charts.iter().zip(&hidden).zip(&mut all) {
            rendered.render.warnings.extend(left_out_warning(chart, hidden, &rendered.render.manifests));
        }
        Ok(all)
    }

    fn apis_with(&self, defined: &DefinedKinds, hidden: &BTreeSet<GroupKind>) -> Apis {
        let mut apis = self.served.clone();
        for (resource, _) in &defined.0 {
            apis.add(resource);
        }
        hidden.iter().for_each(|kind| apis.remove(kind));
        apis
    }

    /// Whether a chart has dropped a CRD on being shown that CRD's kind, although nothing else brings it.
    fn withdraws_a_crd(
        &self,
        index: usize,
        results: &[Option<Result<Rendered, Error>>],
        next: &Result<Rendered, Error>,
    ) -> bool {
        let (Some(Ok(before)), Ok(next)) = (&results[index], next) else { return false };
        let mut remaining: Vec<&Manifest> = self.input.plain_manifests().map(AsRef::as_ref).collect();
        for (other, result) in results.iter().enumerate() {
            match result {
                _ if other == index => remaining.extend(&next.render.manifests),
                Some(Ok(rendered)) => remaining.extend(&rendered.render.manifests),
                _ => {}
            }
        }
        let mut crds = before.render.manifests.iter().filter(|manifest| manifest.id.is(CRD));
        crds.any(|crd| remaining.iter().all(|other| other.id != crd.id))
    }

    /// Renders one chart again, with the same APIs.
    pub(super) async fn render_as(
        &self,
        chart: &Chart,
        operation: ReleaseOperation,
        earlier: &Rendered,
    ) -> Result<Rendered, Error> {
        self.render(chart, operation, earlier.apis.clone()).await
    }

    async fn render(&self, chart: &Chart, operation: ReleaseOperation, apis: Apis) -> Result<Rendered, Error> {
        let render = match &chart.content {
            ChartContent::Templates(templates) => self.helm.render(chart, templates, operation, &apis).await?,
            ChartContent::Frozen { install, upgrade } => {
                let failure = chart.release.may_look_up.then(|| "this is a frozen copy".to_owned());
                HelmOutput {
                    manifests: frozen_for(operation, install, upgrade).manifests.clone(),
                    warnings: Vec::new(),
                    lookups: Lookups { failure, ..Lookups::default() },
                    ended: UNIX_EPOCH,
                }
            }
        };
        Ok(Rendered { render, operation, apis })
    }

    /// Renders the chart a second time, and compares. With `shows_the_time`, the second render falls into a later
    /// second than the first, so that a timestamp differs too.
    pub(super) async fn generated_fields(
        &self,
        chart: &Chart,
        first: &Rendered,
        shows_the_time: bool,
    ) -> Result<Vec<Generated>, Error> {
        if let ChartContent::Frozen { install, upgrade } = &chart.content {
            return Ok(frozen_for(first.operation, install, upgrade).generated.clone());
        }
        if shows_the_time {
            let ended = first.render.ended.duration_since(UNIX_EPOCH).unwrap_or_default();
            let next_second = UNIX_EPOCH + Duration::from_secs(ended.as_secs() + 1);
            let pause = next_second.duration_since(SystemTime::now()).unwrap_or_default();
            self.run.until_stopped(tokio::time::sleep(pause)).await.map_err(stopped)?;
        }
        let second = self.render_as(chart, first.operation, first).await?;
        Ok(generated::between(&first.render.manifests, &second.render.manifests))
    }

    /// What the charts were told in place of a cluster, unless the caller chose all of it.
    fn assumptions(&self, charts: &Charts) -> Option<Problem> {
        charts.list.iter().find_map(Chart::templates)?;
        let version = format!("Kubernetes {}", self.helm.default_kube_version);
        let apis = "Helm's own list of APIs, with the input's CRDs";
        let (assumed, flags) = match (&charts.kube_version, charts.api_versions.is_empty()) {
            (None, true) => (format!("{version} and {apis}"), "--kube-version and --api-versions"),
            (None, false) => (version, "--kube-version"),
            (Some(_), true) => (apis.to_owned(), "--api-versions"),
            (Some(_), false) => return None,
        };
        let problem = Problem::new(format!("without a cluster, charts are rendered for {assumed}"));
        Some(problem.remedy(format!("if your cluster differs, pass {flags}")))
    }
}

fn frozen_for<'a>(
    operation: ReleaseOperation,
    install: &'a Rendering,
    upgrade: &'a Option<Rendering>,
) -> &'a Rendering {
    match (operation, upgrade) {
        (ReleaseOperation::Upgrade, Some(upgrade)) => upgrade,
        _ => install,
    }
}

/// The kinds that the input's CRDs add, each with the stage of its CRD.
#[derive(Default)]
struct DefinedKinds(Vec<(Resource, usize)>);

impl DefinedKinds {
    fn add<'m>(&mut self, manifests: impl IntoIterator<Item = &'m Manifest>) {
        for manifest in manifests {
            let Some(definition) = Definition::of(manifest) else { continue };
            self.0.extend(
                definition.served().map(|version| (Resource::defined_by(&definition, version), manifest.stage)),
            );
        }
    }

    /// Whether the kind's CRD is only in stages that wait for the chart's, so that the chart cannot use it.
    fn comes_after(&self, chart: &Chart, kind: &GroupKind, input: &Input) -> bool {
        let stages: Vec<usize> =
            self.0.iter().filter(|(resource, _)| resource.kind == *kind).map(|&(_, stage)| stage).collect();
        if stages.is_empty() {
            return false;
        }
        let mut later = BTreeSet::new();
        for (index, stage) in input.stages.iter().enumerate() {
            if stage.needs.iter().any(|need| *need == chart.stage || later.contains(need)) {
                later.insert(index);
            }
        }
        stages.iter().all(|stage| later.contains(stage))
    }
}

/// An object that the chart has whatever it is shown is the plan's to refuse.
fn left_out_warning(chart: &Chart, hidden: &BTreeSet<GroupKind>, manifests: &[Manifest]) -> Option<Problem> {
    let left_out: Vec<_> = hidden.iter().filter(|&kind| manifests.iter().all(|kept| kept.id.kind != *kind)).collect();
    left_out.first()?;
    let cause = format!("{} leaves out its {}, since a later stage has the CRD", chart.source, listed(left_out));
    Some(Problem::new(cause).remedy("move the CRD to a stage before the chart's"))
}

/// Reports the problems of all charts together.
fn gather(results: impl Iterator<Item = Result<Rendered, Error>>) -> Result<Vec<Rendered>, Error> {
    let (mut all, mut problems) = (Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(rendered) => all.push(rendered),
            Err(Error::Input(found)) => problems.extend(found),
            Err(error) => return Err(error),
        }
    }
    Error::unless_empty(problems).map(|()| all)
}

/// The input with the objects and hooks of an install of each chart.
pub(crate) async fn render_offline(input: Input, run: &Run) -> Result<Input, Error> {
    let Some(charts) = &input.charts else { return Ok(input) };
    let renderer = Renderer::new(&input, charts, run, None).await?;
    let mut warnings = Vec::from_iter(renderer.assumptions(charts));
    let mut objects = Vec::new();
    for rendered in renderer.render_all(&vec![ReleaseOperation::Install; charts.list.len()]).await? {
        warnings.extend(rendered.render.warnings);
        objects.push(select::for_operation(&rendered.render.manifests, ReleaseOperation::Install));
    }
    let mut whole = select::assemble(&input, objects)?;
    whole.warnings.extend(warnings.into_iter().chain(charts.loader.final_warnings()));
    Ok(whole)
}

/// Each chart as an install and as an upgrade would have it, since the copy may be applied as either.
pub(crate) async fn render_for_freezing(input: &Input, run: &Run) -> Result<Vec<FrozenChart>, Error> {
    let Some(charts) = &input.charts else { return Ok(Vec::new()) };
    let renderer = &Renderer::new(input, charts, run, None).await?;
    let with_generated = async |chart: &Chart, rendered: Rendered| {
        let generated = renderer.generated_fields(chart, &rendered, true).await?;
        let mut manifests = rendered.render.manifests;
        select::keep_owner(input, &mut manifests);
        Ok::<_, Error>(Rendering { manifests, generated })
    };
    let freeze = async |chart: &Chart, installed: Rendered| {
        let upgraded = renderer.render_as(chart, ReleaseOperation::Upgrade, &installed).await;
        let install = with_generated(chart, installed).await?;
        let upgrade = match upgraded {
            Ok(upgraded) if generated::are_alike(&install, &upgraded.render.manifests) => None,
            Ok(upgraded) => Some(with_generated(chart, upgraded).await?),
            // Some charts refuse an upgrade when their lookups find nothing.
            Err(Error::Input(_)) if run.stop().is_none() => {
                let cause = "cannot be rendered as an upgrade without a cluster, so the copy upgrades with the objects of an install";
                run.warn(Problem::new(format!("{} {cause}", chart.source)));
                None
            }
            Err(error) => return Err(error),
        };
        Ok(FrozenChart { install, upgrade })
    };
    let installs = renderer.render_all(&vec![ReleaseOperation::Install; charts.list.len()]).await?;
    let mut freezes = Vec::new();
    for (chart, installed) in charts.list.iter().zip(installs) {
        freezes.push(freeze(chart, installed));
    }
    try_join_all(freezes).await
}
