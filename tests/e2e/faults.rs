//! A real server behind a relay that breaks things. After each fault the run ends truthfully, and one
//! more run leaves the cluster equal to the input.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use testbed::{Lag, Relay, Seen};

use crate::support::*;

const OBJECTS: usize = 35;

/// A case whose input has every tier.
fn mixed(plane: &Arc<ControlPlane>) -> Case {
    let case = Case::on(plane);
    let widgets = (0..10).map(|index| widget(&format!("w{index}"), "size: 1"));
    let rest =
        [namespace("$NS"), crd(FREE_FORM), role("r", "get"), role_binding("b", "r"), deployment("web", "replicas: 0")];
    case.input(&widgets.chain(config_maps(20)).chain(rest).collect::<Vec<_>>());
    case
}

/// By a client of its own, so that bootapply is not the judge of its work.
fn assert_equal_to_input(case: &Case, path: &str) {
    let objects = case.run(&format!("render {path} -o json")).items();
    let paths = testbed::paths_of(case.api(), &objects, &case.ns);
    assert_eq!(testbed::absent(case.api(), &paths), [""; 0]);
    for (object, path) in objects.iter().zip(&paths).filter(|(object, _)| object["kind"] == "ConfigMap").take(20) {
        assert_eq!(case.get(path)["data"], object["data"]);
    }
}

fn assert_next_run_mends(case: &Case) {
    case.edit_kubeconfig(|_| ());
    case.run("apply in.yaml").exits(0);
    assert_equal_to_input(case, "in.yaml");
    case.run("diff in.yaml").exits(0);
}

/// Breaks a fifth of all requests, and stalls `stalls` of them for ever.
fn unreliable(case: &Case, rng: Rng, stalls: usize) -> Relay {
    let state = Mutex::new((rng, stalls));
    case.relay(move |_| {
        let (rng, stalls) = &mut *state.lock().unwrap();
        let page = |code| Action::Answer(code, format!("<html><body><h1>{code}</h1></body></html>"));
        let etcd = json!({ "kind": "Status", "status": "Failure", "message": "etcdserver: leader changed" });
        match rng.u8(..30) {
            0 => Action::ResetBefore,
            1 => Action::ResetAfter,
            2 if *stalls > 0 => {
                *stalls -= 1;
                Action::Stall
            }
            2 => Action::CutShort,
            3 => page(502),
            4 => page(503),
            5 => Action::Answer(500, etcd.to_string()),
            _ => Action::Pass,
        }
    })
}

#[test]
fn every_command_outlasts_resets_cut_replies_stalls_and_error_pages() {
    for mut rng in seeds() {
        let case = mixed(Case::controlled().plane());
        let _relay = unreliable(&case, rng.fork(), 1);
        case.write("extra.yaml", &[secret("leaving", ""), widget("leaving", "")].concat());
        case.run("apply in.yaml extra.yaml --applyset set --wait -o json")
            .exits(0)
            .counts(&format!("{} created, 0 configured, 0 unchanged", OBJECTS + 2));
        assert_equal_to_input(&case, "in.yaml");
        case.shell("sed -i 's/key: value/key: edited/' in.yaml").exits(0);
        case.run("diff in.yaml --applyset set --prune -o json")
            .exits(1)
            .counts("20 configured, 15 unchanged, 2 pruned");
        case.run("apply in.yaml --applyset set --prune -o json")
            .exits(0)
            .counts("0 created, 20 configured, 15 unchanged, 2 pruned");
        assert_equal_to_input(&case, "in.yaml");
        assert!(!case.has("secrets/leaving") && !case.has("widgets/leaving"));
        case.run("status in.yaml -o json").exits(1).counts("25 of 35 ready, 10 unknown");
        case.run("delete --applyset set --yes").exits(0);
        assert!(!case.has("configmaps/map-0") && !case.has("namespaces/$NS"));
    }
}

#[test]
fn two_thousand_objects_arrive_in_one_run_while_a_fifth_of_requests_fail() {
    for rng in seeds() {
        let case = Case::fresh();
        testbed::tenants::write(&case.file("tenants"), 200);
        let _relay = unreliable(&case, rng, 0);
        case.run("apply tenants --timeout 5m -o json")
            .exits(0)
            .counts("2005 created, 0 configured, 0 unchanged, 0 failed");
        assert_equal_to_input(&case, "tenants");
    }
}

