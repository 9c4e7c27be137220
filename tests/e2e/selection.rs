//! Choosing stages: `--only`, `--skip` and `enabled`.

use crate::support::*;

/// The stages a, b and c, each with a ConfigMap of its name. `middle` is more keys for b.
fn three_stages(case: &Case, value: &str, middle: &str) {
    for name in ["a", "b", "c"] {
        case.write(&format!("p/{name}.yaml"), &config_map(name, &format!("v: '{value}'")));
    }
    let stage = |name: &str| format!("- name: {name}\n  sources: [{{path: {name}.yaml}}]\n");
    let stages = format!("{}{}  {middle}\n{}", stage("a"), stage("b"), stage("c"));
    case.write("p/bootapply.yaml", &format!("apiVersion: bootapply/v1\nkind: Bootstrap\nstages:\n{stages}"));
}

/// Each stage's name with the names of those that it needs.
fn planned_stages(case: &Case, words: &str) -> Value {
    let events = case.run(&format!("plan -o json {words}")).exits(0).events();
    let stages = events.iter().filter(|event| event.get("needs").is_some() && event.get("object").is_none());
    stages.map(|stage| json!([stage["name"], stage["needs"]])).collect()
}

#[test]
fn chosen_stages_are_applied_alone_and_take_nothing_out_of_the_set() {
    let case = Case::shared();
    let values = || ["a", "b", "c"].map(|name| case.get(&format!("configmaps/{name}"))["data"]["v"].clone());
    three_stages(&case, "1", "");
    case.write("p/c.yaml", &(config_map("c", "v: '1'") + &secret("c", "")));
    case.run("apply p --applyset set --prune").exits(0);
    three_stages(&case, "2", "");
    for command in ["apply", "diff", "rbac --service-account a/b"] {
        case.run(&format!("{command} p --only b --applyset set --prune")).exits(2).says("--prune needs every stage");
    }
    for command in ["delete --yes", "release"] {
        case.run(&format!("{command} --only b --applyset set")).exits(2).says("no PATH");
    }
    case.run("apply p --only b --applyset set").exits(0);
    assert_eq!(values(), ["1", "2", "1"]);
    case.run("diff p --skip a --skip c --applyset set").exits(0);

    case.run("render p --only b --output-dir frozen").exits(0);
    case.run("apply frozen --applyset set --prune").exits(2).says("--prune needs every stage");
    case.run("delete p --only a --applyset set --yes").exits(0);
    assert!(!case.has("configmaps/a") && case.has("configmaps/b") && case.has("secrets/c"));
    case.run("apply p --applyset set --prune").exits(0);
    assert!(!case.has("secrets/c"));
}

#[test]
fn a_stage_that_is_left_out_is_not_read_and_the_others_keep_their_order() {
    let case = Case::offline();
    three_stages(&case, "1", "");
    let file = std::fs::read_to_string(case.file("p/bootapply.yaml")).unwrap();
    case.write("p/bootapply.yaml", &file.replace("{path: b.yaml}", "{command: [touch, ran, '${KEY}']}"));
    assert_eq!(planned_stages(&case, "p --skip b --strict-vars"), json!([["a", []], ["c", ["a"]]]));
    assert_eq!(planned_stages(&case, "p --only c --allow-commands"), json!([["c", []]]));
    assert!(!case.file("p/ran").exists());
    case.run("plan p --only a --var UNUSED=1").exits(0).never_says("warning");

    case.write("d/10-network.yaml", "not: [valid");
    case.write("d/20-apps.yaml", &config_map("app", ""));
    assert_eq!(planned_stages(&case, "--stages d --skip 10-network"), json!([["20-apps", []]]));
    case.run("plan --stages d --skip 10-netwrok").exits(2).says("did you mean \"10-network\"?");
    case.run("plan d/20-apps.yaml --only apps").exits(2).says("the input has no stages");
    case.run("plan p --only a --skip a").exits(2).says("no stage is left");
}

#[test]
fn a_disabled_stage_is_pruned_and_only_false_disables_it() {
    let case = Case::shared();
    three_stages(&case, "1", "enabled: ${ON}");
    case.run("apply p --applyset set --prune --var ON=true").exits(0);
    for flags in ["", "--var ON=", "--var ON=False", "--var ON=0", "--var ON=flase"] {
        case.run(&format!("apply p --applyset set --prune {flags}")).exits(2).says("bootapply.yaml:8: 'enabled' is");
    }
    case.run("apply p --applyset set --prune --var ON=no").exits(2).says("bootapply.yaml:8: this variable's value");
    assert!(case.has("configmaps/b"));
    case.run("apply p --applyset set --prune --var ON=false").exits(0);
    assert!(!case.has("configmaps/b") && case.has("configmaps/c"));
    assert_eq!(planned_stages(&case, "p --var ON=false"), json!([["a", []], ["c", ["a"]]]));
    case.run("plan p --var ON=false --only a --only b").exits(0).says("has 'enabled: false'");
}

#[test]
fn a_chosen_stage_stays_in_its_set_when_the_set_is_not_named() {
    let case = Case::shared();
    three_stages(&case, "1", "");
    case.run("apply p --applyset set").exits(0);
    three_stages(&case, "2", "");
    case.run("apply p --only b").exits(0).never_says("warning");
    assert_eq!(case.get("configmaps/b")["data"]["v"], "2");
    case.run("diff p --only b --applyset set").exits(0);

    three_stages(&case, "3", "");
    case.run("render p --only b --output-dir frozen").exits(0);
    case.run("apply frozen").exits(0).never_says("warning");
    case.run("diff p --only b --applyset set").exits(0);
}

#[test]
fn deleting_a_chosen_stage_keeps_the_namespaces_and_crds_that_other_stages_may_use() {
    let case = Case::on(Case::shared().plane());
    case.write("d/1-base.yaml", &[namespace("$NS"), crd(FREE_FORM), config_map("base", "")].concat());
    case.write("d/2-apps.yaml", &widget("w", ""));
    case.run("apply --stages d").exits(0);
    case.run("render --stages d --only 1-base --output-dir frozen").exits(0);
    for input in ["--stages d --only 1-base", "frozen"] {
        case.run(&format!("delete {input} --yes")).exits(0);
        assert!(case.has("namespaces/$NS") && case.has("widgets/w") && !case.has("configmaps/base"));
    }
}

#[test]
fn deleting_a_chosen_stage_keeps_what_another_stage_holds_too() {
    for set in ["", "--applyset set"] {
        let case = Case::shared();
        for name in ["blog", "shop"] {
            case.write(&format!("d/{name}.yaml"), &[config_map(name, ""), secret("registry", "")].concat());
            case.run(&format!("apply --stages d --only {name} {set}")).exits(0);
        }
        case.run(&format!("delete --stages d --only blgo --yes {set}")).exits(2).says("did you mean");
        case.write("d/unreadable.yaml", "not: [valid");
        case.run(&format!("delete --stages d --only blog --yes {set}")).exits(2).says("unreadable.yaml");
        std::fs::remove_file(case.file("d/unreadable.yaml")).unwrap();
        case.run(&format!("delete --stages d --skip shop --yes {set}")).exits(0).says("the stage shop holds it too");
        let left = ["configmaps/blog", "configmaps/shop", "secrets/registry"].map(|short| case.has(short));
        assert_eq!(left, [false, true, true]);
    }
}
