//! The `bootapply` command. It uses only the library's public API.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod cli;

fn main() {
    // Exits at once: a thread may still be blocked on standard input, or on a reader that has stalled.
    std::process::exit(cli::run());
}
