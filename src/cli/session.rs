//! What commands do alike: load, connect, and both at once.

use std::io::{IsTerminal, stdin};
use std::time::Duration;

use bootapply::{Cluster, Deadlines, Error, Input, LoadOptions, Problem, Run};
use tokio::time::{Instant, sleep};

use super::args::{Cli, Manifests, usage};
use super::output::Printer;

pub struct Session<'a> {
    pub cli: &'a Cli,
    pub printer: &'a Printer,
    pub run: Run,
    started: Instant,
}

impl<'a> Session<'a> {
    pub fn new(cli: &'a Cli, printer: &'a Printer) -> Self {
        let mut deadlines = Deadlines::default();
        (deadlines.timeout, deadlines.missing_timeout) = (cli.connection.timeout, cli.connection.missing_timeout);
        let listener = printer.clone();
        Self { cli, printer, run: Run::new(deadlines, move |event| listener.event(&event)), started: Instant::now() }
    }

    pub fn time_left(&self) -> Duration {
        self.cli.connection.timeout.min(Duration::from_secs(1 << 30)).saturating_sub(self.started.elapsed())
    }

    pub fn connect(&self) -> Result<Cluster, Error> {
        Cluster::new(&self.cli.connection.options(), &self.run)
    }

    pub async fn load(&self, manifests: &Manifests, options: LoadOptions) -> Result<Input, Error> {
        let paths = manifests.paths();
        if paths.is_empty() {
            return Err(usage("no PATH was given", "name a directory, a file, or - for standard input"));
        }
        let loading = tokio::task::spawn_blocking(move || bootapply::load(&paths, &options));
        let overdue = async {
            let timeout = self.cli.connection.timeout;
            if timeout > Duration::from_secs(2) {
                sleep(Duration::from_secs(2)).await;
                self.printer.note(if manifests.reads_stdin() {
                    "waiting for the end of standard input"
                } else {
                    "reading the input"
                });
            }
            sleep(self.time_left()).await;
            usage(format!("timed out after {timeout:?} while reading the input"), "check what writes to it")
        };
        let input = tokio::select! {
            loaded = loading => loaded.map_err(|_| Error::Input(vec![Problem::new("the loader crashed")]))??,
            error = overdue => return Err(error),
        };
        input.warnings().iter().for_each(|warning| self.printer.warn(warning));
        match input.skipped_files() {
            [] => {}
            files if self.cli.verbose > 0 => {
                files.iter().for_each(|file| self.printer.note(&format!("skipped {}", file.display())))
            }
            files => self
                .printer
                .note(&format!("files skipped for not ending in .yaml, .yml or .json: {}; -v lists them", files.len())),
        }
        Ok(input)
    }

    /// Loads while it connects. A fault in the input is told at once, whatever the state of the server.
    pub async fn load_and_connect(
        &self,
        manifests: &Manifests,
        options: LoadOptions,
    ) -> Result<(Input, Cluster), Error> {
        let load = self.load(manifests, options);
        // A credential plugin must not read from the terminal while we do.
        if manifests.reads_stdin() && stdin().is_terminal() {
            return Ok((load.await?, self.connect()?));
        }
        let cluster = match self.connect() {
            Ok(cluster) => cluster,
            Err(Error::Input(problems)) => {
                let of_input = if let Err(Error::Input(problems)) = load.await { problems } else { Vec::new() };
                return Err(Error::Input(of_input.into_iter().chain(problems).collect()));
            }
            Err(error) => return Err(error),
        };
        // As a task, it goes on when loading ends first. The command then meets its result.
        let early = cluster.clone();
        tokio::spawn(async move { early.ready().await });
        Ok((load.await?, cluster))
    }

    /// The same, with `--owner` resolved.
    pub async fn prepare(&self, manifests: &Manifests, options: LoadOptions) -> Result<(Input, Cluster), Error> {
        let (mut input, cluster) = self.load_and_connect(manifests, options).await?;
        if let Some(owner) = &manifests.owner {
            bootapply::set_owner(&cluster, &mut input, owner).await?;
        }
        Ok((input, cluster))
    }

    /// Needs a cluster only for `--owner`.
    pub async fn prepare_offline(&self, manifests: &Manifests) -> Result<Input, Error> {
        match manifests.owner {
            Some(_) => Ok(self.prepare(manifests, manifests.options()?).await?.0),
            None => self.load(manifests, manifests.options()?).await,
        }
    }
}
