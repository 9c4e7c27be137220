//! One run of Helm, from a chart to the JSON of a release.
//!
//! With a cluster, that is a dry run of `helm upgrade --install` against the `proxy`. Only then does Helm count
//! revisions, take the server's list of APIs in place of its own, and do lookups. Without a cluster it is
//! `helm template`, with the version and the APIs as flags.

use std::path::PathBuf;

use serde_json::{Value, json};
use tokio::process::Command;

use super::apis::{Apis, Served};
use super::documents;
use super::helm::{self, HelmDirectory};
use super::lookups::Found;
use super::model::{Package, Templates};
use super::proxy::Proxy;
use super::revision::{self, Operation, ReleaseName, Status};
use crate::client::Resource;
use crate::error::Problem;
use crate::id::{GroupKind, split_api_version};
use crate::json::{Json, encode};
use crate::kinds::CRD;
use crate::run::Run;
use crate::source::SourceError;
use crate::source::file::ByteCount;

/// How Helm starts the errors that come after rendering, when it checks the objects.
const AFTER_RENDERING: [&str; 3] =
    ["unable to build kubernetes objects", "nable to continue with ", "resource mapping not found"];

/// The revision that a chart is rendered as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Target {
    pub operation: Operation,
    /// An install sees 1 whatever this is, as it does under Helm.
    pub version: u32,
}

impl Target {
    pub(super) const INSTALL: Self = Self { operation: Operation::Install, version: 1 };
    pub(super) const FIRST_UPGRADE: Self = Self { operation: Operation::Upgrade, version: 2 };
}

pub(super) struct HelmError {
    pub error: SourceError,
    /// The chart may render once an earlier stage has put something into the cluster.
    pub may_need_more: bool,
    /// Helm has rendered the chart, and refuses one of its objects.
    pub is_about_an_object: bool,
}

impl<E: Into<SourceError>> From<E> for HelmError {
    fn from(error: E) -> Self {
        Self { error: error.into(), may_need_more: false, is_about_an_object: false }
    }
}

pub(super) struct Invocation<'a> {
    templates: &'a Templates,
    name: &'a ReleaseName,
    target: Target,
    run: &'a Run,
    count: &'a ByteCount,
    directory: HelmDirectory,
    location: PathBuf,
}

impl<'a> Invocation<'a> {
    pub(super) fn new(
        templates: &'a Templates,
        name: &'a ReleaseName,
        target: Target,
        run: &'a Run,
        count: &'a ByteCount,
    ) -> Result<Self, Problem> {
        let directory = HelmDirectory::new()?;
        let location = match &templates.package {
            Package::Directory(path) => path.clone(),
            Package::Archive(bytes) => directory.write("chart.tgz", bytes)?,
        };
        Ok(Self { templates, name, target, run, count, directory, location })
    }

    /// Also returns what the chart's lookups found.
    pub(super) async fn dry_run(&self, served: &Served<'_>, shown: &Apis) -> Result<(Value, Found), HelmError> {
        let no_proxy = |error| Problem::new(format!("Helm cannot be served on loopback: {error}"));
        let previous = json!({
            "name": self.name.name, "namespace": self.name.namespace, "version": self.target.version - 1, "info": {},
            "chart": { "metadata": { "name": "previous", "version": "0" } },
        });
        let is_upgrade = self.target.operation == Operation::Upgrade;
        let history =
            Vec::from_iter(is_upgrade.then(|| revision::secret(self.name, &previous, Status::Deployed, None)));
        let (mut apis, mut has_added_kinds) = (shown.clone(), false);
        loop {
            let proxy =
                Proxy::listen(served, &apis, &history, self.templates.mentions.lookup).await.map_err(no_proxy)?;
            let ended = tokio::select! {
                ended = self.output(self.upgrade_command(&proxy.kubeconfig().map_err(no_proxy)?)?) => ended,
                error = proxy.serve() => return Err(no_proxy(error).into()),
            };
            let asked = proxy.asked();
            let error = match (asked.failure, ended) {
                (Some(failure), _) => {
                    let problem = Problem::new(format!("one of its lookups fails: {}", failure.message));
                    let remedy = "if the read is denied, print the account's roles again with 'bootapply rbac'";
                    return Err(HelmError { may_need_more: true, ..problem.remedy(remedy).into() });
                }
                (None, Ok(output)) => {
                    // Helm may print a notice first.
                    let json = output.lines().find_map(|line| serde_json::from_str(line).ok().filter(Value::is_object));
                    let mut release = json.ok_or_else(|| Problem::new("Helm did not print the release as JSON"))?;
                    if has_added_kinds && self.templates.mentions.api_versions {
                        self.restore_crds(&mut release, shown).await;
                    }
                    return Ok((release, asked.found));
                }
                (None, Err(error)) if error.stderr.contains("unknown flag") => {
                    return Err(
                        SourceError { problem: error.problem.remedy("install Helm 3.17 or later"), ..error }.into()
                    );
                }
                (None, Err(error)) => error,
            };
            // Helm refuses a kind that discovery lacks, but an operator of an earlier stage may yet install it.
            if unknown_kinds(&error.stderr).filter(|resource| apis.add(resource)).count() == 0 {
                let is_about_an_object = AFTER_RENDERING.iter().any(|start| error.stderr.contains(start));
                let has_refused_the_apis =
                    self.templates.mentions.api_versions && error.stderr.contains("execution error");
                let lacks = has_refused_the_apis
                    || error.stderr.contains("error calling lookup")
                    || asked.found.values().any(String::is_empty);
                return Err(HelmError { error, may_need_more: lacks && !is_about_an_object, is_about_an_object });
            }
            has_added_kinds = true;
        }
    }

