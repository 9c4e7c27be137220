//! The entry points of loading and freezing.
//!
//! `source/` reads the input, and leaves its charts unrendered. These functions add the render without a cluster, by
//! which an [`Input`] has all its objects as soon as it is loaded.

use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use crate::chart;
use crate::cluster::Cluster;
use crate::error::{Error, Problem};
use crate::manifest::{Batch, Input, LoadOptions};
use crate::run::{Deadlines, Run};
use crate::source::{self, Sources};

/// Reads manifests from directories, files, URLs and `-` (standard input), or through a bootstrap file.
/// This blocks, and has no deadline; [`load_sources`] has one.
///
/// # Errors
/// [`Error::Input`] with every problem that was found.
pub fn load(paths: &[impl AsRef<Path>], options: &LoadOptions) -> Result<Input, Error> {
    let sources = paths.iter().fold(Sources::new(), |sources, path| sources.path(path.as_ref()));
    let in_runtime = || -> io::Result<_> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let deadlines = Deadlines { timeout: Duration::MAX, ..Deadlines::default() };
        Ok(runtime.block_on(async { load_sources(sources, options, &Run::new(deadlines, drop)).await }))
    };
    // The caller may be inside a runtime, where no second one can block.
    let done = thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, in_runtime)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    done.map_err(|error| Error::input(Problem::new(format!("no thread can be started: {error}"))))?
}

/// Reads all sources side by side. At the run's deadline or cancellation, any program that was started is killed.
///
/// # Errors
/// [`Error::Input`] with every problem that was found, a passed deadline included, or [`Error::Interrupted`].
pub async fn load_sources(sources: Sources, options: &LoadOptions, run: &Run) -> Result<Input, Error> {
    let input = source::read(sources, options, run, |_| ()).await?;
    if options.defer_charts { Ok(input) } else { chart::render_offline(input, run).await }
}

/// Like [`load_sources`], for an [`apply`](crate::apply) or a [`diff`](crate::diff) on `cluster` that follows at once.
/// While the input is parsed, connections to a distant server are already opened.
///
/// # Errors
/// As for [`load_sources`].
pub async fn load_sources_for(cluster: &Cluster, sources: Sources, options: &LoadOptions) -> Result<Input, Error> {
    let connect = |batches: &[Batch]| {
        let texts = batches.iter().flat_map(|batch| &batch.texts);
        let documents = texts.flat_map(|text| text.content.split("\n---")).take(cluster.concurrency());
        cluster.prepare_for(documents.count());
    };
    let input = source::read(sources, options, cluster.run(), connect).await?;
    if options.defer_charts { Ok(input) } else { chart::render_offline(input, cluster.run()).await }
}

/// Writes the input into `directory`, which must be empty or absent. Loading that directory gives the same
/// objects and stages. It appears whole or not at all, and its files get mode 0600. Charts are rendered
/// without a cluster, for an install and for an upgrade.
///
/// # Errors
/// [`Error::Input`] when a chart cannot be rendered, or the directory has content or cannot be written. No file is
/// left behind. [`Error::Interrupted`] when the run is cancelled.
pub async fn freeze_within(input: &Input, directory: &Path, run: &Run) -> Result<(), Error> {
    source::write_frozen(input, &chart::render_for_freezing(input, run).await?, directory)
}
