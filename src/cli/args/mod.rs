//! The arguments that several commands share.

mod connection;
mod input;
mod output;
mod waiting;
mod writing;

use bootapply::{Error, Problem};

pub use self::connection::Connection;
pub use self::input::{AssumedCluster, Manifests};
pub use self::output::{TextOrJson, Verbosity, YamlOrJson};
pub use self::waiting::{Logs, WaitManner, Waiting};
pub use self::writing::{DryRun, Ordering, Writing};

/// An error in the arguments that clap cannot find by itself.
pub fn usage(cause: impl Into<String>, remedy: &str) -> Error {
    Error::Input(vec![Problem::new(cause).remedy(remedy)])
}
