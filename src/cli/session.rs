//! What every command has: the global arguments, the printer and the run.
//!
//! A command asks its session for the input and the cluster. The two are prepared side by side, so that an error in the
//! input is told at once, whatever the state of the server.

use std::io::{IsTerminal, stdin};

use bootapply::{Cluster, Deadlines, Error, Input, LoadOptions, Run};

use super::args::{ConnectionArgs, ManifestArgs, usage};
use super::output::Printer;

pub struct Session {
    pub connection: &'static ConnectionArgs,
    pub printer: &'static Printer,
    pub run: Run,
}

impl Session {
    pub fn new(connection: &'static ConnectionArgs, printer: &'static Printer) -> Self {
        let mut deadlines = Deadlines::default();
        (deadlines.timeout, deadlines.missing_timeout) = (connection.timeout, connection.missing_timeout);
        Self { connection, printer, run: Run::new(deadlines, |event| printer.event(&event)) }
    }

    pub async fn connect(&self) -> Result<Cluster, Error> {
        Cluster::connect(&self.connection.options(), &self.run).await
    }

    /// With a `cluster`, connections to it are opened during parsing.
    pub async fn load(
        &self,
        cluster: Option<&Cluster>,
        manifests: &ManifestArgs,
        mut options: LoadOptions,
    ) -> Result<Input, Error> {
        if manifests.paths().is_empty() {
            return Err(usage("no PATH was given", "name a directory, a file, or - for standard input"));
        }
        options.namespace = options.namespace.or(self.connection.namespace.clone());
        let input = match cluster {
            Some(cluster) => bootapply::load_sources_for(cluster, manifests.sources(), &options).await?,
            None => bootapply::load_sources(manifests.sources(), &options, &self.run).await?,
        };
        self.printer.warnings(input.warnings());
        self.printer.skipped_files(input.skipped_files());
        Ok(input)
    }

    /// Loads while it connects. Charts are left for the command to render, once the server is up.
    pub async fn load_and_connect(&self, manifests: &ManifestArgs) -> Result<(Input, Cluster), Error> {
        self.load_while_connecting(manifests, manifests.options()?).await
    }

    /// A set without a PATH stands for all its members.
    pub async fn load_unless_whole_set(
        &self,
        manifests: &ManifestArgs,
        options: LoadOptions,
        names_a_set: bool,
    ) -> Result<(Option<Input>, Cluster), Error> {
        if names_a_set && manifests.are_absent() {
            return Ok((None, self.connect().await?));
        }
        self.load_while_connecting(manifests, options).await.map(|(input, cluster)| (Some(input), cluster))
    }

    pub async fn load_while_connecting(
        &self,
        manifests: &ManifestArgs,
        mut options: LoadOptions,
    ) -> Result<(Input, Cluster), Error> {
        options.defer_charts = true;
        if self.connection.wait_for_kubeconfig {
            return tokio::try_join!(self.load(None, manifests, options), self.connect());
        }
        let cluster = match self.connect().await {
            Ok(cluster) => cluster,
            Err(Error::Input(problems)) if !self.run.time_left().is_zero() => {
                return Err(Error::Input(match self.load(None, manifests, options).await {
                    Err(Error::Input(of_input)) => [of_input, problems].concat(),
                    _ => problems,
                }));
            }
            Err(error) => return Err(error),
        };
        // A credential plugin must not read from the terminal while we do.
        if !(manifests.reads_stdin() && stdin().is_terminal()) {
            // As a task, the wait goes on when loading ends first. The command then gets its result.
            let early = cluster.clone();
            tokio::spawn(async move { early.ready().await });
        }
        Ok((self.load(Some(&cluster), manifests, options).await?, cluster))
    }
}
