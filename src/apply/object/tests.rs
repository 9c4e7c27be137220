//! The loop against a fake server, for lost replies and races that a real one cannot be made to show on demand.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Value, json};

use super::decide::{Method, Situation, decide};
use super::write::{Sent, WriteState};
use super::*;
use crate::client::failure::{ConflictingManager, Refusal, RefusedField};
use crate::client::{Detail, Failure, Reason, Resource, RetryPolicy, Selection};
use crate::cluster::Read;
use crate::error::Problem;
use crate::json::Json;
use crate::kinds::{CLAIM, CONFIG_MAP, SERVICE};
use crate::manifest::directives::{OnConflict, Role};
use crate::report::Outcome;
use crate::ssa::{Live, Schema};

const DEPLOYMENT: (&str, &str) = ("apps", "Deployment");

/// Changes the server, or its answer, just before one request.
type Interference = fn(&mut Server);

/// Holds one object, whose `spec.selector` is immutable.
#[derive(Default)]
struct Server {
    object: Option<Live>,
    /// How many more reads a deleted object outlives.
    lingers: usize,
    loses_next_reply: bool,
    /// Each is due at the first request of its name.
    interferences: Vec<(&'static str, Interference)>,
    requests: Vec<&'static str>,
    pauses: usize,
}

fn fields_of(value: &Value) -> Value {
    let named = value.entries().filter(|(name, _)| !["apiVersion", "name"].contains(&name.as_str()));
    Value::Object(named.map(|(name, member)| (format!("f:{name}"), fields_of(member))).collect())
}

fn stored(manager: &str, body: &Value) -> Live {
    let mut live = Live::for_test(body.clone(), &[(manager, "Apply", fields_of(body))]);
    live.meta.uid = Some(fastrand::u64(..).to_string());
    live
}

fn refusal(reason: Reason, path: &str, refusal: Refusal) -> Failure {
    let mut failure = Failure::new(reason, "refused");
    failure.details.fields = vec![RefusedField { path: path.to_owned(), reason: refusal }];
    failure
}

impl Server {
    fn holding(desired: &Desired) -> Self {
        Self { object: Some(stored("us", &desired.body)), ..Self::default() }
    }

    fn at(mut self, request: &'static str, interference: Interference) -> Self {
        self.interferences.push((request, interference));
        self
    }

    fn receive(&mut self, request: &'static str) {
        self.requests.push(request);
        if let Some(position) = self.interferences.iter().position(|(due, _)| *due == request) {
            self.interferences.remove(position).1(self);
        }
    }

    fn reply<T>(&mut self, answer: T) -> Result<T, Failure> {
        if std::mem::take(&mut self.loses_next_reply) {
            Err(Failure::new(Reason::Transient, "reset"))
        } else {
            Ok(answer)
        }
    }

    fn apply(&mut self, desired: Desired) -> Result<Outcome, Failure> {
        let result = apply_object(self, desired, &mut Observed::Unread, Settings::default()).now_or_never().unwrap();
        result.map(|applied| applied.outcome).map_err(|failed| Failure {
            message: format!("{}{}", failed.fate(), failed.failure.message),
            ..failed.failure
        })
    }

    fn writes(&self) -> Vec<&str> {
        self.requests.iter().copied().filter(|request| !matches!(*request, "get" | "dry run")).collect()
    }
}

impl ObjectApi for Server {
    async fn get(&mut self, _: &Desired) -> Result<Option<Live>, Failure> {
        self.receive("get");
        if self.object.as_ref().is_some_and(Live::is_terminating) {
            match self.lingers.checked_sub(1) {
                Some(left) => self.lingers = left,
                None => self.object = None,
            }
        }
        Ok(self.object.clone())
    }

