//! `diff` and `apply --dry-run`.

use crate::support::*;

#[test]
fn a_dry_run_works_on_an_empty_cluster_and_changes_nothing() {
    let case = Case::on(Case::shared().plane());
    case.input(&[namespace("$NS"), crd(FREE_FORM), widget("w", ""), config_map("c", "")]);
    for flag in ["--dry-run", "--dry-run=server", "--dry-run=client"] {
        let ran = case.run(&format!("apply in.yaml --applyset set --prune --wait {flag}")).exits(0);
        ran.says(&case.expand("namespace/$NS would be created\n"))
            .says("configmap/c would be created, validated without the policies")
            .total("4 created, 0 configured, 0 unchanged, 0 failed");
    }
    case.run("diff in.yaml").exits(1).says("+kind: Widget").says("would be created, not validated by the server");
    assert!(!case.has("namespaces/$NS") && !case.has("customresourcedefinitions/widgets.$NS.example.com"));
}

#[test]
fn the_diff_shows_the_change_and_no_noise_and_is_empty_after_an_apply() {
    let case = Case::controlled();
    case.apply(&[deployment("web", "replicas: 1"), config_map("c", "a: b")], "").exits(0);
    let ran = case.input(&[deployment("web", "replicas: 2"), config_map("c", "a: b")]).run("diff in.yaml").exits(1);
    let changed: Vec<_> = ran.stdout.lines().filter(|line| line.starts_with(['+', '-'])).collect();
    assert_eq!(
        changed.join("\n"),
        case.expand(
            "--- live/$NS/deployment.apps/web\n+++ applied/$NS/deployment.apps/web\n-  replicas: 1\n+  replicas: 2"
        )
    );
    ran.never_says("\u{1b}");
    run(case.command("diff in.yaml").env("CLICOLOR_FORCE", "1")).says("\u{1b}[32m+  replicas: 2");
    let events = case.run("diff in.yaml -o json").exits(1).events();
    assert!(events.iter().any(|event| event["outcome"] == "configured" && event["diff"].as_str().unwrap().contains("+  replicas: 2")));
    assert_eq!(case.get("deployments/web")["spec"]["replicas"], 1);
    case.run("apply in.yaml").exits(0);
    assert_eq!(case.run("diff in.yaml").exits(0).stdout, "");
}

#[test]
fn secrets_show_which_keys_change_and_no_value() {
    let case = Case::shared();
    case.input(&[secret("s", "same: value-one, edited: value-two, dropped: value-three")])
        .kubectl("apply -f in.yaml")
        .exits(0);
    let ran = case
        .input(&[secret("s", "same: value-one, edited: value-four, added: value-five")])
        .run("diff in.yaml")
        .exits(1);
    let ran = ran
        .never_says("value-")
        .never_says("dmFsdWUt")
        .says("-  edited: '*** (before)'")
        .says("+  edited: '*** (after)'");
    ran.says("+  added: '***'")
        .says("-  dropped: '***'")
        .says("\n   same: '***'")
        .says("last-applied-configuration: '***'");
}

#[test]
fn what_would_be_pruned_is_shown_and_stays() {
    let case = Case::shared();
    case.apply(&[config_map("a", ""), config_map("b", "gone: soon")], "--applyset set").exits(0);
    let parent = case.get("configmaps/set");
    case.input(&[config_map("a", "")])
        .run("diff in.yaml --applyset set --prune")
        .exits(1)
        .says("+++ /dev/null")
        .says("-  gone: soon");
    case.run("apply in.yaml --applyset set --prune --dry-run").exits(0).says("configmap/b would be pruned");
    assert!(case.has("configmaps/b") && case.get("configmaps/set") == parent);
}

#[test]
fn an_object_that_cannot_be_compared_is_not_a_difference() {
    let case = Case::shared();
    case.input(&[deployment("web", "replica: 1"), config_map("c", "")])
        .run("diff in.yaml")
        .exits(4)
        .says("unknown field");
    case.run("apply in.yaml --dry-run").fails_at_once();
    case.input(&[widget("w", "")]).run("diff in.yaml").exits(4).never_says("(waited");
}

