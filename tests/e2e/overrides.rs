//! Variables, images, pull secrets, labels and owners.

use crate::support::*;

#[test]
fn variables_replace_declared_names_within_scalars() {
    let case = Case::offline();
    let values = "plain: ${N}\nquoted: '${N}'\ninside: a${N}\nundeclared: ${OTHER} $N\nstructure: ${TRICK}\nfile: ${FILE}\nenvironment: ${ENV}\nblock: |\n  ${N}";
    case.input(&[object("example.com/v1", "Sample", "s", values)]).write("vars", "# comment\nN=1\nFILE='from file'\n");
    let mut command = case
        .command("render in.yaml -o json --var-file vars --var N=3 --var ENV --var UNUSED=x --strict-vars=false --var");
    let ran = run(command.arg("TRICK=x\nkind: [${N}]").env("ENV", "true").env("OTHER", "no"))
        .says("the variable UNUSED is never used");
    let expected = json!({
        "apiVersion": "example.com/v1", "kind": "Sample", "metadata": { "name": "s" }, "plain": 3, "quoted": "3", "inside": "a3",
        "undeclared": "${OTHER} $N", "structure": "x\nkind: [${N}]", "file": "from file", "environment": true, "block": "3\n",
    });
    assert_eq!(ran.items(), [expected]);
    case.run("render in.yaml --var UNSET").exits(2).says("UNSET is not set");
}

#[test]
fn images_are_rewritten_by_repository_or_prefix() {
    let case = Case::offline();
    let cases = [
        ("nginx:1", "own.test/nginx:1"),
        ("docker.io/library/nginx@sha256:00", "own.test/nginx@sha256:00"),
        ("nginx-extra", "mirror.test/hub/library/nginx-extra"),
        ("team/tool:2", "mirror.test/hub/team/tool:2"),
        ("localhost:5000/nginx", "localhost:5000/nginx"),
    ];
    case.input(&Vec::from_iter(
        cases.iter().enumerate().map(|(index, (old, _))| pod(&format!("p{index}"), "").replace("app:1", old)),
    ));
    let items =
        case.run("render in.yaml -o json --image docker.io/=mirror.test/hub/ --image nginx=own.test/nginx").items();
    assert_eq!(
        Vec::from_iter(items.iter().map(|pod| pod["spec"]["containers"][0]["image"].clone())),
        cases.map(|(_, new)| new)
    );
}

