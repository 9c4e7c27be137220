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
    case.run(&format!("apply in.yaml {AS} -o json")).exits(0).counts("5 created");
    case.apply(&[config_map("another", "")], AS).fails_at_once().says("forbidden");
}

#[test]
fn waiting_and_pruning_get_more_only_when_asked_for() {
    let case = Case::controlled();
    case.input(&[deployment("web", ""), secret("old", "")]);
    assert_eq!(rules(&case, ""), ["create,get,patch secrets old", "create,get,patch deployments web"]);
    assert_eq!(rules(&case, "--applyset set --prune")[..2], ["create,get,patch configmaps set", "delete,list secrets"]);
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

#[test]
fn it_covers_patches_repeated_ports_and_the_checks_before_a_write() {
    let case = Case::shared();
    case.apply(&[crd(FREE_FORM), config_map("theirs", "")], "").exits(0);
    let ports =
        workload("Deployment", "web", "", "", "ports: [{name: a, containerPort: 1}, {name: b, containerPort: 1}]");
    let dns = |spec| service("dns", spec).annotated("bootapply/recreate", "true");
    let input = |spec| {
        [config_map("theirs", "a: b").annotated("bootapply/patch", "true"), ports.clone(), widget("w", ""), dns(spec)]
    };
    let granted = rules(case.input(&input("")), "");
    assert!(granted.contains(&"get,patch configmaps theirs".to_owned()), "{granted:?}");
    assert!(granted.contains(&case.expand("get customresourcedefinitions widgets.$NS.example.com")), "{granted:?}");
    grant(&case, "");
    case.run(&format!("apply in.yaml {AS} -o json")).exits(0).counts("3 created, 1 configured");
    let taken = case
        .create("services", json!({ "metadata": { "name": "holder" }, "spec": { "ports": [{ "port": 1 }] } }))["spec"]
        ["clusterIP"]
        .clone();
    case.apply(&input(&format!("clusterIP: {taken}")), AS).fails_at_once().says("another Service holds it");
}

#[test]
fn it_covers_a_binding_that_selects_the_parameters_of_someone_elses_policy() {
    let case = Case::shared();
    if case.lacks("admission policies", 30) {
        return;
    }
    let admission =
        |kind, spec: &str| object("admissionregistration.k8s.io/v1", kind, "$NS", &format!("spec: {{{spec}}}"));
    let policy = "paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: 'true'}], \
        matchConstraints: {resourceRules: [{apiGroups: [none.test], apiVersions: [v1], operations: [CREATE], resources: [a]}]}";
    case.apply(&[admission("ValidatingAdmissionPolicy", policy)], "").exits(0);
    let binding = "policyName: $NS, validationActions: [Deny], paramRef: {namespace: $NS, selector: {}, parameterNotFoundAction: Allow}";
    grant(case.input(&[admission("ValidatingAdmissionPolicyBinding", binding)]), "");
    case.run(&format!("apply in.yaml {AS} -o json")).exits(0).counts("1 created");
}

#[test]
fn a_role_that_can_list_secrets_gets_a_warning() {
    let case = Case::shared();
    let rbac = |flags: &str| case.run(&format!("rbac in.yaml --service-account $NS/ci --read-only {flags}")).exits(0);
    case.input(&[config_map("c", "")]);
    rbac("--applyset set --prune").never_says("every Secret");
    case.input(&[secret("s", ""), config_map("far", "").with("namespace: default")]);
    rbac("--applyset set").never_says("every Secret");
    rbac("--applyset set --prune").says(&case.expand("every Secret in $NS, default"));
}
