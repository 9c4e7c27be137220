//! Patches and absent marks for a chart's objects.

use super::*;
use crate::overlays::{absent, patch};

fn site() -> Site {
    let site = Site::new(&[
        config_map("a", "theirs: x"),
        config_map("unwanted", ""),
        secret("db", "p: '{{ randAlphaNum 20 }}'"),
    ]);
    site.write("p/chart/crds/widget.yaml", &crd(FREE_FORM));
    site.source("{chart: chart}, {path: ours.yaml}");
    site
}

fn overlay(site: &Site, value: &str) {
    let no_crd = absent("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.$NS.example.com");
    let ours = [patch(config_map("a", &format!("ours: {value}"))), absent("v1", "ConfigMap", "unwanted"), no_crd];
    site.write("p/ours.yaml", &ours.concat());
}

#[test]
fn the_stored_release_has_the_result_and_a_changed_patch_upgrades_it() {
    let site = site();
    site.create("configmaps", json!({ "metadata": { "name": "unwanted" } }));
    overlay(&site, "one");
    site.run("render p").exits(0).says("ours: one").never_says("unwanted").never_says("bootapply/");
    site.run("apply p").exits(0);
    site.is_settled("p");
    site.run("status p").exits(0);
    site.helm("get manifest demo -n $NS").exits(0).says("ours: one").never_says("unwanted");
    assert!(site.has("configmaps/unwanted") && !site.has("customresourcedefinitions/widgets.$NS.example.com"));

    let password = site.password("db");
    overlay(&site, "two");
    site.run("apply p").exits(0);
    assert_eq!((site.data("configmaps/a"), site.password("db")), (json!({ "theirs": "x", "ours": "two" }), password));
    assert_eq!(site.history(), ["1 superseded", "2 deployed"]);

    site.write("p/ours.yaml", &[patch(secret("db", "p: chosen")), absent("v1", "ConfigMap", "unwanted")].concat());
    site.run("apply p").exits(0);
    assert_eq!((site.data("configmaps/a"), site.password("db")), (json!({ "theirs": "x" }), "chosen".to_owned()));
}

#[test]
fn a_frozen_copy_has_the_result_and_one_with_another_patch_or_override_upgrades() {
    let site = site();
    site.create("configmaps", json!({ "metadata": { "name": "unwanted" } }));
    let mut passwords = HashSet::new();
    for (copy, value, label) in [("f1", "one", "a"), ("f2", "two", "a"), ("f3", "two", "b")] {
        overlay(&site, value);
        site.run(&format!("render p --output-dir {copy} --label team={label}")).exits(0);
        site.run(&format!("apply {copy}")).exits(0);
        let live = site.get("configmaps/a");
        assert_eq!([&live["data"]["ours"], &live["metadata"]["labels"]["team"]], [value, label]);
        passwords.insert(site.password("db"));
    }
    assert!(passwords.len() == 1 && site.has("configmaps/unwanted"));
}

#[test]
fn a_new_patch_keeps_a_generated_value_that_a_lookup_has_since_made_stable() {
    let sum =
        r#"sum: '{{ dig "data" "p" (randAlphaNum 9) (lookup "v1" "Secret" .Release.Namespace "db") | sha256sum }}'"#;
    let site = Site::new(&[super::rendering::looked_up_secret(), config_map("a", sum)]);
    site.run("apply p").exits(0);
    let before = site.data("configmaps/a")["sum"].clone();
    site.write("p/ours.yaml", &patch(config_map("a", "ours: one")));
    site.source("{chart: chart, values: [values.yaml]}, {path: ours.yaml}").run("apply p").exits(0);
    assert_eq!(site.data("configmaps/a"), json!({ "sum": before, "ours": "one" }));
}
