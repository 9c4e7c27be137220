//! What a chart sees when it is rendered: the server's version, its APIs, the input's CRDs, and lookups.

use super::*;

pub(super) fn has(api: &str) -> String {
    format!("'{{{{ .Capabilities.APIVersions.Has \"{api}\" }}}}'")
}

fn if_served(api: &str, object: String) -> String {
    format!("{{{{ if .Capabilities.APIVersions.Has \"{api}\" }}}}\n{object}{{{{ end }}}}\n")
}

pub(super) fn looked_up_secret() -> String {
    let password = r#"{{ dig "data" "p" (randAlphaNum 16 | b64enc) (lookup "v1" "Secret" .Release.Namespace "db") }}"#;
    object("v1", "Secret", "db", &format!("data:\n  p: {password}"))
}

#[test]
fn a_chart_sees_the_servers_version_and_no_api_that_the_server_lacks() {
    let (kind, removed) = (has("policy/v1/PodDisruptionBudget"), has("apps/v1beta1"));
    let data = format!("version: '{{{{ .Capabilities.KubeVersion.Version }}}}', kind: {kind}, removed: {removed}");
    let site = Site::new(&[config_map("c", &data)]);
    // Helm's own settings must not lead it to another cluster.
    run(site.command("apply p").env("HELM_KUBECONTEXT", "other")).exits(0);
    let version = &site.get("/version")["gitVersion"];
    assert_eq!(site.data("configmaps/c"), json!({ "version": version, "kind": "true", "removed": "false" }));
}

#[test]
fn a_chart_sees_the_kinds_that_another_chart_adds_unless_that_comes_later() {
    let site = Site::new(&[config_map("c", ""), if_served("$NS.example.com/v1/Widget", widget("w", ""))]);
    site.write("p/types/Chart.yaml", "apiVersion: v2\nname: types\nversion: 1.0.0\n");
    site.write("p/types/templates/crd.yaml", &crd(FREE_FORM));
    let [types, demo] = ["{name: types, sources: [{chart: types}]}", "{name: demo, sources: [{chart: chart}]}"];
    site.stages(&format!("{types}, {demo}")).run("diff p").exits(1).says("Widget");
    site.stages(&format!("{demo}, {types}"));
    for _ in 0..2 {
        site.run("apply p").exits(0).says("since a later stage has the CRD");
        assert!(!site.has("widgets/w"));
    }
    site.stages(&format!("{types}, {demo}")).run("apply p").exits(0);
    assert!(site.has("widgets/w"));
}

#[test]
fn a_chart_that_adds_a_crd_only_where_it_is_missing_adds_it() {
    let unless_served =
        if_served("$NS.example.com/v1", crd(FREE_FORM)).replace("{{ if ", "{{ if not (").replacen(" }}", ") }}", 1);
    let site = Site::new(&[unless_served, widget("w", "")]);
    site.run("apply p").exits(0);
    assert!(site.has("widgets/w"));
}

#[test]
fn a_chart_may_hold_a_kind_that_an_operator_installs_later() {
    let site = Site::new(&[looked_up_secret(), widget("w", "")]);
    let mut running = Running::start(&mut site.command("apply p --missing-timeout 90s"));
    eventually("the Secret", || site.find("secrets/db"));
    running.awaits("no kind Widget");
    site.apply(&[crd(FREE_FORM)], "").exits(0);
    running.finish().exits(0).never_says("lookup");
}

#[test]
fn without_a_cluster_the_flags_stand_in_and_what_is_assumed_is_said() {
    let data = format!("minor: '{{{{ .Capabilities.KubeVersion.Minor }}}}', has: {}", has("a.test/v1"));
    let site = Site::of(Case::offline(), &[config_map("c", &data)]);
    let ran = site.run("render p -o json --kube-version 1.29.4 --api-versions a.test/v1").never_says("warning");
    assert_eq!(ran.items()[0]["data"], json!({ "minor": "29", "has": "true" }));
    site.run("plan p").exits(0).says("rendered for Helm's own version").says("--kube-version and --api-versions");
}

#[test]
fn the_other_sources_are_checked_before_the_wait_for_the_server() {
    let site = Site::new(&[config_map("c", "")]);
    site.write("p/cycle.yaml", &config_map("a", "").depending_on("/ConfigMap/a"));
    site.source("{chart: chart}, {path: cycle.yaml}");
    let nowhere = format!("https://127.0.0.1:{}", testbed::free_port());
    site.edit_kubeconfig(|config| config["clusters"][0]["cluster"]["server"] = nowhere.into());
    site.run("apply p").exits(2).says("dependency cycle");
}

