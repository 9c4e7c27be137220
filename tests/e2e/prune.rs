//! `apply --applyset --prune`, rule by rule.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::support::*;

const PRUNE: &str = "--applyset set --prune";
const PART_OF: &str = "applyset.kubernetes.io/part-of";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";

fn stay() -> String {
    config_map("stay", "")
}

fn recorded(case: &Case) -> Value {
    case.get("configmaps/set")["metadata"]["annotations"][KINDS].clone()
}

#[test]
fn the_stored_format_is_kubectls_convention() {
    let case = Case::on(Case::shared().plane());
    case.apply(
        &[namespace("$NS"), deployment("web", ""), config_map("$NS", "").with("namespace: default")],
        &format!("{PRUNE} -o json"),
    )
    .exits(0)
    .counts("3 created");
    let parent = &case.get("configmaps/set")["metadata"];
    let hash = |name: &str| {
        let hashed = case.shell(&format!("printf {name} | openssl sha256 -binary | openssl base64 | tr -- +/ -_"));
        hashed.exits(0).stdout[..5].to_owned()
    };
    let [map, web, own] = ["default/$NS", "$NS/web", "/$NS"].map(hash);
    let annotations = json!({
        "bootapply/members": format!("ConfigMap={map},Namespace={own},Deployment.apps={web}"),
        "bootapply/outcome": "applied",
        KINDS: "ConfigMap,Deployment.apps,Namespace",
        "applyset.kubernetes.io/additional-namespaces": "default",
        "applyset.kubernetes.io/tooling": concat!("bootapply/v", env!("CARGO_PKG_VERSION")),
    });
    assert_eq!(parent["annotations"], annotations);
    assert_eq!(parent["managedFields"][0]["manager"], "bootapply-applyset");
    let member = &case.get("deployments/web")["metadata"];
    assert_eq!(member["labels"], json!({ PART_OF: parent["labels"]["applyset.kubernetes.io/id"].as_str().unwrap() }));
    assert_eq!(member["managedFields"][0]["manager"], "bootapply");
}

#[test]
fn a_set_in_the_first_releases_format_is_read_whole() {
    let case = Case::shared();
    let id = "applyset-TJSViJwF6UhFlL4bnPXMWRnXnH4yPVy5hhP1Y3SCHVU-v1";
    let annotations = json!({ KINDS: "ServiceAccount", "applyset.kubernetes.io/additional-namespaces": case.ns, "applyset.kubernetes.io/tooling": "bootapply/v0.1.0" });
    case.create("/api/v1/namespaces/default/secrets", json!({ "metadata": { "name": "set1", "labels": { "applyset.kubernetes.io/id": id }, "annotations": annotations } }));
    let member = json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": "old", "labels": { PART_OF: id } } });
    case.api().apply(&case.path("serviceaccounts/old"), "fieldManager=bootapply", &member);
    case.apply(&[config_map("$NS", "")], "-n default --applyset secrets/set1 --prune")
        .exits(0)
        .says("serviceaccount/old pruned");
}

#[test]
fn what_left_the_input_goes_in_reverse_order_and_the_record_shrinks() {
    let case = Case::controlled();
    let leaving = [secret("s", ""), service("web", ""), job("work", ""), widget("w", "")];
    case.apply(&[&leaving[..], &[stay(), crd(FREE_FORM)]].concat(), PRUNE).exits(0);
    let pod = case.pending_pods("work", 1).remove(0);
    case.apply(&[stay(), crd(FREE_FORM)], "--applyset set").exits(0).never_says("pruned");

    let relay = case.relay(|_| Action::Pass);
    case.run(&format!("apply in.yaml {PRUNE} -o json")).exits(0).counts("4 pruned");
    let deleted: Vec<_> =
        relay.seen().into_iter().filter(|seen| seen.method == "DELETE").map(|seen| seen.path).collect();
    assert_eq!(deleted, ["widgets/w", "jobs/work", "services/web", "secrets/s"].map(|short| case.path(short)));
    assert_eq!(recorded(&case), "ConfigMap,CustomResourceDefinition.apiextensions.k8s.io");
    eventually("the Job's pod to go", || (!case.has(&pod)).then_some(()));
}

