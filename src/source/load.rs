//! The entry points of loading, and its steps: lay out, read side by side, and parse.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use futures_util::StreamExt;
use futures_util::stream;

use super::file::{self, ByteCount};
use super::layout::Layout;
use super::origin::{self, Contents, Reading};
use super::sources::Sources;
use crate::error::{Error, Problem, Source};
use crate::manifest::{Batch, Input, LoadOptions, Loader, Overrides, Text, Variables, decode};
use crate::run::{Deadlines, Run, Stop};

/// Bounds the threads, programs and connections that loading holds at once.
const SOURCES_AT_ONCE: usize = 8;

/// Reads manifests from directories, files, URLs and `-` (standard input), or through a bootstrap file.
/// This blocks, and has no deadline; [`load_sources`] has one.
///
/// # Errors
/// [`Error::Input`] with every problem that was found.
pub fn load(paths: &[impl AsRef<Path>], options: &LoadOptions) -> Result<Input, Error> {
    load_blocking(paths.iter().fold(Sources::new(), |sources, path| sources.path(path.as_ref())), options)
}

/// Reads manifests from memory, as pairs of a name for messages and a text. This blocks.
///
/// ```
/// let texts = [("team.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: team}}")];
/// let input = bootapply::load_texts(texts, &bootapply::LoadOptions::default())?;
/// assert_eq!(input.manifests().len(), 1);
/// # Ok::<(), bootapply::Error>(())
/// ```
///
/// # Errors
/// [`Error::Input`] with every problem that was found.
pub fn load_texts(
    texts: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    options: &LoadOptions,
) -> Result<Input, Error> {
    load_blocking(texts.into_iter().fold(Sources::new(), |sources, (name, text)| sources.text(name, text)), options)
}

/// Reads all sources side by side. At the run's deadline or cancellation, any program that was started is killed.
///
/// # Errors
/// [`Error::Input`] with every problem that was found, a passed deadline included, or [`Error::Interrupted`].
pub async fn load_sources(sources: Sources, options: &LoadOptions, run: &Run) -> Result<Input, Error> {
    let own_options = options.clone();
    let laid_out = run.blocking(move || {
        let variables = read_variables(&own_options).map_err(Error::input)?;
        Layout::new(sources, &own_options, &variables).map(|layout| (layout, variables))
    });
    let (layout, variables) = laid_out.await.map_err(stopped)??;
    let overrides = Overrides::new(options, layout.overrides).map_err(Error::input)?;
    let loader = Loader { stages: layout.stages, has_unread_stages: layout.has_unread_stages, variables, overrides };

    let (exclusions, count) = (layout.exclusions, ByteCount::default());
    let reading = Arc::new(Reading { run: run.clone(), exclusions, count, allow_empty: options.allow_empty });
    let (mut batches, mut reads) = (Vec::new(), Vec::new());
    for (stage, origin) in layout.origins {
        batches.push(Batch { name: origin.name(), stage, is_rendered: origin.is_program(), texts: Vec::new() });
        reads.push(origin.read(reading.clone()));
    }
    let contents: Vec<Contents> = stream::iter(reads).buffered(SOURCES_AT_ONCE).collect().await;

    let mut all = Contents { skipped: layout.skipped, warnings: layout.warnings, ..Contents::default() };
    let mut missing = Vec::new();
    for (batch, contents) in batches.iter_mut().zip(contents) {
        batch.texts = contents.texts;
        missing.extend(contents.missing);
        all.skipped.extend(contents.skipped);
        all.problems.extend(contents.problems);
        all.warnings.extend(contents.warnings);
    }
    let may_be_empty = options.allow_empty || options.allow_missing && !missing.is_empty();
    if options.allow_missing { &mut all.warnings } else { &mut all.problems }.extend(missing);
    match run.stop() {
        Some(Stop::Cancelled) => return Err(Error::Interrupted),
        Some(Stop::Deadline(_)) if !all.problems.is_empty() => return Err(Error::Input(all.problems)),
        _ if reading.count.is_over_limit() => return Err(Error::Input(all.problems)),
        _ => {}
    }
    let input = run.blocking(move || parse(loader, &batches, all, may_be_empty)).await.map_err(stopped)??;
    Ok(Input { is_selection: options.has_selection(), ..input })
}

/// `read` holds the problems and warnings from reading. Its texts have been moved into `batches`.
fn parse(loader: Loader, batches: &[Batch], read: Contents, may_be_empty: bool) -> Result<Input, Error> {
    let mut problems = read.problems;
    let mut input = loader.load(batches, &mut problems);
    if input.manifests.is_empty() && problems.is_empty() && !may_be_empty {
        problems.push(nothing_found(batches.iter().map(|batch| &batch.name), read.skipped.len()));
    }
    Error::unless_empty(problems)?;
    input.warnings.splice(..0, read.warnings);
    input.skipped_files = read.skipped;
    Ok(input)
}

/// Loads on a thread of its own, because the caller may be inside a runtime, where no second one can block.
fn load_blocking(sources: Sources, options: &LoadOptions) -> Result<Input, Error> {
    let work = || -> io::Result<_> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let deadlines = Deadlines { timeout: Duration::MAX, ..Deadlines::default() };
        Ok(runtime.block_on(async { load_sources(sources, options, &Run::new(deadlines, drop)).await }))
    };
    let loaded = thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    loaded.map_err(|error| Error::input(Problem::new(format!("loading cannot start: {error}"))))?
}

fn read_variables(options: &LoadOptions) -> Result<Variables, Problem> {
    let read = |path: &Path| {
        let bytes = file::read(path)?;
        if bytes.is_empty() && !options.allow_empty && file::is_pipe(path) {
            return Err(file::empty_pipe(path));
        }
        decode(&bytes, &file::source_of(path))
    };
    let mut files = Vec::new();
    for path in &options.variable_files {
        files.push(Text::new(file::source_of(path), read(path)?));
    }
    let mut pairs = Vec::new();
    for (name, path) in &options.variables_from_files {
        pairs.push((name.clone(), without_lone_line_break(&read(path)?).to_owned()));
    }
    pairs.extend(options.variables.iter().cloned());
    Variables::new(&files, pairs, options.strict_variables)
}

/// `echo TOKEN > file` adds a line break that is no part of the token. A text of several lines, such as a key, keeps its last.
fn without_lone_line_break(text: &str) -> &str {
    let mut lines = text.lines();
    match (lines.next(), lines.next()) {
        (Some(only), None) => only,
        _ => text,
    }
}

fn stopped(stop: Stop) -> Error {
    match stop {
        Stop::Cancelled => Error::Interrupted,
        Stop::Deadline(_) => Error::input(origin::stopped(stop)),
    }
}

fn nothing_found<'a>(names: impl Iterator<Item = &'a Source>, skipped: usize) -> Problem {
    let names: Vec<_> = names.map(Source::to_string).collect();
    let names = if names.is_empty() { "the input".to_owned() } else { names.join(", ") };
    let skipped = match skipped {
        0 => String::new(),
        count => format!("; {count} skipped for not ending in .yaml, .yml or .json"),
    };
    Problem::new(format!("no objects in {names}{skipped}")).remedy("check the path, or pass --allow-empty")
}
