//! Stages: their order, what a failure skips, and how each command shows them.

mod platform;

use crate::support::*;

/// Writes `site/`. Each stage is its name, more keys in flow style, and its objects.
fn site(case: &Case, stages: &[(&str, &str, &[String])]) {
    let mut file = "apiVersion: bootapply/v1\nkind: Bootstrap\nstages:\n".to_owned();
    for (name, keys, objects) in stages {
        file += &format!("- {{name: {name}, sources: [{{path: {name}.yaml}}], {keys}}}\n");
        case.write(&format!("site/{name}.yaml"), &objects.concat());
    }
    case.write("site/bootapply.yaml", &file);
}

fn make_ready(case: &Case, deployment: &str) {
    let status = json!({
        "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        "conditions": [
            { "type": "Available", "status": "True" },
            { "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable" },
        ],
    });
    case.set_status(&format!("deployments/{deployment}"), status);
}

fn broken(name: &str) -> String {
    object("v1", "ConfigMap", name, "typo: 1")
}

#[test]
fn a_stage_starts_when_the_one_before_is_ready_and_a_healthy_rerun_only_reads() {
    let case = Case::shared();
    case.write("site/10-db/db.yaml", &deployment("db", ""));
    case.write("site/20-app.yaml", &[config_map("app", ""), deployment("web", "")].concat());
    let mut running = case.spawn("apply --stages site");
    running.awaits("waiting for deployment.apps/db");
    assert!(!case.has("configmaps/app"));
    make_ready(&case, "db");
    running
        .finish()
        .exits(0)
        .says("stage 10-db   ready in ")
        .says("stage 20-app  applied in ")
        .total("3 created, 0 configured, 0 unchanged, 0 failed; 1 of 1 ready");

    let relay = case.relay(|_| Action::Pass);
    case.run("apply --stages site -o json").exits(0).counts("3 unchanged");
    make_ready(&case, "web");
    let events = case.run("apply --stages site --wait -o json").exits(0).events();
    let stage = &events.last().unwrap()["stages"][1];
    assert!(stage["name"] == "20-app" && stage["outcome"] == "ready" && stage["seconds"].is_f64(), "{stage}");
    assert!(relay.seen().iter().all(|seen| !seen.is_write()));
}

#[test]
fn a_stage_that_never_gets_ready_holds_back_only_what_waits_for_it() {
    let case = Case::shared();
    site(
        &case,
        &[
            ("slow", "", &[deployment("slow", "")]),
            ("blocked", "", &[config_map("blocked", "")]),
            ("hasty", "needs: [], wait: false", &[deployment("hasty", "")]),
            ("free", "", &[config_map("free", "")]),
        ],
    );
    let mut running = case.spawn("apply site");
    running.awaits("configmap/free created");
    testbed::signal(running.id(), "INT");
    let ran = running.finish().exits(130).says("skipped (1 object): interrupted");
    ran.says("stage slow     interrupted after")
        .says("stage blocked  skipped (1 object)")
        .says("stage free     applied");
    assert_eq!(case.names("configmaps"), ["free"]);
}

#[test]
fn a_failure_skips_the_stages_that_need_it_and_strict_mode_stops_all() {
    let case = Case::shared();
    site(
        &case,
        &[
            ("bad", "", &[broken("bad")]),
            ("after", "", &[config_map("after", "")]),
            ("slow", "needs: []", &[deployment("slow", "")]),
            ("beside", "", &[config_map("beside", "")]),
        ],
    );
    case.run("apply site --strict").fails_at_once().says("strict mode stopped the run");
    assert_eq!(case.names("configmaps"), [""; 0]);

    let running = case.spawn("apply site");
    make_ready(&case, "slow");
    running.finish().fails_at_once().says("skipped (1 object): it needs stage bad");
    assert_eq!(case.names("configmaps"), ["beside"]);
}

#[test]
fn the_webhooks_of_a_stage_see_the_objects_of_the_next() {
    let case = Case::shared();
    let webhook = Webhook::new(&case, "configmaps");
    let _server = webhook.serve(|_| json!({ "allowed": false, "status": { "message": "no maps today" } }));
    site(&case, &[("guard", "", std::slice::from_ref(&webhook.configuration)), ("app", "", &[config_map("app", "")])]);
    case.run("apply site").exits(1).says("no maps today");
    assert!(!case.has("configmaps/app"));
}

#[test]
fn one_diff_and_one_set_span_the_stages_and_a_file_may_move_between_them() {
    let case = Case::shared();
    let own = "namespace: $NS-own, createNamespace: true";
    let moves = config_map("moves", "").with("namespace: $NS");
    site(&case, &[("kinds", own, &[crd(FREE_FORM), moves.clone()]), ("app", "namespace: $NS-own", &[widget("w", "")])]);
    case.run("diff site -o json").exits(1).counts("4 created, 0 configured, 0 unchanged, 0 failed");
    case.run("apply site --applyset site --prune -o json").exits(0).counts("4 created");
    assert!(case.has("/apis/$NS.example.com/v1/namespaces/$NS-own/widgets/w"));

    site(&case, &[("kinds", own, &[crd(FREE_FORM)]), ("app", "namespace: $NS-own", &[widget("w", ""), moves])]);
    case.run("apply site --applyset site --prune -o json")
        .exits(0)
        .counts("0 created, 0 configured, 3 unchanged, 0 failed");
}