#[test]
fn the_label_alone_makes_no_member() {
    let case = Case::controlled();
    case.apply(&[service("web", ""), object("v1", "Endpoints", "manual", "")], PRUNE).exits(0);
    let inherited = eventually("endpoints", || case.find("endpoints/web"))["metadata"].clone();
    assert!(inherited["labels"][PART_OF].is_string());
    case.apply(&[service("web", "")], &format!("{PRUNE} -o json")).exits(0).counts("1 pruned");
    assert_eq!(case.uid("endpoints/web"), inherited["uid"]);
}

#[test]
fn an_object_that_was_replaced_since_it_was_listed_stays() {
    let case = Case::shared();
    case.apply(&[stay(), secret("s", "")], PRUNE).exits(0);
    let (api, secrets) = (case.api().clone(), case.path("secrets"));
    let _relay = case.relay(move |seen| {
        if seen.method == "DELETE" {
            api.delete(&seen.path);
            api.create(&secrets, &json!({ "metadata": { "name": "s" } }));
        }
        Action::Pass
    });
    case.apply(&[stay()], PRUNE).exits(0).says("another object has taken its name");
    assert!(case.has("secrets/s"));
}

#[test]
fn nothing_is_pruned_after_a_failure_or_from_empty_or_partial_input() {
    let case = Case::shared();
    case.apply(&[stay(), secret("s", "")], PRUNE).exits(0);
    case.write("blank.yaml", "");
    let broken = [stay(), deployment("web", "replica: 1")];
    let runs: [(&[String], _, _); 6] = [
        (&[stay()], "blank.yaml", 1),
        (&broken, "", 1),
        (&broken, "--best-effort", 0),
        (&[], "--allow-empty", 1),
        (&[stay()], "absent --best-effort", 1),
        (&[stay(), widget("w", "")], "--missing-timeout 0 --best-effort", 0),
    ];
    let assert_not_pruned = |ran: Ran| {
        let ran = ran.says("nothing is pruned");
        assert!(case.has("secrets/s") && recorded(&case).as_str().unwrap().contains("Secret"), "{}", ran.all());
    };
    for (input, flags, code) in runs {
        assert_not_pruned(case.apply(input, &format!("{PRUNE} {flags}")).exits(code));
    }
    case.apply(&[stay(), secret("s", "")], &format!("{PRUNE} blank.yaml")).exits(0).never_says("nothing is pruned");
    case.input(&[stay(), deployment("web", "")]);
    let unready = at_deadline("deployment.apps/web progressing", |timeout| {
        case.run(&format!("apply in.yaml {PRUNE} --wait --timeout {timeout}"))
    });
    assert_not_pruned(unready.exits(1));
}

#[test]
fn a_kind_that_discovery_lacks_stays_on_record_until_its_crd_is_gone() {
    let case = Case::shared();
    case.apply(&[crd(FREE_FORM)], "").exits(0);
    case.apply(&[stay(), widget("w", "")], PRUNE).exits(0);
    let group = case.expand("/apis/$NS.example.com");
    let relay = case.relay(move |seen| {
        if seen.path.starts_with(&group) { Action::Answer(404, "404 page not found".into()) } else { Action::Pass }
    });
    case.apply(&[stay()], PRUNE).exits(1).says("does not serve Widget");
    assert_eq!(recorded(&case), case.expand("ConfigMap,Widget.$NS.example.com"));
    drop(relay);
    case.edit_kubeconfig(|_| ());
    case.delete("customresourcedefinitions/widgets.$NS.example.com");
    case.run("wait crd/widgets.$NS.example.com --for deleted").exits(0);
    case.apply(&[stay()], PRUNE).exits(0);
    assert_eq!(recorded(&case), "ConfigMap");
}

