//! Logs, and the message of a panic.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const OURS: &str = "bootapply";

/// Only our own logs are shown, at any level: those of libraries may quote headers and bodies.
/// Returns whether there will be any.
pub fn start_logging(verbose: u8) -> bool {
    let by_default = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // The loader catches these, and reports them as the syntax errors that they are.
        if !panic.location().is_some_and(|place| place.file().contains("libyaml-safer")) {
            by_default(panic);
        }
    }));

    let asked = std::env::var("RUST_LOG").ok().and_then(|text| text.parse::<Targets>().ok());
    let is_logging = verbose > 0 || asked.is_some_and(|targets| targets.would_enable(OURS, &Level::DEBUG));
    if is_logging {
        let lines =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        tracing_subscriber::registry().with(lines).with(Targets::new().with_target(OURS, Level::TRACE)).init();
    }
    is_logging
}
