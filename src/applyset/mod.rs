//! Sets of objects, by kubectl's ApplySet convention.
//!
//! A member has the set's label. A parent object records the kinds and namespaces in which members may be, so that
//! they can be listed without any file. The parent also holds the lease that lets one run at a time use the set.

mod last_apply;
mod lease;
mod lock;
pub(crate) mod members;
mod parent;
mod set;

pub(crate) use self::last_apply::LastApply;
pub(crate) use self::lock::Lock;
pub(crate) use self::members::member_ids;
pub(crate) use self::parent::{ParentRecord, SetLease, SetScope};
pub(crate) use self::set::{ApplySet, Parents};
