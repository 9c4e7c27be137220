//! The state of one object's write, and the plain steps of it: reading, validating, creating, applying and reporting.

use std::sync::Arc;

use serde_json::{Value, json};

use super::api::{Answer, ObjectApi, Verb, WriteRequest};
use super::decide::{Action, Method, Situation, decide, terminating};
use super::desired::Desired;
use super::dry_run::refuse_conflicts;
use super::recreate::{self, Replacement};
use super::{digest, live_patch, patch};
use crate::apply::options::{RunMode, Validation};
use crate::client::failure::{Refusal, RefusedField};
use crate::client::{Detail, Failure, Reason, Resource, RetryPolicy, Secrets};
use crate::cluster::Read;
use crate::diff::{self, without_server_fields};
use crate::error::{Problem, listed};
use crate::health::Written;
use crate::id::ObjectId;
use crate::json::Json;
use crate::kinds::{SECRET, is_built_in, token_account};
use crate::manifest::directives::{MADE_BY, OnConflict, Role};
use crate::mask::Masker;
use crate::ownership::marks::PART_OF;
use crate::ownership::other_applier;
use crate::report::Outcome;
use crate::ssa::{ApplyConfig, FieldPath, Live, ManagedFields, Schema, merge};

/// What the run has decided about one object before its write begins.
#[derive(Default)]
pub(in crate::apply) struct Settings<'a> {
    pub mode: RunMode,
    pub masker: Masker,
    pub validation: Validation,
    /// The namespace of objects that name none.
    pub default_namespace: &'a str,
    pub is_in_set: bool,
    /// The run names no set and applies only some stages, so a member stays in the set that it is in.
    pub keeps_set_label: bool,
    /// A new object of this size is answered with its metadata only, since the whole reply would double the time that
    /// it takes on a slow link. A field that the server dropped from it is found by the next run.
    pub is_large: bool,
    /// This run has created the object's namespace or CRD, or would have.
    pub is_in_new_namespace_or_crd: bool,
    /// What this run has done to the object's CRD.
    pub crd: Option<Outcome>,
}

/// What is known of the object in the cluster.
pub(in crate::apply) enum Observed {
    Unread,
    Present(Arc<Live>),
    /// Only its metadata was read, which is enough if it proves the object unchanged.
    Metadata(Arc<Live>),
    Absent,
    /// We may write it, but not read it.
    Unreadable,
}

impl Observed {
    pub(in crate::apply) fn live(&self) -> Option<&Arc<Live>> {
        if let Self::Present(live) | Self::Metadata(live) = self { Some(live) } else { None }
    }
}

/// How far the writes to one object have got, over all attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sent {
    #[default]
    Nothing,
    /// The reply to a write was lost.
    MayHaveLanded,
    /// The first of several writes has changed the object.
    Changed,
    /// A deletion was sent in order to recreate the object, and may have landed.
    Delete,
    Recreated,
}

/// What one attempt leaves for the next.
#[derive(Default)]
pub(super) struct WriteState {
    pub sent: Sent,
    pub has_reread_for_conflict: bool,
    /// The body as it was before it took the values that a webhook had set. It is set once that has been tried.
    pub body_before_webhook_values: Option<Value>,
    /// The fields that this attempt leaves to other managers.
    pub yielded: Vec<FieldPath>,
    /// What is to be created in place of the object that is recreated.
    pub replacement: Option<Replacement>,
    pub notices: Vec<Problem>,
    /// The conflict to fail with, once a forced dry run has given the diff.
    conflict: Option<Failure>,
    pub caveat: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// No write was needed.
    None,
    Created,
    /// The object was written, which need not have changed it.
    Updated,
    Recreated,
}

/// What an action did, or would do.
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
}

