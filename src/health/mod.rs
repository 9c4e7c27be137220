//! Whether objects work: pure rules, reflectors that follow the cluster, and waits made of the two.

mod cache;
mod diagnose;
mod digest;
mod explain;
mod facts;
mod filing;
mod history;
mod judgement;
mod logs;
mod options;
mod quote;
mod reflector;
mod required;
mod rules;
mod status;
mod subject;
mod target;
mod until;
mod wait;
mod waits;
mod written;

pub(crate) use self::cache::Cache;
pub use self::options::WaitOptions;
pub use self::required::RequiredPod;
pub(crate) use self::rules::blockers;
pub use self::status::{status, status_with};
pub(crate) use self::subject::Subject;
pub use self::target::{Target, wait, wait_with};
pub use self::until::Until;
pub(crate) use self::waits::{await_dependencies, await_gone, await_ready};
pub(crate) use self::written::Written;
pub use crate::manifest::readiness::JsonPathTest;