#[test]
fn a_secrets_misplaced_values_are_masked_where_the_server_cannot_refuse_them() {
    let case = Case::on(Case::shared().plane());
    let typo = object("v1", "Secret", "s", "stringdata: {a: value-one}").with("stringData: {b: value-two}");
    case.input(&[namespace("$NS"), typo])
        .run("diff in.yaml --read-only")
        .exits(1)
        .says("+stringdata: '***'")
        .never_says("value-");
    case.run("diff in.yaml").exits(4).says("unknown field").never_says("value-");
}

#[test]
fn a_dry_run_excuses_only_what_the_input_would_provide() {
    let case = Case::shared();
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "$NS", "value: 1");
    let account = object("v1", "ServiceAccount", "web", "");
    case.apply(&[class.clone(), account, pod("p", "serviceAccountName: web, priorityClassName: $NS")], "--dry-run")
        .exits(0);
    let astray = workload("Deployment", "web", "", "priorityClassName: $NS", "").with("namespace: absent");
    case.apply(&[class, astray], "--dry-run").fails_at_once().says("does not exist");
}

#[test]
fn a_file_with_trailing_spaces_or_tabs_is_diffed_line_by_line() {
    let case = Case::shared();
    for ending in [" \\n", "\\tx\\n", "\\r\\n"] {
        let file: String = (0..100).map(|index| format!("line {index}{ending}")).collect();
        let with = |file: &str| [config_map("c", &format!("file: \"{file}\""))];
        case.apply(&with(&file), "").exits(0);
        let ran = case.input(&with(&file.replacen("line 7", "line seven", 1))).run("diff in.yaml").exits(1);
        ran.says("\n-    line 7").says("\n+    line seven").never_says("line 50");
    }
}

#[test]
fn a_diff_comes_in_stage_order_and_its_stat_folds_changes_of_labels() {
    let case = Case::shared();
    let stages = "stages: [{name: first, sources: [{path: z.yaml}]}, {name: second, sources: [{path: a.yaml}]}]";
    case.write("p/bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\n{stages}\n"));
    let write_version = |version: &str, more: &str| {
        let label = format!("labels: {{version: {version}}}");
        let relabelled: String = config_maps(20).iter().map(|map| map.with(&label)).collect();
        let pods =
            deployment("web", "").replacen("metadata: {labels: {", &format!("metadata: {{labels: {{v: {version}, "), 1);
        case.write("p/z.yaml", &(relabelled + &secret("s", &format!("a: {version}")).with(&label)));
        case.write("p/a.yaml", &(pods + &config_map("same", "") + more));
    };
    write_version("one", &config_map("gone", ""));
    case.run("apply p --applyset set").exits(0);
    write_version("two", "");

    let diff = |flags: &str| case.run(&format!("diff p --applyset set --prune {flags}")).exits(1);
    let full = diff("").stdout;
    assert!(["secret/s", "deployment.apps/web", "configmap/gone"].map(|name| full.find(name).unwrap()).is_sorted());
    let stat = diff("--stat").stdout;
    let lines: Vec<_> = stat.lines().map(str::trim).collect();
    let expected = [
        "stage first",
        "+2 -2  secret/s would be configured ($NS)",
        "stage second",
        "+1 -1  deployment.apps/web would be configured ($NS)",
        "no longer in the input",
        "+0 -9  configmap/gone would be pruned ($NS)",
        "20 objects would change only in labels",
    ];
    assert_eq!(lines, expected.map(|line| case.expand(line)));
    let events = diff("--stat -o json").events();
    let of_map = events.iter().find(|event| event["object"]["name"] == "map-0").unwrap();
    assert_eq!(
        (&of_map["stat"], &of_map["diff"]),
        (&json!({ "added": 1, "removed": 1, "only_labels": true }), &Value::Null)
    );
}

#[test]
fn a_value_of_a_replaced_or_pruned_secret_is_hidden_in_other_objects() {
    let case = Case::shared();
    let before = [
        secret("rotated", "p: old-password"),
        secret("gone", "p: pruned-password"),
        config_map("gone", "url: x-pruned-password"),
    ];
    case.apply(
        &[&before[..], &[deployment("web", "").annotated("url", "db://old-password/pruned-password")]].concat(),
        "--applyset set",
    )
    .exits(0);
    case.input(&[secret("rotated", "p: new-password"), deployment("web", "")]);
    for format in ["text", "json"] {
        let ran = case.run(&format!("diff in.yaml --applyset set --prune -o {format}"));
        ran.exits(1).says("db://***/***").never_says("-password");
    }
}
