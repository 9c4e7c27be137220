//! Sends logs to the screen.

use std::io;
use std::sync::mpsc::Sender;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::screen::Message;

const OURS: &str = "bootapply";

/// Only our own logs are shown, at any level: those of libraries may quote headers and bodies.
pub fn start(verbose: u8, screen: Sender<Message>) {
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

impl io::Write for ToScreen {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.send(Message::Err(String::from_utf8_lossy(line).into_owned())).map_err(io::Error::other)?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
