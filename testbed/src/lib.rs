//! A throwaway Kubernetes control plane on loopback, and the servers that tests put around it.
//!
//! Everything here panics when it cannot do its job: a control plane that cannot be had is a failure.

mod api;
pub mod binaries;
mod catalogue;
mod control_plane;
pub mod http;
mod lag;
mod pki;
mod process;
mod relay;
pub mod tenants;

pub use crate::api::Api;
pub use crate::catalogue::{absent, paths_of};
pub use crate::control_plane::{ControlPlane, User};
pub use crate::lag::Lag;
pub use crate::pki::{Authority, Identity};
pub use crate::process::{eventually, free_port, signal};
pub use crate::relay::{Action, Relay, Seen};
