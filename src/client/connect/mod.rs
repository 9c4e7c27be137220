//! From options and a kubeconfig to a tower service that reaches the server.

mod credentials;
mod exec;
mod kubeconfig;
mod options;
pub(super) mod proxy;
mod service;
mod settings;
pub(super) mod tls;

pub use self::options::ConnectOptions;
pub(super) use self::service::{Anonymous, Authenticated, NoCredentials, Presented};
pub(crate) use self::settings::{AGENT, Settings, bare_host, has_address};
pub(crate) use self::tls::tls_failure;