    /// A chart may add a CRD only where its kind is missing, and so drop it once Helm is told that the kind exists.
    async fn restore_crds(&self, release: &mut Value, shown: &Apis) {
        let Ok(without_cluster) = self.template(shown, None, &[]).await else { return };
        let mut manifest = release["manifest"].text().to_owned();
        for text in documents::texts_of(&without_cluster) {
            if text.content.contains(CRD.1)
                && !manifest.contains(&format!("# Source: {}\n{}", text.name, text.content.trim_end()))
            {
                manifest += &format!("---\n# Source: {}\n{}", text.name, text.content);
            }
        }
        release["manifest"] = manifest.into();
    }

    fn upgrade_command(&self, kubeconfig: &str) -> Result<Command, Problem> {
        let mut command = self.directory.helm("upgrade");
        command.args(["--install", "--dry-run=server", "--output=json", "--reset-values", "--skip-crds"]);
        // These checks are ours to make.
        command.args(["--take-ownership", "--disable-openapi-validation"]);
        // These would lead Helm past the proxy, to another cluster or as another user.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HELM_KUBE")) {
            command.env_remove(name);
        }
        command.env("KUBECONFIG", self.directory.write("kubeconfig", kubeconfig)?);
        // Helm would write a file for each group version into its cache. Below a file it cannot, and goes on without.
        command.env("KUBECACHEDIR", self.directory.path("kubeconfig"));
        command.envs([("HELM_DRIVER", "secret"), ("HELM_QPS", "10000"), ("HELM_BURST_LIMIT", "10000")]);
        Ok(command)
    }

    /// The release has only a manifest, which holds the hooks too. The version and the further APIs are the user's.
    pub(super) async fn template(
        &self,
        apis: &Apis,
        version: Option<&str>,
        more: &[String],
    ) -> Result<Value, SourceError> {
        let mut command = self.directory.helm("template");
        command.args(apis.git_version().or(version).map(|version| format!("--kube-version={version}")));
        command.args(apis.names().iter().chain(more).map(|name| format!("--api-versions={name}")));
        command.args((self.target.operation == Operation::Upgrade).then_some("--is-upgrade"));
        let output = format!("\n{}", self.output(command).await?);
        Ok(json!({ "manifest": output.find("\n---\n# Source: ").map_or("", |start| &output[start + 1..]) }))
    }

    /// Adds the arguments that both ways of rendering share, and runs Helm.
    async fn output(&self, mut command: Command) -> Result<String, SourceError> {
        command.args(["--values=-", &format!("--namespace={}", self.name.namespace), "--", &self.name.name]);
        // Helm 4.0 to 4.2.4 drop a last line that has no line break and is a multiple of 4,096 bytes long.
        let values = format!("{}\n", encode(&self.templates.values));
        let output = helm::template(command.arg(&self.location), values.as_bytes(), self.run, self.count).await?;
        // The caller counts what it keeps.
        self.count.discard(output.bytes.len());
        Ok(String::from_utf8(output.whole()?).map_err(|_| Problem::new("the chart renders text that is not UTF-8"))?)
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
