//! From arguments to a command, and from its end to an exit code.
//!
//! `args` has the options that commands share, and `commands` has the commands themselves. A command runs on the
//! `Worker` thread with a `session`, calls only the library's public API, and returns an ending for `output` to print.
//! The main thread watches signals and the deadline.

mod args;
mod commands;
mod definition;
mod output;
mod session;

use std::time::Duration;
use std::{io, thread};

use bootapply::{Error, Problem};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::definition::Cli;
use self::output::{Ending, Exit, Printer, Tally};
use self::session::Session;

/// After a signal: how long the command may take to wind up, and then its output to be read.
const WIND_UP: Duration = Duration::from_millis(1200);
const FINAL_FLUSH: Duration = Duration::from_millis(400);
/// How long after the deadline a command may take to report, before it is taken to be stuck in a computation.
const OVERRUN: Duration = Duration::from_secs(3);

pub fn run() -> i32 {
    // The arguments, printer and session are leaked, because the worker's thread may never be joined.
    let cli = Box::leak(Box::new(Cli::from_environment()));
    let started = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
        let exit = runtime.block_on(execute(cli));
        runtime.shutdown_background();
        exit
    });
    started.map_or_else(output::cannot_start, |exit| exit as i32)
}

async fn execute(cli: &'static Cli) -> io::Result<Exit> {
    // As PID 1, a process gets only the signals that it has asked for.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signalled = async || {
        tokio::select! {
            _ = interrupt.recv() => Exit::Interrupted,
            _ = terminate.recv() => Exit::Terminated,
        }
    };
    let printer: &Printer = Box::leak(Box::new(Printer::start(cli.command.style(), &cli.verbosity)?));
    let session: &Session = Box::leak(Box::new(Session::new(&cli.connection, printer)));
    let mut worker = Worker::start(move || cli.command.run(session))?;
    let (result, signal) = tokio::select! {
        result = worker.finish() => (result, None),
        signal = signalled() => {
            session.run.cancel();
            (worker.finish_within(WIND_UP).await.unwrap_or(Err(Error::Interrupted)), Some(signal))
        }
        () = sleep(session.run.time_left() + OVERRUN) => {
            let problem = Problem::new(format!("timed out after {:?}", cli.connection.timeout));
            let overdue = Error::Cluster(problem.remedy("run it again with a longer --timeout"));
            (worker.finish_within(Duration::ZERO).await.unwrap_or(Err(overdue)), None)
        }
    };
    let mut ending = result.unwrap_or_else(|error| Ending::failed(cli.command.exit_for(&error), error));
    ending.exit = signal.unwrap_or(ending.exit);
    printer.finish(&ending);

    if signal.is_some() {
        let _ = timeout(FINAL_FLUSH, printer.flush()).await;
        return Ok(ending.exit);
    }
    // A pager may take its time over a listing, but a script's log must not outlast the deadline.
    let is_unattended = matches!(
        cli.command.style().tally,
        Tally::Applied | Tally::Deleted | Tally::Released | Tally::Awaited | Tally::Values
    );
    let flush = timeout(if is_unattended { session.run.time_left() + WIND_UP } else { Duration::MAX }, printer.flush());
    Ok(tokio::select! {
        // A command whose stdout could not be written does not exit 0.
        delivered = flush => if delivered == Ok(true) || ending.exit != Exit::Done { ending.exit } else { Exit::NotAsAsked },
        signal = signalled() => signal,
    })
}

/// As much as a main thread has. Parsing and comparing recurse over nested objects.
const STACK_BYTES: usize = 8 << 20;
/// How long an abandoned command may take to be dropped, which kills the programs that it started.
const CLEAN_UP: Duration = Duration::from_millis(100);

/// Runs the command on a thread of its own, so that no computation or blocking read can delay signals or the deadline.
struct Worker<T> {
    result: oneshot::Receiver<Option<Result<T, Error>>>,
    abandon: CancellationToken,
}

impl<T: Send + 'static> Worker<T> {
    fn start<F: Future<Output = Result<T, Error>>>(work: impl FnOnce() -> F + Send + 'static) -> io::Result<Self> {
        let (sender, result) = oneshot::channel();
        let abandon = CancellationToken::new();
        let abandoned = abandon.clone();
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let outcome = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let outcome = runtime.block_on(abandoned.run_until_cancelled(work()));
                    runtime.shutdown_background();
                    outcome
                }
                Err(error) => Some(Err(Error::Cluster(Problem::new(format!("cannot start: {error}"))))),
            };
            // Nobody listens once the process is exiting.
            let _ = sender.send(outcome);
        })?;
        Ok(Self { result, abandon })
    }

    async fn finish(&mut self) -> Result<T, Error> {
        let crashed = || Err(Error::Cluster(Problem::new("the command crashed").remedy("report this as a bug")));
        (&mut self.result).await.ok().flatten().unwrap_or_else(crashed)
    }

    /// None when the command has not ended in time. It is then abandoned.
    async fn finish_within(mut self, limit: Duration) -> Option<Result<T, Error>> {
        if let Ok(result) = timeout(limit, self.finish()).await {
            return Some(result);
        }
        self.abandon.cancel();
        timeout(CLEAN_UP, self.result).await.ok()?.ok()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_that_never_yields_is_abandoned() {
        let (_release, blocked) = std::sync::mpsc::channel::<()>();
        let worker = Worker::start(|| async move { Ok(blocked.recv()) }).unwrap();
        assert!(worker.finish_within(Duration::from_millis(10)).await.is_none());
    }
}
