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
