//! What is Helm's, another release's or someone else's.

use super::*;

const CRD: &str = "customresourcedefinitions/widgets.$NS.example.com";

fn crd_from(origin: &str) -> String {
    crd(FREE_FORM).with(&format!("labels: {{from: {origin}}}"))
}

#[test]
fn helms_release_is_kept_while_it_is_equal_and_upgraded_with_its_hooks_without_a_flag() {
    let migrate = workload("Job", "migrate", "", "restartPolicy: Never", "args: ['{{ .Values.tag }}']");
    let only_first = format!("{{{{ if eq (int .Values.tag) 1 }}}}\n{}{{{{ end }}}}\n", config_map("dropped", ""));
    let password = secret("db", "p: '{{ randAlphaNum 16 }}'");
    let site = Site::new(&[hook(migrate, "pre-install,pre-upgrade", ""), tagged("c"), password, only_first]);
    let stand_in = site.stand_in();
    site.helm("install demo p/chart -n $NS -f p/values.yaml").exits(0);
    let (helms, password) = (site.uid("jobs/migrate"), site.password("db"));
    site.run("apply p").exits(0);
    assert_eq!((site.password("db"), site.history()), (password, vec!["1 deployed".to_owned()]));
    site.is_settled("p");
    site.tag(2);
    for preview in ["diff", "diff --read-only"] {
        site.run(&format!("{preview} p -o json")).exits(1).counts("1 created, 2 configured, 0 failed");
    }
    assert_eq!(site.uid("jobs/migrate"), helms);
    site.run("apply p").exits(0);
    assert_eq!(stand_in.ran(), ["migrate", "migrate"]);
    assert_eq!((&site.data("configmaps/c")["tag"], site.has("configmaps/dropped")), (&json!("2"), true));
    site.run(&format!("apply p {PRUNE}")).exits(0);
    assert!(!site.has("configmaps/dropped"));
}

#[test]
fn an_operation_of_helms_is_awaited_and_the_error_names_a_rollback() {
    let site = Site::new(&[hook(job("migrate", ""), "pre-upgrade", ""), tagged("c")]);
    site.run("apply p").exits(0);
    let helm =
        Running::start(&mut site.program(testbed::binaries::find("helm"), "upgrade demo p/chart -n $NS --set tag=2"));
    eventually("Helm's hook", || site.find("jobs/migrate"));
    site.tag(3);
    at_deadline("helm rollback", |timeout| site.run(&format!("apply p --timeout {timeout}"))).exits(1);
    let mut running = Running::start(&mut site.command("apply p"));
    running.awaits("another operation of Helm's");
    let _stand_in = site.stand_in();
    helm.finish().exits(0);
    running.finish().exits(0);
    assert_eq!(site.history(), ["1 superseded", "2 superseded", "3 deployed"]);
}

#[test]
fn a_secret_with_a_revisions_name_that_is_none_fails_the_run() {
    let site = Site::new(&[tagged("c")]);
    site.kubectl("create secret generic sh.helm.release.v1.demo.v1").exits(0);
    site.run("apply p").fails_at_once().says("lacks Helm's labels");
}

#[test]
fn a_release_that_helm_has_only_tested_is_still_ours() {
    let site = Site::new(&[tagged("c"), hook(config_map("smoke", ""), "test", "hook-succeeded")]);
    for words in ["delete p --applyset set --yes", "delete --applyset set --yes"] {
        site.run("apply p --applyset set").exits(0);
        site.helm("test demo -n $NS").exits(0);
        site.run(words).exits(0);
        assert!(!site.has("configmaps/c") && !site.has(FIRST_REVISION), "{words}");
    }
}

#[test]
fn what_we_dropped_is_not_forgotten_over_an_upgrade_by_helm() {
    let site = Site::new(&[config_map("init-{{ .Release.Revision }}", "")]);
    site.run("apply p").exits(0);
    site.tag(2).run("apply p").exits(0);
    site.helm("upgrade demo p/chart -n $NS").exits(0);
    site.run("apply p").exits(0);
    assert_eq!(site.names("configmaps"), ["init-1", "init-3"]);
    site.run("delete p --yes").exits(0);
    assert_eq!(site.names("configmaps"), [""; 0]);
}

#[test]
fn a_release_that_flux_has_taken_is_a_conflict() {
    let site = Site::new(&[tagged("c")]);
    site.helm("install demo p/chart -n $NS -f p/values.yaml").exits(0);
    site.kubectl("label configmap c helm.toolkit.fluxcd.io/name=demo helm.toolkit.fluxcd.io/namespace=$NS").exits(0);
    site.tag(2).run("apply p").exits(1).says("Flux");
    assert_eq!((&site.data("configmaps/c")["tag"], site.history().len()), (&json!("1"), 1));
}

