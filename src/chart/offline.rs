//! Renders charts without a cluster: for `render` and `plan`, and for a frozen copy.

use std::collections::HashMap;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};

use super::generated::{self, Previous};
use super::lower::{self, ChartObjects};
use super::model::{Chart, Charts, Rendering};
use super::render::{DefinedKinds, Rendered, Renderer, gather, in_passes};
use super::template::Target;
use crate::error::{Error, Problem};
use crate::json::Json;
use crate::manifest::{HookEvent, Input, Manifest};
use crate::run::Run;
use crate::source::FrozenChart;

/// Shows in a frozen chart's objects whether they depend on a namespace that is not known yet.
const UNKNOWN_NAMESPACE: &str = "namespace-not-known";

impl AsRef<[Manifest]> for Rendered {
    fn as_ref(&self) -> &[Manifest] {
        &self.manifests
    }
}

/// Each chart's `crds/`, and its render as an install.
async fn installs(
    renderer: &Renderer<'_>,
    namespace: &str,
    defined: &mut DefinedKinds,
) -> Result<Vec<(Vec<Manifest>, Rendered)>, Error> {
    renderer.run.masker().add(renderer.input.secret_values());
    let charts = Vec::from_iter(&renderer.charts.list);
    let crds = async |chart: &&Chart| Ok(renderer.crds(chart, &chart.release_name(namespace), None).await?.0);
    let crds = gather(join_all(Vec::from_iter(charts.iter().map(crds))).await)?;
    defined.add(
        renderer.input.plain_manifests().map(AsRef::as_ref).chain(crds.iter().flat_map(|own| &own.manifests)),
        None,
    );
    let render = |index: usize, defined, _| {
        let chart = charts[index];
        async move { renderer.render(chart, &chart.release_name(namespace), Target::INSTALL, &defined).await }.boxed()
    };
    let renders = in_passes(&charts, defined, render).await;
    let renders = gather(renders.into_iter().map(|result| result.map_err(|failed| failed.error)))?;
    let with_crds = |(crds, mut rendered): (Rendered, Rendered)| {
        rendered.overlaid.extend(crds.overlaid);
        (crds.manifests, rendered)
    };
    Ok(crds.into_iter().zip(renders).map(with_crds).collect())
}

fn used_overlays(charts: &Charts, chart: &Chart, namespace: &str, rendered: &Rendered) -> Vec<usize> {
    lower::used_overlays(charts, chart.stage, &chart.release_name(namespace).namespace, |id| {
        rendered.overlaid.contains(id)
    })
}

/// The input with the objects and hooks of an install of each chart.
pub(crate) async fn render_offline(input: Input, run: &Run) -> Result<Input, Error> {
    let Some(charts) = &input.charts else { return Ok(input) };
    let renderer = Renderer { input: &input, charts, run, served: None, count: Default::default() };
    let (mut warnings, mut objects) = (Vec::from_iter(assumptions(charts)), Vec::new());
    for (chart, (crds, rendered)) in
        charts.list.iter().zip(installs(&renderer, "default", &mut Default::default()).await?)
    {
        let overlays = used_overlays(charts, chart, "default", &rendered);
        warnings
            .extend(rendered.warnings.into_iter().chain(lower::hidden_kinds_warning(chart, &rendered.hidden_kinds)));
        objects.push(ChartObjects {
            crds,
            others: lower::with_hooks(&rendered.manifests, Some(HookEvent::Install)),
            overlays,
        });
    }
    let mut whole = lower::assemble(&input, objects, &mut warnings)?;
    whole.warnings.extend(warnings.into_iter().chain(charts.loader.final_warnings(false)));
    Ok(whole)
}

/// What the charts were told in place of a cluster, unless the caller chose all of it.
fn assumptions(charts: &Charts) -> Option<Problem> {
    charts.list.iter().find_map(Chart::templates)?;
    let (version, apis) = ("Helm's own version of Kubernetes", "Helm's own list of APIs, with the input's CRDs");
    let (assumed, flags) = match (&charts.kube_version, charts.api_versions.is_empty()) {
        (None, true) => (format!("{version} and {apis}"), "--kube-version and --api-versions"),
        (None, false) => (version.to_owned(), "--kube-version"),
        (Some(_), true) => (apis.to_owned(), "--api-versions"),
        (Some(_), false) => return None,
    };
    let problem = Problem::new(format!("without a cluster, charts are rendered for {assumed}"));
    Some(problem.remedy(format!("if your cluster differs, pass {flags}")))
}

