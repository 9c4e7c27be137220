//! Whether objects work, and waiting until they do.
//!
//! A `reflector` keeps a copy of part of the cluster current, and the `cache` shares reflectors among waits. The
//! `rules` turn an object into a `status`, without I/O. A `subject` joins the two for one awaited object, and `wait`
//! checks its subjects again after every change. `explain` and `diagnose` say why an object is not ready.

mod cache;
mod commands;
mod diagnose;
mod digest;
mod explain;
mod facts;
mod history;
mod quote;
mod reflector;
mod rules;
mod status;
mod subject;
mod wait;

pub(crate) use self::cache::{Cache, View};
pub(crate) use self::commands::health_of;
pub use self::commands::{RequiredPod, Target, wait};
pub(crate) use self::digest::Projection;
pub(crate) use self::history::Written;
pub(crate) use self::reflector::{Names, WatchError};
pub(crate) use self::rules::blockers;
pub(crate) use self::subject::Subject;
pub use self::wait::WaitOptions;
pub(crate) use self::wait::{await_dependencies, await_gone, await_ready, diagnose_until_ready};
pub use crate::manifest::readiness::{Condition, JsonPathTest, Until};
