//! One run of `helm template`, from a chart to its manifests.
//!
//! With a cluster, Helm renders as a dry run against the `proxy`. Only then does it take the server's list of APIs in
//! place of its own, which has versions that were removed long ago, and only then does `lookup` work. Without a
//! cluster, or where that cannot be done, Helm gets the version and the APIs as flags.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::process::Command;
use tokio::sync::Semaphore;

use super::apis::Apis;
use super::helm::{self, HelmDirectory};
use super::model::{Chart, Charts, Package, Templates};
use super::proxy::{Lookups, Proxy};
use super::record::ReleaseOperation;
use crate::client::Resource;
use crate::cluster::Cluster;
use crate::error::{Error, Problem, Source};
use crate::id::{GroupKind, split_api_version};
use crate::json::{Json, encode};
use crate::kinds::CRD;
use crate::manifest::{Batch, HookHandling, Manifest, Text, strings_in};
use crate::mask::Masker;
use crate::run::{Run, Stop};
use crate::source::{SourceError, stopped};

/// What `helm template` prints before each document, followed by the template's name.
const TEMPLATE_MARK: &str = "\n---\n# Source: ";
/// The first release with `--take-ownership`, without which a dry run refuses objects that exist.
const FIRST_WITH_DRY_RUN: (u32, u32) = (3, 17);
/// How Helm starts the errors that come after rendering, when it checks the objects. Those checks are ours to make.
const AFTER_RENDERING: [&str; 2] = ["unable to build kubernetes objects", "nable to continue with install"];

/// What one run of Helm gave.
#[derive(Clone)]
pub(super) struct HelmOutput {
    pub manifests: Vec<Manifest>,
    pub warnings: Vec<Problem>,
    pub lookups: Lookups,
    pub ended: SystemTime,
}

pub(super) struct Helm<'a> {
    charts: &'a Arc<Charts>,
    run: &'a Run,
    cluster: Option<&'a Cluster>,
    /// Major and minor; zero if Helm does not say.
    version: (u32, u32),
    /// The version of Kubernetes that Helm assumes by itself.
    pub default_kube_version: String,
    /// Helm keeps a processor busy, and takes 100 MB.
    slots: Semaphore,
}

impl<'a> Helm<'a> {
    /// Runs Helm to ask for its version, if any chart needs it.
    pub(super) async fn find(
        charts: &'a Arc<Charts>,
        run: &'a Run,
        cluster: Option<&'a Cluster>,
    ) -> Result<Self, Error> {
        let slots = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 8));
        let mut helm = Self { charts, run, cluster, version: (0, 0), default_kube_version: String::new(), slots };
        let Some(chart) = charts.list.iter().find(|chart| chart.templates().is_some()) else { return Ok(helm) };
        let question = "list .Capabilities.HelmVersion.Version .Capabilities.KubeVersion.Version";
        let answer = helm::evaluate(question, None, run).await.map_err(|error| helm.error(chart, error))?;
        let answer = answer.unwrap_or_default();
        let mut numbers = answer[0].text().trim_start_matches('v').split('.').map(|part| part.parse().unwrap_or(0));
        helm.version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        helm.default_kube_version = answer[1].text().to_owned();
        Ok(helm)
    }

    pub(super) async fn render(
        &self,
        chart: &Chart,
        templates: &Templates,
        operation: ReleaseOperation,
        apis: &Apis,
    ) -> Result<HelmOutput, Error> {
        let _slot = self.slots.acquire().await;
        let explain = || self.run.waiting(&chart.source.file, || format!("waiting for {}", chart.source));
        let rendered = Run::explaining(self.run_helm(chart, templates, operation, apis), explain).await;
        let (output, lookups) = rendered.map_err(|error| self.error(chart, error))?;
        let ended = SystemTime::now();
        let batch = Batch {
            name: chart.source.clone(),
            position: chart.batch,
            stage: chart.stage,
            is_rendered: true,
            has_variables: chart.has_variables,
            hooks: HookHandling::ByRelease,
            texts: split_templates(&Text::decode(chart.source.clone(), &output).map_err(Error::input)?),
        };
        let charts = self.charts.clone();
        let parse = move || {
            let (mut problems, mut warnings) = (Vec::new(), Vec::new());
            let mut manifests = charts.loader.parse_batch(&batch, &mut problems, &mut warnings);
            for crd in manifests.iter_mut().filter(|manifest| manifest.id.is(CRD)) {
                crd.is_from_crds_directory = is_in_crds_directory(&crd.source.file);
            }
            Error::unless_empty(problems).map(|()| HelmOutput { manifests, warnings, lookups, ended })
        };
        self.run.blocking(parse).await.map_err(stopped)?
    }

    async fn run_helm(
        &self,
        chart: &Chart,
        templates: &Templates,
        operation: ReleaseOperation,
        apis: &Apis,
    ) -> Result<(Vec<u8>, Lookups), SourceError> {
        let directory = HelmDirectory::new()?;
        let location = match &templates.package {
            Package::Directory(path) => path.clone(),
            Package::Archive(bytes) => directory.write("chart.tgz", bytes)?,
        };
        let invocation = HelmInvocation { helm: self, chart, templates, operation, directory, location };
        let obstacle = match self.cluster {
            None => "the chart is rendered without a cluster".to_owned(),
            Some(_) if self.version < FIRST_WITH_DRY_RUN => "that needs Helm 3.17 or later".to_owned(),
            Some(cluster) => match invocation.render_as_dry_run(cluster, apis).await? {
                Ok(rendered) => return Ok(rendered),
                Err(obstacle) => obstacle,
            },
        };
        let failure = chart.release.may_look_up.then_some(obstacle);
        Ok((invocation.render_client_only(apis).await?, Lookups { failure, ..Lookups::default() }))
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

/// All that the attempts at one render share.
struct HelmInvocation<'a> {
    helm: &'a Helm<'a>,
    chart: &'a Chart,
    templates: &'a Templates,
    operation: ReleaseOperation,
    directory: HelmDirectory,
    location: PathBuf,
}

