//! The library, as another program uses it.

use std::time::Duration;

use bootapply::{
    ApplyOptions, ApplySetOptions, Cluster, ConnectOptions, Connection, Deadlines, Deletion, Endpoint, Error, Event,
    FIELD_MANAGER, Finding, GroupKind, Health, Input, LoadOptions, Manifest, Mode, ObjectHealth, ObjectId,
    ObjectResult, Order, Outcome, Plan, PlanOptions, Problem, ProtectedKind, Report, RequiredPod, Run, Source, Step,
    Target, Tier, Until,
};
use tokio_util::sync::CancellationToken;

use crate::support::*;

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Compiles only for a future that can move between threads.
fn send<F: Future + Send>(future: F) -> F {
    future
}

fn quiet_run() -> Run {
    Run::new(Deadlines::default(), drop)
}

fn options(case: &Case) -> ConnectOptions {
    let mut options = ConnectOptions::default();
    options.kubeconfig = Some(case.file("kubeconfig"));
    options
}

fn one_config_map(case: &Case) -> Input {
    case.input(&[config_map("c", "")]);
    bootapply::load(&[case.file("in.yaml")], &LoadOptions::default()).unwrap()
}

fn outcome(cluster: &Cluster, input: &Input) -> Outcome {
    block_on(bootapply::apply(cluster, input, &ApplyOptions::default())).unwrap().results[0].outcome
}

