//! One place that texts come from, and how it is read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::address::hide_credentials;
use super::exclude::Exclusions;
use super::fetch::Download;
use super::file::{self, ByteCount};
use super::render;
use super::walk::Walk;
use crate::error::{Problem, Source};
use crate::manifest::Text;
use crate::manifest::bootstrap::Chart;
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
    Chart {
        chart: Chart,
        namespace: Option<String>,
    },
    Command {
        program: String,
        arguments: Vec<String>,
        directory: PathBuf,
        place: Source,
    },
}

/// What all origins of one input share while they are read.
pub(super) struct Reading {
    pub run: Run,
    pub exclusions: Exclusions,
    pub count: ByteCount,
    pub allow_empty: bool,
}

/// What one origin gave.
#[derive(Default)]
pub(super) struct Contents {
    pub texts: Vec<Text>,
    pub skipped: Vec<PathBuf>,
    /// Set when the path does not exist.
    pub missing: Option<Problem>,
    pub problems: Vec<Problem>,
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
            Self::Chart { chart, .. } => Source::file(format!("<chart {}>", hide_credentials(&chart.chart))),
            // Arguments are left out, since they may hold secrets.
            Self::Command { program, place, .. } => Source::file(format!("<command {program} at {place}>")),
        }
    }

    pub(super) fn is_program(&self) -> bool {
        matches!(self, Self::Kustomization(_) | Self::Chart { .. } | Self::Command { .. })
    }

    /// Ends at the run's deadline or cancellation, and kills any program that it started.
    pub(super) async fn read(self, reading: Arc<Reading>) -> Contents {
        let name = self.name();
        let failed = |problem: Problem| {
            let source = problem.source.clone().unwrap_or_else(|| name.clone());
            Contents { problems: vec![problem.at(&source)], ..Contents::default() }
        };
        let (run, count) = (reading.run.clone(), &reading.count);
        let is_chart = matches!(self, Self::Chart { .. });
        let bytes = match self {
            Self::Path { path, root } => {
                let read = run.blocking(move || read_files(&path, &root, &reading)).await;
                return read.unwrap_or_else(|stop| failed(stopped(stop)));
            }
            Self::Text(text) => Ok(count.add(text.content.len()).map(|()| text.content.into_bytes())),
            Self::Url(download) => Ok(download.fetch(&run, count).await),
            Self::Kustomization(target) => run.until_stopped(render::kustomize(&target, count)).await,
            Self::Chart { chart, namespace } => {
                run.until_stopped(render::helm(&chart, namespace.as_deref(), count)).await
            }
            Self::Command { program, arguments, directory, .. } => {
                run.until_stopped(render::command(&program, &arguments, &directory, count)).await
            }
        };
        let bytes = bytes.unwrap_or_else(|stop| Err(stopped(stop)));
        match bytes.and_then(|bytes| Text::decode(name.clone(), &bytes)) {
            Ok(text) if is_chart => Contents { texts: render::split_templates(&text), ..Contents::default() },
            Ok(text) => Contents { texts: vec![text], ..Contents::default() },
            Err(problem) => failed(problem),
        }
    }
}

pub(super) fn stopped(stop: Stop) -> Problem {
    Problem::new(format!("{stop} while reading the input")).remedy("check what writes to it")
}

fn read_files(path: &Path, root: &Path, reading: &Reading) -> Contents {
    let found = Walk { path, root, exclusions: &reading.exclusions }.find();
    let mut contents = Contents {
        texts: Vec::new(),
        skipped: found.skipped,
        missing: found.missing,
        problems: found.problems,
        warnings: found.warnings,
    };
    for path in &found.files {
        match read_file(path, reading) {
            Ok(text) => contents.texts.push(text),
            Err(problem) => contents.problems.push(problem),
        }
        if reading.count.is_over_limit() {
            break;
        }
    }
    contents
}

fn read_file(path: &Path, reading: &Reading) -> Result<Text, Problem> {
    let name = file::source_of(path);
    let bytes = file::read(path)?;
    reading.count.add(bytes.len()).map_err(|problem| problem.at(&name))?;
    if bytes.is_empty() && !reading.allow_empty && file::is_pipe(path) {
        return Err(file::empty_pipe(path));
    }
    Text::decode(name, &bytes)
}
