//! One checked object, with its place in the input.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::directives::{Directives, Role};
use super::emit::to_yaml;
use super::hooks::{Hook, HookHandling};
use super::readiness::Readiness;
use crate::error::Source;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::is_cluster_scoped;

/// One object as it was read.
// It is no `DynamicObject`, which would drop a misspelt field of `metadata`.
#[derive(Clone)]
pub struct Manifest {
    /// With only a `generateName`, the name is that prefix and a `*`.
    pub(crate) id: ObjectId,
    pub(crate) version: String,
    pub(crate) source: Source,
    /// The patches that were merged into it.
    pub(crate) patched_at: Vec<Source>,
    pub(crate) directives: Directives,
    /// An index into the input's stages. It is 0 in an input without stages.
    pub(crate) stage: usize,
    /// The position of its source among all sources of the input.
    pub(crate) batch: usize,
    /// Whether its source has `${...}` replaced.
    pub(crate) has_variables: bool,
    pub(crate) hook: Option<Hook>,
    pub(super) hooks: HookHandling,
    /// Kept as text: a parsed tree takes about ten times the memory.
    pub(super) json: Arc<str>,
}

impl Manifest {
    /// Its identity as written, before any default namespace applies.
    pub fn id(&self) -> &ObjectId {
        &self.id
    }

    /// Where it starts.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The object as compact JSON.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The object as a YAML document that reads back the same, here and in kubectl.
    pub fn yaml(&self) -> String {
        to_yaml(&self.body())
    }

    pub(crate) fn role(&self) -> Role {
        self.directives.role
    }

    /// Its identity where objects that name no namespace get this one, as far as that is known without a server.
    pub(crate) fn placed_in(&self, namespace: Option<&str>) -> ObjectId {
        let ObjectId { kind, namespace: own, name } = &self.id;
        kind.named(own.as_deref().or(namespace).filter(|_| !is_cluster_scoped(kind)), name)
    }

    /// The field managers whose work on this object counts as ours, given those of the whole run.
    pub(crate) fn adopted_managers(&self, of_run: &[String]) -> Vec<String> {
        of_run.iter().cloned().chain(self.directives.adopt_from.map(str::to_owned)).collect()
    }

    pub(crate) fn body(&self) -> Value {
        // The text is our own encoding of a value within the nesting limit, so it parses.
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub(crate) fn set_body(&mut self, body: &Value) {
        self.json = crate::json::encode(body).into();
    }

    /// An object that bootapply adds by itself; `origin` stands in for its file.
    pub(crate) fn synthetic(id: ObjectId, version: &str, origin: &str, body: &Value) -> Self {
        Self {
            id,
            version: version.to_owned(),
            source: Source::file(origin),
            patched_at: Vec::new(),
            directives: Directives::default(),
            stage: 0,
            batch: 0,
            has_variables: true,
            hook: None,
            hooks: HookHandling::Unordered,
            json: crate::json::encode(body).into(),
        }
    }

    /// An object from the cluster, to be judged by the readiness annotations that it was applied with.
    pub(crate) fn of_live(id: ObjectId, version: &str, live: &Value) -> Self {
        let mut manifest = Self::synthetic(id, version, "<cluster>", live);
        for key in Readiness::ANNOTATIONS {
            if let Some(value) = live.annotation(key) {
                // A rule that someone has made invalid since leaves the kind's own rule in force.
                let _ = manifest.directives.readiness.set(key, value);
            }
        }
        manifest
    }
}

/// Leaves out the body, which may be a Secret's.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manifest").field("id", &self.id).field("source", &self.source).finish_non_exhaustive()
    }
}
