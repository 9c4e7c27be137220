//! What the wait for CustomResourceDefinitions asks of the server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

fn crds(count: usize) -> Vec<String> {
    let one = |index| {
        let plain = crd(FREE_FORM).replace(", shortNames: [w$NS]", "");
        plain.replace("widgets", &format!("widget{index}s")).replace("Widget", &format!("Widget{index}"))
    };
    (0..count).map(one).collect()
}

#[test]
fn new_crds_share_one_watch_and_are_not_polled() {
    let case = Case::shared();
    let relay = case.relay(|_| Action::Pass);
    case.apply(&crds(20), "").exits(0);
    assert_eq!(case.get("/apis/$NS.example.com/v1")["resources"].as_array().unwrap().len(), 20);
    let seen = relay.seen();
    assert!(seen.len() <= 5 * 20, "{seen:#?}");
    assert!((1..=2).contains(&seen.iter().filter(|seen| seen.is_watch()).count()), "{seen:#?}");
}

#[test]
fn a_user_who_may_not_list_crds_or_read_them_still_gets_them_listed() {
    for denied in ["/customresourcedefinitions?", "/customresourcedefinitions"] {
        let case = Case::shared();
        let _relay = case.relay(move |seen| {
            let forbidden = json!({ "status": "Failure", "reason": "Forbidden", "code": 403, "message": "User \"u\" cannot get resource" });
            if !seen.is_write() && seen.path.contains(denied) { Action::Answer(403, forbidden.to_string()) } else { Action::Pass }
        });
        case.apply(&[crd(FREE_FORM), widget("w", "")], "").exits(0);
        assert_eq!(case.get("/apis/$NS.example.com/v1")["resources"][0]["name"], "widgets");
    }
}

/// No real server can be made to take this long over a small CRD, so the relay says that it is still being installed.
#[test]
fn a_server_that_is_merely_slow_is_asked_seldom_and_is_not_nudged() {
    let case = Case::shared();
    let (is_slow, has_written) = (Arc::new(AtomicBool::new(true)), AtomicBool::new(false));
    let (stays_slow, group) = (is_slow.clone(), case.expand("/apis/$NS.example.com/v1"));
    let is_whole_read = |seen: &testbed::Seen| !seen.is_write() && seen.path.ends_with(".example.com");
    let relay = case.relay(move |seen| {
        has_written.fetch_or(seen.is_write(), SeqCst);
        let conditions = json!([{ "type": "Established", "status": "False", "reason": "Installing" }]);
        if seen.path == group && stays_slow.load(SeqCst) {
            Action::Answer(404, String::new())
        } else if is_whole_read(seen) && has_written.load(SeqCst) {
            Action::Answer(
                200,
                json!({ "metadata": { "name": "w" }, "status": { "conditions": conditions } }).to_string(),
            )
        } else {
            Action::Pass
        }
    });
    let running = case.input(&[crd(FREE_FORM)]).spawn("apply in.yaml");
    // By the third read after the write, a CRD that a restart may have hit has been nudged.
    eventually("the reads", || relay.seen().into_iter().filter(is_whole_read).nth(3));
    is_slow.store(false, SeqCst);
    running.finish().exits(0);
    let seen = relay.seen();
    assert_eq!(seen.iter().filter(|seen| seen.is_write()).count(), 1, "{seen:#?}");
    assert!(seen.len() < 40, "{seen:#?}");
}
