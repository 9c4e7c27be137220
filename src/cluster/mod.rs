//! A client for the length of one run: readiness, the one retry policy, and watches.

mod connection;
mod handle;
mod probe;
mod ready;
mod retry;
mod watch;

pub use self::connection::Connection;
pub use self::handle::Cluster;
pub use self::probe::Endpoint;
pub(crate) use self::retry::Retry;
pub(crate) use self::watch::WatchEvent;
