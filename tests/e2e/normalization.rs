//! What `kubectl create` accepts, and server-side apply alone would not.

use crate::support::*;

#[test]
fn nulls_go_where_the_schema_forbids_them_and_stay_where_they_mean_something() {
    let case = Case::shared();
    let fields = "plain: {type: string}, nullable: {type: string, nullable: true}, free: {type: object, x-kubernetes-preserve-unknown-fields: true}";
    let definition = crd(&format!("properties: {{spec: {{type: object, properties: {{{fields}}}}}}}"));
    let spec = "plain: null, nullable: null, free: {a: null}";
    case.apply(&[definition, widget("with-crd", spec), deployment("web", "replicas: null")], "").exits(0);
    case.apply(&[widget("alone", spec)], "").exits(0);
    case.run("apply in.yaml -o json").exits(0).counts("1 unchanged");
    for name in ["widgets/with-crd", "widgets/alone"] {
        assert_eq!(case.get(name)["spec"], json!({ "nullable": null, "free": { "a": null } }));
    }
}

#[test]
fn an_export_applies_over_a_changed_object_and_to_an_empty_place() {
    let case = Case::shared();
    case.apply(&[deployment("web", "")], "").exits(0);
    case.write("export.json", &case.get("deployments/web").to_string());
    case.merge("deployments/web", json!({ "metadata": { "labels": { "later": "yes" } } }));
    case.run("apply export.json").exits(0);
    case.delete("deployments/web");
    case.run("apply export.json -o json").exits(0).counts("1 created");
}

