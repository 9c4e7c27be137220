//! Runs that only read, and the proof that skipping a write is safe.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use testbed::{Relay, Seen};

use crate::support::*;

/// Reads and writes since the last call.
fn counter(relay: &Relay) -> impl FnMut() -> (usize, usize) {
    let mut counted = 0;
    move || {
        let seen: Vec<Seen> = relay.seen().split_off(counted);
        counted += seen.len();
        let writes = seen.iter().filter(|seen| seen.is_write()).count();
        (seen.len() - writes, writes)
    }
}

#[test]
fn one_object_takes_five_requests_and_then_four() {
    let case = Case::shared();
    let relay = case.relay(|_| Action::Pass);
    let mut count = counter(&relay);
    case.apply(&[config_map("$NS", "a: b")], "-n default").exits(0);
    assert_eq!(count(), (4, 1));
    case.run("apply in.yaml -n default").exits(0);
    assert_eq!(count(), (4, 0));
}

#[test]
fn a_first_run_and_a_second_read_a_list_a_kind() {
    let case = Case::fresh();
    testbed::tenants::write(&case.file("tenants"), 50);
    let relay = case.relay(|_| Action::Pass);
    let mut count = counter(&relay);
    case.run("apply tenants -o json").exits(0).counts("505 created");
    // How often a new CRD is asked about, or tried too early, depends on the server's pace.
    let steady = relay.seen().into_iter().filter(|seen| {
        !["/apis", "/apis/example.com/v1"].contains(&seen.path.as_str())
            && !seen.path.contains("customresourcedefinitions")
    });
    let (writes, reads): (Vec<_>, Vec<_>) = steady.filter(|seen| seen.status != Some(404)).partition(Seen::is_write);
    assert_eq!((reads.len(), writes.len()), (16, 500), "{reads:?}");
    count();
    case.run("apply tenants -o json").exits(0).counts("505 unchanged");
    assert_eq!(count(), (27, 0));
}

#[test]
fn other_peoples_objects_are_read_only_up_to_a_bound() {
    let case = Case::shared();
    case.apply(&config_maps(600).iter().map(|map| map.replace("map-", "foreign-")).collect::<Vec<_>>(), "").exits(0);
    case.apply(&config_maps(12), "").exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml -o json").exits(0).counts("12 unchanged");
    let lists: Vec<_> =
        relay.seen().into_iter().filter_map(|seen| Some(seen.path.split_once("configmaps?")?.1.to_owned())).collect();
    assert_eq!(lists, ["limit=46"]);
    assert_eq!(counter(&relay)(), (17, 0));
}

#[test]
fn without_leave_to_list_a_rerun_still_writes_nothing() {
    let case = Case::shared();
    case.grant(&["get", "patch", "create"], &["configmaps"]);
    case.apply(&config_maps(12), "--as $NS").exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml --as $NS -o json").exits(0).counts("12 unchanged");
    assert_eq!(counter(&relay)(), (17, 0));
}

/// Every place in a value, as a JSON pointer.
fn places(value: &Value, at: &str, found: &mut Vec<String>) {
    let members = value.as_object().into_iter().flatten().map(|(key, member)| (key.replace('/', "~1"), member));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    for (key, below) in members.chain(items) {
        let place = format!("{at}/{key}");
        let is_ours = at != "/metadata" || ["labels", "annotations", "finalizers"].contains(&key.as_str());
        if is_ours && !["/apiVersion", "/kind", "/status"].contains(&place.as_str()) {
            found.extend((place != "/metadata").then(|| place.clone()));
            places(below, &place, found);
        }
    }
}

/// Drops, empties, reorders or changes something, or puts it back as it is in `template`.
fn edit(rng: &mut Rng, object: &mut Value, template: &Value) {
    let mut found = Vec::new();
    places(if rng.bool() { template } else { object }, "", &mut found);
    let Some(place) = rng.choice(found) else { return };
    let (parent, key) = place.rsplit_once('/').unwrap();
    let (choice, key) = (rng.u8(..4), key.replace("~1", "/"));
    match (object.pointer(&place).is_some() && choice > 0, object.pointer_mut(parent)) {
        (false, Some(Value::Object(members))) => {
            members.extend(template.pointer(&place).map(|original| (key, original.clone())))
        }
        (true, Some(Value::Object(members))) if choice == 1 => drop(members.remove(&key)),
        (true, Some(Value::Array(items))) if choice == 1 => drop(items.remove(key.parse().unwrap())),
        (true, _) => match object.pointer_mut(&place).unwrap() {
            Value::Array(items) if choice == 2 => items.reverse(),
            Value::Array(items) => items.clear(),
            Value::Object(members) if choice == 2 => drop(members.insert("added".into(), "x".into())),
            Value::Object(members) => members.clear(),
            Value::Bool(flag) => *flag = !*flag,
            Value::Number(number) => *number = rng.u8(..3).into(),
            other => *other = rng.choice(["", "a", "1", "1000m", "UDP", "*", "Namespaced", "v1"]).unwrap().into(),
        },
        _ => {}
    }
}

