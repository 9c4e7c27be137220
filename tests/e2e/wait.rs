//! The `wait` command.

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use testbed::http::Server;
use testbed::{Authority, free_port};

use crate::support::*;

#[test]
fn kinds_and_objects_that_do_not_exist_yet_are_waited_for() {
    let case = Case::shared();
    let waits = [
        "widget.$NS.example.com/w --for exists",
        "widgets.$NS.example.com/w --for phase=Warm",
        "w$NS/w --for condition=Synced=False",
        "w$NS/w",
    ];
    let [exists, mut phase, mut condition, mut ready] = waits.map(|target| case.spawn(&format!("wait {target}")));
    phase.awaits("the server has no kind");
    case.apply(&[crd(WITH_CONDITIONS), widget("w", "")], "").exits(0);
    exists.finish().exits(0);
    phase.awaits("it has no phase yet");
    case.set_status("widgets/w", json!({ "phase": "Warm" }));
    phase.finish().exits(0);
    case.set_condition("widgets/w", "Ready", "False");
    ready.awaits("Ready=False");
    case.set_condition("widgets/w", "Ready", "True");
    ready.finish().exits(0);
    condition.awaits("it has no Synced condition yet");
    case.set_condition("widgets/w", "Synced", "False");
    condition.finish().exits(0);
}

#[test]
fn a_selector_needs_one_match_and_all_matches() {
    let case = Case::controlled();
    let mut running = case.spawn("wait po -l app=web -o json");
    running.awaits("nothing matches");
    case.apply(&[deployment("web", "replicas: 2"), deployment("other", "")], "").exits(0);
    let pods = case.pending_pods("web", 2);
    running.awaits(&pods[1].replace("pods/", "pod/"));
    case.start_pod(&pods[0]);
    running.awaits(" ready (");
    case.start_pod(&pods[1]);
    running.finish().exits(0).counts("2 of 2 ready");
    case.run("wait deploy/web").exits(0);
    at_deadline("deployment.apps/other", |timeout| case.run(&format!("wait deploy --all --timeout {timeout}")))
        .exits(1)
        .says("deployment.apps/other");
}

#[test]
fn deleted_waits_out_finalizers_and_is_not_fooled_by_a_typo() {
    let case = Case::shared();
    case.apply(&[config_map("held", "").with("finalizers: [example.com/hold]")], "").exits(0);
    let mut running = case.spawn("wait cm/held --for deleted");
    running.awaits("it still exists");
    case.delete("configmaps/held");
    running.awaits("example.com/hold");
    case.merge("configmaps/held", json!({ "metadata": { "finalizers": null } }));
    running.finish().exits(0);
    case.run("wait confgmap/held --for deleted --missing-timeout 0").exits(1).says("no kind \"confgmap\"");
}

#[test]
fn a_job_that_has_failed_is_not_awaited_to_be_complete() {
    let case = Case::controlled();
    case.apply(&[job("bad", "backoffLimit: 0")], "").exits(0);
    case.end_pod("bad", "Failed");
    case.run("wait job/bad --for condition=Complete").fails_at_once();
}

#[test]
fn endpoints_are_probed_as_a_kubelet_does_without_a_cluster() {
    static STATUS: AtomicU16 = AtomicU16::new(503);
    let (case, port) = (Case::offline(), free_port());
    let mut tcp = case.spawn(&format!("wait --endpoint tcp://127.0.0.1:{port}"));
    tcp.awaits("connection refused");
    let untrusted = Authority::generate().issue(&["elsewhere.test"]);
    let _server = Server::answering(port, Some(&untrusted), |path, _| {
        if path == "/old" { (302, "/new".into()) } else { (STATUS.load(SeqCst), vec![]) }
    });
    tcp.finish().exits(0);

    let mut https = case.spawn(&format!("wait --endpoint https://127.0.0.1:{port}/old"));
    https.awaits("HTTP 503");
    case.run(&format!("wait --endpoint https://127.0.0.1:{port}/ --timeout 2s")).exits(1).says("timed out");
    STATUS.store(204, SeqCst);
    https.finish().exits(0);
}

#[test]
fn targets_that_make_no_sense_are_refused() {
    let case = Case::shared();
    for words in [
        "pods",
        "pod/a -l a=b",
        "pod/a --for soon",
        "--for deleted",
        "--endpoint ftp://127.0.0.1",
        "--endpoint tcp://127.0.0.1",
        "--endpoint http://127.0.0.1:80800",
    ] {
        case.run(&format!("wait {words}")).exits(2);
    }
    case.run("wait pods -l =").fails_at_once();
    case.run("wait").exits(0);
}

#[test]
fn selected_jobs_count_by_their_end_and_replaced_pods_do_not_count() {
    let case = Case::controlled();
    case.apply(&[job("brief", "ttlSecondsAfterFinished: 0"), deployment("web", "")], "").exits(0);
    let mut running = case.spawn("wait jobs --all");
    running.awaits("1 active");
    case.end_pod("brief", "Succeeded");
    running.finish().exits(0);
    case.end_pod("web", "Failed");
    case.start_pods("web", 1);
    case.run("wait pods -l app=web -o json").exits(0).counts("1 of 1 ready");
}

#[test]
fn an_object_that_is_replaced_at_once_was_still_deleted() {
    let case = Case::shared();
    case.apply(&[config_map("c", "")], "").exits(0);
    let mut running = case.spawn("wait cm/c --for deleted");
    testbed::signal(running.awaits("it still exists").id(), "STOP");
    case.delete("configmaps/c");
    case.run("apply in.yaml").exits(0);
    testbed::signal(running.id(), "CONT");
    running.finish().exits(0);
}

#[test]
fn wait_prints_the_value_and_nothing_else() {
    let case = Case::shared();
    case.create("configmaps", json!({ "metadata": { "name": "a", "labels": { "of": "two" } } }));
    case.create("configmaps", json!({ "metadata": { "name": "b", "labels": { "of": "two" } }, "data": { "k": "b" } }));
    let failed = case.run("wait cm -l of=two --for jsonpath={.data.k} -o value --timeout 1s").exits(1);
    assert_eq!(failed.stdout, "");

    let running = case.spawn("wait cm/a --for jsonpath={.data.k} -o value");
    case.merge("configmaps/a", json!({ "data": { "k": "two\n\tlines" } }));
    assert_eq!(running.finish().exits(0).stdout, "two\n\tlines\n");
    assert_eq!(case.run("wait cm/b --for jsonpath={.data} -o value").exits(0).all(), "{\"k\":\"b\"}\n");
    case.run("wait cm/a -o value").exits(2).says("jsonpath");
}
