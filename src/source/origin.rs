//! One place that texts come from, and how it is read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fetch::{Download, hide_credentials};
use super::file::{self, ByteCount};
use super::program::SourceError;
use super::render;
use super::walk::{Exclusions, Walk};
use crate::chart::pull::Indexes;
use crate::chart::read::{ChartOrigin, UnparsedChart, read_texts};
use crate::error::{Problem, Source};
use crate::manifest::bootstrap::{CommandLine, FrozenFiles};
use crate::manifest::{HookHandling, Text};
use crate::run::{Run, Stop};

pub(super) enum Origin {
    /// `root` is what `--exclude` patterns are relative to.
    Path {
        path: PathBuf,
        root: PathBuf,
    },
    Text(Text),
    Url(Download),
    Kustomization(OsString),
    Chart(Box<ChartOrigin>),
    /// `directory` is that of the bootstrap file.
    Command {
        command: CommandLine,
        directory: PathBuf,
    },
    Frozen {
        files: FrozenFiles,
        directory: PathBuf,
        place: Source,
    },
}

/// What all origins of one input share while they are read.
pub(crate) struct Reading {
    pub run: Run,
    pub(super) exclusions: Exclusions,
    pub count: ByteCount,
    pub indexes: Indexes,
    pub allow_commands: bool,
    pub allow_empty: bool,
}

/// What one origin gave.
#[derive(Default)]
pub(super) struct Contents {
    pub texts: Vec<Text>,
    pub chart: Option<UnparsedChart>,
    pub skipped: Vec<PathBuf>,
    /// Set when the path does not exist.
    pub missing: Option<Problem>,
    pub pipe: Option<Source>,
    pub errors: Vec<SourceError>,
    pub warnings: Vec<Problem>,
}

impl Origin {
    pub(super) fn name(&self) -> Source {
        match self {
            Self::Path { path, .. } => file::source_of(path),
            Self::Text(text) => text.name.clone(),
            Self::Url(download) => download.name(),
            Self::Kustomization(target) => {
                Source::file(format!("<kustomize {}>", hide_credentials(&target.to_string_lossy())))
            }
            Self::Chart(chart) => chart.name(),
            Self::Command { command, .. } => render::command_name(command),
            Self::Frozen { place, .. } => place.clone(),
        }
    }

    pub(super) fn is_program(&self) -> bool {
        matches!(self, Self::Kustomization(_) | Self::Command { .. })
    }

    pub(super) fn hook_handling(&self, is_staged: bool) -> HookHandling {
        match self {
            Self::Chart(_) | Self::Frozen { files: FrozenFiles { release: Some(_), .. }, .. } => {
                HookHandling::ByRelease
            }
            Self::Frozen { .. } => HookHandling::Unordered,
            _ if is_staged => HookHandling::EveryRun,
            _ => HookHandling::Unordered,
        }
    }

    /// Ends at the run's deadline or cancellation, and kills any program that it started.
    pub(super) async fn read(self, reading: Arc<Reading>) -> Contents {
        let (name, run) = (self.name(), reading.run.clone());
        let subject = match &self {
            Self::Path { path, .. } => file::awaited(path),
            _ => name.to_string(),
        };
        let explain = || run.waiting(&subject, || format!("waiting for {subject}"));
        Run::explaining(self.contents(reading), explain).await.unwrap_or_else(|mut error| {
            error.problem.source.get_or_insert(name);
            Contents { errors: vec![error], ..Contents::default() }
        })
    }

    async fn contents(self, reading: Arc<Reading>) -> Result<Contents, SourceError> {
        let (name, run) = (self.name(), reading.run.clone());
        if let Some(stop) = run.stop() {
            return Err(stopped(stop).into());
        }
        let of_chart = |chart| Contents { chart: Some(chart), ..Contents::default() };
        let bytes = match self {
            Self::Path { path, root } => {
                return Ok(run.blocking(move || read_files(&path, &root, &reading)).await.map_err(stopped)?);
            }
            Self::Text(text) => {
                reading.count.add(text.content.len())?;
                text.content.into_bytes()
            }
            Self::Url(download) => download.fetch(&run, &reading.count).await?,
            Self::Kustomization(target) => render::kustomize(&target, &reading).await?.whole()?,
            Self::Command { command, directory } => render::command(&command, &directory, &reading).await?.whole()?,
            Self::Chart(chart) => {
                let warnings = Vec::from_iter(chart.unpinned_warning());
                return Ok(Contents { warnings, ..of_chart(chart.read(&reading).await?) });
            }
            Self::Frozen { files, directory, .. } => {
                return Ok(match &files.release {
                    Some(release) => of_chart(UnparsedChart::frozen(&files, release, &directory, &reading).await?),
                    None => Contents {
                        texts: read_texts(&files.objects, &directory, &reading).await?,
                        ..Contents::default()
                    },
                });
            }
        };
        Ok(Contents { texts: vec![Text::decode(name, &bytes)?], ..Contents::default() })
    }
}

pub(crate) fn stopped(stop: Stop) -> Problem {
    Problem::new(format!("{stop} while reading the input")).remedy("check what writes to it")
}

fn read_files(path: &Path, root: &Path, reading: &Reading) -> Contents {
    let found = Walk { path, root, exclusions: &reading.exclusions }.find();
    let mut contents = Contents {
        skipped: found.skipped,
        missing: found.missing,
        pipe: found.files.iter().find(|path| file::is_pipe(path)).map(|path| file::source_of(path)),
        errors: found.problems.into_iter().map(SourceError::from).collect(),
        warnings: found.warnings,
        ..Contents::default()
    };
    for path in &found.files {
        match read_file(path, reading) {
            Ok(text) => contents.texts.push(text),
            Err(problem) => contents.errors.push(problem.into()),
        }
        if reading.count.is_over_limit() {
            break;
        }
    }
    contents
}

fn read_file(path: &Path, reading: &Reading) -> Result<Text, Problem> {
    Text::decode(file::source_of(path), &file::read_input(path, &reading.count, reading.allow_empty)?)
}
