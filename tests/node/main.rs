//! The built binary on a real node. The node needs root, so `cargo test` ignores these tests; scripts/test-node runs them.

mod bootstrap;
mod diagnosis;
mod image;
#[path = "../e2e/support/process.rs"]
#[allow(dead_code, reason = "the e2e tests use the rest")]
mod process;
mod support;
mod takeover;
mod workloads;
