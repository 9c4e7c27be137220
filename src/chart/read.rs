//! Reads a chart and its values, or a chart's frozen copy. Nothing is rendered here.
//!
//! Reading has two halves, like that of any source. [`ChartOrigin::read`] does the I/O, side by side with the other
//! sources. [`UnparsedChart::parse`] then replaces variables in the values, merges them, and computes the digest by which a
//! later run tells whether the input has changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::helm;
use super::mentions::placeholders;
use super::model::{Chart, ChartContent, Generated, Package, ReleaseInput, Rendering, Templates};
use super::package::PackageFacts;
use super::pull::pull;
use crate::checksum;
use crate::error::{Problem, Source};
use crate::kinds::CRD;
use crate::manifest::bootstrap::{DeclaredChart, DeclaredValues, FrozenFiles};
use crate::manifest::{Batch, Loader, Manifest, Text, merge_values, strings_in};
use crate::source::fetch::{Download, hide_credentials, is_url};
use crate::source::origin::{Reading, stopped};
use crate::source::program::SourceError;
use crate::source::{file, render};

pub(crate) struct ChartOrigin {
    pub declared: DeclaredChart,
    /// Its entry in the bootstrap file.
    pub place: Source,
    /// The chart's directory or archive, if it is on this machine.
    pub local: Option<PathBuf>,
    /// That of the bootstrap file.
    pub directory: PathBuf,
    pub namespace: Option<String>,
}

pub(crate) enum UnparsedChart {
    Templates(UnparsedTemplates),
    Frozen { release: FrozenRelease, install: Vec<Text>, upgrade: Vec<Text> },
}

pub(crate) struct UnparsedTemplates {
    release: String,
    namespace: Option<String>,
    package: Package,
    facts: PackageFacts,
    values: Vec<UnparsedValues>,
}

enum UnparsedValues {
    Map(Value),
    File(Text),
    Printed(Text),
}

/// The file that describes a chart in a frozen copy.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FrozenRelease {
    pub release: ReleaseInput,
    /// The objects that come from `crds/`.
    pub crds: Vec<String>,
    pub generated: Vec<Generated>,
    pub generated_in_upgrade: Vec<Generated>,
}

impl FrozenRelease {
    pub(crate) fn name_in_crds(Manifest { id, .. }: &Manifest) -> String {
        if id.is(CRD) { id.name.clone() } else { format!("{}/{}", id.kind, id.name) }
    }
}

impl ChartOrigin {
    pub(crate) fn name(&self) -> Source {
        match &self.local {
            Some(path) => Source::file(format!("<chart {}>", path.display())),
            None => Source::file(format!("<chart {}>", hide_credentials(&self.declared.chart))),
        }
    }

    pub(crate) fn is_directory(&self) -> bool {
        self.local.as_ref().is_some_and(|path| path.is_dir())
    }

    /// For a chart whose repository chooses the version. A URL, or an OCI reference with a tag or digest, names one.
    pub(crate) fn unpinned_warning(&self) -> Option<Problem> {
        let DeclaredChart { chart, version, sha256, .. } = &self.declared;
        let names_a_version = match chart.strip_prefix("oci://") {
            Some(reference) => reference.rsplit('/').next().is_some_and(|name| name.contains([':', '@'])),
            None => is_url(chart),
        };
        if self.local.is_some() || version.as_deref().is_some_and(is_exact) || sha256.is_some() || names_a_version {
            return None;
        }
        let range = if version.is_some() { ", only a range" } else { "" };
        let cause = format!("this chart has no version{range}, so each run takes the newest, and may be an upgrade");
        Some(Problem::new(cause).remedy("give an exact 'version', and 'sha256' to pin its archive").at(&self.name()))
    }

    pub(crate) async fn read(self, reading: &Reading) -> Result<UnparsedChart, SourceError> {
        let package = self.read_package(reading).await?;
        let mut values = Vec::new();
        for declared in &self.declared.values {
            values.push(self.read_values(declared, reading).await?);
        }
        let (has_crds, count) = (self.declared.has_crds, reading.count.clone());
        let inspect = move || PackageFacts::of(&package, has_crds, &count).map(|facts| (package, facts));
        let (package, facts) = reading.run.blocking(inspect).await.map_err(stopped)??;
        Ok(UnparsedChart::Templates(UnparsedTemplates {
            release: self.declared.release,
            namespace: self.namespace,
            package,
            facts,
            values,
        }))
    }

    async fn read_package(&self, reading: &Reading) -> Result<Package, SourceError> {
        let archive = match &self.local {
            Some(path) if path.is_dir() => return Ok(Package::Directory(path.clone())),
            Some(path) => read_file(path.clone(), reading).await?,
            None => pull(&self.declared, &self.name(), reading).await?,
        };
        if let Some(expected) = &self.declared.sha256 {
            checksum::verify(&archive, expected)?;
        }
        Ok(Package::Archive(archive))
    }

    async fn read_values(&self, declared: &DeclaredValues, reading: &Reading) -> Result<UnparsedValues, SourceError> {
        match declared {
            DeclaredValues::Map(values) => Ok(UnparsedValues::Map(values.clone())),
            DeclaredValues::File(url) if url.starts_with("http://") || url.starts_with("https://") => {
                let download = Download::unpinned(url)?;
                let bytes = download.fetch(&reading.run, &reading.count).await;
                let bytes = bytes.map_err(|problem| problem.at(&download.name()))?;
                Ok(UnparsedValues::File(Text::decode(download.name(), &bytes)?))
            }
            // Any other scheme belongs to a plugin of Helm's, such as one that decrypts.
            DeclaredValues::File(url) if is_url(url) => {
                let values = helm::evaluate(".Values", Some(url), &reading.run).await?;
                let values = values.ok_or_else(|| Problem::new("Helm did not print the values that it read"))?;
                Ok(UnparsedValues::Printed(Text::new(Source::file(hide_credentials(url)), values.to_string())))
            }
            DeclaredValues::File(path) => {
                Ok(UnparsedValues::File(read_text(self.directory.join(path), reading).await?))
            }
            DeclaredValues::Command(command) => {
                let name = render::command_name(command);
                let output = render::command(command, &self.directory, reading).await;
                let output = output.map_err(|error| SourceError { problem: error.problem.at(&name), ..error })?;
                let bytes = output.whole().map_err(|problem| problem.at(&name))?;
                Ok(UnparsedValues::Printed(Text::decode(name, &bytes)?))
            }
        }
    }
}

