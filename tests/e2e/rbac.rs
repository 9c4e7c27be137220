//! The `rbac` command. Real bundles are applied with its output in `bundles`.

use crate::support::*;

const AS: &str = "--as system:serviceaccount:$NS:installer";

fn grant(case: &Case, flags: &str) {
    case.shell(&format!("$0 rbac in.yaml --service-account $NS/installer {flags} | $0 apply -")).exits(0);
}

/// Each as `VERBS RESOURCE NAMES`.
fn rules(case: &Case, flags: &str) -> Vec<String> {
    let objects = case.run(&format!("rbac in.yaml --service-account $NS/installer -o json {flags}")).items();
    let joined = |list: &Value| {
        list.as_array().into_iter().flatten().map(|item| item.as_str().unwrap()).collect::<Vec<_>>().join(",")
    };
    let rules = objects.iter().flat_map(|object| object["rules"].as_array().into_iter().flatten());
    rules
        .map(|rule| ["verbs", "resources", "resourceNames"].map(|key| joined(&rule[key])).join(" ").trim().to_owned())
        .collect()
}

#[test]
fn it_grants_by_name_and_delegation_only_where_needed() {
    let case = Case::shared();
    let held = role("held", "get").replace("verbs:", "resourceNames: [c], verbs:");
    case.input(&[
        config_map("c", ""),
        held,
        role_binding("a", "held"),
        role("wider", "list"),
        role_binding("b", "wider"),
    ]);
    let expected = [
        "create,get,patch configmaps c",
        "create,get,patch rolebindings a,b",
        "bind,create,escalate,get,patch roles wider",
        "create,get,patch roles held",
    ];
    assert_eq!(rules(&case, ""), expected);
    grant(&case, "");
    case.run(&format!("apply in.yaml {AS}")).exits(0).says("5 created");
    case.apply(&[config_map("another", "")], AS).fails_at_once().says("forbidden");
}

#[test]
fn waiting_and_pruning_get_more_only_when_asked_for() {
    let case = Case::controlled();
    case.input(&[deployment("web", ""), secret("old", "")]);
    assert_eq!(rules(&case, ""), ["create,get,patch secrets old", "create,get,patch deployments web"]);
    assert_eq!(rules(&case, "--prune")[..2], ["create,get,patch configmaps", "delete,list secrets"]);
    case.run("rbac in.yaml --service-account $NS/installer --applyset=").exits(2).says("--applyset");
    let flags = "--wait --applyset set --prune";
    grant(&case, flags);
    let mut running = case.spawn(&format!("apply in.yaml {flags} {AS}"));
    case.hold_container(&case.pending_pods("web", 1)[0], "ErrImagePull", "", &json!({}));
    running.awaits("cannot pull the image");
    case.start_pods("web", 1);
    running.finish().exits(0);
    // The set's record tells of kinds that have left the input.
    case.input(&[deployment("web", "")]);
    grant(&case, flags);
    case.run(&format!("apply in.yaml {flags} {AS}")).exits(0).says("secret/old pruned");
}

#[test]
fn it_covers_creating_recreating_dependencies_and_owners_before_anything_exists() {
    let case = Case::on(Case::shared().plane());
    let input = |image| {
        let generated =
            config_map("x", "").replace("name: x", "generateName: once-").depending_on("/Namespace/default");
        let once = role("once", "list").annotated("client.lifecycle.config.k8s.io/mutation", "ignore");
        let migrate = job("migrate", "").replace("app:1", image).annotated("bootapply/recreate", "true");
        [namespace("$NS").with("labels: {kept: label}"), crd(FREE_FORM), widget("w", ""), generated, once, migrate]
    };
    case.input(&input("app:1"));
    let flags = "--owner clusterrole/view";
    grant(&case, flags);
    case.run(&format!("apply in.yaml {flags} {AS}")).exits(0);
    grant(&case, flags);
    assert_eq!(case.get("namespaces/$NS")["metadata"]["labels"]["kept"], "label");
    case.apply(&input("app:2"), &format!("{flags} {AS}")).exits(0).says("recreated");
}

#[test]
fn a_plural_is_never_guessed() {
    Case::shared()
        .input(&[widget("w", "")])
        .run("rbac in.yaml --service-account a/b")
        .fails_at_once()
        .says("in.yaml:2")
        .says("no kind Widget");
}