/// All of an object that an apply can change, ownership included.
fn substance(mut object: Value) -> Value {
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| !["resourceVersion", "generation"].contains(&key.as_str()));
    let mut entries =
        metadata.remove("managedFields").and_then(|entries| entries.as_array().cloned()).unwrap_or_default();
    // Any apply makes the server book the fields of an object without managers under this name.
    entries.retain(|entry| entry["manager"] != "before-first-apply");
    entries.iter_mut().for_each(|entry| entry["time"] = Value::Null);
    entries.sort_by_key(Value::to_string);
    metadata.insert("managedFields".into(), entries.into());
    object
}

#[test]
fn whenever_a_write_is_skipped_an_apply_would_have_changed_nothing() {
    check_skipped_writes(OnConflict::Fail);
}

#[test]
fn whenever_a_write_is_skipped_a_forced_apply_would_have_changed_nothing() {
    check_skipped_writes(OnConflict::Force);
}

#[derive(Clone, Copy, PartialEq)]
enum OnConflict {
    Fail,
    Force,
}

fn check_skipped_writes(on_conflict: OnConflict) {
    const MADE_BY: &str = "bootapply/made-by";
    const FORCED: &str = "fieldManager=bootapply&force=true&dryRun=All";
    const UNFORCED: &str = "fieldManager=bootapply&dryRun=All";
    for mut rng in seeds() {
        let case = Case::shared();
        case.write("templates.yaml", &std::fs::read_to_string(project("testdata/rerun-templates.yaml")).unwrap());
        let mut templates = case.run("render templates.yaml -o json").items();
        let definition = templates.remove(0);
        // Enough of each kind to be listed in one round, and to be read one by one in the next.
        let copies = templates.iter().flat_map(|template| (0..10).map(move |copy| (template.clone(), copy)));
        let named = |(mut template, copy): (Value, u8)| {
            template["metadata"]["name"] = format!("{}-{copy}", case.ns).into();
            template
        };
        let templates: Vec<_> = copies.map(named).collect();
        case.write("all.json", &json!([definition, templates]).to_string());
        case.run("apply all.json").exits(0);
        let (paths, mut manifests) = (testbed::paths_of(case.api(), &templates, &case.ns), templates.clone());
        let (mut skipped, mut written) = (0, 0);

        for round in 0..12 {
            let (mut chosen, mut conflicts) = (Vec::new(), 0);
            for (index, path) in paths.iter().enumerate().skip(round % 2).step_by(1 + round % 2) {
                let (mut edited, mut live) = (manifests[index].clone(), case.find(path).unwrap_or_default());
                match rng.u8(..10) {
                    0..4 => edit(&mut rng, &mut edited, &templates[index]),
                    4..6 if live.is_object() => {
                        edit(&mut rng, &mut live, &templates[index]);
                        case.api().send("PUT", &format!("{path}?fieldManager=editor"), "application/json", &live);
                    }
                    6 => {
                        let mut theirs = edited.clone();
                        edit(&mut rng, &mut theirs, &templates[index]);
                        case.api().apply(path, "fieldManager=competitor&force=true", &theirs);
                    }
                    7 if rng.u8(..4) == 0 && live.is_object() => case.delete(path),
                    _ => {}
                }
                // bootapply never sends empty labels or annotations.
                let mut sent = edited.clone();
                sent["metadata"].as_object_mut().unwrap().retain(|_, member| *member != json!({}));
                // bootapply keeps its note of who made an object.
                let before = case.find(path);
                if let Some(creator) = before.as_ref().and_then(|live| live["metadata"]["annotations"].get(MADE_BY)) {
                    sent["metadata"]["annotations"][MADE_BY] = creator.clone();
                }
                let (200 | 201, mut applied) = case.api().apply(path, FORCED, &sent) else { continue };
                // The server takes this edit and ignores it, so bootapply refuses it.
                if applied["spec"]["clusterIP"] == "None" && sent["spec"]["clusterIP"] != "None" {
                    continue;
                }
                if on_conflict == OnConflict::Fail {
                    match case.api().apply(path, UNFORCED, &sent) {
                        (200 | 201, unforced) => applied = unforced,
                        // A conflict may be skipped only where the object has the manifest's values already.
                        _ => {
                            applied["metadata"]["managedFields"] =
                                before.as_ref().unwrap()["metadata"]["managedFields"].clone();
                            conflicts += 1;
                        }
                    }
                }
                manifests[index] = edited;
                chosen.push((index, before.map(substance), substance(applied)));
            }
            let input: Vec<_> = chosen
                .iter()
                .map(|&(index, ..)| &manifests[index])
                .chain((round % 4 < 3).then_some(&definition))
                .collect();
            case.write("all.json", &json!(input).to_string());
            let relay = case.relay(|_| Action::Pass);
            // By default, a controller's edit of a webhook is yielded to.
            let flags = if on_conflict == OnConflict::Force { "--force-conflicts" } else { "--on-conflict fail" };
            let events = case.run(&format!("apply all.json -o json {flags}")).events();
            let failed: Vec<_> = events.iter().filter(|event| event["outcome"] == "failed").collect();
            assert!(
                failed.len() <= conflicts && failed.iter().all(|event| event["failure"] == "conflict"),
                "{failed:?}"
            );
            assert_eq!(events.last().unwrap()["exit_code"], i32::from(!failed.is_empty()));
            let seen = relay.seen();
            for (index, before, applied) in chosen {
                if seen.iter().any(|seen| seen.is_write() && seen.path.starts_with(&format!("{}?", paths[index]))) {
                    written += 1;
                } else {
                    skipped += 1;
                    assert!(
                        before.as_ref() == Some(&applied),
                        "skipped\n{}\nover\n{}\nand not\n{applied}",
                        manifests[index],
                        json!(before)
                    );
                }
            }
        }
        assert!(skipped > 100 && written > 100, "{skipped} skipped and {written} written prove little");
    }
}

