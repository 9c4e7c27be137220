//! Fields that the server or a webhook would drop are refused or named.

use crate::support::*;

const CLOSED_IN_OPEN: &str = "properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true, \
    properties: {closed: {type: object, properties: {size: {type: integer}}}}}}";

#[test]
fn a_field_that_the_server_would_prune_is_refused_before_the_write() {
    let case = Case::shared();
    let typo = widget("w", "free: 1, closed: {szie: 3}");
    case.apply(&[crd(CLOSED_IN_OPEN), typo.clone()], "").exits(1).says(".spec.closed.szie: unknown field");
    case.grant(&["get", "patch", "create"], &["widgets"]);
    for flags in ["", "--as $NS", "--dry-run"] {
        case.apply(std::slice::from_ref(&typo), flags).fails_at_once().says(".spec.closed.szie: unknown field");
    }
    assert!(!case.has("widgets/w"));
}

#[test]
fn validate_warn_leaves_unknown_fields_out_and_names_each() {
    let case = Case::shared();
    let web =
        workload("Deployment", "web", "replica: 2, pased: true", "", "imgae: x, ports: [{containerPort: 80, nme: a}]");
    let once = config_map("once", "a: b")
        .with("lables: {a: b}")
        .annotated("client.lifecycle.config.k8s.io/mutation", "ignore");
    let ran = case
        .apply(&[crd(CLOSED_IN_OPEN), widget("w", "closed: {szie: 3, size: 1}"), web, once], "--validate warn")
        .exits(0);
    [".replica ", ".pased ", ".imgae ", ".nme ", ".szie ", ".lables "].into_iter().fold(ran, Ran::says);
    assert_eq!(case.get("widgets/w")["spec"], json!({ "closed": { "size": 1 } }));
    case.run("apply in.yaml --validate warn -o json").exits(0).counts("4 unchanged");
    case.apply(&[deployment("web", "replicas: two")], "--validate warn").fails_at_once();
}

#[test]
fn a_field_that_a_webhook_removed_is_named_and_a_zero_value_is_not() {
    let case = Case::shared();
    let probe = json!({ "metadata": { "name": "probe" }, "data": { "banned": "x" } });
    let _webhook =
        Webhook::mutating(&case, "configmaps", &probe, |_| json!([{ "op": "remove", "path": "/data/banned" }]));
    case.apply(&[config_map("c", "a: b, banned: x")], "").exits(0).says("does not store .data.banned");
    let zeros = workload(
        "Deployment",
        "web",
        "",
        "hostNetwork: false, nodeSelector: {}",
        "args: [], env: [{name: A, value: ''}]",
    );
    case.apply(&[zeros], "").exits(0).never_says("warning");
    // The patch cannot be used on this one, and never will be.
    case.apply(&[config_map("other", "a: b")], "").fails_at_once().says("mend that webhook");
}
