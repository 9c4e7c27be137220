//! What is known of an object before it is written.

use serde_json::Value;

use crate::client::{Failure, Reason, Resource};
use crate::cluster::Cluster;
use crate::id::ObjectId;

/// An object as it was before this run touched it.
pub(in crate::apply) enum Prior {
    Unread,
    /// The object's JSON from a LIST. It stays unparsed, so that a whole tier takes little memory.
    Listed(Box<str>),
    Present(Value),
    Absent,
    /// We may write it, but not read it.
    Unreadable,
}

impl Prior {
    pub(super) fn live(&self) -> Option<&Value> {
        if let Self::Present(live) = self { Some(live) } else { None }
    }

    /// Reads the object if needed. On success, `self` is `Present`, `Absent` or `Unreadable`.
    pub(super) async fn read(&mut self, cluster: &Cluster, resource: &Resource, id: &ObjectId) -> Result<(), Failure> {
        *self = match std::mem::replace(self, Self::Unread) {
            Self::Listed(json) => Self::Present(resource.item(json.as_bytes())?),
            // A denied read is repeated, because the denial may have come from a server that was restarting.
            Self::Unread | Self::Unreadable => match cluster.get(resource, id).await {
                Ok(live) => live.map_or(Self::Absent, Self::Present),
                Err(failure) if failure.reason == Reason::Denied => Self::Unreadable,
                // The kind is not served. The write will fail too, with a more useful error.
                Err(failure) if failure.reason == Reason::NotServed => Self::Absent,
                Err(failure) => return Err(failure),
            },
            known => known,
        };
        Ok(())
    }
}
