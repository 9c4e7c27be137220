//! Which conflicts fail an object, and which are resolved without a flag.

use crate::support::*;

fn apply_as_installer(case: &Case, document: String) {
    case.input(&[document]).kubectl("apply --server-side --field-manager installer -f in.yaml").exits(0);
}

#[test]
fn our_own_marks_cause_no_conflict_with_an_empty_map() {
    let case = Case::shared();
    for (name, flags) in [("plain", ""), ("yielding", "--on-conflict yield")] {
        apply_as_installer(&case, config_map(name, "a: '1'").with("annotations: null").with("labels: null"));
        case.input(&[config_map(name, "b: '1'")]).run("diff in.yaml --read-only --applyset set").exits(1);
        case.run(&format!("apply in.yaml --applyset set {flags}")).exits(0).never_says("yields");
        let metadata = &case.get(&format!("configmaps/{name}"))["metadata"];
        assert_eq!(metadata["annotations"]["bootapply/made-by"], "installer");
        assert!(metadata["labels"]["applyset.kubernetes.io/part-of"].is_string());
    }
}

#[test]
fn a_manifest_takes_a_field_from_our_own_patch_and_from_nobody_else() {
    let case = Case::shared();
    case.create("configmaps", json!({ "metadata": { "name": "x" }, "data": { "theirs": "1" } }));
    case.apply(&[config_map("x", "a: '1'").annotated("bootapply/patch", "true")], "").exits(0);
    case.apply(&[config_map("x", "a: '2', theirs: '2'")], "").fails_at_once().says("conflict");
    case.apply(&[config_map("x", "a: '2'")], "").exits(0);
    assert_eq!(case.get("configmaps/x")["data"], json!({ "a": "2", "theirs": "1" }));
}

#[test]
fn a_conflict_on_an_empty_map_is_shown_and_yielded() {
    let case = Case::shared();
    let policy = |selector: &str| {
        object("networking.k8s.io/v1", "NetworkPolicy", "p", &format!("spec: {{podSelector: {{{selector}}}}}"))
    };
    let selector = "selector: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}";
    case.apply(&[crd(&format!("properties: {{spec: {{type: object, properties: {{{selector}}}}}}}"))], "").exits(0);
    let pairs = [
        (config_map("x", "").with("labels: null"), config_map("x", "").with("labels: {a: b}")),
        (policy(""), policy("matchLabels: {a: b}")),
        (widget("w", "selector: {}"), widget("w", "selector: {a: b}")),
    ];
    for (theirs, ours) in pairs {
        apply_as_installer(&case, theirs);
        case.apply(&[ours], "").fails_at_once().says("conflict");
        case.run("diff in.yaml --read-only").exits(4).says("conflict");
        case.run("apply in.yaml --on-conflict yield").exits(0).says("it yields");
    }
    assert_eq!(case.get("widgets/w")["spec"]["selector"], json!({}));
}

#[test]
fn a_webhook_configuration_yields_to_a_controller_and_to_nobody_else() {
    let case = Case::shared();
    let configuration = Webhook::new(&case, "podtemplates").configuration;
    let rewrite = |manager: &str, resource: &str| {
        let rules =
            json!([{ "apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE"] }]);
        let patch = json!({ "webhooks": [{ "name": "guard.$NS.test", "rules": rules }] });
        case.kubectl(&format!("patch validatingwebhookconfiguration/$NS --field-manager {manager} -p {patch}"))
            .exits(0);
    };
    case.apply(std::slice::from_ref(&configuration), "").exits(0);
    rewrite("webhook", "limitranges");
    case.run("apply in.yaml").exits(0).says("it yields").says("unchanged");
    case.run("diff in.yaml --read-only").exits(0);
    case.run("apply in.yaml --on-conflict fail").fails_at_once().says("conflict");
    case.apply(&[configuration.annotated("bootapply/on-conflict", "fail")], "").fails_at_once().says("conflict");
    assert_eq!(
        case.get("validatingwebhookconfigurations/$NS")["webhooks"][0]["rules"][0]["resources"][0],
        "limitranges"
    );

    for (manager, resource) in
        [("kubectl-edit", "resourcequotas"), ("OpenAPI-Generator", "events"), ("helm", "replicationcontrollers")]
    {
        rewrite(manager, resource);
        case.apply(std::slice::from_ref(&configuration), "").fails_at_once().says(manager);
    }
}
