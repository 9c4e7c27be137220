//! An object as this run left it.

use serde_json::Value;
use tokio::time::Instant;

use super::digest::hash_template;
use crate::json::Json;

/// A reflector that shows anything older than this is behind.
#[derive(Clone, Debug)]
pub(crate) struct Written {
    pub uid: String,
    pub(super) generation: i64,
    pub(super) template: Option<u64>,
    pub(super) at: Instant,
}

impl Written {
    pub(crate) fn of(object: &Value) -> Self {
        let generation = object["metadata"]["generation"].count();
        Self { uid: object.uid().to_owned(), generation, template: hash_template(object), at: Instant::now() }
    }
}
