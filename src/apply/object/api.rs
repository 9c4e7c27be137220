//! All that the write of one object asks of the server and of the rest of the run.

use std::sync::Arc;

use serde_json::Value;

use super::decide::RunFacts;
use super::desired::Desired;
use crate::client::{Detail, Failure, Resource, Selection};
use crate::cluster::Read;
use crate::error::Problem;
use crate::id::ObjectId;
use crate::ssa::{Live, Schema};

/// Each request is one attempt.
pub(in crate::apply) trait ObjectApi {
    /// None when the object does not exist.
    async fn get(&mut self, desired: &Desired) -> Result<Option<Live>, Failure>;
    async fn send(&mut self, desired: &Desired, request: WriteRequest<'_>) -> Result<Answer, Failure>;
    /// Deletes the object, with the UID and the resourceVersion of `live` as preconditions.
    async fn delete(&mut self, desired: &Desired, live: &Live) -> Result<(), Failure>;
    async fn list(
        &mut self,
        detail: Detail,
        resource: &Resource,
        selection: &Selection,
        each: impl FnMut(Value) + Send,
    ) -> Result<(), Failure>;
    /// Whether the object's kind is served in this version.
    async fn serves(&mut self, version: &str) -> Result<bool, Failure>;
    /// The schema of a CRD outside the input. Absent for a kind that has no CRD, or whose CRD does not prune.
    /// It may have been read for an earlier object, unless it must be `fresh`.
    async fn schema(&mut self, resource: &Resource, fresh: bool) -> Result<Read<Arc<Schema>>, Failure>;
    async fn autoscaler(&mut self, id: &ObjectId) -> Result<Autoscaler, Failure>;
    /// Fails for an object that is another set's member, or whose namespace is being deleted.
    async fn check_may_write(&mut self, live: &Live) -> Result<(), Failure>;
    /// Fails unless the ServiceAccount exists, or will by the time that this object is written.
    async fn check_account(&mut self, name: &str) -> Result<(), Failure>;
    /// What this run has done that bears on a failure.
    async fn facts(&mut self, failure: &Failure) -> RunFacts;
    /// Waits until the next attempt is due, or gives up with the failure to report.
    async fn pause(&mut self, failure: Failure) -> Result<(), Failure>;
    /// Warns once, however many attempts the object takes.
    fn warn(&mut self, problem: Problem);
}

/// Whether an autoscaler targets the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::apply) enum Autoscaler {
    None,
    Present,
    /// This run prunes it, so the manifest decides again.
    Pruned,
    /// We may not list autoscalers.
    Hidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::apply) enum Verb {
    Create,
    Apply { force: bool },
    MergePatch,
}

pub(in crate::apply) struct WriteRequest<'a> {
    pub verb: Verb,
    pub body: &'a Value,
    pub dry_run: bool,
    /// Whether the server's warnings reach the user.
    pub reports_warnings: bool,
    pub reply: Detail,
}

impl<'a> WriteRequest<'a> {
    pub(super) fn new(verb: Verb, body: &'a Value) -> Self {
        Self { verb, body, dry_run: false, reports_warnings: true, reply: Detail::Whole }
    }

    pub(super) fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// A dry run that is sent only to learn something, so that the server's warnings would mislead.
    pub(super) fn probe(self) -> Self {
        Self { dry_run: true, reports_warnings: false, ..self }
    }

    pub(super) fn metadata_only(self) -> Self {
        Self { reply: Detail::Metadata, ..self }
    }
}

/// The server's answer to a write.
pub(in crate::apply) struct Answer {
    pub is_created: bool,
    pub object: Live,
}