#[test]
fn an_empty_list_as_a_schemas_default_is_a_change() {
    let case = Case::shared();
    let with = |more| crd(&format!("properties: {{list: {{type: array, items: {{type: string}}, {more}}}}}"));
    case.apply(&[with("")], "").exits(0);
    case.apply(&[with("default: []")], "-o json").exits(0).counts("1 configured");
}

#[test]
fn a_shared_value_in_another_spelling_is_no_conflict_and_is_taken_over_only_by_force() {
    let case = Case::shared();
    let owners = || case.get("resourcequotas/q")["metadata"]["managedFields"].as_array().unwrap().len();
    case.apply(&[object("v1", "ResourceQuota", "q", "spec: {hard: {cpu: 1000m}}")], "").exits(0);
    let theirs = json!({ "apiVersion": "v1", "kind": "ResourceQuota", "spec": { "hard": { "cpu": "1" } } });
    assert_eq!(case.api().apply(&case.path("resourcequotas/q"), "fieldManager=competitor", &theirs).0, 200);
    case.run("apply in.yaml -o json").exits(0).counts("1 unchanged");
    assert_eq!(owners(), 2);
    case.run("apply in.yaml --force-conflicts").exits(0);
    assert_eq!(owners(), 1);
}

fn large_crd(letter: &str) -> String {
    crd(&format!("description: {}, {FREE_FORM}", letter.repeat(140_000)))
}

fn large_map(more: &str) -> String {
    config_map("large", &format!("big: {}, {more}", "a".repeat(140_000)))
}

fn is_crd_read(seen: &Seen) -> bool {
    !seen.is_write() && seen.path.contains("customresourcedefinitions/widgets")
}

/// Whether a re-run, which must change nothing, downloads the ConfigMap `large`.
fn is_downloaded(case: &Case) -> bool {
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml -o json").exits(0).counts("0 created, 0 configured");
    case.edit_kubeconfig(|_| ());
    relay.seen().iter().any(|seen| seen.path.ends_with("/large") && !seen.is_for_metadata)
}

