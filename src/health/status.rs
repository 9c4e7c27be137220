//! The verdict on one object.
//!
//! A rule makes a [`Status`] from the object alone. The wait may then hold it back, mark it as final, and add the
//! findings that explain it. At the end it becomes the [`ObjectHealth`] of the report.

use crate::error::Source;
use crate::id::ObjectId;
use crate::report::{Finding, Health, ObjectHealth};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Status {
    pub health: Health,
    pub detail: String,
    /// Waiting longer is no use, so the wait ends.
    pub is_final: bool,
    /// A finding shows a failure that time alone is unlikely to mend. The wait goes on all the same.
    pub is_stuck: bool,
    pub findings: Vec<Finding>,
    /// The findings that tell of something wrong, each with the key by which it is reported only once.
    pub causes: Vec<(String, String)>,
    /// What an awaited JSONPath has selected.
    pub value: Option<String>,
}

impl Health {
    pub(super) fn because(self, detail: impl Into<String>) -> Status {
        Status {
            health: self,
            detail: detail.into(),
            is_final: self == Self::Failed,
            is_stuck: false,
            findings: Vec::new(),
            causes: Vec::new(),
            value: None,
        }
    }
}

impl Status {
    pub(super) fn passes(&self) -> bool {
        self.health.passes()
    }

    pub(super) fn of(self, object: ObjectId, source: Option<Source>) -> ObjectStatus {
        ObjectStatus { object, source, status: self }
    }
}

/// A status, and which object has it.
pub(super) struct ObjectStatus {
    pub object: ObjectId,
    pub source: Option<Source>,
    pub status: Status,
}

impl ObjectStatus {
    pub(super) fn to_report(&self) -> ObjectHealth {
        let Self { object, source, status } = self;
        ObjectHealth {
            object: object.clone(),
            source: source.clone(),
            health: status.health,
            detail: status.detail.clone(),
            findings: status.findings.clone(),
            is_stuck: status.is_stuck || status.is_final,
            // The objects of an input are not asked for their values, which may be secret.
            value: status.value.clone().filter(|_| source.is_none()),
        }
    }
}
