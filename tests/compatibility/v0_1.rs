//! Everything that was public in version 0.1.0.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bootapply::{
    ApplyOptions, ApplySetOptions, Cluster, ConnectOptions, Deadlines, Deletion, Endpoint, Error, Event, FIELD_MANAGER,
    Finding, GroupKind, Health, Input, LoadOptions, Manifest, Mode, ObjectHealth, ObjectId, ObjectResult, Order,
    Outcome, Plan, PlanOptions, Problem, ProtectedKind, Report, RequiredPod, Run, Source, Step, Target, Tier, Until,
};
use serde::Serialize;

use crate::yields;

implements! {
    ApplyOptions, ApplySetOptions, Cluster, ConnectOptions, Deadlines, Endpoint, Error, Event, Finding, GroupKind,
    Health, Input, LoadOptions, Manifest, Mode, ObjectHealth, ObjectId, ObjectResult, Order, Outcome, PlanOptions,
    Problem, ProtectedKind, Report, RequiredPod, Run, Source, Step, Target, Tier, Until
        => [Clone + Debug + Send + Sync + Unpin + 'static];
    Deletion, Plan => [Debug + Send + Sync + Unpin + 'static];
    Deadlines, Health, Mode, Order, Outcome, Tier => [Copy];
    ApplyOptions, ConnectOptions, Deadlines, Input, LoadOptions, Mode, Order, PlanOptions, Report => [Default];
    Finding, Health, Mode, ObjectHealth, Order, Outcome, Problem, ProtectedKind, Source, Until => [Eq];
    GroupKind, ObjectId, Tier => [Ord + Hash];
    Event, Finding, GroupKind, Health, ObjectHealth, ObjectId, ObjectResult, Outcome, Problem, Source, Tier
        => [Serialize];
    Endpoint, Finding, GroupKind, Health, ObjectId, Outcome, Problem, Source, Tier => [Display];
    Endpoint, ProtectedKind, RequiredPod, Target, Until => [FromStr<Err = Error>];
    Error => [std::error::Error];
}

fields! {
    ApplyOptions {
        plan: PlanOptions, mode: Mode, create_only: bool, force_conflicts: bool, field_manager: String, dry_run: bool,
        wait: bool, required_pods: Vec<RequiredPod>, applyset: Option<ApplySetOptions>,
    }
    ApplySetOptions { name: String, prune: bool, prune_kinds: Vec<ProtectedKind> }
    ConnectOptions {
        kubeconfig: Option<PathBuf>, context: Option<String>, namespace: Option<String>, server: Option<String>,
        token: Option<String>, certificate_authority: Option<PathBuf>, tls_server_name: Option<String>,
        insecure_skip_tls_verify: bool, impersonate: Option<String>, impersonate_groups: Vec<String>,
        concurrency: usize,
    }
    Deadlines { timeout: Duration, missing_timeout: Duration }
    Finding { pod: Option<String>, pods: usize, cause: String }
    GroupKind { group: String, kind: String }
    LoadOptions {
        allow_empty: bool, allow_missing: bool, variables: Vec<(String, String)>, variable_files: Vec<PathBuf>,
        images: Vec<(String, String)>, image_pull_secrets: Vec<String>, labels: Vec<(String, String)>,
    }
    ObjectHealth { object: ObjectId, source: Option<Source>, health: Health, detail: String, findings: Vec<Finding> }
    ObjectId { kind: GroupKind, namespace: Option<String>, name: String }
    ObjectResult {
        object: ObjectId, source: Option<Source>, outcome: Outcome, cause: Option<String>, remedy: Option<String>,
        diff: Option<String>,
    }
    PlanOptions { order: Order, create_namespace: bool }
    Problem { source: Option<Source>, object: Option<Box<ObjectId>>, cause: String, remedy: Option<String> }
    Report {
        results: Vec<ObjectResult>, health: Vec<ObjectHealth>, problems: Vec<Problem>, unauthorized: bool,
        cut_short: bool,
    }
    Source { file: Arc<str>, line: Option<u32> }
}

variants! {
    Error { Interrupted }
    Health { Ready, Progressing, Failed, Missing, Unknown }
    Mode { Continue, Strict, BestEffort }
    Order { Tiers, Files }
    Outcome { Created, Configured, Unchanged, Pruned, Deleted, Absent, Kept, Skipped, Failed }
    Tier { Namespaces, Definitions, Foundations, Bindings, Workloads, Interceptors, Files }
    Until { Ready, Exists, Deleted }
}

const _: fn(Vec<Problem>) -> Error = Error::Input;
const _: fn(Problem) -> Error = Error::Unreachable;
const _: fn(Problem) -> Error = Error::Cluster;
const _: fn(Problem) -> Event = Event::Warning;
const _: fn(ObjectResult) -> Event = Event::Object;
const _: fn(ObjectHealth) -> Event = Event::Health;
const _: fn(String) -> Until = Until::Phase;
const _: fn(String, String) -> Until = |name, status| Until::Condition { name, status };

fn events(event: Event) {
    match event {
        Event::Server { url, origin, .. } => drop::<(String, String)>((url, origin)),
        Event::Started { objects, .. } => drop::<Vec<usize>>(vec![objects]),
        Event::Waiting { reason, .. } => drop::<String>(reason),
        Event::Readiness { ready, total, .. } => drop::<Vec<usize>>(vec![ready, total]),
        Event::Diagnosis { object, cause, .. } => drop::<(ObjectId, String)>((object, cause)),
        _ => {}
    }
}

const _: &str = FIELD_MANAGER;
const _: fn(&ConnectOptions, &Run) -> Result<Cluster, Error> = Cluster::new;
const _: fn(&Cluster) -> &str = Cluster::namespace;
const _: fn(&Deletion) -> Report = Deletion::preview;
const _: fn(&Input) -> &[Problem] = Input::warnings;
const _: fn(&Input) -> &[PathBuf] = Input::skipped_files;
const _: fn(&Manifest) -> &ObjectId = Manifest::id;
const _: fn(&Manifest) -> &Source = Manifest::source;
const _: fn(&Manifest) -> &str = Manifest::json;
const _: fn(&Manifest) -> String = Manifest::yaml;
const _: fn(&ObjectId) -> String = ObjectId::reference;
const _: fn(&ObjectResult) -> Option<Problem> = ObjectResult::problem;
const _: fn(&Input, &str, &PlanOptions) -> Result<Plan, Error> = Plan::new;
const _: fn(&Plan) -> &[Step] = Plan::steps;
const _: fn(&Report, Outcome) -> usize = Report::count;
const _: fn(&Report) -> bool = Report::is_success;
const _: fn(&Run) = Run::cancel;
const _: fn(&Step) -> &ObjectId = Step::id;
const _: fn(&Step) -> &Manifest = Step::manifest;
const _: fn(&Step) -> Tier = Step::tier;
const _: fn(&Step) -> &[ObjectId] = Step::depends_on;
const _: fn(&str, &str, bool) -> Target = Target::selected;

fn load(paths: &[impl AsRef<Path>], options: &LoadOptions) -> Result<Input, Error> {
    bootapply::load(paths, options)
}

fn set_options(name: impl Into<String>) -> ApplySetOptions {
    ApplySetOptions::new(name)
}

fn problem(cause: impl Into<String>, remedy: impl Into<String>) -> Problem {
    Problem::new(cause).remedy(remedy)
}

fn run(deadlines: Deadlines, listener: impl Fn(Event) + Send + Sync + 'static) -> Run {
    Run::new(deadlines, listener)
}

fn manifests(input: &Input) -> impl ExactSizeIterator<Item = &Manifest> + Send {
    input.manifests()
}

fn unready(report: &Report) -> impl Iterator<Item = &ObjectHealth> + Send {
    report.unready()
}

fn commands(cluster: &Cluster, input: &Input, options: &ApplyOptions, text: &str) {
    yields::<Result<(), Error>>(cluster.ready());
    yields::<Result<Report, Error>>(bootapply::apply(cluster, input, options));
    yields::<Result<Report, Error>>(bootapply::diff(cluster, input, options));
    yields::<Result<Report, Error>>(bootapply::status(cluster, input));
    yields::<Result<Input, Error>>(bootapply::rbac(cluster, input, options, text, Some(text)));
    yields::<Result<(), Error>>(bootapply::set_owner(cluster, &mut input.clone(), text));
}

fn waits(cluster: &Cluster, targets: &[Target], until: &Until, endpoint: &Endpoint, run: &Run) {
    yields::<Result<Report, Error>>(bootapply::wait(cluster, targets, until));
    yields::<Result<(), Error>>(endpoint.wait(run));
}

fn deletions(cluster: &Cluster, input: &Input, deletion: Deletion, text: &str) {
    yields::<Result<Deletion, Error>>(Deletion::of_input(cluster, input));
    yields::<Result<Deletion, Error>>(Deletion::of_applyset(cluster, text, text));
    yields::<Result<Report, Error>>(deletion.execute(true));
}
