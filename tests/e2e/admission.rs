//! The input's own webhooks and admission policies: repairing them, waiting for them, and explaining them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn a_run_repairs_two_dead_webhooks_that_share_a_name() {
    let case = Case::shared();
    let validating = Webhook::installed(&case, "secrets").configuration;
    let mutating = validating.replace("Validating", "Mutating");
    case.apply(std::slice::from_ref(&mutating), "").exits(0);

    let fail_open = |configuration: &str| configuration.replace(r#""name":"#, r#""failurePolicy":"Ignore","name":"#);
    case.apply(&[secret("s", ""), fail_open(&mutating), fail_open(&validating)], "").exits(0);
    assert!(case.has("secrets/s"));
}

#[test]
fn a_first_run_says_once_that_its_webhook_does_not_see_its_objects() {
    let warnings = |case: &Case, input: &[String]| {
        let events = case.apply(input, "-o json").exits(0).events();
        events.into_iter().filter(|event| event["event"] == "warning").collect::<Vec<_>>()
    };
    let case = Case::shared();
    let guard = Webhook::new(&case, "secrets").configuration;
    let input = [secret("a", ""), secret("b", ""), guard.replace("Validating", "Mutating"), guard.clone()];
    let first = warnings(&case, &input);
    assert_eq!(first.len(), 1, "{first:?}");
    assert!(first[0]["cause"].to_string().contains("secret/a") && first[0]["remedy"].to_string().contains("stage"));
    assert!(warnings(&case, &input).is_empty());

    let unselected = secret("$NS", "").with("namespace: default");
    assert!(warnings(&Case::shared(), &[config_map("c", ""), unselected, guard]).is_empty());
}

#[test]
fn a_write_that_a_webhook_blocks_shows_the_failure_of_the_workload_behind_it() {
    let case = Case::controlled();
    let rules = "rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [secrets]}], \
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}";
    let backend = workload("Deployment", "hook", "", "serviceAccountName: forgotten", "");
    let input = [fail_open_webhook("$NS").replace("failurePolicy: Ignore", rules), service("hook", ""), backend];
    case.apply(&input, "").exits(0);
    let (path, probe) = (case.path("secrets?dryRun=All"), json!({ "metadata": { "name": "probe" } }));
    eventually("the webhook", || (case.api().send("POST", &path, "application/json", &probe).0 == 500).then_some(()));

    let mut running = case.input(&[&input[..], &[secret("s", "")]].concat()).spawn("apply in.yaml -o json");
    running.awaits("forgotten");
    testbed::signal(running.id(), "INT");
    let events = running.finish().exits(130).events();
    let failed = events.iter().find(|event| event["outcome"] == "failed").unwrap();
    let cause = failed["cause"].as_str().unwrap();
    assert!(cause.contains("behind the webhook is deployment.apps/hook") && cause.contains("forgotten"), "{cause}");
}

#[test]
fn a_denial_is_retried_while_other_writes_are_in_flight_or_fresh() {
    let case = Case::shared();
    let admitted = Mutex::new(HashMap::<String, Instant>::new());
    // It learns of each object some time after it has admitted it, as from a cache.
    let _server = Webhook::installed(&case, "secrets").serve(move |object| {
        let (mut admitted, metadata) = (admitted.lock().unwrap(), &object["metadata"]);
        let is_known = |name| admitted.get(name).is_some_and(|at| at.elapsed() > Duration::from_millis(500));
        let is_allowed = metadata["annotations"]["needs"].as_str().is_none_or(is_known);
        admitted.extend(is_allowed.then(|| (metadata["name"].as_str().unwrap().to_owned(), Instant::now())));
        json!({ "allowed": is_allowed, "status": { "message": "its parent does not exist" } })
    });
    let child = |name, parent| secret(name, "").annotated("needs", parent);
    let family = [secret("a", ""), child("b", "a"), child("c", "b"), child("d", "c")];
    case.apply(&family, "-o json").exits(0).counts("4 created");
    case.apply(&[secret("e", ""), child("f", "none"), child("g", "none")], "").fails_at_once().says("its parent");

    let relay = case.relay(|_| Action::Pass);
    case.apply(&[child("alone", "none")], "").fails_at_once();
    assert_eq!(relay.seen().iter().filter(|seen| seen.is_write()).count(), 1);
}

#[test]
fn a_first_run_says_that_its_webhook_or_policy_misses_a_pod_template() {
    let case = Case::shared();
    let guard = Webhook::new(&case, "pods").configuration;
    case.apply(&[deployment("web", ""), guard], "").exits(0).says("may not see the pods of deployment.apps/web");

    for (app, is_warned) in [("web", true), ("other", false)] {
        let case = Case::shared();
        if case.lacks("admission policies", 30) {
            return;
        }
        let rules = "[{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]";
        let of_kind = |kind, spec: String| object("admissionregistration.k8s.io/v1", kind, "$NS", &spec);
        let policy =
            format!("spec: {{matchConstraints: {{resourceRules: {rules}}}, validations: [{{expression: 'true'}}]}}");
        let selector = format!("{{objectSelector: {{matchLabels: {{app: {app}}}}}}}");
        let binding = format!("spec: {{policyName: $NS, validationActions: [Deny], matchResources: {selector}}}");
        let input = [
            deployment("web", ""),
            of_kind("ValidatingAdmissionPolicy", policy),
            of_kind("ValidatingAdmissionPolicyBinding", binding),
        ];
        let said = case.apply(&input, "").exits(0).all();
        assert_eq!(said.contains(&case.expand("the policy $NS may not see the pods of")), is_warned, "{said}");
    }
}
