//! From arguments to a command, and from its end to an exit code.
//!
//! `args` has the options that commands share, and `commands` has a file for each command. A command runs on the
//! `worker` thread with a `session`, calls only the library's public API, and returns an ending for `output` to print.
//! The main thread watches signals and the deadline.

mod args;
mod commands;
mod definition;
mod output;
mod session;
mod worker;

use std::time::Duration;

use bootapply::{Error, Problem};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use self::definition::Cli;
use self::output::{Ending, Exit, Printer, Tally};
use self::session::Session;
use self::worker::Worker;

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

async fn execute(cli: &'static Cli) -> std::io::Result<Exit> {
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
        () = sleep(session.time_left() + OVERRUN) => {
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
    let is_unattended =
        matches!(cli.command.style().tally, Tally::Applied | Tally::Deleted | Tally::Released | Tally::Awaited);
    let flush = timeout(if is_unattended { session.time_left() + WIND_UP } else { Duration::MAX }, printer.flush());
    Ok(tokio::select! {
        // A command whose stdout could not be written does not exit 0.
        delivered = flush => if delivered == Ok(true) || ending.exit != Exit::Done { ending.exit } else { Exit::NotAsAsked },
        signal = signalled() => signal,
    })
}
