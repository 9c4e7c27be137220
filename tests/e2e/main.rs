//! The built binary against real control planes. One test binary keeps the build quick, and lets tests share clusters.

mod bundles;
mod command_line;
mod connection;
mod container;
mod delete;
mod dependencies;
mod diagnosis;
mod dialect;
mod diff;
mod failures;
mod faults;
mod hostile_input;
mod launcher;
mod loader;
mod ordering;
mod overrides;
mod prune;
mod quirks;
mod rbac;
mod readiness;
mod rerun;
mod secrets;
mod support;
mod takeover;
mod wait;
