//! The order of writes, and what follows a failure in each mode.

use crate::support::*;

/// The resources of the objects that the case created, in the order in which the server got them.
fn resources(case: &Case, count: usize) -> String {
    let is_ours = |event: &Value| {
        event["requestURI"].as_str().unwrap().contains(&case.ns) && event["responseStatus"]["code"] == 201
    };
    let read = || case.plane().writes().into_iter().filter(is_ours).collect::<Vec<_>>();
    let mut writes = eventually("the audit log", || Some(read()).filter(|writes| writes.len() >= count));
    writes.sort_by_key(|event| event["requestReceivedTimestamp"].to_string());
    writes.iter().map(|event| event["objectRef"]["resource"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn backwards(case: &Case) -> Vec<String> {
    let (guard, reader) = (Webhook::new(case, "widgets").configuration, role_binding("web", "reader"));
    vec![guard, widget("w", ""), reader, role("reader", "get"), crd(FREE_FORM), namespace("$NS")]
}

#[test]
fn the_server_sees_namespaces_then_definitions_then_the_tiers() {
    let case = Case::on(Case::shared().plane());
    let ran = case.apply(&backwards(&case), "").exits(0).says(&format!("using {}", case.api().url));
    assert!(
        ran.stdout.contains(&case.expand("role.rbac.authorization.k8s.io/reader created ($NS)\n")),
        "{}",
        ran.stdout
    );
    assert_eq!(
        resources(&case, 6),
        "namespaces customresourcedefinitions roles rolebindings widgets validatingwebhookconfigurations"
    );
}

#[test]
fn file_order_keeps_the_path_order_after_namespaces_and_definitions() {
    let case = Case::on(Case::shared().plane());
    case.write("d/b.yaml", &[config_map("c", ""), crd(FREE_FORM), namespace("$NS")].concat());
    case.write("d/a/z.yaml", &[deployment("web", ""), widget("w", ""), secret("s", "")].concat());
    case.run("apply d --order files").exits(0);
    assert_eq!(resources(&case, 6), "namespaces customresourcedefinitions deployments widgets secrets configmaps");
}

#[test]
fn concurrency_bounds_the_requests_in_flight() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    static HELD: AtomicUsize = AtomicUsize::new(0);
    let case = Case::shared();
    let _relay = case.relay(|seen| {
        if seen.is_write() && HELD.fetch_add(1, SeqCst) < 4 {
            eventually("release", || (HELD.load(SeqCst) >= 100).then_some(()));
        }
        Action::Pass
    });
    let mut running = case.input(&config_maps(12)).spawn("apply in.yaml --concurrency 3 -o json");
    running.awaits("to answer PATCH");
    assert_eq!(HELD.fetch_add(100, SeqCst), 3);
    running.finish().exits(0).counts("12 created");
}

fn one_broken() -> [String; 4] {
    let needs_it = workload("Deployment", "needy", "", "serviceAccountName: broken", "");
    [config_map("early", ""), object("v1", "ServiceAccount", "broken", "typo: 1"), needs_it, deployment("free", "")]
}

#[test]
fn by_default_all_that_does_not_depend_on_a_failure_is_applied() {
    let case = Case::shared();
    let ran = case.apply(&one_broken(), "").fails_at_once();
    ran.says(&case.expand("error: in.yaml:8: serviceaccount/broken ($NS): .typo: unknown field\n"))
        .says(&case.expand("deployment.apps/needy skipped ($NS): it needs serviceaccount/broken ($NS), which failed"))
        .total("2 created, 0 configured, 0 unchanged, 1 skipped, 1 failed");
    assert_eq!(case.names("deployments"), ["free"]);
}

#[test]
fn strict_mode_starts_no_further_write() {
    let case = Case::shared();
    case.apply(&one_broken(), "--strict --order files -o json")
        .fails_at_once()
        .counts("1 created, 0 configured, 0 unchanged, 2 skipped, 1 failed");
    assert_eq!(case.names("deployments"), [""; 0]);
}

#[test]
fn best_effort_exits_zero_and_passes_over_a_missing_directory() {
    let case = Case::shared();
    case.apply(&one_broken(), "absent --best-effort -o json")
        .exits(0)
        .says("warning: absent: no such file")
        .counts("1 failed");
    assert_eq!(case.names("deployments"), ["free"]);
    case.run("apply absent --best-effort").exits(0);
    case.run("apply absent").exits(2);
}

#[test]
fn an_object_that_lacks_its_kind_holds_nothing_back_and_arrives_when_the_kind_does() {
    let case = Case::shared();
    let mut running = case
        .input(&[widget("w", ""), Webhook::new(&case, "pods").configuration])
        .spawn("apply in.yaml --missing-timeout 90s");
    running.awaits("validatingwebhookconfiguration").awaits("the server has no kind Widget");
    case.write("crd.yaml", &crd(FREE_FORM));
    case.run("apply crd.yaml").exits(0);
    running.finish().exits(0);
    assert!(case.has("widgets/w"));
}

#[test]
fn namespaces_are_defaulted_ignored_or_created() {
    let case = Case::shared();
    let input = [config_map("a", ""), object(RBAC, "ClusterRole", "$NS", "").with("namespace: ignored")];
    case.apply(&input, "-n $NS-new --missing-timeout 0").exits(1).says("does not exist").says("--create-namespace");
    case.apply(&input, "-n $NS-new --create-namespace").exits(0).says(&case.expand("namespace/$NS-new created"));
    assert!(
        case.has("/api/v1/namespaces/$NS-new/configmaps/a")
            && case.has("clusterroles/$NS")
            && !case.has("namespaces/ignored")
    );
}

#[test]
fn plurals_and_scopes_come_from_discovery() {
    let case = Case::shared();
    let odd = crd(FREE_FORM).replace("widgets", "geese").replace("Namespaced", "Cluster");
    case.apply(&[odd, api_service()], "").exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.apply(&[widget("w", "").with("namespace: ignored")], "").exits(0).says("/w created\n");
    assert!(case.has("/apis/$NS.example.com/v1/geese/w"));
    assert!(relay.seen().iter().all(|seen| !seen.path.contains("aggregated")), "a dead API of another group was asked");
}

#[test]
fn outcomes_are_truthful_in_text_and_json() {
    let case = Case::shared();
    case.apply(&[config_map("same", "a: b"), config_map("edited", "a: b")], "").exits(0);
    let input =
        [config_map("same", "a: b"), config_map("edited", "a: c"), config_map("new", ""), config_map("Bad", "")];
    let events = case.apply(&input, "-o json").exits(1).events();
    let outcome = |name: &str| events.iter().find(|event| event["object"]["name"] == name).unwrap()["outcome"].clone();
    assert_eq!(["same", "edited", "new", "Bad"].map(outcome), ["unchanged", "configured", "created", "failed"]);
    let summary = events.last().unwrap();
    assert_eq!(summary["event"], "summary");
    assert_eq!(
        ["created", "configured", "unchanged", "pruned", "skipped", "failed"].map(|key| summary[key].clone()),
        [1, 1, 1, 0, 0, 1]
    );
    assert!(events.iter().all(|event| event["event"].is_string()));
}

/// `scripts/check-install` runs this with the binaries that it installs.
#[test]
fn the_example_applies_and_is_safe_to_run_again() {
    let (case, binary) = (Case::shared(), std::env::var("TEST_INSTALLED_BINARY").unwrap_or(BINARY.to_owned()));
    let apply = || run(case.program(&binary, "apply -o json").arg(project("examples/manifests"))).exits(0);
    apply().counts("7 created");
    apply().counts("7 unchanged");
}

#[test]
fn every_crd_is_in_discovery_at_exit_and_other_writes_do_not_wait_for_that() {
    // Such a server serves a CRD's objects at once, and lists the CRD five seconds later.
    let case = Case::on(&ControlPlane::prepare().as_one_of_three().started().into()).with_namespace();
    let mut running = case.input(&[crd(FREE_FORM), widget("w", "")]).spawn("apply in.yaml");
    running.awaits("/w created").awaits("discovery does not list its kind yet");
    running.finish().exits(0);
    assert_eq!(case.get("/apis/$NS.example.com/v1")["resources"][0]["name"], "widgets");
}

#[test]
fn a_crd_that_discovery_never_lists_is_no_success() {
    let case = Case::shared();
    let group = case.expand("/apis/$NS.example.com/v1");
    let _relay = case.relay(move |seen| {
        let empty = json!({ "kind": "APIResourceList", "groupVersion": "", "resources": [] });
        if seen.path == group { Action::Answer(200, empty.to_string()) } else { Action::Pass }
    });
    at_deadline("discovery does not list its kind", |timeout| {
        case.apply(&[crd(FREE_FORM)], &format!("--timeout {timeout}"))
    })
    .exits(1)
    .says("timed out after TIMEOUT: discovery does not list its kind");
}

#[test]
fn a_crd_with_a_placeholder_ca_gets_a_warning_and_no_wait_even_if_it_may_not_be_read() {
    // The CRD is never served, which would keep other tests from deleting a Namespace.
    let case = Case::fresh();
    if case.lacks("check of a conversion webhook's CA", 31) {
        return;
    }
    let webhook =
        "{conversionReviewVersions: [v1], clientConfig: {service: {namespace: $NS, name: absent}, caBundle: bm9uZQ==}}";
    let crd =
        crd(FREE_FORM).replace("scope:", &format!("conversion: {{strategy: Webhook, webhook: {webhook}}}, scope:"));
    case.apply(&[crd], "-o json").exits(0).says("until a valid caBundle is injected").counts("1 created");

    let _relay = case.relay(|seen| {
        let forbidden = json!({ "status": "Failure", "reason": "Forbidden", "code": 403, "message": "User \"u\" cannot get resource" });
        let reads_a_crd = !seen.is_write() && seen.path.contains("/customresourcedefinitions/");
        if reads_a_crd { Action::Answer(403, forbidden.to_string()) } else { Action::Pass }
    });
    case.run("apply in.yaml").exits(0).says("until a valid caBundle is injected");
}
