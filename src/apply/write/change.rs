//! What carrying out an action did, and the outcome that is reported for it. No I/O.

use serde_json::Value;

use super::desired::Role;
use super::prior::Prior;
use super::target::Sent;
use crate::client::{Failure, Reply, Resource};
use crate::diff::without_server_fields;
use crate::report::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// No write was needed.
    None,
    Created,
    /// The object was written, which need not have changed it.
    Updated,
    Recreated,
}

pub(super) struct Change {
    pub effect: Effect,
    /// The object afterwards, as far as it is known. Null where no write was needed.
    pub after: Value,
    pub caveat: Option<String>,
}

impl Change {
    pub(super) fn new(effect: Effect, after: Value) -> Self {
        Self { effect, after, caveat: None }
    }

    pub(super) fn none() -> Self {
        Self::new(Effect::None, Value::Null)
    }

    pub(super) fn of_reply(reply: &Reply) -> Result<Self, Failure> {
        Ok(Self::new(if reply.created() { Effect::Created } else { Effect::Updated }, reply.object()?))
    }

    pub(super) fn with_caveat(self, caveat: impl Into<String>) -> Self {
        Self { caveat: Some(caveat.into()), ..self }
    }

    /// Never says "unchanged" of an object that an earlier attempt may have changed.
    pub(super) fn outcome(&self, resource: &Resource, role: Role, prior: &Prior, sent: Sent) -> Outcome {
        match (self.effect, prior) {
            _ if sent == Sent::Deleted => Outcome::Configured,
            (Effect::Created, _) => Outcome::Created,
            (Effect::None, _) if sent < Sent::MayHaveLanded => Outcome::Unchanged,
            (Effect::None, _) if role == Role::CreateOnly => Outcome::Created,
            (Effect::Updated, Prior::Absent) if sent >= Sent::MayHaveLanded => Outcome::Created,
            // The content is compared, since the server also raises the resourceVersion for a controller's status.
            (Effect::Updated, Prior::Present(live))
                if sent < Sent::Changed
                    && without_server_fields(resource, live) == without_server_fields(resource, &self.after) =>
            {
                Outcome::Unchanged
            }
            _ => Outcome::Configured,
        }
    }
}
