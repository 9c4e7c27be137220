//! Prunes, deletes and releases objects, and decides which objects may get an owner.
//!
//! Every way in which bootapply can make an object go asks the one list of guards in `guard.rs`. A guard that cannot
//! get its facts keeps the object. Prune, `delete` and `release` differ only in how they find their candidates. They
//! then share the pipeline in `removal.rs`, which classifies the candidates, puts them in order, and carries that out.

mod contents;
mod delete;
pub(crate) mod guard;
mod input;
mod options;
mod order;
mod owner;
mod prune;
mod removal;
mod requests;
mod single;
#[cfg(test)]
mod tests;

pub use self::delete::{Deletion, release};
pub use self::options::{ApplySetOptions, DeleteOptions, ProtectedKind};
pub(crate) use self::owner::Owner;
pub(crate) use self::prune::Membership;
pub(crate) use self::requests::release_one;
pub(crate) use self::single::{delete_object, has_failed, remove_unwanted};