#[test]
fn a_repeated_env_name_keeps_its_effective_value() {
    let case = Case::shared();
    let env = "env: [{name: A, value: first}, {name: B, value: b}, {name: A, value: last}]";
    case.apply(&[workload("Deployment", "web", "", "", env)], "")
        .exits(0)
        .says("warning: in.yaml:2")
        .says("env A is defined twice");
    let stored = &case.get("deployments/web")["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(*stored, json!([{ "name": "B", "value": "b" }, { "name": "A", "value": "last" }]));
}

#[test]
fn a_key_dropped_from_string_data_leaves_the_secret() {
    let case = Case::shared();
    case.apply(&[secret("s", "a: x, b: z")], "").exits(0);
    case.apply(&[secret("s", "a: x")], "-o json").exits(0).counts("1 configured");
    assert_eq!(case.get("secrets/s")["data"], json!({ "a": "eA==" }));
}

#[test]
fn empty_rules_do_not_wipe_an_aggregated_role() {
    let case = Case::controlled();
    let whole = object(
        RBAC,
        "ClusterRole",
        "$NS",
        "aggregationRule: {clusterRoleSelectors: [{matchLabels: {into: $NS}}]}\nrules: []",
    );
    let part = role("$NS-part", "get").replace("kind: Role", "kind: ClusterRole").with("labels: {into: $NS}");
    case.apply(&[whole, part], "").exits(0);
    eventually("aggregation", || case.get("clusterroles/$NS")["rules"].get(0).cloned());
    let version = || case.get("clusterroles/$NS")["metadata"]["resourceVersion"].clone();
    let before = version();
    case.run("apply in.yaml --force-conflicts -o json").exits(0).counts("2 unchanged");
    assert_eq!(version(), before);
}

#[test]
fn every_unicode_character_arrives_intact() {
    let case = Case::shared();
    let all: Vec<char> = (char::MIN..=char::MAX).collect();
    let spaced = "a \u{85} b \u{2028} c \u{2029} \\/ \u{feff}".to_owned();
    let texts: Vec<String> = all.chunks(150_000).map(String::from_iter).chain([spaced]).collect();
    let map = |(index, text)| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": format!("u{index}") }, "data": { "t": text } });
    case.write("in.json", &texts.iter().enumerate().map(|pair| map(pair).to_string()).collect::<String>());
    case.run("apply in.json").exits(0);
    for (index, text) in texts.iter().enumerate() {
        assert!(case.get(&format!("configmaps/u{index}"))["data"]["t"] == **text, "chunk {index} differs");
    }
}

#[test]
fn names_in_urls_stay_names() {
    let case = Case::shared();
    let names = ["a b", "a?dryRun=All", "a#b", "a:b", "é", "a&b=c;d+e,f"];
    case.apply(&names.map(|name| role(&format!("'{name}'"), "get")), "-o json").exits(0).counts("6 created");
    let mut stored = case.names("roles");
    stored.sort_by_key(|name| names.iter().position(|given| given == name));
    assert_eq!(stored, names);
    case.run("status in.yaml").exits(0);
    run(case.command("wait").arg("role/a&b=c;d+e,f")).exits(0);
    case.run("delete in.yaml --yes -o json").exits(0).counts("6 deleted");
}

#[test]
fn create_only_leaves_what_exists() {
    let case = Case::shared();
    let maps = |value: &str| {
        let map = |name| config_map(name, &format!("a: {value}"));
        [
            map("plain"),
            map("kpt").annotated("client.lifecycle.config.k8s.io/mutation", "ignore"),
            map("addon").annotated("addonmanager.kubernetes.io/mode", "EnsureExists"),
            map("labelled").with("labels: {addonmanager.kubernetes.io/mode: EnsureExists}"),
        ]
    };
    case.apply(&maps("old"), "--create-only -o json").exits(0).counts("4 created");
    case.apply(&maps("new"), "--create-only -o json").exits(0).counts("4 unchanged");
    case.apply(&maps("new"), "-o json").exits(0).counts("1 configured, 3 unchanged");
    let value = |name| case.get(&format!("configmaps/{name}"))["data"]["a"].clone();
    assert_eq!(["plain", "kpt", "addon", "labelled"].map(value), ["new", "old", "old", "old"]);
}

#[test]
fn a_generated_name_makes_one_object_even_when_the_reply_is_lost() {
    let case = Case::shared();
    let lost = std::sync::atomic::AtomicBool::new(false);
    let _relay = case.relay(move |seen| {
        if seen.is_write() && !lost.swap(true, std::sync::atomic::Ordering::SeqCst) {
            Action::ResetAfter
        } else {
            Action::Pass
        }
    });
    case.apply(&[config_map("x", "").replace("name: x", "generateName: once-")], "-o json")
        .exits(0)
        .says("warning: in.yaml:2")
        .counts("1 created");
    assert!(matches!(&case.names("configmaps")[..], [name] if name.starts_with("once-")));
}

#[test]
fn a_resource_meets_the_schema_that_this_run_gave_its_definition() {
    let case = Case::shared();
    let with = |fields: &str| {
        crd(&format!(
            "description: {}, properties: {{spec: {{type: object, properties: {{{fields}}}}}}}",
            "x".repeat(300_000)
        ))
    };
    case.apply(&[with("a: {type: string}"), widget("old", "a: x")], "").exits(0);
    case.apply(&[with("b: {type: string}, c: {type: string, default: new}"), widget("new", "b: x")], "").exits(0);
    assert_eq!(case.get("widgets/new")["spec"], json!({ "b": "x", "c": "new" }));
}

#[test]
fn an_export_loses_its_owners_and_keeps_the_one_that_the_run_gives() {
    let case = Case::shared();
    let owners = "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: boss, uid: elsewhere}]";
    let export = secret("export", "").with("uid: old").with(owners);
    case.apply(&[config_map("boss", ""), export.clone()], "").exits(0).never_says("warning");
    assert_eq!(case.get("secrets/export")["metadata"]["ownerReferences"], Value::Null);
    case.apply(&[export], "--owner configmap/boss").exits(0);
    let boss = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": "boss", "uid": case.uid("configmaps/boss") });
    assert_eq!(case.get("secrets/export")["metadata"]["ownerReferences"], json!([boss]));
}

#[test]
fn a_status_that_someone_wrote_gets_a_warning_unlike_an_exports_or_a_generators() {
    let case = Case::shared();
    let with_status = |status: &str| format!("{}\nstatus: {status}\n", deployment("web", ""));
    case.apply(&[with_status("{replicas: 2}")], "").exits(0).says("its status is not applied");
    case.apply(&[with_status("{replicas: 2}").with("uid: old")], "").exits(0).never_says("warning");
    case.apply(&[with_status("{replicas: 0, conditions: []}")], "").exits(0).never_says("warning");
}
