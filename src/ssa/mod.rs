//! What server-side apply does, worked out without a server.
//!
//! The server records for each field manager the [`FieldSet`] that it owns. An apply sets the fields of its manifest,
//! removes those that its manager alone owned and no longer names, and is refused if it would change a field of another
//! manager. The functions here take an [`ApplyConfig`] and a [`Live`] object, and predict one part of that each.
//!
//! `no_op` and `merge` are apart on purpose. A write is skipped on the word of `no_op`, so it must be cautious.
//! `merge` always gives a result, and is only approximate.

pub(crate) mod adoption;
mod field_set;
pub(crate) mod leftovers;
mod live;
pub(crate) mod merge;
pub(crate) mod no_op;
pub(crate) mod normalize;
mod path;
mod pattern;
mod schema;
mod storage;
pub(crate) mod strategic;

use serde_json::Value;

pub(crate) use self::field_set::FieldSet;
pub(crate) use self::live::{Live, ManagedFields, Operation};
pub(crate) use self::path::{FieldPath, PathElement};
pub(crate) use self::schema::Schema;
use crate::id::ObjectId;

/// What one field manager applies to one object.
#[derive(Clone, Copy)]
pub(crate) struct ApplyConfig<'a> {
    pub id: &'a ObjectId,
    pub body: &'a Value,
    /// The schema of a custom resource, where it is known.
    pub schema: Option<&'a Schema>,
    pub manager: &'a str,
}

#[cfg(test)]
impl<'a> ApplyConfig<'a> {
    /// Under the field manager `us`.
    fn for_test(id: &'a ObjectId, body: &'a Value) -> Self {
        Self { id, body, schema: None, manager: "us" }
    }
}