#[test]
fn a_lookup_is_made_as_the_runs_user_and_one_that_is_denied_fails_the_render() {
    let copy = r#"v: '{{ dig "data" "v" "none" (lookup "v1" "ConfigMap" "default" "of-$NS") }}'"#;
    let random = secret("random", "p: '{{ randAlphaNum 16 }}'");
    let site = Site::new(&[looked_up_secret(), random, config_map("copy", copy), tagged("c")]);
    let name = site.expand("of-$NS");
    site.create(
        "/api/v1/namespaces/default/configmaps",
        json!({ "metadata": { "name": name }, "data": { "v": "found" } }),
    );
    site.run("apply p").exits(0);
    let [kept, first] = ["secrets/db", "secrets/random"].map(|short| site.data(short));

    site.tag(2).run("apply p").exits(0).never_says("warning");
    let second = site.data("secrets/random");
    assert_eq!((site.data("secrets/db"), &site.data("configmaps/copy")["v"]), (kept.clone(), &json!("found")));
    assert_ne!(first, second);

    site.grant(&["*"], &["configmaps", "secrets"]);
    site.tag(3).run("apply p --as $NS").exits(2).says("forbidden").says("bootapply rbac");
    assert_eq!([site.data("secrets/db"), site.data("secrets/random")], [kept, second]);
    assert_eq!(site.data("configmaps/c")["tag"], "2");
}

#[test]
fn a_lookup_finds_what_an_earlier_stage_made_and_follows_it() {
    let copy = r#"p: '{{ (lookup "v1" "Secret" .Release.Namespace "db").data.p | b64dec }}'"#;
    let site = Site::new(&[config_map("c", copy)]);
    site.write("p/first.yaml", &secret("db", "p: first"));
    site.stages("{name: passwords, sources: [{path: first.yaml}]}, {name: demo, sources: [{chart: chart}]}");
    site.run("diff p").exits(4).says("the stage passwords must run first");
    for password in ["first", "second"] {
        site.write("p/first.yaml", &secret("db", &format!("p: {password}")));
        site.run("apply p").exits(0);
        assert_eq!(site.data("configmaps/c")["p"], password);
        site.is_settled("p");
    }
}

#[test]
fn the_status_of_what_a_lookup_finds_counts_only_for_a_chart_that_reads_one() {
    let reading = |path| {
        config_map(
            "c",
            &format!(r#"v: '{{{{ dig {path} 0 (lookup "apps/v1" "Deployment" .Release.Namespace "db") }}}}'"#),
        )
    };
    let site = Site::new(&[reading(r#""spec" "replicas""#)]);
    site.apply(&[deployment("db", "")], "").exits(0);
    site.run("apply p").exits(0);
    site.set_status("deployments/db", json!({ "replicas": 1 }));
    site.is_settled("p");
    site.templates(&[reading(r#""status" "replicas""#)]).run("apply p").exits(0);
    site.set_status("deployments/db", json!({ "replicas": 2 }));
    site.run("apply p").exits(0);
    assert_eq!(site.data("configmaps/c")["v"], "2");
}

#[test]
fn a_stage_that_is_planned_again_waits_for_no_unrelated_stage() {
    let copy = r#"p: '{{ dig "data" "p" "" (lookup "v1" "Secret" .Release.Namespace "db") | b64dec }}'"#;
    let site = Site::new(&[config_map("c", copy)]);
    site.write("p/first.yaml", &secret("db", "p: found"));
    site.write("p/slow.yaml", &deployment("never-ready", ""));
    site.stages(
        "{name: slow, sources: [{path: slow.yaml}]}, {name: passwords, needs: [], sources: [{path: first.yaml}]}, \
        {name: demo, needs: [passwords], sources: [{chart: chart}]}",
    );
    let _running = Running::start(&mut site.command("apply p --wait"));
    assert_eq!(eventually("the chart", || site.find("configmaps/c"))["data"]["p"], "found");
}

#[test]
fn a_load_balancers_404_is_no_missing_object_and_an_unused_broken_group_is_passed_over() {
    let site = Site::new(&[looked_up_secret(), config_map("c", &format!("has: {}", has("apps/v1"))), tagged("t")]);
    site.apply(&[crd(FREE_FORM)], "").exits(0);
    site.run("apply p").exits(0);
    let (password, is_first) = (site.password("db"), AtomicBool::new(true));
    let unused = site.expand("/apis/$NS.example.com/");
    let _relay = site.relay(move |seen| match &seen.path {
        path if path.contains("/secrets/db") && is_first.swap(false, Ordering::Relaxed) => {
            Action::Answer(404, String::new())
        }
        path if path.starts_with(&unused) => Action::Answer(500, String::new()),
        _ => Action::Pass,
    });
    site.tag(2).run("apply p").exits(0);
    assert_eq!((site.password("db"), &site.data("configmaps/t")["tag"]), (password, &json!("2")));
}
