//! From options and a kubeconfig to a tower service that reaches the server.
//!
//! `kubeconfig` picks a cluster and a user, and `settings` lays the options over them. A connection is then opened by
//! `proxy` and secured by `tls`. The `service` adds the `credentials` to each request; they may come from an `exec`
//! plugin, and are renewed when they expire.

mod credentials;
mod exec;
mod kubeconfig;
mod options;
pub(super) mod proxy;
mod service;
mod settings;
mod spare;
pub(super) mod tls;

pub(crate) use self::exec::program;
pub use self::options::ConnectOptions;
pub(super) use self::service::{Anonymous, Authenticated, NoCredentials, Presented};
pub(crate) use self::settings::{AGENT, Settings, bare_host, has_address};
pub(crate) use self::tls::tls_failure;