/// Each chart as an install and as an upgrade would have it, since the copy may be applied as either.
pub(crate) async fn render_for_freezing(input: &Input, run: &Run) -> Result<Vec<FrozenChart>, Error> {
    let Some(charts) = &input.charts else { return Ok(Vec::new()) };
    let renderer = Renderer { input, charts, run, served: None, count: Default::default() };
    let mut defined = DefinedKinds::default();
    let installs = installs(&renderer, UNKNOWN_NAMESPACE, &mut defined).await?;
    let freezes = charts
        .list
        .iter()
        .zip(installs)
        .map(|(chart, (crds, install))| freeze(&renderer, chart, &defined, crds, install));
    try_join_all(freezes.collect::<Vec<_>>()).await
}

async fn freeze(
    renderer: &Renderer<'_>,
    chart: &Chart,
    defined: &DefinedKinds,
    crds: Vec<Manifest>,
    installed: Rendered,
) -> Result<FrozenChart, Error> {
    let (name, run) = (chart.release_name(UNKNOWN_NAMESPACE), renderer.run);
    let mut overlays = used_overlays(renderer.charts, chart, UNKNOWN_NAMESPACE, &installed);
    let with_generated = async |target, rendered: Rendered| {
        let has_namespace = |manifest: &Manifest| {
            manifest.json().contains(UNKNOWN_NAMESPACE)
                || manifest.body()["data"]
                    .entries()
                    .filter_map(|(_, value)| crate::manifest::decode_base64(value.text()))
                    .any(|value| String::from_utf8_lossy(&value).contains(UNKNOWN_NAMESPACE))
        };
        if rendered.manifests.iter().any(has_namespace) {
            let problem =
                Problem::new("its objects hold the release's namespace, which a frozen copy cannot learn later");
            return Err(Error::input(problem.remedy("pass -n, or give the stage a 'namespace'").at(&chart.source)));
        }
        let generated =
            renderer.generated(chart, &name, target, &rendered, true).await.map_err(|failed| failed.error)?;
        let mut manifests = rendered.manifests;
        lower::keep_owner(renderer.input, &mut manifests);
        Ok(Rendering { manifests, generated })
    };
    let install = with_generated(Target::INSTALL, installed).await?;
    let target = Target::FIRST_UPGRADE;
    let upgrade = match renderer.render(chart, &name, target, defined).await.map_err(|failed| failed.error) {
        Ok(upgraded) => {
            overlays.extend(used_overlays(renderer.charts, chart, UNKNOWN_NAMESPACE, &upgraded));
            let previous = Previous { stored: &install.manifests, live: &HashMap::new(), manager: "" };
            let mut carried = generated::carry_over(&upgraded.manifests, &install.generated, previous);
            lower::keep_owner(renderer.input, &mut carried);
            if generated::are_equal(&carried, &install.manifests) {
                None
            } else {
                Some(with_generated(target, upgraded).await?)
            }
        }
        // Some charts refuse an upgrade when their lookups find nothing.
        Err(Error::Input(_)) if run.stop().is_none() => {
            let cause = "cannot be rendered as an upgrade without a cluster, so the copy upgrades with the objects of an install";
            run.warn(Problem::new(format!("{} {cause}", chart.source)));
            None
        }
        Err(error) => return Err(error),
    };
    if !install.generated.is_empty() {
        let fields = install.generated.iter().map(|own| format!("{}/{} {}", own.kind, own.name, own.fields.join(" ")));
        let cause = format!("the copy of {} holds generated values: {}", chart.source, crate::error::listed(fields));
        run.warn(
            Problem::new(cause).remedy("every cluster that it installs gets the same ones, so render a copy for each"),
        );
    }
    Ok(FrozenChart { crds, install, upgrade, overlays })
}