/// To Helm, anything but three numbers and their suffixes is a range, `1.2` too.
fn is_exact(version: &str) -> bool {
    let version = version.trim_start_matches(['=', ' ', 'v']).trim_end();
    let numbers = version.split(['-', '+']).next().unwrap_or_default().split('.');
    numbers.map(|number| number.parse::<u64>().is_ok()).eq([true; 3]) && !version.contains([' ', ',', '|'])
}

pub(crate) async fn read_texts(names: &[String], directory: &Path, reading: &Reading) -> Result<Vec<Text>, Problem> {
    let mut texts = Vec::new();
    for name in names {
        texts.push(read_text(directory.join(name), reading).await?);
    }
    Ok(texts)
}

async fn read_text(path: PathBuf, reading: &Reading) -> Result<Text, Problem> {
    Text::decode(file::source_of(&path), &read_file(path, reading).await?)
}

async fn read_file(path: PathBuf, reading: &Reading) -> Result<Vec<u8>, Problem> {
    let count = reading.count.clone();
    reading.run.blocking(move || file::read(&path, &count)).await.map_err(stopped)?
}

impl UnparsedChart {
    pub(crate) async fn frozen(
        files: &FrozenFiles,
        release: &str,
        directory: &Path,
        reading: &Reading,
    ) -> Result<Self, Problem> {
        let text = read_text(directory.join(release), reading).await?;
        let release = serde_json::from_str(&text.content).map_err(|error| {
            let problem = Problem::new("this is not the description of a frozen chart");
            problem.remedy("make the copy again with 'render --output-dir'").at(&text.name.at_line(error.line() as u32))
        })?;
        let install = read_texts(&files.objects, directory, reading).await?;
        Ok(Self::Frozen { release, install, upgrade: read_texts(&files.upgrade, directory, reading).await? })
    }

    /// `batch` stands for the chart among the input's sources. The chart is usable only if no problem was added.
    pub(crate) fn parse(
        self,
        batch: &Batch,
        loader: &Loader,
        problems: &mut Vec<Problem>,
        warnings: &mut Vec<Problem>,
    ) -> Chart {
        let (mut release, content, names) = match self {
            Self::Templates(read) => read.parse(loader, problems, warnings),
            Self::Frozen { release: frozen, install, upgrade } => {
                let mut names = BTreeSet::new();
                let mut parse = |texts: Vec<Text>, generated| {
                    names.extend(texts.iter().flat_map(|text| placeholders(&text.content)));
                    let manifests = loader.parse_batches(&[Batch { texts, ..batch.clone() }], problems, warnings);
                    let is_in_crds = |manifest: &Manifest| frozen.crds.contains(&FrozenRelease::name_in_crds(manifest));
                    let (crds, manifests) = manifests.into_iter().partition(is_in_crds);
                    (crds, Rendering { manifests, generated })
                };
                let (crds, install) = parse(install, frozen.generated);
                let upgrade = (!upgrade.is_empty()).then(|| parse(upgrade, frozen.generated_in_upgrade).1);
                (frozen.release, ChartContent::Frozen { crds, install, upgrade }, names)
            }
        };
        // The variables that are replaced in the chart's own text are input too.
        let variables = names.iter().filter_map(|name| Some((name, loader.variables.value_of(name)?)));
        let variables: Vec<_> = variables.collect();
        if batch.has_variables && !variables.is_empty() {
            release.digest = checksum::sha256(json!([release.digest, variables]).to_string().as_bytes());
        }
        let Batch { stage, position, has_variables, .. } = *batch;
        Chart { source: batch.name.clone(), stage, batch: position, has_variables, release, content }
    }
}

impl UnparsedTemplates {
    fn parse(
        self,
        loader: &Loader,
        problems: &mut Vec<Problem>,
        warnings: &mut Vec<Problem>,
    ) -> (ReleaseInput, ChartContent, BTreeSet<String>) {
        let (mut values, mut secret_values) = (json!({}), Vec::new());
        for read in self.values {
            let parsed = match read {
                UnparsedValues::Map(map) => Ok(map),
                UnparsedValues::File(text) => loader.parse_values(&text, false, warnings),
                UnparsedValues::Printed(text) => loader
                    .parse_values(&text, true, warnings)
                    .inspect(|printed| secret_values.extend(strings_in(printed))),
            };
            match parsed {
                Ok(later) => merge_values(&mut values, later),
                Err(problem) => problems.push(problem),
            }
        }
        // Revisions store this digest. If its form changed, the next run would upgrade every installed release.
        let digest = checksum::sha256(json!([self.facts.digest(), values]).to_string().as_bytes());
        let PackageFacts { name, version, mut mentions, placeholders: mut names, outline, crds, .. } = self.facts;
        names.extend(placeholders(&values.to_string()));
        mentions.scan_values(&values);
        let release = ReleaseInput { name: self.release, namespace: self.namespace, chart: name, version, digest };
        let templates = Templates { package: self.package, values, secret_values, mentions, crds, outline };
        (release, ChartContent::Templates(templates), names)
    }
}