pub(in crate::apply) struct Applied {
    pub id: ObjectId,
    pub outcome: Outcome,
    pub resource: Arc<Resource>,
    pub written: Written,
    /// What the outcome alone does not tell.
    pub caveat: Option<String>,
    pub diff: Option<String>,
    /// Warnings that a run gives only for the first object that has them.
    pub notices: Vec<Problem>,
}

pub(in crate::apply) struct Failed {
    /// For an object that was being recreated, whether its deletion is known to have landed.
    pub is_gone: Option<bool>,
    pub failure: Failure,
    /// The change that a conflict keeps out.
    pub diff: Option<String>,
}

impl Failed {
    /// What goes before the failure's message.
    pub(in crate::apply) fn fate(&self) -> &'static str {
        match self.is_gone {
            None => "",
            Some(true) => "it is gone: it was deleted to be recreated, and was not created again: ",
            _ => "it may be gone: its deletion was sent in order to recreate it, and it is not created again yet: ",
        }
    }
}

impl From<Failure> for Failed {
    fn from(failure: Failure) -> Self {
        Self { is_gone: None, failure, diff: None }
    }
}

pub(super) struct ObjectWrite<'a, A> {
    pub api: &'a mut A,
    pub settings: Settings<'a>,
    /// The object as the input has it.
    pub manifest: Arc<Desired>,
    /// The manifest as this attempt has fitted it to the live object.
    pub desired: Arc<Desired>,
    pub observed: &'a mut Observed,
    pub state: WriteState,
}

impl<'a, A: ObjectApi> ObjectWrite<'a, A> {
    pub(super) fn new(api: &'a mut A, manifest: Desired, observed: &'a mut Observed, settings: Settings<'a>) -> Self {
        let manifest = Arc::new(manifest);
        Self { api, settings, desired: manifest.clone(), manifest, observed, state: WriteState::default() }
    }