#[test]
fn a_create_only_stage_leaves_its_objects_as_they_are() {
    let case = Case::shared();
    for data in ["a: first", "a: second"] {
        site(
            &case,
            &[("once", "createOnly: true", &[config_map("once", data)]), ("ever", "", &[config_map("ever", data)])],
        );
        case.run("apply site").exits(0);
    }
    assert_eq!(
        ["once", "ever"].map(|name| case.get(&format!("configmaps/{name}"))["data"]["a"].clone()),
        ["first", "second"]
    );
}

#[test]
fn an_object_in_two_stages_holds_both_back_and_must_have_the_same_settings_in_both() {
    let case = Case::shared();
    let db = [deployment("db", "")];
    site(&case, &[("a", "wait: false", &db), ("b", "needs: []", &db), ("app", "", &[config_map("app", "")])]);
    let mut running = case.spawn("apply site");
    running.awaits("waiting for deployment.apps/db");
    assert!(!case.has("configmaps/app"));
    make_ready(&case, "db");
    running.finish().exits(0);
    assert!(case.has("configmaps/app"));

    site(&case, &[("a", "", &db), ("b", "createOnly: true", &db)]);
    case.run("plan site").exits(2).says("b.yaml:2").says("stages a and b, which differ in createOnly");
}

/// The outcome of each stage in the summary of a run with `-o json`.
fn stage_outcomes(ran: &Ran) -> Vec<Value> {
    let summary = ran.events().pop().unwrap();
    summary["stages"].as_array().unwrap().iter().map(|stage| stage["outcome"].clone()).collect()
}

#[test]
fn the_summary_gives_the_state_of_each_stage_at_the_end() {
    let case = Case::shared();
    let (first, hasty, last) = ([deployment("first", "")], [config_map("c", "")], [deployment("last", "")]);
    site(&case, &[("first", "", &first), ("hasty", "wait: false", &hasty), ("last", "", &last)]);
    let running = case.spawn("apply site --wait -o json");
    make_ready(&case, "first");
    eventually("the last stage", || case.find("deployments/last"));
    case.merge("deployments/first", json!({ "spec": { "paused": true } }));
    case.set_status("deployments/first", json!({ "observedGeneration": 2, "updatedReplicas": 0 }));
    make_ready(&case, "last");
    assert_eq!(stage_outcomes(&running.finish().exits(1)), ["failed", "ready", "ready"]);
}

#[test]
fn best_effort_forgives_neither_a_failed_gate_nor_an_unready_dependency() {
    let case = Case::shared();
    site(&case, &[("guard", "", &[fail_open_webhook("$NS")]), ("app", "", &[config_map("app", "")])]);
    for flags in ["", "--wait"] {
        case.run(&format!("apply site --best-effort --missing-timeout 0 {flags}")).exits(1).says("has no caBundle");
    }
    let dependent = config_map("app", "").depending_on("apps/namespaces/$NS/Deployment/db");
    case.apply(&[deployment("db", "paused: true"), dependent], "--best-effort").exits(1).says("it is paused");
    assert!(!case.has("configmaps/app"));
}

#[test]
fn a_webhooks_ca_is_awaited_only_after_the_stage_that_has_its_service() {
    let case = Case::shared();
    let (base, mesh, app) = ([fail_open_webhook("$NS")], [service("hook", "")], [config_map("app", "")]);
    site(&case, &[("base", "", &base), ("mesh", "", &mesh), ("app", "", &app)]);
    let ran = case.run("apply site --missing-timeout 0 -o json").exits(1).says("has no caBundle");
    assert_eq!(stage_outcomes(&ran), ["failed", "failed", "skipped"]);
    assert!(case.has("services/hook"));
    site(&case, &[("base", "", &base), ("mesh", "", &mesh)]);
    case.run("apply site --missing-timeout 0").exits(0);
}

