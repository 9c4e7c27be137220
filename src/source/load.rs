//! The entry points of loading, and its steps: lay out, read side by side, and parse.
//!
//! A source that fails does not stop the others, so that all problems are reported together. Their texts are parsed
//! even then, since a failed program's message may quote one of their Secrets.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use futures_util::StreamExt;
use futures_util::stream;
use tokio::time::timeout;

use super::file::{self, ByteCount};
use super::layout::Layout;
use super::origin::{self, Contents, Origin, Reading};
use super::program::SourceError;
use super::sources::Sources;
use crate::error::{Error, Problem, Source};
use crate::manifest::{Batch, Input, LoadOptions, Loader, Overrides, Text, Variables, decode, limits};
use crate::run::{Deadlines, Run, Stop};
use crate::sync::off_thread;

/// Bounds the threads, programs and connections that loading holds at once.
const SOURCES_AT_ONCE: usize = 8;
/// After the deadline, how long parsing may take to find the Secrets that a program's last words may quote.
const LATE_PARSING: Duration = Duration::from_secs(2);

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
    let count = ByteCount::default();
    let (layout, variables) = lay_out(sources, options, run, &count).await?;
    let overrides = Overrides::new(options, layout.overrides).map_err(Error::input)?;
    let variable_values = variables.values();
    let loader = Loader { stages: layout.stages, has_unread_stages: layout.has_unread_stages, variables, overrides };

    let reading = Reading {
        run: run.clone(),
        exclusions: layout.exclusions,
        count,
        allow_commands: options.allow_commands,
        allow_empty: options.allow_empty,
    };
    let mut read = read_all(layout.origins, Arc::new(reading)).await?;
    let skipped = [layout.skipped, read.skipped].concat();
    let may_be_empty = options.allow_empty || options.allow_missing && !read.missing.is_empty();
    if options.allow_missing {
        read.warnings.extend(read.missing);
    } else {
        read.errors.extend(read.missing.into_iter().map(SourceError::from));
    }

    let names: Vec<_> = read.batches.iter().map(|batch| batch.name.clone()).collect();
    let parse = move || {
        let mut problems = Vec::new();
        (loader.load(&read.batches, &mut problems), problems)
    };
    let parsed = match run.stop() {
        Some(stop @ Stop::Deadline(_)) if read.errors.iter().any(|error| !error.stderr.is_empty()) => {
            timeout(LATE_PARSING, off_thread(parse)).await.map_err(|_| stop)
        }
        _ => {
            let explain = || run.waiting("parsing", || "parsing the input".to_owned());
            Run::explaining(run.blocking(parse), explain).await
        }
    };
    let (mut input, mut problems) = match parsed {
        Ok(parsed) => parsed,
        // The programs' messages cannot be masked, so they are left out.
        Err(Stop::Deadline(_)) if !read.errors.is_empty() => {
            return Err(Error::Input(read.errors.into_iter().map(|error| error.problem).collect()));
        }
        Err(stop) => return Err(stopped(stop)),
    };
    if !read.errors.is_empty() {
        run.masker().add(input.secret_values());
        let mask = |message: &str| run.masker().mask_with(message, &variable_values);
        problems.splice(..0, read.errors.into_iter().map(|error| error.into_problem(mask)));
    }
    if input.manifests.is_empty() && problems.is_empty() && !may_be_empty {
        problems.push(nothing_found(&names, skipped.len()));
    }
    Error::unless_empty(problems)?;
    input.warnings.splice(..0, layout.warnings.into_iter().chain(read.warnings));
    Ok(Input {
        skipped_files: skipped,
        unfinished_source: read.unfinished,
        is_selection: options.has_selection(),
        ..input
    })
}

async fn lay_out(
    sources: Sources,
    options: &LoadOptions,
    run: &Run,
    count: &ByteCount,
) -> Result<(Layout, Variables), Error> {
    let (own_options, count) = (options.clone(), count.clone());
    let laying_out = run.blocking(move || {
        let variables = read_variables(&own_options, &count).map_err(Error::input)?;
        Layout::new(sources, &own_options, &variables).map(|layout| (layout, variables))
    });
    // Only the files of variables can be pipes, and so be slow.
    let explain = || {
        let files = options.variable_files.iter().chain(options.variables_from_files.iter().map(|(_, file)| file));
        let names: Vec<_> = files.map(|path| file::awaited(path)).collect();
        let subject = if names.is_empty() { "the input".to_owned() } else { names.join(", ") };
        run.waiting(&subject, || format!("waiting for {subject}"));
    };
    Run::explaining(laying_out, explain).await.map_err(stopped)?
}

/// What all origins gave, in their order.
#[derive(Default)]
struct AllContents {
    batches: Vec<Batch>,
    skipped: Vec<PathBuf>,
    /// A problem for each path that does not exist.
    missing: Vec<Problem>,
    /// The first source whose output may be incomplete.
    unfinished: Option<Source>,
    errors: Vec<SourceError>,
    warnings: Vec<Problem>,
}

/// Once the input passes its limit, no further origin is started, and those that are running are dropped.
async fn read_all(origins: Vec<(usize, Origin)>, reading: Arc<Reading>) -> Result<AllContents, Error> {
    let mut all = AllContents::default();
    let mut reads = Vec::new();
    for (index, (stage, origin)) in origins.into_iter().enumerate() {
        all.batches.push(Batch { name: origin.name(), stage, is_rendered: origin.is_program(), texts: Vec::new() });
        let read = origin.read(reading.clone());
        reads.push(async move { (index, read.await) });
    }
    let mut finished: Vec<(usize, Contents)> = Vec::new();
    let mut reads = stream::iter(reads).buffer_unordered(SOURCES_AT_ONCE);
    while let Some((index, contents)) = reads.next().await {
        if reading.count.is_over_limit() {
            return Err(Error::input(limits::input_too_large().at(&all.batches[index].name)));
        }
        finished.push((index, contents));
    }
    finished.sort_by_key(|&(index, _)| index);
    for (batch, (_, contents)) in all.batches.iter_mut().zip(finished) {
        if contents.is_unfinished {
            let problem =
                Problem::new("the program left a process that holds its output; what that prints is not read")
                    .remedy("have the program wait for that process, or redirect the process's standard output");
            all.warnings.push(problem.at(&batch.name));
            all.unfinished.get_or_insert_with(|| batch.name.clone());
        }
        batch.texts = contents.texts;
        all.missing.extend(contents.missing);
        all.skipped.extend(contents.skipped);
        all.errors.extend(contents.errors);
        all.warnings.extend(contents.warnings);
    }
    Ok(all)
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

fn read_variables(options: &LoadOptions, count: &ByteCount) -> Result<Variables, Problem> {
    let read = |path: &Path| {
        let bytes = file::read(path, count)?;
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

fn nothing_found(names: &[Source], skipped: usize) -> Problem {
    let names: Vec<_> = names.iter().map(Source::to_string).collect();
    let names = if names.is_empty() { "the input".to_owned() } else { names.join(", ") };
    let skipped = match skipped {
        0 => String::new(),
        count => format!("; {count} skipped for not ending in .yaml, .yml or .json"),
    };
    Problem::new(format!("no objects in {names}{skipped}")).remedy("check the path, or pass --allow-empty")
}