impl HelmInvocation<'_> {
    /// The inner error says why this chart cannot be rendered in a dry run.
    async fn render_as_dry_run(
        &self,
        cluster: &Cluster,
        shown: &Apis,
    ) -> Result<Result<(Vec<u8>, Lookups), String>, SourceError> {
        let no_proxy = |error| Ok(Err(format!("Helm cannot be served on loopback: {error}")));
        let mut apis = shown.clone();
        loop {
            let listening = Proxy::listen(cluster, &apis, self.chart.release.may_look_up).await;
            let (kubeconfig, proxy) = match listening.and_then(|proxy| Ok((proxy.kubeconfig()?, proxy))) {
                Ok(listening) => listening,
                Err(error) => return no_proxy(error),
            };
            let error = tokio::select! {
                ended = self.run_with_common_args(self.dry_run_command(&kubeconfig)?) => match ended {
                    Ok(output) if apis != *shown && self.has_lost_a_crd(&output, shown).await => {
                        return Ok(Err("Helm refuses a dry run of a CRD together with its objects".to_owned()));
                    }
                    Ok(output) => return Ok(Ok((output, proxy.into_lookups()))),
                    Err(error) => error,
                },
                error = proxy.serve() => return no_proxy(error),
            };
            if !AFTER_RENDERING.iter().any(|start| error.stderr.contains(start)) {
                return Err(error);
            }
            // Helm refuses a kind that discovery lacks, but an operator of an earlier stage may yet install it.
            let added = unknown_kinds(&error.stderr).filter(|resource| apis.add(resource)).count();
            if added == 0 {
                return Ok(Err("Helm refuses one of the chart's objects in a dry run".to_owned()));
            }
        }
    }

    /// A chart may add a CRD only where its kind is missing, and so drop it once Helm is told that the kind exists.
    async fn has_lost_a_crd(&self, output: &[u8], shown: &Apis) -> bool {
        let count = |output: &[u8]| String::from_utf8_lossy(output).matches(CRD.1).count();
        self.templates.mentions.capabilities
            && self.render_client_only(shown).await.is_ok_and(|other| count(&other) > count(output))
    }

    fn dry_run_command(&self, kubeconfig: &str) -> Result<Command, Problem> {
        let mut command = self.directory.helm("template");
        command.args(["--dry-run=server", "--take-ownership", "--disable-openapi-validation"]);
        // Helm 3 uses the server's APIs only with this flag, and Helm 4 refuses it beside the first.
        if self.helm.version.0 == 3 {
            command.arg("--validate");
        }
        // These would lead Helm past the proxy, to another cluster or as another user.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HELM_KUBE")) {
            command.env_remove(name);
        }
        command.env("KUBECONFIG", self.directory.write("kubeconfig", kubeconfig)?);
        command.env("KUBECACHEDIR", self.directory.path("cache"));
        command.envs([("HELM_DRIVER", "secret"), ("HELM_QPS", "10000"), ("HELM_BURST_LIMIT", "10000")]);
        Ok(command)
    }

    async fn render_client_only(&self, apis: &Apis) -> Result<Vec<u8>, SourceError> {
        let (charts, mut names) = (self.helm.charts, apis.names());
        if self.helm.cluster.is_none() {
            names.extend(charts.api_versions.iter().cloned());
        }
        let version = apis.git_version().or(charts.kube_version.as_deref());
        let mut command = self.directory.helm("template");
        command.args(version.map(|version| format!("--kube-version={version}")));
        command.args(names.iter().map(|name| format!("--api-versions={name}")));
        self.run_with_common_args(command).await
    }

    /// Adds the arguments that both ways of rendering share, and runs Helm.
    async fn run_with_common_args(&self, mut command: Command) -> Result<Vec<u8>, SourceError> {
        let release = &self.chart.release;
        let namespace = release.namespace.as_deref().or(self.helm.cluster.map(Cluster::namespace));
        command.args(["--skip-tests", "--values=-"]).args(namespace.map(|name| format!("--namespace={name}")));
        command.args(&self.templates.helm_flags);
        if self.operation == ReleaseOperation::Upgrade {
            command.arg("--is-upgrade");
        }
        command.args(["--", &release.name]).arg(&self.location);
        // Helm 4 silently drops a last line that has no line break and is a multiple of 4,096 bytes long.
        let values = format!("{}\n", encode(&self.templates.values));
        let output = helm::template(&mut command, values.as_bytes(), self.helm.run).await?;
        if !output.is_complete {
            return Err(Problem::new("helm left a process that holds its output, which may be incomplete").into());
        }
        Ok(output.bytes)
    }
}