#[test]
fn all_stages_and_tiers_are_read_in_one_round() {
    let case = Case::shared();
    case.write("p/1.yaml", &[config_map("first", ""), service("web", "")].concat());
    case.write("p/2.yaml", &[secret("last", "")].concat());
    case.run("apply --stages p").exits(0);
    // The first object's read is answered only once the last one's has arrived.
    let has_last = AtomicBool::new(false);
    let relay = case.relay(move |seen| {
        has_last.fetch_or(seen.path.ends_with("/last"), Ordering::SeqCst);
        if seen.path.ends_with("/first") {
            eventually("the read of the last stage", || has_last.load(Ordering::SeqCst).then_some(()));
        }
        Action::Pass
    });
    case.run("apply --stages p -o json").exits(0).counts("3 unchanged");
    // Two probes, discovery, the namespace, the objects, and two lists for probes that a killed run may have left.
    assert_eq!(counter(&relay)(), (9, 0));
}

#[test]
fn a_read_holds_no_longer_once_an_earlier_stage_has_written_or_waited() {
    let case = Case::shared();
    let first = |data| config_map("first", data).annotated("bootapply/ready-when", "jsonpath={.data.ready}");
    case.write("p/1.yaml", &first("ready: a"));
    case.write("p/2.yaml", &config_map("last", "a: b"));
    case.run("apply --stages p").exits(0);

    case.write("p/1.yaml", &first("ready: b"));
    let (api, last) = (case.api().clone(), case.path("configmaps/last"));
    let relay = case.relay(move |seen| {
        if seen.is_write() && seen.path.contains("/first") {
            api.delete(&last);
        }
        Action::Pass
    });
    case.run("apply --stages p -o json").exits(0).counts("1 configured, 1 created");
    drop(relay);
    case.edit_kubeconfig(|_| ());

    case.write("p/1.yaml", &first("other: b"));
    case.run("apply p/1.yaml").exits(0);
    let mut running = case.spawn("apply --stages p -o json");
    running.awaits("selects nothing yet");
    case.delete("configmaps/last");
    case.merge("configmaps/first", json!({ "data": { "ready": "c" } }));
    running.finish().exits(0).counts("1 unchanged, 1 created");
}

#[test]
fn a_rerun_with_nothing_to_prune_lists_only_metadata() {
    let case = Case::shared();
    case.apply(&[config_map("a", ""), secret("b", "")], "--applyset set --prune").exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml --applyset set --prune -o json").exits(0).counts("2 unchanged");
    let lists: Vec<_> = relay.seen().into_iter().filter(|seen| seen.path.contains("labelSelector")).collect();
    assert!(lists.len() == 2 && lists.iter().all(|list| list.is_for_metadata), "{lists:?}");
}

#[test]
fn a_large_object_is_not_downloaded_and_a_change_by_anyone_is_still_found() {
    let case = Case::shared();
    case.apply(&[large_map("small: ours"), large_crd("a")], "").exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml -o json").exits(0).counts("2 unchanged");
    assert_eq!(Vec::from_iter(relay.seen().into_iter().filter(is_crd_read).map(|seen| seen.is_for_metadata)), [true]);
    assert!(!is_downloaded(&case));

    let small = || case.get("configmaps/large")["data"]["small"].clone();
    case.merge("configmaps/large", json!({ "data": { "small": null } }));
    case.run("apply in.yaml -o json").exits(0).counts("1 configured");
    assert!(small() == "ours" && !is_downloaded(&case));
    case.merge("configmaps/large", json!({ "data": { "small": "theirs" } }));
    case.run("apply in.yaml").fails_at_once().says("conflict");
    case.merge("configmaps/large", json!({ "metadata": { "managedFields": [{}] } }));
    case.run("apply in.yaml --force-conflicts").exits(0);
    assert_eq!(small(), "ours");
    case.apply(&[large_map("small: new"), large_crd("b")], "-o json").exits(0).counts("2 configured");
    assert_eq!(small(), "new");
}

#[test]
fn a_large_object_without_a_digest_gets_one_only_with_another_change() {
    let case = Case::shared();
    case.apply(&[large_map("")], "").exits(0);
    case.merge("configmaps/large", json!({ "metadata": { "annotations": { "bootapply/digest": null } } }));
    case.run("diff in.yaml").exits(0);
    assert!(is_downloaded(&case) && is_downloaded(&case));
    case.apply(&[large_map("small: new")], "").exits(0);
    assert!(!is_downloaded(&case));
}

