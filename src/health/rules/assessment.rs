//! What a rule answers, and what it may ask.

use serde_json::Value;

use crate::manifest::Definition;
use crate::report::Health;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::health) struct Status {
    pub health: Health,
    pub detail: String,
}

impl Health {
    pub(in crate::health) fn because(self, detail: impl Into<String>) -> Status {
        Status { health: self, detail: detail.into() }
    }
}

/// Facts about other objects. Each is asked for only when it decides the answer.
pub(in crate::health) trait Facts {
    /// None when that cannot be told.
    fn has_ready_node(&self) -> Option<bool>;
    /// Whether claims of this class are bound only once a pod uses them.
    fn binds_on_first_use(&self, class: &str) -> bool;
    fn reporting(&self) -> Reporting;
    /// Whether the object is so new, or so newly changed, that its controller may not have written yet.
    fn is_young(&self) -> bool;
}

/// What a kind's CRD promises about its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::health) enum Reporting {
    /// The schema has conditions, so their absence means "not yet".
    Conditions,
    /// A controller may write a status, and may not.
    Perhaps,
    /// Nothing tells that conditions will ever come.
    Unspecified,
    /// The kind cannot have a status, so its objects are plain data.
    Never,
}

impl Reporting {
    pub(in crate::health) fn of(definition: &Definition, version: &str) -> Self {
        let schema = definition.schema(version).unwrap_or_default();
        let status = &schema["properties"]["status"];
        let is_open = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
        match () {
            () if status["properties"]["conditions"].is_object() => Self::Conditions,
            () if status.is_null() && !is_open(&schema) => Self::Never,
            () if definition.has_status(version)
                && (status.is_null() || is_open(status) || status["properties"]["observedGeneration"].is_object()) =>
            {
                Self::Perhaps
            }
            () => Self::Unspecified,
        }
    }
}
