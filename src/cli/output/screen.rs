//! The only code that writes to stdout and stderr.
//!
//! The screen has a thread of its own, so that a reader that stalls or goes away neither stops an apply
//! halfway nor keeps it from its deadline.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::sync::oneshot;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Often enough for the spinner to look alive, and seldom enough to cost nothing over a slow terminal.
const SPINNER_TICK: Duration = Duration::from_millis(150);

pub enum Message {
    Out(String),
    Err(String),
    /// The live line; None removes it.
    Progress(Option<String>),
    /// Answers whether all of stdout was delivered.
    Flush(oneshot::Sender<bool>),
}

pub fn start() -> io::Result<Sender<Message>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || Screen::default().serve(&receiver))?;
    Ok(sender)
}

/// The width of the terminal on stdout. None for a file or a pipe.
pub fn columns() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into())
}

#[derive(Default)]
struct Screen {
    pending: String,
    bar: Option<ProgressBar>,
    is_broken: bool,
}

impl Screen {
    fn serve(mut self, messages: &Receiver<Message>) {
        while let Ok(first) = messages.recv() {
            // All that has piled up goes in one write.
            for message in std::iter::once(first).chain(messages.try_iter().take(1000)) {
                match message {
                    Message::Out(text) => self.pending += &text,
                    Message::Err(text) => {
                        self.write_out();
                        self.write_err(&text);
                    }
                    Message::Progress(Some(text)) => self.bar.get_or_insert_with(spinner).set_message(text),
                    Message::Progress(None) => self.bar.take().iter().for_each(ProgressBar::finish_and_clear),
                    Message::Flush(answer) => {
                        self.write_out();
                        let _ = answer.send(!self.is_broken);
                    }
                }
            }
            self.write_out();
        }
    }

    fn write_out(&mut self) {
        let text = std::mem::take(&mut self.pending);
        if text.is_empty() || self.is_broken {
            return;
        }
        if let Err(error) =
            self.above_bar(|| io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()))
        {
            self.is_broken = true;
            self.write_err(&format!("error: the results cannot be written: {error}\n"));
        }
    }

    fn write_err(&self, text: &str) {
        // There is nowhere left to tell of a failure here.
        let _ = self.above_bar(|| io::stderr().write_all(text.as_bytes()));
    }

    fn above_bar<T>(&self, write: impl FnOnce() -> T) -> T {
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style.tick_chars("|/-\\ "));
    bar.enable_steady_tick(SPINNER_TICK);
    bar
}

const OURS: &str = "bootapply";

/// Sends logs to the screen. Only our own logs are shown, at any level: those of libraries may quote headers
/// and bodies.
pub fn show_logs(verbose: u8, screen: Sender<Message>) {
    let asked = std::env::var("RUST_LOG").ok().and_then(|text| text.parse::<Targets>().ok());
    if verbose > 0 || asked.is_some_and(|targets| targets.would_enable(OURS, &Level::DEBUG)) {
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(move || ToScreen(screen.clone()))
            .with_target(false)
            .log_internal_errors(false);
        tracing_subscriber::registry().with(lines).with(Targets::new().with_target(OURS, Level::TRACE)).init();
    }
}

struct ToScreen(Sender<Message>);

impl Write for ToScreen {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.send(Message::Err(String::from_utf8_lossy(line).into_owned())).map_err(io::Error::other)?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