#[test]
fn an_object_of_another_release_or_made_by_someone_else_is_refused_before_any_write() {
    let site = Site::new(&[secret("db", "p: ours"), tagged("c")]);
    site.kubectl("create secret generic db --from-literal=p=theirs").exits(0);
    site.run("apply p").exits(1).says("--adopt-from kubectl-create");
    assert_eq!((site.password("db"), site.has("configmaps/c")), ("theirs".to_owned(), false));
    site.run("apply p --adopt-from kubectl-create").exits(0);

    site.templates(&[secret("db", "p: second")]).source("{chart: chart, release: second}");
    site.run("apply p").exits(1).says("demo");
    assert_eq!(site.password("db"), "ours");
}

#[test]
fn a_crd_that_the_release_did_not_install_is_left_alone_with_a_notice() {
    let site = Site::new(&[tagged("c")]);
    site.write("newer.yaml", &crd_from("newer"));
    site.kubectl("create -f newer.yaml").exits(0);
    site.write("p/chart/crds/crd.yaml", &crd_from("chart"));
    site.run("apply p").exits(0).says("differs from the chart's copy");
    assert_eq!(site.get(CRD)["metadata"]["labels"]["from"], "newer");
    site.run("apply p --adopt-from kubectl-create").exits(0);
    assert_eq!(site.get(CRD)["metadata"]["labels"]["from"], "chart");
}

#[test]
fn a_crd_that_the_release_installed_is_updated_and_all_of_crds_outlasts_it() {
    let site = Site::new(&[config_map("c", &format!("has: {}", rendering::has("$NS.example.com/v1/Widget")))]);
    site.write("p/chart/crds/crd.yaml", &(crd_from("first") + &config_map("beside", "")));
    site.source("{chart: chart, crds: false}").run("apply p").exits(0);
    assert!(!site.has(CRD));
    site.source("{chart: chart}").run("apply p --applyset set").exits(0);
    assert_eq!(site.data("configmaps/c")["has"], "true");
    site.write("p/chart/crds/crd.yaml", &(crd_from("second") + &config_map("beside", "")));
    site.run("apply p --applyset set").exits(0);
    assert_eq!(site.get(CRD)["metadata"]["labels"]["from"], "second");
    for words in ["delete p --applyset set --yes", "delete --applyset set --yes", "delete --applyset set --yes"] {
        site.run(words).exits(0);
        assert!(site.has(CRD) && site.has("configmaps/beside") && !site.has("configmaps/c"), "{words}");
    }
}

#[test]
fn a_crd_from_elsewhere_in_the_input_wins_over_a_charts_copy() {
    let site = Site::new(&[config_map("c", "")]);
    site.write("p/chart/crds/crd.yaml", &crd_from("chart"));
    site.write("p/own.yaml", &crd_from("own"));
    site.stages("{name: own, sources: [{path: own.yaml}]}, {name: demo, sources: [{chart: chart}]}");
    site.run("apply p").exits(0).says("crds/crd.yaml").says("is left out");
    site.run("apply p --only demo").exits(0);
    assert_eq!(site.get(CRD)["metadata"]["labels"]["from"], "own");
}

#[test]
fn only_enabled_dependencies_give_their_crds_and_a_packaged_ones_text_is_left_alone() {
    let site = Site::new(&[config_map("own", "v: '${V}'")]);
    let dependencies = "dependencies: [{name: db, version: 1.0.0, alias: store, condition: store.enabled}]";
    site.write("p/chart/Chart.yaml", &format!("apiVersion: v2\nname: web\nversion: 1.2.3\n{dependencies}\n"));
    site.write("db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n");
    site.write("db/crds/crd.yaml", &crd_from("db"));
    site.write("db/templates/script.yaml", &config_map("script", "v: '${V}'"));
    site.helm("package db -d p/chart/charts").exits(0);
    for is_enabled in [false, true] {
        site.write("p/values.yaml", &format!("store: {{enabled: {is_enabled}}}\n"));
        site.run("apply p --var V=given").exits(0);
        assert_eq!(site.has(CRD), is_enabled);
    }
    assert_eq!([&site.data("configmaps/own")["v"], &site.data("configmaps/script")["v"]], ["given", "${V}"]);
}

#[test]
fn a_refused_object_is_the_only_error_of_its_stage() {
    let site = Site::new(&[config_map("one", ""), config_map("two", "")]);
    site.create("configmaps", json!({ "metadata": { "name": "one" }, "data": { "a": "theirs" } }));
    site.run("apply p").exits(1).says("the chart may not take it").says_once("error:");
}