/// Runs `fault` once, when the request that `is_due` picks arrives. The flag tells that it has.
fn relay_until(
    case: &Case,
    is_due: impl Fn(&Seen) -> bool + Send + Sync + 'static,
    fault: impl Fn() + Send + Sync + 'static,
) -> (Relay, Arc<AtomicBool>) {
    let (begun, done) = (AtomicBool::new(false), Arc::new(AtomicBool::new(false)));
    let flag = done.clone();
    let relay = case.relay(move |seen| {
        if is_due(seen) && !begun.swap(true, SeqCst) {
            fault();
            flag.store(true, SeqCst);
        }
        Action::Pass
    });
    (relay, done)
}

fn nth(count: usize, is_counted: impl Fn(&Seen) -> bool) -> impl Fn(&Seen) -> bool {
    let seen_so_far = AtomicUsize::new(0);
    move |seen| is_counted(seen) && seen_so_far.fetch_add(1, SeqCst) == count
}

#[test]
fn a_run_outlasts_a_server_that_is_killed_in_any_phase() {
    let plane = Arc::new(ControlPlane::up());
    for mut rng in seeds() {
        let phases = [
            ("GET", "/readyz", 1),
            ("PATCH", "/namespaces/", 1),
            ("PATCH", "definitions", 1),
            ("GET", ".example.com/v1", 1),
            ("PATCH", "map-", 20),
            ("PATCH", "/widgets/", 10),
            ("GET", "watch=true", 1),
            ("DELETE", "", 3),
        ];
        for (method, part, among) in phases {
            println!("{method} {part}");
            let case = mixed(&plane);
            let leaving = ["a", "b", "c"].map(|name| secret(&format!("$NS-{name}"), "").with("namespace: default"));
            case.write("leaving.yaml", &leaving.concat());
            case.run("apply leaving.yaml -n default --applyset $NS").exits(0);
            case.shell("$0 render in.yaml | sed 's/^metadata:$/&\\n  namespace: $NS/' > placed.yaml").exits(0);

            let victim = plane.clone();
            let is_due = nth(rng.usize(..among), move |seen| seen.method == method && seen.path.contains(part));
            let (_relay, killed) = relay_until(&case, is_due, move || victim.kill_api());
            let mut running = case.spawn("apply placed.yaml -n default --applyset $NS --prune --wait -o json");
            let report_ready = || case.set_status("deployments/web", json!({ "observedGeneration": 1 }));
            if method == "DELETE" {
                report_ready();
            }
            eventually("the kill", || (killed.load(SeqCst) || running.has_ended()).then_some(()));
            assert!(killed.load(SeqCst), "{}", running.finish().all());
            plane.start_api();
            plane.await_ready(&plane.api);
            if method != "DELETE" {
                report_ready();
            }
            running.finish().exits(0).counts(&format!("{OBJECTS} created, 0 configured, 0 unchanged, 3 pruned"));
            assert_equal_to_input(&case, "in.yaml");
        }
    }
}

#[test]
fn a_definition_that_a_killed_server_left_half_installed_gets_established() {
    let plane = Arc::new(ControlPlane::prepare().as_one_of_three().started());
    let (case, path) = (Case::on(&plane), "customresourcedefinitions/widgets.$NS.example.com");
    let mut first = case.input(&[crd(FREE_FORM)]).spawn("apply in.yaml");
    first.awaits(" created");
    testbed::signal(first.id(), "KILL");
    plane.kill_api();
    plane.start_api();
    plane.await_ready(&plane.api);
    let before = case.get(path);
    assert_eq!(before["status"]["conditions"][1]["reason"], "Installing");

    case.run("apply in.yaml --timeout 1m -o json").exits(0).counts("1 unchanged");
    let after = case.get(path);
    assert_eq!(after["status"]["conditions"][1]["status"], "True");
    assert_eq!(after["metadata"]["annotations"], json!({ "bootapply/made-by": "bootapply" }));
    let managers = |crd: &Value| crd["metadata"]["managedFields"].as_array().unwrap().len();
    assert_eq!(managers(&after), managers(&before));
}

