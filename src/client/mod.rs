//! A connection to an API server: credentials, requests and typed failures. It has no deadline and never retries.
//!
//! A `request` is plain data, so that it can be sent again. The `transport` sends it once, through the service that
//! `connect` builds from a kubeconfig. What comes back is a `reply` or a `failure`, which has a `Reason` and the retry
//! policy for that reason. Secret values are removed from the server's words here, so no higher layer sees them.

pub(crate) mod connect;
pub(crate) mod failure;
mod link;
mod reply;
mod request;
pub(crate) mod resource;
pub(crate) mod transport;
pub(crate) mod web;

pub use self::connect::ConnectOptions;
pub(crate) use self::connect::program;
pub(crate) use self::failure::{Failure, Reason, RetryPolicy};
pub(crate) use self::reply::{Page, Pager, Reply, live};
pub(crate) use self::request::{Detail, Request, Secrets, Selection};
pub(crate) use self::resource::Resource;
