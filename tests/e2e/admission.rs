//! The input's own webhooks and admission policies: repairing them, waiting for them, and explaining them.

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
