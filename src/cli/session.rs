//! What every command has: the global arguments, the printer and the run.
//!
//! A command asks its session for the input and the cluster. The two are prepared side by side, so that an error in the
//! input is told at once, whatever the state of the server.

use std::io::{IsTerminal, stdin};
use std::time::Duration;

use bootapply::{ApplyOptions, Cluster, Deadlines, Error, Input, LoadOptions, Run};
use tokio::time::Instant;

use super::args::{AssumedCluster, ConnectionArgs, ManifestArgs, Verbosity, usage};
use super::output::Printer;

pub struct Session<'a> {
    pub connection: &'a ConnectionArgs,
    pub verbosity: &'a Verbosity,
    /// Builds the definition of the command line, for completions and man pages.
    pub definition: fn() -> clap::Command,
    pub printer: &'a Printer,
    pub run: Run,
    started: Instant,
}

impl<'a> Session<'a> {
    pub fn new(
        connection: &'a ConnectionArgs,
        verbosity: &'a Verbosity,
        definition: fn() -> clap::Command,
        printer: &'a Printer,
    ) -> Self {
        let mut deadlines = Deadlines::default();
        (deadlines.timeout, deadlines.missing_timeout) = (connection.timeout, connection.missing_timeout);
        let listener = printer.clone();
        Self {
            connection,
            verbosity,
            definition,
            printer,
            run: Run::new(deadlines, move |event| listener.event(&event)),
            started: Instant::now(),
        }
    }

    pub fn time_left(&self) -> Duration {
        // A longer time would overflow the clock.
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        self.connection.timeout.min(YEAR).saturating_sub(self.started.elapsed())
    }

    pub async fn connect(&self) -> Result<Cluster, Error> {
        Cluster::connect(&self.connection.options(), &self.run).await
    }

    pub async fn load(&self, manifests: &ManifestArgs, options: LoadOptions) -> Result<Input, Error> {
        self.load_for(None, manifests, options).await
    }

    /// With a `cluster`, the first reads of an apply start during parsing.
    async fn load_for(
        &self,
        cluster: Option<&Cluster>,
        manifests: &ManifestArgs,
        mut options: LoadOptions,
    ) -> Result<Input, Error> {
        if manifests.paths().is_empty() {
            return Err(usage("no PATH was given", "name a directory, a file, or - for standard input"));
        }
        self.printer.warnings(&manifests.empty_variable_warnings());
        options.namespace = options.namespace.or(self.connection.options().namespace);
        let input = match cluster {
            Some(cluster) => bootapply::load_sources_for(cluster, manifests.sources(), &options).await?,
            None => bootapply::load_sources(manifests.sources(), &options, &self.run).await?,
        };
        self.printer.warnings(input.warnings());
        match input.skipped_files() {
            [] => {}
            files if self.verbosity.verbose > 0 => {
                files.iter().for_each(|file| self.printer.note(&format!("skipped {}", file.display())))
            }
            files => self
                .printer
                .note(&format!("files skipped for not ending in .yaml, .yml or .json: {}; -v lists them", files.len())),
        }
        Ok(input)
    }

    /// Loads while it connects. Charts are left for the command to render, once the server is up.
    pub async fn load_and_connect(&self, manifests: &ManifestArgs) -> Result<(Input, Cluster), Error> {
        self.load_while_connecting(manifests, manifests.options()?, false).await
    }

    /// A set without a PATH stands for all its members.
    pub async fn load_unless_whole_set(
        &self,
        manifests: &ManifestArgs,
        names_a_set: bool,
    ) -> Result<(Option<Input>, Cluster), Error> {
        if names_a_set && manifests.are_absent() {
            return Ok((None, self.connect().await?));
        }
        self.load_and_connect(manifests).await.map(|(input, cluster)| (Some(input), cluster))
    }

    /// `reads_early` is for an apply or a diff that names no set, since a set's members are read under its lease.
    pub async fn load_while_connecting(
        &self,
        manifests: &ManifestArgs,
        mut options: LoadOptions,
        reads_early: bool,
    ) -> Result<(Input, Cluster), Error> {
        options.defer_charts = true;
        if self.connection.wait_for_kubeconfig {
            return tokio::try_join!(self.load(manifests, options), self.connect());
        }
        let cluster = match self.connect().await {
            Ok(cluster) => cluster,
            Err(Error::Input(problems)) if !self.time_left().is_zero() => {
                let of_input = if let Err(Error::Input(problems)) = self.load(manifests, options).await {
                    problems
                } else {
                    Vec::new()
                };
                return Err(Error::Input([of_input, problems].concat()));
            }
            Err(error) => return Err(error),
        };
        // A credential plugin must not read from the terminal while we do.
        if !(manifests.reads_stdin() && stdin().is_terminal()) {
            // As a task, the wait goes on when loading ends first. The command then gets its result.
            let early = cluster.clone();
            tokio::spawn(async move { early.ready().await });
        }
        Ok((self.load_for(reads_early.then_some(&cluster), manifests, options).await?, cluster))
    }

    /// Needs a cluster only for `--owner`.
    pub async fn prepare_offline(&self, manifests: &ManifestArgs, assumed: &AssumedCluster) -> Result<Input, Error> {
        let mut options = manifests.options()?;
        assumed.add_to(&mut options);
        if manifests.owner.is_none() {
            return self.load(manifests, options).await;
        }
        let (input, cluster) = self.load_while_connecting(manifests, options, false).await?;
        let mut with_owner = ApplyOptions::default();
        with_owner.owner.clone_from(&manifests.owner);
        bootapply::render(&cluster, &input, &with_owner).await
    }
}