#[test]
fn a_paused_etcd_is_outlasted_or_reported() {
    let plane = Arc::new(ControlPlane::up());
    for mut rng in seeds() {
        let mut pausing_etcd = || {
            let (case, victim) = (mixed(&plane), plane.clone());
            let relay =
                relay_until(&case, nth(rng.usize(..OBJECTS), Seen::is_write), move || victim.set_etcd_paused(true));
            (case, relay)
        };
        let (case, (_relay, is_paused)) = pausing_etcd();
        let mut running = case.spawn("apply in.yaml -o json");
        eventually("the pause", || is_paused.load(SeqCst).then_some(()));
        running.awaits(" to answer ");
        plane.set_etcd_paused(false);
        running.finish().exits(0).counts(&format!("{OBJECTS} created"));
        assert_next_run_mends(&case);

        let ran = at_deadline("the write may have landed", |timeout| {
            let (case, _relay) = pausing_etcd();
            let ran = case.run(&format!("apply in.yaml --timeout {timeout}"));
            plane.set_etcd_paused(false);
            assert_next_run_mends(&case);
            ran
        });
        ran.exits(1).says("timed out after TIMEOUT");
    }
}

#[test]
fn real_throttling_is_obeyed_by_a_user_who_is_no_administrator() {
    let case = Case::fresh();
    let api_version =
        case.get("/apis/flowcontrol.apiserver.k8s.io")["preferredVersion"]["groupVersion"].as_str().unwrap().to_owned();
    let shares = if api_version.ends_with("v1beta2") { "assuredConcurrencyShares" } else { "nominalConcurrencyShares" };
    let level = format!("spec: {{type: Limited, limited: {{{shares}: 1, limitResponse: {{type: Reject}}}}}}");
    let rule = "{subjects: [{kind: User, user: {name: tenant}}], resourceRules: [{verbs: ['*'], apiGroups: ['*'], resources: ['*'], namespaces: ['*']}]}";
    let schema =
        format!("spec: {{priorityLevelConfiguration: {{name: narrow}}, matchingPrecedence: 100, rules: [{rule}]}}");
    case.apply(
        &[
            object(&api_version, "PriorityLevelConfiguration", "narrow", &level),
            object(&api_version, "FlowSchema", "narrow", &schema),
        ],
        "",
    )
    .exits(0);
    case.run("wait flowschema/narrow --for condition=Dangling=False").exits(0);
    case.grant(&["get", "list", "patch", "create"], &["configmaps"]);

    let relay = case.relay(|_| Action::Pass);
    case.apply(&config_maps(200), &format!("--token {} -o json", case.plane().token(User::Tenant)))
        .exits(0)
        .counts("200 created");
    let throttled = relay.seen().iter().filter(|seen| seen.status == Some(429)).count();
    assert!((1..1000).contains(&throttled), "{throttled} requests were throttled");
    assert_equal_to_input(&case, "in.yaml");
}

#[test]
fn a_second_server_that_learns_of_a_definition_late_is_outlasted() {
    let plane = Arc::new(ControlPlane::up());
    let to_etcd = Lag::start("127.0.0.1", plane.etcd_port, Duration::ZERO);
    let behind = plane.add_api(to_etcd.port);
    to_etcd.set(Duration::from_secs(2));
    for rng in seeds() {
        let (case, rng, behind) = (mixed(&plane), Mutex::new(rng), behind.clone());
        let relay = case.relay(move |seen| {
            // Only what concerns the new kind goes its way, or the lag would make everything slow.
            let is_first_widget = seen.path.contains("/widgets/w0");
            let may_differ = seen.path.contains(".example.com/v1");
            if is_first_widget || may_differ && rng.lock().unwrap().bool() {
                Action::PassTo(behind.clone())
            } else {
                Action::Pass
            }
        });
        case.input(
            &[namespace("$NS"), crd(FREE_FORM)]
                .into_iter()
                .chain((0..10).map(|index| widget(&format!("w{index}"), "")))
                .collect::<Vec<_>>(),
        );
        case.run("apply in.yaml --missing-timeout 0 -o json").exits(0).counts("12 created");
        assert!(
            relay.seen().iter().any(|seen| seen.is_write() && seen.status == Some(404)),
            "the second server was never behind"
        );
        assert_equal_to_input(&case, "in.yaml");
    }
}

