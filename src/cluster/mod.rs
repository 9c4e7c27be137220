//! A client for the length of one run: readiness, the one retry policy, and watches.
//!
//! A `Connection` holds what outlives a run: sockets, credentials and the discovery cache. A `Cluster` binds it to one
//! `Run`, so that every request ends at that run's deadline or cancellation. `Cluster::send` makes one attempt. A
//! caller that wants more goes through `retry`, where the failure's own policy says for how long.

mod connection;
mod handle;
mod probe;
mod ready;
mod retry;

pub use self::connection::Connection;
pub use self::handle::Cluster;
pub(crate) use self::handle::{Read, WatchEvent};
pub use self::probe::Endpoint;
pub(crate) use self::retry::Retry;
