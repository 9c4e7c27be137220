//! `config.kubernetes.io/depends-on`.

use crate::support::*;

#[test]
fn an_object_waits_until_its_dependencies_are_ready_and_holds_nothing_else_back() {
    let case = Case::controlled();
    let late = config_map("late", "").depending_on("apps/namespaces/$NS/Deployment/db, /namespaces/$NS/Secret/outside");
    let mut running = case
        .input(&[late, deployment("db", ""), Webhook::new(&case, "limitranges").configuration])
        .spawn("apply in.yaml");
    running.awaits("validatingwebhookconfiguration").awaits("waiting for the dependency deployment.apps/db");
    case.start_pods("db", 1);
    running.awaits("waiting for the dependency secret/outside");
    assert!(!case.has("configmaps/late"));
    case.create("secrets", json!({ "metadata": { "name": "outside" } }));
    running.finish().exits(0).says("3 created");
}

#[test]
fn a_dependency_that_fails_skips_its_dependents() {
    let case = Case::controlled();
    let web = deployment("web", "").depending_on("batch/namespaces/$NS/Job/migrate");
    let running = case.input(&[web, job("migrate", "backoffLimit: 0")]).spawn("apply in.yaml");
    case.end_pod("migrate", "Failed");
    running.finish().fails_at_once().says("it depends on job.batch/migrate").says("1 skipped");
    assert!(!case.has("deployments/web"));
}

#[test]
fn a_custom_resource_is_held_behind_a_webhook_that_starts_late() {
    let case = Case::shared();
    let webhook = Webhook::new(&case, "widgets");
    let guarded = widget("w", "").depending_on("admissionregistration.k8s.io/ValidatingWebhookConfiguration/$NS");
    let mut running = case.input(&[guarded, crd(FREE_FORM), webhook.configuration.clone()]).spawn("apply in.yaml");
    running.awaits("failed calling webhook");
    assert!(!case.has("widgets/w"));
    let _server = webhook.serve(|_| json!({ "allowed": true, "warnings": ["seen by the webhook"] }));
    running.finish().exits(0).says("seen by the webhook").says("3 created");
}

#[test]
fn plan_shows_the_edges_and_refuses_a_cycle() {
    let case = Case::offline();
    let on =
        |name: &str, other: &str| config_map(name, "").depending_on(&format!("/namespaces/default/ConfigMap/{other}"));
    case.input(&[on("a", "b"), on("b", "outside")]);
    let text = case.run("plan in.yaml").exits(0).stdout;
    assert!(
        text.contains(
            "  configmap/b (default)  in.yaml:9\n    depends on configmap/outside (default)\n  configmap/a (default)"
        ),
        "{text}"
    );
    case.run("plan in.yaml -o dot")
        .exits(0)
        .says("digraph")
        .says("\"configmap/a (default)\" -> \"configmap/b (default)\";");
    assert_eq!(case.run("plan in.yaml -o json").exits(0).events()[1]["depends_on"][0]["name"], "b");

    let ran = case.input(&[on("a", "b"), on("b", "a")]).run("plan in.yaml").exits(2);
    ran.says("dependency cycle: configmap/a (default) -> configmap/b (default) -> configmap/a (default)");
    case.input(&[config_map("a", "").depending_on("nonsense")]).run("plan in.yaml").exits(2).says("in.yaml:5");
}