#[test]
fn the_watches_of_a_stage_end_when_its_gate_has_passed() {
    let case = Case::fresh();
    let (first, second) = ([deployment("first", "")], [workload("ReplicaSet", "second", "", "", "")]);
    site(&case, &[("first", "", &first), ("second", "", &second), ("last", "", &[config_map("c", "")])]);
    let is_watched = || {
        let metrics = case.get("/metrics");
        let mut gauges =
            metrics.as_str().unwrap().lines().filter(|line| line.starts_with("apiserver_longrunning_requests{"));
        gauges.any(|line| line.contains(r#"resource="deployments""#) && !line.ends_with(" 0"))
    };
    let mut running = case.spawn("apply site");
    eventually("the watch", || is_watched().then_some(()));
    make_ready(&case, "first");
    eventually("the end of the watch", || (!is_watched()).then_some(()));
    running.awaits("waiting for replicaset.apps/second");
}

#[test]
fn plan_shows_and_draws_the_stages() {
    let case = Case::offline();
    site(&case, &[("a", "wait: false", &[config_map("one", "")]), ("b", "namespace: own", &[config_map("two", "")])]);
    let ran = case.run("plan site").exits(0).says("stage a (not awaited)\n").says("stage b, after a\n");
    ran.says("    configmap/two (own)").says("2 objects in 2 stages");
    case.run("plan site -o dot").exits(0).says("subgraph cluster_1").says("\"stage b\" -> \"stage a\"");
    let events = case.run("plan site -o json").exits(0).events();
    assert_eq!((&events[1]["needs"], &events[3]["stage"]), (&json!(["a"]), &json!("b")));

    site(&case, &[("a", "", &[widget("w", "")]), ("b", "", &[crd(FREE_FORM)])]);
    case.run("plan site").exits(2).says("a.yaml:2").says("move this object to stage b");
}

#[test]
fn status_groups_by_stage_and_rbac_covers_the_waits_between_them() {
    let case = Case::shared();
    let own = "namespace: $NS-own, createNamespace: true";
    site(&case, &[("db", "", &[deployment("db", "")]), ("app", own, &[config_map("app", "")])]);
    case.shell("$0 rbac site --service-account $NS/installer | $0 apply -").exits(0);
    let mut running = case.spawn("apply site --as system:serviceaccount:$NS:installer");
    running.awaits("waiting for deployment.apps/db");
    make_ready(&case, "db");
    running.finish().exits(0).never_says("forbidden");

    case.run("status site").exits(0).says("stage db\ndeployment.apps/db").says("stage app\nconfigmap/app");
    let events = case.run("status site -o json").exits(0).events();
    assert_eq!(events.iter().filter_map(|event| event["stage"].as_str()).collect::<Vec<_>>(), ["db", "app"]);
}

#[test]
fn a_charts_hooks_finish_in_order_of_weight_around_its_other_objects() {
    let case = Case::controlled();
    let hook = |object: String, timing: &str, weight: i32| {
        object.with(&format!("annotations: {{helm.sh/hook: {timing}, helm.sh/hook-weight: '{weight}'}}"))
    };
    let objects = [
        hook(config_map("last", ""), "post-install", -5),
        config_map("plain", ""),
        hook(config_map("second", ""), "pre-install", 10),
        hook(job("first", ""), "pre-install", 2),
    ];
    case.write("site/chart/Chart.yaml", "apiVersion: v2\nname: hooked\nversion: 1.0.0\n");
    case.write("site/chart/templates/all.yaml", &objects.concat());
    let stages = "[{name: chart, sources: [{chart: chart, release: hooked}]}]";
    case.write("site/bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\nstages: {stages}\n"));
    let helm = testbed::binaries::find("helm");
    let mut running = Running::start(case.command("apply site").env("PATH", helm.parent().unwrap()));
    running.awaits("waiting for job.batch/first");
    assert!(!case.has("configmaps/second") && !case.has("configmaps/plain"));
    case.end_pod("first", "Succeeded");
    let stdout = running.finish().exits(0).stdout;
    let names: Vec<_> = stdout.lines().filter_map(|line| line.strip_prefix("configmap/")?.split(' ').next()).collect();
    assert_eq!(names, ["second", "plain", "last"]);
}

#[test]
fn the_policy_of_the_staged_example_sees_its_deployment() {
    let case = Case::fresh();
    if case.lacks("stable admission policies", 30) {
        return;
    }
    run(case.command("apply --stages").arg(project("examples/stages"))).exits(0).says("please label this Deployment");
}

#[test]
fn stages_that_each_wait_do_not_each_list_a_kind_and_still_miss_no_deleted_object() {
    let case = Case::shared();
    for stage in 0..5 {
        let maps: String = (0..10).map(|index| config_map(&format!("c{stage}-{index}"), "")).collect();
        case.write(&format!("site/{stage}.yaml"), &(maps + &deployment(&format!("web{stage}"), "")));
    }
    let relay = case.relay(|_| Action::Pass);
    let mut running = case.spawn("apply --stages site --wait");
    for stage in 0..5 {
        running.awaits(&format!("waiting for deployment.apps/web{stage}"));
        if stage == 4 {
            case.delete("configmaps/c4-0");
        }
        make_ready(&case, &format!("web{stage}"));
    }
    running.finish().exits(1).says("c4-0").says("it was deleted after it was applied");
    let lists: Vec<_> = relay.seen().into_iter().filter(|seen| seen.path.contains("/configmaps?")).collect();
    // A stage's own read is bounded by the number of its objects. A gate's would be for metadata.
    let unbounded = lists.iter().filter(|list| list.is_for_metadata || !list.path.ends_with("limit=40"));
    assert!(unbounded.count() <= 2, "{lists:?}");
}
