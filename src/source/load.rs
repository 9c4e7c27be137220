//! The steps of loading: lay out, read side by side, and parse.
//!
//! A source that fails does not stop the others, so that all problems are reported together. Their texts are parsed
//! even then, since a failed program's message may quote one of their Secrets.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream;
use tokio::time::timeout;

use super::file::{self, ByteCount};
use super::layout::{Layout, PlacedOrigin};
use super::origin::{self, Contents, Reading};
use super::program::SourceError;
use super::sources::Sources;
use crate::chart::Charts;
use crate::chart::read::UnparsedChart;
use crate::error::{Error, Problem, Source};
use crate::manifest::{Batch, Input, LoadOptions, Loader, Overrides, Text, Variables, decode, limits};
use crate::run::{Run, Stop};
use crate::sync::off_thread;

/// Bounds the threads, programs and connections that loading holds at once.
const SOURCES_AT_ONCE: usize = 8;
/// After the deadline, how long parsing may take to find the Secrets that a program's last words may quote.
const LATE_PARSING: Duration = Duration::from_secs(2);

/// Reads all sources side by side. Charts are read, and not rendered. `before_parsing` sees the texts as they were read.
pub(crate) async fn read(
    sources: Sources,
    options: &LoadOptions,
    run: &Run,
    before_parsing: impl FnOnce(&[Batch]),
) -> Result<Input, Error> {
    let count = ByteCount::default();
    let (layout, variables) = lay_out(sources, options, run, &count).await?;
    let overrides = Overrides::new(options, layout.overrides).map_err(Error::input)?;
    let variable_values = variables.values();
    let loader = Loader {
        stages: layout.stages,
        namespace: options.namespace.clone(),
        has_unread_stages: layout.has_unread_stages,
        is_stored: false,
        variables,
        overrides,
    };

    let reading = Reading {
        run: run.clone(),
        exclusions: layout.exclusions,
        count,
        indexes: Default::default(),
        allow_commands: options.allow_commands,
        allow_empty: options.allow_empty,
    };
    let mut read = read_all(layout.origins, !loader.stages.is_empty(), Arc::new(reading)).await?;
    let skipped = [layout.skipped, read.skipped].concat();
    let may_be_empty = options.allow_empty || options.allow_missing && !read.missing.is_empty();
    if options.allow_missing {
        read.warnings.extend(read.missing);
    } else {
        read.errors.extend(read.missing.into_iter().map(SourceError::from));
    }

    if read.errors.is_empty() {
        before_parsing(&read.batches);
    }
    let names: Vec<_> = read.batches.iter().map(|batch| batch.name.clone()).collect();
    let own_options = options.clone();
    let parse = move || parse(loader, &read.batches, read.charts, own_options);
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
    if input.manifests.is_empty() && input.charts.is_none() && problems.is_empty() && !may_be_empty {
        problems.push(nothing_found(&names, skipped.len()));
    }
    Error::unless_empty(problems)?;
    input.warnings.splice(..0, layout.warnings.into_iter().chain(read.warnings));
    Ok(Input {
        skipped_files: skipped,
        pipe: read.pipe,
        is_selection: layout.is_selection,
        disabled_stages: Vec::from_iter(layout.disabled),
        ..input
    })
}

/// The input is usable only if there are no problems.
fn parse(
    loader: Loader,
    batches: &[Batch],
    charts: Vec<(usize, UnparsedChart)>,
    options: LoadOptions,
) -> (Input, Vec<Problem>) {
    let mut problems = Vec::new();
    let mut input = loader.load(batches, &mut problems);
    let secret_names = options.secret_variables.iter().chain(options.variables_from_files.iter().map(|(name, _)| name));
    input.secret_variables.0 = secret_names.filter_map(|name| loader.variables.value_of(name)).map(Vec::from).collect();
    let mut list = Vec::new();
    for (position, chart) in charts {
        list.push(chart.parse(&batches[position], &loader, &mut problems, &mut input.warnings));
    }
    problems.extend(loader.refused_leftovers());
    if list.is_empty() {
        input.warnings.extend(loader.final_warnings(false));
    } else {
        let LoadOptions { kube_version, api_versions, .. } = options;
        let overlays = input.manifests.iter().filter(|manifest| manifest.role().is_overlay()).cloned().collect();
        input.charts = Some(Arc::new(Charts { list, overlays, loader, kube_version, api_versions }));
    }
    (input, problems)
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
    /// Each with the position of its batch.
    charts: Vec<(usize, UnparsedChart)>,
    skipped: Vec<PathBuf>,
    /// A problem for each path that does not exist.
    missing: Vec<Problem>,
    pipe: Option<Source>,
    errors: Vec<SourceError>,
    warnings: Vec<Problem>,
}

/// Once the input passes its limit, no further origin is started, and those that are running are dropped.
async fn read_all(origins: Vec<PlacedOrigin>, is_staged: bool, reading: Arc<Reading>) -> Result<AllContents, Error> {
    let mut all = AllContents::default();
    let mut reads = Vec::new();
    for (index, PlacedOrigin { origin, stage, has_variables }) in origins.into_iter().enumerate() {
        all.batches.push(Batch {
            name: origin.name(),
            position: index,
            stage,
            is_rendered: origin.is_program(),
            has_variables,
            hooks: origin.hook_handling(is_staged),
            texts: Vec::new(),
        });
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
        all.pipe = all.pipe.or(contents.pipe);
        batch.texts = contents.texts;
        all.charts.extend(contents.chart.map(|chart| (batch.position, chart)));
        all.missing.extend(contents.missing);
        all.skipped.extend(contents.skipped);
        all.errors.extend(contents.errors);
        all.warnings.extend(contents.warnings);
    }
    Ok(all)
}

fn read_variables(options: &LoadOptions, count: &ByteCount) -> Result<Variables, Problem> {
    let mut files = Vec::new();
    for path in &options.variable_files {
        files.push(Text::decode(file::source_of(path), &file::read_input(path, count, options.allow_empty)?)?);
    }
    let mut pairs = Vec::new();
    for (name, path) in &options.variables_from_files {
        let text = decode(&file::read(path, count)?, &file::source_of(path))?;
        if text.trim().is_empty() {
            let remedy = "check what writes it; if an empty value is meant, write --var NAME= instead";
            return Err(Problem::new("the variable's file is empty").remedy(remedy).at(&file::source_of(path)));
        }
        pairs.push((name.clone(), without_lone_line_break(&text).to_owned()));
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

pub(crate) fn stopped(stop: Stop) -> Error {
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