#[test]
fn a_large_object_that_was_not_stored_as_sent_is_never_taken_on_trust() {
    let case = Case::shared();
    let probe = json!({ "metadata": { "name": "probe" }, "data": { "small": "" } });
    let rewrite = |_: &Value| json!([{ "op": "replace", "path": "/data/small", "value": "theirs" }]);
    let _rewriter = Webhook::mutating(&case, "configmaps", &probe, rewrite);
    let small = || case.get("configmaps/large")["data"]["small"].clone();
    case.apply(&[large_map("small: ours")], "-o json").exits(0).counts("1 created");
    assert!(is_downloaded(&case));
    // The webhook sees only creations.
    assert_eq!(small(), "ours");
}

#[test]
fn a_read_ahead_that_fails_is_sent_again() {
    let case = Case::shared();
    case.apply(&[large_crd("a")], "").exits(0);
    let has_failed = AtomicBool::new(false);
    let relay = case.relay(move |seen| {
        let fails = is_crd_read(seen) && !has_failed.swap(true, Ordering::SeqCst);
        if fails { Action::Answer(200, "<html>".to_owned()) } else { Action::Pass }
    });
    case.run("apply in.yaml -o json").exits(0).counts("1 unchanged");
    assert_eq!(relay.seen().into_iter().filter(is_crd_read).count(), 2);
}

#[test]
fn a_large_crd_in_a_set_is_read_only_after_the_sets_parent() {
    let case = Case::shared();
    let relay = case.relay(|_| Action::Pass);
    case.apply(&[large_crd("a")], "--applyset set").exits(0);
    let seen = relay.seen();
    assert!(seen.iter().position(Seen::is_write).unwrap() < seen.iter().position(is_crd_read).unwrap(), "{seen:?}");
}

#[test]
fn an_atomic_map_under_a_crd_outside_the_input_needs_no_write() {
    let case = Case::shared();
    let selector = "{type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}";
    case.apply(&[crd(&format!("properties: {{spec: {{type: object, properties: {{selector: {selector}}}}}}}"))], "")
        .exits(0);
    case.apply(&[widget("w", "selector: {app: web}")], "").exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.run("apply in.yaml -o json").exits(0).counts("1 unchanged");
    assert_eq!(counter(&relay)().1, 0);
}

#[test]
fn whenever_only_metadata_is_read_an_apply_would_have_changed_nothing() {
    for mut rng in seeds() {
        let case = Case::shared();
        let labelled = large_map("a: '1', b: '2'").with("labels: {a: b, c: d}");
        let template = case.input(&[labelled]).run("render in.yaml -o json").items().remove(0);
        let (path, mut manifest, mut proved) = (case.path("configmaps/large"), template.clone(), 0);
        for _ in 0..40 {
            let mut live = case.find(&path).unwrap_or_default();
            match rng.u8(..8) {
                0 => manifest["data"][["a", "c"][rng.usize(..2)]] = rng.u8(..2).to_string().into(),
                1 | 2 if live.is_object() => {
                    edit(&mut rng, &mut live, &template);
                    let editor = ["editor", "bootapply"][rng.usize(..2)];
                    case.api().send("PUT", &format!("{path}?fieldManager={editor}"), "application/json", &live);
                }
                3 => {
                    let mut theirs = manifest.clone();
                    edit(&mut rng, &mut theirs, &template);
                    case.api().apply(&path, "fieldManager=competitor&force=true", &theirs);
                }
                4 | 5 if live.is_object() => case.delete(&path),
                _ => {}
            }
            case.write("in.json", &manifest.to_string());
            let relay = case.relay(|_| Action::Pass);
            case.run("apply in.json --force-conflicts").exits(0);
            let live = case.get("configmaps/large");
            for map in ["/data", "/metadata/labels"] {
                let mut wanted = manifest.pointer(map).unwrap().as_object().unwrap().iter();
                assert!(wanted.all(|(key, value)| live.pointer(map).unwrap()[key] == *value), "{map}");
            }
            proved +=
                usize::from(relay.seen().iter().all(|seen| !seen.path.contains("/large") || seen.is_for_metadata));
        }
        assert!(proved >= 5, "{proved} runs that read only metadata prove little");
    }
}
