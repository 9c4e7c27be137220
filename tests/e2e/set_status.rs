//! `status --applyset`: what a set has installed, without its files.

use crate::support::*;

/// Each member's name with its health.
fn health(ran: &Ran) -> Value {
    let entries = ran.events().into_iter().filter(|event| event["event"] == "status");
    entries.map(|entry| (entry["object"]["name"].as_str().unwrap().to_owned(), entry["health"].clone())).collect()
}

#[test]
fn the_status_of_a_set_judges_its_members_by_their_own_rules() {
    let case = Case::shared();
    case.run("status --applyset set").exits(1).says("does not exist");
    case.apply(&[config_map("Bad", "")], "--applyset failed").exits(1);
    case.run("status --applyset failed").exits(1).says("has no members");
    case.apply(&[config_map("stranger", "")], "").exits(0);
    let exempt = deployment("exempt", "").annotated("bootapply/wait", "false");
    let ruled = widget("ruled", "state: starting").annotated("bootapply/ready-when", "jsonpath={.spec.state}=up");
    case.apply(&[crd(FREE_FORM)], "").exits(0);
    case.apply(&[secret("s", "a: b"), exempt, ruled], "--applyset set --field-manager mine").exits(0);

    let ran = case.run("status --applyset set -o json").exits(1).never_says("\"file\"");
    assert_eq!(health(&ran), json!({ "s": "ready", "exempt": "ready", "ruled": "progressing" }));
    case.merge("widgets/ruled", json!({ "spec": { "state": "up" } }));
    case.run("status --applyset set").exits(0).says("secret/s").total("ready: 3 of 3 ready");
    case.run("status in.yaml --applyset set").exits(2);
}

#[test]
fn the_status_of_a_set_that_cannot_be_listed_is_no_success() {
    let case = Case::shared();
    case.apply(&[config_map("c", ""), secret("s", "")], "--applyset set").exits(0);
    case.grant(&["get", "list"], &["configmaps"]);
    case.run("status --applyset set --as $NS").exits(1).says("Secret cannot be listed");
}

#[test]
fn a_set_misses_a_member_that_is_gone_unless_it_was_meant_to_go() {
    let case = Case::shared();
    case.create("configmaps", json!({ "metadata": { "name": "theirs" } }));
    case.write("theirs.yaml", &config_map("theirs", ""));
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| config_map(name, ""));
    case.apply(
        &[a.clone(), b.clone(), c.clone(), d.clone(), job("brief", "ttlSecondsAfterFinished: 0")],
        "--applyset set",
    )
    .exits(0);
    case.delete("jobs/brief?propagationPolicy=Background");
    case.run("status --applyset set").exits(0);

    // A member that has left the input does not make up for one that is gone.
    case.apply(&[a, b.clone(), c.clone()], "theirs.yaml --applyset set --create-only").exits(0);
    case.delete("configmaps/a");
    case.run("status --applyset set").exits(1).says("lacks 1 of its members of the kind ConfigMap").says("partial");
    case.run("apply in.yaml --applyset set").exits(0);
    case.input(&[b]).run("delete in.yaml --applyset set --yes").exits(0);
    case.input(&[c]).run("release in.yaml").exits(0);
    case.run("status --applyset set").exits(0).total("ready: 2 of 2 ready");
}

#[test]
fn a_set_is_not_ready_until_the_stage_that_failed_has_been_applied() {
    let case = Case::shared();
    case.write("d/a.yaml", &config_map("a", ""));
    case.write("d/b.yaml", "not: [valid");
    let apply = |flags: &str| case.run(&format!("apply --stages d --applyset set {flags}"));
    apply("--only a").exits(0);
    apply("").exits(2);
    case.run("status --applyset set").exits(0);

    case.write("d/b.yaml", &config_map("Bad", ""));
    apply("").exits(1);
    apply("--only a").exits(0);
    case.run("status --applyset set").exits(1).says("the last apply of the set set failed; stages left: b");
    case.write("d/b.yaml", &config_map("b", ""));
    apply("--only b").exits(0);
    case.run("status --applyset set").exits(0);

    case.write("d/b.yaml", &config_map("b", "").depending_on("/namespaces/$NS/Secret/never"));
    case.spawn("apply --stages d --applyset set").awaits("configmap/a unchanged");
    case.run("status --applyset set").exits(1).says("was cut short");
}

#[test]
fn status_alone_lists_the_sets_with_their_last_outcomes() {
    let case = Case::shared();
    case.run("status").exits(0).total("0 sets");
    case.apply(&[config_map("a", "")], "--applyset good").exits(0);
    case.apply(&[config_map("b", "")], "--applyset old").exits(0);
    case.merge("configmaps/old", json!({ "metadata": { "annotations": { "bootapply/outcome": null } } }));
    case.apply(&[config_map("Bad", "")], "--applyset secrets/bad").exits(1);
    let events = case.run("status -o json").exits(0).events();
    let sets: Value =
        events.iter().filter(|own| own["event"] == "set").map(|own| json!([own["name"], own["outcome"]])).collect();
    assert_eq!(sets, json!([["good", "applied"], ["old", "unknown"], ["secrets/bad", "failed"]]));
    case.grant(&["list"], &["configmaps"]);
    case.run("status --as $NS").exits(1).says("set good  applied").says("among secrets cannot be listed");
}