#[test]
fn what_holds_data_goes_only_when_named_and_no_longer_needed() {
    let case = Case::on(Case::shared().plane());
    let volume = object(
        "v1",
        "PersistentVolume",
        "$NS",
        "spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /unused}}",
    );
    let holders = [namespace("$NS-inner"), crd(FREE_FORM), claim("data", "volumeName: $NS"), volume];
    let users = [
        widget("w", "").with("namespace: $NS-inner"),
        workload("Deployment", "db", "", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]", ""),
    ];
    let held = [
        "namespaces/$NS-inner",
        "customresourcedefinitions/widgets.$NS.example.com",
        "persistentvolumeclaims/data",
        "persistentvolumes/$NS",
    ];
    let all_kinds = format!("{PRUNE} --prune-kinds Namespace,crd,pvc,persistentvolumes");
    let users = [&users[..], &[stay()]].concat();
    case.apply(&[&holders[..], &users, &[namespace("kube-node-lease"), namespace("$NS")]].concat(), PRUNE).exits(0);

    case.apply(&users, &format!("{all_kinds} -o json")).exits(0).says("stays, and needs it").counts("6 kept");
    case.apply(&[stay()], &format!("{PRUNE} -o json"))
        .exits(0)
        .says("--prune-kinds PersistentVolumeClaim allows that")
        .counts("2 pruned, 6 kept");
    assert_eq!(held.map(|short| case.has(short)), [true; 4]);
    case.apply(&[stay()], &format!("{all_kinds} -o json"))
        .exits(0)
        .says("system namespaces are never deleted")
        .counts("4 pruned, 2 kept");
    assert_eq!(held.map(|short| case.has(short)), [false; 4]);
    assert!(case.has("namespaces/kube-node-lease") && case.has("namespaces/$NS"));
}

#[test]
fn keep_annotations_are_honoured_and_keep_the_namespace_too() {
    let case = Case::shared();
    let detached = secret("kpt", "").annotated("client.lifecycle.config.k8s.io/deletion", "detach");
    let kept = secret("helm", "").annotated("helm.sh/resource-policy", "keep").with("namespace: $NS-inner");
    case.apply(&[stay(), detached, kept, namespace("$NS-inner")], PRUNE).exits(0);
    case.apply(&[stay()], &format!("{PRUNE} --prune-kinds ns -o json")).exits(0).counts("3 kept");
    assert!(case.has("secrets/kpt") && case.has("namespaces/$NS-inner"));
}

#[test]
fn foreign_parents_and_other_sets_objects_are_refused() {
    let case = Case::shared();
    let tooling = json!({ "applyset.kubernetes.io/tooling": "kubectl/v1.34.0" });
    case.create("configmaps", json!({ "metadata": { "name": "theirs", "annotations": tooling } }));
    case.create("configmaps", json!({ "metadata": { "name": "plain" } }));
    case.apply(&[stay()], "--applyset theirs --prune").exits(2).says("kubectl manages");
    case.apply(&[stay()], "--applyset plain").exits(2).says("not the parent of a set");
    case.apply(&[stay()], "--applyset stay").exits(2).says("own parent");
    case.apply(&[stay().with(&format!("labels: {{{PART_OF}: x}}"))], PRUNE).exits(2);
    case.apply(&[stay()], "--prune").exits(2);
    assert!(!case.has("configmaps/stay"));
    case.apply(&[stay()], PRUNE).exits(0);
    case.apply(&[stay()], "--applyset second --force-conflicts").fails_at_once().says("belongs to another set");
}

#[test]
fn moving_between_files_or_versions_deletes_nothing() {
    let case = Case::shared();
    let scaler = |version| {
        object(
            version,
            "HorizontalPodAutoscaler",
            "web",
            "spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}",
        )
    };
    case.apply(&[scaler("autoscaling/v1")], PRUNE).exits(0);
    let uid = case.uid("horizontalpodautoscalers/web");
    case.write("elsewhere.yaml", &scaler("autoscaling/v2"));
    case.run(&format!("apply elsewhere.yaml {PRUNE}")).exits(0).never_says("pruned");
    assert_eq!(case.uid("horizontalpodautoscalers/web"), uid);
}

#[test]
fn two_runs_at_once_do_not_delete_each_others_objects() {
    let case = Case::shared();
    let mut first = case
        .input(&[config_map("first", ""), secret("s", "").depending_on("/namespaces/$NS/Secret/go")])
        .spawn(&format!("apply in.yaml {PRUNE}"));
    first.awaits("configmap/first created");
    case.write("second.yaml", &config_map("second", ""));
    let mut second = case.spawn(&format!("apply second.yaml {PRUNE}"));
    second.awaits("another run is using the set");
    case.create("secrets", json!({ "metadata": { "name": "go" } }));
    first.finish().exits(0);
    second.finish().exits(1).says("nothing is pruned: another run used the set");
    assert!(case.has("configmaps/first") && case.has("configmaps/second") && case.has("secrets/s"));
}

