//! The arguments that several commands share.

mod connection;
mod input;
mod output;
mod waiting;
mod writing;

use bootapply::{Error, Problem};

pub use self::connection::ConnectionArgs;
pub use self::input::{AssumedCluster, ManifestArgs};
pub use self::output::{TextOrJson, Verbosity, YamlOrJson};
pub use self::waiting::{LogArgs, ReadinessArgs, WaitingArgs};
pub use self::writing::{DryRunArgs, OrderingArgs, WritingArgs};

/// An error in the arguments that clap cannot find by itself.
pub fn usage(cause: impl Into<String>, remedy: &str) -> Error {
    Error::Input(vec![Problem::new(cause).remedy(remedy)])
}
