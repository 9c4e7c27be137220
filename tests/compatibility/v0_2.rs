//! Everything that version 0.2.0 added.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bootapply::{
    ApplyOptions, ApplySetOptions, Cluster, ConnectOptions, Connection, Deadlines, DeleteOptions, Deletion, Error,
    Event, FailureKind, Input, JsonPathTest, LoadOptions, ObjectId, ObjectResult, OnConflict, Outcome, Plan, Problem,
    ReleaseOptions, Report, Run, Sources, Stage, StageOutcome, StageResult, Step, Target, Until, Validation,
    WaitOptions,
};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::yields;

implements! {
    Connection, DeleteOptions, FailureKind, JsonPathTest, OnConflict, ReleaseOptions, Sources, Stage, StageOutcome,
    StageResult, Validation, WaitOptions => [Clone + Debug + Send + Sync + Unpin + 'static];
    FailureKind, OnConflict, StageOutcome, Validation => [Copy + Eq];
    DeleteOptions, OnConflict, ReleaseOptions, Sources, Validation, WaitOptions => [Default];
    JsonPathTest, Stage => [Eq];
    FailureKind => [Hash];
    FailureKind, StageOutcome, StageResult => [Serialize];
    JsonPathTest, StageOutcome => [Display];
}

fields! {
    ApplyOptions {
        on_conflict: OnConflict, adopt_from: Vec<String>, validation: Validation, read_only: bool, waiting: WaitOptions,
    }
    ConnectOptions { wait_for_kubeconfig: bool }
    DeleteOptions { field_manager: String, applyset: Option<String> }
    LoadOptions {
        variables_from_files: Vec<(String, PathBuf)>, strict_variables: bool, exclude: Vec<String>,
        allow_commands: bool, namespace: Option<String>,
    }
    ObjectResult { failure: Option<FailureKind> }
    ReleaseOptions { field_manager: String, applyset: Option<String>, dry_run: bool }
    Report { stages: Vec<StageResult> }
    Stage {
        name: String, needs: Vec<usize>, namespace: Option<String>, create_namespace: bool, wait: bool,
        create_only: bool,
    }
    StageResult { name: String, outcome: StageOutcome, duration: Duration }
    WaitOptions { logs: Option<usize>, ready_for: Duration }
}

variants! {
    FailureKind {
        Conflict, Denied, Unauthorized, Invalid, Immutable, Missing, Terminating, Unavailable, Timeout, Interrupted,
        Rejected
    }
    OnConflict { Fail, Force, Yield }
    Outcome { Released }
    StageOutcome { Ready, Applied, Failed, Skipped }
    Validation { Strict, Warn }
}

const _: fn(StageResult) -> Event = Event::Stage;
const _: fn(JsonPathTest) -> Until = Until::JsonPath;

fn started_stage(event: Event) -> Option<String> {
    if let Event::StageStarted { name, .. } = event { Some(name) } else { None }
}

const _: fn() -> ApplySetOptions = ApplySetOptions::unnamed;
const _: fn(&str, &ConnectOptions, &Run) -> Result<Cluster, Error> = Cluster::from_kubeconfig;
const _: fn(kube::Client, &Run) -> Cluster = Cluster::from_client;
const _: fn(&Connection, &Run) -> Cluster = Cluster::on;
const _: fn(&Cluster) -> &Connection = Cluster::connection;
const _: fn(&ConnectOptions) -> Result<Connection, Error> = Connection::new;
const _: fn(&str, &ConnectOptions) -> Result<Connection, Error> = Connection::from_kubeconfig;
const _: fn(kube::Client) -> Connection = Connection::from_client;
const _: fn(&Input) -> &[Stage] = Input::stages;
const _: fn(ObjectResult, FailureKind, Problem) -> ObjectResult = ObjectResult::failed;
const _: fn(&Plan) -> &[Stage] = Plan::stages;
const _: fn(&Plan) -> Vec<Problem> = Plan::warnings;
const _: for<'a> fn(&'a Report, &ObjectId) -> Option<&'a str> = Report::stage_of;
const _: fn() -> Sources = Sources::new;
const _: fn(Sources, Stage, Sources) -> Sources = Sources::stage;
const _: fn(&Step) -> usize = Step::stage;

fn freeze(input: &Input, directory: impl AsRef<Path>) -> Result<(), Error> {
    bootapply::freeze(input, directory)
}

fn load_texts(
    texts: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    options: &LoadOptions,
) -> Result<Input, Error> {
    bootapply::load_texts(texts, options)
}

fn sources([path, kustomization, stages]: [impl Into<PathBuf>; 3]) -> Sources {
    Sources::new().path(path).kustomization(kustomization).stages_in(stages)
}

fn text_source(name: impl AsRef<str>, text: impl Into<String>) -> Sources {
    Sources::new().text(name, text)
}

fn stage(name: impl Into<String>) -> Stage {
    Stage::new(name)
}

fn run(deadlines: Deadlines, token: &CancellationToken, listener: impl Fn(Event) + Send + Sync + 'static) -> Run {
    Run::with_cancellation(deadlines, token, listener)
}

fn preparations(sources: Sources, loading: &LoadOptions, connecting: &ConnectOptions, run: &Run) {
    yields::<Result<Input, Error>>(bootapply::load_sources(sources, loading, run));
    yields::<Result<Cluster, Error>>(Cluster::connect(connecting, run));
}

fn owner(cluster: &Cluster, input: &mut Input, owner: &str, options: &ApplyOptions) {
    yields::<Result<(), Error>>(bootapply::set_owner_for(cluster, input, owner, options));
}

fn waits(cluster: &Cluster, input: &Input, targets: &[Target], until: &Until, options: &WaitOptions) {
    yields::<Result<Report, Error>>(bootapply::wait_with(cluster, targets, until, options));
    yields::<Result<Report, Error>>(bootapply::status_with(cluster, input, options));
}

fn removals(cluster: &Cluster, input: &Input, deleting: &DeleteOptions, releasing: &ReleaseOptions) {
    yields::<Result<Deletion, Error>>(Deletion::of_input_with(cluster, input, deleting));
    yields::<Result<Report, Error>>(bootapply::release(cluster, Some(input), releasing));
}