#[test]
fn a_run_that_was_frozen_and_lost_the_set_deletes_nothing() {
    let case = Case::shared();
    case.apply(&[stay(), config_map("wanted", "")], PRUNE).exits(0);
    case.write("old.yaml", &[stay(), secret("s", "").depending_on("/namespaces/$NS/Secret/go")].concat());
    let mut frozen = case.spawn(&format!("apply old.yaml {PRUNE}"));
    frozen.awaits("configmap/stay unchanged");
    testbed::signal(frozen.id(), "STOP");
    case.run(&format!("apply in.yaml {PRUNE}")).exits(0);
    case.create("secrets", json!({ "metadata": { "name": "go" } }));
    testbed::signal(frozen.id(), "CONT");
    frozen.finish().exits(1).says("another run has taken the set over");
    assert!(case.has("configmaps/wanted"));
}

#[test]
fn random_edits_and_kills_end_equal_to_the_input_and_spare_bystanders() {
    const PLURALS: [&str; 4] = ["configmaps", "secrets", "roles", "widgets"];
    let document = |(kind, index): (usize, u8), value: u8| {
        let (name, data) = (format!("member-{index}"), format!("value: v{value}"));
        [config_map(&name, &data), secret(&name, &data), role(&name, &format!("v{value}")), widget(&name, &data)][kind]
            .clone()
    };
    for mut rng in seeds() {
        let case = Case::shared();
        case.apply(&[crd(FREE_FORM), config_map("other-set", "")], "--applyset other").exits(0);
        case.apply(&[secret("no-set", ""), widget("no-set", "")], "").exits(0);
        case.apply(&[stay()], PRUNE).exits(0);
        case.create("configmaps", json!({ "metadata": { "name": "copied-label", "labels": case.get("configmaps/stay")["metadata"]["labels"] } }));
        let bystanders = || {
            ["configmaps/other-set", "secrets/no-set", "widgets/no-set", "configmaps/copied-label", "configmaps/stay"]
                .map(|short| case.uid(short))
        };
        let before = bystanders();

        let mut members = BTreeMap::new();
        for round in 0..8 {
            let dropped_kind = rng.usize(..PLURALS.len());
            members.retain(|&(kind, _), _| kind != dropped_kind && rng.u8(..4) > 0);
            members.extend((0..5).map(|_| ((rng.usize(..PLURALS.len()), rng.u8(..6)), rng.u8(..3))));
            case.input(&members.iter().map(|(&key, &value)| document(key, value)).chain([stay()]).collect::<Vec<_>>());
            if round % 4 == 3 {
                case.edit_kubeconfig(|_| ());
                case.run(&format!("apply in.yaml {PRUNE}")).exits(0);
                case.run(&format!("diff in.yaml {PRUNE}")).exits(0);
                for (kind, plural) in PLURALS.into_iter().enumerate() {
                    let wanted: Vec<_> = members
                        .keys()
                        .filter(|key| key.0 == kind)
                        .map(|(_, index)| format!("member-{index}"))
                        .collect();
                    assert_eq!(
                        case.names(plural).into_iter().filter(|name| name.starts_with("member")).collect::<Vec<_>>(),
                        wanted,
                        "{plural}"
                    );
                }
                continue;
            }
            // From the chosen write on, nothing is answered, so that the kill comes at just that point.
            let (writes, reached, fatal, lands) =
                (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)), rng.usize(..12), rng.bool());
            let flag = reached.clone();
            let _relay = case.relay(move |seen| match seen.is_write().then(|| writes.fetch_add(1, SeqCst)) {
                Some(count) if count >= fatal => {
                    flag.store(true, SeqCst);
                    if lands && count == fatal { Action::Stall } else { Action::ResetBefore }
                }
                _ => Action::Pass,
            });
            let mut running = case.spawn(&format!("apply in.yaml {PRUNE}"));
            eventually("the point of the kill", || (reached.load(SeqCst) || running.has_ended()).then_some(()));
            drop(running);
            // The last kill of each three is left for the next run to find; the others would only add waiting.
            if round % 4 < 2 {
                case.merge("configmaps/set", json!({ "metadata": { "annotations": { "bootapply/holder": null } } }));
            }
        }
        assert_eq!(bystanders(), before);
    }
}