    async fn send(&mut self, _: &Desired, request: WriteRequest<'_>) -> Result<Answer, Failure> {
        self.receive(match request.verb {
            _ if request.dry_run => "dry run",
            Verb::Create => "create",
            Verb::Apply { .. } => "apply",
            Verb::MergePatch => "patch",
        });
        let patches_selector = request.verb == Verb::MergePatch && !request.body["spec"]["selector"].is_null();
        let existing = if request.body.name() == "a" || patches_selector { self.object.as_ref() } else { None };
        match existing {
            _ if request.verb == Verb::Create && request.body["spec"]["invalid"] == true => {
                return Err(refusal(Reason::Invalid, "spec.invalid", Refusal::Other));
            }
            Some(_) if request.verb == Verb::Create => return Err(Failure::new(Reason::AlreadyExists, "exists")),
            Some(live) if live.body["spec"]["selector"] != request.body["spec"]["selector"] => {
                return Err(refusal(Reason::Immutable, "spec.selector", Refusal::Immutable));
            }
            _ => {}
        }
        let answer = Answer { is_created: existing.is_none(), object: stored("us", request.body) };
        if !request.dry_run {
            self.object = Some(answer.object.clone());
        }
        self.reply(answer)
    }

    async fn delete(&mut self, _: &Desired, live: &Live) -> Result<(), Failure> {
        self.receive("delete");
        let object = self.object.as_mut().filter(|object| object.uid() == live.uid());
        let object = object.ok_or_else(|| Failure::new(Reason::Outdated, "the precondition failed"))?;
        object.meta.deletion_timestamp = serde_json::from_value(json!("2030-01-01T00:00:00Z")).unwrap();
        self.reply(())
    }

    async fn check_may_write(&mut self, _: &Live) -> Result<(), Failure> {
        Ok(())
    }

