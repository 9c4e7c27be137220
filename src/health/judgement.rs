//! The verdict on one object in one round.

use super::cache::{Snapshot, View};
use super::reflector::WatchError;
use super::rules::Status;
use crate::id::ObjectId;
use crate::report::{Health, ObjectHealth};

pub(super) struct Judgement {
    pub entry: ObjectHealth,
    pub outlook: Outlook,
    /// The findings that tell of something wrong, each with the key by which it is reported only once.
    pub causes: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlook {
    Open,
    /// Waiting longer is no use.
    Final,
    /// A Job with a TTL is absent, and no event tells whether it ever ran.
    Untraced,
}

impl Judgement {
    pub(super) fn new(object: ObjectId, Status { health, detail }: Status) -> Self {
        let entry = ObjectHealth { object, source: None, health, detail, findings: Vec::new() };
        let outlook = if health == Health::Failed { Outlook::Final } else { Outlook::Open };
        Self { entry, outlook, causes: Vec::new() }
    }

    pub(super) fn passes(&self) -> bool {
        self.entry.health.passes()
    }
}

/// What to say when a reflector has nothing to show. An object that cannot be read never passes a wait.
pub(super) fn unread(view: &View<'_>, snapshot: &Snapshot) -> Option<Status> {
    let health = match snapshot.trouble {
        None | Some(WatchError::Retrying(_)) if snapshot.read_at.is_some() => return None,
        _ if !view.cache.follows() => Health::Unknown,
        Some(WatchError::GivenUp(_)) => Health::Failed,
        _ => Health::Progressing,
    };
    let cause = snapshot.trouble.as_ref().map(|trouble| format!("it cannot be read: {}", trouble.failure().message));
    Some(health.because(cause.unwrap_or_else(|| "it has not been read yet".to_owned())))
}
