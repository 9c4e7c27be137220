//! Sets of objects, by kubectl's ApplySet convention: membership, pruning, deleting and releasing.

mod contents;
mod delete;
mod disown;
mod lease;
mod locate;
mod member;
mod members;
mod named;
mod options;
mod order;
mod parent;
mod protect;
mod prune;
mod record;
mod release;
mod remove;
mod set;

pub(crate) use self::contents::{Container, Search};
pub use self::delete::Deletion;
pub(crate) use self::members::member_ids;
pub(crate) use self::options::SetName;
pub use self::options::{ApplySetOptions, DeleteOptions, ProtectedKind, ReleaseOptions};
pub(crate) use self::prune::Membership;
pub(crate) use self::record::Extent;
pub use self::release::release;
pub(crate) use self::set::ApplySet;
