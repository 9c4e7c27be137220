//! Runs a program for its output, without a shell. Dropping the future kills the program.
//!
//! A program has ended when it exits, not when its pipes close: an agent that it started may hold them for hours.
//! What it wrote to standard error may quote a Secret from any source of the input, so a [`SourceError`] keeps that
//! text apart until all sources are parsed and it can be masked.

use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::future::maybe_done;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::fetch::hide_credentials;
use super::file::ByteCount;
use super::origin::stopped;
use crate::error::Problem;
use crate::run::Run;

const READ_BYTES: usize = 64 << 10;
/// How much of the end of standard error is kept. It is more than is shown, so that the cut follows the masking.
const KEPT_BYTES: usize = 64 << 10;
const SHOWN_BYTES: usize = 4 << 10;
/// How long the pipes may take to close after the exit, as when the output goes through a `tee`.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// What a program that succeeded printed.
pub(crate) struct Output {
    pub bytes: Vec<u8>,
    /// False when a process that the program left behind still holds the pipe, and could write more.
    is_complete: bool,
}

impl Output {
    /// Fails unless this is all of it. A manifest that was cut short is often valid, and its apply removes the rest.
    pub(crate) fn whole(self) -> Result<Vec<u8>, Problem> {
        let problem = Problem::new("the program left a process that holds its output, which may be incomplete")
            .remedy("have the program wait for that process, or redirect the process's standard output");
        if self.is_complete { Ok(self.bytes) } else { Err(problem) }
    }
}

/// Why a source gave nothing.
pub(crate) struct SourceError {
    pub problem: Problem,
    /// The end of what its program wrote to standard error. It is not masked yet.
    pub stderr: String,
}

impl From<Problem> for SourceError {
    fn from(problem: Problem) -> Self {
        Self { problem, stderr: String::new() }
    }
}

impl SourceError {
    /// The problem, with the program's last words on one line.
    pub(crate) fn into_problem(self, mask: impl Fn(&str) -> String) -> Problem {
        let masked = mask(&self.stderr);
        let lines: Vec<_> =
            masked.lines().map(str::trim).filter(|line| !line.is_empty()).map(hide_credentials).collect();
        let said = lines.join("; ");
        let cause = match said.len() {
            0 => return self.problem,
            1..=SHOWN_BYTES => format!("{}: {said}", self.problem.cause),
            length => format!("{}: ...{}", self.problem.cause, &said[said.ceil_char_boundary(length - SHOWN_BYTES)..]),
        };
        Problem { cause, ..self.problem }
    }
}

pub(crate) fn start(command: &mut Command) -> io::Result<Child> {
    // Standard input may carry manifests, which the program must not consume.
    spawn(command.stdin(Stdio::null()))
}

/// For a program that [`output_for`] writes to.
pub(crate) fn start_with_stdin(command: &mut Command) -> io::Result<Child> {
    spawn(command.stdin(Stdio::piped()))
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()
}

pub(crate) fn cannot_start(program: &str, error: &io::Error, how_to_get: &str) -> Problem {
    match error.kind() {
        io::ErrorKind::NotFound => {
            Problem::new(format!("{program} is not installed, or not on PATH")).remedy(how_to_get)
        }
        _ => Problem::new(format!("{program} cannot be started: {error}")).remedy("check that it is executable"),
    }
}

/// Waits for the program until the run stops.
pub(crate) async fn output(program: &str, child: Child, run: &Run, count: &ByteCount) -> Result<Output, SourceError> {
    let (mut bytes, mut stderr) = (Vec::new(), Vec::new());
    let problem = match run.until_stopped(read_until_exit(child, &mut bytes, &mut stderr, count)).await {
        Ok(Ok((status, is_complete))) if status.success() => return Ok(Output { bytes, is_complete }),
        Ok(Ok((status, _))) => Problem::new(format!("{program} failed ({status})")),
        Ok(Err(problem)) => return Err(problem.into()),
        Err(stop) => stopped(stop),
    };
    let was_cut = stderr.len() == KEPT_BYTES;
    let stderr = String::from_utf8_lossy(&stderr);
    // A text that was cut may start in the middle of a URL or a password, which could not be recognised.
    let whole_words = if was_cut { stderr.trim_start_matches(|c: char| !c.is_whitespace()) } else { &stderr };
    Err(SourceError { problem, stderr: whole_words.to_owned() })
}

/// Like [`output`], and writes `input` to the program meanwhile.
pub(crate) async fn output_for(
    program: &str,
    mut child: Child,
    input: &[u8],
    run: &Run,
    count: &ByteCount,
) -> Result<Output, SourceError> {
    let stdin = child.stdin.take();
    let write = async move {
        if let Some(mut stdin) = stdin {
            // A program that ends without reading says why itself.
            let _ = stdin.write_all(input).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        output = output(program, child, run, count) => output,
        never = write => never,
    }
}

/// Gives the exit status, and whether standard output was closed.
async fn read_until_exit(
    mut child: Child,
    output: &mut Vec<u8>,
    message: &mut Vec<u8>,
    count: &ByteCount,
) -> Result<(ExitStatus, bool), Problem> {
    let keep_end = |piece: &[u8]| {
        message.extend_from_slice(piece);
        message.drain(..message.len().saturating_sub(KEPT_BYTES));
        Ok(())
    };
    let mut stdout = pin!(read_pieces(child.stdout.take(), |piece| count.append(output, piece)));
    let mut stderr = pin!(maybe_done(read_pieces(child.stderr.take(), keep_end)));
    let until_exit = async {
        tokio::select! {
            read = &mut stdout => {
                read?;
                Ok((child.wait().await.map_err(lost)?, true))
            }
            status = child.wait() => {
                let status = status.map_err(lost)?;
                let read = timeout(CLOSING_TIME, &mut stdout).await.ok().transpose()?;
                Ok::<_, Problem>((status, read.is_some()))
            }
        }
    };
    let mut until_exit = pin!(until_exit);
    let (status, is_complete) = tokio::select! {
        ended = &mut until_exit => ended?,
        () = &mut stderr => until_exit.await?,
    };
    if !status.success() {
        // What has not come by then is another process's to say.
        let _ = timeout(CLOSING_TIME, stderr).await;
    }
    Ok((status, is_complete))
}

async fn read_pieces(
    stream: Option<impl AsyncRead + Unpin>,
    mut each: impl FnMut(&[u8]) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let Some(mut stream) = stream else { return Ok(()) };
    let mut buffer = vec![0; READ_BYTES];
    loop {
        match stream.read(&mut buffer).await.map_err(lost)? {
            0 => return Ok(()),
            length => each(&buffer[..length])?,
        }
    }
}

fn lost(error: io::Error) -> Problem {
    Problem::new(format!("the program's output cannot be read: {error}"))
}