#[test]
fn one_connection_serves_runs_that_outlive_each_other_and_their_runtimes() {
    let case = Case::shared();
    let input = one_config_map(&case);
    let text = std::fs::read_to_string(case.file("kubeconfig")).unwrap();
    let connection = Connection::from_kubeconfig(&text, &ConnectOptions::default()).unwrap();
    let token = CancellationToken::new();
    let first = Cluster::on(&connection, &Run::with_cancellation(Deadlines::default(), &token, drop));
    assert_eq!(outcome(&first, &input), Outcome::Created);
    token.cancel();
    assert!(
        !block_on(bootapply::apply(&first, &input, &ApplyOptions::default())).is_ok_and(|report| report.is_success())
    );
    assert_eq!(outcome(&Cluster::on(first.connection(), &quiet_run()), &input), Outcome::Unchanged);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_whose_run_has_expired_says_so() {
    let text = "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: 'http://127.0.0.1:1'}}]}";
    let cluster = Cluster::from_kubeconfig(text, &ConnectOptions::default(), &quiet_run()).unwrap();
    tokio::time::advance(Duration::from_secs(3600)).await;
    assert!(cluster.ready().await.unwrap_err().to_string().contains("Run has passed its deadline"));
}

#[test]
fn a_callers_own_client_applies_into_its_namespace() {
    let case = Case::shared();
    let input = one_config_map(&case);
    let report = block_on(async {
        let kubeconfig = kube::config::Kubeconfig::read_from(case.file("kubeconfig")).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        config.proxy_url = None;
        let cluster = Cluster::from_client(config.try_into().unwrap(), &quiet_run());
        bootapply::apply(&cluster, &input, &ApplyOptions::default()).await.unwrap()
    });
    assert_eq!(report.count(Outcome::Created), 1);
    assert!(case.has("configmaps/c"));
}

/// Uses every public item of version 0.1.0 as a program written then would. It must never need an edit.
#[test]
fn a_program_written_for_the_first_release_runs_and_its_futures_are_send() {
    let case = Case::shared();
    let input = released_loading(&case);
    released_planning(&input);
    let cluster = released_connecting(&case);
    block_on(released_commands(&case, &cluster, input));
}

fn released_loading(case: &Case) -> Input {
    case.input(&[config_map("${NAME}", "")]);
    let mut options = LoadOptions::default();
    (options.allow_empty, options.allow_missing) = (false, false);
    options.variables = vec![("NAME".to_owned(), "c".to_owned())];
    options.variable_files = Vec::<std::path::PathBuf>::new();
    options.images = Vec::<(String, String)>::new();
    options.image_pull_secrets = Vec::<String>::new();
    options.labels = vec![("team".to_owned(), "a".to_owned())];
    let input: Input = bootapply::load(&[case.file("in.yaml")], &options).unwrap();
    assert!(input.warnings().is_empty() && input.skipped_files().is_empty());
    let manifest: &Manifest = input.manifests().next().unwrap();
    let ObjectId { kind: GroupKind { group, kind, .. }, namespace, name, .. } = manifest.id();
    assert_eq!((&**group, &**kind, namespace, &**name), ("", "ConfigMap", &None, "c"));
    assert!(manifest.id().reference().ends_with("/c"));
    let Source { file, line, .. } = manifest.source();
    assert!(file.ends_with("in.yaml") && line.is_some());
    assert!(manifest.json().contains("team") && manifest.yaml().contains("team: a"));

    match bootapply::load(&[case.file("absent")], &options).unwrap_err() {
        Error::Input(problems) => {
            let Problem { source, object, cause, remedy, .. } = &problems[0];
            assert!(source.is_some() && object.is_none() && !cause.is_empty() && remedy.is_some());
        }
        Error::Unreachable(problem) | Error::Cluster(problem) => panic!("{problem}"),
        other => panic!("interrupted: {}", matches!(other, Error::Interrupted)),
    }
    assert_eq!(Problem::new("cause").remedy("remedy").to_string(), "cause");
    input
}

fn released_planning(input: &Input) {
    let earlier = [Tier::Namespaces, Tier::Definitions];
    let later = [Tier::Bindings, Tier::Workloads, Tier::Interceptors];
    for (order, tier) in [(Order::Tiers, Tier::Foundations), (Order::Files, Tier::Files)] {
        let mut options = PlanOptions::default();
        (options.order, options.create_namespace) = (order, false);
        let plan = Plan::new(input, "default", &options).unwrap();
        let step: &Step = &plan.steps()[0];
        assert_eq!((step.tier(), &step.id().name), (tier, &step.manifest().id().name));
        assert!(!earlier.contains(&step.tier()) && !later.contains(&step.tier()));
        assert!(step.depends_on().is_empty());
    }
}

fn released_connecting(case: &Case) -> Cluster {
    let mut deadlines = Deadlines::default();
    (deadlines.timeout, deadlines.missing_timeout) = (Duration::from_secs(120), Duration::from_secs(5));
    let run = Run::new(deadlines, |event| match event {
        Event::Server { url, origin, .. } => println!("{url} {origin}"),
        Event::Started { objects, .. } => println!("{objects}"),
        Event::Waiting { reason, .. } => println!("{reason}"),
        Event::Warning(problem) => println!("{problem}"),
        Event::Object(result) => println!("{}", result.outcome),
        Event::Health(entry) => println!("{}", entry.health),
        Event::Readiness { ready, total, .. } => println!("{ready} {total}"),
        Event::Diagnosis { object, cause, .. } => println!("{object} {cause}"),
        other => println!("{}", json!(other)),
    });
    let mut options = options(case);
    (options.context, options.server, options.token, options.tls_server_name) = (None, None, None, None);
    (options.certificate_authority, options.insecure_skip_tls_verify) = (None, false);
    (options.impersonate, options.impersonate_groups) = (None, Vec::new());
    (options.namespace, options.concurrency) = (Some(case.ns.clone()), 4_usize);

    let endpoint: Endpoint = format!("tcp://127.0.0.1:{}", case.plane().port).parse().unwrap();
    block_on(send(endpoint.wait(&run))).unwrap();
    let cancelled = quiet_run();
    cancelled.cancel();
    assert!(matches!(block_on(Cluster::new(&options, &cancelled).unwrap().ready()), Err(Error::Interrupted)));
    Cluster::new(&options, &run).unwrap()
}

async fn released_commands(case: &Case, cluster: &Cluster, input: Input) {
    send(cluster.ready()).await.unwrap();
    assert_eq!(cluster.namespace(), case.ns);
    let mut set = ApplySetOptions::new("set");
    (set.prune, set.prune_kinds) = (true, vec!["Namespace".parse::<ProtectedKind>().unwrap()]);
    let mut options = ApplyOptions::default();
    (options.plan, options.field_manager) = (PlanOptions::default(), FIELD_MANAGER.to_owned());
    (options.create_only, options.on_conflict, options.dry_run, options.wait) = (false, None, false, true);
    (options.required_pods, options.applyset) = (Vec::<RequiredPod>::new(), Some(set.clone()));
    options.owner = Some(format!("namespace/{}", case.ns));
    assert!("kube-system/etcd".parse::<RequiredPod>().is_ok());

    let diff: Report = send(bootapply::diff(cluster, &input, &options)).await.unwrap();
    let ObjectResult { object, source, outcome, cause, remedy, diff: text, .. } = &diff.results[0];
    assert_eq!((&*object.name, *outcome, cause, remedy), ("c", Outcome::Created, &None, &None));
    assert!(source.is_some() && text.is_some() && diff.results[0].problem().is_none());
    for (mode, outcome) in
        [(Mode::Continue, Outcome::Created), (Mode::Strict, Outcome::Unchanged), (Mode::BestEffort, Outcome::Unchanged)]
    {
        options.mode = mode;
        let report = send(bootapply::apply(cluster, &input, &options)).await.unwrap();
        assert!(report.is_success() && report.problems.is_empty() && !report.unauthorized && !report.cut_short);
        let others = [Outcome::Configured, Outcome::Pruned, Outcome::Kept, Outcome::Skipped, Outcome::Failed];
        assert_eq!((report.count(outcome), others.map(|other| report.count(other))), (1, [0; 5]));
    }

    let status = send(bootapply::status(cluster, &input)).await.unwrap();
    let ObjectHealth { object, source, health, detail, findings, .. } = &status.health[0];
    assert!(*health == Health::Ready && source.is_some() && status.unready().count() == 0, "{object}: {detail}");
    assert!(![Health::Progressing, Health::Failed, Health::Missing, Health::Unknown].contains(health));
    let described: Vec<_> = findings.iter().map(|Finding { pod, pods, cause, .. }| (pod, pods, cause)).collect();
    assert_eq!(described, []);
    let targets = ["configmap/c".parse().unwrap(), Target::selected("configmap", "team=a", false)];
    for until in [Until::Ready, Until::Exists] {
        assert!(send(bootapply::wait(cluster, &targets, &until, &Default::default())).await.unwrap().is_success());
    }
    assert!(matches!("condition=Ready".parse(), Ok(Until::Condition { .. })));
    assert!(matches!("phase=Running".parse(), Ok(Until::Phase(_))));
    assert!(send(bootapply::rbac(cluster, &input, &options, "a/b")).await.unwrap().manifests().len() > 0);

    let mut whole_set = bootapply::DeleteOptions::default();
    whole_set.applyset = Some(set.name);
    let of_set = send(Deletion::new(cluster, None, &whole_set)).await.unwrap();
    assert!(of_set.preview().count(Outcome::Deleted) > 0);
    assert!(send(of_set.execute(true)).await.unwrap().is_success());
    assert!(bootapply::wait(cluster, &targets[..1], &Until::Deleted, &Default::default()).await.unwrap().is_success());
    let of_input = send(Deletion::new(cluster, Some(&input), &Default::default())).await.unwrap();
    assert_eq!(of_input.execute(false).await.unwrap().count(Outcome::Absent), 1);
}