/// From each `no matches for kind "K" in version "G/V"`. Helm only checks that the kind exists, so any plural will do.
fn unknown_kinds(message: &str) -> impl Iterator<Item = Resource> {
    message.split("no matches for kind \"").skip(1).filter_map(|rest| {
        let (kind, rest) = rest.split_once("\" in version \"")?;
        let (group, version) = split_api_version(rest.split_once('"')?.0);
        Some(Resource::new(GroupKind::new(group, kind), version, &format!("{}s", kind.to_lowercase())))
    })
}

/// Cuts Helm's output into one text for each document, named after its template.
fn split_templates(rendered: &Text) -> Vec<Text> {
    let content = format!("\n{}", rendered.content);
    // What comes before the first mark is a notice of Helm's.
    let mut sections = content.split(TEMPLATE_MARK).skip(1).peekable();
    let mut texts = Vec::new();
    while let Some(section) = sections.next() {
        let (template, document) = section.split_once('\n').unwrap_or((section, ""));
        // The mark took the document's last line break, which a block scalar may keep.
        let line_break = if sections.peek().is_none() { "" } else { "\n" };
        texts.push(Text::new(Source::file(template), format!("{document}{line_break}")));
    }
    texts
}

/// For `CHART/crds/...` and `CHART/charts/DEPENDENCY/crds/...`. A chart may itself be named `crds`.
fn is_in_crds_directory(template: &str) -> bool {
    template.split('/').skip(1).step_by(2).find(|&directory| directory != "charts") == Some("crds")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helms_output_is_named_by_template_without_its_notices() {
        let output = "Pulled: registry.test/web:1\nDigest: sha256:00\n---\n# Source: web/a.yaml\na: |+\n  1\n\n\
            ---\n# Source: web/b.yaml\nb: 2\n";
        let texts = split_templates(&Text::new(Source::file("chart"), output.to_owned()));
        let found: Vec<_> = texts.iter().map(|text| (&*text.name.file, text.content.as_str())).collect();
        assert_eq!(found, [("web/a.yaml", "a: |+\n  1\n\n"), ("web/b.yaml", "b: 2\n")]);
    }

    #[test]
    fn a_crds_directory_is_told_from_a_chart_or_a_template_of_that_name() {
        assert!(["web/crds/a.yaml", "web/charts/crds/crds/a.yaml"].into_iter().all(is_in_crds_directory));
        let others = ["crds/templates/a.yaml", "web/templates/crds/a.yaml", "web/charts/crds/templates/a.yaml"];
        assert!(!others.into_iter().any(is_in_crds_directory));
    }
}