#[test]
fn signals_end_a_run_with_a_true_summary_and_the_next_run_mends_it() {
    for mut rng in seeds() {
        for (signal, code) in [("INT", Some(130)), ("TERM", Some(143)), ("KILL", None)] {
            let case = mixed(Case::shared().plane());
            let is_due = nth(rng.usize(..OBJECTS), Seen::is_write);
            let relay = case.relay(move |seen| if is_due(seen) { Action::Stall } else { Action::Pass });
            let mut running = case.spawn("apply in.yaml -o json");
            running.awaits("to answer PATCH");
            testbed::signal(running.id(), signal);
            let ran = running.finish();
            assert_eq!(ran.code, code, "{}", ran.all());
            if code.is_some() {
                let summary = ran.events().pop().unwrap();
                let [created, failed, skipped] =
                    ["created", "failed", "skipped"].map(|key| summary[key].as_u64().unwrap() as usize);
                let landed = relay.seen().iter().filter(|seen| seen.status == Some(201)).count();
                assert_eq!([created + failed, failed, skipped], [landed, 1, OBJECTS - landed], "{summary}");
            }
            assert_next_run_mends(&case);
        }
    }
}

#[test]
fn a_signal_ends_the_wait_for_the_server_and_for_input() {
    let case = Case::on(&ControlPlane::prepare().into());
    case.input(&[config_map("c", "")]);
    for (path, sign) in [("in.yaml", "connection refused"), ("-", "standard input")] {
        let mut running = Running::start(case.command(&format!("apply {path} -o json")).stdin(Stdio::piped()));
        testbed::signal(running.awaits(sign).id(), "TERM");
        running.finish().exits(143).counts("0 created");
    }
}

#[test]
fn a_closed_or_full_stdout_does_not_stop_the_apply_and_is_no_success() {
    for redirect in ["> >(true)", "> /dev/full"] {
        let case = mixed(Case::shared().plane());
        case.shell(&format!("exec {redirect}; wait; $0 apply in.yaml")).exits(1).says("the results cannot be written");
        assert_equal_to_input(&case, "in.yaml");
    }
}

#[test]
fn three_runs_of_one_input_at_once_all_succeed() {
    for _ in seeds() {
        for flags in ["", "--create-only", "--applyset set --prune"] {
            let case = mixed(Case::shared().plane());
            let runs = [(); 3].map(|()| case.spawn(&format!("apply in.yaml {flags} -o json")));
            let created: u64 = runs
                .into_iter()
                .map(|running| running.finish().exits(0).events().pop().unwrap()["created"].as_u64().unwrap())
                .sum();
            assert_eq!(created, OBJECTS as u64, "{flags}");
            assert_equal_to_input(&case, "in.yaml");
        }
    }
}

#[test]
fn a_reader_that_stalls_does_not_outlast_the_deadline() {
    let case = Case::shared();
    case.input(&config_maps(600));
    let (_never_read, full) = std::io::pipe().unwrap();
    let start = |flags: &str| {
        let mut command = case.command(&format!("apply in.yaml -v -o json {flags}"));
        command.stdout(full.try_clone().unwrap()).stderr(full.try_clone().unwrap()).spawn().unwrap()
    };
    let mut first = start("");
    let is_ours = |name: &&String| name.starts_with("map-");
    eventually("all objects", || (case.names("configmaps").iter().filter(is_ours).count() == 600).then_some(()));
    assert_eq!(first.try_wait().unwrap(), None);
    first.kill().unwrap();
    first.wait().unwrap();
    assert_equal_to_input(&case, "in.yaml");

    // The pipe is still full. Exits 2 and 3 mean that the deadline came before the input was read or the server reached.
    let mut codes =
        ["4s", "12s", "45s"].into_iter().map(|timeout| start(&format!("--timeout {timeout}")).wait().unwrap().code());
    assert_eq!(codes.find(|code| !matches!(code, Some(2 | 3))), Some(Some(1)));
}