    pub(super) fn situation(&self) -> Situation<'_> {
        Situation { desired: &self.desired, observed: self.observed, state: &self.state, settings: &self.settings }
    }

    pub(super) fn decide(&self) -> Action {
        decide(&self.desired, self.observed, &self.settings)
    }

    /// The body is copied only here, so an object that is sent as its manifest has it is never copied.
    pub(super) fn desired_mut(&mut self) -> &mut Desired {
        Arc::make_mut(&mut self.desired)
    }

    /// The object that an update starts from.
    pub(super) fn live(&self) -> Result<Arc<Live>, Failure> {
        self.observed.live().cloned().ok_or_else(|| Failure::new(Reason::NotFound, "it does not exist"))
    }

    /// Starts an attempt.
    pub(super) async fn read(&mut self) -> Result<(), Failure> {
        if let Observed::Metadata(live) = &*self.observed
            && !live.is_terminating()
            && digest::proves_unchanged(&self.manifest, live)
        {
            return self.api.check_may_write(live).await;
        }
        // A denied read is repeated, because the denial may have come from a server that was starting.
        if matches!(self.observed, Observed::Unread | Observed::Metadata(_) | Observed::Unreadable) {
            *self.observed = match Read::of(self.api.get(&self.desired).await) {
                Ok(Read::Found(live)) => Observed::Present(live.into()),
                Ok(Read::Absent) => Observed::Absent,
                Ok(Read::Denied(_)) => Observed::Unreadable,
                // The kind is not served. The write will fail too, with a more useful error.
                Err(failure) if failure.reason == Reason::NotServed => Observed::Absent,
                Err(failure) => return Err(failure),
            };
        }
        self.desired = self.manifest.clone();
        self.state = WriteState {
            body_before_webhook_values: None,
            yielded: Vec::new(),
            conflict: None,
            caveat: None,
            ..std::mem::take(&mut self.state)
        };
        let live = self.observed.live().cloned();
        if let (None, Some(replacement)) = (&live, &self.state.replacement) {
            self.desired = replacement.desired.clone();
        } else if self.desired.may_recreate {
            self.desired_mut().mark_digest(live.as_deref());
        }
        if matches!(self.observed, Observed::Unreadable) && self.desired.role == Role::Whole {
            self.record_creator(None);
        }
        if self.desired.role == Role::Patch {
            Box::pin(live_patch::fit(self, live.as_deref())).await?;
        }
        let Some(live) = live else { return Ok(()) };
        if self.settings.mode.has_diffs() {
            // A Secret that is unchanged or fails has no diff of its own, and that of another object may quote it.
            self.settings.masker.add(Secrets::of(&self.desired.id, [&live.body]).0);
        }
        self.api.check_may_write(&live).await?;
        if self.desired.role != Role::Whole {
            return Ok(());
        }
        if self.settings.keeps_set_label
            && let Some(set) = live.label(PART_OF)
        {
            self.desired_mut().body.set_label(PART_OF, set);
        }
        digest::fit(self, &live);
        if live.managers.is_empty() {
            Box::pin(self.reveal_ownership()).await?;
        }
        self.merge_live_values().await?;
        // The no-op proof must know which maps are atomic. A write would need the schema anyway.
        if self.desired.schema.is_none()
            && !is_built_in(&self.desired.id.kind.group)
            && matches!(self.decide(), Action::Write(_))
            && let Read::Found(schema) = self.api.schema(&self.desired.resource, false).await?
        {
            self.desired_mut().schema = Some(schema);
        }
        Ok(())
    }

    /// An object without `managedFields` has them made up by the first apply. A dry run that sets nothing shows them.
    async fn reveal_ownership(&mut self) -> Result<(), Failure> {
        let live = self.live()?;
        let needs_write = !live.is_terminating() && (live.annotation(MADE_BY).is_some() || self.desired.adds_to(&live));
        if !needs_write || self.settings.mode == RunMode::ReadOnlyDiff {
            return Ok(());
        }
        drop(live);
        let Desired { body, id, .. } = &*self.desired;
        let empty = json!({ "apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": { "name": id.name } });
        let request = WriteRequest::new(Verb::Apply { force: false }, &empty).probe().metadata_only();
        match (self.api.send(&self.desired, request).await, &mut *self.observed) {
            (Ok(answer), Observed::Present(live)) => Arc::make_mut(live).managers = answer.object.managers,
            (Err(failure), _) if failure.retry != RetryPolicy::Never => return Err(failure),
            // The write itself will meet this refusal, or mend its cause.
            _ => {}
        }
        Ok(())
    }

    /// Leaves to others what is theirs, and adds our marks.
    async fn merge_live_values(&mut self) -> Result<(), Failure> {
        let live = self.live()?;
        if self.desired.would_rescale(&live) {
            let autoscaler = self.api.autoscaler(&self.desired.id).await?;
            self.state.caveat = self.desired_mut().leave_replicas_to(autoscaler, &live);
        }
        if self.desired.may_yield() {
            let mut conflicts = self.desired.conflicts(&live);
            conflicts.retain(|conflict| self.desired.yields(conflict, &live));
            self.yield_fields(conflicts.into_iter().map(|conflict| (conflict.path, conflict.owner.clone())).collect());
        }
        self.record_creator(self.desired.creator_to_record(&live).as_deref());
        Ok(())
    }

    fn record_creator(&mut self, creator: Option<&str>) {
        match creator {
            _ if self.desired.body.annotation(MADE_BY) == creator => {}
            Some(creator) => self.desired_mut().body.set_annotation(MADE_BY, creator),
            None => self.desired_mut().body.remove_annotation(MADE_BY),
        }
    }

    /// Leaves each field to the manager that comes with it.
    pub(super) fn yield_fields(&mut self, fields: Vec<(FieldPath, ManagedFields)>) {
        for (path, _) in &fields {
            self.desired_mut().leave(path);
        }
        self.note_yielded(fields);
    }

    pub(super) fn note_yielded(&mut self, fields: Vec<(FieldPath, ManagedFields)>) {
        if fields.is_empty() {
            return;
        }
        let cause = format!(
            "it yields {}",
            listed(fields.iter().map(|(path, owner)| format!("{path} to {:?}", owner.manager)))
        );
        let remedy = "the other manager's value stays; to silence this, drop the field from the manifest";
        self.api.warn(Problem::new(cause).remedy(remedy));
        self.state.yielded.extend(fields.into_iter().map(|(path, _)| path));
    }

    pub(super) fn drop_fields(&mut self, paths: &[FieldPath]) {
        for path in paths {
            if path.get(&self.desired.body).is_some_and(|value| !value.is_null()) {
                let cause = format!("the unknown field {path} is left out");
                self.api.warn(Problem::new(cause).remedy("check the field's spelling and indentation"));
            }
            path.remove_from(&mut self.desired_mut().body);
            self.state.body_before_webhook_values.iter_mut().for_each(|body| path.remove_from(body));
        }
    }

    pub(super) fn force_for_diff(&mut self, conflict: Failure) {
        self.state.conflict = Some(conflict);
        self.desired_mut().on_conflict = OnConflict::Force;
    }

    /// Refuses what the server would accept and then not keep.
    pub(super) async fn validate(&mut self) -> Result<(), Failure> {
        let desired = self.desired.clone();
        if desired.id.is(SECRET)
            && let Some(account) = token_account(&desired.body)
        {
            // A controller deletes a token Secret whose account does not exist, right after the Secret is created.
            self.api.check_account(account).await?;
        }
        if is_built_in(&desired.id.kind.group) {
            return Ok(());
        }
        // An apply takes some unknown fields of a custom resource, and the server then prunes them in silence.
        if let Some(schema) = &self.manifest.schema {
            return self.check_schema(schema);
        }
        let mut known = self.api.schema(&self.desired.resource, false).await?;
        if matches!(&known, Read::Found(schema) if self.check_schema(schema).is_err()) {
            // An operator of an earlier stage may have upgraded the CRD since it was read.
            known = self.api.schema(&self.desired.resource, true).await?;
        }
        match known {
            Read::Found(schema) => {
                self.check_schema(&schema)?;
                // The local merge must know which maps are atomic.
                self.desired_mut().schema = Some(schema);
                Ok(())
            }
            // A creation refuses every unknown field.
            Read::Denied(_) if self.settings.mode != RunMode::ReadOnlyDiff && !desired.role.is_patch() => {
                match self.api.send(&self.desired, WriteRequest::new(Verb::Create, &desired.body).probe()).await {
                    Err(failure) if failure.reason == Reason::Malformed || failure.is_transient() => Err(failure),
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn check_schema(&self, schema: &Schema) -> Result<(), Failure> {
        let has_new_schema = self.settings.crd.is_some_and(|outcome| outcome != Outcome::Unchanged);
        let server_has_no_say = match self.settings.mode {
            RunMode::Apply => false,
            RunMode::DryRun | RunMode::Diff => has_new_schema,
            RunMode::ReadOnlyDiff => true,
        };
        let unknown = schema.unknown_fields(&self.desired.body);
        let mut errors: Vec<_> = unknown.iter().map(|path| format!("{path}: unknown field")).collect();
        if server_has_no_say && !self.desired.role.is_patch() && unknown.is_empty() {
            let (desired, live) = (&self.desired, self.observed.live());
            let config = ApplyConfig { schema: Some(schema), ..desired.config() };
            let after = live.map_or_else(
                || desired.body.clone(),
                |live| merge::merged(config, live, &desired.adoption(live), None),
            );
            let violations = schema.violations(after, live.map(|live| &live.body));
            errors.extend(violations.iter().map(|violation| format!("{}: {}", violation.path, violation.cause)));
        }
        if errors.is_empty() {
            return Ok(());
        }
        let refused =
            |path: &FieldPath| RefusedField { path: path.to_string()[1..].to_owned(), reason: Refusal::Unknown };
        Err(Failure::malformed(&errors, unknown.iter().map(refused).collect()))
    }

    /// In a dry run, the same requests change nothing.
    pub(super) async fn send_by(&mut self, method: &Method) -> Result<Change, Failure> {
        let is_large =
            self.settings.is_large && matches!(self.observed, Observed::Absent) && self.settings.mode == RunMode::Apply;
        let desired = self.desired.clone();
        let Answer { is_created, object } = match method {
            Method::Create => self.create().await?,
            Method::Apply => {
                let answer = self.apply(if is_large { Detail::Metadata } else { Detail::Whole }).await?;
                self.correct_creator(answer).await?
            }
            Method::MergePatch(in_the_way) => {
                let live = self.live()?;
                Answer { is_created: false, object: patch::merge_patch(self, &live, in_the_way).await? }
            }
            Method::Patch => {
                let live = self.live()?;
                refuse_conflicts(&desired, &live)?;
                self.send(WriteRequest::new(Verb::MergePatch, &patch::patch_to(&live, &desired.body))).await?
            }
        };
        let dropped = if is_large { Vec::new() } else { merge::dropped(&desired.body, &object.body) };
        if !dropped.is_empty() {
            let cause = format!("the server does not store {}", listed(&dropped));
            self.api
                .warn(Problem::new(cause).remedy("a feature gate may be closed, or a webhook may have removed that"));
        }
        // The server accepts an apply to an object that is being deleted.
        if object.is_terminating() {
            return Err(terminating(&object));
        }
        // Someone else may have deleted the old object just before we did.
        if self.state.replacement.is_some() && self.observed.live().is_none() {
            self.note(Sent::Recreated);
            recreate::return_carried_fields(self, object.clone()).await?;
        }
        digest::confirm(self, &object).await?;
        Ok(Change::new(if is_created { Effect::Created } else { Effect::Updated }, object.body))
    }

    /// Someone else may have created an object since we found it absent.
    async fn correct_creator(&mut self, answer: Answer) -> Result<Answer, Failure> {
        let was_absent = matches!(self.observed, Observed::Absent) && self.state.sent == Sent::Nothing;
        let creator = answer.object.main_entries().find(|entry| entry.manager != self.desired.manager);
        let Some(creator) = creator.filter(|_| was_absent && !answer.is_created) else { return Ok(answer) };
        self.record_creator(Some(&creator.manager));
        self.apply(Detail::Whole).await
    }

    pub(super) async fn apply(&mut self, reply: Detail) -> Result<Answer, Failure> {
        let desired = self.desired.clone();
        let request = WriteRequest::new(Verb::Apply { force: desired.is_forced() }, &desired.body);
        self.send(WriteRequest { reply, ..request }).await
    }

    async fn create(&mut self) -> Result<Answer, Failure> {
        let desired = self.desired.clone();
        let answer = self.send(WriteRequest::new(Verb::Create, &desired.body)).await?;
        if desired.role != Role::Whole || self.settings.mode != RunMode::Apply {
            return Ok(answer);
        }
        self.note(Sent::Changed);
        if answer.object.managers.is_empty() {
            let cause = "this server does not track the fields of an object that lists one port twice";
            let remedy = "a field that leaves the manifest will stay; Kubernetes 1.29 tracks them";
            self.api.warn(Problem::new(cause).remedy(remedy));
        } else {
            // A creation owns the defaults too, so the next run could not tell that nothing has changed.
            patch::merge_patch(self, &answer.object, &[]).await?;
        }
        Ok(answer)
    }

    /// Sends a write that changes the cluster, unless the whole run is a dry run.
    pub(super) async fn send(&mut self, request: WriteRequest<'_>) -> Result<Answer, Failure> {
        if self.settings.mode != RunMode::Apply {
            return self.api.send(&self.desired, request.dry_run()).await;
        }
        let result = self.api.send(&self.desired, request).await;
        if result.as_ref().is_err_and(Failure::is_ambiguous) {
            self.note(Sent::MayHaveLanded);
        }
        result
    }

    pub(super) fn note(&mut self, sent: Sent) {
        self.state.sent = self.state.sent.max(sent);
    }

    pub(super) async fn pause(&mut self, failure: Failure, reread: bool) -> Result<(), Failure> {
        let is_conflict = failure.reason == Reason::Conflict;
        self.api.pause(failure).await?;
        self.state.has_reread_for_conflict |= is_conflict;
        if reread {
            *self.observed = Observed::Unread;
        }
        Ok(())
    }

    pub(super) fn finish(mut self, change: Change) -> Result<Applied, Failed> {
        let (desired, live) = (&*self.desired, self.observed.live());
        let before = live.map(|live| &live.body);
        let after = if change.effect == Effect::None { before.unwrap_or(&change.after) } else { &change.after };
        let outcome = self.outcome(&change);
        let has_diff = self.settings.mode.has_diffs() && outcome != Outcome::Unchanged;
        let diff =
            has_diff.then(|| diff::unified(&self.settings.masker, &desired.resource, &desired.id, before, Some(after)));
        if let Some(failure) = self.state.conflict {
            return Err(Failed { diff, ..failure.into() });
        }
        if change.effect == Effect::Updated
            && desired.role == Role::Whole
            && let Some(other) = live.and_then(|live| other_applier(live, &desired.our_manager()))
        {
            let problem = Problem::new(format!("{other}, which may undo this apply or delete the object"));
            self.state
                .notices
                .push(problem.remedy("drop that tool's objects from the input, or take them with --adopt-from"));
        }
        let caveat = if change.effect == Effect::Recreated || self.state.sent >= Sent::Delete {
            Some("recreated".to_owned())
        } else {
            change.caveat.clone().or(self.state.caveat.map(str::to_owned))
        };
        let (id, resource) = (desired.id.clone(), desired.resource.clone());
        Ok(Applied {
            id,
            outcome,
            resource,
            written: Written::of(after).after_changes_in(live.map(AsRef::as_ref)),
            caveat,
            diff,
            notices: self.state.notices,
        })
    }

    /// Never says "unchanged" of an object that an earlier attempt may have changed.
    fn outcome(&self, change: &Change) -> Outcome {
        let content = |object| without_server_fields(&self.desired.resource, object);
        match (change.effect, &*self.observed, self.state.sent) {
            (_, _, Sent::Delete | Sent::Recreated) => Outcome::Configured,
            (Effect::Created, _, _) => Outcome::Created,
            (Effect::None, _, Sent::Nothing) => Outcome::Unchanged,
            (Effect::None, _, _) if self.desired.role.creates_only() => Outcome::Created,
            (Effect::Updated, Observed::Absent, Sent::MayHaveLanded | Sent::Changed) => Outcome::Created,
            // The content is compared, since the server also raises the resourceVersion for a controller's status.
            (Effect::Updated, Observed::Present(live), Sent::Nothing | Sent::MayHaveLanded)
                if content(&live.body) == content(&change.after) =>
            {
                Outcome::Unchanged
            }
            _ => Outcome::Configured,
        }
    }

    pub(super) fn fail(self, failure: Failure) -> Failed {
        let mut failure = self.state.conflict.unwrap_or(failure);
        let is_gone = (self.state.sent == Sent::Delete).then_some(matches!(self.observed, Observed::Absent));
        if failure.reason == Reason::Denied
            && self.settings.mode == RunMode::Diff
            && !matches!(self.observed, Observed::Unreadable)
        {
            failure = failure.remedy(
                "a diff asks the server for a dry run of each write; with --read-only it needs only get and list",
            );
        }
        Failed { is_gone, ..failure.into() }
    }
}