    async fn check_account(&mut self, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn autoscaler(&mut self, _: &crate::ObjectId) -> Result<Autoscaler, Failure> {
        Ok(Autoscaler::None)
    }

    async fn schema(&mut self, _: &Resource, _: bool) -> Result<Read<Arc<Schema>>, Failure> {
        Ok(Read::Absent)
    }

    async fn serves(&mut self, _: &str) -> Result<bool, Failure> {
        Ok(true)
    }

    async fn list(&mut self, _: Detail, _: &Resource, _: &Selection, _: impl FnMut(Value)) -> Result<(), Failure> {
        Ok(())
    }

    async fn facts(&mut self, _: &Failure) -> RunFacts {
        RunFacts::default()
    }

    /// The deadline comes after twenty pauses.
    async fn pause(&mut self, failure: Failure) -> Result<(), Failure> {
        self.pauses += 1;
        if self.pauses > 20 { Err(failure) } else { Ok(()) }
    }

    fn warn(&mut self, _: Problem) {}
}

fn web(selector: &str, image: &str) -> Desired {
    Desired::for_test(DEPLOYMENT, json!({ "spec": { "selector": selector, "image": image } }))
}

fn recreating(desired: Desired) -> Desired {
    Desired { may_recreate: true, ..desired }
}

const LOSE_REPLY: Interference = |server| server.loses_next_reply = true;

#[test]
fn an_unchanged_object_costs_one_read() {
    let mut server = Server::holding(&web("a", "1"));
    server.object.as_mut().unwrap().managers[0].fields =
        serde_json::from_value(json!({ "f:spec": { "f:selector": {}, "f:image": {} } })).unwrap();
    assert_eq!(server.apply(web("a", "1")).unwrap(), Outcome::Unchanged);
    assert_eq!(server.requests, ["get"]);
}

#[test]
fn a_write_whose_reply_was_lost_is_reported_as_what_it_did() {
    let created = Server::default().at("apply", LOSE_REPLY).apply(web("a", "1"));
    assert_eq!(created.unwrap(), Outcome::Created);
    let changed = Server::holding(&web("a", "1")).at("apply", LOSE_REPLY).apply(web("a", "2"));
    assert_eq!(changed.unwrap(), Outcome::Configured);

    let mut server = Server::default().at("create", LOSE_REPLY);
    assert_eq!(server.apply(Desired { role: Role::CreateOnly, ..web("a", "1") }).unwrap(), Outcome::Created);
    assert_eq!(server.writes(), ["create", "create"]);
}

#[test]
fn an_object_that_someone_else_created_first_is_left_alone_under_create_only() {
    let mut server =
        Server::default().at("create", |server| server.object = Some(stored("them", &web("a", "theirs").body)));
    assert_eq!(server.apply(Desired { role: Role::CreateOnly, ..web("a", "ours") }).unwrap(), Outcome::Unchanged);
    assert_eq!(server.object.unwrap().body["spec"]["image"], "theirs");
}

#[test]
fn a_changed_selector_is_recreated_once_the_old_object_is_gone() {
    for server in [Server::holding(&web("a", "1")), Server::holding(&web("a", "1")).at("delete", LOSE_REPLY)] {
        let mut server = Server { lingers: 3, ..server };
        assert_eq!(server.apply(recreating(web("b", "1"))).unwrap(), Outcome::Configured);
        assert_eq!(server.writes(), ["apply", "delete", "apply"]);
        assert_eq!(server.object.unwrap().body["spec"]["selector"], "b");
    }
}

#[test]
fn carried_fields_are_handed_back_whoever_deleted_the_old_object() {
    let delete_first: Interference = |server| server.object = None;
    for interference in [|_: &mut Server| (), delete_first] {
        let mut server = Server::holding(&web("a", "1")).at("delete", interference);
        server.object.as_mut().unwrap().body["spec"]["replicas"] = 5.into();
        assert_eq!(server.apply(recreating(web("b", "1"))).unwrap(), Outcome::Configured);
        assert_eq!(server.writes(), ["apply", "delete", "apply", "patch"]);
    }
}

#[test]
fn an_old_object_that_never_goes_is_reported_with_its_cause() {
    let mut server = Server { lingers: usize::MAX, ..Server::holding(&web("a", "1")) };
    let failure = server.apply(recreating(web("b", "1"))).unwrap_err();
    assert_eq!(failure.reason, Reason::Terminating);
    assert!(failure.message.starts_with("it may be gone"), "{}", failure.message);
}

#[test]
fn nothing_is_deleted_for_a_replacement_that_would_be_refused() {
    let mut invalid = recreating(web("b", "1"));
    invalid.body["spec"]["invalid"] = true.into();
    let mut server = Server::holding(&web("a", "1"));
    assert_eq!(server.apply(invalid).unwrap_err().reason, Reason::Invalid);
    assert_eq!(server.writes(), ["apply"]);
}

#[test]
fn an_object_that_another_tool_replaced_during_the_checks_is_not_deleted() {
    let replace: Interference = |server| server.object = Some(stored("helm", &web("a", "1").body));
    for request in ["dry run", "delete"] {
        let mut server = Server::holding(&web("a", "1")).at(request, replace);
        let failure = server.apply(recreating(web("b", "1"))).unwrap_err();
        assert!(failure.remedy.unwrap().contains("helm"), "{request}");
        assert!(!server.object.unwrap().is_terminating());
    }
}

#[test]
fn an_object_is_recreated_only_on_request_and_if_nothing_is_lost() {
    let old_with = |pointer: &str, key: &str, value: Value| {
        let mut old = web("a", "1");
        old.body.pointer_mut(pointer).unwrap()[key] = value;
        old
    };
    let new = recreating(web("b", "1"));
    let cases = [
        (web("a", "1"), web("b", "1")),
        (web("a", "1"), Desired { role: Role::Patch, ..new.clone() }),
        (web("a", "1"), recreating(Desired::for_test(CLAIM, new.body.clone()))),
        (old_with("/metadata", "annotations", json!({ "helm.sh/resource-policy": "keep" })), new.clone()),
        (old_with("/metadata", "annotations", json!({ "bootapply/made-by": "kubeadm" })), new.clone()),
        (old_with("/spec", "persistentVolumeClaimRetentionPolicy", json!({ "whenDeleted": "Delete" })), new),
    ];
    for (old, new) in cases {
        let mut server = Server::holding(&old);
        assert_eq!(server.apply(new).unwrap_err().reason, Reason::Immutable);
        assert!(!server.writes().contains(&"delete"), "{}", old.body);
    }
}

fn name(action: &Action) -> String {
    match action {
        Action::Fail(failure) => format!("Fail({:?})", failure.reason),
        Action::Write(Method::MergePatch(_)) => "MergePatch".to_owned(),
        Action::Write(method) => format!("{method:?}"),
        other => format!("{other:?}").split('(').next().unwrap().to_owned(),
    }
}

fn map_owned_by(manager: &str, operation: &str, value: &str) -> Observed {
    let owners = [(manager, operation, json!({ "f:data": { "f:a": {} } }))];
    Observed::Present(Live::for_test(json!({ "data": { "a": value } }), &owners).into())
}

#[test]
fn each_role_meets_each_state_of_the_object() {
    let terminating = json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z" } });
    let states = [
        Observed::Absent,
        Observed::Unreadable,
        map_owned_by("us", "Apply", "new"),
        map_owned_by("us", "Apply", "old"),
        map_owned_by("kubectl-create", "Update", "new"),
        map_owned_by("kubeadm", "Update", "new"),
        Observed::Present(Live::for_test(terminating, &[]).into()),
    ];
    let actions = |role| {
        let mut desired = Desired { role, ..Desired::for_test(CONFIG_MAP, json!({ "data": { "a": "new" } })) };
        if role == Role::Patch {
            // A patch's body is the whole object as it is to be.
            desired.body.clone_from(&states[2].live().unwrap().body);
        }
        states.each_ref().map(|observed| name(&decide(&desired, observed, &Settings::default()))).join(" ")
    };
    assert_eq!(actions(Role::Whole), "Apply Apply Nothing Apply MergePatch Apply Fail(Terminating)");
    assert_eq!(actions(Role::CreateOnly), "Create Create Nothing Nothing Nothing Nothing Fail(Terminating)");
    assert_eq!(actions(Role::Patch), "Fail(Missing) Fail(Denied) Nothing Patch Nothing Nothing Fail(Terminating)");
}

#[test]
fn a_service_cannot_stop_being_headless_unless_that_was_never_our_choice() {
    let action = |owner| {
        let owners = [(owner, "Apply", json!({ "f:spec": { "f:clusterIP": {} } }))];
        let live = Live::for_test(json!({ "spec": { "clusterIP": "None" } }), &owners);
        let desired = Desired::for_test(SERVICE, json!({ "spec": { "type": "ClusterIP" } }));
        name(&decide(&desired, &Observed::Present(live.into()), &Settings::default()))
    };
    assert_eq!([action("us"), action("helm")], ["Recreate", "Apply"]);
}

/// A refused apply to an existing ConfigMap, with whatever a test changes.
struct Refused {
    desired: Desired,
    state: WriteState,
    settings: Settings<'static>,
    facts: RunFacts,
}

fn after(failure: &Failure, change: impl FnOnce(&mut Refused)) -> String {
    let desired = Desired::for_test(CONFIG_MAP, json!({ "data": { "a": "new" }, "null": null, "typo": 1 }));
    let mut case =
        Refused { desired, state: WriteState::default(), settings: Settings::default(), facts: RunFacts::default() };
    change(&mut case);
    let observed = map_owned_by("them", "Update", "old");
    let now = Situation { desired: &case.desired, observed: &observed, state: &case.state, settings: &case.settings };
    match on_failure(failure, &Action::Write(Method::Apply), &now, &case.facts) {
        Next::Do(action) => name(&action),
        Next::Retry { policy, reread } => format!("{policy:?}{}", if reread { " after a read" } else { "" }),
        other => format!("{other:?}").split('(').next().unwrap().to_owned(),
    }
}

#[test]
fn a_refused_field_is_dropped_removed_or_recreated() {
    assert_eq!(after(&refusal(Reason::Invalid, "null", Refusal::Null), |_| ()), "DropFields");
    let typo = refusal(Reason::Malformed, "typo", Refusal::Unknown);
    assert_eq!(after(&typo, |_| ()), "Fail");
    assert_eq!(after(&typo, |case| case.settings.validation = crate::Validation::Warn), "DropFields");
    assert_eq!(after(&typo, |case| case.facts.has_new_schema = true), "Briefly");
    assert_eq!(after(&refusal(Reason::Invalid, "data", Refusal::NotAllowed), |_| ()), "MergePatch");
    assert_eq!(after(&refusal(Reason::Invalid, "data", Refusal::Other), |_| ()), "Fail");
    let immutable = refusal(Reason::Immutable, "data", Refusal::Immutable);
    assert_eq!(after(&immutable, |_| ()), "KeepAdmittedValues");
    assert_eq!(after(&immutable, |case| case.state.body_before_webhook_values = Some(Value::Null)), "Recreate");
}

fn conflict(field: &str, manager: &str, subresource: &str) -> Failure {
    Failure::conflict([ConflictingManager {
        field: field.into(),
        manager: manager.into(),
        subresource: subresource.into(),
    }])
}

#[test]
fn a_conflict_is_final_unless_it_may_be_yielded() {
    let by_them = conflict(".data.a", "them", "");
    assert_eq!(after(&by_them, |_| ()), "Fail");
    assert_eq!(after(&by_them, |case| case.settings.mode = RunMode::Diff), "ForceForDiff");
    assert_eq!(after(&by_them, |case| case.desired.on_conflict = OnConflict::Yield), "UntilDeadline after a read");
    let after_reading_again =
        |case: &mut Refused| (case.desired.on_conflict, case.state.has_reread_for_conflict) = (OnConflict::Yield, true);
    assert_eq!(after(&by_them, after_reading_again), "Yield");
    assert_eq!(after(&conflict(".data.a", "us-patch", ""), |_| ()), "Force");
    let by_scaling = conflict(".spec.replicas", "them", "scale");
    assert_eq!(after(&by_scaling, |_| ()), "UntilDeadline after a read");
    assert_eq!(after(&by_scaling, |case| case.state.has_reread_for_conflict = true), "Fail");
}

#[test]
fn the_retry_policy_follows_from_the_reason_and_from_what_the_run_has_done() {
    let failed = |reason| Failure::new(reason, "");
    assert_eq!(after(&failed(Reason::Transient), |_| ()), "UntilDeadline");
    assert_eq!(after(&failed(Reason::NotFound), |_| ()), "UntilDeadline after a read");
    assert_eq!(after(&failed(Reason::Missing), |_| ()), "UntilMissingTimeout");
    assert_eq!(after(&failed(Reason::Missing), |case| case.facts.is_blamed_just_written = true), "UntilDeadline");
    assert_eq!(after(&failed(Reason::Missing), |case| case.settings.mode = RunMode::DryRun), "Fail");
    assert_eq!(after(&failed(Reason::Terminating), |_| ()), "UntilMissingTimeout after a read");
    assert_eq!(
        after(&failed(Reason::Terminating), |case| case.state.sent = Sent::Delete),
        "UntilDeadline after a read"
    );
    assert_eq!(after(&failed(Reason::Denied), |case| case.facts.has_waited_for_rbac = true), "Fail");
    assert_eq!(retry_policy(&failed(Reason::Denied), RunMode::Apply, &RunFacts::default()), RetryPolicy::Briefly);
}