#[test]
fn every_workload_gets_images_and_pull_secrets_and_only_its_own_metadata_gets_labels() {
    let case = Case::offline();
    let init = "initContainers: [{name: init, image: 'app:2'}]";
    let cron = object(
        "batch/v1",
        "CronJob",
        "w",
        &format!("spec: {{jobTemplate: {{spec: {{template: {{spec: {{containers: [{{image: app}}], {init}}}}}}}}}}}"),
    );
    let controller = workload("ReplicationController", "w", "", init, "").replace("apps/v1", "v1");
    let kinds =
        ["Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "Job"].map(|kind| workload(kind, "w", "", init, ""));
    case.input(&[&kinds[..], &[cron, controller, pod("w", init)]].concat());
    let items =
        case.run("render in.yaml -o json --image app=own.test/app --image-pull-secret pull --label team=blue").items();
    assert_eq!(items.len(), 8);
    for item in items {
        let count = |text| item.to_string().matches(text).count();
        assert_eq!(
            [count("own.test/app"), count(r#""imagePullSecrets":[{"name":"pull"}]"#), count("blue")],
            [2, 1, 1],
            "{item}"
        );
        assert_eq!(item["metadata"]["labels"]["team"], "blue");
    }
}

#[test]
fn objects_go_when_their_owner_does_and_forbidden_owners_are_refused() {
    let case = Case::controlled();
    case.apply(&[config_map("owner", "")], "").exits(0);
    let foreign =
        [secret("s", ""), object(RBAC, "ClusterRole", "$NS", ""), secret("far", "").with("namespace: default")];
    case.apply(&foreign, "--owner configmap/owner")
        .exits(2)
        .says("clusterrole")
        .says("secret/far")
        .says("cannot own it");
    case.apply(&foreign[..1], "--owner configmap/absent --missing-timeout 0").exits(1).says("does not exist");
    assert!(!case.has("secrets/s"));
    case.apply(&[config_map("owner", "").annotated("bootapply/recreate", "true")], "--owner cm/owner").exits(2);
    case.apply(&[secret("s", ""), secret("kept", "").annotated("helm.sh/resource-policy", "keep")], "--owner cm/owner")
        .exits(0);
    assert_eq!(case.get("secrets/kept")["metadata"]["ownerReferences"], Value::Null);
    case.run("diff in.yaml --owner cm/owner").exits(0);
    case.delete("configmaps/owner");
    eventually("garbage collection", || case.find("secrets/s").is_none().then_some(()));
}

#[test]
fn a_forgotten_variable_is_refused_once_any_is_given() {
    let case = Case::offline();
    case.input(&[config_map("c", "a: '--cidr=${pod_cidr}', b: '${B}'")]).write("empty.env", "");
    case.run("render in.yaml").exits(0).never_says("warning");
    for flags in ["--var-file empty.env", "--var B=1", "--strict-vars"] {
        let ran = case.run(&format!("render {flags} in.yaml")).exits(2).says("${pod_cidr} (in.yaml:");
        ran.says("--var 'NAME=${NAME}'").says("variables: false").says("--strict-vars=false");
    }
    for flags in ["--var pod_cidr=${pod_cidr}", "--strict-vars=false"] {
        case.run(&format!("render in.yaml --var B=1 {flags}")).exits(0).says("${pod_cidr}").never_says("warning");
    }
    run(case.command("render in.yaml --var B=1").env("BOOTAPPLY_STRICT_VARS", "0")).exits(0);
}

#[test]
fn without_variables_only_a_secrets_value_that_is_just_a_placeholder_is_refused() {
    let case = Case::offline();
    let encoded = object("v1", "Secret", "s", "data: {p: JHtQV30=}");
    for forgotten in [secret("s", "p: '${PW}'"), secret("s", r#"p: "${PW}\n""#), encoded] {
        case.input(&[forgotten]).run("render in.yaml").exits(2).says("${PW} (in.yaml:");
        case.run("render in.yaml --strict-vars=false").exits(0);
        case.run("render in.yaml --var PW=${PW}").exits(0);
    }
    case.input(&[secret("s", "script: 'cd ${HOME}', path: '${A}/${B}'")]).run("render in.yaml").exits(0);
}

#[test]
fn a_variable_can_be_the_text_of_a_file() {
    let case = Case::offline();
    case.input(&[config_map("c", "token: '${TOKEN}', key: '${KEY}'")]);
    case.write("token", "abc\n");
    case.write("key", "one\ntwo\n");
    let items = case.run("render in.yaml -o json --var-from-file TOKEN=token --var-from-file KEY=key").items();
    assert_eq!(items[0]["data"], json!({ "token": "abc", "key": "one\ntwo\n" }));
}

#[test]
fn a_patch_gets_no_label_and_no_pull_secret() {
    let case = Case::offline();
    case.input(&[deployment("theirs", "").annotated("bootapply/patch", "true")]);
    let adapted = case.run("render in.yaml -o json --label team=blue --image-pull-secret pull").items();
    assert_eq!(adapted, case.run("render in.yaml -o json").items());
}

#[test]
fn the_last_matching_override_wins_and_overrides_count_against_the_limits() {
    let case = Case::offline();
    let with_overrides = |overrides: &str| {
        let stages = "stages: [{name: a, sources: [{path: in.yaml}]}]";
        case.write("bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\n{stages}\n{overrides}"));
        case.run("render bootapply.yaml -o json")
    };
    case.input(&config_maps(100));
    let items = with_overrides(
        "overrides:\n- {match: {}, annotations: {a: all, b: all}}\n- {match: {name: map-0}, annotations: {a: own, b: own}}\n\
        - {match: {}, annotations: {b: last}}\n- {match: {namespace: other}, annotations: {c: never}}",
    )
    .items();
    assert_eq!(items[0]["metadata"]["annotations"], json!({ "a": "own", "b": "last" }));
    assert_eq!(items[1]["metadata"]["annotations"], json!({ "a": "all", "b": "last" }));
    with_overrides(&format!("overrides: [{{match: {{}}, annotations: {{a: {}}}}}]", "b".repeat(1 << 20)))
        .exits(2)
        .says("overrides expand past the limit");
}

#[test]
fn a_default_or_an_operator_on_a_declared_variable_is_reported() {
    let case = Case::offline();
    for placeholder in ["${TIER:=small}", "${TIER:-small}", "${TIER-${OTHER:-x}}", "${TIER%.*}", "${#TIER}"] {
        case.input(&[config_map("c", &format!("tier: '{placeholder}'"))]);
        case.run("render in.yaml --var TIER=big").exits(2).says("${TIER...} (in.yaml:6)");
        case.run("render in.yaml --var TIER=big --strict-vars=false").exits(0).says(placeholder).never_says("warning");
        case.run("render in.yaml --var TIER=${TIER} --strict-vars").exits(0).says(placeholder);
    }
}

#[test]
fn a_variable_is_empty_only_if_that_is_written_out() {
    let case = Case::offline();
    case.input(&[secret("s", "token: '${TOKEN}'")]);
    let plan = |flag: &str, value: &str| run(case.command(&format!("plan in.yaml --var {flag}")).env("TOKEN", value));
    plan("TOKEN", "").exits(2).says("--var TOKEN is empty in the environment");
    plan("TOKEN", "set").exits(0).never_says("warning");
    plan("TOKEN=", "").exits(0).never_says("warning");
    for text in ["", "\n"] {
        case.write("token", text);
        case.run("plan in.yaml --var-from-file TOKEN=token --allow-empty")
            .exits(2)
            .says("token: the variable's file is empty");
    }
}

#[test]
fn an_unquoted_placeholder_is_typed_only_where_nothing_is_lost_or_guessed() {
    let case = Case::offline();
    case.input(&[object("example.com/v1", "Sample", "s", "value: ${V}\n${V}: key")]);
    let typed = [("3", json!(3)), ("-1.5", json!(-1.5)), ("True", json!(true)), ("false", json!(false))];
    let kept = ["1.30", "1.0", "0123", "1e3", "1_000", "0x1f", "+1", ".inf", "NULL"].map(|text| (text, json!(text)));
    for (value, expected) in typed.into_iter().chain(kept) {
        let item = case.run(&format!("render in.yaml -o json --var V={value}")).items().remove(0);
        assert_eq!([&item["value"], &item[value]], [&expected, &json!("key")]);
    }
    for value in ["yes", "No", "ON", "off", "y", "N"] {
        case.run(&format!("render in.yaml --var V={value}")).exits(2).says("in.yaml:").says("quote the placeholder");
    }
    case.input(&[object("example.com/v1", "Sample", "s", "mode: !!int ${V}")]);
    assert_eq!(case.run("render in.yaml -o json --var V=0644").items()[0]["mode"], 0o644);
}

#[test]
fn a_placeholder_is_a_string_where_kubernetes_has_only_strings() {
    let case = Case::offline();
    // Each alias is of a placeholder without quotes, which flow style cannot hold.
    let objects = [
        "{kind: ConfigMap, metadata: {name: a, labels: {a: *v}, annotations: {a: *v}}, data: {namespace: *v}}",
        "{kind: Secret, metadata: {name: a}, stringData: {a: *v}}",
        "{kind: Service, metadata: {name: a}, spec: {selector: {a: *v}}}",
        "{kind: Pod, metadata: {name: a}, spec: {containers: [{image: a, args: [*v], env: [{name: A, value: *v}]}]}}",
        "{kind: ConfigMapList, items: [{metadata: {name: b}, data: {a: *v}}]}",
    ];
    let items = objects.map(|object| object.replacen('{', "- {apiVersion: v1, ", 1)).join("\n");
    case.write(
        "in.yaml",
        &format!("apiVersion: v1\nkind: List\nmetadata:\n  annotations:\n    anchor: &v ${{V}}\nitems:\n{items}"),
    );
    for value in ["3", "true", "no", "null", ""] {
        let items = json!(case.run(&format!("render in.yaml -o json --var V={value}")).items()).to_string();
        assert_eq!(items.matches(&json!(value).to_string()).count(), 8, "{items}");
    }
}

#[test]
fn a_namespace_that_a_variable_has_emptied_is_refused() {
    let case = Case::offline();
    let as_json = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p", "namespace": "${N}" } });
    let in_yaml = ["${N}", "'${N}'", "${N}${N}"].map(|text| config_map("c", "").with(&format!("namespace: {text}")));
    for manifest in in_yaml.into_iter().chain([as_json.to_string()]) {
        case.input(&[manifest]).run("render in.yaml --var N=1").exits(0);
        case.run("render in.yaml --var N= --strict-vars=false")
            .exits(2)
            .says("in.yaml:")
            .says("leaves this namespace empty");
    }
}

#[test]
fn images_are_rewritten_in_the_container_lists_of_a_custom_resource() {
    let case = Case::offline();
    let spec = |image: &str| {
        let list = json!([{ "image": image }, { "image": { "name": "app" } }]);
        json!({ "image": "app", "containers": list, "groups": [{ "pod": { "initContainers": list } }] })
    };
    case.input(&[object("example.com/v1", "Sample", "s", &format!("spec: {}", spec("app:1")))]);
    assert_eq!(case.run("render in.yaml -o json --image app=own.test/app").items()[0]["spec"], spec("own.test/app:1"));
}
