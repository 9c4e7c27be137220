//! A `Case` gives a test a directory, a namespace and an API group of its own.
//! In files and arguments, `$NS` stands for that namespace; the group is `$NS.example.com`.

mod case;
mod kubelet;
mod objects;
mod process;
mod webhook;

use std::io::Write;

pub use serde_json::{Value, json};
pub use testbed::{Action, ControlPlane, User, eventually};

pub use self::case::Case;
pub use self::objects::*;
pub use self::process::{Ran, Running, at_deadline, run};
pub use self::webhook::Webhook;

pub const BINARY: &str = env!("CARGO_BIN_EXE_bootapply");

/// The generators of a seeded test, `TEST_SEEDS` in number. Each seed is printed, so that a failure can be repeated.
pub fn seeds() -> impl Iterator<Item = fastrand::Rng> {
    let count = std::env::var("TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    (1..=count).inspect(|seed| println!("seed {seed}")).map(fastrand::Rng::with_seed)
}

/// Writes past the test harness, which hides what a passing test prints.
pub fn say_skipped(reason: &str) {
    let test = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", test.name().unwrap_or_default());
}

/// A path in the checkout.
pub fn project(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The folder of a real install bundle, from beside the checkout. Without `../shared` the test is skipped.
pub fn bundle(name: &str) -> Option<std::path::PathBuf> {
    let path = project("../shared/bundles").join(name);
    if !project("../shared").exists() {
        say_skipped(&format!("there is no ../shared with the bundle {name}"));
        return None;
    }
    assert!(path.exists(), "there is no bundle at {}; docs/testing.md says where to get it", path.display());
    Some(path)
}