#[test]
fn a_stateful_sets_claims_and_volumes_are_needed_by_it() {
    let case = Case::shared();
    let template =
        "{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let db = workload("StatefulSet", "db", &format!("serviceName: db, volumeClaimTemplates: [{template}]"), "", "");
    let spec = "capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /unused}, claimRef: {namespace: $NS, name: data-db-1}";
    let volume = object("v1", "PersistentVolume", "$NS", &format!("spec: {{{spec}}}"));
    case.apply(&[db.clone(), claim("data-db-0", ""), claim("data-db-old", ""), volume], PRUNE).exits(0);
    case.apply(&[db], &format!("{PRUNE} --prune-kinds pvc,pv -o json"))
        .exits(0)
        .outcome("data-db-old", "pruned")
        .counts("1 pruned, 2 kept");
}

#[test]
fn members_of_another_field_manager_stay_in_the_set() {
    let case = Case::shared();
    case.apply(&[secret("s", "")], "--applyset set --field-manager ci").exits(0);
    case.apply(&[stay()], PRUNE).exits(0).says("it was applied with --field-manager ci");
    case.run("delete --applyset set --yes -o json").exits(0).counts("1 deleted, 2 kept");
    case.run("delete --applyset set --yes --field-manager ci").exits(0).says("secret/s deleted");
}

#[test]
fn an_apply_without_the_set_takes_a_member_out_and_says_so() {
    let case = Case::shared();
    case.apply(&[stay(), secret("moved", "")], PRUNE).exits(0);
    case.apply(&[secret("moved", "")], "").exits(0).says("takes it out of that");
    case.apply(&[stay()], PRUNE).exits(0);
    assert!(case.has("secrets/moved"));
}

#[test]
fn a_dead_webhook_on_the_parent_neither_hangs_a_run_nor_lets_it_prune() {
    let case = Case::shared();
    case.apply(&[stay(), secret("s", "")], PRUNE).exits(0);
    Webhook::installed(&case, "configmaps");
    case.apply(&[stay(), secret("s", "a: b")], &format!("{PRUNE} -o json")).exits(0).counts("1 configured");
    case.apply(&[stay()], PRUNE).fails_at_once().says("failed calling webhook");
    assert!(case.has("secrets/s"));
}

#[test]
fn pruning_from_a_pipe_is_refused() {
    let case = Case::shared();
    case.input(&[stay()]);
    for script in ["cat in.yaml | $0 apply -", "$0 apply <(cat in.yaml)", "cat in.yaml | $0 diff in.yaml /dev/stdin"] {
        case.shell(&format!("{script} {PRUNE}")).exits(2).says("-k DIR").says("'command:'");
    }
    assert!(case.names("configmaps").is_empty());
    case.shell("cat in.yaml | $0 apply - --applyset set").exits(0);
}

#[test]
fn an_input_that_holds_none_of_many_members_is_refused_before_any_write() {
    let case = Case::shared();
    case.apply(&config_maps(5), PRUNE).exits(0);
    case.apply(&[stay()], &format!("{PRUNE} -o json")).exits(0).counts("5 pruned");
    case.apply(&config_maps(6), PRUNE).exits(0);
    let relay = case.relay(|_| Action::Pass);
    case.apply(&[stay()], PRUNE).exits(2).says("none of the set's 6 members");
    // Earlier versions recorded no members.
    case.merge("configmaps/set", json!({ "metadata": { "annotations": { "bootapply/members": null } } }));
    case.apply(&[stay()], PRUNE).exits(2).says("apply once without --prune");
    assert!(relay.seen().iter().all(|seen| !seen.is_write()));
    case.apply(&[stay()], "--applyset set").exits(0);
    case.apply(&[stay()], &format!("{PRUNE} -o json")).exits(0).counts("6 pruned");
}
